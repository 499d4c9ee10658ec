"""Redirects, regexes and rewrites."""

from tests.ingress_objects import class_with_settings, ingress
from tests.lab import eventually

CHALLENGE = "/.well-known/acme-challenge/x-Y_9"


def redirect(response):
    return response.status, response.headers.get("location")


def test_a_host_with_tls_redirects_to_https_unless_told_not_to(edge):
    edge.serve(
        ingress("tls", "h.test", tls="cert"),
        ingress("same-host", "h.test", {"/other": "b"}),
        ingress("opted-out", "h.test", {"/plain": "c"}, ssl_redirect="false"),
        ingress("no-tls", "g.test", ssl_redirect="true"),
        ingress("forced", "f.test", force_ssl_redirect="true"),
        edge.certificate("cert", "h.test"),
    )
    assert redirect(edge.get("/x?y=1", host="h.test")) == (308, "https://h.test/x?y=1")
    assert redirect(edge.get("/x", host="f.test:80")) == (308, "https://f.test/x")
    edge.expect("h.test", {"/other": 308, "/plain": "c", CHALLENGE: "a"})
    edge.expect("h.test", {"/": 308}, headers={"x-forwarded-proto": "https"})
    edge.expect("g.test", {"/": "a"})


def test_force_ssl_redirect_believes_a_trusted_load_balancer(edge):
    trusting = {"clientAddress": {"trustedProxies": [f"{edge.client_address}/32"]}}
    settings, behind = class_with_settings(trusting)
    guarded = ingress("web", "h.test", force_ssl_redirect="true", allowlist_source_range="192.0.2.7")
    edge.serve(settings, guarded, ingress_class=behind)
    secure = {"x-forwarded-proto": "https"}
    assert edge.notices("web") == []
    # The listener changes here, and it may do so after the routes.
    eventually(lambda: edge.get(host="h.test", headers=secure).status == 403)
    edge.expect("h.test", {"/": 308}, headers={"x-forwarded-for": "192.0.2.7"})
    edge.expect("h.test", {"/": 403}, headers=secure | {"x-forwarded-for": "192.0.2.7, 192.0.2.8"})
    seen = edge.get(host="h.test", headers=secure | {"x-forwarded-for": "192.0.2.8, 192.0.2.7"}).json()
    assert seen["headers"]["x-real-ip"] == seen["headers"]["x-forwarded-for"] == "192.0.2.7"


def test_cert_managers_solver_is_reached_before_the_secret_exists(edge):
    edge.serve(
        ingress(
            "app",
            "h.test",
            {"~/(.*)": "a"},
            tls="not-issued-yet",
            rewrite_target="/$1",
            allowlist_source_range="192.0.2.0/24",
            auth_tls_secret="missing",
        ),
        ingress("solver", "h.test", {f"={CHALLENGE}": "b"}, whitelist_source_range="0.0.0.0/0,::/0"),
        ingress("other", "g.test", tls="not-issued-yet"),
        ingress("older-solver", "g.test", {f"~{CHALLENGE}": "b"}, whitelist_source_range="0.0.0.0/0,::/0"),
        ingress("in-place", "f.test", {"/": "a", f"={CHALLENGE}": "b"}, auth_url="http://c/?status=401"),
    )
    for host in ("h.test", "g.test", "f.test"):
        seen = edge.get(CHALLENGE, host=host).json()
        assert (seen["backend"], seen["path"]) == ("b", CHALLENGE)
    edge.expect("f.test", {"/": 401})


def test_use_regex_turns_every_path_of_the_host_into_a_pattern(edge):
    edge.serve(
        ingress("regex", "h.test", {"~/v[0-9]+/x": "a", "~/v": "b"}, use_regex="true"),
        ingress("plain", "h.test", {"/foo": "c", "~/bar/[0-9]$": "c"}),
        ingress("elsewhere", "g.test", {"/foo": "c"}),
    )
    expected = {"/V12/Xyz": "a", "/v12": "b", "/a/v1/x": 404, "/FOObar": "c", "/bar/1": "c", "/bar/12": 404}
    edge.expect("h.test", expected)
    edge.expect("g.test", {"/FOObar": 404})


def test_a_pattern_that_re2_lacks_is_left_out_or_closed_if_guarded(edge):
    edge.serve(
        ingress("open", "h.test", {"~/": "a", "~/x/(?!y)": "b"}, use_regex="true"),
        ingress("guarded", "h.test", {"~/admin/(?!y)": "a"}, use_regex="true", denylist_source_range="::1"),
    )
    edge.expect("h.test", {"/x/z": "a", "/admin/z": 503, "/%41dmin/z": 503})
    assert edge.notices("open") == [("rejected", "InvalidPath")]
    assert edge.notices("guarded") == [("closed", "InvalidPath")]


def test_an_app_under_a_sub_path_by_regex_rewrite(edge):
    edge.serve(
        ingress("app", "h.test", {"~/app(/|$)(.*)": "a"}, rewrite_target="/$2", x_forwarded_prefix="/app"),
        ingress("whole", "h.test", {"/old": "b"}, rewrite_target="/new$3"),
        ingress("root", "h.test", {"/": "c"}, rewrite_target="/"),
    )
    expected = {
        "/app": ("a", "/"),
        "/APP/x/y?q=1": ("a", "/x/y?q=1"),
        "/app/a%2Fb": ("a", "/a%2Fb"),
        "/old/deep?q=1": ("b", "/new?q=1"),
        "/apple/pie": ("c", "/apple/pie"),
    }
    seen = {path: edge.get(path, host="h.test").json() for path in expected}
    assert {path: (each["backend"], each["path"]) for path, each in seen.items()} == expected
    assert seen["/app"]["headers"]["x-forwarded-prefix"] == "/app"


def test_a_rewrite_target_may_hold_a_query_or_be_a_url(edge):
    edge.serve(
        ingress("query", "h.test", {"~/q/(.*)": "a"}, rewrite_target="/index.php?page=$1"),
        ingress("url", "h.test", {"~/u/(.*)": "a"}, rewrite_target="https://new.test/v2/$1"),
    )
    assert edge.get("/q/x", host="h.test").json()["path"] == "/index.php?page=x"
    # It differs from nginx for a request with a query of its own, and says so.
    assert edge.notices("query") == [("ignored", "AnnotationPartlyIgnored")]
    assert redirect(edge.get("/u/x?y=1", host="h.test")) == (302, "https://new.test/v2/x?y=1")


def test_permanent_and_temporal_redirects_go_just_where_they_say(edge):
    edge.serve(
        ingress("p", "h.test", {"/p": "gone"}, permanent_redirect="https://new.test"),
        ingress("t", "h.test", {"/t": "a"}, temporal_redirect="http://new.test:81/a%20b?c=%REQ(x)%"),
        ingress(
            "k",
            "h.test",
            {"/k": "a"},
            permanent_redirect="https://new.test$request_uri",
            permanent_redirect_code=308,
        ),
    )
    assert redirect(edge.get("/p/x?y=1", host="h.test")) == (301, "https://new.test")
    assert redirect(edge.get("/t", host="h.test")) == (302, "http://new.test:81/a%20b?c=%REQ(x)%")
    assert redirect(edge.get("/k/x?y=1", host="h.test")) == (308, "https://new.test/k/x?y=1")


def test_app_root_redirects_only_the_root(edge):
    edge.serve(ingress("web", "h.test", app_root="/app"))
    assert redirect(edge.get("/?x=1", host="h.test")) == (302, "http://h.test/app")
    edge.expect("h.test", {"/app": "a"})


def test_from_to_www_redirects_the_other_name_unless_it_is_served(edge):
    edge.serve(
        ingress("bare", "h.test", tls="cert", from_to_www_redirect="true"),
        ingress("www", "www.g.test", from_to_www_redirect="true"),
        ingress("both", "f.test", from_to_www_redirect="true"),
        ingress("taken", "www.f.test", {"/": "b"}),
        edge.certificate("cert", "h.test", "www.h.test"),
    )
    assert redirect(edge.get("/x?y", host="www.h.test", tls=True, ca=edge.ca)) == (308, "https://h.test/x?y")
    assert redirect(edge.get("/x", host="g.test")) == (308, "http://www.g.test/x")
    edge.expect("www.f.test", {"/": "b"})

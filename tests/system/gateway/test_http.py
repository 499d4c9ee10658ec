"""What clients and backends see where the conformance suite does not look."""

from collections import Counter

import pytest

from tests.lab import Connection, eventually
from tests.lab import manifests as m


@pytest.fixture(scope="module")
def edge(open_edge):
    opened = open_edge(m.listener(), m.listener(8080, name="high"), m.listener(secret="wildcard"))
    for name in ("one", "two"):
        opened.backend(name)
    return opened


def matching(service, **match):
    return m.rule(service, matches=[match])


def with_filter(kind, prefix="/", **settings):
    field = {"URLRewrite": "urlRewrite"}.get(kind, kind[0].lower() + kind[1:])
    rule = m.rule("one", prefix, filters=[{"type": kind, field: settings}])
    if kind == "RequestRedirect":
        del rule["backendRefs"]
    return rule


def test_every_match_type_picks_its_rule(edge):
    regex = {"type": "RegularExpression", "value": "v[0-9]+"}
    host = edge.route(
        matching("one", path={"type": "RegularExpression", "value": "/items/[0-9]+"}),
        matching("one", path={"value": "/prefix/"}),
        matching("one", method="PUT"),
        matching("one", headers=[{"name": "X-Version", **regex}]),
        matching("one", queryParams=[{"name": "v", **regex}]),
        m.rule("two"),
    )

    def backend(path="/", **request):
        return edge.envoy.get(path, host=host, **request).backend

    assert [backend(p) for p in ("/items/12?x", "/items/12/x", "/x/items/1")] == ["one", "two", "two"]
    assert [backend(p) for p in ("/prefix", "/prefix/x", "/prefixed")] == ["one", "one", "two"]
    assert [backend(method=method) for method in ("PUT", "POST")] == ["one", "two"]
    assert [backend(headers={"x-version": value}) for value in ("v2", "v2x")] == ["one", "two"]
    assert [backend(p) for p in ("/?v=v2", "/?V=v2", "/?v=xv2")] == ["one", "two", "two"]


def test_an_exact_host_falls_back_to_the_wildcards_that_cover_it(edge):
    edge.route(m.rule("two", "/shared"), m.rule("two", "/own/deeper"), host="*.family.shop.test")
    host = edge.route(m.rule("one", "/own"), host="a.b.family.shop.test")
    answers = [edge.envoy.get(path, host=host) for path in ("/own/deeper", "/shared", "/neither")]
    assert [(each.status, each.backend) for each in answers] == [(200, "one"), (200, "two"), (404, None)]
    assert edge.envoy.get("/shared", host="family.shop.test").status == 404


def test_host_matches_in_any_case_and_with_a_port_and_reaches_the_backend_as_sent(edge):
    spelling = f"{edge.route(m.rule('one')).upper()}:8080"
    assert edge.envoy.get(host=spelling, port=8080).json()["host"] == spelling


def test_paths_are_normalised_before_they_are_matched(edge):
    host = edge.route(m.rule("one", "/public"), m.rule("two", "/private"))
    assert edge.envoy.get("/public/..//private", host=host).backend == "two"
    assert edge.envoy.get("/public/a%2Fb", host=host).json()["path"] == "/public/a%2Fb"


def test_an_invalid_backend_fails_its_share_and_no_more(edge):
    shares = {"one": 2, "missing": 1, "two": 1, "unused": 0}
    host = edge.route(
        {"backendRefs": [{"name": name, "port": 80, "weight": w} for name, w in shares.items()]}
    )
    connection = Connection(edge.envoy.address, 80, host=host)
    seen = Counter(answer.backend or answer.status for answer in (connection.request() for _ in range(600)))
    connection.close()
    # Each bound is six standard deviations out.
    assert seen.keys() == {"one", "two", 500}
    assert 226 < seen["one"] < 374 and 86 < seen["two"] < 214 and 86 < seen[500] < 214


def test_header_values_stay_text(edge):
    values = ["100%", "%DOWNSTREAM_REMOTE_ADDRESS%", "%%", "%REQ(", "{{x}} \\1 $host"]
    headers = [{"name": f"x-text-{number}", "value": value} for number, value in enumerate(values)]
    rule = with_filter("RequestHeaderModifier", set=headers)
    rule["filters"] += with_filter("ResponseHeaderModifier", add=headers)["filters"]
    answer = edge.envoy.get(host=edge.route(rule))
    for received in (answer.json()["headers"], answer.headers):
        assert [received[header["name"]] for header in headers] == values


def test_a_filter_on_host_is_translated_or_fails_its_rule_alone(edge):
    host = edge.route(
        with_filter("RequestHeaderModifier", "/set", set=[{"name": "Host", "value": "inner.test"}]),
        with_filter("RequestHeaderModifier", "/remove", remove=["host"]),
        m.rule("two"),
    )
    assert edge.envoy.get("/set", host=host).json()["host"] == "inner.test"
    assert [edge.envoy.get(path, host=host).status for path in ("/remove", "/")] == [500, 200]


def test_a_bad_regex_fails_its_rule_alone_even_on_a_new_proxy(edge):
    too_large, large = (
        {"type": "RegularExpression", "value": f"/[a-z]{{{n}}}"} for n in ("900}[0-9]{900}x{900", 300)
    )
    unparsable = {"type": "RegularExpression", "value": "/(?!admin).*"}
    host = edge.route(*(matching("one", path=path) for path in (too_large, unparsable, large)), m.rule("two"))
    fresh = edge.lab.envoy(edge.replica, gateway=f"{edge.namespace}/gw")
    assert [fresh.get(path, host=host).backend for path in ("/" + "a" * 300, "/x")] == ["one", "two"]
    route = host.removesuffix(".shop.test")
    message = eventually(lambda: m.condition(edge.read("HTTPRoute", route), "PartiallyInvalid"))["message"]
    assert message.startswith("Dropped Rule spec.rules[0]") and "spec.rules[1]" in message
    fresh.kill()


@pytest.mark.parametrize(
    ("prefix", "replacement", "rewrites"),
    [
        ("/a.b", "/x", {"/a.b": "/x", "/a.b/": "/x/", "/a.b/c?q=1": "/x/c?q=1"}),
        ("/a.b/", "/", {"/a.b": "/", "/a.b/": "/", "/a.b/c?q=1": "/c?q=1"}),
        ("/a", "", {"/a": "/", "/a/c": "/c"}),
        ("/", "/x/", {"/c": "/x/c"}),
        ("/", "/", {"/": "/", "/c": "/c"}),
    ],
)
def test_prefix_replacement_keeps_one_slash_between_segments(edge, prefix, replacement, rewrites):
    path = {"type": "ReplacePrefixMatch", "replacePrefixMatch": replacement}
    rewriting = edge.route(with_filter("URLRewrite", prefix, path=path))
    redirecting = edge.route(with_filter("RequestRedirect", prefix, path=path))
    for sent, expected in rewrites.items():
        assert edge.envoy.get(sent, host=rewriting).json()["path"] == expected
        assert edge.envoy.get(sent, host=redirecting).headers["location"] == f"http://{redirecting}{expected}"


def test_a_replacement_path_stays_a_path(edge):
    host = edge.route(
        with_filter("URLRewrite", path={"type": "ReplaceFullPath", "replaceFullPath": "a b\\1"})
    )
    assert edge.envoy.get("/x?q=1", host=host).json()["path"] == "/a%20b%5C1?q=1"


def test_a_redirect_has_the_port_of_its_scheme_or_else_of_the_listener(edge):
    rules = with_filter("RequestRedirect", "/secure", scheme="https"), with_filter("RequestRedirect", "/same")
    exact, wildcard = edge.route(*rules), edge.route(*rules, host="*.redirect.shop.test").replace("*", "a")

    def location(path, host, port):
        return edge.envoy.get(path, host=host, port=port).headers["location"]

    assert location("/secure", f"{exact}:8080", 8080) == f"https://{exact}/secure"
    assert location("/same", exact, 8080) == f"http://{exact}:8080/same"
    assert (
        location("/secure", wildcard, 80)
        == location("/secure", f"{wildcard}:80", 80)
        == f"https://{wildcard}/secure"
    )
    assert location("/secure", f"{wildcard}:8080", 8080) == f"https://{wildcard}:443/secure"


def test_backends_of_one_rule_can_have_filters_of_their_own(edge):
    rewrite = {"type": "URLRewrite", "urlRewrite": {"hostname": "rewritten.test"}}
    host = edge.route(
        {"backendRefs": [{"name": "one", "port": 80, "filters": [rewrite]}, {"name": "two", "port": 80}]}
    )
    answers = [edge.envoy.get(host=host).json() for _ in range(40)]
    assert {(each["backend"], each["host"]) for each in answers} == {("one", "rewritten.test"), ("two", host)}


def test_a_headless_service_with_ipv6_endpoints_is_served_and_scales_to_zero(edge):
    backend = edge.lab.backend("six", ipv6=True)
    endpoints, service = m.backed_service("six", edge.namespace, backend)
    service["spec"]["clusterIP"] = "None"
    edge.apply(endpoints, service)
    host = edge.route(m.rule("six"))
    assert edge.envoy.get(host=host).backend == "six"
    edge.apply({**endpoints, "endpoints": []})
    eventually(lambda: edge.envoy.get(host=host).status == 503)


def test_a_stream_outlasts_envoys_default_timeout_unless_a_timeout_is_set(edge):
    host = edge.route(m.rule("one"), m.rule("one", "/hurried", timeouts={"request": "200ms"}))
    assert edge.envoy.get("/hurried?delay=5", host=host).status == 504
    answer = edge.envoy.get("/?stream=16", host=host)
    assert answer.status == 200 and len(answer.text.splitlines()) >= 150

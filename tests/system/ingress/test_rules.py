"""Ingress as Kubernetes specifies it, and what backends expect of any proxy."""

import aiohttp
from cryptography.x509.oid import NameOID

from tests.ingress_objects import NAMESPACE, annotated, backend, ingress, secret
from tests.lab import manifests as m


def test_exact_is_case_sensitive_and_minds_a_trailing_slash(edge):
    edge.serve(ingress("web", "h.test", {"=/foo": "a", "=/bar/": "b"}))
    expected = {"/foo": "a", "/foo?x=1": "a", "/foo/": 404, "/FOO": 404, "/bar/": "b", "/bar": 404}
    edge.expect("h.test", expected)


def test_prefix_takes_whole_segments_and_ignores_a_trailing_slash(edge):
    edge.serve(ingress("web", "h.test", {"/foo": "a", "/bar/": "b"}))
    edge.expect("h.test", {"/foo": "a", "/foo/": "a", "/foo/x": "a", "/foox": 404, "/Foo": 404, "/bar": "b"})


def test_the_longest_path_wins_and_exact_beats_prefix(edge):
    edge.serve(ingress("web", "h.test", {"/": "a", "/x": "b", "/x/y": "a", "=/x": "c"}))
    edge.expect("h.test", {"/z": "a", "/x": "c", "/x/": "b", "/x/yy": "b", "/x/y/z": "a"})


def test_implementation_specific_is_a_plain_prefix(edge):
    edge.serve(ingress("web", "h.test", {"~/foo": "a", "~/a.b": "b", "~/café menu": "c"}))
    expected = {"/foobar": "a", "/fo": 404, "/a.b": "b", "/axb": 404, "/caf%c3%a9%20menu": "c"}
    edge.expect("h.test", expected)


def test_a_wildcard_takes_one_label_and_other_hosts_go_to_rules_with_none(edge):
    edge.serve(
        ingress("wild", "*.h.test", {"/w": "a"}),
        ingress("exact", "x.h.test", {"/x": "b"}),
        ingress("rest", None, {"/": "c"}),
    )
    hosts = {"one.h.test": "a", "ONE.h.test:80": "a", "one.two.h.test": "c", "h.test": "c", "x.h.test": 404}
    assert {host: edge.answers(host, ["/w"])["/w"] for host in hosts} == hosts
    edge.expect("one.h.test", {"/other": 404})


def test_the_class_comes_from_the_field_the_old_annotation_or_the_default(edge):
    ingresses = [
        ingress("field", "field.test"),
        ingress("old", "old.test", cls=None, raw={"kubernetes.io/ingress.class": "holdfast"}),
        ingress("none", "none.test", cls=None),
        ingress("other", "other.test", cls="other"),
        ingress("old-other", "old-other.test", cls=None, raw={"kubernetes.io/ingress.class": "other"}),
        m.ingress_class("other", "example.com/other"),
    ]

    def served():
        names = ("field", "old", "none", "other", "old-other")
        return {name for name in names if edge.get(host=f"{name}.test").status == 200}

    edge.serve(*ingresses)
    assert served() == {"field", "old"}
    default = annotated(m.ingress_class(), {"ingressclass.kubernetes.io/is-default-class": "true"})
    edge.serve(*ingresses, ingress_class=default)
    assert served() == {"field", "old", "none"}


def test_ingresses_merge_by_host_and_the_oldest_wins(edge):
    edge.serve(
        ingress("a-young", "h.test", {"/same": "a", "/young": "a"}),
        ingress("z-old", "h.test", {"/same/": "b"}, tls="cert", age=1),
        edge.certificate("cert", "h.test"),
    )
    edge.expect("h.test", {"/same": "b", "/young": "a"}, tls=True, ca=edge.ca)
    assert edge.notices("a-young") == [("rejected", "PathConflict")]
    assert edge.notices("z-old") == []


def test_default_backends_take_what_no_rule_does(edge):
    edge.serve(
        ingress("own", "own.test", {"/x": "a"}, spec={"defaultBackend": backend("b")}),
        ingress("plain", "plain.test", {"/x": "a"}),
        ingress("all", spec={"rules": [], "defaultBackend": backend("c")}),
    )
    edge.expect("own.test", {"/x": "a", "/y": "b"})
    edge.expect("plain.test", {"/x": "a", "/y": "c"})
    edge.expect("unknown.test", {"/x": "c"})


def test_a_named_port_works_and_a_broken_backend_hurts_only_its_path(edge):
    bucket = {"resource": {"apiGroup": "example.com", "kind": "Bucket", "name": "x"}}
    paths = {"/": backend("a", "http"), "/gone": "gone", "/port": backend("a", "nope"), "/bucket": bucket}
    edge.serve(ingress("web", "h.test", paths))
    edge.expect("h.test", {"/": "a", "/gone": 503, "/port": 503, "/bucket": 503})
    assert len(edge.notices("web")) == 3


def test_tls_with_no_usable_secret_gets_the_default_certificate(edge):
    objects = [
        ingress("missing", "missing.test", tls="absent"),
        ingress("damaged", "damaged.test", tls="damaged"),
        ingress("plain", "plain.test"),
        secret("damaged", {"tls.crt": "junk", "tls.key": "junk"}),
        edge.certificate("default", "default.test"),
    ]

    def subjects():
        responses = [edge.get(host=f"{name}.test", tls=True) for name in ("missing", "damaged", "plain")]
        assert {response.backend for response in responses} == {"a"}
        return {r.certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)[0].value for r in responses}

    edge.serve(*objects)
    assert subjects() == {"Holdfast placeholder certificate"}
    assert edge.notices("missing") == [("ignored", "CertificateUnusable")]
    named = annotated(m.ingress_class(), {"holdfast.dev/default-certificate": f"{NAMESPACE}/default"})
    edge.serve(*objects, ingress_class=named)
    assert subjects() == {"default.test"}


def test_a_wildcard_certificate_covers_the_hosts_of_its_ingress(edge):
    edge.serve(
        ingress("listed", "a.h.test", spec={"tls": [{"hosts": ["*.h.test"], "secretName": "wild"}]}),
        ingress("by-name", "a.g.test", spec={"tls": [{"hosts": ["g.test"], "secretName": "wild"}]}),
        edge.certificate("wild", "*.h.test", "*.g.test"),
    )
    for host in ("a.h.test", "a.g.test"):
        assert edge.get(host=host, tls=True, ca=edge.ca).backend == "a"
        assert edge.get(host=host).status == 308


def test_backends_get_the_host_and_true_forwarding_headers(edge):
    edge.serve(ingress("web", "h.test"))
    names = ("x-forwarded-for", "x-real-ip", "x-forwarded-host", "x-forwarded-port", "x-forwarded-proto")
    forged = dict.fromkeys((*names, "proxy"), "192.0.2.66")
    client = edge.client_address
    for tls, port, scheme in ((False, "80", "http"), (True, "443", "https")):
        seen = edge.get(host="H.test:8080", sni="h.test", tls=tls, headers=forged).json()
        assert seen["host"] == "H.test:8080"
        assert [seen["headers"][name] for name in names] == [client, client, "H.test:8080", port, scheme]
        assert seen["headers"]["x-request-id"]
        assert "proxy" not in seen["headers"]


def test_large_cookies_and_encoded_slashes_pass(edge):
    edge.serve(ingress("web", "h.test"))
    cookie = "session=" + "x" * 7000
    big = {f"x-big-{index}": "y" * 7000 for index in range(5)}
    seen = edge.get("/projects/a%2Fb", host="h.test", headers={"cookie": cookie, **big}).json()
    assert (seen["path"], seen["headers"]["cookie"]) == ("/projects/a%2Fb", cookie)


async def test_websockets_pass_and_guards_hold_for_them(edge):
    edge.serve(
        ingress("web", "h.test", proxy_body_size="1k", affinity="cookie"),
        ingress("private", "h.test", {"/private": "a"}, allowlist_source_range="192.0.2.0/24"),
    )
    async with aiohttp.ClientSession(f"http://{edge.address}", headers={"Host": "h.test"}) as session:
        async with session.ws_connect("/") as socket:
            for _ in range(3):
                await socket.send_str("x" * 1000)
                assert await socket.receive_str() == "x" * 1000
        upgrade = {"connection": "upgrade", "upgrade": "websocket"}
        assert edge.get("/private", host="h.test", headers=upgrade).status == 403


def test_the_class_nginx_can_be_served_too_without_its_status(edge):
    theirs = [m.ingress_class("nginx", "k8s.io/ingress-nginx"), ingress("web", "h.test", cls="nginx")]
    edge.serve(*theirs)
    assert edge.get(host="h.test").status == 404
    edge.serve(
        *theirs, ingress_class=annotated(m.ingress_class(), {"holdfast.dev/also-serve-classes": "nginx"})
    )
    assert edge.get(host="h.test").backend == "a"
    assert edge.status("web").addresses is None

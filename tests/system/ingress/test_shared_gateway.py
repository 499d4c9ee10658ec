"""An IngressClass on a Gateway's fleet, so that a host can move to an HTTPRoute one path at a time."""

import ssl

import pytest

from tests.ingress_objects import NAMESPACE, annotated, ingress, secret, sharing_class
from tests.lab import Authority
from tests.lab import manifests as m

CONSENT = {"holdfast.dev/allow-ingress-classes": "other, holdfast"}


@pytest.fixture(scope="module", autouse=True)
def gateway(edge, module_lab):
    """The Gateway's proxy, which `edge` asks while these tests run."""
    envoy = module_lab.envoy(edge.replica, gateway=f"{NAMESPACE}/gw", wait=False)
    with edge.asking(envoy):
        yield


def serve(edge, *objects):
    listeners = [m.listener(), m.listener(secret="gateway")]
    edge.serve(
        m.gateway_class(),
        annotated(m.gateway("gw", NAMESPACE, listeners), CONSENT),
        edge.certificate("gateway", "gateway.test"),
        *objects,
        ingress_class=sharing_class("holdfast", "gw"),
    )


def route(name, path, service="b", hosts=("h.test",)):
    return m.http_route(name, NAMESPACE, hostnames=hosts, service=service, path=path)


def test_the_more_specific_path_wins_and_the_httproute_wins_a_tie(edge):
    ingresses = [
        ingress("web", "h.test", {"/": "a", "/api": "a", "/api/old": "a"}),
        ingress("admin", "h.test", {"/admin": "a"}, allowlist_source_range="192.0.2.1"),
    ]
    serve(edge, *ingresses, route("api", "/api"))
    edge.expect("h.test", {"/": "a", "/api": "b", "/api/old": "a", "/admin": 403})
    serve(edge, *ingresses, route("api", "/api"), route("rest", "/", "c"))
    expected = {"/": "c", "/api": "b", "/admin": 403, "/%61dmin": 403, "/api/..%2Fadmin": 400}
    edge.expect("h.test", expected)


def test_a_rewritten_sub_path_moves_with_its_prefix(edge):
    app = ingress("app", "h.test", {"~/app(/|$)(.*)": "a", "~/old(/|$)(.*)": "a"}, rewrite_target="/$2")
    serve(edge, app, route("app", "/app"))
    edge.expect("h.test", {"/app/x": "b", "/old/x": "a"})


def test_the_more_specific_hostname_wins_and_the_other_fills_in(edge):
    serve(
        edge,
        ingress("exact", "h.test", {"/x": "a"}),
        route("any", "/", hosts=()),
        ingress("wild", "*.g.test", {"/": "a"}),
        route("one", "/api", "c", hosts=("one.g.test",)),
    )
    edge.expect("h.test", {"/x": "a", "/y": "b"})
    edge.expect("one.g.test", {"/api": "c", "/y": "a"})
    edge.expect("two.deep.g.test", {"/": "b"})


def test_an_ingress_brings_its_certificate_and_its_client_check(edge):
    clients = Authority()
    serve(
        edge,
        edge.certificate("own", "h.test", "mtls.test"),
        secret("clients", {"ca.crt": clients.pem}),
        ingress("web", "h.test", tls="own"),
        ingress("mtls", "mtls.test", tls="own", auth_tls_secret="clients"),
        ingress("none", "gateway.test"),
        route("api", "/api"),
    )
    edge.expect("h.test", {"/": "a", "/api": "b"}, tls=True, ca=edge.ca)
    edge.expect("h.test", {"/": 308})
    edge.expect("gateway.test", {"/": "a"}, tls=True, ca=edge.ca)
    edge.expect("mtls.test", {"/": "a"}, tls=True, ca=edge.ca, client=clients.issue("ann"))
    edge.expect("mtls.test", {"/": 421}, tls=True, sni="gateway.test")
    with pytest.raises((ssl.SSLError, ConnectionError)):
        edge.get(host="mtls.test", tls=True)

"""From kubectl to the client, over both ADS variants."""

import pytest

from tests.lab import eventually
from tests.lab import manifests as m


@pytest.mark.parametrize("ads", ["delta", "sotw"])
def test_a_route_serves_http_and_https_with_status_until_it_is_deleted(open_edge, ads):
    edge = open_edge(m.listener(), m.listener(secret="wildcard"), ads=ads)
    edge.backend("web")
    edge.apply(m.http_route("web", edge.namespace, hostnames=["web.shop.test"], service="web"))

    eventually(lambda: edge.envoy.get(host="web.shop.test").backend == "web")
    seen = edge.envoy.get("/a?b=c", host="web.shop.test", tls=True, ca=edge.ca).json()
    assert (seen["path"], seen["host"]) == ("/a?b=c", "web.shop.test")
    assert seen["headers"]["x-forwarded-proto"] == "https"
    assert edge.envoy.get(host="other.shop.test").status == 404

    def attached_routes():
        return [each["attachedRoutes"] for each in edge.read("Gateway", "gw")["status"]["listeners"]]

    eventually(lambda: m.is_current(edge.read("HTTPRoute", "web"), "Accepted"))
    assert m.is_current(edge.read("HTTPRoute", "web"), "ResolvedRefs")
    eventually(lambda: attached_routes() == [1, 1])
    assert m.is_current(edge.read("Gateway", "gw"), "Programmed")
    assert edge.read("Gateway", "gw")["status"]["addresses"] == [{"type": "IPAddress", "value": "192.0.2.1"}]
    eventually(lambda: m.is_current(edge.cluster.get("GatewayClass", "holdfast", None)))
    eventually(lambda: m.is_current(edge.cluster.get("GatewayClass", "holdfast", None), "SupportedVersion"))
    eventually(lambda: edge.replica.metric("holdfast_proxies_in_sync") == 1)

    edge.cluster.delete("HTTPRoute", "web", edge.namespace)
    eventually(lambda: edge.envoy.get(host="web.shop.test").status == 404)
    eventually(lambda: attached_routes() == [0, 0])
    assert edge.envoy.stat("update_rejected") == 0
    assert edge.replica.terminate() == 0

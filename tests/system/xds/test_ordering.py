"""Make before break, against a real Envoy."""

import pytest

from controlplane.xds.resource import ResourceType
from tests.lab import Authority, consistently, eventually
from tests.system.xds import resources as r
from tests.system.xds.plane import cluster_names


def test_a_route_and_a_tcp_listener_flip_between_new_clusters_under_load(rig, lab):
    authority = Authority()
    secure = lab.backend("secure", tls=authority.issue("secure"))

    def version(number):
        name = f"service-{number}"
        users = r.table("main", a=name) | r.tcp_listener(81, name)
        if number % 2:
            return users, r.service(name, secure, trust=f"ca-{number}") | r.trust(f"ca-{number}", authority)
        return users, r.service(name, rig.blue)

    users, service = version(0)
    plane = rig.plane(r.http_listener(80, "main") | users | service)
    envoy = rig.envoy()
    with lab.traffic(envoy, host="a", rate=300) as http, lab.traffic(envoy, port=81, rate=300) as tcp:
        for number in range(1, 22):
            gone = r.without(service)
            users, service = version(number)
            plane.publish(gone | users | service)
            if number % 3 == 0:
                http.wait_for(3)
        eventually(lambda: cluster_names(envoy) == {"service-21"})
    http.assert_clean()
    tcp.assert_clean()
    assert envoy.get(host="a").backend == envoy.get(port=81).backend == "secure"
    eventually(lambda: plane.states() == ["in sync"])


def test_a_cluster_whose_settings_change_gets_its_endpoints_again(rig):
    plane = rig.plane(r.site("one", rig.blue))
    envoy = rig.envoy()
    plane.publish(r.cluster("one", timeout=2))
    eventually(lambda: envoy.stat("cluster_manager.cluster_modified") == 1)
    eventually(lambda: envoy.stat("cluster_manager.warming_clusters") == 0 and plane.states() == ["in sync"])
    assert envoy.get(host="a").backend == "blue"


def test_a_cluster_that_never_warms_does_not_hold_up_other_routes(rig):
    plane = rig.plane(r.site("one", rig.blue))
    envoy = rig.envoy()
    plane.withheld = {ResourceType.ENDPOINTS}
    plane.publish(r.service("stuck", rig.blue))
    eventually(lambda: plane.responses[-1].type is ResourceType.ENDPOINTS)
    plane.withheld = set()
    plane.publish(r.service("two", rig.green) | r.table("main", a="two"))
    eventually(lambda: envoy.get(host="a").backend == "green", timeout=10)
    assert envoy.stat("cluster_manager.warming_clusters") == 1


def test_a_host_moves_to_scoped_tables_and_a_later_listener_gets_the_scopes_too(rig, lab):
    plane = rig.plane(r.site("one", rig.blue))
    envoy = rig.envoy()
    request = {"host": "a", "headers": {"x-scope": "left"}}
    with lab.traffic(envoy, rate=300, keep_alive=False, **request) as traffic:
        scoped = r.scoped_listener(80) | r.scope("left", "first") | r.table("first", a="two")
        plane.publish(scoped | r.service("two", rig.green) | r.without(r.table("main")))
        eventually(lambda: traffic.backends["green"])
    traffic.assert_clean()
    plane.publish(r.scoped_listener(81))
    eventually(lambda: envoy.get(port=81, **request).backend == "green")
    eventually(lambda: plane.states() == ["in sync"])


def test_a_proxy_waits_for_its_fleet_and_stops_serving_when_it_is_deleted(rig):
    plane = rig.plane()
    plane.publish({}, fleet="gateway/other/fleet")
    envoy = rig.envoy(wait=False)
    eventually(lambda: plane.states() == ["unknown fleet"])
    consistently(lambda: not envoy.ready, 0.3)
    plane.publish(r.site("one", rig.blue))
    envoy.wait_ready()
    assert envoy.get(host="a").backend == "blue"
    plane.publish(None)
    eventually(lambda: not cluster_names(envoy))
    with pytest.raises(ConnectionRefusedError):
        envoy.get(host="a")

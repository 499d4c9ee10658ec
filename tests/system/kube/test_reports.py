"""Five ways in which other controllers have failed their users, each under steady traffic."""

from tests.lab import consistently, eventually
from tests.lab import manifests as m
from tests.system.kube.site import STATUS_WRITES

READ_AND_WRITE_STATUS = [
    {"apiGroups": ["", "discovery.k8s.io", "holdfast.dev"], "resources": ["*"], "verbs": ["list", "watch"]},
    {
        "apiGroups": ["networking.k8s.io", "gateway.networking.k8s.io"],
        "resources": ["*"],
        "verbs": ["list", "watch", "patch"],
    },
]
LEASES = {
    "apiGroups": ["coordination.k8s.io"],
    "resources": ["leases"],
    "verbs": ["get", "list", "watch", "create", "update", "delete"],
}


def test_contour_every_replica_serves_while_the_api_server_does_not_answer(site):
    replicas = [site.replica(wait=False), site.replica(wait=False), site.replica("--disable-leader-election")]
    elected = replicas[:2]
    eventually(lambda: all(each.ready for each in replicas) and any(each.leading for each in elected))
    site.proxy(site.lab.balancer(*replicas))

    with site.undisturbed():
        for replica in replicas:
            replica.relay.silence()
        eventually(lambda: not any(each.metric("holdfast_api_reachable") for each in replicas))
        assert not any(each.leading for each in elected)
        consistently(lambda: all(each.healthy and each.ready for each in replicas), 1)
        for replica in replicas:
            newcomer = site.lab.envoy(replica, gateway=f"{site.namespace}/gw")
            assert newcomer.get(host="steady.example.com").status == 200


def test_gloo_a_slow_server_or_a_throttled_process_costs_only_the_lead(site):
    replica = site.replica()
    site.proxy(replica)
    site.leader()
    with site.undisturbed():
        with replica.relay.delay(1.2):
            eventually(lambda: not replica.leading)
            site.route("while-slow")
            eventually(lambda: site.served("while-slow"))
        eventually(lambda: replica.leading and site.accepted("while-slow"))

        terms = replica.metric("holdfast_leader_terms_total")
        replica.freeze()
        consistently(lambda: site.served("steady"), 2.5)
        replica.thaw()
        eventually(lambda: replica.metric("holdfast_leader_terms_total") > terms)


def test_gloo_a_missing_permission_for_leases_is_named_and_a_bad_port_is_reported_once(site):
    site.cluster.grant("limited", READ_AND_WRITE_STATUS)
    replica = site.replica(user="limited")
    site.proxy(replica)
    with site.undisturbed():
        site.cluster.apply(m.http_route("bad-port", site.namespace, rules=[m.rule("blue", "/bad", port=81)]))
        site.route("no-leader", "green")
        eventually(lambda: site.served("no-leader") == "green")
        eventually(
            lambda: sum(r.status == 403 and "leases/holdfast" in r.path for r in replica.relay.requests) > 3
        )
        assert replica.log.count("missing permission to get leases.coordination.k8s.io") == 1

        site.cluster.grant("limited", [*READ_AND_WRITE_STATUS, LEASES])
        assert eventually(lambda: m.condition(site.get("bad-port"), "ResolvedRefs"))["status"] == "False"
        site.wait_until_quiet()
    assert sum("/bad-port/status" in request.path for request in replica.relay.requests) == 1
    assert replica.log.count("bad-port") <= 1


def test_consul_a_lost_lease_restarts_nothing_and_empties_no_cluster(site):
    replica = site.replica()
    envoy = site.proxy(replica)
    site.leader()
    with site.undisturbed():
        site.cluster.patch("Lease", "holdfast", site.namespace, {"spec": {"holderIdentity": "a-rival"}})
        eventually(lambda: not replica.leading)
        eventually(lambda: replica.leading)
    assert envoy.stat(r"update_empty$") == 0
    assert envoy.stat(r"^cluster\.holdfast-xds\.upstream_rq_total$") == 1


def test_apisix_work_begins_after_a_late_start_and_a_leader_that_cannot_work_steps_aside(site):
    relay = site.lab.relay(site.cluster)
    with relay.answer(503, body="no upstream"):
        first = site.replica(relay=relay, wait=False)
        eventually(lambda: first.healthy and "api server unreachable" in first.log)
    first.wait_ready()
    site.proxy(first)
    assert site.leader() is first
    second = site.replica()

    with site.undisturbed():
        with first.relay.answer(500, **STATUS_WRITES):
            site.route("unwritable")
            eventually(lambda: second.leading and site.accepted("unwritable"))
        assert "this replica cannot write status" in first.log

        with second.relay.answer(403, path=r"/httproutes\?"):
            site.route("unwatchable")
            eventually(lambda: first.leading and site.accepted("unwatchable"))
        assert "this replica cannot watch" in second.log


def test_nginx_gateway_fabric_a_lone_replica_leads_again_and_catches_up(site):
    replica = site.replica()
    site.proxy(replica)
    eventually(lambda: site.accepted("steady"))
    with site.undisturbed():
        with replica.relay.answer(500, method="PUT", path="/leases/"):
            eventually(lambda: not replica.leading)
            site.route("meanwhile", "green")
            site.cluster.patch("HTTPRoute", "steady", site.namespace, {"status": {"parents": []}}, "status")
            eventually(lambda: site.served("meanwhile") == "green")
            assert not site.accepted("meanwhile") and not site.accepted("steady")
        eventually(lambda: site.accepted("meanwhile") and site.accepted("steady"))

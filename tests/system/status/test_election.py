"""Who writes status, and what goes on whoever does."""

import itertools
import socket
import time

from tests.lab import consistently, eventually
from tests.lab import manifests as m
from tests.system.kube.site import STATUS_WRITES, status_writes, written


def pair(site, **options):
    site.replica(wait=False, **options)
    site.replica(**options)
    site.replicas[0].wait_ready()
    return site.leader(), site.follower()


def test_sigterm_hands_the_lease_over_without_waiting_for_it_to_expire(site):
    leader, follower = pair(site, lease=(99, 10, 0.5))
    before = site.lease()["spec"]
    assert not status_writes(follower)

    assert leader.terminate() == 0
    eventually(lambda: follower.leading)
    after = site.lease()["spec"]
    assert after["holderIdentity"] == follower.identity
    assert after["leaseTransitions"] == before.get("leaseTransitions", 0) + 1
    assert after["acquireTime"] != before["acquireTime"]


def test_with_no_leader_changes_reach_envoy_and_the_next_leader_writes_their_status(site):
    leader, follower = pair(site)
    site.proxy(follower)
    with site.undisturbed():
        refusals = [each.relay.answer(500, method="PUT", path="/leases/") for each in site.replicas]
        eventually(lambda: not leader.leading)
        site.route("between", "green")
        eventually(lambda: site.served("between") == "green")
        assert "status" not in site.get("between")

        refusals[site.replicas.index(follower)].heal()
        eventually(lambda: follower.leading and site.accepted("between"))


def test_thousands_of_changes_on_a_follower_all_arrive_and_cost_one_write_an_object(site):
    cluster, ns = site.cluster, site.namespace
    cluster.apply(m.ingress_class(ns, site.ingress_controller))
    replica = site.replica()
    envoy = site.lab.envoy(replica, ingress_class=ns)
    eventually(lambda: site.accepted("steady"))
    site.wait_until_quiet(0.5)
    names = [f"busy-{number}" for number in range(4)]

    def change(name, number, service):
        # Each has a new problem to report, and so a new status.
        unknown = {f"nginx.ingress.kubernetes.io/unknown-{number}": "x"}
        ingress = m.ingress(name, ns, name, service, annotations=unknown, ingress_class=ns)
        if number:
            cluster.request("PUT", cluster.path("Ingress", name, ns), ingress)
        else:
            cluster.create(ingress)

    with replica.relay.answer(500, method="PUT", path="/leases/"):
        eventually(lambda: not replica.leading)
        began = time.monotonic()
        for number, name in itertools.product(range(500), names):
            change(name, number, "green" if number == 499 else "blue")
        eventually(lambda: all(envoy.get(host=name).backend == "green" for name in names))

    eventually(lambda: len(cluster.request("GET", f"/api/v1/namespaces/{ns}/events")["items"]) == 4)
    site.wait_until_quiet(0.5)
    assert written(replica, began) == names


def test_a_frozen_leader_writes_nothing_when_it_wakes(site):
    leader, follower = pair(site)
    site.wait_until_quiet(0.5)
    # It freezes with writes to retry, and with changes waiting in its sockets.
    with leader.relay.answer(409, **STATUS_WRITES) as fault:
        for number in range(20):
            site.route(f"retried-{number}")
        eventually(lambda: fault.hits >= 20)
        leader.freeze()
    with follower.relay.delay(60, **STATUS_WRITES):
        site.route("while-frozen")
        eventually(lambda: follower.leading)
        woke = time.monotonic()
        leader.thaw()
        assert not leader.leading
        eventually(lambda: "stopped leading" in leader.log)
        consistently(lambda: not status_writes(leader, woke), 1)
    eventually(lambda: site.accepted("while-frozen") and site.accepted("retried-19"))
    assert not status_writes(leader, woke)


def test_a_lone_leader_that_cannot_write_steps_aside_once_and_then_only_for_a_volunteer(site):
    first = site.replica()
    eventually(lambda: site.accepted("steady"))
    first.relay.answer(403, **STATUS_WRITES)
    site.route("waiting")
    eventually(lambda: not site.holder())
    eventually(lambda: "holdfast.dev/struggling" in site.lease()["metadata"].get("annotations", {}))
    consistently(lambda: first.leading, 1.5)
    assert "missing permission to patch " in first.log
    assert first.metric("holdfast_leader_terms_total") == 2

    second = site.replica()
    eventually(lambda: second.leading and site.accepted("waiting"))


def test_with_the_election_off_status_is_written_and_no_lease_is_taken(site):
    replica = site.replica("--disable-leader-election")
    eventually(lambda: site.accepted("steady"))
    assert replica.leading and site.lease() is None


def test_a_rejection_heard_by_a_follower_shows_in_the_gateways_status(site):
    ns = site.namespace
    _, follower = pair(site)
    envoy = site.proxy(follower)
    with envoy.entered():
        squatter = site.lab.own(socket.create_server(("0.0.0.0", 8080)))

    def programmed():
        return m.condition(site.get("gw", "Gateway"), "Programmed")

    site.cluster.apply(m.gateway("gw", ns, [m.listener(), m.listener(8080, name="busy")], gateway_class=ns))
    eventually(lambda: programmed()["status"] == "False" and "8080" in programmed()["message"])
    assert not status_writes(follower)

    squatter.close()
    site.cluster.apply(m.gateway("gw", ns, gateway_class=ns))
    eventually(lambda: m.is_current(site.get("gw", "Gateway"), "Programmed"))
    eventually(
        lambda: [lease["metadata"]["name"] for lease in site.cluster.list("Lease", ns)] == ["holdfast"]
    )

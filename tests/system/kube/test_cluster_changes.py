"""Things done to the cluster itself: CRDs that come and go, compaction, and restores of etcd."""

import contextlib
import json

import pytest

from tests.lab import ApiError, consistently, eventually
from tests.lab import manifests as m
from tests.system.kube.follower import Follower
from tests.system.kube.site import Site

RESTORED_WITHIN = 15


@pytest.fixture(scope="module")
def own_cluster(module_lab):
    return module_lab.cluster()


@pytest.fixture
def site(lab, own_cluster):
    site = lab.own(Site(lab, own_cluster))
    site.proxy(site.replica())
    eventually(lambda: site.accepted("steady"))
    return site


def version(obj):
    return int(obj["metadata"]["resourceVersion"])


def test_a_start_with_the_server_down_and_crds_installed_later(lab):
    cluster = lab.cluster(crds=None)
    relay = lab.relay(cluster)
    with relay.refuse():
        replica = lab.replica(relay, wait=False)
        replica.wait_healthy()
        eventually(lambda: "api server unreachable" in replica.log)
        assert not replica.ready
    replica.wait_ready(10)
    eventually(lambda: replica.leading)

    cluster.install_crds()
    cluster.apply([m.gateway_class(), m.gateway("gw", "default"), m.http_route("web", "default")])
    cluster.apply(m.backed_service("svc", "default", lab.backend()))
    eventually(lambda: m.is_current(cluster.get("HTTPRoute", "web", "default")), 10)
    envoy = lab.envoy(replica, gateway="default/gw")
    eventually(lambda: envoy.get().status == 200)
    assert replica.metric("holdfast_task_restarts_total") == 0


def loose_crd(kind, plural, *versions):
    """Takes any content, as a CRD from another release might."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = [{"name": v, "served": True, "storage": v == versions[0], "schema": schema} for v in versions]
    names = {"kind": kind, "plural": plural}
    spec = {"group": "gateway.networking.k8s.io", "scope": "Namespaced", "names": names, "versions": served}
    name = f"{plural}.{spec['group']}"
    crd = m.manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)
    crd["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, for a test"}
    return crd


def test_a_crd_goes_and_returns_in_another_version_with_an_unreadable_object(lab, own_cluster):
    cluster, path = own_cluster, "/apis/gateway.networking.k8s.io/v1alpha2/namespaces/default/udproutes"
    follower = lab.own(Follower(cluster.kubeconfig()))
    follower.catch_up()
    cluster.delete("CustomResourceDefinition", "udproutes.gateway.networking.k8s.io")
    eventually(lambda: not follower.health("UDPRoute").installed and not follower.source.cut_off)

    def create(name, spec):
        route = m.manifest("gateway.networking.k8s.io/v1alpha2", "UDPRoute", name, spec=spec)
        try:
            return cluster.request("POST", path, route)
        except ApiError:
            return None

    cluster.create(loose_crd("UDPRoute", "udproutes", "v1alpha2"))
    eventually(lambda: create("bad-listed", {"rules": "none"}))
    create("good-listed", {})
    follower.catch_up()
    assert follower.names("UDPRoute", "default") == {"good-listed", "bad-listed"}
    create("bad-watched", {"rules": 7})
    create("good-watched", {})
    eventually(lambda: len(follower.names("UDPRoute", "default")) == 4)
    assert "$.spec.rules" in follower.get("UDPRoute", "bad-watched", "default").metadata.undecodable
    assert [error.split()[1] for error in follower.source.health().errors] == [
        "default/bad-listed",
        "default/bad-watched",
    ]

    cluster.delete("CustomResourceDefinition", "udproutes.gateway.networking.k8s.io")
    eventually(lambda: not follower.health("UDPRoute").installed)
    assert not follower.names("UDPRoute", "default") and not follower.source.health().errors
    cluster.install_crds()


def test_a_deletion_that_was_compacted_away_is_served(site):
    site.route("doomed")
    eventually(lambda: site.served("doomed"))
    with site.undisturbed():
        with site.replicas[0].relay.silence():
            site.cluster.delete("HTTPRoute", "doomed", site.namespace)
            site.cluster.compact()
            assert site.served("doomed")
        eventually(lambda: not site.served("doomed"), 10)


def advance_revision(cluster, namespace, writes):
    for number in range(writes):
        cluster.apply(m.manifest("v1", "ConfigMap", "counter", namespace, data={"count": str(number)}))


def test_a_restored_etcd_is_served_and_so_are_later_changes(site):
    backup = site.cluster.snapshot()
    # More than the restart and the Lease's renewals will write, so that later versions are lower.
    advance_revision(site.cluster, site.namespace, 100)
    for number in range(10):
        newest = site.route(f"lost-{number}")
    eventually(lambda: site.served("lost-9"))

    with site.undisturbed():
        site.cluster.restore(backup)
        eventually(lambda: not site.served("lost-9") and not site.served("lost-0"), RESTORED_WITHIN)
        assert version(site.route("later")) < version(newest)
        eventually(lambda: site.served("later") and site.accepted("later"), RESTORED_WITHIN)


@contextlib.contextmanager
def no_gap_in_heartbeats(relay):
    """As if a restart took no time. The answers carry no revision."""
    page = json.dumps({"metadata": {"resourceVersion": "unknown"}, "items": []})
    with relay.answer(200, body=page, path=r"/namespaces\?fieldSelector") as fault:
        eventually(lambda: fault.hits)
        yield


@pytest.fixture
def lost_route(lab, own_cluster):
    """A follower that holds a route, and a backup from well before that route."""
    namespace, relay = own_cluster.namespace(), lab.relay(own_cluster)
    follower = lab.own(Follower(relay.kubeconfig()))
    follower.catch_up()
    backup = own_cluster.snapshot()
    advance_revision(own_cluster, namespace, 100)
    own_cluster.apply(m.http_route("lost", namespace))
    eventually(lambda: follower.get("HTTPRoute", "lost", namespace))
    return follower, relay, namespace, backup


def test_an_instant_restore_is_noticed_before_any_watch_is_resumed(own_cluster, lost_route):
    follower, relay, namespace, backup = lost_route
    with no_gap_in_heartbeats(relay):
        relay.answer(503, path="watch=true")
        own_cluster.restore(backup)
    eventually(lambda: not follower.get("HTTPRoute", "lost", namespace), RESTORED_WITHIN)


def test_an_instant_restore_is_noticed_after_the_revision_has_caught_up(own_cluster, lost_route):
    follower, relay, namespace, backup = lost_route
    with no_gap_in_heartbeats(relay), relay.answer(503, path="watch=true"):
        own_cluster.restore(backup)
        # This starts the server's cache of routes, which will then accept the follower's old version.
        own_cluster.apply(m.http_route("later", namespace))
        advance_revision(own_cluster, namespace, 200)
    eventually(lambda: follower.names("HTTPRoute", namespace) == {"later"}, RESTORED_WITHIN)


def test_a_restore_that_reuses_a_version_for_other_content_is_served(lab, own_cluster):
    cluster, namespace = own_cluster, own_cluster.namespace()
    relay = lab.relay(cluster)
    follower = lab.own(Follower(relay.kubeconfig()))

    def write(name, content):
        return version(
            cluster.apply(m.manifest("v1", "ConfigMap", name, namespace, data={"ca.crt": content}))
        )

    def write_at(target, content):
        while (reached := write("filler", f"{content} {next(numbers)}")) < target - 1:
            pass
        return reached == target - 1 and write("reused", content) == target

    numbers = iter(range(10_000))
    target = write("reused", "backed up") + 60
    backup = cluster.snapshot()
    # The server's own housekeeping can take the very revision that we aim at.
    while not write_at(target, "lost"):
        target += 20
    eventually(lambda: follower.get("ConfigMap", "reused", namespace).data["ca.crt"] == "lost")

    with relay.silence():
        cluster.restore(backup)
        while not write_at(target, "rewritten"):
            cluster.restore(backup)
    eventually(
        lambda: follower.get("ConfigMap", "reused", namespace).data["ca.crt"] == "rewritten", RESTORED_WITHIN
    )
    assert follower.get("ConfigMap", "reused", namespace).metadata.resource_version == str(target)


def test_a_fast_restore_under_a_running_api_server_is_served(lab):
    """No connection breaks, and the server's watch cache goes on holding what the restore undid.

    This server lists from etcd. One that lists from that cache shows the undone state to every client.
    """
    flags = ["--emulated-version=1.33", "--feature-gates=ConsistentListFromCache=false"]
    cluster = lab.cluster(apiserver_flags=flags)
    site = lab.own(Site(lab, cluster))
    site.proxy(site.replica())
    backup = cluster.snapshot()
    for number in range(40):
        site.route(f"lost-{number}")
    eventually(lambda: site.served("lost-39"))

    with site.undisturbed():
        cluster.restore_etcd(backup)
        eventually(lambda: not site.served("lost-39"), RESTORED_WITHIN)
        site.route("later")
        eventually(lambda: site.served("later"), RESTORED_WITHIN)
        consistently(lambda: not site.served("lost-39"), 1)

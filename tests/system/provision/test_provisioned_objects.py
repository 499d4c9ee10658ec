"""What two replicas write to a real API server. No controller runs, so the tests play those that matter."""

import base64
import time

import pytest

from tests.lab import consistently, eventually
from tests.lab import manifests as m

CLASS = "provisioned"
CONTROLLER = "holdfast.dev/provisioning-test"
NAME = "holdfast-gateway-gw"
KINDS = ("Secret", "ServiceAccount", "Service", "Deployment", "PodDisruptionBudget")


def start_replica(lab, cluster, home, *flags, **options):
    flags = ("--gateway-controller", CONTROLLER, "--ingress-controller", CONTROLLER, *flags)
    defaults = {"provision": True, "insecure": False, "publish_address": None}
    return lab.replica(cluster, *flags, namespace=home, **defaults | options)


@pytest.fixture(scope="module")
def home(cluster):
    return cluster.namespace()


@pytest.fixture(scope="module", autouse=True)
def replicas(module_lab, cluster, home, settings_crd):
    cluster.apply(m.gateway_class(CLASS, CONTROLLER))
    # They start together, and so race to create the CA.
    pair = [start_replica(module_lab, cluster, home, wait=False) for _ in range(2)]
    for replica in pair:
        replica.wait_ready()
    yield pair
    cluster.delete("GatewayClass", CLASS)


def gateway(namespace, settings=None, name="gw", listeners=(), **infrastructure):
    """The Gateway, after its ProxySettings if it has any."""
    built = m.gateway(name, namespace, listeners, CLASS)
    objects = [built]
    if settings is not None:
        infrastructure["parametersRef"] = {"group": "holdfast.dev", "kind": "ProxySettings", "name": "own"}
        objects.insert(
            0, m.manifest("holdfast.dev/v1alpha1", "ProxySettings", "own", namespace, spec=settings)
        )
    if infrastructure:
        built["spec"]["infrastructure"] = infrastructure
    return objects


def provisioned(cluster, namespace, name=NAME):
    return {kind: eventually(lambda kind=kind: cluster.get(kind, name, namespace)) for kind in KINDS}


def versions(cluster, namespace):
    return {
        kind: found["metadata"]["resourceVersion"] for kind, found in provisioned(cluster, namespace).items()
    }


def condition(cluster, namespace, kind="Programmed"):
    return m.condition(cluster.get("Gateway", "gw", namespace), kind) or {}


def set_status(cluster, namespace, kind, **status):
    cluster.patch(kind, NAME, namespace, {"status": status}, "status")


def test_a_gateway_gets_objects_that_it_owns_and_that_carry_its_metadata(cluster, namespace, home):
    owner = cluster.apply(gateway(namespace, labels={"team": "shop"}, annotations={"cost": "42"}))
    made = provisioned(cluster, namespace)
    for metadata in (
        *(each["metadata"] for each in made.values()),
        made["Deployment"]["spec"]["template"]["metadata"],
    ):
        assert metadata["labels"]["team"] == "shop"
        assert metadata["labels"]["gateway.networking.k8s.io/gateway-name"] == "gw"
        assert metadata["annotations"]["cost"] == "42"
    for each in made.values():
        assert [ref["uid"] for ref in each["metadata"]["ownerReferences"]] == [owner["metadata"]["uid"]]
    assert made["Secret"]["data"]["ca.crt"] == cluster.get("Secret", "holdfast-ca", home)["data"]["tls.crt"]

    cluster.apply(gateway(namespace))
    for kind in KINDS:
        eventually(lambda kind=kind: "team" not in cluster.get(kind, NAME, namespace)["metadata"]["labels"])
    assert cluster.get("Secret", NAME, namespace)["data"] == made["Secret"]["data"]


def test_an_ingress_class_gets_the_same_in_our_namespace(cluster, home):
    cluster.apply(m.ingress_class(CLASS, CONTROLLER))
    made = provisioned(cluster, home, f"holdfast-ingress-{CLASS}")
    assert [port["port"] for port in made["Service"]["spec"]["ports"]] == [80, 443]
    cluster.delete("IngressClass", CLASS)
    eventually(lambda: not cluster.list("Deployment", home))


def test_programmed_needs_an_address_and_a_ready_proxy(cluster, namespace):
    cluster.apply(gateway(namespace))
    provisioned(cluster, namespace)
    eventually(lambda: "no ready proxy" in condition(cluster, namespace)["message"])
    set_status(cluster, namespace, "Deployment", replicas=1, readyReplicas=1)
    eventually(lambda: condition(cluster, namespace)["reason"] == "AddressNotAssigned")
    set_status(cluster, namespace, "Service", loadBalancer={"ingress": [{"ip": "192.0.2.9"}]})
    eventually(lambda: condition(cluster, namespace)["status"] == "True")
    addresses = cluster.get("Gateway", "gw", namespace)["status"]["addresses"]
    assert addresses == [{"type": "IPAddress", "value": "192.0.2.9"}]


def test_a_replica_that_starts_changes_nothing(lab, cluster, namespace, home):
    cluster.apply(gateway(namespace))
    provisioned(cluster, namespace)
    set_status(cluster, namespace, "Deployment", replicas=1, readyReplicas=1)
    set_status(cluster, namespace, "Service", loadBalancer={"ingress": [{"ip": "192.0.2.9"}]})
    eventually(lambda: condition(cluster, namespace)["status"] == "True")
    for kind in KINDS:  # What earlier tests left must be gone, or the newcomer might remove it.
        eventually(
            lambda kind=kind: len(cluster.list(kind, labelSelector=f"holdfast.dev/installation={home}")) == 1
        )

    # With no election, it would write any status that it thought different.
    relay = lab.relay(cluster)
    relay.delay(5, path="customresourcedefinitions")
    newcomer = start_replica(lab, relay, home, "--disable-leader-election")
    fleet = f"gateway/{namespace}/gw"
    eventually(lambda: newcomer.metric("holdfast_certificate_expiry_timestamp_seconds", certificate=fleet))
    seen = time.monotonic()
    eventually(lambda: time.monotonic() > seen + 1.5 and newcomer.metric("holdfast_status_pending") == 0)
    assert [(each.path, each.body) for each in relay.requests if each.method != "GET"] == []


def test_replicas_that_disagree_do_not_take_turns(lab, cluster, namespace, home, replicas):
    def image():
        return cluster.get("Deployment", NAME, namespace)["spec"]["template"]["spec"]["containers"][0][
            "image"
        ]

    cluster.apply(gateway(namespace))
    before = versions(cluster, namespace)
    start_replica(lab, cluster, home, "--proxy-image", "envoy:next", "--certificate-lifetime", "1h")
    eventually(lambda: image() == "envoy:next")
    after = versions(cluster, namespace)
    consistently(lambda: versions(cluster, namespace) == after, 1.5)
    assert [kind for kind in KINDS if after[kind] != before[kind]] == ["Deployment"]


def test_a_new_port_changes_the_service_and_leaves_the_pods(cluster, namespace):
    cluster.apply(gateway(namespace))
    generation = provisioned(cluster, namespace)["Deployment"]["metadata"]["generation"]
    dns = [{"name": protocol.lower(), "port": 53, "protocol": protocol} for protocol in ("TCP", "UDP")]
    cluster.apply(gateway(namespace, listeners=dns))

    def ports():
        return {(p["protocol"], p["port"]) for p in cluster.get("Service", NAME, namespace)["spec"]["ports"]}

    eventually(lambda: ports() == {("TCP", 53), ("UDP", 53)})
    assert cluster.get("Deployment", NAME, namespace)["metadata"]["generation"] == generation


def test_the_longest_name_is_provisioned(cluster, namespace):
    cluster.apply(gateway(namespace, name="0.x" * 84 + "y"))
    budget = eventually(lambda: cluster.list("PodDisruptionBudget", namespace))[0]
    assert provisioned(cluster, namespace, budget["metadata"]["name"]).keys() == set(KINDS)


def test_what_is_deleted_or_altered_is_put_back(cluster, namespace):
    cluster.apply(gateway(namespace))
    made = provisioned(cluster, namespace)
    cluster.delete("ServiceAccount", NAME, namespace)
    cluster.patch("Service", NAME, namespace, {"spec": {"externalTrafficPolicy": "Cluster"}})
    cluster.patch("Secret", NAME, namespace, {"data": {"tls.key": base64.b64encode(b"damaged").decode()}})
    eventually(lambda: cluster.get("ServiceAccount", NAME, namespace))
    eventually(lambda: cluster.get("Service", NAME, namespace)["spec"]["externalTrafficPolicy"] == "Local")
    eventually(
        lambda: cluster.get("Secret", NAME, namespace)["data"]["tls.crt"] != made["Secret"]["data"]["tls.crt"]
    )


@pytest.mark.parametrize(
    "foreign",
    [
        m.manifest("v1", "Secret", NAME, stringData={"password": "theirs"}),
        m.manifest("v1", "ServiceAccount", NAME),
        m.manifest("v1", "Service", NAME, spec={"ports": [{"port": 5432}]}),
    ],
    ids=lambda foreign: foreign["kind"],
)
def test_somebody_elses_object_is_neither_changed_nor_used(cluster, namespace, foreign):
    theirs = cluster.apply(foreign, namespace)
    cluster.apply(gateway(namespace))
    complaint = f"{foreign['kind']} {namespace}/{NAME} exists and does not belong to this Gateway"
    eventually(lambda: complaint in condition(cluster, namespace)["message"])
    assert cluster.get(foreign["kind"], NAME, namespace) == theirs
    assert cluster.get("Deployment", NAME, namespace) is None

    cluster.delete(foreign["kind"], NAME, namespace)
    eventually(lambda: cluster.get("Deployment", NAME, namespace))


def test_replicas_are_left_alone_under_an_autoscaler(cluster, namespace):
    def deployment():
        return cluster.get("Deployment", NAME, namespace)["spec"]

    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": NAME}
    spec = {"scaleTargetRef": target, "maxReplicas": 9}
    cluster.apply(m.manifest("autoscaling/v2", "HorizontalPodAutoscaler", "proxies", namespace, spec=spec))
    cluster.apply(gateway(namespace, {"replicas": 3}))
    eventually(lambda: cluster.get("Deployment", NAME, namespace) and deployment()["replicas"] == 3)
    cluster.patch("Deployment", NAME, namespace, {"spec": {"replicas": 7}}, "scale")
    cluster.apply(gateway(namespace, {"replicas": 4, "workerThreads": 3}))
    eventually(lambda: "--concurrency" in deployment()["template"]["spec"]["containers"][0]["args"])
    assert deployment()["replicas"] == 7

    cluster.delete("HorizontalPodAutoscaler", "proxies", namespace)
    eventually(lambda: deployment()["replicas"] == 4)


def test_invalid_settings_show_in_status_and_leave_the_proxies_as_they_are(cluster, namespace):
    cluster.apply(gateway(namespace, {"replicas": 1}))
    before = versions(cluster, namespace)
    cluster.apply(gateway(namespace, {"replicas": 5, "image": "my/own"}))
    eventually(lambda: condition(cluster, namespace, "Accepted")["reason"] == "InvalidParameters")
    assert "gatewaysMaySet" in condition(cluster, namespace, "Accepted")["message"]
    consistently(lambda: versions(cluster, namespace) == before, 2.5)


def test_settings_that_the_api_server_refuses_show_in_status(cluster, namespace):
    cluster.apply(gateway(namespace, {"service": {"loadBalancerSourceRanges": ["10.0.0.1"]}}))
    eventually(lambda: "10.0.0.1" in str(cluster.get("Gateway", "gw", namespace).get("status")))
    assert condition(cluster, namespace)["status"] == "False"


def test_a_gateway_that_moves_to_another_controller_loses_its_proxies(cluster, namespace):
    cluster.apply(gateway(namespace))
    provisioned(cluster, namespace)
    cluster.apply(m.gateway("gw", namespace, gateway_class="somebody-elses"))
    eventually(lambda: not any(cluster.get(kind, NAME, namespace) for kind in KINDS))


def test_a_new_ca_reissues_each_identity(cluster, namespace, home, replicas):
    cluster.apply(gateway(namespace))
    old = provisioned(cluster, namespace)["Secret"]["data"]["ca.crt"]
    cluster.delete("Secret", "holdfast-ca", home)
    new = eventually(lambda: cluster.get("Secret", "holdfast-ca", home))["data"]["tls.crt"]
    assert new != old
    eventually(lambda: cluster.get("Secret", NAME, namespace)["data"]["ca.crt"] == new)
    settled = versions(cluster, namespace)
    consistently(lambda: versions(cluster, namespace) == settled, 1)

"""Manifests on disk mean what they mean to a real API server, and are refused where it refuses them."""

import copy
import random
from pathlib import Path

import yaml

from controlplane.files.admission import admit
from controlplane.objects.kinds import KINDS
from tests.lab import ApiError, Authority
from tests.lab import manifests as m
from tests.system.tools.commands import save

EXAMPLES = Path(__file__).parents[3] / "examples"
ODD_VALUES = [
    "",
    "UPPER",
    "a b",
    "*.a.example",
    "/a//b",
    "10.0.0.1",
    "x" * 300,
    0,
    -1,
    70000,
    True,
    [],
    {},
    None,
]


def example_objects(namespace):
    text = "\n---\n".join((EXAMPLES / name).read_text() for name in ("shop.yaml", "ingress-nginx.yaml"))
    # A cluster refuses loopback endpoints. Classes are not namespaced, so they get names of their own.
    text = text.replace("127.0.0.1", "10.244.9.9").replace("holdfast.dev/", "files.holdfast.dev/")
    text = text.replace("Name: holdfast", f"Name: {namespace}").replace(
        "name: holdfast", f"name: {namespace}"
    )
    objects = list(yaml.safe_load_all(text))
    [gateway] = [each for each in objects if each["kind"] == "Gateway"]
    gateway["spec"]["listeners"].append(m.listener(443, "shop.example", "tls", name="https"))
    certificate = Authority().issue("shop.example")
    keys = {"tls.crt": certificate.pem, "tls.key": certificate.key_pem}
    objects.append(m.manifest("v1", "Secret", "tls", type="kubernetes.io/tls", stringData=keys))
    for each in objects:
        if KINDS[each["kind"]].namespaced:
            each["metadata"]["namespace"] = namespace
    return objects


def test_the_same_manifests_give_the_same_envoy_bytes(lab, cluster, namespace):
    objects = example_objects(namespace)
    file = save(lab.folder("manifests") / "all.yaml", objects)
    cluster.kubectl("apply", "-f", str(file))
    flags = [f"--{api}-controller=files.holdfast.dev/{api}-controller" for api in ("gateway", "ingress")]
    replicas = [
        lab.replica(cluster, *flags, namespace=namespace, wait=False),
        lab.replica(None, "--from", file, *flags, namespace=namespace, wait=False),
    ]
    for replica in replicas:
        replica.wait_ready()
    # A resource's version is a digest of its bytes.
    from_cluster, from_files = (replica.get("/debug/config").json()["resources"] for replica in replicas)
    assert from_cluster == from_files
    assert {each["type"] for each in from_files} >= {"listener", "routes", "cluster", "endpoints", "secret"}
    assert len({each["fleet"] for each in from_files}) == 2
    for kind in ("GatewayClass", "IngressClass"):
        cluster.delete(kind, namespace)


def places(value):
    """Every field and item, as its container and its key."""
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def damaged(rng, original):
    obj = copy.deepcopy(original)
    identity = ("apiVersion", "kind", "metadata")
    candidates = [
        (container, key)
        for container, key in places(obj)
        if not (container is obj and key in identity) and container is not obj["metadata"]
    ]
    container, key = rng.choice(candidates)
    change = rng.choice(["replace", "replace", "remove", "repeat or misspell"])
    if change == "replace":
        container[key] = rng.choice(ODD_VALUES)
    elif change == "remove":
        del container[key]
    elif isinstance(container, list):
        container.append(container[key])
    else:
        container[f"{key}x"] = container.pop(key)
    return obj, (obj["kind"], change, key, container)


def test_damaged_manifests_are_refused_exactly_when_the_api_server_refuses_them(cluster, namespace):
    rng, objects = random.Random(2), example_objects(namespace)
    disagreements, refusals = [], 0
    for _ in range(400):
        obj, change = damaged(rng, rng.choice(objects))
        kind = KINDS[obj["kind"]]
        path = f"/{'apis' if kind.group else 'api'}/{obj['apiVersion']}"
        path += (
            f"/namespaces/{namespace}" * kind.namespaced + f"/{kind.plural}?dryRun=All&fieldValidation=Strict"
        )
        try:
            cluster.request("POST", path, obj)
            refusal = None
        except ApiError as error:
            refusal = str(error)
        refusals += refusal is not None
        verdict = admit(obj)
        if verdict.refused != (refusal is not None):
            disagreements.append((change, refusal, verdict.faults))
    assert not disagreements, "\n".join(map(str, disagreements))
    assert 100 < refusals < 390

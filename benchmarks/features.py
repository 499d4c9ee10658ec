"""What guards and route metrics cost Envoy."""

import base64
import contextlib
import json
import statistics
import time
from collections.abc import Mapping

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from benchmarks import workload
from benchmarks.bench import Bench
from benchmarks.floor import Snapshot, decode, snapshot
from benchmarks.measure import Probe, heap_megabytes
from benchmarks.results import Figures
from benchmarks.throughput import compare, over_trials, requests, serving, snapshots_for
from benchmarks.workload import BACKEND_PORT, CREDENTIALS, NAMESPACE, Shape
from tests.lab import HOST, manifests
from tests.lab.api import Object

_SHAPE = Shape.HOSTS
_FLUSH_SECONDS = 5
_JWT_ROUNDS = 4
_ISSUER = "https://id.example.com"
_JWT = {"issuer": _ISSUER, "audiences": ["bench"], "jwks": {"configMapRef": {"name": "keys"}}}
_PROVIDER = f"http://{HOST}:{BACKEND_PORT}"
_OIDC = {"issuer": _ISSUER, "jwks": _JWT["jwks"], "clientSecretRef": {"name": "sso"}}
_OIDC |= {"authorizationEndpoint": f"{_PROVIDER}/authorize", "tokenEndpoint": f"{_PROVIDER}/token"}
_CHECK = {"protocol": "HTTP", "backendRef": {"name": workload.service_name(0), "port": 80}, "http": {}}


def guards(bench: Bench) -> Figures:
    """One proxy has a host for each guard. Every request passes, with the same credentials each time."""
    bench.stop()
    keys, token = _keys_and_token()
    basic = f"Authorization: {CREDENTIALS}"
    cases: dict[str, tuple[object, str]] = {
        "source": ({"allow": ["10.0.0.0/8", "192.0.2.0/24"]}, basic),
        "rateLimit": ({"requests": 1_000_000, "per": "1s", "by": "ClientAddress"}, basic),
        "basic": ({"secretRef": {"name": "users"}}, basic),
        "apiKey": ({"secretRef": {"name": "clients"}, "header": "x-api-key"}, "x-api-key: secret"),
        "jwt": (_JWT, f"Authorization: Bearer {token}"),
        "oidc": (_OIDC, f"Authorization: Bearer {token}"),
        "external": (_CHECK, basic),
    }
    clients = manifests.manifest("v1", "Secret", "clients", NAMESPACE, stringData={"ann": "secret"})
    client = {"client-id": "bench", "client-secret": "secret"}
    sso = manifests.manifest("v1", "Secret", "sso", NAMESPACE, stringData=client)
    objects = [*_SHAPE.everything(len(cases) + 1), keys, clients, sso, workload.users("users", ["ann"])]
    for number, (guard, (spec, _)) in enumerate(cases.items(), 1):
        objects.append(_policy("HTTPRoute", workload.route_name(number), {guard: spec}))
    with serving(bench, _SHAPE, snapshot(_SHAPE, decode(objects))) as proxy, contextlib.ExitStack() as stack:
        loads = {"none": requests(stack, proxy, _SHAPE.target(0))}
        for number, (guard, (_, header)) in enumerate(cases.items(), 1):
            loads[guard] = requests(stack, proxy, _SHAPE.target(number), header)
        return compare(loads)


def new_route_under_jwt(bench: Bench) -> Figures:
    """As `hosts`, without and with a JWT policy on the Gateway."""
    _, proxy = bench.serve()
    keys, token = _keys_and_token()
    probe = Probe(proxy.address, authorization=f"Bearer {token}")
    objects = [keys, _policy("Gateway", "gw", {"jwt": _JWT})]
    without: list[float] = []
    guarded: list[float] = []
    # In turns, since the machine's speed drifts by more than the difference.
    for _ in range(_JWT_ROUNDS):
        Probe(proxy.address).wait_for(bench.shape.target(0), 200, timeout=30)
        without += bench.time_new_routes(probe, samples=8, seconds=10)
        bench.cluster.apply(objects)
        try:
            Probe(proxy.address).wait_for(bench.shape.target(0), 401, timeout=30)
            bench.serve()
            guarded += bench.time_new_routes(probe, samples=8, seconds=10)
        finally:
            for item in reversed(objects):
                bench.delete(item)
    return {"none_ms": statistics.median(without), "jwt_ms": statistics.median(guarded)}


def route_metrics(bench: Bench, size: int) -> Figures:
    """Two proxies, with and without them. Every route gets a request before the heap is read."""
    bench.stop()
    settings = {"off": {"metrics": {"perRoute": False}}, "on": {"metrics": {"perRoute": True}}}
    snapshots = snapshots_for(_SHAPE, size, settings)
    return over_trials(lambda: _metrics_trial(bench, size, snapshots), "on_percent")


def _metrics_trial(bench: Bench, size: int, snapshots: Mapping[str, Snapshot]) -> Figures:
    loads, heaps = {}, {}
    with contextlib.ExitStack() as stack:
        for name, resources in snapshots.items():
            proxy = stack.enter_context(serving(bench, _SHAPE, resources))
            probe = Probe(proxy.address)
            for number in range(size):
                probe.wait_for(_SHAPE.target(number))
            # A flush merges the workers' histograms, which allocates too.
            time.sleep(_FLUSH_SECONDS)
            heaps[name], loads[name] = heap_megabytes(proxy), requests(stack, proxy, _SHAPE.target(1))
        return compare(loads) | {"heap_mb": heaps["on"] - heaps["off"]}


def _policy(kind: str, name: str, guard: dict[str, object]) -> Object:
    spec = {"targetRefs": [{"kind": kind, "name": name}], "require": [guard]}
    return manifests.manifest("holdfast.dev/v1alpha1", "RoutePolicy", name, NAMESPACE, spec=spec)


def _keys_and_token() -> tuple[Object, str]:
    """A ConfigMap with a 2,048-bit RSA key, and a token that it signed."""
    key = rsa.generate_private_key(65537, 2048)
    public = {"kty": "RSA", "kid": "1", "alg": "RS256", "e": "AQAB"}
    public["n"] = _base64(key.public_key().public_numbers().n.to_bytes(256))
    parts = {"alg": "RS256", "kid": "1"}, {"iss": _ISSUER, "aud": "bench", "exp": int(time.time()) + 3600}
    signed = ".".join(_base64(json.dumps(part).encode()) for part in parts)
    signature = key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256())
    keys = manifests.manifest(
        "v1", "ConfigMap", "keys", NAMESPACE, data={"jwks": json.dumps({"keys": [public]})}
    )
    return keys, f"{signed}.{_base64(signature)}"


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")

"""Traefik as a peer, on the same objects, with its batching delay off."""

import statistics

from benchmarks.bench import Bench
from benchmarks.measure import Probe, wait_idle
from benchmarks.results import Figures
from benchmarks.workload import NAMESPACE
from tests.lab import HOST, eventually, manifests, program

CONTROLLER = "traefik.io/gateway-controller"


def new_route(bench: Bench) -> Figures:
    bench.stop()
    cluster = bench.cluster
    cluster.apply(manifests.gateway_class("traefik", CONTROLLER))
    cluster.patch("Gateway", "gw", NAMESPACE, {"spec": {"gatewayClassName": "traefik"}})
    argv = [
        str(program("traefik")),
        "--global.checkNewVersion=false",
        "--global.sendAnonymousUsage=false",
        f"--entryPoints.web.address={HOST}:80",
        "--providers.kubernetesGateway=true",
        "--providers.providersThrottleDuration=0s",
    ]
    traefik = bench.lab.spawn("traefik", argv, {"KUBECONFIG": str(cluster.kubeconfig())})
    # It writes every route's status, five a second, before it serves any. Copying the first saves minutes.
    status = eventually(lambda: _first_status(bench), 60)
    traefik.kill()
    bench.set_status(status)
    traefik.start()
    Probe(HOST).wait_for(bench.shape.target(bench.size - 1), timeout=900)
    wait_idle(traefik, cluster.apiserver)
    probe = Probe(HOST)
    # Long rests refill its client's rate limiter, which would otherwise be what is measured.
    times = bench.time_new_routes(probe, samples=10, seconds=30, rest=1)
    traefik.kill()
    cluster.apply(bench.shape.parents())
    bench.set_status({"parents": []})
    return {"median_ms": statistics.median(times), "errors": probe.errors}


def _first_status(bench: Bench) -> object:
    for route in bench.cluster.list("HTTPRoute", NAMESPACE):
        if any(
            parent["controllerName"] == CONTROLLER for parent in route.get("status", {}).get("parents", ())
        ):
            return route["status"]
    return None

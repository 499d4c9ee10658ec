"""How soon a change reaches traffic, and whether a request fails meanwhile."""

import statistics
import time

from benchmarks.bench import Bench
from benchmarks.floor import time_floor
from benchmarks.measure import Probe, pause, percentile, repeating
from benchmarks.results import Figures
from benchmarks.workload import NAMESPACE, route_name, service_name
from tests.lab import manifests


def new_route(bench: Bench) -> Figures:
    _, proxy = bench.serve()
    probe = Probe(proxy.address)
    times = bench.time_new_routes(probe, samples=50, seconds=10)
    return {
        "median_ms": statistics.median(times),
        "samples": len(times),
        "errors": probe.errors,
        "floor_ms": time_floor(bench.lab, bench.shape, bench.size, samples=30, seconds=6),
    }


def new_route_during_churn(bench: Bench) -> Figures:
    _, proxy = bench.serve()
    probe = Probe(proxy.address)
    start = time.monotonic()
    with bench.endpoint_churn() as changes:
        times = bench.time_new_routes(probe, samples=200, seconds=60)
    return {
        "median_ms": statistics.median(times),
        "p99_ms": percentile(times, 99),
        "samples": len(times),
        "errors": probe.errors,
        "changes_per_second": len(changes) / (time.monotonic() - start),
    }


def flips(bench: Bench) -> Figures:
    """Points a route at one new Service after another, and deletes each one that it has left."""
    _, proxy = bench.serve()
    route = bench.add_route()
    target = bench.shape.target(route)
    Probe(proxy.address).wait_for(target)
    probe = Probe(proxy.address)
    services = []
    with repeating(lambda: probe.status(target), 0.001):
        for _ in range(40):
            services.append(bench.add_backend())
            rules = [manifests.rule(service_name(services[-1]))]
            bench.cluster.patch("HTTPRoute", route_name(route), NAMESPACE, {"spec": {"rules": rules}})
            pause(0.15)
            if len(services) > 2:
                bench.remove(services.pop(0))
    for number in (route, *services):
        bench.remove(number)
    return {"requests": probe.statuses.total(), "failures": probe.statuses.total() - probe.statuses[200]}

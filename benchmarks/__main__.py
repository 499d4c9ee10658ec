"""Runs the benchmarks: uv run python -m benchmarks"""

import argparse
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tests.lab import Lab, isolate
from tests.lab.api import Object

# An ordinary user can make namespaces only before any thread starts, and some imports below start one.
isolate()

from benchmarks import (  # noqa: E402
    fanout,
    features,
    large_objects,
    propagation,
    replica,
    report,
    restart,
    throughput,
    traefik,
)
from benchmarks.bench import Bench, start_backend  # noqa: E402
from benchmarks.report import LARGEST, REQUEST_SIZE, SIZES  # noqa: E402
from benchmarks.results import Figures, Results  # noqa: E402
from benchmarks.workload import Shape  # noqa: E402


class Scenario(NamedTuple):
    run: Callable[[Bench, int], Figures]
    sizes: tuple[int, ...]
    shape: Shape | None = None
    """None needs no cluster."""


def on_cluster(
    run: Callable[[Bench], Figures], sizes: tuple[int, ...] = (LARGEST,), shape: Shape = Shape.HOSTS
) -> Scenario:
    def filled(bench: Bench, size: int) -> Figures:
        bench.fill(shape, size)
        return run(bench)

    return Scenario(filled, sizes, shape)


def without_cluster(run: Callable[[Bench, Shape, int], Figures], shape: Shape, *sizes: int) -> Scenario:
    return Scenario(lambda bench, size: run(bench, shape, size), sizes)


def large(build: Callable[[], list[Object]], shape: Shape = Shape.TLS) -> Scenario:
    return on_cluster(large_objects.cost_of(build), shape=shape)


# Within a shape and size they run in this order.
MAIN = {
    "requests": without_cluster(throughput.against_one_table, Shape.TLS, REQUEST_SIZE),
    "guards": Scenario(lambda bench, _: features.guards(bench), (LARGEST,)),
    "metrics": Scenario(features.route_metrics, (LARGEST,)),
    "tls": on_cluster(propagation.new_route, SIZES, Shape.TLS),
    "traefik": on_cluster(traefik.new_route, SIZES[:1], Shape.TLS),
    "run": on_cluster(propagation.run_of_new_hosts, shape=Shape.TLS),
    "large-regexes": large(large_objects.costly_regexes),
    "large-origins": large(large_objects.many_origins),
    "large-users": large(large_objects.many_users),
    "large-ranges": large(large_objects.many_ranges),
    "restart": on_cluster(restart.during_an_outage, shape=Shape.TLS),
    "jwt": on_cluster(features.new_route_under_jwt, SIZES[:1]),
    "hosts": on_cluster(propagation.new_route),
    "large-wildcard": large(large_objects.route_without_hostnames, Shape.HOSTS),
    "large-listeners": large(large_objects.route_on_many_listeners, Shape.HOSTS),
}
SCENARIOS = MAIN | {
    "requests-plain": without_cluster(throughput.against_one_table, Shape.HOSTS, REQUEST_SIZE),
    "floor": without_cluster(propagation.floor, Shape.TLS, *SIZES),
    "files": Scenario(replica.from_files, (LARGEST, 10 * LARGEST)),
    "start": on_cluster(replica.start),
    "endpoints": on_cluster(replica.endpoint_changes),
    "churn": on_cluster(propagation.new_route_during_churn),
    "flips": on_cluster(propagation.flips),
    "relist": on_cluster(replica.relist),
    "throttle": on_cluster(replica.quarter_core),
    "soak": on_cluster(replica.soak),
    "fanout": on_cluster(fanout.many_proxies),
    "paths": on_cluster(propagation.new_route, SIZES, Shape.PATHS),
}


def plan(names: list[str], sizes: list[int] | None) -> list[tuple[str, int]]:
    """In an order in which the cluster only grows within a shape."""
    shapes = [None, *Shape]
    steps = [(name, size) for name in SCENARIOS if name in names for size in sizes or SCENARIOS[name].sizes]
    return sorted(steps, key=lambda step: (shapes.index(SCENARIOS[step[0]].shape), step[1]))


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description="See docs/performance.md.")
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"default: {' '.join(MAIN)}")
    parser.add_argument("--all", action="store_true", help=f"also: {' '.join([*SCENARIOS][len(MAIN) :])}")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="put the tables in docs/performance.md")
    parser.add_argument("--skip", action="append", default=[], choices=SCENARIOS, metavar="SCENARIO")
    parser.add_argument("--routes", action="append", type=int, help="a size to use instead of the usual ones")
    parser.add_argument("--kubeconfig", action="store_true", help="give replicas one, not a service account")
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks"), help="default: %(default)s")
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios) - set(SCENARIOS):
        parser.error(f"no scenario is named {min(unknown)}: choose from {', '.join(SCENARIOS)}")
    chosen = arguments.scenarios or (SCENARIOS if arguments.all else MAIN)
    names = [name for name in chosen if name not in arguments.skip]

    arguments.output.mkdir(parents=True, exist_ok=True)
    results = Results(arguments.output / "results.json")
    # Probes share this interpreter with the threads that make changes.
    sys.setswitchinterval(0.0005)
    failed = False
    with Lab() as lab:
        start_backend(lab)
        bench = Bench(lab, arguments.kubeconfig)
        for name, size in plan(names, arguments.routes):
            start = time.monotonic()
            try:
                results.record(name, size, SCENARIOS[name].run(bench, size))
                print(
                    f"{name} at {size:,} ({time.monotonic() - start:.0f} s):",
                    results.at(name, size),
                    flush=True,
                )
            except Exception:
                failed = True
                print(
                    f"{name} at {size:,} failed:",
                    traceback.format_exc(),
                    lab.processes[-1].tail(5),
                    flush=True,
                )
                bench.stop()
    print(f"\n{report.tables(results)}")
    if arguments.write:
        report.write(results, arguments.write)
    return int(failed)


sys.exit(main())

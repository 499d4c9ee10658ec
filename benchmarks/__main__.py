"""Runs the benchmarks: uv run --group benchmark python -m benchmarks"""

import argparse
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tests.lab import Lab, isolate

# An ordinary user can make namespaces only before any thread starts, and some imports below start one.
isolate()

from benchmarks import fanout, propagation, replica, report, restart, throughput, traefik  # noqa: E402
from benchmarks.bench import Bench, start_backend  # noqa: E402
from benchmarks.report import LARGEST, SIZES  # noqa: E402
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


SCENARIOS = {
    "throughput": Scenario(lambda bench, _: throughput.split_tables(bench), (LARGEST,)),
    "files": Scenario(replica.from_files, (LARGEST, 10 * LARGEST)),
    "traefik": on_cluster(traefik.new_route, SIZES[:2]),
    "start": on_cluster(replica.start),
    "hosts": on_cluster(propagation.new_route, SIZES),
    "endpoints": on_cluster(replica.endpoint_changes, (SIZES[0], LARGEST)),
    "churn": on_cluster(propagation.new_route_during_churn),
    "flips": on_cluster(propagation.flips),
    "relist": on_cluster(replica.relist),
    "throttle": on_cluster(replica.quarter_core),
    "soak": on_cluster(replica.soak),
    "fanout": on_cluster(fanout.many_proxies),
    "restart": on_cluster(restart.during_an_outage),
    "paths": on_cluster(propagation.new_route, SIZES, Shape.PATHS),
    "https": on_cluster(propagation.new_route, SIZES, Shape.HTTPS),
    "restart-https": on_cluster(restart.during_an_outage, SIZES, Shape.HTTPS),
}


def plan(names: list[str], sizes: list[int] | None) -> list[tuple[str, int]]:
    """In an order in which the cluster only grows within a shape."""
    shapes = [None, *Shape]
    steps = [(name, size) for name in SCENARIOS if name in names for size in sizes or SCENARIOS[name].sizes]
    return sorted(steps, key=lambda step: (shapes.index(SCENARIOS[step[0]].shape), step[1]))


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description="See docs/performance.md.")
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"default: {' '.join(SCENARIOS)}")
    parser.add_argument("--skip", action="append", default=[], choices=SCENARIOS, metavar="SCENARIO")
    parser.add_argument("--routes", action="append", type=int, help="a size to use instead of the usual ones")
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks"), help="default: %(default)s")
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios) - set(SCENARIOS):
        parser.error(f"no scenario is named {min(unknown)}: choose from {', '.join(SCENARIOS)}")
    names = [name for name in arguments.scenarios or SCENARIOS if name not in arguments.skip]

    arguments.output.mkdir(parents=True, exist_ok=True)
    results = Results(arguments.output / "results.json")
    # Probes share this interpreter with the threads that make changes.
    sys.setswitchinterval(0.0005)
    failed = False
    with Lab() as lab:
        start_backend(lab)
        bench = Bench(lab)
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
                    lab.processes[-1].tail(),
                    flush=True,
                )
                bench.stop()
    print("", report.latency_table(results), report.goal_table(results), sep="\n\n")
    report.plot(results, arguments.output / "new-route.png")
    return int(failed)


sys.exit(main())

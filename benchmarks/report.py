"""The tables and the plot."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks.results import Figures, Results

SIZES = (100, 1000, 5000)
LARGEST = SIZES[-1]
SHAPES = {"hosts": "A host per route", "paths": "All under one host", "https": "A certificate per host"}


class Goal(NamedTuple):
    measure: str
    value: Callable[[], float]
    limit: float
    unit: str = ""
    at_least: bool = False


def goals(results: Results) -> list[Goal]:
    def at(scenario: str, size: int = LARGEST) -> Figures:
        return results.at(scenario, size)

    def figure(scenario: str, name: str) -> Callable[[], float]:
        return lambda: at(scenario)[name]

    def ratio(name: str, above: tuple[str, int], below: tuple[str, int]) -> Callable[[], float]:
        return lambda: at(*above)[name] / at(*below)[name]

    def peak() -> float:
        soaked = results.series("soak", "peak_mb").get(LARGEST, 0)
        return max(at("start")["peak_mb"], at("relist")["peak_mb"], soaked)

    return [
        Goal("New host and Service, median", figure("hosts", "median_ms"), 30, "ms"),
        Goal(
            "The same, against 1,000 routes", ratio("median_ms", ("hosts", 5000), ("hosts", 1000)), 1.6, "x"
        ),
        Goal(
            "Faster than Traefik, at 1,000",
            ratio("median_ms", ("traefik", 1000), ("hosts", 1000)),
            20,
            "x",
            True,
        ),
        Goal("New host during endpoint churn, p99", figure("churn", "p99_ms"), 150, "ms"),
        Goal(
            "Answers other than 404 and 200 meanwhile",
            lambda: at("hosts")["errors"] + at("churn")["errors"],
            0,
        ),
        Goal("Failures while a route flips", figure("flips", "failures"), 0),
        Goal(
            "One host's new path, above 1.25 x the floor",
            lambda: at("paths")["median_ms"] - 1.25 * at("paths")["floor_ms"],
            15,
            "ms",
        ),
        Goal("CPU per endpoint change, at 100 a second", figure("endpoints", "cpu_ms"), 1, "ms"),
        Goal(
            "The same, against 100 routes", ratio("cpu_ms", ("endpoints", 5000), ("endpoints", 100)), 1.1, "x"
        ),
        Goal("CPU per endpoint change, at 5 a second", figure("endpoints", "alone_ms"), 1, "ms"),
        Goal("Cold start to ready", figure("start", "cold_s"), 10, "s"),
        Goal("Start from a checkpoint", figure("start", "checkpoint_s"), 3, "s"),
        Goal("A change is in the checkpoint", figure("restart", "save_s"), 2, "s"),
        Goal("Replica and proxy killed, to the first 200", figure("restart", "serve_s"), 5, "s"),
        Goal(
            "Status, against the API server alone",
            lambda: at("start")["status_s"] / at("start")["api_s"],
            1.5,
            "x",
        ),
        Goal("Status writes at rest", figure("start", "writes_at_rest"), 0),
        Goal("Peak resident memory", peak, 250, "MB"),
        Goal(
            "Memory growth in 20 minutes of churn",
            lambda: 100 * (at("soak")["last_quarter_mb"] / at("soak")["second_quarter_mb"] - 1),
            2,
            "%",
        ),
        Goal("Longest event-loop stall", figure("relist", "stall_ms"), 100, "ms"),
        Goal("Checks without the Lease, on a quarter core", figure("throttle", "not_leading"), 0),
        Goal("One edited route to 200 proxies, one stalled", figure("fanout", "edit_ms"), 250, "ms"),
        Goal("The same, for a new host and its Service", figure("fanout", "addition_ms"), 250, "ms"),
        Goal(
            "50,000 routes from files, time against 5,000",
            ratio("ready_s", ("files", 50_000), ("files", 5000)),
            12,
            "x",
        ),
        Goal("The same, memory", ratio("peak_mb", ("files", 50_000), ("files", 5000)), 12, "x"),
        Goal("Envoy's throughput lost to split tables", figure("throughput", "loss_percent"), 5, "%"),
        Goal("The same, over TLS", figure("throughput", "tls_loss_percent"), 5, "%"),
    ]


def goal_table(results: Results) -> str:
    rows = [["At 5,000 routes", "Measured", "Target", "Met"]]
    for measure, value, limit, unit, at_least in goals(results):
        with contextlib.suppress(KeyError):
            met = value() >= limit if at_least else value() <= limit
            measured, target = _number(value(), unit), _number(limit, unit)
            if measured == target and not met:
                measured = f"{value():.5g} {unit}"
            rows.append([measure, measured, target, "yes" if met else "**no**"])
    return _markdown(rows)


def latency_table(results: Results) -> str:
    rows = [["New route, median ms", "", *(f"{size:,} routes" for size in SIZES)]]
    for scenario, title in SHAPES.items():
        for name, series in _lines(results, scenario).items():
            rows.append([title, name, *(_number(series[size]) if size in series else "" for size in SIZES)])
    return _markdown(rows)


def plot(results: Results, path: Path) -> None:
    colours = {"Holdfast": "#1565c0", "Floor": "#777777", "Traefik": "#d84315"}
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    for axes, (scenario, title) in zip(figure.subplots(1, 3, sharey=True), SHAPES.items(), strict=True):
        axes.set(title=title, xscale="log", yscale="log", xlabel="Routes", xlim=(75, 6700))
        axes.set_xticks(SIZES, [f"{size:,}" for size in SIZES])
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.grid(alpha=0.3)
        for name, series in _lines(results, scenario).items():
            style = "o--" if name == "Floor" else "o-"
            axes.plot(list(series), list(series.values()), style, color=colours[name], label=name)
            axes.legend(loc="upper left")
    figure.axes[0].set_ylabel("New route to first 200, median (ms)")
    figure.savefig(path, dpi=110)


def _lines(results: Results, scenario: str) -> dict[str, dict[int, float]]:
    lines = {"Holdfast": results.series(scenario, "median_ms"), "Floor": results.series(scenario, "floor_ms")}
    if scenario == "hosts":
        lines["Traefik"] = results.series("traefik", "median_ms")
    return {name: series for name, series in lines.items() if series}


def _number(value: float, unit: str = "") -> str:
    return f"{value:,.0f} {unit}".strip() if abs(value) >= 100 else f"{value:.3g} {unit}".strip()


def _markdown(rows: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in ruled)

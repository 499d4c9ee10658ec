"""Envoy's processor time per request and per handshake, with a feature against without it."""

import contextlib
import socket
import statistics
from collections.abc import Callable, Iterator, Mapping

from benchmarks.bench import Bench, start_proxy
from benchmarks.floor import ReadyMadeServer, Snapshot, decode, snapshot
from benchmarks.measure import cpu_seconds
from benchmarks.results import Figures
from benchmarks.workload import CREDENTIALS, NAMESPACE, Shape, Target
from tests.lab import Connection, Envoy, manifests
from tests.lab.api import Object

CONNECTIONS = 32
BURST = 8
ROUNDS = 50
TRIALS = 5
"""Each with new proxies, since two processes with one configuration differ by a few percent."""

Load = Callable[[], float]
"""Makes a short burst, and returns the proxy's microseconds for each operation in it."""


def against_one_table(bench: Bench, shape: Shape, size: int) -> Figures:
    """The defaults, and split tables, against one table and a chain for each host."""
    bench.stop()
    settings: dict[str, Object] = {
        "plain": {"routeTables": "Single", "tlsChains": "PerHost"},
        "defaults": {},
        "split": {"routeTables": "Split"},
    }
    snapshots = snapshots_for(shape, size, settings)
    return over_trials(lambda: _trial(bench, shape, snapshots), "defaults_percent")


def snapshots_for(shape: Shape, size: int, settings: Mapping[str, Object]) -> dict[str, Snapshot]:
    """The same hosts under each of these ProxySettings, by name."""
    objects = decode(shape.everything(size)[len(shape.parents()) :])
    return {
        name: snapshot(shape, objects + decode(with_settings(shape, spec))) for name, spec in settings.items()
    }


def over_trials(trial: Callable[[], Figures], headline: str) -> Figures:
    """The median of each figure, and the range of one."""
    trials = [trial() for _ in range(TRIALS)]
    figures = {name: statistics.median(each[name] for each in trials) for name in trials[0]}
    seen = [each[headline] for each in trials]
    return figures | {f"{headline}_lowest": min(seen), f"{headline}_highest": max(seen)}


def _trial(bench: Bench, shape: Shape, snapshots: Mapping[str, Snapshot]) -> Figures:
    with contextlib.ExitStack() as stack:
        proxies = {name: stack.enter_context(serving(bench, shape, each)) for name, each in snapshots.items()}
        target = shape.target(1)
        figures = compare({name: requests(stack, proxy, target) for name, proxy in proxies.items()})
        if target.tls:
            loads = {name: handshakes(proxies[name], target) for name in ("plain", "defaults")}
            figures |= {f"handshake_{name}": value for name, value in compare(loads).items()}
    return figures


def with_settings(shape: Shape, spec: Mapping[str, object]) -> list[Object]:
    """The shape's parents, with these ProxySettings."""
    parents = shape.parents()
    reference = {"kind": "ProxySettings", "name": "settings", "namespace": NAMESPACE}
    if shape is Shape.TLS:
        parents[0]["spec"]["parameters"] = reference | {"apiGroup": "holdfast.dev", "scope": "Namespace"}
    else:
        parents[0]["spec"]["parametersRef"] = reference | {"group": "holdfast.dev"}
    return [
        *parents,
        manifests.manifest("holdfast.dev/v1alpha1", "ProxySettings", "settings", NAMESPACE, spec=spec),
    ]


@contextlib.contextmanager
def serving(bench: Bench, shape: Shape, resources: Snapshot) -> Iterator[Envoy]:
    with contextlib.closing(ReadyMadeServer(resources)) as server:
        proxy = start_proxy(bench.lab, shape.fleet, server.address)
        try:
            yield proxy
        finally:
            proxy.kill()


def compare(loads: Mapping[str, Load]) -> Figures:
    """Each against the first. They take turns, so that noise falls on all alike."""
    first, *others = loads
    rounds = [{name: load() for name, load in loads.items()} for _ in range(ROUNDS)]
    figures = {f"{name}_us": statistics.median(each[name] for each in rounds) for name in loads}
    for name in others:
        figures[f"{name}_percent"] = statistics.median(
            100 * (each[name] / each[first] - 1) for each in rounds
        )
    return figures


def requests(
    stack: contextlib.ExitStack, proxy: Envoy, target: Target, header: str = f"Authorization: {CREDENTIALS}"
) -> Load:
    host, path, tls = target
    request = f"GET {path} HTTP/1.1\r\nHost: {host}\r\n{header}\r\n\r\n".encode()
    opened = (Connection(proxy.address, 443 if tls else 80, host=host, tls=tls) for _ in range(CONNECTIONS))
    connections: list[socket.socket] = [stack.enter_context(connection.socket) for connection in opened]

    def burst() -> float:
        before = cpu_seconds(proxy)
        for _ in range(BURST):
            for connection in connections:
                connection.sendall(request)
            for connection in connections:
                if not (answer := connection.recv(4096)).startswith(b"HTTP/1.1 200"):
                    raise RuntimeError(f"unexpected answer from {host}: {answer!r}")
        return (cpu_seconds(proxy) - before) * 1e6 / (BURST * CONNECTIONS)

    return burst


def handshakes(proxy: Envoy, target: Target) -> Load:
    def burst() -> float:
        before = cpu_seconds(proxy)
        for _ in range(BURST):
            with contextlib.closing(Connection(proxy.address, 443, host=target.host, tls=True)) as connection:
                connection.request(target.path)
        return (cpu_seconds(proxy) - before) * 1e6 / BURST

    return burst

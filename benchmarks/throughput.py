"""What choosing among split route tables costs Envoy on each request."""

import contextlib
import socket
import statistics

from benchmarks.bench import Bench, start_proxy
from benchmarks.floor import ReadyMadeServer, decode, snapshot
from benchmarks.measure import cpu_seconds
from benchmarks.results import Figures
from benchmarks.workload import Shape
from controlplane.envoy.tables import SPLIT_ABOVE_HOSTS
from tests.lab import Connection, Envoy

CONNECTIONS = 32
BURST = 8
ROUNDS = 150


def split_tables(bench: Bench) -> Figures:
    bench.stop()
    plain, tls = _compare(bench, Shape.HOSTS), _compare(bench, Shape.HTTPS)
    return plain | {f"tls_{name}": value for name, value in tls.items()}


def _compare(bench: Bench, shape: Shape) -> Figures:
    """Two proxies, one host apart, take turns at short bursts, so that noise falls on both alike."""
    host, _, tls = shape.target(123)
    with contextlib.ExitStack() as stack:
        loads = []
        for size in (SPLIT_ABOVE_HOSTS, SPLIT_ABOVE_HOSTS + 1):
            server = ReadyMadeServer(snapshot(shape, decode(shape.everything(size))))
            stack.callback(server.close)
            proxy = start_proxy(bench.lab, shape, server.address)
            stack.callback(proxy.kill)
            opened = (
                Connection(proxy.address, 443 if tls else 80, host=host, tls=tls) for _ in range(CONNECTIONS)
            )
            loads.append((proxy, [stack.enter_context(connection.socket) for connection in opened]))
        rounds = [[_microseconds_per_request(*load, host) for load in loads] for _ in range(ROUNDS)]
    return {
        "single_us": statistics.median(single for single, _ in rounds),
        "split_us": statistics.median(split for _, split in rounds),
        "loss_percent": statistics.median(100 * (1 - single / split) for single, split in rounds),
    }


def _microseconds_per_request(proxy: Envoy, connections: list[socket.socket], host: str) -> float:
    request = f"GET / HTTP/1.1\r\nHost: {host}\r\n\r\n".encode()
    before = cpu_seconds(proxy)
    for _ in range(BURST):
        for connection in connections:
            connection.sendall(request)
        for connection in connections:
            if not (answer := connection.recv(4096)).startswith(b"HTTP/1.1 200"):
                raise RuntimeError(f"unexpected answer: {answer!r}")
    return (cpu_seconds(proxy) - before) * 1e6 / (BURST * len(connections))

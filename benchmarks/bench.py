"""One cluster that grows from size to size, with the replica and the proxy that serve it."""

import contextlib
import functools
import itertools
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from benchmarks import workload
from benchmarks.measure import REST, Probe, pause, repeating, wait_idle
from benchmarks.pod import as_in_a_pod
from benchmarks.workload import BACKEND_PORT, NAMESPACE, Shape
from controlplane.envoy.bootstrap import SKIP_FIELD_CHECK, bootstrap, http_chain
from tests.lab import Cluster, Envoy, Lab, Replica, eventually, manifests, program
from tests.lab.api import Object

T = TypeVar("T")

PARALLEL_WRITES = 16
ENDPOINT_CHANGES_PER_SECOND = 100


def in_parallel(action: Callable[[T], object], items: Iterable[T]) -> None:
    with ThreadPoolExecutor(PARALLEL_WRITES) as pool:
        list(pool.map(action, items))


def start_backend(lab: Lab) -> Envoy:
    """Answers 200 on every address of the lab."""
    routes = [{"match": {"prefix": "/"}, "direct_response": {"status": 200}}]
    listener = {
        "address": {"socket_address": {"address": "0.0.0.0", "port_value": BACKEND_PORT}},
        "filter_chains": [http_chain("backend", routes)],
    }
    return lab.envoy(bootstrap={"static_resources": {"listeners": [listener]}}, isolated=False)


def start_proxy(lab: Lab, fleet: str, xds_address: str, identity: str | None = None) -> Envoy:
    config = bootstrap(fleet, xds_address, certificate_dir=identity)
    proxy = lab.envoy(bootstrap=config, flags=[SKIP_FIELD_CHECK], wait=False)
    proxy.wait_ready(300)
    return proxy


class Bench:
    def __init__(self, lab: Lab, kubeconfig: bool = False) -> None:
        self.lab = lab
        self.kubeconfig = kubeconfig
        self.shape = Shape.TLS
        self.size = 0
        self._services = 0
        self._running: tuple[Replica, Envoy] | None = None
        self._unused = itertools.count(10_000)
        self._changes = itertools.count(1)

    @functools.cached_property
    def cluster(self) -> Cluster:
        cluster = self.lab.cluster()
        cluster.timeout = 300
        cluster.namespace(NAMESPACE)
        return cluster

    def fill(self, shape: Shape, size: int) -> None:
        """Makes the cluster hold that many routes. Services are kept from one shape to the next."""
        if (shape, size) == (self.shape, self.size):
            return
        self.stop()
        if shape is not self.shape or size < self.size:
            # One request for them all would outlast the API server's time limit.
            in_parallel(self.delete, (item for n in range(self.size) for item in self.shape.route(n)))
            in_parallel(self.delete, self.shape.parents())
            self.shape, self.size = shape, 0
        self.cluster.apply(shape.parents())
        backends = (item for number in range(self._services, size) for item in workload.backend(number))
        routes = (item for number in range(self.size, size) for item in shape.route(number))
        in_parallel(self.cluster.create, itertools.chain(backends, routes))
        self.size, self._services = size, max(size, self._services)

    def start_replica(self, **options: Any) -> Replica:
        source, launcher = (
            (self.cluster, []) if self.kubeconfig else (None, as_in_a_pod(self.lab, self.cluster))
        )
        return self.lab.replica(
            source, launcher=launcher, lease=None, wait=False, insecure=not self._secure, **options
        )

    @property
    def _secure(self) -> bool:
        return self.shape is Shape.TLS

    def start_proxy(self, replica: Replica) -> Envoy:
        identity = self._identity if self._secure else None
        return start_proxy(self.lab, self.shape.fleet, replica.xds_address, identity)

    @functools.cached_property
    def _identity(self) -> str:
        """A folder with the certificate of the Ingress fleet. A replica must have made the CA."""
        folder = self.lab.folder("identity")
        cluster = ["--kubeconfig", str(self.cluster.kubeconfig()), "--namespace", "default"]
        fleet = ["--ingress-class", "holdfast", "--certificate-dir", str(folder)]
        subprocess.run([program("holdfast"), "identity", *fleet, *cluster], check=True, capture_output=True)
        return str(folder)

    def serve(self, replica: Replica | None = None) -> tuple[Replica, Envoy]:
        """The running replica and proxy, at rest."""
        if self._running is None:
            replica = replica or self.start_replica()
            replica.wait_ready(300)
            self.wait_for_status(replica)
            self._running = replica, self.start_proxy(replica)
        wait_idle(*self._running, self.cluster.apiserver)
        return self._running

    def stop(self) -> None:
        if self._running:
            replica, proxy = self._running
            proxy.kill()
            replica.terminate()
            self._running = None

    def wait_for_status(self, replica: Replica) -> None:
        def written() -> bool:
            route = self.cluster.get(self.shape.kind, workload.route_name(self.size - 1), NAMESPACE) or {}
            return manifests.is_current(route) or bool(route["status"].get("loadBalancer"))

        # Asked first, since reading the metrics takes a share of the processor from the writes.
        eventually(lambda: written() and replica.leading, 600)
        while replica.metric("holdfast_status_pending"):
            time.sleep(0.2)

    def set_status(self, status: object) -> None:
        def write(number: int) -> None:
            name = workload.route_name(number)
            self.cluster.patch(self.shape.kind, name, NAMESPACE, {"status": status}, "status")

        in_parallel(write, range(self.size))

    def unused_number(self) -> int:
        return next(self._unused)

    def add_route(self, number: int | None = None) -> int:
        """Creates an EndpointSlice, a Service and a route, one after another, and returns their number."""
        number = number or self.unused_number()
        for item in self.shape.addition(number):
            self.cluster.create(item)
        return number

    def add_backend(self) -> int:
        number = self.unused_number()
        for item in workload.backend(number):
            self.cluster.create(item)
        return number

    def remove(self, number: int) -> None:
        for item in reversed(self.shape.addition(number)):
            self.delete(item)

    def delete(self, manifest: Object) -> None:
        metadata = manifest["metadata"]
        self.cluster.delete(manifest["kind"], metadata["name"], metadata.get("namespace"))

    def time_new_routes(self, probe: Probe, samples: int, seconds: float, rest: float = REST) -> list[float]:
        """Milliseconds from the API's reply to the first 200. Each route is removed, to keep the size."""
        times: list[float] = []
        deadline = time.monotonic() + seconds
        while len(times) < samples and (time.monotonic() < deadline or len(times) < 5):
            number = self.add_route()
            times.append(probe.wait_for(self.shape.target(number)))
            pause(rest / 2)
            self.remove(number)
            probe.wait_for(self.shape.target(number), 404)
            pause(rest)
        return times

    def change_endpoint(self) -> None:
        change = next(self._changes)
        moved = {"addresses": [workload.address(self.size + change)], "conditions": {"ready": True}}
        name = workload.service_name(change % self.size)
        self.cluster.patch("EndpointSlice", name, NAMESPACE, {"endpoints": [moved]})

    @contextlib.contextmanager
    def endpoint_churn(self) -> Iterator[list[float]]:
        with repeating(self.change_endpoint, 1 / ENDPOINT_CHANGES_PER_SECOND, threads=4) as changes:
            yield changes

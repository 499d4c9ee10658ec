"""One change to many proxies, simulated by delta ADS clients that hold the whole configuration."""

import asyncio
import statistics
import time
from collections.abc import Callable
from typing import Any

import grpc

from benchmarks.bench import Bench
from benchmarks.floor import WILDCARD_TYPES
from benchmarks.measure import milliseconds_since, resident_megabytes, wait_idle
from benchmarks.results import Figures
from benchmarks.workload import NAMESPACE, route_name
from controlplane.xds.ads_pb2 import DeltaDiscoveryRequest, DeltaDiscoveryResponse, Node
from controlplane.xds.resource import ResourceType
from controlplane.xds.wire import DELTA_METHOD
from tests.lab import Replica

PROXIES = 200


class Client:
    """Subscribes and acknowledges as Envoy does, without applying anything."""

    def __init__(self, address: str, fleet: str, number: int, tables: list[str]) -> None:
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)]
        self.channel = grpc.aio.insecure_channel(address, options)
        self.expected = b""
        self.arrived = asyncio.Event()
        self.reading = asyncio.Event()
        self.reading.set()
        self._node = Node(id=f"simulated-{number}", cluster=fleet)
        self._tables = tables
        self._call: grpc.aio.StreamStreamCall[Any, DeltaDiscoveryResponse] = self.channel.stream_stream(
            DELTA_METHOD, DeltaDiscoveryRequest.SerializeToString, DeltaDiscoveryResponse.FromString
        )()

    async def run(self) -> None:
        for kind in WILDCARD_TYPES:
            await self._call.write(DeltaDiscoveryRequest(type_url=kind, node=self._node))
        await self._subscribe(ResourceType.ROUTES, self._tables)
        while isinstance(response := await self._call.read(), DeltaDiscoveryResponse):
            await self.reading.wait()
            if response.type_url == ResourceType.CLUSTER:
                added = [resource.name for resource in response.resources]
                await self._subscribe(ResourceType.ENDPOINTS, added, list(response.removed_resources))
            elif response.type_url == ResourceType.ROUTES and any(
                self.expected in table.resource.value for table in response.resources
            ):
                self.arrived.set()
            await self._call.write(
                DeltaDiscoveryRequest(type_url=response.type_url, response_nonce=response.nonce)
            )
        raise ConnectionError("the replica ended the stream")

    async def _subscribe(
        self, kind: ResourceType, added: list[str], removed: list[str] | None = None
    ) -> None:
        await self._call.write(
            DeltaDiscoveryRequest(
                type_url=kind, resource_names_subscribe=added, resource_names_unsubscribe=removed
            )
        )


def many_proxies(bench: Bench) -> Figures:
    replica, proxy = bench.serve()
    dumped = proxy.config_dump(resource="dynamic_route_configs", mask="route_config.name")["configs"]
    tables = [entry["route_config"]["name"] for entry in dumped]
    try:
        return asyncio.run(_many_proxies(bench, replica, tables))
    finally:
        # The replica's peak memory now includes these clients.
        bench.stop()


async def _many_proxies(bench: Bench, replica: Replica, tables: list[str]) -> Figures:
    def connect(number: int) -> Client:
        return Client(replica.xds_address, bench.shape.fleet, number, tables)

    async with asyncio.TaskGroup() as group:
        stalled = connect(PROXIES)
        runs = [group.create_task(stalled.run())]
        # It takes the whole configuration first, so that every later change is owed to it.
        await stalled.arrived.wait()
        await asyncio.sleep(1)
        stalled.reading.clear()
        alone = resident_megabytes(replica)
        with bench.endpoint_churn():
            await asyncio.sleep(10)
        stalled_growth = resident_megabytes(replica) - alone

        clients: list[Client] = []
        for number in range(PROXIES):
            clients.append(client := connect(number))
            runs.append(group.create_task(client.run()))
            await client.arrived.wait()
        await asyncio.to_thread(wait_idle, replica)
        numbers = [bench.unused_number() for _ in range(10)]
        additions = [await _time_new_route(bench, clients, number) for number in numbers]
        edits = [await _time_new_hostname(bench, clients, number) for number in numbers]
        connected = resident_megabytes(replica)
        for run in runs:
            run.cancel()
    await asyncio.gather(*(client.channel.close() for client in (stalled, *clients)))
    for number in numbers:
        bench.remove(number)
    return {
        "edit_ms": statistics.median(edits),
        "addition_ms": statistics.median(additions),
        "stalled_growth_mb": stalled_growth,
        "mb_per_proxy": (connected - alone) / PROXIES,
    }


async def _time_new_route(bench: Bench, clients: list[Client], number: int) -> float:
    """Three messages to each client, one after another: the cluster, its endpoints and the table."""
    return await _time_change(clients, bench.shape.target(number).host, lambda: bench.add_route(number))


async def _time_new_hostname(bench: Bench, clients: list[Client], number: int) -> float:
    """One message to each client."""
    host = f"other-{number}.example.com"
    patch = {"spec": {"hostnames": [bench.shape.target(number).host, host]}}
    return await _time_change(
        clients, host, lambda: bench.cluster.patch("HTTPRoute", route_name(number), NAMESPACE, patch)
    )


async def _time_change(clients: list[Client], host: str, change: Callable[[], object]) -> float:
    """From the API's reply until the last client holds the route table with the new host."""
    for client in clients:
        client.expected = host.encode()
        client.arrived.clear()
    change()
    start = time.perf_counter()
    async with asyncio.timeout(60):
        for client in clients:
            await client.arrived.wait()
    elapsed = milliseconds_since(start)
    await asyncio.sleep(0.5)
    return elapsed

"""The built-in backend, which describes the request that it got."""

import asyncio
import functools
import json
import socket

from aiohttp import web
from msgspec.structs import replace

from controlplane.dev.ports import LOOPBACK
from controlplane.objects.core import SERVICE_NAME_LABEL, Endpoint, EndpointSlice
from controlplane.objects.meta import Key

ECHO_LABEL = "holdfast.dev/echo"


class EchoBackends:
    def __init__(self, tasks: asyncio.TaskGroup) -> None:
        self._tasks = tasks
        self._running: dict[Key, tuple[int, asyncio.Task[None]]] = {}

    def keep(self, slices: list[EndpointSlice]) -> list[EndpointSlice]:
        """Returns the slices with the addresses that the backends really got."""
        for key in self._running.keys() - {each.key for each in slices}:
            self._running.pop(key)[1].cancel()
        served = []
        for each in slices:
            if each.key not in self._running:
                listening = _listen(next((port.port for port in each.ports or () if port.port), 0))
                service = each.metadata.labels.get(SERVICE_NAME_LABEL, each.metadata.name)
                self._running[each.key] = (
                    listening.getsockname()[1],
                    self._tasks.create_task(_serve(service, listening)),
                )
            ports = tuple(replace(port, port=self._running[each.key][0]) for port in each.ports or ())
            served.append(replace(each, address_type="IPv4", ports=ports, endpoints=(Endpoint((LOOPBACK,)),)))
        return served


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError:
        return socket.create_server((LOOPBACK, 0))


async def _serve(service: str, listening: socket.socket) -> None:
    runner = web.ServerRunner(
        web.Server(functools.partial(_describe, service), access_log=None), shutdown_timeout=0.1
    )
    await runner.setup()
    try:
        await web.SockSite(runner, listening).start()
        await asyncio.Future()
    finally:
        await runner.cleanup()


async def _describe(service: str, request: web.BaseRequest) -> web.Response:
    body_bytes = 0
    async for chunk in request.content.iter_any():
        body_bytes += len(chunk)
    description = {
        "service": service,
        "method": request.method,
        "path": request.raw_path,
        "headers": {name.lower(): ",".join(request.headers.getall(name)) for name in request.headers},
        "body_bytes": body_bytes,
    }
    return web.Response(text=json.dumps(description, indent=2) + "\n", content_type="application/json")

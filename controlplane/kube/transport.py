"""kubernetes_asyncio's requests, over connections that can be relied on to end."""

import asyncio
import contextvars
import functools
import socket
import time
from collections.abc import Callable

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.tracing import Trace
from kubernetes_asyncio.client.rest import RESTClientObject

from controlplane.kube.credentials import Credentials

before_send: contextvars.ContextVar[Callable[[], None] | None] = contextvars.ContextVar(
    "before_send", default=None
)
"""Called once a request has its connection, which can take long. It raises to withhold the request."""

_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
# After an outage every kind reconnects, and their TLS handshakes together would stall the event loop.
_HANDSHAKE_SPACING = 0.01


def _keepalive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    opened = socket.socket(*address[:3])
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return opened


class _Protocol(ResponseHandler):
    heard_at = 0.0

    def data_received(self, data: bytes) -> None:
        self.heard_at = time.monotonic()
        super().data_received(data)

    def close(self) -> None:
        # Closing TLS politely waits for the peer, and one that has gone silent never replies.
        self.abort()


class _Connector(aiohttp.TCPConnector):
    def __init__(self) -> None:
        super().__init__(limit=0, socket_factory=_keepalive_socket)
        protocol: type[ResponseHandler] = _Protocol
        self._factory = functools.partial(protocol, loop=asyncio.get_running_loop())
        self._turnstile = asyncio.Lock()
        self._next_handshake_at = 0.0

    async def _create_connection(
        self, req: aiohttp.ClientRequest, traces: list[Trace], timeout: aiohttp.ClientTimeout
    ) -> ResponseHandler:
        async with self._turnstile:
            await asyncio.sleep(self._next_handshake_at - time.monotonic())
            self._next_handshake_at = time.monotonic() + _HANDSHAKE_SPACING
        return await super()._create_connection(req, traces, timeout)

    def abort_idle(self) -> None:
        for idle in self._conns.values():
            for protocol, _ in idle:
                protocol.abort()

    def abort_silent(self, since: float) -> None:
        for protocol in list(self._acquired):
            if isinstance(protocol, _Protocol) and protocol.heard_at < since and protocol.transport:
                protocol.transport.abort()


class _Request(aiohttp.ClientRequest):
    async def send(self, conn: Connection) -> aiohttp.ClientResponse:
        if check := before_send.get():
            check()
        return await super().send(conn)


class Transport(RESTClientObject):
    """One pool of connections. It replaces the library's own, which has no keepalive and never aborts."""

    def __init__(self, credentials: Credentials) -> None:
        self.server_hostname = credentials.server_name or ""
        self.proxy = credentials.proxy or ""
        self.proxy_headers = {}
        self.connector = _Connector()

        async def with_current_certificates(
            request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            request._ssl = credentials.tls
            return await send(request)

        self.pool_manager = aiohttp.ClientSession(
            connector=self.connector,
            request_class=_Request,
            middlewares=(with_current_certificates,),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

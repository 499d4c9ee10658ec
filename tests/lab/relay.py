"""A TLS relay in front of the API server that injects faults by method and path."""

import asyncio
import contextlib
import functools
import json
import re
import time
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import Any, Literal, Self

from tests.lab import background
from tests.lab.cluster import Cluster
from tests.lab.network import HOST, free_port

Direction = Literal["both", "requests", "responses"]

# A loop of their own, so that a storm of TLS handshakes after an outage delays no backend.
_run = functools.partial(background.run, loop="relays")


@dataclass
class Request:
    time: float  # time.monotonic() on arrival.
    method: str
    path: str
    headers: dict[str, str]
    body: bytes
    status: int | None = None  # The API server's or the fault's; None until there is an answer.
    forwarded: bool = False
    answered: float | None = None  # time.monotonic() when the API server's answer came.


@dataclass(eq=False)
class Fault:
    relay: "Relay" = field(repr=False)
    kind: Literal["refuse", "silence", "delay", "answer"]
    method: str | None = None
    path: str | None = None
    times: int | None = None
    direction: Direction = "both"
    resume: bool = False
    seconds: float = 0
    status: int = 0
    reply: bytes = field(default=b"", repr=False)
    hits: int = 0
    healed: asyncio.Event = field(default_factory=asyncio.Event, repr=False)

    @property
    def total(self) -> bool:
        return self.method is None and self.path is None and self.times is None

    def take(self, request: Request) -> bool:
        matches = (
            (self.times is None or self.hits < self.times)
            and re.fullmatch(self.method or ".*", request.method) is not None
            and re.search(self.path or "", request.path) is not None
        )
        self.hits += matches
        return matches

    def heal(self) -> None:
        self.relay.heal(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.heal()


class Relay:
    """Every fault takes `method` and `path`, both regular expressions, and `times`.

    The path includes the query. A fault lasts until it is healed, and unless `times` limits it, it
    also hits the matching watches that are already open.
    """

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.port = free_port()
        self.url = f"https://{HOST}:{self.port}"
        self.requests: list[Request] = []
        self.faults: list[Fault] = []
        self._tls = cluster.certificate.server_context()
        self._server: asyncio.Server | None = None
        self._links: set[_Link] = set()
        _run(self._listen_unless_refusing())

    def kubeconfig(self, user: str = "holdfast", token_file: Path | None = None) -> Path:
        return self.cluster.kubeconfig(user, self.url, token_file)

    def refuse(self, **selector: Any) -> Fault:
        """Closes the port, or resets the connections of the selected requests."""
        return self._add(Fault(self, "refuse", **selector))

    def silence(self, direction: Direction = "both", resume: bool = False, **selector: Any) -> Fault:
        """Stops passing bytes, with the sockets left open.

        The connections that it hits stay dead for good, as after a firewall forgets them. With
        `resume`, healing delivers what was held instead.
        """
        return self._add(Fault(self, "silence", direction=direction, resume=resume, **selector))

    def delay(self, seconds: float, **selector: Any) -> Fault:
        """Holds each request, and each later event of a watch, for so long or until healed."""
        return self._add(Fault(self, "delay", seconds=seconds, **selector))

    def answer(
        self, status: int, retry_after: int | None = None, body: str | bytes | None = None, **selector: Any
    ) -> Fault:
        """Answers in the server's place: with a Status object, or with `body` as it is."""
        phrase = HTTPStatus(status).phrase
        if body is None:
            failure = {
                "status": "Failure",
                "code": status,
                "reason": phrase.replace(" ", ""),
                "message": phrase,
            }
            body = json.dumps({"kind": "Status", "apiVersion": "v1", **failure})
        content = body.encode() if isinstance(body, str) else body
        head = f"HTTP/1.1 {status} {phrase}\r\nContent-Length: {len(content)}\r\n"
        head += f"Content-Type: {'application/json' if content.startswith(b'{') else 'text/plain'}\r\n"
        if retry_after is not None:
            head += f"Retry-After: {retry_after}\r\n"
        return self._add(
            Fault(self, "answer", status=status, reply=f"{head}\r\n".encode() + content, **selector)
        )

    def heal(self, *faults: Fault) -> None:
        """Ends the given faults, or all."""

        async def heal() -> None:
            for fault in faults or self.faults:
                fault.healed.set()
            self.faults = [fault for fault in self.faults if not fault.healed.is_set()]
            await self._listen_unless_refusing()

        _run(heal())

    def drop(self) -> None:
        """Resets every open connection."""

        async def drop() -> None:
            for link in list(self._links):
                link.reset()

        _run(drop())

    def close(self) -> None:
        self.refuse()

    def _add(self, fault: Fault) -> Fault:
        async def add() -> None:
            self.faults.append(fault)
            await self._listen_unless_refusing()
            if fault.times is None:
                for link in list(self._links):
                    link.interrupt(fault)

        _run(add())
        return fault

    async def _listen_unless_refusing(self) -> None:
        refusing = any(fault.kind == "refuse" and fault.total for fault in self.faults)
        if refusing and self._server:
            self._server.close()
            self._server = None
        elif not refusing and not self._server:
            self._server = await asyncio.start_server(self._serve, HOST, self.port, ssl=self._tls)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        link = _Link(self, reader, writer)
        self._links.add(link)
        try:
            await link.run()
        except asyncio.CancelledError:
            pass  # Python 3.11 logs a connection handler that ends cancelled.
        finally:
            self._links.discard(link)


class _Link:
    """One HTTP/1.1 connection from a client, and its own connection to the server."""

    def __init__(self, relay: Relay, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._relay, self._reader, self._writer = relay, reader, writer
        self._upstream: asyncio.StreamWriter | None = None
        self._request: Request | None = None
        self._silences: list[Fault] = []
        self._delay: Fault | None = None
        self._task = asyncio.current_task()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    await self._pass_request(tasks)
        except* (OSError, EOFError, asyncio.CancelledError):
            pass
        finally:
            self._writer.close()
            if self._upstream:
                background.reset(self._upstream)

    def reset(self) -> None:
        background.reset(self._writer)
        assert self._task
        self._task.cancel()

    def interrupt(self, fault: Fault) -> None:
        request = self._request
        in_progress = request is not None and (request.status is None or "watch=" in request.path)
        if (request and in_progress and fault.take(request)) or fault.total:
            if fault.kind == "silence":
                self._silences.append(fault)
            elif fault.kind == "delay":
                self._delay = fault
            elif fault.kind == "refuse" or in_progress:
                self.reset()

    async def _pass_request(self, tasks: asyncio.TaskGroup) -> None:
        head = await self._reader.readuntil(b"\r\n\r\n")
        first, *lines = head.decode("latin-1").rstrip().split("\r\n")
        headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        body = await self._reader.readexactly(int(headers.get("content-length", 0)))
        method, path, _ = first.split(" ")
        request = self._request = Request(time.monotonic(), method, path, headers, body)
        self._relay.requests.append(request)
        self._delay = None
        for fault in list(self._relay.faults):
            if not fault.take(request):
                continue
            if fault.kind == "refuse":
                background.reset(self._writer)
                raise EOFError
            if fault.kind == "answer":
                await self._while_silent("responses")
                request.status = fault.status
                self._writer.write(fault.reply)
                return
            if fault.kind == "silence":
                self._silences.append(fault)
            else:
                await _sleep(fault, fault.seconds)
                self._delay = fault if "watch=" in path else None
        await self._while_silent("requests")
        if self._upstream is None:
            cluster = self._relay.cluster
            reader, self._upstream = await asyncio.open_connection(
                cluster.address, cluster.port, ssl=cluster.tls
            )
            tasks.create_task(self._pass_responses(reader))
        request.forwarded = True
        self._upstream.write(head + body)

    async def _pass_responses(self, reader: asyncio.StreamReader) -> None:
        while True:
            try:
                data = await reader.read(1 << 18)
            except OSError:
                data = b""
            if self._request and self._request.status is None and data.startswith(b"HTTP/1.1 "):
                self._request.answered = time.monotonic()
                self._request.status = int(data[9:12])
            elif self._delay:
                await _sleep(self._delay, self._delay.seconds)
            await self._while_silent("responses")
            if not data:
                raise EOFError
            self._writer.write(data)
            await self._writer.drain()

    async def _while_silent(self, direction: Direction) -> None:
        for fault in self._silences:
            if fault.direction in ("both", direction):
                await (fault.healed if fault.resume else asyncio.Event()).wait()


async def _sleep(fault: Fault, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(fault.healed.wait(), seconds)

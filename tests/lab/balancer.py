"""A TCP balancer, standing for a Service in front of several servers."""

import asyncio
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tests.lab import background
from tests.lab.network import HOST, free_port


@dataclass(eq=False)
class _Link:
    target: Any
    ends: tuple[asyncio.StreamWriter, asyncio.StreamWriter]
    silent: bool = False


class Balancer:
    """Gives each new connection to the next of `targets`, or with `failover` the next that accepts it.

    A target is "host:port", or a replica for its xDS address.
    """

    def __init__(
        self, targets: Sequence[Any], host: str = HOST, port: int | None = None, failover: bool = True
    ) -> None:
        self.targets = list(targets)
        self._failover = failover
        self.host, self.port = host, port or free_port()
        self.address = f"{self.host}:{self.port}"
        self.accepted = 0
        self._turns = itertools.count()
        self._links: set[_Link] = set()
        self._server = background.run(asyncio.start_server(self._serve, self.host, self.port))

    def connections(self) -> list[Any]:
        """The target of each connection that is passing bytes."""
        return [link.target for link in list(self._links) if not link.silent]

    def half_open(self) -> None:
        """Makes the present connections swallow everything, their closing included."""
        for link in list(self._links):
            link.silent = True

    def drop(self, target: Any = None) -> None:
        """Resets the connections to one target, or all."""

        async def drop() -> None:
            for link in [link for link in self._links if target in (None, link.target)]:
                self._reset(link)

        background.run(drop())

    def close(self) -> None:
        async def close() -> None:
            self._server.close()

        background.run(close())
        self.drop()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        targets = self.targets
        first = next(self._turns) % max(len(targets), 1)
        for target in (targets[first:] + targets[:first])[: None if self._failover else 1]:
            host, _, port = getattr(target, "xds_address", target).rpartition(":")
            try:
                upstream_reader, upstream = await asyncio.wait_for(
                    asyncio.open_connection(host, int(port)), 2
                )
            except OSError:
                continue
            link = _Link(target, (writer, upstream))
            self._links.add(link)
            self.accepted += 1
            await asyncio.gather(
                self._copy(link, reader, upstream), self._copy(link, upstream_reader, writer)
            )
            self._links.discard(link)
            for end in link.ends:
                end.close()
            return
        background.reset(writer)

    async def _copy(self, link: _Link, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while data := await reader.read(1 << 16):
                if not link.silent:
                    writer.write(data)
                    await writer.drain()
            if not link.silent:
                writer.write_eof()
        except OSError:
            if not link.silent:
                self._reset(link)

    def _reset(self, link: _Link) -> None:
        self._links.discard(link)
        for end in link.ends:
            background.reset(end)

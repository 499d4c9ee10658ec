"""Route tables: a fleet's virtual hosts, joined into one table per port or split over several.

Envoy rebuilds a whole table for any change to it, so splitting makes a change cheap. Choosing among tables
costs every request, so only a slow table is split. docs/performance.md has the figures.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from envoy_data_plane.envoy.config.route import v3 as routes
from envoy_data_plane.envoy.extensions.filters.network.http_connection_manager import v3 as manager

from controlplane.envoy.common import FROM_ADS
from controlplane.envoy.encoding import encode
from controlplane.envoy.handshakes import refusing_other_checks
from controlplane.envoy.hosts import EncodedHost
from controlplane.envoy.shards import SHARDS, TABLE_HEADER, scope, scoped_route_source, shard_name, shard_of
from controlplane.field_headers import field_header
from controlplane.xds.resource import Resource, ResourceKey, ResourceType

SLOW_TABLE_BYTES = 1_400_000
"""Envoy takes about 100 ms to apply a table of this size."""
SPLIT_ABOVE_HOSTS = 3750
"""With fewer, a slow table stays whole unless it is `_VERY_SLOW` times that size."""
_VERY_SLOW = 5
JOIN_AT = 0.8
"""The share of each limit at which split tables are joined again. Either change drains connections."""
_MOST_GROWTH = 4
"""Wildcard hosts are copied into every shard. The copies may be this many times the size of all else."""

_VIRTUAL_HOSTS = 2

_Changes = Iterator[tuple[ResourceKey, Resource | None]]


class _Ends(NamedTuple):
    """Where in a table the bytes of each part end."""

    hosts: dict[str, int]
    definitions: dict[str, int]


def route_source(port: int, split: bool) -> dict[str, Any]:
    """The fields by which a connection manager finds its port's routes."""
    if split:
        return scoped_route_source(port)
    return {"rds": manager.Rds(route_config_name=str(port), config_source=FROM_ADS)}


class _Size:
    """The size that some hosts have in one table, where each definition stands once."""

    def __init__(self) -> None:
        self.bytes = 0
        self._users: Counter[str] = Counter()

    def replace(self, hosts: dict[str, EncodedHost], hostname: str, host: EncodedHost | None) -> None:
        if old := hosts.pop(hostname, None):
            self.bytes -= len(old.body)
            for name, definition in old.definitions:
                self._users[name] -= 1
                if not self._users[name]:
                    del self._users[name]
                    self.bytes -= len(definition)
        if host:
            hosts[hostname] = host
            self.bytes += len(host.body)
            self.bytes += sum(len(each) for name, each in host.definitions if name not in self._users)
            self._users.update(name for name, _ in host.definitions)


class _Port:
    def __init__(self, number: int) -> None:
        self.number = number
        self.served = False
        self.wildcards: dict[str, EncodedHost] = {}
        self.shards: dict[int, dict[str, EncodedHost]] = {}
        self.exact_size, self.wildcard_size = _Size(), _Size()
        self._chains: dict[str, str] = {}
        """The chain that a host's requests must come by, for hosts that have one."""
        self._checks: dict[str, str] = {}
        self._dirty: set[int] = set()
        self._published_split: bool | None = None
        """None while the port has no resources."""

    def is_slow(self, share: float) -> bool:
        """Whether one table is over this share of the limits, and has enough hosts to spread."""
        hosts, slowness = sum(map(len, self.shards.values())), self.exact_size.bytes / SLOW_TABLE_BYTES
        if hosts > share * SPLIT_ABOVE_HOSTS:
            return slowness > share
        return hosts > share * SHARDS and slowness > share * _VERY_SLOW

    def set_client_checks(self, checks: dict[str, str]) -> None:
        changed = {chain for chain, _ in checks.items() ^ self._checks.items()}
        self._checks = checks
        for hostname, chain in self._chains.items() if changed else ():
            if chain in changed:
                self._dirty.update(range(SHARDS) if hostname.startswith("*") else [shard_of(hostname)])

    def set_host(self, hostname: str, host: EncodedHost | None, chain: str | None) -> None:
        self._chains.pop(hostname, None)
        if chain:
            self._chains[hostname] = chain
        if hostname.startswith("*"):
            self.wildcard_size.replace(self.wildcards, hostname, host)
            self._dirty.update(range(SHARDS))
        else:
            shard = shard_of(hostname)
            self.exact_size.replace(self.shards.setdefault(shard, {}), hostname, host)
            self._dirty.add(shard)

    def take_changes(self, split: bool) -> _Changes:
        before, after = self._published_split, split if self.served else None
        dirty, self._dirty, self._published_split = self._dirty, set(), after
        if before != after:
            dirty = set(range(SHARDS))
            if before is not None:
                names = [shard_name(self.number, shard) for shard in dirty] if before else [str(self.number)]
                yield from ((ResourceKey(ResourceType.ROUTES, name), None) for name in names)
            # Scopes outlast the split: without them a listener that is still draining would answer 404.
            # A proxy with no split listener never asks for them.
            if before is None or after is None:
                yield from ((key, found if self.served else None) for key, found in _scopes(self.number))
        if after:
            for shard in dirty:
                hosts = self.shards.get(shard, {})
                key, table, ends = self._table(shard_name(self.number, shard), self.wildcards | hosts, split)
                _point_into(table, hosts, ends)
                yield key, table
        elif self.served and dirty:
            hosts = {name: host for shard in self.shards.values() for name, host in shard.items()}
            yield self._table(str(self.number), self.wildcards | hosts, split)[:2]

    def _table(
        self, name: str, hosts: dict[str, EncodedHost], split: bool
    ) -> tuple[ResourceKey, Resource, _Ends]:
        head = _head(name, split) + max((host.table_fields for host in hosts.values()), default=b"")
        pieces: list[bytes | memoryview] = [head]
        size, ends = len(head), _Ends({}, {})
        defined = {key: field for host in hosts.values() for key, field in host.definitions}
        for key in sorted(defined):
            pieces.append(defined[key])
            size = ends.definitions[key] = size + len(defined[key])
        for hostname in sorted(hosts):
            body, check = hosts[hostname].body, self._checks.get(self._chains.get(hostname, ""))
            first = refusing_other_checks(check) if check else b""
            start = field_header(_VIRTUAL_HOSTS, len(first) + len(body)) + first
            pieces += (start, body)
            size = ends.hosts[hostname] = size + len(start) + len(body)
        used = itertools.chain.from_iterable(host.clusters for host in hosts.values())
        return ResourceKey(ResourceType.ROUTES, name), Resource.of(b"".join(pieces), used), ends


class FleetTables:
    """All ports of a fleet are split or none, since every split listener loads the scopes of all."""

    def __init__(self) -> None:
        self._ports: dict[int, _Port] = {}

    def set_served(self, port: int, served: bool) -> None:
        """A port's tables exist, even with no hosts, while a listener routes by them."""
        self._port(port).served = served

    def set_client_checks(self, port: int, checks: dict[str, str]) -> None:
        """By chain. The hosts of each refuse connections whose handshake made another check."""
        self._port(port).set_client_checks(checks)

    def set_host(self, port: int, hostname: str, host: EncodedHost | None, chain: str | None = None) -> None:
        self._port(port).set_host(hostname, host, chain)

    @property
    def empty(self) -> bool:
        return not self._ports

    def worth_splitting(self, already_split: bool) -> bool:
        share = JOIN_AT if already_split else 1
        ports = [port for port in self._ports.values() if port.served]
        copies = SHARDS * sum(port.wildcard_size.bytes for port in ports)
        return any(port.is_slow(share) for port in ports) and (
            share * copies <= _MOST_GROWTH * sum(port.exact_size.bytes for port in ports)
        )

    def take_changes(self, split: bool) -> _Changes:
        for port in list(self._ports.values()):
            yield from port.take_changes(split)
            if not (port.served or port.exact_size.bytes or port.wildcard_size.bytes):
                del self._ports[port.number]

    def _port(self, number: int) -> _Port:
        if number not in self._ports:
            self._ports[number] = _Port(number)
        return self._ports[number]


@functools.lru_cache(maxsize=64)
def _scopes(port: int) -> list[tuple[ResourceKey, Resource]]:
    return [
        (ResourceKey(ResourceType.SCOPE, shard_name(port, shard)), Resource.of(encode(scope(port, shard))))
        for shard in range(SHARDS)
    ]


@functools.lru_cache(maxsize=256)
def _head(name: str, split: bool) -> bytes:
    return encode(
        routes.RouteConfiguration(
            name=name,
            # For matching only: backends get Host as the client sent it.
            ignore_port_in_host_matching=True,
            request_headers_to_remove=[TABLE_HEADER] if split else [],
        )
    )


def _point_into(table: Resource, hosts: dict[str, EncodedHost], ends: _Ends) -> None:
    """Replaces each host's bytes with a view of the table's, so that a large fleet's are held only once."""
    whole = memoryview(table.body)
    views: dict[str, tuple[str, memoryview]] = {}

    def view(part: bytes | memoryview, end: int) -> memoryview:
        return whole[end - len(part) : end]

    for hostname, host in hosts.items():
        for name, definition in host.definitions:
            if name not in views:
                views[name] = name, view(definition, ends.definitions[name])
        definitions = tuple(views[name] for name, _ in host.definitions)
        hosts[hostname] = host._replace(body=view(host.body, ends.hosts[hostname]), definitions=definitions)

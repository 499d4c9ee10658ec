"""Route tables: the virtual hosts of one port, joined into resources."""

from collections.abc import Iterator
from typing import Any

from envoy_data_plane.envoy.config.route import v3 as routes
from envoy_data_plane.envoy.extensions.filters.network.http_connection_manager import v3 as manager

from controlplane.envoy.common import FROM_ADS
from controlplane.envoy.encoding import embed, encode
from controlplane.envoy.hosts import EncodedHost
from controlplane.model.routes import HostKey
from controlplane.xds.resource import Resource, ResourceKey, ResourceType

_VIRTUAL_HOSTS = 2


def route_source(port: int) -> dict[str, Any]:
    """The fields by which a connection manager finds its port's table."""
    return {"rds": manager.Rds(route_config_name=str(port), config_source=FROM_ADS)}


class RouteTables:
    def __init__(self) -> None:
        self._hosts: dict[tuple[str, int], dict[str, EncodedHost]] = {}
        self._served: set[tuple[str, int]] = set()
        self._dirty: set[tuple[str, int]] = set()

    def set_served(self, fleet: str, port: int, served: bool) -> None:
        """A port's table exists, even with no hosts, while a listener routes by it."""
        if served != ((fleet, port) in self._served):
            self._served ^= {(fleet, port)}
            self._dirty.add((fleet, port))

    def set_host(self, key: HostKey, host: EncodedHost | None) -> None:
        table = key.fleet, key.port
        hosts = self._hosts.setdefault(table, {})
        if host is not None:
            hosts[key.hostname] = host
        else:
            hosts.pop(key.hostname, None)
            if not hosts:
                del self._hosts[table]
        self._dirty.add(table)

    def take_changes(self) -> Iterator[tuple[str, ResourceKey, Resource | None]]:
        dirty, self._dirty = self._dirty, set()
        for table in dirty:
            fleet, port = table
            resource = _table(port, self._hosts.get(table, {})) if table in self._served else None
            yield fleet, ResourceKey(ResourceType.ROUTES, str(port)), resource


def _table(port: int, hosts: dict[str, EncodedHost]) -> Resource:
    # The port is ignored for matching only: backends get Host as the client sent it.
    head = encode(routes.RouteConfiguration(name=str(port), ignore_port_in_host_matching=True))
    body = b"".join([head, *(embed(_VIRTUAL_HOSTS, hosts[name].body) for name in sorted(hosts))])
    return Resource.of(body, frozenset().union(*(host.clusters for host in hosts.values())))

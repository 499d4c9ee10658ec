"""Changes to the model, as changes to encoded Envoy resources."""

import contextlib
from collections.abc import Generator, Hashable, Iterator

from controlplane.envoy.clusters import cluster, load_assignment
from controlplane.envoy.hosts import HostEncoder
from controlplane.envoy.listeners import ListenerEncoder, listener_name
from controlplane.envoy.tables import RouteTables
from controlplane.envoy.tls import secret
from controlplane.model.configuration import Changes, Configuration
from controlplane.model.listeners import ServeHttp
from controlplane.xds.resource import Resource, ResourceKey, ResourceType, SnapshotChanges

ALL_ADDRESSES = "::"
"""Takes IPv4 too."""


class Renderer:
    def __init__(self, listen_address: str = ALL_ADDRESSES) -> None:
        self._listeners = ListenerEncoder(listen_address)
        self._hosts = HostEncoder()
        self._tables = RouteTables()
        self._failures: list[tuple[Hashable, Exception]] = []

    def take_failures(self) -> list[tuple[Hashable, Exception]]:
        failures, self._failures = self._failures, []
        return failures

    @contextlib.contextmanager
    def _isolating(self, key: Hashable) -> Iterator[None]:
        """What cannot be rendered stays as it was, and the rest goes on."""
        try:
            yield
        except Exception as error:
            self._failures.append((key, error))

    def render(self, changes: Changes | Configuration) -> Generator[None, None, SnapshotChanges]:
        """Pauses after each piece of work."""
        rendered: dict[str, dict[ResourceKey, Resource | None]] = {fleet: {} for fleet in changes.fleets}

        def put(fleet: str, kind: ResourceType, name: str, resource: Resource | None) -> None:
            rendered.setdefault(fleet, {})[ResourceKey(kind, name)] = resource

        for (fleet, name), backend in changes.backends.items():
            with self._isolating(name):
                put(fleet, ResourceType.CLUSTER, name, cluster(backend) if backend else None)
            yield
        for (fleet, name), addresses in changes.endpoints.items():
            assignment = None if addresses is None else load_assignment(name, addresses)
            put(fleet, ResourceType.ENDPOINTS, name, assignment)
            yield
        for (fleet, name), material in changes.tls_material.items():
            put(fleet, ResourceType.SECRET, name, secret(material) if material else None)
            yield
        for key, listener in changes.listeners.items():
            if listener is None:
                self._listeners.forget(key)
            with self._isolating(key):
                resource = (yield from self._listeners.encode(key, listener)) if listener else None
                put(key.fleet, ResourceType.LISTENER, listener_name(key), resource)
            if not key.udp:
                services = (chain.service for chain in (listener.chains if listener else ()))
                self._tables.set_served(key.fleet, key.port, any(isinstance(s, ServeHttp) for s in services))
        for host_key, host in changes.hosts.items():
            if host is None:
                self._hosts.forget(host_key)
            with self._isolating(host_key):
                encoded = (yield from self._hosts.encode(host_key, host)) if host else None
                self._tables.set_host(host_key, encoded)
        for fleet, (kind, name), resource in self._tables.take_changes():
            put(fleet, kind, name, resource)
            yield
        removed = {fleet for fleet, wanted in changes.fleets.items() if wanted is None}
        return {fleet: None if fleet in removed else resources for fleet, resources in rendered.items()}


def render(configuration: Configuration, listen_address: str = ALL_ADDRESSES) -> SnapshotChanges:
    """Render a whole configuration in one go."""
    renderer = Renderer(listen_address)
    work = renderer.render(configuration)
    while True:
        try:
            next(work)
        except StopIteration as done:
            for _, error in renderer.take_failures():
                raise error from None
            rendered: SnapshotChanges = done.value
            return rendered

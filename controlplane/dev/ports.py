"""In a cluster each fleet has all ports to itself. Here they share loopback with everything else."""

import errno
import itertools
import socket

from controlplane.envoy.rebinding import rebound
from controlplane.model.listeners import ListenerKey
from controlplane.xds.resource import FleetChanges, ResourceKey, ResourceType, SnapshotChanges

LOOPBACK = "127.0.0.1"


def why_unusable(port: int, udp: bool = False) -> str | None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM if udp else socket.SOCK_STREAM) as probe:
        if not udp:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError as error:
            return "needs root" if error.errno == errno.EACCES else "is in use"
    return None


def is_free(port: int) -> bool:
    return why_unusable(port) is None


class Ports:
    """Gives each listener its own port if it can, and otherwise one nearby: 80 becomes 8080."""

    def __init__(self) -> None:
        self.bound: dict[ListenerKey, int] = {}
        self.reasons: dict[ListenerKey, str] = {}
        """Why each of the moved listeners is not on its own port."""

    def moved(self) -> dict[ListenerKey, int]:
        return {key: self.bound[key] for key in self.reasons}

    def rebind(self, changes: SnapshotChanges) -> SnapshotChanges:
        listeners = {
            (fleet, key): resource
            for fleet, resources in changes.items()
            for key, resource in (resources or {}).items()
            if key.type is ResourceType.LISTENER
        }
        gone = [_listener_key(*key) for key, resource in listeners.items() if resource is None]
        gone += [key for key in self.bound if key.fleet in changes and changes[key.fleet] is None]
        # The proxy that is about to let go of one of these still holds it, and Envoys can overlap.
        released = {(self.bound.pop(key), key.udp) for key in gone if key in self.bound}
        self.reasons = {key: reason for key, reason in self.reasons.items() if key in self.bound}
        self._assign(sorted(_listener_key(*key) for key, resource in listeners.items() if resource), released)
        result: dict[str, FleetChanges | None] = dict(changes)
        for (fleet, key), resource in listeners.items():
            if resource and (listener := _listener_key(fleet, key)) in self.reasons:
                result[fleet] = {**(result[fleet] or {}), key: rebound(resource, self.bound[listener])}
        return result

    def _assign(self, listeners: list[ListenerKey], released: set[tuple[int, bool]]) -> None:
        def obstacle(port: int, udp: bool) -> str | None:
            if holder := next(
                (key for key, held in self.bound.items() if (held, key.udp) == (port, udp)), None
            ):
                return f"is taken by {holder.fleet}"
            return None if (port, udp) in released else why_unusable(port, udp)

        # All get a chance at their own port before any is moved.
        for key in listeners:
            if key not in self.bound:
                if reason := obstacle(key.port, key.udp):
                    self.reasons[key] = f"port {key.port} {reason}"
                else:
                    self.bound[key] = key.port
        for key in listeners:
            if key not in self.bound:
                first = key.port + 8000 if key.port < 1024 else key.port + 1
                nearby = itertools.chain(range(first, 65536), range(1024, first))
                self.bound[key] = next(port for port in nearby if obstacle(port, key.udp) is None)


def _listener_key(fleet: str, resource: ResourceKey) -> ListenerKey:
    transport, _, port = resource.name.partition("-")
    return ListenerKey(fleet, int(port), transport == "udp")

"""Spots a change that may only look broken because its companions have not arrived yet.

Each kind has its own watch, so a route can overtake the Service that was created just before it.
"""

from controlplane.model.backends import FleetName
from controlplane.model.configuration import Changes
from controlplane.model.status import (
    DesiredStatus,
    GatewayStatus,
    IngressStatus,
    ListenerSetStatus,
    RouteStatus,
)
from controlplane.objects.meta import Key


class Stragglers:
    def __init__(self) -> None:
        self._broken: set[Key | FleetName] = set()
        self._newly_broken: set[Key | FleetName] = set()

    @property
    def expected(self) -> bool:
        return bool(self._newly_broken)

    def note(self, changes: Changes) -> None:
        for backend, endpoints in changes.endpoints.items():
            self._mark(backend, endpoints == ())
        for key, status in changes.statuses.items():
            self._mark(key, _has_dangling_reference(status))

    def give_up(self) -> None:
        self._broken |= self._newly_broken
        self._newly_broken.clear()

    def _mark(self, key: Key | FleetName, broken: bool) -> None:
        if not broken:
            self._broken.discard(key)
            self._newly_broken.discard(key)
        elif key not in self._broken:
            self._newly_broken.add(key)


def _has_dangling_reference(status: DesiredStatus | None) -> bool:
    if isinstance(status, IngressStatus):
        return bool(status.notices)
    if isinstance(status, RouteStatus):
        groups = [parent.conditions for parent in status.parents]
    elif isinstance(status, GatewayStatus | ListenerSetStatus):
        groups = [listener.conditions for listener in status.listeners]
    else:
        return False
    return any(each.type == "ResolvedRefs" and not each.status for group in groups for each in group)

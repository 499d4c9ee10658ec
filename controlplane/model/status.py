"""The status that objects should have. The writer adds times and merges with other controllers."""

import enum

from controlplane.model.value import Value
from controlplane.objects.gateway import ParentRef


class Condition(Value, frozen=True):
    type: str
    status: bool
    reason: str
    message: str


class Address(Value, frozen=True):
    type: str
    """IPAddress or Hostname."""
    value: str


class ClassStatus(Value, frozen=True):
    generation: int
    conditions: tuple[Condition, ...]
    supported_features: tuple[str, ...]


class ListenerStatus(Value, frozen=True):
    name: str
    supported_kinds: tuple[str, ...]
    """Route kinds, all in the Gateway API group."""
    attached_routes: int
    conditions: tuple[Condition, ...]


class GatewayStatus(Value, frozen=True):
    generation: int
    conditions: tuple[Condition, ...]
    listeners: tuple[ListenerStatus, ...]
    addresses: tuple[Address, ...]
    attached_listener_sets: int | None


class ListenerSetStatus(Value, frozen=True):
    generation: int
    conditions: tuple[Condition, ...]
    listeners: tuple[ListenerStatus, ...]


class ParentStatus(Value, frozen=True):
    ref: ParentRef
    conditions: tuple[Condition, ...]


class RouteStatus(Value, frozen=True):
    generation: int
    parents: tuple[ParentStatus, ...]


class PolicyStatus(Value, frozen=True):
    generation: int
    ancestors: tuple[ParentStatus, ...]


class Effect(enum.StrEnum):
    REJECTED = "rejected"
    IGNORED = "ignored"
    CLOSED = "closed"


class Notice(Value, frozen=True):
    """A problem with an Ingress, which has no conditions: it becomes one Event."""

    effect: Effect
    reason: str
    message: str
    remedy: str = ""
    annotation: str = ""


class IngressStatus(Value, frozen=True):
    addresses: tuple[Address, ...] | None
    """None leaves the status alone: another controller writes it, or the addresses are not known yet."""
    notices: tuple[Notice, ...] = ()


DesiredStatus = ClassStatus | GatewayStatus | ListenerSetStatus | RouteStatus | PolicyStatus | IngressStatus

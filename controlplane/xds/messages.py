"""Requests and responses, the same for both variants of the protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from controlplane.xds.resource import Resource, ResourceType


@dataclass(frozen=True, slots=True)
class Request:
    type: ResourceType
    names: Sequence[str] = ()
    """Delta: the names to add. State of the world: all of them."""
    unsubscribe: Sequence[str] = ()
    nonce: str = ""
    error: str | None = None
    """Set in a NACK."""
    version: str = ""
    """State of the world: the version last accepted."""
    held: Mapping[str, str] = field(default_factory=dict)
    """Delta: the version of each resource that the proxy has from an earlier stream."""


@dataclass(frozen=True, slots=True)
class Response:
    type: ResourceType
    nonce: str
    version: str
    resources: Sequence[tuple[str, Resource]]
    removed: Sequence[str] = ()

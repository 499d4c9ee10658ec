"""Requests and responses, the same for both variants of the protocol."""

from collections.abc import Mapping, Sequence

import msgspec

from controlplane.xds.resource import Resource, ResourceType


class Request(msgspec.Struct, frozen=True, gc=False):
    type: ResourceType
    names: Sequence[str] = ()
    """Delta: the names to add. State of the world: all of them."""
    unsubscribe: Sequence[str] = ()
    nonce: str = ""
    error: str | None = None
    """Set in a NACK."""
    version: str = ""
    """State of the world: the version last accepted."""
    held: Mapping[str, str] = msgspec.field(default_factory=dict)
    """Delta: the version of each resource that the proxy has from an earlier stream."""


class Response(msgspec.Struct, frozen=True, gc=False):
    type: ResourceType
    nonce: str
    version: str
    resources: Sequence[tuple[str, Resource]]
    removed: Sequence[str] = ()

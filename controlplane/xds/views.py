"""What operators are shown of the ADS server and the checkpoint."""

from typing import Literal

import msgspec

ProxyState = Literal["in sync", "updating", "held", "rejecting", "unknown fleet"]


class ProxyView(msgspec.Struct, frozen=True):
    node: str
    fleet: str
    address: str
    variant: Literal["delta", "sotw"]
    envoy_version: str
    connected_seconds: float
    in_sync: bool
    state: ProxyState


class RejectionView(msgspec.Struct, frozen=True):
    fleet: str
    type: str
    name: str
    version: str
    node: str
    message: str
    time: float
    active: bool


class CheckpointView(msgspec.Struct, frozen=True):
    path: str | None
    age_seconds: float | None
    lag_seconds: float
    restored: bool
    error: str | None

"""The schemas of the kinds that we read. `scripts/generate_schemas.py` writes the packaged tables."""

import functools
from importlib import resources
from typing import Any

import msgspec


class Schema(msgspec.Struct, rename="camel", omit_defaults=True, forbid_unknown_fields=True):
    """OpenAPI's keywords. Other schemas are named by their place in the table."""

    type: str = "any"
    format: str = ""
    properties: dict[str, int] | None = None
    additional_properties: int | None = None
    items: int | None = None
    required: tuple[str, ...] = ()
    defaults: dict[str, Any] = {}
    enum: tuple[str | int, ...] = ()
    pattern: str = ""
    minimum: int | None = None
    maximum: int | None = None
    min_size: int = 0
    max_size: int | None = None
    unique_by: tuple[str, ...] | None = None
    """The fields that tell a list's items apart. Empty means the items themselves."""
    null_is_empty: bool = False
    rules: tuple[tuple[str, str], ...] = ()
    """CEL, and the message for when it is false."""


class Table(msgspec.Struct):
    source: str
    kinds: dict[str, dict[str, int]]
    """By kind, then version."""
    schemas: list[Schema]


@functools.cache
def table(group: str) -> Table:
    name = group if group in ("gateway.networking.k8s.io", "holdfast.dev") else "kubernetes"
    content = resources.files(__package__).joinpath("schemas", f"{name}.json").read_bytes()
    return msgspec.json.decode(content, type=Table)

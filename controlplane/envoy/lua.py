"""A Lua filter for one route. What users chose reaches the script as data, never as code."""

import functools
import typing
from collections.abc import Mapping
from importlib.resources import files

from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.extensions.filters.http.lua import v3 as lua
from envoy_data_plane.google import protobuf
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from controlplane.envoy.encoding import embed, encode, pack

# Fields of the Lua filter that envoy_data_plane does not have yet.
_FILTER_CONTEXT, _SHARED_VM_ID = 6, 9
_SOURCE_CODE = 3
_PER_ROUTE_FIELDS = {_SOURCE_CODE: 3, _FILTER_CONTEXT: 4, _SHARED_VM_ID: 7}

Data = str | bool | int | float | list["Data"] | Mapping[str, "Data"]


def lua_filter(
    package: str | None,
    name: str,
    settings: Mapping[str, Data],
    entries: Mapping[str, str] | None = None,
    modules: tuple[str, ...] = (),
) -> core.TypedExtensionConfig:
    """Runs `NAME.lua` of the package, which reads `handle:filterContext():get("settings")`.

    Each `get` turns what it reads into Lua values, so long texts belong in `entries`, read one by one.
    `modules` are further scripts of the package. What each returns is in a variable of its name.
    """
    script = _script(package, name, modules)
    context = _struct({"settings": settings, **(entries or {})})
    config = script.value + embed(_FILTER_CONTEXT, encode(context))
    return core.TypedExtensionConfig(
        name=name, typed_config=protobuf.Any(type_url=script.type_url, value=config)
    )


def per_route(config: bytes) -> bytes:
    """The encoded settings of a filter from `lua_filter`, as a LuaPerRoute."""
    fields: typing.Any = UnknownFieldSet(Empty.FromString(config))
    return b"".join(
        embed(_PER_ROUTE_FIELDS[each.field_number], each.data)
        for each in fields
        if each.field_number in _PER_ROUTE_FIELDS
    )


@functools.cache
def _script(package: str, name: str, modules: tuple[str, ...]) -> protobuf.Any:
    def read(script: str) -> str:
        return files(package).joinpath(f"{script}.lua").read_text(encoding="utf-8")

    loaded = "".join(f"local {each} = (function()\n{read(each)}\nend)()\n" for each in modules)
    lines = (loaded + read(name)).splitlines()
    # A table has a copy for each filter whose settings differ.
    code = "\n".join(line for line in map(str.strip, lines) if line and not line.startswith("--"))
    return _packed(code, ".".join((name, *modules)))


def _packed(code: str, name: str) -> protobuf.Any:
    packed = pack(lua.Lua(default_source_code=core.DataSource(inline_string=code), clear_route_cache=False))
    # Without a shared id, each route would start an interpreter on every worker thread.
    packed.value += embed(_SHARED_VM_ID, f"holdfast.{name}".encode())
    return packed


REFUSING = _packed('function envoy_on_request(h) h:respond({[":status"]="500"}, "") end', "refusing")
"""A script that answers 500."""


def _struct(fields: Mapping[str, Data]) -> protobuf.Struct:
    return protobuf.Struct(fields={name: _value(each) for name, each in fields.items()})


def _value(data: Data) -> protobuf.Value:
    if isinstance(data, str):
        return protobuf.Value(string_value=data)
    if isinstance(data, bool):
        return protobuf.Value(bool_value=data)
    if isinstance(data, int | float):
        return protobuf.Value(number_value=data)
    if isinstance(data, list):
        return protobuf.Value(list_value=protobuf.ListValue(values=[_value(each) for each in data]))
    return protobuf.Value(struct_value=_struct(data))

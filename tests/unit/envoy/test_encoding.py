import dataclasses
import random
import sys
import typing
from datetime import timedelta

import pytest
from betterproto2 import FieldMetadata
from envoy_data_plane.envoy.config.cluster.v3 import Cluster
from envoy_data_plane.envoy.config.endpoint.v3 import ClusterLoadAssignment
from envoy_data_plane.envoy.config.listener.v3 import Listener
from envoy_data_plane.envoy.config.route.v3 import (
    Route,
    RouteAction,
    RouteConfiguration,
    RouteMatch,
    VirtualHost,
)
from envoy_data_plane.envoy.extensions.filters.http.router.v3 import Router
from envoy_data_plane.envoy.extensions.filters.network.http_connection_manager.v3 import (
    HttpConnectionManager,
)
from envoy_data_plane.envoy.extensions.transport_sockets.tls.v3 import Secret
from envoy_data_plane.envoy.type.v3 import Int64Range
from envoy_data_plane.google.protobuf import Any, Struct

from controlplane.envoy.encoding import embed, encode, pack, reusable

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

SAMPLES = {
    "bool": [False, True],
    "string": ["", "a", "héllo ✓", "x" * 200],
    "bytes": [b"", b"\x00\xff", bytes(130)],
    "double": [0.0, 1.5, -2.25],
    "float": [0.0, 0.5],
    "int32": [0, 1, -1, 2**31 - 1],
    "int64": [0, 300, -(2**63), 2**63 - 1],
    "uint32": [0, 127, 128, 2**32 - 1],
    "uint64": [0, 16384, 2**64 - 1],
    "Duration": [timedelta(0), timedelta(milliseconds=250), timedelta(days=2, microseconds=1)],
}


def value_type(owner, field):
    """The class of a message or enum field, or of its items."""
    hint = eval(field.type, vars(sys.modules[owner.__module__]))
    return next((item for item in reversed(typing.get_args(hint)) if item is not type(None)), hint)


def random_value(rng, metadata, item_type, depth):
    if metadata.unwrap:
        wrapper = metadata.unwrap()
        inner = FieldMetadata.get(dataclasses.fields(wrapper)[0])
        return rng.choice(SAMPLES.get(wrapper.__name__) or SAMPLES[inner.proto_type])
    if metadata.proto_type == "message":
        return random_message(rng, item_type, depth - 1)
    if metadata.proto_type == "enum":
        return rng.choice(list(item_type))
    return rng.choice(SAMPLES[metadata.proto_type])


def random_message(rng, message_type, depth):
    fields = dataclasses.fields(message_type)
    values, groups = {}, set()
    for field in rng.sample(fields, rng.randint(0, min(len(fields), 2 * depth))):
        metadata, item_type = FieldMetadata.get(field), value_type(message_type, field)
        if metadata.group and metadata.group in groups:
            continue
        groups.add(metadata.group)
        if metadata.map_meta:
            key, value = metadata.map_meta
            keys = sorted(rng.sample(SAMPLES[key.proto_type], 2))
            values[field.name] = {key: random_value(rng, value, item_type, depth) for key in keys}
        elif metadata.repeated:
            values[field.name] = [
                random_value(rng, metadata, item_type, depth) for _ in range(rng.randint(0, 2))
            ]
        else:
            values[field.name] = random_value(rng, metadata, item_type, depth)
    return message_type(**values)


@pytest.mark.parametrize(
    "message_type",
    [Cluster, ClusterLoadAssignment, Listener, HttpConnectionManager, VirtualHost, Route, Secret, Struct],
)
def test_random_messages_encode_as_the_library_does(message_type):
    rng = random.Random(message_type.__name__)
    for _ in range(15):
        message = random_message(rng, message_type, depth=4)
        assert encode(message) == bytes(message)


@pytest.mark.parametrize(
    "message",
    [
        RouteAction(timeout=timedelta(0)),
        RouteMatch(case_sensitive=False),
        RouteMatch(prefix=""),
        Route(route=RouteAction()),
        VirtualHost(routes=[Route()], domains=[""]),
        Int64Range(start=-1),
        Struct.from_dict({"null": None}),
    ],
)
def test_a_zero_that_was_set_is_written(message):
    assert encode(message) == bytes(message) != b""


def test_the_order_of_a_map_does_not_change_the_bytes():
    assert encode(Struct.from_dict({"b": 1, "a": 2})) == bytes(Struct.from_dict({"a": 2, "b": 1}))


def test_pack_gives_what_the_library_gives():
    router = Router(suppress_envoy_headers=True)
    assert bytes(pack(router)) == bytes(Any.pack(router))


def test_a_reusable_part_gives_the_same_bytes_and_its_copies_give_their_own():
    match = reusable(RouteMatch(prefix="/a"))
    assert encode(Route(match=match)) == bytes(Route(match=RouteMatch(prefix="/a")))
    assert encode(dataclasses.replace(match, prefix="/b")) == bytes(RouteMatch(prefix="/b"))


def test_joined_parts_are_the_encoded_parent():
    hosts = [VirtualHost(name="a" * size) for size in (0, 5, 20_000)]
    joined = encode(RouteConfiguration(name="t")) + b"".join(embed(2, encode(host)) for host in hosts)
    assert joined == bytes(RouteConfiguration(name="t", virtual_hosts=hosts))


@pytest.mark.parametrize(
    "build",
    [
        lambda: RouteMatch(prefix="/", path="/"),
        lambda: Int64Range(start=2**63),
        lambda: VirtualHost(request_body_buffer_limit=-1),
    ],
)
def test_a_message_that_the_wire_cannot_carry_is_refused(build):
    with pytest.raises(ValueError):
        encode(build())

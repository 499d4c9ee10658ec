"""Small Envoy messages that several resources use."""

import ipaddress
from collections.abc import Iterable
from datetime import timedelta

from betterproto2 import Message
from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.type import v3 as types
from envoy_data_plane.envoy.type.matcher import v3 as matcher
from envoy_data_plane.xds.core import v3 as xds_core

from controlplane.envoy.encoding import pack

NO_LIMIT = timedelta(0)

# Envoy keys its subscriptions by these bytes, so they must never change between releases. With a fetch
# timeout it would give up on a missing resource and serve without it.
FROM_ADS = core.ConfigSource(
    ads=core.AggregatedConfigSource(), resource_api_version=core.ApiVersion.V3, initial_fetch_timeout=NO_LIMIT
)


def duration(seconds: float | None) -> timedelta | None:
    return None if seconds is None else timedelta(seconds=seconds)


def socket_address(address: str, port: int) -> core.Address:
    return core.Address(socket_address=core.SocketAddress(address=address, port_value=port))


def cidr_range(cidr: str) -> core.CidrRange:
    network = ipaddress.ip_network(cidr, strict=False)
    return core.CidrRange(address_prefix=str(network.network_address), prefix_len=network.prefixlen)


def extension(name: str, config: Message) -> core.TypedExtensionConfig:
    return core.TypedExtensionConfig(name=name, typed_config=pack(config))


def string_matcher(value: str, *, regex: bool = False) -> matcher.StringMatcher:
    if regex:
        return matcher.StringMatcher(safe_regex=matcher.RegexMatcher(regex=value))
    return matcher.StringMatcher(exact=value)


def address_matcher(cidrs: Iterable[str], *, inverted: bool = False) -> matcher.AddressMatcher:
    ranges = [xds_core.CidrRange(each.address_prefix, each.prefix_len) for each in map(cidr_range, cidrs)]
    return matcher.AddressMatcher(ranges=ranges, invert_match=inverted)


def share(per_million: int) -> core.RuntimeFractionalPercent:
    million = types.FractionalPercentDenominatorType.MILLION
    return core.RuntimeFractionalPercent(
        default_value=types.FractionalPercent(numerator=per_million, denominator=million)
    )


def as_format_string(text: str) -> str:
    """Text for a field in which `%` would start a command."""
    return text.replace("%", "%%")

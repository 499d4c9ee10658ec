"""Limits on a request's size and rate as HTTP filters, each configured for one route."""

import functools
from datetime import timedelta

from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.config.route import v3 as routes
from envoy_data_plane.envoy.extensions.common.ratelimit import v3 as descriptors
from envoy_data_plane.envoy.extensions.filters.http.local_ratelimit import v3 as local
from envoy_data_plane.envoy.type import v3 as types
from envoy_data_plane.google import protobuf

from controlplane.envoy.common import address_matcher, extension, share
from controlplane.envoy.encoding import embed, encode
from controlplane.model import guards
from controlplane.model.routes import MILLION

# envoy_data_plane does not have this message yet.
_BODY_SIZE_LIMIT = "type.googleapis.com/envoy.extensions.filters.http.body_size_limit.v3.BodySizeLimit"
_MAX_REQUEST_BYTES = 1
_CLIENTS_REMEMBERED = 65536
_UNLIMITED = 2**31


@functools.lru_cache(maxsize=256)
def body_limit_filter(max_bytes: int) -> core.TypedExtensionConfig:
    """Counts bytes as they stream by, and holds none."""
    config = embed(_MAX_REQUEST_BYTES, encode(protobuf.UInt64Value(value=max_bytes)))
    return core.TypedExtensionConfig(
        name="body_limit", typed_config=protobuf.Any(type_url=_BODY_SIZE_LIMIT, value=config)
    )


@functools.lru_cache(maxsize=256)
def rate_limit_filter(limit: guards.RateLimit) -> core.TypedExtensionConfig:
    parts = [routes.RateLimitAction(remote_address=routes.RateLimitActionRemoteAddress())]
    # An entry with no value gets a bucket for each value that it sees.
    entries = [descriptors.RateLimitDescriptorEntry(key="remote_address")]
    if limit.exempt:
        others = address_matcher(limit.exempt, inverted=True)
        counted = routes.RateLimitActionRemoteAddressMatch(
            descriptor_key="counted", descriptor_value="yes", address_matcher=others
        )
        parts.append(routes.RateLimitAction(remote_address_match=counted))
        entries.append(descriptors.RateLimitDescriptorEntry(key="counted", value="yes"))
    per_client = _bucket(limit.burst, limit.requests, limit.seconds)
    config = local.LocalRateLimit(
        stat_prefix="ingress",
        status=types.HttpStatus(code=types.StatusCode.ServiceUnavailable),
        filter_enabled=share(MILLION),
        filter_enforced=share(MILLION),
        rate_limits=[routes.RateLimit(actions=parts)],
        descriptors=[descriptors.LocalRateLimitDescriptor(entries=entries, token_bucket=per_client)],
        max_dynamic_descriptors=_CLIENTS_REMEMBERED,
        # Exempt clients draw on this one.
        token_bucket=_bucket(_UNLIMITED, _UNLIMITED, 1),
        always_consume_default_token_bucket=False,
    )
    return extension(f"rate_limit_{limit.seconds}s", config)


def _bucket(size: int, refill: int, seconds: int) -> types.TokenBucket:
    return types.TokenBucket(
        max_tokens=size, tokens_per_fill=refill, fill_interval=timedelta(seconds=seconds)
    )

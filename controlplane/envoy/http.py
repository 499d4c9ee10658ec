"""The HTTP connection manager, with defaults fit for the edge. Any change here drains connections."""

import functools
from datetime import timedelta

from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.config.listener import v3 as listeners
from envoy_data_plane.envoy.extensions.filters.network.http_connection_manager import v3 as manager
from envoy_data_plane.envoy.extensions.http.original_ip_detection.xff import v3 as xff
from envoy_data_plane.envoy.type.matcher import v3 as matcher

from controlplane.envoy.access_logs import request_log
from controlplane.envoy.common import cidr_range, duration, extension
from controlplane.envoy.encoding import pack
from controlplane.envoy.filters import http_filters
from controlplane.envoy.tables import route_source
from controlplane.model.fleets import ProxyOptions

_MAX_HEADER_KILOBYTES = 96


@functools.lru_cache(maxsize=256)
def connection_manager(port: int, options: ProxyOptions, split: bool) -> listeners.Filter:
    config = manager.HttpConnectionManager(
        stat_prefix=f"port_{port}",
        **route_source(port, split),
        http_filters=http_filters(),
        upgrade_configs=[manager.HttpConnectionManagerUpgradeConfig(upgrade_type="websocket")],
        use_remote_address=not options.trusted_proxies,
        original_ip_detection_extensions=_trusting(options.trusted_proxies),
        normalize_path=True,
        merge_slashes=True,
        # Registries and source hosts put %2F in their paths.
        path_with_escaped_slashes_action=(
            manager.HttpConnectionManagerPathWithEscapedSlashesAction.KEEP_UNCHANGED
        ),
        strip_trailing_host_dot=True,
        server_header_transformation=manager.HttpConnectionManagerServerHeaderTransformation.PASS_THROUGH,
        max_request_headers_kb=_MAX_HEADER_KILOBYTES,
        request_headers_timeout=duration(options.request_headers_timeout),
        stream_idle_timeout=duration(options.stream_idle_timeout),
        common_http_protocol_options=core.HttpProtocolOptions(
            idle_timeout=timedelta(seconds=options.connection_idle_timeout)
        ),
        http_protocol_options=core.Http1ProtocolOptions(
            accept_http_10=True,
            # Apache HttpClient offers this upgrade on every request, and Envoy would answer 403.
            ignore_http_11_upgrade=[matcher.StringMatcher(prefix="TLS/")],
        ),
        http2_protocol_options=core.Http2ProtocolOptions(
            max_concurrent_streams=128,
            initial_stream_window_size=1 << 18,
            initial_connection_window_size=1 << 20,
        ),
        access_log=[request_log()] if options.access_log else [],
    )
    return listeners.Filter(name="envoy.filters.network.http_connection_manager", typed_config=pack(config))


def _trusting(proxies: tuple[str, ...]) -> list[core.TypedExtensionConfig]:
    if not proxies:
        return []
    ranges = [cidr_range(each) for each in proxies]
    config = xff.XffConfig(xff_trusted_cidrs=xff.XffTrustedCidrs(cidrs=ranges), skip_xff_append=False)
    return [extension("envoy.http.original_ip_detection.xff", config)]

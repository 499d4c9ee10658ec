"""HTTP filters. Every listener has the same list, since a change to it would drain connections."""

import re

from envoy_data_plane.envoy.extensions.filters.http.cors import v3 as cors_filter
from envoy_data_plane.envoy.extensions.filters.http.router import v3 as router
from envoy_data_plane.envoy.extensions.filters.network.http_connection_manager import v3 as manager
from envoy_data_plane.envoy.type.matcher import v3 as matcher
from envoy_data_plane.google.protobuf import Any

from controlplane.envoy.common import string_matcher
from controlplane.envoy.encoding import pack
from controlplane.model.routes import Branch, Cors

_CORS = "envoy.filters.http.cors"
_DEFAULT_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")


def http_filters() -> list[manager.HttpFilter]:
    return [
        manager.HttpFilter(name=_CORS, typed_config=pack(cors_filter.Cors()), disabled=True),
        manager.HttpFilter(
            name="envoy.filters.http.router", typed_config=pack(router.Router(suppress_envoy_headers=True))
        ),
    ]


def filter_settings(branch: Branch) -> dict[str, Any]:
    """A route's settings for a filter also turn that filter on."""
    return {_CORS: pack(_cors_policy(branch.cors))} if branch.cors else {}


def _cors_policy(cors: Cors) -> cors_filter.CorsPolicy:
    return cors_filter.CorsPolicy(
        allow_origin_string_match=[_origin_matcher(origin) for origin in cors.origins],
        allow_methods=", ".join(cors.methods),
        allow_headers=", ".join(cors.headers),
        expose_headers=", ".join(cors.expose_headers),
        max_age=str(cors.max_age),
        allow_credentials=cors.credentials,
        forward_not_matching_preflights=False,
    )


def _origin_matcher(origin: str) -> matcher.StringMatcher:
    if origin == "*":
        return string_matcher(".*", regex=True)
    # Browsers write an origin in lower case and without its scheme's default port.
    origin = _DEFAULT_PORT.sub(r"\1\2", origin.lower())
    if "*" not in origin:
        return string_matcher(origin)
    return string_matcher("[a-z0-9._-]+".join(map(re.escape, origin.split("*"))), regex=True)

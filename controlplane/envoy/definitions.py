"""Moves a large filter's settings to the route table, which holds them once for all of its hosts.

The route's chain keeps a stub: a small filter of the same kind. Envoy looks for per-route settings under its
name, last of all on the table. Without them, the stub of a script or of RBAC refuses every request.
"""

from collections.abc import Callable

from envoy_data_plane.envoy.config.rbac import v3 as rbac
from envoy_data_plane.envoy.config.route import v3 as routes
from envoy_data_plane.envoy.extensions.filters.http.header_mutation import v3 as header_mutation
from envoy_data_plane.envoy.extensions.filters.http.rbac import v3 as http_rbac
from envoy_data_plane.google.protobuf import Any

from controlplane.envoy import lua
from controlplane.envoy.encoding import embed, encode, pack

_SMALLEST_MOVED_BYTES = 512
"""A stub and a name in the table cost about half of this."""
_RBAC = 2
"""The field of RBACPerRoute."""

_KINDS: list[tuple[Any, Callable[[bytes], bytes]]] = [
    (lua.REFUSING, lua.per_route),
    (pack(http_rbac.Rbac(rules=rbac.Rbac())), lambda config: embed(_RBAC, config)),
    (pack(header_mutation.HeaderMutation()), lambda config: config),
]
_BY_TYPE = {stub.type_url: (stub, per_route) for stub, per_route in _KINDS}


def stub_and_definition(name: str, config: Any) -> tuple[Any, bytes]:
    """What the chain gets, and the table's field for it, which is empty if the filter stays whole."""
    if config.type_url not in _BY_TYPE or len(config.value) < _SMALLEST_MOVED_BYTES:
        return config, b""
    stub, per_route = _BY_TYPE[config.type_url]
    settings = Any(type_url=f"{config.type_url}PerRoute", value=per_route(config.value))
    return stub, encode(routes.RouteConfiguration(typed_per_filter_config={name: settings}))

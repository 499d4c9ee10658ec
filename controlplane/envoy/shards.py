"""Which of a port's route tables holds a host, worked out alike here and by Envoy on each request.

Envoy picks a scoped table by a header. It sets that header itself, before it looks for a route, so the first
route that it finds is the right one and a client's header of that name is overwritten. CEL has no hash or
string functions at that stage, only `matches`, so each bit of the hash is a regular expression: whether the
host holds an even number of characters from one set. Case, dots and the port make no difference.

A host that no table names may land in any of them, since each holds all the wildcard hosts.

These bytes are in listeners, and scopes tie them to tables: a change drains connections, and it needs new
scope keys, because a draining listener would go on choosing tables by the old hash.
"""

import dataclasses
import re
import string
from typing import Any

from envoy_data_plane.envoy.config.common.mutation_rules import v3 as mutation_rules
from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.config.route import v3 as routes
from envoy_data_plane.envoy.extensions.filters.network.http_connection_manager import v3 as manager
from envoy_data_plane.envoy.extensions.http.early_header_mutation.header_mutation import v3 as early
from envoy_data_plane.xds.core import v3 as xds_core

from controlplane.envoy.common import FROM_ADS, extension

TABLE_HEADER = "x-holdfast-table"

# Found by a search for an even spread of numbered, worded and hexadecimal names. Long runs keep the
# expressions under CEL's limit on program size.
_SETS = (
    "03489abcdefghmnqvwxyz",
    "01456abcdejkls",
    "1347ablmnopqrxyz",
    "2469hijklmnpqrstuvw",
    "478abcdefghijk",
)
SHARDS = 2 ** len(_SETS)


def _even_count(counted: str) -> str:
    other = "".join(each for each in string.digits + string.ascii_lowercase if each not in counted)
    one, skipped = f"[{counted}]", f"[-.{other}]"
    return f"(?i)^(?:{skipped}|{one}{skipped}*{one})*(?::|$)"


_BITS = [re.compile(_even_count(counted)) for counted in _SETS]


def shard_of(hostname: str) -> int:
    return sum(1 << place for place, bit in enumerate(_BITS) if bit.match(hostname))


def shard_name(port: int, shard: int) -> str:
    """The name of the table, the name of its scope, and the scope's key."""
    return f"{port}/{shard}"


def scope(port: int, shard: int) -> routes.ScopedRouteConfiguration:
    name = shard_name(port, shard)
    key = routes.ScopedRouteConfigurationKey(
        fragments=[routes.ScopedRouteConfigurationKeyFragment(string_key=name)]
    )
    return routes.ScopedRouteConfiguration(name=name, route_configuration_name=name, key=key)


def scoped_route_source(port: int) -> dict[str, Any]:
    terms = (f"(request.host.matches('{bit.pattern}')?{1 << place}:0)" for place, bit in enumerate(_BITS))
    header = core.HeaderValueOption(
        header=core.HeaderValue(key=TABLE_HEADER, value=f"{port}/%CEL({'+'.join(terms)})%"),
        append_action=core.HeaderValueOptionHeaderAppendAction.OVERWRITE_IF_EXISTS_OR_ADD,
    )
    set_header = early.HeaderMutation(mutations=[mutation_rules.HeaderMutation(append=header)])
    from_header = manager.ScopedRoutesScopeKeyBuilderFragmentBuilder(
        header_value_extractor=manager.ScopedRoutesScopeKeyBuilderFragmentBuilderHeaderValueExtractor(
            name=TABLE_HEADER, index=0
        )
    )
    # Listeners with equal sources share one subscription, and only the first of them waits for its tables.
    # Envoy does not otherwise read this field.
    own_source = dataclasses.replace(FROM_ADS, authorities=[xds_core.Authority(name=f"port-{port}")])
    return {
        "early_header_mutation_extensions": [
            extension("envoy.http.early_header_mutation.header_mutation", set_header)
        ],
        "scoped_routes": manager.ScopedRoutes(
            name="hosts",
            scope_key_builder=manager.ScopedRoutesScopeKeyBuilder(fragments=[from_header]),
            rds_config_source=FROM_ADS,
            scoped_rds=manager.ScopedRds(scoped_rds_config_source=own_source),
        ),
    }

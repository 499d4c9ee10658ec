"""Puts filters that many routes have once on their virtual host or route table.

Envoy runs the table's chain, then the host's, then the route's. A filter takes the place of an outer one with
the same name, so a route turns an outer filter off by naming a filter that does nothing.
"""

import functools
from collections import Counter
from collections.abc import Mapping

from envoy_data_plane.envoy.config.route import v3 as routes
from envoy_data_plane.envoy.extensions.filters.http.filter_chain import v3 as filter_chain
from envoy_data_plane.envoy.extensions.filters.http.set_filter_state import v3 as set_filter_state
from envoy_data_plane.google.protobuf import Any

from controlplane.envoy.common import extension
from controlplane.envoy.encoding import embed, encode, pack
from controlplane.envoy.filters import ROUTE_CHAIN_FILTER, Chain

_CHAIN_TYPE = pack(filter_chain.FilterChainConfigPerRoute()).type_url
_CHAIN, _FILTERS = 1, 1
_NO_CHAIN = pack(routes.FilterConfig(disabled=True))
SMALLEST_SHARED_BYTES = 1024
_NO_OP_BYTES = 160


def host_chain(uses: Mapping[Chain, int], table: Chain) -> Chain:
    """The filters to put on a virtual host, given how many of its routes have each chain."""
    prefixes: Counter[Chain] = Counter()
    for chain, count in uses.items():
        own = chain[_inherited(chain, table) :]
        large = [at for at, each in enumerate(own) if each.size >= SMALLEST_SHARED_BYTES]
        if large:
            prefixes[own[: large[-1] + 1]] += count
    total = sum(uses.values())
    shared = [
        prefix
        for prefix, count in prefixes.items()
        if (count - 1) * sum(each.size for each in prefix) > (total - count) * len(prefix) * _NO_OP_BYTES
    ]
    return tuple(dict.fromkeys(each for prefix in sorted(shared) for each in prefix))


def nested(table: Chain, host: Chain) -> Chain:
    """The filters that a route of the host inherits, in the order in which they run."""
    return (*(each for each in table if each not in host), *host)


def chain_settings(chain: Chain, inherited: Chain = ()) -> dict[str, Any]:
    """The per-filter settings with which exactly `chain` runs."""
    if not chain:
        return {ROUTE_CHAIN_FILTER: _NO_CHAIN} if inherited else {}
    unwanted = (_no_op(each.name) for each in inherited if each not in chain)
    own = [*unwanted, *(each.encoded for each in chain[_inherited(chain, inherited) :])]
    encoded = embed(_CHAIN, b"".join([embed(_FILTERS, each) for each in own]))
    return {ROUTE_CHAIN_FILTER: Any(type_url=_CHAIN_TYPE, value=encoded)} if own else {}


def _inherited(chain: Chain, outer: Chain) -> int:
    """How many of the chain's first filters the outer one has, in the same order."""
    remaining = iter(outer)
    return next((at for at, each in enumerate(chain) if each not in remaining), len(chain))


@functools.lru_cache(maxsize=256)
def _no_op(name: str) -> bytes:
    """Of a kind that has no definitions, or it would find the table's under its name."""
    return encode(extension(name, set_filter_state.Config()))

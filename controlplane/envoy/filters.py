"""HTTP filters. Every listener has the same list, since a change to it would drain connections.

All but the router are off until a route turns them on. Policies' filters are not in the list at all: a route
brings its own chain of them, so that editing a policy changes no listener.
"""

import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from envoy_data_plane.envoy.config.common.mutation_rules import v3 as mutation_rules
from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.config.rbac import v3 as rbac
from envoy_data_plane.envoy.config.route import v3 as routes
from envoy_data_plane.envoy.extensions.filters.http.cors import v3 as cors_filter
from envoy_data_plane.envoy.extensions.filters.http.filter_chain import v3 as filter_chain
from envoy_data_plane.envoy.extensions.filters.http.header_mutation import v3 as header_mutation
from envoy_data_plane.envoy.extensions.filters.http.rbac import v3 as http_rbac
from envoy_data_plane.envoy.extensions.filters.http.router import v3 as router
from envoy_data_plane.envoy.extensions.filters.network.http_connection_manager import v3 as manager
from envoy_data_plane.google.protobuf import Any

from controlplane.envoy.access_logs import log_metadata_filter
from controlplane.envoy.common import extension
from controlplane.envoy.definitions import stub_and_definition
from controlplane.envoy.encoding import encode, pack
from controlplane.envoy.header_twins import twin_removals
from controlplane.model.policies import Policies, Policy

CORS_FILTER = "envoy.filters.http.cors"
ROUTE_CHAIN_FILTER = "envoy.filters.http.filter_chain"


@dataclass(frozen=True)
class Rendered:
    """What one policy adds to a route."""

    filters: Sequence[core.TypedExtensionConfig] = ()
    """For the route's own chain. Each gets a digest of its settings added to its name."""
    listener_filters: Mapping[str, Any] = field(default_factory=dict)
    """Settings for filters in the listener's list, which they also turn on."""
    trusted_headers: Sequence[str] = ()
    """Request headers that it sets. The client's own, and their underscore twins, are dropped first."""
    on_upgrades: bool = True
    """Whether its filters also run for WebSockets."""
    edit: Callable[[routes.Route], None] | None = None
    """Sets other fields of the route."""


class Filter(NamedTuple):
    name: str
    """Equal only for equal settings: of two filters with one name, Envoy runs just the later."""
    encoded: bytes
    """A TypedExtensionConfig."""
    definition: bytes
    """A field that the route table must have, if `encoded` is only a stub."""

    @property
    def size(self) -> int:
        return len(self.definition or self.encoded)


Chain = tuple[Filter, ...]


def http_filters() -> list[manager.HttpFilter]:
    return [
        log_metadata_filter(),
        manager.HttpFilter(name=CORS_FILTER, typed_config=pack(cors_filter.Cors()), disabled=True),
        manager.HttpFilter(
            name=ROUTE_CHAIN_FILTER, typed_config=pack(filter_chain.FilterChainConfig()), disabled=True
        ),
        manager.HttpFilter(
            name="envoy.filters.http.router", typed_config=pack(router.Router(suppress_envoy_headers=True))
        ),
    ]


def rbac_filter(name: str, client: rbac.Principal) -> core.TypedExtensionConfig:
    """Answers 403 to all other clients."""
    policy = rbac.Policy(permissions=[rbac.Permission(any=True)], principals=[client])
    return extension(name, http_rbac.Rbac(rules=rbac.Rbac(policies={"allowed": policy})))


def rendered(policies: Policies) -> list[Rendered]:
    return [_render(each.policy)[0] for each in policies]


def chain_of(policies: Policies, *, upgrade: bool = False) -> Chain:
    parts = (_render(each.policy) for each in policies)
    filters = (each for found, chain in parts if found.on_upgrades or not upgrade for each in chain)
    return tuple(dict.fromkeys(filters))


@functools.lru_cache(maxsize=256)
def _render(policy: Policy) -> tuple[Rendered, Chain]:
    found = policy.render() or Rendered()
    chain = []
    twins = [_dropping(found.trusted_headers)] if found.trusted_headers else []
    for each in (*twins, *found.filters):
        assert each.typed_config
        name = f"{each.name}-{hashlib.sha256(each.typed_config.value).hexdigest()[:24]}"
        config, definition = stub_and_definition(name, each.typed_config)
        chain.append(Filter(name, encode(core.TypedExtensionConfig(name, config)), definition))
    return found, tuple(chain)


def _dropping(names: Sequence[str]) -> core.TypedExtensionConfig:
    removals = [*(mutation_rules.HeaderMutation(remove=name) for name in names), *twin_removals(names)]
    mutations = header_mutation.Mutations(request_mutations=removals)
    return extension("forged_headers", header_mutation.HeaderMutation(mutations=mutations))

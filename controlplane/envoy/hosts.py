"""A virtual host as bytes, ready to be joined into a route table."""

import functools
import itertools
from collections import Counter
from collections.abc import Generator, Iterable, Mapping
from typing import NamedTuple, TypeVar

from envoy_data_plane.envoy.config.route import v3 as routes

from controlplane.envoy.encoding import embed, encode
from controlplane.envoy.filters import Chain, chain_of
from controlplane.envoy.routes import Place, route_match, rule_routes
from controlplane.envoy.shared_filters import chain_settings, host_chain, nested
from controlplane.envoy.table_headers import host_edits, table_edits
from controlplane.envoy.telemetry import observed
from controlplane.model.fleets import fleet_owner
from controlplane.model.routes import Branch, HostKey, Match, Respond, Rule, VirtualHost
from controlplane.objects.ingress import IngressClass

T = TypeVar("T")

_NAME, _DOMAINS, _ROUTES = 1, 2, 3
_FEWEST_RULES_TO_REMEMBER = 4


class EncodedHost(NamedTuple):
    body: bytes | memoryview
    clusters: tuple[str, ...]
    table_fields: bytes = b""
    """Fields of the route table that the host relies on. All hosts of a port have the same, or none."""
    definitions: tuple[tuple[str, bytes | memoryview], ...] = ()
    """Further such fields, each with the name of the filter that it is for. Hosts may differ in these."""


class _Parts:
    """A host's encoded rules, with what a change to a few of them need not work out again."""

    def __init__(self) -> None:
        self.place: Place | None = None
        self.bodies: dict[Rule, bytes] = {}
        self.clusters: Counter[str] = Counter()
        self.chains: Counter[Chain] = Counter()
        """How many branches have each chain of filters."""
        self.failures: dict[Rule, Exception] = {}
        self._chains_of: dict[Rule, list[Chain]] = {}

    def count(self, rules: Iterable[Rule]) -> Generator[None, None, set[Rule]]:
        """Forgets the rules that are gone, and returns the new ones."""
        wanted = set(rules)
        for rule in set(self.bodies) - wanted:
            del self.bodies[rule]
            self.failures.pop(rule, None)
            _subtract(self.clusters, rule.backends())
            _subtract(self.chains, self._chains_of.pop(rule, [()] * len(rule.branches)))
        new = wanted.difference(self.bodies)
        for rule in new:
            self.clusters.update(rule.backends())
            chains: list[Chain] = [()] * len(rule.branches)
            if any(branch.policies for branch in rule.branches):
                try:
                    chains = self._chains_of[rule] = [chain_of(branch.policies) for branch in rule.branches]
                except Exception as error:
                    self.failures[rule] = error
                yield
            self.chains.update(chains)
        return new

    def encode(self, rule: Rule, place: Place) -> None:
        """A rule that cannot be rendered is closed, since it may have a guard."""
        if rule not in self.failures:
            try:
                self.bodies[rule] = _encoded(rule, place)
                return
            except Exception as error:
                self.failures[rule] = error
        closed = Rule(rule.origin, rule.match, (Branch(Respond(rule.origin.failure_status, "")),))
        self.bodies[rule] = _encoded(closed, place)


class HostEncoder:
    """Remembers the rules of large hosts, so that a change to one of thousands encodes just that one."""

    def __init__(self) -> None:
        self._remembered: dict[HostKey, _Parts] = {}

    def forget(self, key: HostKey) -> None:
        self._remembered.pop(key, None)

    def encode(
        self, key: HostKey, host: VirtualHost
    ) -> Generator[None, None, tuple[EncodedHost, Mapping[Rule, Exception]]]:
        """Also returns the rules that it had to close. Pauses after each rule that it encodes."""
        parts = self._remembered.pop(key, None) or _Parts()
        new = yield from parts.count(host.rules)
        table = chain_of(host.port_policies)
        shared = host_chain(parts.chains, table)
        only_ingresses = fleet_owner(key.fleet).kind == IngressClass.KIND
        place = Place(key.hostname, key.port, host.secure, host.chain, nested(table, shared), only_ingresses)
        for rule in new if place == parts.place else set(host.rules):
            parts.encode(rule, place)
            yield
        parts.place = place
        if len(parts.bodies) >= _FEWEST_RULES_TO_REMEMBER:
            self._remembered[key] = parts
        body = [_head(key), *map(parts.bodies.__getitem__, host.rules)]
        if host.chain:
            body.append(_misdirected(host.chain, place.filters))
        if shared:
            body.append(encode(routes.VirtualHost(typed_per_filter_config=chain_settings(shared))))
        body.append(host_edits(only_ingresses))
        fields = _table_fields(table, only_ingresses)
        filters = itertools.chain(table, *parts.chains)
        definitions = {each.name: each.definition for each in filters if each.definition}
        encoded = EncodedHost(b"".join(body), tuple(parts.clusters), fields, tuple(definitions.items()))
        return encoded, parts.failures


def closed_host(key: HostKey) -> EncodedHost:
    """Takes the place of a host that cannot be rendered."""
    route = routes.Route(
        match=routes.RouteMatch(prefix="/"), direct_response=routes.DirectResponseAction(status=500)
    )
    return EncodedHost(_head(key) + _joined([route]), ())


def _encoded(rule: Rule, place: Place) -> bytes:
    return _joined(observed(route, rule.origin.object) for route in rule_routes(rule, place))


def _head(key: HostKey) -> bytes:
    name = key.hostname.encode()
    return embed(_NAME, name) + embed(_DOMAINS, name)


@functools.lru_cache(maxsize=64)
def _table_fields(chain: Chain, only_ingresses: bool) -> bytes:
    filters = routes.RouteConfiguration(typed_per_filter_config=chain_settings(chain))
    return encode(filters) + table_edits(only_ingresses)


def _subtract(counts: Counter[T], gone: Iterable[T]) -> None:
    for each in gone:
        counts[each] -= 1
        if not counts[each]:
            del counts[each]


def _joined(members: Iterable[routes.Route]) -> bytes:
    return b"".join([embed(_ROUTES, encode(route)) for route in members])


def _misdirected(chain: str, inherited: Chain) -> bytes:
    """Every rule asks for the host's own chain, so what gets past the 404 came in by another."""
    return _joined(
        routes.Route(
            match=route_match(Match(), via),
            direct_response=routes.DirectResponseAction(status=status),
            typed_per_filter_config=chain_settings((), inherited),
        )
        for via, status in ((chain, 404), (None, 421))
    )

"""A virtual host as bytes, ready to be joined into a route table."""

from collections.abc import Generator, Iterable
from typing import NamedTuple

from envoy_data_plane.envoy.config.route import v3 as routes

from controlplane.envoy.encoding import embed, encode
from controlplane.envoy.routes import Place, route_match, rule_routes
from controlplane.model.routes import HostKey, Match, Rule, VirtualHost

_NAME, _DOMAINS, _ROUTES = 1, 2, 3
_FEWEST_RULES_TO_REMEMBER = 4


class EncodedHost(NamedTuple):
    body: bytes
    clusters: frozenset[str]


class HostEncoder:
    """Remembers the rules of large hosts, so that a change to one of thousands encodes just that one."""

    def __init__(self) -> None:
        self._remembered: dict[HostKey, tuple[Place, dict[Rule, EncodedHost]]] = {}

    def forget(self, key: HostKey) -> None:
        self._remembered.pop(key, None)

    def encode(self, key: HostKey, host: VirtualHost) -> Generator[None, None, EncodedHost]:
        """Pauses after each rule that it has to encode."""
        place = Place(key.hostname, key.port, host.secure, host.chain)
        known_place, known = self._remembered.pop(key, (place, {}))
        if known_place != place:
            known = {}
        parts: dict[Rule, EncodedHost] = {}
        for rule in host.rules:
            part = known.get(rule)
            if part is None:
                part = EncodedHost(_joined(rule_routes(rule, place)), frozenset(rule.backends()))
                yield
            parts[rule] = part
        if len(parts) >= _FEWEST_RULES_TO_REMEMBER:
            self._remembered[key] = place, parts
        name = key.hostname.encode()
        body = [embed(_NAME, name), embed(_DOMAINS, name), *(part.body for part in parts.values())]
        if host.chain:
            body.append(_misdirected(host.chain))
        return EncodedHost(b"".join(body), frozenset().union(*(part.clusters for part in parts.values())))


def _joined(members: Iterable[routes.Route]) -> bytes:
    return b"".join([embed(_ROUTES, encode(route)) for route in members])


def _misdirected(chain: str) -> bytes:
    """Every rule asks for the host's own chain, so what gets past the 404 came in by another."""
    return _joined(
        routes.Route(
            match=route_match(Match(), via), direct_response=routes.DirectResponseAction(status=status)
        )
        for via, status in ((chain, 404), (None, 421))
    )

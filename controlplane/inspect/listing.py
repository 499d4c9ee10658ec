"""Everything that is served: as rows for the page, and as a dump of the model without its keys."""

from collections import Counter
from typing import Any

import msgspec

from controlplane.inspect.descriptions import (
    REDACTED,
    BackendView,
    RuleView,
    backend_view,
    is_credential,
    rule_view,
)
from controlplane.inspect.state import State
from controlplane.model.backends import Certificate, TlsMaterial
from controlplane.model.listeners import Chain, ForwardStream, ListenerKey


class ListenerRow(msgspec.Struct):
    fleet: str
    port: int
    bound_port: int
    protocol: str
    server_name: str
    certificates: tuple[str, ...]
    backends: tuple[str, ...]
    """Of a stream. HTTP has routes instead."""


class RouteRow(msgspec.Struct):
    fleet: str
    port: int
    host: str
    rule: RuleView


class BackendRow(msgspec.Struct):
    fleet: str
    backend: BackendView
    rules: int


class Listing(msgspec.Struct):
    listeners: list[ListenerRow]
    routes: list[RouteRow]
    """By host, in the order in which they are tried."""
    backends: list[BackendRow]
    caveat: str


def listing(state: State) -> Listing:
    configuration = state.configuration
    listeners = [
        _listener_row(state, key, chain)
        for key in sorted(configuration.listeners)
        for chain in configuration.listeners[key].chains
    ]
    routes = []
    uses: Counter[tuple[str, str]] = Counter()
    for key in sorted(configuration.hosts):
        for rule in configuration.hosts[key].rules:
            routes.append(RouteRow(key.fleet, key.port, key.hostname, rule_view(state, key.fleet, rule)))
            uses.update((key.fleet, name) for name in rule.backends())
    backends = [
        BackendRow(key.fleet, backend_view(state, *key), uses[key]) for key in sorted(configuration.backends)
    ]
    return Listing(listeners, routes, backends, state.caveat)


def _listener_row(state: State, key: ListenerKey, chain: Chain) -> ListenerRow:
    protocol, backends = "HTTPS" if chain.tls else "HTTP", []
    if isinstance(chain.service, ForwardStream):
        protocol = "UDP" if key.udp else "TLS" if chain.tls or chain.server_name != "*" else "TCP"
        backends = [target.backend for target in chain.service.targets if target.backend]
    certificates = chain.tls.certificates if chain.tls else ()
    bound = state.moved_ports.get(key, key.port)
    return ListenerRow(key.fleet, key.port, bound, protocol, chain.server_name, certificates, tuple(backends))


def dump(state: State) -> dict[str, Any]:
    configuration = state.configuration
    sections: dict[str, Any] = {
        name: [{**key._asdict(), "value": _redacted(entries[key])} for key in sorted(entries)]
        for name in ("listeners", "hosts", "backends", "endpoints", "statuses")
        for entries in [getattr(configuration, name)]
    }
    material = [
        {**key._asdict(), "value": _public_part(each)} for key, each in configuration.tls_material.items()
    ]
    return {"fleets": _redacted(dict(configuration.fleets)), **sections, "tls_material": material}


def _public_part(material: TlsMaterial) -> dict[str, str]:
    if isinstance(material, Certificate):
        return {"chain": material.chain.decode(errors="replace"), "private_key": REDACTED}
    return {"certificates": material.certificates.decode(errors="replace")}


def _redacted(value: Any) -> Any:
    return _without_secrets(msgspec.to_builtins(value, builtin_types=(bytes,)))


def _without_secrets(value: Any) -> Any:
    """The model holds bytes only for keys and password hashes, so all bytes are withheld."""
    if isinstance(value, bytes):
        return REDACTED
    if isinstance(value, dict):
        if "value" in value and is_credential(str(value.get("name"))):
            value = {**value, "value": REDACTED}
        return {name: _without_secrets(part) for name, part in value.items()}
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str) and is_credential(value[0]):
        return [value[0], REDACTED]
    return [_without_secrets(part) for part in value] if isinstance(value, list | tuple) else value

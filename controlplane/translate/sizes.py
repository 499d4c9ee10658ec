"""Estimates of the memory that rules take in a proxy, in bytes. They are meant to err on the high side."""

from collections import Counter
from collections.abc import Iterable

import msgspec

from controlplane.envoy.filters import chain_of, rendered
from controlplane.envoy.shared_filters import SMALLEST_SHARED_BYTES
from controlplane.model.policies import Policies
from controlplane.model.routes import Branch, Forward, Match, PathKind, Redirect, Rule
from controlplane.patterns import program_of

ROUTE = 5 * 1024
"""One Envoy route, apart from users' text."""
BACKEND = 8 * 1024
PER_BYTE = 8
"""Envoy keeps a route's text several times, and each small entry of a list in an object of its own."""
PER_INSTRUCTION = 24

_ENCODINGS = 12 * 1024
"""The regex for the other encodings of a guarded path."""


def size_of_rules(rules: Iterable[Rule], shared: Policies = ()) -> int:
    """On one host and port. The `shared` policies are in the route table already."""
    size = 0
    routes_with: Counter[Policies] = Counter()
    sizes: dict[int, tuple[int, int]] = {}
    for rule in rules:
        match, copies = _size_of_match(rule.match), 2 if rule.restricted else 1
        size += _ENCODINGS * rule.restricted
        for branch in rule.branches:
            # The matches of one rule share its branches.
            if id(branch) not in sizes:
                sizes[id(branch)] = routes_for(branch), _size_of_branch(branch)
            routes, own = sizes[id(branch)]
            size += copies * routes * (ROUTE + match + own)
            if branch.policies:
                routes_with[tuple(each for each in branch.policies if each not in shared)] += copies * routes
    return size + sum(size_of_policies(policies, routes) for policies, routes in routes_with.items())


def size_of_policies(policies: Policies, routes: int) -> int:
    """For so many routes of one host. Large filters, and those before them, are on the host just once."""
    lengths = [each.size for each in chain_of(policies)]
    shared = max((at + 1 for at, length in enumerate(lengths) if length >= SMALLEST_SHARED_BYTES), default=0)
    settings = sum(
        len(each.value) for found in rendered(policies) for each in found.listener_filters.values()
    )
    return PER_BYTE * (sum(lengths[:shared]) + routes * (sum(lengths[shared:]) + settings))


def routes_for(branch: Branch) -> int:
    """Upgrades, uploads and requests with a port in their Host can each need an Envoy route of their own."""
    action = branch.action
    count = 3 if isinstance(action, Redirect) else 1
    if isinstance(action, Forward):
        count += (
            bool(action.timeout or action.attempt_timeout)
            + bool(action.read_timeout)
            + 2 * bool(action.retry)
        )
    return count * (1 if all(each.on_upgrades for each in rendered(branch.policies)) else 2)


def _size_of_match(match: Match) -> int:
    texts = [(match.path.value, match.path.kind is PathKind.REGEX)]
    size = PER_BYTE * sum(len(each.name) for each in (*match.headers, *match.query))
    texts += ((each.value, each.regex) for each in (*match.headers, *match.query))
    return size + sum(
        PER_BYTE * len(text) + (regex and PER_INSTRUCTION * program_of(text).size) for text, regex in texts
    )


def _size_of_branch(branch: Branch) -> int:
    edits = branch.request_headers, branch.response_headers
    # A request header also has its underscore twins removed, up to 15 of them.
    names = sum(map(len, branch.request_headers.names()))
    return PER_BYTE * (len(msgspec.msgpack.encode((branch.action, edits))) + 16 * names)

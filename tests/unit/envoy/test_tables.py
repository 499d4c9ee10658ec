import random
from collections import Counter

import pytest

from controlplane.envoy.hosts import EncodedHost
from controlplane.envoy.renderer import Renderer, render
from controlplane.envoy.shards import SHARDS, TABLE_HEADER, shard_of
from controlplane.envoy.tables import SPLIT_ABOVE_HOSTS, FleetTables
from controlplane.model.configuration import Configuration
from controlplane.model.fleets import ProxyOptions
from controlplane.model.listeners import Chain, Listener, ListenerKey, ServeHttp
from controlplane.model.routes import HostKey, VirtualHost
from controlplane.xds.resource import ResourceType
from tests.unit.envoy.rendering import rendered

TEAMS = ["shop", "billing", "search", "identity", "media", "data", "platform", "support", "mobile", "ads"]
APPS = ["api", "web", "admin", "grafana", "docs", "hooks", "assets", "login", "status", "preview"]
STAGES = ["dev", "test", "staging", "prod", "eu", "us"]


def host(name, size=100, defining=()):
    definitions = tuple((each, each.encode().ljust(20_000)) for each in defining)
    return EncodedHost(name.encode().ljust(size), (name,), definitions=definitions)


def tables_with(count, size=100):
    tables = FleetTables()
    tables.set_served(80, True)
    for number in range(count):
        tables.set_host(80, f"route-{number}.example.com", host(f"route-{number}", size))
    return tables


@pytest.mark.parametrize(
    "names",
    [
        [f"route-{number}.example.com" for number in range(5000)],
        [f"pr-{number * 2654435761 % 2**32:08x}.preview.example.com" for number in range(2000)],
        [f"{app}.{team}.{stage}.example.org" for app in APPS for team in TEAMS for stage in STAGES],
    ],
    ids=["numbered", "hexadecimal", "worded"],
)
def test_no_table_gets_twice_its_share(names):
    assert max(Counter(map(shard_of, names)).values()) < 2 * len(names) / SHARDS


def test_the_hash_is_the_same_in_every_release():
    names = ["example.com", "route-1234.example.com", "abcdefghijklm.nopqrstuvwxyz", "0123456789.test"]
    assert list(map(shard_of, names)) == [24, 23, 5, 21]


@pytest.mark.parametrize(
    ("hosts", "size", "splits", "stays_split"),
    [
        (3000, 1500, False, False),
        (3001, 500, False, True),
        (SPLIT_ABOVE_HOSTS, 500, False, True),
        (SPLIT_ABOVE_HOSTS + 1, 500, True, True),
        (5000, 100, False, False),
        (600, 10_000, False, True),
        (600, 20_000, True, True),
        (2, 10_000_000, False, False),
    ],
)
def test_only_a_slow_table_is_split_and_it_is_joined_only_well_below_that(hosts, size, splits, stays_split):
    tables = tables_with(hosts, size)
    assert tables.worth_splitting(already_split=False) == splits
    assert tables.worth_splitting(already_split=True) == stays_split


def test_a_definition_counts_once_and_only_while_a_host_needs_it():
    tables = tables_with(0)
    for defining, splits in ((lambda _: "same", False), (str, True), (lambda _: "other", False)):
        for number in range(600):
            tables.set_host(80, f"{number}.test", host("h", defining=[defining(number)]))
        assert tables.worth_splitting(already_split=False) == splits
    table = dict(tables.take_changes(split=False))[ResourceType.ROUTES, "80"]
    assert (table.body.count(b"other"), table.body.count(b"same")) == (1, 0)


def test_splitting_pays_only_with_small_wildcards():
    tables = tables_with(4000, 500)
    tables.set_host(80, "*", host("any"))
    assert tables.worth_splitting(already_split=False)
    tables.set_host(80, "*", host("any", size=500_000))
    assert not tables.worth_splitting(already_split=False)


def test_a_count_that_hovers_at_the_threshold_changes_the_listener_once():
    def hosts(numbers, present=True):
        # The long name gives an empty host the size of one with a rule.
        return {
            HostKey("f", 80, f"{number}.{'x' * 200}"): VirtualHost(()) if present else None
            for number in numbers
        }

    renderer, listener = Renderer(), {ListenerKey("f", 80): Listener((Chain("*", ServeHttp()),))}
    rendered(renderer, listeners=listener, hosts=hosts(range(SPLIT_ABOVE_HOSTS)))
    steps = [hosts(range(SPLIT_ABOVE_HOSTS, SPLIT_ABOVE_HOSTS + 9), step % 2 == 0) for step in range(6)]
    steps.append(hosts(range(3000, SPLIT_ABOVE_HOSTS), present=False))
    changed = [(ResourceType.LISTENER, "tcp-80") in rendered(renderer, hosts=step) for step in steps]
    assert changed == [True, False, False, False, False, False, True]


def test_a_new_host_changes_one_small_table():
    tables = tables_with(1000)
    list(tables.take_changes(split=True))
    tables.set_host(80, "new.example.com", host("new"))
    [(key, table)] = tables.take_changes(split=True)
    assert key == (ResourceType.ROUTES, f"80/{shard_of('new.example.com')}")
    assert "new" in table.clusters
    assert len(table.clusters) < 2 * 1000 / SHARDS


def test_any_history_gives_the_resources_of_a_fresh_start():
    rng = random.Random(1)
    tables, published, hosts, served = FleetTables(), {}, {}, {}
    for step in range(300):
        port, name = rng.choice([80, 443]), rng.choice(["*", "*.example.com", "a.test", "b.test", "c1.test"])
        if rng.random() < 0.25:
            served[port] = rng.random() < 0.7
            tables.set_served(port, served[port])
        else:
            hosts[port, name] = rng.choice(
                [None, host(f"{name}{step}", defining=rng.sample("xyz", step % 3))]
            )
            tables.set_host(port, name, hosts[port, name])
        split = step // 7 % 2 == 0
        published.update(tables.take_changes(split))

        fresh = FleetTables()
        for each, is_served in served.items():
            fresh.set_served(each, is_served)
        for key, value in hosts.items():
            fresh.set_host(*key, value)
        assert {key: value for key, value in published.items() if value} == dict(fresh.take_changes(split))


@pytest.mark.parametrize(
    ("setting", "hosts", "split"),
    [("Split", 1, True), ("Auto", 1, False), ("Auto", 4000, True), ("Single", 4000, False)],
)
def test_the_setting_overrides_the_number_of_hosts(setting, hosts, split):
    listener = Listener((Chain("*", ServeHttp()),), ProxyOptions(route_tables=setting))
    routed = {HostKey("f", 80, f"{number}.{'x' * 200}"): VirtualHost(()) for number in range(hosts)}
    resources = render(Configuration({}, {ListenerKey("f", 80): listener}, routed, {}, {}, {}, {}))["f"]
    assert sum(key.type is ResourceType.ROUTES for key in resources) == (SHARDS if split else 1)
    assert (TABLE_HEADER.encode() in resources[ResourceType.LISTENER, "tcp-80"].body) == split

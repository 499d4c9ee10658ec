import random
from collections import Counter

import pytest

from controlplane.envoy.hosts import EncodedHost
from controlplane.envoy.renderer import render
from controlplane.envoy.shards import SHARDS, TABLE_HEADER, shard_of
from controlplane.envoy.tables import SPLIT_ABOVE_HOSTS, FleetTables
from controlplane.model.configuration import Configuration
from controlplane.model.fleets import ProxyOptions
from controlplane.model.listeners import Chain, Listener, ListenerKey, ServeHttp
from controlplane.model.routes import HostKey, VirtualHost
from controlplane.xds.resource import ResourceType

TEAMS = ["shop", "billing", "search", "identity", "media", "data", "platform", "support", "mobile", "ads"]
APPS = ["api", "web", "admin", "grafana", "docs", "hooks", "assets", "login", "status", "preview"]
STAGES = ["dev", "test", "staging", "prod", "eu", "us"]


def host(name, size=100):
    return EncodedHost(name.encode().ljust(size), frozenset([name]))


def tables_with(count):
    tables = FleetTables()
    tables.set_served(80, True)
    for number in range(count):
        tables.set_host(80, f"route-{number}.example.com", host(f"route-{number}"))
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


def test_splitting_pays_only_with_many_hosts_and_small_wildcards():
    assert not tables_with(SPLIT_ABOVE_HOSTS).worth_splitting
    tables = tables_with(SPLIT_ABOVE_HOSTS + 1)
    tables.set_host(80, "*", host("any"))
    assert tables.worth_splitting
    tables.set_host(80, "*", host("any", size=50_000))
    assert not tables.worth_splitting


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
            hosts[port, name] = rng.choice([None, host(f"{name}{step}")])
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
    [("Split", 1, True), ("Auto", 1, False), ("Auto", 600, True), ("Single", 600, False)],
)
def test_the_setting_overrides_the_number_of_hosts(setting, hosts, split):
    listener = Listener((Chain("*", ServeHttp()),), ProxyOptions(route_tables=setting))
    routed = {HostKey("f", 80, f"h{number}.test"): VirtualHost(()) for number in range(hosts)}
    resources = render(Configuration({}, {ListenerKey("f", 80): listener}, routed, {}, {}, {}, {}))["f"]
    assert sum(key.type is ResourceType.ROUTES for key in resources) == (SHARDS if split else 1)
    assert (TABLE_HEADER.encode() in resources[ResourceType.LISTENER, "tcp-80"].body) == split

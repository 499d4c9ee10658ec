"""Large legal objects: what is shared, what is left out, and what is refused."""

import random

import pytest

from controlplane.envoy.renderer import render
from controlplane.model.routes import HostKey
from controlplane.translate import budgets
from controlplane.translate.inputs import TranslationSettings
from controlplane.translate.sizes import PER_BYTE
from controlplane.translate.translator import Translator, translate
from tests.ingress_objects import class_with_settings, ingress, secret, sha
from tests.lab import manifests as m
from tests.policy_objects import NOBODY, naming, policy, route
from tests.unit.translate import scenes
from tests.unit.translate.scenes import FLEET, NS, decoded, reasons, status, translated
from tests.unit.translate.test_incremental import finished

MANY_PORTS = [m.listener(8000 + number, name=f"l{number}") for number in range(64)]


def rules(count, matches, backends, **fields):
    return [
        {
            "matches": [{"path": {"value": f"/big/{rule}/{match}"}} for match in range(matches)],
            "backendRefs": [{"name": "svc", "port": 80, "weight": each + 1} for each in range(backends)],
            **fields,
        }
        for rule in range(count)
    ]


def hosts(count, path):
    return [route(f"r{number}", m.rule("svc", path), host=f"h{number}.test") for number in range(count)]


def rendered_size(configuration):
    return sum(len(each.body) for fleet in render(configuration).values() for each in fleet.values())


def refusal(configuration, kind, name):
    return next((d for d in status(configuration, kind, name).diagnostics if d.reason == "TooLarge"), None)


def test_a_wildcards_rules_are_not_copied_to_hosts_that_they_cannot_reach():
    configuration = translated(*hosts(400, "/"), route("big", *rules(16, 2, 2), host=None))
    assert refusal(configuration, "HTTPRoute", "big") is None
    assert scenes.route_order(configuration, "h7.test") == ["r7"]
    assert len(scenes.rules(configuration)) == 32


def test_a_wildcard_that_would_be_copied_too_often_is_refused_and_no_host_is():
    translator, big = Translator(TranslationSettings()), route("big", *rules(16, 2, 2), host=None)
    for batch, refused in (
        ([m.gateway_class(), m.gateway("gw", NS), m.service("svc", NS), big], False),
        (hosts(400, "/api"), True),
    ):
        for obj in map(decoded, batch):
            translator.update(obj.key, obj)
        finished(translator.run())
        assert bool(refusal(translator.configuration, "HTTPRoute", "big")) == refused
    assert "over the limit of 64 MiB" in refusal(translator.configuration, "HTTPRoute", "big").message
    assert scenes.route_order(translator.configuration, "h7.test") == ["r7"]


@pytest.mark.parametrize("guarded", [False, True])
def test_a_route_on_many_listeners_is_refused_before_it_is_expanded(guarded):
    big = route("big", *rules(2, 64, 16, filters=[naming("p")] * guarded))
    big["spec"]["hostnames"] = [f"h{number}.test" for number in range(16)]
    configuration = translated(big, policy("p", require=[NOBODY]), listeners=MANY_PORTS)
    assert reasons(status(configuration, "HTTPRoute", "big"))["Accepted"] == (False, "TooLarge")
    host = configuration.hosts.get(HostKey(FLEET, 8007, "h7.test"))
    served = (
        [(rule.match.path.value, rule.branches[0].action.status) for rule in host.rules[:1]] if host else []
    )
    assert served == [("/big/", 500)] * guarded
    assert rendered_size(configuration) < 4 << 20


@pytest.mark.parametrize(("paths", "closed"), [(800, "/p7"), (9000, "/")])
def test_a_refused_ingress_with_a_guard_closes_its_paths(paths, closed):
    everyday = {
        "proxy_body_size": "1m",
        "allowlist_source_range": "10.0.0.0/8",
        "x_forwarded_prefix": "/" + "x" * 4000,
    }
    big = ingress("big", "h.test", {f"/p{number}": "svc" for number in range(paths)}, **everyday)
    big["metadata"]["annotations"] |= {
        f"nginx.ingress.kubernetes.io/{name}": "/" + "y" * 4000
        for name in ("app-root", "session-cookie-path")
    }
    configuration = translated(m.ingress_class(), big)
    assert refusal(configuration, "Ingress", "big").effect == "closed"
    served = configuration.hosts["ingress/holdfast", 80, "h.test"].rules
    assert closed in {rule.match.path.value for rule in served} and all(rule.restricted for rule in served)


def test_a_full_fleet_refuses_the_newest_first_whatever_the_order_of_arrival():
    paths = {f"/p{number}": "svc" for number in range(1200)}
    tenants = [ingress(f"i{age}", f"h{age}.test", paths, age=age) for age in range(4)]
    objects = [*class_with_settings({"resources": {"limits": {"memory": "64Mi"}}}), m.service("svc", NS)]
    for arrival in (tenants, tenants[::-1]):
        configuration = translate(map(decoded, [*objects, *arrival]))
        refused = [refusal(configuration, "Ingress", f"i{age}") for age in range(4)]
        assert list(map(bool, refused)) == [True, True, False, False]
        assert "limit of 32 MiB" in refused[0].message


def test_a_huge_regex_is_refused_without_being_compiled_whole():
    big = ingress(
        "big",
        "h.test",
        {rf"~/{number}/(\pL{{1,250}}){{4}}": "svc" for number in range(100)},
        use_regex="true",
    )
    diagnostics = status(translated(m.ingress_class(), big), "Ingress", "big").diagnostics
    assert len(diagnostics) == 100 and {each.reason for each in diagnostics} == {"InvalidPath"}


LARGE_VALUES = {
    "origins": {
        "enable_cors": "true",
        "cors_allow_origin": ",".join(f"https://a{n}.test" for n in range(1000)),
    },
    "users": {"auth_type": "basic", "auth_secret": "users"},
    "ranges": {"allowlist_source_range": ",".join(f"10.{n // 250}.{n % 250}.0/24" for n in range(2000))},
}
USERS = secret("users", {"auth": "\n".join(f"user{n}:{sha(str(n))}" for n in range(5000))})


@pytest.mark.parametrize("annotations", LARGE_VALUES.values(), ids=LARGE_VALUES)
def test_a_large_value_is_rendered_once_for_all_paths(annotations):
    def size(paths, **nginx):
        web = ingress("web", "h.test", {f"/p{number}": "svc" for number in range(paths)}, **nginx)
        configuration = translated(m.ingress_class(), USERS, web, ingress("open", "h.test", {"/": "svc"}))
        assert refusal(configuration, "Ingress", "web") is None
        return rendered_size(configuration)

    value = size(1, **annotations) - size(1)
    assert size(100, **annotations) - 3 * size(100) < 2 * value


@pytest.mark.parametrize(
    "annotations", [LARGE_VALUES["origins"], LARGE_VALUES["ranges"], {"auth_url": "http://svc/"}]
)
def test_a_large_value_is_rendered_once_for_all_hosts(annotations):
    def size(count, **nginx):
        webs = (ingress(f"web{number}", f"h{number}.test", {"/": "svc"}, **nginx) for number in range(count))
        return rendered_size(translated(m.ingress_class(), *webs))

    value = size(1, **annotations) - size(1)
    assert size(50, **annotations) - 3 * size(50) < 2 * value


def some_route(pick):
    long = "x" * pick([1, 1000, 4000])
    headers = {"set": [{"name": f"x-a-b-c-{n}", "value": long} for n in range(pick([1, 16]))]}
    filters = [
        {"type": "RequestHeaderModifier", "requestHeaderModifier": headers},
        {"type": "CORS", "cors": {"allowOrigins": [f"https://*.o{n}.test" for n in range(64)]}},
        naming("p"),
    ]
    kind = pick(["HTTPRoute", "HTTPRoute", "GRPCRoute", "TLSRoute"])
    spec = rules(pick([1, 8]), pick([1, 8]), pick([1, 16]), filters=pick([[], filters[:1], filters[1:]]))
    for rule in spec:
        rule |= pick([{}, {"timeouts": {"request": "1s"}, "retry": {}}, {"sessionPersistence": {}}])
        if kind == "GRPCRoute":
            rule["matches"] = [
                {"method": {"type": "RegularExpression", "service": f"s{n}[a-z]{{1,90}}"}} for n in range(8)
            ]
    hostnames = pick([[], [f"h{n}.test" for n in range(16)]])
    return scenes.route_of_kind(kind, "big", hostnames=hostnames, rules=spec)


def some_ingress(pick):
    choices = [
        *LARGE_VALUES.values(),
        {"auth_url": "http://svc/", "proxy_body_size": "1m"},
        {"use_regex": "true"},
    ]
    big = ingress(
        "big",
        "h.test",
        {f"/p{n}/{'x' * pick([1, 80])}": "svc" for n in range(pick([1, 30]))},
        **pick(choices),
    )
    big["spec"]["rules"] = [
        big["spec"]["rules"][0] | {"host": f"h{n}.test"} for n in range(pick([1, 12, 400]))
    ]
    return big


@pytest.mark.parametrize("seed", range(24))
def test_whatever_is_served_of_a_large_object_fits_its_budget(seed, monkeypatch):
    """The budget is small, to keep the test quick. Envoy's heap is several times what it is sent."""
    monkeypatch.setattr(budgets, "OBJECT_BUDGET", budget := 8 << 20)
    pick = random.Random(seed).choice
    passthrough = m.listener(9443, name="tls", protocol="TLS", tls={"mode": "Passthrough"})
    listeners = [*MANY_PORTS[: pick([1, 4, 63])], passthrough]
    others = [
        m.ingress_class(),
        USERS,
        policy("p", require=[NOBODY], maxBodySize=1),
        *hosts(pick([0, 3]), "/api"),
    ]
    before = rendered_size(translated(*others, listeners=listeners))
    big = pick([some_route, some_route, some_ingress])(pick)
    assert rendered_size(translated(*others, big, listeners=listeners)) - before <= budget // (PER_BYTE // 2)

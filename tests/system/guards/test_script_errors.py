"""Envoy lets a request through when a Lua script raises. These scripts get settings that make them raise."""

import pytest
from envoy_data_plane.envoy.extensions.filters.http.lua import v3 as lua

from controlplane.envoy.definitions import stub_and_definition
from controlplane.envoy.lua import lua_filter
from controlplane.policies.source import SourceRanges
from tests.system.guards.edge import password

TYPE = "type.googleapis.com/envoy.extensions.filters."


@pytest.mark.parametrize(
    ("script", "modules"),
    [
        ("claims", ()),
        ("unlisted_twins", ()),
        ("rate_limit", ("buckets",)),
        ("concurrency_limit", ()),
        ("basic_auth", ("password_hashes",)),
        ("external_auth", ("templates",)),
        ("certificate_redirect", ("templates",)),
    ],
)
def test_a_script_that_fails_refuses_the_request(lab, script, modules):
    packed = lua_filter("controlplane.policies", script, {}, modules=("fail_closed", *modules)).typed_config
    config = {
        "@type": TYPE + "http.lua.v3.Lua",
        "default_source_code": {
            "inline_string": lua.Lua.parse(packed.value).default_source_code.inline_string
        },
        "filter_context": {
            "settings": {"name": "x", "location": "no list"},
            f"users-{sum(b'ann') % 31}": f" {b'ann'.hex()}:no-hash",
        },
    }
    envoy = envoy_with(lab, config)
    headers = password("ann", "x") | {"a_b": "c"}
    assert [envoy.get(headers=headers).status for _ in range(2)] == [500, 500]


@pytest.mark.parametrize(
    ("large", "status"),
    [
        (lua_filter("controlplane.policies", "cors", {}), 500),
        (SourceRanges(deny=tuple(f"172.16.{n}.0/24" for n in range(99))).render().filters[0], 403),
    ],
    ids=["script", "rbac"],
)
def test_a_stub_whose_definition_is_missing_refuses_the_request(lab, large, status):
    stub, definition = stub_and_definition("guard", large.typed_config)
    assert definition
    assert envoy_with(lab, stub.to_dict()).get().status == status


def envoy_with(lab, config):
    """Answers 200 to what the one filter lets through."""
    routes = [{"match": {"prefix": "/"}, "direct_response": {"status": 200}}]
    manager = {
        "@type": TYPE + "network.http_connection_manager.v3.HttpConnectionManager",
        "stat_prefix": "test",
        "route_config": {"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": routes}]},
        "http_filters": [
            {"name": "script", "typed_config": config},
            {"name": "router", "typed_config": {"@type": TYPE + "http.router.v3.Router"}},
        ],
    }
    listener = {
        "address": {"socket_address": {"address": "0.0.0.0", "port_value": 80}},
        "filter_chains": [{"filters": [{"name": "http", "typed_config": manager}]}],
    }
    return lab.envoy(bootstrap={"static_resources": {"listeners": [listener]}})

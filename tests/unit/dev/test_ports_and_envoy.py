import pytest

from controlplane.dev import envoys, ports
from controlplane.errors import UserError
from controlplane.model.listeners import ListenerKey
from controlplane.xds.resource import Resource, ResourceKey, ResourceType

LISTENER = Resource.of(b"")


def listeners(*names):
    return {ResourceKey(ResourceType.LISTENER, name): LISTENER for name in names}


def test_a_privileged_port_moves_to_one_that_no_other_listener_wants(monkeypatch):
    monkeypatch.setattr(ports, "why_unusable", lambda port, udp: "needs root" if port < 1024 else None)
    table = ports.Ports()
    table.rebind({"a": listeners("tcp-80", "tcp-443"), "b": listeners("tcp-8080", "udp-8080")})
    assert table.moved() == {ListenerKey("a", 80): 8081, ListenerKey("a", 443): 8443}
    assert table.reasons[ListenerKey("a", 80)] == "port 80 needs root"


def test_a_listener_keeps_its_port_and_a_renamed_gateway_inherits_it(monkeypatch):
    monkeypatch.setattr(ports, "why_unusable", lambda port, udp: None)
    table = ports.Ports()
    table.rebind({"old": listeners("tcp-8080")})
    monkeypatch.setattr(ports, "why_unusable", lambda port, udp: "is in use" if port == 8080 else None)
    table.rebind({"old": listeners("tcp-8080")})
    table.rebind({"old": None, "new": listeners("tcp-8080")})
    assert table.bound == {ListenerKey("new", 8080): 8080}


def test_without_an_envoy_on_path_the_extras_is_used_and_without_that_one_line_says_so(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert envoys.find_envoy().parent.name == "_bin"
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(UserError, match="put `envoy` on PATH, or install Holdfast with its `envoy` extra"):
        envoys.find_envoy()

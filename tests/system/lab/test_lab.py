"""The lab's faults are real: other tests prove nothing if these do nothing."""

import errno
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab import HOST, ApiError, Authority, Connection, Host, eventually, fetch
from tests.lab import manifests as m
from tests.lab.api import ApiClient


@pytest.fixture
def relay(lab, cluster):
    return lab.relay(cluster)


@pytest.fixture
def client(cluster, relay):
    client = ApiClient(HOST, relay.port, cluster.authority.pem, cluster.token("holdfast"))
    client.path("Service")
    yield client
    client.disconnect()


def test_the_network_has_only_the_lab_s_own_links_and_no_default_route():
    assert all(name.startswith(("lo", "lab", "host")) for _, name in socket.if_nameindex())
    routes = Path("/proc/thread-self/net/route").read_text().splitlines()[1:]
    assert all(route.split()[1] != "00000000" for route in routes)


@pytest.mark.parametrize("ipv6", [False, True])
def test_a_host_reaches_a_backend_from_its_own_address(lab, ipv6):
    authority = Authority()
    backend = lab.backend("one", ipv6=ipv6, tls=authority.issue("a.example"))
    host = lab.own(Host())
    with host.entered():
        seen = fetch(backend.address, 8080, "/a//b", host="a.example", tls=True, ca=authority).json()
    assert (seen["path"], seen["sni"]) == ("/a//b", "a.example")
    assert seen["client"] == (host.address_v6 if ipv6 else host.address)


def test_traffic_records_a_dead_backend(lab):
    backend = lab.backend("one")
    with lab.traffic(backend.address, port=8080) as traffic:
        traffic.wait_for(4)
        traffic.assert_clean()
        backend.stop()
        traffic.wait_for(3)
    assert len(traffic.failures) >= 2


def test_a_half_open_balancer_swallows_old_connections_and_serves_new_ones(lab):
    balancer = lab.balancer(f"{HOST}:1", f"{lab.backend('one').address}:8080")
    old = lab.own(Connection(HOST, balancer.port))
    assert old.request().backend == "one"
    balancer.half_open()
    old.socket.settimeout(0.3)
    with pytest.raises(TimeoutError):
        old.request()
    assert fetch(HOST, balancer.port).backend == "one"


def test_the_relay_refuses_and_answers_until_healed(relay, client, namespace):
    with relay.refuse(), pytest.raises(OSError) as refused:
        fetch(HOST, relay.port)
    assert refused.value.errno == errno.ECONNREFUSED
    relay.answer(429, method="GET", path="/services", times=1)
    assert client.list("Secret", namespace) == []
    with pytest.raises(ApiError, match="429"):
        client.list("Service", namespace)
    assert client.list("Service", namespace) == []
    assert [request.status for request in relay.requests[-3:]] == [200, 429, 200]


def test_a_one_sided_cut_delivers_the_write_and_loses_its_answer(cluster, relay, client, namespace):
    client.timeout = 0.5
    with relay.silence("responses"), pytest.raises(TimeoutError):
        client.apply(m.service("svc", namespace))
    eventually(lambda: cluster.get("Service", "svc", namespace))


def test_silence_hits_an_open_watch(cluster, relay, client, namespace):
    version = cluster.apply(m.service("first", namespace))["metadata"]["resourceVersion"]
    connection, events = client.open_watch("Service", version)
    relay.silence(path="watch=").heal()
    cluster.apply(m.service("second", namespace))
    connection.sock.settimeout(0.5)
    with pytest.raises(TimeoutError):
        next(events)
    connection.close()


def test_children_die_with_a_killed_parent(pytestconfig):
    script = (
        "import os, tests.lab as lab; lab.isolate(); "
        "print(lab.Lab().spawn('sleeper', ['sleep', '60']).pid, flush=True); os.kill(os.getpid(), 9)"
    )
    parent = subprocess.run([sys.executable, "-c", script], cwd=pytestconfig.rootpath, stdout=subprocess.PIPE)
    command = Path(f"/proc/{int(parent.stdout)}/cmdline")
    eventually(lambda: not command.exists() or not command.read_bytes())

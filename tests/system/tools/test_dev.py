"""`holdfast dev`, with real Envoys on loopback."""

import os
import signal
import socket
from pathlib import Path

import pytest

from controlplane.dev import EXAMPLE
from tests.lab import eventually, fetch, free_port, program
from tests.lab import manifests as m
from tests.system.tools.commands import answers, follow_curl_line, holdfast, printed, save

CURL = r"curl .*"


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def refuses(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def echo(name):
    endpoints, service = m.backed_service(name, "default", "127.0.0.1")
    endpoints["metadata"]["labels"]["holdfast.dev/echo"] = "true"
    endpoints["ports"][0]["port"] = free_port()
    return [endpoints, service]


def test_a_broken_edit_is_reported_by_every_tool_and_mended_without_a_restart(lab):
    port = free_port()
    clean = EXAMPLE.read_text().replace("8080", str(port))
    file = save(lab.folder("manifests") / "web.yaml", clean)
    dev = lab.spawn("dev", [program("holdfast"), "dev", file.parent])
    [line] = printed(dev, CURL)
    assert follow_curl_line(line).json()["headers"]["x-greeting"] == "Hello from Holdfast"
    [page] = printed(dev, r"http://127.0.0.1:(\d+)/debug/")
    assert "<title>Holdfast</title>" in fetch("127.0.0.1", int(page), "/debug/").text

    save(file, clean.replace("  name: hello", "\tname: hello"))
    printed(dev, r"web.yaml:23: unreadable: a tab is used for indentation")
    assert follow_curl_line(line).status == 200

    save(file, clean.replace("- name: echo", "- name: ecko"))
    answers(port, "/hello", 500)
    cause = "web.yaml:36: closed: HTTPRoute default/hello: Service default/ecko does not exist"
    printed(dev, cause)
    for command in (["status"], ["explain", f"127.0.0.1:{port}/hello"], ["check", file]):
        assert cause in holdfast(*command).stdout

    save(file, clean.replace("value: /hello}", "value: /bye}"))
    assert answers(port, "/bye").json()["service"] == "echo"
    printed(dev, "Reloaded: no findings")
    [envoy] = children(dev.pid)
    dev.signal(signal.SIGINT)
    assert dev.wait() == 0
    assert not Path(f"/proc/{envoy}").exists()
    assert "Traceback" not in dev.log
    assert "\x1b" not in dev.log


@pytest.fixture(scope="module")
def crowded(module_lab):
    """No classes, two Gateways that want one port, a third whose port is busy, and an `envoy` on PATH."""
    shared, busy = free_port() + 5000, free_port() + 6000
    module_lab.own(socket.create_server(("127.0.0.1", busy), reuse_port=True))
    objects = [m.ingress("shop", "default", "shop.example", "shop", ingress_class="nginx"), *echo("shop")]
    for name, port in (("a", shared), ("b", shared), ("c", busy)):
        objects += [m.gateway(name, "default", [m.listener(port)]), *echo(name)]
        objects += [m.http_route(name, "default", name, [f"{name}.example"], name)]
    folder = module_lab.folder("crowded")
    (folder / "envoy").write_text(f'#!/bin/sh\ntouch "$0.ran"\nexec {program("envoy")} "$@"\n')
    (folder / "envoy").chmod(0o755)
    address = f"127.0.0.1:{free_port()}"
    argv = [program("holdfast"), "dev", save(folder / "all.yaml", objects), "--http-address", address]
    dev = module_lab.spawn("dev", argv, {"PATH": f"{folder}:{os.environ['PATH']}"})
    dev.lines, dev.address, dev.folder = printed(dev, CURL, 4), address, folder
    dev.shared, dev.busy = shared, busy
    return dev


def test_every_fleet_gets_a_port_and_a_curl_line_that_reaches_its_own_backend(crowded):
    assert sorted(follow_curl_line(line).json()["service"] for line in crowded.lines) == [
        "a",
        "b",
        "c",
        "shop",
    ]
    assert f"since port {crowded.shared} is taken by gateway/default/a" in crowded.log
    assert f"since port {crowded.busy} is in use" in crowded.log
    assert "IngressClass nginx was not given, and is assumed to be Holdfast's" in crowded.log


def test_explain_knows_the_port_that_a_listener_was_moved_to(crowded):
    explained = holdfast("explain", f"c.example:{crowded.busy + 1}", "--http-address", crowded.address)
    assert "forward to Service default/c port 80" in explained.stdout


def test_an_envoy_on_path_is_preferred(crowded):
    assert (crowded.folder / "envoy.ran").exists()


def test_an_envoy_that_dies_is_replaced_and_none_outlives_a_killed_dev(crowded):
    os.kill(children(crowded.pid)[0], signal.SIGKILL)
    printed(crowded, "was killed by signal 9; starting it again")
    eventually(lambda: all(follow_curl_line(line).status == 200 for line in crowded.lines))
    crowded.signal(signal.SIGKILL)
    ports = printed(crowded, r"listens on 127.0.0.1:(\d+)")
    eventually(lambda: all(refuses(int(port)) for port in ports))

"""What a route's `retry` adds to the default. It needs the experimental CRDs, or files."""

import contextlib
import json
import socket
import threading

import pytest

from tests.lab import HOST, eventually
from tests.lab import manifests as m

NS = "shop"


class Hangups:
    """A backend that reads each request and then closes the connection."""

    def __init__(self):
        self.requests = 0
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                with self._listener.accept()[0] as connection:
                    connection.recv(65536)
                    self.requests += 1

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


@pytest.fixture(scope="module")
def scene(module_lab):
    web, hangups = module_lab.backend("web"), module_lab.own(Hangups())
    retry = {"attempts": 2, "codes": [503], "backoff": "5ms"}
    rules = [
        m.rule("web", "/plain", timeouts={"backendRequest": "1s"}),
        m.rule("web", "/retried", retry=retry, timeouts={"backendRequest": "1s"}),
        m.rule("hangups", "/hangups/plain"),
        m.rule("hangups", "/hangups/retried", retry=retry),
    ]
    items = [
        m.gateway_class(),
        m.gateway("gw", NS),
        m.http_route("r", NS, rules=rules),
        *m.backed_service("web", NS, web),
        m.service("hangups", NS),
        m.endpoint_slice("hangups", NS, [HOST], port=hangups.port),
    ]
    manifests = module_lab.directory / "retries.json"
    manifests.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    envoy = module_lab.envoy(module_lab.replica(None, "--from", manifests), gateway=f"{NS}/gw")
    eventually(lambda: envoy.get("/plain").status == 200)
    return envoy, web, hangups


@pytest.mark.parametrize(
    ("path", "status", "attempts"),
    [
        ("/plain?status=503", 503, 1),
        ("/retried?status=503", 503, 3),
        ("/retried?status=500", 500, 1),
        ("/plain?delay=9", 504, 1),
        ("/retried?delay=9", 504, 3),
    ],
)
def test_listed_codes_and_backend_timeouts_are_retried_only_on_request(scene, path, status, attempts):
    envoy, web, _ = scene
    assert envoy.get(path).status == status
    assert sum(request["path"] == path for request in web.requests) == attempts


@pytest.mark.parametrize(("path", "attempts"), [("/hangups/plain", 1), ("/hangups/retried", 3)])
def test_a_request_that_a_backend_may_have_processed_is_retried_only_on_request(scene, path, attempts):
    envoy, _, hangups = scene
    before = hangups.requests
    assert envoy.get(path, method="POST", body="order").status == 503
    assert hangups.requests - before == attempts

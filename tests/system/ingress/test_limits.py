"""Body sizes, rate limits and tuning."""

import contextlib
import http.client
import re
import time
from pathlib import Path

from tests.ingress_objects import annotated, ingress
from tests.lab import Connection, eventually
from tests.lab import manifests as m

MEGABYTE = 1 << 20


def test_a_body_past_the_limit_gets_413_declared_or_not(edge):
    edge.serve(
        ingress("small", "h.test", proxy_body_size="8k"), ingress("any", "g.test", proxy_body_size="0")
    )

    def post(host, body):
        return edge.get(host=host, method="POST", body=body).status

    assert [post("h.test", b"x" * size) for size in (8192, 8193)] == [200, 413]
    assert [post("h.test", iter([b"x" * 4096, b"x" * size])) for size in (4096, 4097)] == [200, 413]
    assert post("g.test", b"x" * 3 * MEGABYTE) == 200
    assert [seen["body_length"] for seen in edge.backends["a"].requests] == [8192, 8192, 3 * MEGABYTE]


def test_a_declared_size_past_the_limit_is_refused_before_the_upload(edge):
    edge.serve(ingress("small", "h.test", proxy_body_size="1m"))
    with contextlib.closing(Connection(edge.address, 80)) as connection:
        connection.socket.sendall(b"PUT / HTTP/1.1\r\nHost: h.test\r\nContent-Length: 5000000000\r\n\r\n")
        response = http.client.HTTPResponse(connection.socket)
        response.begin()
        assert response.status == 413


def resident_bytes(process):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024


def test_a_registry_with_no_class_streams_a_gigabyte_in_flat_memory(edge):
    tuning = {"proxy_read_timeout": 600, "proxy_send_timeout": 600, "proxy_request_buffering": "off"}
    edge.serve(
        ingress("registry", "registry.test", cls=None, proxy_body_size="5g", auth_url="http://b/", **tuning),
        ingress_class=annotated(m.ingress_class(), {"ingressclass.kubernetes.io/is-default-class": "true"}),
    )
    samples = [resident_bytes(edge.envoy)]

    def layer():
        block = b"x" * MEGABYTE
        for _ in range(1024):
            yield block
            samples.append(resident_bytes(edge.envoy))

    response = edge.get("/v2/a%2Fb/blobs/uploads/1", host="registry.test", method="PATCH", body=layer())
    assert response.json()["body_length"] == 1024 * MEGABYTE
    assert max(samples) - samples[0] < 16 * MEGABYTE


def test_rate_limits_allow_a_burst_of_five_and_then_answer_503(edge):
    edge.serve(
        ingress("minute", "h.test", limit_rpm=2),
        ingress("second", "g.test", limit_rps=2, limit_burst_multiplier=1),
        ingress("exempt", "f.test", limit_rpm=1, limit_whitelist=edge.client_address),
        ingress("not-exempt", "e.test", limit_rpm=1, limit_whitelist="192.0.2.0/24"),
    )

    def statuses(host, count):
        return [edge.get(host=host, headers={"x-forwarded-for": f"192.0.2.{n}"}).status for n in range(count)]

    assert statuses("h.test", 13) == [200] * 11 + [503] * 2
    assert statuses("f.test", 8) == [200] * 8
    assert statuses("e.test", 8) == [200] * 6 + [503] * 2
    start = time.monotonic()
    admitted = statuses("g.test", 30).count(200)
    assert 3 <= admitted <= 3 + 2 * (time.monotonic() - start)
    eventually(lambda: edge.get(host="g.test").status == 200)


def test_each_client_address_has_its_own_rate(edge):
    edge.serve(ingress("web", "h.test", limit_rpm=1, limit_burst_multiplier=1))

    def status(source):
        with contextlib.closing(
            http.client.HTTPConnection(edge.address, source_address=(source, 0))
        ) as client:
            client.request("GET", "/", headers={"Host": "h.test"})
            return client.getresponse().status

    first, second = (edge.backends[name].address for name in "ab")
    assert [status(first), status(first), status(first), status(second)] == [200, 200, 503, 200]


def test_tuning_is_accepted_silently_and_other_annotations_are_reported(edge):
    edge.serve(
        ingress(
            "tuned",
            "h.test",
            proxy_buffer_size="16k",
            proxy_buffering="on",
            proxy_request_buffering="off",
            client_body_buffer_size="1m",
        ),
        ingress("odd", "g.test", custom_http_errors="404", proxy_body_size="lots"),
    )
    edge.expect("h.test", {"/": "a"})
    edge.expect("g.test", {"/": "a"})
    assert edge.notices("tuned") == []
    assert edge.notices("odd") == [("ignored", "AnnotationIgnored")] * 2

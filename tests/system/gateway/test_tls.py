"""Certificates by SNI, their rotation, and what a bad one costs."""

import base64
import socket
import ssl

import pytest

from tests.lab import Connection, eventually
from tests.lab import manifests as m


@pytest.fixture(scope="module")
def edge(open_edge):
    named = (m.listener(hostname=f"{name}.shop.test", secret=name, name=name) for name in ("own", "bad"))
    opened = open_edge(m.listener(), m.listener(hostname="*.shop.test", secret="wildcard"), *named)
    opened.apply(opened.secret("own", "own.shop.test"))
    opened.backend("web")
    opened.route(m.rule("web"), host="*.shop.test")
    eventually(lambda: names_in(opened.envoy.get(host="own.shop.test", tls=True)) == "own.shop.test")
    return opened


def names_in(response):
    return response.certificate.subject.rfc4514_string().removeprefix("CN=")


def test_sni_picks_the_certificate_and_a_host_of_another_listener_is_misdirected(edge):
    def answer(host, sni):
        response = edge.envoy.get(host=host, sni=sni, tls=True, ca=edge.ca)
        return names_in(response), response.status

    assert answer("own.shop.test", "own.shop.test") == ("own.shop.test", 200)
    assert answer("a.shop.test", "b.shop.test") == ("*.shop.test", 200)
    assert answer("own.shop.test", "b.shop.test") == ("*.shop.test", 421)
    assert answer("a.shop.test", "own.shop.test") == ("own.shop.test", 421)
    assert answer("a.test", "own.shop.test") == ("own.shop.test", 404)


def test_tls_below_1_2_is_refused(edge):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_ciphers("ALL:@SECLEVEL=0")
    with pytest.warns(DeprecationWarning):
        context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_1
    with (
        socket.create_connection((edge.envoy.address, 443), 10) as connection,
        pytest.raises(ssl.SSLError, match="ALERT_PROTOCOL_VERSION"),
    ):
        context.wrap_socket(connection, server_hostname="own.shop.test")


def test_a_rotated_certificate_is_served_and_open_connections_stay(edge):
    connection = Connection(edge.envoy.address, 443, host="own.shop.test", tls=True, ca=edge.ca)
    before = connection.request().certificate
    modified = edge.envoy.stat("listener_manager.listener_modified")
    edge.apply(edge.secret("own", "own.shop.test"))
    eventually(lambda: edge.envoy.get(host="own.shop.test", tls=True, ca=edge.ca).certificate != before)
    assert connection.request().status == 200 and connection.open
    assert edge.envoy.stat("listener_manager.listener_modified") == modified
    connection.close()


@pytest.mark.parametrize("fault", ["wrong", "short", "damaged"])
def test_a_bad_key_fails_its_listener_alone_even_on_a_new_proxy(edge, fault):
    certificate = edge.ca.issue("bad.shop.test", rsa_bits=1024 if fault == "short" else None)
    key = {
        "wrong": edge.ca.issue("x").key_pem,
        "short": certificate.key_pem,
        "damaged": certificate.key_pem[:99],
    }
    secret = m.tls_secret("bad", edge.namespace, certificate)
    secret["data"]["tls.key"] = base64.b64encode(key[fault].encode()).decode()
    edge.apply(secret)

    def messages():
        listeners = edge.read("Gateway", "gw")["status"]["listeners"]
        conditions = {each["name"]: m.condition(each, "ResolvedRefs") for each in listeners}
        return {name: each["message"] for name, each in conditions.items() if each["status"] == "False"}

    cause = {"wrong": "does not match", "short": "1024-bit", "damaged": "not a PEM private key"}[fault]
    eventually(lambda: cause in messages()["bad"])
    assert list(messages()) == ["bad"]
    fresh = edge.lab.envoy(edge.replica, gateway=f"{edge.namespace}/gw")
    statuses = [
        fresh.get(host=f"{name}.shop.test", tls=True, ca=edge.ca).status for name in ("own", "a", "bad")
    ]
    assert statuses == [200, 200, 404]
    assert fresh.stat("update_rejected") == 0
    assert key[fault].splitlines()[1] not in edge.replica.log
    fresh.kill()

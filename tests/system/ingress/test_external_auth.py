"""auth-url. The lab's backends answer with the status and headers that the URL's query asks for."""

import http.server
import socket
import threading

import pytest

from tests.ingress_objects import NAMESPACE, backend, ingress
from tests.lab import HOST, Authority, eventually
from tests.lab import manifests as m

SERVICE = f"http://b.{NAMESPACE}.svc.cluster.local"


class SignInService(http.server.BaseHTTPRequestHandler):
    """Answers as oauth2-proxy does: 202 with the user for a good cookie, and 401 otherwise."""

    def do_GET(self):
        known = self.headers.get("cookie") == "session=good"
        self.send_response((202 if known else 401) if self.path == "/oauth2/auth" else 200)
        if known:
            self.send_header("x-auth-request-user", "ann")
            self.send_header("set-cookie", "session=renewed")
            self.send_header("set-cookie", "second=2")
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def sign_in_port():
    with http.server.ThreadingHTTPServer((HOST, 0), SignInService) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        yield server.server_port
        server.shutdown()
        thread.join()


def test_a_dashboard_behind_a_sign_in_service_on_the_same_host(edge, sign_in_port):
    edge.serve(
        m.service("oauth2", NAMESPACE),
        m.endpoint_slice("oauth2", NAMESPACE, [HOST], port=sign_in_port),
        edge.certificate("cert", "h.test"),
        ingress("oauth2", "h.test", {"/oauth2": "oauth2"}, tls="cert"),
        ingress(
            "dashboard",
            "h.test",
            auth_url="https://$host/oauth2/auth",
            auth_signin="https://$host/oauth2/start?rd=$escaped_request_uri",
            auth_response_headers="X-Auth-Request-User, X-Auth-Request-Email",
        ),
    )
    secure = {"host": "h.test", "tls": True, "ca": edge.ca}
    stranger = edge.get("/d/1?a=b&c=%20", **secure)
    assert stranger.status == 302
    assert stranger.headers["location"] == "https://h.test/oauth2/start?rd=%2Fd%2F1%3Fa%3Db%26c%3D%2520"
    assert edge.get("/oauth2/start", **secure).status == 200
    assert edge.get("/oauth2/..%2Fd", **secure).status == 400
    assert not edge.backends["a"].requests
    forged = {"x-auth-request-user": "root", "x-auth-request-email": "root@h.test"}
    user = edge.get("/d", method="POST", body=b"form", headers={"cookie": "session=good"} | forged, **secure)
    assert user.json()["body"] == "form"
    assert user.json()["headers"]["x-auth-request-user"] == "ann"
    assert "x-auth-request-email" not in user.json()["headers"]
    assert [value for name, value in user.all_headers if name == "set-cookie"] == [
        "session=renewed",
        "second=2",
    ]


def test_the_question_is_a_bodyless_request_to_the_fixed_url(edge):
    edge.serve(
        ingress("get", "h.test", auth_url=f"{SERVICE}/check?h=$host&p=100%25"),
        ingress("post", "g.test", auth_url=f"http://{edge.backends['b'].address}:8080", auth_method="POST"),
    )
    forged = dict.fromkeys(("x-original-url", "x-original-method", "x-forwarded-host", "x-real-ip"), "forged")
    edge.get("/x?y=1", host="h.test:80", method="PUT", body=b"data", headers={"authorization": "t"} | forged)
    edge.get(host="g.test")
    first, second = edge.backends["b"].requests
    assert (first["method"], first["path"], first["body"]) == ("GET", "/check?h=h.test&p=100%25", "")
    assert first["host"] == SERVICE.removeprefix("http://")
    expected = ["http://h.test:80/x?y=1", "PUT", "h.test:80", edge.client_address, "t"]
    assert [first["headers"][name] for name in (*forged, "authorization")] == expected
    assert not [name for name in first["headers"] if name.startswith("x-holdfast")]
    assert (second["method"], second["path"]) == ("POST", "/")


def test_only_2xx_allows(edge, lab):
    dead = lab.backend("dead")
    dead.stop()
    statuses = {200: "a", 204: "a", 302: 500, 401: 401, 403: 403, 404: 500, 503: 500}
    challenge = "header=www-authenticate:Bearer"
    edge.serve(
        *(
            ingress(f"s{s}", "h.test", {f"/{s}": "a"}, auth_url=f"{SERVICE}?status={s}&{challenge}")
            for s in statuses
        ),
        *m.backed_service("dead", NAMESPACE, dead),
        m.service("empty", NAMESPACE),
        ingress("dead", "h.test", {"/dead": "a"}, auth_url="http://dead/"),
        ingress("empty", "h.test", {"/empty": "a"}, auth_url="http://empty/"),
    )
    edge.expect("h.test", {f"/{s}": answer for s, answer in statuses.items()} | {"/dead": 500, "/empty": 500})
    assert len(edge.backends["a"].requests) == 2
    refused = edge.get("/401", host="h.test")
    assert (refused.headers["www-authenticate"], refused.body) == ("Bearer", b"")


def test_the_sign_in_url_gets_rd_and_stays_text(edge):
    denying = f"{SERVICE}?status=401"
    edge.serve(
        ingress("rd", "h.test", auth_url=denying, auth_signin="https://login.test/in?x=%REQ(a)%]]'"),
        ingress("named", "g.test", auth_url=denying, auth_signin="/in", auth_signin_redirect_param="back"),
    )
    location = edge.get("/a?b", host="h.test").headers["location"]
    assert location == "https://login.test/in?x=%REQ(a)%]]'&rd=http://h.test%2Fa%3Fb"
    assert edge.get(host="g.test").headers["location"] == "/in?back=http://g.test%2F"


def test_an_https_service_gets_its_name_in_sni(edge, lab):
    service = lab.backend("auth", tls=Authority().issue("any"))
    edge.serve(
        *m.backed_service("auth", NAMESPACE, service, port=443),
        ingress("web", "h.test", auth_url=f"https://auth.{NAMESPACE}.svc/"),
    )
    edge.expect("h.test", {"/": "a"})
    assert service.requests[0]["sni"] == f"auth.{NAMESPACE}.svc"


def alias(name, target, port=80):
    spec = {"type": "ExternalName", "externalName": target, "ports": [{"port": port}]}
    return m.manifest("v1", "Service", name, NAMESPACE, spec=spec)


def test_a_sign_in_service_may_be_reached_through_an_external_name(edge):
    edge.serve(
        alias("oauth2", f"b.{NAMESPACE}.svc.cluster.local"),
        ingress("oauth2", "h.test", {"~/oauth2/(.*)": "oauth2"}, rewrite_target="/$1"),
        ingress("web", "h.test", auth_url="http://$host/oauth2/auth?x=1"),
        ingress("own-guard", "g.test", auth_url="http://$host/oauth2/auth"),
    )
    edge.expect("h.test", {"/": "a"})
    assert [(seen["host"], seen["path"]) for seen in edge.backends["b"].requests] == [("h.test", "/auth?x=1")]
    edge.expect("g.test", {"/": 503})


def test_no_name_leads_to_the_proxys_own_host(edge):
    """The listener is this test's own, on the loopback of the proxy's private network."""
    with edge.envoy.entered():
        local = socket.create_server(("127.0.0.1", 0))
    with local:
        port = local.getsockname()[1]
        # With a leading zero an address passes for a name, which Envoy's resolver reads with no DNS server.
        disguised = "127.0.0.01"
        hosts = {
            "v4": "127.0.0.1",
            "name": "localhost",
            "zero": "0.0.0.0",
            "mapped": "[::ffff:127.0.0.1]",
            "host": "$host",
        }
        closed = dict.fromkeys((f"/{name}" for name in hosts), 503)
        hosts |= {"resolved": disguised, "alias": "alias"}
        edge.serve(
            *(ingress(k, "h.test", {f"/{k}": "a"}, auth_url=f"http://{v}:{port}/") for k, v in hosts.items()),
            alias("alias", disguised, port),
            ingress(
                "control", "h.test", {"/control": "a"}, auth_url=f"http://0{edge.backends['b'].address}:8080"
            ),
            ingress("backend", "h.test", {"/backend": backend("alias", port)}),
        )
        edge.expect("h.test", closed | {"/resolved": 500, "/alias": 500, "/control": "a"})
        eventually(lambda: edge.get("/backend", host="h.test").status == 403)
        local.setblocking(False)
        with pytest.raises(BlockingIOError):
            local.accept()


def test_hosts_share_one_definition_and_paths_with_other_guards_ignore_it(edge):
    paths = {f"/app{number}": "a" for number in range(5)}
    signed = {"auth_url": f"{SERVICE}/?header=x-user:ann", "auth_response_headers": "X-User"}
    edge.serve(
        ingress("one", "one.test", paths, **signed),
        ingress("two", "two.test", paths, **signed),
        ingress("office", "one.test", {"/office": "a"}, allowlist_source_range="0.0.0.0/0"),
        ingress("closed", "three.test", paths, auth_url=f"{SERVICE}/?status=401"),
    )

    def user(host, path):
        seen = edge.get(path, host=host, headers={"X_User": "own"}).json()["headers"]
        return seen.get("x-user"), seen.get("x_user")

    assert user("one.test", "/app1") == user("two.test", "/app2") == ("ann", None)
    assert user("one.test", "/office") == (None, "own")
    assert edge.get("/app1", host="three.test").status == 401

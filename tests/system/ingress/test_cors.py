from tests.ingress_objects import ingress


def cors_headers(response):
    prefix = "access-control-"
    return {name.removeprefix(prefix): v for name, v in response.headers.items() if name.startswith(prefix)}


def preflight(edge, origin):
    asking = {"origin": origin, "access-control-request-method": "PUT"}
    return edge.get(host="h.test", method="OPTIONS", headers=asking)


def test_by_default_every_origin_gets_a_literal_star(edge):
    edge.serve(ingress("web", "h.test", enable_cors="true"))
    answer = preflight(edge, "https://any.test")
    assert (answer.status, answer.backend) == (204, None)
    assert cors_headers(answer) == {
        "allow-origin": "*",
        "allow-credentials": "true",
        "allow-methods": "GET, PUT, POST, DELETE, PATCH, OPTIONS",
        "allow-headers": "DNT,Keep-Alive,User-Agent,X-Requested-With,If-Modified-Since,Cache-Control,"
        "Content-Type,Range,Authorization",
        "max-age": "1728000",
    }
    response = edge.get(host="h.test", headers={"origin": "https://any.test"})
    assert (response.backend, cors_headers(response)) == ("a", cors_headers(answer))


def test_listed_origins_are_echoed_and_no_others(edge):
    edge.serve(
        ingress(
            "web",
            "h.test",
            enable_cors="true",
            cors_allow_origin="https://a.test:8443, https://*.b.test",
            cors_allow_methods="GET, PUT",
            cors_allow_headers="X-One",
            cors_expose_headers="X-Two",
            cors_allow_credentials="false",
            cors_max_age=60,
        )
    )
    for origin in ("https://a.test:8443", "https://x.b.test"):
        answer = preflight(edge, origin)
        allowed = {"allow-origin": origin, "expose-headers": "X-Two"}
        assert answer.status == 204
        assert cors_headers(answer) == allowed | {
            "allow-methods": "GET, PUT",
            "allow-headers": "X-One",
            "max-age": "60",
        }
        assert cors_headers(edge.get(host="h.test", headers={"origin": origin})) == allowed
    for origin in ("https://a.test", "https://aXtest:8443", "https://x.y.b.test", "https://x.b.test.evil"):
        assert cors_headers(preflight(edge, origin)) == {}
        assert cors_headers(edge.get(host="h.test", headers={"origin": origin})) == {}


def test_a_preflight_needs_no_credentials_and_never_reaches_a_guarded_backend(edge):
    listed = "https://a.test"
    edge.serve(
        ingress("web", "h.test", enable_cors="true", cors_allow_origin=listed, auth_url="http://b?status=401")
    )
    assert preflight(edge, listed).status == 204
    preflight(edge, "https://other.test")
    denied = edge.get(host="h.test", headers={"origin": listed})
    assert (denied.status, cors_headers(denied)["allow-origin"]) == (401, listed)
    assert not edge.backends["a"].requests

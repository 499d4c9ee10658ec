"""Whatever an annotation or a path holds, translation does not fail and Envoy accepts the result."""

import random

from tests.ingress_objects import NAMESPACE, ingress, secret, sha, translated
from tests.lab import manifests as m

USUAL = {
    "affinity": "cookie",
    "allowlist_source_range": "10.0.0.0/8,::1",
    "app_root": "/app",
    "auth_method": "POST",
    "auth_realm": "staff",
    "auth_request_redirect": "$scheme://$host",
    "auth_response_headers": "x-user",
    "auth_signin": "https://$host/in",
    "auth_tls_match_cn": "CN=a",
    "auth_tls_verify_depth": "100",
    "auth_url": "https://auth.test/$request_uri",
    "backend_protocol": "GRPCS",
    "canary_by_cookie": "c",
    "canary_by_header": "h",
    "canary_by_header_pattern": "a+",
    "canary_by_header_value": "v",
    "canary_weight": "999999999",
    "cors_allow_headers": "*",
    "cors_allow_methods": "GET",
    "cors_allow_origin": "https://*.a.test",
    "cors_expose_headers": "x",
    "cors_max_age": "0",
    "from_to_www_redirect": "true",
    "limit_burst_multiplier": "1000",
    "limit_rpm": "1",
    "limit_rps": "1000000",
    "limit_whitelist": "::/0",
    "permanent_redirect": "https://$host$uri",
    "permanent_redirect_code": "304",
    "proxy_body_size": "999999999999g",
    "proxy_connect_timeout": "9999999999d",
    "proxy_read_timeout": "9999999999",
    "proxy_send_timeout": "1",
    "proxy_ssl_name": "a.test",
    "proxy_ssl_server_name": "on",
    "rewrite_target": "/$1$9",
    "session_cookie_domain": ".a.test",
    "session_cookie_max_age": "9999999999",
    "session_cookie_name": "c",
    "session_cookie_path": "/p",
    "upstream_vhost": "a.test:1",
    "use_regex": "true",
    "x_forwarded_prefix": "/p",
}
PIECES = [
    *"%$\\\"'()[]{}|*+?.^#/:;,=@ \t\r\n\x00\x7fé😀a0-",
    *("%REQ(x)%", "%%", "%2f", "$1", "${", "$host", "\\1", "\\Q", "\\E", "\\pL", "\\x{100}", "[^/]", "[[:a"),
    *("(?i)", "(?P<n>a)", "(?!", "{1000}", "{2,}", "]]", "http://", "..", "x" * 300, "%" * 9000, "é" * 1500),
]
NEEDED = {
    "auth_realm": {"auth_type": "basic", "auth_secret": "users"},
    "auth_tls": {"auth_tls_secret": "users"},
    "auth_": {"auth_url": "http://b/"},
    "cors_": {"enable_cors": "true"},
    "session_": {"affinity": "cookie"},
    "limit_": {"limit_rps": "1"},
    "proxy_ssl": {"backend_protocol": "HTTPS"},
    "canary_": {"canary": "true", "canary_by_header": "h"},
    "permanent_": {"permanent_redirect": "/"},
}


def damaged(chance, text):
    for _ in range(chance.choice([0, 1, 1, 2, 4])):
        at = chance.randint(0, len(text))
        text = text[:at] + chance.choice(PIECES) + text[at + chance.choice([0, 0, 1, 99]) :]
    return text


def hostile_ingresses(seed, count):
    chance = random.Random(seed)
    for number in range(count):
        annotations = {}
        for name in chance.sample(sorted(USUAL), 3):
            needed = next((extra for start, extra in NEEDED.items() if name.startswith(start)), {})
            annotations = needed | annotations | {name: damaged(chance, USUAL[name])}
        host = chance.choice([f"h{number}.test", f"*.h{number}.test"])
        paths = {"~/" + damaged(chance, chance.choice(["", "a/b", "(a|b)+/[0-9]"])): "a", "/": "b"}
        yield ingress(f"hostile-{number}", host, paths, **annotations)
        if "canary" in annotations:
            yield ingress(f"main-{number}", host, paths)


def test_hostile_annotations_and_paths_hurt_no_other_ingress(edge):
    users = secret("users", {"auth": f"ann:{sha('one')}", "ca.crt": edge.ca.pem})
    hostile = list(hostile_ingresses(seed=1, count=250))
    # This raises where the daemon would only log.
    configuration = translated([m.ingress_class(), m.service("a", NAMESPACE), users, *hostile])
    assert len(configuration.statuses) == len(hostile)
    beyond_latin1 = ingress("beyond-latin1", "g.test", {r"~/\x{100}": "a"}, use_regex="true")
    edge.serve(users, *hostile, beyond_latin1, ingress("innocent", "h.test"))
    edge.expect("h.test", {"/": "a"})

"""One replica, Gateway and Envoy for each test module. Tests keep apart by hostname."""

import itertools

import pytest

from tests.lab import Authority, eventually
from tests.lab import manifests as m

_numbers = itertools.count()


class Edge:
    def __init__(self, lab, cluster, listeners, ads="delta"):
        self.lab, self.cluster, self.ca = lab, cluster, Authority()
        self.namespace = cluster.namespace()
        self.apply(
            m.gateway_class(),
            self.secret("wildcard", "*.shop.test"),
            m.gateway("gw", self.namespace, listeners),
        )
        self.replica = lab.replica(cluster, namespace=self.namespace)
        self.envoy = lab.envoy(self.replica, gateway=f"{self.namespace}/gw", ads=ads)

    def apply(self, *manifests):
        self.cluster.apply(list(manifests))

    def secret(self, name, *hostnames):
        return m.tls_secret(name, self.namespace, self.ca.issue(*hostnames))

    def backend(self, name, **options):
        backend = self.lab.backend(name, **options)
        self.apply(*m.backed_service(name, self.namespace, backend))
        return backend

    def route(self, *rules, host=None):
        """Applies a route under a host of its own, and returns that once Envoy serves it."""
        name = f"route-{next(_numbers)}"
        host = host or f"{name}.shop.test"
        applied = {"matches": [{"path": {"type": "Exact", "value": f"/{name}"}}], "filters": [redirect()]}
        self.apply(m.http_route(name, self.namespace, hostnames=[host], rules=[*rules, applied]))
        probe = host.replace("*", "probe")
        eventually(lambda: self.envoy.get(f"/{name}", host=probe).status == 303)
        return host

    def read(self, kind, name):
        return self.cluster.get(kind, name, self.namespace)


def redirect():
    return {"type": "RequestRedirect", "requestRedirect": {"statusCode": 303}}


@pytest.fixture(scope="module")
def open_edge(module_lab, cluster):
    opened = []

    def open_one(*listeners, ads="delta"):
        opened.append(Edge(module_lab, cluster, listeners, ads))
        return opened[-1]

    yield open_one
    for edge in opened:
        cluster.empty_namespace(edge.namespace)

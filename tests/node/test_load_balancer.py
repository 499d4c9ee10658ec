"""The real node's load balancer addresses, which a client can learn before kube-proxy does."""

import socket

import pytest

from tests.lab import eventually
from tests.lab import manifests as m

pytestmark = pytest.mark.timeout(900)


def load_balancer(name, address):
    service = m.service(name, "default")
    service["spec"] |= {"type": "LoadBalancer", "loadBalancerIP": address}
    return service


def test_connection_begun_before_the_service_exists_completes(module_lab, cluster, node):
    backend = module_lab.backend("early")
    with socket.socket() as client:
        client.setblocking(False)
        client.connect_ex(("10.97.0.20", 80))
        cluster.apply(m.endpoint_slice("early", "default", [backend]))
        cluster.apply(load_balancer("early", "10.97.0.20"))

        assert eventually(client.getpeername, 40) == ("10.97.0.20", 80)


def test_service_with_no_endpoints_refuses(cluster, node):
    cluster.apply(load_balancer("empty", "10.97.0.21"))

    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("10.97.0.21", 80), timeout=40)

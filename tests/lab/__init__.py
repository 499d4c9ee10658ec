"""Real programs, faults and traffic in a private network. See docs/testing.md."""

from tests.lab import manifests
from tests.lab.api import ApiError
from tests.lab.backend import Backend
from tests.lab.balancer import Balancer
from tests.lab.certificates import Authority, Certificate
from tests.lab.client import Connection, Response, fetch
from tests.lab.cluster import Cluster
from tests.lab.lab import Lab
from tests.lab.network import HOST, Host, free_port, isolate, run_outside
from tests.lab.process import Process
from tests.lab.programs import program
from tests.lab.proxy import Envoy
from tests.lab.relay import Relay
from tests.lab.replica import PUBLISHED_ADDRESS, Replica
from tests.lab.traffic import Traffic
from tests.lab.waiting import consistently, eventually

__all__ = [
    "HOST",
    "PUBLISHED_ADDRESS",
    "ApiError",
    "Authority",
    "Backend",
    "Balancer",
    "Certificate",
    "Cluster",
    "Connection",
    "Envoy",
    "Host",
    "Lab",
    "Process",
    "Relay",
    "Replica",
    "Response",
    "Traffic",
    "consistently",
    "eventually",
    "fetch",
    "free_port",
    "isolate",
    "manifests",
    "program",
    "run_outside",
]

"""The objects under measurement. Route N sends to Service N, which has its own EndpointSlice."""

import enum
import functools
from typing import NamedTuple

from tests.lab import Authority, manifests
from tests.lab.api import Object

NAMESPACE = "bench"
BACKEND_PORT = 8080


class Target(NamedTuple):
    host: str
    path: str
    tls: bool


class Shape(enum.StrEnum):
    HOSTS = "hosts"
    """One HTTPRoute per host."""
    PATHS = "paths"
    """One HTTPRoute per path, all under one host."""
    HTTPS = "https"
    """One Ingress and one certificate per host. A Gateway could not hold more than 64 listeners."""

    @property
    def fleet(self) -> str:
        return "ingress/holdfast" if self is Shape.HTTPS else f"gateway/{NAMESPACE}/gw"

    @property
    def kind(self) -> str:
        return "Ingress" if self is Shape.HTTPS else "HTTPRoute"

    def target(self, number: int) -> Target:
        if self is Shape.PATHS:
            return Target("all.example.com", f"/{route_name(number)}", tls=False)
        return Target(f"{route_name(number)}.example.com", "/", tls=self is Shape.HTTPS)

    def parents(self) -> list[Object]:
        if self is Shape.HTTPS:
            return [manifests.ingress_class()]
        return [manifests.gateway_class(), manifests.gateway("gw", NAMESPACE)]

    def route(self, number: int) -> list[Object]:
        """The route comes last, after anything that only it needs."""
        name, service, (host, path, tls) = route_name(number), service_name(number), self.target(number)
        if tls:
            secret = manifests.tls_secret(name, NAMESPACE, authority().issue(host))
            return [secret, manifests.ingress(name, NAMESPACE, host, service, tls_secret=name)]
        return [manifests.http_route(name, NAMESPACE, hostnames=[host], service=service, path=path)]

    def everything(self, size: int) -> list[Object]:
        return self.parents() + [item for number in range(size) for item in self.addition(number)]

    def addition(self, number: int) -> list[Object]:
        return backend(number) + self.route(number)


@functools.cache
def authority() -> Authority:
    return Authority("benchmark")


def route_name(number: int) -> str:
    return f"route-{number}"


def service_name(number: int) -> str:
    return f"service-{number}"


def address(number: int) -> str:
    """The whole range is local in the lab, and one server answers on all of it."""
    return f"10.244.{16 + number // 250 % 240}.{number % 250 + 1}"


def backend(number: int) -> list[Object]:
    return manifests.backed_service(service_name(number), NAMESPACE, address(number))

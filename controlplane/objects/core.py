"""Services, EndpointSlices, Secrets, ConfigMaps and Namespaces."""

import re
from typing import ClassVar, Self

import msgspec

from controlplane.objects.meta import Fields, KubeObject, no_entries

SERVICE_NAME_LABEL = "kubernetes.io/service-name"


class Namespace(KubeObject, frozen=True):
    KIND: ClassVar[str] = "Namespace"


class ServicePort(Fields, frozen=True):
    port: int
    name: str = ""
    protocol: str = "TCP"
    app_protocol: str | None = None


class ServiceSpec(Fields, frozen=True):
    type: str = "ClusterIP"
    ports: tuple[ServicePort, ...] = ()
    external_name: str | None = None


class Service(KubeObject, frozen=True):
    KIND: ClassVar[str] = "Service"

    spec: ServiceSpec = ServiceSpec()


class EndpointConditions(Fields, frozen=True):
    ready: bool | None = None
    serving: bool | None = None
    terminating: bool | None = None


class Endpoint(Fields, frozen=True):
    addresses: tuple[str, ...]
    conditions: EndpointConditions = EndpointConditions()


class EndpointPort(Fields, frozen=True):
    name: str | None = None
    port: int | None = None
    protocol: str = "TCP"


class EndpointSlice(KubeObject, frozen=True):
    KIND: ClassVar[str] = "EndpointSlice"

    address_type: str
    # The API server writes null, not an empty list, for a Service with no Pods.
    endpoints: tuple[Endpoint, ...] | None = None
    ports: tuple[EndpointPort, ...] | None = None


_SECRET_KEYS_READ = frozenset({"tls.crt", "tls.key", "ca.crt", "ca.crl", "auth"})
# A basic-auth map has user names for keys, so its entries are known by their values.
_PASSWORD_HASH = re.compile(rb"(\{[A-Z0-9]+\}|\$[a-z0-9]+\$)\S{1,200}\s*")


class Secret(KubeObject, frozen=True):
    KIND: ClassVar[str] = "Secret"

    type: str = "Opaque"
    data: dict[str, bytes] = msgspec.field(default_factory=dict)

    def trimmed(self) -> Self:
        kept = {
            name: value
            for name, value in self.data.items()
            if name in _SECRET_KEYS_READ or _PASSWORD_HASH.fullmatch(value)
        }
        return msgspec.structs.replace(KubeObject.trimmed(self), data=kept)

    def __repr__(self) -> str:
        return f"<{self.key}>"

    def __rich_repr__(self) -> list[tuple[str, object]]:
        return [("key", str(self.key))]


class ConfigMap(KubeObject, frozen=True):
    KIND: ClassVar[str] = "ConfigMap"

    data: dict[str, str] = msgspec.field(default_factory=no_entries)

    def trimmed(self) -> Self:
        kept = {"ca.crt": self.data["ca.crt"]} if "ca.crt" in self.data else no_entries()
        return msgspec.structs.replace(KubeObject.trimmed(self), data=kept)

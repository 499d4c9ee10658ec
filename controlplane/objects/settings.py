"""ProxySettings, our own resource, which a class or a Gateway names in its parameters.

None means not set, so that a Gateway's settings can be laid over its class's field by field.
"""

from typing import Any, ClassVar, Literal

from controlplane.objects.meta import Fields, KubeObject

SETTINGS_GROUP = "holdfast.dev"

RouteTables = Literal["Auto", "Single", "Split"]


class LocalRef(Fields, frozen=True):
    name: str


class Amounts(Fields, frozen=True):
    cpu: str | int | None = None
    memory: str | int | None = None


class Resources(Fields, frozen=True):
    requests: Amounts = Amounts()
    limits: Amounts = Amounts()


class Placement(Fields, frozen=True):
    """Fields of a PodSpec, passed on as they are."""

    node_selector: dict[str, str] | None = None
    tolerations: tuple[dict[str, Any], ...] | None = None
    affinity: dict[str, Any] | None = None
    topology_spread_constraints: tuple[dict[str, Any], ...] | None = None
    priority_class_name: str | None = None


class ServiceSettings(Fields, frozen=True):
    """Fields of a ServiceSpec."""

    type: str | None = None
    external_traffic_policy: str | None = None
    load_balancer_class: str | None = None
    load_balancer_source_ranges: tuple[str, ...] | None = None
    ip_family_policy: str | None = None


class ClientAddress(Fields, frozen=True):
    proxy_protocol: bool | None = None
    trusted_proxies: tuple[str, ...] | None = None


class Timeouts(Fields, frozen=True):
    request_headers: str | None = None
    stream_idle: str | None = None
    connection_idle: str | None = None


class AccessLog(Fields, frozen=True):
    enabled: bool | None = None


class Drain(Fields, frozen=True):
    delay: str | None = None
    timeout: str | None = None


class ProxySettingsSpec(Fields, frozen=True):
    replicas: int | None = None
    worker_threads: int | None = None
    image: str | None = None
    image_pull_secrets: tuple[LocalRef, ...] | None = None
    resources: Resources = Resources()
    placement: Placement = Placement()
    service: ServiceSettings = ServiceSettings()
    client_address: ClientAddress = ClientAddress()
    timeouts: Timeouts = Timeouts()
    access_log: AccessLog = AccessLog()
    drain: Drain = Drain()
    route_tables: RouteTables | None = None
    gateways_may_set: tuple[str, ...] | None = None
    """In a class's settings: which of image, placement and service its Gateways may choose freely."""


class ProxySettings(KubeObject, frozen=True):
    KIND: ClassVar[str] = "ProxySettings"

    spec: ProxySettingsSpec = ProxySettingsSpec()

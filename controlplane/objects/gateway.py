"""GatewayClass, Gateway, ListenerSet, ReferenceGrant and BackendTLSPolicy."""

from typing import ClassVar

import msgspec

from controlplane.objects.meta import Fields, KubeObject, LabelSelector, ObjectWithStatus, no_entries

GATEWAY_GROUP = "gateway.networking.k8s.io"


class ObjectRef(Fields, frozen=True):
    group: str
    kind: str
    name: str
    namespace: str | None = None


class SecretRef(Fields, frozen=True):
    name: str
    group: str = ""
    kind: str = "Secret"
    namespace: str | None = None


class ParentRef(Fields, frozen=True):
    name: str
    group: str = GATEWAY_GROUP
    kind: str = "Gateway"
    namespace: str | None = None
    section_name: str | None = None
    port: int | None = None


class GatewayClassSpec(Fields, frozen=True):
    controller_name: str
    parameters_ref: ObjectRef | None = None


class GatewayClass(ObjectWithStatus, frozen=True):
    KIND: ClassVar[str] = "GatewayClass"

    spec: GatewayClassSpec


class AllowedNamespaces(Fields, frozen=True):
    from_: str | None = msgspec.field(name="from", default=None)
    """Unset means Same for routes and None for ListenerSets."""
    selector: LabelSelector | None = None


class RouteKind(Fields, frozen=True):
    kind: str
    group: str = GATEWAY_GROUP


class AllowedRoutes(Fields, frozen=True):
    namespaces: AllowedNamespaces = AllowedNamespaces()
    kinds: tuple[RouteKind, ...] = ()


class ListenerTls(Fields, frozen=True):
    mode: str = "Terminate"
    certificate_refs: tuple[SecretRef, ...] = ()


class ListenerSpec(Fields, frozen=True):
    name: str
    port: int
    protocol: str
    hostname: str | None = None
    tls: ListenerTls | None = None
    allowed_routes: AllowedRoutes = AllowedRoutes()


class GatewayAddress(Fields, frozen=True):
    type: str = "IPAddress"
    value: str = ""


class Infrastructure(Fields, frozen=True):
    labels: dict[str, str] = msgspec.field(default_factory=no_entries)
    annotations: dict[str, str] = msgspec.field(default_factory=no_entries)
    parameters_ref: ObjectRef | None = None


class AllowedListeners(Fields, frozen=True):
    namespaces: AllowedNamespaces = AllowedNamespaces()


class FrontendValidation(Fields, frozen=True):
    ca_certificate_refs: tuple[ObjectRef, ...]
    mode: str = "AllowValidOnly"


class FrontendTlsConfig(Fields, frozen=True):
    validation: FrontendValidation | None = None


class FrontendPortTls(Fields, frozen=True):
    port: int
    tls: FrontendTlsConfig


class FrontendTls(Fields, frozen=True):
    default: FrontendTlsConfig = FrontendTlsConfig()
    per_port: tuple[FrontendPortTls, ...] = ()


class BackendTls(Fields, frozen=True):
    client_certificate_ref: SecretRef | None = None


class GatewayTls(Fields, frozen=True):
    backend: BackendTls = BackendTls()
    frontend: FrontendTls = FrontendTls()


class GatewaySpec(Fields, frozen=True):
    gateway_class_name: str
    listeners: tuple[ListenerSpec, ...]
    addresses: tuple[GatewayAddress, ...] = ()
    infrastructure: Infrastructure = msgspec.field(default_factory=Infrastructure)
    allowed_listeners: AllowedListeners = AllowedListeners()
    tls: GatewayTls = GatewayTls()


class Gateway(ObjectWithStatus, frozen=True):
    KIND: ClassVar[str] = "Gateway"
    ANNOTATIONS_READ: ClassVar[bool] = True

    spec: GatewaySpec


class ListenerSetSpec(Fields, frozen=True):
    parent_ref: ParentRef
    listeners: tuple[ListenerSpec, ...]


class ListenerSet(ObjectWithStatus, frozen=True):
    KIND: ClassVar[str] = "ListenerSet"

    spec: ListenerSetSpec


class GrantFrom(Fields, frozen=True):
    group: str
    kind: str
    namespace: str


class GrantTo(Fields, frozen=True):
    group: str
    kind: str
    name: str | None = None


class ReferenceGrantSpec(Fields, frozen=True):
    from_: tuple[GrantFrom, ...] = msgspec.field(name="from")
    to: tuple[GrantTo, ...]


class ReferenceGrant(KubeObject, frozen=True):
    KIND: ClassVar[str] = "ReferenceGrant"

    spec: ReferenceGrantSpec


class PolicyTarget(Fields, frozen=True):
    group: str
    kind: str
    name: str
    section_name: str | None = None


class SubjectAltName(Fields, frozen=True):
    type: str
    hostname: str = ""
    uri: str = ""


class BackendValidation(Fields, frozen=True):
    hostname: str
    ca_certificate_refs: tuple[ObjectRef, ...] = ()
    well_known_ca_certificates: str | None = msgspec.field(name="wellKnownCACertificates", default=None)
    subject_alt_names: tuple[SubjectAltName, ...] = ()


class BackendTLSPolicySpec(Fields, frozen=True):
    target_refs: tuple[PolicyTarget, ...]
    validation: BackendValidation


class BackendTLSPolicy(ObjectWithStatus, frozen=True):
    KIND: ClassVar[str] = "BackendTLSPolicy"

    spec: BackendTLSPolicySpec

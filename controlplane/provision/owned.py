"""The objects that the provisioner makes, as it reads them back."""

import base64
from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec

from controlplane.objects.kinds import Kind
from controlplane.objects.meta import Fields, KubeObject, Metadata
from controlplane.provision.naming import INSTALLATION_LABEL


class OwnerReference(Fields, frozen=True):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False


class OwnedMetadata(Metadata, frozen=True):
    owner_references: tuple[OwnerReference, ...] = ()


class Owned(KubeObject, frozen=True):
    ANNOTATIONS_READ: ClassVar[bool] = True

    metadata: OwnedMetadata
    spec: dict[str, Any] = msgspec.field(default_factory=dict)
    status: dict[str, Any] = msgspec.field(default_factory=dict)

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.metadata.owner_references if owner.controller), None)

    def belongs_to(self, owner_uid: str) -> bool:
        return self.controller is not None and self.controller.uid == owner_uid


class Deployment(Owned, frozen=True):
    KIND: ClassVar[str] = "Deployment"


class Service(Owned, frozen=True):
    KIND: ClassVar[str] = "Service"


class ServiceAccount(Owned, frozen=True):
    KIND: ClassVar[str] = "ServiceAccount"

    automount_service_account_token: bool | None = None


class PodDisruptionBudget(Owned, frozen=True):
    KIND: ClassVar[str] = "PodDisruptionBudget"


class Secret(Owned, frozen=True):
    KIND: ClassVar[str] = "Secret"

    type: str = ""
    data: dict[str, bytes] = msgspec.field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<{self.key}>"

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        return [("key", str(self.key))]


class ScaleTarget(Fields, frozen=True):
    kind: str = ""
    name: str = ""


class AutoscalerSpec(Fields, frozen=True):
    scale_target_ref: ScaleTarget = ScaleTarget()


class Autoscaler(KubeObject, frozen=True):
    KIND: ClassVar[str] = "HorizontalPodAutoscaler"

    spec: AutoscalerSpec = AutoscalerSpec()


AUTOSCALERS = Kind(Autoscaler, "autoscaling", "horizontalpodautoscalers", ("v2",))


def owned_kinds(installation: str, *, identities: bool, workloads: bool) -> dict[str, Kind]:
    wanted: list[tuple[type[Owned], str, str]] = [(Secret, "", "secrets")] if identities else []
    if workloads:
        wanted += [
            (ServiceAccount, "", "serviceaccounts"),
            (Service, "", "services"),
            (Deployment, "apps", "deployments"),
            (PodDisruptionBudget, "policy", "poddisruptionbudgets"),
        ]
    selector = f"{INSTALLATION_LABEL}={installation}"
    return {
        shape.KIND: Kind(shape, group, plural, label_selector=selector) for shape, group, plural in wanted
    }


def base64_entries(entries: Mapping[str, bytes]) -> dict[str, str]:
    return {name: base64.b64encode(content).decode() for name, content in entries.items()}

"""ProxySettings, our own resource, which a class or a Gateway names in its parameters."""

from typing import ClassVar

from controlplane.objects.meta import Fields, KubeObject

SETTINGS_GROUP = "holdfast.dev"


class ProxySettingsSpec(Fields, frozen=True):
    replicas: int | None = None


class ProxySettings(KubeObject, frozen=True):
    KIND: ClassVar[str] = "ProxySettings"

    spec: ProxySettingsSpec = ProxySettingsSpec()

"""The proxy settings of a fleet, from the parameters of its class and its Gateway."""

from typing import NamedTuple

from controlplane.model.fleets import ProxyOptions
from controlplane.objects.gateway import ObjectRef
from controlplane.objects.settings import SETTINGS_GROUP, ProxySettings, ProxySettingsSpec
from controlplane.translate.inputs import Inputs
from controlplane.translate.problem import Problem


class FleetSettings(NamedTuple):
    spec: ProxySettingsSpec
    options: ProxyOptions


def fleet_settings(inputs: Inputs, of_class: ObjectRef | None, own: ObjectRef | None = None) -> FleetSettings:
    """`own` is a Gateway's reference, with the Gateway's namespace filled in. Raises Problem."""
    spec = ProxySettingsSpec()
    for ref in filter(None, (of_class, own)):
        if (ref.group, ref.kind) != (SETTINGS_GROUP, ProxySettings.KIND):
            raise Problem("InvalidParameters", f"parameters must be a ProxySettings of {SETTINGS_GROUP}")
        found = inputs.get(ProxySettings, ref.namespace or inputs.settings.namespace, ref.name)
        if found is None:
            raise Problem("InvalidParameters", f"ProxySettings {ref.namespace}/{ref.name} does not exist")
        spec = found.spec
    return FleetSettings(spec, ProxyOptions())

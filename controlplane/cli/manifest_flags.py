"""What `check`, `explain` and `dev` share: the daemon's flags that change what manifests mean."""

import gc
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from controlplane.cli.options import flag

if TYPE_CHECKING:
    from controlplane.inspect.state import State
    from controlplane.translate.inputs import TranslationSettings

_PANEL = "As given to `holdfast serve`"

GatewayControllerFlag = Annotated[
    str, flag("--gateway-controller", "Our name in GatewayClasses.", "NAME", _PANEL)
]
IngressControllerFlag = Annotated[
    str, flag("--ingress-controller", "Our name in IngressClasses.", "NAME", _PANEL)
]
ExternalNameFlag = Annotated[
    bool, flag("--allow-external-name", "Route to ExternalName Services.", None, _PANEL)
]


def translated(
    paths: Sequence[Path],
    complete: bool,
    gateway_controller: str,
    ingress_controller: str,
    external_name: bool,
) -> "tuple[State, TranslationSettings]":
    # The process is about to end, and collecting would take a third of the time on large inputs.
    gc.disable()
    from controlplane.files.catalog import load
    from controlplane.inspect.offline import state_of
    from controlplane.translate.inputs import TranslationSettings

    settings = TranslationSettings(gateway_controller, ingress_controller, allow_external_name=external_name)
    return state_of(load(paths, sys.stdin.buffer if sys.stdin else None), settings, complete), settings

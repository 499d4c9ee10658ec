"""The pair of flags by which a command names one fleet."""

import re
from typing import Annotated

from controlplane.cli.options import flag
from controlplane.errors import UserError

GatewayFlag = Annotated[str | None, flag("--gateway", "The Gateway that the proxy serves.", "NS/NAME")]
IngressClassFlag = Annotated[
    str | None, flag("--ingress-class", "The IngressClass that the proxy serves.", "NAME")
]

_NAMESPACE = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_NAME = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"


def chosen_fleet(gateway: str | None, ingress_class: str | None) -> str:
    from controlplane.model.fleets import gateway_fleet, ingress_fleet

    if gateway is not None and ingress_class is None:
        if not re.fullmatch(f"{_NAMESPACE}/{_NAME}", gateway):
            raise UserError(f"--gateway must be NAMESPACE/NAME, such as default/web, not {gateway!r}")
        return gateway_fleet(*gateway.split("/"))
    if ingress_class is not None and gateway is None:
        if not re.fullmatch(_NAME, ingress_class):
            raise UserError(f"--ingress-class must be the name of an IngressClass, not {ingress_class!r}")
        return ingress_fleet(ingress_class)
    raise UserError("give exactly one of --gateway NS/NAME and --ingress-class NAME")

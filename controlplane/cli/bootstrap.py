"""`holdfast bootstrap`: the configuration that an Envoy starts from."""

import enum
import json
import socket
from pathlib import Path
from typing import Annotated

from controlplane.cli.fleet_flags import GatewayFlag, IngressClassFlag, chosen_fleet
from controlplane.cli.options import flag
from controlplane.envoy import bootstrap as envoy
from controlplane.errors import UserError
from controlplane.objects.quantity import parse_quantity


class AdsVariant(enum.StrEnum):
    DELTA = "delta"
    SOTW = "sotw"


def bootstrap(
    gateway: GatewayFlag = None,
    ingress_class: IngressClassFlag = None,
    xds_address: Annotated[
        list[str] | None,
        flag(
            "--xds-address",
            "Where the control plane is. Repeat it for several replicas.",
            "HOST:PORT",
            show_default="127.0.0.1:18000",
        ),
    ] = None,
    admin_address: Annotated[
        str | None,
        flag(
            "--admin-address",
            "Open Envoy's admin interface here. With unix:PATH, no route can reach it.",
            "HOST:PORT",
        ),
    ] = None,
    metrics_address: Annotated[
        str | None,
        flag(
            "--metrics-address",
            "Serve /ready and /metrics here, and nothing else of the admin interface.",
            "HOST:PORT",
        ),
    ] = None,
    xds_insecure: Annotated[bool, flag("--xds-insecure", "Connect without mutual TLS.")] = False,
    certificate_dir: Annotated[
        Path | None,
        flag(
            "--certificate-dir",
            "Where Envoy finds its identity: the output of `holdfast identity`, or a mounted Secret.",
            "DIR",
            show_default=envoy.DEFAULT_CERTIFICATE_DIR,
        ),
    ] = None,
    ads: Annotated[AdsVariant, flag("--ads", "Delta or state-of-the-world xDS.")] = AdsVariant.DELTA,
    node_id: Annotated[
        str | None,
        flag("--node-id", "The proxy's name in logs and status.", "NAME", show_default="the host name"),
    ] = None,
    max_heap: Annotated[str, flag("--max-heap", "Near this much heap, Envoy sheds load.", "SIZE")] = "2Gi",
) -> None:
    """Print an Envoy bootstrap as JSON.

    Example: holdfast bootstrap --gateway default/web --xds-address holdfast.holdfast.svc:18000 > envoy.json
    """
    fleet = chosen_fleet(gateway, ingress_class)
    if xds_insecure and certificate_dir is not None:
        raise UserError("--xds-insecure uses no certificate: drop it or --certificate-dir")
    folder = Path(certificate_dir or envoy.DEFAULT_CERTIFICATE_DIR).absolute()
    try:
        max_heap_bytes = int(parse_quantity(max_heap))
        if not 32 << 20 <= max_heap_bytes < 1 << 53:
            raise ValueError(f"--max-heap must be from 32Mi to 7Pi, not {max_heap}")
        config = envoy.bootstrap(
            fleet,
            xds_address or "127.0.0.1:18000",
            admin_address=admin_address,
            metrics_address=metrics_address,
            certificate_dir=None if xds_insecure else str(folder),
            delta=ads is AdsVariant.DELTA,
            node_id=node_id or socket.gethostname(),
            max_heap_bytes=max_heap_bytes,
        )
    except ValueError as error:
        raise UserError(str(error)) from None
    print(json.dumps(config, indent=2))

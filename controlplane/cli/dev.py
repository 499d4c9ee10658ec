"""`holdfast dev`: the control plane and Envoy on this machine, from manifests."""

import os
from pathlib import Path
from typing import Annotated

import typer

from controlplane.cli import manifest_flags, options
from controlplane.cli.options import flag
from controlplane.cli.replica_client import DEV_ADDRESS
from controlplane.model.controllers import GATEWAY_CONTROLLER, INGRESS_CONTROLLER

EXAMPLES = """Examples:

holdfast dev

holdfast dev manifests/
"""


def dev(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PATH]...", help="Files or folders to follow. By default, a built-in example."
        ),
    ] = None,
    http_address: Annotated[
        str | None,
        flag(
            "--http-address", f"For the status page. By default {DEV_ADDRESS}, or any free port.", "HOST:PORT"
        ),
    ] = None,
    gateway_controller: manifest_flags.GatewayControllerFlag = GATEWAY_CONTROLLER,
    ingress_controller: manifest_flags.IngressControllerFlag = INGRESS_CONTROLLER,
    allow_external_name: manifest_flags.ExternalNameFlag = False,
) -> None:
    """Serve manifests through a real Envoy on loopback, following edits. No cluster is needed."""
    if http_address:
        options.host_and_port("--http-address", http_address)
    # Our children only exec, and gRPC's fork handlers would stall the server each time that one starts.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

    import uvloop

    from controlplane.dev.envoys import find_envoy
    from controlplane.dev.ports import is_free
    from controlplane.files.discovery import require
    from controlplane.settings import ServeSettings

    require(paths or ())
    envoy = find_envoy()
    usual = DEV_ADDRESS if is_free(int(DEV_ADDRESS.rpartition(":")[2])) else "127.0.0.1:0"
    settings = ServeSettings(
        manifests=tuple(paths or ()),
        identity="dev",
        xds_address="127.0.0.1:0",
        http_address=http_address or usual,
        xds_insecure=True,
        publish_addresses=("127.0.0.1",),
        listen_address="127.0.0.1",
        gateway_controller=gateway_controller,
        ingress_controller=ingress_controller,
        allow_external_name=allow_external_name,
    )

    from controlplane.dev.session import run
    from controlplane.observe.logs import configure_logging

    configure_logging("warning", "text")
    uvloop.run(run(settings, envoy, usual_address=settings.http_address == DEV_ADDRESS))

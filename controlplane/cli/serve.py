"""`holdfast serve`: the daemon."""

import asyncio
import contextlib
import enum
import gc
import resource
import signal
from pathlib import Path
from typing import Annotated

from controlplane import memory
from controlplane.cli import options
from controlplane.cli.options import flag
from controlplane.errors import UserError
from controlplane.settings import ServeSettings, all_addresses, unique_identity

EXAMPLES = """Examples:

holdfast serve --state-dir /var/lib/holdfast

holdfast serve --from manifests/ --xds-insecure --xds-address 127.0.0.1:18000
"""

_SOURCE, _SERVING, _ELECTION, _PROXIES, _TLS, _LOGS = (
    "Source",
    "Serving",
    "Leader election",
    "Proxies",
    "xDS security",
    "Logs",
)


class LogLevel(enum.StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class LogFormat(enum.StrEnum):
    AUTO = "auto"
    JSON = "json"
    TEXT = "text"


def serve(
    kubeconfig: Annotated[
        Path | None,
        flag("--kubeconfig", "By default the Pod's account, then the usual lookup.", "FILE", _SOURCE),
    ] = None,
    manifests: Annotated[
        list[Path] | None, flag("--from", "Follow manifests on disk instead of a cluster.", "PATH", _SOURCE)
    ] = None,
    namespace: Annotated[
        str | None,
        flag("--namespace", "Ours, for the Lease and the CA. By default the current one.", "NS", _SOURCE),
    ] = None,
    watch_namespace: Annotated[
        list[str] | None,
        flag("--watch-namespace", "Read only this namespace and ours. Repeat it for more.", "NS", _SOURCE),
    ] = None,
    gateway_controller: Annotated[
        str, flag("--gateway-controller", "The controllerName of our GatewayClasses.", "NAME", _SOURCE)
    ] = ServeSettings.gateway_controller,
    ingress_controller: Annotated[
        str, flag("--ingress-controller", "The controller of our IngressClasses.", "NAME", _SOURCE)
    ] = ServeSettings.ingress_controller,
    allow_external_name: Annotated[
        bool,
        flag(
            "--allow-external-name", "Route to ExternalName Services, which can name any host.", None, _SOURCE
        ),
    ] = False,
    state_dir: Annotated[
        Path | None,
        flag("--state-dir", "Keep a checkpoint here, to serve from after a restart.", "DIR", _SERVING),
    ] = None,
    xds_address: Annotated[
        str, flag("--xds-address", "Serve proxies here.", "HOST:PORT", _SERVING)
    ] = ServeSettings.xds_address,
    http_address: Annotated[
        str, flag("--http-address", "Serve probes, metrics and /debug/ here.", "HOST:PORT", _SERVING)
    ] = ServeSettings.http_address,
    publish_address: Annotated[
        list[str] | None,
        flag("--publish-address", "The address for status, where no Service gives one.", "ADDR", _SERVING),
    ] = None,
    identity: Annotated[
        str | None,
        flag("--identity", "This replica's unique name. By default from the host's.", "NAME", _ELECTION),
    ] = None,
    lease_duration: Annotated[
        str, flag("--lease-duration", "How long others wait for a silent leader.", "TIME", _ELECTION)
    ] = "15s",
    renew_deadline: Annotated[
        str, flag("--renew-deadline", "How long a leader goes on without renewing.", "TIME", _ELECTION)
    ] = "10s",
    retry_period: Annotated[
        str, flag("--retry-period", "The time between attempts on the Lease.", "TIME", _ELECTION)
    ] = "2s",
    disable_leader_election: Annotated[
        bool, flag("--disable-leader-election", "Write status without the Lease.", None, _ELECTION)
    ] = False,
    no_provision: Annotated[
        bool, flag("--no-provision", "Make no proxies; you run your own.", None, _PROXIES)
    ] = False,
    proxy_xds_address: Annotated[
        str | None,
        flag(
            "--proxy-xds-address",
            "Where provisioned proxies find us.",
            "HOST:PORT",
            _PROXIES,
            show_default="holdfast.NS.svc:18000",
        ),
    ] = None,
    proxy_image: Annotated[
        str, flag("--proxy-image", "The image of provisioned proxies.", "IMAGE", _PROXIES)
    ] = ServeSettings.proxy_image,
    listen_address: Annotated[
        str | None, flag("--listen-address", "The address that proxies bind. By default all.", "IP", _PROXIES)
    ] = None,
    xds_insecure: Annotated[
        bool, flag("--xds-insecure", "No TLS: any client gets any fleet's private keys.", None, _TLS)
    ] = False,
    ca_secret: Annotated[
        str, flag("--ca-secret", "The Secret in our namespace that holds the CA.", "NAME", _TLS)
    ] = ServeSettings.ca_secret,
    create_ca: Annotated[
        bool, flag("--create-ca/--no-create-ca", "Create that Secret if it is missing.", None, _TLS)
    ] = True,
    ca_dir: Annotated[
        Path | None, flag("--ca-dir", "With --from, where the CA is. By default in --state-dir.", "DIR", _TLS)
    ] = None,
    certificate_lifetime: Annotated[
        str, flag("--certificate-lifetime", "Certificates are renewed after a third of it.", "TIME", _TLS)
    ] = f"{ServeSettings.certificate_lifetime / 3600:.0f}h",
    log_level: Annotated[LogLevel, flag("--log-level", "The least to log.", None, _LOGS)] = LogLevel.INFO,
    log_format: Annotated[
        LogFormat, flag("--log-format", "auto is text on a terminal and JSON elsewhere.", None, _LOGS)
    ] = LogFormat.AUTO,
) -> None:
    """Run the control plane."""
    if kubeconfig and manifests:
        raise UserError("give --kubeconfig or --from, not both")
    if watch_namespace and manifests:
        raise UserError("--watch-namespace limits what is read from a cluster, so it cannot go with --from")
    if ca_dir and not manifests:
        raise UserError(
            "--ca-dir goes with --from; in a cluster the CA is in the Secret that --ca-secret names"
        )
    if proxy_xds_address:
        options.host_and_port("--proxy-xds-address", proxy_xds_address, host_required=True)
    settings = ServeSettings(
        kubeconfig=kubeconfig,
        manifests=tuple(manifests or ()),
        namespace=options.namespace_name("--namespace", namespace) if namespace else None,
        watch_namespaces=tuple(
            options.namespace_name("--watch-namespace", name.strip())
            for names in watch_namespace or ()
            for name in names.rstrip(",").split(",")
        ),
        identity=identity or unique_identity(),
        state_dir=state_dir,
        xds_address=options.host_and_port("--xds-address", xds_address),
        http_address=options.host_and_port("--http-address", http_address),
        xds_insecure=xds_insecure,
        publish_addresses=tuple(
            options.ip_or_hostname("--publish-address", a) for a in publish_address or ()
        ),
        provision=not no_provision,
        leader_election=not disable_leader_election,
        lease_duration=options.seconds("--lease-duration", lease_duration),
        renew_deadline=options.seconds("--renew-deadline", renew_deadline),
        retry_period=options.seconds("--retry-period", retry_period),
        gateway_controller=options.controller_name("--gateway-controller", gateway_controller),
        ingress_controller=options.controller_name("--ingress-controller", ingress_controller),
        listen_address=options.ip_address("--listen-address", listen_address or all_addresses()),
        allow_external_name=allow_external_name,
        proxy_xds_address=proxy_xds_address,
        proxy_image=proxy_image,
        ca_secret=ca_secret,
        create_ca=create_ca,
        ca_dir=ca_dir,
        certificate_lifetime=options.seconds("--certificate-lifetime", certificate_lifetime),
    )
    if settings.certificate_lifetime < 10:
        raise UserError("--certificate-lifetime must be 10s or more")

    import uvloop

    from controlplane.observe.logs import configure_logging

    configure_logging(log_level, log_format)
    _raise_open_file_limit()
    memory.return_large_blocks()
    uvloop.run(_serve_until_signalled(settings))


def _raise_open_file_limit() -> None:
    """Each proxy and watch takes a socket, and containerd 2 starts containers with a soft limit of 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # macOS refuses a soft limit of "unlimited".
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


async def _serve_until_signalled(settings: ServeSettings) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)

    # The start makes many objects that live for long. Collecting among them slows it, and later stalls.
    gc.disable()
    from controlplane.daemon import Daemon
    from controlplane.envoy.plain_types import require_plain_dataclasses

    require_plain_dataclasses()
    async with Daemon(settings) as daemon:
        gc.freeze()
        # At the default of 700, one change to many proxies sets off dozens of collections that free nothing.
        gc.set_threshold(5000)
        gc.enable()
        memory.freeze_the_first_state(daemon.pipeline.subscribe)
        await stopping.wait()

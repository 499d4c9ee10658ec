"""The entry point. Each command imports its heavy parts only when it runs."""

import sys
from importlib import metadata
from typing import Annotated

import typer

from controlplane.cli import bootstrap, check, dev, explain, identity, serve, status
from controlplane.errors import UserError

app = typer.Typer(
    help="A Gateway API and Ingress control plane for Envoy that keeps serving without the API server.",
    epilog="To try it with no cluster: holdfast dev",
    no_args_is_help=True,
    # Its tracebacks can show local variables, which may hold keys.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(epilog=serve.EXAMPLES)(serve.serve)
app.command(epilog=dev.EXAMPLES)(dev.dev)
app.command(epilog=check.EXAMPLES)(check.check)
app.command(epilog=explain.EXAMPLES)(explain.explain)
app.command(epilog=status.EXAMPLES)(status.status)
app.command()(bootstrap.bootstrap)
app.command()(identity.identity)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"holdfast {metadata.version('holdfast-gateway')}")
        raise typer.Exit


@app.callback()
def _common_flags(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="holdfast")
    except UserError as error:
        print(f"holdfast: {error}", file=sys.stderr)
        sys.exit(2)

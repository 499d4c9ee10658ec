"""Asks a running replica, for `status` and `explain`."""

import enum
import http.client
import json
from collections.abc import Sequence
from typing import Annotated, Any
from urllib.parse import urlencode

import typer

from controlplane.cli import options
from controlplane.cli.options import flag
from controlplane.errors import UserError

DEV_ADDRESS = "127.0.0.1:18001"
"""Not the daemon's 8080, which a developer's Gateway is likely to want."""

_USUAL_ADDRESSES = (DEV_ADDRESS, "127.0.0.1:8080")
_TIMEOUT_SECONDS = 30


class Output(enum.StrEnum):
    TEXT = "text"
    JSON = "json"


OutputFlag = Annotated[Output, typer.Option("--output", "-o", envvar="HOLDFAST_OUTPUT", help="The format.")]
AddressFlag = Annotated[
    str | None,
    flag("--http-address", "The replica's. By default `holdfast dev` on 18001, then port 8080.", "HOST:PORT"),
]


def ask(address: str | None, path: str, query: Sequence[tuple[str, str]] = ()) -> dict[str, Any]:
    addresses = (_reachable(address),) if address else _USUAL_ADDRESSES
    failures = []
    for each in addresses:
        # http.client, unlike urllib, pays no heed to proxy variables.
        connection = http.client.HTTPConnection(each, timeout=_TIMEOUT_SECONDS)
        try:
            connection.request("GET", f"{path}?{urlencode(query, errors='replace')}")
            response = connection.getresponse()
            return _answer(each, response.status, response.read())
        except (OSError, http.client.HTTPException) as error:
            failures.append(f"{each} ({getattr(error, 'strerror', None) or type(error).__name__})")
        finally:
            connection.close()
    raise UserError(
        f"no replica answers on {' or '.join(failures)}; start `holdfast dev`, give --http-address, "
        "or forward a Pod's port 8080 with `kubectl port-forward`"
    )


def _reachable(address: str) -> str:
    """In a Pod, the variable holds the address that the daemon listens on."""
    address = options.host_and_port("--http-address", address.removeprefix("http://").removesuffix("/"))
    host, _, port = address.rpartition(":")
    return f"127.0.0.1:{port}" if host in ("", "0.0.0.0", "[::]") else address


def _answer(address: str, status: int, body: bytes) -> dict[str, Any]:
    if status == 403:
        raise UserError(
            f"{address} answers this on loopback only; use `kubectl port-forward` or `kubectl exec`"
        )
    try:
        answer = json.loads(body)
    except ValueError:
        answer = None
    if not isinstance(answer, dict) or "holdfast" not in answer:
        raise UserError(f"what answers on {address} is not Holdfast (HTTP {status}); give --http-address")
    if status != 200:
        raise UserError(answer["error"])
    return answer

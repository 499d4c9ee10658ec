"""Flags that take a duration, an address or a name, checked before anything starts."""

import ipaddress
import re
from typing import Any

import typer

from controlplane.errors import UserError
from controlplane.objects.quantity import duration_seconds

_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_DOMAIN = rf"{_LABEL}(?:\.{_LABEL})*"


def flag(name: str, help: str, metavar: str | None = None, panel: str | None = None, **more: Any) -> Any:
    """An option that can also be set by the HOLDFAST_ variable of the same name."""
    variable = "HOLDFAST_" + name.split("/")[0].removeprefix("--").replace("-", "_").upper()
    return typer.Option(name, envvar=variable, help=help, metavar=metavar, rich_help_panel=panel, **more)


def seconds(name: str, text: str) -> float:
    # Flags also take the fractions and long numbers that Gateway API's format leaves out.
    if single := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,6})?)(ms|h|m|s)", text):
        return float(single[1]) * duration_seconds(f"1{single[2]}")
    try:
        return duration_seconds(text)
    except ValueError as error:
        raise UserError(f"{name}: {error}") from None


def host_and_port(name: str, text: str, *, host_required: bool = False) -> str:
    parts = re.fullmatch(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]*):([0-9]{1,5})", text)
    if not parts or int(parts[2]) > 65535 or (host_required and not parts[1]):
        raise UserError(f"{name} must be HOST:PORT, such as 127.0.0.1:18000 or [::1]:18000, not {text!r}")
    return text


def ip_address(name: str, text: str) -> str:
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        raise UserError(f"{name} must be an IP address, not {text!r}") from None


def ip_or_hostname(name: str, text: str) -> str:
    if re.fullmatch(_DOMAIN, text) and not re.fullmatch(r"[0-9.]+", text):
        return text
    try:
        return ip_address(name, text)
    except UserError:
        raise UserError(f"{name} must be an IP address or a lower-case host name, not {text!r}") from None


def namespace_name(name: str, text: str) -> str:
    if not re.fullmatch(_LABEL, text):
        raise UserError(f"{name} must be the name of a namespace, not {text!r}")
    return text


def controller_name(name: str, text: str) -> str:
    if not re.fullmatch(rf"{_DOMAIN}/[A-Za-z0-9/._~%!$&'()*+,;=:-]+", text):
        raise UserError(f"{name} must be a domain and a path, such as example.com/controller, not {text!r}")
    return text

"""Where the API server is and how we prove who we are, from the Pod or from a kubeconfig."""

import asyncio
import math
import os
import ssl
import time
from pathlib import Path

import yaml

from controlplane.errors import UserError
from controlplane.kube import service_account
from controlplane.kube.access import Access, AccessSource
from controlplane.kube.errors import Unauthorized

_REREAD_PERIOD = 60.0
_SHORTEST_REREAD_PERIOD = 1.0
_PLUGIN_DEADLINE = 30.0


class Credentials:
    """Read again every minute and after each 401, so that a rotated token or certificate is picked up."""

    def __init__(self, source: AccessSource) -> None:
        self.server = source.first.server
        self.server_name = source.first.server_name
        self.proxy = source.first.proxy
        self.namespace = source.namespace
        self.authorization = ""
        self._tls_inputs: object = None
        self._adopt(source.first)
        self._load = source.load
        self._complete = source.complete
        self._read_at = time.monotonic() if source.complete else -math.inf
        self._failure = ""
        self._reading = asyncio.Lock()

    @classmethod
    async def find(cls, kubeconfig: Path | None, context: str | None = None) -> "Credentials":
        in_a_pod = kubeconfig is None and context is None and os.environ.get(service_account.HOST_VARIABLE)
        folder = service_account.FOLDER
        if in_a_pod and ((folder / "token").exists() or not _usual_kubeconfigs()):
            try:
                return cls(await service_account.read())
            except (ValueError, OSError) as error:
                raise UserError(f"cannot use the service account in {folder}: {_describe(error)}") from None
        if kubeconfig is not None and not kubeconfig.exists():
            raise UserError(f"kubeconfig {kubeconfig} does not exist")
        paths = str(kubeconfig) if kubeconfig else _usual_kubeconfigs()
        if not paths:
            raise UserError(
                "no cluster to connect to: not in a Pod, and no kubeconfig at $KUBECONFIG or ~/.kube/config; "
                "pass --kubeconfig FILE, or --from PATH to serve manifests"
            )
        from controlplane.kube.kubeconfig import read_kubeconfig

        try:
            return cls(await read_kubeconfig(paths, context))
        except Exception as error:  # The library lets any exception out of a malformed file.
            raise UserError(f"cannot use kubeconfig {paths}: {_describe(error)}") from None

    async def ensure_fresh(self) -> None:
        if not self._complete or (
            time.monotonic() - self._read_at > _REREAD_PERIOD and not self._reading.locked()
        ):
            await self.reread()
        if not self._complete:
            raise Unauthorized(f"cannot get credentials: {self._failure}", 401)

    async def reread(self) -> None:
        """What we hold stays in use if this fails: a file may be caught half written."""
        async with self._reading:
            if time.monotonic() - self._read_at < _SHORTEST_REREAD_PERIOD:
                return
            try:
                async with asyncio.timeout(_PLUGIN_DEADLINE):
                    self._adopt(await self._load())
                self._complete = True
            except Exception as error:
                self._failure = _describe(error)
            finally:
                self._read_at = time.monotonic()

    def _adopt(self, access: Access) -> None:
        authorization = access.authorization.strip()
        if not authorization.isprintable():
            raise ValueError("the token holds a line break or another control character")
        files = (access.ca_file, access.cert_file, access.key_file)
        inputs = access.verify, [Path(file).read_bytes() for file in files if file]
        if inputs != self._tls_inputs:
            self.tls = _tls_context(access)
            self._tls_inputs = inputs
        self.authorization = authorization


def _usual_kubeconfigs() -> str:
    listed = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    return os.pathsep.join(path for path in listed if os.path.exists(os.path.expanduser(path)))


def _tls_context(access: Access) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=access.ca_file)
    # Python 3.13 turned this on, and the CAs of many older clusters do not pass it.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if access.cert_file:
        context.load_cert_chain(access.cert_file, access.key_file, password="")
    if not access.verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _describe(error: Exception) -> str:
    match error:
        case yaml.MarkedYAMLError(problem_mark=mark) if mark:
            # The error's own text quotes the line, which may hold a key.
            return f"line {mark.line + 1} is not valid YAML"
        case ssl.SSLError():
            return f"a certificate or key cannot be read ({error.reason or 'not PEM'})"
        case KeyError() | TypeError() | AttributeError() | AssertionError():
            return "its clusters, contexts or users are malformed"
    return " ".join(str(error).split()) or type(error).__name__

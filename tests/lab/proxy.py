"""One real Envoy."""

import copy
import functools
import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from tests.lab.client import Response, fetch
from tests.lab.network import HOST, Host, free_port
from tests.lab.process import Process
from tests.lab.programs import program


class Envoy(Process):
    """By default it has a network namespace and an address of its own, so every port is free."""

    def __init__(
        self,
        name: str,
        directory: Path,
        bootstrap: dict[str, Any],
        isolated: bool = True,
        concurrency: int = 1,
        flags: Sequence[str] = (),
    ) -> None:
        self.bootstrap = copy.deepcopy(bootstrap)
        admin = self.bootstrap.setdefault("admin", {})
        if "socket_address" not in admin.get("address", {}):
            admin["address"] = {"socket_address": {"address": "127.0.0.1", "port_value": free_port()}}
        self._admin = admin["address"]["socket_address"]
        path = directory / "bootstrap.json"
        path.write_text(json.dumps(self.bootstrap))
        argv = [program("envoy"), "-c", path, "--concurrency", str(concurrency), "--disable-hot-restart"]
        super().__init__(name, [*argv, *flags], directory, host=Host() if isolated else None)
        self.address = self.host.address if self.host else HOST

    def __repr__(self) -> str:
        return self.name

    def get(self, path: str = "/", *, port: int | None = None, **options: Any) -> Response:
        return fetch(self.address, port or (443 if options.get("tls") else 80), path, **options)

    def admin(self, path: str, method: str = "GET") -> Response:
        with self.entered():
            return fetch(self._admin["address"], self._admin["port_value"], path, method=method)

    @property
    def ready(self) -> bool:
        try:
            return self.admin("/ready").status == 200
        except OSError:
            return False

    def wait_ready(self, timeout: float = 60) -> None:
        self.wait_until(lambda: self.ready, timeout, "is ready")

    def stats(self, pattern: str = "") -> dict[str, int]:
        """The counters and gauges in whose names the regular expression is found."""
        lines = self.admin(f"/stats?{urlencode({'filter': pattern})}").text.splitlines()
        pairs = (line.rpartition(": ") for line in lines)
        return {name: int(value) for name, _, value in pairs if value.isdigit()}

    def stat(self, pattern: str) -> int:
        return sum(self.stats(pattern).values())

    def config_dump(self, **query: str) -> dict[str, Any]:
        return self.admin(f"/config_dump?{urlencode({'include_eds': 'on', **query})}").json()


@functools.cache
def printed_bootstrap(*flags: str) -> dict[str, Any]:
    result = subprocess.run([program("holdfast"), "bootstrap", *flags], capture_output=True, text=True)
    assert result.returncode == 0, f"holdfast bootstrap failed:\n{result.stderr}"
    return json.loads(result.stdout)

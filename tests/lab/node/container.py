"""One container: its process, probes, restarts, preStop hook and termination."""

import bisect
import contextlib
import datetime
import http.client
import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from tests.lab.api import Object
from tests.lab.client import fetch
from tests.lab.network import Host
from tests.lab.node.environment import expand
from tests.lab.process import Process

TICK = 0.1
# A probe that has yet to pass is tried this often, whatever its period, so that tests wait less.
EAGER_PERIOD = 0.25


def timestamp() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Probe:
    def __init__(self, spec: Object, passing: bool, act: Callable[[Object, float], bool]) -> None:
        self.passing = passing
        self.failures = 0
        self._spec, self._act = spec, act
        self._due = time.monotonic() + spec.get("initialDelaySeconds", 0)
        self._give_up = self._due + spec["periodSeconds"] * spec["failureThreshold"]

    @property
    def overdue(self) -> bool:
        return not self.passing and time.monotonic() > self._give_up

    def poll(self) -> bool:
        if time.monotonic() >= self._due:
            passed = self._act(self._spec, self._spec["timeoutSeconds"])
            self.failures = 0 if passed else self.failures + 1
            self.passing = passed or (self.passing and self.failures < self._spec["failureThreshold"])
            self._due = time.monotonic() + (self._spec["periodSeconds"] if self.passing else EAGER_PERIOD)
        return self.passing


class Container:
    """`run` owns the container until it has ended for good; other threads only read and ask."""

    def __init__(
        self,
        spec: Object,
        pod: Object,
        folder: Path,
        host: Host,
        executable: Path,
        env: Mapping[str, str],
        mounts: list[tuple[str, str, bool]],
    ) -> None:
        self.name, self.spec = spec["name"], spec
        self.ready = self.started = False
        self.restarts = 0
        self._pod_spec, self._host, self._executable = pod["spec"], host, executable
        self._state: Object = {"waiting": {"reason": "ContainerCreating"}}
        self._last_state: Object = {}
        self._log_sizes: list[tuple[float, int]] = [(0, 0)]
        self._stop_by: float | None = None
        self._aborted = False

        security = spec.get("securityContext", {})
        capabilities = security.get("capabilities", {})
        dropped = {"ALL", "NET_BIND_SERVICE"} & set(capabilities.get("drop", ()))
        (folder / "root").mkdir(parents=True)
        plan = {
            "root": str(folder / "root"),
            "hostname": pod["metadata"]["name"][:63],
            "mounts": mounts,
            "env": dict(env),
            "read_only_root": security.get("readOnlyRootFilesystem", False),
            "low_ports": not dropped or "NET_BIND_SERVICE" in capabilities.get("add", ()),
        }
        (folder / "plan.json").write_text(json.dumps(plan))
        self._enter = [sys.executable, "-IS", Path(__file__).with_name("enter.py"), folder / "plan.json"]
        command = [
            expand(word, env) for word in (spec.get("command") or [executable.name]) + spec.get("args", [])
        ]
        self.process = Process(self.name, self._argv(command), folder, host=host)

    def status(self) -> Object:
        return {
            "name": self.name,
            "image": self.spec["image"],
            "imageID": "",
            "containerID": f"lab://{self.name}-{self.restarts}",
            "ready": self.ready,
            "started": self.started,
            "restartCount": self.restarts,
            "state": self._state,
            "lastState": self._last_state,
        }

    def log_since(self, since: float) -> bytes:
        sizes = self._log_sizes
        _, offset = sizes[max(bisect.bisect_left(sizes, (since, 0)) - 1, 0)]
        return self.process.log_file.read_bytes()[offset:]

    def crash(self) -> None:
        """Returns once the container no longer counts as ready."""
        restarts = self.restarts
        self.process.signal(signal.SIGKILL)
        while self.restarts == restarts and "running" in self._state:
            time.sleep(TICK / 10)

    def stop(self, grace: float) -> None:
        if self._stop_by is None:
            self._stop_by = time.monotonic() + grace

    def abort(self) -> None:
        self._aborted = True
        self.stop(0)

    def run(self, policy: str) -> None:
        crashes = 0
        while self._stop_by is None:
            began = time.monotonic()
            code = self._run_once()
            if policy == "Never" or (policy == "OnFailure" and code == 0):
                return
            crashes = crashes + 1 if code > 0 and time.monotonic() - began < 10 else 0
            resume = time.monotonic() + min(crashes**2 / 2, 10)
            while self._stop_by is None and time.monotonic() < resume:
                time.sleep(TICK)
            if self._stop_by is None:
                self._last_state = self._state
                self.restarts += 1

    def _run_once(self) -> int:
        self.process.start()
        started_at = timestamp()
        self._state = {"running": {"startedAt": started_at}}
        startup, liveness, readiness = (
            Probe(self.spec[name], name == "livenessProbe", self._act) if name in self.spec else None
            for name in ("startupProbe", "livenessProbe", "readinessProbe")
        )
        kill_at, ending = None, None
        while self.process.running and not self._aborted:
            self.started = self.started or startup is None or startup.poll()
            self.ready = self.started and (readiness is None or readiness.poll())
            if kill_at is None:
                unhealthy = (
                    (liveness and not liveness.poll()) if self.started else (startup and startup.overdue)
                )
                grace = self._pod_spec["terminationGracePeriodSeconds"]
                kill_at = self._stop_by or (time.monotonic() + grace if unhealthy else None)
                if kill_at is not None:
                    ending = threading.Thread(target=self._end, args=(kill_at,), daemon=True)
                    ending.start()
            elif time.monotonic() >= kill_at:
                break
            self._note_log_size()
            time.sleep(TICK)
        self.ready = self.started = False
        self.process.kill()
        if ending:
            ending.join()
        code = self.process.wait()
        result = {"exitCode": code if code >= 0 else 128 - code, "reason": "Error" if code else "Completed"}
        self._state = {"terminated": {**result, "startedAt": started_at, "finishedAt": timestamp()}}
        return code

    def _end(self, deadline: float) -> None:
        if hook := self.spec.get("lifecycle", {}).get("preStop"):
            self._act(hook, max(deadline - time.monotonic(), TICK))
        self.process.signal(signal.SIGTERM)

    def _act(self, handler: Object, timeout: float) -> bool:
        """Carries out a probe or a hook."""
        if "sleep" in handler:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(min(handler["sleep"]["seconds"], timeout))
            return True
        if "exec" in handler:
            return self._execute(handler["exec"]["command"], timeout)
        try:
            if "tcpSocket" in handler:
                socket.create_connection(
                    (self._host.address, self._port(handler["tcpSocket"])), timeout
                ).close()
                return True
            get = handler["httpGet"]
            headers = {header["name"]: header["value"] for header in get.get("httpHeaders", ())}
            options = {"tls": get.get("scheme") == "HTTPS", "headers": headers, "timeout": timeout}
            return (
                200
                <= fetch(self._host.address, self._port(get), get.get("path", "/"), **options).status
                < 400
            )
        except (OSError, http.client.HTTPException):
            return False

    def _execute(self, command: list[str], timeout: float) -> bool:
        child = Process(f"{self.name}-exec", self._argv(command), self.process.directory, host=self._host)
        child.start()
        deadline = time.monotonic() + timeout
        while child.running and self.process.running and time.monotonic() < deadline:
            time.sleep(TICK / 4)
        child.kill()
        return child.exit_code == 0

    def _argv(self, command: list[str]) -> list[str | Path]:
        name = Path(command[0]).name
        found = self._executable if name == self._executable.name else shutil.which(name) or command[0]
        return [*self._enter, found, *command[1:]]

    def _port(self, handler: Object) -> int:
        named = {port.get("name"): port["containerPort"] for port in self.spec.get("ports", ())}
        return named.get(handler["port"], handler["port"])

    def _note_log_size(self) -> None:
        size = self.process.log_file.stat().st_size
        if size != self._log_sizes[-1][1]:
            self._log_sizes.append((time.time(), size))

"""One `holdfast serve` process."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from tests.lab.client import Response, fetch
from tests.lab.network import HOST, free_port
from tests.lab.process import Process
from tests.lab.programs import program

PUBLISHED_ADDRESS = "192.0.2.1"
SHORT_LEASE = (3, 2, 0.5)


def is_saved(state_dir: Path, address: str, http_port: int) -> bool:
    """Whether a replica's checkpoint holds all that it serves."""
    return (state_dir / "checkpoint").exists() and has_no_unsaved_change(address, http_port)


def has_no_unsaved_change(address: str, http_port: int) -> bool:
    return "holdfast_checkpoint_lag_seconds 0.0" in fetch(address, http_port, "/metrics").text.splitlines()


class Replica(Process):
    """`lease` is the duration, renew deadline and retry period in seconds, or None for the defaults."""

    def __init__(
        self,
        identity: str,
        directory: Path,
        kubeconfig: Path | None,
        flags: Sequence[str | Path] = (),
        *,
        namespace: str = "default",
        state_dir: Path | None = None,
        env: Mapping[str, str] | None = None,
        lease: tuple[float, float, float] | None = SHORT_LEASE,
        insecure: bool = True,
        provision: bool = False,
        publish_address: str | None = PUBLISHED_ADDRESS,
        executable: Path | None = None,
        launcher: Sequence[str | Path] = (),
    ) -> None:
        self.identity = identity
        self.state_dir = state_dir or directory / "state"
        self.state_dir.mkdir(exist_ok=True)
        self.http_port = free_port()
        self.xds_address = f"{HOST}:{free_port()}"
        self.http_address = f"127.0.0.1:{self.http_port}"
        argv: list[str | Path] = [executable or program("holdfast"), "serve", "--identity", identity]
        argv += ["--namespace", namespace, "--state-dir", self.state_dir]
        argv += ["--xds-address", self.xds_address, "--http-address", self.http_address]
        argv += ["--kubeconfig", kubeconfig] if kubeconfig else []
        argv += ["--publish-address", publish_address] if publish_address else []
        argv += ["--xds-insecure"] if insecure else []
        argv += [] if provision else ["--no-provision"]
        if lease:
            for flag, seconds in zip(
                ("--lease-duration", "--renew-deadline", "--retry-period"), lease, strict=True
            ):
                argv += [flag, f"{round(seconds * 1000)}ms"]
        super().__init__(identity, [*launcher, *argv, *flags], directory, env)

    def __repr__(self) -> str:
        return self.identity

    def get(self, path: str, timeout: float = 10) -> Response:
        return fetch("127.0.0.1", self.http_port, path, timeout=timeout)

    @property
    def healthy(self) -> bool:
        return self._passes("/healthz")

    @property
    def ready(self) -> bool:
        return self._passes("/readyz")

    @property
    def leading(self) -> bool:
        return self.metric("holdfast_leader") == 1

    @property
    def saved(self) -> bool:
        return is_saved(self.state_dir, "127.0.0.1", self.http_port)

    def wait_ready(self, timeout: float = 60) -> None:
        self.wait_until(lambda: self.ready, timeout, "is ready")

    def wait_healthy(self, timeout: float = 60) -> None:
        self.wait_until(lambda: self.healthy, timeout, "is healthy")

    def metrics(self) -> list[Sample]:
        families = text_string_to_metric_families(self.get("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name: str, /, **labels: str) -> float:
        """The sum of the samples that have this name and at least these labels."""
        samples = (sample for sample in self.metrics() if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def _passes(self, probe: str) -> bool:
        try:
            return self.get(probe).status == 200
        except OSError:
            return False

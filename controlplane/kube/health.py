"""Whether the API server is reachable, and logging of failed requests that does not flood."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import Protocol

import structlog

from controlplane.kube.errors import ApiError, Forbidden

log = structlog.get_logger()

REMINDER_PERIOD = 300.0
# Longer than the heartbeat needs to notice an outage, and than a starting server refuses requests.
SETTLING_TIME = 7.0
# Restoring etcd and starting an API server mostly takes longer. A quicker restore shows in revisions.
_LONGEST_GAP_BETWEEN_WATCHES = 2.0
_LONGEST_GAP_BETWEEN_HEARTBEATS = 3.0
_HIGHEST_LATENCY = 8.0


class Watcher(Protocol):
    def force_relist(self) -> None: ...

    def retry_now(self) -> None: ...


class ApiHealth:
    """Whether the API server as a whole answers. The heartbeat writes this, and everyone else reads."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self.error: str | None = None
        self.recovered_at = -math.inf
        self.latency = 0.0
        """How long the server has lately taken to answer. Time limits grow with it."""
        self._lost_at = 0.0
        self._logged_at = 0.0
        self._answered_at = -math.inf
        self._answering_since = math.inf
        self._failed_at = -math.inf
        self._watchers: list[Watcher] = []

    @contextlib.contextmanager
    def subscribed(self, watcher: Watcher) -> Iterator[None]:
        self._watchers.append(watcher)
        try:
            yield
        finally:
            self._watchers.remove(watcher)

    def force_relist(self) -> None:
        for watcher in self._watchers:
            watcher.force_relist()

    def uninterrupted(self, start: float, end: float) -> bool:
        """Whether the server was seemingly up between the two times: too soon, or always answering."""
        too_soon = end - start <= _LONGEST_GAP_BETWEEN_WATCHES and not start <= self._failed_at <= end
        return too_soon or (self._answering_since <= start and not self._has_gap(end))

    def _has_gap(self, now: float) -> bool:
        return now - self._answered_at > _LONGEST_GAP_BETWEEN_HEARTBEATS + 1.5 * self.latency

    def throttled(self, seconds: float) -> None:
        """A server that sheds load is still running, and relists would only add to that load."""
        if not self._has_gap(self.clock()):
            self._answered_at = self.clock() + seconds

    def failed(self, error: ApiError) -> None:
        now = self.clock()
        if self.error is None:
            self._lost_at = self._logged_at = now
            log.warning("api server unreachable", error=str(error))
        elif now - self._logged_at >= REMINDER_PERIOD:
            self._logged_at = now
            log.warning("api server still unreachable", error=str(error), seconds=round(now - self._lost_at))
        self.error = str(error)
        if not error.throttled:
            self._answered_at, self._failed_at = -math.inf, now

    def answered(self, asked_at: float) -> None:
        if self._has_gap(self.clock()):
            self._answering_since = asked_at
        self._answered_at = self.clock()
        self.latency = min(max(self._answered_at - asked_at, self.latency / 2), _HIGHEST_LATENCY)
        if self.error is not None:
            self.error = None
            self.recovered_at = self.clock()
            log.info("api server reachable again", seconds=round(self.recovered_at - self._lost_at, 1))
            for watcher in self._watchers:
                watcher.retry_now()


class FailureLogger:
    """Logs when one activity starts to fail, now and then while it lasts, and when it recovers.

    Failures during an outage of the whole server are not logged, since the outage is.
    """

    def __init__(self, health: ApiHealth, failing: str, recovered: str, **fields: object) -> None:
        self._health = health
        self._failing = failing
        self._recovered = recovered
        self._fields = fields
        self._since: float | None = None
        self._logged_at: float | None = None
        self._group = [self]

    def join(self, other: "FailureLogger") -> None:
        """Group activities that tend to fail together, so that only one at a time is logged."""
        self._group = other._group
        self._group.append(self)

    def failed(self, error: ApiError, **fields: object) -> None:
        now = self._health.clock()
        if self._since is None:
            self._since = now
        # A missing permission does not mend itself, so there is nothing to wait for.
        lasted = math.inf if isinstance(error, Forbidden) else now - self._since
        if self._health.error is not None or min(lasted, now - self._health.recovered_at) < SETTLING_TIME:
            return
        if any(each is not self and each._logged_at is not None for each in self._group):
            return
        if self._logged_at is None or now - self._logged_at >= REMINDER_PERIOD:
            self._logged_at = now
            seconds = round(now - self._since)
            log.warning(self._failing, **self._fields, **fields, error=str(error), seconds=seconds)

    def ended(self) -> None:
        if self._since is not None and self._logged_at is not None:
            log.info(self._recovered, **self._fields, seconds=round(self._health.clock() - self._since, 1))
        self._since = self._logged_at = None

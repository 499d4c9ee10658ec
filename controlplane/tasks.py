"""Runs the daemon's long-lived tasks, and starts again any that ends."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import structlog
from prometheus_client import Counter

_FIRST_DELAY_SECONDS = 0.1
_LONGEST_DELAY_SECONDS = 5.0
_STEADY_SECONDS = 30.0
_HOPELESS_FAILURES = 10

_RESTARTS = Counter(
    "holdfast_task_restarts_total", "Times that a task ended and was started again.", ["task"]
)

log = structlog.get_logger()


class Supervisor:
    def __init__(self) -> None:
        self._tasks: list[asyncio.Task[None]] = []
        self._hopeless_until: dict[str, float] = {}

    def start(self, name: str, run: Callable[[], Awaitable[None]], *, vital: bool = False) -> None:
        """If a `vital` task keeps failing, only a new process may help. None that calls the API server is."""
        _RESTARTS.labels(name)
        self._tasks.append(asyncio.create_task(self._keep_running(name, run, vital), name=name))

    @property
    def failing(self) -> list[str]:
        now = time.monotonic()
        ended = [task.get_name() for task in self._tasks if task.done()]
        return ended + [name for name, until in self._hopeless_until.items() if until > now]

    async def stop(self, grace_seconds: float) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            _, late = await asyncio.wait(self._tasks, timeout=grace_seconds)
            for task in late:
                log.warning("task did not stop in time", task=task.get_name())
                task.cancel()

    async def _keep_running(self, name: str, run: Callable[[], Awaitable[None]], vital: bool) -> None:
        own = asyncio.current_task()
        assert own is not None
        failures = 0
        while True:
            started, cause = time.monotonic(), None
            try:
                await run()
            except (Exception, asyncio.CancelledError) as error:
                cause = error
            # A cancellation that is not ours leaked from inside the task, and is a failure like any other.
            if own.cancelling():
                if isinstance(cause, Exception):
                    log.error("task failed while stopping", task=name, exc_info=cause)
                return
            failures = 1 if time.monotonic() - started > _STEADY_SECONDS else failures + 1
            _RESTARTS.labels(name).inc()
            if failures.bit_count() == 1:
                log.error("task ended; starting it again", task=name, failures=failures, exc_info=cause)
            if vital and failures >= _HOPELESS_FAILURES:
                self._hopeless_until[name] = time.monotonic() + _STEADY_SECONDS
            await asyncio.sleep(
                min(_FIRST_DELAY_SECONDS * 2 ** min(failures - 1, 10), _LONGEST_DELAY_SECONDS)
            )

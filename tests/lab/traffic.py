"""Steady requests from a thread, with a record of every one that fails."""

import http.client
import threading
import time
from collections import Counter
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any, Self

from tests.lab.client import Connection, Response
from tests.lab.waiting import eventually


@dataclass(frozen=True)
class Failure:
    time: float  # time.monotonic() when the request was sent.
    cause: str


class Traffic:
    """Sends `rate` requests a second until it is stopped or `limit` seconds pass. Nothing is retried.

    Requests alternate between one long-lived connection and a new one each, so that both a dropped
    connection and a closed port count. Other keywords are those of `fetch`.
    """

    def __init__(
        self,
        address: str,
        path: str = "/",
        *,
        port: int | None = None,
        rate: float = 50,
        expect: int | Container[int] | Callable[[Response], bool] = 200,
        limit: float = 300,
        keep_alive: bool = True,
        **options: Any,
    ) -> None:
        self.sent = 0
        self.failures: list[Failure] = []
        self.backends: Counter[str | None] = Counter()
        self._target = (address, port or (443 if options.get("tls") else 80))
        self._request = {name: options.pop(name) for name in ("method", "headers", "body") if name in options}
        self._path, self._options, self._keep_alive = path, options, keep_alive
        statuses = (expect,) if isinstance(expect, int) else expect
        self._expected = statuses if callable(statuses) else lambda response: response.status in statuses
        self._kept: Connection | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(1 / rate, limit), daemon=True)
        self._thread.start()

    def wait_for(self, requests: int) -> None:
        """Waits until so many more requests have been sent."""
        goal = self.sent + requests
        eventually(lambda: self.sent >= goal, 60)

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    close = stop

    def assert_clean(self) -> None:
        __tracebackhide__ = True
        assert self.sent, "no request was sent"
        assert not self.failures, f"{len(self.failures)} of {self.sent} requests failed: {self.failures[:5]}"

    def __enter__(self) -> Self:
        self.wait_for(1)
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _run(self, interval: float, limit: float) -> None:
        end = time.monotonic() + limit
        while not self._stopped.is_set() and (started := time.monotonic()) < end:
            try:
                response = self._send(reuse=self._keep_alive and self.sent % 2 == 0)
                self.backends[response.backend] += 1
                if not self._expected(response):
                    self.failures.append(Failure(started, f"{response.status} {response.text[:200]}"))
            except (OSError, http.client.HTTPException) as error:
                self.failures.append(Failure(started, repr(error)))
            self.sent += 1
            self._stopped.wait(started + interval - time.monotonic())
        if self._kept:
            self._kept.close()

    def _send(self, reuse: bool) -> Response:
        connection = None
        if reuse:
            connection, self._kept = self._kept, None
        connection = connection or Connection(*self._target, **self._options)
        try:
            response = connection.request(self._path, **self._request)
            if reuse and connection.open:
                self._kept = connection
            return response
        finally:
            if connection is not self._kept:
                connection.close()

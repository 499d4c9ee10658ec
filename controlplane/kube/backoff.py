"""How long to wait before trying again."""

import asyncio
import random

from controlplane.kube.errors import ApiError

_FIRST = 0.2
# Low enough to be current within ten seconds of the server's return, the lists included.
_CAP = 4.0


def delay_after(failures: int, error: ApiError | None = None, cap: float = _CAP) -> float:
    ceiling = min(cap, _FIRST * 2.0 ** min(failures - 1, 20))
    asked = error.retry_after if error else 0.0
    return max(ceiling * random.uniform(0.5, 1), asked * random.uniform(1, 1.1))


class Backoff:
    def __init__(self) -> None:
        self._failures = 0

    def reset(self) -> None:
        self._failures = 0

    def next_delay(self, error: ApiError | None = None) -> float:
        self._failures += 1
        return delay_after(self._failures, error)

    async def wait(self, error: ApiError | None = None) -> None:
        await asyncio.sleep(self.next_delay(error))

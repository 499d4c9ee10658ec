"""Which fleets need a look, and when. A fleet is never in the hands of two workers at once."""

import asyncio
import contextlib
from collections.abc import AsyncIterator


class Agenda:
    def __init__(self) -> None:
        self._due: dict[str, None] = {}
        self._taken: set[str] = set()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._changed = asyncio.Event()

    def add(self, fleet: str) -> None:
        self._due[fleet] = None
        self._changed.set()

    def add_later(self, fleet: str, seconds: float) -> None:
        """Replaces the fleet's earlier appointment."""
        self.cancel(fleet)
        self._timers[fleet] = asyncio.get_running_loop().call_later(seconds, self.add, fleet)

    def cancel(self, fleet: str) -> None:
        if timer := self._timers.pop(fleet, None):
            timer.cancel()

    @contextlib.asynccontextmanager
    async def take(self) -> AsyncIterator[str]:
        # A look often needs no request, and a thousand of those in a row would stall the loop.
        await asyncio.sleep(0)
        while (fleet := next((due for due in self._due if due not in self._taken), None)) is None:
            self._changed.clear()
            await self._changed.wait()
        del self._due[fleet]
        self._taken.add(fleet)
        try:
            yield fleet
        finally:
            self._taken.remove(fleet)
            self._changed.set()

"""Lets kinds that are listed again at the same time reach the store together."""

import asyncio

# One kind that cannot be listed must not hold back the rest for long.
_LONGEST_WAIT = 3.0


class Rendezvous:
    """Without it, a route that moved to a new Service during an outage could be served before the Service."""

    def __init__(self) -> None:
        self._awaited: set[str] = set()
        self._all_here = asyncio.Event()

    def expect(self, kind: str) -> None:
        self._awaited.add(kind)

    def arrive(self, kind: str) -> None:
        self._awaited.discard(kind)
        if not self._awaited:
            self._release()

    async def meet(self, kind: str) -> None:
        """All who wait resume in one turn of the event loop, before anything reads the store."""
        loop = asyncio.get_running_loop()
        all_here = self._all_here
        self._awaited.discard(kind)
        # The last to come waits too, so that it does not run a turn ahead of the others.
        timer = loop.call_later(_LONGEST_WAIT if self._awaited else 0, self._release)
        try:
            await all_here.wait()
        finally:
            timer.cancel()

    def _release(self) -> None:
        self._all_here.set()
        self._all_here = asyncio.Event()

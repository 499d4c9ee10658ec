"""What happened when, and which invariants broke."""

import time


class Timeline:
    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.violations: list[str] = []
        self._start = time.monotonic()

    def note(self, event: str, at: float | None = None) -> None:
        elapsed = (at or time.monotonic()) - self._start
        print(f"seed {self.seed} {time.strftime('%T')} {elapsed:7.1f}s  {event}\n", end="", flush=True)

    def broken(self, invariant: str, detail: str, at: float | None = None) -> None:
        self.violations.append(f"{invariant}: {detail}")
        if len(self.violations) <= 50:
            self.note(f"BROKEN {invariant}: {detail}", at)

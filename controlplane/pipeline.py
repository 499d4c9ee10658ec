"""From the store to the snapshot cache. A pass starts at once; what arrives meanwhile joins the next."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Generator, Hashable
from typing import TypeVar

import structlog
from prometheus_client import Histogram

from controlplane.envoy.renderer import ALL_ADDRESSES, Renderer
from controlplane.model.configuration import Changes, Configuration
from controlplane.model.fleets import Exposure
from controlplane.objects.kinds import KINDS
from controlplane.objects.meta import Key
from controlplane.objects.store import Store
from controlplane.translate.inputs import TranslationSettings
from controlplane.translate.stragglers import Stragglers
from controlplane.translate.translator import Translator
from controlplane.xds.resource import SnapshotChanges

T = TypeVar("T")

_SLICE_SECONDS = 0.005
_STRAGGLER_WAIT_SECONDS = 0.25

_PASS_SECONDS = Histogram(
    "holdfast_translation_seconds",
    "Time from the start of a translation pass to its publication.",
    buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10),
)

log = structlog.get_logger()


class Pipeline:
    def __init__(
        self,
        store: Store,
        settings: TranslationSettings,
        publish: Callable[[SnapshotChanges, float], None],
        listen_address: str = ALL_ADDRESSES,
    ) -> None:
        self.settings = settings
        self.configuration: Configuration | None = None
        """None before the first pass. Its views are live: copy what you need before you await."""
        self._store = store
        self._publish = publish
        self._translator = Translator(settings)
        self._renderer = Renderer(listen_address)
        self._stragglers = Stragglers()
        self._subscribers: list[Callable[[Changes], None]] = []
        self._objects = {key: None for kind in KINDS for key in store.of_kind(kind)}
        self._reports: dict[Hashable, Callable[[], None]] = {}
        self._oldest_event: float | None = None
        self._waiting: list[asyncio.Future[None]] = []
        self._unpublished: Changes | None = None
        self._wake = asyncio.Event()
        self._in_pass = False
        store.subscribe(self._note_object)
        store.when_complete(self._note_event)

    def subscribe(self, callback: Callable[[Changes], None]) -> None:
        """Called after every pass, first with everything. It must only take note."""
        self._subscribers.append(callback)

    def report_exposure(self, fleet: str, exposure: Exposure | None) -> None:
        self._note_report(("exposure", fleet), lambda: self._translator.report_exposure(fleet, exposure))

    def report_rejection(self, fleet: str, message: str | None) -> None:
        self._note_report(("rejection", fleet), lambda: self._translator.report_rejection(fleet, message))

    def report_crd_versions(self, versions: frozenset[str]) -> None:
        self._note_report("crd versions", lambda: self._translator.report_crd_versions(versions))

    async def settled(self) -> None:
        """Return once all that the store held at the call is published."""
        if self.configuration is not None and not self._in_pass and not self._wake.is_set():
            return
        waiter = asyncio.get_running_loop().create_future()
        self._waiting.append(waiter)
        self._note_event()
        await waiter

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            self._in_pass = True
            waiting, self._waiting = self._waiting, []
            try:
                with _PASS_SECONDS.time():
                    await self._pass()
            except BaseException:
                self._waiting += waiting
                self._wake.set()
                raise
            finally:
                self._in_pass = False
            for waiter in waiting:
                if not waiter.done():
                    waiter.set_result(None)

    def _note_object(self, key: Key) -> None:
        self._objects[key] = None
        self._note_event()

    def _note_report(self, subject: Hashable, deliver: Callable[[], None]) -> None:
        """Kept for the next pass, since the translator's inputs must not change during one."""
        self._reports[subject] = deliver
        self._note_event()

    def _note_event(self) -> None:
        # Nothing is translated from a store that lacks a kind: that would read as "nothing there".
        if self._store.complete:
            self._oldest_event = self._oldest_event or time.monotonic()
            self._wake.set()

    async def _pass(self) -> None:
        since = self._oldest_event or time.monotonic()
        changes = await self._translate()
        deadline = asyncio.get_running_loop().time() + _STRAGGLER_WAIT_SECONDS
        while self._stragglers.expected and self.configuration and await self._woken_before(deadline):
            changes = await self._translate()
        self._stragglers.give_up()
        self._publish(await _in_slices(self._renderer.render(changes)), since)
        self._unpublished = None
        self.configuration = self._translator.configuration
        for key, error in (*self._translator.take_failures(), *self._renderer.take_failures()):
            log.error("cannot translate; keeping its last result", subject=str(key), exc_info=error)
        for subscriber in self._subscribers:
            subscriber(changes)
        if self._waiting:
            self._wake.set()

    async def _woken_before(self, deadline: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await self._wake.wait()
        return asyncio.get_running_loop().time() < deadline

    async def _translate(self) -> Changes:
        """Take in what is pending, and return all that is not yet published."""
        self._wake.clear()
        self._oldest_event = None
        changes = await _in_slices(self._translation())
        self._stragglers.note(changes)
        self._unpublished = self._unpublished.followed_by(changes) if self._unpublished else changes
        return self._unpublished

    def _translation(self) -> Generator[None, None, Changes]:
        reports, self._reports = self._reports, {}
        for deliver in reports.values():
            deliver()
        # Read in one step, so that the pass sees a state that the store really had.
        objects, self._objects = [(key, self._store.get(key)) for key in self._objects], {}
        for key, obj in objects:
            self._translator.update(key, obj)
            yield
        return (yield from self._translator.run())


async def _in_slices(work: Generator[None, None, T]) -> T:
    """Run it to its end, letting the event loop in every few milliseconds."""
    while True:
        deadline = time.perf_counter() + _SLICE_SECONDS
        try:
            while time.perf_counter() < deadline:
                next(work)
        except StopIteration as done:
            result: T = done.value
            return result
        await asyncio.sleep(0)

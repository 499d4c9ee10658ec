"""Keeps one kind in the store equal to the API server's, in one namespace or in all.

The store changes only by a whole list, or by a watch that continues that list with no gap. Resource
versions cannot show that there was no gap, because a restored etcd hands them out again. So a watch is
resumed only if nothing suggests that the server was restarted; otherwise the kind is relisted.
"""

import asyncio
import contextlib
import math
import random
import time
from collections.abc import AsyncIterator, Callable, Mapping

import structlog

from controlplane.kube import metrics
from controlplane.kube.backoff import Backoff
from controlplane.kube.client import KubeClient
from controlplane.kube.coalesce import Coalesced
from controlplane.kube.collection import Change, Collection, ListDiff, revision
from controlplane.kube.discovery import Discovery
from controlplane.kube.errors import ApiError, Forbidden, Gone, NotFound, Unreachable
from controlplane.kube.relist_barrier import RelistBarrier
from controlplane.kube.replay import missed_nothing
from controlplane.kube.watch_state import WatchState
from controlplane.objects.kinds import Kind
from controlplane.objects.meta import Key, KubeObject
from controlplane.objects.store import Store

log = structlog.get_logger()

# Short, because only a watch's punctual end shows that its connection still lives.
WATCH_SECONDS = (4, 6)
_POLL_PERIOD = 2.0
# A last resort, for a server that lost events without any sign.
_RELIST_PERIOD = 1800.0
_MOST_BROKEN_WATCHES = 3
# How long catching up relies on watches, before it falls back on a list.
_CATCH_UP_PATIENCE = 12.0
_PUTS_PER_TURN = 500


class Reflector:
    def __init__(
        self,
        client: KubeClient,
        kind: Kind,
        store: Store,
        namespace: str = "",
        *,
        discovery: Discovery | None = None,
        barrier: RelistBarrier | None = None,
        on_listed: Callable[["Reflector"], None] | None = None,
    ) -> None:
        """`on_listed` runs after each list, and then marks the kind as listed in the store in our place."""
        self.kind = kind
        self.namespace = namespace
        self.version: str | None = None if kind.custom else kind.versions[0]
        self.state = WatchState(client.health, kind.name, namespace)
        self.undecodable: dict[Key, str] = {}
        self._client = client
        self._store = store
        self._discovery = discovery or Discovery(client)
        self._barrier = barrier or RelistBarrier()
        self._on_listed = on_listed or (lambda _: store.mark_listed(kind.name))
        self._backoff = Backoff()
        self._sync = Coalesced(self._wait_until_current)

        self._version_confirmed = False
        self._position = ""
        self._position_valid_at = -math.inf
        """When the server last accepted `_position`, or gave it to us."""
        self._listed_at = -math.inf
        self._relist_forced_at = -math.inf
        self.absent = False
        """The CRD or the namespace does not exist."""
        self._watching = False
        self._interrupter: asyncio.Timeout | None = None
        self._progress = asyncio.Event()

    @property
    def position(self) -> int:
        """The revision that a watch has reached or would resume from, or -1 if a relist is due anyway."""
        return -1 if self._relist_forced else revision(self._position)

    @property
    def _relist_forced(self) -> bool:
        return self._relist_forced_at > self._listed_at

    async def run(self) -> None:
        with self._client.health.subscribed(self):
            while True:
                try:
                    await self._list_and_watch()
                except ApiError as error:
                    self._barrier.expect(self)
                    await self._wait_to_retry(error)

    def force_relist(self) -> None:
        """A list under way is left to finish first, or an unstable server would never let one finish."""
        self._relist_forced_at = time.monotonic()
        self._watching = False
        self._barrier.expect(self)
        self._backoff.reset()
        self._interrupt()

    def retry_now(self) -> None:
        self._backoff.reset()
        if self.state.error and not self._watching:
            self._interrupt()

    async def catch_up(self, since: float | None = None) -> None:
        """Return once the store holds all that the server held at `since` or now, however long that takes."""
        await self._sync.since(time.monotonic() if since is None else since)

    async def ahead_of_storage(self) -> bool:
        """Whether we have seen a revision that etcd has not reached, which means that it was restored."""
        seen = self.position
        return seen >= 0 and await self._collection().stored_revision() < seen

    def _collection(self, on_late: Callable[[ApiError], None] | None = None) -> Collection:
        return Collection(self._client, self.kind, self.version or "", self.namespace, on_late)

    def _held(self) -> Mapping[Key, KubeObject]:
        objects = self._store.of_kind(self.kind.name)
        if not self.namespace:
            return objects
        return {key: each for key, each in objects.items() if key.namespace == self.namespace}

    # Listing

    async def _list_and_watch(self) -> None:
        began_at = time.monotonic()
        self.state.listing = True
        self._barrier.expect(self)
        # Discovery is a round trip that a relist can mostly do without: a 404 or 403 tells when it cannot.
        known, self._version_confirmed = self._version_confirmed, False
        if self.kind.custom and not known and not await self._discover(began_at):
            return await self._wait_while_absent(began_at)
        collection = self._collection(self.state.failed)
        try:
            diff = await collection.list(self._held())
        except Forbidden:
            # A namespace's Roles go with it.
            if not self.namespace or await self._discovery.namespace_exists(self.namespace, began_at):
                raise
            return await self._wait_while_absent(began_at)
        except ApiError as error:
            self._version_confirmed = known and not isinstance(error, NotFound)
            raise
        self._version_confirmed = self.version == self.kind.versions[0]
        metrics.LISTS.labels(self.kind.name).inc()
        await self._commit(diff)
        stale_cache = await collection.cache_outlived_restore(revision(diff.version))
        if self._relist_forced_at > diff.asked_at:
            return None
        # It would keep the listed version of every object for as long as the watch lasts.
        del diff
        if not stale_cache:
            self._position_valid_at = time.monotonic()
            return await self._watch(collection)
        # A watch would replay changes that the restore undid, and then miss new ones.
        self._recovered()
        async with self._interruptible():
            return await asyncio.sleep(_POLL_PERIOD)

    async def _discover(self, since: float) -> bool:
        served = await self._discovery.served_version(self.kind, since)
        if served is None:
            await self._discovery.confirm_absent(self.kind, self.namespace, since)
        if served != self.version and self._listed_at > -math.inf:
            log.info("kind installed" if served else "kind removed", kind=self.kind.name, version=served)
        self.version = served
        return served is not None

    async def _wait_while_absent(self, since: float) -> None:
        await self._commit(ListDiff(asked_at=since, gone=set(self._held())))
        self._recovered()
        self.absent = True
        try:
            while self._relist_forced_at < self._listed_at:
                async with self._interruptible():
                    # All absent kinds look at the same moments, and so share one request.
                    await asyncio.sleep(_POLL_PERIOD - time.monotonic() % _POLL_PERIOD)
                    asked_at = time.monotonic() - _POLL_PERIOD / 4
                    if not await self._still_absent(asked_at):
                        return
                    self.state.was_current_at(asked_at)
        finally:
            self.absent = False

    async def _still_absent(self, since: float) -> bool:
        if self.version is None:
            return await self._discovery.served_version(self.kind, since) is None
        return not await self._discovery.namespace_exists(self.namespace, since)

    async def _commit(self, diff: ListDiff) -> None:
        if diff.differs and self._store.complete:
            await self._barrier.wait(self)
        else:
            self._barrier.withdraw(self)
        for count, changed in enumerate(diff.changed, 1):
            self._store.put(changed)
            if count % _PUTS_PER_TURN == 0:
                await asyncio.sleep(0)
        for count, key in enumerate(diff.gone, 1):
            self._store.delete(key)
            if count % _PUTS_PER_TURN == 0:
                await asyncio.sleep(0)
        for key, problem in diff.undecodable.items():
            self._note_undecodable(key, problem)
        self.undecodable = diff.undecodable
        self._position = diff.version
        self._listed_at = diff.asked_at
        self.state.was_current_at(diff.asked_at)
        self._on_listed(self)
        self._announce_progress()

    # Watching

    async def _watch(self, collection: Collection) -> None:
        """Open one watch after another. Returns or raises when the kind must be relisted."""
        relist_at = time.monotonic() + _RELIST_PERIOD * random.uniform(0.75, 1.25)
        broken, resuming = 0, False
        try:
            while self._may_resume(time.monotonic()) and time.monotonic() < relist_at:
                valid_at = self._position_valid_at
                try:
                    async with self._interruptible():
                        await self._watch_once(collection)
                        broken, resuming = 0, False
                except Gone:
                    # The server lost its history while the watch was broken, so it may have been restarted.
                    # Kinds whose versions a restored etcd has handed out again would get no such error.
                    if resuming and not self._relist_forced:
                        self._client.health.force_relist()
                    raise
                except (NotFound, Forbidden):
                    raise
                except ApiError as error:
                    self._watching, resuming = False, True
                    broken += self._position_valid_at != valid_at
                    if broken >= _MOST_BROKEN_WATCHES or not self._may_resume(time.monotonic()):
                        raise
                    # If this turns out to be an outage, other kinds must wait for our relist.
                    self._barrier.expect(self)
                    await self._wait_to_retry(error)
        finally:
            self._watching = False

    async def _watch_once(self, collection: Collection) -> None:
        seconds = random.randint(*WATCH_SECONDS)
        with await collection.open_watch(self._position, seconds) as watch:
            if not self._may_resume(watch.sent_at):
                raise Unreachable("the watch was resumed too late")
            self._watching, self._position_valid_at = True, watch.sent_at
            self._barrier.withdraw(self)
            self.state.watch_opened()
            self._announce_progress()
            await collection.follow(watch, seconds, self._apply)
        self._position_valid_at = time.monotonic()
        self.state.was_current_at(watch.sent_at + seconds)
        self._recovered()

    def _may_resume(self, at: float) -> bool:
        return not self._relist_forced and self._client.health.uninterrupted(self._position_valid_at, at)

    def _apply(self, change: Change) -> None:
        key = change.key
        if change.object is not None:
            self._store.put(change.object)
        elif key is not None:
            self._store.delete(key)
        if key is not None and change.problem:
            self._note_undecodable(key, change.problem)
        elif key is not None:
            self.undecodable.pop(key, None)
        self._position = change.version

    def _note_undecodable(self, key: Key, problem: str) -> None:
        if self.undecodable.get(key) != problem:
            self.undecodable[key] = problem
            log.warning("object cannot be decoded, so its routes are closed", object=str(key), error=problem)

    # Retrying

    def _recovered(self) -> None:
        self.state.recovered()
        self._backoff.reset()

    async def _wait_to_retry(self, error: ApiError) -> None:
        self.state.failed(error)
        delay = self._backoff.next_delay(error)
        if error.retry_after:
            await asyncio.sleep(delay)
        else:
            async with self._interruptible():
                await asyncio.sleep(delay)

    @contextlib.asynccontextmanager
    async def _interruptible(self) -> AsyncIterator[None]:
        """A block that `_interrupt` ends early."""
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as self._interrupter:
                    yield
        finally:
            self._interrupter = None

    def _interrupt(self) -> None:
        if self._interrupter and not self._interrupter.expired():
            self._interrupter.reschedule(0)

    # Catching up

    def _announce_progress(self) -> None:
        self._progress.set()
        self._progress = asyncio.Event()

    async def _wait_until_current(self) -> None:
        asked_at = time.monotonic()
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CATCH_UP_PATIENCE + 6 * self._client.health.latency):
                    return await self._check_until_current(asked_at)
            if self._client.health.error is None and not (self.state.refused or self.state.listing):
                self.force_relist()

    async def _check_until_current(self, asked_at: float) -> None:
        backoff = Backoff()
        while self._listed_at < asked_at:
            if not (self.absent or self._watching):
                await self._progress.wait()
                continue
            listed_at = self._listed_at
            try:
                current = await self._is_current(asked_at)
            except ApiError as error:
                if not isinstance(error, Gone):
                    await backoff.wait(error)
                elif self._listed_at == listed_at:
                    self.force_relist()
                    await self._progress.wait()
                continue
            # If the heartbeat had a gap, only the watch's punctual end shows that etcd was not restored.
            checked_at = time.monotonic()
            while current and not self.absent and self._listed_at == listed_at:
                if self._may_resume(checked_at):
                    break
                await self._progress.wait()
            if self._listed_at != listed_at:
                continue
            if current:
                self.state.was_current_at(asked_at)
                return
            if self.absent:
                self.force_relist()
            elif self._watching:
                self._interrupt()  # The watch is stuck, and a new one carries on from where it stopped.
            await self._progress.wait()

    async def _is_current(self, asked_at: float) -> bool:
        """Uses new requests, since our own watch may be what is stuck."""
        if self.absent:
            return await self._still_absent(asked_at)
        return await missed_nothing(
            self._collection(), lambda: revision(self._position), self._client.health.latency
        )

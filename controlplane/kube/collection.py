"""One kind on the API server: its lists, its watches and its revision. Nothing here retries."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from controlplane.kube.client import KubeClient, Response, decode
from controlplane.kube.errors import ApiError, Unreachable, error_from
from controlplane.kube.paths import object_path
from controlplane.objects.kinds import Kind
from controlplane.objects.meta import Key, KubeObject

FIRST_PAGE = 250
_LARGEST_PAGE = 500
_PAGE_BYTES = 4 * 2**20
# How long decoding may keep the event loop.
_TURN = 0.002
# How long past its agreed end a watch may stay open before its connection counts as dead.
_OVERRUN = 2.0
_NO_SUCH_OBJECT = "metadata.name=holdfast-probe"


class _ListMetadata(msgspec.Struct, rename="camel"):
    resource_version: str
    next_page: str = msgspec.field(name="continue", default="")


class _Page(msgspec.Struct):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None


class _Identity(msgspec.Struct, rename="camel", gc=False):
    resource_version: str
    name: str = ""
    namespace: str = ""


class _Identified(msgspec.Struct, gc=False):
    metadata: _Identity


class _WireEvent(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


class Change(msgspec.Struct, gc=False):
    version: str
    key: Key | None = None
    """None for a bookmark."""
    object: KubeObject | None = None
    """None if it is deleted or cannot be read."""
    problem: str = ""


@dataclass
class Listing:
    """A whole, consistent list, as its difference from what was held."""

    asked_at: float
    version: str = ""
    pages: int = 0
    changed: list[KubeObject] = field(default_factory=list)
    gone: set[Key] = field(default_factory=set)
    undecodable: dict[Key, str] = field(default_factory=dict)

    @property
    def differs(self) -> bool:
        return bool(self.changed or self.gone)


def revision(version: str) -> int:
    """A resource version as etcd's revision, or -1 from a server whose versions are not numbers."""
    return int(version) if version.isdecimal() else -1


class Collection:
    def __init__(
        self,
        client: KubeClient,
        kind: Kind,
        version: str,
        namespace: str = "",
        on_late: Callable[[ApiError], None] | None = None,
        insistent: bool = False,
    ) -> None:
        self._insistent = insistent
        self._client = client
        self._kind = kind
        self._on_late = on_late
        self._path = object_path(kind, version, namespace)
        self._probe_path = object_path(kind, version, (namespace or "default") if kind.namespaced else "")
        selectors = {"fieldSelector": kind.field_selector, "labelSelector": kind.label_selector}
        self._selectors = {name: value for name, value in selectors.items() if value}
        self._decoder = msgspec.json.Decoder(kind.type)
        self.asked_at = 0.0
        """When the request that last told a revision was sent."""

    async def stored_revision(self) -> int:
        """By a consistent read of one key that does not exist: the cheapest request that reaches etcd."""
        return await self._probe({})

    async def cached_revision(self) -> int:
        """How far the server's watch cache has come."""
        return await self._probe({"resourceVersion": "0"})

    async def _probe(self, params: Mapping[str, str]) -> int:
        fields = ",".join(filter(None, (self._kind.field_selector, _NO_SUCH_OBJECT)))
        params = {**self._selectors, **params, "fieldSelector": fields}
        with await self._client.open(self._probe_path, params, self._on_late, self._insistent) as response:
            self.asked_at = response.sent_at
            return revision(decode(await response.body(), _Page).metadata.resource_version)

    async def list(self, held: Mapping[Key, KubeObject]) -> Listing:
        """Compares content, not versions: a restored etcd hands out the same versions again."""
        listing = Listing(asked_at=time.monotonic(), gone=set(held))
        params = {**self._selectors, "limit": str(FIRST_PAGE)}
        while True:
            with await self._client.open(self._path, params, self._on_late) as response:
                body = await response.body()
            if not listing.pages:
                listing.asked_at = response.sent_at
            await asyncio.sleep(0)
            page = decode(body, _Page)
            listing.pages += 1
            listing.version = listing.version or page.metadata.resource_version
            await self._compare(page.items or (), held, listing)
            if not page.metadata.next_page:
                return listing
            fitting = _PAGE_BYTES * len(page.items or ()) // len(body) or _LARGEST_PAGE
            params |= {"continue": page.metadata.next_page, "limit": str(min(fitting, _LARGEST_PAGE))}

    async def _compare(
        self, items: Sequence[msgspec.Raw], held: Mapping[Key, KubeObject], listing: Listing
    ) -> None:
        turn_ends = time.monotonic() + _TURN
        for item in items:
            found = self._decode(item)
            assert found.key
            if found.object is None:
                listing.undecodable[found.key] = found.problem
            else:
                listing.gone.discard(found.key)
                if (trimmed := found.object.trimmed()) != held.get(found.key):
                    listing.changed.append(trimmed)
            if time.monotonic() > turn_ends:
                await asyncio.sleep(0)
                turn_ends = time.monotonic() + _TURN

    async def open_watch(self, version: str, seconds: int) -> Response:
        params = {
            **self._selectors,
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        return await self._client.open(self._path, params, self._on_late)

    async def follow(self, watch: Response, seconds: int, on_change: Callable[[Change], None]) -> float:
        """Read a watch to its agreed end, and return how long it had been quiet by then.

        Any other end raises, an early one too: that is how a server that is shutting down leaves.
        """
        heard_at = time.monotonic()
        unfinished = bytearray()
        try:
            async with asyncio.timeout(seconds + _OVERRUN):
                while chunk := await watch.chunk():
                    *lines, rest = chunk.split(b"\n")
                    if lines and unfinished:
                        lines[0] = bytes(unfinished) + lines[0]
                        unfinished.clear()
                    unfinished += rest
                    turn_ends = time.monotonic() + _TURN
                    for line in filter(None, lines):
                        on_change(self._decode_event(line))
                        if time.monotonic() > turn_ends:
                            await asyncio.sleep(0)
                            turn_ends = time.monotonic() + _TURN
                    heard_at = time.monotonic()
        except TimeoutError:
            raise Unreachable("the watch went silent") from None
        if unfinished.strip():
            on_change(self._decode_event(bytes(unfinished)))
        ended_at = time.monotonic()
        if ended_at - watch.sent_at < seconds * 0.95:
            raise Unreachable("the watch ended early")
        return ended_at - heard_at

    def _decode_event(self, line: bytes) -> Change:
        event = decode(line, _WireEvent)
        match event.type:
            case "ADDED" | "MODIFIED":
                return self._decode(event.object)
            case "DELETED":
                return self._identify(event.object)
            case "BOOKMARK":
                return Change(self._identify(event.object).version)
        raise error_from(0, bytes(event.object))

    def _decode(self, item: msgspec.Raw) -> Change:
        try:
            found = self._decoder.decode(item)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return self._identify(item, problem=str(error))
        return Change(found.metadata.resource_version, found.key, found)

    def _identify(self, item: msgspec.Raw, problem: str = "") -> Change:
        named = decode(item, _Identified).metadata
        return Change(
            named.resource_version, Key(self._kind.name, named.namespace, named.name), None, problem
        )

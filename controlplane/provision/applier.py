"""Writing one object, when every replica may be doing the same and there is no leader.

- Only an object whose controller is the fleet's owner is ever changed. Every write names the version that
  this was checked on.
- Each object is stamped with a digest of what was wanted. One with another stamp was written by a replica of
  another version, or with other news. It is left alone until what we want changes, or the resync insists.
- So an object is written once per change, and two replicas that disagree do not take turns.
"""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple, cast

import msgspec

from controlplane.envoy.bootstrap import Json
from controlplane.kube.client import APPLY, KubeClient, decode
from controlplane.kube.errors import ApiError, Conflict, NotFound
from controlplane.kube.paths import object_path
from controlplane.objects.kinds import Kind
from controlplane.objects.meta import Key
from controlplane.objects.store import Store
from controlplane.provision import metrics
from controlplane.provision.naming import DIGEST_ANNOTATION, FLEET_ANNOTATION
from controlplane.provision.owned import Owned
from controlplane.provision.wanted import Wanted, digest_of

# Apply has no create-only mode. It ignores the version when it creates, and no object has this one.
_ONLY_IF_ABSENT = "1"
_ATTEMPTS = 3


class NameTaken(ApiError):
    """By an object that is not ours."""


class AwaitingRemoval(ApiError):
    """The name is held by an object of ours that is on its way out."""


class _Outcome(NamedTuple):
    digest: str
    content: str | None
    """A digest of what our write resulted in, after the server's normalising and any admission webhooks."""


class Applier:
    def __init__(self, client: KubeClient, kinds: Mapping[str, Kind], watched: Store) -> None:
        self._client = client
        self._kinds = kinds
        self._watched = watched
        self._outcomes: dict[Key, _Outcome] = {}

    def cached(self, key: Key) -> Owned | None:
        return cast(Owned | None, self._watched.get(key))

    def forget(self, key: Key) -> None:
        self._outcomes.pop(key, None)

    async def ensure(self, wanted: Wanted, insist: bool = False) -> None:
        # The watch sees only objects with our label, so absence from it proves nothing.
        live = self.cached(wanted.key) or await self._read(wanted.key)
        for _ in range(_ATTEMPTS - 1):
            with contextlib.suppress(Conflict):
                return await self._bring_in_line(wanted, live, insist)
            live = await self._read(wanted.key)
        return await self._bring_in_line(wanted, live, insist)

    async def delete(self, live: Owned) -> None:
        exactly = {"uid": live.metadata.uid, "resourceVersion": live.metadata.resource_version}
        metrics.WRITES.labels(live.KIND).inc()
        # After a conflict the watch brings the newer version, which is judged afresh.
        with contextlib.suppress(NotFound, Conflict):
            body = {"preconditions": exactly, "propagationPolicy": "Background"}
            await self._client.request("DELETE", self._path(live.key), body=body)

    async def _bring_in_line(self, wanted: Wanted, live: Owned | None, insist: bool) -> None:
        last = self._outcomes.get(wanted.key)
        if last is not None and last.digest != wanted.digest:
            last = None
        if live is not None:
            _require_ours(wanted, live)
        if live is None or _needs_writing(wanted, live, last, insist):
            written = await self._write(wanted, live)
            self._outcomes[wanted.key] = _Outcome(wanted.digest, digest_of(_content(written)))
        elif last is None:
            self._outcomes[wanted.key] = _Outcome(wanted.digest, None)

    async def _write(self, wanted: Wanted, live: Owned | None) -> Owned:
        manifest = wanted.completed(live)
        metadata = dict(manifest["metadata"])
        metadata["annotations"] = metadata["annotations"] | {DIGEST_ANNOTATION: wanted.digest}
        metadata["resourceVersion"] = live.metadata.resource_version if live else _ONLY_IF_ABSENT
        metrics.WRITES.labels(wanted.key.kind).inc()
        answer = await self._client.request(
            "PATCH",
            self._path(wanted.key),
            params={"fieldManager": "holdfast", "force": "true"},
            body=manifest | {"metadata": metadata},
            content_type=APPLY,
        )
        return self._decode(wanted.key, answer)

    async def _read(self, key: Key) -> Owned | None:
        try:
            return self._decode(key, await self._client.request("GET", self._path(key)))
        except NotFound as error:
            if error.definite:
                return None
            raise

    def _decode(self, key: Key, answer: bytes) -> Owned:
        return cast(Owned, decode(answer, self._kinds[key.kind].type)).trimmed()

    def _path(self, key: Key) -> str:
        return object_path(self._kinds[key.kind], "v1", key.namespace, key.name)


def _require_ours(wanted: Wanted, live: Owned) -> None:
    fleet = wanted.manifest["metadata"]["annotations"][FLEET_ANNOTATION]
    if live.metadata.deletion_timestamp:
        raise AwaitingRemoval(f"{live.key} is being deleted")
    if live.belongs_to(wanted.owner_uid):
        return
    if live.controller and live.metadata.annotations.get(FLEET_ANNOTATION) == fleet:
        raise AwaitingRemoval(f"{live.key} belongs to an earlier {live.controller.kind} of this name")
    owner = wanted.manifest["metadata"]["ownerReferences"][0]["kind"]
    raise NameTaken(
        f"{live.key} exists and does not belong to this {owner}: delete it, or rename the {owner}"
    )


def _needs_writing(wanted: Wanted, live: Owned, last: _Outcome | None, insist: bool) -> bool:
    """`last` is None if this is the first time that we want exactly this."""
    if wanted.overdue(live):
        return True
    stamp = live.metadata.annotations.get(DIGEST_ANNOTATION)
    if stamp != wanted.digest:
        return stamp is None or last is None or insist
    content = _content(live)
    manifest = {
        name: part for name, part in wanted.completed(live).items() if name not in ("apiVersion", "kind")
    }
    return not _covers(content, manifest) and (last is None or last.content != digest_of(content))


def _content(live: Owned) -> Json:
    """All but what changes by itself."""
    metadata = msgspec.structs.replace(live.metadata, resource_version="", generation=0)
    content: Json = msgspec.to_builtins(msgspec.structs.replace(live, metadata=metadata, status={}))
    return content


def _covers(live: object, wanted: object) -> bool:
    """Whether `live` has all of `wanted`. It may have more: defaults, and other managers' fields."""
    if isinstance(wanted, dict):
        return isinstance(live, dict) and all(_covers(live.get(name), part) for name, part in wanted.items())
    if isinstance(wanted, list):
        if not isinstance(live, list | tuple):
            return live is None and not wanted
        return len(live) == len(wanted) and all(map(_covers, live, wanted))
    return live == wanted

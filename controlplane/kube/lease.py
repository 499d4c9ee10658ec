"""Leases as the API server stores them."""

import datetime
from typing import Any, ClassVar

import msgspec

from controlplane.kube.client import KubeClient, decode
from controlplane.kube.errors import NotFound
from controlplane.kube.paths import object_path
from controlplane.objects.kinds import Kind
from controlplane.objects.meta import Fields, KubeObject


class LeaseSpec(Fields, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class Lease(KubeObject, frozen=True):
    KIND: ClassVar[str] = "Lease"
    ANNOTATIONS_READ: ClassVar[bool] = True

    spec: LeaseSpec = LeaseSpec()


LEASES = Kind(Lease, "coordination.k8s.io", "leases")


def micro_time() -> str:
    """For people who read a Lease. We never compare these times with a clock."""
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class _WholeMetadata(msgspec.Struct):
    metadata: dict[str, Any]


class LeaseApi:
    """One Lease, by name."""

    def __init__(self, client: KubeClient, namespace: str, name: str) -> None:
        self._client = client
        self._collection = object_path(LEASES, "v1", namespace)
        self._path = object_path(LEASES, "v1", namespace, name)
        self._metadata: dict[str, Any] = {}

    async def read(self, deadline: float) -> Lease | None:
        try:
            return self._remember(await self._client.request("GET", self._path, deadline=deadline))
        except NotFound as error:
            if error.definite:
                return None
            raise

    async def write(self, lease: Lease, deadline: float) -> Lease:
        """Create it if it has no resource version, and otherwise replace exactly that version."""
        exists = bool(lease.metadata.resource_version)
        body = msgspec.to_builtins(lease) | {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
        if exists:
            # Owner references and finalizers are not ours to drop.
            body["metadata"] = self._metadata | body["metadata"]
        method, path = ("PUT", self._path) if exists else ("POST", self._collection)
        return self._remember(await self._client.request(method, path, body=body, deadline=deadline))

    async def delete(self, resource_version: str, deadline: float) -> None:
        body = {"preconditions": {"resourceVersion": resource_version}} if resource_version else None
        try:
            await self._client.request("DELETE", self._path, body=body, deadline=deadline)
        except NotFound as error:
            if not error.definite:
                raise

    def _remember(self, answer: bytes) -> Lease:
        whole = decode(answer, _WholeMetadata).metadata
        self._metadata = {name: whole[name] for name in ("ownerReferences", "finalizers") if name in whole}
        return decode(answer, Lease)

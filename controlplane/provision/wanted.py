"""An object that should exist, and the parts of it that depend on what is already there."""

import hashlib
import time
from functools import cached_property

import msgspec

from controlplane.envoy.bootstrap import Json
from controlplane.objects.meta import Key
from controlplane.provision.certificates import CertificateAuthority, Issued
from controlplane.provision.identity import identity_files
from controlplane.provision.manifests import DEFAULT_REPLICAS
from controlplane.provision.owned import Owned, Secret, base64_entries


def digest_of(content: object) -> str:
    return hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()[:20]


class Wanted:
    def __init__(self, manifest: Json) -> None:
        self.manifest = manifest
        metadata = manifest["metadata"]
        self.key = Key(manifest["kind"], metadata["namespace"], metadata["name"])
        self.owner_uid: str = metadata["ownerReferences"][0]["uid"]

    @cached_property
    def digest(self) -> str:
        """Equal on replicas of one version that have the same flags and have seen the same objects."""
        return digest_of(self.manifest)

    def completed(self, live: Owned | None) -> Json:
        return self.manifest

    def overdue(self, live: Owned) -> bool:
        """Whether it must be written now, whoever wrote it last."""
        return False


class WantedDeployment(Wanted):
    def __init__(self, manifest: Json, replicas: int | None, autoscaled: bool) -> None:
        super().__init__(manifest)
        self._initial = DEFAULT_REPLICAS if replicas is None else replicas
        if replicas is not None and not autoscaled:
            manifest["spec"]["replicas"] = replicas

    def completed(self, live: Owned | None) -> Json:
        # Leaving the field out would reset it to 1 wherever we were its only manager. Repeating the
        # present count is safe, because the write names the version that it was read from.
        present = live.spec.get("replicas", self._initial) if live else self._initial
        return self.manifest | {"spec": {"replicas": present} | self.manifest["spec"]}


class WantedIdentity(Wanted):
    """Any sound certificate will do, so a replica keeps the one that its sibling has just issued."""

    def __init__(self, manifest: Json, fleet: str, ca: CertificateAuthority, lifetime: float) -> None:
        super().__init__(manifest)
        self._fleet = fleet
        self._ca = ca
        self._lifetime = lifetime

    def held_by(self, live: Owned | None) -> Issued | None:
        """None unless the certificate and the trust are both those of our CA."""
        if not isinstance(live, Secret) or live.data.get("ca.crt") != self._ca.bundle:
            return None
        return self._ca.recognise(self._fleet, live.data.get("tls.crt", b""), live.data.get("tls.key", b""))

    def overdue(self, live: Owned) -> bool:
        return self._still_fresh(live) is None

    def completed(self, live: Owned | None) -> Json:
        issued = self._still_fresh(live) or self._ca.issue_proxy(self._fleet, self._lifetime)
        return self.manifest | {"data": base64_entries(identity_files(issued))}

    def _still_fresh(self, live: Owned | None) -> Issued | None:
        held = self.held_by(live)
        return held if held and time.time() < held.renew_at else None

"""The objects in a manifest."""

import base64

import msgspec

from controlplane.errors import UserError
from controlplane.files import text
from controlplane.files.parser import AliasBudget, parse
from controlplane.files.problems import Unreadable
from controlplane.objects.kinds import KINDS
from controlplane.objects.meta import KubeObject


def objects_from_yaml(manifest: str) -> list[KubeObject]:
    """Decode without the API server's validation."""
    objects = []
    try:
        for line, document in text.documents(text.normalized(manifest.encode())):
            for entry in parse(document, line, AliasBudget()):
                if not entry.value or (kind := KINDS.get(entry.value.get("kind"))) is None:
                    continue
                value = {name: part for name, part in entry.value.items() if name != "status"}
                metadata = value["metadata"] = {"generation": 1, **value["metadata"]}
                metadata["namespace"] = metadata.get("namespace", "default") if kind.namespaced else ""
                if kind.name == "Namespace":
                    labels = metadata.get("labels", {})
                    metadata["labels"] = {**labels, "kubernetes.io/metadata.name": metadata["name"]}
                for name, plain in value.pop("stringData", {}).items():
                    value.setdefault("data", {})[name] = base64.b64encode(plain.encode()).decode()
                try:
                    objects.append(msgspec.convert(value, kind.type))
                except msgspec.ValidationError as error:
                    raise UserError(f"line {entry.line}: {error}") from None
    except Unreadable as error:
        raise UserError(f"line {error.line}: {error}") from None
    return objects

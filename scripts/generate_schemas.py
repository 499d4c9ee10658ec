"""Writes the tables in controlplane/files/schemas, by which manifests on disk are validated.

uv run python -m scripts.generate_schemas            all three; starts the lab's API server
uv run python -m scripts.generate_schemas settings   only ProxySettings, after a change to its CRD
"""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import yaml

from controlplane.files.cel import compile_rule
from controlplane.files.schema import Schema
from controlplane.files.versions import GROUPS
from controlplane.objects.gateway import GATEWAY_GROUP
from controlplane.objects.settings import SETTINGS_GROUP

ROOT = Path(__file__).parent.parent
TABLES = ROOT / "controlplane" / "files" / "schemas"
_OPENAPI_NAMES = {"": "core", "discovery.k8s.io": "discovery", "networking.k8s.io": "networking"}
_TEXT = {"type": "string"}
_TEXTS = {"type": "object", "additionalProperties": _TEXT}
_METADATA_TEXT = (
    "name namespace generateName uid resourceVersion selfLink creationTimestamp deletionTimestamp"
)
# A CRD leaves metadata to the API server.
_METADATA = {
    "type": "object",
    "properties": {
        **dict.fromkeys(_METADATA_TEXT.split(), _TEXT),
        **dict.fromkeys(("labels", "annotations"), _TEXTS),
        **{name: {"type": "integer"} for name in ("generation", "deletionGracePeriodSeconds")},
        **{name: {} for name in ("finalizers", "ownerReferences", "managedFields", "clusterName")},
    },
}


class TableBuilder:
    def __init__(self, components: dict[str, Any] | None = None) -> None:
        self._components = components
        self._kinds: dict[str, dict[str, int]] = {}
        self._places: dict[str, int] = {}

    def add_kind(self, kind: str, version: str, root: dict[str, Any]) -> None:
        properties = {**root["properties"], "apiVersion": _TEXT, "kind": _TEXT, "metadata": _METADATA}
        properties.pop("status", None)
        self._kinds.setdefault(kind, {})[version] = self._place({**root, "properties": properties})

    def text(self, source: str) -> str:
        head = json.dumps({"source": source, "kinds": self._kinds})[:-1]
        return head + ', "schemas": [\n' + ",\n".join(self._places) + "\n]}\n"

    def _place(self, node: dict[str, Any]) -> int:
        return self._places.setdefault(msgspec.json.encode(self._schema(node)).decode(), len(self._places))

    def _schema(self, node: dict[str, Any]) -> Schema:
        while self._components and (reference := node.get("allOf", [node])[0].get("$ref")):
            node = self._components[reference.rpartition("/")[2]]
        either = node.get("x-kubernetes-int-or-string") or node.get("format") == "int-or-string"
        fields = node.get("properties")
        if node.get("x-kubernetes-preserve-unknown-fields"):
            fields = None
        values = node.get("additionalProperties")
        schema = Schema(
            type="int-or-string" if either else node.get("type", "any"),
            format=node["format"] if node.get("format") in ("int32", "byte") else "",
            properties=fields and {name: self._place(field) for name, field in fields.items()},
            additional_properties=self._place(values) if isinstance(values, dict) else None,
            items=self._place(node["items"]) if "items" in node else None,
            required=tuple(node.get("required", ())),
            enum=tuple(node.get("enum", ())),
            pattern=node.get("pattern", ""),
            minimum=node.get("minimum"),
            maximum=node.get("maximum"),
            min_size=node.get("minLength") or node.get("minItems") or node.get("minProperties") or 0,
            max_size=node.get("maxLength") or node.get("maxItems") or node.get("maxProperties"),
        )
        if self._components:
            # Built-in kinds are decoded by Go, and their defaults and list types only describe.
            schema.null_is_empty = True
        else:
            schema.defaults = {name: f["default"] for name, f in (fields or {}).items() if "default" in f}
            schema.rules = tuple(_rules(node.get("x-kubernetes-validations", ())))
            if node.get("x-kubernetes-list-type") in ("map", "set"):
                schema.unique_by = tuple(node.get("x-kubernetes-list-map-keys", ()))
        return schema


def _rules(validations: Iterable[dict[str, str]]) -> Iterable[tuple[str, str]]:
    for validation in validations:
        rule = " ".join(validation["rule"].split())
        if "oldSelf" not in rule:
            compile_rule(rule)
            yield rule, validation.get("message", rule)


def custom_table(files: Iterable[Path], source: str) -> str:
    builder = TableBuilder()
    for file in files:
        for definition in yaml.load_all(file.read_text(), yaml.CSafeLoader):
            kind = definition["spec"].get("names", {}).get("kind")
            if GROUPS.get(kind) == definition["spec"].get("group", "?"):
                for version in definition["spec"]["versions"]:
                    builder.add_kind(kind, version["name"], version["schema"]["openAPIV3Schema"])
    return builder.text(source)


def settings_table() -> str:
    return custom_table(
        sorted((ROOT / "charts" / "holdfast" / "crds").glob("*.yaml")), "charts/holdfast/crds"
    )


def gateway_table() -> str:
    from tests.lab.programs import GATEWAY_API, crd_files

    credit = f"{GATEWAY_API}, experimental channel (The Kubernetes Authors, Apache-2.0)"
    return custom_table(crd_files("experimental"), credit)


def kubernetes_table() -> str:
    from tests.lab import Lab

    components = {}
    with Lab() as lab:
        cluster = lab.cluster(crds=None)
        release = cluster.request("GET", "/version")
        for group in _OPENAPI_NAMES:
            path = f"/openapi/v3/apis/{group}/v1" if group else "/openapi/v3/api/v1"
            components |= cluster.request("GET", path)["components"]["schemas"]
    # The schema asks for `endpoints`, but the API server does not.
    components["io.k8s.api.discovery.v1.EndpointSlice"]["required"] = ["addressType"]
    builder = TableBuilder(components)
    for kind, group in GROUPS.items():
        if group in _OPENAPI_NAMES:
            builder.add_kind(kind, "v1", components[f"io.k8s.api.{_OPENAPI_NAMES[group]}.v1.{kind}"])
    return builder.text(
        f"Kubernetes {release['major']}.{release['minor']} (The Kubernetes Authors, Apache-2.0)"
    )


def main() -> None:
    if sys.argv[1:] != ["settings"]:
        from tests.lab import isolate

        isolate()
        (TABLES / f"{GATEWAY_GROUP}.json").write_text(gateway_table())
        (TABLES / "kubernetes.json").write_text(kubernetes_table())
    (TABLES / f"{SETTINGS_GROUP}.json").write_text(settings_table())


if __name__ == "__main__":
    main()

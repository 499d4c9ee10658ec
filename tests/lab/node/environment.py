"""A container's environment variables, and their expansion in its command line."""

import base64
import re
from collections.abc import Callable, Mapping
from decimal import Decimal

from tests.lab.api import Object

# Finds a Secret or ConfigMap of the Pod's namespace, by kind and name.
Lookup = Callable[[str, str], Object | None]

_SUFFIXES = {"m": Decimal("0.001"), "": 1, "k": 10**3, "M": 10**6, "G": 10**9}
_SUFFIXES |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30}
_ALLOCATABLE = {"cpu": "2", "memory": "8Gi"}


class Missing(Exception):
    """The Pod cannot start until an object or key that it needs exists."""


def data_of(lookup: Lookup, kind: str, name: str, optional: bool = False) -> dict[str, bytes]:
    found = lookup(kind, name)
    if found is None:
        if optional:
            return {}
        raise Missing(f"{kind} {name} not found")
    encoded = found.get("data" if kind == "Secret" else "binaryData") or {}
    plain = {} if kind == "Secret" else found.get("data") or {}
    decoded = {key: base64.b64decode(value) for key, value in encoded.items()}
    return decoded | {key: value.encode() for key, value in plain.items()}


def field_of(pod: Object, path: str) -> str:
    if match := re.fullmatch(r"metadata\.(labels|annotations)\['(.+)'\]", path):
        return pod["metadata"].get(match[1], {}).get(match[2], "")
    section, name = path.split(".")
    value = pod[section].get(name, "")
    if isinstance(value, dict):
        return "\n".join(f'{key}="{text}"' for key, text in sorted(value.items()))
    return ",".join(each["ip"] for each in value) if isinstance(value, list) else value


def environment(pod: Object, container: Object, lookup: Lookup, base: Mapping[str, str]) -> dict[str, str]:
    variables = dict(base)
    for source in container.get("envFrom", ()):
        kind, reference = _reference(source, "Ref")
        for key, value in data_of(lookup, kind, reference["name"], reference.get("optional", False)).items():
            variables[source.get("prefix", "") + key] = value.decode()
    for variable in container.get("env", ()):
        source = variable.get("valueFrom")
        if source is None:
            variables[variable["name"]] = expand(variable.get("value", ""), variables)
        elif "fieldRef" in source:
            variables[variable["name"]] = field_of(pod, source["fieldRef"]["fieldPath"])
        elif "resourceFieldRef" in source:
            variables[variable["name"]] = _resource(container, source["resourceFieldRef"])
        else:
            kind, reference = _reference(source, "KeyRef")
            data = data_of(lookup, kind, reference["name"], reference.get("optional", False))
            if reference["key"] in data:
                variables[variable["name"]] = data[reference["key"]].decode()
            elif not reference.get("optional"):
                raise Missing(f"{kind} {reference['name']} has no key {reference['key']}")
    return variables


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Replaces `$(NAME)` where NAME is known, and `$$` with `$`."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)",
        lambda match: "$" if match[0] == "$$" else variables.get(match[1], match[0]),
        text,
    )


def _reference(source: Object, suffix: str) -> tuple[str, Object]:
    if f"secret{suffix}" in source:
        return "Secret", source[f"secret{suffix}"]
    return "ConfigMap", source[f"configMap{suffix}"]


def _resource(container: Object, reference: Object) -> str:
    bound, name = reference["resource"].split(".")
    amount = container.get("resources", {}).get(bound, {}).get(name, _ALLOCATABLE[name])
    divisor = _quantity(reference.get("divisor", "1")) or 1
    return str((_quantity(amount) / divisor).__ceil__())


def _quantity(text: str) -> Decimal:
    number = text.rstrip("mkKMGi")
    return Decimal(number) * _SUFFIXES[text[len(number) :]]

"""Where the API server keeps things, and what RBAC calls a request for them."""

from collections.abc import Mapping
from urllib.parse import quote

from controlplane.objects.kinds import Kind


def object_path(kind: Kind, version: str, namespace: str = "", name: str = "") -> str:
    """The path of one object or, without a name, of its collection."""
    root = f"/apis/{kind.group}/{version}" if kind.group else f"/api/{version}"
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{root}{scope}/{kind.plural}" + (f"/{quote(name, safe='')}" if name else "")


_VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


def permission_for(method: str, path: str, params: Mapping[str, str]) -> str:
    """Such as `update leases.coordination.k8s.io in namespace edge`."""
    match path.strip("/").split("/"):
        case ["api", _, *parts] if parts:
            group = ""
        case ["apis", name, _, *parts] if parts:
            group = f".{name}"
        case _:
            return f"{method.lower()} {path}"
    scope = ""
    if parts[0] == "namespaces" and len(parts) > 2:
        scope, parts = f" in namespace {parts[1]}", parts[2:]
    reading = "get" if len(parts) > 1 else "watch" if "watch" in params else "list"
    resource = "/".join([parts[0], *parts[2:]])
    return f"{_VERBS.get(method, reading)} {resource}{group}{scope}"

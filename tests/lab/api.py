"""A small synchronous Kubernetes client for plain dicts."""

import http.client
import json
import select
import ssl
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import urlencode

import yaml

Object = dict[str, Any]
Manifests = Object | str | Iterable["Manifests"]


class ApiError(OSError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


class ApiClient:
    """Safe to use from several threads. Kinds are named as in manifests, such as `HTTPRoute`."""

    def __init__(self, address: str, port: int, ca_pem: str, token: str) -> None:
        self.address, self.port = address, port
        self.url = f"https://{address}:{port}"
        self.timeout = 30.0
        self.tls = ssl.create_default_context(cadata=ca_pem)
        self._authorization = {"Authorization": f"Bearer {token}"}
        self._idle: list[http.client.HTTPSConnection] = []
        self._resources: dict[str, tuple[str, str, bool]] = {}

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        content_type: str = "application/json",
        accept: str = "application/json, */*",
    ) -> Any:
        connection = self._connection()
        headers = {**self._authorization, "Content-Type": content_type, "Accept": accept}
        try:
            connection.request(method, path, None if body is None else json.dumps(body).encode(), headers)
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        except BaseException:
            connection.close()
            raise
        self._idle.append(connection)
        if response.status >= 400:
            raise ApiError(response.status, f"{method} {path}: {text}")
        return json.loads(text) if "json" in response.getheader("Content-Type", "") else text

    def apply(self, manifests: Manifests, namespace: str | None = None) -> Object:
        """Applies objects, and any status in them. `namespace` is for those that name none."""
        applied: Object = {}
        for manifest in flatten(manifests):
            metadata = manifest["metadata"]
            place = metadata.get("namespace") or namespace or "default"
            path = self.path(manifest["kind"], metadata["name"], place, manifest["apiVersion"])
            for subresource in ("", "/status") if manifest.get("status") else ("",):
                target = f"{path}{subresource}?fieldManager=lab&force=true&fieldValidation=Strict"
                applied = self.request("PATCH", target, manifest, "application/apply-patch+yaml")
        return applied

    def create(self, manifest: Object, namespace: str | None = None) -> Object:
        place = manifest["metadata"].get("namespace") or namespace or "default"
        return self.request(
            "POST", self.path(manifest["kind"], None, place, manifest["apiVersion"]), manifest
        )

    def get(self, kind: str, name: str, namespace: str | None = None) -> Object | None:
        return self._unless_missing("GET", self.path(kind, name, namespace or "default"))

    def patch(
        self, kind: str, name: str, namespace: str | None, patch: object, subresource: str | None = None
    ) -> Object:
        """A dict is a merge patch, and a list a JSON patch."""
        path = self.path(kind, name, namespace or "default") + (f"/{subresource}" if subresource else "")
        form = "json" if isinstance(patch, list) else "merge"
        return self.request("PATCH", path, patch, f"application/{form}-patch+json")

    def delete(self, kind: str, name: str, namespace: str | None = None, **options: object) -> None:
        self._unless_missing("DELETE", self.path(kind, name, namespace or "default"), options or None)

    def delete_all(self, kind: str, namespace: str | None = None) -> None:
        self._unless_missing("DELETE", self.path(kind, None, namespace))

    def path(
        self, kind: str, name: str | None = None, namespace: str | None = None, api_version: str | None = None
    ) -> str:
        if kind not in self._resources:
            self._discover()
        preferred, plural, namespaced = self._resources[kind]
        version = api_version or preferred
        path = f"/apis/{version}" if "/" in version else f"/api/{version}"
        if namespaced and namespace:
            path += f"/namespaces/{namespace}"
        return f"{path}/{plural}/{name}" if name else f"{path}/{plural}"

    def open_watch(self, kind: str, version: str) -> tuple[http.client.HTTPSConnection, Iterator[Object]]:
        connection = http.client.HTTPSConnection(self.address, self.port, timeout=90, context=self.tls)
        query = urlencode({"watch": "true", "resourceVersion": version, "timeoutSeconds": 60})
        connection.request("GET", f"{self.path(kind)}?{query}", headers=self._authorization)
        response = connection.getresponse()
        if response.status != 200:
            connection.close()
            raise ApiError(response.status, f"watch of {kind}")
        return connection, map(json.loads, response)

    def disconnect(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _unless_missing(self, method: str, path: str, body: object = None) -> Any:
        try:
            return self.request(method, path, body)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def _discover(self) -> None:
        aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
        for root in ("/api", "/apis"):
            for group in self.request("GET", root, accept=aggregated)["items"]:
                for version in group["versions"]:
                    api_version = f"{group['metadata'].get('name', '')}/{version['version']}".lstrip("/")
                    for resource in version.get("resources", ()):
                        found = (api_version, resource["resource"], resource["scope"] == "Namespaced")
                        self._resources.setdefault(resource["responseKind"]["kind"], found)

    def _connection(self) -> http.client.HTTPSConnection:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return http.client.HTTPSConnection(
                    self.address, self.port, timeout=self.timeout, context=self.tls
                )
            if connection.sock:
                # An idle connection has something to read only when the server has closed it.
                poll = select.poll()
                poll.register(connection.sock, select.POLLIN)
                if not poll.poll(0):
                    connection.sock.settimeout(self.timeout)
                    return connection
            connection.close()

    def list(self, kind: str, namespace: str | None = None, **query: str) -> list[Object]:
        return self.request("GET", f"{self.path(kind, None, namespace)}?{urlencode(query)}")["items"] or []


def flatten(manifests: Manifests) -> Iterator[Object]:
    if isinstance(manifests, dict):
        yield manifests
    elif isinstance(manifests, str):
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        yield from filter(None, yaml.load_all(manifests, loader))
    else:
        for item in manifests:
            yield from flatten(item)

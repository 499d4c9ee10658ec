"""Builders for the objects that most tests need. Each returns a plain dict, free to be edited."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

from tests.lab.api import Object
from tests.lab.backend import Backend
from tests.lab.certificates import Certificate

GATEWAY_API = "gateway.networking.k8s.io/v1"
GATEWAY_CONTROLLER = "holdfast.dev/gateway-controller"
INGRESS_CONTROLLER = "holdfast.dev/ingress-controller"


def manifest(api_version: str, kind: str, name: str, namespace: str | None = None, **fields: Any) -> Object:
    metadata = _present(name=name, namespace=namespace)
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def service(name: str, namespace: str, port: int = 80, app_protocol: str | None = None) -> Object:
    ports = [_present(name="http", port=port, appProtocol=app_protocol)]
    return manifest("v1", "Service", name, namespace, spec={"ports": ports})


def endpoint_slice(
    service: str,
    namespace: str,
    backends: Sequence[Backend | str],
    name: str | None = None,
    port: int | None = None,
    ready: bool = True,
    **conditions: bool,
) -> Object:
    addresses = [backend if isinstance(backend, str) else backend.address for backend in backends]
    port = port or next((backend.port for backend in backends if not isinstance(backend, str)), 8080)
    built = manifest(
        "discovery.k8s.io/v1",
        "EndpointSlice",
        name or service,
        namespace,
        addressType="IPv6" if any(":" in address for address in addresses) else "IPv4",
        ports=[{"name": "http", "port": port}],
        endpoints=[{"addresses": [each], "conditions": {"ready": ready, **conditions}} for each in addresses],
    )
    built["metadata"]["labels"] = {"kubernetes.io/service-name": service}
    return built


def backed_service(
    name: str, namespace: str, *backends: Backend | str, port: int = 80, app_protocol: str | None = None
) -> list[Object]:
    return [endpoint_slice(name, namespace, backends), service(name, namespace, port, app_protocol)]


def tls_secret(name: str, namespace: str, certificate: Certificate) -> Object:
    pems = {"tls.crt": certificate.pem, "tls.key": certificate.key_pem}
    data = {key: base64.b64encode(pem.encode()).decode() for key, pem in pems.items()}
    return manifest("v1", "Secret", name, namespace, type="kubernetes.io/tls", data=data)


def gateway_class(name: str = "holdfast", controller: str = GATEWAY_CONTROLLER) -> Object:
    return manifest(GATEWAY_API, "GatewayClass", name, spec={"controllerName": controller})


def listener(
    port: int | None = None,
    hostname: str | None = None,
    secret: str | None = None,
    name: str | None = None,
    **fields: Any,
) -> Object:
    """An HTTP listener on port 80, or with a `secret` an HTTPS listener on 443."""
    protocol = "HTTPS" if secret else "HTTP"
    tls = {"certificateRefs": [{"name": secret}]} if secret else None
    port = port or (443 if secret else 80)
    return (
        _present(name=name or protocol.lower(), port=port, protocol=protocol, hostname=hostname, tls=tls)
        | fields
    )


def gateway(
    name: str, namespace: str, listeners: Sequence[Object] = (), gateway_class: str = "holdfast"
) -> Object:
    spec = {"gatewayClassName": gateway_class, "listeners": list(listeners) or [listener()]}
    return manifest(GATEWAY_API, "Gateway", name, namespace, spec=spec)


def rule(service: str, path: str = "/", port: int = 80, **fields: Any) -> Object:
    match = {"path": {"type": "PathPrefix", "value": path}}
    return {"matches": [match], "backendRefs": [{"name": service, "port": port}], **fields}


def http_route(
    name: str,
    namespace: str,
    gateway: str = "gw",
    hostnames: Sequence[str] = (),
    service: str = "svc",
    path: str = "/",
    rules: Sequence[Object] | None = None,
) -> Object:
    """`gateway` is a name, or `namespace/name`."""
    parent_namespace, _, parent = gateway.rpartition("/")
    spec = _present(
        parentRefs=[_present(name=parent, namespace=parent_namespace or None)],
        hostnames=list(hostnames) or None,
        rules=[rule(service, path)] if rules is None else list(rules),
    )
    return manifest(GATEWAY_API, "HTTPRoute", name, namespace, spec=spec)


def ingress_class(name: str = "holdfast", controller: str = INGRESS_CONTROLLER) -> Object:
    return manifest("networking.k8s.io/v1", "IngressClass", name, spec={"controller": controller})


def ingress(
    name: str,
    namespace: str,
    host: str | None = None,
    service: str = "svc",
    path: str = "/",
    path_type: str = "Prefix",
    tls_secret: str | None = None,
    annotations: Mapping[str, str] | None = None,
    ingress_class: str | None = "holdfast",
) -> Object:
    backend = {"service": {"name": service, "port": {"number": 80}}}
    spec = _present(
        ingressClassName=ingress_class,
        rules=[
            _present(host=host, http={"paths": [{"path": path, "pathType": path_type, "backend": backend}]})
        ],
        tls=[_present(hosts=[host] if host else None, secretName=tls_secret)] if tls_secret else None,
    )
    built = manifest("networking.k8s.io/v1", "Ingress", name, namespace, spec=spec)
    if annotations:
        built["metadata"]["annotations"] = dict(annotations)
    return built


def condition(holder: Object | None, kind: str) -> Object | None:
    """A condition of an object, of a route's first parent, or of a listener's or parent's status."""
    status = (holder or {}).get("status", holder or {})
    if status.get("parents"):
        status = status["parents"][0]
    return next((each for each in status.get("conditions", ()) if each["type"] == kind), None)


def is_current(holder: Object | None, kind: str = "Accepted") -> bool:
    """Whether the condition is True, and written for the object's present generation."""
    found = condition(holder, kind)
    if not holder or not found:
        return False
    return found["status"] == "True" and found.get("observedGeneration") == holder["metadata"]["generation"]


def _present(**fields: Any) -> Object:
    return {name: value for name, value in fields.items() if value is not None}

"""The Kubernetes objects that run a fleet. Pure: the same fleet gives the same bytes on every replica."""

import itertools
import json
import math

import msgspec

from controlplane.envoy.bootstrap import DEFAULT_CERTIFICATE_DIR, Json, bootstrap
from controlplane.envoy.drain import drain_bootstrap
from controlplane.model.fleets import Fleet, Port
from controlplane.objects.quantity import duration_seconds, parse_quantity
from controlplane.objects.settings import ProxySettingsSpec
from controlplane.provision.naming import Naming
from controlplane.provision.options import ProvisionOptions

DEFAULT_REPLICAS = 2
_USUAL_METRICS_PORT = 19001
_RUN_DIR = "/run/holdfast"
_ADMIN_SOCKET = f"{_RUN_DIR}/admin.sock"
_NONROOT = 65532
_DEFAULT_REQUESTS = {"cpu": "100m", "memory": "128Mi"}
_DEFAULT_MEMORY_LIMIT = "1Gi"
# The rest of the memory limit is for stacks, socket buffers and the drain hook.
_HEAP_SHARE = 0.8


def service_account(naming: Naming) -> Json:
    return naming.manifest("v1", "ServiceAccount", automountServiceAccountToken=False)


def identity_secret(naming: Naming) -> Json:
    """Without its data, which differs at each issuance."""
    return naming.manifest("v1", "Secret", type="kubernetes.io/tls")


def disruption_budget(naming: Naming) -> Json:
    spec = {
        "selector": {"matchLabels": naming.selector},
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    return naming.manifest("policy/v1", "PodDisruptionBudget", spec=spec)


def service(naming: Naming, settings: ProxySettingsSpec) -> Json:
    fleet, chosen = naming.fleet, settings.service
    spec: Json = {
        "type": chosen.type or "LoadBalancer",
        "selector": naming.selector,
        "ports": [_service_port(port, fleet) for port in sorted(fleet.ports)],
    }
    if chosen.ip_family_policy:
        spec["ipFamilyPolicy"] = chosen.ip_family_policy
    if spec["type"] != "ClusterIP":
        spec["externalTrafficPolicy"] = chosen.external_traffic_policy or "Local"
    if spec["type"] == "LoadBalancer":
        if chosen.load_balancer_class:
            spec["loadBalancerClass"] = chosen.load_balancer_class
        if chosen.load_balancer_source_ranges:
            spec["loadBalancerSourceRanges"] = list(chosen.load_balancer_source_ranges)
        # Never externalIPs, with which a Gateway could capture the cluster's traffic to any address.
        if len(fleet.requested_addresses) == 1:
            spec["loadBalancerIP"] = fleet.requested_addresses[0]
    return naming.manifest("v1", "Service", spec=spec)


def deployment(
    naming: Naming, settings: ProxySettingsSpec, options: ProvisionOptions, mutual_tls: bool
) -> Json:
    """Without its replica count, which an autoscaler may own."""
    delay = math.ceil(duration_seconds(settings.drain.delay or "15s"))
    timeout = math.ceil(duration_seconds(settings.drain.timeout or "60s"))
    container = _container(naming, settings, options, mutual_tls)
    hook = ["envoy", "--disable-hot-restart", "--log-level", "error", "--concurrency", "1", "--config-yaml"]
    drain = _compact(drain_bootstrap(_ADMIN_SOCKET, delay, timeout))
    container["lifecycle"] = {"preStop": {"exec": {"command": [*hook, drain]}}}
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": naming.selector},
    }
    pod: Json = {
        "serviceAccountName": naming.name,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": delay + timeout + 5,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _NONROOT,
            "runAsGroup": _NONROOT,
            "fsGroup": _NONROOT,
            "seccompProfile": {"type": "RuntimeDefault"},
            "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}],
        },
        "containers": [container],
        "volumes": [{"name": "run", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}],
        "topologySpreadConstraints": [spread],
    }
    if mutual_tls:
        mount = {"name": "identity", "mountPath": DEFAULT_CERTIFICATE_DIR, "readOnly": True}
        container["volumeMounts"].append(mount)
        pod["volumes"].append(
            {"name": "identity", "secret": {"secretName": naming.name, "defaultMode": 0o440}}
        )
    pod |= _plain(settings.placement)
    if settings.image_pull_secrets:
        pod["imagePullSecrets"] = [{"name": secret.name} for secret in settings.image_pull_secrets]
    spec = {
        "selector": {"matchLabels": naming.selector},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": "25%"}},
        "revisionHistoryLimit": 3,
        "template": {"metadata": naming.pod_metadata(), "spec": pod},
    }
    return naming.manifest("apps/v1", "Deployment", spec=spec)


def _container(
    naming: Naming, settings: ProxySettingsSpec, options: ProvisionOptions, mutual_tls: bool
) -> Json:
    resources = _resources(settings)
    metrics_port = _metrics_port(naming.fleet)
    config = bootstrap(
        naming.fleet_id,
        options.xds_address,
        admin_address=f"unix:{_ADMIN_SOCKET}",
        metrics_address=f"0.0.0.0:{metrics_port}",
        certificate_dir=DEFAULT_CERTIFICATE_DIR if mutual_tls else None,
        node_id="$(POD_NAME)",
        max_heap_bytes=int(float(parse_quantity(resources["limits"]["memory"])) * _HEAP_SHARE),
    )
    # The Pod's own address is of the right family in any cluster.
    config["static_resources"]["listeners"][0]["address"]["socket_address"]["address"] = "$(POD_IP)"
    args = ["--disable-hot-restart", "--log-level", "warn", "--file-flush-interval-msec", "1000"]
    if settings.worker_threads:
        args += ["--concurrency", str(settings.worker_threads)]
    # Listener ports are not declared, so that adding one leaves the Pods as they are.
    displaced = range(_USUAL_METRICS_PORT, metrics_port)
    ports = [{"name": _port_name(Port(number)), "containerPort": number} for number in displaced]
    return {
        "name": "envoy",
        "image": settings.image or options.image,
        "command": ["envoy"],
        "args": [*args, "--config-yaml", _compact(config)],
        "env": [
            {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        ],
        "ports": [{"name": "metrics", "containerPort": metrics_port}, *ports],
        # There is no liveness probe: one would kill a proxy that is only waiting for the control plane.
        "readinessProbe": {
            "httpGet": {"path": "/ready", "port": "metrics"},
            "periodSeconds": 2,
            "timeoutSeconds": 2,
            "failureThreshold": 5,
        },
        "resources": resources,
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "run", "mountPath": _RUN_DIR}],
    }


def _resources(settings: ProxySettingsSpec) -> Json:
    """Defaults give way, so that a request never exceeds its limit."""
    requests = {name: str(amount) for name, amount in _plain(settings.resources.requests).items()}
    limits = {name: str(amount) for name, amount in _plain(settings.resources.limits).items()}
    for name, default in _DEFAULT_REQUESTS.items():
        requests.setdefault(name, min(default, limits.get(name, default), key=parse_quantity))
    limits.setdefault("memory", max(_DEFAULT_MEMORY_LIMIT, requests["memory"], key=parse_quantity))
    return {"requests": requests, "limits": limits}


def _metrics_port(fleet: Fleet) -> int:
    """It makes way for a listener, at the price of one rolling restart."""
    return next(number for number in itertools.count(_USUAL_METRICS_PORT) if Port(number) not in fleet.ports)


def _service_port(port: Port, fleet: Fleet) -> Json:
    # Older Pods still serve metrics on a displaced port. They lack its name, so they get none of its traffic.
    displaced = not port.udp and _USUAL_METRICS_PORT <= port.number < _metrics_port(fleet)
    return {
        "name": _port_name(port),
        "protocol": "UDP" if port.udp else "TCP",
        "port": port.number,
        "targetPort": _port_name(port) if displaced else port.number,
    }


def _port_name(port: Port) -> str:
    return f"{'udp' if port.udp else 'tcp'}-{port.number}"


def _plain(fields: msgspec.Struct) -> Json:
    plain: Json = json.loads(msgspec.json.encode(fields))
    return plain


def _compact(config: Json) -> str:
    return json.dumps(config, separators=(",", ":"))

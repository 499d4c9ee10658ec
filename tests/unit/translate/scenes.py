"""Manifests in, configuration out."""

import json

from controlplane.files.manifests import objects_from_yaml
from controlplane.model.routes import HostKey
from controlplane.objects.meta import Key
from controlplane.translate.translator import translate
from tests.lab import manifests as m

NS = "shop"
FLEET = f"gateway/{NS}/gw"


def decoded(manifest):
    [obj] = objects_from_yaml(json.dumps(manifest))
    return obj.trimmed()


def translated(*manifests, listeners=(), settings=None):
    """With our class, Gateway `gw` and Service `svc`, unless the manifests replace them."""
    base = [m.gateway_class(), m.gateway("gw", NS, listeners), m.service("svc", NS)]
    return translate(map(decoded, [*base, *manifests]), settings)


def created(manifest, day):
    manifest["metadata"]["creationTimestamp"] = f"2026-01-{day:02}T00:00:00Z"
    return manifest


def route_of_kind(kind, name, namespace=NS, **spec):
    spec = {"parentRefs": [{"name": "gw"}], "rules": [{"backendRefs": [{"name": "svc", "port": 80}]}], **spec}
    return m.manifest(m.GATEWAY_API, kind, name, namespace, spec=spec)


def listener_set(name, *listeners, namespace=NS):
    spec = {"parentRef": {"name": "gw", "namespace": NS}, "listeners": list(listeners)}
    return m.manifest(m.GATEWAY_API, "ListenerSet", name, namespace, spec=spec)


def grant(namespace, from_kind, from_namespace, to_kind):
    spec = {
        "from": [{"group": "gateway.networking.k8s.io", "kind": from_kind, "namespace": from_namespace}],
        "to": [{"group": "", "kind": to_kind}],
    }
    return m.manifest(m.GATEWAY_API, "ReferenceGrant", f"{from_kind}-{to_kind}".lower(), namespace, spec=spec)


def backend_policy(name, service="svc", section=None, **validation):
    target = {"group": "", "kind": "Service", "name": service, "sectionName": section}
    spec = {"targetRefs": [target], "validation": {"hostname": "svc.example", **validation}}
    return m.manifest(m.GATEWAY_API, "BackendTLSPolicy", name, NS, spec=spec)


def status(configuration, kind, name, namespace=NS):
    return configuration.statuses[Key(kind, namespace, name)]


def reasons(holder):
    """Conditions as {type: (status, reason)}; of the first parent for a route or policy."""
    holder = (getattr(holder, "parents", None) or getattr(holder, "ancestors", None) or [holder])[0]
    return {each.type: (each.status, each.reason) for each in holder.conditions}


def rules(configuration, hostname="*", port=80):
    return configuration.hosts[HostKey(FLEET, port, hostname)].rules


def route_order(configuration, hostname="*", port=80):
    return [rule.origin.object.name for rule in rules(configuration, hostname, port)]

"""Classes, conflicts between Ingresses, and what a change costs."""

import subprocess
import sys

import pytest

from controlplane.files.manifests import objects_from_yaml
from controlplane.model.listeners import ForwardStream
from controlplane.model.status import Address
from controlplane.translate.ingress.placeholder import placeholder_certificate
from controlplane.translate.inputs import TranslationSettings
from controlplane.translate.translator import Translator
from tests.ingress_objects import (
    NAMESPACE,
    annotated,
    as_list,
    class_with_settings,
    ingress,
    secret,
    sharing_class,
    status_of,
    translated,
)
from tests.lab import Authority
from tests.lab import manifests as m

CA = Authority()
PUBLISHED = (Address("Hostname", "lb.test"),)
GATEWAY = f"gateway/{NAMESPACE}/gw"
COMMON = [
    m.gateway_class(),
    m.service("a", NAMESPACE),
    m.tls_secret("cert", NAMESPACE, CA.issue("h.test")),
    secret("ca", {"ca.crt": CA.pem}),
]


def reasons(configuration, name="web"):
    return [notice.reason for notice in status_of(configuration, name).notices]


def shared(*objects, listeners=(), consent="holdfast", **gateway_spec):
    gateway = annotated(
        m.gateway("gw", NAMESPACE, listeners), {"holdfast.dev/allow-ingress-classes": consent}
    )
    gateway["spec"] |= gateway_spec
    manifests = [*COMMON, gateway, sharing_class("holdfast", "gw"), *objects]
    return translated(manifests, TranslationSettings(publish_addresses=PUBLISHED))


def test_a_sharing_class_has_the_gateways_address_and_no_fleet_of_its_own():
    configuration = shared(ingress("web", "h.test"))
    assert status_of(configuration, "web").addresses == PUBLISHED
    assert set(configuration.fleets) == {GATEWAY}


@pytest.mark.parametrize("options", [{"consent": "holdfast-2"}, {"gatewayClassName": "other"}])
def test_without_consent_or_on_a_foreign_gateway_nothing_is_served(options):
    configuration = shared(ingress("web", "h.test"), **options)
    assert (reasons(configuration), status_of(configuration, "web").addresses) == (["GatewayUnavailable"], ())
    assert not configuration.backends


def test_a_host_that_no_listener_takes_is_reported():
    configuration = shared(ingress("web", "h.test"), listeners=[m.listener(hostname="*.g.test")])
    assert reasons(configuration) == ["NoListener"]
    assert (GATEWAY, 80, "h.test") not in configuration.hosts


def test_an_ingresss_certificate_does_not_lift_the_gateways_client_check():
    references = [{"group": "", "kind": "ConfigMap", "name": "ca"}]
    configuration = shared(
        m.manifest("v1", "ConfigMap", "ca", NAMESPACE, data={"ca.crt": CA.pem}),
        ingress("web", "h.test", tls="cert"),
        ingress("through", "g.test", ssl_passthrough="true"),
        listeners=[m.listener(secret="cert")],
        tls={"frontend": {"default": {"validation": {"caCertificateRefs": references}}}},
    )
    chains = {chain.server_name: chain for chain in configuration.listeners[GATEWAY, 443, False].chains}
    assert chains["h.test"].tls.client_validation == chains["*"].tls.client_validation is not None
    assert chains["g.test"].service == ForwardStream()


def test_a_client_check_that_the_gateways_listener_would_override_closes_the_host():
    listeners = [m.listener(hostname="h.test", secret="cert")]
    configuration = shared(ingress("web", "h.test", auth_tls_secret="ca"), listeners=listeners)
    assert reasons(configuration) == ["PathsClosed"]
    assert not any(rule.backends() for rule in configuration.hosts[GATEWAY, 443, "h.test"].rules)


def test_of_two_client_checks_for_one_host_the_younger_closes_its_own_paths():
    older = ingress("old", "h.test", age=1, auth_tls_secret="ca", auth_tls_verify_client="optional")
    younger = ingress("web", "h.test", {"/x": "a"}, auth_tls_secret="ca")
    configuration = translated([*COMMON, m.ingress_class(), older, younger])
    assert (reasons(configuration, "old"), reasons(configuration)) == ([], ["PathsClosed"])


@pytest.mark.parametrize(("own", "expected"), [("10.0.0.0/8", []), ("10.0.0.1", ["CanaryClosed"])])
def test_a_canary_may_repeat_the_main_guards_but_not_add_any(own, expected):
    main = ingress("main", "h.test", allowlist_source_range="10.0.0.0/8", denylist_source_range="::1")
    canary = ingress("web", "h.test", canary="true", allowlist_source_range=own, denylist_source_range="::1")
    assert reasons(translated([*COMMON, m.ingress_class(), main, canary])) == expected


def test_a_default_class_that_is_also_served_brings_the_ingresses_with_no_class():
    theirs = annotated(
        m.ingress_class("nginx", "k8s.io/ingress-nginx"),
        {"ingressclass.kubernetes.io/is-default-class": "true"},
    )
    ours = annotated(m.ingress_class(), {"holdfast.dev/also-serve-classes": "nginx"})
    configuration = translated([*COMMON, theirs, ours, ingress("web", "h.test", cls=None)])
    assert ("ingress/holdfast", 80, "h.test") in configuration.hosts
    assert status_of(configuration, "web").addresses is None


def test_a_mistake_in_the_classs_settings_keeps_the_clients_address_true():
    spec = {"replicas": -1, "clientAddress": {"proxyProtocol": True}}
    settings, ours = class_with_settings(spec)
    configuration = translated([*COMMON, settings, ours, ingress("web", "h.test")])
    assert reasons(configuration) == ["InvalidParameters"]
    assert configuration.listeners["ingress/holdfast", 80, False].options.proxy_protocol


def test_every_process_makes_the_same_placeholder_certificate():
    script = f"from {placeholder_certificate.__module__} import *; print(placeholder_certificate().chain)"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.strip() == repr(placeholder_certificate().chain)


@pytest.mark.parametrize("host", ["one.test", "h{}.test"], ids=["paths of one host", "a host each"])
def test_a_change_takes_as_many_steps_among_many_ingresses_as_among_few(host):
    def numbered(number, **annotations):
        return ingress(f"i{number}", host.format(number), {f"/{number}": "a"}, tls="cert", **annotations)

    def steps(count):
        translator = Translator(TranslationSettings())
        for batch in ([*COMMON, m.ingress_class(), *map(numbered, range(count))], [numbered(1, limit_rps=1)]):
            for obj in objects_from_yaml(as_list(batch)):
                translator.update(obj.key, obj)
            taken = sum(1 for _ in translator.run())
        return taken

    assert 0 < steps(3) == steps(60)

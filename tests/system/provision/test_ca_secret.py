import time

import pytest

from controlplane.provision.ca_storage import ca_from_entries, entries_of
from controlplane.provision.certificates import CertificateAuthority
from controlplane.provision.owned import base64_entries
from tests.lab import eventually
from tests.lab import manifests as m
from tests.system.provision.installation import secret_entries

YEAR = 365 * 86400
EXPIRY = "holdfast_certificate_expiry_timestamp_seconds"


def ca_secret(namespace, entries, **labels):
    secret = m.manifest("v1", "Secret", "holdfast-ca", namespace, data=base64_entries(entries))
    secret["metadata"]["labels"] = labels
    return secret


@pytest.fixture
def ageing():
    return CertificateAuthority.create(10 * YEAR, now=time.time() - 6 * YEAR)


def test_a_supplied_ca_is_awaited_and_outlasts_damage_to_its_secret(lab, cluster, namespace, ageing):
    replica = lab.replica(cluster, "--no-create-ca", namespace=namespace, insecure=False, wait=False)
    eventually(lambda: "certificate authority" in replica.get("/readyz").text, 60)

    supplied = cluster.apply(ca_secret(namespace, entries_of(ageing)))
    replica.wait_ready()
    assert cluster.get("Secret", "holdfast-ca", namespace) == supplied

    cluster.apply(ca_secret(namespace, entries_of(ageing) | {"tls.key": CertificateAuthority.create().key}))
    eventually(lambda: "tls.key does not belong" in replica.log)
    assert replica.ready
    assert replica.metric(EXPIRY, certificate="ca") == ageing.expires_at
    assert "PRIVATE KEY" not in replica.log


def test_a_generated_ca_is_extended_with_the_same_key(lab, cluster, namespace, ageing):
    cluster.apply(ca_secret(namespace, entries_of(ageing), **{"holdfast.dev/generated-ca": "true"}))
    replica = lab.replica(cluster, namespace=namespace, insecure=False)
    eventually(lambda: replica.metric(EXPIRY, certificate="ca") > time.time() + 9 * YEAR)
    assert ca_from_entries(secret_entries(cluster.get("Secret", "holdfast-ca", namespace))).key == ageing.key

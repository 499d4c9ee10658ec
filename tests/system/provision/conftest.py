from pathlib import Path

import pytest

from tests.lab import eventually

CRD = Path(__file__).parents[3] / "charts/holdfast/crds/proxysettings.yaml"


@pytest.fixture(scope="session")
def settings_crd(cluster):
    cluster.apply(CRD.read_text())
    eventually(lambda: cluster.request("GET", "/apis/holdfast.dev/v1alpha1/proxysettings"))
    eventually(lambda: cluster.path("ProxySettings"))

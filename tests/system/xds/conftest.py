import pytest

from controlplane.xds import clusters
from tests.system.xds.plane import Rig


@pytest.fixture(params=["delta", "sotw"])
def ads(request):
    return request.param


@pytest.fixture
def rig(lab, ads, monkeypatch):
    monkeypatch.setattr(clusters, "REMOVAL_GRACE", 0.3)
    return Rig(lab, ads)

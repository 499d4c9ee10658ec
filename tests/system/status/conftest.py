import pytest

from tests.system.kube.site import Site


@pytest.fixture
def site(lab, cluster):
    return lab.own(Site(lab, cluster))

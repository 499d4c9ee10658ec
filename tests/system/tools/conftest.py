import pytest

from tests.lab import Lab
from tests.system.tools.browser import Browser


@pytest.fixture(scope="package")
def browser():
    with Lab() as lab:
        yield lab.own(Browser(lab))

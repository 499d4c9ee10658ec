"""Puts every test process in its own network namespace, and shows programs' logs on failure."""

import pytest

from tests.lab import Lab, network, programs


def pytest_configure(config):
    # Only the process that xdist starts its workers from has no threads yet. They inherit the rights.
    network.gain_privileges()
    if hasattr(config, "workerinput") or not config.getoption("numprocesses", None):
        network.isolate()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session):
    system = session.config.rootpath / "tests" / "system"
    if not session.config.option.collectonly and any(system in item.path.parents for item in session.items):
        programs.prefetch()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        for lab in Lab.open_labs:
            report.sections.extend(lab.log_tails().items())
    return report


@pytest.fixture
def lab():
    with Lab() as lab:
        yield lab


@pytest.fixture(scope="module")
def module_lab():
    with Lab() as lab:
        yield lab

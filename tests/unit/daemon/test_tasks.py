import asyncio

import pytest

from controlplane import tasks
from controlplane.tasks import Supervisor


@pytest.fixture
async def supervisor(monkeypatch):
    monkeypatch.setattr(tasks, "_FIRST_DELAY_SECONDS", 0)
    built = Supervisor()
    yield built
    await built.stop(5)


def ending(times, error):
    """A task that ends so many times and then stays up."""
    up = asyncio.Event()
    left = [times]

    async def run():
        if left[0] == 0:
            up.set()
            await asyncio.Future()
        left[0] -= 1
        if error:
            raise error

    return run, up


@pytest.mark.parametrize("error", [RuntimeError("bug"), asyncio.CancelledError(), None], ids=repr)
async def test_a_task_is_started_again_however_it_ends(supervisor, error):
    run, up = ending(3, error)
    supervisor.start("work", run, vital=True)
    await up.wait()
    assert supervisor.failing == []


@pytest.mark.parametrize(("vital", "failing"), [(True, ["work"]), (False, [])])
async def test_only_a_vital_task_that_keeps_failing_is_unhealthy(supervisor, vital, failing):
    run, up = ending(12, RuntimeError("bug"))
    supervisor.start("work", run, vital=vital)
    await up.wait()
    assert supervisor.failing == failing


async def test_stopping_waits_for_clean_up(supervisor):
    started, cleaned = asyncio.Event(), []

    async def run():
        try:
            started.set()
            await asyncio.Future()
        finally:
            await asyncio.sleep(0.01)
            cleaned.append(True)

    supervisor.start("work", run)
    await started.wait()
    await supervisor.stop(5)
    assert cleaned == [True]

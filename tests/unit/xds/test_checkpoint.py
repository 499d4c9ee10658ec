import asyncio
import contextlib
import errno
import os
import random
import shutil
import stat
from pathlib import Path

import pytest
from prometheus_client import REGISTRY
from structlog.testing import capture_logs

from controlplane.xds import checkpoint_pb2
from controlplane.xds.checkpoint import Checkpoint
from controlplane.xds.checkpoint_format import FORMAT
from tests.unit.xds.model import FLEET, ROUTES, SECRET, Proxy, Replica, entry, service, site, without

SAMPLES = Path(__file__).parent / "samples"


def restored(directory, installation="test"):
    replica = Replica()
    checkpoint = Checkpoint(replica, directory, installation)
    checkpoint.restore()
    return replica, checkpoint


@contextlib.asynccontextmanager
async def saving(directory, interval=0.01):
    replica = Replica()
    checkpoint = Checkpoint(replica, directory, "test", interval=interval)
    task = asyncio.create_task(checkpoint.run())
    try:
        yield replica, checkpoint
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


def failures():
    return REGISTRY.get_sample_value("holdfast_checkpoint_failures_total")


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_sample_of_every_format_is_still_served(tmp_path, number):
    shutil.copy(SAMPLES / f"format-{number}.checkpoint", tmp_path / "checkpoint")
    replica, checkpoint = restored(tmp_path)
    assert replica.fleets() == [FLEET, "ingress/empty"]
    assert replica.resources(FLEET) == site("two", bad=True) | entry(SECRET, "key", key="not a key")
    assert checkpoint.attachment("authority") == b"not an authority"
    proxy = Proxy(replica)
    proxy.settle()
    assert (proxy.held[ROUTES]["main"].clusters, proxy.broken_clusters(), proxy.refusals) == (
        {"one"},
        set(),
        0,
    )


async def test_the_file_follows_any_sequence_of_changes_and_is_private(tmp_path):
    rng = random.Random(1)
    async with saving(tmp_path / "state", interval=0) as (replica, checkpoint):
        replica.publish({}, 0)
        for number in range(200):
            resources = service(f"s{rng.randrange(10)}", number=number)
            change = rng.choice([resources, resources, resources, without(resources), None])
            replica.publish({rng.choice("ab"): change}, 0)
            replica.clock.now += 5
            replica.tidy()
            await asyncio.sleep(0)
            if number % 20 == 19:
                await until(lambda: checkpoint.view().lag_seconds == 0)
                copy, _ = restored(tmp_path / "state")
                assert copy.fleets() == replica.fleets()
                for fleet in copy.fleets():
                    assert copy.resources(fleet) == replica.resources(fleet)
                    assert copy.snapshot(fleet).retired == replica.snapshot(fleet).retired
    assert [stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "state").iterdir()] == [0o600]


async def test_nothing_is_saved_before_the_first_snapshot_and_an_empty_one_is(tmp_path):
    async with saving(tmp_path) as (_, checkpoint):
        checkpoint.attach("authority", b"early")
        await asyncio.sleep(0.02)
    assert not restored(tmp_path)[0].ready
    async with saving(tmp_path) as (replica, checkpoint):
        checkpoint.attach("authority", b"early")
        replica.publish({}, 0)
        await until(lambda: checkpoint.view().age_seconds is not None)
    replica, checkpoint = restored(tmp_path)
    assert (replica.ready, replica.live, checkpoint.attachment("authority")) == (True, False, b"early")


async def test_the_last_change_is_saved_at_shutdown_and_the_first_publish_replaces_it_all(tmp_path):
    async with saving(tmp_path, interval=100) as (replica, checkpoint):
        replica.publish({"gone": {}, FLEET: site("one")}, 0)
        await until(lambda: checkpoint.view().age_seconds is not None)
        replica.change(service("late"))
    replica, _ = restored(tmp_path)
    assert replica.resources(FLEET) == site("one") | service("late")
    replica.change(site("two"))
    assert (replica.fleets(), replica.resources(FLEET)) == ([FLEET], site("two"))


def test_no_truncation_or_changed_byte_is_served(tmp_path):
    sample = (SAMPLES / "format-1.checkpoint").read_bytes()
    for at in [*range(70), *range(70, len(sample), 23)]:
        for damaged in (sample[:at], sample[:at] + bytes([sample[at] ^ 1]) + sample[at + 1 :]):
            (tmp_path / "checkpoint").write_bytes(damaged)
            replica, checkpoint = restored(tmp_path)
            assert not replica.ready and not replica.snapshots and checkpoint.view().error


@pytest.mark.parametrize(
    ("number", "installation", "reason"),
    [(FORMAT + 1, "test", "newer"), (FORMAT, "other", "another installation")],
)
def test_a_file_that_is_not_for_us_is_reported_and_ignored(tmp_path, number, installation, reason):
    file = checkpoint_pb2.File.FromString((SAMPLES / "format-1.checkpoint").read_bytes())
    file.format = number
    (tmp_path / "checkpoint").write_bytes(file.SerializeToString())
    before = failures()
    with capture_logs() as lines:
        replica, _ = restored(tmp_path, installation)
    assert not replica.ready and failures() == before + 1
    assert [reason in line["reason"] for line in lines] == [True]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
async def test_a_failing_disk_is_logged_once_and_retried(tmp_path, monkeypatch, code):
    def fail(_):
        raise OSError(code, os.strerror(code))

    async with saving(tmp_path) as (replica, checkpoint):
        replica.change(site("one"))
        await until(lambda: checkpoint.view().age_seconds is not None)
        with monkeypatch.context() as patch, capture_logs() as lines:
            patch.setattr(os, "fsync", fail)
            before = failures()
            replica.change(service("two"))
            await until(lambda: failures() >= before + 3)
        assert len(lines) == 1 and os.strerror(code) in checkpoint.view().error
        await until(lambda: checkpoint.view().error is None)
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint"]
    assert restored(tmp_path)[0].resources(FLEET) == site("one") | service("two")

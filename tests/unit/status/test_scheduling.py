"""In which order, and how often, objects are written."""

import asyncio
import math

import pytest

from controlplane.kube.errors import ApiError, Invalid
from controlplane.objects.meta import Key
from controlplane.status.backlog import Backlog
from controlplane.status.pacing import Attempt, Outcome

ROUTE, OTHER_ROUTE = Key("HTTPRoute", "shop", "a"), Key("HTTPRoute", "shop", "b")
GATEWAY = Key("Gateway", "shop", "gw")


@pytest.fixture
async def translated():
    event = asyncio.Event()
    event.set()
    return event


@pytest.fixture
async def backlog(translated):
    backlog = Backlog(translated.wait)
    task = asyncio.create_task(backlog.run())
    yield backlog
    task.cancel()
    await asyncio.wait([task])


async def nothing_to_take(backlog):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(backlog.take(), 0.15)


async def test_an_object_is_pending_once_and_gateways_come_first(backlog):
    for key in [ROUTE, OTHER_ROUTE] * 1000 + [GATEWAY]:
        backlog.notice(key)
    assert len(backlog) == 3
    assert [await backlog.take() for _ in range(3)] == [GATEWAY, ROUTE, OTHER_ROUTE]


async def test_an_object_that_changes_while_queued_waits_for_translation(backlog, translated):
    backlog.notice(GATEWAY)
    backlog.notice(ROUTE)
    await backlog.take()
    translated.clear()
    backlog.notice(ROUTE)
    await nothing_to_take(backlog)
    translated.set()
    assert await backlog.take() == ROUTE


async def test_a_write_that_the_watch_shows_before_its_reply_leaves_nothing_pending(backlog):
    backlog.notice(ROUTE)
    await backlog.take()
    backlog.notice(ROUTE)
    await nothing_to_take(backlog)
    backlog.postpone(ROUTE, 60)
    backlog.done(ROUTE)
    backlog.done(await backlog.take())
    assert len(backlog) == 0


async def test_one_object_is_never_written_twice_at_once(backlog):
    backlog.notice(ROUTE)
    await backlog.take()
    backlog.notice(ROUTE)
    await nothing_to_take(backlog)
    backlog.done(ROUTE)
    assert await backlog.take() == ROUTE


def attempts(count, outcome, error=None):
    attempt = None
    for _ in range(count):
        attempt = Attempt.after(attempt, "status", "7", outcome, error, now=0)
    return attempt


def test_a_write_is_not_repeated_before_the_watch_shows_it():
    attempt = attempts(1, Outcome.SUPERSEDED)
    assert attempt.next_at("newer status", "7") == 5
    assert attempt.next_at("newer status", "8") < 1


def test_fields_that_the_server_drops_are_not_written_for_ever():
    attempt = attempts(1, Outcome.UNCHANGED)
    assert attempt.next_at("status", "7") == math.inf
    assert attempt.next_at("newer status", "7") < 1


def test_repairs_slow_down_when_something_keeps_undoing_them():
    assert attempts(2, Outcome.SUPERSEDED).next_at("status", "9") < 1
    assert attempts(20, Outcome.SUPERSEDED).next_at("status", "9") == 5


def test_a_server_error_is_retried_within_seconds_and_an_invalid_status_rarely():
    assert attempts(50, Outcome.FAILED, ApiError("500")).next_at("status", "7") <= 4
    invalid = attempts(50, Outcome.FAILED, Invalid("422"))
    assert invalid.next_at("status", "7") >= 30
    assert invalid.next_at("mended status", "7") < 1

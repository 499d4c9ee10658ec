"""The chaos run's schedule is repeatable, and its check for two writers can fail."""

import json
import random

from tests.chaos.faults import KINDS, schedule
from tests.chaos.observers import writes_out_of_turn
from tests.lab.relay import Request


def lease_write(at, holder, version, status=200):
    lease = {
        "metadata": {"name": "holdfast", "resourceVersion": str(version)},
        "spec": {"holderIdentity": holder},
    }
    return Request(at, "PUT", "/leases/holdfast", {}, json.dumps(lease).encode(), status, True, at + 0.1)


def status_write(at):
    return Request(at, "PATCH", "/httproutes/a/status", {}, b"{}")


def test_a_seed_fixes_the_schedule_and_a_long_one_has_every_fault():
    faults = schedule(random.Random(1), 1800)
    assert faults == schedule(random.Random(1), 1800) != schedule(random.Random(2), 1800)
    assert {fault.kind for fault in faults} == set(KINDS)


def test_a_write_after_another_replica_won_the_lease_is_out_of_turn():
    late = status_write(7)
    requests = {
        "a": [lease_write(1, "a", 1), status_write(2), lease_write(6, "a", 2, status=409), late],
        "b": [lease_write(5, "b", 2), status_write(6)],
    }
    assert writes_out_of_turn(requests) == [("a", "b", late)]


def test_a_write_without_ever_winning_is_out_of_turn():
    write = status_write(2)
    assert writes_out_of_turn({"a": [lease_write(1, "b", 1), write]}) == [("a", None, write)]

"""One seed's run: rounds of faults, each followed by healing and a check that all converge."""

import ctypes
import math
import os
import random
import signal
import tempfile
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from tests.chaos.faults import Fault, schedule
from tests.chaos.rig import Rig
from tests.chaos.timeline import Timeline
from tests.lab import Lab, isolate

ROUND = 60
PR_SET_PDEATHSIG = 1


@dataclass
class Outcome:
    seed: int
    seconds: float  # Under faults; healing and checks come on top.
    faults: int = 0
    requests: int = 0
    steps: int = 0
    status_writes: int = 0
    slowest_convergence: float = 0
    violations: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return (
            f"seed {self.seed}: {self.seconds:.0f} s, {self.faults} faults, {self.steps} steps of change, "
            f"{self.requests} requests, {self.status_writes} status writes, proxies current at most "
            f"{self.slowest_convergence:.1f} s after healing, {len(self.violations)} violations"
        )


def run(lab: Lab, seed: int, seconds: float, pace: float = 1) -> Outcome:
    timeline = Timeline(seed)
    outcome = Outcome(seed, seconds, violations=timeline.violations)
    rng = random.Random(seed)
    rig = lab.own(Rig(lab, timeline))
    rig.converge()
    rounds = math.ceil(seconds / ROUND)
    for _ in range(rounds):
        faults = schedule(rng, seconds / rounds, pace)
        rig.workload.start()
        _inflict(rig, faults, seconds / rounds)
        took = rig.converge()
        timeline.note(f"all healed, and proxies were current {took:.1f} s later")
        outcome.faults += len(faults)
        outcome.slowest_convergence = max(outcome.slowest_convergence, took)
    rig.close()
    outcome.status_writes = rig.check_writers()
    outcome.requests = sum(proxy.sent for proxy in rig.proxies)
    outcome.steps = rig.workload.step
    return outcome


def run_isolated(seed: int, seconds: float, pace: float, output: Path) -> Outcome:
    # Linux shares the processor out by session, and each program that the lab starts has its own. Without
    # one, the relays of all seeds would split a single share, and starve on a busy machine.
    os.setsid()
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    isolate()
    with Lab(Path(tempfile.mkdtemp(prefix=f"seed-{seed}-", dir=output))) as lab:
        return run(lab, seed, seconds, pace)


def _inflict(rig: Rig, faults: list[Fault], seconds: float) -> None:
    start = time.monotonic()

    def in_turn(own: list[Fault]) -> None:
        for fault in own:
            time.sleep(max(start + fault.at - time.monotonic(), 0))
            rig.timeline.note(f"{fault} for {fault.seconds:.1f} s" if fault.seconds else str(fault))
            with rig.guarded(str(fault)):
                fault.kind.action(rig, fault.number, fault.seconds)
            if fault.seconds:
                rig.timeline.note(f"  healed: {fault}")

    by_victim = defaultdict(list)
    for fault in faults:
        by_victim[fault.kind.victim, fault.number].append(fault)
    threads = [threading.Thread(target=in_turn, args=(own,), daemon=True) for own in by_victim.values()]
    for thread in threads:
        thread.start()
    time.sleep(seconds)
    for thread in threads:
        thread.join()

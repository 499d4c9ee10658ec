"""Conditions from problems."""

from collections.abc import Iterable

from controlplane.model.status import Condition
from controlplane.model.value import Value
from controlplane.translate.problem import Problem

_HEALTHY = {
    kind: Condition(kind, True, kind, message)
    for kind, message in {
        "Accepted": "Accepted",
        "Programmed": "Programmed",
        "ResolvedRefs": "All references are resolved",
        "SupportedVersion": "The installed Gateway API CRDs are supported",
    }.items()
}


class Fault(Value, frozen=True):
    """A Problem as a value, which stages can keep and compare."""

    reason: str
    message: str


def fault_of(problem: Problem, where: str = "") -> Fault:
    return Fault(problem.reason, f"{where}: {problem.message}" if where else problem.message)


def merged(faults: Iterable[Fault | None]) -> Fault | None:
    """One fault that has the first one's reason and every message."""
    found = [fault for fault in faults if fault]
    if not found:
        return None
    return Fault(found[0].reason, "; ".join(dict.fromkeys(fault.message for fault in found)))


def condition(kind: str, fault: Fault | None) -> Condition:
    """A condition that is true unless there is a fault."""
    return Condition(kind, False, fault.reason, fault.message) if fault else _HEALTHY[kind]

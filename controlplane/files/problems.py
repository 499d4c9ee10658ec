"""What can be wrong with a manifest, and where."""

import enum
import re
from typing import NamedTuple

import msgspec

from controlplane.objects.meta import Key

FieldPath = tuple[str | int, ...]

_SHOWN_LENGTH = 70
_PLAIN_STEP = re.compile(r"[A-Za-z][\w-]*", re.ASCII)


class Location(NamedTuple):
    file: str
    line: int
    """From 1. Zero stands for the file as a whole."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class Severity(enum.StrEnum):
    UNREADABLE = "unreadable"
    """We cannot tell which objects the text was meant to hold."""
    REJECTED = "rejected"
    """The API server would refuse this object."""
    IGNORED = "ignored"
    NOTE = "note"


class Problem(msgspec.Struct, frozen=True, gc=False):
    severity: Severity
    location: Location
    reason: str
    message: str
    remedy: str = ""
    object: Key | None = None

    def __str__(self) -> str:
        subject = f"{self.object}: " if self.object else ""
        return f"{self.location}: {subject}{self.message}"


class Unreadable(Exception):
    """The rest of a file or document cannot be read. It never quotes a value, which may be a key."""

    def __init__(self, line: int, reason: str, message: str, remedy: str = "") -> None:
        super().__init__(message)
        self.line, self.reason, self.message, self.remedy = line, reason, message, remedy

    def in_file(self, file: str) -> Problem:
        return Problem(Severity.UNREADABLE, Location(file, self.line), self.reason, self.message, self.remedy)


class Fault(NamedTuple):
    """A problem with one field, before its line is looked up."""

    path: FieldPath
    reason: str
    message: str
    remedy: str = ""


def quoted(text: object) -> str:
    """A name or value for a message: short, on one line, and withheld if it could be part of a key."""
    text = str(text)
    if "-----" in text or re.search(r"[A-Za-z0-9+/]{40}", text):
        return f"(a text of {len(text)} characters)"
    return repr(text if len(text) <= _SHOWN_LENGTH else text[:_SHOWN_LENGTH] + "...")


def dotted(path: FieldPath) -> str:
    steps = (
        f".{step}"
        if isinstance(step, str) and len(step) < 40 and _PLAIN_STEP.fullmatch(step)
        else f"[{step if isinstance(step, int) else quoted(step)}]"
        for step in path
    )
    return "".join(steps).removeprefix(".")


def undotted(text: str) -> FieldPath:
    return tuple(int(index) if index else name for name, index in re.findall(r"(\w+)|\[(\d+)\]", text))

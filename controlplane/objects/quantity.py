"""Kubernetes quantities, such as 500m and 1Gi, and durations, such as 1m30s."""

import re
from decimal import Decimal

_QUANTITY = re.compile(r"([0-9]{1,20}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTP]i|[mkMGTP]?)")
_FACTORS = {
    "m": Decimal("0.001"),
    "": Decimal(1),
    **{unit: Decimal(1000**power) for power, unit in enumerate("kMGTP", 1)},
    **{f"{unit}i": Decimal(1024**power) for power, unit in enumerate("KMGTP", 1)},
}

_DURATION_PART = r"([0-9]{1,5})(ms|h|m|s)"
_MILLISECONDS = {"h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}


def parse_quantity(quantity: str | float) -> Decimal:
    match = _QUANTITY.fullmatch(str(quantity))
    if not match:
        raise ValueError(f"{quantity!r} is not a quantity, such as 500m or 1Gi")
    return Decimal(match[1]) * _FACTORS[match[2]]


def duration_seconds(duration: str) -> float:
    """The format is Gateway API's."""
    if not re.fullmatch(f"({_DURATION_PART}){{1,4}}", duration):
        raise ValueError(f"{duration!r} is not a duration, such as 500ms, 30s or 1h30m")
    return (
        sum(int(count) * _MILLISECONDS[unit] for count, unit in re.findall(_DURATION_PART, duration)) / 1000
    )

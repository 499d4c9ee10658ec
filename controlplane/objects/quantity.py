"""Kubernetes quantities, such as 500m and 1Gi."""

import re
from decimal import Decimal

_QUANTITY = re.compile(r"([0-9]{1,20}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTP]i|[mkMGTP]?)")
_FACTORS = {
    "m": Decimal("0.001"),
    "": Decimal(1),
    **{unit: Decimal(1000**power) for power, unit in enumerate("kMGTP", 1)},
    **{f"{unit}i": Decimal(1024**power) for power, unit in enumerate("KMGTP", 1)},
}


def parse_quantity(quantity: str | float) -> Decimal:
    match = _QUANTITY.fullmatch(str(quantity))
    if not match:
        raise ValueError(f"{quantity!r} is not a quantity, such as 500m or 1Gi")
    return Decimal(match[1]) * _FACTORS[match[2]]

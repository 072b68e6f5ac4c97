"""Numbers, sizes and durations, written as on the command line."""

import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Annotated

_LARGEST = 1e15
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: 1024**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix in ("", "b", "i", "ib")
}
_MILLIS = {"ms": 1, "": 1000, "s": 1000, "m": 60_000, "min": 60_000, "h": 3_600_000, "d": 86_400_000}


def _quantity(value: float | str, units: Mapping[str, int], expected: str) -> float:
    if not isinstance(value, str):
        amount = value * units[""]
    elif (parts := re.fullmatch(r"(\d+\.?\d*|\.\d+) *([a-z]*) *", value.lower())) and parts[2] in units:
        amount = float(parts[1]) * units[parts[2]]
    else:
        raise ValueError(expected)
    if not 0 <= amount <= _LARGEST:
        raise ValueError(expected)
    return amount


def to_bytes(size: int | str) -> int:
    return round(_quantity(size, _BYTES, 'a size, such as "512M" or "8G"'))


def to_millis(duration: float | str | timedelta | None) -> int:
    """0 stands for "never", so None becomes it and nothing is rounded down to it."""
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    millis = _quantity(0 if duration is None else duration, _MILLIS, 'a duration, such as "500ms" or "2m"')
    return max(round(millis), 1) if millis else 0


def _up_to(most: int) -> Callable[[int], None]:
    def require(number: int) -> None:
        if not 0 <= number <= most:
            raise ValueError(f"from 0 to {most}")

    return require


Size = Annotated[int | str, to_bytes]
"""Bytes, or a text such as "512M", in powers of 1024."""

Duration = Annotated[float | str | timedelta, to_millis]
"""Seconds, a `timedelta`, or a text such as "500ms", "30s", "2m", "1h" or "7d"."""

Mode = Annotated[int, _up_to(0o7777)]
UInt8 = Annotated[int, _up_to(2**8 - 1)]
UInt16 = Annotated[int, _up_to(2**16 - 1)]
UInt32 = Annotated[int, _up_to(2**32 - 1)]
UInt64 = Annotated[int, _up_to(2**64 - 1)]

"""Checking the numbers that optimisers and schedules are set up with."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any

from gorg.errors import BadValueError
from gorg.graph.node import Node

Schedule = Callable[[Node], Any]
Rate = float | Schedule


def _number(name: str, value: Any, wanted: str, holds: Callable[[float], bool]) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not holds(float(value)):
        raise BadValueError(f"{name} must be a number that is {wanted}, not {value!r}")
    return float(value)


def in_range(name: str, value: Any, below: float = math.inf) -> float:
    limit = "" if below == math.inf else f" and below {below}"
    return _number(name, value, f"at least 0{limit}", lambda x: 0 <= x < below)


def positive(name: str, value: Any) -> float:
    return _number(name, value, "finite and above 0", lambda x: 0 < x < math.inf)


def fraction(name: str, value: Any) -> float:
    return _number(name, value, "from 0 to 1", lambda x: 0 <= x <= 1)


def whole(name: str, value: Any, least: int = 1) -> int:
    is_int = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_int or not least <= int(value) < 2**63:
        raise BadValueError(f"{name} must be an int that is at least {least}, not {value!r}")
    return int(value)


def one_of(name: str, value: Any, *choices: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise BadValueError(f"{name} is {' or '.join(map(repr, choices))}, not {value!r}")
    return value


def as_rate(value: Any) -> Rate:
    if hasattr(value, "apply_gradients"):
        raise BadValueError(
            "the rate must be a number or a schedule; it is the optimiser that takes a schedule"
        )
    rate: Rate = value if callable(value) else in_range("the rate", value)
    return rate

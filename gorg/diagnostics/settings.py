"""Checks on the numbers and names that layers, optimisers and schedules are set up with."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any

from gorg.errors import BadValueError
from gorg.graph.node import refuse


def count(name: str, value: Any, least: int = 1) -> int:
    is_int = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_int or not least <= int(value) < 2**63:
        refuse(f"{name} is an int from {least} up, not {value!r}", BadValueError)
    return int(value)


def _real(name: str, value: Any, span: str, holds: Callable[[float], bool]) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not holds(float(value)):
        refuse(f"{name} is a number{span}, not {value!r}", BadValueError)
    return float(value)


def number(name: str, value: Any, least: float = 0, most: float = math.inf) -> float:
    span = f" from {least} {'up' if most == math.inf else f'to {most}'}" * (least > -math.inf)
    return _real(name, value, span, lambda x: least <= x <= most)


def in_range(name: str, value: Any, below: float = math.inf) -> float:
    limit = "finite" if below == math.inf else f"below {below}"
    return _real(name, value, f" that is at least 0 and {limit}", lambda x: 0 <= x < below)


def positive(name: str, value: Any) -> float:
    return _real(name, value, " that is finite and above 0", lambda x: 0 < x < math.inf)


def one_of(name: str, value: Any, *choices: str) -> str:
    if not isinstance(value, str) or value not in choices:
        listed = f"{', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}"
        refuse(f"{name} is {listed}, not {value!r}", BadValueError)
    return value

"""What a learning rate can be."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gorg.errors import BadValueError
from gorg.graph.node import Node
from gorg.graph.settings import in_range

Schedule = Callable[[Node], Any]
Rate = float | Schedule


def as_rate(value: Any) -> Rate:
    if hasattr(value, "apply_gradients"):
        raise BadValueError(
            "the rate must be a number or a schedule; it is the optimiser that takes a schedule"
        )
    rate: Rate = value if callable(value) else in_range("the rate", value)
    return rate

"""Checks on the settings of layers and their functions."""

from __future__ import annotations

import math
import numbers
from typing import Any

from gorg.errors import BadValueError
from gorg.graph.node import Node, refuse
from gorg.graph.reverse import require_type
from gorg.ops.casting import astype, is_exact
from gorg.types.terms import Shape, TensorType


def count(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        refuse(f"{name} is an int from {least} up, not {value!r}", BadValueError)
    return int(value)


def number(name: str, value: Any, least: float = 0, most: float = math.inf) -> float:
    is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_real or not least <= value <= most:
        span = f" from {least} {'up' if most == math.inf else f'to {most}'}" * (least > -math.inf)
        refuse(f"{name} is a number{span}, not {value!r}", BadValueError)
    return float(value)


def one_of(name: str, value: Any, *choices: str) -> None:
    if not isinstance(value, str) or value not in choices:
        listed = f"{', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}"
        refuse(f"{name} is {listed}, not {value!r}", BadValueError)


def shaped(name: str, node: Node, model: Node, shape: Shape, reason: str = "") -> Node:
    """`node`, which must have this shape without stretching, in the dtype of `model`."""
    node = astype(node, model.dtype) if is_exact(node) else node
    wanted = TensorType(model.dtype, shape)
    require_type(node, wanted, f"{name} must be {wanted}{reason}, not {{}}")
    return node

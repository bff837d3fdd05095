"""ONNX's ops on tables of sizes, so that a computed shape is still a list of size expressions."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import gorg
from gorg import Node
from gorg.onnx.protos import dtype_of
from gorg.onnx.values import Sizes, Value, entries_of, folded, table

# These only move the entries of their first operand, or for Concat of all.
_MOVING = {
    "Concat", "Expand", "Flatten", "Gather", "GatherElements", "Reshape", "Slice", "Split",
    "Squeeze", "Tile", "Transpose", "Unsqueeze",
}  # fmt: skip


def _quotient(a: Any, b: Any) -> Any:
    """Towards zero."""
    a, b = (a, b) if b >= 0 else (-a, -b)
    return a // b if a >= 0 else -(-a // b)


def _extreme(function: np.ufunc) -> Callable[..., Any]:
    def pair(a: Any, b: Any) -> Any:
        result = function(a, b)
        return result.item() if isinstance(result, np.generic) else result

    return lambda *entries: functools.reduce(pair, entries)


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Abs": abs,
    "Add": operator.add,
    "Div": _quotient,
    "Max": _extreme(np.maximum),
    "Min": _extreme(np.minimum),
    "Mod": operator.mod,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Sub": operator.sub,
    "Where": lambda condition, a, b: a if condition else b,
}
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {"ReduceProd": math.prod, "ReduceSum": sum}


def on_sizes(
    op: str,
    operands: Sequence[Any],
    attributes: Mapping[str, Any],
    convert: Callable[[Sequence[Any]], list[Value]],
) -> list[Value] | None:
    """The results of an op none of whose operands is a node, or None if they are not sizes.

    `convert` applies the op's converter to other operands.
    """
    first = operands[0]
    if op in _MOVING:
        return _moved(operands, len(operands) if op == "Concat" else 1, convert)
    if op == "Cast":
        dtype = dtype_of(attributes["to"])
        return [Sizes(first.entries, dtype)] if dtype in (gorg.int32, gorg.int64) else None
    if op in _REDUCTIONS and len(first.shape) == 1:
        shape = convert(operands)[0].shape
        if math.prod(shape) == 1:
            return [table([_REDUCTIONS[op](first.entries)], shape, first.dtype)]
    function = _ARITHMETIC.get(op) or _COMPARISONS.get(op)
    if function is None or attributes.get("fmod"):
        return None
    together = np.broadcast(*map(entries_of, operands))
    try:
        entries = [function(*each) for each in together]
    except gorg.TypeCheckError:  # Only a call can tell, as for n == 1.
        return None
    if any(isinstance(entry, Node) for entry in entries):
        return None
    return [table(entries, together.shape, bool if op in _COMPARISONS else operands[-1].dtype)]


def _moved(
    operands: Sequence[Any], count: int, convert: Callable[[Sequence[Any]], list[Value]]
) -> list[Value] | None:
    """Number the entries, and see where the op puts the numbers."""
    if not any(isinstance(operand, Sizes) for operand in operands[:count]):
        return None
    entries: list[Any] = []
    numbered = []
    for operand in operands[:count]:
        numbered.append(len(entries) + np.arange(math.prod(operand.shape)).reshape(operand.shape))
        entries += list(entries_of(operand).flat)
    results: list[Value] = []
    for places in map(folded, convert([*numbered, *operands[count:]])):
        if not isinstance(places, np.ndarray):
            return None
        results.append(table([entries[k] for k in places.flat], places.shape, operands[0].dtype))
    return results

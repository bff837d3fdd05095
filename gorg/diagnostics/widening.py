"""Finding the line at which promotion made a value wider than a signature or a layer wants it."""

from __future__ import annotations

import ast
from collections.abc import Iterable

import numpy as np

from gorg.diagnostics import provenance
from gorg.graph.bodies import bodies_of
from gorg.graph.node import Node
from gorg.support import source
from gorg.types import dtypes
from gorg.types.dtypes import DType
from gorg.types.solver import Mismatch
from gorg.types.variables import DTypeVar, members

_MAX_QUOTED = 32


def advice(mismatch: Mismatch, nodes: Iterable[Node]) -> list[str]:
    """Where one of `nodes` got the wider of two dtypes that differ, and what to write there."""
    if mismatch.kind != "dtype":
        return []
    sides = [x for x in (mismatch.left, mismatch.right) if isinstance(x, np.dtype | DTypeVar)]
    narrow, wide = sorted(sides, key=lambda x: min(y.itemsize for y in members(x)))
    if isinstance(wide, DTypeVar) or not members(narrow) | {wide} <= dtypes.INEXACT:
        return []
    found = _promotions([node for node in nodes if node.dtype is wide])
    if not found:
        return []
    # The first is the cause of the others. But an integer that becomes a float may be harmless.
    found.sort(key=lambda pair: (pair[0].inputs[0].dtype is not narrow, pair[0]._serial))
    cast, user = found[0]
    before = cast.inputs[0].dtype
    if before is narrow:
        others = (k for k, x in enumerate(user.inputs) if _brings(x, narrow, wide))
        operand = _written(user, next(others, None)) or "the other operand"
    else:
        own = (k for k, x in enumerate(user.inputs) if x is cast)
        operand = _written(user, next(own, None)) or "the operand"
    return [
        f"{provenance.call_at(cast._origin)}, made {_name(before)} into {_name(wide)}, as in NumPy",
        f"there, convert {operand} with .astype({_spelt(narrow)})",
    ]


def _promotions(roots: list[Node]) -> list[tuple[Node, Node]]:
    """Each cast that promotion made on the way to these nodes of one dtype, with its user."""
    found = []
    seen = set(roots)
    for user in roots:  # It grows meanwhile.
        inner = (x for body in bodies_of(user.op) for x in body.results)
        for node in (*user.inputs, *inner):
            if node.dtype is not user.dtype or node in seen:
                continue
            seen.add(node)
            if not (node.op and node.op._wording.is_cast):
                roots.append(node)
            elif node._origin.entry != "astype" and node._origin.is_at(user._origin):
                found.append((node, user))
    return found


def _brings(operand: Node, narrow: DType | DTypeVar, wide: DType) -> bool:
    is_cast = operand.op is not None and operand.op._wording.is_cast
    return operand.dtype is wide and not (is_cast and operand.inputs[0].dtype is narrow)


def _written(user: Node, position: int | None) -> str | None:
    """The text of an operand, if the user wrote an operator."""
    expression = source.expression(user._origin)
    if not isinstance(expression, ast.BinOp) or position not in (0, 1):
        return None
    return source.text(expression.right if position else expression.left, _MAX_QUOTED)


def _name(element: DType | DTypeVar) -> str:
    return str(element.name) if isinstance(element, DTypeVar) else dtypes.NAMES[element]


def _spelt(dtype: DType | DTypeVar) -> str:
    if isinstance(dtype, DTypeVar):
        return "the argument's dtype"
    return f"{'gorg' if dtype is dtypes.BF16 else 'np'}.{dtype.name}"

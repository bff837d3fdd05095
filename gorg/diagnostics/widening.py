"""Finding the line at which promotion made a value wider than a signature or a layer wants it."""

from __future__ import annotations

import ast
from collections.abc import Iterable

import numpy as np

from gorg.diagnostics import provenance
from gorg.graph.bodies import bodies_of
from gorg.graph.node import Constant, Node
from gorg.support import source
from gorg.types import dtypes
from gorg.types.dtypes import DType
from gorg.types.mismatch import Mismatch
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
    casts, sources = _causes([node for node in nodes if node.dtype is wide])
    spelt = _spelt(narrow)
    of_result = f"there, convert the result with .astype({spelt})"
    if not casts and not sources:
        return []
    if not casts:
        first = min(sources, key=lambda node: node._serial)
        return [f"{provenance.call_at(first._origin)}, gives {_name(wide)}, as in NumPy", of_result]
    # The first is the cause of the others. But an integer that becomes a float may be harmless.
    cast, user = min(casts, key=lambda x: (x[0].inputs[0].dtype is not narrow, x[0]._serial))
    before = cast.inputs[0].dtype
    if before is narrow:
        positions = (k for k, x in enumerate(user.inputs) if _brings(x, narrow, wide))
    else:
        positions = (k for k, x in enumerate(user.inputs) if x is cast)
    operand = _written(user, next(positions, None))
    text = operand and source.text(operand, _MAX_QUOTED)
    if isinstance(operand, ast.List | ast.Tuple):
        fix = f"there, write np.array({text}, {spelt})"
    else:
        fix = f"there, convert {text} with .astype({spelt})" if text else of_result
    made = f"made {_name(before)} into {_name(wide)}, as in NumPy"
    return [f"{provenance.call_at(cast._origin)}, {made}", fix]


def _causes(roots: list[Node]) -> tuple[list[tuple[Node, Node]], list[Node]]:
    """On the way to these nodes of one dtype: each cast that promotion made, with its user, and
    each choice among Python's numbers."""
    casts = []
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
                casts.append((node, user))
    return casts, list(filter(_is_of_numbers, roots))


def _is_of_numbers(node: Node) -> bool:
    """As `np.where(mask, 1.0, 0.0)` is."""
    own = [x for x in node.inputs if x.dtype is node.dtype]
    is_cast = node.op is not None and node.op._wording.is_cast
    return (
        bool(own)
        and not is_cast
        and all(isinstance(x, Constant) and not x.type.shape.sizes for x in own)
    )


def _brings(operand: Node, narrow: DType | DTypeVar, wide: DType) -> bool:
    is_cast = operand.op is not None and operand.op._wording.is_cast
    return operand.dtype is wide and not (is_cast and operand.inputs[0].dtype is narrow)


def _written(user: Node, position: int | None) -> ast.expr | None:
    """An operand, if the user wrote an operator."""
    expression = source.expression(user._origin)
    if not isinstance(expression, ast.BinOp) or position not in (0, 1):
        return None
    return expression.right if position else expression.left


def _name(element: DType | DTypeVar) -> str:
    return str(element.name) if isinstance(element, DTypeVar) else dtypes.NAMES[element]


def _spelt(dtype: DType | DTypeVar) -> str:
    if isinstance(dtype, DTypeVar):
        return "the argument's dtype"
    return f"{'gorg' if dtype is dtypes.BF16 else 'np'}.{dtype.name}"

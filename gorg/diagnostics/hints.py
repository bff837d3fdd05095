"""Small changes to a call that failed. One is said to fit only once it has type-checked."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs

from gorg.diagnostics import provenance
from gorg.diagnostics.calls import Call, Operand, Path
from gorg.errors import GorgError
from gorg.graph import hooks, scope
from gorg.graph.node import Node
from gorg.types import dtypes
from gorg.types.constraints import Comparison
from gorg.types.variables import DTypeVar, transaction

MAX_HINTS = 2
# Trying a change makes the whole call again, and a stack may have thousands of operands.
_MAX_OPERANDS = 16

# On floats these operators are slips, and the cast that would fit is not what was meant.
_MEANT = {
    "bitwise_xor": "for a power, write **",
    "bitwise_and": "& binds more tightly than a comparison: write (a < b) & (c < d)",
    "bitwise_or": "| binds more tightly than a comparison: write (a < b) | (c < d)",
}


@attrs.frozen
class _Change:
    text: str
    arguments: Callable[[], Mapping[Path, Any]]
    """Called within the transaction, since building an operand may itself bind variables."""


def suggest(call: Call, *, broadcasts: bool = False) -> list[str]:
    """The likeliest changes that make the call well typed.

    Where it `broadcasts`, almost any two shapes can be made to fit as an outer product. That is
    seldom what was meant, so there the result must have the shape of an operand.
    """
    if call.function is None or len(call.operands) > _MAX_OPERANDS:
        return []
    if call.origin.entry in _MEANT and any(x.node.dtype in dtypes.FLOAT for x in call.operands):
        return [_MEANT[call.origin.entry]]
    for family in (_keepdims, _options, _squeezes, _new_axes, _transposes, _casts, _swap):
        found = _checked(call, family(call), broadcasts)
        if found:
            if family is _transposes:
                return found[:1] + _checked(call, _swap(call), broadcasts)
            return found
    return []


def suggest_options(call: Call) -> list[str]:
    """Only the changes that leave the operands alone, for an error whose kind is not known."""
    return _checked(call, _options(call), False)


def _checked(call: Call, changes: Iterator[_Change], broadcasts: bool) -> list[str]:
    found = (f"{change.text} would fit" for change in changes if _fits(call, change, broadcasts))
    return list(dict.fromkeys(itertools.islice(found, MAX_HINTS)))


def _fits(call: Call, change: _Change, broadcasts: bool) -> bool:
    try:
        with transaction(keep=False), scope.inspecting(is_speculative=True):
            before = [x.node.type.shape for x in call.operands]
            changed = change.arguments()
            result = call.again(changed)
            if len(changed) > 1 and before != [x.node.type.shape for x in call.operands]:
                return False  # Operands whose shapes are open fit in any order.
            if not isinstance(result, Node):
                return True
            if result._application and any(
                isinstance(pending.constraint, Comparison) and pending.constraint.operator == "="
                for pending in result._application.obligations.unsolved()
            ):
                return False  # The mistake has only been put off until the graph is called.
            shapes = [changed.get(x.path, x.node).type.shape for x in call.operands]
            return not broadcasts or bool(result.type.shape.row) or result.type.shape in shapes
    except GorgError:
        return False


def _edit(operand: Operand, text: str, function: str, *options: Any) -> _Change:
    return _Change(
        text, lambda: {operand.path: getattr(hooks.ops, function)(operand.node, *options)}
    )


def _ranked(call: Call) -> list[tuple[Operand, int]]:
    """The operands whose rank is known, last first: the later one is more often the wrong one."""
    return [(x, x.node.ndim) for x in reversed(call.operands) if x.node.type.shape.row is None]


def _keepdims(call: Call) -> Iterator[_Change]:
    for operand in call.operands:
        for node, _ in provenance.trace(operand.node, None):
            if node.type.shape != operand.node.type.shape:
                break
            function = getattr(hooks.ops, node._origin.entry, None)
            takes_it = "keepdims" in (getattr(function, "__kwdefaults__", None) or ())
            if takes_it and (axes := getattr(node.op, "axes", None)):
                text = f"keepdims=True in the {node._origin.name} at {node._origin}"
                yield _edit(operand, text, "expand_dims", axes)
                break


def _options(call: Call) -> Iterator[_Change]:
    def change(text: str, name: str, value: Any) -> _Change:
        return _Change(text, functools.partial(dict, {(name,): value}))

    is_join = call.origin.entry in ("concat", "concatenate")
    if is_join and isinstance(call.arguments.get("axis"), int):
        for axis in range(max((rank for _, rank in _ranked(call)), default=0)):
            yield change(f"axis={axis}", "axis", axis)
    if call.origin.entry == "reshape" and "shape" in call.arguments:
        shape = call.arguments["shape"]
        shape = shape[0] if isinstance(shape, tuple) and len(shape) == 1 else shape
        for axis in range(len(shape)) if isinstance(shape, tuple | list) else ():
            other = (*shape[:axis], -1, *shape[axis + 1 :])
            yield change(f"the shape {other}", "shape", other)


def _squeezes(call: Call) -> Iterator[_Change]:
    for operand, rank in _ranked(call):
        ones = [axis for axis, size in enumerate(operand.node.type.shape.sizes) if size == 1]
        for axis in ones if len(call.operands) > 1 else ():
            axis = -1 if axis == rank - 1 else axis
            yield _edit(operand, f"{operand.prefix}.squeeze({axis})", "squeeze", axis)


def _new_axes(call: Call) -> Iterator[_Change]:
    greatest = max((rank for _, rank in _ranked(call)), default=0)
    for operand, rank in _ranked(call):
        for count, place in itertools.product(range(1, greatest - rank + 1), range(rank, -1, -1)):
            before = ["..."] if place == rank > 1 else [":"] * place
            text = f"{operand.prefix}[{', '.join(before + ['None'] * count)}]"
            yield _edit(operand, text, "expand_dims", range(place, place + count))


def _transposes(call: Call) -> Iterator[_Change]:
    for operand, rank in _ranked(call):
        if rank >= 2 and len(call.operands) > 1:
            text = f"{operand.prefix}.{'T' if rank == 2 else 'mT'}"
            yield _edit(operand, text, "matrix_transpose")


def _swap(call: Call) -> Iterator[_Change]:
    if len(call.operands) == 2:
        a, b = call.operands
        is_product = call.origin.entry == "matmul"
        text = f"{b.prefix} @ {a.prefix}" if is_product else f"swapping {a.label} and {b.label}"
        yield _Change(text, lambda: {a.path: b.node, b.path: a.node})


def _casts(call: Call) -> Iterator[_Change]:
    found = {x.node.dtype for x in call.operands if not isinstance(x.node.dtype, DTypeVar)}
    targets = [dtype for dtype in (dtypes.F32, dtypes.F64) if dtype in found]
    for dtype in dict.fromkeys([*targets, dtypes.I64, dtypes.F32]):
        if dtype not in targets and len(targets) > 1:
            return
        for operand in reversed(call.operands):
            if operand.node.dtype in found - {dtype} - dtypes.COMPLEX and hasattr(
                operand.value, "astype"
            ):
                module = "gorg" if isinstance(operand.value, Node) else "np"
                text = f"{operand.prefix}.astype({module}.{dtype.name})"
                yield _edit(operand, text, "astype", dtype)

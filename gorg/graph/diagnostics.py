"""Turning a failed unification into a message for the person who wrote the line."""

from __future__ import annotations

from collections.abc import Sequence

from gorg.errors import Origin, TypeCheckError
from gorg.graph.node import Constant, Node
from gorg.types import dtypes, names, sizes
from gorg.types.sizes import Poly
from gorg.types.solver import Mismatch
from gorg.types.terms import Shape
from gorg.types.variables import DTypeVar

_CLASS_WORDS = {"Num": "a number", "Float": "a float", "Integral": "an integer"}


def _show(part: object) -> str:
    match part:
        case Shape():
            return part.show(names.readable(part.occurrences(), blanks=True))
        case Poly():
            return sizes.show(part)
        case DTypeVar(rigid=False):
            return _CLASS_WORDS.get(dtypes.CLASS_NAMES.get(part.allowed, ""), "an integer or bool")
        case DTypeVar():
            return f"any dtype {part.name}"
    return str(dtypes.NAMES.get(part, part))  # type: ignore[call-overload]


def describe(mismatch: Mismatch) -> str:
    left, right = _show(mismatch.left), _show(mismatch.right)
    problem = {
        "dtype": f"dtypes differ: {left} and {right}",
        "size": f"sizes differ: {left} and {right}",
        "broadcast": f"sizes {left} and {right} do not broadcast",
        "rank": f"the numbers of axes differ: {left} and {right}",
        "occurs": f"a shape would have to contain itself: {left} and {right}",
        "nest": f"{left} and {right} are nested differently",
        "bound": f"a size of {left} is too small: it must be at least {right}",
    }[mismatch.kind]
    if blame := mismatch.blame:
        problem += f", in the {blame.entry.strip('_')} at {blame}"
    return problem


def ill_typed(
    mismatch: Mismatch, op: str, operands: Sequence[Node], origin: Origin
) -> TypeCheckError:
    """The error for an op that does not accept these operands."""
    entry = op if origin.entry == "__call__" else origin.entry.strip("_")
    lines = [f"{entry}: {describe(mismatch)}    {origin}"]
    for number, operand in enumerate(operands, 1):
        label = operand.name or ("constant" if isinstance(operand, Constant) else f"#{number}")
        lines.append(f"  {label} : {operand.type}    from {operand._origin}")
    if mismatch.kind == "dtype" and {mismatch.left, mismatch.right} == dtypes.FLOAT:
        lines.append("  convert one with .astype(gorg.float32) or .astype(gorg.float64)")
    return TypeCheckError("\n".join(lines))

"""What can be said of a broadcast without binding anything, which keeps its constraint short."""

from __future__ import annotations

from collections.abc import Sequence

from gorg.types import sizes
from gorg.types.constraints import Broadcast, Pending
from gorg.types.terms import RESOLVE, Renaming, Shape
from gorg.types.variables import SizeVar, Unknown

# Nested broadcasts are merged up to this many operands; without a cap the cost is quadratic.
_MAX_MERGED = 8
SCALAR = Shape()


def evident_result(operands: Sequence[Shape]) -> Shape | None:
    """What resolved shapes broadcast to, where that is so whatever their variables become."""
    result = SCALAR
    for operand in operands:
        # `result` is kept the longer of the two.
        if result.row is None and (operand.row or len(operand.sizes) > len(result.sizes)):
            result, operand = operand, result
        if operand.row is not None or len(operand.sizes) > len(result.sizes):
            if operand != result:
                return None
            continue
        for axis in range(-len(operand.sizes), 0):
            size = operand.sizes[axis]
            if size != result.sizes[axis] and size != 1:
                if result.sizes[axis] != 1:
                    return None
                found = list(result.sizes)
                found[axis] = size
                result = Shape(tuple(found), result.row)
    return result


def match(condition: Broadcast, renaming: Renaming) -> bool:
    """Rename the result of a scheme's broadcast straight to its value, if that is evident."""
    row = condition.result.row
    if row is None or condition.result.sizes:
        return False
    evident = evident_result([RESOLVE.shape(renaming.shape(shape)) for shape in condition.operands])
    if evident is None or not renaming.is_unmet(row):
        return False
    renaming.rows[row] = evident
    return True


def head_of(shape: Shape) -> Unknown | None:
    """The variable under which the broadcast that gives this shape is filed."""
    atom = sizes.as_atom(shape.sizes[0]) if len(shape.sizes) == 1 else None
    return shape.row or (atom if isinstance(atom, SizeVar) else None)


def definition_of(shape: Shape) -> Broadcast | None:
    """The unsolved broadcast whose result is this very shape."""
    head = head_of(shape)
    if head is None or not isinstance(head.definition, Pending) or not head.definition.active:
        return None
    constraint = head.definition.constraint.apply(RESOLVE)
    return constraint if isinstance(constraint, Broadcast) and constraint.result == shape else None


def essential(operands: Sequence[Shape]) -> list[Shape]:
    """The operands as a set, in terms of what earlier broadcasts were made from.

    This is how `(a + b) * a` has the very type of `a + b`, while nothing is known of either.
    """
    parts = {}
    for operand in operands:
        definition = definition_of(operand)
        parts[operand] = definition.operands if definition else (operand,)
    merged = dict.fromkeys(part for group in parts.values() for part in group)
    for operand, group in parts.items():
        if len(group) == len(merged):
            return [operand]
    return list(merged if len(merged) <= _MAX_MERGED else parts)

"""Deciding what inference left open, on a copy, when code or values are needed."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence

from gorg.types import dtypes
from gorg.types.constraints import Broadcast, Comparison, Obligations, Pending, pending_on
from gorg.types.dtypes import DType
from gorg.types.solver import Mismatch, solving
from gorg.types.terms import RESOLVE, Renaming, Shape, TensorType
from gorg.types.variables import DTypeVar, Leaf, Unknown, assign, resolve_dtype

# What a dtype variable becomes: the first of these that its class has.
FOR_INPUTS = (dtypes.F64, dtypes.I64)
FOR_LITERALS = (dtypes.I64, dtypes.F64)


def relevant(leaves: Iterable[Leaf], owners: Iterable[Obligations]) -> list[Pending]:
    """What `owners` left unsolved, and the broadcasts and equations that tie `leaves` together.

    A gradient can mention the shape of a node that it does not use, so the constraint that
    defines a variable need not belong to any of the owners.
    """
    found = {pending: None for owner in owners for pending in owner.unsolved()}
    queue = [*leaves, *(leaf for pending in found for leaf in _mentioned(pending))]
    seen: set[Leaf] = set()
    for leaf in queue:  # It grows meanwhile.
        if not isinstance(leaf, Unknown) or leaf in seen:
            continue
        seen.add(leaf)
        for pending in pending_on(leaf):
            constraint = pending.constraint
            is_bound = isinstance(constraint, Comparison) and constraint.operator == ">="
            if not is_bound and pending not in found:
                found[pending] = None
                queue.extend(_mentioned(pending))
    return list(found)


def _mentioned(pending: Pending) -> Iterable[Leaf]:
    return pending.constraint.apply(RESOLVE).occurrences()


def copy_constraints(originals: Iterable[Pending], renaming: Renaming) -> list[Obligations]:
    """Impose the same constraints on the renamed variables."""
    copies = []
    for pending in originals:
        copies.append(Obligations(pending.owner.origin))
        try:
            with solving(copies[-1]) as solver:
                solver.require(pending.constraint.apply(renaming))
        except Mismatch as mismatch:
            mismatch.blame = mismatch.blame or pending.owner.origin
            raise
    return copies


def default_dtypes(types: Iterable[TensorType], preferred: Sequence[DType]) -> None:
    for tensor in types:
        if isinstance(variable := resolve_dtype(tensor.dtype), DTypeVar):
            with solving() as solver:
                solver.unify_dtypes(variable, next(d for d in preferred if d in variable.allowed))


def default_shapes(types: Iterable[TensorType], owners: Sequence[Obligations]) -> None:
    """Make the operands of each open broadcast equal, then take unknown rows to be empty."""
    while unsolved := _open_broadcasts(owners):
        for pending, broadcast in unsolved:
            if pending.active:  # An earlier one's choice may have solved it.
                _default_broadcast(broadcast.apply(RESOLVE), pending)
    for tensor in types:
        row = RESOLVE.shape(tensor.shape).row
        if row:
            with solving() as solver:
                solver.unify_shapes(Shape((), row), Shape())


def _open_broadcasts(owners: Sequence[Obligations]) -> list[tuple[Pending, Broadcast]]:
    unsolved = (pending for owner in owners for pending in owner.unsolved())
    return [(x, x.constraint) for x in unsolved if isinstance(x.constraint, Broadcast)]


def _default_broadcast(broadcast: Broadcast, pending: Pending) -> None:
    """Take the first choice that fits: all operands equal, one of them whole, one stretched."""
    result = broadcast.result
    operands = broadcast.operands
    others = [operand for operand in operands if operand != result]
    choices = [[(result, operand) for operand in operands]]
    choices += [[(result, operand)] for operand in others]
    choices += [[(Shape((), shape.row), Shape())] for shape in others if shape.row]
    choices += [[(shape, Shape((1,)))] for shape in others if not shape.row]
    for choice in choices:
        with contextlib.suppress(Mismatch):
            with solving(pending.owner) as solver:
                for left, right in choice:
                    solver.unify_shapes(left, right)
                solver.settle()
                if pending.active:
                    if choice is not choices[0]:
                        raise Mismatch("broadcast", result, choice[0][1])
                    # Nothing was bound: the sizes are equal by conditions that were deferred.
                    assign(pending, "active", False)
            return
    raise Mismatch("broadcast", operands[0], operands[1], pending.owner.origin)

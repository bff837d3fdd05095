"""Deciding what inference left open: for a scheme that is to be short, or when code is needed.

Choices of one kind are made all at once, so none depends on the order of a program's statements.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from gorg.types import deferred, dtypes
from gorg.types.constraints import (
    Broadcast,
    Comparison,
    Obligations,
    Pending,
    Product,
    Promotion,
    pending_on,
)
from gorg.types.dtypes import DType
from gorg.types.mismatch import Mismatch
from gorg.types.promotion import Rule, Weak
from gorg.types.solver import Solver, solving
from gorg.types.terms import RESOLVE, Renaming, Shape, TensorType, is_flexible
from gorg.types.variables import DTypeVar, Element, Leaf, Unknown, assign, resolve_dtype

# What a dtype variable becomes: the first of these that its class has.
FOR_INPUTS = (dtypes.F64, dtypes.I64, dtypes.F32, dtypes.C128, *reversed(dtypes.INFO))
FOR_LITERALS = (dtypes.I64, *FOR_INPUTS)

# The classes that uses suggest, and the order in which they are granted.
_USUAL = (frozenset([dtypes.BOOL]), dtypes.COMPLEX, dtypes.FLOAT, dtypes.NUM)

# Following up one choice can go through the whole graph, so to weigh each of many is quadratic.
_MAX_WEIGHED = 32

Choice: TypeAlias = Callable[[Solver], object]


def relevant(leaves: Iterable[Leaf], owners: Iterable[Obligations]) -> list[Pending]:
    """What `owners` left unsolved, and the constraints but bounds that tie `leaves` together.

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


def _holds(choices: Iterable[Choice], *, keep: bool) -> bool:
    try:
        with solving(keep=keep) as solver:
            for choice in choices:
                choice(solver)
    except Mismatch:
        return False
    return True


def _grant(choices: Sequence[Choice]) -> bool:
    """Make those that are possible alone, unless they conflict. True if any was made."""
    possible = list(filter(Solver.fits, choices))
    if not possible or _holds(possible, keep=True):
        return bool(possible)
    if len(possible) > _MAX_WEIGHED:
        return False
    possible = [choice for choice in possible if _holds([choice], keep=False)]
    return bool(possible) and _holds(possible, keep=True)


def _narrowing(element: Element, allowed: frozenset[DType]) -> Choice:
    return lambda solver: solver.narrow(element, allowed)


def _equating(first: Element, *others: Element) -> Choice:
    def choice(solver: Solver) -> None:
        for other in others:
            solver.unify_dtypes(first, other)

    return choice


def _open(elements: Iterable[Element], since: int = 0) -> list[DTypeVar]:
    """The variables among them that may still be bound, but for those made before a serial."""
    found = dict.fromkeys(map(resolve_dtype, elements))
    return [x for x in found if isinstance(x, DTypeVar) and not x.rigid and x.serial >= since]


def _promotions(variables: Iterable[DTypeVar]) -> list[Promotion]:
    pendings = dict.fromkeys(pending for x in variables for pending in pending_on(x))
    found = (pending.constraint.apply(RESOLVE) for pending in pendings)
    return [x for x in found if isinstance(x, Promotion)]


def _is_result(variable: DTypeVar) -> bool:
    made = (x for x in _promotions([variable]) if x.result is variable)
    return any(variable not in promotion.operands for promotion in made)


def shorten_dtypes(elements: Iterable[Element], since: int = 0) -> None:
    """Keep to the usual cases: reals, floats in `exp`, and one dtype on both sides of `+`.

    Variables from before the serial `since` belong to a function's surroundings. One of its own
    may become one of those, but they are not chosen for.
    """
    variables = _open(elements, since)

    def equations() -> list[Choice]:
        sets = (x.unknown for x in _promotions(_open(variables, since)))
        return [_equating(*x) for x in sets if len(x) > 1 and x[1].serial >= since]

    for usual in _USUAL:
        _grant([_narrowing(x, usual) for x in _open(variables, since) if usual in x.usual])
    while _grant(equations()):
        pass
    narrowed = (x for x in _open(variables, since) if x.allowed != dtypes.ANY)
    numbers = (x for x in narrowed if x.allowed & dtypes.FLOAT and not _is_result(x))
    _grant([_narrowing(x, dtypes.NUM) for x in numbers])


def _beside(variable: DTypeVar) -> list[Element]:
    """The dtypes of the arrays that it meets, as far as no choice is left for them."""
    beside = (x for x in _promotions([variable]) if variable in x.operands)
    found = (y for x in beside for y in x.operands if not isinstance(y, Weak))
    return list(dict.fromkeys(x for x in found if not is_flexible(x)))


def follow_neighbours(
    elements: Iterable[Element], since: int = 0, kept: Iterable[Element] = ()
) -> None:
    """Give each variable, but those `kept`, the common dtype of the arrays that it meets."""

    def choices(variables: Iterable[DTypeVar]) -> list[Choice]:
        found = []
        for variable in variables:
            beside = _beside(variable)
            known = [x for x in beside if not isinstance(x, DTypeVar)]
            if beside:
                found.append(_equating(variable, Rule.PROMOTE(known) if known else beside[0]))
        return found

    variables = _open(elements, since)
    kept = list(kept)
    while variables:
        fixed = set(_open(kept))
        variables = [x for x in _open(variables, since) if x not in fixed]
        if _grant(choices(x for x in variables if not _is_result(x))):
            continue
        # As for the unknown `w` in `w.sum() * x`. But a result may be that of what is kept.
        if since or not _grant(choices(variables)):
            break


def default_dtypes(elements: Iterable[Element], preferred: Sequence[DType]) -> None:
    """Bind each of these that is still open. Operands come before the results that they decide."""
    for variable in sorted(_open(elements), key=_is_result):
        if is_flexible(resolve_dtype(variable)):
            tried = (_holds([_equating(variable, dtype)], keep=True) for dtype in preferred)
            if not any(tried):
                raise Mismatch("dtype", resolve_dtype(variable), preferred[0])


def _products(owners: Iterable[Obligations]) -> list[tuple[Pending, Product]]:
    unsolved = (pending for owner in owners for pending in owner.unsolved())
    return [(x, x.constraint) for x in unsolved if isinstance(x.constraint, Product)]


def _taking(case: str, pending: Pending, product: Product) -> Choice:
    def choice(solver: Solver) -> None:
        assign(pending, "active", False)
        solver.owner = pending.owner
        deferred.impose(case, product, solver)

    return choice


def shorten_products(owners: Sequence[Obligations]) -> None:
    """Take the operands of `@` for matrices, where nothing says that they are vectors."""
    _grant([_taking(deferred.PRODUCTS[0], *pair) for pair in _products(owners)])
    for pair in _products(owners):
        if not any(_holds([_taking(case, *pair)], keep=False) for case in deferred.PRODUCTS):
            with solving() as solver:  # It fails again, and says why.
                _taking(deferred.PRODUCTS[0], *pair)(solver)


def _default_products(owners: Sequence[Obligations]) -> None:
    shorten_products(owners)
    while unsolved := _products(owners):
        pending, product = unsolved[0]
        take = functools.partial(_taking, pending=pending, product=product)
        if not any(_holds([take(case)], keep=True) for case in deferred.PRODUCTS):
            raise Mismatch("rank", product.left, product.right, pending.owner.origin)


def default_shapes(types: Iterable[TensorType], owners: Sequence[Obligations]) -> None:
    """Make the operands of each open broadcast equal, then take unknown rows to be empty."""
    _default_products(owners)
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

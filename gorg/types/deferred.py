"""Solving the constraints that have a few cases: the dtype of a result, and the ranks in `@`.

Each step only rules out cases that cannot hold, and runs again when more is known. So the outcome
does not depend on the order of a program's statements. Choices are left to `defaulting.py`.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from gorg.types import dtypes
from gorg.types.constraints import Product, Promotion, latest_on
from gorg.types.promotion import MAX_TRIED
from gorg.types.syntax import parse_scheme
from gorg.types.terms import RESOLVE, Shape, TensorType
from gorg.types.variables import DTypeVar, RowVar, SizeVar, members

if TYPE_CHECKING:
    from gorg.types.solver import Solver

# The usual case comes first.
PRODUCTS = (
    "a[..s, m, k] -> a[..t, k, n] -> a[..u, m, n] where [..u] = broadcast([..s], [..t])",
    "a[..s, k] -> a[k] -> a[..s]",
    "a[k] -> a[..t, k, n] -> a[..t, n]",
)
# The first and the last of those, where they are one.
_BY_MATRIX = "a[..s, k] -> a[k, n] -> a[..s, n]"


def solve_promotion(solver: Solver, promotion: Promotion) -> None:
    unknown = promotion.unknown
    result = promotion.result
    if not unknown:
        return solver.unify_dtypes(result, promotion.rule(promotion.known))
    twin = _twin(promotion)
    if twin is not None:
        return solver.unify_dtypes(result, twin.result)
    if len(unknown) > MAX_TRIED:
        return solver.defer(promotion)

    every = promotion.outcomes()
    for position, variable in enumerate(unknown):
        if all(choice[position] is found for choice, found in every):
            return solver.unify_dtypes(result, variable)
    results = promotion.results()
    if len(results) == 1:
        return solver.unify_dtypes(result, *results)

    before = [members(x) for x in (*unknown, result)]
    own = next((k for k, variable in enumerate(unknown) if variable is result), None)
    if own is None:
        possible = [(choice, found) for choice, found in every if found in members(result)]
    else:
        possible = [(choice, found) for choice, found in every if found is choice[own]]
    if not possible:  # The mismatch is between the result and what the rule gives.
        solver.unify_dtypes(result, DTypeVar(results if own is None else dtypes.ANY - before[own]))
    for position, variable in enumerate(unknown):
        solver.narrow(variable, frozenset(choice[position] for choice, _ in possible))
    # A signature's dtype is judged as a whole, once all of its conditions are known.
    if not (isinstance(result, DTypeVar) and result.rigid):
        solver.narrow(result, frozenset(found for _, found in possible))
    if before == [members(RESOLVE.dtype(x)) for x in (*unknown, result)]:
        return solver.defer(promotion)
    return solver.require(promotion)


def _twin(promotion: Promotion) -> Promotion | None:
    """One that waits with the same operands, and so has the same result."""
    rarest = min(promotion.unknown, key=lambda variable: variable.watcher_count)
    for pending in latest_on(rarest):
        other = pending.constraint.apply(RESOLVE)
        if isinstance(other, Promotion) and other.formula == promotion.formula:
            return other
    return None


def solve_product(solver: Solver, product: Product) -> None:
    for shape in (product.left, product.right):
        if not shape.sizes:
            solver.unify_shapes(shape, Shape((SizeVar().size,), RowVar()))
    product = product.apply(RESOLVE)
    if product.right.row is None and len(product.right.sizes) == 2:
        return impose(_BY_MATRIX, product, solver)
    possible = [x for x in PRODUCTS if solver.fits(functools.partial(impose, x, product))]
    if len(possible) > 1:
        # Whichever axis of the right operand is summed over, it is the same in each product.
        for pending in latest_on(product.right.row) if product.right.row else ():
            other = pending.constraint.apply(RESOLVE)
            if isinstance(other, Product) and other.right == product.right:
                with solver.blaming(pending):
                    solver.unify_sizes(product.left.sizes[-1], other.left.sizes[-1])
                break
        return solver.defer(product)
    return impose(possible[0] if possible else PRODUCTS[0], product, solver)


def impose(case: str, product: Product, solver: Solver) -> None:
    operands = [TensorType(dtypes.BOOL, shape) for shape in (product.left, product.right)]
    result = solver.apply(parse_scheme(case), operands)
    solver.unify(TensorType(dtypes.BOOL, product.result), result)

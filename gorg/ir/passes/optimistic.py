"""Plain products in place of `scale`, for code that computes again only if it then finds NaN.

    scale(g, y) + scale(h, x)    becomes    g*y + h*x

A plain product differs from `scale` only by being NaN, or in the sign of a zero. So where that NaN
would reach the result, a result that is not NaN is right, and no factor had to be tested.

The backends apply this as they write a kernel, since they need both forms of it.
"""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from gorg.ir import expr
from gorg.ir.expr import Apply, Expr
from gorg.ir.kernels import Nest, Reduction
from gorg.types import dtypes

# With AVX2 a `scale` takes up to four more instructions than a product, and looking for NaN about
# five in all. But the code is there twice, which is worth compiling only to save some twenty.
_LEAST_PRODUCTS = 6
# The operands whose NaN an op passes on, and whose zero gives at most the sign of a zero.
_PASSED_ON = {
    **dict.fromkeys(["add", "sub", "mul", "scale"], (0, 1)),
    **dict.fromkeys(["neg", "div", "cast"], (0,)),
    "select": (1, 2),
}


def values(roots: Sequence[Expr], least: int = _LEAST_PRODUCTS) -> list[Expr] | None:
    """None unless at least so many products can be made plain."""
    parts = [part for part in expr.walk(roots) if part.operands]
    if sum(map(_is_scale, parts)) < least:
        return None
    needs_exact: set[Expr] = set()
    for part in reversed(parts):
        passed_on: tuple[int, ...] = ()
        if isinstance(part, Apply) and part.dtype in dtypes.FLOAT and part not in needs_exact:
            passed_on = _PASSED_ON.get(part.primitive, ())
        needs_exact.update(x for k, x in enumerate(part.operands) if k not in passed_on)
    free = [part for part in parts if isinstance(part, Apply) and part not in needs_exact]
    if sum(map(_is_scale, free)) < least:
        return None
    new: dict[Expr, Expr] = {}
    for part in free:
        primitive = "mul" if _is_scale(part) else part.primitive
        new[part] = Apply(part.dtype, primitive, tuple(new.get(x, x) for x in part.arguments))
    return [new.get(root, root) for root in roots]


def reductions(nest: Nest) -> Nest | None:
    """Every kind of reduction passes NaN on. A dot product always gains, as it can then fuse."""
    is_dot = any(reduction.absorbs for reduction in nest.reductions)
    bodies = values(nest.bodies, 1 if is_dot else _LEAST_PRODUCTS)
    if bodies is None:
        return None
    kinds = (reduction.kind for reduction in nest.reductions)
    return attrs.evolve(nest, reductions=tuple(map(Reduction, kinds, bodies)))


def _is_scale(part: Expr) -> bool:
    return isinstance(part, Apply) and part.primitive == "scale"

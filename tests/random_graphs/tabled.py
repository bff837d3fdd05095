"""Moves that apply any row of the table of op cases, to nodes that the graph has."""

import gorg
from gorg.types.dtypes import INEXACT
from tests.ops import cases
from tests.ops.case import anything
from tests.random_graphs.drawing import INTEGERS, is_inexact, require, sizes_of
from tests.random_graphs.transforms import gradients_of

# These tell -0 from 0, which backends may give differently, or are ill conditioned at ties.
_ONLY_ON_FRESH_DATA = {"copysign", "signbit", "atan2", "nextafter", "std", "interp"}
# These round, and yet they or their gradients jump.
_JUMPING = {"floor_divide", "scale", "unscale", "hypot", "vector_norm", "xlogy"}


def _declared(operand, dtype):
    found = gorg.types.parse(operand.type_in(dtype))
    return found.dtype, [x if isinstance(x, int) else str(x) for x in found.shape.sizes]


def tabled(g):
    return _applied(g, g.random.choice(g.random.choice([*cases.FAMILIES.values()])))


def elementwise(g):
    """There are too many of these to be drawn only as one family among the others."""
    return _applied(g, g.random.choice(cases.ELEMENTWISE))


def _applied(g, case):
    allowed = [x for x in (*g.floats, *INTEGERS, gorg.bool) if x in case.dtypes]
    require(allowed and case.name != "debug_print")
    dtype = drawn if (drawn := g.dtype()) in allowed else g.random.choice(allowed)
    needs_exact = case.rounding_in(dtype) == "none" or case.name in _JUMPING
    named = {name: g.random.choice(g.extents) for name in "nm"}

    # The first operand takes its sizes from a node that is there, if one has the rank.
    _, pattern = _declared(case.operands[0], dtype)
    models = [x for x in g.pool if x.ndim == len(pattern)]
    named |= zip(pattern, g.random.choice(models[-3:]).shape, strict=True) if models else ()
    n, m = g.lengths(named["n"]), g.lengths(named["m"])
    require(min(n) >= case.least and min(m) > 0)
    require(case not in cases.FAMILIES["linalg"] or max(n) <= 40)
    require(case not in cases.FAMILIES["decompositions"] or max(*n, *m) <= 40)
    require(case not in cases.FAMILIES["control"] or max(n) <= 300)

    def operand(wanted):
        own, pattern = _declared(wanted, dtype)
        shape = tuple(size if isinstance(size, int) else named[size] for size in pattern)
        if wanted.draw is not anything or (case.name in _ONLY_ON_FRESH_DATA):
            each = ({"n": a, "m": b} for a, b in zip(n, m, strict=True))
            require(own in INEXACT or own.itemsize > 1 or max(m) < 128)
            require(own in INEXACT or own.itemsize > 2 or max(m) < 2**15)
            return g.input(shape, own, lambda full, _: wanted.draw(g.rng, full, own, next(each)))
        plain = sizes_of(gorg.zeros(shape))
        found = [x for x in g.pool if (sizes_of(x), x.dtype) == (plain, own)]
        found = [x for x in found if x in g.exact or not needs_exact]
        return g.random.choice(found[-2:]) if found and g.chance(0.85) else g.leaf_of(shape, own)

    operands = [operand(wanted) for wanted in case.operands]
    result = case.function(*operands)
    rounds = case.rounding_in(dtype) != "none" and is_inexact(result)
    is_exact = g.is_exact(*operands) and not rounds
    if (sources := [*filter(is_inexact, operands)]) and is_inexact(result) and g.chance(0.3):
        return gradients_of(g, g.keep(result, is_exact), sources)
    return result, is_exact


MOVES = {tabled: 12, elementwise: 10}

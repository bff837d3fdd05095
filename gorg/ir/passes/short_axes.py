"""Writing out short axes of large stages, such as a pooling window or the 3 of `[n, n, 3]`.

    for i0 < n: out0[i0] = max over i1 < 3 of in0[i0, i1]

becomes

    for i0 < n: out0[i0] = max(max(in0[i0, 0], in0[i0, 1]), in0[i0, 2])

A loop over one would fill no vector, and would keep its stage from fusing with others.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from gorg.ir import expr, regions, stages
from gorg.ir.expr import Axis, Expr
from gorg.ir.scope import Scope
from gorg.ir.stages import Index, Stage, Step
from gorg.types import sizes

# Vectors can be taken this far apart cheaply. A longer reduction is written out only if its loads
# are of neighbours.
SHORT = 4
_MAX_TERMS = 16


def write_out_short_axes(steps: Sequence[Step], scope: Scope) -> Sequence[Step]:
    return regions.map_steps(steps, lambda x: _stage(x) if isinstance(x, Stage) else [x])


def _stage(stage: Stage) -> list[Stage]:
    own = stage.own_axes
    # A scalar is for `unroll`, and a product of matrices has tiles of its own.
    if not own or not stage.reduced or (stage.reduction == "dot" and len(own) > 1):
        return [stage]
    terms = stages.point_count(stage.reduced)
    is_across = all(expr.stride(load, own[-1]) in (0, 1) for load in stage.loads)
    if isinstance(terms, int) and terms <= (_MAX_TERMS if is_across else SHORT):
        points = (dict(zip(stage.reduced, x, strict=True)) for x in points_of(stage.reduced))
        values = [expr.rewrite([stage.body], axes=point)[0] for point in points]
        return [Stage(stage.buffer, reduction_of(stage.reduction, values), stage.label)]
    extent = own[-1].extent
    if isinstance(extent, int) and extent <= SHORT and stage.reduction != "dot":
        return _by_position(stage, extent)
    return [stage]


def _by_position(stage: Stage, extent: int) -> list[Stage]:
    """A reduction for each position on the last axis. They will share a loop, and their loads."""
    *outer, last = stage.own_axes
    parts: list[Stage] = []
    joined: Expr = expr.const(0, stage.buffer.dtype)
    for position in range(extent):
        parts.append(stage.transposed(outer, stage.reduced, {last: position}))
        value = stages.own_load(parts[-1].buffer)
        joined = expr.select(expr.at_least(last.size, position), value, joined)
    return [*parts, Stage(stage.buffer, joined, stage.label)]


def points_of(axes: Sequence[Axis]) -> list[Index]:
    return list(itertools.product(*(range(sizes.evaluate(axis.extent, {})) for axis in axes)))


def reduction_of(reduction: str | None, terms: list[Expr]) -> Expr:
    """A sum starts from 0, so that one of negative zeros is +0, as it is in a loop."""
    first = [stages.identity("sum", terms[0].dtype)] if reduction == "sum" else []
    return combined(reduction, first + terms)


def combined(reduction: str | None, terms: list[Expr]) -> Expr:
    """As a tree, which is more accurate than a chain, and has a shorter wait."""
    combiner = stages.combiner(str(reduction))
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        odd = terms[-1:] if len(terms) % 2 else []
        terms = [expr.apply(combiner, *pair) for pair in pairs] + odd
    return terms[0]

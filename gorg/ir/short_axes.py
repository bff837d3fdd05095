"""Writing out short axes of large stages, such as a pooling window or the 3 of `[n, n, 3]`.

A loop over one would fill no vector, and would keep its stage from fusing with others.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import attrs

from gorg.ir import expr, stages
from gorg.ir.expr import Axis, Buffer, Expr
from gorg.ir.stages import Index, Stage, Step
from gorg.types import sizes

# Vectors can be taken this far apart cheaply. A longer reduction is written out only if its loads
# are of neighbours.
SHORT = 4
_MAX_TERMS = 16


def written_out(steps: Sequence[Step]) -> list[Step]:
    return [new for step in steps for new in (_stage(step) if isinstance(step, Stage) else [step])]


def _stage(stage: Stage) -> list[Stage]:
    own = stages.axes_of(stage.buffer.shape)
    if not own or not stage.reduced or (stage.reduction == "dot" and len(own) > 1):
        return [stage]
    terms = stages.point_count(stage.reduced)
    is_across = all(expr.stride(load, own[-1]) in (0, 1) for load in stage.loads)
    if isinstance(terms, int) and terms <= (_MAX_TERMS if is_across else SHORT):
        points = (dict(zip(stage.reduced, x, strict=True)) for x in points_of(stage.reduced))
        values = [expr.rewrite([stage.body], axes=point)[0] for point in points]
        return [Stage(stage.buffer, reduction_of(stage.reduction, values), stage.label)]
    *outer, last = own
    if not isinstance(last.extent, int) or last.extent > SHORT or stage.reduction == "dot":
        return [stage]

    # A reduction for each position. They share one loop, and all that they have in common.
    reduced = stages.axes_of([axis.extent for axis in stage.reduced], len(outer))
    moves = {old: new.size for old, new in zip(stage.reduced, reduced, strict=True)}
    parts: list[Stage] = []
    joined: Expr = expr.const(0, stage.buffer.dtype)
    for position in range(last.extent):
        buffer = Buffer(stage.buffer.dtype, stage.buffer.shape[:-1])
        (body,) = expr.rewrite([stage.body], axes=moves | {last: position})
        parts.append(attrs.evolve(stage, buffer=buffer, body=body, reduced=reduced))
        value = expr.load(buffer, stages.own_index(buffer))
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
    while len(terms) > 1:
        combiner, pairs = stages.combiner(str(reduction)), range(0, len(terms) - 1, 2)
        terms = [expr.apply(combiner, *terms[k : k + 2]) for k in pairs] + terms[len(pairs) * 2 :]
    return terms[0]

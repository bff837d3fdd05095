"""Short last axes as *records*, whose fields are written out so that the lanes can be of records.

    for i0 < n, i1 < 2: out0[i0, i1] = (in0[i0, i1] * in1[i0])

as a nest of records is

    for i0 < n: out0[i0, 0] = (in0[i0, 0] * in1[i0]); out0[i0, 1] = (in0[i0, 1] * in1[i0])

The accesses of a record's fields make a run, and a condition on the field falls away.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence

from gorg.ir import expr, stages
from gorg.ir.expr import Axis, Buffer, Expr, IndexValue, Load, Reduced
from gorg.ir.kernels import Nest, Reduction, Store
from gorg.ir.passes.short_axes import combined, points_of, reduction_of
from gorg.ir.tiling import costs
from gorg.types import sizes
from gorg.types.sizes import Size

# The fields of a record, or the terms of a reduction.
_MOST_FIELDS = 32
# Generating code for this many instructions takes some 30 ms.
_MOST_INSTRUCTIONS = 600
# Fewer records than this, along the last axis before their fields, do not fill a vector.
_LEAST_RECORDS = 8


def short(axes: Sequence[Axis]) -> tuple[Axis, ...]:
    """As many of the last as can be written out."""
    for start in range(len(axes)):
        count = stages.point_count(axes[start:])
        if isinstance(count, int) and 0 < count <= _MOST_FIELDS:
            return tuple(axes[start:])
    return ()


def scattered_fields(nest: Nest) -> tuple[Axis, ...]:
    """The short axes, wherever they are, that choose among values or among the fields of a load."""
    choosing = expr.axes_in(x for x in expr.walk(nest.expressions) if isinstance(x, IndexValue))

    def is_field(axis: Axis) -> bool:
        strides = (expr.stride(load, axis) for load in (*nest.loads, *nest.targets))
        return axis in choosing or any(isinstance(x, int) and 0 < x < _MOST_FIELDS for x in strides)

    return short([axis for axis in nest.axes if short([axis]) and is_field(axis)])


def is_affordable(nests: Sequence[Nest], rank: int) -> bool:
    """To write out the short reduced axes, and the others after the first `rank`."""
    total = 0
    for nest in nests:
        terms = costs.points(short(nest.reduced)) * _instructions(nest.bodies)
        total += costs.points(nest.axes[rank:]) * (terms + _instructions(nest.values))
    return total <= _MOST_INSTRUCTIONS


def _instructions(roots: Sequence[Expr]) -> int:
    """Most conditions fall away at a constant index."""
    return expr.cost(roots, free=("select", "le", "and")) + 2 * len(roots)


def common_rank(nests: Sequence[Nest], scratch: Collection[Buffer] = ()) -> int:
    """How many leading axes they share, if all their other axes can be written out. Or else 0."""
    if any(short(nest.reduced) != nest.reduced for nest in nests):
        return 0
    rank = max(len(nest.axes) - len(short(nest.axes)) for nest in nests)
    rows = nests[0].axes[:rank]
    if any(nest.axes[:rank] != rows for nest in nests) or costs.points(rows[-1:]) < _LEAST_RECORDS:
        return 0
    # What one has stored is passed on in registers, so the others must read it at known fields.
    own = {target.buffer for nest in nests for target in nest.targets}
    for nest in nests:
        fields = {*nest.axes[rank:], *nest.reduced}
        for load in (x for x in nest.loads if x.buffer in own and x not in nest.targets):
            tail = load.index if load.buffer in scratch else load.index[rank:]
            if not all(fields.issuperset(sizes.leaves(position)) for position in tail):
                return 0
    return rank if is_affordable(nests, rank) else 0


def written_out(nests: Sequence[Nest], rank: int, scratch: Collection[Buffer] = ()) -> Nest:
    """One nest over their first `rank` axes. It stores nothing in `scratch`.

    If there are several, no reduction may be left over.
    """
    stores: dict[tuple[Buffer, Size], Store] = {}
    reductions: list[Reduction] = []

    def forward(part: Expr) -> Expr:
        if not isinstance(part, Load):
            return part
        if (part.buffer, part.address) in stores:
            return stores[part.buffer, part.address].value
        if part.buffer not in scratch:
            return part
        assert part.guard is not None, "a field is read that was never stored"
        return expr.const(0, part.dtype)  # It is out of range, so the guard is false.

    for nest in nests:
        fields = nest.axes[rank:]
        inner = short(nest.reduced)
        reduced = nest.reduced[: len(nest.reduced) - len(inner)]
        new = []
        for point in points_of(fields):
            place = dict(zip(fields, point, strict=True))
            each = [place | dict(zip(inner, x, strict=True)) for x in points_of(inner)]
            results: list[Expr] = []
            for reduction in nest.reductions:
                terms = [expr.rewrite([reduction.body], forward, x)[0] for x in each]
                if reduced:
                    results.append(Reduced(reduction.body.dtype, len(reductions)))
                    reductions.append(Reduction(reduction.kind, combined(reduction.kind, terms)))
                else:
                    results.append(_total(reduction.kind, terms))

            def rule(part: Expr, results: Sequence[Expr] = results) -> Expr:
                return results[part.position] if isinstance(part, Reduced) else forward(part)

            targets = expr.rewrite(nest.targets, axes=place)
            for target, value in zip(targets, expr.rewrite(nest.values, rule, place), strict=True):
                assert isinstance(target, Load)
                new.append(Store(target, value))
        stores.update({(x.target.buffer, x.target.address): x for x in new})
    kept = tuple(x for x in stores.values() if x.target.buffer not in scratch)
    return Nest(nests[0].axes[:rank], kept, reduced, tuple(reductions))


def _total(kind: str, terms: list[Expr]) -> Expr:
    """A dot product fuses its multiplications and additions, as it would in a loop."""
    if not all(Reduction(kind, x).is_fused for x in terms):
        return reduction_of(kind, terms)
    zero: Expr = expr.const(0, terms[0].dtype)
    return functools.reduce(lambda total, x: expr.apply("fma", *x.operands, total), terms, zero)

"""Changing a kernel's loops without changing what it computes: merging axes, splitting sums."""

from __future__ import annotations

import attrs

from gorg.ir import expr
from gorg.ir.expr import Axis, Buffer, Load, Reduced
from gorg.ir.loops import Kernel, Nest, Reduction, Store
from gorg.types import sizes


def merge_axes(kernel: Kernel) -> Kernel:
    """Make one loop of neighbours that walk memory as one, so that vectors stay full."""
    if kernel.kind in ("contraction", "scatter"):
        return kernel
    nests = (_merge(_merge(n, "axes", len(kernel.rows)), "reduced", 0) for n in kernel.nests)
    return attrs.evolve(kernel, nests=tuple(nests))


def _merge(nest: Nest, field: str, fixed: int) -> Nest:
    for position in reversed(range(fixed, len(getattr(nest, field)) - 1)):
        axes: tuple[Axis, ...] = getattr(nest, field)
        outer, inner = axes[position : position + 2]
        both = Axis(outer.position, outer.extent * inner.extent)
        quotient = sizes.floor_divide(both.size, inner.extent)
        merged = nest.rewritten(axes={outer: quotient, inner: both.size - inner.extent * quotient})
        found = expr.indices([*merged.bodies, *merged.values, *merged.targets])
        if not any(both in atom.size.leaves for index in found for atom in sizes.compounds(index)):
            changes = {field: (*axes[:position], both, *axes[position + 2 :])}
            nest = attrs.evolve(merged, **changes)  # type: ignore[arg-type]
    return nest


def split_reduction(kernel: Kernel, few_outputs: int, chunk: int) -> list[Kernel]:
    """Reduce chunks, then reduce their results, where too few outputs would leave workers idle.

    Chunks have a fixed length, so the result does not depend on how many workers there are.
    """
    nest = kernel.nests[0]
    outputs = sizes.product(axis.extent for axis in nest.axes)
    if kernel.kind != "reduce" or not isinstance(outputs, int) or not 0 < outputs <= few_outputs:
        return [kernel]
    first, *rest = nest.reduced
    # A size that is symbolic may be anything; this is a guess at the work that it multiplies by.
    inner = sizes.product(axis.extent if isinstance(axis.extent, int) else 256 for axis in rest)
    assert isinstance(inner, int)
    least = 1 if nest.reduces_along_rows else 64
    length = max(chunk // max(inner * outputs, 1), least if rest else 256)
    if sizes.is_nonnegative(2 * length - first.extent):
        return [kernel]

    count = sizes.ceil_divide(first.extent, length)
    piece = Axis(-1, count)
    within = Axis(first.position, sizes.minimum(length, first.extent - length * piece.size))
    bodies = expr.rewrite(nest.bodies, axes={first: length * piece.size + within.size})
    axes = (piece, *nest.axes)
    shape, index = tuple(axis.extent for axis in axes), tuple(axis.size for axis in axes)
    partials = [Load(body.dtype, Buffer(body.dtype, shape), index, None) for body in bodies]
    kinds = [reduction.kind for reduction in nest.reductions]
    chunks = Nest(
        axes,
        tuple(Store(x, Reduced(x.dtype, position)) for position, x in enumerate(partials)),
        (within, *rest),
        tuple(map(Reduction, kinds, bodies)),
    )
    final = ["sum" if kind == "dot" else kind for kind in kinds]
    combined = Nest(nest.axes, nest.stores, (piece,), tuple(map(Reduction, final, partials)))
    return [attrs.evolve(kernel, nests=(part,)) for part in (chunks, combined)]

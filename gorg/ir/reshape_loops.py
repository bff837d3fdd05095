"""Changing a kernel's loops without changing what it computes: merging axes, splitting work."""

from __future__ import annotations

import math
from collections.abc import Sequence

import attrs

from gorg.ir import expr, inline
from gorg.ir.expr import Axis, Buffer, Load, Reduced
from gorg.ir.loops import Kernel, Nest, Reduction, Store
from gorg.ir.stages import point_count
from gorg.types import sizes
from gorg.types.sizes import Atom, Size

# An epilogue that costs this much, as one maths function does, is worth a pass of its own.
_COSTLY = 20
# A contraction's worker takes a whole tile, so this many times more outputs are still few. Its
# chunks have this many terms.
_FEW_PRODUCTS = 16
_PRODUCT_CHUNK = 2048
# A run of neighbours that is shorter than this is better gathered than given a loop.
_SHORTEST_RUN = 8
# Dividing by an extent takes the square of its length, and a `concat` has a term for each part.
_LONGEST_EXTENT = 32


def merge_axes(kernel: Kernel) -> Kernel:
    """Make one loop of neighbours that walk memory as one, so that vectors stay full."""
    if kernel.kind in ("scatter", "cumulative"):
        return kernel
    # A contraction's last axis is its columns, which stay apart from its rows.
    apart = slice(len(kernel.rows), -1 if kernel.kind == "contraction" else None)
    nests = (_merge(_merge(nest, nest.axes[apart]), nest.reduced) for nest in kernel.nests)
    return attrs.evolve(kernel, nests=tuple(nests))


def _merge(nest: Nest, axes: Sequence[Axis]) -> Nest:
    """Merge each pair of neighbours among `axes` whose quotient and remainder cancel everywhere."""
    if len(axes) < 2:
        return nest
    inner = axes[-1]
    for outer in reversed(axes[:-1]):
        if sizes.length(inner.extent) > _LONGEST_EXTENT:
            inner = outer
            continue
        both = Axis(outer.position, outer.extent * inner.extent)
        quotient = sizes.floor_divide(both.size, inner.extent)
        moves: dict[Atom, Size] = {outer: quotient, inner: both.size - inner.extent * quotient}
        found = set(expr.indices([*nest.bodies, *nest.values, *nest.targets]))
        moved = (sizes.substitute(index, moves.get) for index in found)
        if any(both in atom.size.leaves for index in moved for atom in sizes.compounds(index)):
            inner = outer
            continue
        kept, reduced = (
            tuple(both if axis == outer else axis for axis in part if axis != inner)
            for part in (nest.axes, nest.reduced)
        )
        nest, inner = attrs.evolve(nest.rewritten(axes=moves), axes=kept, reduced=reduced), both
    return nest


def split_axes(kernel: Kernel) -> Kernel:
    """Make two loops of an innermost one that indices divide, so that vectors are plain loads.

    `x[i % n]` for `i < k*n`, as `tile` has it, becomes `x[j]` for each of `k` turns and `j < n`.
    """
    if kernel.kind not in ("map", "reduce", "row"):
        return kernel
    nests = (
        _split(_split(nest, nest.axes[len(kernel.rows) :]), nest.reduced) for nest in kernel.nests
    )
    return attrs.evolve(kernel, nests=tuple(nests))


def _split(nest: Nest, axes: Sequence[Axis]) -> Nest:
    if not axes:
        return nest
    last = axes[-1]
    for index in expr.indices([*nest.bodies, *nest.values]):
        for atom in sizes.compounds(index):
            if atom.operator != "//" or atom.left != last.size:
                continue
            turns, rest = sizes.divide(last.extent, atom.right)
            if rest != 0 or sizes.is_nonnegative(_SHORTEST_RUN - 1 - atom.right):
                continue
            outer = Axis(last.position, turns)
            inner = Axis(1 + max(axis.position for axis in nest.axes + nest.reduced), atom.right)
            kept, reduced = (
                (*part[:-1], outer, inner) if last in part else part
                for part in (nest.axes, nest.reduced)
            )
            nest = nest.rewritten(axes={last: outer.size * atom.right + inner.size})
            return attrs.evolve(nest, axes=kept, reduced=reduced)
    return nest


def _chunk_length(kernel: Kernel, few_outputs: int, chunk: int) -> int | None:
    """Along the first reduced axis, if the kernel has few enough outputs to need chunks."""
    nest = kernel.nests[0]
    outputs = point_count(nest.axes)
    if kernel.kind not in ("reduce", "contraction") or not isinstance(outputs, int) or not outputs:
        return None
    first, *rest = nest.reduced
    # A size that is symbolic may be anything; this is a guess at the work that it multiplies by.
    inner = math.prod(axis.extent if isinstance(axis.extent, int) else 256 for axis in rest)
    if (product := nest.contraction) is not None:
        is_shared = all(first in expr.axes_in([x]) for x in (product.left, product.right))
        is_few = outputs <= few_outputs * _FEW_PRODUCTS
        return max(_PRODUCT_CHUNK // max(inner, 1), 1) if is_shared and is_few else None
    least = 1 if nest.reduces_along_rows else 64
    length = max(chunk // max(inner * outputs, 1), least if rest else 256)
    return length if outputs <= few_outputs else None


def split_reduction(kernel: Kernel, few_outputs: int, chunk: int) -> list[Kernel]:
    """Reduce chunks, then reduce their results, where too few outputs would leave workers idle.

    Chunks have a fixed length, so the result does not depend on how many workers there are.
    """
    if (length := _chunk_length(kernel, few_outputs, chunk)) is None:
        return [kernel]
    (nest,) = kernel.nests
    first, *rest = nest.reduced
    if sizes.is_nonnegative(2 * length - first.extent):
        return [kernel]

    count = sizes.ceil_divide(first.extent, length)
    piece = Axis(-1, count)
    within = Axis(first.position, sizes.minimum(length, first.extent - length * piece.size))
    bodies = expr.rewrite(nest.bodies, axes={first: length * piece.size + within.size})
    kinds = [reduction.kind for reduction in nest.reductions]
    chunks = _stored((piece, *nest.axes), (within, *rest), tuple(map(Reduction, kinds, bodies)))
    final = ["sum" if kind == "dot" else kind for kind in kinds]
    combined = Nest(nest.axes, nest.stores, (piece,), tuple(map(Reduction, final, chunks.targets)))
    return [attrs.evolve(kernel, nests=(chunks,)), Kernel("reduce", (combined,), kernel.labels)]


def split_epilogue(kernel: Kernel) -> list[Kernel]:
    """Where the lanes of a vector share one row, they cannot share what is done with its result.

    So `exp(x @ w)` takes the products first, and then `exp` of a whole vector of them at a time.
    """
    nest = kernel.nests[0]
    if kernel.kind != "reduce" or not nest.axes or not nest.reduces_along_rows:
        return [kernel]
    if inline.cost(nest.values) < _COSTLY:
        return [kernel]
    first = _stored(nest.axes, nest.reduced, nest.reductions)
    rest = Nest(nest.axes, nest.stores).rewritten(
        lambda part: first.targets[part.position] if isinstance(part, Reduced) else part
    )
    return [attrs.evolve(kernel, nests=(first,)), attrs.evolve(kernel, kind="map", nests=(rest,))]


def _stored(
    axes: tuple[Axis, ...], reduced: tuple[Axis, ...], reductions: tuple[Reduction, ...]
) -> Nest:
    """A nest that only puts each reduction in a new buffer."""
    shape, index = tuple(axis.extent for axis in axes), tuple(axis.size for axis in axes)
    results = (Reduced(x.body.dtype, position) for position, x in enumerate(reductions))
    stores = (Store(Load(x.dtype, Buffer(x.dtype, shape), index, None), x) for x in results)
    return Nest(axes, tuple(stores), reduced, reductions)

"""Finding the axis of a loop's kernels along which no turn mixes positions, for `batches.py`.

Each buffer that the loop writes is then one of three kinds. A *batched* one has the axis, and each
kernel touches only its own position there. A *uniform* one, such as the time, owes nothing to the
batch. A *summed* one is linear in sums over the batch, as the gradient of a shared parameter is.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set

import attrs

from gorg.ir import expr, regions, stages
from gorg.ir.expr import Apply, Axis, Buffer, Const, Expr, Load, Reduced
from gorg.ir.kernels import Kernel, Launch, Nest, Swap, kernels_in
from gorg.ir.regions import Loop
from gorg.ir.tiling import costs
from gorg.types import sizes
from gorg.types.local_sizes import is_local


@attrs.frozen
class Batch:
    extent: sizes.Size
    axes: dict[Nest, Axis]
    """Of the nests that have it, among their own axes or their reduced ones."""
    dimensions: dict[Buffer, int]
    """Its place in each batched buffer."""
    summed: frozenset[Buffer]


def candidates(loop: Loop[Launch]) -> Iterator[Batch]:
    """For a body of kernels and swaps. They are among the axes of its largest nest."""
    steps = loop.body.steps
    nests = [nest for kernel in kernels_in(steps) for nest in kernel.nests]
    largest = max(nests, key=lambda nest: costs.points(nest.axes))
    for axis in largest.axes:
        batch = None if is_local(axis.extent) else _spread(steps, largest, axis)
        if batch is not None and all(_fits(step, batch, loop) for step in steps):
            yield batch


def _accesses(nest: Nest, written: Set[Buffer]) -> list[Load]:
    return [x for x in (*nest.loads, *nest.targets) if x.buffer in written]


def _spread(steps: Sequence[Launch], start: Nest, axis: Axis) -> Batch | None:
    """From one nest to the buffers that it touches, and from those to other nests."""
    written = set(regions.writes(steps))
    uses: dict[Buffer, list[tuple[Nest, Load]]] = {buffer: [] for buffer in written}
    for nest in (nest for kernel in kernels_in(steps) for nest in kernel.nests):
        for access in _accesses(nest, written):
            uses[access.buffer].append((nest, access))
    partners = {x.first: x.second for x in steps if isinstance(x, Swap)}
    partners |= {second: first for first, second in partners.items()}
    # The nests of one row follow the same axis, though only scratch may link them.
    rows = {x: kernel for kernel in kernels_in(steps) for x in kernel.nests}

    axes: dict[Nest, Axis] = {}
    dimensions: dict[Buffer, int] = {}
    pending = [(start, axis)]
    while pending:
        nest, own = pending.pop()
        if nest in axes:
            continue
        axes[nest] = own
        pending += ((other, own) for other in rows[nest].nests)
        for access in _accesses(nest, written):
            if access.buffer in dimensions or own.size not in access.index:
                continue
            dimension = access.index.index(own.size)
            for buffer in {access.buffer, partners.get(access.buffer, access.buffer)}:
                dimensions[buffer] = dimension
                for user, use in uses[buffer]:
                    found = [x for x in user.axes + user.reduced if x.size == use.index[dimension]]
                    if not found:
                        return None
                    pending.append((user, found[0]))
    return Batch(axis.extent, axes, dimensions, _summed(list(rows), axes))


def _summed(nests: Sequence[Nest], axes: dict[Nest, Axis]) -> frozenset[Buffer]:
    """All that a reduction over the batch reaches."""
    sums = (nest for nest in nests if nest in axes and axes[nest] in nest.reduced)
    found = {target.buffer for nest in sums for target in nest.targets}
    stores = [store for nest in nests if nest not in axes for store in nest.stores]
    sources = [(x.target.buffer, {y.buffer for y in expr.loads([x.value])}) for x in stores]
    while new := {target for target, read in sources if not found.isdisjoint(read)} - found:
        found |= new
    return frozenset(found)


def _fits(step: Launch, batch: Batch, loop: Loop[Launch]) -> bool:
    if isinstance(step, Swap):
        are_alike = batch.dimensions.get(step.first) == batch.dimensions.get(step.second)
        return are_alike and batch.summed.isdisjoint(step.writes)
    assert isinstance(step, Kernel)
    if batch.summed and not loop.may_reorder:
        return False
    return all(_nest_fits(nest, step, batch) for nest in step.nests)


def _nest_fits(nest: Nest, kernel: Kernel, batch: Batch) -> bool:
    axis = batch.axes.get(nest)
    summed_loads = [x for x in nest.loads if x.buffer in batch.summed]
    summed_stores = [x for x in nest.stores if x.target.buffer in batch.summed]
    if axis is None:
        if summed_loads or summed_stores:
            return kernel.kind == "map" and _is_linear(nest, batch.summed)
        return True

    extents = stages.extents(nest.axes + nest.reduced)
    if axis.extent != batch.extent or any(axis in sizes.leaves(x) for x in extents):
        return False
    for access in _accesses(nest, batch.dimensions.keys()):
        dimension = batch.dimensions[access.buffer]
        if (access.index[dimension], access.buffer.shape[dimension]) != (axis.size, batch.extent):
            return False
    if axis in nest.reduced:
        are_sums = all(x.kind in ("sum", "dot") for x in nest.reductions)
        is_plain = kernel.kind in ("reduce", "contraction")
        return is_plain and are_sums and _is_linear(nest, batch.summed)
    is_own = all(x in batch.dimensions for x in kernel.writes)
    return is_own and not summed_loads and (kernel.kind != "row" or axis in kernel.rows)


def _is_linear(nest: Nest, summed: Set[Buffer]) -> bool:
    """Whether what it stores in summed buffers is the total of what it would for each part."""
    linear: set[Expr] = set()
    dependent: set[Expr] = set()
    for part in expr.walk(nest.expressions):
        is_source = isinstance(part, Reduced) or (isinstance(part, Load) and part.buffer in summed)
        if isinstance(part, Load) and not dependent.isdisjoint(part.operands):
            return False
        if is_source or not dependent.isdisjoint(part.operands):
            dependent.add(part)
        match part:
            case Const(value=0):
                is_linear = True
            case Apply(_, "add" | "sub" | "neg", terms):
                is_linear = linear.issuperset(terms)
            case Apply(_, "mul", (Const(value=factor), term) | (term, Const(value=factor))):
                is_linear = term in linear and 0 < abs(factor) < float("inf")
            case Apply(_, "select", (condition, *choices)):
                is_linear = condition not in dependent and linear.issuperset(choices)
            case _:
                is_linear = is_source
        if is_linear:
            linear.add(part)
    own = (x.value for x in nest.stores if x.target.buffer in summed)
    return linear.issuperset(own) and dependent.isdisjoint(nest.bodies)

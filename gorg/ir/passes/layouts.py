"""Copying the right operand of a contraction into the order in which its tiles read it.

    for i0 < b, i1 < 64: tmp0[i0, i1] = in2[i0, i1]
    loop t0 < t:
      carry out0 from tmp0
      for i0 < b, i1 < 64: tmp1[i0, i1] = dot over i2 < 64 of (out0[i0, i2] * in1[i1, i2])
      next out0 = tmp1

becomes

    for i0 < b, i1 < 64: tmp0[i0, i1] = in2[i0, i1]
    for i0 < 8, i1 < 64, i2 < 8: tmp2[i0, i1, i2] = in1[8*i0 + i2, i1]
    loop t0 < t:
      carry out0 from tmp0
      for i0 < b, i1 < 64:
        tmp1[i0, i1] = dot over i2 < 64 of (out0[i0, i2] * tmp2[i1//8, i2, i1 - 8*(i1//8)])
      next out0 = tmp1

That pays if the operand is used on every turn of a loop, or has no axis of neighbours at all. On a
CPU the copy before a loop is in panels, so that the kernel has nothing left to pack.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import attrs

from gorg.ir import expr, kernels, regions, stages
from gorg.ir.expr import Apply, Axis, Buffer, Expr, Load
from gorg.ir.kernels import Contraction
from gorg.ir.regions import Branch, Loop
from gorg.ir.scope import Scope
from gorg.ir.stages import Stage, Step, Tensor
from gorg.ir.tiling import costs, products
from gorg.ir.tiling.costs import Machine
from gorg.types import sizes
from gorg.types.dtypes import COMPLEX
from gorg.types.local_sizes import Local, locals_in

# A larger operand comes from memory on each turn in any order, so a second copy is only a burden.
_MOST_PACKED_BYTES = 16 * 2**20


@attrs.frozen
class _Around:
    """The innermost loop around a step."""

    changing: Collection[Buffer | Local]
    """Its turn, and what it writes."""
    hoisted: list[Step]
    """Gets what is to precede it."""


def transpose_operands(steps: Sequence[Step], scope: Scope) -> Sequence[Step]:
    return _block(steps, None, scope.tuning.machine)


def _block(steps: Sequence[Step], around: _Around | None, machine: Machine | None) -> list[Step]:
    result: list[Step] = []
    for step in steps:
        if isinstance(step, Branch):
            step = step.map_blocks(lambda arm: arm.with_steps(_block(arm.steps, None, machine)))
        elif isinstance(step, Loop):
            own = _Around({step.turn, *regions.writes([step, *step.body.steps])}, result)
            is_pinned = any(map(kernels.is_barrier, step.body.steps))
            body = _block(step.body.steps, None if is_pinned else own, machine)
            step = attrs.evolve(step, body=step.body.with_steps(body))
        elif isinstance(step, Stage) and step.reduction == "dot":
            step = _contraction(step, around, result, machine)
        result.append(step)
    return result


def _is_invariant(load: Load, around: _Around) -> bool:
    named = locals_in([load.address, *stages.extents(expr.axes_in([load]))])
    return all(x not in around.changing for x in (load.buffer, *named))


def _contraction(
    stage: Stage, around: _Around | None, before: list[Step], machine: Machine | None
) -> Stage:
    """If it gets a copy, that is added to `before`, or is hoisted."""
    product = kernels.contraction_of(stage)
    if product is None:
        return stage
    right = product.right
    if not isinstance(right, Load) or right.operands:  # It is computed, guarded or gathered.
        return stage
    present = expr.axes_in([right])
    used = [axis for axis in (*product.batch, *stage.reduced, product.column) if axis in present]
    # A kernel can transpose as it packs, but not while it takes complex numbers apart.
    usable = [product.column] if right.dtype in COMPLEX else [product.column, stage.reduced[-1]]
    if around is not None and _is_invariant(right, around):
        if machine is not None and _gains_by_panels(product, right, used, machine):
            return _with_right(stage, product, _in_panels(product, used, machine, around.hoisted))
        before = around.hoisted
        usable = [product.column]
    if any(expr.stride(right, axis) == 1 for axis in usable):
        return stage
    copy = Stage(stage.buffer, right, "transpose").transposed(used, ())
    before.append(copy)
    return _with_right(stage, product, expr.load(copy.buffer, stages.index_of(used)))


def _with_right(stage: Stage, product: Contraction, right: Expr) -> Stage:
    assert isinstance(stage.body, Apply)
    return attrs.evolve(stage, body=expr.apply(stage.body.primitive, product.left, right))


def _gains_by_panels(
    product: Contraction, right: Load, used: Sequence[Axis], machine: Machine
) -> bool:
    """With a single panel, a plain transpose is as good."""
    if right.dtype in COMPLEX or sizes.is_nonnegative(
        stages.point_count(used) * right.dtype.itemsize - _MOST_PACKED_BYTES
    ):
        return False
    return costs.typical(product.column.extent) > products.width(product, machine)


def _in_panels(
    product: Contraction, used: Sequence[Axis], machine: Machine, steps: list[Step]
) -> Expr:
    """Adds the copy to `steps`, and gives its element. The last panel repeats the last column."""
    width = products.width(product, machine)
    column = product.column
    batch = [axis for axis in used if axis in product.batch]
    reduced = used[len(batch) : -1]
    panels = sizes.ceil_divide(column.extent, width)
    shape = (*stages.extents(batch), panels, *stages.extents(reduced), width)
    *outer, within = stages.loop_over(shape)[1]
    panel = outer.pop(len(batch))
    moves = dict(zip(used, outer, strict=False))
    moves[column] = sizes.minimum(panel * width + within, column.extent - 1)
    copy = Tensor.new(product.right.dtype, shape)
    steps.append(Stage(copy.buffer, expr.rewrite([product.right], axes=moves)[0], "transpose"))
    index = stages.index_of(batch), (column.size // width,), stages.index_of(reduced)
    return copy.at((*sum(index, ()), column.size % width))

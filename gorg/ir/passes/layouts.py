"""Copying the right operand of a contraction so that its columns are neighbours in memory.

    for i0 < b, i1 < k: tmp0[i0, i1] = in2[i0, i1]
    loop t0 < t:
      carry out0 from tmp0
      for i0 < b, i1 < k: tmp1[i0, i1] = dot over i2 < k of (out0[i0, i2] * in1[i1, i2])
      next out0 = tmp1

becomes

    for i0 < b, i1 < k: tmp0[i0, i1] = in2[i0, i1]
    for i0 < k, i1 < k: tmp2[i0, i1] = in1[i1, i0]
    loop t0 < t:
      carry out0 from tmp0
      for i0 < b, i1 < k: tmp1[i0, i1] = dot over i2 < k of (out0[i0, i2] * tmp2[i2, i1])
      next out0 = tmp1

That pays if the operand has no axis of neighbours at all, or is used on every turn of a loop.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import attrs

from gorg.ir import expr, kernels, regions, stages
from gorg.ir.expr import Apply, Buffer, Load, Turn
from gorg.ir.regions import Branch, Loop
from gorg.ir.scope import Scope
from gorg.ir.stages import Stage, Step
from gorg.types.dtypes import COMPLEX
from gorg.types.local_sizes import Local, locals_in


def transpose_operands(steps: Sequence[Step], scope: Scope) -> Sequence[Step]:
    return _block(steps, None, [])


def _block(
    steps: Sequence[Step], changing: Collection[Buffer] | None, hoisted: list[Step]
) -> list[Step]:
    """In a loop, `changing` is what that writes, and `hoisted` gets what is to precede it."""
    result: list[Step] = []
    for step in steps:
        if isinstance(step, Branch):
            step = step.map_blocks(lambda arm: arm.with_steps(_block(arm.steps, None, [])))
        elif isinstance(step, Loop):
            own = set(regions.writes([step, *step.body.steps]))
            changing_here = None if any(map(kernels.is_barrier, step.body.steps)) else own
            body = step.body.with_steps(_block(step.body.steps, changing_here, hoisted=result))
            step = attrs.evolve(step, body=body)
        elif isinstance(step, Stage) and step.reduction == "dot":
            step = _contraction(step, changing, hoisted, result)
        result.append(step)
    return result


def _named_in(load: Load) -> list[Local]:
    return locals_in([load.address, *stages.extents(expr.axes_in([load]))])


def _contraction(
    stage: Stage, changing: Collection[Buffer] | None, hoisted: list[Step], before: list[Step]
) -> Stage:
    """If it gets a copy, that is added to `hoisted` or to `before`."""
    product = kernels.contraction_of(stage)
    if product is None:
        return stage
    right = product.right
    if not isinstance(right, Load) or right.operands:  # It is computed, guarded or gathered.
        return stage
    is_invariant = (
        changing is not None
        and right.buffer not in changing
        and not any(isinstance(leaf, Turn) for leaf in _named_in(right))
    )
    # A kernel can transpose as it packs, but a loop would do that again on every turn.
    # Nor can it while it takes complex numbers apart.
    can_transpose = not is_invariant and right.dtype not in COMPLEX
    usable = [product.column, stage.reduced[-1]] if can_transpose else [product.column]
    if any(expr.stride(right, axis) == 1 for axis in usable):
        return stage

    present = expr.axes_in([right])
    used = [axis for axis in (*product.batch, *stage.reduced, product.column) if axis in present]
    copy = Stage(stage.buffer, right, "transpose").transposed(used, ())
    (hoisted if is_invariant else before).append(copy)
    copied = expr.load(copy.buffer, stages.index_of(used))
    assert isinstance(stage.body, Apply)
    body = expr.apply(stage.body.primitive, product.left, copied)
    return attrs.evolve(stage, body=body)

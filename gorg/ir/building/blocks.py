"""Collecting the steps of one block: sharing equal stages, and placing barriers."""

from __future__ import annotations

import contextlib
import itertools
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from gorg.ir import affine, expr, stages
from gorg.ir.expr import Axis, Buffer, Const, Expr, IndexValue, Load
from gorg.ir.sizing import Bind, Measured, Require
from gorg.ir.stages import (
    Index,
    Stage,
    Step,
    Tensor,
    loop_over,
)
from gorg.support.origins import Origin
from gorg.types import sizes
from gorg.types.local_sizes import Local
from gorg.types.sizes import Size


class BlockBuilder:
    """No step is made for what has no elements, a plain copy, or what was computed before."""

    def __init__(self, *, has_routines: bool = False) -> None:
        self.has_routines = has_routines
        self.steps: list[Step] = []
        self.label = ""
        """The name of the op being lowered."""
        self.place: Origin | None = None
        """The user's call that it came from, for errors."""
        self.may_contract = False
        """That of the sums being lowered: see `Stage`."""
        self.loops: list[tuple[Origin | None, Size]] = []
        """The place and the position of each enclosing loop."""
        self._changing: set[Buffer] | None = None
        """The carries of the innermost loop, and what its body has made so far."""
        self.is_repeat = False
        """Whether only a derivative needs the steps that are being made."""
        self._computed: ChainMap[Hashable, Any] = ChainMap()
        """The buffer of each stage, the size of each bound scalar, and the checks so far."""
        self._numbers = itertools.count()
        self._barriers = 0
        """Where the next barrier goes: as early as it can, so that it parts no two kernels."""
        self._unclaimed: set[Buffer] = set()
        """What steps of this block write, and `claim` has not given out."""
        self._private: set[Buffer] = set()
        """What `claim` and `copy` have given out. These must stay in their block."""
        self._views: dict[Buffer, Load] = {}
        """For each stage that only moves an index, its body."""

    def _add(self, step: Step) -> None:
        self.steps.append(step)
        self._unclaimed.update(step.writes)
        self._note(step)

    def _note(self, step: Step) -> None:
        if self._changing is not None:
            self._changing.update(step.writes)

    def _new_size(self) -> Local:
        return Measured(None, f"k{next(self._numbers)}")

    def _add_barrier(self, *steps: Step) -> None:
        self.steps[self._barriers : self._barriers] = steps
        self._barriers += len(steps)

    def add_last(self, step: Step) -> None:
        """A step that no later barrier may come before: it has an effect, or binds a size."""
        self.steps.append(step)
        self._barriers = len(self.steps)

    def bind(self, count: Tensor) -> Size:
        """An i64 scalar as a size, or 0 if it is negative."""
        known = expr.known_index(count.at(()))
        if known is not None and not expr.computed_in([known]):
            return sizes.maximum(known, 0)
        key = Bind, count.buffer
        if key not in self._computed:
            self._computed[key] = self._new_size()
            self.add_last(Bind(self._computed[key], count.buffer))
        size: Size = self._computed[key].size
        return size

    def require(self, condition: Require) -> None:
        """Unless it is sure to hold."""
        margin = condition.margin
        holds = sizes.is_zero(margin) if condition.is_equation else sizes.is_nonnegative(margin)
        key = Require, margin, condition.is_equation
        if not holds and key not in self._computed:
            self._computed[key] = None
            self._add_barrier(condition)

    def map(self, shape: Sequence[Size], element: Callable[[Index], Expr]) -> Tensor:
        return self._stage(shape, element(loop_over(tuple(shape))[1]))

    def claim(self, tensor: Tensor) -> Tensor:
        """The value in a buffer that a step of this block writes, and that has no other claim."""
        if tensor.buffer not in self._unclaimed:
            return self.copy(tensor)
        self._unclaimed.remove(tensor.buffer)
        self._private.add(tensor.buffer)
        return tensor

    def copy(self, tensor: Tensor) -> Tensor:
        """The same value in a buffer of its own."""
        result = Tensor.new(tensor.dtype, tensor.shape)
        self._private.add(result.buffer)
        if 0 not in tensor.shape:
            self.steps.append(Stage(result.buffer, tensor.at(loop_over(tensor.shape)[1]), "copy"))
        return result

    def _stage(
        self,
        shape: Sequence[Size],
        body: Expr,
        reduction: str | None = None,
        reduced: tuple[Axis, ...] = (),
    ) -> Tensor:
        result = Tensor.new(body.dtype, shape)
        if 0 in shape:
            return result
        extents = result.buffer.shape
        same = None if reduced else stages.copied(body, extents)
        if same is not None:
            return Tensor(same, result.shape)
        buffer = self._computed.setdefault((extents, body, reduction, reduced), result.buffer)
        if buffer is result.buffer:
            self._add(Stage(buffer, body, self.label, reduction, reduced, self.may_contract))
        if isinstance(body, Load) and not (reduced or body.operands):
            self._views[buffer] = body
        fill = body if isinstance(body, Const) and not reduced else None
        if (
            isinstance(body, IndexValue)
            and not (reduced or body.operands)
            and affine.is_short(body.index)
        ):
            return Tensor(buffer, result.shape, formula=body.index)
        return Tensor(buffer, result.shape, fill)

    @contextlib.contextmanager
    def _block(self) -> Iterator[list[Step]]:
        """What is computed inside is not there to be used again after it."""
        outer = self.steps, self._computed, self._barriers, self._unclaimed
        self.steps = []
        self._computed = self._computed.new_child()
        self._barriers = 0
        self._unclaimed = set()
        yield self.steps
        self.steps, self._computed, self._barriers, self._unclaimed = outer

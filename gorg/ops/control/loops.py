"""The ops behind `scan`, `fori_loop` and `while_loop`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, Self

import attrs
import numpy as np

from gorg.errors import BoundsError
from gorg.graph.bodies import Body, Lower, Run
from gorg.graph.node import Application
from gorg.ir.builder import Builder
from gorg.ir.stages import Tensor
from gorg.ops import saved
from gorg.ops.control.base import types_of
from gorg.ops.control.looping import SAVED_FIELDS, Looping
from gorg.types import dtypes, sizes
from gorg.types.local_sizes import Local
from gorg.types.sizes import Size
from gorg.types.solver import Solver
from gorg.types.terms import NestType, Shape, TensorType

_TOO_LONG = "the condition still holds after max_steps={size} steps"


@saved.op("Scan", **SAVED_FIELDS, reverse=saved.FLAG)
@attrs.frozen
class Scan(Looping):
    reverse: bool = False

    title = "scan"

    def _backward(self, body: Body, count: Size, carried: int, scanned: int) -> Looping:
        return Scan(body, count, carried, scanned, reverse=not self.reverse)

    @property
    def always_runs(self) -> bool:
        return sizes.is_nonnegative(self.rows - 1)

    def trimmed(self, results: list[TensorType], read: Sequence[bool]) -> list[TensorType]:
        """A stack that is not read has no rows."""
        trimmed = list(results)
        for k, stack in enumerate(results[self.carried : self.first_piece], self.carried):
            if not read[k]:
                trimmed[k] = TensorType(stack.dtype, Shape((0, *stack.shape.sizes[1:])))
        return trimmed

    def run(self, call: Run, results: Sequence[TensorType], *inputs: np.ndarray) -> Sequence[Any]:
        carries, scanned, captured = self.split(inputs[1:])
        is_kept = [x.shape.sizes[0] != 0 for x in results[self.carried : self.first_piece]]
        is_kept += [True] * len(self.joined)
        order = -1 if self.reverse else 1
        turns: list[list[Any]] = []
        for turn in range(len(inputs[0]))[::order]:
            found = call(self.body, [*carries, *(x[turn, ...] for x in scanned), *captured], turn)
            carries = found[: self.carried]
            if any(is_kept):
                rest = zip(found[self.carried :], is_kept, strict=True)
                turns.append([np.array(value) if flag else None for value, flag in rest])
        return [*carries, *self._collected(results, turns, order)]

    def lower(self, builder: Builder, call: Lower, *inputs: Tensor) -> Sequence[Tensor]:
        initial, scanned, captured = self.split(inputs[1:])

        def element(x: Tensor, position: Size) -> Tensor:
            return builder.map(x.shape[1:], lambda index: x.at((position, *index)))

        def step(position: Size, carries: list[Tensor]) -> list[Tensor]:
            return call(self.body, [*carries, *(element(x, position) for x in scanned), *captured])

        return builder.loop(
            inputs[0].shape[0],
            initial,
            step,
            reverse=self.reverse,
            may_reorder=self.body.is_repeat,  # A loop that the user wrote keeps its order.
            pieces=len(self.joined),
        )

    def is_valid(self, operands: int) -> bool:
        return self.count is not None and super().is_valid(operands)


@saved.op("While", **SAVED_FIELDS, turns=saved.optional(saved.instance_of(Local)))
@attrs.frozen
class While(Looping):
    """The first carry is the condition. It is an error for it to hold still after `count` turns."""

    turns: Local | None = None
    """How many it takes, if it has stacks."""

    title = "while_loop"

    @property
    def rows(self) -> Size:
        return 0 if self.turns is None else self.turns.size

    @property
    def _binds(self) -> Sequence[Local]:
        return self.joined if self.turns is None else (self.turns, *self.joined)

    def _backward(self, body: Body, count: Size, carried: int, scanned: int) -> Looping:
        return Scan(body, count, carried, scanned, reverse=True)

    def _with_rows(self) -> Self:
        return attrs.evolve(self, turns=Local()) if self.turns is None else self

    def run(self, call: Run, results: Sequence[TensorType], *inputs: np.ndarray) -> Sequence[Any]:
        carries, _, captured = self.split(inputs[1:])
        turns = []
        for turn in itertools.count():
            if not carries[0]:
                break
            if self.count is not None and turn == len(inputs[0]):
                raise BoundsError(_TOO_LONG.format(size=turn))
            found = call(self.body, [*carries, *captured], turn)
            carries = found[: self.carried]
            if self.turns is not None:
                turns.append([*map(np.array, found[self.carried :])])
        return [*carries, *self._collected(results, turns)]

    def lower(self, builder: Builder, call: Lower, *inputs: Tensor) -> Sequence[Tensor]:
        initial, _, captured = self.split(inputs[1:])
        count = None if self.count is None else inputs[0].shape[0]
        place = builder.place
        results = builder.loop(
            count,
            initial,
            lambda _, now: call(self.body, [*now, *captured]),
            while_first=True,
            pieces=len(self.joined),
        )
        if count is not None:
            # Lowering the body changed these, and the error is the loop's own.
            builder.label = str(self)
            builder.place = place
            builder.check(results[0], lambda going: going.equals(0), _TOO_LONG, count)
        return results

    def _lanes_end_together(self, carries_differ: Sequence[bool]) -> bool:
        return not carries_differ[0]

    def is_valid(self, operands: int) -> bool:
        has_rows = (self.turns is not None) == (len(self.body.results) > self.carried)
        return (
            not self.scanned and self.body.index is None and has_rows and super().is_valid(operands)
        )

    def check_application(self, application: Application, solver: Solver) -> None:
        super().check_application(application, solver)
        condition = TensorType(dtypes.BOOL, Shape())
        solver.unify(types_of(application.outputs[:1]), NestType((condition,)))

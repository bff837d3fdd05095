"""Writing a widened body, with a mask for the lanes whose turns have come this way.

Code runs only while some lane is on, so what is the same in all the lanes needs no mask. A check
that fails stops the call at once, and reports the lowest lane that failed it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import attrs

from gorg.backends.llvm import memory, primitives, shuffles
from gorg.backends.llvm.assembly import Fallible
from gorg.backends.llvm.builder import Int, Odds, Value
from gorg.backends.llvm.loops.steps import Steps, is_unmet
from gorg.backends.llvm.loops.widening import Widened
from gorg.backends.llvm.point import Point
from gorg.ir import expr
from gorg.ir.expr import Buffer, Expr, Load
from gorg.ir.kernels import Kernel, Launch
from gorg.ir.regions import Branch, Loop
from gorg.ir.sizing import Require
from gorg.ir.stages import ALL_IN_BOUNDS, Check
from gorg.types.dtypes import FLOAT, I64

Counted: TypeAlias = Callable[[Loop[Launch], Int, Int | None, int, Value | None], Iterator[Int]]
"""Makes the loop for a range, a step and a flag, with its polls."""


@attrs.frozen
class _LanePoint(Point):
    stack: frozenset[Buffer] = frozenset()
    """The buffers that have an element for each lane, whether it is on or not."""

    def is_whole_vector(self, load: Load) -> bool:
        """Such an access takes no mask, which would keep the buffer out of registers."""
        return load.buffer in self.stack and load.guard is None and self._stride(load) == 1

    def _load(self, load: Load, values: Mapping[Expr, Value]) -> Value:
        if self.mask is not None and self.is_whole_vector(load):
            return attrs.evolve(self, mask=None)._load(load, values)
        return super()._load(load, values)


class Lanes:
    def __init__(self, function: Steps, body: Widened, counted: Counted) -> None:
        """Writes what comes before the loop."""
        self._function = function
        self._body = body
        self._counted = counted
        self.b = b = function.b
        self._stack = {x: memory.on_stack(b, x, body.lanes) for x in body.buffers.values()}
        for total in body.totals:
            nothing = b.constant(-0.0 if total.dtype in FLOAT else 0, total.dtype, body.lanes)
            memory.store(b, self._stack[body.buffers[total]], nothing)

    def run(self, point: Point, start: Int, stop: Int | None) -> None:
        """The turns from `start`, of which those from `stop` on do not exist."""
        body = self._body
        bound = {**point.bound, body.loop.turn: start}
        first = _LanePoint(
            self.b, {}, bound, floor=None, derived=point.derived, stack=frozenset(self._stack)
        )
        left = None if stop is None else stop - start
        self._run_all(body.loop.body.steps, first.vector_at(body.lane, 0, body.lanes, left))

    def finish(self) -> None:
        """Writes what comes after the loop."""
        b = self.b
        body = self._body
        for total in body.totals:
            partial = memory.read(self._stack[body.buffers[total]], 0, total.dtype, body.lanes)
            address = self._function.pointer(total)
            old = memory.read(address, 0, total.dtype)
            added = primitives.fold(b, "add", partial)
            memory.store(b, address, primitives.emit(b, "add", total.dtype, old, added))

    def _run_all(self, launches: Sequence[Launch], point: _LanePoint) -> None:
        for launch in launches:
            self._run(launch, self._function.with_data_sizes(point, [launch]))

    def _run(self, launch: Launch, point: _LanePoint) -> None:
        b = self.b
        body = self._body
        match launch:
            case Kernel():
                with self._function.noting(launch):
                    self._run_kernel(launch, point)
            case Loop():
                self._run_loop(launch, point)
            case Branch():
                chosen = self._scalar(launch.selector, point)
                for number, arm in enumerate(launch.blocks):
                    mask = _within(point, chosen.equals(number))
                    with b.when(primitives.any_lane(b, mask)):
                        inner = point if mask.lanes == 1 else attrs.evolve(point, mask=mask)
                        self._run_all(arm.steps, inner)
            case Check():
                culprit = self._scalar(launch.culprit, point)
                size = point.index(body.size(launch.size))
                self._fail_if(culprit.differs(ALL_IN_BOUNDS), launch, point, culprit, size)
            case Require():
                is_bad = is_unmet(attrs.evolve(launch, margin=body.size(launch.margin)), point)
                index, size = (point.index(body.size(x)) for x in (launch.index, launch.size))
                self._fail_if(is_bad, launch, point, index, size)

    def _fail_if(
        self, is_bad: Value, launch: Fallible, point: Point, culprit: Int, size: Int
    ) -> None:
        b = self.b
        failed = _within(point, is_bad)
        with b.when(primitives.any_lane(b, failed), odds=Odds.RARE):
            culprit, size = (_lowest(failed, b.integer(x)) for x in (culprit, size))
            self._function.fail(launch, culprit, size)

    def _with_pointers(self, point: _LanePoint, accesses: Sequence[Load]) -> _LanePoint:
        buffers = dict.fromkeys(access.buffer for access in accesses)
        pointers = {x: self._stack.get(x) or self._function.pointer(x) for x in buffers}
        return attrs.evolve(point, pointers=pointers, changing=frozenset(pointers))

    def _scalar(self, buffer: Buffer, point: _LanePoint) -> Value:
        load = self._body.scalar(buffer)
        return self._with_pointers(point, expr.loads([load])).value(load)

    def _run_loop(self, loop: Loop[Launch], point: _LanePoint) -> None:
        """With `going`, it runs until the last lane is done, and the others keep their values."""
        b = self.b
        count = None if loop.turn.count is None else point.index(loop.turn.count)
        flag = None if loop.going is None else b.alloca("i8")

        def going() -> Value | None:
            if loop.going is None:
                return point.mask
            is_going = b.splat(self._scalar(loop.going, point), point.lanes)
            return _within(point, is_going)

        def note_whether_going() -> None:
            mask = going()
            if flag is not None and mask is not None:
                memory.store(b, flag, primitives.any_lane(b, mask))

        note_whether_going()
        for number in self._counted(loop, 0, count, 1, flag):
            self._run_all(
                loop.body.steps, attrs.evolve(point.at({loop.turn: number}), mask=going())
            )
            note_whether_going()

    def _run_kernel(self, kernel: Kernel, point: _LanePoint) -> None:
        nest = self._body.nest(self._function.assembly.schedule(kernel).nest)
        point = self._with_pointers(point, [*nest.loads, *nest.targets])
        adds = kernel.kind == "scatter" and not kernel.overwrites
        for target, value in zip(nest.targets, point.values(nest.values), strict=True):
            self._store(point, target, self.b.splat(value, point.lanes), adds=adds)

    def _store(self, point: _LanePoint, target: Load, value: Value, *, adds: bool) -> None:
        b = self.b
        lanes = point.lanes
        dtype = target.buffer.dtype
        stride = expr.stride(target, self._body.lane)
        mask = point.mask
        if target.guard is not None:
            mask = _within(point, b.splat(point.value(target.guard), lanes))
        if stride == 0:
            self._add_to_one(point.address(target), value, mask)
            return
        if adds:
            value = primitives.emit(b, "add", target.dtype, point.value(target), value)
        address = point.address(target, spread=stride not in (1, -1))
        if mask is not None and point.is_whole_vector(target):
            value = primitives.emit(b, "select", target.dtype, mask, value, point.value(target))
            mask = None
        if stride == -1:
            address = b.offset(address, dtype, 1 - lanes)
            value = shuffles.reversed_lanes(value)
            mask = None if mask is None else shuffles.reversed_lanes(mask)
        memory.store(b, address, value, mask, dtype)

    def _add_to_one(self, address: Value, value: Value, mask: Value | None) -> None:
        """Only a sum can have one target for all the lanes."""
        b = self.b
        if mask is not None:
            value = b.select(
                mask, value, b.constant(-0.0 if value.dtype in FLOAT else 0, value.dtype)
            )
        with b.when(None if mask is None else primitives.any_lane(b, mask)):
            old = memory.read(address, 0, value.dtype)
            added = primitives.fold(b, "add", value)
            memory.store(b, address, primitives.emit(b, "add", value.dtype, old, added))


def _within(point: Point, condition: Value) -> Value:
    """Of the lanes that are on. One flag for them all stays as it is."""
    return condition if point.mask is None or condition.lanes == 1 else condition & point.mask


def _lowest(mask: Value, value: Value) -> Value:
    """The value in the lowest lane that is on."""
    b = mask.builder
    if value.lanes == 1:
        return value
    numbers = b.select(b.splat(mask, value.lanes), b.vector(range(value.lanes)), value.lanes - 1)
    lane = primitives.fold(b, "min", numbers)
    return b.pure(f"extractelement {value}, {lane}", I64, 1, value, lane)

"""The host's part of a call: queueing kernels, driving loops and branches, and calling Python."""

from __future__ import annotations

import itertools
import struct
import time
from collections.abc import Callable, Container, Mapping, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from gorg.backends import contract, effort
from gorg.backends.opencl import module
from gorg.backends.opencl.driver import Driver, Function, Memory, Transfer
from gorg.backends.opencl.module import Dispatch, HostChoice, HostLoop
from gorg.backends.opencl.serial import STATUS
from gorg.backends.opencl.turnstile import Turnstile
from gorg.errors import AllocationError
from gorg.ir import checks
from gorg.ir.expr import Buffer, Turn
from gorg.ir.loops import Kernel, Launch
from gorg.ir.stages import Check, HostCall, Tensor
from gorg.types import sizes
from gorg.types.sizes import Atom, Size

MAX_QUEUED = 128
"""A loop waits after this many launches, so that a failed check or Ctrl-C soon ends it."""
_GLANCE_SECONDS = 0.001


@attrs.frozen
class Queued:
    function: Function
    places: tuple[int, ...]
    numbers: tuple[bytes | Turn, ...]
    groups: int
    group_size: int
    launch: Launch
    cost: int
    is_exposed: bool
    """Whether variables may be half-written while it runs."""


@attrs.frozen
class _Loop:
    source: HostLoop
    count: int | None
    steps: list[Step]


@attrs.frozen
class _Choice:
    selector: Buffer
    arms: list[list[Step]]


Step: TypeAlias = Queued | HostCall | _Loop | _Choice
"""A step of a module, for known sizes."""


def bind(
    steps: Sequence[module.Step],
    functions: Mapping[str, Function],
    places: Mapping[Buffer, int],
    values: Mapping[Atom, int],
    exposed: Container[Launch],
) -> list[Step]:
    def number(size: Size) -> bytes | Turn:
        atom = sizes.as_atom(size)
        return atom if isinstance(atom, Turn) else struct.pack("q", sizes.evaluate(size, values))

    def bound(step: module.Step) -> Step:
        match step:
            case Dispatch(name, buffers, symbols, grid, launch):
                where = tuple(places[buffer] for buffer in buffers)
                numbers, groups = tuple(map(number, symbols)), sizes.evaluate(grid.groups, values)
                cost = (
                    sizes.evaluate(effort.cost(launch), values) if isinstance(launch, Kernel) else 0
                )
                return Queued(
                    functions[name],
                    where,
                    numbers,
                    groups,
                    grid.group_size,
                    launch,
                    cost,
                    launch in exposed,
                )
            case HostLoop(turn, _, body):
                count = None if turn.count is None else sizes.evaluate(turn.count, values)
                return _Loop(step, count, list(map(bound, body)))
            case HostChoice(selector, arms):
                return _Choice(selector, [list(map(bound, arm)) for arm in arms])
        return step

    return list(map(bound, steps))


@attrs.define
class Run:
    """One call in progress."""

    _driver: Driver
    _memories: Sequence[Memory]
    _places: Mapping[Buffer, int]
    _values: Mapping[Atom, int]
    _checks: Sequence[Check]
    _turnstile: Turnstile
    _turns: dict[Turn, bytes] = attrs.Factory(dict)
    _sending: list[Transfer] = attrs.Factory(list)
    _queued: int = 0
    _cost: int = 0
    """Of what has been queued since the last wait or `_has_ended`."""
    _has_ended: Callable[[], bool] | None = None

    def perform(self, steps: Sequence[Step]) -> None:
        for step in steps:
            is_exposed = isinstance(step, Queued) and step.is_exposed
            if is_exposed:
                self._catch_up()
            self._turnstile.expose(is_exposed)
            match step:
                case Queued():
                    self._launch(step)
                case _Loop():
                    self._repeat(step)
                case _Choice():
                    self.perform(step.arms[self._scalar(step.selector)])
                case HostCall():
                    inputs, outputs = (empty(x, self._values) for x in (step.inputs, step.outputs))
                    self.fetch([tensor.buffer for tensor in step.inputs], inputs)
                    self._turnstile.make_way(step.function, inputs, outputs)
                    self.send(step.outputs, outputs)

    def _launch(self, step: Queued) -> None:
        """Nothing can stop a launch, so a long kernel takes several, of some work-groups each."""
        arguments = [self._memories[place] for place in step.places]
        arguments += [x if isinstance(x, bytes) else self._turns[x] for x in step.numbers]
        target = self._driver.target
        units, budget = target.compute_units, target.budget
        at_once = max(step.groups * budget // max(step.cost, 1) // units, 1) * units
        for first in range(0, step.groups, at_once):
            groups = range(first, min(first + at_once, step.groups))
            self._driver.launch(step.function, arguments, groups, step.group_size)
            self._cost += step.cost * len(groups) // step.groups
            if self._cost >= budget and not step.is_exposed:
                # The host stays one piece ahead, so that the device is never idle.
                has_ended = self._driver.progress()
                self._catch_up()
                self._has_ended, self._cost = has_ended, 0
        self._queued += 1

    def _catch_up(self) -> None:
        """Wait for the last long piece of work. The driver's own wait lets no signal in."""
        while self._has_ended and not self._has_ended():
            self._turnstile.make_way(time.sleep, _GLANCE_SECONDS)
        self._has_ended = None

    def _repeat(self, loop: _Loop) -> None:
        going, stride = loop.source.going, loop.source.stride
        firsts = itertools.count(0, stride) if loop.count is None else range(0, loop.count, stride)
        for first in firsts:
            # A launch that takes many turns looks at `going` itself, but may take a while.
            if going is not None and (first or stride == 1):
                if not self._scalar(going):
                    return
            elif self._queued >= MAX_QUEUED or (first and stride > 1):
                self.fetch([], [])
            self._turns[loop.source.turn] = struct.pack("q", first)
            self.perform(loop.steps)

    def _scalar(self, buffer: Buffer) -> int:
        self.fetch([buffer], [value := np.empty((), buffer.dtype)])
        return int(value)

    def send(self, tensors: Sequence[Tensor], arrays: Sequence[np.ndarray]) -> None:
        self._sending += [
            self._driver.write(self._memories[self._places[tensor.buffer]], array)
            for tensor, array in zip(tensors, arrays, strict=True)
            if array.size
        ]

    def fetch(self, buffers: Sequence[Buffer], arrays: Sequence[np.ndarray]) -> None:
        """Wait once, for the buffers and the status together, and raise if a check failed."""
        self._catch_up()
        driver, status = self._driver, np.zeros(2, STATUS.dtype)
        wanted = [(x, array) for x, array in zip(buffers, arrays, strict=True) if array.size]
        if self._checks:
            wanted.append((STATUS, status))
        driver.wait([driver.read(self._memories[self._places[x]], array) for x, array in wanted])
        self._sending, self._queued, self._cost = [], 0, 0
        number, culprit = status.tolist()
        if number:
            raise checks.failure(self._checks[number - 1], culprit, self._values)
        self._turnstile.make_way()


def empty(tensors: Sequence[Tensor], values: Mapping[Atom, int]) -> list[np.ndarray]:
    shapes = [contract.shape_of(x, values) for x in tensors]
    try:
        return [np.empty(shape, x.dtype) for shape, x in zip(shapes, tensors, strict=True)]
    except (MemoryError, ValueError):
        raise AllocationError(f"cannot allocate results of shapes {shapes}") from None

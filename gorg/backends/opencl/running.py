"""The host's part of a call: queueing kernels, driving loops and branches, and calling Python.

The host queues an update one kernel at a time. So signal handlers, readers and forks wait for the
whole of the call, except for its pauses, where the variables are whole.
"""

from __future__ import annotations

import itertools
import struct
import time
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from gorg.backends import contract, effort
from gorg.backends.claims import Claim
from gorg.backends.opencl import module
from gorg.backends.opencl.driver import Driver, Function, Memory, Transfer
from gorg.backends.opencl.module import Dispatch
from gorg.backends.opencl.serial import STATUS
from gorg.backends.signals import Gate
from gorg.errors import AllocationError
from gorg.ir import checks, regions
from gorg.ir.expr import Buffer, Turn
from gorg.ir.kernels import Kernel, Launch
from gorg.ir.regions import Branch, Loop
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


Step: TypeAlias = Queued | HostCall | Loop["Step"] | Branch["Step"]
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

    def bound(step: Dispatch) -> Queued:
        cost = effort.cost(step.launch) if isinstance(step.launch, Kernel) else 0
        return Queued(
            function=functions[step.function],
            places=tuple(places[buffer] for buffer in step.buffers),
            numbers=tuple(map(number, step.sizes)),
            groups=sizes.evaluate(step.grid.groups, values),
            group_size=step.grid.group_size,
            launch=step.launch,
            cost=sizes.evaluate(cost, values),
            is_exposed=step.launch in exposed,
        )

    return regions.map_steps(steps, lambda x: [bound(x) if isinstance(x, Dispatch) else x])


@attrs.define
class Run:
    """One call in progress."""

    _driver: Driver
    _memories: Sequence[Memory]
    _places: Mapping[Buffer, int]
    _values: Mapping[Atom, int]
    _checks: Sequence[Check]
    _claim: Claim
    _gate: Gate
    _on_writing: Callable[[], None]
    """Says that the variables' newest values are on the device."""
    _is_exposed: bool = False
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
            self.expose(is_exposed)
            match step:
                case Queued():
                    self._launch(step)
                case Loop():
                    self._loop(step)
                case Branch():
                    self.perform(step.blocks[self._scalar(step.selector)].steps)
                case HostCall():
                    inputs = empty(step.inputs, self._values)
                    outputs = empty(step.outputs, self._values)
                    self.fetch(step.reads, inputs)
                    self._pause(step.function, inputs, outputs)
                    self.send(step.outputs, outputs)

    def expose(self, is_exposed: bool) -> None:
        """Say whether what is queued next may leave variables half-written."""
        if is_exposed and not self._is_exposed:
            with self._gate.opened():
                self._claim.resume(writing=True)
            self._claim.resume(writing=False)  # A handler may have run as the gate closed.
            self._on_writing()
        self._is_exposed = is_exposed

    def _pause(self, work: Callable[..., object] | None = None, *args: Any) -> None:
        """Unless variables are exposed. Handlers can also run during `work`."""
        if self._is_exposed:
            return
        self._claim.pause()
        with self._gate.opened():
            if work:
                work(*args)
        self._claim.resume(writing=False)

    def _launch(self, step: Queued) -> None:
        """Nothing can stop a launch, so a long kernel takes several, of some work-groups each."""
        arguments = [self._memories[place] for place in step.places]
        arguments += [x if isinstance(x, bytes) else self._turns[x] for x in step.numbers]
        units = self._driver.target.compute_units
        budget = self._driver.target.budget
        # As many groups as the budget pays for, in a multiple that keeps every unit busy.
        at_once = max(step.groups * budget // max(step.cost, 1) // units, 1) * units
        for first in range(0, step.groups, at_once):
            groups = range(first, min(first + at_once, step.groups))
            self._driver.launch(step.function, arguments, groups, step.group_size)
            self._cost += step.cost * len(groups) // step.groups
            if self._cost >= budget and not step.is_exposed:
                # The host stays one piece ahead, so that the device is never idle.
                has_ended = self._driver.progress()
                self._catch_up()
                self._has_ended = has_ended
                self._cost = 0
        self._queued += 1

    def _catch_up(self) -> None:
        """Wait for the last long piece of work. The driver's own wait lets no signal in."""
        while self._has_ended and not self._has_ended():
            self._pause(time.sleep, _GLANCE_SECONDS)
        self._has_ended = None

    def _loop(self, loop: Loop[Step]) -> None:
        going = loop.going
        stride = loop.stride
        firsts: Iterable[int] = itertools.count(0, stride)
        if loop.turn.count is not None:
            firsts = range(0, sizes.evaluate(loop.turn.count, self._values), stride)
        for first in firsts:
            # A launch that takes many turns looks at `going` itself, but may take a while.
            if going is not None and (first or stride == 1):
                if not self._scalar(going):
                    return
            elif self._queued >= MAX_QUEUED or (first and stride > 1):
                self.fetch([], [])
            self._turns[loop.turn] = struct.pack("q", first)
            self.perform(loop.body.steps)

    def _scalar(self, buffer: Buffer) -> int:
        value = np.empty((), buffer.dtype)
        self.fetch([buffer], [value])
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
        driver = self._driver
        status = np.zeros(2, STATUS.dtype)
        wanted = [(x, array) for x, array in zip(buffers, arrays, strict=True) if array.size]
        if self._checks:
            wanted.append((STATUS, status))
        driver.wait([driver.read(self._memories[self._places[x]], array) for x, array in wanted])
        self._sending = []
        self._queued = 0
        self._cost = 0
        number, culprit = status.tolist()
        if number:
            check = self._checks[number - 1]
            raise checks.failure(check, culprit, sizes.evaluate(check.size, self._values))
        self._pause()


def empty(tensors: Sequence[Tensor], values: Mapping[Atom, int]) -> list[np.ndarray]:
    shapes = [contract.shape_of(x, values) for x in tensors]
    try:
        return [np.empty(shape, x.dtype) for shape, x in zip(shapes, tensors, strict=True)]
    except (MemoryError, ValueError):
        raise AllocationError(f"cannot allocate results of shapes {shapes}") from None

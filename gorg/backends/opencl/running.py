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

from gorg.backends import contract
from gorg.backends.claims import Claim
from gorg.backends.opencl import module, narrow
from gorg.backends.opencl.driver import Driver, Function, Memory, Transfer
from gorg.backends.opencl.module import Dispatch
from gorg.backends.opencl.serial import STATUS, STATUS_WORDS, Fallible
from gorg.backends.signals import Gate
from gorg.errors import AllocationError
from gorg.ir import checks, regions
from gorg.ir.expr import Buffer
from gorg.ir.kernels import Launch, Sizing, Swap
from gorg.ir.regions import Branch, Loop
from gorg.ir.sizing import Allocate, Bind, Require, is_dynamic
from gorg.ir.stages import HostCall, Tensor
from gorg.types import sizes
from gorg.types.local_sizes import is_local
from gorg.types.sizes import Atom, Size

MAX_QUEUED = 128
"""A loop waits after this many launches, so that a failed check or Ctrl-C soon ends it."""
_GLANCE_SECONDS = 0.001


@attrs.frozen
class Queued:
    """What depends on a local size is worked out again at each launch."""

    function: Function
    places: tuple[int, ...]
    numbers: tuple[bytes | Size, ...]
    groups: Size
    group_size: int
    launch: Launch
    cost: Size
    is_exposed: bool
    """Whether variables may be half-written while it runs."""
    dynamic: tuple[Buffer, ...]
    """Its buffers of local sizes, among which may be some that only this backend needs."""
    has_conditions: bool
    """Whether it holds a `Require`, which nothing may overtake."""


Step: TypeAlias = Queued | HostCall | Swap | Sizing | Loop["Step"] | Branch["Step"]
"""A step of a module, for known sizes."""


def bind(
    steps: Sequence[module.Step],
    functions: Mapping[str, Function],
    places: Mapping[Buffer, int],
    values: Mapping[Atom, int],
    exposed: Container[Launch],
) -> list[Step]:
    def known(size: Size) -> Size:
        return size if is_local(size) else sizes.evaluate(size, values)

    def bound(step: Dispatch) -> Queued:
        is_serial = isinstance(step.launch, Loop) and not step.launch.is_narrow
        cost = 0 if is_serial else narrow.cost(step.launch)
        return Queued(
            function=functions[step.function],
            places=tuple(places[buffer] for buffer in step.buffers),
            numbers=tuple(x if is_local(x) else _packed(x, values) for x in step.sizes),
            groups=known(step.grid.groups),
            group_size=step.grid.group_size,
            launch=step.launch,
            cost=known(cost),
            is_exposed=step.launch in exposed,
            dynamic=tuple(filter(is_dynamic, step.buffers)),
            has_conditions=any(isinstance(x, Require) for x in regions.walk([step.launch])),
        )

    return regions.map_steps(steps, lambda x: [bound(x) if isinstance(x, Dispatch) else x])


def _packed(size: Size, values: Mapping[Atom, int]) -> bytes:
    return struct.pack("q", sizes.evaluate(size, values))


@attrs.define
class Run:
    """One call in progress."""

    _driver: Driver
    _memories: list[Memory]
    """A swap exchanges two, and a buffer that grows gets another."""
    _places: Mapping[Buffer, int]
    _values: dict[Atom, int]
    """With the local sizes so far, and the turns."""
    _checks: Sequence[Fallible]
    _claim: Claim
    _gate: Gate
    _on_writing: Callable[[], None]
    """Says that the variables' newest values are on the device."""
    _outputs: Sequence[Tensor]
    results: list[Any]
    """For each of those, its array. One with a local size has None until it is allocated."""
    _is_exposed: bool = False
    _sending: list[Transfer] = attrs.Factory(list)
    _queued: int = 0
    _cost: int = 0
    """Of what has been queued since the last wait or `_has_ended`."""
    _has_ended: Callable[[], bool] | None = None

    def perform(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Swap):
                a, b = (self._places[buffer] for buffer in step.reads)
                self._memories[a], self._memories[b] = self._memories[b], self._memories[a]
                continue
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
                case Bind():
                    self._values[step.size] = max(self._scalar(step.source), 0)
                case Require():
                    self._require(step)
                case Allocate():
                    self._allocate(step.buffer)
                    for number, tensor in enumerate(self._outputs):
                        if tensor.buffer is step.buffer:
                            (self.results[number],) = empty([tensor], self._values)

    def _require(self, step: Require) -> None:
        margin = sizes.evaluate(step.margin, self._values)
        if margin < 0 or (margin and step.is_equation):
            self.fetch([], [])  # An earlier check may have failed.
            found = (sizes.evaluate(size, self._values) for size in (step.index, step.size))
            raise checks.failure(step, *found)

    def _allocate(self, buffer: Buffer) -> None:
        """It at least doubles, unless the device is to tell of any access past the end."""
        driver = self._driver
        place = self._places[buffer]
        count = contract.bytes_of(buffer, self._values)
        held = self._memories[place].size
        if count > held or (driver.target.checks_memory and max(count, 1) != held):
            driver.require_room([count])
            roomy = max(count, min(2 * held, driver.allocation_bytes))
            wanted = count if driver.target.checks_memory else roomy
            self._memories[place] = driver.duplicate(self._memories[place], wanted)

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
        values = self._values
        for buffer in step.dynamic:
            self._allocate(buffer)
        arguments = [self._memories[place] for place in step.places]
        arguments += [x if isinstance(x, bytes) else _packed(x, values) for x in step.numbers]
        count = sizes.evaluate(step.groups, values)
        cost = sizes.evaluate(step.cost, values)
        units = self._driver.target.compute_units
        budget = self._driver.target.budget
        # As many groups as the budget pays for, in a multiple that keeps every unit busy.
        at_once = max(count * budget // max(cost, 1) // units, 1) * units
        for first in range(0, count, at_once):
            groups = range(first, min(first + at_once, count))
            self._driver.launch(step.function, arguments, groups, step.group_size)
            self._cost += cost * len(groups) // count
            if self._cost >= budget and not step.is_exposed:
                # The host stays one piece ahead, so that the device is never idle.
                has_ended = self._driver.progress()
                self._catch_up()
                self._has_ended = has_ended
                self._cost = 0
        self._queued += 1
        if step.has_conditions:
            self.fetch([], [])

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
            self._values[loop.turn] = first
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
        status = np.zeros(STATUS_WORDS, STATUS.dtype)
        wanted = [(x, array) for x, array in zip(buffers, arrays, strict=True) if array.size]
        if self._checks:
            wanted.append((STATUS, status))
        driver.wait([driver.read(self._memories[self._places[x]], array) for x, array in wanted])
        self._sending = []
        self._queued = 0
        self._cost = 0
        number, culprit, size = status.tolist()
        if number:
            raise checks.failure(self._checks[number - 1], culprit, size)
        self._pause()


def empty(tensors: Sequence[Tensor], values: Mapping[Atom, int]) -> list[np.ndarray]:
    shapes = [contract.shape_of(x, values) for x in tensors]
    try:
        return [np.empty(shape, x.dtype) for shape, x in zip(shapes, tensors, strict=True)]
    except (MemoryError, ValueError):
        raise AllocationError(f"cannot allocate results of shapes {shapes}") from None

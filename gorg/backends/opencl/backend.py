"""Building a program for an OpenCL device, and calling it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.backends import contract, effort, signals
from gorg.backends.claims import Claim
from gorg.backends.opencl import module, running, timing
from gorg.backends.opencl.driver import Driver, Function, Memory
from gorg.backends.opencl.module import Module
from gorg.backends.opencl.running import Run
from gorg.backends.opencl.serial import STATUS, STATUS_WORDS
from gorg.backends.opencl.target import Target
from gorg.backends.storage import Storage
from gorg.ir.kernels import Program
from gorg.ir.scope import Tuning
from gorg.ir.sizing import is_dynamic
from gorg.types.sizes import Atom


@attrs.frozen
class OpenclBackend:
    driver: Driver

    @property
    def tuning(self) -> Tuning:
        return self.driver.target.tuning

    def build(self, draft: contract.Draft, storages: Sequence[Storage]) -> DeviceProgram:
        with self.driver.in_use():
            return DeviceProgram(draft.program, storages, self.driver)

    def build_timed(
        self, program: Program, storages: Sequence[Storage]
    ) -> tuple[DeviceProgram, timing.Tally]:
        with self.driver.in_use():
            tally = timing.Tally()
            return DeviceProgram(program, storages, self.driver.timed(), tally.run), tally


@attrs.frozen(eq=False)
class _Plan:
    values: Mapping[Atom, int]
    counts: list[int]
    """The bytes that each buffer of a workspace must have."""
    steps: list[running.Step]
    has_shadows: bool


@attrs.define
class _Workspace:
    """The device memory of one call in progress: its slots, inputs and outputs, and the status."""

    memories: list[Memory]
    status: Memory
    fitted: _Plan | None = None
    """The plan that its buffers were last sized for."""


class DeviceProgram:
    """A call's buffers are numbered: the workspace's, the status, constants, then variables."""

    def __init__(
        self,
        program: Program,
        storages: Sequence[Storage],
        driver: Driver,
        run: Callable[..., Run] = Run,
    ) -> None:
        self._driver = driver
        self._storages = tuple(storages)
        self._run = run
        self._interface = interface = program.interface
        self._written = contract.written(interface, storages)
        self._exposed = effort.exposed(program)
        self._module, self._functions = _build(program, driver, driver.target)
        self.kernels = self._module.kernels

        self._pooled = [*self._module.slots, *((buffer,) for buffer in interface.arrays)]
        fixed = [STATUS, *interface.constants, *interface.variables]
        slots = [*self._pooled, *((buffer,) for buffer in fixed)]
        self._places = {buffer: place for place, slot in enumerate(slots) for buffer in slot}
        arrays = [*interface.constants.values(), *(storage.host for storage in storages)]
        self._fixed_counts = [array.nbytes for array in arrays]
        driver.require_room(self._fixed_counts)
        self._constants = [driver.upload(array) for array in interface.constants.values()]
        # One for each call that has been in progress at the same time.
        self._pool: list[_Workspace] = []

    def prepare(self, values: Mapping[Atom, int]) -> contract.Call:
        counts = [0 if is_dynamic(x[0]) else contract.slot_bytes(x, values) for x in self._pooled]
        costs = map(effort.cost, self._exposed)
        has_shadows = effort.needs_shadows(costs, values, self._written, self._driver.target.budget)
        shadow_counts = [storage.host.nbytes for storage in self._written if has_shadows]
        self._driver.require_room(counts + self._fixed_counts + shadow_counts)
        exposed = () if has_shadows else self._exposed
        steps = running.bind(self._module.steps, self._functions, self._places, values, exposed)
        return functools.partial(self._call, _Plan(values, counts, steps, has_shadows))

    def _call(self, plan: _Plan, claim: Claim, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        driver = self._driver
        interface = self._interface
        outputs: list[Any] = [
            None if is_dynamic(x.buffer) else running.empty([x], plan.values)[0]
            for x in interface.outputs
        ]
        with signals.Gate() as gate, driver.in_use():
            workspace = self._workspace(plan)
            copies = {storage: storage.on_device(driver) for storage in self._storages}
            if plan.has_shadows:
                copies |= {storage: driver.duplicate(copies[storage]) for storage in self._written}
            variables = [copies[storage] for storage in self._storages]
            memories = [*workspace.memories, workspace.status, *self._constants, *variables]

            def on_writing() -> None:
                for storage in self._written:
                    storage.changed_on_device(driver, copies[storage])

            state = memories, self._places, dict(plan.values), self._module.checks
            run = self._run(driver, *state, claim, gate, on_writing, interface.outputs, outputs)
            run.send(interface.inputs, arrays)
            run.perform(plan.steps)
            run.fetch([tensor.buffer for tensor in interface.outputs], outputs)
            if plan.has_shadows:
                run.expose(True)
            # After a failure it is dropped instead, so a pooled workspace has a clear status.
            workspace.memories = memories[: len(workspace.memories)]
            self._pool.append(workspace)
            return claim.finish(outputs.copy)

    def _workspace(self, plan: _Plan) -> _Workspace:
        driver = self._driver
        try:
            workspace = self._pool.pop()
        except IndexError:
            status = driver.upload(np.zeros(STATUS_WORDS, STATUS.dtype))
            workspace = _Workspace([None] * len(plan.counts), status)
        if workspace.fitted is not plan:
            memories = workspace.memories
            exact = driver.target.checks_memory
            for place, count in enumerate(plan.counts):
                held = -1 if memories[place] is None else memories[place].size
                if held < count or (exact and held != count):
                    memories[place] = None  # The old one is freed first.
                    memories[place] = driver.allocate(count)
            workspace.fitted = plan
        return workspace


def _build(program: Program, driver: Driver, target: Target) -> tuple[Module, dict[str, Function]]:
    """Only a built function knows how large its groups may be, so this may take smaller ones."""
    generated = module.generate(program, target)
    needed = generated.group_sizes
    functions = driver.build(generated.text, needed)
    if all(size <= max(driver.largest_group(functions[x]), 1) for x, size in needed.items()):
        return generated, functions
    return _build(program, driver, attrs.evolve(target, group_size=target.group_size // 2))

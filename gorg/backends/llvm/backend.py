"""Compiling a program for this CPU, and calling it."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

import attrs
import numpy as np

from gorg.backends import claims, contract, effort
from gorg.backends.claims import Claim
from gorg.backends.llvm import bridge, image, linker, module, pool, supervisor, target, timing
from gorg.backends.llvm.frame import Field, Request
from gorg.backends.storage import ALIGNMENT, Storage, aligned_bytes, aligned_like
from gorg.errors import AllocationError, GorgError
from gorg.ir import checks
from gorg.ir.loops import Program
from gorg.ir.pipeline import Tuning
from gorg.ir.stages import Check, HostCall, Tensor
from gorg.types import sizes
from gorg.types.sizes import Atom

TUNING = Tuning(fits_scratch=lambda row: True, few_outputs=64, chunk=16384, has_vectors=True)


@attrs.frozen
class LlvmBackend:
    target: target.Target = attrs.Factory(target.current)

    @property
    def tuning(self) -> Tuning:
        return TUNING

    def build(self, draft: contract.Draft, storages: Sequence[Storage]) -> NativeProgram:
        found = image.cached(draft, self.target)

        def sources() -> Sequence[contract.KernelSource]:
            return found.module.kernels or module.generate(draft.program, self.target).kernels

        return NativeProgram(found, storages, sources)

    def build_timed(
        self, program: Program, storages: Sequence[Storage]
    ) -> tuple[NativeProgram, timing.Tally]:
        tally = timing.Tally(program)
        timed = image.compiled(tally.program, self.target, tally.main)
        return NativeProgram(timed, storages, lambda: timed.module.kernels), tally


class NativeProgram:
    def __init__(
        self,
        compiled: image.Image,
        storages: Sequence[Storage],
        sources: Callable[[], Sequence[contract.KernelSource]],
    ) -> None:
        self._image, self._storages, self._sources = compiled, tuple(storages), sources
        self._written = contract.written(compiled.interface, storages)
        self._module = compiled.module
        self._library = linker.load(compiled.code, ["gorg_main"])
        self._threads = pool.thread_count()
        self._spare = np.empty(1, object)
        self._spare[0] = aligned_bytes(0)

    @functools.cached_property
    def kernels(self) -> Sequence[contract.KernelSource]:
        return self._sources()

    def prepare(self, values: Mapping[Atom, int]) -> contract.Call:
        plan, workers = self._plan(values)
        native, threads, storages = plan.function(), self._threads, self._storages
        has_shadows = bool(plan.template[Field.HAS_SHADOWS])
        outdate = [storage.remotes.clear for storage in self._written]

        def call(claim: Claim, arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
            if workers and workers.threads < threads:
                workers.grow(threads)
            for storage in storages:
                if storage.newest is not None:
                    storage.on_host()
            if has_shadows:
                return self._call_on_shadows(plan, claim, arrays)
            step: Callable[[], Sequence[np.ndarray]] = functools.partial(native, *arrays, claim)
            return claim.finish(step, *outdate)

        return call

    def _call_on_shadows(
        self, plan: bridge.Plan, claim: Claim, arrays: Sequence[np.ndarray]
    ) -> Sequence[np.ndarray]:
        # A signal handler that makes the same call meanwhile finds none, and has its own.
        spare = vars(self).pop("_spare_shadows", None)
        shadows = spare or {storage: aligned_like(storage.host) for storage in self._written}
        template = plan.template.copy()
        for place, storage in enumerate(self._storages, plan.layout.fixed):
            if storage in shadows:
                shadows[storage][...] = storage.host
                template[place] = shadows[storage].ctypes.data
        native = attrs.evolve(plan, template=template).function()
        results: Sequence[np.ndarray] = native(*arrays, claim)
        keep = functools.partial(setattr, self, "_spare_shadows", shadows)
        steps = [step for storage, new in shadows.items() for step in storage.assignment(new)]
        claim.finish(*steps, keep)
        return results

    def shortcut(
        self, values: Mapping[Atom, int], classes: Sequence[type], *, single: bool
    ) -> contract.Shortcut | None:
        plan, workers = self._plan(values)
        if not self._storages:
            return None if workers else plan.function(classes, single=single)
        if plan.is_long or any(isinstance(x, HostCall) for x in self._module.fallible):
            return None
        return plan.function(classes, single=single, veto=claims.count)

    def _plan(self, values: Mapping[Atom, int]) -> tuple[bridge.Plan, pool.Pool | None]:
        work = [sizes.evaluate(amount, values) for amount in self._module.work]
        is_shared = max(work, default=0) >= module.PARALLEL_WORK and self._threads > 1
        workers = pool.shared() if is_shared else None
        template, arena_bytes = self._template(values, self._threads if workers else 1)
        has_shadows = effort.needs_shadows(self._module.exposed_costs, values, self._written)
        template[Field.HAS_SHADOWS] = has_shadows
        if workers:
            template[Field.PARALLEL], template[Field.POOL] = workers.parallel, workers.address
        if any(sizes.evaluate(cost, values) >= effort.LONG for cost in self._module.costs):
            template[Field.SUPERVISE] = supervisor.address()

        def callback(claim: Claim, frame: int, request: int) -> None:
            """Signal handlers run as it begins."""
            if request == Request.FORKED:
                raise GorgError(
                    "a signal handler forked during a long kernel, and the child cannot go on with"
                    " that call; end the child with os._exit, or fork after the call"
                )
            if request != Request.POLL:
                self._call_host(frame, request, values)
            claim.resume(writing=not has_shadows)

        template[Field.CALLBACK], template[Field.CLAIM] = id(callback), id(claims.NONE)
        for field, address in bridge.services().items():
            template[field] = address
        interface = self._image.interface
        inputs, outputs = (
            [bridge.Array(x.dtype, contract.shape_of(x, values)) for x in tensors]
            for tensors in (interface.inputs, interface.outputs)
        )

        def fail(status: int, culprit: int) -> NoReturn:
            if not status:
                shapes = [output.shape for output in outputs]
                raise AllocationError(f"cannot allocate results of shapes {shapes}")
            check = self._module.fallible[status - 1]
            assert isinstance(check, Check)
            raise checks.failure(check, culprit, values)

        plan = bridge.Plan(
            main=self._library["gorg_main"],
            layout=self._module.layout,
            template=template,
            inputs=inputs,
            outputs=outputs,
            is_long=self._image.has_loops or sum(work) >= module.PARALLEL_WORK,
            spare=self._spare,
            arena_bytes=arena_bytes,
            allocate=functools.partial(aligned_bytes, arena_bytes),
            fail=fail,
            owned=(self, callback),
        )
        return plan, workers

    def _template(self, values: Mapping[Atom, int], threads: int) -> tuple[np.ndarray, int]:
        """The frame for these sizes, with slots as offsets into the arena, and the arena's size."""
        layout, interface = self._module.layout, self._image.interface
        template = np.zeros(layout.length, np.uint64)
        scratch = (sizes.evaluate(size, values) for size in self._module.scratch_bytes)
        stride = _padded(max(scratch, default=0))
        offset, offsets = threads * stride, []
        for slot in self._image.slots:
            offsets.append(offset)
            offset += _padded(contract.slot_bytes(slot, values))
        if max(offset, *values.values(), 0) >= 2**62:
            raise AllocationError(f"cannot allocate {offset:,} bytes for this call")
        template[Field.THREADS], template[Field.SCRATCH_STRIDE] = threads, stride
        for symbol, place in layout.symbols.items():
            template[place] = values[symbol]
        template[layout.slots : layout.fixed] = offsets
        fixed = [*(storage.host for storage in self._storages), *interface.constants.values()]
        template[layout.fixed :] = [array.ctypes.data for array in fixed]
        return template, offset

    def _call_host(self, frame: int, number: int, values: Mapping[Atom, int]) -> None:
        words = (ctypes.c_uint64 * self._module.layout.length).from_address(frame)

        def view(tensor: Tensor) -> np.ndarray:
            shape = contract.shape_of(tensor, values)
            memory = ctypes.c_char * (math.prod(shape) * tensor.dtype.itemsize)
            address = words[self._module.layout.places[tensor.buffer]]
            return np.ndarray(shape, tensor.dtype, memoryview(memory.from_address(address)))

        launch = self._module.fallible[number]
        assert isinstance(launch, HostCall)
        # Inputs are copied, since the op may keep them, and the arena is used again.
        launch.function([view(x).copy() for x in launch.inputs], [*map(view, launch.outputs)])


def _padded(count: int) -> int:
    """Whole cache lines, and never none, so that even an empty buffer has a valid address."""
    return (count // ALIGNMENT + 1) * ALIGNMENT

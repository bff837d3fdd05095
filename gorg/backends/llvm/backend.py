"""Compiling a program for this CPU, and calling it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import json
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NoReturn

import attrs
import numpy as np

from gorg.backends import claims, contract, effort
from gorg.backends.claims import Claim
from gorg.backends.llvm import (
    bridge,
    codegen,
    cores,
    heap,
    launching,
    linker,
    module,
    pool,
    recycling,
    routines,
    target,
    timing,
)
from gorg.backends.llvm.assembly import PARALLEL_WORK
from gorg.backends.llvm.frame import Field, Layout, Request
from gorg.backends.llvm.module import Module
from gorg.backends.llvm.workspace import Workspace
from gorg.backends.storage import ALIGNMENT, Storage, aligned_like, cannot_allocate
from gorg.errors import AllocationError, GorgError
from gorg.ir import checks, pipeline, tables
from gorg.ir.expr import Buffer, Turn
from gorg.ir.kernels import Interface, Program
from gorg.ir.scope import Tuning
from gorg.ir.sizing import Allocate, Measured, Require, is_dynamic
from gorg.ir.stages import Check, HostCall, Routine, Tensor, View
from gorg.support import cache
from gorg.types import sizes
from gorg.types.local_sizes import Local, locals_in
from gorg.types.sizes import Atom, Compound, Poly

# What a cache entry may make anew. The rest of a module, such as constants and host calls, is found
# among the draft's own objects.
_SIZES = (Poly, Compound, Local, Measured, Turn)
_LAUNCHES = (Check, Require, Allocate, Routine, View)
_STORED = (Module, target.Target, Layout, Interface, Buffer, *_LAUNCHES, *_SIZES)


@attrs.frozen
class LlvmBackend:
    target: target.Target = attrs.Factory(target.current)

    @property
    def tuning(self) -> Tuning:
        return Tuning(
            # Scratch memory is laid out before a call starts.
            fits_scratch=lambda row: not is_dynamic(row),
            few_outputs=64,
            chunk=16384,
            machine=self.target.machine,
            shares_arguments=True,
            has_routines=True,
            cached_side=256,
        )

    def build(self, draft: contract.Draft, storages: Sequence[Storage]) -> NativeProgram:
        found = _cached(draft, self.target)
        return NativeProgram(found, storages, lambda: module.generate(draft.program, self.target))

    def build_timed(
        self, program: Program, storages: Sequence[Storage]
    ) -> tuple[NativeProgram, contract.Tally]:
        assembly = timing.TimedAssembly(program, self.target)
        timed = module.assemble(assembly).compiled()
        return NativeProgram(timed, storages, lambda: timed), assembly


def _cached(draft: contract.Draft, cpu: target.Target) -> Module:
    """The module, either compiled now or read from the disk cache.

    The key is all that the passes and the code generator are given, but for the tuning, which must
    follow from the CPU. That includes the user's lines and the values of constants. A change to
    only those misses here, and then finds the machine code by its text, in `codegen.objects`.
    """
    table = tables.Table()
    name = None
    with contextlib.suppress(tables.NoRowError):
        given = table.describe((draft.steps, draft.interface))
        name = cache.key("module", codegen.VERSION, np.__version__, cpu, given)
    # The passes print as they run, so a hit would print nothing.
    entry = None if pipeline.is_printing() else cache.read(name)
    if entry is not None:
        rows, _, code = entry.partition(b"\n")
        found: Module = table.restore(json.loads(rows), _STORED)
        return attrs.evolve(found, code=code)
    compiled = module.generate(draft.program, cpu).compiled()
    bare = attrs.evolve(compiled, code=b"", text="", kernels=())
    with contextlib.suppress(tables.NoRowError):
        cache.write(name, json.dumps(table.save(bare, _STORED)).encode() + b"\n" + compiled.code)
    return compiled


class NativeProgram:
    def __init__(
        self, compiled: Module, storages: Sequence[Storage], regenerate: Callable[[], Module]
    ) -> None:
        self._module = compiled
        self._storages = tuple(storages)
        self._regenerate = regenerate
        self._written = contract.written(compiled.interface, storages)
        imports = compiled.imports | bridge.exports()
        self._library = linker.load(compiled.code, ["gorg_main"], imports)
        self._threads = cores.thread_count()
        self._workspace = Workspace()

    def share_workspace(self, shared: dict[Hashable, Any]) -> None:
        self._workspace = shared.setdefault(len(self._module.layout.entries), self._workspace)

    @functools.cached_property
    def kernels(self) -> Sequence[contract.KernelSource]:
        return self._module.kernels or self._regenerate().kernels

    def prepare(self, values: Mapping[Atom, int]) -> contract.Call:
        plan, workers = self._plan(values)
        native = plan.function()
        threads = self._threads
        storages = self._storages
        has_shadows = bool(plan.template[Field.HAS_SHADOWS])
        invalidate = [storage.remotes.clear for storage in self._written]

        def call(claim: Claim, arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
            if workers and workers.threads < threads:
                workers.grow(threads)
            for storage in storages:
                if storage.newest is not None:
                    storage.on_host()
            if has_shadows:
                return self._call_on_shadows(plan, claim, arrays)
            step: Callable[[], Sequence[np.ndarray]] = functools.partial(native, *arrays, claim)
            return claim.finish(step, *invalidate)

        return call

    def _call_on_shadows(
        self, plan: bridge.Plan, claim: Claim, arrays: Sequence[np.ndarray]
    ) -> Sequence[np.ndarray]:
        """Run on copies of the variables that it updates, and assign those at the end."""
        # A signal handler that makes the same call meanwhile finds none, and has its own.
        spare = vars(self).pop("_spare_shadows", None)
        shadows = spare or {storage: aligned_like(storage.host) for storage in self._written}
        template = plan.template.copy()
        for place, storage in enumerate(self._storages, self._module.layout.fixed):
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
        if not self._storages and workers:
            # After a fork, workers must be started again, and only `call` does that.
            workers.grow(self._threads)
            return plan.function(classes, single=single, veto=workers.is_empty)
        if not self._storages:
            return plan.function(classes, single=single)
        # A shortcut takes no claim, so with variables it must hold the GIL throughout.
        if plan.is_long or self._module.calls_python:
            return None
        return plan.function(classes, single=single, veto=claims.count)

    def _plan(self, values: Mapping[Atom, int]) -> tuple[bridge.Plan, pool.Pool | None]:
        work = [effort.ceiling(amount, values) for amount in self._module.work]
        is_shared = max(work, default=0) >= PARALLEL_WORK and self._threads > 1
        workers = pool.shared() if is_shared else None
        template, arena_bytes = self._template(values, self._threads if workers else 1)
        has_shadows = effort.needs_shadows(self._module.exposed_costs, values, self._written)
        template[Field.HAS_SHADOWS] = has_shadows
        if workers:
            template[Field.PARALLEL] = workers.parallel
            template[Field.POOL] = workers.address
        if any(effort.ceiling(cost, values) >= effort.LONG for cost in self._module.costs):
            template[Field.SUPERVISE] = launching.supervisor()
        callback = functools.partial(self._callback, values, has_shadows)
        template[Field.CALLBACK] = id(callback)
        template[Field.CLAIM] = id(claims.NONE)
        for field, address in bridge.services().items():
            template[field] = address
        plan = bridge.Plan(
            main=self._library["gorg_main"],
            module=self._module,
            values=values,
            template=template,
            is_long=self._module.layout.has_loops or sum(work) >= PARALLEL_WORK,
            workspace=self._workspace,
            arena_bytes=arena_bytes,
            allocate=functools.partial(heap.arena, arena_bytes, len(self._module.layout.entries)),
            fail=functools.partial(self._fail, values),
            owned=(self, callback),
        )
        return plan, workers

    def _callback(
        self, values: Mapping[Atom, int], has_shadows: bool, claim: Claim, frame: int, request: int
    ) -> np.ndarray | None:
        """Signal handlers run as it begins. It gives the result that it made, if any."""
        if request == Request.FORKED:
            raise GorgError(
                "a signal handler forked during a long kernel, and the child cannot go on with"
                " that call; end the child with os._exit, or fork after the call"
            )
        try:
            made = None if request == Request.POLL else self._serve(frame, request, values)
        except GorgError as error:
            error.has_written |= request in self._module.late
            raise
        claim.resume(writing=not has_shadows)
        return made

    def _fail(
        self, values: Mapping[Atom, int], status: int, culprit: int, size: int = 0
    ) -> NoReturn:
        if not status:
            shapes = [bridge.first_shape(x, values) for x in self._module.interface.outputs]
            raise AllocationError(f"cannot allocate results of shapes {shapes}")
        check = self._module.fallible[status - 1]
        assert not isinstance(check, HostCall)
        error: GorgError
        if isinstance(check, Allocate):
            error = cannot_allocate(culprit)
        elif isinstance(check, Routine):
            error = routines.failure(check, culprit)
        else:
            error = checks.failure(check, culprit, size)
        error.has_written = status - 1 in self._module.late
        raise error

    def _template(self, values: Mapping[Atom, int], threads: int) -> tuple[np.ndarray, int]:
        """The frame for these sizes, with slots as offsets into the arena, and the arena's size."""
        layout = self._module.layout
        template = np.zeros(layout.length, np.uint64)
        scratch = (sizes.evaluate(size, values) for size in self._module.scratch_bytes)
        stride = _padded(max([0, *scratch]))
        offset = threads * stride
        offsets = []
        for slot in self._module.slots:
            offsets.append(offset)
            offset += _padded(0 if is_dynamic(slot[0]) else contract.slot_bytes(slot, values))
        if max(offset, *values.values(), 0) >= contract.SIZE_LIMIT:
            raise cannot_allocate(offset)
        template[Field.THREADS] = threads
        template[Field.SCRATCH_STRIDE] = stride
        for symbol, place in layout.symbols.items():
            template[place] = values[symbol]
        template[layout.slots : layout.fixed] = offsets
        constants = self._module.interface.constants.values()
        fixed = [*(storage.host for storage in self._storages), *constants]
        template[layout.fixed :] = [array.ctypes.data for array in fixed]
        return template, offset

    def _serve(self, frame: int, number: int, values: Mapping[Atom, int]) -> np.ndarray | None:
        """Make a host call, or the result whose size is now known."""
        layout = self._module.layout
        words = (ctypes.c_int64 * layout.length).from_address(frame)

        def shape_of(tensor: Tensor) -> tuple[int, ...]:
            known = tuple([size for size in tensor.shape if type(size) is int and size >= 0])
            if len(known) == len(tensor.shape):
                return known
            present = dict(values)
            present.update((x, words[layout.place_of(x)]) for x in locals_in(tensor.shape))
            return tuple(max(extent, 0) for extent in contract.shape_of(tensor, present))

        def view(tensor: Tensor) -> np.ndarray:
            return _view(words[layout.places[tensor.buffer]], shape_of(tensor), tensor.dtype)

        launch = self._module.fallible[number]
        if isinstance(launch, Allocate):
            outputs = self._module.interface.outputs
            position = [tensor.buffer for tensor in outputs].index(launch.buffer)
            made = recycling.empty(shape_of(outputs[position]), launch.buffer.dtype)
            words[Field.POSITION] = position
            words[layout.places[launch.buffer]] = made.ctypes.data
            return made
        assert isinstance(launch, HostCall)
        # Inputs are copied, since the op may keep them, and the arena is used again.
        launch.function([view(x).copy() for x in launch.inputs], [*map(view, launch.outputs)])
        return None


@functools.lru_cache(maxsize=256)
def _view(address: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A host call in a loop asks for the same ones at each turn. None of them owns its memory."""
    memory = ctypes.c_char * (math.prod(shape) * dtype.itemsize)
    return np.ndarray(shape, dtype, memoryview(memory.from_address(address)))


def _padded(count: int) -> int:
    """Whole cache lines, and never none, so that even an empty buffer has a valid address."""
    return (count // ALIGNMENT + 1) * ALIGNMENT

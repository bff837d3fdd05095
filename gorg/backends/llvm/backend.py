"""Compiling a program for this CPU, and calling it."""

from __future__ import annotations

import ctypes
import math
import threading
from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from gorg.backends import contract
from gorg.backends.llvm import linker, module, pool, target
from gorg.backends.llvm.module import Field
from gorg.backends.storage import ALIGNMENT, Storage, aligned_bytes
from gorg.errors import AllocationError
from gorg.ir.loops import Program
from gorg.ir.pipeline import Tuning
from gorg.ir.stages import Check, HostCall, Tensor
from gorg.types import sizes
from gorg.types.sizes import Atom

TUNING = Tuning(fits_scratch=lambda row: True, few_outputs=64, chunk=16384)

# ctypes releases the GIL around both, and takes it again for the second.
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.py_object)
_HOST = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.POINTER(ctypes.c_uint64), ctypes.c_int64)


@attrs.frozen
class LlvmBackend:
    target: target.Target = attrs.Factory(target.current)
    tuning: Tuning = TUNING

    def build(self, program: Program, storages: Sequence[Storage]) -> NativeProgram:
        return NativeProgram(program, storages, self.target)


class NativeProgram:
    def __init__(self, program: Program, storages: Sequence[Storage], cpu: target.Target) -> None:
        self._program, self._storages = program, tuple(storages)
        updates, variables = program.interface.updates, program.interface.variables
        self._written = [
            s for s, buffer in zip(storages, variables, strict=True) if buffer in updates
        ]
        self._module = module.generate(program, cpu)
        self.kernels = self._module.kernels
        self._library = linker.load(linker.emit_object(self._module.text, cpu), ["gorg_entry"])
        self._entry = _ENTRY(self._library["gorg_entry"])
        self._threads = pool.thread_count()
        work = self._module.work
        may_share = any(not isinstance(x, int) or x >= module.PARALLEL_WORK for x in work)
        self._pool = pool.shared() if may_share and self._threads > 1 else None
        self._raised = threading.local()
        # One for each call that has been in progress at the same time, with its address.
        self._arenas: list[tuple[np.ndarray, int]] = []

    def prepare(self, values: Mapping[Atom, int]) -> contract.Call:
        most_work = max((sizes.evaluate(work, values) for work in self._module.work), default=0)
        workers = self._pool if most_work >= module.PARALLEL_WORK else None
        threads = self._threads if workers else 1
        results = [(_shape(x, values), x.dtype) for x in self._program.interface.outputs]
        template, arena_bytes = self._template(values, threads)
        if workers:
            template[Field.PARALLEL], template[Field.POOL] = workers.parallel, workers.address
        host = _HOST(lambda frame, number: self._call_host(frame, number, values))
        template[Field.HOST] = ctypes.cast(host, ctypes.c_void_p).value
        entry, arenas, storages, written = self._entry, self._arenas, self._storages, self._written
        template_address = template.ctypes.data

        def call(
            arrays: Sequence[np.ndarray], _owned: object = (template, host)
        ) -> list[np.ndarray]:
            try:
                outputs = [np.empty(shape, dtype) for shape, dtype in results]
            except (MemoryError, ValueError):
                raise AllocationError(
                    f"cannot allocate results of shapes {[r[0] for r in results]}"
                ) from None
            if workers and workers.threads < threads:
                workers.grow(threads)
            for storage in storages:
                if storage.newest is not None:
                    storage.on_host()
            for storage in written:
                if storage.remotes:
                    storage.changed_on_host()
            try:
                arena = arenas.pop()
            except IndexError:
                arena = None
            if arena is None or len(arena[0]) < arena_bytes:
                arena = None  # The smaller one is freed first.
                arena = (block := aligned_bytes(arena_bytes)), block.ctypes.data
            try:
                if status := entry(template_address, arena[1], (*arrays, *outputs)):
                    raise self._failure(status - 1, arena[0], values)
            finally:
                arenas.append(arena)
            return outputs

        return call

    def _template(self, values: Mapping[Atom, int], threads: int) -> tuple[np.ndarray, int]:
        """The frame for these sizes, with slots as offsets into the arena, and the arena's size."""
        layout, interface = self._module.layout, self._program.interface
        template = np.zeros(layout.length, np.uint64)
        scratch = (sizes.evaluate(size, values) for size in self._module.scratch_bytes)
        stride = _padded(max(scratch, default=0))
        offset, offsets = threads * stride, []
        for slot in self._program.slots:
            offsets.append(offset)
            offset += _padded(max(contract.bytes_of(buffer, values) for buffer in slot))
        if max(offset, *values.values(), 0) >= 2**62:
            raise AllocationError(f"cannot allocate {offset:,} bytes for this call")
        template[Field.THREADS], template[Field.SCRATCH_STRIDE] = threads, stride
        for symbol, place in layout.symbols.items():
            template[place] = values[symbol]
        template[layout.slots : layout.fixed] = offsets
        fixed = [*(storage.host for storage in self._storages), *interface.constants.values()]
        template[layout.fixed :] = [array.ctypes.data for array in fixed]
        return template, offset

    def _failure(self, number: int, arena: np.ndarray, values: Mapping[Atom, int]) -> BaseException:
        launch = self._program.launches[number]
        if isinstance(launch, Check):
            return contract.failure(launch, int(arena[:8].view(np.int64)[0]), values)
        error: BaseException = vars(self._raised).pop("error")
        return error

    def _call_host(self, frame: Sequence[int], number: int, values: Mapping[Atom, int]) -> int:
        def view(tensor: Tensor) -> np.ndarray:
            shape = _shape(tensor, values)
            memory = ctypes.c_char * (math.prod(shape) * tensor.dtype.itemsize)
            address = frame[self._module.layout.places[tensor.buffer]]
            return np.ndarray(shape, tensor.dtype, memoryview(memory.from_address(address)))

        launch = self._program.launches[number]
        assert isinstance(launch, HostCall)
        try:
            # Inputs are copied, since the op may keep them, and the arena is used again.
            launch.function([view(x).copy() for x in launch.inputs], [*map(view, launch.outputs)])
        except BaseException as error:  # It cannot pass through native code, and is raised after.
            self._raised.error = error
            return 1
        return 0


def _shape(tensor: Tensor, values: Mapping[Atom, int]) -> tuple[int, ...]:
    return tuple(sizes.evaluate(size, values) for size in tensor.shape)


def _padded(count: int) -> int:
    """Whole cache lines, and never none, so that even an empty buffer has a valid address."""
    return (count // ALIGNMENT + 1) * ALIGNMENT

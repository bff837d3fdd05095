"""A debug allocator for the CPU backend, which needs nothing of it but its frame.

Each input, output, variable, constant and temporary gets pages of its own, and touches a page that
cannot be read: first with its end, then with its start. What a program is to write starts out as
NaN or as a huge number, and what it is only to read cannot be written. An overrun so kills the
process. Buffers whose sizes come from data are on the heap as usual, and a program with such a
result is not guarded.
"""

import contextlib
import ctypes
import mmap
from unittest import mock

import attrs
import numpy as np

from gorg.backends import contract
from gorg.backends.llvm import backend, heap, module
from gorg.backends.llvm.frame import Field
from gorg.errors import GorgError
from gorg.ir.sizing import is_dynamic

_GUARD = 16 * mmap.PAGESIZE
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def fenced(count, at_end, content=None, *, writable=True, fill=0xFF):
    """Bytes between two guards. Unless there is `content` each is `fill`, which makes NaN."""
    room = -(-count // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * _GUARD), np.uint8)
    pages[_GUARD : _GUARD + room] = fill
    start = _GUARD + (room - count if at_end else 0)
    if content is not None:
        pages[start : start + count] = np.frombuffer(content.tobytes(), np.uint8)
    access = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
    assert _protect(pages.ctypes.data, len(pages), 0) == 0
    assert _protect(pages.ctypes.data + _GUARD, room, access) == 0
    return pages[start:][:count], pages.ctypes.data + start


class _Guarded(backend.NativeProgram):
    """Runs each call twice between guards, then as usual. All three must give the same bits."""

    def shortcut(self, *args, **keywords):
        return None

    def prepare(self, values):
        usual = super().prepare(values)
        if any(is_dynamic(tensor.buffer) for tensor in self._module.interface.outputs):
            return usual

        def call(claim, arrays):
            try:
                runs = [self._between_guards(values, arrays, at_end) for at_end in (True, False)]
            except GorgError as error:
                usual(claim, arrays)  # So that the real variables go through the failure.
                raise AssertionError("it fails only between guards") from error
            results = usual(claim, arrays)
            wanted = [*arrays, *results, *(storage.host for storage in self._storages)]
            for found in runs:
                for memory, array in zip(found, wanted, strict=True):
                    np.testing.assert_array_equal(memory, np.ravel(array).view(np.uint8))
            return results

        return call

    def _between_guards(self, values, arrays, at_end):
        """The bytes of the arguments, the results and the variables."""
        (plan, workers), interface = self._plan(values), self._module.interface
        if workers:
            workers.grow(self._threads)

        def empty(*buffers):
            count = max(contract.bytes_of(buffer, values) for buffer in buffers)
            # As an unwritten count of turns, the -1 that goes with NaN would do no harm.
            return fenced(count, at_end, fill=0xFF if at_end else 0x7F)

        def holding(array, writable=False):
            return fenced(array.nbytes, at_end, array, writable=writable)

        pairs = zip(arrays, interface.inputs, strict=True)
        inputs = [holding(array, x.buffer in interface.updates) for array, x in pairs]
        outputs = [empty(tensor.buffer) for tensor in interface.outputs]
        slots = [fenced(0, at_end) if is_dynamic(x[0]) else empty(*x) for x in self._module.slots]
        variables = [holding(x.on_host(), x in self._written) for x in self._storages]
        constants = [holding(array) for array in interface.constants.values()]
        frame = plan.template.copy()
        scratch = fenced(int(frame[Field.THREADS] * frame[Field.SCRATCH_STRIDE]), at_end)
        frame[Field.SCRATCH] = scratch[1]
        entries = heap.arena(1, len(self._module.layout.entries))
        frame[Field.HEAP] = entries.ctypes.data
        every = [*inputs, *outputs, *slots, *variables, *constants]
        frame[self._module.layout.arrays :] = [address for _, address in every]
        if status := ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(plan.main)(
            frame.ctypes.data
        ):
            plan.fail(status, int(frame.view(np.int64)[Field.CULPRIT]))
        return [memory for memory, _ in inputs + outputs + variables]


def _with_own_slots(draft, target):
    slots = tuple((buffer,) for slot in draft.program.slots for buffer in slot)
    return module.generate(attrs.evolve(draft.program, slots=slots), target).compiled()


@contextlib.contextmanager
def guarded(*, share_slots=False):
    """For what is compiled within. Shared slots try the memory plan, and hide small overruns."""
    with (
        mock.patch.object(backend, "NativeProgram", _Guarded),
        mock.patch.object(backend, "_cached", backend._cached if share_slots else _with_own_slots),
    ):
        yield

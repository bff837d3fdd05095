"""Starting the workers. They run `pool.ll` for good, and never touch Python."""

from __future__ import annotations

import ctypes
import functools
import importlib.resources
import os
import threading

import numpy as np

from gorg.backends import signals
from gorg.backends.llvm import linker, target
from gorg.backends.llvm.cores import MAX_THREADS
from gorg.backends.storage import aligned_bytes

# A worker spins for a few hundred microseconds before it sleeps, which bridges the gap between
# two steps of a training loop: waking one that sleeps takes as long as a small kernel.
_SPINS = 8192
# In 64-bit words, as `%Pool` and `%Worker` lay them out.
_HEADER = 24
_WORKER = 16
_LOCK = 9


class Pool:
    def __init__(self) -> None:
        pause = "@llvm.x86.sse2.pause()" if target.host().is_x86 else "@llvm.aarch64.isb(i32 15)"
        text = importlib.resources.files(__package__).joinpath("pool.ll").read_text()
        text = text.replace("PAUSE", pause).replace("SPINS", str(_SPINS))
        # CPython's threads and locks work without the GIL.
        self._library = linker.runtime(text, ["gorg_parallel", "gorg_worker"], quickly=True)
        self._words = aligned_bytes(8 * (_HEADER + _WORKER * MAX_THREADS)).view(np.uint64)
        self.parallel: int = self._library["gorg_parallel"]
        self.address: int = self._words.ctypes.data
        self.is_empty = ctypes.c_ssize_t()
        """A word for native code to read."""
        self._forget_workers()
        os.register_at_fork(after_in_child=self._forget_workers)
        linker.keep_alive(self)

    def _forget_workers(self) -> None:
        self._words[:] = 0
        self._starting = threading.Lock()
        self.threads = 1
        self.is_empty.value = True

    def grow(self, threads: int) -> None:
        """If a worker cannot be started, the others take its tasks."""
        pointer = ctypes.c_void_p
        new_lock = linker.python("PyThread_allocate_lock", pointer)
        acquire = linker.python("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)
        spawn = linker.python("PyThread_start_new_thread", ctypes.c_ulong, pointer, pointer)
        with signals.Gate(), self._starting:
            for number in range(self.threads, threads):
                lock = new_lock()
                acquire(lock, 1)  # The worker sleeps by asking for it.
                start = _HEADER + _WORKER * number
                self._words[start + _LOCK : start + _LOCK + 3] = lock, self.address, number
                spawn(self._library["gorg_worker"], self.address + 8 * start)
                self.threads = number + 1
                self.is_empty.value = False


@functools.cache
def shared() -> Pool:
    return Pool()

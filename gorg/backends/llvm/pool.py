"""Starting the worker threads. They run `pool.ll` for good, and never touch the interpreter."""

from __future__ import annotations

import ctypes
import functools
import importlib.resources
import os
import threading

import numpy as np

from gorg.backends import signals
from gorg.backends.llvm import cores, linker, target
from gorg.backends.storage import aligned_bytes
from gorg.errors import BadValueError

MAX_THREADS = 256
# A worker spins for a few hundred microseconds before it sleeps, which bridges the gap between
# two steps of a training loop: waking one that sleeps takes as long as a small kernel.
_SPINS = 8192
# In 64-bit words, as `%Pool` and `%Worker` lay them out.
_HEADER, _WORKER, _LOCK = 24, 16, 9


def thread_count() -> int:
    """`GORG_NUM_THREADS`, or else the number of cores that this process may use."""
    if not (setting := os.environ.get("GORG_NUM_THREADS")):
        return min(cores.available(), MAX_THREADS)
    if not setting.strip().isdecimal() or int(setting) < 1:
        raise BadValueError(f"GORG_NUM_THREADS must be a whole number from 1 up, not {setting!r}")
    return min(int(setting), MAX_THREADS)


class Pool:
    def __init__(self) -> None:
        host = target.host()
        pause = "@llvm.x86.sse2.pause()" if host.is_x86 else "@llvm.aarch64.isb(i32 15)"
        text = importlib.resources.files(__package__).joinpath("pool.ll").read_text()
        text = text.replace("PAUSE", pause).replace("SPINS", str(_SPINS))
        # CPython's threads and locks work without the GIL.
        imports = linker.python_addresses(["PyThread_acquire_lock", "PyThread_release_lock"])
        code = linker.emit_object(text, host)
        self._library = linker.load(code, ["gorg_parallel", "gorg_worker"], imports)
        self._words = aligned_bytes(8 * (_HEADER + _WORKER * MAX_THREADS)).view(np.uint64)
        self.parallel: int = self._library["gorg_parallel"]
        self.address: int = self._words.ctypes.data
        self._forget_workers()
        os.register_at_fork(after_in_child=self._forget_workers)
        linker.keep_for_good(self)

    def _forget_workers(self) -> None:
        self._words[:] = 0
        self._starting = threading.Lock()
        self.threads = 1

    def grow(self, threads: int) -> None:
        """If a worker cannot be started, the others take its tasks."""
        pointer = ctypes.c_void_p
        with signals.Gate(), self._starting:
            for number in range(self.threads, threads):
                lock = linker.python("PyThread_allocate_lock", pointer)()
                linker.python("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)(lock, 1)
                start = _HEADER + _WORKER * number
                self._words[start + _LOCK : start + _LOCK + 3] = lock, self.address, number
                spawn = linker.python("PyThread_start_new_thread", ctypes.c_ulong, pointer, pointer)
                spawn(self._library["gorg_worker"], self.address + 8 * start)
                self.threads = number + 1


@functools.cache
def shared() -> Pool:
    return Pool()

"""Where the value of a variable lives, and who may touch it when."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from typing import Protocol, TypeVar, cast

import numpy as np

from gorg.errors import AllocationError

ALIGNMENT = 64


def aligned_bytes(count: int) -> np.ndarray:
    """Uninitialised memory that starts on a cache line."""
    try:
        block = np.empty(count + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise AllocationError(f"cannot allocate {count:,} bytes for this call") from None
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + count]


class Remote(Protocol):
    """A copy of a variable on a device."""

    def read_into(self, host: np.ndarray) -> None: ...


_R = TypeVar("_R", bound=Remote)


class Storage:
    """A variable's value. `host` never moves, so compiled code can keep its address.

    `remotes` holds the device copies that are up to date, by device. If `host` is not, `newest`
    is one of them.
    """

    def __init__(self, value: np.ndarray) -> None:
        self.host = aligned_bytes(value.nbytes).view(value.dtype).reshape(value.shape)
        self.host[...] = value
        self.remotes: dict[object, Remote] = {}
        self.newest: Remote | None = None

    def on_host(self) -> np.ndarray:
        """`host`, brought up to date."""
        if (newest := self.newest) is not None:
            newest.read_into(self.host)
            self.newest = None
        return self.host

    def changed_on_host(self) -> None:
        self.remotes.clear()
        self.newest = None

    def on_device(self, device: object, upload: Callable[[np.ndarray], _R]) -> _R:
        """The copy on `device`, which `upload` makes unless there is one that is up to date."""
        if device not in self.remotes:
            Claim.devices_in_use = True
            # Readers may race to here. They all use the copy of whichever comes first.
            self.remotes.setdefault(device, upload(self.on_host()))
        return cast(_R, self.remotes[device])

    def changed_on_device(self, device: object) -> None:
        self.newest = self.remotes[device]
        if len(self.remotes) > 1:
            self.remotes = {device: self.newest}


class Claim:
    """The right to read some variables and write others. Conflicting claims take turns.

    This is what makes a call's updates commit together, as any other thread sees them.
    """

    __slots__ = ("touched", "written")
    _mutex = threading.Lock()
    _released = threading.Condition(_mutex)
    _queue: list[Claim]
    _waiting = 0
    devices_in_use = False
    are_needed = ctypes.c_int64(0)
    """While this is 0 nobody has a claim, and all variables are on the host. So code that holds
    the GIL throughout needs none."""

    def __init__(self, touched: frozenset[Storage], written: frozenset[Storage]) -> None:
        self.touched, self.written = touched, written

    @classmethod
    def reset(cls) -> None:
        """A forked child has none of the threads that held claims."""
        cls._mutex = threading.Lock()
        cls._released = threading.Condition(cls._mutex)
        cls._queue, cls._waiting, cls.are_needed.value = [], 0, cls.devices_in_use

    def _is_blocked(self) -> bool:
        ahead = self._queue[: self._queue.index(self)]
        return any(other.written & self.touched or other.touched & self.written for other in ahead)

    def __enter__(self) -> None:
        try:
            with Claim._mutex:
                self._queue.append(self)
                self.are_needed.value = 1
                while len(self._queue) > 1 and self._is_blocked():
                    Claim._waiting += 1
                    try:
                        Claim._released.wait()
                    finally:
                        Claim._waiting -= 1
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        with Claim._mutex:
            if self in self._queue:
                self._queue.remove(self)
            self.are_needed.value = bool(self._queue) or Claim.devices_in_use
            if Claim._waiting:
                Claim._released.notify_all()


Claim.reset()
os.register_at_fork(after_in_child=Claim.reset)

"""Where the value of a variable lives."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from gorg.backends import claims, signals
from gorg.errors import AllocationError

ALIGNMENT = 64


def cannot_allocate(count: int) -> AllocationError:
    return AllocationError(f"cannot allocate {count:,} bytes for this call")


def aligned_bytes(count: int) -> np.ndarray:
    """Uninitialised memory that starts on a cache line."""
    try:
        block = np.empty(count + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise cannot_allocate(count) from None
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + count]


def aligned_like(array: np.ndarray) -> np.ndarray:
    return aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)


class Remote(Protocol):
    """A device, which keeps copies of variables in memory of its own."""

    def upload(self, array: np.ndarray) -> Any: ...

    def download(self, memory: Any, array: np.ndarray) -> None: ...


class Storage:
    """A variable's value. `host` never moves, so compiled code can keep its address.

    `remotes` holds the device copies that are up to date, by device. If `host` is not, `newest`
    reads one of them into an array. Its methods are for the holder of a claim.
    """

    def __init__(self, value: np.ndarray) -> None:
        self.host = aligned_like(value)
        self.host[...] = value
        self.remotes: dict[Remote, Any] = {}
        self.newest: Callable[[np.ndarray], None] | None = None

    def on_host(self) -> np.ndarray:
        """`host`, brought up to date."""
        if self.newest is not None:
            with signals.Gate():
                newest = self.newest  # A handler may have read it as the gate closed.
                if newest is not None:
                    newest(self.host)
                    self.newest = None
        return self.host

    def changed_on_host(self) -> None:
        self.newest = None
        self.remotes.clear()

    def assignment(self, value: np.ndarray) -> list[Callable[[], object]]:
        """The steps that give it this value, for `Claim.finish`."""
        return [
            functools.partial(operator.setitem, self.host, ..., value),
            functools.partial(setattr, self, "newest", None),
            self.remotes.clear,
        ]

    def on_device(self, device: Remote) -> Any:
        """The copy on `device`, which is made unless there is one that is up to date."""
        if device not in self.remotes:
            claims.require_always()
            # Readers may race to here. They all use the copy of whichever comes first.
            self.remotes.setdefault(device, device.upload(self.on_host()))
        return self.remotes[device]

    def changed_on_device(self, device: Remote, memory: Any) -> None:
        self.newest = functools.partial(device.download, memory)
        self.remotes.clear()
        self.remotes[device] = memory


def read(storages: Sequence[Storage]) -> list[np.ndarray]:
    """Copies of their values at one moment."""

    def work(claim: claims.Claim) -> list[np.ndarray]:
        copies = map(np.ndarray.copy, [storage.on_host() for storage in storages])
        return claim.finish(functools.partial(list, copies))

    return claims.Claim(frozenset(storages), frozenset()).run(work)


def write(values: Mapping[Storage, np.ndarray]) -> None:
    """Assign arrays that fit, as one update."""
    steps = [step for storage, value in values.items() for step in storage.assignment(value)]
    if steps:
        storages = frozenset(values)
        claims.Claim(storages, storages).run(claims.Claim.finish, *steps)

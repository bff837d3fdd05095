"""What every library makes of a workload, and where it is to run."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

ALIGNMENT = 64


class Step(NamedTuple):
    run: Callable[[int], Any]
    """Runs the step with the given number, waits for it, and returns its result on the host."""
    parameters: Callable[[], dict[str, np.ndarray]] = dict
    """What a training step has learnt so far."""
    executable: Callable[[], Any] | None = None
    """Gives the `gorg.Executable` that `run` calls. A peer has none."""
    arguments: tuple[np.ndarray, ...] = ()
    """A sample of that executable's arguments."""


class Target(NamedTuple):
    """gorg's backend and, for OpenCL, the name of the device. The rest varies a training step."""

    backend: str = "llvm"
    device_name: str | None = None
    batch_size: int | None = None
    """Cuts each batch down to this many samples."""
    fixed_batch: bool = False
    """Puts the batch's size in gorg's types, in place of a symbol."""
    is_jitted: bool = False
    """Makes it a Python function under `gorg.jit`, with guards, in place of a compiled graph."""

    def gorg_options(self) -> dict[str, Any]:
        """For `gorg.compile` and `gorg.jit`."""
        import gorg

        if self.device_name is None:
            return {"backend": self.backend}
        device = next(device for device in gorg.devices() if self.device_name in str(device))
        return {"backend": self.backend, "device": device}


def aligned(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line. JAX would copy any other argument at every call."""
    space = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    start = -space.ctypes.data % ALIGNMENT
    copy = space[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy

"""What is timed. Each module here is a workload, found by its file name. It defines:

- a docstring, whose first line heads its results;
- `STEPS`, the number of steps timed in a round;
- `LIBRARIES`, from a library's distribution name to a function that takes a `Target` and returns
  a `Step`. It imports the library itself, so that a process loads only the one that it times.

Every library starts from the same state and sees the same data, so their steps' results agree.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import ArrayLike

Step: TypeAlias = Callable[[int], ArrayLike]
"""Runs the step with the given number, waits for it, and returns its result on the host."""


class Target(NamedTuple):
    """Where a workload runs: gorg's backend and, for OpenCL, the name of the device."""

    backend: str
    device_name: str | None = None

    def gorg_device(self) -> Any:
        """The `device` to pass to `gorg.compile`."""
        import gorg

        if self.device_name is None:
            return None
        return next(device for device in gorg.devices() if self.device_name in str(device))

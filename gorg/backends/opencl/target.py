"""What the schedules need to know of a device."""

from __future__ import annotations

import functools

import attrs

from gorg.backends import effort
from gorg.backends.opencl import chunks
from gorg.ir.expr import Buffer
from gorg.ir.kernels import byte_count
from gorg.ir.passes.split_kernels import GpuTuning
from gorg.ir.scope import Tuning

# A compute unit of a large GPU holds 2,048 work-items.
_GROUPS_PER_UNIT = 8


@attrs.frozen
class Target:
    """The defaults describe a small GPU."""

    group_size: int = 256
    """The most work-items to put in a work-group: a power of two."""
    local_bytes: int = 32768
    argument_bytes: int = 1024
    compute_units: int = 16
    has_f64: bool = True
    has_fma: bool = True
    is_cpu: bool = False
    """A CPU runs a group's work-items one after another, so it wants few, with more work each."""
    checks_memory: bool = False
    """Whether it reports overruns, which it can only see if each tensor has an exact buffer."""

    @property
    def scratch_bytes(self) -> int:
        """A row kernel's share of local memory for its rows. More would leave a GPU few groups."""
        return min(self.local_bytes // 2, 16384)

    @property
    def budget(self) -> int:
        """The `effort.cost` to queue in one piece: on PoCL, at most about half a second.

        A GPU's compute unit is taken to be worth 32 of its cores.
        """
        return effort.LONG // 8 * self.compute_units * (1 if self.is_cpu else 32)

    def fits_scratch(self, row: Buffer) -> bool:
        count = byte_count(row)
        return isinstance(count, int) and count <= self.scratch_bytes // 2

    @property
    def tuning(self) -> Tuning:
        tuning = Tuning(self.fits_scratch, 64, chunk=16384, share_slots=not self.checks_memory)
        if self.is_cpu:
            return tuning
        length = functools.partial(chunks.length, wanted=self.compute_units * _GROUPS_PER_UNIT)
        return GpuTuning(**attrs.asdict(tuning, recurse=False), chunk_length=length)


def power_of_two_below(limit: int) -> int:
    """The greatest that does not exceed `limit`, and at least 1."""
    return 1 << max(limit.bit_length() - 1, 0)

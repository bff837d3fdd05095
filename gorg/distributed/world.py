"""Talking to the other ranks, in such a way that a mistake or a failure never leaves one waiting.

Each exchange starts with all ranks saying what they are about to do, and a rank's last act is to
say that it has ended. So ranks that are out of step raise, and what nobody catches ends the job,
by `gorg/support/mpi_job.py`.
"""

from __future__ import annotations

import numpy as np

from gorg.errors import DeviceError
from gorg.support import mpi_job
from gorg.types import dtypes

try:
    from mpi4py import MPI
except (ImportError, RuntimeError) as error:  # The latter is for want of an MPI library.
    raise ImportError(
        'gorg.distributed needs mpi4py and an MPI library: run pip install ".[distributed]" in a'
        " clone of gorg, and on a machine that has no MPI, pip install mpich"
    ) from error

_ENDED = "the end of its program"


class World:
    def __init__(self) -> None:
        self._ranks = MPI.COMM_WORLD.Dup()  # So that the user's own messages cannot mix in.
        self._last: list[str] = []
        if self._ranks.Get_size() > 1:
            mpi_job.leave_by(self._leave)
            # `MPI.Finalize()` waits for the other ranks, but first deletes this attribute.
            key = MPI.Comm.Create_keyval(delete_fn=lambda *_: self._leave())
            MPI.COMM_SELF.Set_attr(key, None)

    def sum(self, array: np.ndarray, what: str) -> np.ndarray:
        self._agree(what)
        # MPI has no 16-bit floats. Open MPI's vector code saturates sums of small integers, and
        # gorg's sums wrap.
        wide = np.float32 if array.dtype in dtypes.FLOAT else np.int32
        total = np.array(array, wide if array.dtype.itemsize < 4 else None, order="C")
        self._ranks.Allreduce(MPI.IN_PLACE, total, MPI.SUM)
        return total.astype(array.dtype, copy=False)

    def from_first(self, array: np.ndarray, what: str) -> np.ndarray:
        """Rank 0's array."""
        self._agree(what)
        first = np.array(array, order="C")
        self._ranks.Bcast(first.reshape(-1).view(np.uint8), 0)
        return first

    def _meet(self, what: str) -> list[str]:
        """What each rank is at. Once one has ended, there is nobody to ask again."""
        if _ENDED not in self._last:
            self._last = self._ranks.allgather(what)
        return self._last

    def _agree(self, what: str) -> None:
        places = self._meet(what)
        if len(set(places)) > 1:
            lines = (f"  rank {places.index(x)} is at {x}" for x in dict.fromkeys(places))
            raise DeviceError("\n".join(["the ranks are out of step:", *lines]))

    def _leave(self) -> None:
        if not MPI.Is_finalized():
            self._meet(_ENDED)


WORLD = World()

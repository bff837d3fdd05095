"""Talking to the other ranks, in such a way that a mistake or a failure never leaves one waiting.

Each exchange starts with all ranks saying what they are about to do, and a rank's last act is to
say that it has ended. So ranks that are out of step raise, and what nobody catches ends the job.
"""

from __future__ import annotations

import atexit
import contextlib
import io
import sys
import time
from typing import Any

import numpy as np

from gorg.errors import DeviceError

try:
    from mpi4py import MPI
except (ImportError, RuntimeError) as error:  # The latter is for want of an MPI library.
    raise ImportError(
        "gorg.distributed needs mpi4py and an MPI library: pip install mpi4py, and on a machine"
        " that has no MPI, pip install mpich"
    ) from error

_ENDED = "the end of its program"
# At an abort, mpiexec drops whatever output it has not yet passed on.
_FORWARDING_SECONDS = 1


class World:
    def __init__(self) -> None:
        self._ranks = MPI.COMM_WORLD.Dup()  # So that the user's own messages cannot mix in.
        self._last: list[str] = []
        self._rank = self._ranks.Get_rank()
        if self._ranks.Get_size() > 1:
            self._report, sys.excepthook = sys.excepthook, self._abort
            atexit.register(self._leave)
            # `MPI.Finalize()` waits for the other ranks, but first deletes this attribute.
            key = MPI.Comm.Create_keyval(delete_fn=lambda *_: self._leave())
            MPI.COMM_SELF.Set_attr(key, None)

    def sum(self, array: np.ndarray, what: str) -> np.ndarray:
        self._agree(what)
        total = np.array(array, order="C")
        self._ranks.Allreduce(MPI.IN_PLACE, total, MPI.SUM)
        return total

    def from_first(self, array: np.ndarray, what: str) -> np.ndarray:
        """Rank 0's array."""
        self._agree(what)
        first = np.array(array, order="C")
        self._ranks.Bcast(first, 0)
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

    def _abort(self, *failure: Any) -> None:
        try:
            # In one piece, since other ranks may be writing theirs.
            with contextlib.redirect_stderr(io.StringIO()) as report:
                self._report(*failure)
            print(
                f"rank {self._rank} failed:\n{report.getvalue()}",
                end="",
                file=sys.stderr,
                flush=True,
            )
            sys.stdout.flush()
            time.sleep(_FORWARDING_SECONDS)
        finally:
            if not MPI.Is_finalized():
                MPI.COMM_WORLD.Abort(1)


WORLD = World()

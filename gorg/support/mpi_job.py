"""Ending an MPI job when one of its ranks fails, where the others would wait for it for ever.

A rank can fail before it gets to `gorg.distributed`, so this is set up by `import gorg`. It never
starts MPI, and it changes nothing in a process that is not a rank.
"""

from __future__ import annotations

import atexit
import contextlib
import importlib.util
import io
import os
import stat
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn

from gorg.support import frames

# Where launchers put the rank: MPICH's, Intel's and Slurm's PMI, then Open MPI's and Slurm's PMIx.
_RANK_VARIABLES = ("PMI_RANK", "PMIX_RANK")
# A rank's children inherit those variables. This one tells them that they are not the rank.
_OWNER_VARIABLE = "_GORG_MPI_RANK_PID"
# At an abort, mpiexec drops whatever output it has not yet passed on.
_FORWARDING_SECONDS = 1


def _running_mpi() -> Any:
    """mpi4py's module, if MPI has started and has not ended."""
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else None


def _hydra_socket() -> int | None:
    """A rank's line to MPICH's launcher, which alone ignores a rank that ends before MPI starts."""
    if "MPI_LOCALNRANKS" not in os.environ or os.environ.get("PMI_SIZE") == "1":
        return None
    with contextlib.suppress(KeyError, ValueError, OSError):
        number = int(os.environ["PMI_FD"])
        # What Python has opened under that number since is not inheritable.
        if stat.S_ISSOCK(os.fstat(number).st_mode) and os.get_inheritable(number):
            return number
    return None


class _Rank:
    def __init__(self, name: str) -> None:
        self._name = name
        self._pid = os.getpid()
        self.exit_status = 0
        self.leave: Callable[[], None] | None = None
        self._report = sys.excepthook
        sys.excepthook = self._on_exception
        atexit.register(self.on_exit)

    def _on_exception(self, *failure: Any) -> None:
        if os.getpid() != self._pid or hasattr(sys, "ps1"):  # A fork, or a prompt, which goes on.
            self._report(*failure)
            return
        try:
            # In one piece, since other ranks may be writing theirs.
            with contextlib.redirect_stderr(io.StringIO()) as report:
                self._report(*failure)
            sys.stderr.write(f"rank {self._name} failed:\n{report.getvalue()}")
        finally:
            self._abort(1)

    def on_exit(self) -> None:
        if os.getpid() != self._pid:
            return
        if _has_raised():  # And the program has put a hook of its own in place of ours.
            self._abort(1)
        elif self.leave is not None:
            self.leave()
        elif self.exit_status:
            self._abort(self.exit_status)

    def _abort(self, status: int) -> None:
        mpi = _running_mpi()
        socket = _hydra_socket()
        if mpi is not None:
            if mpi.COMM_WORLD.Get_size() > 1:
                _let_output_through()
                mpi.COMM_WORLD.Abort(status)
        elif socket is not None and _may_yet_start_mpi():
            # Starting MPI in order to abort would wait for ranks that may never start it.
            _let_output_through()
            os.write(socket, f"cmd=abort exitcode={status}\n".encode())
            os._exit(status)


def _may_yet_start_mpi() -> bool:
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi:
        return not mpi.Is_initialized()
    return importlib.util.find_spec("mpi4py") is not None


def _has_raised() -> bool:
    """Whether an exception ended the program. pytest also sets this, for those that it catches."""
    traceback = getattr(sys, "last_traceback", None)
    return traceback is not None and frames.was_uncaught(traceback) and not hasattr(sys, "ps1")


def _let_output_through() -> None:
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(AttributeError, OSError, ValueError):  # It is missing or closed.
            stream.flush()
    time.sleep(_FORWARDING_SECONDS)


class _Exit(SystemExit):
    """Python tells no hook the exit status, but reads it from here when nothing has caught this."""

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if name == "code" and frames.is_called_by_python() and _rank is not None:
            _rank.exit_status = value % 256 if isinstance(value, int) else int(value is not None)
        return value


def _exit(status: Any = None, /) -> NoReturn:
    raise _Exit() if status is None else _Exit(status)


_rank: _Rank | None = None


def _watch() -> _Rank:
    global _rank
    if _rank is None:
        mpi = _running_mpi()
        _rank = _Rank(str(mpi.COMM_WORLD.Get_rank()) if mpi else _launched_as() or "")
    return _rank


def _launched_as() -> str | None:
    return next((os.environ[name] for name in _RANK_VARIABLES if name in os.environ), None)


def watch_if_launched() -> None:
    """From now on, if this process is a rank, its failure aborts the job."""
    mpi = _running_mpi()
    if mpi:
        if mpi.COMM_WORLD.Get_size() == 1:
            return
    elif _launched_as() is None or os.environ.get(_OWNER_VARIABLE) not in (None, str(os.getpid())):
        return
    os.environ[_OWNER_VARIABLE] = str(os.getpid())
    _watch()
    sys.exit = _exit


def leave_by(leave: Callable[[], None]) -> None:
    """The other ranks can now be told of an exit, so it calls `leave` and need not abort them."""
    rank = _watch()
    rank.leave = leave
    # Again, so as to come before the program's own exit handlers, which may wait for the others.
    atexit.unregister(rank.on_exit)
    atexit.register(rank.on_exit)

"""The errors that gorg raises, and the place in the user's program that they point to."""

from __future__ import annotations

import itertools
import os
import sys
from types import CodeType, FrameType

import attrs

_PACKAGE = os.path.dirname(__file__) + os.sep


class GorgError(Exception):
    """The base of every error that gorg raises."""


class TypeCheckError(GorgError, TypeError):
    """Inference found a mismatch, or a call's arguments do not have the inferred types."""


class BoundsError(GorgError, IndexError):
    """An index is outside its axis."""


class NumericsError(GorgError):
    """A watched value is NaN or infinite."""


class DeviceError(GorgError):
    """A device is missing, or cannot do what was asked of it."""


class FormatError(GorgError):
    """A file is damaged, foreign or too new."""


class BroadcastWarning(UserWarning):
    """Two operands stretch each other, which is seldom meant."""


class BadValueError(GorgError, ValueError):
    """An argument has the right type and a value that makes no sense."""


class StaticBoundsError(TypeCheckError, BoundsError):
    """The types alone show that an index is outside its axis."""


class NoDerivativeError(TypeCheckError):
    """An op cannot be differentiated in this mode, though perhaps in the other."""


class AllocationError(GorgError, MemoryError):
    """A call needs more memory than there is."""


def entry_frame() -> FrameType:
    """The frame of the gorg function that the user's code called most recently."""
    frame = sys._getframe(1)
    while (caller := frame.f_back) is not None and caller.f_code.co_filename.startswith(_PACKAGE):
        frame = caller
    return frame


@attrs.frozen(eq=False)
class Origin:
    """The call into gorg that made something.

    Every node has one, so it holds only what is free to collect, and finds its line on demand.
    """

    code: CodeType
    offset: int
    entry: str
    """The gorg function that the user called, which is what an error should name."""

    @staticmethod
    def here() -> Origin:
        entry = entry_frame()
        caller = entry.f_back or entry
        return Origin(caller.f_code, caller.f_lasti, entry.f_code.co_name)

    @property
    def name(self) -> str:
        """The entry as a word, so `__call__` is "call"."""
        return self.entry.strip("_<>")

    def is_at(self, other: Origin) -> bool:
        """Whether both are one place in the program, though perhaps on two turns of a loop."""
        return self.code is other.code and self.offset == other.offset

    @property
    def span(self) -> tuple[int | None, int | None, int | None, int | None]:
        """The first line, last line, first column and last column of the calling expression."""
        return next(itertools.islice(self.code.co_positions(), self.offset // 2, None))

    def __str__(self) -> str:
        return f"{os.path.basename(self.code.co_filename)}:{self.span[0]}"

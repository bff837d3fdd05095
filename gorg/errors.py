"""The errors that gorg raises. Their messages are put together in `gorg.diagnostics`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gorg.support.origins import Origin

# The fields that hold code and nodes, which no other process could read.
_LOCAL_FIELDS = ("origin", "mismatch", "operands", "given")


class GorgError(Exception):
    """The base of every error that gorg raises."""

    # The message is for people. Code that handles an error reads these.
    problem: str = ""
    """What is wrong, with no place, operands or advice."""
    advice: Sequence[str] = ()
    origin: Origin | None = None
    """The call that is at fault."""
    mismatch: Exception | None = None
    """The solver's `Mismatch`, if the cause is a failed unification."""
    operands: Mapping[str, Any] | None = None
    """The nodes that the message lists, by their names in the user's code."""
    given: object = None
    """What was given where a Python value, such as an axis or a truth, was needed. Or the
    dtype of what should have been integers."""
    has_written: bool = False
    """Whether the call that raised it may have changed an array argument by then."""

    def __init__(
        self,
        *args: object,
        advice: Sequence[str] = (),
        origin: Origin | None = None,
        mismatch: Exception | None = None,
        given: object = None,
    ) -> None:
        super().__init__(*args)
        self.problem = str(args[0]) if args else ""
        self.advice = advice
        self.origin = origin
        self.mismatch = mismatch
        self.given = given

    def add_line(self, line: str) -> None:
        """Add to the message what only a caller further out knows."""
        self.args = (f"{self}\n  {line}",)

    def __str__(self) -> str:
        """A name or a path in it may have surrogates, on which `print` or a log would fail."""
        return super().__str__().encode(errors="backslashreplace").decode()

    def __reduce__(self) -> tuple[Any, ...]:
        state = {name: value for name, value in vars(self).items() if name not in _LOCAL_FIELDS}
        return type(self), self.args, state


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


class OverlapError(BadValueError):
    """An argument that a call changes shares memory with another."""


class LinAlgError(GorgError, np.linalg.LinAlgError):
    """A matrix is singular, or is not positive definite."""


class ZeroDivisorError(GorgError, ZeroDivisionError):
    """A divisor is 0, in one of the few places where NumPy raises for that."""


class RangeError(GorgError, OverflowError):
    """A Python number does not fit the dtype that it meets, or the 64 bits that it is given."""


class StaticRangeError(TypeCheckError, RangeError):
    """A number that is written in the code does not fit the dtype that it meets."""


class StaticBoundsError(TypeCheckError, BoundsError):
    """The types alone show that an index is outside its axis."""


class SizeError(TypeCheckError, ValueError):
    """A condition on sizes fails while a call runs: it has a size from data, or is in a branch."""


class NotSquareError(TypeCheckError, LinAlgError):
    """The types alone show that a function of `np.linalg` was given the wrong shape."""


class OpenRankError(TypeCheckError):
    """The rank of `given` is needed, and is not known."""


class AliasError(TypeCheckError):
    """An array is changed, and only the data could tell which names hold it."""


class NoDerivativeError(TypeCheckError):
    """An op cannot be differentiated in this mode, though perhaps in the other."""


class AllocationError(GorgError, MemoryError):
    """A call needs more memory than there is."""


DATA_ERRORS: dict[str, type[GorgError]] = {
    error.__name__: error
    for error in (BadValueError, BoundsError, LinAlgError, RangeError, ZeroDivisorError)
}
"""What a condition on the data may raise, by the names that saved graphs know them by."""

"""The errors that gorg raises, and the place in the user's program that they point to."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import sys
import warnings
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, TypeAlias

import attrs
import numpy as np

from gorg.text import printable

_PACKAGE = os.path.dirname(__file__) + os.sep
# Their Python code is no more the user's than gorg's is.
LIBRARIES = ("numpy.", "pandas.", "scipy.")
# So what gorg makes as it is imported has the line of the import.
_PASSED = (*LIBRARIES, "importlib.")
_PROTOCOLS = ("__array_ufunc__", "__array_function__")
# The parts of the package whose public functions are ops to a user.
_OPS = tuple(_PACKAGE + part for part in ("ops", "nn", "optim", "linalg", "random"))

Span: TypeAlias = tuple[int | None, int | None, int | None, int | None]


class GorgError(Exception):
    """The base of every error that gorg raises."""

    def __str__(self) -> str:
        """A name or a path in it may have surrogates, on which `print` or a log would fail."""
        return super().__str__().encode(errors="backslashreplace").decode()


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


class LinAlgError(GorgError, np.linalg.LinAlgError):
    """A matrix is singular, or is not positive definite."""


class ZeroDivisorError(GorgError, ZeroDivisionError):
    """A divisor is 0, in one of the few places where NumPy raises for that."""


class StaticBoundsError(TypeCheckError, BoundsError):
    """The types alone show that an index is outside its axis."""


class NotSquareError(TypeCheckError, LinAlgError):
    """The types alone show that a function of `np.linalg` was given no square matrix."""


class NoDerivativeError(TypeCheckError):
    """An op cannot be differentiated in this mode, though perhaps in the other."""


class LeftOutError(TypeCheckError, AttributeError):
    """The array API standard has this name, and gorg cannot."""


class AllocationError(GorgError, MemoryError):
    """A call needs more memory than there is."""


DATA_ERRORS: dict[str, type[GorgError]] = {
    error.__name__: error for error in (BadValueError, LinAlgError, ZeroDivisorError)
}
"""What a condition on the data may raise, by the names that saved graphs know them by."""


def entry_frame() -> FrameType:
    """The frame of the gorg function that the user's code called most recently."""
    frame = sys._getframe(1)
    while (caller := frame.f_back) is not None and caller.f_code.co_filename.startswith(_PACKAGE):
        frame = caller
    return frame


class _Parts(dict[str, str]):
    """For each file, "ops", "gorg", or "" if it is the user's. Every new node looks up several."""

    def __missing__(self, file: str) -> str:
        self[file] = "ops" if file.startswith(_OPS) else "gorg" * file.startswith(_PACKAGE)
        return self[file]


_PARTS = _Parts()


def user_frame(entry: FrameType) -> FrameType:
    """The caller of `entry`, or if one of `LIBRARIES` made that call, the code that called it."""
    frame = entry
    while (caller := frame.f_back) is not None:
        frame, module = caller, str(caller.f_globals.get("__name__"))
        if not module.startswith(_PASSED) and not frame.f_code.co_filename.startswith(_PACKAGE):
            break
    return frame


def is_users(frame: FrameType) -> bool:
    module = f"{frame.f_globals.get('__name__')}."
    return not module.startswith(_PASSED) and not frame.f_code.co_filename.startswith(_PACKAGE)


def warn(message: str) -> None:
    """A warning at the user's line."""
    frame, level = sys._getframe(), 1
    while not is_users(frame) and frame.f_back:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def dispatched_at(entry: FrameType) -> Any:
    """If NumPy's dispatch entered gorg here, the `calls.Dispatched` that it handed over."""
    return entry.f_locals.get("dispatched") if entry.f_code.co_name in _PROTOCOLS else None


@attrs.frozen(eq=False)
class Origin:
    """The call into gorg that made something.

    Every node has one, so it holds only what is free to collect, and finds its line on demand.
    """

    code: CodeType
    offset: int
    entry: str
    """The function that the user called, which is what an error should name."""
    op: str = ""
    """The innermost built-in layer in progress, or else the outermost function that is an op."""
    forward: Origin | None = None
    """For a part of a derivative, the origin of what is differentiated."""

    @staticmethod
    def here() -> Origin:
        entry, op, is_in_module = sys._getframe(), "", False
        while (caller := entry.f_back) and (part := _PARTS[(code := caller.f_code).co_filename]):
            entry = caller
            if is_in_module:
                continue
            if part == "ops" and code.co_name == "forward":
                op, is_in_module = entry.f_locals["self"]._name_as_op() or op, True
            elif part == "ops" and code.co_name[0] not in "_<":
                op = code.co_name
            elif code.co_name in _PROTOCOLS and (dispatched := dispatched_at(entry)):
                op = dispatched.name
        caller, dispatched = user_frame(entry), dispatched_at(entry)
        name = dispatched.name if dispatched else entry.f_code.co_name
        return Origin(caller.f_code, caller.f_lasti, name, op, _forward.get())

    @property
    def name(self) -> str:
        """The entry as a word, or for the call of an object, the op that it stands for."""
        return self.op if self.op and self.entry == "__call__" else self.entry.strip("_<>")

    @property
    def root(self) -> Origin:
        """Itself, or for a part of a derivative of any order, the call that is differentiated."""
        origin = self
        while origin.forward is not None:
            origin = origin.forward
        return origin

    @property
    def title(self) -> str:
        """The op as its user knows it, such as "sqrt" or "gradient of sqrt"."""
        root = self.root
        return f"{'gradient of ' if self.forward else ''}{root.op or root.name}"

    def is_at(self, other: Origin) -> bool:
        """Whether both are one place in the program, though perhaps on two turns of a loop."""
        return self.code is other.code and self.offset == other.offset

    @property
    def span(self) -> Span:
        """The first line, last line, first column and last column of the calling expression."""
        return _positions(self.code, id(self.code))[self.offset // 2]

    def __str__(self) -> str:
        return f"{printable(os.path.basename(self.code.co_filename))}:{self.span[0]}"


_forward: contextvars.ContextVar[Origin | None] = contextvars.ContextVar("forward", default=None)


@contextlib.contextmanager
def differentiating(origin: Origin) -> Iterator[None]:
    """What is made in the block is part of the derivative of the call at `origin`."""
    token = _forward.set(origin)
    try:
        yield
    finally:
        _forward.reset(token)


@functools.lru_cache(maxsize=64)
def _positions(code: CodeType, identity: int) -> list[Span]:
    """Code objects can be equal and yet lie on different lines."""
    return list(code.co_positions())

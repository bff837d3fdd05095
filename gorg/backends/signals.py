"""Keeping Python's signal handlers out of code that must not stop half-way.

A handler can run, and raise, between any two calls of the main thread. A signal mask would not
prevent that: another thread takes the signal, and the main one still runs the handler. So each
handler is wrapped for the while.
"""

from __future__ import annotations

# The public module wraps each answer in an enum, which makes a survey twenty times as slow.
import _signal  # type: ignore[import-not-found]
import contextlib
import contextvars
import ctypes
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, Self, TypeAlias, TypeVar

_T = TypeVar("_T")
_Handler: TypeAlias = Callable[[int, FrameType | None], Any]

_NUMBERS = sorted(_signal.valid_signals())
_sigaction = ctypes.PyDLL(None).sigaction
_Action = ctypes.c_uint64 * 32  # More than any system's `struct sigaction`.


def _set_handler(number: int, handler: _Handler) -> None:
    """Only in Python. The system's own handler and flags stay, such as `faulthandler`'s."""
    action = _Action()
    _sigaction(number, None, action)
    try:
        _signal.signal(number, handler)
    finally:
        _sigaction(number, action, None)


class Gate:
    """Within `with Gate():`, signals wait for the end of the block, or for `opened`.

    An exception can skip the clean-up only while the gate is open. So a wrapper that is left
    behind passes every signal on.
    """

    def __init__(self) -> None:
        self._is_closed = False
        self._handlers: dict[int, _Handler] = {}
        self._pending: dict[int, FrameType | None] = {}
        self._context: contextvars.Context | None = None
        self._raised: BaseException | None = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            found = zip(_NUMBERS, map(_signal.getsignal, _NUMBERS), strict=True)
            self._handlers = {number: handler for number, handler in found if callable(handler)}
        try:
            for number in self._handlers:
                _set_handler(number, self._receive)
        except BaseException:
            self.__exit__()
            raise
        self._is_closed = True
        return self

    def __exit__(self, *_: object) -> None:
        try:
            for number, handler in self._handlers.items():
                if _signal.getsignal(number) == self._receive:  # Or else it was set meanwhile.
                    _set_handler(number, handler)
        finally:
            self._is_closed = False
            self._deliver()

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Runs the handlers that have waited, and others as their signals come."""
        self._is_closed = False
        self._deliver()
        yield
        self._is_closed = True

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if self._is_closed:
            self._pending[number] = frame
        elif self._context is None:
            self._handlers[number](number, frame)
        else:
            try:
                self._context.copy().run(self._handlers[number], number, frame)
            except BaseException as error:
                self._raised = error
                raise

    def _deliver(self) -> None:
        if self._pending:
            number = next(iter(self._pending))
            frame = self._pending.pop(number)
            try:
                self._handlers[number](number, frame)
            finally:
                self._deliver()


def isolated(work: Callable[[], _T]) -> _T:
    """Handlers run during `work`, and are no part of it. They do not see its context variables.
    Their exception cannot leave those set, and is raised even if `work` catches it."""
    with Gate() as gate:
        gate._context = contextvars.copy_context()
        try:
            with gate.opened():
                result = gate._context.copy().run(work)
        finally:
            raised = gate._raised
            gate._context = None
            gate._raised = None
    if raised is not None:
        raise raised
    return result

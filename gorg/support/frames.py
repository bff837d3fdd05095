"""Python's stack: where the user's code called gorg, and with what. No other module reads a frame.

Public functions are plain functions, with no wrapper to record their calls. Each node pays for one
short walk, in `call_site`. All the rest is read only once there is something to report.
"""

from __future__ import annotations

import ast
import builtins
import inspect
import itertools
import os
import sys
import warnings
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, Mapping
from types import CellType, CodeType, FrameType, FunctionType, TracebackType
from typing import Any, Literal

import attrs

from gorg.support import behalf

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# The parts of the package whose public functions are ops to a user.
_OPS = tuple(_PACKAGE + part for part in ("ops", "nn", "optim", "fft", "linalg", "random"))
# The parts that call a user's function in order to trace it.
_TRACERS = tuple(_PACKAGE + part for part in ("compiler", "frontend"))
_HOOKS = _PACKAGE + os.path.join("frontend", "python", "")
# Their Python code is no more the user's than gorg's is.
LIBRARIES = ("numpy.", "pandas.", "scipy.")
# With importlib among these, what gorg makes as it is imported has the line of the import.
_NOT_THE_USERS = (*LIBRARIES, "contextlib.", "importlib.", f"{behalf.__name__}.")
# Hooks call through this, and what they call is then the entry, as if the user had called it.
_BEHALF = behalf.call.__code__
_QUESTIONS = ("isscalar",)
# The methods through which NumPy enters gorg. Each keeps NumPy's call in a local, `dispatched`.
_PROTOCOLS = ("__array_ufunc__", "__array_function__")


class _Parts(dict[str, Literal["ops", "gorg"] | None]):
    """The part of the package that each file is in, if any. Every new node looks up several."""

    def __missing__(self, file: str) -> Literal["ops", "gorg"] | None:
        self[file] = (
            "ops" if file.startswith(_OPS) else "gorg" if file.startswith(_PACKAGE) else None
        )
        return self[file]


_PARTS = _Parts({_BEHALF.co_filename: None})


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_users(frame: FrameType) -> bool:
    if _PARTS[frame.f_code.co_filename]:
        return False
    return not f"{_module(frame)}.".startswith(_NOT_THE_USERS)


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def depth() -> int:
    """How many calls of Python functions are under way on this thread."""
    return sum(1 for _ in _outwards(sys._getframe()))


def _entry_frame() -> FrameType:
    """That of the gorg function which was most recently called from outside."""
    frame = sys._getframe(1)
    while frame.f_back is not None and _PARTS[frame.f_back.f_code.co_filename]:
        frame = frame.f_back
    return frame


def _user_frame(frame: FrameType) -> FrameType:
    """The nearest caller that is the user's, or else the outermost one."""
    while frame.f_back is not None:
        frame = frame.f_back
        if is_users(frame):
            break
    return frame


def _dispatched(frame: FrameType) -> Any:
    return frame.f_locals.get("dispatched") if frame.f_code.co_name in _PROTOCOLS else None


def _names(frame: FrameType) -> Mapping[str, Any]:
    return ChainMap(dict(frame.f_locals), frame.f_globals, vars(builtins))


def call_site() -> tuple[CodeType, int, str, str]:
    """The first four fields of an `Origin`: code, offset, entry and op."""
    entry = sys._getframe()
    op = ""
    is_in_layer = False
    while (caller := entry.f_back) is not None:
        code = caller.f_code
        part = _PARTS[code.co_filename]
        if part is None:
            break
        entry = caller
        if is_in_layer:
            continue
        if part == "ops" and code.co_name == "forward" and "self" in code.co_varnames:
            op = entry.f_locals["self"]._name_as_op() or op
            is_in_layer = True
        elif part == "ops" and code.co_name[0] not in "_<":
            op = code.co_name
        elif code.co_name in _PROTOCOLS and (dispatched := _dispatched(entry)):
            op = dispatched.name
    user = _user_frame(entry)
    dispatched = _dispatched(entry)
    name = dispatched.name if dispatched else entry.f_code.co_name
    if entry.f_code.co_filename.startswith(_HOOKS):  # The user knows no such function.
        name = f"_{name}"
    return user.f_code, user.f_lasti, name, op


class Entry:
    """The call of the gorg function that was most recently called from outside."""

    def __init__(self) -> None:
        self._frame = _entry_frame()
        self.code = self._frame.f_code
        self.module = _module(self._frame)

    @property
    def dispatched(self) -> Any:
        """If NumPy made the call, the `Dispatched` that describes the call of NumPy."""
        return _dispatched(self._frame)

    @property
    def is_direct(self) -> bool:
        """Whether no library stands between it and the user's line."""
        caller = self._frame.f_back
        return caller is _user_frame(self._frame) or getattr(caller, "f_code", None) is _BEHALF

    @property
    def callers_names(self) -> Mapping[str, Any]:
        """What each name means on the user's line."""
        return _names(_user_frame(self._frame))

    def arguments(self) -> dict[str, Any]:
        names, varargs, keywords, values = inspect.getargvalues(self._frame)
        listed = {name: values[name] for name in (*names, varargs) if name and name in values}
        return listed | dict(values.get(keywords or "", {}))

    def repeat(self, arguments: Mapping[str, Any]) -> Any:
        """Call the same function again, with something like its `arguments()`."""
        names, varargs, keywords, values = inspect.getargvalues(self._frame)
        closure = tuple(CellType(values[name]) for name in self.code.co_freevars)
        function = FunctionType(self.code, self._frame.f_globals, closure=closure)
        count = self.code.co_argcount
        positional = [arguments[name] for name in names[:count]]
        further = arguments[varargs] if varargs else ()
        by_name = [*names[count:], *values.get(keywords or "", ())]
        return function(*positional, *further, **{name: arguments[name] for name in by_name})


@attrs.frozen
class LibraryCall:
    module: str
    function: str
    instance: object
    """Its `self`, or None."""
    closure: list[object]


def library_call() -> LibraryCall | None:
    """The function of NumPy, SciPy or pandas that the user called, if it is written in Python."""
    entry = _entry_frame()
    user = _user_frame(entry)
    outermost = None
    for frame in _outwards(entry):
        if frame is user:
            break
        if _module(frame).startswith(LIBRARIES):
            outermost = frame
    if outermost is None:
        return None
    code = outermost.f_code
    values = outermost.f_locals
    closure: list[object] = [values.get(name) for name in code.co_freevars]
    return LibraryCall(_module(outermost), code.co_name, values.get("self"), closure)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """A warning at the user's line."""
    here = sys._getframe()
    level = 1 + list(_outwards(here)).index(_user_frame(here))
    warnings.warn(message, category, stacklevel=level)


def _asker(depth: int) -> FrameType:
    frame = sys._getframe(depth + 2)
    if _module(frame) == "abc" and frame.f_back:  # It asks on behalf of an `isinstance`.
        frame = frame.f_back
    return frame


def is_asked_from_outside(depth: int = 1) -> bool:
    """Whether the code that is so many calls out from the caller is not gorg's."""
    return not _PARTS[_asker(depth).f_code.co_filename]


def is_asked_by_user() -> bool:
    """Whether the caller's caller is the user's, or asks for the user what kind a value is."""
    frame = _asker(1)
    return is_users(frame) or frame.f_code is _BEHALF or frame.f_code.co_name in _QUESTIONS


def is_asked_by_a_program() -> bool:
    """Whether the caller's own caller is neither gorg nor the standard library, which it uses."""
    frame = sys._getframe(2)
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return frame.f_code is _BEHALF or (package != "gorg" and package not in sys.stdlib_module_names)


def is_called_by_python() -> bool:
    """Whether the interpreter itself called the caller, with no program left on the stack."""
    return sys._getframe(1).f_back is None


def is_in_method(names: Collection[str]) -> bool:
    frames = _outwards(sys._getframe(1))
    return any(frame.f_code.co_name in names and "self" in frame.f_locals for frame in frames)


def is_interruption() -> bool:
    """Whether the caller is a signal handler or a debugger, and so no part of the trace.

    Python hands each of those the frame that it interrupted.
    """
    for frame in _outwards(sys._getframe(1)):
        if frame.f_code.co_filename.startswith(_TRACERS):
            break
        names, varargs, _, values = inspect.getargvalues(frame)
        further = values.get(varargs or "")
        given = [*map(values.get, names), *(further if isinstance(further, tuple) else ())]
        if frame.f_back is not None and any(value is frame.f_back for value in given):
            return True
    return False


def _inwards(traceback: TracebackType | None) -> Iterator[TracebackType]:
    while traceback is not None:
        yield traceback
        traceback = traceback.tb_next


def was_caught_by_user(error: BaseException) -> bool:
    """A traceback starts at the frame that caught it."""
    return error.__traceback__ is not None and is_users(error.__traceback__.tb_frame)


def was_uncaught(traceback: TracebackType) -> bool:
    return traceback.tb_frame.f_back is None


def passed_through(error: BaseException, code: CodeType, offset: int) -> bool:
    steps = _inwards(error.__traceback__)
    return any(step.tb_frame.f_code is code and step.tb_lasti == offset for step in steps)


def line_of(error: BaseException | None = None) -> tuple[CodeType, int]:
    """The innermost of the user's lines that the error left, or else the one in progress."""
    steps = [
        step for step in _inwards(getattr(error, "__traceback__", None)) if is_users(step.tb_frame)
    ]
    if steps:
        return steps[-1].tb_frame.f_code, steps[-1].tb_lineno
    frame = _user_frame(sys._getframe())
    return frame.f_code, frame.f_lineno


def on_line(statement: str, code: CodeType, line: int) -> CodeType:
    """Code that tracebacks, warnings and logs take for that line of the user's."""
    tree = ast.increment_lineno(ast.parse(statement), line - 1)
    return compile(tree, code.co_filename, "exec").replace(co_name=code.co_name)


def users_module() -> str:
    return _module(_user_frame(sys._getframe()))


def keep_steps(error: BaseException, choose: Callable[[list[CodeType]], list[bool]]) -> None:
    """Shorten its traceback. The function says which of the frames stay, given their code."""
    steps = list(_inwards(error.__traceback__))
    chosen = itertools.compress(steps, choose([step.tb_frame.f_code for step in steps]))
    kept: TracebackType | None = None
    for step in reversed(list(chosen)):
        kept = TracebackType(kept, step.tb_frame, step.tb_lasti, step.tb_lineno)
    error.__traceback__ = kept


def raised_at(error: BaseException) -> tuple[CodeType, int, Mapping[str, Any]] | None:
    """The innermost of the user's lines that the error left, and what each name means there."""
    steps = [step for step in _inwards(error.__traceback__) if is_users(step.tb_frame)]
    if not steps:
        return None
    frame = steps[-1].tb_frame
    return frame.f_code, steps[-1].tb_lasti, _names(frame)

"""Traced code that would not do what it seems to, though no op is misused.

Some of it is refused on the spot. The rest is collected while a function is traced, and judged once
its graph is whole: only then is it known what was caught, and what was left out.
"""

from __future__ import annotations

import contextvars
import inspect
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import TYPE_CHECKING

import attrs

from gorg.errors import Origin, TypeCheckError, is_users, warn
from gorg.graph import source

if TYPE_CHECKING:
    from gorg.graph.node import Variable
    from gorg.graph.updates import Proposal

_TRACERS = "gorg.compiler."


@attrs.define
class Record:
    """What one trace did."""

    start: int
    """Variables with a lower serial number are from before the trace."""
    is_reused: bool
    """Whether its graph is called again and again, while its Python code is not."""
    is_checked: bool
    """Whether its proposals will be compared with what is committed."""
    refusals: list[TypeCheckError] = attrs.Factory(list)
    proposals: list[Proposal] = attrs.Factory(list)
    missing_mode: Origin | None = None
    """Where a module's `training` was read outside any call of a module."""

    def warn_of_refusals(self) -> None:
        for refusal in self.refusals:
            # A traceback starts at the frame that caught it. Libraries probe their operands so.
            if refusal.__traceback__ and is_users(refusal.__traceback__.tb_frame):
                caught = "an `except` caught this, so the function went another way than on arrays"
                return warn(f"{caught}:\n{refusal}")


_current = contextvars.ContextVar[Record | None]("pitfalls", default=None)


@contextmanager
def recording(start: int, *, is_reused: bool = False, is_checked: bool = True) -> Iterator[Record]:
    with _recording_in(record := Record(start, is_reused, is_checked)):
        yield record


@contextmanager
def _recording_in(record: Record | None) -> Iterator[None]:
    token = _current.set(record)
    try:
        yield
    finally:
        _current.reset(token)


def apart() -> AbstractContextManager[None]:
    """For what is meant to happen once, when a step is built, and not at each call."""
    return _recording_in(None)


def is_recording() -> bool:
    return _current.get() is not None


def is_unchecked() -> bool:
    return (record := _current.get()) is not None and not record.is_checked


def refused(error: TypeCheckError) -> TypeCheckError:
    """Note an error that a node causes, where an array would cause none."""
    if record := _current.get():
        record.refusals.append(error)
    return error


def propose(proposal: Proposal) -> None:
    if record := _current.get():
        record.proposals.append(proposal)


def read_missing_mode() -> None:
    if record := _current.get():
        record.missing_mode = Origin.here()


def missing_mode() -> Origin | None:
    return record.missing_mode if (record := _current.get()) else None


def touch(variable: Variable) -> None:
    """Its value is about to be read."""
    if (record := _current.get()) and record.is_reused and not _is_interruption():
        problem = f"the value of {variable} is read while jit traces, so later calls would keep it"
        advice = "compute with the variable itself, or read it outside and pass it as an argument"
        raise refused(TypeCheckError(f"{source.located(problem)}\n  {advice}"))


def assign(variable: Variable) -> None:
    """It is about to be given a value. One that the trace made is only being initialised."""
    if (record := _current.get()) and variable._serial < record.start and not _is_interruption():
        problem = f"{variable} is assigned inside a traced function, and no graph would hold that"
        advice = "return gorg.with_updates(result, {variable: value}), or assign it outside"
        raise refused(TypeCheckError(f"{source.located(problem)}\n  {advice}"))


def _is_interruption() -> bool:
    """Whether the caller is a signal handler or a debugger, and so no part of the trace.

    Python hands each of those the frame that it interrupted.
    """
    frame: FrameType | None = sys._getframe()
    while frame is not None and not frame.f_globals.get("__name__", "").startswith(_TRACERS):
        names, rest, _, values = inspect.getargvalues(frame)
        further = values.get(rest or "")
        given = [*map(values.get, names), *(further if isinstance(further, tuple) else ())]
        if frame.f_back is not None and any(value is frame.f_back for value in given):
            return True
        frame = frame.f_back
    return False

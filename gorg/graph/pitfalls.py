"""Warnings about traced code that raises nothing, and yet does not do what it seems to.

Each of these can be meant, so none is refused. They are collected while a function is traced, and
given once its graph is whole: only then is it known what was caught, and what was left out.
"""

from __future__ import annotations

import contextvars
from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import attrs

from gorg.errors import Origin, TypeCheckError, is_users, warn

if TYPE_CHECKING:
    from gorg.graph.node import Variable


@attrs.define
class Record:
    """What one trace did."""

    start: int
    """Variables with a lower serial number are from before the trace."""
    refusals: list[TypeCheckError] = attrs.Factory(list)
    touched: dict[Variable, Origin] = attrs.Factory(dict)
    steps: dict[Variable, Origin] = attrs.Factory(dict)
    """The step count of each optimiser that gave updates."""

    def warn_of_refusals(self) -> None:
        for refusal in self.refusals:
            # A traceback starts at the frame that caught it. Libraries probe their operands so.
            if refusal.__traceback__ and is_users(refusal.__traceback__.tb_frame):
                caught = "an `except` caught this, so the function went another way than on arrays"
                return warn(f"{caught}:\n{refusal}")

    def warn_of_state(self, updated: Container[Variable]) -> None:
        """For a graph that is called again and again, while its Python code is not."""
        if unused := [origin for step, origin in self.steps.items() if step not in updated]:
            warn(
                f"no result carries the updates from {unused[0]}, so they change no weight;"
                " return gorg.with_updates(loss, updates)"
            )
        for variable, origin in list(self.touched.items())[:1]:
            warn(
                f"the value of {variable} is read or assigned at {origin}, which happens only while"
                " jit traces; compute with the variable itself, and change it by gorg.with_updates"
            )


_current = contextvars.ContextVar[Record | None]("pitfalls", default=None)


@contextmanager
def recording(start: int = 0) -> Iterator[Record]:
    token = _current.set(record := Record(start))
    try:
        yield record
    finally:
        _current.reset(token)


def refused(error: TypeCheckError) -> TypeCheckError:
    """Note an error that a node causes, where an array would cause none."""
    if record := _current.get():
        record.refusals.append(error)
    return error


def touch(variable: Variable) -> None:
    if (record := _current.get()) and variable._serial < record.start:
        record.touched.setdefault(variable, Origin.here())


def step(count: Variable) -> None:
    if record := _current.get():
        record.steps.setdefault(count, Origin.here())

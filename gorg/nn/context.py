"""What a call of a module hands down to all that it calls: above all, the mode."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import attrs
import numpy as np

from gorg import tree
from gorg.graph import pitfalls
from gorg.graph.node import Node, Variable, refuse
from gorg.graph.reverse import may_be_float
from gorg.ops.modes import without_mode


@attrs.define
class _Call:
    has_read_mode: bool = False


@attrs.frozen
class Context:
    train: bool | None = None
    """None if no call in progress has said, which is taken for inference."""
    stand_ins: Mapping[Variable, Node] = attrs.Factory(dict)
    """From `functional_call`."""
    observer: Callable[[Any, Any], None] | None = None
    """Is shown each module with its result."""
    call: _Call | None = None
    """That of the innermost module."""


_OUTERMOST = Context()
current = contextvars.ContextVar("module context", default=_OUTERMOST)


@contextmanager
def within(**changes: Any) -> Iterator[None]:
    token = current.set(attrs.evolve(current.get(), **changes))
    try:
        yield
    finally:
        current.reset(token)


def stand_ins() -> Mapping[Variable, Node]:
    return current.get().stand_ins


def mode(train: Any) -> bool | None:
    """The mode of a call that is given `train`."""
    if train is not None and not isinstance(train, bool | np.bool_):
        refuse(f"train is True, False or None, not {train!r}")
    return current.get().train if train is None else bool(train)


def is_training() -> bool:
    """For a module whose result depends on the answer."""
    context = current.get()
    if context.call is not None:
        context.call.has_read_mode = True
    elif context.train is None:  # There is no result to mark.
        pitfalls.read_missing_mode()
    return bool(context.train)


def in_mode(train: Any, forward: Callable[[], Any]) -> Any:
    """The result of one module's `forward`, marked if it needed a mode and had none."""
    train, call = mode(train), _Call()
    with within(train=train, call=call):
        result = forward()
    if train is not None or not call.has_read_mode:
        return result
    return tree.map(_marked, result)


def _marked(leaf: Any) -> Any:
    is_value = isinstance(leaf, Node) and not isinstance(leaf, Variable) and may_be_float(leaf)
    return without_mode(leaf) if is_value else leaf


def function_mode(training: Any, alone: bool | None) -> bool | None:
    """For a function's `training`: the mode of the call in progress, or outside any, `alone`."""
    if training is not None:
        return bool(training)
    context = current.get()
    return alone if context.call is None and context.train is None else context.train

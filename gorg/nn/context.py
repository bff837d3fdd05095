"""What a call of a module hands down to all that it calls: above all, the mode.

It is a context variable because it has to pass through users' `forward` methods and plain
functions, which do not hand it on, and because two threads may call one model in different modes.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import attrs
import numpy as np

from gorg import tree
from gorg.graph import scope
from gorg.graph.node import Node, Variable, refuse
from gorg.graph.reverse import may_be_float
from gorg.ops.effects.modes import without_mode
from gorg.support.origins import Origin


@attrs.define
class _Call:
    has_read_mode: bool = False


@attrs.frozen
class Context:
    train: bool | None = None
    """None if no call in progress has said, which is taken for inference."""
    substitutes: Mapping[Variable, Node] = attrs.Factory(dict)
    """From `functional_call`."""
    results: dict[int, Any] | None = None
    """For a summary: the result of each module's first call, by the module's id."""
    call: _Call | None = None
    """That of the innermost module."""


_OUTERMOST = Context()
_current = contextvars.ContextVar("module context", default=_OUTERMOST)


@contextmanager
def within(**changes: Any) -> Iterator[None]:
    token = _current.set(attrs.evolve(_current.get(), **changes))
    try:
        yield
    finally:
        _current.reset(token)


def substitutes() -> Mapping[Variable, Node]:
    return _current.get().substitutes


def mode(train: Any) -> bool | None:
    """The mode of a call that is given `train`."""
    if train is not None and not isinstance(train, bool | np.bool_):
        refuse(f"train is True, False or None, not {train!r}", given=train)
    return _current.get().train if train is None else bool(train)


def is_training() -> bool:
    """For a module whose result depends on the answer."""
    context = _current.get()
    if context.call is not None:
        context.call.has_read_mode = True
    elif context.train is None:  # There is no result to mark.
        record = scope.innermost().record
        if record:
            record.missing_mode = Origin.here()
    return bool(context.train)


def in_mode(module: object, train: Any, forward: Callable[[], Any]) -> Any:
    """The result of one module's `forward`, marked if it needed a mode and had none."""
    train = mode(train)
    call = _Call()
    with within(train=train, call=call):
        result = forward()
    if train is None and call.has_read_mode:
        result = tree.map(_marked, result)
    results = _current.get().results
    if results is not None:
        results.setdefault(id(module), result)
    return result


def _marked(leaf: Any) -> Any:
    is_value = isinstance(leaf, Node) and not isinstance(leaf, Variable) and may_be_float(leaf)
    return without_mode(leaf) if is_value else leaf


def function_mode(training: Any, alone: bool | None) -> bool | None:
    """For a function's `training`: the mode of the call in progress, or outside any, `alone`."""
    if training is not None:
        return bool(training)
    context = _current.get()
    return alone if context.call is None and context.train is None else context.train

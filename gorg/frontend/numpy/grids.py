"""`np.mgrid`, `ogrid`, `r_` and `c_`, which are indexed and not called, and grids of indices."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gorg.errors import BadValueError
from gorg.frontend.numpy import creation
from gorg.frontend.numpy.layout import open_mesh
from gorg.graph.node import Node, as_node, holds_nodes, refuse
from gorg.ops import namespace as xp
from gorg.ops import numbers
from gorg.ops.elementwise.casting import is_complex, is_exact, promote


def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    shape = xp.zeros(list(dimensions)).shape  # It refuses a negative size.
    lines = open_mesh([xp.arange(size, dtype=dtype) for size in shape], range(len(shape)))
    return lines if sparse else xp.stack(xp.broadcast_arrays(*lines))


def fromfunction(function: Callable[..., Any], shape: Any, *, dtype: Any = float) -> Any:
    return function(*indices(shape, dtype))


def triangle_indices(is_upper: bool, n: Any, k: Any = 0, m: Any = None) -> tuple[Node, ...]:
    return xp.nonzero(~creation.tri(n, m, k - 1, bool) if is_upper else creation.tri(n, m, k, bool))


def _ends(entry: Any) -> tuple[Any, Any, Any]:
    if not isinstance(entry, slice) or entry.stop is None:
        refuse(f"each axis of a grid is a slice with a stop, not {entry!r}")
    start = 0 if entry.start is None else entry.start
    return start, entry.stop, 1 if entry.step is None else entry.step


def _is_count(step: Any) -> bool:
    """An imaginary step is a number of points, of which the stop is the last."""
    return is_complex(as_node(step))


def _points(step: Any) -> Any:
    return numbers.number(abs(step).astype(int)) if holds_nodes(step) else int(abs(step))


def _line(start: Any, stop: Any, step: Any) -> Node:
    """An axis of a grid, by NumPy's formula for that, which rounds otherwise than `arange`."""
    if _is_count(step):
        count = _points(step)
        span, gaps = promote([stop - start, 1.0 * (count - 1)])
        line: Node = xp.arange(count).astype(span.dtype) * (span / xp.maximum(gaps, 1)) + start
    elif all(is_exact(as_node(x)) for x in (start, stop, step)):
        line = xp.arange(start, stop, step)
    else:
        count = xp.arange(0, stop - start, step).size
        line = xp.arange(count).astype(promote([start, stop, step])[0].dtype) * step + start
    return line


def _grid(key: Any, *, is_sparse: bool) -> Any:
    if isinstance(key, slice):
        start, stop, step = _ends(key)
        return _line(start, stop, step) if _is_count(step) else xp.arange(start, stop, step)
    axes = [_ends(entry) for entry in key]
    given = [abs(x) if _is_count(x) else x for ends in axes for x in ends]
    dtype = promote(given)[0].dtype
    lines = open_mesh([_line(*ends).astype(dtype) for ends in axes], range(len(axes)))
    return lines if is_sparse else xp.stack(xp.broadcast_arrays(*lines))


def _range(entry: slice) -> Node:
    start, stop, step = _ends(entry)
    if _is_count(step):
        return xp.linspace(start, stop, _points(step))
    return xp.arange(start, stop, step)


def _raised(x: Node, rank: int, first: int) -> Node:
    """With at least `rank` axes, among which its own start at `first`."""
    added = rank - x.ndim
    if added <= 0:
        return x
    before = first if first >= 0 else first + added + 1
    return xp.expand_dims(x, [*range(before), *range(before + x.ndim, rank)])


def _concatenated(settings: tuple[int, int, int], key: Any) -> Node:
    """The settings are the axis, the least rank, and where a part of lesser rank has its axes."""
    entries = list(key) if isinstance(key, tuple) else [key]
    if isinstance(entries[0], str):
        directive = entries.pop(0)
        if directive in ("r", "c"):
            refuse(f"{directive!r} makes an np.matrix; use an array", BadValueError)
        given = [int(word) for word in directive.split(",")][:3]
        settings = (*given, *settings[len(given) :])  # type: ignore[assignment]
    axis, rank, first = settings
    parts = promote(_range(x) if isinstance(x, slice) else x for x in entries)
    return xp.concat([_raised(part, rank, first) for part in parts], axis=axis)


INDEXERS: dict[int, Callable[[Any], Any]] = {
    id(np.mgrid): functools.partial(_grid, is_sparse=False),
    id(np.ogrid): functools.partial(_grid, is_sparse=True),
    id(np.r_): functools.partial(_concatenated, (0, 1, -1)),
    id(np.c_): functools.partial(_concatenated, (-1, 2, 0)),
}
"""By the `id` of NumPy's object, what builds its result from a key that is partly symbolic."""

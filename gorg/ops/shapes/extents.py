"""Shapes that a caller gives, in which an integer scalar may stand for a size."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gorg.errors import BadValueError
from gorg.graph import guesses, scope, symbolic
from gorg.graph.node import Node, as_node, refuse, splat
from gorg.graph.reverse import require_type
from gorg.graph.walk import Older, ancestors
from gorg.ops import numbers
from gorg.ops.base import as_length
from gorg.ops.effects.checking import guarded, require
from gorg.ops.effects.printing import After
from gorg.ops.shapes.broadcasting import BroadcastTo, as_shape
from gorg.ops.shapes.measuring import as_bound, as_data, fitted, size_of
from gorg.types import dtypes, sizes
from gorg.types.local_sizes import is_local, locals_in
from gorg.types.sizes import Size
from gorg.types.terms import TensorType
from gorg.types.variables import Element

_NEGATIVE = "a size cannot be negative"


def template(shape: Any, dtype: Element = dtypes.BOOL, fill: int = 0) -> Node:
    """A splat of this shape, which raises `ValueError` if a size that is data is negative."""
    entries = _entries(shape)
    if not any(isinstance(entry, Node) for entry in entries):
        return splat(as_shape(shape), dtype, fill)
    counts = [_count(x) if isinstance(x, Node) else symbolic.as_size(x) for x in entries]
    found = (size_from(count) if isinstance(count, Node) else count for count in counts)
    result: Node = splat(as_shape([symbolic.public(size, as_node) for size in found]), dtype, fill)
    for count in counts:
        if isinstance(count, Node):
            result = After()(result, require(count >= 0, BadValueError, _NEGATIVE))
    return result


def size_from(source: Node, count: Callable[[Node], Node] = lambda node: node) -> Size:
    """The one size of a node, which is its `count`. That must not be able to fail.

    The nodes that find it are dated just after `source`. So if a body is the first to ask for it,
    it is still a size from outside, which is the same on every turn.
    """
    if source._as_size is None:
        older = Older.than_now()
        source._as_size = size_of(count(source))
        (binder,) = scope.binders_of(locals_in([source._as_size])).values()
        new = [node for node in ancestors([binder], stop=older) if node not in older]
        for number, node in enumerate(new, 1):
            node._serial = source._serial + number / (len(new) + 1)  # type: ignore[assignment]
    return source._as_size


def _entries(shape: Any) -> list[Any]:
    if isinstance(shape, Node) and len(shape.type.shape.sizes) == 1:
        return list(shape)
    return list(shape) if isinstance(shape, tuple | list) else [shape]


def _count(value: Node) -> Size | Node:
    if numbers.is_of_sizes(value):  # With numbers for sizes it would be one too, and could be 1.
        guesses.note("a size is computed in a way that types cannot follow")
    count = as_bound(value, "a size")
    if isinstance(count, int) and count < 0:
        refuse(f"{_NEGATIVE}, as {count} is", BadValueError)
    return count


def as_extent(value: Any, name: str) -> Size:
    """`as_length`, or an integer scalar as a size that has the check which a template would."""
    if not isinstance(value, Node):
        return as_length(value, name)
    count = _count(value)
    if not isinstance(count, Node):
        return count
    return size_of(guarded(count, count >= 0, BadValueError, _NEGATIVE))


def broadcast_to(x: Any, shape: Any) -> Node:
    """`a[..s] -> a[..t]`: `x` stretched to `shape`. Only a size that is 1 in the type stretches.

    >>> gorg.broadcast_to(gorg.input("x", "f32[1, 3]"), ("n", 3)).type
    f32[n, 3]
    """
    return BroadcastTo()(as_node(x), template(shape))


def conformed(x: Node, wanted: TensorType, problem: str) -> Node:
    """`x` with this type. `require_type` alone leaves an equation on a local size unchecked."""
    require_type(x, wanted, problem)
    return fitted(x, splat(wanted.resolved().shape))


def provided(x: Node, size: Size, least: Size, problem: str) -> Node:
    """`x`, in a node that raises `ValueError` if `size < least` and either is local.

    It is for formulas made of slices, which require a named size to fit and clamp to a local one.
    """
    if not is_local(size, least) or sizes.is_nonnegative(size - least):
        return x
    return guarded(x, as_data(size - least) >= 0, BadValueError, problem)

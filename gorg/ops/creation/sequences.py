"""`arange`, whose length is known from the types or is a size from data."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np

from gorg.errors import BadValueError
from gorg.graph import guesses, symbolic
from gorg.graph.node import Node, as_node, holds_nodes, refuse
from gorg.ops import numbers
from gorg.ops.base import check_device, literal_of, require_rank
from gorg.ops.creation.arrays import asarray, iota
from gorg.ops.effects.checking import guarded
from gorg.ops.elementwise.casting import astype, require_class, result_dtype
from gorg.ops.elementwise.table import call, where
from gorg.ops.shapes.extents import size_from
from gorg.ops.shapes.measuring import size_of
from gorg.types import dtypes, sizes
from gorg.types.local_sizes import is_local
from gorg.types.promotion import Rule


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def arange(
    start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: None = None
) -> Node:
    """`i64[n]`, or `f64[n]` from floats: a range, as in NumPy. Its ends may be symbolic sizes.

    If an end or the step is a node, the length is a size from data.

    >>> gorg.arange(1, gorg.input("x", "f32[n]").shape[0]).type
    i64[n - 1]
    >>> gorg.arange(gorg.input("k", "i64[]")).type
    i64[?1]
    """
    check_device(device)
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop, step = map(_plain, (start, stop, step))
    if not holds_nodes(step) and (not _is_finite(step) or step == 0):
        refuse(f"the step is a number other than 0, not {step}", BadValueError)
    if symbolic.is_size(start) and symbolic.is_size(stop) and symbolic.is_int(step):
        result = _of_sizes(start, stop, step)
        return result if dtype is None else astype(result, dtype)
    if not all(holds_nodes(end) or _is_finite(end) for end in (start, stop)):
        refuse(f"start and stop are finite numbers, not {start!r} and {stop!r}", BadValueError)
    if holds_nodes((start, stop, step)):
        return _of_data(start, stop, step, dtype)
    return asarray(np.arange(start, stop, step, dtype=np.float64), dtype)


def _plain(value: Any) -> Any:
    """A constant integer as a number, which gives a length that is one too."""
    literal = literal_of(as_node(value)) if isinstance(value, Node) else None
    is_whole = literal is not None and not literal.ndim and literal.dtype in dtypes.SIGNED
    return literal.item() if literal is not None and is_whole else value


def _of_sizes(start: Any, stop: Any, step: Any) -> Node:
    """Named sizes must be in order. Local ones need not be, and then the range is empty."""
    span = (symbolic.as_size(stop) - symbolic.as_size(start)) * (1 if step > 0 else -1)
    count = sizes.ceil_divide(span, abs(int(step)))
    if is_local(count) or sizes.is_nonnegative(-count):
        count = sizes.maximum(count, 0)
    steps = iota(count)
    steps = steps if step == 1 else steps * step
    return steps if symbolic.as_size(start) == 0 else steps + start


def _of_data(start: Any, stop: Any, step: Any, dtype: Any) -> Node:
    """NumPy's way: the arguments' own arithmetic gives the length and the first two elements."""
    given = start, stop, step
    if all(map(numbers.is_of_sizes, given)):  # With numbers for sizes, the length would be one too.
        guesses.note("the length of a range is computed in a way that types cannot follow")
    nodes = [as_node(x) for x in given]
    for node in nodes:
        require_rank(node, 0, "start, stop and step are scalars, not {}")
        require_class(node, dtypes.ANY - dtypes.COMPLEX)
    natural = result_dtype(Rule.PROMOTE, [dtypes.I64, *(node.dtype for node in nodes)])
    start, stop = (numbers.as_operand(end) if holds_nodes(end) else end for end in (start, stop))
    is_from_zero = type(start) is int and start == 0
    span = stop if is_from_zero else stop - start
    if natural is dtypes.I64 and type(step) is int and step == 1:
        steps = iota(size_from(astype(span, natural)))
        result = steps if is_from_zero else steps + astype(start, natural)
        return result if dtype is None else astype(result, dtype)

    dtype = natural if dtype is None else dtype
    position = iota(size_of(_length(span, step)))
    first = astype(start, dtype)
    second = astype(start + step, dtype)
    later = first + astype(position, dtype) * (second - first)
    return where(position == 0, first, where(position == 1, second, later))


def _length(span: Any, step: Any) -> Node:
    ratio = astype(span / step, dtypes.F64)
    # A quotient that is too small to hold still says that `start` is in the range.
    is_tiny = (ratio == 0) & (as_node(span) != 0) & ~call("signbit", ratio)
    count = astype(where(is_tiny, 1, call("ceil", ratio)), dtypes.I64)
    problem = "the range has no length that an array can have"
    is_possible = abs(ratio) < 2.0**63
    return guarded(where(is_possible, count, 0), is_possible, BadValueError, problem)

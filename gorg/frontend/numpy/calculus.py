"""NumPy's differences, integrals and convolutions.

An element that NumPy's formula does not read is not read here either. To give it a weight of 0
would let one NaN or infinity spread.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gorg.errors import BadValueError
from gorg.frontend.numpy.layout import along, at_least, laid_along, length, windows
from gorg.graph import symbolic
from gorg.graph.node import Node, as_node, known_sizes, last_sizes, refuse
from gorg.ops import namespace as xp
from gorg.ops.base import all_from_end, from_end, literal_of
from gorg.ops.elementwise.casting import (
    accumulable,
    as_float,
    is_exact,
    is_float,
    promote,
    promote_arrays,
    weak_type,
    widened,
)
from gorg.ops.shapes.extents import conformed, provided
from gorg.types import dtypes, sizes
from gorg.types.terms import Shape, TensorType


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Node:
    heights = as_node(y)
    axis = from_end(heights, axis)
    if x is not None:
        is_vector = as_node(x).ndim == 1
        dx = laid_along(xp.diff(x), axis) if is_vector else xp.diff(x, axis=axis)
    sums = along(heights, axis, slice(1, None)) + along(heights, axis, slice(-1))
    return xp.sum(dx * sums / 2.0, axis)


def interp(x: Any, xp_: Any, fp: Any, left: Any = None, right: Any = None) -> Node:
    """In 64 bits, whatever it is given."""
    queries, points, heights = (promote_arrays([each, 0.0])[0] for each in (x, xp_, fp))
    left, right = (None if end is None else xp.astype(end, heights.dtype) for end in (left, right))
    return xp.interp(queries, points, heights, left, right)


def _even_slope(f: Node, step: Node, axis: int, edge_order: int) -> Node:
    def part(start: int | None, stop: int | None) -> Node:
        return along(f, axis, slice(start, stop))

    middle = (part(2, None) - part(None, -2)) / (2.0 * step)
    if edge_order == 1:
        first = (part(1, 2) - part(0, 1)) / step
        last = (part(-1, None) - part(-2, -1)) / step
    else:
        near = 1.5 / step
        mid = 2.0 / step
        far = 0.5 / step
        first = -near * part(0, 1) + mid * part(1, 2) - far * part(2, 3)
        last = far * part(-3, -2) - mid * part(-2, -1) + near * part(-1, None)
    return xp.concat([first, middle, last], axis=axis)


def _uneven_slope(f: Node, steps: Node, axis: int, edge_order: int) -> Node:
    """That of the parabola through each point and its neighbours."""

    def part(x: Node, start: int | None, stop: int | None) -> Node:
        return along(x, axis, slice(start, stop))

    before = part(steps, None, -1)
    after = part(steps, 1, None)
    both = before + after
    left = part(f, None, -2)
    centre = part(f, 1, -1)
    right = part(f, 2, None)
    # NumPy takes coordinates that are evenly spaced for a step, and then never reads the centre.
    is_skipped = xp.all(before == after) & ~xp.isfinite(centre)
    middle = (
        -after / (before * both) * left
        + (after - before) / (before * after) * xp.where(is_skipped, 0, centre)
        + before / (after * both) * right
    )
    if edge_order == 1:
        first = last = xp.diff(f, axis=axis) / steps
    else:
        shared = both / (before * after) * centre
        first = -(before + both) / (before * both) * left + shared - before / (after * both) * right
        last = after / (before * both) * left - shared + (after + both) / (after * both) * right
    return xp.concat([part(first, None, 1), middle, part(last, -1, None)], axis=axis)


def _slope(f: Node, spacing: Node, axis: int, edge_order: int) -> Node:
    if spacing.ndim > 1:
        refuse("a spacing is a number, or a vector of coordinates", BadValueError)
    if not spacing.ndim:
        return _even_slope(f, spacing, axis, edge_order).astype(f.dtype)
    points = TensorType(spacing.dtype, Shape(last_sizes(f, -axis)[:1]))
    spacing = conformed(spacing, points, f"the coordinates must be {points}, not {{}}")
    return _uneven_slope(f, laid_along(_steps(spacing), axis), axis, edge_order).astype(f.dtype)


def _steps(points: Node) -> Node:
    """Large integers, such as times, are exact until they have been subtracted. None wraps."""
    if is_float(points.dtype):
        return xp.diff(points)
    wide = accumulable(points, None)
    before, after = wide[:-1], wide[1:]
    return xp.where(after < before, -as_float(before - after), as_float(after - before))


def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    x = as_float(f)
    axes = all_from_end(x, range(x.ndim) if axis is None else axis)
    spacings = [xp.asarray(y, x.real.dtype if weak_type(y) else None) for y in varargs or [1.0]]
    if len(spacings) == 1 and not spacings[0].ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        refuse("give one spacing or one for each axis, and an edge_order of 1 or 2", BadValueError)
    for size in (known_sizes(x)[axis] for axis in axes):
        if isinstance(size, int) and size <= edge_order:
            refuse(f"an axis needs {edge_order + 1} points, and one has {size}", BadValueError)
        x = provided(x, size, edge_order + 1, f"an axis needs {edge_order + 1} points")
    pairs = zip(spacings, axes, strict=True)
    found = tuple(_slope(x, spacing, axis, edge_order) for spacing, axis in pairs)
    return found[0] if len(found) == 1 else found


def convolution(a: Any, v: Any, mode: str, *, correlates: bool) -> Node:
    operands = promote_arrays([a, xp.conj(v) if correlates else v])
    finite = [_is_known_finite(part) for part in operands]
    x, kernel = (at_least(1, part) for part in operands)
    if x.ndim > 1 or kernel.ndim > 1 or mode not in ("full", "same", "valid"):
        refuse("it takes two vectors, and a mode of 'full', 'same' or 'valid'", BadValueError)
    (n,) = known_sizes(x)
    (k,) = known_sizes(kernel)
    short = sizes.minimum(n, k)
    long = sizes.maximum(n, k)
    x = provided(x, short, 1, "neither vector can be empty")
    # Of an even number of elements, `correlate` centres on the other if its operands are swapped.
    is_swapped = sizes.minimum(sizes.maximum(k - n, 0), 1) if correlates else 0
    start, count = {
        "full": (0, n + k - 1),
        "same": (sizes.floor_divide(short - 1 + is_swapped, 2), long),
        "valid": (short - 1, long - short + 1),
    }[mode]
    kernel = kernel if correlates else kernel[::-1]
    is_finite = finite[1]
    if isinstance(n, int) and isinstance(k, int) and k > n:  # The shorter is the cheaper to slide.
        x, kernel, is_finite = kernel[::-1], x[::-1], finite[0]
    wanted = slice(*(symbolic.public(end, as_node) for end in (start, start + count)))
    width = length(kernel, 0)

    def rows(line: Node) -> Node:
        margin = xp.zeros(width - 1, line.dtype)
        return windows(xp.concat([margin, line, margin]), width)[wanted]

    def plain() -> Node:
        return rows(x) @ kernel

    def guarded() -> Node:
        """The zeros of the margins are no terms, and must not turn an infinity into NaN."""
        is_inside = rows(xp.ones(x.shape, dtypes.BOOL))
        terms = xp.where(is_inside, rows(widened(x)) * widened(kernel), 0)
        return xp.sum(terms, -1, dtype=terms.dtype).astype(x.dtype)

    if is_finite or (mode == "valid" and long == known_sizes(x)[0]):
        return plain()
    return as_node(xp.cond(xp.all(xp.isfinite(kernel)), plain, guarded))


def _is_known_finite(x: Node) -> bool:
    literal = literal_of(x)
    return is_exact(x) or (literal is not None and bool(np.isfinite(literal).all()))


def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = math.tau) -> Node:
    x = as_node(p)
    steps = xp.diff(x, axis=axis)
    common = promote([steps, period])[0]
    half = period // 2 if is_exact(common) else xp.astype(period / 2, common.dtype)
    wrapped = (steps - -half) % period + -half  # As in NumPy, no unsigned dtype holds `-half`.
    # A step of exactly half a period keeps its direction.
    is_tie = (wrapped == -half) & (steps > 0) & (2 * half == period)
    jumps = xp.where(is_tie, half, wrapped) - steps
    jumps = xp.where(abs(steps) < (period / 2 if discont is None else discont), 0, jumps)
    result: Node = x + xp.cumulative_sum(jumps, axis=axis, dtype=jumps.dtype, include_initial=True)
    return result

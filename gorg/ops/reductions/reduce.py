"""Reductions over some axes or all."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.errors import TypeCheckError
from gorg.graph import symbolic
from gorg.graph.node import Application, Node, as_node, last_sizes, like, splat
from gorg.graph.op import Wording
from gorg.ir import expr
from gorg.ir.algorithms import products
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import (
    Primitive,
    all_from_end,
    are_ascending,
    dims,
    flat_position,
    from_end,
    shape_text,
)
from gorg.ops.creation.arrays import Count, iota, positions_along
from gorg.ops.elementwise.casting import accumulable, as_bool, as_float, astype, converted, widened
from gorg.ops.elementwise.complexes import real
from gorg.ops.elementwise.table import call, scale, where
from gorg.ops.indexing.gathering import gather_along
from gorg.ops.indexing.slicing import concat, take_range
from gorg.ops.lanes import Batcher, Lanes
from gorg.ops.reductions.cumulative import exponents, ldexp, product_before
from gorg.ops.reductions.parts import over_parts, squared_magnitude
from gorg.ops.shapes.broadcasting import stretch_like, wide_sum
from gorg.ops.shapes.layout import expand_dims, flip, reshape, squeeze
from gorg.types import dtypes, sizes

Axes = int | Sequence[int] | None

# `argmax` takes a row of this length in blocks. A shorter one is in the cache for its second pass.
_LONG_ROW = 2**17
_BLOCK = 2048


@saved.op(
    "Reduce",
    kind=saved.one_of("sum", "prod", "max", "min"),
    axes=saved.optional(saved.AXES),
    nonempty=saved.FLAG,
)
@attrs.frozen
class Reduce(Primitive):
    kind: str
    axes: tuple[int, ...] | None
    """Counted from the end, and in order. None is all of them, however many there are."""
    nonempty: bool = False
    """Whether an empty axis is an error, and does not give the reduction's identity."""

    _wording = Wording({"bound": "an empty axis has no greatest or least element"})

    def __str__(self) -> str:
        return self.kind

    @property
    def signature(self) -> str:
        forall = "forall a: Number. " if self.kind in ("sum", "prod") else ""
        if self.axes is None:
            return f"{forall}a[..s] -> a[]"
        names = dims(-self.axes[0])
        kept = [name for axis, name in enumerate(names, self.axes[0]) if axis not in self.axes]
        bounds = ", ".join(f"{names[axis]} >= 1" for axis in self.axes)
        return f"{forall}a{shape_text('..s', names)} -> a{shape_text('..s', kept)}" + (
            f" where {bounds}" if self.nonempty else ""
        )

    def do(self, x: np.ndarray) -> Any:
        if self.kind == "sum":
            return wide_sum(x, self.axes)
        if self.kind == "prod":
            return np.prod(x, self.axes, x.dtype)
        if self.nonempty and self.axes is None and x.size == 0:
            raise TypeCheckError(f"{self.kind} needs at least one element")
        least, greatest = dtypes.limits(x.dtype)
        extreme, worst = (np.max, least) if self.kind == "max" else (np.min, greatest)
        initial = complex(worst, worst) if x.dtype in dtypes.COMPLEX else worst
        return extreme(x, self.axes, initial=initial)

    def expand(self, x: Node) -> Any:
        """Once all axes are named, each can be required not to be empty."""
        return self._by_named_axes(x) if self.axes is None and self.nonempty else NotImplemented

    def _by_named_axes(self, x: Node) -> Node:
        """The reduction of all axes, for an operand whose rank is known."""
        return _reduce(self.kind, x, range(x.ndim), keepdims=False, nonempty=self.nonempty)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        (x,) = inputs
        if self.axes is not None:
            grad = expand_dims(grad, self.axes)
            output = expand_dims(output, self.axes)
        if self.kind == "sum":
            return [stretch_like(grad, x)]
        if self.kind == "prod":
            return [astype(scale(widened(grad), product_of_others(widened(x), self.axes)), x.dtype)]
        wins = (x == output) | call("isnan", x)
        wide = widened(grad)
        ties = sum(astype(wins, wide.dtype), self.axes, keepdims=self.axes is not None)
        return [where(wins, astype(wide / ties, x.dtype), 0)]

    def lower(self, builder: Builder, shape: Index, x: Tensor) -> Tensor:
        every = range(-len(x.shape), 0)
        axes = every if self.axes is None else self.axes

        def element(index: Index, inner: Index) -> Expr:
            kept = iter(index)
            reduced = iter(inner)
            return x.at([next(reduced if axis in axes else kept) for axis in every])

        over = tuple(x.shape[axis] for axis in axes)
        if self.kind == "prod" and x.dtype in dtypes.FLOAT:
            return products.product(builder, shape, over, element)
        if self.kind in ("max", "min") and x.dtype in dtypes.COMPLEX:
            return _complex_extreme(builder, self.kind, shape, over, element)
        return builder.reduce(self.kind, shape, over, element)

    def vmap(self, batch: Batcher, application: Application, inputs: list[Lanes]) -> list[Lanes]:
        """Only a reduction of all axes gets here. Once they are named, the lanes' is kept."""
        return batch.through(self._by_named_axes, application, inputs)

    def is_valid(self, operands: int) -> bool:
        return are_ascending(self.axes or ())


def _complex_extreme(
    builder: Builder, kind: str, shape: Index, over: Index, element: products.Element
) -> Tensor:
    """NumPy's order: by the real part and then the imaginary, but the first with a NaN wins.

    As three real reductions it runs in vectors, where `builder.reduce` takes a term at a time.
    """
    worst = -math.inf if kind == "max" else math.inf
    nowhere = dtypes.limits(dtypes.I64)[1]

    def place_of_nan(index: Index, inner: Index) -> Expr:
        place = expr.index_value(flat_position(inner, over))
        return expr.select(element(index, inner).is_nan(), place, nowhere)

    def competes(index: Index, inner: Index) -> Expr:
        """All do if there is no NaN."""
        return place_of_nan(index, inner).equals(first_nan.at(index))

    def real_part(index: Index, inner: Index) -> Expr:
        return expr.select(competes(index, inner), element(index, inner).real, worst)

    def imaginary_part(index: Index, inner: Index) -> Expr:
        z = element(index, inner)
        is_tied = z.real.equals(reals.at(index)) | z.real.is_nan()
        return expr.select(competes(index, inner) & is_tied, z.imag, worst)

    first_nan = builder.reduce("min", shape, over, place_of_nan)
    reals = builder.reduce(kind, shape, over, real_part)
    imaginaries = builder.reduce(kind, shape, over, imaginary_part)
    return builder.map(shape, lambda index: expr.pair(reals.at(index), imaginaries.at(index)))


def product_of_others(x: Node, axes: Sequence[int] | None) -> Node:
    """For each element, the product of the rest. It divides by nothing, so zeros are safe.

    Powers of two are added up apart, so a result that is in range never meets a part that is not.
    """
    axes = range(-x.ndim, 0) if axes is None else axes
    result: Node = like(x, 1)
    exponent: Node = splat((), dtypes.I64)
    for axis in axes:
        own = exponents(x, axis)
        exponent = exponent + sum(own, axes, keepdims=True) - own
        x = ldexp(x, -own)
        after = flip(product_before(flip(x, axis), axis), axis)
        result = result * product_before(x, axis) * after
        x = prod(x, axis, keepdims=True)
    return ldexp(result, exponent)


def _reduce(kind: str, x: Node, axis: Axes, keepdims: bool, nonempty: bool = False) -> Node:
    if axis is None and (keepdims or x.type.shape.row is None):
        axis = range(x.ndim)
    axes = None if axis is None else tuple(sorted(all_from_end(x, axis)))
    result = x if axes == () else Reduce(kind, axes, nonempty)(x)
    return expand_dims(result, axes) if keepdims and axes else result


def sum(x: Any, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Node:
    """`forall a: Number. a[..s, n] -> a[..s]`, for any axes. Long sums do not drift.

    >>> gorg.evaluate(gorg.sum([[1, 2], [3, 4]], axis=0))
    array([4, 6])
    """
    return _reduce("sum", accumulable(x, dtype), axis, keepdims)


def prod(x: Any, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Node:
    """`forall a: Number. a[..s, n] -> a[..s]`: the product, for any axes.

    The gradient divides by nothing, so it is exact beside zeros. It takes linear time.
    """
    return _reduce("prod", accumulable(x, dtype), axis, keepdims)


def max(x: Any, axis: Axes = None, *, keepdims: bool = False) -> Node:
    """`a[..s, n] -> a[..s] where n >= 1`, for any axes. NaN wins, and ties share the gradient.

    Complex numbers are ordered by their real parts, and then by their imaginary parts.
    """
    return _reduce("max", as_node(x), axis, keepdims, nonempty=True)


def min(x: Any, axis: Axes = None, *, keepdims: bool = False) -> Node:
    """`a[..s, n] -> a[..s] where n >= 1`: the least value, as `max` gives the greatest."""
    return _reduce("min", as_node(x), axis, keepdims, nonempty=True)


def any(x: Any, axis: Axes = None, *, keepdims: bool = False) -> Node:
    """`bool[..s, n] -> bool[..s]`, for any axes: whether some element is true."""
    return _reduce("max", as_bool(x), axis, keepdims)


def all(x: Any, axis: Axes = None, *, keepdims: bool = False) -> Node:
    """`bool[..s, n] -> bool[..s]`, for any axes: whether every element is true."""
    return _reduce("min", as_bool(x), axis, keepdims)


def count_nonzero(x: Any, axis: Axes = None, *, keepdims: bool = False) -> Node:
    """`a[..s, n] -> i64[..s]`, for any axes: how many elements are not 0. NaN is one of those.

    >>> gorg.evaluate(gorg.count_nonzero([0.0, -0.0, 2.0, np.nan]))
    np.int64(2)
    """
    return sum(astype(x, dtypes.BOOL), axis, keepdims=keepdims)


def peak(x: Node, axis: Axes) -> Node:
    """The maximum as a shift that keeps `exp` in range: no gradient, and no need of an element."""
    return _reduce("max", call("stop_gradient", x), axis, keepdims=axis is not None)


def _count(x: Node, axis: Axes) -> Any:
    if axis is None:
        return x.size if x.type.shape.row is None else Count()(like(x))
    lengths = (last_sizes(x, -position)[0] for position in all_from_end(x, axis))
    return symbolic.public(sizes.product(lengths), as_node)


def mean(x: Any, axis: Axes = None, *, keepdims: bool = False) -> Node:
    """`forall a: Inexact. a[..s, n] -> a[..s]`, for any axes. A 16-bit float is rounded once.

    >>> gorg.evaluate(gorg.mean([True, False, True, True]))
    np.float64(0.75)
    """
    x = as_float(x)
    wide = widened(x)
    return astype(sum(wide, axis, keepdims=keepdims) / _count(wide, axis), x.dtype)


def var(x: Any, axis: Axes = None, *, correction: float = 0, keepdims: bool = False) -> Node:
    """`forall a: Inexact. a[..s, n] -> b[..s] where b = real(a)`: the variance, for any axes.

    The divisor is the number of elements less `correction`. That of complex numbers is real.

    >>> gorg.evaluate(gorg.var([1, 5], correction=1))
    np.float64(8.0)
    """
    x = as_float(x)
    return astype(_variance(widened(x), axis, correction, keepdims), real(like(x)).dtype)


def _variance(x: Node, axis: Axes, correction: float, keepdims: bool) -> Node:
    offsets = x - call("stop_gradient", mean(x, axis, keepdims=axis is not None))
    return variance_of(offsets, _count(x, axis), axis, correction, keepdims)


def variance_of(offsets: Node, count: Any, axis: Axes, correction: Any, keepdims: bool) -> Node:
    """The variance of `count` values, from their offsets from a centre that is near their mean.

    A large mean is rounded by an amount that may rival the spread. The offsets' own sum shows by
    how much, and that part is taken off. So the centre needs no gradient either.
    """
    squares = sum(squared_magnitude(offsets), axis, keepdims=keepdims)
    number = converted(count, squares.dtype)
    drift = over_parts(sum(offsets, axis, keepdims=keepdims), lambda part: part * (part / number))
    total = squares - where(call("isinf", squares), 0, drift)
    freedom = number - converted(correction, squares.dtype)
    return where(total < 0, 0, total) / call("maximum", freedom, 0)


def deviation(variance: Node) -> Node:
    """The root, with a gradient of 0 where that is 0."""
    return where(variance == 0, 0, call("sqrt", variance))


def std(x: Any, axis: Axes = None, *, correction: float = 0, keepdims: bool = False) -> Node:
    """`forall a: Inexact. a[..s, n] -> b[..s] where b = real(a)`: the root of `var`.

    Where it is 0, so is its gradient.

    >>> gorg.evaluate(gorg.std([1, 5]))
    np.float64(2.0)
    """
    x = as_float(x)
    root = deviation(_variance(widened(x), axis, correction, keepdims))
    return astype(root, real(like(x)).dtype)


def logsumexp(x: Any, axis: Axes = None, *, keepdims: bool = False) -> Node:
    """`forall a: Inexact. a[..s, n] -> a[..s]`, for any axes: `log(sum(exp(x)))` with no overflow.

    >>> gorg.evaluate(gorg.logsumexp([1000.0, -np.inf]))
    np.float64(1000.0)
    """
    x = as_float(x)
    wide = widened(x)
    shift = peak(real(wide), axis)  # An imaginary part could move the logarithm to another branch.
    shift = astype(where(call("isfinite", shift), shift, 0), wide.dtype)
    total = sum(call("exp", wide - shift), axis, keepdims=keepdims or axis is not None)
    # The plus keeps it from being rewritten as a logsumexp.
    result = astype(call("log", +total) + shift, x.dtype)
    return result if keepdims or axis is None else squeeze(result, axis)


def _position_of(kind: str, x: Any, axis: int | None, keepdims: bool) -> Node:
    x = as_node(x)
    if axis is None:
        position = _position_of(kind, reshape(x, -1), -1, False)
        return reshape(position, [1] * x.ndim) if keepdims else position
    axis = from_end(x, axis)
    length = last_sizes(x, -axis)[0]
    if axis == -1 and isinstance(length, int) and length >= _LONG_ROW and x.type.shape.row is None:
        position = _position_by_blocks(kind, x, length)
        return position if keepdims else squeeze(position, -1)
    wins = (x == _reduce(kind, x, axis, True, nonempty=True)) | call("isnan", x)
    # A vector holds twice as many of the narrower positions.
    dtype = dtypes.I32 if isinstance(length, int) and length < 2**31 else dtypes.I64
    candidates = where(wins, astype(positions_along(x, axis), dtype), np.iinfo(dtype).max)
    return astype(_reduce("min", candidates, axis, keepdims), dtypes.I64)


def _position_by_blocks(kind: str, x: Node, length: int) -> Node:
    """It reads a row once, and then only the first block that has the extreme.

    The last block ends where the row does. What it shares with the one before cannot win in it.
    """
    count = (length - 1) // _BLOCK
    last_start = length - _BLOCK
    blocks = reshape(take_range(x, -1, 0, count * _BLOCK), (*x.shape[:-1], count, _BLOCK))
    last = take_range(x, -1, last_start, _BLOCK)
    extremes = concat([_reduce(kind, blocks, -1, False), _reduce(kind, last, -1, True)], axis=-1)
    start = call("minimum", _position_of(kind, extremes, -1, True) * _BLOCK, last_start)
    block = gather_along(x, start + iota(_BLOCK), -1)
    return start + _position_of(kind, block, -1, True)


def argmax(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Node:
    """`a[..s, n] -> i64[..s] where n >= 1`: where the first NaN or the first greatest value is.

    >>> gorg.evaluate(gorg.argmax([[1, 9, 9], [7, 2, 3]], axis=-1))
    array([1, 0])
    """
    return _position_of("max", x, axis, keepdims)


def argmin(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Node:
    """`a[..s, n] -> i64[..s] where n >= 1`: where the first NaN or the first least value is."""
    return _position_of("min", x, axis, keepdims)

"""Running sums and products, and the differences that undo a running sum."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.errors import BadValueError
from gorg.graph.node import Node, as_node, last_sizes, like, refuse
from gorg.ir import expr
from gorg.ir.algorithms import products
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive, along, as_int, from_end, replaced, resized
from gorg.ops.creation.arrays import iota
from gorg.ops.elementwise.casting import accumulable, astype, widened
from gorg.ops.elementwise.table import call, scale, where
from gorg.ops.indexing.slicing import concat, take_range
from gorg.ops.shapes.broadcasting import stretch_like
from gorg.ops.shapes.layout import flip
from gorg.types import dtypes
from gorg.types.sizes import Size
from gorg.types.terms import Shape

# So many factors, each within a root of 2 of 1, have a product that f32 can hold with ease.
_MAX_UNBALANCED = 64


@saved.op("Cumulate", kind=saved.one_of("sum", "prod"), axis=saved.AXIS)
@attrs.frozen
class Cumulate(Primitive):
    kind: str
    axis: int

    def __str__(self) -> str:
        return f"cumulative_{self.kind}"

    @property
    def signature(self) -> str:
        return along(self.axis, "forall a: Number. a[..s, n] -> a[..s, n]")

    def do(self, x: np.ndarray) -> Any:
        if self.kind == "prod":
            return np.cumprod(x, self.axis, x.dtype)
        wide = dtypes.INFO[x.dtype].accumulator
        return np.cumsum(x, self.axis, wide).astype(x.dtype)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        axis = self.axis
        if self.kind == "sum":
            return [flip(self(flip(grad, axis)), axis)]
        x = widened(inputs[0])
        grad = widened(grad)
        output = output if x is inputs[0] else self(x)
        # Each factor's gradient is the product before it, times what is carried back from those
        # after it. Powers of two are taken out of both, to keep them in range.
        levels = _levels_if_needed(x, axis)
        earlier = _delayed(levels, axis, 0)
        before = ldexp(_delayed(output, axis, 1), -earlier)
        total = _carried_back(ldexp(x, earlier - levels), ldexp(grad, levels), axis)
        return [astype(ldexp(scale(total, before), earlier - levels), inputs[0].dtype)]

    def lower(self, builder: Builder, shape: Index, x: Tensor) -> Tensor:
        return builder.cumulate(self.kind, x, self.axis)


@saved.op("Recurrence", axis=saved.AXIS)
@attrs.frozen
class Recurrence(Primitive):
    """`s[k] = factors[k] * s[k - 1] + terms[k]`, from 0, where a zero absorbs even an infinity.

    It is the gradient of a running product, and its own. It divides by nothing, so zeros are safe.
    """

    axis: int

    @property
    def signature(self) -> str:
        return along(self.axis, "forall a: Number. a[..s, n] -> a[..s, n] -> a[..s, n]")

    def do(self, *inputs: np.ndarray) -> Any:
        factors, terms = (np.moveaxis(x, self.axis, 0) for x in inputs)
        result = np.array(terms)
        for k in range(1, len(result)):
            is_zero = (factors[k] == 0) | (result[k - 1] == 0)
            result[k] += np.where(is_zero, 0, factors[k] * result[k - 1])
        return np.moveaxis(result, 0, self.axis)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        total = _carried_back(inputs[0], grad, self.axis)
        return scale(total, _delayed(output, self.axis, 0)), total

    def lower(self, builder: Builder, shape: Index, *inputs: Tensor) -> Tensor:
        axis = self.axis
        across = replaced(shape, axis, 1)

        def step(k: Size, carried: list[Tensor]) -> list[Tensor]:
            def element(index: Index) -> Expr:
                last = carried[0].at(index)
                factor, term = (x.at(replaced(index, axis, k)) for x in inputs)
                return expr.select(factor.equals(0) | last.equals(0), 0, factor * last) + term

            total = builder.map(across, element)
            return [total, total]  # The next carry, and the value to stack.

        start = builder.map(across, lambda _: expr.const(0, inputs[0].dtype))
        _, stacked = builder.loop(shape[axis], [start], step)
        return builder.map(shape, lambda index: stacked.at((index[axis], *index)))


@saved.op("Powers")
@attrs.frozen
class Powers(Primitive):
    """The first `k`, as running products. Their own rule makes the gradient 8 times as quick."""

    title = "vander"
    signature = "forall a: Number. a[..s] -> b[k] -> a[..s, k]"

    def do(self, x: np.ndarray, template: np.ndarray) -> Any:
        powers = np.ones((*x.shape, len(template)), x.dtype)
        powers[..., 1:] = x[..., None]
        powers[..., 1:] = np.cumprod(powers[..., 1:], -1, x.dtype)
        return powers

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        orders = astype(iota(last_sizes(output, 1)[0]), output.dtype)
        return scale(grad, orders * _delayed(output, -1, 0)).sum(-1), None

    def lower(self, builder: Builder, shape: Index, x: Tensor, template: Tensor) -> Tensor:
        factors = builder.map(shape, lambda index: x.at(index[:-1]))
        running = builder.cumulate("prod", factors, -1)

        def power(index: Index) -> Expr:
            is_later = expr.at_least(index[-1], 1)
            return expr.select(is_later, running.at((*index[:-1], index[-1] - 1), is_later), 1)

        return builder.map(shape, power)


@saved.op("Ldexp")
@attrs.frozen
class Ldexp(Primitive):
    """`x * 2**exponent`, where the power alone may be out of range."""

    title = "ldexp"
    signature = "forall a: Inexact. a[..s] -> i64[..s] -> a[..s]"

    def do(self, x: np.ndarray, exponent: np.ndarray) -> Any:
        return ldexp_in_numpy(x, exponent)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return self(grad, inputs[1]), None

    def lower(self, builder: Builder, shape: Index, x: Tensor, exponent: Tensor) -> Tensor:
        def element(index: Index) -> Expr:
            value = x.at(index)
            power = exponent.at(index)
            if x.dtype not in dtypes.COMPLEX:
                return products.ldexp(value, power)
            return expr.pair(products.ldexp(value.real, power), products.ldexp(value.imag, power))

        return builder.map(x.shape, element)


def ldexp_in_numpy(x: np.ndarray, exponent: np.ndarray) -> Any:
    """NumPy's own takes no complex number, and on some systems no i64."""
    limits = np.iinfo(np.intc)
    power = np.clip(exponent, limits.min, limits.max).astype(np.intc)
    if not np.iscomplexobj(x):
        return np.ldexp(x, power)
    parts = np.stack([np.ldexp(x.real, power), np.ldexp(x.imag, power)], -1)
    return np.ascontiguousarray(parts).view(x.dtype)[..., 0]


def ldexp(x: Node, exponent: Node) -> Node:
    return Ldexp()(x, stretch_like(exponent, x))


def log2_of(x: Node) -> Node:
    """Of each magnitude, with no gradient. It is 0 for what no power of two can change."""
    logarithm = call("log2", call("abs", call("stop_gradient", x)))
    return where(call("isfinite", logarithm), logarithm, 0)


def _levels(x: Node, axis: int) -> Node:
    """The exponent of each running product."""
    return astype(call("round", Cumulate("sum", axis)(log2_of(x))), dtypes.I64)


def exponents(x: Node, axis: int) -> Node:
    """Powers of two to take out of `x`, so that no run of neighbours has a product out of range."""
    length = last_sizes(x, -axis)[0]
    if isinstance(length, int) and length <= _MAX_UNBALANCED:
        return astype(call("round", log2_of(x)), dtypes.I64)
    levels = _levels(x, axis)
    return levels - _delayed(levels, axis, 0)


def _levels_if_needed(x: Node, axis: int) -> Node:
    """`_levels` for a line whose running products are in range, though their quotients may not be.

    Elsewhere they are 0, since a gradient that is scaled by them could itself leave the range.
    """

    def is_in_range(exponent: Node) -> Node:
        return call("isfinite", ldexp(like(x, 1), abs(exponent)))

    levels = _levels(x, axis)
    every = _prefixed(0, levels, axis)
    spread = every.max(axis, keepdims=True) - every.min(axis, keepdims=True)
    can_scale = is_in_range(levels).all(axis, keepdims=True)
    return where(can_scale & ~is_in_range(spread), levels, 0)


def _prefixed(fill: int, x: Node, axis: int) -> Node:
    return concat([resized(x, axis, 1, fill), x], axis)


def _delayed(x: Node, axis: int, fill: int) -> Node:
    """Each element moved one place on, and `fill` in the first."""
    return take_range(_prefixed(fill, x, axis), axis, 0, last_sizes(x, -axis)[0])


def _carried_back(factors: Node, grad: Node, axis: int) -> Node:
    """`total[k] = factors[k + 1] * total[k + 1] + grad[k]`"""
    return flip(Recurrence(axis)(_delayed(flip(factors, axis), axis, 0), flip(grad, axis)), axis)


def product_before(x: Node, axis: int) -> Node:
    """For each element, the product of those that come before it."""
    return _delayed(Cumulate("prod", axis)(x), axis, 1)


def _running(kind: str, x: Node, axis: int | None, include_initial: bool) -> Node:
    if axis is None and x.ndim != 1:
        refuse(f"give the axis to run along, since {x.type} is not a vector")
    axis = from_end(x, -1 if axis is None else axis)
    result = Cumulate(kind, axis)(x)
    return _prefixed(int(kind == "prod"), result, axis) if include_initial else result


def cumulative_sum(
    x: Any, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Node:
    """`forall a: Number. a[..s, n] -> a[..s, n]`, for any axis, which a vector need not give.

    With `include_initial` a zero comes first, which makes the axis one longer.

    >>> gorg.evaluate(gorg.cumulative_sum([1, 2, 3], include_initial=True))
    array([0, 1, 3, 6])
    """
    return _running("sum", accumulable(x, dtype), axis, include_initial)


def cumulative_prod(
    x: Any, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Node:
    """`forall a: Number. a[..s, n] -> a[..s, n]`: running products, as `cumulative_sum` gives sums.

    The gradient divides by nothing, so it is exact beside zeros. It takes linear time. On OpenCL
    each step of the gradient is a launch, unless `x` is a vector.

    >>> gorg.evaluate(gorg.cumulative_prod([2, 3, 4], include_initial=True))
    array([ 1,  2,  6, 24])
    """
    return _running("prod", accumulable(x, dtype), axis, include_initial)


def diff(x: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Node:
    """`a[..s, k] -> a[..s, k - 1]`, for any axis: each element less the one before, `n` times over.

    `prepend` and `append` are joined on first, and may be scalars. Bools differ by `!=`.

    >>> gorg.evaluate(gorg.diff([1, 4, 9], prepend=0))
    array([1, 3, 5])
    """
    if as_int(n, "n") < 0:
        refuse(f"n cannot be negative, as {n} is", BadValueError)
    result = as_node(x)
    axis = from_end(result, axis)

    def end(given: Any) -> list[Node]:
        if given is None:
            return []
        node = as_node(given)
        is_scalar = node.type.shape == Shape()
        return [stretch_like(node, resized(result, axis, 1)) if is_scalar else node]

    result = concat([*end(prepend), result, *end(append)], axis) if n else result
    rest = [slice(None)] * (-axis - 1)
    for _ in range(n):
        later = result[..., 1:, *rest]
        earlier = result[..., :-1, *rest]
        result = later != earlier if result.dtype is dtypes.BOOL else later - earlier
    return result

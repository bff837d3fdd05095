"""The ops that a random draw is made of. They are pure: the state is in gorg.random."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from gorg.graph.node import Node, splat
from gorg.ir import expr
from gorg.ir.builder import Builder
from gorg.ir.expr import Buffer, Expr
from gorg.ir.maths import sampling
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive
from gorg.ops.elementwise import oracles
from gorg.ops.elementwise.table import call, scale
from gorg.types import dtypes
from gorg.types.variables import Element


@saved.op("FlatIndex")
@attrs.frozen
class FlatIndex(Primitive):
    """Each element's position in row-major order, for a shape whose rank may be unknown."""

    signature = "a[..s] -> u64[..s]"

    def do(self, x: np.ndarray) -> Any:
        return np.arange(x.size, dtype=np.uint64).reshape(x.shape)

    def lower(self, builder: Builder, shape: Index, x: Tensor) -> Tensor:
        dense = Buffer(dtypes.U64, shape)
        return builder.map(
            dense.shape, lambda index: expr.index_value(dense.address(index)).cast(dtypes.U64)
        )


def _halves(x: np.ndarray) -> tuple[Any, Any]:
    """The low 32 bits, and the high."""
    return x.astype(np.uint32), (x >> 32).astype(np.uint32)


def _threefry(key: np.ndarray, counter: np.ndarray) -> Any:
    k0, k1 = _halves(key)
    x0, x1 = _halves(counter)
    keys = k0, k1, k0 ^ k1 ^ sampling.PARITY
    for turn in range(sampling.ROUNDS + 1):
        if turn % 4 == 0:
            injection = turn // 4
            x0 = x0 + keys[injection % 3]
            x1 = x1 + keys[(injection + 1) % 3] + injection
        if turn < sampling.ROUNDS:
            rotation = sampling.ROTATIONS[turn % 8]
            x0 = x0 + x1
            x1 = (x1 << rotation | x1 >> 32 - rotation) ^ x0
    return x0.astype(np.uint64) | x1.astype(np.uint64) << 32


def _up_to(*operands: np.ndarray) -> Any:
    exact = np.frompyfunc(lambda high, low, last: (high << 64 | low) * (last + 1) >> 128, 3, 1)
    return np.asarray(exact(*operands), np.uint64)


def _uniform(bits: np.ndarray, template: np.ndarray) -> Any:
    precision = np.finfo(template.dtype).nmant + 1
    return ((bits >> 64 - precision) / 2**precision).astype(template.dtype)


def _fraction(bits: np.ndarray) -> Any:
    """Strictly between 0 and 1."""
    return (bits >> 11 | 1) / 2**53


def _positive_uniform(bits: np.ndarray, template: np.ndarray) -> Any:
    return np.minimum(_fraction(bits), 1 - np.finfo(template.dtype).epsneg).astype(template.dtype)


def _beyond(tail: np.ndarray) -> Any:
    """The number of standard deviations outside which, on both sides, this probability lies."""
    is_proper = (tail / 2 > 0) & (tail < 2)
    quantile = np.frompyfunc(statistics.NormalDist().inv_cdf, 1, 1)
    return -np.asarray(quantile(np.where(is_proper, tail / 2, 0.5)), np.float64)


def _normal(bits: np.ndarray, template: np.ndarray) -> Any:
    return (np.where(bits >> 63, -1, 1) * _beyond(_fraction(~(bits << 1)))).astype(template.dtype)


def _truncated_normal(bits: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> Any:
    u = _fraction(bits)
    v = _fraction(~bits)  # 1 - u
    a, b = (bound.astype(np.float64) / math.sqrt(2) for bound in (lower, upper))
    centre = v * oracles.erf(a) + u * oracles.erf(b)
    side = np.copysign(1, centre)
    x = side * _beyond(v * oracles.erfc(side * a) + u * oracles.erfc(side * b))
    x = np.where(np.abs(centre) < 1e-2, math.sqrt(2) * oracles.erfinv(np.asarray(centre)), x)

    # Far in a tail, where `erfc` underflows.
    near = np.minimum(side * a, side * b)
    rate = 1 + 1 / (2 * near * near + 3)
    at_a, at_b = (np.exp(rate * (near - abs(y)) * (near + abs(y))) for y in (a, b))
    far = side * near * np.sqrt(2 - 2 * np.log(v * at_a + u * at_b) / (rate * near * near))
    x = np.where(near * math.sqrt(2) > sampling.FAR_TAIL[8 * lower.itemsize], far, x)

    inside = np.clip(x, np.nextafter(lower, upper), np.nextafter(upper, lower))
    return np.where(lower <= upper, inside, np.nan).astype(lower.dtype)


class _Row(NamedTuple):
    scheme: str
    do: Callable[..., Any]
    lower: Callable[..., Expr]
    """From an element of each operand to one of the result."""


_TO_FLOAT = "forall a: Float. u64[..s] -> a[] -> a[..s]"

_TABLE = {
    "threefry": _Row("u64[..s] -> u64[..s] -> u64[..s]", _threefry, sampling.threefry),
    "up_to": _Row("u64[..s] -> u64[..s] -> u64[..s] -> u64[..s]", _up_to, sampling.up_to),
    "uniform": _Row(_TO_FLOAT, _uniform, sampling.uniform),
    "positive_uniform": _Row(_TO_FLOAT, _positive_uniform, sampling.positive_uniform),
    "normal": _Row(_TO_FLOAT, _normal, sampling.normal),
    "truncated_normal": _Row(
        "forall a: Float. u64[..s] -> a[..s] -> a[..s] -> a[..s]",
        _truncated_normal,
        sampling.truncated_normal,
    ),
}


@saved.op("Sample", name=saved.one_of(*_TABLE))
@attrs.frozen
class Sample(Primitive):
    """An elementwise function that makes random bits, or gives them a distribution."""

    name: str

    def __str__(self) -> str:
        return self.name

    @property
    def signature(self) -> str:
        return _TABLE[self.name].scheme

    def diff_wrt(self) -> Sequence[bool]:
        return [False] + [self.name == "truncated_normal"] * (self.arity - 1)

    def do(self, *inputs: np.ndarray) -> Any:
        return _TABLE[self.name].do(*inputs)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        """Differentiate cdf(x) = (1 - u) cdf(lower) + u cdf(upper), at a fixed u."""

        def towards(bound: Node, bits: Node) -> Node:
            densities = call("exp", (output - bound) * (output + bound) / 2)
            return scale(grad, floats("positive_uniform", bits, output.dtype) * densities)

        bits, lower, upper = inputs
        return None, towards(lower, ~bits), towards(upper, bits)

    def lower(self, builder: Builder, shape: Index, *inputs: Tensor) -> Tensor:
        scalar = _TABLE[self.name].lower
        return builder.map(shape, lambda i: scalar(*(x.at(i) for x in inputs)))


def floats(name: str, bits: Node, dtype: Element) -> Node:
    return Sample(name)(bits, splat((), dtype))

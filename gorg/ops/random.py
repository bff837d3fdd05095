"""The ops that a random draw is made of. They are pure: the state is in gorg.random."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, blank
from gorg.ir import expr, sampling
from gorg.ir.builder import Builder
from gorg.ir.expr import Buffer, Expr
from gorg.ir.stages import Tensor
from gorg.ops import oracles
from gorg.ops.base import Primitive
from gorg.ops.elementwise import call, scale
from gorg.types import dtypes
from gorg.types.schemes import Scheme
from gorg.types.syntax import parse_scheme
from gorg.types.terms import TensorType
from gorg.types.variables import Element


@attrs.frozen
class FlatIndex(Primitive):
    """Each element's position in row-major order, for a shape whose rank may be unknown."""

    def type(self) -> Scheme:
        return parse_scheme("a[..s] -> u64[..s]")

    def diff_wrt(self) -> Sequence[bool]:
        return [False]

    def do(self, *inputs: np.ndarray) -> Any:
        return np.arange(inputs[0].size, dtype=np.uint64).reshape(inputs[0].shape)

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        dense = Buffer(dtypes.U64, result.shape.sizes)
        return builder.map(
            dense.shape, lambda index: expr.index_value(dense.address(index)).cast(dtypes.U64)
        )


def _threefry(key: np.ndarray, counter: np.ndarray) -> Any:
    k0, k1, x0, x1 = ((x >> shift).astype(np.uint32) for x in (key, counter) for shift in (0, 32))
    keys = k0, k1, k0 ^ k1 ^ sampling.PARITY
    for turn in range(sampling.ROUNDS + 1):
        if turn % 4 == 0:
            x0, x1 = x0 + keys[turn // 4 % 3], x1 + keys[(turn // 4 + 1) % 3] + turn // 4
        if turn < sampling.ROUNDS:
            x0, rotation = x0 + x1, sampling.ROTATIONS[turn % 8]
            x1 = (x1 << rotation | x1 >> 32 - rotation) ^ x0
    return x0.astype(np.uint64) | x1.astype(np.uint64) << 32


def _up_to(*operands: np.ndarray) -> Any:
    exact = np.frompyfunc(lambda high, low, last: (high << 64 | low) * (last + 1) >> 128, 3, 1)
    return np.asarray(exact(*operands), np.uint64)


def _uniform(bits: np.ndarray, model: np.ndarray) -> Any:
    precision = np.finfo(model.dtype).nmant + 1
    return ((bits >> 64 - precision) / 2**precision).astype(model.dtype)


def _fraction(bits: np.ndarray) -> Any:
    return (bits >> 11 | 1) / 2**53


def _positive_uniform(bits: np.ndarray, model: np.ndarray) -> Any:
    return np.minimum(_fraction(bits), 1 - np.finfo(model.dtype).epsneg).astype(model.dtype)


def _beyond(tail: np.ndarray) -> Any:
    """The number of standard deviations outside which, on both sides, this probability lies."""
    is_proper = (tail / 2 > 0) & (tail < 2)
    quantile = np.frompyfunc(statistics.NormalDist().inv_cdf, 1, 1)
    return -np.asarray(quantile(np.where(is_proper, tail / 2, 0.5)), np.float64)


def _normal(bits: np.ndarray, model: np.ndarray) -> Any:
    return (np.where(bits >> 63, -1, 1) * _beyond(_fraction(~(bits << 1)))).astype(model.dtype)


def _truncated_normal(bits: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> Any:
    u, v = _fraction(bits), _fraction(~bits)
    a, b = (bound.astype(np.float64) / math.sqrt(2) for bound in (lower, upper))
    centre = v * oracles.erf(a) + u * oracles.erf(b)
    side = np.copysign(1, centre)
    x = side * _beyond(v * oracles.erfc(side * a) + u * oracles.erfc(side * b))
    x = np.where(np.abs(centre) < 1e-2, math.sqrt(2) * oracles.erfinv(np.asarray(centre)), x)

    near = np.minimum(side * a, side * b)
    rate = 1 + 1 / (2 * near * near + 3)
    at_a, at_b = (np.exp(rate * (near - abs(y)) * (near + abs(y))) for y in (a, b))
    far = side * near * np.sqrt(2 - 2 * np.log(v * at_a + u * at_b) / (rate * near * near))
    x = np.where(near * math.sqrt(2) > sampling.FAR_TAIL[8 * lower.itemsize], far, x)

    inside = np.clip(x, np.nextafter(lower, upper), np.nextafter(upper, lower))
    return np.where(lower <= upper, inside, np.nan).astype(lower.dtype)


_TO_FLOAT = "forall a: Float. u64[..s] -> a[] -> a[..s]"

# For each name: its scheme, its `do`, and its scalar expression.
_TABLE: dict[str, tuple[str, Callable[..., Any], Callable[..., Expr]]] = {
    "threefry": ("u64[..s] -> u64[..s] -> u64[..s]", _threefry, sampling.threefry),
    "up_to": ("u64[..s] -> u64[..s] -> u64[..s] -> u64[..s]", _up_to, sampling.up_to),
    "uniform": (_TO_FLOAT, _uniform, sampling.uniform),
    "positive_uniform": (_TO_FLOAT, _positive_uniform, sampling.positive_uniform),
    "normal": (_TO_FLOAT, _normal, sampling.normal),
    "truncated_normal": (
        "forall a: Float. u64[..s] -> a[..s] -> a[..s] -> a[..s]",
        _truncated_normal,
        sampling.truncated_normal,
    ),
}


@attrs.frozen
class Sample(Primitive):
    """An elementwise function that makes random bits, or gives them a distribution."""

    name: str

    def __str__(self) -> str:
        return self.name

    def type(self) -> Scheme:
        return parse_scheme(_TABLE[self.name][0])

    def diff_wrt(self) -> Sequence[bool]:
        return [False] + [self.name == "truncated_normal"] * (self.arity - 1)

    def do(self, *inputs: np.ndarray) -> Any:
        return _TABLE[self.name][1](*inputs)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        """Differentiate cdf(x) = (1 - u) cdf(lower) + u cdf(upper), at a fixed u."""

        def towards(bound: Node, bits: Node) -> Node:
            densities = call("exp", (output - bound) * (output + bound) / 2)
            return scale(grad, floats("positive_uniform", bits, output.dtype) * densities)

        bits, lower, upper = inputs
        return None, towards(lower, ~bits), towards(upper, bits)

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        scalar = _TABLE[self.name][2]
        return builder.map(result.shape.sizes, lambda i: scalar(*(x.at(i) for x in inputs)))


def floats(name: str, bits: Node, dtype: Element) -> Node:
    result: Node = Sample(name)(bits, blank((), dtype))
    return result

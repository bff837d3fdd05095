"""The three transforms. None normalises, pads or crops, and each one's gradient is one of them.

The matrix of `Fft` is symmetric, so it is its own transpose. `RealFft` and `HermitianFft` are each
other's, but for a conjugate and for how often each element of a half spectrum is in the whole.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.node import Node, last_sizes, splat
from gorg.ir import expr
from gorg.ir.algorithms import fourier
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr
from gorg.ir.routines import Transform
from gorg.ir.stages import Index, Tensor
from gorg.ops import saved
from gorg.ops.base import Primitive, along
from gorg.ops.creation.arrays import iota
from gorg.ops.elementwise.casting import astype
from gorg.ops.elementwise.complexes import conj
from gorg.ops.elementwise.table import where
from gorg.ops.shapes.measuring import as_data
from gorg.types import sizes
from gorg.types.dtypes import INFO
from gorg.types.sizes import Size


@saved.op("Fft", axis=saved.AXIS, is_inverse=saved.FLAG)
@attrs.frozen
class Fft(Primitive):
    axis: int
    is_inverse: bool

    title = "fft"

    @property
    def signature(self) -> str:
        return along(self.axis, "forall a: Complex. a[..s, n] -> a[..s, n] where n >= 1")

    def do(self, z: np.ndarray) -> Any:
        if self.is_inverse:
            return np.fft.ifft(z, axis=self.axis, norm="forward")
        return np.fft.fft(z, axis=self.axis)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        return [self(grad)]

    def lower(self, builder: Builder, shape: Index, z: Tensor) -> Tensor:
        if builder.has_routines:
            kind = Transform.INVERSE if self.is_inverse else Transform.FORWARD
            return _by_routine(builder, kind, z, Tensor.new(z.dtype, shape), self.axis)
        return fourier.transform(builder, z, self.axis, is_inverse=self.is_inverse)


@saved.op("RealFft")
@attrs.frozen
class RealFft(Primitive):
    """The half of the forward transform that decides the rest."""

    title = "rfft"
    signature = (
        "forall a: f32 | f64, b: Complex. a[..s, n] -> b[..s, n//2 + 1]"
        " where b = promote(a, complex), n >= 1"
    )

    def diff_wrt(self) -> Sequence[bool]:
        return [True]

    def do(self, x: np.ndarray) -> Any:
        return np.fft.rfft(x)

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        (length,) = last_sizes(inputs[0], 1)
        return [HermitianFft()(_weighted_conjugate(grad, length, 0.5), splat((length,)))]

    def lower(self, builder: Builder, shape: Index, x: Tensor) -> Tensor:
        if builder.has_routines:
            dtype = np.result_type(x.dtype, np.complex64)
            return _by_routine(builder, Transform.REAL, x, Tensor.new(dtype, shape))
        z = builder.map(x.shape, lambda index: expr.pair(x.at(index), 0))
        whole = fourier.transform(builder, z, -1)
        return builder.map(shape, lambda i: _real_at_ends(whole.at(i), i[-1], x.shape[-1]))


@saved.op("HermitianFft")
@attrs.frozen
class HermitianFft(Primitive):
    """The inverse transform of the spectrum that has this half, and the second operand's length.

    It ignores the imaginary part of the first element, and for an even length of the last.
    """

    title = "irfft"
    signature = (
        "forall a: Complex, c: f32 | f64. a[..s, m] -> b[n] -> c[..s, n]"
        " where c = real(a), m = n//2 + 1, n >= 1"
    )

    def diff_wrt(self) -> Sequence[bool]:
        return True, False

    def do(self, half: np.ndarray, template: np.ndarray) -> Any:
        return np.fft.irfft(half, len(template), norm="forward")

    def sym_diff(self, inputs: Sequence[Node], output: Node, grad: Node) -> Sequence[Node | None]:
        (length,) = last_sizes(output, 1)
        return _weighted_conjugate(RealFft()(grad), length, 2), None

    def lower(self, builder: Builder, shape: Index, half: Tensor, template: Tensor) -> Tensor:
        if builder.has_routines:
            result = Tensor.new(INFO[half.dtype].part, shape)
            return _by_routine(builder, Transform.HERMITIAN, half, result)
        length = shape[-1]

        def conjugate(index: Index) -> Expr:
            *line, position = index
            is_given = expr.at_least(length, 2 * position)
            given = half.at(index, is_given).conj()
            mirrored = half.at((*line, length - position), ~is_given)
            return _real_at_ends(expr.select(is_given, given, mirrored), position, length)

        # A real result is its own conjugate, so the forward transform serves.
        whole = fourier.transform(builder, builder.map(shape, conjugate), -1)
        return builder.map(shape, lambda index: whole.at(index).real)


def _by_routine(
    builder: Builder, kind: Transform, x: Tensor, result: Tensor, axis: int = -1
) -> Tensor:
    shape = (result if kind is Transform.HERMITIAN else x).shape
    before, after = sizes.product(shape[:axis]), sizes.product(shape[axis:][1:])
    builder.routine("fourier", (before, shape[axis], after, int(kind)), [x], [result])
    return result


def _real_at_ends(z: Expr, position: Size, length: Size) -> Expr:
    """Those of a half spectrum, which are their own mirror images."""
    twice = expr.index_value(2 * position)
    is_end = twice.equals(0) | twice.equals(expr.index_value(length))
    return expr.pair(z.real, expr.select(is_end, 0, z.imag))


def _weighted_conjugate(half: Node, length: Size, weight: float) -> Node:
    """With `weight` for the elements that have a mirror image."""
    twice = 2 * iota(length // 2 + 1)
    is_mirrored = (twice > 0) & (twice < as_data(length))
    weights = where(is_mirrored, np.float32(weight), np.float32(1))
    weighted: Node = conj(half) * astype(weights, half.dtype)
    return weighted

"""Discrete Fourier transforms of any length, as in `numpy.fft` and the array API standard.

`n`, or an entry of `s`, is the length of the signal, to which an axis is first cropped or padded
with zeros. It may be a symbolic size, or an integer scalar, which gives a size from data. `norm`
says which direction divides by that length: "backward", "forward", or with "ortho" each by its
root. Floats of up to 32 bits are transformed in c64, and all else in c128.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

from gorg.errors import BadValueError, StaticBoundsError, ZeroDivisorError
from gorg.graph import symbolic
from gorg.graph.node import Node, as_node, holds_nodes, last_sizes, refuse, splat
from gorg.ops import numbers
from gorg.ops.base import check_device, from_end, listed
from gorg.ops.creation.arrays import iota
from gorg.ops.elementwise.casting import (
    as_float,
    astype,
    converted,
    require_class,
    result_dtype,
    suggest,
    widened,
)
from gorg.ops.elementwise.complexes import conj
from gorg.ops.elementwise.table import call, where
from gorg.ops.fourier.transforms import Fft, HermitianFft, RealFft
from gorg.ops.indexing.slicing import Unslice, take_range
from gorg.ops.shapes.extents import template
from gorg.ops.shapes.layout import moveaxis
from gorg.ops.shapes.measuring import as_data
from gorg.ops.shapes.padding import roll
from gorg.types import dtypes, sizes
from gorg.types.promotion import Rule, Weak
from gorg.types.sizes import Size
from gorg.types.variables import Element

# fmt: off
__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]
# fmt: on

_Axes: TypeAlias = Sequence[int] | None
_Norm: TypeAlias = str | None
_Plan: TypeAlias = list[tuple[int, Size]]
"""Each axis that is transformed, counted from the end, and the signal's length along it."""


def _axis(x: Node, axis: Any) -> int:
    if symbolic.is_int(axis) and x.type.shape.row is None and not -x.ndim <= axis < x.ndim:
        refuse(f"there is no axis {axis} in {x.type}", StaticBoundsError)
    return from_end(x, axis)


def _size(x: Node, axis: int) -> Size:
    return last_sizes(x, -axis)[0]


def _length(n: Any) -> Size:
    if symbolic.is_size(n):
        return symbolic.as_size(n)
    if not isinstance(n, Node) or n.type.shape.sizes:
        refuse(f"a length is an int, a size or an integer scalar, not {n!r}", given=n)
    return _size(template([n]), -1)


def _step(x: Node, n: Any, axis: Any, *, is_half: bool = False) -> tuple[int, Size]:
    """If `x` is half of a spectrum, the signal's length is taken to be even."""
    axis = _axis(x, axis)
    own = 2 * (_size(x, axis) - 1) if is_half else _size(x, axis)
    length = own if n is None else _length(n)
    if sizes.is_nonnegative(-length):
        refuse(f"a transform needs a length of at least 1, not {length}", BadValueError)
    return axis, length


def _plan(x: Node, s: Any, axes: Any, *, is_half: bool = False) -> _Plan:
    if axes is None:
        axes = range(-(x.ndim if s is None else len(_sequence(s, "s"))), 0)
    axes = _sequence(axes, "axes")
    lengths = [None] * len(axes) if s is None else _sequence(s, "s")
    if len(lengths) != len(axes):
        refuse(f"there are {len(lengths)} lengths in s for {len(axes)} axes", BadValueError)
    plan = []
    for number, (n, axis) in enumerate(zip(lengths, axes, strict=True), 1):
        is_whole = symbolic.is_int(n) and n == -1
        is_doubled = is_half and number == len(axes) and not is_whole
        plan.append(_step(x, None if is_whole else n, axis, is_half=is_doubled))
    return plan


def _sequence(given: Any, name: str) -> list[Any]:
    if not hasattr(given, "__iter__"):
        refuse(f"{name} is a sequence, with an entry for each axis, not {given!r}", given=given)
    return list(given)


def _last(plan: _Plan) -> tuple[int, Size]:
    if not plan:
        refuse("a real transform needs at least one axis", StaticBoundsError)
    return plan[-1]


def _fitted(x: Node, axis: int, length: Size) -> Node:
    """Cropped, or padded with zeros. With symbolic sizes, a call may do either."""
    size = _size(x, axis)
    kept = sizes.minimum(size, length)
    if kept != size:
        x = take_range(x, axis, 0, kept)
    return x if kept == length else Unslice(axis, 1)(x, splat((0, length)))


def _complex_dtype(x: Node) -> Element:
    return result_dtype(Rule.PROMOTE, [x.dtype, Weak.COMPLEX])


def _normalised(x: Node, plan: _Plan, norm: _Norm, *, is_inverse: bool) -> Node:
    if not isinstance(norm, str | None) or norm not in (None, "backward", "ortho", "forward"):
        refuse(f"norm is 'backward', 'ortho' or 'forward', not {norm!r}", BadValueError)
    lengths = [length for _, length in plan if length != 1]
    if not lengths or (norm or "backward") == ("forward" if is_inverse else "backward"):
        return x
    # In the width of `x`, since a device may have no f64.
    part = result_dtype(Rule.REAL, [x.dtype])
    count = functools.reduce(operator.mul, (astype(as_data(n), part) for n in lengths))
    factor = call("reciprocal", call("sqrt", count) if norm == "ortho" else count)
    return call("multiply", x, astype(factor, x.dtype))


def _along_each(z: Node, plan: _Plan, *, is_inverse: bool) -> Node:
    for axis, length in plan:
        z = Fft(axis, is_inverse)(_fitted(z, axis, length))
    return z


def _complex(x: Node, plan: _Plan, norm: _Norm, *, is_inverse: bool) -> Node:
    if not plan:
        return x
    z = _along_each(astype(x, _complex_dtype(x)), plan[::-1], is_inverse=is_inverse)
    return _normalised(z, plan, norm, is_inverse=is_inverse)


def _from_real(x: Node, plan: _Plan, norm: _Norm, *, is_inverse: bool = False) -> Node:
    """The inverse is only ever along one axis."""
    axis, length = _last(plan)
    require_class(x, dtypes.ANY - dtypes.COMPLEX)
    signal = widened(as_float(x))
    half = RealFft()(moveaxis(_fitted(signal, axis, length), axis, -1))
    z = _along_each(moveaxis(half, -1, axis), plan[-2::-1], is_inverse=False)
    return _normalised(conj(z) if is_inverse else z, plan, norm, is_inverse=is_inverse)


def _to_real(x: Node, plan: _Plan, norm: _Norm, *, is_inverse: bool = True) -> Node:
    """The forward one is only ever along one axis."""
    axis, length = _last(plan)
    suggest(x.dtype, dtypes.COMPLEX)
    z = astype(x, _complex_dtype(x))
    z = _along_each(z if is_inverse else conj(z), plan[:-1], is_inverse=True)
    half = moveaxis(_fitted(z, axis, length // 2 + 1), axis, -1)
    signal = moveaxis(HermitianFft()(half, splat((length,))), -1, axis)
    signal = _normalised(signal, plan, norm, is_inverse=is_inverse)
    if plan[1:]:
        return signal
    # NumPy gives 16-bit floats back as they came, unless another axis has made them complex.
    return astype(signal, result_dtype(Rule.QUOTIENT, [result_dtype(Rule.REAL, [x.dtype])]))


def fft(x: Any, /, n: Any = None, axis: int = -1, norm: _Norm = None) -> Node:
    """`a[..s, n] -> b[..s, n] where b = promote(a, complex)`: the transform along one axis.

    >>> gorg.evaluate(gorg.fft.fft([1, 2, 3, 4]))
    array([10.+0.j, -2.+2.j, -2.+0.j, -2.-2.j])
    """
    x = as_node(x)
    return _complex(x, [_step(x, n, axis)], norm, is_inverse=False)


def ifft(x: Any, /, n: Any = None, axis: int = -1, norm: _Norm = None) -> Node:
    """`a[..s, n] -> b[..s, n] where b = promote(a, complex)`: undoes `fft`.

    >>> gorg.evaluate(gorg.fft.ifft([3, -1]))
    array([1.+0.j, 2.+0.j])
    """
    x = as_node(x)
    return _complex(x, [_step(x, n, axis)], norm, is_inverse=True)


def rfft(x: Any, /, n: Any = None, axis: int = -1, norm: _Norm = None) -> Node:
    """`a[..s, n] -> b[..s, n//2 + 1]`: `fft` of real numbers, without the negative frequencies.

    >>> x = gorg.input("x", "f32[n]")
    >>> gorg.fft.rfft(x, 2 * x.shape[0]).type
    c64[n + 1]
    """
    x = as_node(x)
    return _from_real(x, [_step(x, n, axis)], norm)


def irfft(x: Any, /, n: Any = None, axis: int = -1, norm: _Norm = None) -> Node:
    """`a[..s, m] -> b[..s, 2*m - 2]`: undoes `rfft`. A signal of odd length needs its `n`.

    >>> gorg.evaluate(gorg.fft.irfft(gorg.fft.rfft([1, 2, 3]), 3))
    array([1., 2., 3.])
    """
    x = as_node(x)
    return _to_real(x, [_step(x, n, axis, is_half=True)], norm)


def hfft(x: Any, /, n: Any = None, axis: int = -1, norm: _Norm = None) -> Node:
    """`a[..s, m] -> b[..s, 2*m - 2]`: the real `fft` of a Hermitian signal, from its first half.

    >>> gorg.evaluate(gorg.fft.hfft([1, 2j, 3]))
    array([ 4.,  2.,  4., -6.])
    """
    x = as_node(x)
    return _to_real(x, [_step(x, n, axis, is_half=True)], norm, is_inverse=False)


def ihfft(x: Any, /, n: Any = None, axis: int = -1, norm: _Norm = None) -> Node:
    """`a[..s, n] -> b[..s, n//2 + 1]`: undoes `hfft`.

    >>> gorg.fft.ihfft(gorg.input("x", "f64[8]")).type
    c128[5]
    """
    x = as_node(x)
    return _from_real(x, [_step(x, n, axis)], norm, is_inverse=True)


def fftn(x: Any, /, s: Any = None, axes: _Axes = None, norm: _Norm = None) -> Node:
    """`a[..s] -> b[..s]`: `fft` along several axes: by default all, or the last `len(s)`.

    In `s`, -1 leaves an axis as long as it is.

    >>> gorg.fft.fftn(gorg.input("x", "f32[l, m, n]"), (8, -1), (0, 2)).type
    c64[8, m, n]
    """
    x = as_node(x)
    return _complex(x, _plan(x, s, axes), norm, is_inverse=False)


def ifftn(x: Any, /, s: Any = None, axes: _Axes = None, norm: _Norm = None) -> Node:
    """`a[..s] -> b[..s]`: undoes `fftn`.

    >>> gorg.fft.ifftn(gorg.input("x", "c64[l, m, n]")).type
    c64[l, m, n]
    """
    x = as_node(x)
    return _complex(x, _plan(x, s, axes), norm, is_inverse=True)


def rfftn(x: Any, /, s: Any = None, axes: _Axes = None, norm: _Norm = None) -> Node:
    """`a[..s, n] -> b[..s, n//2 + 1]`: `rfft` along the last of `axes`, and `fft` along the rest.

    >>> gorg.fft.rfftn(gorg.input("x", "f64[l, m, n]")).type
    c128[l, m, n//2 + 1]
    """
    x = as_node(x)
    return _from_real(x, _plan(x, s, axes), norm)


def irfftn(x: Any, /, s: Any = None, axes: _Axes = None, norm: _Norm = None) -> Node:
    """`a[..s, m] -> b[..s, 2*m - 2]`: undoes `rfftn`. An odd length on the last axis needs `s`.

    >>> x = gorg.input("x", "f64[m, n]")
    >>> gorg.fft.irfftn(gorg.fft.rfftn(x), x.shape, (0, 1)).type
    f64[m, n]
    """
    x = as_node(x)
    return _to_real(x, _plan(x, s, axes, is_half=True), norm)


def fft2(x: Any, /, s: Any = None, axes: _Axes = (-2, -1), norm: _Norm = None) -> Node:
    """`a[..s, m, n] -> b[..s, m, n]`: `fftn`, by default along the last two axes.

    >>> gorg.evaluate(gorg.fft.fft2([[1, 2], [3, 4]])).real
    array([[10., -2.],
           [-4.,  0.]])
    """
    return fftn(x, s, axes, norm)


def ifft2(x: Any, /, s: Any = None, axes: _Axes = (-2, -1), norm: _Norm = None) -> Node:
    """`a[..s, m, n] -> b[..s, m, n]`: undoes `fft2`.

    >>> gorg.fft.ifft2(gorg.input("x", "c64[batch, m, n]"), (4, 4)).type
    c64[batch, 4, 4]
    """
    return ifftn(x, s, axes, norm)


def rfft2(x: Any, /, s: Any = None, axes: _Axes = (-2, -1), norm: _Norm = None) -> Node:
    """`a[..s, m, n] -> b[..s, m, n//2 + 1]`: `rfftn`, by default along the last two axes.

    >>> gorg.fft.rfft2(gorg.input("x", "u8[480, 640]")).type
    c128[480, 321]
    """
    return rfftn(x, s, axes, norm)


def irfft2(x: Any, /, s: Any = None, axes: _Axes = (-2, -1), norm: _Norm = None) -> Node:
    """`a[..s, m, n] -> b[..s, m, 2*n - 2]`: undoes `rfft2`.

    >>> gorg.fft.irfft2(gorg.input("x", "c64[480, 321]")).type
    f32[480, 640]
    """
    return irfftn(x, s, axes, norm)


def _frequencies(cycles: Node, n: Any, d: Any, dtype: Any) -> Node:
    """From the number of cycles in `n` samples."""
    spacing = d if numbers.is_number(d) else as_node(d)
    if not holds_nodes((n, d)) and numbers.is_number(d) and n * d == 0:
        refuse(f"{n} samples that are {d} apart have no frequencies", ZeroDivisorError)
    step = 1.0 / (n * spacing)
    if dtype is None:
        frequencies: Node = cycles * step
        return frequencies
    whole = astype(cycles, dtype)
    require_class(whole, dtypes.FLOAT)
    return call("multiply", whole, converted(step, whole.dtype))


def _samples(n: Any) -> Size:
    if not symbolic.is_size(n) and not isinstance(n, Node):
        refuse(f"n is an integer, not {n!r}", BadValueError, given=n)
    length = _length(n)
    if sizes.is_nonnegative(-length - 1):
        refuse(f"n cannot be negative, as {n} is", BadValueError)
    return length


def fftfreq(n: Any, /, d: Any = 1.0, *, dtype: Any = None, device: None = None) -> Node:
    """`f64[n]`: the frequency of each element of `fft`, for `n` samples that are `d` apart.

    >>> gorg.evaluate(gorg.fft.fftfreq(4, 0.5))
    array([ 0. ,  0.5, -1. , -0.5])
    """
    check_device(device)
    length = _samples(n)
    cycles = iota(length)
    signed = where(2 * cycles < as_data(length), cycles, cycles - as_data(length))
    return _frequencies(signed, n, d, dtype)


def rfftfreq(n: Any, /, d: Any = 1.0, *, dtype: Any = None, device: None = None) -> Node:
    """`f64[n//2 + 1]`: the frequency of each element of `rfft`.

    >>> gorg.evaluate(gorg.fft.rfftfreq(4, 0.5))
    array([0. , 0.5, 1. ])
    """
    check_device(device)
    return _frequencies(iota(_samples(n) // 2 + 1), n, d, dtype)


def _shifted(x: Node, axes: Any, direction: int) -> Node:
    chosen = [_axis(x, axis) for axis in listed(range(x.ndim) if axes is None else axes)]
    shifts = [symbolic.public(direction * (_size(x, axis) // 2), as_node) for axis in chosen]
    return roll(x, shifts, chosen)


def fftshift(x: Any, /, axes: int | _Axes = None) -> Node:
    """`a[..s] -> a[..s]`: with frequency 0 moved to the middle of these axes, or of all.

    >>> gorg.evaluate(gorg.fft.fftshift([0, 1, 2, -2, -1]))
    array([-2, -1,  0,  1,  2])
    """
    return _shifted(as_node(x), axes, 1)


def ifftshift(x: Any, /, axes: int | _Axes = None) -> Node:
    """`a[..s] -> a[..s]`: undoes `fftshift`.

    >>> gorg.evaluate(gorg.fft.ifftshift([-2, -1, 0, 1, 2]))
    array([ 0,  1,  2, -2, -1])
    """
    return _shifted(as_node(x), axes, -1)

"""Linear quantisation to whole bytes. These give ONNX's numbers, at no more than floats' speed."""

from __future__ import annotations

from typing import Any

import gorg
from gorg import Node
from gorg.onnx.converters.axes import on_axis
from gorg.onnx.converters.windows import Ints, conv
from gorg.onnx.protos import dtype_of
from gorg.onnx.scope import Converter, Scope


def _spread(x: Node, setting: Node, axis: int, block_size: int, scope: Scope) -> Node:
    """A scale or a zero point is for the whole tensor, for each index of an axis, or for blocks."""
    if block_size:
        return gorg.take(setting, gorg.arange(x.shape[axis]) // block_size, axis)
    if setting.size == 1:
        return setting.reshape(())
    scope.require_shape("a scale or a zero point", setting, [x.shape[axis]])
    return on_axis(setting, axis, x.ndim)


def quantise(
    x: Node, scale: Node, zero: Node | None = None, *,
    axis: int = 1, block_size: int = 0, output_dtype: int = 0, saturate: int = 1, scope: Scope,
) -> Node:  # fmt: skip
    y = gorg.round(x.astype(scale.dtype) / _spread(x, scale, axis, block_size, scope))
    # gorg's casts saturate.
    if zero is None:
        return y.astype(dtype_of(output_dtype) if output_dtype else gorg.uint8)
    return (y + _spread(x, zero, axis, block_size, scope).astype(y.dtype)).astype(zero.dtype)


def dequantise(
    x: Node, scale: Node, zero: Node | None = None, *,
    axis: int = 1, block_size: int = 0, output_dtype: int = 0, scope: Scope,
) -> Node:  # fmt: skip
    y = _centred(x, None if zero is None else _spread(x, zero, axis, block_size, scope))
    y = y.astype(scale.dtype) * _spread(x, scale, axis, block_size, scope)
    return y.astype(dtype_of(output_dtype)) if output_dtype else y


def _centred(x: Node, zero: Node | None) -> Node:
    return x.astype(gorg.int32) if zero is None else x.astype(gorg.int32) - zero


def matmul(a: Node, b: Node, a_zero: Node | None = None, b_zero: Node | None = None) -> Node:
    by_row = a_zero[:, None] if a_zero is not None and a_zero.ndim == 1 else a_zero
    return _centred(a, by_row) @ _centred(b, b_zero)


def integer_conv(
    x: Node, w: Node, x_zero: Node | None = None, w_zero: Node | None = None, *,
    auto_pad: str = "NOTSET", dilations: Ints = (), group: int = 1, kernel_shape: Ints = (),
    pads: Ints = (), strides: Ints = (), scope: Scope,
) -> Any:  # fmt: skip
    """gorg convolves only floats, and f64 holds every sum exactly."""
    x = _centred(x, x_zero).astype(gorg.float64)
    by_filter = None if w_zero is None else _spread(w, w_zero, 0, 0, scope)
    w = _centred(w, by_filter).astype(gorg.float64)
    y = conv(
        x, w, auto_pad=auto_pad, dilations=dilations, group=group, kernel_shape=kernel_shape,
        pads=pads, strides=strides, scope=scope,
    )  # fmt: skip
    return y.astype(gorg.int32)


CONVERTERS: dict[str, Converter] = {
    "ConvInteger": integer_conv,
    "DequantizeLinear": dequantise,
    "MatMulInteger": matmul,
    "QuantizeLinear": quantise,
}

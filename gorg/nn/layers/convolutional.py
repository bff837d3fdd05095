"""The layers for convolution. Channels come before the spatial axes."""

from __future__ import annotations

from typing import Any, ClassVar

from gorg.diagnostics import settings
from gorg.errors import BadValueError
from gorg.graph.node import Node, refuse
from gorg.nn.functional import spatial
from gorg.nn.functional.spatial import Setting, per_axis
from gorg.nn.layers.base import Layer, Shapes
from gorg.nn.state.variables import Parameter
from gorg.ops.elementwise.widths import as_data


class _Convolution(Layer):
    _rank: ClassVar[int]
    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int | None,
        out_channels: int,
        kernel_size: Setting,
        stride: Setting = 1,
        padding: Setting | str = 0,
        dilation: Setting = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        self.out_channels = settings.count("out_channels", out_channels)
        self._has_bias = bias
        self.groups = self._groups = settings.count("groups", groups)
        if out_channels % groups:
            problem = f"out_channels is {out_channels}, which {groups} groups do not divide"
            refuse(problem, BadValueError)
        self.kernel_size = per_axis("kernel_size", kernel_size, self._rank, 1)
        self.stride = per_axis("stride", stride, self._rank, 1)
        self.dilation = per_axis("dilation", dilation, self._rank, 1)
        is_named = isinstance(padding, str) and padding in ("same", "valid")
        self.padding: Any = padding if is_named else per_axis("padding", padding, self._rank, 0)
        self._set_up("in_channels", in_channels, dtype)

    def _weight_shape(self, size: int) -> tuple[int, ...]:
        return self.out_channels, size // self.groups, *self.kernel_size

    def _shapes(self, size: int) -> Shapes:
        bias = (self.out_channels,) if self._has_bias else None
        return {"weight": self._weight_shape(size), "bias": bias}

    def _operands(self, x: Any) -> tuple[Node, Node, Node | None, Setting, Any]:
        x = as_data(x)
        self._check_input(x, -self._rank - 1, "channels")
        return x, self.weight, self.bias, self.stride, self.padding


class Conv1d(_Convolution):
    """`conv1d`, with a weight of `[out_channels, in_channels // groups, kernel_size]`.

    >>> gorg.nn.Conv1d(4, 8, 3)(gorg.input("x", "f32[batch, 4, time]")).type
    f32[batch, 8, time - 2]
    """

    _rank = 1

    def forward(self, x: Any) -> Node:
        return spatial.conv1d(*self._operands(x), self.dilation, self.groups)


class Conv2d(_Convolution):
    """`conv2d`, with a weight of `[out_channels, in_channels // groups, *kernel_size]`.

    >>> gorg.nn.Conv2d(None, 32, 5, padding="same")(gorg.input("x", "f32[n, 1, 28, 28]")).type
    f32[n, 32, 28, 28]
    """

    _rank = 2

    def forward(self, x: Any) -> Node:
        return spatial.conv2d(*self._operands(x), self.dilation, self.groups)


class ConvTranspose2d(_Convolution):
    """`conv_transpose2d`, with a weight of `[in_channels, out_channels // groups, *kernel_size]`.

    >>> gorg.nn.ConvTranspose2d(8, 3, 2, stride=2)(gorg.input("x", "f32[n, 8, h, w]")).type
    f32[n, 3, 2*h, 2*w]
    """

    _rank = 2

    def __init__(
        self,
        in_channels: int | None,
        out_channels: int,
        kernel_size: Setting,
        stride: Setting = 1,
        padding: Setting = 0,
        output_padding: Setting = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Setting = 1,
        *,
        dtype: Any = None,
    ) -> None:
        self.output_padding = per_axis("output_padding", output_padding, 2, 0)
        window = kernel_size, stride, per_axis("padding", padding, 2, 0), dilation
        super().__init__(in_channels, out_channels, *window, groups, bias, dtype=dtype)

    def _weight_shape(self, size: int) -> tuple[int, ...]:
        return size, self.out_channels // self.groups, *self.kernel_size

    def forward(self, x: Any) -> Node:
        operands = self._operands(x)
        return spatial.conv_transpose2d(*operands, self.output_padding, self.groups, self.dilation)

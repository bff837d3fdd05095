"""Initialisers, under PyTorch's names. Each fills a variable or a NumPy array, and returns it.

They follow `gorg.random.seed`, unless they are given a NumPy `generator` or a seed for one. Fans
are read as from a layer's weight: `[outputs, inputs, *kernel]`.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias, TypeVar

import numpy as np

from gorg.diagnostics import settings
from gorg.graph.node import Variable, refuse
from gorg.random import host_generator
from gorg.types import dtypes

__all__ = [
    "calculate_gain", "constant_", "kaiming_normal_", "kaiming_uniform_", "normal_", "ones_",
    "orthogonal_", "uniform_", "xavier_normal_", "xavier_uniform_", "zeros_",
]  # fmt: skip

_T = TypeVar("_T", bound=Variable | np.ndarray)
Source: TypeAlias = "np.random.Generator | int | None"

# Elements to draw at a time, so that 16-bit weights need no room for an f32 copy.
_PIECE = 2**16

_GAINS = {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75} | dict.fromkeys(
    ("linear", "conv1d", "conv2d", "conv_transpose2d", "sigmoid"), 1.0
)


def _layout(tensor: Any) -> np.ndarray:
    if not isinstance(tensor, Variable | np.ndarray):
        refuse(f"an initialiser fills a variable or a NumPy array, not {tensor!r}")
    return tensor._storage.host if isinstance(tensor, Variable) else tensor


def _filled(tensor: _T, value: np.ndarray) -> _T:
    if isinstance(tensor, Variable):
        tensor.value = value
    else:
        np.copyto(tensor, value)
    return tensor


def _drawn_dtype(layout: np.ndarray) -> dtypes.DType:
    """NumPy draws no 16-bit floats, so those are f32 draws, rounded."""
    if layout.dtype not in dtypes.FLOAT:
        refuse(f"random weights are real floats, not {layout.dtype}")
    return dtypes.INFO[layout.dtype].arithmetic


def _drawn(tensor: _T, source: Source, method: str, spread: float, offset: float) -> _T:
    layout = _layout(tensor)
    dtype = _drawn_dtype(layout)
    rng = host_generator() if source is None else np.random.default_rng(source)
    in_place = tensor is layout and layout.flags.carray
    result = layout if in_place else np.empty(layout.shape, layout.dtype)
    elements = result.reshape(-1)
    for start in range(0, elements.size, _PIECE):
        piece = elements[start : start + _PIECE]
        piece[:] = getattr(rng, method)(piece.size, dtype) * spread + offset
    return tensor if in_place else _filled(tensor, result)


def _fans(tensor: Any) -> tuple[int, int]:
    shape = _layout(tensor).shape
    if len(shape) < 2:
        refuse(f"fans need at least two axes, and the shape is {list(shape)}")
    taps = math.prod(shape[2:])
    return max(shape[1] * taps, 1), max(shape[0] * taps, 1)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance through an activation. `param` is `leaky_relu`'s slope.

    >>> gorg.nn.init.calculate_gain("relu")
    1.4142135623730951
    """
    settings.one_of("nonlinearity", nonlinearity, *_GAINS, "leaky_relu")
    slope = 0.01 if param is None else settings.number("the slope", param, -math.inf)
    return _GAINS.get(nonlinearity, math.sqrt(2 / (1 + slope**2)))


def constant_(tensor: _T, val: float) -> _T:
    """Every element is `val`.

    >>> gorg.nn.init.constant_(gorg.nn.Linear(3, 2).bias, 0.5).value
    array([0.5, 0.5], dtype=float32)
    """
    return _filled(tensor, np.full_like(_layout(tensor), settings.number("val", val, -math.inf)))


def zeros_(tensor: _T) -> _T:
    """Every element is 0."""
    return constant_(tensor, 0)


def ones_(tensor: _T) -> _T:
    """Every element is 1."""
    return constant_(tensor, 1)


def uniform_(tensor: _T, a: float = 0.0, b: float = 1.0, generator: Source = None) -> _T:
    """Uniform from `a` to `b`.

    >>> gorg.nn.init.uniform_(np.empty(2), 2, 3, generator=0).round(2)
    array([2.64, 2.27])
    """
    low = settings.number("a", a, -math.inf)
    return _drawn(tensor, generator, "random", settings.number("b", b, low) - low, low)


def normal_(tensor: _T, mean: float = 0.0, std: float = 1.0, generator: Source = None) -> _T:
    """Normal, with this mean and standard deviation."""
    spread = settings.number("std", std)
    offset = settings.number("mean", mean, -math.inf)
    return _drawn(tensor, generator, "standard_normal", spread, offset)


def xavier_uniform_(tensor: _T, gain: float = 1.0, generator: Source = None) -> _T:
    """Glorot's: uniform about 0, with variance `2 * gain**2 / (fan_in + fan_out)`."""
    bound = settings.number("gain", gain) * math.sqrt(6 / sum(_fans(tensor)))
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: _T, gain: float = 1.0, generator: Source = None) -> _T:
    """Glorot's: normal about 0, with variance `2 * gain**2 / (fan_in + fan_out)`."""
    deviation = settings.number("gain", gain) * math.sqrt(2 / sum(_fans(tensor)))
    return normal_(tensor, 0, deviation, generator)


def _he_deviation(tensor: Any, slope: float, mode: str, nonlinearity: str) -> float:
    settings.one_of("mode", mode, "fan_in", "fan_out")
    gain = calculate_gain(nonlinearity, slope)
    fan_in, fan_out = _fans(tensor)
    return gain / math.sqrt(fan_in if mode == "fan_in" else fan_out)


def kaiming_uniform_(
    tensor: _T,
    a: float = 0.0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Source = None,
) -> _T:
    """He's: uniform about 0, with variance `calculate_gain(nonlinearity, a)**2` over the fan."""
    bound = math.sqrt(3) * _he_deviation(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: _T,
    a: float = 0.0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Source = None,
) -> _T:
    """He's: normal about 0, with variance `calculate_gain(nonlinearity, a)**2` over the fan."""
    return normal_(tensor, 0, _he_deviation(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: _T, gain: float = 1.0, generator: Source = None) -> _T:
    """`gain` times a matrix whose rows, or else whose columns, are orthonormal."""
    layout = _layout(tensor)
    columns = _fans(tensor)[0]
    draws = normal_(np.empty((len(layout), columns), _drawn_dtype(layout)), generator=generator)
    is_wide = len(layout) < columns
    q, r = np.linalg.qr(draws.T if is_wide else draws)
    q *= np.sign(np.diagonal(r)) * settings.number("gain", gain)  # So that none is more likely.
    return _filled(tensor, (q.T if is_wide else q).reshape(layout.shape).astype(layout.dtype))

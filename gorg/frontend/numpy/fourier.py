"""The rows for `numpy.fft`. They add `out=`, whose rules are stricter there than elsewhere."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from gorg import fft
from gorg.diagnostics import advice
from gorg.errors import BadValueError
from gorg.frontend.numpy import Row, mutation
from gorg.graph.node import Node, refuse
from gorg.ops.shapes.extents import conformed
from gorg.types import sizes
from gorg.types.terms import TensorType


@functools.cache
def _writes_out(name: str) -> bool:
    """Some releases of NumPy ignore `out` in `hfft`, `ifft2` and `irfft2`."""
    function = getattr(np.fft, name)
    sample = np.ones((2, 2))
    out = function(sample)
    return function(sample, out=out) is out


def _stored(name: str, result: Node, out: Any) -> Any:
    if out is None or not _writes_out(name):
        return result
    if not isinstance(out, Node):
        raise advice.not_honoured("out", out)
    problem = f"out is {out.type}, which is not the shape of the result, {{}}"
    pairs = zip(out.type.shape.sizes, result.type.shape.sizes, strict=False)
    if out.ndim != result.ndim or any(sizes.is_nonzero(a - b) for a, b in pairs):
        refuse(problem.format(result.type), BadValueError)
    wanted = TensorType(result.dtype, out.type.shape)
    return mutation.overwrite(out, conformed(result, wanted, problem))


def _along_one(name: str) -> Row:
    def row(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
        return _stored(name, getattr(fft, name)(a, n, axis, norm), out)

    return row


def _along_several(name: str) -> Row:
    def row(a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None) -> Any:
        if out is not None and s is not None and not name.startswith("irfft"):
            # NumPy writes the transform along each axis there, which fits only for some `s`.
            refuse("out= cannot be given with s=; assign the result instead", BadValueError)
        return _stored(name, getattr(fft, name)(a, s, axes, norm), out)

    return row


_KINDS = ("fft", "ifft", "rfft", "irfft")
ALONG_ONE = [getattr(np.fft, name) for name in (*_KINDS, "hfft", "ihfft")]
ALONG_SEVERAL = [getattr(np.fft, kind + rank) for kind in _KINDS for rank in "2n"]

FUNCTIONS: dict[str, Row] = {
    **{f"fft.{x.__name__}": _along_one(x.__name__) for x in ALONG_ONE},
    **{f"fft.{x.__name__}": _along_several(x.__name__) for x in ALONG_SEVERAL},
    "fft.fftfreq": lambda n, d=1.0: fft.fftfreq(n, d),
    "fft.rfftfreq": lambda n, d=1.0: fft.rfftfreq(n, d),
    "fft.fftshift": fft.fftshift,
    "fft.ifftshift": fft.ifftshift,
}

"""Comparing results, and running a function of nodes on a backend."""

import ml_dtypes
import numpy as np

import gorg
from gorg.graph.node import type_of
from gorg.types.dtypes import COMPLEX, INEXACT

# gorg's maths functions are within 4 ulp, and so are NumPy's. OpenCL allows `pow` 16.
_ULPS = {"none": 0, "division": 0, "maths": 8, "order": 64}
_ULPS_ON_DEVICES = {"none": 0, "division": 3, "maths": 20, "order": 64}
# These are computed in f32 and rounded, so only a result that is near a tie can differ.
_ULPS_IN_16_BITS = {"none": 0, "division": 1, "maths": 1, "order": 8}


def assert_same(actual, expected, rounding="none", backend="llvm", *, signed_zeros=True, name=""):
    """The same type and values, up to the kind of rounding that a `Case` names."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert type_of(actual) == type_of(expected), name
    if expected.dtype not in INEXACT:
        np.testing.assert_array_equal(actual, expected, name)
        return
    limits, on_device = ml_dtypes.finfo(expected.dtype), backend == "opencl"
    is_complex = expected.dtype in COMPLEX
    if is_complex and rounding == "division":
        rounding = "maths"
    ulps = (_ULPS_ON_DEVICES if on_device else _ULPS)[rounding]
    if limits.bits == 16:
        ulps = min(ulps, _ULPS_IN_16_BITS[rounding])
    rtol = ulps * float(limits.eps)
    actual, expected = (_parts(x, merges=rounding == "order") for x in (actual, expected))
    sizes = np.where(np.isfinite(expected), np.abs(expected), 0)
    if rounding == "order":  # Terms cancel, so the error goes with their size and not the sum's.
        atol = rtol * float(np.max(sizes, initial=1))
    else:
        atol = float(limits.tiny) if on_device else ulps * float(limits.smallest_subnormal)
    with np.errstate(all="ignore"):
        if is_complex:  # The error of each part goes with the size of the greater.
            is_near = np.abs(actual - expected) <= rtol * sizes.max(0)
            actual = np.where(is_near & (actual != expected), expected, actual)
        np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=name)
    if signed_zeros and rounding != "order":
        zeros = (expected == 0) & (actual == 0)
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]), name)


def _parts(x, *, merges):
    """In f64. Which parts of a complex product are NaN and which infinite depends on its order,
    so if it `merges`, all that are not finite are alike."""
    with np.errstate(invalid="ignore"):
        if x.dtype not in COMPLEX:
            return x.astype(np.float64)
        parts = np.stack([x.real, x.imag]).astype(np.float64)
    return np.where(np.isfinite(x), parts, np.nan) if merges else parts


def run(function, *arrays, backend, constants=False):
    """`function` of the arrays, as constants or as inputs of their own static types."""
    arrays = [np.asarray(array) for array in arrays]
    if constants:
        return gorg.compile([], function(*map(gorg.constant, arrays)), backend=backend)()
    inputs = [gorg.input(f"x{k}", type_of(array)) for k, array in enumerate(arrays)]
    return gorg.compile(inputs, function(*inputs), backend=backend)(*arrays)

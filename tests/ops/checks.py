"""Comparing results, and running a function of nodes on a backend."""

import numpy as np

import gorg
from gorg.graph.node import type_of

# gorg's maths functions are within 4 ulp, and so are NumPy's. OpenCL allows `pow` 16.
_ULPS = {"none": 0, "division": 0, "maths": 8, "order": 64}
_ULPS_ON_DEVICES = {"none": 0, "division": 3, "maths": 20, "order": 64}


def assert_same(actual, expected, rounding="none", backend="llvm", *, signed_zeros=True, name=""):
    """The same type and values, up to the kind of rounding that a `Case` names."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert type_of(actual) == type_of(expected), name
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, name)
        return
    limits, on_device = np.finfo(expected.dtype), backend == "opencl"
    ulps = (_ULPS_ON_DEVICES if on_device else _ULPS)[rounding]
    rtol = ulps * float(limits.eps)
    if rounding == "order":  # Terms cancel, so the error goes with their size and not the sum's.
        atol = rtol * float(np.max(np.abs(expected), where=np.isfinite(expected), initial=1))
    else:
        atol = float(limits.tiny) if on_device else ulps * float(limits.smallest_subnormal)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=name)
    if signed_zeros and rounding != "order":
        zeros = (expected == 0) & (actual == 0)
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]), name)


def run(function, *arrays, backend, constants=False):
    """`function` of the arrays, as constants or as inputs of their own static types."""
    arrays = [np.asarray(array) for array in arrays]
    if constants:
        return gorg.compile([], function(*map(gorg.constant, arrays)), backend=backend)()
    inputs = [gorg.input(f"x{k}", type_of(array)) for k, array in enumerate(arrays)]
    return gorg.compile(inputs, function(*inputs), backend=backend)(*arrays)

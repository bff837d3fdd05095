"""Arrays made from sizes, loop indices and integer scalars, which NumPy does not dispatch on."""

import numpy as np
import pytest

import gorg
from gorg.frontend.numpy import dispatch
from gorg.frontend.numpy.grids import INDEXERS
from tests.ops.checks import assert_same


class Routed:
    """Stands for `np`, and takes each call or subscript straight to its row."""

    def __init__(self, target=np):
        self._target = target

    def __getattr__(self, name):
        return Routed(getattr(self._target, name))

    def __call__(self, *args, **keywords):
        dispatched = dispatch.for_function(self._target, args, keywords)
        return dispatched.function(dispatched.arguments)

    def __getitem__(self, key):
        return INDEXERS[id(self._target)](key)


# `n` is an integer of each kind in turn, `s` is an f32 scalar, and `t` a Python float.
CASES = """
np.zeros(n); np.ones((n, 2), 'i2', 'F'); np.zeros([2, n], dtype=bool, order='C'); np.zeros(shape=n)
np.zeros_like(np.ndarray((n, 2), dtype="f")); np.ones_like(np.empty(n, int))
np.full(n, s); np.full((n, 2), [s, t]); np.full(n, n); np.full(n, t, 'f'); np.full(2, n, dtype='u1')
np.eye(n); np.eye(4, k=n); np.eye(n, 3, -n + 1, int); np.identity(n, 'f'); np.eye(n, dtype=bool)
np.tri(n); np.tri(3, n, -1, bool); np.tri(4, k=n - 2); np.triu(v, n); np.tril(v[:, None] * v, k=-n)
np.arange(n); np.arange(0, 2 * n, 2, dtype='f'); np.arange(n, 0, -1); np.arange(0, n, t)
np.linspace(0, 1, n); np.linspace(s, t, num=n, endpoint=False); np.linspace(0, n, 3, dtype=int)
np.linspace(0, t, n + 2, retstep=True); np.logspace(0, t, n, dtype='f'); np.geomspace(1, t, n + 1)
np.array([n, 1]); np.array([[s, 1], [n, t]]); np.array([s, s]); np.array((n, True), 'i1', ndmin=2)
np.array([v, [1, 2, 3, t]], dtype='f'); np.array(n); np.array([s, 1j], copy=True, order='F')
np.asarray([t, n], 'f'); np.asanyarray([s]); np.ascontiguousarray(s); np.asfortranarray(v, 'f')
np.fromiter(v, int); np.fromiter([n, t], float); np.fromiter(v, 'f', n); np.asarray_chkfinite(v)
np.zeros_like(v, shape=n); np.ones_like(n); np.full_like(v, n, 'i4', 'F'); np.copy(v, order='F')
np.indices((n, 2)); np.indices([2, n], 'f', True); np.fromfunction(lambda i, j: i - j, (n, 2))
np.diag_indices(n); np.triu_indices(n, 1); np.tril_indices(3, n - 2, 4); np.resize(v, (n, 3))
np.hanning(n); np.hamming(n); np.blackman(n); np.bartlett(n); np.delete(v, n); np.delete(v, [n, 0])
np.delete(v, -n); np.delete(v, slice(n, None)); np.partition(v, n)[n]; np.histogram(v, n + 1)
np.mgrid[0:n, :2]; np.mgrid[:n]; np.ogrid[-n:n:2, 0:t:0.5]; np.mgrid[0:t:3j, n:0:-1]
np.mgrid[0:1:n * 1j]; np.ogrid[s:t:n * 1j, :1]; np.mgrid[0:t:0.7]; np.ogrid[0:n,]
np.r_[n, s]; np.r_[0, v, 0:n]; np.r_[t, 0:1:n * 1j]; np.r_[s, t, [n]]; np.r_['0,2', v, v * n]
np.c_[v, v * n]; np.c_[s, n]; np.c_[0:4, v[:, None], v]; np.r_['1,2,0', v, v + n]
"""
V = np.array([1.5, -2.0, 0.25, 7.0])


def given(kind, function):
    """A function of an int, which `function` gets as this kind of integer."""
    rest = V, np.float32(0.5), 2.5
    if kind == "size":
        x, v, s = map(gorg.input, "xvs", ["f64[n]", "f64[4]", "f32[]"])
        compiled = gorg.compile([x, v, s], function(x.shape[0], v, s, 2.5), backend="numpy")
        return lambda n: compiled(np.zeros(n), *rest[:2])
    jitted = gorg.jit(function, backend="numpy")
    return lambda n: jitted(n if kind == "int" else np.int64(n), *rest)


@pytest.mark.parametrize("kind", ["size", "int", "scalar"])
@pytest.mark.parametrize("line", CASES.strip().splitlines(), ids=lambda line: line[:14])
def test_as_numpy(line, kind):
    for expression in line.split("; "):
        code = f"lambda n, v, s, t: {expression}"
        built = given(kind, eval(code, {"np": Routed()}))
        for n in (3, 1, 0):
            plain = np.int64(n) if kind == "scalar" else n
            with np.errstate(all="ignore"):
                expected = eval(code, {"np": np})(plain, V, np.float32(0.5), 2.5)
            pairs = zip(gorg.tree.leaves(built(n)), gorg.tree.leaves(expected), strict=True)
            for ours, theirs in pairs:
                rtol = 1e-6 if theirs.dtype == np.float32 else 1e-14
                message = f"{expression} at {n}"
                np.testing.assert_allclose(ours, theirs, rtol, 1e-15, err_msg=message, strict=True)


@pytest.mark.parametrize(
    "expression",
    [
        "np.eye(4, k=i) @ v",
        "np.tri(i, 4).sum(0) + np.identity(i).sum() + np.triu(v, i)[1]",
        "np.mgrid[0:i, 0:4][0].sum(0) + np.r_[0:i, v].sum() + np.full(i, i).sum()",
        "np.delete(v, i).sum() + np.delete(v[: i + 1], 0).sum() + np.hanning(i).sum()",
        "np.histogram(v[:i], 4)[0] + np.linspace(0, 1, i).sum() + np.array([i, 1, 2, 3.0])",
    ],
)
def test_by_a_loops_index(expression, backend):
    def total(v):
        term = eval(f"lambda i, v: {expression}", {"np": Routed()})
        return gorg.fori_loop(0, 4, lambda i, total: total + term(i, v), gorg.zeros(4))

    expected = sum(eval(expression, {"np": np, "i": i, "v": V}) for i in range(4)) + np.zeros(4)
    assert_same(gorg.jit(total, backend=backend)(V), expected)


@pytest.mark.parametrize(
    "expression",
    [
        "np.zeros(-n)",
        "np.indices((-n, 2))",
        "np.zeros(n, order='Q')",
        "np.array([n * 100, 1], 'u1')",
        "np.fromiter(v, float, 2 * n)",
        "np.delete(v, 2 * n)",
        "np.partition(v, 2 * n)",
        "np.histogram(v, n - 3)",
        "np.asarray_chkfinite(v * n * float('inf'))",
    ],
)
def test_what_numpy_raises_is_raised(expression):
    with pytest.raises((IndexError, OverflowError, ValueError)) as caught:
        eval(expression, {"np": np, "n": 3, "v": V})
    with pytest.raises(caught.type):
        gorg.jit(eval(f"lambda n, v: {expression}", {"np": Routed()}))(3, V)

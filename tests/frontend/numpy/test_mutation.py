"""Changing arrays, through views and aliases, against NumPy."""

import linecache
import re

import numpy as np
import pytest

import gorg
from tests.frontend.python.support import agree, assert_same, transforms_agree

M = np.sin(np.arange(1.0, 21.0)).reshape(4, 5)
STATEMENTS = [
    "m[1] = 2",
    "m[1, -2] = m[0, 0]",
    "m[1:, ::2] = m[:-1, ::-2]",
    "m[..., None, 0] = m[:, 1:2]",
    "m[[0, 2, 2]] *= 3",
    "m[[0, 1], [3, 3]] = [1, 2]",
    "m[m > 0] = 0.5",
    "m[m > 0] **= 2",
    "m[m[:, 0] > 0, 1:] += 1",
    "m[np.argmax(m[:, 0])] = m[np.argmin(m[:, 0])]",
    "m[0] = m[1:2]",
    "m[2][3] -= 1",
    "m.T[1:3][0] = m[0, :4]",
    "m[::-1].T[::2, 1] /= 2",
    "m[1:][m[1:] > 0] = -1",
    "m[1:][[0, 2]] = 4",
    "m.reshape(-1)[3:12] *= 2",
    "m.ravel()[7] = 1; m.flatten()[8] = 1; m.T.ravel()[9] = 1; m.flat[2] = 6",
    "m[:, 1:].reshape(-1)[0] = 9; m[:, :4].reshape(4, 2, 2)[0, 1] = 9",
    "a = m; a += 1; b = m.copy(); b += 1; c = np.array(m); c += 1; d = np.asarray(m); d *= 2",
    "row = m[0]; x = m[0, 0]; m += 1; x += 1; m[1] = row * x",
    "first, second = np.split(m, 2); second -= first",
    "np.flip(m, 1)[:, 0] = np.diagonal(m)",
    "for row in m: row -= row.mean()",
    "m[:, :4] @= m[:, 1:]",
    "np.multiply(m, m[::-1], out=m); np.sin(m[0], m[1])",
    "np.add(m, 1, out=m, where=m > 0); np.sum(m[1:], axis=0, out=m[0])",
    "m[1].fill(3); np.fill_diagonal(m, m[0, 4])",
    "m.sort(); m[1:].sort(axis=0)",
    "np.add.at(m, ([0, 0, 1], [2, 2, 2]), m[3, :3]); np.maximum.at(m[0], [1, 1], m[2, :2])",
    "np.copyto(m, m[0], where=m < 0); np.putmask(m, m > 0.5, [1.0, 2.0]); m.put([0, 7], [5, 6])",
    "np.put_along_axis(m, np.argsort(m)[:, :1], 0, 1); np.place(m, m > 0, m[0] * 2)",
    "z = m * (1 + 2j); z.real[0] = 1; z.imag *= 2; m[:] = abs(z)",
    "k = np.zeros(5, int); k[:] = m[0] * 9; k[0] = 2.7; m[1] = k",
    "t = np.zeros((5, 4)); view = t.T[1:]; t[:, 1] = m[0]; view += m[1]; m += t.T",
    "s = np.zeros(()); r = s; s += m[0, 0]; m *= r",
]


def function_of(statement, has_source=True):
    source = f"def f(m):\n    {statement}\n    return m * 1\n"
    name = f"<{statement}>"
    if has_source:
        linecache.cache[name] = len(source), None, source.splitlines(True), name
    names = {"np": np}
    exec(compile(source, name if has_source else "<none>", "exec"), names)
    return names["f"]


@pytest.mark.parametrize("statement", STATEMENTS)
@pytest.mark.opencl_sample(statement=STATEMENTS[2:3])
def test_it_does_what_numpy_does(statement, backend):
    agree(function_of(statement), (M,), (-M,), (np.asfortranarray(M),), backend=backend)


@pytest.mark.parametrize("statement", STATEMENTS)
def test_it_needs_no_source(statement):
    if ".flat[" not in statement and "z.imag" not in statement:
        agree(function_of(statement, has_source=False), (M,))


@pytest.mark.parametrize("statement", STATEMENTS)
def test_it_can_be_differentiated_and_mapped(statement):
    transforms_agree(function_of(statement), M)


@pytest.mark.parametrize("statement", STATEMENTS[:-4])
def test_it_means_the_same_in_a_graph_that_is_built_by_hand(statement):
    statement = re.sub(r"np.(as)?array\(m\)", r"np.\1array(m, like=m)", statement)
    f = function_of(statement.replace("m.flat[2] = 6", ""))
    x = gorg.input("x", "f64[4, 5]")
    m = x * 1
    before = m.sum()
    f(m)
    assert_same(gorg.compile([x], (before, m), backend="numpy")(M), (M.sum(), f(M.copy())))


@pytest.mark.parametrize(
    "statement",
    ["k = m.astype(int); k += 0.5", "m[0] += m", "np.diagonal(m)[0] = 1", "m[0, 0][...] = 1"],
)
def test_what_numpy_refuses_is_refused(statement):
    f = function_of(statement)
    with pytest.raises((TypeError, ValueError)):
        f(M.copy())
    with pytest.raises(gorg.GorgError):
        gorg.jit(f, backend="numpy")(M.copy())


def shifted(a, b):
    a[1:] += b[:-1]
    b[0] = 7
    return a.sum()


@pytest.mark.parametrize(
    "parts",
    [lambda m: (m, m), lambda m: (m[1:], m[:-1]), lambda m: (m[:, 0], m[::-1, 0])],
)
def test_arguments_may_overlap(parts, backend):
    compiled = gorg.jit(shifted, backend=backend)
    for split in (lambda m: (m[:2], m[2:]), parts, parts):
        ours, theirs = M.copy(), M.copy()
        assert_same((compiled(*split(ours)), ours), (shifted(*split(theirs)), theirs))


def test_a_scalar_argument_is_not_changed_and_an_array_of_no_axes_is():
    def f(x):
        x += 1
        return x

    agree(f, (np.float64(1),), (np.array(1.0),), (np.float64(2),), (1.0,))


def test_with_a_signature_and_nested():
    @gorg.jit(signature="f64[n] -> f64[]")
    def centre(v):
        v -= v.mean()
        return v[0]

    def f(m):
        local = np.arange(3.0)
        return centre(m[1]) + centre(local) + local[2]

    m = M.copy()
    centre(m[0])
    assert m[0].sum() == pytest.approx(0, abs=1e-12)
    agree(f, (M,))


def test_a_variable_is_changed_at_once_outside_a_trace():
    w = gorg.variable([1.0, 2.0])
    same = w
    w -= 0.5
    assert w is same
    assert w.value.tolist() == [0.5, 1.5]


def test_a_change_that_may_reach_an_argument_raises_only_if_it_would():
    def f(x):
        if x[0, 0] > 0:
            x = x * 2
        x[0] = 1
        return x

    compiled = agree(f, (M,))
    with pytest.raises(gorg.GorgError, match="two names may hold one array"):
        compiled(-M)

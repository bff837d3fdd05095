"""Functions that look at sizes, on operands whose sizes are known only while a call runs."""

import itertools
import warnings

import numpy as np
import pytest

import gorg

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 4))

# `v` has `i` elements and `w` has `j`. `m` has `i` rows and `j` columns.
CASES = """
np.sum(m, 0); np.mean(v); np.max(v); np.argmin(m); np.std(m, 1); np.prod(v); np.cumsum(m)
np.sort(m, 0); np.median(v); np.median(m); np.quantile(v, 0.3); np.searchsorted(np.sort(v), w)
np.concatenate([v[:1], v[1:], w]); m.reshape(-1); m.reshape(m.shape[0], -1); np.kron(v, w)
np.diff(v, 2); np.pad(v, 2); np.pad(v, 1, "edge"); np.roll(m, 3); np.tile(v, 2); v[::-2]; v[-1]
np.dot(m, w); np.dot(v, w); np.linalg.norm(m); np.tril(m); np.diag(v); np.trace(m)
np.einsum("ii", m); np.linalg.det(m); np.linalg.solve(m, w); np.linalg.matrix_power(m, 1)
np.interp(0.1, np.sort(v), w); np.searchsorted(np.sort(v), 0, sorter=np.argsort(np.sort(w)))
np.gradient(v); np.gradient(v, np.sort(w)); np.convolve(v, w); np.maximum.accumulate(m)
np.lib.stride_tricks.sliding_window_view(v, 2); np.repeat(v, [2, 0, 3]); np.repeat(v, v > 0)
np.split(m, 3)[1]; np.hypot.reduce(np.append(-v, -1))
"""
EXPRESSIONS = CASES.strip().replace("\n", "; ").split("; ")


def computed(text, x, i, j):
    return eval(text, {"np": np, "v": x[0, :i], "w": x[1, :j], "m": x[:i, :j]})


def numpys(text, i, j):
    """None if it raises."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return computed(text, X, i, j)
        except (IndexError, ValueError, np.linalg.LinAlgError):
            return None


@pytest.mark.opencl_sample(text=["np.median(v)"])
@pytest.mark.parametrize("text", EXPRESSIONS)
def test_it_gives_numpys_result_and_raises_where_that_does(text, backend):
    jitted = gorg.jit(lambda x, i, j: computed(text, x, i, j), backend=backend)
    for i, j in itertools.product([0, 1, 3, 4], repeat=2):
        wanted = numpys(text, i, j)
        if wanted is None:
            with pytest.raises(gorg.GorgError):
                jitted(X, i, j)
        else:
            np.testing.assert_allclose(jitted(X, i, j), wanted, 1e-10, 1e-12, strict=True)
    assert jitted.compile_count == 1


@pytest.mark.sample(text=["np.mean(v)", "np.median(v)", "np.diff(v, 2)", "np.roll(m, 3)"])
@pytest.mark.parametrize(
    "text", [x for x in EXPRESSIONS if all(numpys(x, i, i) is not None for i in range(5))]
)
def test_the_same_with_a_loops_index(text):
    def term(x, i):
        return np.nansum(computed(text, x, i, i))

    total = gorg.jit(lambda x: gorg.fori_loop(0, 5, lambda i, t: t + term(x, i), 0.0))(X)
    with warnings.catch_warnings(action="ignore"):
        assert total == pytest.approx(sum(term(X, i) for i in range(5)))


@pytest.mark.parametrize("text", ["v.squeeze()", "np.cov(m)", "np.insert(v, 0, 1)", "len(v)"])
def test_what_needs_a_number_is_refused(text):
    with pytest.raises(gorg.TypeCheckError, match=r"may or may not be 1|cannot be decided"):
        gorg.jit(lambda x, k: computed(text, x, k[0], k[1]))(X, np.array([2, 2]))
    # But it can have the value of an argument that is a Python int.
    found = gorg.jit(lambda x, i, j: computed(text, x, i, j))(X, 2, 2)
    np.testing.assert_allclose(found, computed(text, X, 2, 2), 1e-14)


@pytest.mark.parametrize(
    "f",
    [
        lambda v, w: gorg.vmap(lambda a, b: (a, b))(v, w),
        lambda v, w: gorg.jvp(lambda a: a, [v], [w]),
    ],
)
def test_transforms_check_that_sizes_agree(f, backend):
    jitted = gorg.jit(lambda x, i, j: f(x[:i], x[:j]), backend=backend)
    assert [part.tolist() for part in jitted(X[0], 2, 2)] == [X[0, :2].tolist()] * 2
    with pytest.raises(gorg.TypeCheckError):
        jitted(X[0], 2, 3)

"""NumPy's functions whose results have a size from data."""

import numpy as np
import pytest

import gorg
from tests.ops.checks import assert_same

RNG = np.random.default_rng(0)
TYPES = {"v": "f64[n]", "z": "c128[n]", "k": "i32[n]", "m": "f32[n, 3]"}

CASES = """
np.nonzero(v); m.nonzero(); np.where(m > 0); np.flatnonzero(m); np.argwhere(m); np.argwhere(k)
np.argwhere(k.sum() > 1); np.nonzero(z); np.nonzero(m[:, None] * m[..., None])
np.compress(k, m, 0); np.compress(k > 1, m); np.extract(m > 0, m); np.compress([1, 0, 1], m, -1)
np.unique(v, True, True, True); np.unique(v, return_counts=True, equal_nan=False)
np.unique(k); np.unique(m, return_inverse=True); np.unique(k > 1, return_index=True)
np.unique(z, return_inverse=True, return_counts=True)[1:]; np.unique(k + 1j * k[::-1])
np.unique_all(v); np.unique_counts(m); np.unique_inverse(k); np.sort(np.unique_values(k))
np.unique(m, True, True, True, axis=0); np.unique(m > 0, axis=-1); np.unique(k.sum(), True, True)
np.unique(m[k > 0], return_counts=True); np.unique(v[k > 0], True, True, True)
np.bincount(k); np.bincount(k > 1); np.bincount(k, minlength=5); np.bincount(k, None, k.sum() % 9)
np.bincount(np.append(k, 1), np.append(m[:, 0], 2), 3); np.bincount(k[v > 0].astype(np.uint8))
np.repeat(v, k); np.repeat(m, k, 0); np.repeat(m, k.sum() % 3, 1); np.repeat(v, k > 0)
np.repeat(m, k.sum(keepdims=True) % 4); np.repeat(v[k > 1], k[k > 1]); m.T.repeat(k, -1)
"""
LINES = CASES.strip().splitlines()


def arrays(n):
    v = RNG.choice([-1, 0, 0.5, 2, np.nan, np.inf], n)
    z = RNG.choice([0, 1, 1j, 1 + 1j, complex(np.nan, 1), complex(0, np.nan)], n)
    k = RNG.integers(0, 4, n).astype(np.int32)
    return {"v": v, "z": z, "k": k, "m": RNG.integers(-1, 2, (n, 3)).astype(np.float32)}


@pytest.mark.opencl_sample(line=[LINES[3], LINES[9], LINES[11]])
@pytest.mark.parametrize("line", LINES, ids=range(len(LINES)))
def test_one_compile_gives_numpys_results_at_every_size(line, backend):
    code = f"[{line.replace(';', ',')}]"
    inputs = {name: gorg.input(name, text) for name, text in TYPES.items()}
    compiled = gorg.compile([*inputs.values()], eval(code, {"np": np}, inputs), backend=backend)
    for n in (0, 1, 1, 2, 3, 17, 300):
        given = arrays(n)
        found, wanted = compiled(*given.values()), eval(code, {"np": np}, given)
        for ours, theirs in zip(gorg.tree.leaves(found), gorg.tree.leaves(wanted), strict=True):
            assert_same(ours, theirs, name=f"n = {n}")


def test_weights_of_no_elements_give_integers_as_in_numpy():
    jitted = gorg.jit(lambda k, w: np.bincount(k, w, 2))
    for n in (2, 3, 4, 0):
        k, w = np.arange(n), np.ones(n)
        assert_same(jitted(k, w), np.bincount(k, w, 2))


@pytest.mark.parametrize(
    "f",
    [
        lambda x, k: np.unique(x) ** 2,
        lambda x, k: np.unique(np.stack([k, x], 1), axis=0) ** 2,
        lambda x, k: np.bincount(k, x**2) ** 2,
        lambda x, k: np.repeat(x, k) ** 2,
        lambda x, k: np.repeat(x, k[0]) ** 2,
        lambda x, k: np.compress(k, x) ** 2,
    ],
)
def test_derivatives(f, backend):
    x, direction = RNG.normal(size=(2, 5))
    k = np.array([2, 0, 3, 0, 1])

    def both(x, k):
        slope = gorg.grad(lambda x: gorg.sum(f(x, k)))(x)
        return slope @ direction, gorg.jvp(lambda x: f(x, k), [x], [direction])[1]

    reverse, forward = gorg.jit(both, backend=backend)(x, k)
    wanted = (f(x + 1e-6 * direction, k) - f(x - 1e-6 * direction, k)) / 2e-6
    np.testing.assert_allclose(forward, wanted, atol=1e-6)
    np.testing.assert_allclose(reverse, wanted.sum(), atol=1e-6)


def test_inside_a_loop(backend):
    def score(row):
        values, counts = np.unique(row, return_counts=True)
        return np.sum(np.repeat(values, counts + 1)) + np.bincount(row[row > 1]).size

    rows = RNG.integers(0, 4, (6, 3))
    jitted = gorg.jit(
        lambda rows: gorg.scan(lambda _, x: (0, score(x)), 0, rows)[1], backend=backend
    )
    assert jitted(rows).tolist() == [*map(score, rows)]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("np.bincount(k - 1)", ValueError),
        ("np.bincount(k, minlength=k[0] - 1)", ValueError),
        ("np.bincount(k, minlength=-1)", ValueError),
        ("np.bincount(k, k[1:])", ValueError),
        ("np.bincount(k[None])", ValueError),
        ("np.bincount(k / 2)", TypeError),
        ("np.bincount(k, k * 1j)", TypeError),
        ("np.bincount(k + 2**50)", MemoryError),
        ("np.repeat(k, k - 1)", ValueError),
        ("np.repeat(k, k[0] - 1)", ValueError),
        ("np.repeat(k, k / 2)", TypeError),
        ("np.compress(k, k[1:])", IndexError),
        ("np.compress(k[None], k)", ValueError),
        ("np.where(k, k)", ValueError),
    ],
)
def test_errors_are_numpys(text, error, backend):
    def f(k):
        return eval(text, {"np": np}, {"k": k})

    with pytest.raises(error):
        f(np.arange(3))
    with pytest.raises(error):
        gorg.jit(f, backend=backend)(np.arange(3))


def test_counts_whose_sum_wraps_raise(backend):
    repeated = gorg.jit(lambda k: np.repeat(k, k), backend=backend)
    with pytest.raises(ValueError, match="add up to more"):
        repeated(np.array([2**62] * 4 + [3]))

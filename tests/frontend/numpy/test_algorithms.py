"""Functions whose compiled form is another algorithm than NumPy's, on operands that reach it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gorg


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


@pytest.mark.sample(dtype=["i8"])
@pytest.mark.parametrize("dtype", ["i8", "u8", "i4", "u2", "i1"])
def test_isin_of_narrow_and_wide_ranges(dtype, backend):
    random = np.random.default_rng(0)
    limits = np.iinfo(dtype)
    low = np.array(range(limits.min, limits.min + 100), dtype)
    high = np.array(range(limits.max - 99, limits.max + 1), dtype)
    both = np.concatenate([low, high])
    f = gorg.jit(lambda x, tests: np.isin(x, tests), backend=backend)
    for source in (low, high, both):
        for height, count in [(50, 70), (1, 90), (40, 0), (0, 80), (45, 1)]:
            x, tests = random.choice(both, (height, 3)), random.choice(source, count)
            assert_array_equal(f(x, tests), np.isin(x, tests), strict=True)


def test_isin_in_lanes_and_loops(backend):
    random = np.random.default_rng(0)
    x, tests = random.integers(-99, 99, (2, 4, 70))
    tests[1] *= 10**9
    expected = [np.isin(*pair) for pair in zip(x, tests, strict=True)]

    def in_turn(x, tests):
        found = np.zeros(x.shape, bool)
        for row in range(len(x)):
            found[row] = np.isin(x[row], tests[row])
        return found

    for f in (gorg.vmap(lambda x, tests: np.isin(x, tests)), in_turn):
        assert_array_equal(gorg.jit(f, backend=backend)(x, tests), expected)


def test_isin_finds_either_zero_and_no_nan(backend):
    x = np.array([np.nan, 0.0, -0.0, np.inf, -np.inf, 1, 2])
    f = gorg.jit(lambda x, tests: np.isin(x, tests), backend=backend)
    for tests in ([np.nan, -0.0, np.inf], [0.0, 1, -np.inf]):
        assert_array_equal(f(x, np.tile(tests, 30)), np.isin(x, tests))


@pytest.mark.sample(dtype=["f8"])
@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i1", "u4", "?", "c8"])
def test_repeat_of_short_and_long_runs(dtype, backend):
    random = np.random.default_rng(0)
    f = gorg.jit(lambda x, counts: np.repeat(x, counts), backend=backend)
    for length, most in [(300, 4), (41, 200), (9, 1), (0, 1), (5000, 3)]:
        x, counts = random.integers(9, size=length).astype(dtype), random.integers(0, most, length)
        assert_same_bits(f(x, counts), np.repeat(x, counts))


def test_repeat_refuses_counts_whose_sum_wraps(backend):
    f = gorg.jit(lambda x, counts: np.repeat(x, counts), backend=backend)
    for counts in ([2**62] * 4, [2**62, 2**62, 0, 1], [2**63 - 1, 2**63 - 1, 2, 3], [5, -1, 0, 0]):
        with pytest.raises(ValueError, match="repeats cannot be negative, or add up"):
            f(np.ones(4), np.array(counts))


def test_repeat_has_gradients_in_lanes(backend):
    def slopes(x, counts):
        return gorg.vmap(gorg.grad(lambda row: (np.repeat(row, counts) ** 2).sum()))(x)

    x, counts = np.arange(8.0).reshape(2, 4), np.array([0, 20, 1, 0])
    assert_array_equal(gorg.jit(slopes, backend=backend)(x, counts), 2 * x * counts)


@pytest.mark.parametrize("columns", [0, 1, 12, 70])
def test_vander_rounds_as_running_products_do(columns, backend):
    x = np.append(np.random.default_rng(0).normal(size=40), [-0.0, np.inf, 1e200])
    with np.errstate(over="ignore"):
        expected = np.vander(x, columns)
    assert_same_bits(gorg.jit(lambda x: np.vander(x, columns), backend=backend)(x), expected)


def test_vander_has_a_gradient_at_zero(backend):
    x = np.array([0, -2, 0.5])
    slope = gorg.jit(gorg.grad(lambda x: np.vander(x, 4).sum()), backend=backend)
    assert_allclose(slope(x), 3 * x**2 + 2 * x + 1)


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2"])
def test_frexp_at_the_ends_of_the_range(dtype, backend):
    limits = np.finfo(dtype)
    tiny = limits.smallest_subnormal
    sizes = [0, tiny, 3 * tiny, limits.tiny - tiny, limits.tiny, 0.5, 1, 3, limits.max, np.inf]
    x = np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    found = gorg.jit(lambda x: np.frexp(x), backend=backend)(x)
    for ours, theirs in zip(found, np.frexp(x), strict=True):
        assert_same_bits(ours[:-1], theirs[:-1])
        assert_array_equal(ours[-1], theirs[-1])  # A device may store any NaN for another.


@pytest.mark.parametrize(
    "pick",
    [lambda a: a[np.triu_indices(30, 1)], lambda a: a[:, np.arange(400) ** 3 % 30]],
    ids=["two axes", "one axis"],
)
def test_constant_indices_need_no_pass_to_check_them(pick, backend):
    f = gorg.jit(pick, backend=backend)
    for size in (30, 31, 33):
        a = np.random.default_rng(0).normal(size=(size, size))
        assert_array_equal(f(a), pick(a))
    with pytest.raises(IndexError, match="index 29 is out of bounds"):
        f(np.ones((29, 29)))
    assert "reduce" not in gorg.jit(pick).executable(a).explain()


def test_indices_from_outside_are_checked_at_each_call():
    indices = np.arange(400) ** 3 % 30
    f = gorg.jit(lambda a: a[indices])
    f(np.ones(30))
    indices[7] = 30
    with pytest.raises(IndexError, match="index 30 is out of bounds"):
        f(np.ones(30))

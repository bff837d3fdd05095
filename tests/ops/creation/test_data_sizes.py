"""Arrays that are made from a size which is data, beside NumPy's."""

import itertools

import numpy as np
import pytest

import gorg
from tests.ops.checks import assert_same

MAKERS = [
    "xp.zeros(k)",
    "xp.ones((2, k), 'f')",
    "xp.full([k, k + 1], 2.5)",
    "xp.empty((k, 0))",
    "xp.zeros(xp.stack([k, k]))",
    "xp.eye(k)",
    "xp.eye(2, k, 1)",
    "xp.broadcast_to(np.arange(2), (k, 2))",
    "xp.linspace(1, 3, k)",
    "xp.linspace(0, np.ones(2), k, endpoint=False)",
]


@pytest.mark.parametrize("dtype", ["i64", "i8"])
@pytest.mark.parametrize("text", MAKERS)
def test_a_scalar_as_a_size(text, dtype, backend):
    k = gorg.input("k", f"{dtype}[]")
    made = gorg.compile([k], eval(text, {"xp": gorg, "np": np, "k": k}), backend=backend)
    for count in (0, 1, 5):
        wanted = eval(text, {"xp": np, "np": np, "k": count})
        assert_same(made(count), wanted, "maths", backend)
    with pytest.raises(ValueError, match="cannot be negative"):
        made(-1)


def test_one_node_is_one_size():
    k = gorg.input("k", "i64[]")
    assert gorg.zeros(k).shape == gorg.arange(k).shape == gorg.eye(k).shape[1:]


def test_a_size_is_one_integer():
    for text in ("f32[]", "bool[]", "i64[2, 2]"):
        with pytest.raises(gorg.TypeCheckError, match="a size is one integer"):
            gorg.zeros(gorg.input("k", text))


def test_the_length_of_a_scan(backend):
    def powers(x, k):
        return gorg.scan(lambda c, _: (c * x, c), 1.0, length=k)[1]

    def both(x, k):
        return powers(x, k), gorg.grad(lambda x: powers(x, k).sum())(x)

    jitted = gorg.jit(both, backend=backend)
    for k, slope in [(0, 0), (1, 0), (4, 17)]:
        assert_same(jitted(np.float64(2), k)[0], 2.0 ** np.arange(k))
        assert jitted(np.float64(2), k)[1] == slope
    with pytest.raises(ValueError, match="cannot be negative"):
        jitted(np.float64(2), -1)


RANGES = {
    "int": ([-3, 0, 7], [-2, 1, 3]),
    "i8": (np.int8([-3, 0, 7]), np.int8([-2, 1, 3])),
    "u64": (np.uint64([4]), np.uint64([1, 3])),
    "float": ([-1.5, 0.0, 0.3, 1.0], [-0.25, 0.1, 1e308, np.inf]),
    "f32": (np.float32([-1.5, 0.1, 1]), np.float32([-0.25, 0.1])),
}


@pytest.mark.opencl_sample(kind=["int"])
@pytest.mark.parametrize("kind", RANGES)
def test_arange_of_values(kind, backend):
    def ranges(xp, start, stop, step):
        others = [xp.arange(start, stop, step, dtype) for dtype in ("f", "i")]
        return xp.arange(stop), xp.arange(start, stop), xp.arange(start, stop, step), *others

    jitted = gorg.jit(lambda *given: ranges(gorg, *given), backend=backend)
    ends, steps = RANGES[kind]
    for given in itertools.product(ends, ends, steps):
        if abs(given[2]) > 1e9:  # NumPy finds that the second element fits no i32.
            assert_same(jitted(*given)[2], np.arange(*given))
            continue
        for found, wanted in zip(jitted(*given), ranges(np, *given), strict=True):
            assert_same(found, wanted, name=str(given))
    assert jitted.compile_count == 1


@pytest.mark.parametrize(
    ("given", "error"),
    [
        ((0, 3, 0), ZeroDivisionError),
        (np.array([0, 3, 0]), ValueError),
        ((0.0, np.nan, 1.0), ValueError),
        ((0.0, -np.inf, 1.0), ValueError),
    ],
)
def test_a_range_with_no_length(given, error, backend):
    with pytest.raises(error), np.errstate(all="ignore"):
        np.arange(*given)
    with pytest.raises(error):
        gorg.jit(lambda *given: gorg.arange(*given), backend=backend)(*given)


def test_a_range_has_gradients_by_its_start_and_step():
    slopes = gorg.grad(lambda *given: gorg.arange(*given).sum(), (0, 1, 2))(0.0, 1.0, 0.3)
    assert slopes == (4, 0, 6)


def test_a_range_of_local_sizes_may_be_empty(backend):
    def term(xp, i, x):
        kept = x[x > i].shape[0]
        return xp.arange(2, i).sum() + xp.arange(i, 3, 2).sum() + xp.arange(kept - 2).sum()

    def total(x):
        return gorg.fori_loop(0, 6, lambda i, t: t + term(gorg, i, x), 0)

    x = np.arange(5)
    assert gorg.jit(total, backend=backend)(x) == sum(term(np, i, x) for i in range(6))

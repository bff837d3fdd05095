"""f16 and bf16: rounded after each op as NumPy and ml_dtypes do, and summed in f32."""

import functools

import attrs
import ml_dtypes
import numpy as np
import pytest

import gorg
from gorg.backends.llvm import target
from gorg.ops.creation.random import Sample, floats
from gorg.types.dtypes import BF16, F16, NAMES

pytestmark = pytest.mark.parametrize("dtype", [F16, BF16], ids=NAMES.get)


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def every(dtype):
    return np.arange(2**16, dtype=np.uint16).view(dtype)


def normal(dtype, *shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def compiled(function, backend, *arrays):
    inputs = [gorg.input(f"x{k}", f"{NAMES[x.dtype]}{list(x.shape)}") for k, x in enumerate(arrays)]
    return gorg.compile(inputs, function(*inputs), backend=backend)


def run(function, backend, *arrays):
    return compiled(function, backend, *arrays)(*arrays)


def assert_same(found, expected):
    """Bit for bit, but for which NaN it is."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    found, expected = (np.asarray(x).astype(np.float64) for x in (found, expected))
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(*(np.signbit(x) & ~np.isnan(x) for x in (found, expected)))


def assert_rounded_once(found, exact, dtype):
    """Within half a step, and the error of f32."""
    assert found.dtype == dtype
    limits = ml_dtypes.finfo(dtype)
    slack = 1e-5 * np.abs(exact).max() + float(limits.smallest_subnormal)
    np.testing.assert_allclose(found.astype(np.float64), exact, float(limits.eps) / 2, slack)


def arithmetic(x, y):
    return x + y, x - y, x * y, x / y, np.sqrt(x), (x * y + x) / y - x * 3, np.where(x < y, -x, y)


def check_arithmetic(dtype, backend):
    x = every(dtype)[3:]
    y = np.random.default_rng(0).permutation(x)
    y[::2] = x[::2] * normal(dtype, len(x[::2]))  # Near enough for a sum to need rounding.
    for found, expected in zip(run(arithmetic, backend, x, y), arithmetic(x, y), strict=True):
        assert_same(found, expected)


def near_ties(dtype, source):
    """Each value, each point half-way between two, and the neighbours of those."""
    exact = np.unique(every(dtype).astype(np.float64))
    last = float(ml_dtypes.finfo(dtype).max)
    ends = [-1e300, 1e-300, -0.0, 2 * last, 1.5 * last - exact[exact < last].max() / 2]
    points = np.concatenate([exact, (exact[1:] + exact[:-1]) / 2, ends])
    if np.dtype(source).kind == "f":
        points = points.astype(source)
        return np.concatenate([points, *(np.nextafter(points, source(x)) for x in (0, np.inf))])
    limits = np.iinfo(source)
    points = points[(points >= limits.min) & (points < limits.max)].astype(source)
    return np.concatenate([points, points + 1, points - 1, np.array([limits.max], source)])


def check_casts(dtype, backend):
    sources = np.float32, np.float64, np.int16, np.int32, np.uint32, np.int64, np.uint64
    arrays = [near_ties(dtype, source) for source in sources] + [every(F16), every(BF16)]
    results = run(lambda *xs: [x.astype(dtype) for x in xs], backend, *arrays)
    for found, array in zip(results, arrays, strict=True):
        assert_same(found, array.astype(dtype))


@pytest.mark.opencl_sample(dtype=[F16])
def test_arithmetic_is_rounded_after_each_op(dtype, backend):
    check_arithmetic(dtype, backend)


def test_a_cast_rounds_once(dtype, backend):
    check_casts(dtype, backend)


@pytest.mark.sample(cpu=["x86-64"], dtype=[F16])
@pytest.mark.parametrize("cpu", ["x86-64", "sandybridge", "haswell"])
def test_older_cpus_round_alike(dtype, cpu, monkeypatch):
    if target.host().is_x86 and target.named(cpu).vector_bytes <= target.host().vector_bytes:
        monkeypatch.setenv("GORG_CPU", cpu)
    check_arithmetic(dtype, "llvm")
    check_casts(dtype, "llvm")


def test_a_cast_through_f32_rounds_twice(dtype, backend):
    x = np.array([1 + float(ml_dtypes.finfo(dtype).eps) / 2 + 2**-40] * 2)
    twice, once = run(lambda x: (x.astype(np.float32).astype(dtype), x.astype(dtype)), backend, x)
    assert (twice == 1).all()
    assert (once > 1).all()


def test_casts_to_other_dtypes(dtype, backend):
    def casts(x):
        return [gorg.astype(x, other) for other in (bool, np.int8, np.uint64, np.float64)]

    x = every(dtype)
    for found, expected in zip(
        run(casts, backend, x), gorg.evaluate(casts(x.astype(np.float32))), strict=True
    ):
        assert_same(found, expected)


def test_nextafter_takes_one_step(dtype, backend):
    x = every(dtype)
    y = np.array([[np.inf], [-np.inf], [1.0], [np.nan]], dtype)
    assert_same(run(gorg.nextafter, backend, x, y), np.nextafter(x, y))


def test_maths_functions_are_those_of_f32(dtype, backend):
    x = normal(dtype, 1000)
    functions = np.exp, np.tanh, np.sin, lambda x: np.hypot(x, 2)
    results = run(lambda x: [f(x) for f in functions], backend, x)
    for found, function in zip(results, functions, strict=True):
        assert_rounded_once(found, function(x.astype(np.float64)), dtype)


def test_moves_keep_every_value(dtype, backend):
    def moves(x):
        rows = x.reshape(256, 256)
        picked = x[np.array([5, 40000, 31745])]
        return rows.T[::-1], np.pad(x[::3], 2), np.concatenate([x[7:], picked]), np.roll(rows, 1, 1)

    x = every(dtype)
    for found, expected in zip(run(moves, backend, x), moves(x), strict=True):
        assert_same(found, expected)


def test_constants_come_back_from_the_disk_cache(dtype):
    def scaled(table, x):
        return (x * table).max(0) * table

    x = normal(dtype, 300, 300)
    for table in x, x, -x:
        assert_same(run(functools.partial(scaled, table), "llvm", x), scaled(table, x))


def test_order(dtype, backend):
    def ordered(x):
        return np.argsort(x, kind="stable"), np.max(x[:50]), np.argmin(x[:50]), np.max(x)

    x = np.concatenate([normal(dtype, 50), np.array([np.nan, np.inf, -0.0, 0.0, -np.inf], dtype)])
    wide = ordered(x.astype(np.float32))
    for found, expected in zip(run(ordered, backend, x), wide, strict=True):
        np.testing.assert_array_equal(found.astype(np.float64), expected)


SUMS = {
    "sum": lambda x: x.sum(0),
    "whole": lambda x: x.sum(),
    "cumsum": lambda x: x.cumsum(0),
    "matrix": lambda x: x.T @ x,
    "transposed": lambda x: x[:70] @ x[:90].T,
    "vector": lambda x: x[:, 0] @ x,
    "rows": lambda x: x @ x[0],
}


@pytest.mark.opencl_sample(name=["matrix"], dtype=[BF16])
@pytest.mark.parametrize("name", SUMS)
def test_sums_are_kept_in_f32(dtype, backend, name):
    x = np.abs(normal(dtype, 3001, 19))
    assert_rounded_once(run(SUMS[name], backend, x), SUMS[name](x.astype(np.float64)), dtype)


def test_softmax_rounds_once(dtype, backend):
    x = normal(dtype, 3, 5000)
    weights = np.exp(x.astype(np.float64))
    exact = weights / weights.sum(-1, keepdims=True)
    assert_rounded_once(run(gorg.nn.softmax, backend, x), exact, dtype)


def test_the_gradient_of_a_gather_is_summed_in_f32(dtype, backend):
    def slope(table, rows):
        return gorg.gradients(table[rows].astype(np.float32).sum(), table)

    found = run(slope, backend, np.zeros((2, 3), dtype), np.ones(4096, np.int64))
    assert_same(found, np.array([[0] * 3, [4096] * 3], dtype))


def test_a_loop_rounds_its_carry_on_each_turn(dtype, backend):
    def total(x):
        return gorg.scan(lambda carry, item: (carry + item, carry), x[0], x)[0]

    x = np.ones(3000, dtype)
    assert run(total, backend, x) == 2 / float(ml_dtypes.finfo(dtype).eps)


def test_views_and_updates_take_no_memory(dtype, compiled_backend):
    table = gorg.variable(np.ones((1000, 50), dtype))
    row = gorg.input("row", "i64[]")
    new = table.at[row].set(table.T[::-1, 0] * 2)
    step = gorg.compile([row], [], updates={table: new}, backend=compiled_backend)
    assert "i0 < 1000" not in step.explain()
    step(3)
    assert table.value.astype(np.float32).sum() == 1001 * 50


@pytest.mark.parametrize("other", ["same", "f32"])
def test_widened_weights_are_never_stored(dtype, other):
    name = NAMES[dtype] if other == "same" else other
    weights = gorg.input("weights", f"{NAMES[dtype]}[512, 512]")
    for shape in "[512]", "[n, 512]":
        x = gorg.input("x", name + shape)
        for product in x @ weights, x @ weights.T, x @ weights.astype(x.dtype).T:
            assert len(gorg.compile([x, weights], product).kernels) == 1


def test_a_user_op_gets_the_dtype_that_it_declared(dtype, backend):
    @attrs.frozen
    class Bits(gorg.Op):
        def type(self):
            return gorg.types.parse("forall a: Float. a[n] -> u16[n]")

        def do(self, x):
            return x.view(np.uint16)

    x = normal(dtype, 5)
    assert_same(run(lambda x: Bits()(x * x), backend, x), (x * x).view(np.uint16))


def test_draws_stay_inside_their_intervals(dtype, backend):
    def draws(bits, lower, upper):
        unit = (floats(name, bits, dtype) for name in ("uniform", "positive_uniform"))
        return *unit, Sample("truncated_normal")(bits, lower, upper)

    bits = np.array([0, 2**63, 2**64 - 1], np.uint64)
    bounds = np.full(3, 1, dtype), np.full(3, 2, dtype)
    uniform, positive, truncated = run(draws, backend, bits, *bounds)
    limits = ml_dtypes.finfo(dtype)
    assert_same(uniform, np.array([0, 0.5, 1 - float(limits.epsneg)], dtype))
    assert ((positive > 0) & (positive < 1)).all()
    assert ((truncated > 1) & (truncated < 2)).all()


def test_watch_finds_an_overflow(dtype, backend):
    x = gorg.input("x", f"{NAMES[dtype]}[n]")
    f = gorg.compile([x], x + x, backend=backend, watch=True)
    f(np.ones(3, dtype))
    with pytest.raises(gorg.NumericsError, match="infinity"):
        f(np.full(3, ml_dtypes.finfo(dtype).max, dtype))


def test_the_terms_of_a_gradient_are_summed_in_f32(dtype, backend):
    def looped(w, table, x):
        def step(total, a):
            return total + (a * w + table[0] + table[1] * a).astype(np.float32), None

        return gorg.scan(step, np.float32(0), x)[0]

    def written_out(w):
        return sum([w * 1] * 40) + w * 2048

    ones = np.ones(4096, dtype)
    found = run(gorg.grad(looped, (0, 1)), backend, ones[0], ones[:3], ones)
    assert [x.tolist() for x in found] == [4096, [4096, 4096, 0]]
    assert run(gorg.grad(written_out), backend, ones[0]) == dtype.type(2088)


def test_compositions_neither_overflow_nor_round_their_terms(dtype, backend):
    def f(x, a, b):
        return np.average(x), np.convolve(a, b), np.correlate(a, b, "same")

    given = [np.array(x, dtype) for x in ([100] * 1000, [100, 254, 253, 100], [259, -257])]
    exact = f(*(x.astype(float) for x in given))
    for found, expected in zip(run(f, backend, *given), exact, strict=True):
        assert_same(found, expected.astype(dtype))

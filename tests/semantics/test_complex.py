"""Complex numbers in compiled code: NumPy's cuts and special values, and every kind of kernel."""

import math
from fractions import Fraction

import numpy as np
import pytest

import gorg
from gorg.ops.elementwise.complexes import angle, from_parts
from gorg.ops.elementwise.table import call
from gorg.types.dtypes import C64, C128, INFO, NAMES
from tests.ir.programs import program_of
from tests.ops.checks import assert_same, run
from tests.ops.test_compiled_cases import executable_cpus

each_dtype = pytest.mark.parametrize("dtype", [C64, C128], ids=NAMES.get)

FUNCTIONS = [
    "abs", "sign", "sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tan",
    "sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh", "acosh", "atanh",
]  # fmt: skip


def paired(real, imag, dtype):
    parts = np.stack(np.broadcast_arrays(real, imag), -1).astype(INFO[dtype].part)
    return parts.view(dtype).ravel()


def drawn(dtype, *shape, seed=0):
    rng = np.random.default_rng([seed, *shape])
    return paired(rng.standard_normal(shape), rng.standard_normal(shape), dtype).reshape(shape)


def awkward(dtype):
    """Both sides of every cut and branch point, and the sizes at which some step would overflow."""
    limits = np.finfo(dtype)
    eps, edge = float(limits.eps), float(np.log(limits.max))
    sizes = [0, limits.tiny * 8, limits.tiny**0.5 / 8, eps / 8, eps**0.5, 0.1, 0.5, 0.6, 0.8]
    sizes += [1 - eps**0.5, 1 - eps, 1, 1 + eps, np.pi / 2, 2, np.pi, 23, 25, edge - 1, edge + 0.3]
    sizes += [edge * 1.9, 0.9 / eps, 2 / eps, limits.max**0.5 * 8, limits.max / 2, limits.max]
    parts = np.array([np.nan, np.inf, -np.inf, *sizes, *np.negative(sizes)], INFO[dtype].part)
    return paired(parts[:, None], parts, dtype)


def exactly(name, z):
    """NumPy's function, with more digits and more range."""
    wide = z.astype(np.clongdouble)
    with np.errstate(all="ignore"):
        result = getattr(np, name)(wide)
        if name == "log1p":  # NumPy adds 1 first.
            result = np.where(np.abs(wide) < 1e-3, _small_log1p(wide), result)
        if name == "expm1":  # NumPy multiplies an overflow by a sine of 0.
            result = np.where(np.isfinite(z) & (z.real > 1), np.exp(wide) - 1, np.expm1(z))
        return result.astype(z.real.dtype if name == "abs" else z.dtype)


def _small_log1p(z):
    result = np.log1p(z)
    result.real = np.log1p(z.real * (2 + z.real) + z.imag**2) / 2
    return result


@pytest.mark.sample(dtype=[C128])
@each_dtype
def test_functions_are_numpys_on_cuts_and_at_extremes(dtype, backend):
    z = np.concatenate([awkward(dtype), drawn(dtype, 2000) * 2])
    results = run(lambda z: [call(name, z) for name in FUNCTIONS], z, backend=backend)
    for name, result in zip(FUNCTIONS, results, strict=True):
        assert_same(result, exactly(name, z), "maths", backend, name=name)


@each_dtype
def test_a_logarithm_near_the_unit_circle_has_an_accurate_real_part(dtype, compiled_backend):
    backend = compiled_backend
    turns = np.linspace(0.1, 6, 200)
    z = np.exp(1j * turns).astype(dtype)
    log, log1p = run(lambda z, w: [gorg.log(z), gorg.log1p(w)], z, z - 1, backend=backend)
    for result, x, offset in ((log, z, 0), (log1p, z - 1, 1)):
        squares = [(Fraction(a.real) + offset) ** 2 + Fraction(a.imag) ** 2 for a in x.tolist()]
        expected = [math.log1p(square - 1) / 2 for square in squares]
        eps = float(np.finfo(dtype).eps)
        np.testing.assert_allclose(result.real, expected, rtol=4 * eps, atol=4 * eps**2)


@each_dtype
def test_division_rounds_as_numpys_and_squares_nothing(dtype):
    sizes = np.float64(np.finfo(dtype).max) ** np.linspace(-0.9, 0.9, 301)
    z, w = ((drawn(dtype, 301, seed=seed) * sizes).astype(dtype) for seed in (0, 1))
    assert_same(run(gorg.divide, z, w, backend="llvm"), z / w, "maths")


@pytest.mark.sample(dtype=[C128])
@each_dtype
def test_constant_powers_are_numpys(dtype, backend):
    z = np.concatenate([drawn(dtype, 50), paired([0, np.inf, -1, -1], [0, 0, 0, -0.0], dtype)])
    powers = [0, 1, 2, 3, -1, -2, 7, 0.5, 1j, 1.5 - 0.5j]
    results = run(lambda z: [(z**k, np.power(z, k)) for k in powers], z, backend=backend)
    for power, (of_operator, of_ufunc) in zip(powers, results, strict=True):
        with np.errstate(all="ignore"):
            expected = np.power(z, np.full_like(z, power))
            assert_same(of_ufunc, expected, "maths", backend, name=str(power))
            expected = z**power if power in (-1, 0.5) else expected
        assert_same(of_operator, expected, "maths", backend, name=str(power))


@pytest.mark.sample(dtype=[C128])
@each_dtype
def test_a_power_is_as_accurate_as_its_logarithm_allows(dtype, backend):
    """In NumPy too, the rounding of `w * log(z)` becomes a relative error of the result."""
    parts = np.array([np.nan, 0, 0.5, 1, 3, np.inf, -0.0, -1, -2, -np.inf])
    special = paired(parts[:, None], parts, dtype)
    z, w = (x.ravel() for x in np.meshgrid(special, special))
    result = run(gorg.pow, z, w, backend=backend)
    with np.errstate(all="ignore"):
        expected = z**w
        growth = 1 + np.abs(w * np.log(z))
    is_plain = np.isfinite(growth)
    assert_same(result[~is_plain], expected[~is_plain], "maths", backend)
    errors = np.abs(result[is_plain] / expected[is_plain] - 1) / growth[is_plain]
    assert errors.max() <= 4 * np.finfo(dtype).eps


@pytest.mark.parametrize("name", ["sqrt", "log", "asin", "acos", "acosh", "asinh", "atanh", "atan"])
def test_a_derivative_on_a_cut_is_that_of_the_side_that_its_zero_chooses(name):
    sides = [0.0, -0.0, 0.0, -0.0]
    along = [2, 2, -2, -2]
    on = paired(sides, along, C128) if name in ("asinh", "atan") else paired(along, sides, C128)
    beside = paired(*(np.where(x == 0, np.copysign(1e-12, x), x) for x in (on.real, on.imag)), C128)
    slope = gorg.grad(lambda z: gorg.real(call(name, z)).sum())
    np.testing.assert_allclose(slope(on), slope(beside), rtol=1e-9)


def test_parts_are_exact_beside_infinities(backend):
    x, y = np.array([np.inf, -0.0, 1, np.nan]), np.array([0, np.inf, -0.0, 2])

    def function(x, y):
        z = from_parts(x, y)
        return z, gorg.real(z), gorg.imag(z), gorg.conj(z), angle(z)

    z = paired(x, y, C128)
    expected = z, x, y, z.conj(), np.angle(z)
    for result, wanted in zip(run(function, x, y, backend=backend), expected, strict=True):
        assert_same(result, wanted, "maths", backend)


def test_the_parts_of_a_real_add_no_node():
    x = gorg.input("x", "f32[n]")
    assert gorg.real(x) is x and gorg.conj(x) is x and gorg.imag(x).op is None


def _loop(z, w):
    last, rows = gorg.scan(lambda h, row: (h * 0.5j + row, h), z[0], z)
    return rows + last


def _scalar_loop(z, w):
    def step(carry, x):
        total, pair = carry
        return (total * 0.5j + x, pair.at[(x.real > 0).astype(gorg.int64)].add(x)), total * x

    (total, pair), each = gorg.scan(step, (z[0, 0], z[0, :2]), z[:, 1])
    return each + total + pair.sum()


KERNELS = {
    "reversed": lambda z, w: z[:, ::-1] * z + z[::-1],
    "strided": lambda z, w: z[:, ::2] + z[:, :1],
    "transposed": lambda z, w: z.T + w[:, :1],
    "padded": lambda z, w: gorg.pad(z, 2) * 2j,
    "gathered": lambda z, w: z[:, np.array([3, 0, 3])],
    "scattered": lambda z, w: z.at[np.array([2, 0, 2])].add(z[:3] * 1j).at[:, 1:4].set(1 - 2j),
    "sums": lambda z, w: z.sum(0) + z.sum(1, keepdims=True) + z.sum(),
    "sibling sums": lambda z, w: z.sum(1) * abs(z).max(1) + (z * z).sum(1),
    "rows": lambda z, w: gorg.exp(z) / gorg.exp(z).sum(1, keepdims=True),
    "in turn": lambda z, w: z.prod(0) / abs(z).prod(0) + z.max(1, keepdims=True) + z.min(),
    "running": lambda z, w: z.cumsum(1) + gorg.sign(z).cumprod(0),
    "product": lambda z, w: z @ w + w[0],
    "transposed product": lambda z, w: gorg.conj(w.T) @ z.T,
    "vector product": lambda z, w: z @ w[:, 0] + z[0] @ z[1],
    "gradient": lambda z, w: gorg.gradients(abs(z @ w).sum(), z),
    "casts": lambda z, w: z.astype(gorg.bool) + z.astype(gorg.int8) + z.astype(C64).astype(z.dtype),
    "sorted": lambda z, w: gorg.sort(gorg.round(z)),
    "halves": lambda z, w: z.astype(gorg.float16) * z + z.astype(gorg.bfloat16),
    "branch": lambda z, w: gorg.cond(z[0, 0].real > 0, lambda: z * 2j, lambda: -z),
    "loop": _loop,
    "scalar loop": _scalar_loop,
}


@pytest.mark.sample(dtype=[C128])
@each_dtype
def test_each_kind_of_kernel(dtype, compiled_backend):
    backend = compiled_backend
    z, w = (gorg.input(x, f"{NAMES[dtype]}[{y}]") for x, y in (("z", "m, k"), ("w", "k, n")))
    outputs = {name: function(z, w) for name, function in KERNELS.items()}
    compiled, plain = (gorg.compile([z, w], outputs, backend=x) for x in (backend, "numpy"))
    for m, k, n in [(4, 5, 2), (19, 32, 37), (7, 141, 16)]:
        values = drawn(dtype, m, k), drawn(dtype, k, n)
        expected = plain(*values)
        for name, result in compiled(*values).items():
            assert_same(result, expected[name], "order", backend, name=f"{name} at {m, k, n}")


@pytest.mark.sweep
@pytest.mark.parametrize("cpu", executable_cpus())
@each_dtype
def test_other_cpus(dtype, cpu, monkeypatch):
    """They have narrower vectors, other masks, or no fused multiply-add."""
    monkeypatch.setenv("GORG_CPU", cpu)
    test_each_kind_of_kernel(dtype, "llvm")
    test_functions_are_numpys_on_cuts_and_at_extremes(dtype, "llvm")
    test_a_logarithm_near_the_unit_circle_has_an_accurate_real_part(dtype, "llvm")


def test_a_profile_times_complex_kernels(compiled_backend):
    z = gorg.input("z", "c64[n, n]")
    rows = gorg.compile([z], (z @ z).prod(), backend=compiled_backend).profile(drawn(C64, 9, 9))
    assert any(row.name.startswith("contraction") for row in rows)


def test_nans_sort_last_in_numpys_order(backend):
    parts = np.array([np.nan, 1, -np.inf, 0, np.inf, -0.0])
    z = np.random.default_rng(0).choice(paired(parts[:, None], parts, C128), 300)
    assert_same(run(gorg.argsort, z, backend=backend), np.argsort(z, kind="stable"))


@each_dtype
def test_a_dot_product_is_four_real_ones(dtype, compiled_backend):
    rng = np.random.default_rng(0)
    matrix, z = (paired(*rng.integers(-3, 4, (2, count)), dtype) for count in (37 * 70, 70))
    matrix = matrix.reshape(37, 70)

    def products(matrix, z):
        return np.vdot(matrix[0], z), matrix @ z, z[:37] @ matrix, matrix @ z.real

    found = gorg.jit(products, backend=compiled_backend)(matrix, z)
    for result, expected in zip(found, products(matrix, z), strict=True):
        np.testing.assert_array_equal(result, expected)


def test_complex_and_real_sums_share_a_kernel(compiled_backend):
    z = paired(*np.random.default_rng(0).integers(-3, 4, (2, 350)), C128).reshape(5, 70)

    def sums(z):
        return z.sum(1).imag, z.real.max(1), (z * z).sum(1).real, z.imag.min(1)

    for result, expected in zip(gorg.jit(sums, backend=compiled_backend)(z), sums(z), strict=True):
        np.testing.assert_array_equal(result, expected)


def test_a_product_of_matrices_is_one_real_contraction():
    z, w = gorg.input("z", "c128[m, k]"), gorg.input("w", "c128[n, k]")
    assert [x.kind for x in program_of([z, w], [z @ w.T]).kernels].count("contraction") == 1


def test_explain_shows_complex_arithmetic_as_it_was_written():
    z = gorg.input("z", "c64[n]")
    assert "out0[i0] = real((z[i0] * z[i0]))" in gorg.compile([z], (z * z).real).explain()


def test_a_map_moves_whole_vectors():
    z = gorg.input("z", "c64[n]")
    (kernel,) = gorg.compile([z], z * gorg.conj(z[::-1]) + 2, backend="llvm").kernels
    assert "gather" not in kernel.source and "scatter" not in kernel.source


@each_dtype
def test_scalars_go_in_and_come_out(dtype, backend):
    z = gorg.input("z", f"{NAMES[dtype]}[]")
    function = gorg.compile([z], [z * 2j, z.imag, z + 1], backend=backend)
    for value in [dtype.type(1 + 2j), 1 + 2j, np.array(1 + 2j, dtype)] * 3:  # Then by the shortcut.
        assert function(value) == [-4 + 2j, 2, 2 + 2j]


@pytest.mark.opencl_sample()
def test_variables_are_updated_in_place_and_rolled_back(backend):
    start = drawn(C128, 5000)
    whole, cache = gorg.variable(start), gorg.variable(start)
    x, at = gorg.input("x", "c128[2]"), gorg.input("at", "i64[]")
    new = cache.at[:2].set(x)
    position = new[1].real.astype(gorg.int64) + at
    updates = {whole: whole * 1j, cache: new}
    step = gorg.compile([x, at], x[position], updates=updates, backend=backend)
    with pytest.raises(gorg.BoundsError):
        step([1j, 2j], 2)
    assert (whole.value == start).all() and (cache.value == start).all()
    assert step([1j, 2j], 1) == 2j
    assert (whole.value == start * 1j).all() and (cache.value == [1j, 2j, *start[2:]]).all()


def test_a_host_call_and_a_constant_come_back_from_the_disk_cache(backend, capsys):
    z = gorg.input("z", "c64[3]")
    table = np.complex64([1j, 2, 3 - 1j])
    output = gorg.debug_print("{}", z * table) + 1
    for _ in range(2):
        function = gorg.compile([z], output, backend=backend)
        assert_same(function(table), table * table + 1)
        assert "8.-6.j" in capsys.readouterr().out


def test_a_check_of_numerics_looks_at_both_parts(backend):
    z = gorg.input("z", "c128[n]")
    function = gorg.compile([z], gorg.check_numerics(z), backend=backend)
    assert function([1j]) == 1j
    for value, word in ((complex(1, np.inf), "infinity"), (complex(np.inf, np.nan), "NaN")):
        with pytest.raises(gorg.NumericsError, match=word):
            function([1, value])


@each_dtype
def test_the_powers_that_numpy_takes_for_other_functions_keep_their_zeros(dtype, backend):
    def f(z):
        return np.angle(z**-1), np.sqrt(np.reciprocal(z)), np.sqrt(-(z**0.5)), (z**0.5).real >= 0

    z = np.array([complex(x, y) for x in (4, -4) for y in (0.0, -0.0, 9)], dtype)
    for pair in zip(run(f, z, backend=backend), f(z), strict=True):
        assert_same(*pair, "maths")

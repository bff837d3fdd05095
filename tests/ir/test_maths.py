"""gorg's own maths functions, compiled for every CPU that this machine can run."""

import functools
import importlib.util
import sys
from fractions import Fraction
from pathlib import Path

import mpmath
import numpy as np
import pytest

import gorg
from gorg.ir import expr
from gorg.ir.maths import gamma, table
from gorg.ir.primitives import FUNCTIONS, PRIMITIVES
from gorg.types.dtypes import F32, F64


def _load_tool():
    path = Path(__file__).parents[2] / "tools" / "measure_ulp.py"
    spec = importlib.util.spec_from_file_location("measure_ulp", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


tool = _load_tool()
every_cpu = pytest.mark.parametrize("cpu", tool.runnable_cpus())
every_dtype = pytest.mark.parametrize("dtype", tool.DTYPES)
inf, nan, pi = np.inf, np.nan, np.pi

NAMES = [*tool.FUNCTIONS, *(f"polygamma{order}" for order in (1, 2, 5, gamma.MAX_POLYGAMMA))]
ODD = [(0.0, 0.0), (-0.0, -0.0), (1e-40, 1e-40)]
LOGARITHM = [(1, 0.0), (0.0, -inf), (-0.0, -inf), (inf, inf), (-inf, nan), (-1e-40, nan)]
# The operands, then the result.
# fmt: off
EXACT = {
    "exp": [(0.0, 1), (-0.0, 1), (inf, inf), (-inf, 0.0), (1e4, inf), (-1e4, 0.0)],
    "expm1": [*ODD, (inf, inf), (-inf, -1), (1e4, inf)],
    "log": LOGARITHM,
    "log1p": [*ODD, (-1, -inf), (inf, inf), (-2, nan), (1e-20, 1e-20)],
    "log2": [*LOGARITHM, *((2.0**k, k) for k in range(-149, 128))],
    "log10": [*LOGARITHM, *((float(f"1e{k}"), k) for k in range(-37, 39))],
    "cbrt": [*ODD[:2], (-inf, -inf), (2.0**-147, 2.0**-49), *((k**3, k) for k in range(-255, 256))],
    "pow": [(nan, 0, 1), (1, nan, 1), (-1, inf, 1), (-8, 1 / 3, nan), (-0.0, -3, -inf),
            *((2, k, 2.0**k) for k in range(-149, 128)), *((10, k, 10**k) for k in range(11)),
            *((x, k, x**k) for x in range(-27, 28) for k in range(6)),
            *((x * x, 1.5, x**3) for x in range(256))],
    "sigmoid": [(0.0, 0.5), (inf, 1), (-inf, 0.0), (1e4, 1), (-1e4, 0.0)],
    "softplus": [(inf, inf), (-inf, 0.0), (1e4, 1e4), (-1e4, 0.0)],
    "logaddexp": [(-inf, -inf, -inf), (inf, inf, inf), (inf, -inf, inf), (-inf, 3, 3),
                  (1e4, -1e4, 1e4), (inf, nan, nan), (nan, inf, nan)],
    "xlogy": [(0, 0, 0.0), (0, -1, 0.0), (0, inf, 0.0), (0, nan, nan), (2, 0, -inf), (2, -1, nan)],
    "sin": [*ODD, (pi / 2, 1), (inf, nan)],
    "cos": [(0.0, 1), (pi, -1), (inf, nan)],
    "tan": [*ODD, (-inf, nan)],
    "asin": [*ODD, (1, pi / 2), (-1, -pi / 2), (1.5, nan), (-inf, nan)],
    "acos": [(1, 0.0), (0.0, pi / 2), (-1, pi), (-1.5, nan)],
    "atan": [*ODD, (inf, pi / 2), (-inf, -pi / 2)],
    "atan2": [(0.0, 0.0, 0.0), (-0.0, 0.0, -0.0), (0.0, -0.0, pi), (-0.0, -1, -pi),
              (1, 0.0, pi / 2), (-1, inf, -0.0), (0.0, nan, nan)],
    "hypot": [(3, -4, 5), (-0.0, 0.0, 0.0), (nan, -inf, inf),
              (3 * 2.0**120, 2.0**122, 5 * 2.0**120)],
    "sinh": [*ODD, (-inf, -inf), (1e4, inf)],
    "cosh": [(0.0, 1), (-inf, inf), (1e4, inf)],
    "tanh": [*ODD, (inf, 1), (-inf, -1), (20, 1)],
    "asinh": [*ODD, (-inf, -inf)],
    "acosh": [(1, 0.0), (inf, inf), (0.5, nan), (-1e30, nan), (-inf, nan)],
    "atanh": [*ODD, (1, inf), (-1, -inf), (1.5, nan), (inf, nan)],
    "erf": [(0.0, 0.0), (-0.0, -0.0), (6, 1), (inf, 1), (-inf, -1)],
    "erfc": [(0.0, 1), (30, 0.0), (inf, 0.0), (-inf, 2)],
    "erfinv": [(0.0, 0.0), (-0.0, -0.0), (1, inf), (-1, -inf), (1.5, nan), (-inf, nan)],
    "ndtri": [(0.5, 0.0), (0.0, -inf), (1, inf), (-1e-40, nan), (1.5, nan), (inf, nan)],
    "lgamma": [(1, 0.0), (2, 0.0), *((x, inf) for x in (0.0, -0.0, -1, -2, -1e30, inf, -inf))],
    "digamma": [(0.0, -inf), (-0.0, inf), (inf, inf), (-1, nan), (-1e30, nan), (-inf, nan)],
    "polygamma1": [(0.0, inf), (-0.0, inf), (inf, 0.0), (-3, inf)],
    "polygamma2": [(0.0, -inf), (-0.0, inf), (inf, -0.0), (-3, nan)],
}
# fmt: on


@functools.cache
def everything(dtype, cpu):
    return tool.compile_functions(NAMES, dtype, cpu)


def compiled(name, dtype, cpu):
    return lambda *operands: everything(dtype, cpu)(operands[0], operands[-1])[name]


def samples(name, dtype):
    is_slow = tool.measured(name).numpy is None and dtype == "f64"
    operands = tool.arguments(name, dtype, 4000 if is_slow else 2000)
    return operands, tool.reference(name, operands)


@pytest.mark.sample(dtype=["f32"])
@pytest.mark.sample(name=["exp", "log", "sin", "tanh"])
@every_dtype
@pytest.mark.parametrize("name", NAMES)
def test_within_its_bound(name, dtype):
    if dtype == "f64" and np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("NumPy has no type wider than f64 here")
    operands, exact = samples(name, dtype)
    results = {cpu: compiled(name, dtype, cpu)(*operands) for cpu in tool.runnable_cpus()}
    with np.errstate(all="ignore"):
        results["do"] = tool.TABLE[name].numpy(*operands)
    for source, result in results.items():
        errors = tool.ulp_errors(name, operands, exact, result)
        worst = [x[errors.argmax()] for x in operands]
        assert errors.max() <= tool.measured(name).bound, f"{source}: {name} of {worst}"


def test_every_own_function_is_measured():
    """The others have tests of their own."""
    assert set(table.OWN) - set(NAMES) == {"exp2", "fmod", "multiplied_pow"}


@every_cpu
@every_dtype
@pytest.mark.parametrize("name", EXACT)
def test_exact_values(name, dtype, cpu):
    rows = [*EXACT[name], (nan,) * len(EXACT[name][0])]
    *operands, expected = np.array(rows, tool.DTYPES[dtype]).T
    result = compiled(name, dtype, cpu)(*operands)
    np.testing.assert_array_equal(result, expected)
    zero = expected == 0
    np.testing.assert_array_equal(np.signbit(result[zero]), np.signbit(expected[zero]))


@every_cpu
@every_dtype
def test_results_stay_in_range(dtype, cpu):
    x = np.linspace(0, 50, 50_000, dtype=tool.DTYPES[dtype])
    right, left = everything(dtype, cpu)(x, x), everything(dtype, cpu)(-x, x)
    for name in ("tanh", "erf", "sigmoid", "erfc"):
        assert right[name].max() == 1, name
    for name in ("tanh", "erf", "sin", "tan", "atan", "sinh", "asinh"):
        np.testing.assert_array_equal(left[name], -right[name], name)
    assert max(np.abs(right[name]).max() for name in ("sin", "cos")) == 1
    assert (left["expm1"].min(), left["exp"].max(), left["erfc"].max()) == (-1, 1, 2)
    assert (right["cosh"].min(), right["erfc"].min()) == (1, 0)


@every_cpu
@every_dtype
def test_exp_at_the_ends_of_its_range(dtype, cpu):
    """Where results vanish, where they stop being subnormal, and the last power of 2."""
    info = np.finfo(tool.DTYPES[dtype])
    ends = np.log([info.smallest_subnormal, info.smallest_normal, info.max])
    wide = ends[:, None] + np.linspace(-1, 1, 1001, dtype=info.dtype)
    near = ends[:, None] + np.spacing(ends)[:, None] * np.arange(-200, 200, dtype=info.dtype)
    x = np.hstack([wide, near]).ravel()
    errors = tool.ulp_errors("exp", [x], tool.reference("exp", [x]), compiled("exp", dtype, cpu)(x))
    assert errors.max() <= 2, x[errors.argmax()]


@pytest.mark.parametrize("limit", [0.0, 0.5, 3.0, 2.0**53 + 2, 2.0**63 - 2.0**60, 2.0**63, nan])
def test_the_size_of_an_integer_is_that_of_its_float(limit):
    centre = 0 if np.isnan(limit) else int(limit)
    near = [k for k in range(centre - 1100, centre + 1100) if k < 2**63]
    values = np.array([*near, *(-k for k in near), 0, -(2**63), 2**63 - 1], np.int64)
    x = gorg.input("x", "i64[n]")
    executable = gorg.compile([x], abs(x.astype(np.float64)) < limit)
    np.testing.assert_array_equal(executable(values), abs(values.astype(np.float64)) < limit)
    if 0 < limit < 2**63:
        assert "sitofp" not in executable.kernels[0].source


@every_cpu
def test_log_of_a_subnormal(cpu):
    (result,) = compiled("log", "f32", cpu)(np.array([1e-40], np.float32))
    assert result == pytest.approx(-92.1034, abs=5e-5)


@every_cpu
def test_huge_angles_near_a_multiple_of_half_pi(cpu):
    # For each exponent, the f32s that come nearest, from the continued fraction of 2^e / (pi / 2).
    angles = []
    for exponent in range(-22, 105):
        with mpmath.workprec(300):
            turns = Fraction(int(2 ** (exponent + 201) / mpmath.pi), 2**200)
        angles.append(turns.limit_denominator(2**24 - 1).denominator * 2.0**exponent)
    x = np.float32([*angles, *np.negative(angles)])
    assert np.abs(np.cos(np.float64(x))).min() < 2e-9
    for name in ("sin", "cos", "tan"):
        result = compiled(name, "f32", cpu)(x)
        assert tool.ulp_errors(name, [x], tool.reference(name, [x]), result).max() <= 1


@every_cpu
def test_f64_angles_near_a_multiple_of_half_pi(cpu):
    """With some in each vector that are too large to reduce without libm, and with none."""
    turns = [1, 2, 3, 29, 58, 204551, 409102, *range(1000, 667000, 4999)]
    with mpmath.workprec(300):
        near = np.array([float(k * mpmath.pi / 2) for k in turns])
        x = np.concatenate([near, -near, np.stack([near, near * 2.0**30], -1).ravel()])
        for name in ("sin", "cos"):
            expected = np.array([float(getattr(mpmath, name)(angle)) for angle in x])
            np.testing.assert_array_max_ulp(compiled(name, "f64", cpu)(x), expected, 1)


def _is_slow(node):
    return isinstance(node, expr.Apply) and any(
        getattr(x, "primitive", "") == "defer" for x in expr.walk([node])
    )


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("name", sorted(table.OWN.keys() - {"multiplied_pow"}))
def test_inlining_leaves_fast_primitives_and_operands_in_order(name, dtype):
    arity = FUNCTIONS[name].arity
    operands = [expr.load(expr.Buffer(dtype, ()), ()) for _ in range(arity)]
    inlined = table.inline_functions([expr.apply(name, *operands)])
    nodes = expr.walk(inlined)
    used = {node.primitive for node in nodes if isinstance(node, expr.Apply)}
    floats = {node.dtype for node in nodes if node.dtype.kind == "f"}
    is_periodic = name in ("sin", "cos", "tan")
    has_libm = name == "fmod" or (is_periodic and dtype == F64)
    assert used - set(PRIMITIVES) == ({name} if has_libm else set())
    assert all(_is_slow(node) for node in nodes if getattr(node, "primitive", "") == name)
    assert not used & {"min", "max", "round", "floor"}
    assert floats == ({dtype, F64} if is_periodic or name in ("pow", "fmod") else {dtype})
    assert ("cast" in used) == (len(floats) > 1)
    assert expr.loads(inlined) == operands


@every_cpu
@every_dtype
def test_a_result_does_not_depend_on_its_neighbours(dtype, cpu):
    """Those decide whether a vector takes a slow path."""
    x, y = np.random.default_rng(0).uniform(0.6, 0.9, (2, 200)).astype(tool.DTYPES[dtype])
    alone = everything(dtype, cpu)(x, y)
    x[::2] = np.resize([-3, 0, 1e30, 1e-30, inf, nan, -1e-40], 100)
    for name, result in everything(dtype, cpu)(x, y).items():
        np.testing.assert_array_equal(result[1::2], alone[name][1::2], name)


def _check_power(x, y, result, bound):
    operands = np.broadcast_arrays(x, np.asarray(y, x.dtype))
    errors = tool.ulp_errors("pow", operands, _exact_power(*operands), result)
    assert errors.max() <= bound, [z[errors.argmax()] for z in operands]


def _exact_power(x, y):
    return tool.reference("pow", [x.copy(), y.copy()])  # NumPy takes a lone 0.5 for a root.


needs_long_double = pytest.mark.skipif(
    np.finfo(np.longdouble).nmant <= 52, reason="NumPy has no type wider than f64 here"
)


@needs_long_double
@every_cpu
@every_dtype
def test_powers_near_the_ends_of_the_range(dtype, cpu):
    """There the logarithm's error is multiplied most."""
    scalar, random = tool.DTYPES[dtype], np.random.default_rng(0)
    near_one = 1 + random.uniform(-0.5, 0.5, 20_000) ** 9
    x = np.concatenate([random.uniform(0.6, 1.5, 20_000), near_one]).astype(scalar)
    x = x[x != 1]
    y = np.log(np.finfo(scalar).max) * random.uniform(-1.2, 1.02, len(x)) / np.log(np.float64(x))
    y = y.astype(scalar)
    _check_power(x, y, compiled("pow", dtype, cpu)(x, y), 2)
    _check_power(-x, np.rint(y), compiled("pow", dtype, cpu)(-x, np.rint(y)), 2)


@needs_long_double
@pytest.mark.sample(cpu=["host"])
@every_cpu
@every_dtype
def test_powers_with_a_constant_or_scalar_operand(dtype, cpu):
    exponents = [-128, -12, -3.5, -2.5, -2, -1.5, -1, -0.5, 1 / 3, 0.5, 1.5, 2.5, 5, 7, 127.5, 129]
    bases = [2, 10, 0.3, 1, 0, -2, inf]
    x, y = gorg.input("x", f"{dtype}[n]"), gorg.input("y", f"{dtype}[]")
    outputs = [[gorg.pow(x, k) for k in exponents], [k**x for k in bases], x**y]
    f = tool.compile_for(cpu, [x, y], outputs)
    points = tool.arguments("exp", dtype, 1000)[0]
    of_exponents, of_bases, _ = f(points, 1)
    for exponent, result in zip(exponents, of_exponents, strict=True):
        _check_power(points, exponent, result, 3)
    for base, result in zip(bases, of_bases, strict=True):
        _check_power(np.full_like(points, base), points, result, 1.5)
    whole = np.arange(-1100, 1100).astype(points.dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(f(whole, 1)[1][0], np.ldexp(whole**0, whole.astype(int)))
    for exponent in (2, 0.5, -3, 2.2, 0, inf, nan):
        _check_power(points, exponent, f(points, exponent)[2], 1)

"""`math`, `cmath` and the numeric builtins, against Python's own results and exceptions."""

import cmath
import itertools
import math
import sys
import warnings
from fractions import Fraction

import numpy as np
import pytest

import gorg
from gorg.frontend.python import maths
from tests.tracing import with_source

inf, nan = math.inf, math.nan
SOME = [0.0, -0.0, 0.5, -1.0, 1.0, 2.5, -3.5, 7.0, 1e300, inf, -inf, nan]
EDGES = [709.782712893384, 709.7827128933841, 710.4758600739439, 710.475860073944, 1024.0, 172.0]
FLOATS = [*SOME, *EDGES, 1.5, -0.25, 5e-324, 2.0**-1022, sys.float_info.max, math.nextafter(8, 0)]
INTS = [0, 1, -1, 2, 6, -15, 20, 35]
PARTS = [0.0, 1.0, -0.75, 800.0, inf, -inf, nan]
COMPLEX = [complex(x, y) for x in PARTS for y in PARTS]


def outcome(function, *arguments):
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*arguments)
    except (ArithmeticError, TypeError, ValueError) as error:
        return error


def assert_agrees(actual, expected, context, rtol):
    if isinstance(expected, Exception):
        assert isinstance(actual, type(expected)), (context, actual)
    elif isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_agrees(*pair, context, rtol)
    elif type(expected) is int and abs(expected) >= 2**62:
        assert isinstance(actual, gorg.errors.RangeError) or actual == expected, context
    else:
        assert not isinstance(actual, Exception), (context, actual)
        assert np.asarray(actual).dtype == np.asarray(expected).dtype, context
        value, wanted = np.asarray(actual).tolist(), np.asarray(expected).tolist()
        is_close = rtol and wanted != 0 and value == pytest.approx(wanted, rtol, 0)
        assert repr(value) == repr(wanted) or is_close, (context, actual, expected)


def check(function, cases, rtol=0.0, backend="llvm"):
    jitted = gorg.jit(lambda *given: function(*given), backend=backend)
    for case in cases:
        assert_agrees(outcome(jitted, *case), outcome(function, *case), case, rtol)


def singly(values):
    return [(value,) for value in values]


ROUNDED = """acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 lgamma log
    log10 log1p log2 sin sinh tan tanh"""
EXACT = "ceil degrees fabs floor frexp isfinite isinf isnan modf radians sqrt trunc ulp"


@pytest.mark.parametrize("name", [*ROUNDED.split(), *EXACT.split()])
def test_of_one_float(name):
    check(getattr(math, name), singly(FLOATS), 1e-14 * (name in ROUNDED.split()))


def test_gamma():
    """It is the exponential of a logarithm of up to 710, and so has that many times its error."""
    check(math.gamma, singly(FLOATS), 710 * 2.0**-52)


@pytest.mark.parametrize(
    "name",
    ["atan2", "hypot", "log", "pow", "copysign", "fmod", "isclose", "nextafter", "remainder"],
)
def test_of_two_floats(name):
    rtol = 1e-14 * (name in ("atan2", "hypot", "log", "pow"))
    check(getattr(math, name), itertools.product(SOME, repeat=2), rtol)


@pytest.mark.parametrize("name", sorted(maths._CMATH.keys() - {"isclose", "rect"}))
def test_cmath(name):
    """Where a part of the operand is not finite, C leaves some signs open."""
    function = getattr(cmath, name)
    jitted = gorg.jit(lambda z: function(z))
    for z in COMPLEX:
        actual, expected = outcome(jitted, z), outcome(function, z)
        if cmath.isfinite(z) or isinstance(expected, Exception | bool):
            assert_agrees(actual, expected, z, 1e-14)
        else:
            assert np.array_equal(np.isfinite(actual), np.isfinite(expected)), z


def test_cmath_of_two():
    values = [0j, 1 + 0j, 2 - 1j, 2 - 1.0000000001j]
    check(cmath.isclose, itertools.product([*values, complex(inf, 0)], repeat=2))
    check(cmath.log, itertools.product(values[2:], values), 1e-14)
    check(cmath.rect, [(2.0, 0.5), (0.0, inf), (1.0, inf), (inf, 0.0), (-1.0, 2.0)], 1e-14)
    check(cmath.sqrt, singly([-4.0, 9]))


@pytest.mark.parametrize("function", [math.gcd, math.lcm, math.comb, math.perm, divmod])
def test_of_two_ints(function):
    check(function, [*itertools.product(INTS, repeat=2), (62, 31), (2**40, 1)])


def test_of_ints():
    roots = [k * k + d for k in (3, 2**26 + 1, 3037000499) for d in (-1, 0, 1)]
    check(math.isqrt, singly([*INTS, *roots, 2.0, np.uint8(200)]))
    check(math.factorial, singly([*INTS, 21, 2.0]))
    check(math.gcd, [(12, 18, 27), (np.int32(-4),), (1.0, 2)])
    check(pow, itertools.product([0, 7, -3], [0, 1, 1000], [0, 1, 13, -5, 10**9 + 7]))
    check(pow, [(2, 3), (2.0, -1), (np.float32(2), 3)])
    check(
        math.ldexp, itertools.product([*SOME, 5e-324], [0, 3, -1074, -1075, 1023, 2000, -(2**40)])
    )


SCALARS = [
    True,
    -7,
    2.5,
    -3.5,
    nan,
    inf,
    1 + 2j,
    np.float32(1.5),
    np.uint8(200),
    np.int64(2**60 + 1),
]


@pytest.mark.parametrize(
    "function", [int, float, complex, bool, abs, round, math.floor, math.trunc, math.sqrt]
)
def test_conversions(function):
    array = np.ones(1 if function is bool else 3)
    check(function, singly([*SCALARS, array, np.uint64(2**63)]))


@pytest.mark.parametrize("kind", [np.float32, np.int32, np.uint8, np.bool_, np.complex64, np.int64])
def test_numpys_scalar_classes(kind):
    check(kind, singly([*SCALARS, 300, 1e10, np.arange(3.0)]))


def test_complex_of_parts():
    check(complex, [(1.0, inf), (-0.0, -0.0), (1 + 2j, 3 - 5j), (np.float32(1), 2)])


@pytest.mark.parametrize("places", [0, 1, 2, 15, -1, -3])
def test_round_to_places(places):
    jitted = gorg.jit(lambda x: round(x, places))
    near_ties = [k / 1000 for k in range(-1005, 3000, 10)]
    others = [2.675, 0.15, 25.0, 35.0, 2500.0, 1e22, 25, 35, -1500, 1499, np.float64(2.675)]
    for x in [*SOME, *near_ties, *others]:
        assert_agrees(jitted(x), round(x, places), x, 0)


def test_sequences():
    rng = np.random.default_rng(0)
    wild = rng.normal(size=50) * 10.0 ** rng.integers(-100, 100, 50)
    cancelling = rng.permutation([*wild, *-wild, 1e-200])
    vectors = [cancelling, np.full(10, 0.1), np.zeros(0), [1e100, 1.0, -1e100], [0.1, 2]]
    check(math.fsum, singly([*vectors, [inf, -inf], [inf, 1.0], [1e308, 1e308], np.ones((2, 2))]))
    check(math.prod, singly([[2, 3.5], np.array([200, 2], np.uint8), np.arange(1.0, 5)]))
    points = [((1.0, 2.0), (4, 6)), (wild * 1e200, -wild), (np.ones(2), np.ones(3))]
    check(math.dist, [*points, (np.ones(1), np.ones(5)), (np.ones(5), np.ones(5))], 1e-14)
    check(math.hypot, [(1.0, 2, 2.0), (-3.0,), (1.5e308, 1.5e308)], 1e-14)


def test_functions_of_later_pythons():
    fma = gorg.jit(lambda x, y, z: maths._MATH["fma"](x, y, z))
    assert fma(0.1, 10.0, -1.0) == float(Fraction(0.1) * 10 - 1)
    assert isinstance(outcome(fma, inf, 0.0, 1.0), ValueError)
    sumprod = gorg.jit(lambda p, q: maths._MATH["sumprod"](p, q))
    assert sumprod([0.1, -1.0], [10.0, 1.0]) == float(Fraction(0.1) * 10 - 1)
    assert_agrees(sumprod([1, 2], [3, 4]), 11, "ints", 0)
    assert_agrees(sumprod(np.arange(3.0), np.arange(3.0)), 5.0, "vectors", 0)
    stepped = gorg.jit(lambda x: maths._MATH["nextafter"](x, inf, steps=3))
    assert stepped(1.0) == 1 + 3 * 2.0**-52


def test_results_yield_to_arrays_as_pythons_numbers_do():
    def f(x):
        return x * math.exp(x[0]) * int(x[1]) / math.sqrt(x.size)

    x = np.array([0.5, 2.5], np.float32)
    assert_agrees(gorg.jit(f)(x), x * math.exp(0.5) * 2 / math.sqrt(2), "f32", 1e-6)


@pytest.mark.parametrize("function", [int, abs, round, math.floor, math.ceil, np.int64])
def test_sizes_stay_sizes(function):
    scheme = gorg.infer(lambda x: np.zeros(function(len(x))), "f32[n]")
    assert str(scheme) == "f32[n] -> f64[n]"


@pytest.mark.parametrize(
    "text",
    [
        "sqrt(x) * exp(x) + log(x, 3) + log(5, x) + pow(x, x) + hypot(x, 2, x)",
        "gamma(x) + lgamma(x) + erf(x) + fmod(7, x) + remainder(7, x) + cbrt(x) + floor(x)",
        "fsum([x, x * x]) + prod([x, x]) + dist([x, 1], [0, x]) + ldexp(x, 3)",
        "modf(x)[0] + frexp(x)[0] + atan2(x, 2) + sin(x)",
    ],
)
def test_gradients(text):
    plain = with_source(f"lambda x: {text}", vars(math))
    slope = (plain(1.7 + 1e-6) - plain(1.7 - 1e-6)) / 2e-6
    assert gorg.jit(gorg.grad(plain))(1.7) == pytest.approx(slope, 1e-7)


@pytest.mark.parametrize(
    "text", ["sqrt(x * x + y**2 + 1)", "exp(-0.5 * (x * x))", "log1p(fabs(x))"]
)
def test_an_error_that_the_formula_rules_out_is_not_checked(text):
    def explained(formula):
        f = with_source(f"lambda v: (lambda x, y: {formula})(v[0], v[1])", vars(math))
        return gorg.jit(f).executable(np.ones(2)).explain()

    assert "require" in explained("sqrt(x * y)")
    assert "require" not in explained(text)

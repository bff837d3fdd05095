"""Every function has NumPy's dtypes and values, whatever the dtypes and kinds of its operands."""

import itertools
import random
import re
import warnings

import numpy as np
import pytest
import scipy.special

import gorg
from gorg.frontend.numpy.ufuncs import UFUNCS
from gorg.types.dtypes import BF16, BITS, BOOL, BY_NAME, COMPLEX, F16, INFO, NAMES, UNSIGNED
from tests.frontend.numpy.test_functions import ARRAYS, LINES
from tests.ops.checks import assert_same

DTYPES = list(INFO)
EXPRESSIONS = [expression for line in LINES for expression in line.split("; ")]
NUMBERS = [True, 3, -2, 300, 2**40, 0.1, 1e30, 2 - 1j]

# What NumPy has and gorg refuses, with a pattern for the expressions and the dtypes that it is for.
REFUSED = {
    r"scipy\.|logaddexp|arange\(s|histogram": COMPLEX,
    r"take|ix_": {BOOL},
    r"select.*-1": UNSIGNED,  # NumPy wraps this one Python int, where its ufuncs raise.
}
# In these, NumPy falls back on the loop for f32, or does not know bf16 for a float at all. gorg
# keeps to `np.result_type`, and treats it as it does f16.
NOT_FOR_BF16 = (
    r"@|matmul|vec|multi_dot|optimize|clip|where\(k, 1\.0|linalg|nan|median|space|gradient|radians"
    r"|degrees|float_|histogramdd|roots|polyfit|poly\(q"
)
# These are refused when an unknown dtype turns out to be an integer's, or for `poly` a 16-bit one.
NEED_THE_DTYPE = r"> -1|quantile\(v, s|full_like|dtype=float|poly\(w"


def cast(array, dtype):
    """Values of about the same sizes, that are exact in every dtype of their kind."""
    if dtype is BOOL:
        return array > 0.6
    if dtype in BITS:
        whole = np.round(2 * np.nan_to_num(array, posinf=3, neginf=-3))
        return (abs(whole) if dtype in UNSIGNED else whole).astype(dtype)
    if dtype in COMPLEX:
        return np.asarray(
            array + 0.5j * np.roll(np.nan_to_num(array, posinf=3, neginf=-3), 1), dtype
        )
    return array.astype(dtype)


def outcome(function, operands):
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*operands)
    except (ArithmeticError, IndexError, TypeError, ValueError) as error:
        return error


def assert_as_numpy(text, function, operands, *, as_arguments):
    """Arrays are arguments. So are Python's numbers if `as_arguments`, or else they are written."""
    is_passed = [
        isinstance(x, np.ndarray) or (as_arguments and type(x) is not list) for x in operands
    ]

    def of_passed(*passed):
        rest = iter(passed)
        return function(
            *(next(rest) if flag else x for x, flag in zip(operands, is_passed, strict=True))
        )

    if re.search(NOT_FOR_BF16, text):
        operands = [x.astype(F16) if getattr(x, "dtype", None) == BF16 else x for x in operands]
    expected = outcome(function, operands)
    actual = outcome(
        gorg.jit(of_passed, backend="numpy"), [*itertools.compress(operands, is_passed)]
    )
    given = {np.asarray(x).dtype for x in operands}
    label = f"{text} of {[getattr(x, 'dtype', x) for x in operands]}"
    if isinstance(actual, Exception):
        is_left = any(re.search(key, text) and given & kinds for key, kinds in REFUSED.items())
        assert isinstance(expected, Exception) or is_left, f"{label}: {actual}"
        return
    if isinstance(expected, Exception):
        # NumPy lacks some loops for 16 bits, and some functions for bools.
        assert isinstance(expected, TypeError) and given & {F16, BF16, BOOL}, f"{label}: {expected}"
        return
    for ours, theirs in zip(gorg.tree.leaves(actual), gorg.tree.leaves(expected), strict=True):
        ours = np.asarray(ours)
        theirs = np.asarray(theirs)
        assert ours.dtype == theirs.dtype, f"{label}: {ours.dtype}, not {theirs.dtype}"
        if ours.dtype in BITS:
            np.testing.assert_array_equal(ours, theirs, label, strict=True)
            continue
        # An operand may be computed with before it meets the others, in its own dtype.
        rounded = [x for x in {ours.dtype, *given} if x not in BITS]
        eps = 16 * max(float(gorg.finfo(x).eps) for x in rounded)
        ours, theirs = (x.astype(complex) for x in (ours, theirs))
        scale = np.max(abs(theirs), where=np.isfinite(theirs), initial=1)
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(ours, theirs, eps, eps * scale, err_msg=label)


def prepared(expression, first, second):
    """Its first array has one dtype, and any others the second."""
    words = re.findall(r"\b\w+\b", expression)
    names = [word for word in dict.fromkeys(words) if word in ARRAYS]
    # NumPy leaves open the order of ties, and what a negative float is as an unsigned integer.
    expression = expression.replace("argsort()", "argsort(stable=True)")
    sign = abs if first in UNSIGNED else np.positive
    arrays = [cast(sign(ARRAYS[name]), second if k else first) for k, name in enumerate(names)]

    def function(*operands):
        known = {"np": np, "scipy": scipy, "MODES": ("full", "same", "valid")}
        return eval(expression, known | dict(zip(names, operands, strict=True)))

    return function, [*map(np.asarray, arrays)]


@pytest.mark.sample(seed=[0])
@pytest.mark.parametrize("seed", range(len(DTYPES)))
def test_functions_of_any_two_dtypes(seed):
    """Over all seeds, each expression gets each dtype as its first."""
    rng = random.Random(seed)
    for number, expression in enumerate(EXPRESSIONS):
        call = prepared(expression, DTYPES[(seed + number) % len(DTYPES)], rng.choice(DTYPES))
        assert_as_numpy(expression, *call, as_arguments=True)


@pytest.mark.sample(name=["u8"])
@pytest.mark.parametrize("name", ["u8", "i64", "f16", "f32"])
def test_a_dtype_that_is_decided_later_gives_the_same(name):
    """A function may refuse to go on without it, but must not choose the formula for another."""
    for expression in EXPRESSIONS:
        function, arrays = prepared(expression, BY_NAME[name], BY_NAME[name])
        given = [gorg.input(f"x{k}", f"a{list(x.shape)}") for k, x in enumerate(arrays)]
        nodes = outcome(function, given)
        expected = outcome(gorg.jit(function, backend="numpy"), arrays)
        if isinstance(nodes, Exception) or isinstance(expected, Exception):
            continue
        actual = outcome(gorg.evaluate, [nodes, dict(zip(given, arrays, strict=True))])
        if isinstance(actual, gorg.GorgError) and re.search(NEED_THE_DTYPE, expression):
            continue
        assert not isinstance(actual, Exception), f"{expression}: {actual}"
        for pair in zip(gorg.tree.leaves(actual), gorg.tree.leaves(expected), strict=True):
            assert_same(*pair, "order", name=expression)


def ufuncs():
    found = (getattr(home, name, None) for name in UFUNCS for home in (np, scipy.special))
    return [x for x in dict.fromkeys(found) if x is not None and x.signature is None]


def operand(rng):
    """An array, a NumPy scalar, a list or a Python number."""
    array = cast(np.array([0.7, 1.5, 2.25]), rng.choice(DTYPES))
    return rng.choice([array, array, array[1], array.tolist(), rng.choice(NUMBERS)])


def check_ufunc(ufunc, rng):
    operands = [cast(np.array([2.25, 0.7, -1.5]), rng.choice(DTYPES)), operand(rng)][: ufunc.nin]
    rng.shuffle(operands)
    if ufunc is scipy.special.betaln:  # At 300, SciPy's last three digits are wrong.
        operands = [30 if type(x) is int and x == 300 else x for x in operands]
    home = "np" if hasattr(np, ufunc.__name__) else "scipy"
    assert_as_numpy(f"{home}.{ufunc.__name__}", ufunc, operands, as_arguments=rng.random() < 0.5)


@pytest.mark.sample(seed=[0])
@pytest.mark.parametrize("seed", range(8))
def test_ufuncs_of_arrays_scalars_lists_and_numbers(seed):
    rng = random.Random(seed)
    for ufunc in ufuncs():
        for _ in range(2 * ufunc.nin):
            check_ufunc(ufunc, rng)


@pytest.mark.parametrize("name", ["add", "divide", "floor_divide", "hypot", "less", "left_shift"])
def test_each_rule_for_every_pair(name):
    ufunc = getattr(np, name)
    arrays = [np.ones(2, dtype) for dtype in DTYPES]
    for left, right in itertools.product(arrays, [*arrays, True, 1, 1.0, 1j]):
        expected = outcome(ufunc, [left, right])
        actual = outcome(ufunc, [gorg.constant(left), right])
        label = f"{NAMES[left.dtype]}, {right!r}"
        assert getattr(actual, "dtype", None) == getattr(expected, "dtype", None), label

"""What the table of cases does not reach: derivatives at the edges, and those of high order."""

import numpy as np
import pytest
import scipy.special
from numpy import inf, nan

import gorg
from gorg.ir.maths.gamma import MAX_POLYGAMMA
from gorg.ops.elementwise.table import TABLE, call
from gorg.types.dtypes import F32, F64
from tests.ops.checks import assert_same, run
from tests.ops.test_cases import special_values

# The three that scale are only ever parts of derivatives.
DIFFERENTIABLE = [
    name
    for name, row in TABLE.items()
    if row.partials and "?" not in row.dtypes and "scale" not in name
]


def operands(name, x, y):
    return [x, y][: len(TABLE[name].partials)]


def special_pairs(dtype, backend):
    special = special_values(dtype, subnormals=backend != "opencl")
    return [grid.ravel() for grid in np.meshgrid(special, special)]


def test_a_derivative_is_nan_only_where_there_is_none(backend):
    def function(x, y):
        values = {name: call(name, *operands(name, x, y)) for name in DIFFERENTIABLE}
        return {name: (z, gorg.gradients(z.sum(), [x, y])) for name, z in values.items()}

    x, y = special_pairs(F32, backend)
    is_pole = (x < 0) & (x == np.floor(x))
    undefined = {
        ("lgamma", 0): is_pole,
        ("polygamma1", 0): is_pole,
        ("pow", 1): x < 0,
        ("xlogy", 1): np.isinf(x) & np.isinf(y),
    }
    for name, (value, grads) in run(function, x, y, backend=backend).items():
        is_number = ~np.isnan([value, *operands(name, x, y)]).any(axis=0)
        for k, grad in enumerate(grads):
            wrong = np.isnan(grad) & is_number & ~undefined.get((name, k), np.False_)
            assert not wrong.any(), (name, k, x[wrong], y[wrong])


def test_a_branch_not_taken_adds_zero(backend):
    def function(x, y, taken):
        values = {name: call(name, *operands(name, x, y)) for name in DIFFERENTIABLE}
        return {
            name: gorg.gradients(gorg.where(taken, z, 0).sum(), [x, y])
            for name, z in values.items()
        }

    x, y = special_pairs(F64, backend)
    results = run(function, x, y, np.zeros(len(x), bool), backend=backend)
    assert [name for name, grads in results.items() if np.any(grads)] == []


# The operands, and the gradient with respect to each.
KINKS = [
    ("hypot", (0, 0), (0, 0)),
    ("hypot", (-inf, 1), (-1, 0)),
    ("atan2", (0, 0), (0, 0)),
    ("atan2", (1e200, 0), (0, -1e-200)),
    ("copysign", (0, -1), (0, 0)),
    ("copysign", (2, -0.0), (-1, 0)),
    ("logaddexp", (-inf, -inf), (0.5, 0.5)),
    ("logaddexp", (0, -inf), (1, 0)),
    ("xlogy", (0, 0), (0, 0)),
    ("xlogy", (0, np.e), (1, 0)),
    ("softplus", (1e4,), (1,)),
    ("asinh", (1e200,), (1e-200,)),
    ("acosh", (1e200,), (1e-200,)),
    ("lgamma", (-1,), (nan,)),
]


def test_gradients_at_kinks_and_limits(backend):
    def function(*points):
        return [
            gorg.gradients(call(name, *(point[k] for k in range(len(at)))), point)
            for (name, at, _), point in zip(KINKS, points, strict=True)
        ]

    results = run(function, *(np.float64(at) for _, at, _ in KINKS), backend=backend)
    for (name, at, expected), result in zip(KINKS, results, strict=True):
        wanted = np.float64(expected)
        assert_same(result, wanted, "maths", backend, signed_zeros=False, name=f"{name}{at}")


def derivatives(y, x, count):
    found = [y]
    for _ in range(count):
        found.append(gorg.gradients(found[-1].sum(), x))
    return found[1:]


def test_the_derivatives_of_lgamma_are_the_polygammas(backend):
    x = np.geomspace(0.01, 1000, 50)
    results = run(lambda x: derivatives(gorg.lgamma(x), x, 4), x, backend=backend)
    for order, result in enumerate(results):
        np.testing.assert_allclose(result, scipy.special.polygamma(order, x), rtol=1e-14)


def test_a_polygamma_of_too_high_an_order_is_refused():
    x = gorg.input("x", "f64[]")
    with pytest.raises(gorg.GorgError, match="lgamma can be differentiated 21 times"):
        gorg.gradients(call(f"polygamma{MAX_POLYGAMMA}", x), x)


@pytest.mark.parametrize("name", ["sinh", "cosh"])
def test_a_hyperbolic_function_is_finite_after_exp_has_overflowed(name, backend):
    x = np.array([709.9, -710.4, 710.5])
    with np.errstate(over="ignore"):
        expected = getattr(np, name)(x)
    assert_same(run(getattr(gorg, name), x, backend=backend), expected, "maths", backend)


def test_rounding_a_bool_gives_what_numpy_does():
    x = np.array([True, False])
    assert_same(run(gorg.round, x, backend="numpy"), np.round(x))

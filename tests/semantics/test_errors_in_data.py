"""What NumPy raises for a bad matrix or parameter, compiled code raises too."""

import itertools
import pickle

import numpy as np
import pytest

import gorg
from gorg.random import Generator

GOOD, SINGULAR = np.array([[2.0, 1], [1, 3]]), np.array([[1.0, 2], [2, 4]])
FUNCTIONS = {
    "solve": lambda a: np.linalg.solve(a, np.ones_like(a)),
    "inv": lambda a: np.linalg.inv(a),
    "cholesky": lambda a: np.linalg.cholesky(a, upper=True),
    "matrix_power": lambda a: np.linalg.matrix_power(a, -2),
}


@pytest.mark.parametrize(
    ("name", "backend"),
    [*itertools.product(FUNCTIONS, ["numpy", "llvm"]), ("cholesky", "opencl")],
    indirect=["backend"],
)
def test_one_bad_matrix_in_a_batch_raises_and_changes_nothing(name, backend):
    function, a, calls = FUNCTIONS[name], gorg.input("a", "f64[k, n, n]"), gorg.variable(0)
    f = gorg.compile([a], function(a) > 0, updates={calls: calls + 1}, backend=backend)
    line = f"{name} at test_errors_in_data.py:{function.__code__.co_firstlineno}: "
    for bad in ([GOOD, SINGULAR], np.zeros((1, 1, 1)), np.ones((1, 9, 9))):
        with pytest.raises(np.linalg.LinAlgError, match=line) as caught:
            f(bad)
        assert isinstance(caught.value, gorg.GorgError)
    assert calls.value == 0
    for fine in (GOOD[None], 1e-100 * GOOD[None], np.ones((0, 2, 2)), np.full((1, 2, 2), np.nan)):
        np.testing.assert_array_equal(f(fine), function(fine) > 0)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("shape", [(2, 3), (3,)])
def test_what_is_not_square(name, shape):
    with pytest.raises(np.linalg.LinAlgError, match="square"):
        gorg.jit(FUNCTIONS[name])(np.ones(shape))


def test_nan_in_cholesky_reaches_only_what_is_computed_from_it(backend):
    f = gorg.jit(np.linalg.cholesky, backend=backend)
    np.testing.assert_array_equal(f(np.array([[4, np.nan], [2, np.nan]])), [[2, 0], [1, np.nan]])
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        f(np.array([[-4, 0], [2, np.nan]]))


def looped(f):
    return lambda a: gorg.scan(lambda c, x: (c + f(x), None), 0.0, np.stack([a + 9 * GOOD, a]))[0]


TRANSFORMS = {
    "grad": gorg.grad,
    "jvp": lambda f: lambda a: gorg.jvp(f, [a], [a])[1],
    "vmap": lambda f: lambda a: gorg.vmap(f)(np.stack([GOOD, a])),
    "grad of a loop": lambda f: gorg.grad(looped(f)),
    "unused": lambda f: lambda a: (f(a), a)[1],
}


@pytest.mark.sample(backend=["numpy"])
@pytest.mark.sample(name=["cholesky"])
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", ["inv", "cholesky"])
@pytest.mark.parametrize("backend", ["numpy", "llvm"])
def test_transforms_raise_too(name, transform, backend):
    f = gorg.jit(TRANSFORMS[transform](lambda a: FUNCTIONS[name](a).sum()), backend=backend)
    assert np.isfinite(f(GOOD)).all()
    with pytest.raises(np.linalg.LinAlgError):
        f(SINGULAR)


def test_consecutive_numbers_make_a_singular_matrix(backend):
    with pytest.raises(np.linalg.LinAlgError):
        gorg.jit(np.linalg.inv, backend=backend)(np.arange(1.0, 10).reshape(3, 3))


def test_a_gradient_alone_needs_the_check():
    a = gorg.input("a", "f64[2, 2]")
    with pytest.raises(np.linalg.LinAlgError):
        gorg.evaluate(gorg.gradients(np.linalg.cholesky(a).sum(), a), {a: SINGULAR})


def test_what_does_not_run_does_not_raise(backend):
    def inverse_if(flag, a):
        return gorg.cond(flag, np.linalg.inv, lambda a: a, a)

    def f(flag, a):
        lanes = gorg.vmap(inverse_if)(np.stack([flag, True]), np.stack([a, np.eye(2)]))
        never = gorg.while_loop(lambda _: flag, lambda _: np.linalg.inv(a), a)
        drawn = gorg.cond(flag, lambda: rng.normal(a, gorg.constant(-1.0)), lambda: a)
        constant = gorg.cond(flag, lambda: np.linalg.inv(gorg.constant(SINGULAR)), lambda: a)
        return inverse_if(flag, a), lanes[0], never, drawn, constant

    rng, flag, a = Generator(0), gorg.input("flag", "bool[]"), gorg.input("a", "f64[2, 2]")
    executable = gorg.compile([flag, a], f(flag, a), backend=backend)
    np.testing.assert_array_equal(executable(False, SINGULAR), [SINGULAR] * 5)
    with pytest.raises(ValueError, match=r"Singular matrix|scale"):
        executable(True, SINGULAR)


def test_a_saved_graph_keeps_the_check_and_the_line(tmp_path):
    a = gorg.input("a", "f64[n, n]")
    executable = gorg.compile([a], FUNCTIONS["inv"](a))
    gorg.save(executable, tmp_path / "f")
    line = FUNCTIONS["inv"].__code__.co_firstlineno
    for loaded in (gorg.load(tmp_path / "f"), pickle.loads(pickle.dumps(executable))):
        with pytest.raises(np.linalg.LinAlgError, match=f"test_errors_in_data.py:{line}: Singular"):
            loaded(SINGULAR)


# A draw, a parameter that it takes, and some that it does not.
DRAWS = {
    "normal": (lambda rng, x: rng.normal(0, x), np.nan, [-1e-30, -0.0, -np.inf]),
    "uniform": (lambda rng, x: rng.uniform(1, x), 1.0, [0.5, np.inf, np.nan]),
    "truncated_normal": (lambda rng, x: rng.truncated_normal(x, 1), -np.inf, [2.0, np.nan]),
    "bernoulli": (lambda rng, x: rng.bernoulli(x), 1.0, [-0.1, 1.1, np.nan]),
    "categorical": (lambda rng, x: rng.categorical([x, -np.inf]), 0.0, [np.nan, np.inf, -np.inf]),
    "high": (lambda rng, x: rng.integers(x, dtype=np.uint8), 256, [0, -1, 257, 1000]),
    "low": (lambda rng, x: rng.integers(x, 5, dtype=np.int8), -128, [5, -129, 256]),
    "endpoint": (lambda rng, x: rng.integers(3, x, (), np.uint64, True), 3, [2, -1]),
    "i64": (lambda rng, x: rng.integers(-9, x), 2**63 - 1, [-9, -(2**63)]),
}


@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.parametrize("backend", ["numpy", "llvm"])
def test_bad_parameters_of_draws(name, backend):
    (draw, good, bad), rng = DRAWS[name], Generator(0)
    f = gorg.jit(lambda x: draw(rng, x), backend=backend)
    f(good)
    for value in bad:
        for attempt in (f, lambda x: gorg.evaluate(draw(rng, x))):
            with pytest.raises(ValueError, match="test_errors_in_data") as caught:
                attempt(value)
            assert isinstance(caught.value, gorg.GorgError)
    assert rng.state.value[1] == 1


def test_no_draws_need_no_range(backend):
    x = gorg.input("x", "f64[n]")
    f = gorg.compile([x], x[Generator(0).integers(x.shape[0], shape=x.shape)], backend=backend)
    assert f([]).tolist() == []


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: np.average(x, weights=x), ZeroDivisionError),
        (lambda x: np.quantile(x, x[0]), ValueError),
        (lambda x: np.geomspace(1, x[1], 3), ValueError),
    ],
)
def test_other_values_that_numpy_refuses(function, error):
    for run in (function, gorg.jit(function)):
        with pytest.raises(error):
            run(np.array([2.0, 0.0, -2.0]))

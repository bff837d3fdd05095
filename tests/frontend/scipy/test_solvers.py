"""Compiled functions go to SciPy's optimisers and solvers as they are."""

import numpy as np
import pytest
from scipy import integrate, linalg, optimize

import gorg

START = np.array([-1.2, 1.0, 0.8])
STIFF = np.array([[-100.0, 99.0], [0.5, -1.0]])


def rosenbrock(x, steepness):
    return gorg.sum(steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def hessian_times(x, direction, steepness):
    return gorg.grad(lambda x: gorg.grad(rosenbrock)(x, steepness) @ direction)(x)


def forward_hessian_times(x, direction, steepness):
    return gorg.jvp(lambda x: gorg.grad(rosenbrock)(x, steepness), (x,), (direction,))[1]


@pytest.mark.parametrize(
    ("method", "curvature"),
    [
        ("BFGS", None),
        ("L-BFGS-B", None),
        ("SLSQP", None),
        ("trust-exact", "hess"),
        ("Newton-CG", "hess"),
        ("trust-constr", "hess"),
        ("Newton-CG", "hessp"),
        ("trust-ncg", "hessp"),
        ("trust-constr", "hessp"),
    ],
)
def test_minimize(method, curvature):
    functions = {"hess": gorg.hessian(rosenbrock), "hessp": hessian_times}
    given = {curvature: gorg.jit(functions[curvature])} if curvature else {}
    objective = gorg.jit(gorg.value_and_grad(rosenbrock))
    result = optimize.minimize(objective, START, (100,), method, jac=True, tol=1e-9, **given)
    np.testing.assert_allclose(result.x, 1, atol=1e-4)
    assert objective.compile_count == 1
    assert not curvature or result.nhev > 0


def test_the_derivatives_are_those_that_scipy_has_for_rosenbrock(backend):
    def at_start(f, *more):
        return gorg.jit(f, backend=backend)(START, *more, 100)

    direction = np.array([1.0, -2.0, 3.0])
    np.testing.assert_allclose(at_start(gorg.grad(rosenbrock)), optimize.rosen_der(START))
    np.testing.assert_allclose(at_start(gorg.hessian(rosenbrock)), optimize.rosen_hess(START))
    expected = optimize.rosen_hess_prod(START, direction)
    for f in (hessian_times, forward_hessian_times):
        np.testing.assert_allclose(at_start(f, direction), expected)


def test_minimize_takes_an_executable_and_a_constraint(backend):
    x = gorg.input("x", "f64[n]")
    distance = gorg.sum((x - 2) ** 2)
    objective = gorg.compile([x], (distance, gorg.gradients(distance, x)), backend=backend)
    excess, slope = (gorg.compile([x], y, backend=backend) for y in (x @ x - 3, 2 * x))
    sphere = {"type": "eq", "fun": excess, "jac": slope}
    result = optimize.minimize(objective, START, jac=True, constraints=sphere, tol=1e-12)
    np.testing.assert_allclose(result.x, 1, atol=1e-5)


def test_minimize_over_a_nest_of_parameters():
    x, y = np.arange(5.0), np.array([1.0, 3.5, 4.0, 7.5, 9.0])
    start, unravel = gorg.tree.ravel({"slope": 0.0, "intercept": 0.0})

    def squares(vector):
        line = unravel(vector)
        return gorg.sum((line["slope"] * x + line["intercept"] - y) ** 2)

    best = unravel(optimize.minimize(gorg.jit(gorg.value_and_grad(squares)), start, jac=True).x)
    np.testing.assert_allclose([best["slope"], best["intercept"]], np.polyfit(x, y, 1), atol=1e-6)


@pytest.mark.parametrize("method", ["trf", "dogbox", "lm"])
@pytest.mark.parametrize("differences", [False, True])
def test_least_squares(method, differences):
    def residuals(p, t, *, y):
        return p[0] * gorg.exp(-p[1] * t) - y

    t, f = np.linspace(0, 3, 20), gorg.jit(residuals)
    jac = "2-point" if differences else gorg.jit(gorg.jacobian(residuals))
    data = {"args": (t,), "kwargs": {"y": 2 * np.exp(-0.7 * t)}}
    result = optimize.least_squares(f, [1, 1], jac, method=method, **data)
    np.testing.assert_allclose(result.x, [2, 0.7], rtol=1e-7)
    assert f.compile_count == 1


def test_curve_fit_reads_the_number_of_parameters():
    t = np.linspace(0, 3, 20)
    decay = gorg.jit(lambda t, size, rate: size * gorg.exp(-rate * t))
    np.testing.assert_allclose(optimize.curve_fit(decay, t, 2 * np.exp(-0.7 * t))[0], [2, 0.7])


def linear(t, y, matrix):
    return matrix @ y


@pytest.mark.parametrize("method", ["RK45", "DOP853", "Radau", "BDF", "LSODA"])
def test_solve_ivp(method):
    is_implicit = method in ("Radau", "BDF", "LSODA")
    given = {"jac": gorg.jit(gorg.jacobian(linear, argnums=1))} if is_implicit else {}
    f = gorg.jit(linear)
    result = integrate.solve_ivp(
        f, (0, 5), [1, 2], method, args=(STIFF,), rtol=1e-8, atol=1e-10, **given
    )
    np.testing.assert_allclose(result.y[:, -1], linalg.expm(5 * STIFF) @ [1, 2], rtol=1e-6)
    assert not is_implicit or result.njev > 0
    assert f.compile_count <= 2  # SciPy gives the time as a Python float, then as NumPy's.


def test_solve_ivp_with_columns_of_states_and_an_event():
    fall = gorg.jit(lambda t, y: gorg.stack([y[1], gorg.full_like(y[1], -10)]))
    height = gorg.jit(lambda t, y: y[0])
    height.terminal = True
    result = integrate.solve_ivp(fall, (0, 9), [20, 0], "Radau", events=height, vectorized=True)
    assert result.t[-1] == pytest.approx(2)

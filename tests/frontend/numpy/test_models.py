"""Models as scientists write them, in NumPy alone, under `jit` and `grad` with no change."""

import numpy as np
import pytest
from scipy.special import betaln, expit, gammaln, log_ndtr, ndtr, xlog1py, xlogy

import gorg

RANDOM = np.random.default_rng(1)
N = 12
X = RANDOM.normal(size=(N, 3))
Y = RANDOM.normal(size=N)
T = np.linspace(0, 3, N)
COUNTS = RANDOM.poisson(3, N)
LABELS = RANDOM.integers(0, 3, N)


def gaussian_process(theta, x, y):
    amplitude, length, noise = np.exp(theta)
    squares = np.sum(x**2, 1).reshape(-1, 1) + np.sum(x**2, 1) - 2 * np.dot(x, x.T)
    k = amplitude**2 * np.exp(-0.5 / length**2 * squares) + noise**2 * np.eye(len(x))
    factor = np.linalg.cholesky(k)
    alpha = np.linalg.solve(factor.T, np.linalg.solve(factor, y))
    return 0.5 * y.dot(alpha) + np.sum(np.log(np.diag(factor))) + len(y) / 2 * np.log(2 * np.pi)


def mixture(theta, x):
    logits, means, roots = np.split(theta, [2, 8])
    weights = np.exp(logits - np.max(logits))
    weights /= weights.sum()
    terms = []
    for weight, mean, root in zip(
        weights, means.reshape(2, 3), roots.reshape(2, 3, 3), strict=True
    ):
        covariance = np.tril(root) @ np.tril(root).T + np.identity(3)
        _, log_det = np.linalg.slogdet(2 * np.pi * covariance)
        distances = np.einsum("ni,ij,nj->n", x - mean, np.linalg.inv(covariance), x - mean)
        terms.append(np.log(weight) - 0.5 * (log_det + distances))
    return -np.logaddexp.reduce(np.vstack(terms), axis=0).mean()


def lennard_jones(flat, box=6.0):
    positions = flat.reshape(-1, 3)
    i, j = np.triu_indices(positions.shape[0], k=1)
    delta = positions[i] - positions[j]
    delta -= box * np.rint(delta / box)
    r = np.linalg.norm(delta, axis=-1)
    return np.sum(np.where(r < 2.5, 4 * (r**-12 - r**-6), 0.0))


def torsions(chain):
    bonds = np.diff(chain, axis=0)
    normals = np.cross(bonds[:-1], bonds[1:])
    units = bonds / np.sqrt((bonds**2).sum(axis=1))[:, np.newaxis]
    sines = np.einsum("ij,ij->i", np.cross(normals[:-1], normals[1:]), units[1:-1])
    phi = np.arctan2(sines, np.sum(normals[:-1] * normals[1:], axis=1))
    angles = np.arccos(np.clip(np.sum(units[:-1] * units[1:], -1), -1.0, 1.0))
    return np.sum(1 + np.cos(3 * phi - np.deg2rad(30))) + np.square(np.degrees(angles) - 109).mean()


def reaction_diffusion(u, dx=0.5, dt=0.01):
    for _ in range(3):
        padded = np.pad(u, 1, mode="edge")
        across = padded[1:-1, 2:] + padded[1:-1, :-2]
        laplacian = (np.roll(u, 1, axis=0) + np.roll(u, -1, axis=0) + across - 4 * u) / dx**2
        u = u + dt * (laplacian + u - np.power(u, 3))
    du_dy, du_dx = np.gradient(u, dx)
    return np.trapezoid(np.trapezoid(np.hypot(du_dx, du_dy) ** 2, dx=dx), dx=dx)


def softmax_regression(weights, x, labels):
    design = np.hstack([np.ones((x.shape[0], 1)), x])
    scores = design.dot(weights)
    scores -= np.max(scores, axis=1, keepdims=True)
    p = np.exp(scores) / np.sum(np.exp(scores), axis=1, keepdims=True)
    penalty = 1e-2 * np.linalg.norm(weights[1:], "fro") ** 2
    return -np.mean(np.log(p[np.arange(len(labels)), labels])) + penalty


def negative_binomial(theta, x, y):
    beta, r = theta[:-1], np.exp(theta[-1])
    z = (x - x.mean(axis=0)) / x.std(axis=0, ddof=1)
    p = expit(np.column_stack([np.ones_like(y), z]) @ beta - np.log(r))
    return -np.sum(gammaln(y + r) - gammaln(r) - gammaln(y + 1) + xlogy(y, p) + xlog1py(r, -p))


def spline_fit(theta, t, y):
    knots, coefficients = np.cumsum(np.abs(theta[:3])), theta[3:]
    hinges = np.maximum(np.subtract.outer(t, knots), 0) ** 3
    fit = np.concatenate((np.vander(t, 3), hinges), axis=1) @ coefficients
    trend = np.interp(t, np.append(0, knots), coefficients[:4]) + np.polyval(theta[:2], t)
    roughness = np.sum(np.diff(coefficients, n=2) ** 2)
    return np.average((y - fit - trend) ** 2, weights=np.exp(-t)) + 0.1 * roughness


def cox_regression(beta, x, times, events):
    order = np.argsort(-times)
    risk = (x @ beta)[order]
    return -np.sum((events[order] > 2) * (risk - np.log(np.cumsum(np.exp(risk)))))


def censored_probit(theta, x, y):
    mu, sigma = np.matmul(x, theta[:3]), np.sqrt(1 + theta[3] ** 2)
    density = -0.5 * ((y - mu) / sigma) ** 2 - np.log(sigma * np.sqrt(2 * np.pi))
    between = np.log(ndtr((1 - mu) / sigma) - ndtr((0.5 - mu) / sigma))
    terms = np.select([y <= 0, (y > 0.5) & (y < 1)], [log_ndtr(-mu / sigma), between], density)
    return -terms.sum() + betaln(sigma, 2)


def kalman_filter(theta, observations):
    dynamics = np.eye(2) + np.outer([1, 0], [0, 1]) * theta[0]
    noise, h = np.diag(np.exp(theta[1:3])), np.array([[1.0, 0.0]])
    mean, covariance, total = np.zeros(2), np.eye(2), 0.0
    for y in observations[:4]:
        mean, covariance = dynamics @ mean, dynamics @ covariance @ dynamics.T + noise
        s = h @ covariance @ h.T + np.atleast_2d(np.exp(theta[3]))
        gain, residual = covariance @ h.T @ np.linalg.inv(s), y - h @ mean
        total += 0.5 * (np.log(np.linalg.det(s)) + residual @ np.linalg.solve(s, residual))
        mean, covariance = mean + gain @ residual, (np.eye(2) - gain @ h) @ covariance
    return total


def epidemic(theta, cases):
    def rates(state):
        s, i, _ = state
        return np.stack([-theta[0] * s * i, theta[0] * s * i - theta[1] * i, theta[1] * i])

    state, infected = np.array([0.9, 0.1, 0.0]), []
    for _ in range(6):
        state = state + 0.5 * rates(state + 0.25 * rates(state))
        infected.append(state[1])
    reported = np.convolve(np.stack(infected), np.array([0.5, 0.3, 0.2]))[:6]
    return np.nansum((np.log10(reported) - np.where(cases[:6] > 0, cases[:6], np.nan)) ** 2)


def portfolio(logits, returns):
    w = np.exp(logits) / np.exp(logits).sum()
    wealth = np.cumprod(1 + 0.05 * returns @ w)
    drawdown = np.max(1 - wealth / np.maximum.accumulate(wealth))
    risk = np.sqrt(w @ np.cov(returns, rowvar=False) @ w)
    return drawdown + risk - np.percentile(returns @ w, 5) + np.median(np.abs(returns @ w))


def start(*shape):
    return 0.5 + 0.3 * RANDOM.normal(size=shape)


LATTICE = 1.2 * np.indices((2, 2, 2)).reshape(3, -1).T
MODELS = {
    gaussian_process: (start(3), X, Y),
    mixture: (start(26), X),
    lennard_jones: (LATTICE.ravel() + 0.1 * start(24),),
    torsions: (X,),
    reaction_diffusion: (start(5, 6),),
    softmax_regression: (start(4, 3), X, LABELS),
    negative_binomial: (start(5), X, COUNTS),
    spline_fit: (start(9), T, Y),
    cox_regression: (start(3), X, Y, COUNTS),
    censored_probit: (start(4), X, Y),
    kalman_filter: (start(4), Y),
    epidemic: (start(2), Y),
    portfolio: (start(3), X),
}


def finite_differences(model, theta, *data):
    steps = 1e-6 * np.eye(theta.size).reshape(-1, *theta.shape)
    slopes = [(model(theta + h, *data) - model(theta - h, *data)) / 2e-6 for h in steps]
    return np.reshape(slopes, theta.shape)


@pytest.mark.sample(model=[gaussian_process, lennard_jones, softmax_regression, epidemic])
@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.__name__)
def test_value_and_gradient(model):
    arguments = MODELS[model]
    expected = finite_differences(model, *arguments)
    value, gradient = gorg.jit(gorg.value_and_grad(model))(*arguments)
    np.testing.assert_allclose(value, model(*arguments), 1e-12)
    np.testing.assert_allclose(gradient, expected, atol=1e-7 * np.abs(expected).max())


@pytest.mark.parametrize("model", [m for m in MODELS if MODELS[m][1:]], ids=lambda m: m.__name__)
def test_other_numbers_of_observations(model):
    theta, *data = MODELS[model]
    function = gorg.jit(model, backend="numpy")
    for count in (N, 9, 7):
        part = [array[:count] for array in data]
        np.testing.assert_allclose(function(theta, *part), model(theta, *part), 1e-12)

"""Fit a Gaussian process to 2,000 noisy points, by the gradient of its marginal likelihood."""

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import gorg
import options
from gorg.linalg import solve_triangular

NAMES = ["amplitude", "length scale", "noise"]
POINTS = 2000
NOISE = 0.3


def truth(x: np.ndarray) -> np.ndarray:
    return np.sin(x) + 0.4 * np.sin(3 * x)


def covariance(logs: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    amplitude, length, _ = np.exp(logs)
    return amplitude**2 * np.exp(-(((a[:, None] - b) / length) ** 2) / 2)


def factor(logs: np.ndarray, x: np.ndarray) -> np.ndarray:
    noise = np.exp(logs[2])
    return np.linalg.cholesky(covariance(logs, x, x) + noise**2 * np.eye(len(x)))


def cost(logs: np.ndarray, x: np.ndarray, y: np.ndarray) -> float:
    """The negative log-likelihood for each point."""
    lower = factor(logs, x)
    whitened = solve_triangular(lower, y, lower=True)
    return np.mean(whitened**2 / 2 + np.log(np.diagonal(lower))) + np.log(2 * np.pi) / 2


def predict(
    logs: np.ndarray, x: np.ndarray, y: np.ndarray, grid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the deviation of the function on the grid."""
    lower = factor(logs, x)
    links = solve_triangular(lower, covariance(logs, x, grid), lower=True)
    mean = links.T @ solve_triangular(lower, y, lower=True)
    return mean, np.sqrt(np.exp(2 * logs[0]) - (links**2).sum(0))


def main(backend: str, seed: int) -> Figure:
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 20, POINTS)
    y = rng.normal(truth(x), NOISE)

    slope = gorg.jit(gorg.value_and_grad(cost), backend=backend)
    result = minimize(slope, np.zeros(3), (x, y), "L-BFGS-B", jac=True, bounds=[(-4, 4)] * 3)
    print(f"log-likelihood: {-result.fun * POINTS:.2f}, after {result.nfev} gradients")
    for name, value in zip(NAMES, np.exp(result.x), strict=True):
        print(f"{name:>12} = {value:.4f}")
    grid = np.linspace(-2, 22, 400)
    mean, deviation = gorg.jit(predict, backend=backend)(result.x, x, y, grid)

    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.add_subplot(xlabel="x", ylabel="y", title="A Gaussian process")
    axes.plot(x, y, "k.", markersize=1, label="data")
    axes.plot(grid, truth(grid), "C1--", label="true function")
    axes.plot(grid, mean, "C0", label="mean, within two deviations")
    axes.fill_between(grid, mean - 2 * deviation, mean + 2 * deviation, alpha=0.3)
    axes.legend()
    return figure


if __name__ == "__main__":
    options.run(main, "gaussian_process.png")

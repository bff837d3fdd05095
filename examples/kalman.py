"""Track a moving target, with noise levels found from the gradient of a Kalman filter."""

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import gorg
import options
from gorg import linalg

NAMES = ["acceleration noise", "sensor noise"]
TRUTH = np.array([0.3, 4.0])

# The state is (x, y, x velocity, y velocity). Random accelerations push it, and x and y are seen.
MOVE = np.eye(4) + np.eye(4, k=2)
PUSH = np.vstack([np.eye(2) / 2, np.eye(2)])
SEE = np.eye(2, 4)


def track(log_noise: np.ndarray, sightings: np.ndarray) -> tuple[float, np.ndarray]:
    """The log-likelihood of the sightings, and the estimated state after each."""
    push_variance, sensor_variance = np.exp(2 * log_noise)
    mean, covariance = np.zeros(4), np.eye(4)
    log_likelihood, means = 0.0, []
    for seen in sightings:
        mean = MOVE @ mean
        covariance = MOVE @ covariance @ MOVE.T + push_variance * (PUSH @ PUSH.T)

        surprise = seen - SEE @ mean
        factor = linalg.cholesky(SEE @ covariance @ SEE.T + sensor_variance * np.eye(2))
        whitened = linalg.solve_triangular(factor, surprise, lower=True)
        gain = linalg.solve_triangular(factor, SEE @ covariance, lower=True).T
        log_determinant = 2 * np.log(np.diagonal(factor)).sum()
        log_likelihood -= (whitened @ whitened + log_determinant) / 2 + np.log(2 * np.pi)

        mean += gain @ whitened
        covariance -= gain @ gain.T
        means.append(mean)
    return log_likelihood, np.array(means)


def simulate(seed: int, steps: int = 100) -> tuple[np.ndarray, np.ndarray]:
    """The true positions, and the sightings of them."""
    rng = np.random.default_rng(seed)
    states = [rng.normal(size=4)]
    for push in rng.normal(0, TRUTH[0], (steps, 2)):
        states.append(MOVE @ states[-1] + PUSH @ push)
    positions = np.array(states[1:]) @ SEE.T
    return positions, rng.normal(positions, TRUTH[1])


def fit(sightings: np.ndarray, backend: str) -> np.ndarray:
    """The logarithms of the likeliest noise levels."""

    def cost(log_noise: np.ndarray) -> float:
        return -track(log_noise, sightings)[0]

    result = minimize(gorg.jit(gorg.value_and_grad(cost), backend=backend), np.zeros(2), jac=True)
    print(f"log-likelihood: {-result.fun:.4f}, after {result.nfev} gradients")
    return result.x


def main(backend: str, seed: int) -> Figure:
    positions, sightings = simulate(seed)
    best = fit(sightings, backend)
    for name, value, true in zip(NAMES, np.exp(best), TRUTH, strict=True):
        print(f"{name:>18} = {value:.4f}   (true: {true})")
    _, states = gorg.jit(track, backend=backend)(best, sightings)

    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.add_subplot(xlabel="x", ylabel="y", title="A Kalman filter")
    axes.plot(*sightings.T, "k.", label="sightings")
    axes.plot(*positions.T, "C1--", label="true path")
    axes.plot(*states[:, :2].T, "C0", label="filtered, with the fitted noise levels")
    axes.legend()
    return figure


if __name__ == "__main__":
    options.run(main, "kalman.png")

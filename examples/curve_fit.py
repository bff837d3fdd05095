"""Fit a damped oscillation with SciPy and an exact Jacobian, and give standard errors."""

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import least_squares

import gorg
import options

NAMES = ["amplitude", "lifetime", "frequency", "phase", "offset"]
TRUTH = np.array([2.0, 4.0, 0.5, 0.6, 0.3])
GUESS = np.array([1.0, 3.0, 0.45, 0.0, 0.0])


def model(parameters: np.ndarray, t: np.ndarray) -> np.ndarray:
    amplitude, lifetime, frequency, phase, offset = parameters
    wave = np.cos(2 * np.pi * frequency * t + phase)
    return amplitude * np.exp(-t / lifetime) * wave + offset


def residuals(parameters: np.ndarray, t: np.ndarray, y: np.ndarray) -> np.ndarray:
    return model(parameters, t) - y


def measure(seed: int) -> tuple[np.ndarray, np.ndarray]:
    t = np.linspace(0, 10, 80)
    return t, np.random.default_rng(seed).normal(model(TRUTH, t), 0.2)


def fit(t: np.ndarray, y: np.ndarray, backend: str) -> tuple[np.ndarray, np.ndarray]:
    """The best parameters, and their covariance."""
    result = least_squares(
        gorg.jit(residuals, backend=backend),
        GUESS,
        jac=gorg.jit(gorg.jacobian(residuals), backend=backend),
        args=(t, y),
    )
    noise_variance = np.sum(result.fun**2) / (len(t) - len(GUESS))
    return result.x, noise_variance * np.linalg.inv(result.jac.T @ result.jac)


def main(backend: str, seed: int) -> Figure:
    t, y = measure(seed)
    best, covariance = fit(t, y, backend)
    errors = np.sqrt(np.diag(covariance))
    for name, value, error, true in zip(NAMES, best, errors, TRUTH, strict=True):
        print(f"{name:>9} = {value:.4f} +- {error:.4f}   (true: {true})")

    # The model's own Jacobian carries the uncertainty of the parameters over to the curve.
    fine = np.linspace(t[0], t[-1], 500)
    curve = model(best, fine)
    slopes = gorg.jit(gorg.jacobian(model), backend=backend)(best, fine)
    margin = 1.96 * np.sqrt(np.sum(slopes @ covariance * slopes, axis=1))

    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="time", ylabel="signal", title="A damped oscillation")
    axes.plot(t, y, "k.", label="measured")
    axes.plot(fine, curve, label="fitted")
    axes.fill_between(fine, curve - margin, curve + margin, alpha=0.3, label="95% confidence")
    axes.legend()
    return figure


if __name__ == "__main__":
    options.run(main, "curve_fit.png")

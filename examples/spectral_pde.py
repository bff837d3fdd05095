"""Recover the start of a viscous Burgers flow from its end, by a spectral solver's adjoint."""

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import gorg
import options

POINTS = 128
GRID = np.linspace(0, 2 * np.pi, POINTS, endpoint=False)
TRUTH = np.sin(GRID) + 0.5 * np.cos(2 * GRID + 1)
VISCOSITY = 0.05
DURATION = 0.5
STEPS = 100
NOISE = 0.002
# Viscosity erases fine detail, so the observation cannot decide it. This prefers to have none.
ROUGHNESS_COST = 1e-5


def solve(start: np.ndarray) -> np.ndarray:
    """u_t + u u_x = VISCOSITY u_xx on a circle: diffusion exactly, the rest by Heun's method."""
    n = len(start)
    k = np.fft.rfftfreq(n, 1 / n)
    dt = DURATION / STEPS
    decay = np.exp(-VISCOSITY * k**2 * dt)
    minus_half_slope = -0.5j * k * (k < n / 3)  # A square's highest third would be aliased.

    def advection(spectrum: np.ndarray) -> np.ndarray:
        return minus_half_slope * np.fft.rfft(np.fft.irfft(spectrum, n) ** 2)

    spectrum = np.fft.rfft(start)
    for _ in range(STEPS):
        first = advection(spectrum)
        second = advection(decay * (spectrum + dt * first))
        spectrum = decay * (spectrum + dt / 2 * first) + dt / 2 * second
    return np.fft.irfft(spectrum, n)


def misfit(start: np.ndarray, observed: np.ndarray) -> float:
    return np.mean((solve(start) - observed) ** 2)


def loss(start: np.ndarray, observed: np.ndarray) -> float:
    slope = (np.roll(start, -1) - start) * len(start) / (2 * np.pi)
    return misfit(start, observed) + ROUGHNESS_COST * np.mean(slope**2)


def main(backend: str, seed: int) -> Figure:
    rng = np.random.default_rng(seed)
    observed = solve(TRUTH) + rng.normal(0, NOISE, POINTS)
    guess = observed
    objective = gorg.jit(gorg.value_and_grad(loss), backend=backend)

    # The compiled adjoint, beside a central difference of the same code run by NumPy.
    direction = rng.normal(size=POINTS)
    ahead, behind = (loss(guess + h * direction, observed) for h in (1e-5, -1e-5))
    print(f"   slope by the adjoint = {objective(guess, observed)[1] @ direction:.9e}")
    print(f"  slope by a difference = {(ahead - behind) / 2e-5:.9e}")

    limits = {"maxiter": 200, "ftol": 0, "gtol": 0}
    start = minimize(objective, guess, (observed,), "L-BFGS-B", jac=True, options=limits).x
    print(f"          misfit before = {misfit(guess, observed):.3e}")
    print(f"           misfit after = {misfit(start, observed):.3e}")
    print(f"     error of the start = {np.max(abs(start - TRUTH)):.3e}")

    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="x", ylabel="u", title="Burgers' equation, backwards")
    axes.plot(GRID, observed, "C0o", markersize=3, label=f"observed at t = {DURATION}")
    axes.plot(GRID, start, "C1", linewidth=3, label="recovered start")
    axes.plot(GRID, TRUTH, "k--", linewidth=1, label="true start")
    figure.legend(loc="outside lower center", ncols=3)
    return figure


if __name__ == "__main__":
    options.run(main, "spectral_pde.png")

"""Fit the rates of the Lotka-Volterra equations, with gradients taken through an RK4 solver."""

import numpy as np
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import gorg
import options

NAMES = ["prey births", "predation", "predator deaths", "predator births"]
TRUTH = np.array([1.1, 0.4, 0.9, 0.2])
GUESS = np.array([1.0, 0.5, 1.0, 0.3])
START = np.array([10.0, 2.0])
TIMES = np.linspace(0, 15, 31)
STEPS_PER_INTERVAL = 10


def slope(t: float, populations: np.ndarray, rates: np.ndarray) -> np.ndarray:
    (prey, predators), (a, b, c, d) = populations, rates
    return np.array([prey * (a - b * predators), predators * (d * prey - c)])


def solve(rates: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The populations at each time after the first, by RK4. Both loops compile to native ones."""
    y, path = START, []
    for i in range(len(times) - 1):
        h = (times[i + 1] - times[i]) / STEPS_PER_INTERVAL
        for step in range(STEPS_PER_INTERVAL):
            t = times[i] + h * step
            k1 = slope(t, y, rates)
            k2 = slope(t + h / 2, y + h / 2 * k1, rates)
            k3 = slope(t + h / 2, y + h / 2 * k2, rates)
            k4 = slope(t + h, y + h * k3, rates)
            y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        path.append(y)
    return np.array(path)


def loss(log_rates: np.ndarray, times: np.ndarray, counts: np.ndarray) -> float:
    """Logarithms keep the rates positive, and suit errors that grow with the count."""
    return np.mean(np.log(solve(np.exp(log_rates), times) / counts) ** 2)


def observe(seed: int, backend: str) -> np.ndarray:
    """Noisy counts. SciPy's solver takes the compiled right-hand side and Jacobian as they are."""
    solution = solve_ivp(
        gorg.jit(slope, backend=backend),
        (TIMES[0], TIMES[-1]),
        START,
        method="Radau",
        jac=gorg.jit(gorg.jacobian(slope, argnums=1), backend=backend),
        t_eval=TIMES[1:],
        args=(TRUTH,),
        rtol=1e-6,
    )
    return np.random.default_rng(seed).lognormal(np.log(solution.y.T), 0.1)


def fit(counts: np.ndarray, backend: str) -> np.ndarray:
    objective = gorg.jit(gorg.value_and_grad(loss), backend=backend)
    result = minimize(objective, np.log(GUESS), args=(TIMES, counts), jac=True)
    print(f"{result.message} ({result.nfev} gradients)")
    return np.exp(result.x)


def main(backend: str, seed: int) -> Figure:
    counts = observe(seed, backend)
    rates = fit(counts, backend)
    for name, value, true in zip(NAMES, rates, TRUTH, strict=True):
        print(f"{name:>15} = {value:.4f}   (true: {true})")

    fine = np.linspace(TIMES[0], TIMES[-1], 301)
    curves = gorg.jit(solve, backend=backend)(rates, fine)
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="time", ylabel="population", title="Lotka-Volterra")
    for k, species in enumerate(["prey", "predators"]):
        axes.plot(TIMES[1:], counts[:, k], f"C{k}o", markersize=4, label=f"{species}, counted")
        axes.plot(fine[1:], curves[:, k], f"C{k}", label=f"{species}, fitted")
    figure.legend(loc="outside lower center", ncols=4)
    return figure


if __name__ == "__main__":
    options.run(main, "ode_fit.png")

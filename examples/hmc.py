"""Sample the eight-schools model by Hamiltonian Monte Carlo, with all chains in one call."""

import numpy as np
from matplotlib.figure import Figure

import gorg
import options

# The effects of coaching on test scores in eight schools, and their standard errors (Rubin, 1981).
EFFECTS = np.array([28.0, 8.0, -3.0, 7.0, -1.0, 1.0, 18.0, 12.0])
ERRORS = np.array([15.0, 10.0, 16.0, 11.0, 9.0, 11.0, 10.0, 18.0])
PRIOR_SCALE = 5

CHAINS, WARM_UP, DRAWS = 4, 200, 5000
LEAPS, MAX_STEP = 10, 0.4

Arrays = tuple[np.ndarray, ...]


def unpack(q: np.ndarray) -> Arrays:
    """The mean effect, its spread, and each school's own. Every entry of `q` has a scale near 1."""
    mu, tau = PRIOR_SCALE * q[0], PRIOR_SCALE * np.exp(q[1])
    return mu, tau, mu + tau * q[2:]


def energy(q: np.ndarray) -> np.ndarray:
    """-log(density), for mu ~ Normal(0, 5), tau ~ HalfCauchy(5) and theta ~ Normal(mu, tau)."""
    _, _, theta = unpack(q)
    misfits = (EFFECTS - theta) / ERRORS
    half_cauchy = np.log1p(np.exp(2 * q[1])) - q[1]  # -q[1] is for the change to log(tau).
    return half_cauchy + (q[0] ** 2 + np.sum(q[2:] ** 2) + np.sum(misfits**2)) / 2


def leapfrog(q: np.ndarray, p: np.ndarray, size: float) -> Arrays:
    for _ in range(LEAPS):
        q = q + size / 2 * p
        p = p - size * gorg.grad(energy)(q)
        q = q + size / 2 * p
    return q, p


def sample(seed: int, backend: str) -> Arrays:
    """mu, tau, theta and whether the move was accepted, for each chain and draw."""
    rng = gorg.random.Generator(seed)

    # A draw takes new values at each turn of a loop, and in each lane of a vmap.
    def chain(q: np.ndarray) -> list[np.ndarray]:
        mu, tau = np.empty(WARM_UP + DRAWS), np.empty(WARM_UP + DRAWS)
        theta = np.empty((WARM_UP + DRAWS, len(EFFECTS)))
        accepted = np.empty(WARM_UP + DRAWS, bool)
        for k in range(WARM_UP + DRAWS):
            p = rng.normal(shape=q.shape)
            new_q, new_p = leapfrog(q, p, rng.uniform(0, MAX_STEP))
            gain = energy(new_q) - energy(q) + (new_p @ new_p - p @ p) / 2
            accepted[k] = rng.uniform() < np.exp(-gain)
            if accepted[k]:
                q = new_q
            mu[k], tau[k], theta[k] = unpack(q)
        return [series[WARM_UP:] for series in (mu, tau, theta, accepted)]

    return gorg.jit(gorg.vmap(chain), backend=backend)(np.zeros((CHAINS, 2 + len(EFFECTS))))


def main(backend: str, seed: int) -> Figure:
    mu, tau, theta, accepted = sample(seed, backend)
    print(f"accepted: {accepted.mean():.1%} of {accepted.size} moves")
    for name, x in {"mu": mu, "tau": tau}.items():
        print(f"{name:>3} = {x.mean():.2f} +- {x.std():.2f}   by chain: {x.mean(axis=1).round(2)}")

    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.hist(tau.T, np.linspace(0, 20, 41), density=True, histtype="step")
    left.set(xlabel="tau, the spread between schools", ylabel="density", title="Each chain")
    schools = np.arange(len(EFFECTS))
    low, median, high = np.percentile(theta, [2.5, 50, 97.5], axis=(0, 1))
    right.errorbar(schools - 0.15, EFFECTS, 1.96 * ERRORS, fmt="ko", label="measured")
    right.errorbar(schools + 0.15, median, [median - low, high - median], fmt="o", label="pooled")
    right.set_xticks(schools, list("ABCDEFGH"))
    right.set(xlabel="school", ylabel="effect of coaching", title="95% intervals")
    right.legend(loc="upper center")
    return figure


if __name__ == "__main__":
    options.run(main, "hmc.png")

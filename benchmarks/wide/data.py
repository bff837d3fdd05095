"""Statistics, finance, genomics and graphs."""

from typing import Any

import numpy as np

from benchmarks.wide.workload import Array, integers, normal, uniform, workload


@workload(normal(15_000, 13), normal(20, 13))
def k_means(xp: Any, points: Array, centres: Array) -> Array:
    labels = ((points[:, None, :] - centres) ** 2).sum(axis=2).argmin(axis=1)
    members = (labels[:, None] == xp.arange(len(centres))).astype(points.dtype)
    return members.T @ points / xp.maximum(members.sum(axis=0), 1)[:, None]


def _squared_distances(queries: Array, known: Array) -> Array:
    return (queries**2).sum(axis=1)[:, None] - 2 * queries @ known.T + (known**2).sum(axis=1)


def _jax_nearest_neighbours(jax: Any, queries: Array, known: Array, values: Array) -> Array:
    return values[jax.lax.top_k(-_squared_distances(queries, known), 7)[1]].mean(axis=1)


@workload(normal(250, 30), normal(4000, 30), normal(4000), jax=_jax_nearest_neighbours)
def nearest_neighbours(xp: Any, queries: Array, known: Array, values: Array) -> Array:
    nearest = xp.argpartition(_squared_distances(queries, known), 7, axis=1)[:, :7]
    return values[nearest].mean(axis=1)


@workload(normal(5000), normal(400))
def kernel_density(xp: Any, samples: Array, grid: Array) -> Array:
    width = 1.06 * samples.std() * len(samples) ** -0.2
    z = (grid[None, :] - samples[:, None]) / width
    return xp.exp(-0.5 * z**2).mean(axis=0) / (width * xp.sqrt(2 * xp.pi))


def _jax_hidden_markov(jax: Any, moves: Array, emissions: Array, seen: Array) -> Array:
    def step(belief: Array, symbol: Array) -> Array:
        belief = (belief @ moves) * emissions[:, symbol]
        return belief / belief.sum(), jax.numpy.log(belief.sum())

    return jax.lax.scan(step, jax.numpy.ones(len(moves)) / len(moves), seen)[1].sum()


@workload(uniform(24, 24), uniform(24, 50), integers(5000, below=50), jax=_jax_hidden_markov)
def hidden_markov(xp: Any, moves: Array, emissions: Array, seen: Array) -> Array:
    belief = xp.ones(len(moves)) / len(moves)
    likelihood = 0.0
    for symbol in seen:
        belief = (belief @ moves) * emissions[:, symbol]
        likelihood += xp.log(belief.sum())
        belief = belief / belief.sum()
    return likelihood


@workload(normal(2520, 190))
def correlation(xp: Any, returns: Array) -> Array:
    return xp.corrcoef(returns, rowvar=False)


@workload(normal(8000, 126))
def asian_option(xp: Any, noise: Array) -> Array:
    dt = 1 / 252
    paths = 100 * xp.exp(xp.cumsum((0.03 - 0.02) * dt + 0.2 * dt**0.5 * noise, axis=1))
    payoff = xp.maximum(paths.mean(axis=1) - 100, 0) * (paths.max(axis=1) < 130)
    return payoff.mean(), payoff.std()


def _jax_rolling_score(jax: Any, prices: Array) -> Array:
    count = len(prices) - 19
    windows = [prices[k : k + count] for k in range(20)]
    mean = sum(windows) / 20
    return (prices[19:] - mean) / jax.numpy.sqrt(sum((x - mean) ** 2 for x in windows) / 20)


@workload(normal(2500, 45), jax=_jax_rolling_score)
def rolling_score(xp: Any, prices: Array) -> Array:
    windows = xp.lib.stride_tricks.sliding_window_view(prices, 20, axis=0)
    return (prices[19:] - windows.mean(axis=-1)) / windows.std(axis=-1)


def _with_gaps(rng: np.random.Generator) -> np.ndarray:
    readings = rng.normal(15, 8, (360, 45, 90)).astype(np.float32)
    return np.where(rng.random(readings.shape) < 0.05, np.nan, readings)


@workload(_with_gaps)
def climate_anomaly(xp: Any, monthly: Array) -> Array:
    years = monthly.reshape(-1, 12, 45, 90)
    anomaly = (years - xp.nanmean(years, axis=0)) / xp.nanstd(years, axis=0)
    return xp.nanmean(anomaly, axis=(1, 3))


@workload(integers(1200, 3500, below=4, dtype=np.int8))
def hardy_weinberg(xp: Any, genotypes: Array) -> Array:
    """A genotype counts copies of an allele, and 3 means that it was not read."""
    counts = xp.stack([(genotypes == copies).sum(axis=0) for copies in range(3)])
    total = counts.sum(axis=0)
    p = (counts[1] + 2 * counts[2]) / (2 * total)
    expected = total * xp.stack([(1 - p) ** 2, 2 * p * (1 - p), p**2])
    return ((counts - expected) ** 2 / expected).sum(axis=0)


@workload(integers(170, 650, below=4, dtype=np.int8))
def sequence_distances(xp: Any, aligned: Array) -> Array:
    return (aligned[:, None, :] != aligned[None, :, :]).sum(axis=2)


@workload(uniform(140, 140, dtype=np.float32))
def shortest_paths(xp: Any, lengths: Array) -> Array:
    """Of up to eight edges, by squaring in the min-plus algebra."""
    for _ in range(3):
        lengths = xp.minimum(lengths, (lengths[:, :, None] + lengths[None, :, :]).min(axis=1))
    return lengths


_NODES = 25_000
_ENDS = integers(200_000, below=_NODES, dtype=np.int32)


def _jax_page_rank(jax: Any, sources: Array, targets: Array) -> Array:
    xp = jax.numpy
    degree = xp.maximum(xp.bincount(sources, length=_NODES), 1)

    def step(_: Array, rank: Array) -> Array:
        return 0.15 / _NODES + 0.85 * xp.bincount(targets, (rank / degree)[sources], length=_NODES)

    return jax.lax.fori_loop(0, 10, step, xp.full(_NODES, 1 / _NODES))


@workload(_ENDS, _ENDS, jax=_jax_page_rank)
def page_rank(xp: Any, sources: Array, targets: Array) -> Array:
    degree = xp.maximum(xp.bincount(sources, minlength=_NODES), 1)
    rank = xp.full(_NODES, 1 / _NODES)
    for _ in range(10):
        received = xp.bincount(targets, (rank / degree)[sources], minlength=_NODES)
        rank = 0.15 / _NODES + 0.85 * received
    return rank


def _jax_components(jax: Any, sources: Array, targets: Array) -> Array:
    def step(_: Array, labels: Array) -> Array:
        labels = labels.at[targets].min(labels[sources])
        return labels[labels]

    return jax.lax.fori_loop(0, 4, step, jax.numpy.arange(_NODES))


@workload(_ENDS, _ENDS, jax=_jax_components)
def components(xp: Any, sources: Array, targets: Array) -> Array:
    labels = xp.arange(_NODES)
    for _ in range(4):
        xp.minimum.at(labels, targets, labels[sources])
        labels = labels[labels]
    return labels


@workload(
    normal(17, scale=0.1),
    normal(300, scale=0.1),
    normal(60_000, 17),
    integers(60_000, below=300),
    integers(60_000, below=6),
    differentiated=(0, 1),
)
def poisson_gradient(
    xp: Any, slopes: Array, effects: Array, x: Array, groups: Array, counts: Array
) -> Array:
    log_rate = x @ slopes + effects[groups]
    return (xp.exp(log_rate) - counts * log_rate).sum() + (effects**2).sum() / 2

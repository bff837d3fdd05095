"""Loop nests as a user would write them. `loop_nests.c` has the same algorithms."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

import gorg
from gorg import cond, fori_loop, while_loop

Operands = Callable[[np.random.Generator, int], list[Any]]


def recurrence(x: Any) -> Any:
    return fori_loop(1, x.shape[0], lambda i, x: x.at[i].set(0.5 * x[i - 1] + x[i]), x)


def recurrence_cond(x: Any) -> Any:
    def turn(i: Any, x: Any) -> Any:
        return cond(x[i] > -1.5, lambda: x.at[i].set(0.5 * x[i - 1] + x[i]), lambda: x)

    return fori_loop(1, x.shape[0], turn, x)


def _over_cells(rows: Any, columns: Any, cell: Callable[..., Any], a: Any) -> Any:
    """`rows` and `columns` are the bounds of the two loops."""
    return fori_loop(*rows, lambda i, a: fori_loop(*columns, lambda j, a: cell(i, j, a), a), a)


def _mean_around(a: Any, i: Any, j: Any) -> Any:
    return 0.25 * (a[i - 1, j] + a[i + 1, j] + a[i, j + 1] + a[i, j - 1])


def gauss_seidel(a: Any, sweeps: Any) -> Any:
    inside = 1, a.shape[0] - 1

    def sweep(_: Any, a: Any) -> Any:
        return _over_cells(inside, inside, lambda i, j, a: a.at[i, j].set(_mean_around(a, i, j)), a)

    return fori_loop(0, sweeps, sweep, a)


def jacobi(a: Any, sweeps: Any) -> Any:
    inside = 1, a.shape[0] - 1

    def sweep(_: Any, pair: Any) -> Any:
        a, b = pair
        b = _over_cells(inside, inside, lambda i, j, b: b.at[i, j].set(_mean_around(a, i, j)), b)
        return b, a

    return fori_loop(0, sweeps, sweep, (a, a))[0]


def edit_distance(s: Any, t: Any) -> Any:
    """From `s` to each prefix of `t`, in one row."""

    def letter(i: Any, row: Any) -> Any:
        def cell(j: Any, state: Any) -> Any:
            row, corner = state
            above = row[j + 1]
            best = gorg.minimum(gorg.minimum(above, row[j]) + 1, corner + (s[i] != t[j]))
            return row.at[j + 1].set(best), above

        return fori_loop(0, t.shape[0], cell, (row.at[0].set(i + 1), row[0]))[0]

    return fori_loop(0, s.shape[0], letter, gorg.arange(t.shape[0] + 1))


def time_warp(s: Any, t: Any) -> Any:
    """Dynamic time warping, in a whole table."""

    def cell(i: Any, j: Any, d: Any) -> Any:
        best = gorg.minimum(gorg.minimum(d[i, j], d[i, j + 1]), d[i + 1, j])
        return d.at[i + 1, j + 1].set((s[i] - t[j]) ** 2 + best)

    n, m = s.shape[0], t.shape[0]
    table = gorg.full((n + 1, m + 1), np.inf).at[0, 0].set(0)
    return _over_cells((0, n), (0, m), cell, table)[n, m]


def sparse_loop(x: Any, data: Any, columns: Any, starts: Any) -> Any:
    def row(i: Any, y: Any) -> Any:
        total = fori_loop(starts[i], starts[i + 1], lambda k, t: t + data[k] * x[columns[k]], 0.0)
        return y.at[i].set(total)

    return fori_loop(0, x.shape[0], row, gorg.zeros_like(x))


def sparse_slices(x: Any, data: Any, columns: Any, starts: Any) -> Any:
    def row(i: Any, y: Any) -> Any:
        s, e = starts[i], starts[i + 1]
        return y.at[i].set(data[s:e] @ x[columns[s:e]])

    return fori_loop(0, x.shape[0], row, gorg.zeros_like(x))


def triangular(lower: Any, b: Any) -> Any:
    def row(i: Any, x: Any) -> Any:
        return x.at[i].set((b[i] - lower[i, :i] @ x[:i]) / lower[i, i])

    return fori_loop(0, b.shape[0], row, gorg.zeros_like(b))


def lu(a: Any) -> Any:
    def eliminate(k: Any, a: Any) -> Any:
        a = a.at[k + 1 :, k].set(a[k + 1 :, k] / a[k, k])
        return a.at[k + 1 :, k + 1 :].add(-a[k + 1 :, k, None] * a[k, k + 1 :])

    return fori_loop(0, a.shape[0], eliminate, a)


def metropolis(spins: Any, draws: Any) -> Any:
    """One sweep of the Ising model."""
    n = spins.shape[0]

    def site(i: Any, j: Any, s: Any) -> Any:
        around = s[i - 1, j] + s[(i + 1) % n, j] + s[i, j - 1] + s[i, (j + 1) % n]
        accepts = draws[i, j] < gorg.exp(-0.8 * s[i, j] * around)
        return cond(accepts, lambda: s.at[i, j].set(-s[i, j]), lambda: s)

    return _over_cells((0, n), (0, n), site, spins)


def insertion_sort(x: Any) -> Any:
    def insert(i: Any, x: Any) -> Any:
        key = x[i]

        def is_too_far(state: Any) -> Any:
            j, x = state
            return (j > 0) & (x[j - 1] > key)

        def shift(state: Any) -> Any:
            j, x = state
            return j - 1, x.at[j].set(x[j - 1])

        j, x = while_loop(is_too_far, shift, (i, x))
        return x.at[j].set(key)

    return fori_loop(1, x.shape[0], insert, x)


def mandelbrot(real: Any, imaginary: Any) -> Any:
    def escape(a: Any, b: Any) -> Any:
        def stays(state: Any) -> Any:
            count, x, y = state
            return (count < 100) & (x * x + y * y < 4)

        def square(state: Any) -> Any:
            count, x, y = state
            return count + 1, x * x - y * y + a, 2 * x * y + b

        return while_loop(stays, square, (0, 0.0, 0.0))[0]

    return gorg.vmap(escape)(real, imaginary)


def stiff(y: Any, end: Any) -> Any:
    """Van der Pol's oscillator by Heun's method, with the step that its error allows."""

    def slope(y: Any) -> Any:
        return gorg.stack([y[1], 20 * (1 - y[0] * y[0]) * y[1] - y[0]])

    def attempt(state: Any) -> Any:
        t, h, y = state
        a = slope(y)
        b = slope(y + h * a)
        is_close = h * gorg.abs(b - a).sum() < 1e-3
        return cond(is_close, lambda: (t + h, h * 1.1, y + h / 2 * (a + b)), lambda: (t, h / 2, y))

    return while_loop(lambda state: state[0] < end, attempt, (0.0, 1e-3, y))[2]


def _vector(rng: np.random.Generator, n: int) -> list[Any]:
    return [rng.standard_normal(n)]


def _two_vectors(rng: np.random.Generator, n: int) -> list[Any]:
    return [*rng.standard_normal((2, n))]


def _words(rng: np.random.Generator, n: int) -> list[Any]:
    return [*rng.integers(4, size=(2, n))]


def _grid(rng: np.random.Generator, n: int) -> list[Any]:
    return [rng.random((n, n)), np.int64(5)]


def _sparse_rows(rng: np.random.Generator, n: int) -> list[Any]:
    """Each row has 5 to 10 elements near the diagonal."""
    counts = rng.integers(5, 11, n)
    rows = np.repeat(np.arange(n), counts)
    columns = (rows + rng.integers(-500, 500, len(rows))) % n
    return [rng.random(n), rng.random(len(rows)), columns, np.append(0, np.cumsum(counts))]


def _dominant(rng: np.random.Generator, n: int) -> list[Any]:
    return [rng.random((n, n)) + n * np.eye(n)]


def _system(rng: np.random.Generator, n: int) -> list[Any]:
    return [*_dominant(rng, n), rng.random(n)]


def _spins(rng: np.random.Generator, n: int) -> list[Any]:
    return [rng.choice([-1.0, 1.0], (n, n)), rng.random((n, n))]


def _points(rng: np.random.Generator, n: int) -> list[Any]:
    """Rows of 200 pixels."""
    pixel = np.arange(n)
    return [pixel % 200 * 0.0125 - 2, pixel // 200 * 200 / n * 2.5 - 1.25]


def _oscillator(rng: np.random.Generator, n: int) -> list[Any]:
    return [np.array([2.0, 0.0]), np.float64(n)]


@attrs.frozen
class Nest:
    function: Callable[..., Any]
    signature: str
    """The types of the operands."""
    operands: Operands
    size: int
    rank: int = 1
    """The greatest array has `size ** rank` elements."""
    differentiated: tuple[int, ...] = (0,)
    """The operands that the gradient is taken by."""
    in_c: str = attrs.field()

    @in_c.default
    def _same_name(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        return self.function.__name__


_SPARSE = "f64[n] -> f64[k] -> i64[k] -> i64[n + 1]"
NESTS = [
    Nest(recurrence, "f64[n]", _vector, 64_000),
    Nest(recurrence_cond, "f64[n]", _vector, 64_000),
    Nest(gauss_seidel, "f64[n, n] -> i64[]", _grid, 1000, 2),
    Nest(jacobi, "f64[n, n] -> i64[]", _grid, 500, 2),
    Nest(edit_distance, "i64[n] -> i64[m]", _words, 500, differentiated=()),
    Nest(time_warp, "f64[n] -> f64[m]", _two_vectors, 500, 2, (0, 1)),
    Nest(sparse_loop, _SPARSE, _sparse_rows, 50_000, 1, (0, 1), "sparse"),
    Nest(sparse_slices, _SPARSE, _sparse_rows, 50_000, 1, (0, 1), "sparse"),
    Nest(triangular, "f64[n, n] -> f64[n]", _system, 1000, 2, (0, 1)),
    Nest(lu, "f64[n, n]", _dominant, 150, 2),
    Nest(metropolis, "f64[n, n] -> f64[n, n]", _spins, 256, 2, ()),
    Nest(insertion_sort, "f64[n]", _vector, 1000),
    Nest(mandelbrot, "f64[n] -> f64[n]", _points, 40_000, differentiated=()),
    Nest(stiff, "f64[2] -> f64[]", _oscillator, 500),
]

"""Programs that update `x` a little at a time. Each takes the loops to use, `x` and `w`.

Both are vectors of one length, or in `ON_MATRICES` square matrices. In those of `ELEMENTWISE` a
turn touches only a few elements, however many there are.
"""

import numpy as np


def recurrence(c, x, w):
    return c.fori_loop(1, x.shape[0], lambda i, x: x.at[i].set(np.sin(x[i - 1]) * w[i] + x[i]), x)


def under_a_branch(c, x, w):
    def turn(i, x):
        return c.cond(x[i - 1] > 0.2, lambda: x.at[i].set(x[i - 1] * w[i] - x[i]), lambda: x)

    return c.fori_loop(0, x.shape[0], turn, x)


def under_a_switch(c, x, w):
    def turn(i, x):
        arms = [lambda: x.at[i].add(x[0] ** 2), lambda: x, lambda: x.at[i - 1].set(x[i] * w[i])]
        return c.switch(i % 3, arms)

    return c.fori_loop(0, x.shape[0], turn, x)


def exchanging_elements(c, x, w):
    def turn(i, x):
        j = (i * 7) % x.shape[0]
        return x.at[i].set(x[j] * w[i]).at[j].set(np.tanh(x[i]))

    return c.fori_loop(0, x.shape[0], turn, x)


def swapping_carries(c, x, w):
    def turn(i, both):
        u, v = both
        return v.at[i].set(np.sin(u[i - 1]) + v[i]), u

    u, v = c.fori_loop(0, x.shape[0], turn, (x, w))
    return u + 2 * v


def swapping_in_an_arm(c, x, w):
    def turn(i, both):
        u, v = both
        return c.cond(u[i] > v[i], lambda: (v, u.at[i].add(v[0] * u[i])), lambda: (u, v))

    u, v = c.fori_loop(0, x.shape[0], turn, (x, w))
    return u + 2 * v


def rotating_in_an_arm(c, x, w):
    def turn(i, three):
        u, v, z = three
        arms = [lambda: (u, v.at[i].set(z[i] * u[i]), z), lambda: (v, z, u), lambda: (z, u, v)]
        return c.switch(i % 3, arms)

    u, v, z = c.fori_loop(0, x.shape[0], turn, (x, w, x * w))
    return u + 2 * v + 3 * z


def never_entered(c, x, w):
    def counting(i, x):
        _, x = c.while_loop(lambda s: s[0] < 4, lambda s: (s[0] + 1, s[1].at[i].set(1)), (0, x))
        return x

    def turn(i, x):
        return c.fori_loop(0, 0, lambda _, x: counting(i, x), x).at[i].set(x[i] ** 2 * w[i])

    return c.fori_loop(0, x.shape[0], turn, x)


def insertion_sort(c, x, w):
    def insert(i, x):
        key = x[i]

        def shift(state):
            j, x = state
            return j - 1, x.at[j].set(x[j - 1])

        j, x = c.while_loop(lambda s: (s[0] > 0) & (s[1][s[0] - 1] > key), shift, (i, x))
        return x.at[j].set(key * key * key)

    return c.fori_loop(1, x.shape[0], insert, x) * w


def inner_count_from_data(c, x, w):
    def turn(i, x):
        count = (np.abs(w[i]) * 3).astype(np.int64)
        first = x[i]
        return c.fori_loop(0, count, lambda k, x: x.at[i - k].add(np.cos(x[i]) * first), x)

    return c.fori_loop(4, x.shape[0], turn, x)


def read_by_a_later_loop(c, x, w):
    def turn(i, both):
        x, y = both
        x = x.at[-i].set(np.cos(x[i] * w[i]))

        def step(state):
            return state[0] + 1, state[1].at[i].set(state[1][i] * w[i])

        return x, c.while_loop(lambda state: (state[0] < 3) & (x[0] > -0.8), step, (0, y))[1]

    return sum(c.fori_loop(1, x.shape[0], turn, (x, w)))


def accepting_a_proposal(c, x, w):
    def turn(i, x):
        proposed = x.at[i].set(np.sin(x[i - 1])).at[i - 1].add(w[i])
        return c.cond(w[i] > 0, lambda: proposed, lambda: x)

    return c.fori_loop(0, x.shape[0], turn, x)


def restarting(c, x, w):
    def turn(i, x):
        return c.cond(i == 5, lambda: w, lambda: x.at[i].set(np.sin(x[i - 1])))

    return c.fori_loop(0, x.shape[0], turn, x)


def repeated_indices(c, x, w):
    def turn(i, x):
        picked = np.array([0, 2, 0, 1]) + i
        return x.at[picked].set(np.sin(x[picked]) * np.arange(4.0) + w[i])

    return c.fori_loop(0, x.shape[0] - 2, turn, x)


def fixed_windows(c, x, w):
    def turn(i, x):
        return x.at[i : i + 2].add(np.tanh(x[i - 1 : i + 2].sum()) * w[i : i + 2])

    return c.fori_loop(1, x.shape[0] - 1, turn, x)


def scanning(c, x, w):
    def step(state, weight):
        i, x = state
        return (i + 1, x.at[i].set(x[i - 1] * weight)), x[i] ** 2

    (_, x), ys = c.scan(step, (0, x), w)
    return x + ys


def gauss_seidel(c, x, w):
    def row(i, x):
        def cell(j, x):
            around = x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1]
            return x.at[i, j].set(np.tanh(0.25 * around) + w[i, j] * x[i, j])

        return c.fori_loop(1, x.shape[1] - 1, cell, x)

    return c.fori_loop(0, 2, lambda _, x: c.fori_loop(1, x.shape[0] - 1, row, x), x)


def triangle(c, x, w):
    def column(j, x):
        pivot = 2 + x[j, j] ** 2

        def cell(i, x):
            dot = c.fori_loop(0, j, lambda k, total: total + x[i, k] * x[j, k], 0.0)
            return x.at[i, j].set((w[i][j] - dot) / pivot)

        return c.fori_loop(j, x.shape[0], cell, x)

    return c.fori_loop(0, x.shape[0], column, x)


def prefixes(c, x, w):
    return c.fori_loop(0, x.shape[0], lambda i, x: x.at[i].add(np.sin(x[:i] @ w[:i])), x)


def slices_that_clamp(c, x, w):
    def turn(i, x):
        x = x.at[i - 2 : i + 3].add(0.1 * np.cos(x[i::-2].sum()))
        return x.at[-i:].set(x[-i:] * 0.9 + w[2 * i : 3 * i : 2].sum() * 0.01)

    return c.fori_loop(0, x.shape[0], turn, x)


def slices_from_data(c, x, w):
    def turn(i, x):
        start = (w[i] * 9).astype(np.int64)
        return x.at[start : start + 5].add(np.sin(x[start : start + 5]) * x[:start].sum() / 500)

    return c.fori_loop(0, 6, turn, x)


def sometimes_whole(c, x, w):
    def turn(i, x):
        return c.cond(i % 9 == 4, lambda: np.tanh(x) * w, lambda: x.at[i].set(x[i] * x[i - 1]))

    return c.fori_loop(0, x.shape[0], turn, x)


def old_version_is_read(c, x, w):
    def turn(i, x):
        new = x.at[i].set(w[i] * x[i])
        j = (np.abs(new[i]) * 3).astype(np.int64) % 3
        return new.at[0].add(0.1 * x[i - j] ** 2 / (1 + x[i - j] ** 2))

    return c.fori_loop(0, x.shape[0], turn, x)


def with_a_checkpoint(c, x, w):
    block = c.checkpoint(lambda x: recurrence(c, x, w))
    return c.fori_loop(0, 3, lambda _, x: block(x), x)


def elimination(c, x, w):
    def turn(k, a):
        a = a.at[k + 1 :, k].set(a[k + 1 :, k] / (3 + a[k, k] ** 2))
        return a.at[k + 1 :, k + 1 :].add(-a[k + 1 :, k, None] * a[k, k + 1 :])

    return c.fori_loop(0, x.shape[0], turn, x) * w


def pivoting(c, x, w):
    def turn(k, a):
        p = k + np.argmax(np.abs(a[k:, k]))
        a = a.at[k].set(a[p]).at[p].set(a[k])
        return a.at[k:, k:].set(np.tanh(a[k:, k:] * a[k, k]) + w[k:, k:])

    return c.fori_loop(0, x.shape[0], turn, x)


def blocks_in_a_triangle(c, x, w):
    def inner(j, x):
        return x.at[j:, 1:].add(0.05 * w.T[j:, 1:] * np.sin(x[j:, 1:]))

    return c.fori_loop(0, x.shape[0], lambda i, x: c.fori_loop(0, i, inner, x), x)


ON_MATRICES = [gauss_seidel, triangle, elimination, pivoting, blocks_in_a_triangle]
ELEMENTWISE = [
    accepting_a_proposal,
    read_by_a_later_loop,
    recurrence,
    under_a_branch,
    under_a_switch,
    exchanging_elements,
    swapping_carries,
    swapping_in_an_arm,
    rotating_in_an_arm,
    never_entered,
    insertion_sort,
    inner_count_from_data,
    repeated_indices,
    fixed_windows,
    scanning,
    gauss_seidel,
    triangle,
]
PROGRAMS = [
    restarting,
    *ELEMENTWISE,
    prefixes,
    slices_that_clamp,
    slices_from_data,
    sometimes_whole,
    old_version_is_read,
    with_a_checkpoint,
    elimination,
    pivoting,
    blocks_in_a_triangle,
]

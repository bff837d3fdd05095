"""What the loops and branches mean, in plain Python."""

import itertools

import numpy as np

import gorg


def scan(f, init, xs=None, *, length=None, reverse=False):
    count = len(gorg.tree.leaves(xs)[0]) if length is None else length
    carry, ys = init, {}
    for turn in range(count)[:: -1 if reverse else 1]:
        carry, ys[turn] = f(carry, gorg.tree.map(lambda x, turn=turn: x[turn], xs))
    if not count:  # One step on zeros shows what is stacked.
        _, y = f(init, gorg.tree.map(lambda x: np.zeros(x.shape[1:], x.dtype), xs))
        return init, gorg.tree.map(lambda x: np.asarray(x)[None][:0], y)
    return carry, gorg.tree.map(lambda *rows: np.stack(rows), *(ys[k] for k in range(count)))


def while_loop(cond, body, init, *, max_steps=None):
    for turn in itertools.count():
        if not cond(init):
            return init
        assert turn != max_steps
        init = body(init)


def cond(pred, if_true, if_false, *operands):
    return (if_true if pred else if_false)(*operands)


def switch(index, branches, *operands):
    return branches[min(max(index, 0), len(branches) - 1)](*operands)


def fori_loop(lower, upper, body, init):
    for i in range(lower, upper):
        init = body(i, init)
    return init


def checkpoint(f):
    return f


class Array(np.ndarray):
    """With `at`, as a node has."""

    @property
    def at(self):
        return _At(self)


class _At:
    def __init__(self, x, key=None):
        self._x, self._key = x, key

    def __getitem__(self, key):
        return _At(self._x, key)

    def set(self, values):
        x = self._x.copy()
        x[self._key] = values
        return x

    def add(self, values):
        x = self._x.copy()
        np.add.at(x, self._key, values)
        return x

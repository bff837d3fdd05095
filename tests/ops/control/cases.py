"""Cases for loops and branches."""

from functools import partial

import numpy as np

import gorg
from tests.ops.case import Operand, calm, looping, tied
from tests.ops.control import python_loops as python


def _calmly(*types):
    return [Operand(text, calm) for text in types]


def _recurrence(scan, library, xs, start, rate):
    def step(state, x):
        return library.tanh(state * rate + x), state * x

    last, ys = scan(step, start, xs)
    return last + library.sum(ys, 0)


def _repeated(while_loop, library, x, count):
    def step(state):
        return state[0] - 1, library.tanh(state[1]) * x

    return while_loop(lambda state: state[0] >= 0, step, (count, x))[1]


def _running(fori_loop, library, x):
    """Each element gains a function of all before it."""

    def turn(i, x):
        return library.where(library.arange(x.shape[0]) == i, x + library.tanh(x[:i].sum()), x)

    return fori_loop(0, x.shape[0], turn, x)


def _halved_or_cut(cond, x, count):
    cut = count + 1  # A constant would give each arm a fixed size.
    return cond(count > 0, lambda: x[:cut] * x[:cut], lambda: x[cut:] / 2).sum()


def _carrying_a_slice(fori_loop, x):
    start = (x[0] > 9).astype(np.int64)
    return fori_loop(0, 2, lambda _, pair: x[start : start + 2] * pair[0], x[:2])


@gorg.custom_vjp
def _squared(x):
    return x * x


_squared.defvjp(lambda x: (x * x, x), lambda x, g: (2 * g * gorg.conj(x),))

# fmt: off
CASES = [
    looping("scan", _calmly("a[n, m]", "a[m]", "a[]"), partial(_recurrence, gorg.scan, gorg),
            partial(_recurrence, python.scan, np)),
    looping("scan-reverse", _calmly("a[n, 2]", "a[2]", "a[]"),
            partial(_recurrence, partial(gorg.scan, reverse=True), gorg),
            partial(_recurrence, partial(python.scan, reverse=True), np)),
    looping("while_loop", ["a[n]", Operand("i32[]", tied)],
            partial(_repeated, partial(gorg.while_loop, max_steps=4), gorg),
            partial(_repeated, python.while_loop, np)),
    looping("cond", ["a[n]", "a[]", "bool[]"],
            lambda x, y, flag: gorg.cond(flag, lambda: x * y, lambda: x * x),
            lambda x, y, flag: x * (y if flag else x)),
    looping("switch", ["a[n]", "a[]", Operand("i8[]", tied)],
            lambda x, y, k: gorg.switch(k, [lambda: x * y, lambda: x * x, lambda: -x]),
            lambda x, y, k: [x * y, x * x, -x][k]),
    looping("fori_loop", _calmly("a[n]"), partial(_running, gorg.fori_loop, gorg),
            partial(_running, python.fori_loop, np)),
    looping("fori_loop-fit", _calmly("a[4]"), partial(_carrying_a_slice, gorg.fori_loop),
            partial(_carrying_a_slice, python.fori_loop)),
    looping("cond-sizes", ["a[n]", Operand("i32[]", tied)], partial(_halved_or_cut, gorg.cond),
            partial(_halved_or_cut, python.cond)),
    looping("checkpoint", ["a[n]"], gorg.checkpoint(lambda x: x * x), lambda x: x * x),
    looping("custom_vjp", ["a[n]"], _squared, lambda x: x * x),
]
# fmt: on

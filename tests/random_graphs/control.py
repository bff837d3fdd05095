"""Moves that make a loop or a branch, whose body is made of further moves."""

import gorg
from tests.random_graphs.drawing import is_inexact, require, sizes_of, squashed
from tests.tracing import unhooked


def _body(g, parameters, models, turns=1):
    """A few moves from pairs of a node and its exactness, and a result like each model."""
    with g.body(parameters, turns):
        g.grow(g.random.choice([0, 1, 2, 4]))
        return [result_like(g, model) for model in models]


def result_like(g, model):
    """It is exact unless it is a float, and errors in floats fade from one turn to the next."""

    def suits(node):
        return is_inexact(model) or node in g.exact

    y = g.pick(suits)
    if sizes_of(y) != sizes_of(model):
        same = g.pick(lambda node: sizes_of(node) == sizes_of(model) and suits(node))
        total = squashed(y.sum() / 100) if is_inexact(model) else y.astype(gorg.int32).sum()
        y = same.astype(total.dtype) + total
    y = y.astype(model.dtype)
    return squashed(y / 4) if is_inexact(y) and g.chance(0.8) else y


def _carries(g):
    require(g.depth < 2)
    found = [g.pick() for _ in range(g.random.randint(1, 3))]
    require(all(is_inexact(x) or x in g.exact for x in found))
    return found


def scan(g):
    starts, xs = _carries(g), g.pick_axis()[0]
    require((turns := max(g.lengths(xs.shape[0]))) <= 40)

    @unhooked
    def step(carries, x):
        parameters = [(x, xs in g.exact), *((c, not is_inexact(c)) for c in carries)]
        *following, y = _body(g, parameters, [*carries, g.random.choice(carries)], turns)
        return following, y

    ends, ys = gorg.scan(step, starts, xs, reverse=g.chance(0.3))
    return g.one_of([*ends, ys])


def while_loop(g):
    starts = _carries(g)
    steps = g.pick(lambda node: node in g.exact).astype(gorg.int32).sum() % 4

    @unhooked
    def step(state):
        k, *carries = state
        return [k + 1, *_body(g, [(x, not is_inexact(x)) for x in state], carries)]

    first = [gorg.zeros((), gorg.int64), *starts]
    return g.one_of(gorg.while_loop(lambda s: s[0] < steps, step, first, max_steps=3))


def switch(g):
    operands = _carries(g)
    index = g.pick(lambda node: node in g.exact).astype(gorg.int32).sum() % 3

    @unhooked
    def arm(*nodes):
        return _body(g, [(x, x in g.exact) for x in nodes], nodes)

    return g.one_of(gorg.switch(index, [arm] * g.random.randint(1, 3), *operands))


MOVES = {scan: 1.3, while_loop: 0.5, switch: 0.7}

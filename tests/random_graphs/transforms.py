"""Moves that differentiate or batch.

Every backend runs the same transformed graph, so these also build a twin of it in another way.
"""

import gorg
from gorg.graph.walk import ancestors
from tests.random_graphs.drawing import is_float, is_inexact, require, sizes_of
from tests.tracing import unhooked


def gradients_of(g, y, sources):
    seed = g.beside(y, stretch=False)
    require(sizes_of(seed) == sizes_of(y) and all(map(is_inexact, sources)))
    return g.one_of(gorg.gradients(y, list(dict.fromkeys(sources)), seed=seed))


def gradient(g):
    y = g.pick(lambda node: node.op and is_inexact(node))
    behind = set(ancestors([y]))
    return gradients_of(
        g, y, g.random.choices([x for x in g.pool if x in behind and is_inexact(x)], k=3)
    )


def _function(g, models, lanes=1):
    """A few moves, which are the same ones at each call. Its `is_exact` is set by a call."""
    state = g.random.getstate(), g.rng.bit_generator.state, list(g.pool)

    @unhooked
    def function(*parameters):
        g.random.setstate(state[0])
        g.rng.bit_generator.state, g.pool = state[1], list(state[2])
        flags = (x in g.exact for x in models)
        with g.body(list(zip(parameters, flags, strict=True)), lanes):
            g.grow(g.random.choice([1, 1, 2, 4]))
            result = g.pick(lambda node: not set(parameters).isdisjoint(ancestors([node])))
            function.is_exact = result in g.exact
            return result

    return function


def _in_both_modes(g, x, make_function):
    """Both give the same `cotangent @ jacobian @ tangent`."""
    require(not g.depth)
    tangent = g.beside(x, stretch=False)
    require(sizes_of(tangent) == sizes_of(x))
    function = make_function()
    y, pushed = gorg.jvp(function, (x,), (tangent,))
    require(is_float(y))
    (pulled,) = gorg.vjp(function, x)[1](cotangent := gorg.cos(y))
    for node in (y, pulled, pushed):
        g.keep(node, False)
    count = 1 + gorg.sqrt(gorg.ones_like(x).sum() + gorg.ones_like(y).sum().astype(x.dtype))
    g.twin((pushed * cotangent).sum().astype(x.dtype) / count, (pulled * tangent).sum() / count)
    return pushed, False


def forward(g):
    x = g.pick(is_float)
    return _in_both_modes(g, x, lambda: _function(g, [x]))


def lookups(g):
    """A loop that reads parts of a table, whose gradient is added to those parts alone."""
    x, axis = g.pick_axis(is_float)
    require(least := min(g.least(x, axis), 100))
    shape = g.random.choice([(3,), (5,), (4, 2), (2, 3)])
    indices = g.input(shape, gorg.int32, lambda full, _: g.rng.integers(-least, least, full))
    before = (slice(None),) * axis
    ways = [
        lambda table, k: gorg.by_indices(table, k, axis),
        lambda table, k: table[(*before, -1 - k)],
        lambda table, k: table[(k % 1,) * table.ndim] if is_filled else table,
        lambda table, k: table.at[(*before, k)].set(0.5),
        lambda table, k: gorg.by_indices(gorg.flip(table, axis), k, axis),
        lambda table, k: table,
    ]
    is_filled = all(g.least(x, k) for k in range(x.ndim))
    chosen, reverse = g.random.choices(ways, k=g.random.randint(1, 3)), g.chance(0.3)

    def function(table):
        def step(total, k):
            found = sum(gorg.sin(way(table, k) + total).sum() for way in chosen)
            return gorg.tanh(found / (gorg.ones_like(table).sum() + 1)), total

        last, totals = gorg.scan(step, gorg.zeros((), x.dtype), indices, reverse=reverse)
        return last + totals

    return _in_both_modes(g, x, lambda: function)


def batched(g):
    """Its twin is a loop over the lanes."""
    require(g.depth < 2)
    x, axis = g.pick_axis()
    require((lanes := max(g.lengths(x.shape[axis]))) <= 70)
    others = [node for node in g.pool if sizes_of(node)[:1] == (sizes_of(x)[axis],)]
    operands = [x, *g.random.sample(others, min(len(others), g.random.randrange(3)))]
    function = _function(g, operands, lanes)
    y = gorg.vmap(function, (axis, *[0] * len(operands[1:])))(*operands)
    g.keep(y, function.is_exact)
    if not g.depth:
        xs = [gorg.moveaxis(x, axis, 0), *operands[1:]]
        g.twin(y, gorg.scan(lambda carry, lane: (carry, function(*lane)), (), xs)[1])
    return gorg.moveaxis(y, 0, g.random.randrange(y.ndim)), function.is_exact


MOVES = {gradient: 3, forward: 1.5, lookups: 0.7, batched: 2}

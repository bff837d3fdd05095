"""Moves that make the larger patterns that some pass or schedule looks out for."""

import math
import string

import gorg
from tests.random_graphs.control import result_like
from tests.random_graphs.drawing import is_float, is_inexact, is_number, require, sizes_of, squashed
from tests.random_graphs.transforms import gradients_of
from tests.tracing import unhooked


def _image(g, rank):
    """With the least length of each spatial axis. Its channels may be last in memory."""
    if g.chance(0.6):
        x = g.pick(lambda node: is_float(node) and node.ndim == rank + 2)
    else:
        places = [g.random.choice([*g.extents, 5, 9, 12]) for _ in range(rank)]
        batch, channels = g.random.choice([*g.extents, 2]), g.random.choice([1, 3, 4, 6, 16, 32])
        if g.chance(0.5):
            x = g.leaf_of((batch, channels, *places), g.real)
        else:
            x = gorg.moveaxis(g.leaf_of((batch, *places, channels), g.real), -1, 1)
            g.keep(x, True)
    least = [g.least(x, axis) for axis in range(2, x.ndim)]
    require(min(least))
    return x, least


def _draw(g, rank, *choices):
    return tuple(g.random.choices(choices, k=rank))


def _perhaps_with_gradients(g, y, sources, is_exact=False):
    if g.chance(0.4):
        return y, is_exact
    return gradients_of(g, g.keep(y, is_exact), sources)


def convolution(g):
    x, least = _image(g, rank := g.random.choice([1, 2, 2]))
    require(isinstance(channels := x.shape[1], int) and 0 < channels <= 65)
    groups = g.random.choice([k for k in (1, 1, 1, 2, 3, channels) if channels % k == 0])
    taps, padding = _draw(g, rank, 1, 2, 3, 3, 5), _draw(g, rank, 0, 0, 1, 2, 4)
    stride, dilation = _draw(g, rank, 1, 1, 2, 3), _draw(g, rank, 1, 1, 1, 2, 3)
    for size, k, p, d in zip(least, taps, padding, dilation, strict=True):
        require(size + 2 * p > d * (k - 1))
    outs = groups * g.random.choice([1, 1, 2, 5, 16, 33, 64])
    w = g.leaf_of((outs, channels // groups, *taps), x.dtype)
    convolve = getattr(gorg.nn, f"conv{rank}d")
    y = convolve(x, w, stride=stride, padding=padding, dilation=dilation, groups=groups)
    return _perhaps_with_gradients(g, y / 4, [x, w])


def pooling(g):
    x, least = _image(g, rank := g.random.choice([1, 2, 2]))
    taps = _draw(g, rank, 1, 2, 2, 3, 5)
    padding = tuple(g.random.randint(0, k // 2) for k in taps)
    options = {"stride": _draw(g, rank, 1, 2, 2, 3), "ceil_mode": g.chance(0.3)}
    is_max = x in g.exact and g.chance(0.6)
    dilation = _draw(g, rank, 1, 1, 2) if is_max else (1,) * rank
    for size, k, p, d in zip(least, taps, padding, dilation, strict=True):
        require(size + 2 * p > d * (k - 1))
    options |= {"dilation": dilation} if is_max else {"count_include_pad": g.chance(0.5)}
    pool = getattr(gorg.nn, f"{'max' if is_max else 'avg'}_pool{rank}d")
    return _perhaps_with_gradients(g, pool(x, taps, padding=padding, **options), [x], is_max)


def einsum(g):
    x = g.pick(lambda node: node.ndim and is_number(node))
    extents = dict(zip(string.ascii_lowercase, [*x.shape, *g.shape()[:2]], strict=False))
    first, letters = [*extents][: x.ndim], [*extents]
    second = g.random.sample(letters, g.random.randint(1, min(len(letters), 4)))
    used = sorted({*first, *second})
    require(math.prod(max(g.lengths(extents[k])) for k in used) * g.repeats <= 20_000_000)
    y = g.leaf_of(tuple(extents[k] for k in second), x.dtype)
    kept = [k for k in used if g.chance(0.3 if k in first and k in second else 0.9)]
    g.random.shuffle(kept)
    z = gorg.einsum("{},{}->{}".format(*map("".join, (first, second, kept))), x, g.mixed(y))
    return _perhaps_with_gradients(g, z / 8, [x, y]) if is_inexact(z) else (z, True)


def dense(g):
    """Sizes on both sides of those of a tile, a panel and a block of the reduced axis."""
    rows = g.random.choice([*g.extents, 1, 7, 32, 33, 100, 800])
    inner, columns = g.random.choice([1, 5, 64, 257, 1030, 4500]), g.random.choice([2, 17, 64, 128])

    def matrix(height, width):
        if g.chance(0.6):
            return g.leaf_of((height, width), g.float)
        return g.leaf_of((width, height), g.float).mT

    x, w = matrix(rows, inner), matrix(inner, columns)
    y = squashed(x @ w / math.sqrt(inner) + g.leaf_of((columns,), g.float))
    return _perhaps_with_gradients(g, y, [x, w])


def pairs(g):
    """Something of each pair of points, summed over one of the two."""
    count, others = (g.random.choice([*g.extents, 64, 150, 260]) for _ in range(2))
    x = g.leaf_of((count, width := g.random.choice([1, 2, 3, 4, 5])), g.real)
    y = x if g.chance(0.5) else g.leaf_of((others, width), g.real)
    require(max(g.lengths(count)) * max(g.lengths(y.shape[0])) * g.repeats <= 200_000)
    gaps = x[:, None, :] - y[None, :, :]
    near = gorg.rsqrt(1 + gorg.sum(gaps * gaps, -1, keepdims=True))
    total = gorg.sum(gaps * near if g.chance(0.6) else near, g.random.choice([0, 1, (0, 1)]))
    return _perhaps_with_gradients(g, total / 64, [x, y])


def scores(g):
    """A matrix far larger than what it is made from, and reductions of it along either side."""
    rows, columns = (g.random.choice([*g.extents, 33, 48, 70, 131]) for _ in range(2))
    batch = tuple(g.random.choices([*g.extents, 2, 3], k=g.random.choice([0, 1, 1, 2])))
    most = math.prod(max(g.lengths(size)) for size in (*batch, rows, columns))
    require(most * g.repeats <= 200_000 and min(g.lengths(columns)))
    shared = tuple(1 if g.chance(0.25) else size for size in batch)
    width = g.random.choice([2, 3, 4])
    q = g.leaf_of((*batch, rows, width), g.real)
    k, v = (g.leaf_of((*shared, columns, width), g.real) for _ in range(2))

    def attention():
        mask = g.leaf_of((rows, columns), g.real)
        mask = g.random.choice([None, mask, mask > 0])
        return gorg.nn.attention(q, k, v, mask, causal=g.chance(0.5))

    s = gorg.tanh(q @ k.mT)
    y = g.random.choice(
        [
            attention,
            attention,
            lambda: gorg.nn.softmax(s, -2) @ v,
            lambda: (s / (2 + s.mean(-1, keepdims=True))).mT @ q,
            lambda: s.cumsum(-1).mean(-2),
            lambda: (own := gorg.tanh(q @ q.mT)).mean(-1) - gorg.einsum("...ii->...i", own),
            lambda: gorg.exp(s).mean(g.random.choice([-1, -2, (-1, -2), None])),
        ]
    )()
    y = y / 16
    return _perhaps_with_gradients(g, y * squashed(y.sum()) if g.chance(0.4) else y, [q, k, v])


def recurrent(g):
    """One or two loops over the same inputs and weights, with products worth taking out."""
    require(g.depth < 2)
    steps, batch = (g.random.choice([*g.extents, 2, 3, 5, 6]) for _ in range(2))
    require((turns := max(g.lengths(steps))) <= 35)
    width, hidden = g.random.choices([16, 24, 33], k=2)
    if g.chance(0.7):
        xs = g.leaf_of((steps, batch, width), g.float)
    else:
        xs = gorg.moveaxis(g.leaf_of((batch, steps, width), g.float), 1, 0)
    w, u = (g.leaf_of(shape, g.float) for shape in [(width, hidden), (hidden, hidden)])
    bias, last = g.leaf_of((hidden,), g.float), g.leaf_of((batch, hidden), g.float)

    @unhooked
    def step(h, x):
        with g.body([(h, False), (x, False)], turns):
            fed = g.keep(g.random.choice([x, x, x, x[:, ::-1], squashed(x)]) @ w, False)
            back = g.keep(h @ (u if g.chance(0.7) else u.mT), False)
            new = g.keep(squashed(fed / 8 + back / 16 + bias), False)
            if g.chance(0.3):
                g.grow(2)
                new = (new + squashed(result_like(g, new))) / 2
            again = new @ u / 16
            return g.random.choice([new, new, again]), g.random.choice([new, h, fed, back, again])

    total = 0
    for _ in range(g.random.choice([1, 1, 2])):
        source = xs[::-1] if g.chance(0.2) else xs
        last, ys = gorg.scan(step, last, source, reverse=g.chance(0.4))
        total = total + g.random.choice([last, ys / 4, ys / 4 + last])
    return _perhaps_with_gradients(g, total, [xs, w, u, bias])


def formula(g):
    """One that `ops/rewrites/table.py` rewrites. Its twin has an op in the way."""
    x = gorg.tanh(g.pick(is_float))
    axis = g.random.randrange(x.ndim) if x.ndim else None
    require(0 not in sizes_of(x) and all(g.least(x, k) for k in range(x.ndim)))
    keep, exp, log = g.chance(0.5), gorg.exp, gorg.log
    written = g.random.choice(
        [
            lambda f: log(f(1 + exp(x))),
            lambda f: log(f(1 - x / 2)),
            lambda f: 1 / f(exp(x) + 1),
            lambda f: 1 - f(exp(x)),
            lambda f: f(exp(x)) - 1,
            lambda f: log(f(1 - f(gorg.sigmoid(x)))),
            lambda f: log(f(gorg.nn.softmax(x[None], axis or 0))),
            lambda f: log(f(gorg.sum(exp(x), axis, keepdims=keep))),
        ]
    )
    y = g.keep(written(lambda node: node), False)
    g.twin(y, written(lambda node: -gorg.negative(node)))
    return y, False


MOVES = {convolution: 2, pooling: 1.5, einsum: 1.5, dense: 0.7, pairs: 0.5, recurrent: 1.2}
MOVES |= {formula: 0.5, scores: 1}

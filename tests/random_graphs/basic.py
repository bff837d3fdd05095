"""Moves that apply one everyday op: arithmetic, views, gathers, reductions and products."""

import attrs

import gorg
from gorg.ops.elementwise.complexes import angle
from gorg.types import sizes
from tests.random_graphs.drawing import (
    INTEGERS,
    is_float,
    is_inexact,
    is_number,
    is_real,
    require,
    sizes_of,
    squashed,
)


@attrs.frozen
class Mirror(gorg.Op):
    """Has no `expand`, so a compiled program must call it on the host."""

    def type(self):
        return gorg.types.parse("a[..s, n] -> a[..s, n]")

    def do(self, x):
        return x[..., ::-1]

    def sym_diff(self, inputs, output, grad):
        return [self(grad)]


def arithmetic(g):
    x = g.pick(is_number)
    y = g.random.choice([1, 2, 3]) if g.chance(0.15) else g.mixed(g.beside(x))
    op = g.random.choice([gorg.add, gorg.add, gorg.subtract, gorg.multiply])
    result = op(x, y) if g.chance(0.5) else op(y, x)
    # NumPy may fuse the multiplications and additions within a complex product.
    may_fuse = op is gorg.multiply and not is_real(result)
    return result, g.is_exact(x, x if isinstance(y, int) else y) and not may_fuse


def of_complex(g):
    z = g.pick(lambda node: not is_real(node))
    if g.chance(0.6):
        return g.random.choice([gorg.real, gorg.imag, gorg.conj])(z), g.is_exact(z)
    functions = [gorg.exp, gorg.sin, gorg.log, gorg.sqrt, gorg.abs, angle, gorg.reciprocal]
    return g.random.choice(functions)(2 + squashed(z)), False  # Away from 0 and the branch cut.


def smooth(g):
    x = g.pick(is_float)
    functions = [gorg.tanh, gorg.sigmoid, lambda x: gorg.exp(-x * x), lambda x: 1 / (1 + x * x)]
    functions += [lambda x: gorg.log1p(x * x), lambda x: gorg.sqrt(1 + x * x)]
    return g.random.choice(functions)(x), False


def kinked(g):
    x = g.pick(lambda node: node in g.exact and is_number(node) and is_real(node))
    if g.chance(0.4):
        return g.random.choice([gorg.abs, gorg.nn.relu, gorg.floor, gorg.sign])(x), True
    ops = [gorg.maximum, gorg.minimum, gorg.less, gorg.equal, gorg.greater_equal]
    y = g.mixed(g.beside(x, exact=True))
    if gorg.result_type(x, y).kind in "biu":
        ops += [gorg.floor_divide, gorg.remainder, gorg.bitwise_xor]
    return g.random.choice(ops)(x, y), True


def where(g):
    condition = g.pick(g.is_exact)
    x = g.beside(condition) if g.chance(0.5) else g.pick(lambda x: not x.ndim)
    y = g.mixed(g.beside(x))
    return gorg.where(condition.astype(gorg.bool), x, y), g.is_exact(x, y)


def cast(g):
    x = g.pick()
    dtype = g.dtype() if x in g.exact else g.random.choice(g.floats)
    return x.astype(dtype), g.is_exact(x)


def permute(g):
    x = g.pick()
    return gorg.permute_dims(x, g.random.sample(range(x.ndim), x.ndim)), g.is_exact(x)


def flip(g):
    x, axis = g.pick_axis()
    return gorg.flip(x, axis), g.is_exact(x)


def broadcast(g):
    x = g.pick()
    x1 = gorg.expand_dims(x, g.random.randint(0, x.ndim))
    shape = [g.random.choice(g.extents) if s == 1 else d for s, d in _both(x1)]
    return gorg.broadcast_to(x1, shape), g.is_exact(x)


def reshape(g):
    x, axis = g.pick_axis()
    shape, size = list(x.shape), sizes_of(x)[axis]
    factors = [k for k in (2, 3, 4) if sizes.divide(size, k)[1] == 0]
    if factors and g.chance(0.5):
        factor = g.random.choice(factors)
        shape[axis : axis + 1] = g.random.sample([factor, shape[axis] // factor], 2)
    elif axis and g.chance(0.6):
        shape[axis - 1 : axis + 1] = [shape[axis - 1] * shape[axis]]
    else:
        g.random.shuffle(shape)
    return gorg.reshape(x, shape), g.is_exact(x)


def sliced(g):
    x, axis = g.pick_axis()
    least = g.least(x, axis)
    start = g.random.randint(0, min(least, 2))
    dropped = g.random.randint(0, min(least - start, 2))
    keys = [slice(start, -dropped or None, g.random.choice([1, 1, 2, 3]))]
    keys += [slice(None, start), slice(None, None, g.random.choice([-1, -2]))]
    keys += [g.random.randrange(-least, least)] if least else []
    key = g.random.choice(keys[:1] + keys)
    return x[(*[slice(None)] * axis, key)], g.is_exact(x)


def join(g):
    x, axis = g.pick_axis()
    if g.chance(0.3):
        parts = [x, *(g.beside(x, stretch=False) for _ in range(g.random.randint(0, 2)))]
        return gorg.stack(parts, g.random.randint(0, x.ndim)), g.is_exact(*parts)

    def others(node):
        return node.dtype, node.ndim, sizes_of(node)[:axis], sizes_of(node)[axis + 1 :]

    found = [node for node in g.pool if others(node) == others(x)]
    parts = [x, *g.random.choices(found, k=g.random.choice([1, 1, 1, 2, 9]))]
    parts[0] = g.mixed(x)
    g.random.shuffle(parts)
    return gorg.concat(parts, axis), g.is_exact(*parts)


def gather(g):
    x, axis = g.pick_axis()
    require(least := min(g.least(x, axis), 100))
    if g.chance(0.4):
        indices = g.pick(lambda node: node.dtype.kind in "iu" and node.ndim < 3)
        indices = indices.astype(gorg.int64) % x.shape[axis]
    else:

        def data(shape, dtype):
            return g.rng.integers(-least if dtype.kind == "i" else 0, least, shape)

        indices = g.input(g.shape()[:2], g.random.choice(INTEGERS), data)
    return gorg.by_indices(x, indices, axis), g.is_exact(x)


def positions(g):
    x, axis = g.pick_axis()
    return gorg.arange(x.shape[axis]).astype(g.dtype()), True


def summed(g):
    x, axis = g.pick_axis()
    axes = g.random.choice([axis, axis, -1, None, tuple({axis, x.ndim - 1}), (0,)])
    return gorg.sum(x, axes, keepdims=g.chance(0.5)), not is_inexact(x)


def extreme(g):
    x, axis = g.pick_axis(g.is_exact)
    ops = [gorg.any, gorg.all, *([] if is_inexact(x) else [gorg.prod])]
    ops += [gorg.max, gorg.min, gorg.argmax, gorg.argmin] * 2 if g.least(x, axis) else []
    return g.random.choice(ops)(x, axis, keepdims=g.chance(0.5)), True


def normalise(g):
    x, axis = g.pick_axis(is_float)
    axis = axis if g.chance(0.4) else -1
    if g.chance(0.4):
        require(g.least(x, axis))
        centred = x - gorg.mean(x, axis, keepdims=True)
        return centred * gorg.rsqrt(gorg.var(x, axis, keepdims=True) + 1), False
    return g.random.choice([gorg.nn.softmax, gorg.nn.log_softmax])(x, axis), False


def matmul(g):
    x = g.pick(lambda node: node.ndim and is_number(node))

    def suits(node):
        batches = zip(sizes_of(node)[:-2][::-1], sizes_of(x)[:-2][::-1], strict=False)
        fits = node.ndim and sizes_of(node)[-min(node.ndim, 2)] == sizes_of(x)[-1]
        return fits and node.dtype == x.dtype and all(a == b or 1 in (a, b) for a, b in batches)

    if g.chance(0.4):
        y = g.pick(suits)
    elif x.ndim > 1 and g.chance(0.3):
        y = x.mT
    else:
        batch = x.shape[:-2] if g.chance(0.3) else ()
        y = g.leaf((*batch, x.shape[-1], g.random.choice(g.extents)), x.dtype)
        require(y.ndim)
    product = x @ g.mixed(y)
    return product, not is_inexact(product)


def cumulative(g):
    x, axis = g.pick_axis(is_number)
    return gorg.cumulative_sum(x, axis), not is_inexact(x)


def put(g):
    x, axis = g.pick_axis(is_number)
    require(g.least(x, axis))
    indices = g.pick(lambda node: node.dtype.kind in "iu" and node.ndim < 2)
    indices = indices.astype(gorg.int64) % x.shape[axis]
    key = (*[slice(None)] * axis, indices if g.chance(0.8) else -1)
    other = (*key[:-1], -1 - key[-1])
    source = g.beside(x, stretch=False)
    require(source.ndim == x.ndim)
    if g.chance(0.5):
        return x.at[key].add(source[other]), not is_inexact(x) and g.is_exact(x, source)
    y = x.at[key].set(source[other])
    return y.at[other].set(x[key]) if g.chance(0.4) else y, g.is_exact(x, source)


def host(g):
    x, _ = g.pick_axis()
    return Mirror()(x), g.is_exact(x)


def _both(node):
    return zip(sizes_of(node), node.shape, strict=True)


MOVES = {
    arithmetic: 5,
    smooth: 2,
    of_complex: 2,
    kinked: 2,
    where: 1,
    cast: 1,
    permute: 2,
    flip: 1,
    broadcast: 1,
    reshape: 2,
    sliced: 2,
    join: 2,
    gather: 1.5,
    positions: 0.3,
    summed: 2,
    extreme: 1,
    normalise: 1,
    matmul: 2.5,
    cumulative: 0.5,
    put: 1.5,
    host: 0.3,
}

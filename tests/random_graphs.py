"""Seeded random graphs that are well typed, and a check of a backend against "numpy" on them.

The test suite runs a few. For a longer hunt:

    python -m tests.random_graphs llvm 0 2000

Each node records whether it is *exact*, which is to say that every backend must give the very same
value. Only exact nodes go into comparisons, rounding and the like, where a last bit would matter.
"""

from __future__ import annotations

import contextlib
import random
import sys
import traceback
import warnings

import attrs
import numpy as np

import gorg
from gorg.graph.node import Variable
from gorg.graph.walk import ancestors
from gorg.types import sizes

FLOATS = (gorg.float32, gorg.float64)
INTEGERS = (gorg.int8, gorg.uint8, gorg.int16, gorg.int32, gorg.uint32, gorg.int64)

# Nodes beyond these are left out: they would slow the check, or swamp the others' errors.
_MAX_ELEMENTS = 20_000
_MAX_MAGNITUDE = 200
_MAX_RANK = 4


@attrs.frozen
class Mirror(gorg.Op):
    """Has no `expand`, so a compiled program must call it on the host."""

    def type(self):
        return gorg.types.parse("a[..s, n] -> a[..s, n]")

    def do(self, x):
        return x[..., ::-1]

    def sym_diff(self, inputs, output, grad):
        return [self(grad)]


class _Unsuitable(Exception):
    """The nodes that were drawn do not suit the op that was."""


def _require(condition):
    if not condition:
        raise _Unsuitable


def _sizes(node):
    return node.type.shape.sizes


class RandomGraph:
    """`inputs`, `outputs` and `updates`, with one of `feeds` for each of `bindings` of sizes."""

    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.float = self.random.choice(FLOATS)
        self.inputs, self.variables, self.pool, self.exact = [], {}, [], set()
        self.magnitude, self.depth = 1.0, 0

        least = self.random.choice([0, 1, 2, 3])
        lengths = [size for size in (0, 1, 2, 3, 4, 7, 16, 17, 35) if size >= least]
        n, m = sizes.Symbol("n"), sizes.Symbol("m")
        self.bindings = [{n: least, m: self.random.choice(lengths)}]
        self.bindings += [{x: self.random.choice(lengths) for x in (n, m)} for _ in range(2)]
        self.feeds = [{} for _ in self.bindings]
        self.extents = self.random.choices([0, *[1, 2, 2, 3, 3, 4, 5, 6, 8, 17] * 3], k=3)
        if self.random.random() < 0.65:
            self.extents += self._input(("n", "m"), self.float).shape * 2
        for _ in range(self.random.randint(1, 3)):
            self._leaf(self._shape(), self._dtype())

        # Favouring a few kinds of op makes the long runs of them that passes tend to trip on.
        self.weights = [weight * self.random.choice([0.2, 1, 1, 5]) for weight in _MOVES.values()]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", gorg.BroadcastWarning)
            self._grow(self.random.choice([3, 6, 10, 15, 25, 40]))
            self.updates = {x: self._update(x) for x in self.variables if self._chance(0.7)}
        used = {operand for node in self.pool for operand in node.inputs}
        self.outputs = [x for x in self.pool if self._chance(0.1 if x in used else 0.6)]
        self.outputs.append(self.pool[-1])

    def _grow(self, count):
        wanted = len(self.pool) + count
        while len(self.pool) < wanted:
            with contextlib.suppress(_Unsuitable):
                self._keep(*self.random.choices(list(_MOVES), self.weights)[0](self))

    # Drawing sizes, data and nodes.

    def _chance(self, probability):
        return self.random.random() < probability

    def _dtype(self):
        others = (*FLOATS, *INTEGERS, gorg.bool)
        return self.float if self._chance(0.75) else self.random.choice(others)

    def _shape(self):
        return tuple(self.random.choices(self.extents, k=self.random.choice([0, 1, 2, 2, 2, 3])))

    def _least(self, node, axis):
        return min(sizes.evaluate(_sizes(node)[axis], binding) for binding in self.bindings)

    def _data(self, shape, dtype):
        whole = self.rng.integers(*{"b": (0, 2), "u": (0, 7)}.get(dtype.kind, (-6, 7)), shape)
        return np.asarray(whole / 4 if dtype.kind == "f" else whole)

    def _input(self, shape, dtype, data=None):
        node = gorg.input(f"x{len(self.inputs)}", dtype=dtype, shape=shape)
        shapes = [tuple(sizes.evaluate(s, each) for s in _sizes(node)) for each in self.bindings]
        _require(max(map(np.prod, shapes)) <= _MAX_ELEMENTS or not self.pool)
        self.inputs.append(node)
        for feed, concrete in zip(self.feeds, shapes, strict=True):
            feed[node] = np.asarray((data or self._data)(concrete, dtype)).astype(dtype)
        return self._keep(node, True)

    def _leaf(self, shape, dtype):
        try:
            return self._leaf_of(shape, dtype)
        except _Unsuitable:
            return self._input((), dtype)

    def _leaf_of(self, shape, dtype):
        if self._chance(0.08):
            return self._keep(gorg.ones(shape, dtype), True)
        if self._chance(0.35) or not all(isinstance(size, int) for size in shape):
            return self._input(shape, dtype)
        value = self._data(shape, dtype).astype(dtype)
        node = gorg.constant(value) if self._chance(0.3) else gorg.variable(value)
        if isinstance(node, Variable):
            self.variables[node] = value
        return self._keep(node, True)

    def _keep(self, node, is_exact):
        _require(node.ndim <= _MAX_RANK)
        count = sizes.product(_sizes(node))
        _require(all(sizes.evaluate(count, each) <= _MAX_ELEMENTS for each in self.bindings))
        if node.dtype.kind == "f" and not self.depth:  # Inside a body it has no one value.
            values = [gorg.evaluate(node, feed) for feed in self.feeds] if node.op else []
            magnitude = np.max([np.max(np.abs(x), initial=0) for x in values], initial=0)
            _require(magnitude <= _MAX_MAGNITUDE)
            self.magnitude = max(self.magnitude, float(magnitude))
        self.pool.append(node)
        if is_exact:
            self.exact.add(node)
        return node

    def _pick(self, suits=lambda node: True):
        """Mostly a recent node, so that graphs are deep as well as shared."""
        found = [node for node in self.pool if suits(node)]
        _require(found)
        return self.random.choice(found[-2:] if self._chance(0.65) else found)

    def _pick_axis(self, suits=lambda node: True):
        x = self._pick(lambda node: node.ndim and suits(node))
        return x, self.random.randrange(x.ndim)

    def _beside(self, x, *, exact=False, stretch=True):
        """A node of the dtype of `x`, whose shape is that of `x` or stretches to it."""

        def suits(node):
            pairs = zip(_sizes(node)[::-1], _sizes(x)[::-1], strict=False)
            fits = node.ndim <= x.ndim and all(a in (1, b) for a, b in pairs)
            fits = fits if stretch else _sizes(node) == _sizes(x)
            return fits and node.dtype == x.dtype and (node in self.exact or not exact)

        if self._chance(0.7):
            return self.random.choice([node for node in self.pool if suits(node)] or [x])
        shape = x.shape
        if stretch:
            shape = [1 if self._chance(0.2) else size for size in shape[self.random.randrange(2) :]]
        return self._leaf(tuple(shape), x.dtype)

    def _is_exact(self, *nodes):
        return self.exact.issuperset(nodes)

    def _update(self, variable):
        def suits(node):
            is_safe = node in self.exact or variable.dtype.kind == "f"
            return _sizes(node) == _sizes(variable) and is_safe

        source = self._pick(suits)
        new = source.astype(variable.dtype)
        if variable.ndim and self._chance(0.2):
            new = gorg.flip(new)
        if _is_number(variable) and self._chance(0.5):
            new = variable - new
        self.exact.update([new] if source in self.exact else [])
        return new

    def _body(self, parameters, models):
        """A few moves from pairs of a node and its exactness, and a result like each model."""
        outer, self.depth = list(self.pool), self.depth + 1
        try:
            for parameter in parameters:
                self._keep(*parameter)
            self._grow(self.random.choice([0, 1, 2, 4]))
            return [self._result_like(model) for model in models]
        finally:
            made = [x for x in self.variables if x not in set(outer)]
            self.pool, self.depth = outer + made, self.depth - 1

    def _result_like(self, model):
        """It is exact unless it is a float, and errors in floats fade from one turn to the next."""

        def suits(node):
            return _is_float(model) or node in self.exact

        y = self._pick(suits)
        if _sizes(y) != _sizes(model):
            same = self._pick(lambda node: _sizes(node) == _sizes(model) and suits(node))
            total = gorg.tanh(y.sum() / 100) if _is_float(model) else y.astype(gorg.int32).sum()
            y = same.astype(total.dtype) + total
        y = y.astype(model.dtype)
        return gorg.tanh(y / 4) if _is_float(y) and self._chance(0.8) else y

    def _carries(self):
        _require(self.depth < 2)
        found = [self._pick() for _ in range(self.random.randint(1, 3))]
        _require(all(_is_float(x) or x in self.exact for x in found))
        return found

    def _one_of(self, results):
        *others, last = self.random.sample(results, self.random.randint(1, len(results)))
        for node in others:
            self._keep(node, not _is_float(node))
        return last, not _is_float(last)

    # Each move gives a new node, and whether it is exact.

    def arithmetic(self):
        x = self._pick(_is_number)
        y = self.random.choice([1, 2, 3]) if self._chance(0.15) else self._beside(x)
        op = self.random.choice([gorg.add, gorg.add, gorg.subtract, gorg.multiply])
        result = op(x, y) if self._chance(0.5) else op(y, x)
        return result, self._is_exact(x, x if isinstance(y, int) else y)

    def smooth(self):
        x = self._pick(_is_float)
        functions = [gorg.tanh, gorg.sigmoid, lambda x: gorg.exp(-x * x), lambda x: 1 / (1 + x * x)]
        functions += [lambda x: gorg.log1p(x * x), lambda x: gorg.sqrt(1 + x * x)]
        return self.random.choice(functions)(x), False

    def kinked(self):
        x = self._pick(lambda node: node in self.exact and _is_number(node))
        if self._chance(0.4):
            return self.random.choice([gorg.abs, gorg.nn.relu, gorg.floor, gorg.sign])(x), True
        ops = [gorg.maximum, gorg.minimum, gorg.less, gorg.equal, gorg.greater_equal]
        ops += [] if _is_float(x) else [gorg.floor_divide, gorg.remainder, gorg.bitwise_xor]
        return self.random.choice(ops)(x, self._beside(x, exact=True)), True

    def where(self):
        condition = self._pick(self._is_exact)
        x = self._beside(condition) if self._chance(0.5) else self._pick(lambda x: not x.ndim)
        y = self._beside(x)
        return gorg.where(condition.astype(gorg.bool), x, y), self._is_exact(x, y)

    def cast(self):
        x = self._pick()
        dtype = self._dtype() if x in self.exact else self.random.choice(FLOATS)
        return x.astype(dtype), self._is_exact(x)

    def permute(self):
        x = self._pick()
        return gorg.permute_dims(x, self.random.sample(range(x.ndim), x.ndim)), self._is_exact(x)

    def flip(self):
        x, axis = self._pick_axis()
        return gorg.flip(x, axis), self._is_exact(x)

    def broadcast(self):
        x = self._pick()
        x1 = gorg.expand_dims(x, self.random.randint(0, x.ndim))
        shape = [self.random.choice(self.extents) if s == 1 else d for s, d in _both(x1)]
        return gorg.broadcast_to(x1, shape), self._is_exact(x)

    def reshape(self):
        x, axis = self._pick_axis()
        shape, size = list(x.shape), _sizes(x)[axis]
        factors = [k for k in (2, 3, 4) if sizes.divide(size, k)[1] == 0]
        if factors and self._chance(0.5):
            factor = self.random.choice(factors)
            shape[axis : axis + 1] = self.random.sample([factor, shape[axis] // factor], 2)
        elif axis and self._chance(0.6):
            shape[axis - 1 : axis + 1] = [shape[axis - 1] * shape[axis]]
        else:
            self.random.shuffle(shape)
        return gorg.reshape(x, shape), self._is_exact(x)

    def slice(self):
        x, axis = self._pick_axis()
        least = self._least(x, axis)
        start = self.random.randint(0, min(least, 2))
        dropped = self.random.randint(0, min(least - start, 2))
        keys = [slice(start, -dropped or None, self.random.choice([1, 1, 2, 3]))]
        keys += [slice(None, start), slice(None, None, self.random.choice([-1, -2]))]
        keys += [self.random.randrange(-least, least)] if least else []
        key = self.random.choice(keys[:1] + keys)
        return x[(*[slice(None)] * axis, key)], self._is_exact(x)

    def join(self):
        x, axis = self._pick_axis()
        if self._chance(0.3):
            parts = [x, *(self._beside(x, stretch=False) for _ in range(self.random.randint(0, 2)))]
            return gorg.stack(parts, self.random.randint(0, x.ndim)), self._is_exact(*parts)

        def others(node):
            return node.dtype, node.ndim, _sizes(node)[:axis], _sizes(node)[axis + 1 :]

        found = [node for node in self.pool if others(node) == others(x)]
        parts = [x, *self.random.choices(found, k=self.random.choice([1, 1, 1, 2, 9]))]
        self.random.shuffle(parts)
        return gorg.concat(parts, axis), self._is_exact(*parts)

    def gather(self):
        x, axis = self._pick_axis()
        _require(least := min(self._least(x, axis), 100))
        if self._chance(0.4):
            indices = self._pick(lambda node: node.dtype.kind in "iu" and node.ndim < 3)
            indices = indices.astype(gorg.int64) % x.shape[axis]
        else:

            def data(shape, dtype):
                return self.rng.integers(-least if dtype.kind == "i" else 0, least, shape)

            indices = self._input(self._shape()[:2], self.random.choice(INTEGERS), data)
        return gorg.by_indices(x, indices, axis), self._is_exact(x)

    def positions(self):
        x, axis = self._pick_axis()
        return gorg.arange(x.shape[axis]).astype(self._dtype()), True

    def sum(self):
        x, axis = self._pick_axis()
        axes = self.random.choice([axis, axis, -1, None, tuple({axis, x.ndim - 1}), (0,)])
        return gorg.sum(x, axes, keepdims=self._chance(0.5)), not _is_float(x)

    def extreme(self):
        x, axis = self._pick_axis(self._is_exact)
        ops = [gorg.any, gorg.all, *([] if _is_float(x) else [gorg.prod])]
        ops += [gorg.max, gorg.min, gorg.argmax, gorg.argmin] * 2 if self._least(x, axis) else []
        return self.random.choice(ops)(x, axis, keepdims=self._chance(0.5)), True

    def normalise(self):
        x, axis = self._pick_axis(_is_float)
        axis = axis if self._chance(0.4) else -1
        if self._chance(0.4):
            _require(self._least(x, axis))
            centred = x - gorg.mean(x, axis, keepdims=True)
            return centred * gorg.rsqrt(gorg.var(x, axis, keepdims=True) + 1), False
        return self.random.choice([gorg.nn.softmax, gorg.nn.log_softmax])(x, axis), False

    def matmul(self):
        x = self._pick(lambda node: node.ndim and _is_number(node))

        def suits(node):
            batches = zip(_sizes(node)[:-2][::-1], _sizes(x)[:-2][::-1], strict=False)
            fits = node.ndim and _sizes(node)[-min(node.ndim, 2)] == _sizes(x)[-1]
            return fits and node.dtype == x.dtype and all(a == b or 1 in (a, b) for a, b in batches)

        if self._chance(0.4):
            y = self._pick(suits)
        elif x.ndim > 1 and self._chance(0.3):
            y = x.mT
        else:
            batch = x.shape[:-2] if self._chance(0.3) else ()
            y = self._leaf((*batch, x.shape[-1], self.random.choice(self.extents)), x.dtype)
            _require(y.ndim)
        return x @ y, not _is_float(x)

    def cumulative(self):
        x, axis = self._pick_axis(_is_number)
        return gorg.cumulative_sum(x, axis), not _is_float(x)

    def put(self):
        x, axis = self._pick_axis(_is_number)
        _require(self._least(x, axis))
        indices = self._pick(lambda node: node.dtype.kind in "iu" and node.ndim < 2)
        indices = indices.astype(gorg.int64) % x.shape[axis]
        key = (*[slice(None)] * axis, indices if self._chance(0.8) else -1)
        other = (*key[:-1], -1 - key[-1])
        source = self._beside(x, stretch=False)
        _require(source.ndim == x.ndim)
        if self._chance(0.5):
            return x.at[key].add(source[other]), not _is_float(x) and self._is_exact(x, source)
        y = x.at[key].set(source[other])
        return y.at[other].set(x[key]) if self._chance(0.4) else y, self._is_exact(x, source)

    def scan(self):
        starts, xs = self._carries(), self._pick_axis()[0]
        # Gradients keep a carry for each turn.
        _require(all(sizes.evaluate(_sizes(xs)[0], each) <= 40 for each in self.bindings))

        def step(carries, x):
            parameters = [(x, xs in self.exact), *((c, not _is_float(c)) for c in carries)]
            *following, y = self._body(parameters, [*carries, self.random.choice(carries)])
            return following, y

        ends, ys = gorg.scan(step, starts, xs, reverse=self._chance(0.3))
        return self._one_of([*ends, ys])

    def while_loop(self):
        starts = self._carries()
        steps = self._pick(lambda node: node in self.exact).astype(gorg.int32).sum() % 4

        def step(state):
            k, *carries = state
            return [k + 1, *self._body([(x, not _is_float(x)) for x in state], carries)]

        first = [gorg.zeros((), gorg.int64), *starts]
        return self._one_of(gorg.while_loop(lambda s: s[0] < steps, step, first, max_steps=3))

    def switch(self):
        operands = self._carries()
        index = self._pick(lambda node: node in self.exact).astype(gorg.int32).sum() % 3

        def arm(*nodes):
            return self._body([(x, x in self.exact) for x in nodes], nodes)

        return self._one_of(gorg.switch(index, [arm] * self.random.randint(1, 3), *operands))

    def host(self):
        x, _ = self._pick_axis()
        return Mirror()(x), self._is_exact(x)

    def gradient(self):
        y = self._pick(lambda node: node.op and _is_float(node))
        behind = set(ancestors([y]))
        source = self.random.choice([x for x in self.pool if x in behind and _is_float(x)])
        return gorg.gradients(y, source, seed=self._beside(y, stretch=False)), False


def _both(node):
    return zip(_sizes(node), node.shape, strict=True)


def _is_float(node):
    return node.dtype.kind == "f"


def _is_number(node):
    return node.dtype.kind != "b"


_MOVES = {
    RandomGraph.arithmetic: 5,
    RandomGraph.smooth: 2,
    RandomGraph.kinked: 2,
    RandomGraph.where: 1,
    RandomGraph.cast: 1,
    RandomGraph.permute: 2,
    RandomGraph.flip: 1,
    RandomGraph.broadcast: 1,
    RandomGraph.reshape: 2,
    RandomGraph.slice: 2,
    RandomGraph.join: 2,
    RandomGraph.gather: 1.5,
    RandomGraph.positions: 0.3,
    RandomGraph.sum: 2,
    RandomGraph.extreme: 1,
    RandomGraph.normalise: 1,
    RandomGraph.matmul: 2.5,
    RandomGraph.cumulative: 0.5,
    RandomGraph.put: 1.5,
    RandomGraph.scan: 1,
    RandomGraph.while_loop: 0.5,
    RandomGraph.switch: 0.7,
    RandomGraph.host: 0.3,
    RandomGraph.gradient: 2,
}


def check(seed, backend):
    """Assert that the graph's results have their inferred types, and are those of "numpy"."""
    graph = RandomGraph(seed)
    nodes = [*graph.outputs, *graph.updates.values()]
    is_single = any(node.dtype == gorg.float32 for node in graph.pool)
    tolerance = (1e-4 if is_single else 1e-11) * graph.magnitude
    executables = [
        gorg.compile(graph.inputs, graph.outputs, updates=graph.updates, backend=name)
        for name in (backend, "numpy")
    ]

    def run(executable, feed):
        for variable, value in graph.variables.items():
            variable.value = value
        return [*executable(*feed.values()), *(variable.value for variable in graph.updates)]

    for binding, feed in zip(graph.bindings, graph.feeds, strict=True):
        results = zip(nodes, *(run(executable, feed) for executable in executables), strict=True)
        for position, (node, actual, expected) in enumerate(results):
            where = f"seed {seed}, result {position}, {node}, sizes {list(binding.values())}"
            shape = tuple(sizes.evaluate(size, binding) for size in _sizes(node))
            assert (actual.dtype, actual.shape) == (node.dtype, shape), where
            if node in graph.exact:
                np.testing.assert_array_equal(actual, expected, err_msg=where)
            else:
                np.testing.assert_allclose(actual, expected, 0, tolerance, err_msg=where)


def main(backend, first, count):
    failed = []
    for seed in range(int(first), int(first) + int(count)):
        try:
            check(seed, backend)
        except Exception:
            failed.append(seed)
            print(f"seed {seed}: {traceback.format_exc(limit=-3)}", flush=True)
    print(f"{len(failed)} of {count} failed: {failed}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""What a random graph has so far, and ways to draw sizes, data and nodes for it.

Each node records whether it is *exact*, which is to say that every backend must give the very same
value. Only exact nodes go into comparisons, rounding and the like, where a last bit would matter.
"""

import contextlib
import math
import random

import numpy as np

import gorg
from gorg.graph.node import Variable
from gorg.types import dtypes, sizes

FLOATS = (gorg.float32, gorg.float64)
HALVES = (dtypes.F16, dtypes.BF16)
COMPLEXES = (dtypes.C64, dtypes.C128)
INTEGERS = (gorg.int8, gorg.uint8, gorg.int16, gorg.int32, gorg.uint32, gorg.int64)

# Nodes beyond these are left out: they would slow the check, or swamp the others' errors.
_MAX_ELEMENTS = 200_000
_MAX_MAGNITUDE = 400
_MAX_RANK = 5
_MAX_ATTEMPTS = 400

# The lengths of symbolic axes, and of fixed ones. The large reach tiles, chunks and threads.
_SMALL = (0, 1, 2, 3, 4, 7, 16, 17, 35), (0, *[1, 2, 2, 3, 3, 4, 5, 6, 8, 17] * 3)
_LARGE = (0, 1, 2, 9, 33, 64, 131, 300), (2, 3, 3, 8, 16, 24, 33, 64, 65, 128, 270, 1100, 40_001)


class Unsuitable(Exception):
    """The nodes that were drawn do not suit the op that was."""


def require(condition):
    if not condition:
        raise Unsuitable


def sizes_of(node):
    return node.type.shape.sizes


def is_float(node):
    return node.dtype in dtypes.FLOAT


def is_inexact(node):
    return node.dtype in dtypes.INEXACT


def is_real(node):
    return node.dtype not in dtypes.COMPLEX


def is_number(node):
    return node.dtype.kind != "b"


def squashed(x):
    """Bounded, with a slope of at most 1. A complex `tanh` has poles."""
    return gorg.tanh(x) if is_real(x) else gorg.tanh(x.real) + 1j * gorg.tanh(x.imag)


def wide(array):
    """NumPy's checks do not know bf16 for a number."""
    return array.astype(np.float32) if array.dtype in HALVES else array


class Drawing:
    """`inputs` and a `pool` of nodes, with one of `feeds` for each of `bindings` of sizes.

    A move takes this, and gives a new node and whether it is exact. `moves` has their weights.
    """

    def __init__(self, seed, moves):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        # Most graphs have no 16-bit floats, whose rounding would hide a small error in the rest.
        added = self.random.choice([(), (), HALVES, COMPLEXES, COMPLEXES, HALVES + COMPLEXES])
        self.floats = FLOATS + added
        """Real or complex."""
        self.float = self.random.choice(added if added and self.chance(0.7) else FLOATS)
        self.real = dtypes.INFO[self.float].part
        self.inputs, self.variables, self.pool, self.exact = [], {}, [], set()
        self.dtypes = set()
        self.twins = []
        """Pairs of nodes that were built in different ways, and must be nearly equal."""
        self.magnitude, self.depth = 1.0, 0
        self.repeats = 1
        """How many times a body that is being traced will run."""

        least, (lengths, fixed) = self.random.randrange(4), _LARGE if self.chance(0.35) else _SMALL
        lengths = [size for size in lengths if size >= least]
        n, m = sizes.Symbol("n"), sizes.Symbol("m")
        self.bindings = [{n: least, m: self.random.choice(lengths)}]
        self.bindings += [{x: self.random.choice(lengths) for x in (n, m)} for _ in range(2)]
        self.feeds = [{} for _ in self.bindings]
        self.extents = self.random.choices(fixed, k=3)
        if self.chance(0.55):
            self.extents += self.input(("n", "m"), self.float).shape * 2
        for _ in range(self.random.randint(1, 3)):
            self.leaf(self.shape(), self.dtype())

        # Favouring a few kinds of op makes the long runs of them that passes tend to trip on.
        self.moves = {x: weight * self.random.choice([0.2, 1, 1, 5]) for x, weight in moves.items()}

    def grow(self, count):
        for _ in range(_MAX_ATTEMPTS):
            if not count:
                return
            with contextlib.suppress(Unsuitable):
                self.keep(*self.random.choices([*self.moves], self.moves.values())[0](self))
                count -= 1

    @contextlib.contextmanager
    def body(self, parameters, repeats=1):
        """`parameters` are pairs of a node and its exactness. Only variables outlive it."""
        outer, before, older = list(self.pool), self.repeats, len(self.variables)
        self.depth, self.repeats = self.depth + 1, before * max(repeats, 1)
        try:
            for parameter in parameters:
                self.keep(*parameter)
            yield
        finally:
            made = list(self.variables)[older:]
            self.pool, self.depth, self.repeats = outer + made, self.depth - 1, before

    def twin(self, node, other):
        if not self.depth:
            self.twins.append((node, other))

    def lengths(self, size):
        """Its value in each binding. It is an entry of a node's `shape`."""
        (plain,) = sizes_of(gorg.zeros((size,)))
        return [sizes.evaluate(plain, binding) for binding in self.bindings]

    def chance(self, probability):
        return self.random.random() < probability

    def dtype(self):
        others = (*self.floats, *INTEGERS, gorg.bool)
        return self.float if self.chance(0.75) else self.random.choice(others)

    def shape(self):
        return tuple(self.random.choices(self.extents, k=self.random.choice([0, 1, 2, 2, 2, 3])))

    def least(self, node, axis):
        return min(sizes.evaluate(sizes_of(node)[axis], binding) for binding in self.bindings)

    def data(self, shape, dtype):
        whole = self.rng.integers(*{"b": (0, 2), "u": (0, 7)}.get(dtype.kind, (-6, 7)), shape)
        if dtype in dtypes.COMPLEX:
            whole = whole + 1j * self.rng.integers(-6, 7, shape)
        return np.asarray(whole / 4 if dtype in dtypes.INEXACT else whole)

    def input(self, shape, dtype, data=None):
        node = gorg.input(f"x{len(self.inputs)}", dtype=dtype, shape=shape)
        shapes = [tuple(sizes.evaluate(s, each) for s in sizes_of(node)) for each in self.bindings]
        require(max(map(math.prod, shapes)) * self.repeats <= _MAX_ELEMENTS)
        self.inputs.append(node)
        for feed, concrete in zip(self.feeds, shapes, strict=True):
            feed[node] = np.asarray((data or self.data)(concrete, dtype)).astype(dtype)
        return self.keep(node, True)

    def leaf(self, shape, dtype):
        try:
            return self.leaf_of(shape, dtype)
        except Unsuitable:
            return self.input((), dtype)

    def leaf_of(self, shape, dtype):
        require(math.prod(max(self.lengths(size)) or 1 for size in shape) <= _MAX_ELEMENTS)
        if self.chance(0.08):
            return self.keep(gorg.ones(shape, dtype), True)
        if self.chance(0.35) or not all(isinstance(size, int) for size in shape):
            return self.input(shape, dtype)
        value = self.data(shape, dtype).astype(dtype)
        node = gorg.constant(value) if self.chance(0.3) else gorg.variable(value)
        if isinstance(node, Variable):
            self.variables[node] = value
        return self.keep(node, True)

    def keep(self, node, is_exact):
        require(node.ndim <= _MAX_RANK)
        count = self.repeats * sizes.product(1 if size == 0 else size for size in sizes_of(node))
        require(all(sizes.evaluate(count, each) <= _MAX_ELEMENTS for each in self.bindings))
        if is_inexact(node) and not self.depth:  # Inside a body it has no one value.
            values = [gorg.evaluate(node, feed) for feed in self.feeds] if node.op else []
            magnitude = np.max([np.max(np.abs(wide(x)), initial=0) for x in values], initial=0)
            require(magnitude <= _MAX_MAGNITUDE)
            self.magnitude = max(self.magnitude, float(magnitude))
        self.pool.append(node)
        self.dtypes.add(node.dtype)
        if is_exact:
            self.exact.add(node)
        return node

    def pick(self, suits=lambda node: True):
        """Mostly a recent node, so that graphs are deep as well as shared."""
        found = [node for node in self.pool if suits(node)]
        require(found)
        return self.random.choice(found[-2:] if self.chance(0.65) else found)

    def pick_axis(self, suits=lambda node: True):
        x = self.pick(lambda node: node.ndim and suits(node))
        return x, self.random.randrange(x.ndim)

    def beside(self, x, *, exact=False, stretch=True):
        """A node of the dtype of `x`, whose shape is that of `x` or stretches to it."""

        def suits(node):
            pairs = zip(sizes_of(node)[::-1], sizes_of(x)[::-1], strict=False)
            fits = node.ndim <= x.ndim and all(a in (1, b) for a, b in pairs)
            fits = fits if stretch else sizes_of(node) == sizes_of(x)
            return fits and node.dtype == x.dtype and (node in self.exact or not exact)

        if self.chance(0.7):
            return self.random.choice([node for node in self.pool if suits(node)] or [x])
        if not stretch:
            return self.leaf_of(x.shape, x.dtype)
        shape = [1 if self.chance(0.2) else size for size in x.shape[self.random.randrange(2) :]]
        return self.leaf(tuple(shape), x.dtype)

    def mixed(self, y):
        """Now and then in another dtype, for an op to promote. It is exact if `y` is."""
        if self.chance(0.8):
            return y
        dtype = self.dtype() if y in self.exact else self.random.choice(self.floats)
        return self.keep(y.astype(dtype), y in self.exact)

    def is_exact(self, *nodes):
        return self.exact.issuperset(nodes)

    def one_of(self, results):
        """Keeps some of the results, and gives another as a move does."""
        *others, last = self.random.sample(results, self.random.randint(1, len(results)))
        for node in others:
            self.keep(node, not is_inexact(node))
        return last, not is_inexact(last)

"""Seeded properties that tie inferred types to what runs.

Random functions are written so that NumPy can run them too, and it is the judge of their shapes.
"""

import random

import numpy as np
import pytest

import gorg
from gorg.types import parse, sizes
from gorg.types.constraints import Broadcast
from gorg.types.variables import DTypeVar, RowVar, SizeVar
from tests.random_graphs import RandomGraph

pytestmark = pytest.mark.filterwarnings("ignore::gorg.BroadcastWarning")

# None of these needs to know a rank. `xp` is gorg or NumPy.
STEPS = [
    *[lambda xp, x, y: x + y, lambda xp, x, y: x * y, lambda xp, x, y: x @ y.mT] * 2,
    lambda xp, x, y: xp.where(x > 0, x, y),
    lambda xp, x, y: xp.concat([x, y], axis=-1),
    lambda xp, x, y: xp.stack([x, y], axis=-1),
    lambda xp, x, y: xp.tanh(x) / 2,
    lambda xp, x, y: x.mT,
    lambda xp, x, y: x.sum(-1),
    lambda xp, x, y: x.sum(),
    lambda xp, x, y: x.max(-2, keepdims=True),
    lambda xp, x, y: x[..., None],
    lambda xp, x, y: x[..., 0],
    lambda xp, x, y: x[..., 1:],
    lambda xp, x, y: x[..., :2, :],
    lambda xp, x, y: x[..., ::2],
    lambda xp, x, y: x + xp.ones((3,), dtype=x.dtype),
]


def random_function(seed):
    """A well-typed function of one to three arrays, its twin in NumPy, and its scheme."""
    draw = random.Random(seed)
    arity, program = draw.randint(1, 3), []

    def run(xp, *arguments):
        values = list(arguments)
        for step, first, second in program:
            values.append(step(xp, values[first], values[second]))
        # Only what a result depends on is checked, so everything is one.
        return tuple(values[arity:])

    def f(*arguments):
        return run(gorg, *arguments)

    for _ in range(draw.randint(2, 7)):
        count = arity + len(program)
        program.append(
            (draw.choice(STEPS), draw.randrange(count // 2, count), draw.randrange(count))
        )
        try:
            gorg.infer(f, *[None] * arity)
        except gorg.TypeCheckError:
            program.pop()
    return f, lambda *arrays: run(np, *arrays), gorg.infer(f, *[None] * arity)


class Instance:
    """Random values for the variables of a scheme. Nothing here goes through the solver."""

    def __init__(self, scheme, draw):
        extents = draw.choice([[2], [3], [1, 3], [1, 2, 3, 4], [0, 1, 2]])
        leaves = list(dict.fromkeys(scheme.occurrences()))
        self.values = {x: draw.choice(extents) for x in leaves if isinstance(x, SizeVar)}
        for leaf in leaves:
            if isinstance(leaf, RowVar):
                self.values[leaf] = tuple(draw.choices(extents, k=draw.choice([0, 0, 1, 2])))
            elif isinstance(leaf, DTypeVar):
                floats = [x for x in (gorg.float32, gorg.float64) if x in leaf.allowed]
                self.values[leaf] = draw.choice(floats)
        given = {leaf for part in scheme.parameters for leaf in part.occurrences()}
        broadcasts = [x for x in scheme.conditions if isinstance(x, Broadcast)]
        for broadcast in broadcasts * len(broadcasts):
            self._choose_result(broadcast, given)
        self.is_valid = all(map(self._holds, scheme.conditions))

    def shape(self, shape):
        last = (sizes.evaluate(size, self.values) for size in shape.sizes)
        return (*self.values.get(shape.row, ()), *last)

    def type(self, tensor):
        return self.values[tensor.dtype], self.shape(tensor.shape)

    def _stretched(self, broadcast):
        try:
            return np.broadcast_shapes(*map(self.shape, broadcast.operands))
        except ValueError:
            return None

    def _choose_result(self, broadcast, given):
        result, found = broadcast.result, self._stretched(broadcast) or ()
        if result.row and result.row not in given:
            self.values[result.row] = found[: max(len(found) - len(result.sizes), 0)]
        for size, value in zip(result.sizes[::-1], found[::-1], strict=False):
            if isinstance(atom := sizes.as_atom(size), SizeVar) and atom not in given:
                self.values[atom] = value

    def _holds(self, condition):
        if isinstance(condition, Broadcast):
            return self._stretched(condition) == self.shape(condition.result)
        return condition.holds(self.values)


def check_instances(seed):
    """How many were checked."""
    f, in_numpy, scheme = random_function(seed)
    draw = random.Random(seed)
    jitted = gorg.jit(f, signature=scheme, backend="numpy")
    instances = [x for x in (Instance(scheme, draw) for _ in range(30)) if x.is_valid][:3]
    for instance in instances:
        arrays = [np.ones(shape, dtype) for dtype, shape in map(instance.type, scheme.parameters)]
        wanted = [instance.type(tensor) for tensor in scheme.result.tensors()]
        for results in (f(*map(gorg.constant, arrays)), in_numpy(*arrays), jitted(*arrays)):
            assert [(x.dtype, x.shape) for x in results] == wanted, (seed, scheme)
    return len(instances)


def check_text(seed):
    f, _, scheme = random_function(seed)
    gradient = gorg.grad(lambda *xs: sum(y.sum().astype(xs[0].dtype) for y in (*f(*xs), xs[0])))
    for function in (f, gradient):
        found = gorg.infer(function, *[None] * len(scheme.parameters))
        assert parse(str(found)) == found, seed
        gorg.jit(function, signature=str(found), backend="numpy")


@pytest.mark.sample(first=[0])
@pytest.mark.parametrize("first", range(0, 100, 25))
def test_every_instance_of_an_inferred_scheme_checks_and_runs(first):
    assert sum(map(check_instances, range(first, first + 25))) > 50


@pytest.mark.sample(first=[0])
@pytest.mark.parametrize("first", range(0, 60, 20))
def test_an_inferred_scheme_survives_text_and_checks_as_a_signature(first):
    for seed in range(first, first + 20):
        check_text(seed)


# Cyclic ranks, conditions that hold at a few sizes only, and broadcasts that imply each other.
@pytest.mark.parametrize("seed", [9, 38, 105, 189, 754, 984, 1012, 1293])
def test_a_function_that_is_hard_to_type(seed):
    check_instances(seed)
    check_text(seed)


@pytest.mark.sample(seed=range(100, 110))
@pytest.mark.parametrize("seed", range(100, 130))
def test_a_well_typed_graph_runs_and_its_results_have_their_types(seed):
    graph = RandomGraph(seed)
    executable = gorg.compile(graph.inputs, graph.pool, backend="numpy")
    assert parse(str(executable.type)) == executable.type
    for binding, feed in zip(graph.bindings, graph.feeds, strict=True):
        for node, value in zip(graph.pool, executable(*feed.values()), strict=True):
            shape = tuple(sizes.evaluate(size, binding) for size in node.type.shape.sizes)
            assert (value.dtype, value.shape) == (node.dtype, shape)

"""Seeded properties that tie inferred types to what runs.

Random functions are written so that NumPy can run them too, and it is the judge of their shapes.
"""

import itertools
import random
import re

import numpy as np
import pytest
import scipy.special

import gorg
from gorg.types import parse, sizes
from gorg.types.constraints import Broadcast, Promotion
from gorg.types.dtypes import BF16, INFO, NAMES
from gorg.types.mismatch import Mismatch
from gorg.types.promotion import Weak
from gorg.types.solver import solving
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

# What each rule in a scheme means, in NumPy's own terms.
RULES = {
    "promote": lambda operands: np.result_type(*operands),
    "number": lambda operands: np.square(np.ones(1, np.result_type(*operands))).dtype,
    "quotient": lambda operands: np.divide(*np.ones(2, np.result_type(*operands))).dtype,
    "inexact": lambda operands: (np.hypot if operands[1:] else np.exp)(*operands).dtype,
    "sum": lambda operands: operands[0].sum().dtype,
    "real": lambda operands: operands[0].real.dtype,
}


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
        leaves = list({id(x): x for x in scheme.occurrences()}.values())
        free = {x.dtype.serial for x in scheme.parameters if isinstance(x.dtype, DTypeVar)}
        self.dtypes = {}
        self.values = {x: draw.choice(extents) for x in leaves if isinstance(x, SizeVar)}
        for leaf in leaves:
            if isinstance(leaf, RowVar):
                self.values[leaf] = tuple(draw.choices(extents, k=draw.choice([0, 0, 1, 2])))
            elif isinstance(leaf, DTypeVar):
                self.dtypes[leaf.serial] = draw.choice([x for x in INFO if x in leaf.allowed])
        for promotion in (x for x in scheme.conditions if isinstance(x, Promotion)):
            if isinstance(promotion.result, DTypeVar) and promotion.result.serial not in free:
                self.dtypes[promotion.result.serial] = self._promoted(promotion)
        given = {leaf for part in scheme.parameters for leaf in part.shape.occurrences()}
        broadcasts = [x for x in scheme.conditions if isinstance(x, Broadcast)]
        for broadcast in broadcasts * len(broadcasts):
            self._choose_result(broadcast, given)
        self.is_valid = all(map(self._holds, scheme.conditions))

    def shape(self, shape):
        last = (sizes.evaluate(size, self.values) for size in shape.sizes)
        return (*self.values.get(shape.row, ()), *last)

    def type(self, tensor):
        return self.dtype(tensor.dtype), self.shape(tensor.shape)

    def dtype(self, element):
        return self.dtypes[element.serial] if isinstance(element, DTypeVar) else element

    def _promoted(self, promotion):
        operands = [
            x.value(1) if isinstance(x, Weak) else np.ones(1, self.dtype(x))
            for x in promotion.operands
        ]
        return RULES[promotion.rule.value](operands)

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
        if isinstance(condition, Promotion):
            return self._promoted(condition) == self.dtype(condition.result)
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
        every = [f(*map(gorg.constant, arrays)), jitted(*arrays)]
        if all(x.dtype != BF16 for x in arrays):  # ml_dtypes has no `@` of its own.
            every.append(in_numpy(*arrays))
        for results in every:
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


OF_DTYPES = """
x.sum(); x.prod(); x.cumsum(); x.mean(); x.std(); x.var(); x.max(); x.argmax(); abs(x); x * x; -x
x / 2; x // 2; x**2; x * 0.5; x + 1; x * 1j; np.exp(x); np.floor(x); x.real; x.imag; x.conj(); x > 1
x - x.sum(); x / x.sum(); x * np.float32(2); x + [1, 2, 3]; np.where(x > 1, x, 0); np.clip(x, 0, 1)
x + y; x / y; x < y; x * (y > 1); x.sum() * y; abs(x) + y; np.hypot(x, y); np.where(x, y, 0.5)
np.linalg.norm(x); np.median(x); np.nanmean(x); np.round(x, 1); np.sign(x); np.cbrt(x); np.dot(x, y)
np.isclose(x, y); np.nan_to_num(x); np.sinc(x); np.average(x, weights=y); scipy.special.expit(x)
gorg.scan(lambda c, v: (c + v, c), 0, x); gorg.cond(x[0] > 1, lambda: x[0], lambda: 1.5)
"""


def admits(scheme, choice):
    try:
        with solving(keep=False) as solver:
            solver.apply(scheme, [parse(f"{NAMES[dtype]}[3]") for dtype in choice])
    except Mismatch:
        return False
    return True


@pytest.mark.sample(text=["x.sum()", "abs(x)", "x * np.float32(2)", "x.sum() * y"])
@pytest.mark.parametrize("text", OF_DTYPES.strip().replace("\n", "; ").split("; "))
def test_a_scheme_is_true_at_every_dtype_that_it_admits(text):
    names = "xy" if re.search(r"\by\b", text) else "x"
    f = eval(f"lambda {', '.join(names)}: {text}", {"gorg": gorg, "np": np, "scipy": scipy})
    scheme = gorg.infer(f, *["a[3]", "b[3]"][: len(names)])
    declared = gorg.jit(f, signature=str(scheme), backend="numpy")
    plain = gorg.jit(f, backend="numpy")
    admitted = 0
    for choice in itertools.product(INFO, repeat=len(names)):
        if not admits(scheme, choice):
            continue
        arrays = [np.array([100, 100, 100]).astype(dtype) for dtype in choice]
        results = zip(*map(gorg.tree.leaves, (declared(*arrays), plain(*arrays))), strict=True)
        for ours, theirs in results:
            np.testing.assert_array_equal(ours, theirs, strict=True)
        admitted += 1
    assert admitted > 1


# Each is of the arguments alone, so they may come in any order.
STATEMENTS = """
x * np.float32(2); x * np.arange(3); x + y; y / 2; y * z; z.sum(); np.exp(z); abs(y); x * 0.5; x & 1
np.where(x, y, 0); np.where(z > 0, x, 1); x @ y; y @ z; z @ np.ones((3, 3), np.float32); z * 1j
np.stack([y, np.ones(3)], -1); x.mT; z[..., 1:]; np.stack([x @ z, np.ones(3, np.int8)], -1); x < z
"""


@pytest.mark.sample(seed=range(25))
@pytest.mark.parametrize("seed", range(300))
def test_the_order_of_statements_changes_no_type(seed):
    draw = random.Random(seed)
    lines = draw.sample(STATEMENTS.strip().replace("\n", "; ").split("; "), draw.randint(2, 6))

    def inferred(order):
        def f(x, y, z):
            names = {"np": np, "x": x, "y": y, "z": z}
            values = {line: eval(line, names) for line in order}
            return [values[line] for line in lines]

        try:
            return gorg.infer(f)
        except gorg.TypeCheckError:
            return None

    assert all(inferred(draw.sample(lines, len(lines))) == inferred(lines) for _ in range(3))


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


@pytest.mark.parametrize(
    "asks", [lambda d: d.name == "int64", lambda d: "int" in str(d), lambda d: str(d) != "float32"]
)
def test_the_name_of_an_unknown_dtype_is_no_guess(asks):
    x = gorg.input("x", "a[n]")
    dtype = x.dtype
    assert f"it is {dtype}" == "it is <any dtype>"
    with pytest.raises(gorg.TypeCheckError, match="not known yet"):
        asks(dtype)
    gorg.jit(lambda x: x, signature="i64[n] -> i64[n]")(x)
    assert asks(dtype)

"""The generic tests, which every row of the table of cases goes through."""

import inspect
import itertools
import platform
import sys
import warnings

import llvmlite.binding
import numpy as np
import pytest

import gorg
from gorg.graph.node import type_of
from gorg.graph.reverse import require_type
from gorg.graph.walk import ancestors
from gorg.ops.elementwise.table import TABLE, Elementwise
from gorg.types.dtypes import ANY, BOOL, F32, F64, I32, NAMES, U8
from tests.ops.case import anything, positive, tied
from tests.ops.cases import CASES, ELEMENTWISE, FAMILIES
from tests.ops.checks import assert_same

# Empty, alone, and around the widths of vectors and tiles.
SIZES = [
    {"n": n, "m": m} for n, m in [(0, 2), (1, 17), (2, 1), (15, 3), (16, 67), (17, 16), (67, 15)]
]
SMALL = {"n": 5, "m": 4}
DTYPES = sorted(ANY, key=NAMES.get)


def is_differentiable(case):
    return F64 in case.dtypes and case.function(*case.inputs(F64)).dtype in (F32, F64)


def executable_cpus():
    """The CPUs, other than its own, whose code this host can run."""
    if platform.machine() not in ("x86_64", "AMD64"):
        return []
    features = llvmlite.binding.get_host_cpu_features()
    needed = ("avx2", "fma", "bmi", "bmi2", "f16c", "lzcnt", "movbe")
    return ["x86-64"] + ["haswell"] * all(features.get(feature) for feature in needed)


DIFFERENTIABLE = [case for case in CASES if is_differentiable(case)]
every_case = pytest.mark.parametrize("case", CASES, ids=str)
every_family = pytest.mark.parametrize("family", FAMILIES)
every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=NAMES.get)


def reference(case, values):
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return (case.reference or case.function)(*values)


def test_every_op_has_a_case():
    def descendants(kind):
        return [found for child in kind.__subclasses__() for found in [child, *descendants(child)]]

    outputs = [case.function(*case.inputs(min(case.dtypes, key=NAMES.get))) for case in CASES]
    slopes = [with_gradients(case, case.inputs(F64))[-1] for case in FAMILIES["windows"]]
    used = {type(node.op).__name__ for node in ancestors(outputs + slopes)}
    built_in = {
        kind.__name__
        for kind in descendants(gorg.Op)
        if kind.__module__.startswith("gorg.") and kind.do is not gorg.Op.do
    }
    # Doctests define ops in the modules that they document, and the others are only bases.
    assert built_in - {"Control", "Cube", "Looping", "Nested"} - used == set()
    assert {case.name for case in ELEMENTWISE} == set(TABLE)
    for case, output in zip(ELEMENTWISE, outputs, strict=False):
        assert output.op == Elementwise(case.name)
    assert len({case.name for case in CASES}) == len(CASES)


def test_every_function_of_arrays_has_a_case():
    called = set()
    for case in CASES:
        inputs = case.inputs(min(case.dtypes, key=NAMES.get))
        sys.setprofile(lambda frame, event, _: called.add(frame.f_code))
        try:
            case.function(*inputs)
        finally:
            sys.setprofile(None)
    public = (getattr(module, name) for module in (gorg, gorg.linalg) for name in module.__all__)
    left = {
        function.__name__
        for function in map(inspect.unwrap, filter(inspect.isfunction, public))
        if function.__module__.startswith(("gorg.ops.", "gorg.linalg"))
        and function.__code__ not in called
    }
    assert left == {"can_cast", "finfo", "iinfo", "isdtype", "result_type", "with_updates"}


@every_case
def test_do_is_numpy_and_has_the_inferred_type(case):
    for dtype in (dtype for dtype in DTYPES if dtype in case.dtypes):
        inputs = case.inputs(dtype)
        output = case.function(*inputs)
        function = gorg.compile(inputs, output, backend="numpy")
        for sizes in SIZES:
            values = case.values(dtype, **sizes)
            if sizes["n"] < case.least:
                with pytest.raises(gorg.TypeCheckError, match="n is"):
                    function(*values)
                continue
            result = function(*values)
            shape = tuple(eval(str(size), dict(sizes)) for size in output.shape)
            assert (result.dtype, result.shape) == (output.dtype, shape)
            expected = reference(case, values)
            assert_same(result, expected, case.rounding, name=f"{dtype}, {sizes}")


def special_values(dtype, *, subnormals=True):
    if dtype is BOOL:
        return np.array([False, True])
    if dtype.kind != "f":
        least, greatest, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
        near = [least, least + 1, -bits, -7, -2, -1, 0, 1, 2, 7, bits - 1, bits, bits + 1]
        return np.array([x for x in [*near, greatest // 2 + 1, greatest] if x >= least], dtype)
    limits = np.finfo(dtype)
    sizes = [0, limits.tiny, 1e-20, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 100, 1 / limits.eps + 1, 1e20]
    sizes += [limits.max, np.inf] + [limits.smallest_subnormal] * subnormals
    return np.array([np.nan, *sizes, *(-size for size in sizes)], dtype)


def special_operands(case, dtype, **options):
    """Every combination of special values, as one vector for each operand."""
    each = [special_values(dtype if x.is_generic else BOOL, **options) for x in case.operands]
    return [grid.ravel() for grid in np.meshgrid(*each)]


@pytest.mark.parametrize("case", ELEMENTWISE, ids=str)
def test_do_is_numpy_at_special_values(case):
    for dtype in case.dtypes:
        values = special_operands(case, dtype)
        result = gorg.evaluate(case.function(*map(gorg.constant, values)))
        expected = reference(case, values)
        assert_same(result, expected, case.rounding, signed_zeros=case.signed_zeros)


def with_special_values(case, dtype, seed):
    """Its operands, with special values in some places of those that may hold anything.

    Where the order of a float sum is open, huge values would overflow or cancel in some orders.
    """
    rng, special = np.random.default_rng(seed), special_values(dtype)
    if case.rounding == "order" and dtype.kind == "f":
        special = special[~np.isfinite(special) | (np.abs(special) < 1e-30)]
    values = case.values(dtype, n=[5, 19][seed % 2], m=4)
    for value, operand in zip(values, case.operands, strict=True):
        if operand.is_generic and operand.draw in (anything, positive, tied):
            places = rng.random(value.shape) < [0.03, 0.2, 1][seed % 3]
            value[places] = rng.choice(special, places.sum())
    return values


# One refuses such values, and the other's bounds must be in order.
NEED_ORDINARY_VALUES = ("check_numerics", "truncated_normal")


@pytest.mark.sample(family=["broadcasts", "sorting"])
@pytest.mark.sample(family=["reductions", "products"], dtype=[F32])
@pytest.mark.parametrize("dtype", [F32, I32], ids=NAMES.get)
@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - {"elementwise"}))
def test_other_ops_at_special_values(family, dtype):
    """Compiled code is `do`, and `do` is NumPy."""
    cases = [
        x for x in FAMILIES[family] if dtype in x.dtypes and x.name not in NEED_ORDINARY_VALUES
    ]
    inputs = [
        [gorg.input(f"{case} {k}", x.type_in(dtype)) for k, x in enumerate(case.operands)]
        for case in cases
    ]
    outputs = [case.function(*own) for case, own in zip(cases, inputs, strict=True)]
    run = [gorg.compile(gorg.tree.leaves(inputs), outputs, backend=x) for x in ("llvm", "numpy")]
    for seed in range(12):
        values = [with_special_values(case, dtype, seed) for case in cases]
        results = (function(*gorg.tree.leaves(values)) for function in run)
        for case, own, compiled, done in zip(cases, values, *results, strict=True):
            options = {"signed_zeros": case.signed_zeros, "name": f"{case}, seed {seed}"}
            assert_same(compiled, done, case.rounding, **options)
            if not case.is_rearranged or dtype is I32:
                assert_same(done, reference(case, own), case.rounding, **options)


def floats_among(case, items):
    return [item for item, x in zip(items, case.operands, strict=True) if x.is_generic]


def objective(output):
    """A scalar that is not linear in `output`, so that a linear op has a second order too."""
    return gorg.sum(output * (output + 1))


@pytest.mark.parametrize("case", [case for case in DIFFERENTIABLE if case.step], ids=str)
def test_gradients_match_finite_differences_to_second_order(case):
    rng = np.random.default_rng(0)
    inputs, values = case.inputs(F64), case.values(F64, **SMALL)
    feed, wrt = dict(zip(inputs, values, strict=True)), floats_among(case, inputs)

    def random_like(node):
        """A new input, which the feed gives random values."""
        new = gorg.input("weights", node.type)
        feed[new] = rng.standard_normal(np.shape(gorg.evaluate(node, feed)))
        return new

    output = case.function(*inputs)
    y = objective(output * random_like(output))
    for order in (1, 2):
        grads = gorg.gradients(y, wrt)
        assert [grad.type for grad in grads] == [x.type for x in wrt]
        tape = gorg.Tape(feed)
        tape.backward(y)
        found = {"sym_diff": gorg.evaluate(grads, feed), "do_diff": tape.grad(wrt)}
        for position, x in enumerate(wrt):
            direction = rng.standard_normal(feed[x].shape)
            ahead, behind = (
                gorg.evaluate(y, {**feed, x: feed[x] + step * direction})
                for step in (case.step, -case.step)
            )
            slope = (ahead - behind) / (2 * case.step)
            for method, arrays in found.items():
                assert type_of(np.asarray(arrays[position])) == type_of(feed[x])
                derivative = np.sum(arrays[position] * direction)
                assert derivative == pytest.approx(slope, rel=1e-6, abs=1e-6), (method, order, x)
        y = sum(gorg.sum(grad * random_like(grad)) for grad in grads)


@pytest.mark.parametrize("case", DIFFERENTIABLE, ids=str)
def test_forward_mode_is_the_transpose_of_reverse_mode(case):
    rng, values = np.random.default_rng(0), case.values(F64, **SMALL)
    primals = floats_among(case, values)

    def f(*floats):
        given = iter(floats)
        pairs = zip(case.operands, values, strict=True)
        return case.function(*(next(given) if x.is_generic else gorg.constant(v) for x, v in pairs))

    tangents = [rng.standard_normal(x.shape) for x in primals]
    value, pushed = gorg.jvp(f, primals, tangents)
    weights = rng.standard_normal(value.shape).astype(value.dtype)
    pulled = gorg.vjp(f, *primals)[1](weights)
    assert type_of(np.asarray(pushed)) == type_of(np.asarray(value))
    expected = sum(np.sum(a * b) for a, b in zip(pulled, tangents, strict=True))
    narrowest = (
        F32 if F32 in {x.dtype for x in ancestors([case.function(*case.inputs(F64))])} else F64
    )
    assert np.sum(pushed * weights) == pytest.approx(
        expected, rel=1e3 * float(np.finfo(narrowest).eps)
    )


@every_case
def test_vmap_is_a_loop_over_any_of_the_operands(case):
    dtype = F64 if F64 in case.dtypes else min(case.dtypes, key=NAMES.get)
    stacks = [
        np.stack([x.value(dtype, SMALL, seed + 10 * lane) for lane in range(3)])
        for seed, x in enumerate(case.operands)
    ]

    def f(*operands):
        return with_gradients(case, [gorg.positive(x) if x.dtype == F64 else x for x in operands])

    for axes in itertools.product([0, None], repeat=len(stacks)):
        if 0 in axes:
            pairs = list(zip(stacks, axes, strict=True))
            operands = [gorg.constant(x if axis == 0 else x[0]) for x, axis in pairs]
            found = gorg.evaluate(gorg.vmap(f, axes)(*operands))
            for lane in range(3):
                one = gorg.evaluate(f(*(gorg.constant(x[lane * (a == 0)]) for x, a in pairs)))
                for result, expected in zip(found, one, strict=True):
                    assert_same(result[lane], expected, "order", name=str(axes))


def with_gradients(case, inputs, order=1):
    """The case's output, then its gradients up to that order, if it has any."""
    nodes = [case.function(*inputs)]
    last = nodes if case in DIFFERENTIABLE else []
    for _ in range(order if last else 0):
        last = gorg.gradients(sum(map(objective, last)), floats_among(case, inputs))
        nodes = nodes + last
    return nodes


@pytest.mark.parametrize("case", [case for case in CASES if F64 in case.dtypes], ids=str)
def test_unannotated_inputs_give_the_same_values_gradients_and_types(case):
    annotated, values = case.inputs(F64), case.values(F64, **SMALL)
    nodes = with_gradients(case, annotated, order=2)
    expected = gorg.evaluate(nodes, dict(zip(annotated, values, strict=True)))

    inputs = [
        gorg.input(x.name, shape=[None] * x.ndim if case.needs_rank else None)
        if operand.is_generic
        else x
        for x, operand in zip(annotated, case.operands, strict=True)
    ]
    general = with_gradients(case, inputs, order=2)
    fed = gorg.evaluate(general, dict(zip(inputs, values, strict=True)))
    for x, model in zip(inputs, annotated, strict=True):
        require_type(x, model.type, "{} is too narrow")
    assert [node.type for node in general] == [node.type for node in nodes]
    refined = gorg.compile(inputs, general, backend="numpy")(*values)
    for results in (fed, refined):
        for result, wanted in zip(results, expected, strict=True):
            assert_same(result, wanted, "order")


class Batch:
    """Cases as the outputs of one executable, since each compile has a fixed cost."""

    def __init__(self, cases, dtype, backend, *, gradients=False):
        self.cases, self.dtype, self.backend, self.inputs = cases, dtype, backend, {}
        outputs = {}
        for case in cases:
            inputs = [self._input(case, k) for k in range(len(case.operands))]
            outputs[case.name] = with_gradients(case, inputs, order=int(gradients))
        self.compiled, self.interpreted = (
            gorg.compile(list(self.inputs.values()), outputs, backend=name)
            for name in (backend, "numpy")
        )

    def _input(self, case, position):
        operand = case.operands[position]
        new = gorg.input(f"x{len(self.inputs)}", operand.type_in(self.dtype))
        return self.inputs.setdefault((operand, position), new)

    def failures(self, values, where):
        results, expected = self.compiled(*values), self.interpreted(*values)
        for case in self.cases:
            for k, pair in enumerate(zip(results[case.name], expected[case.name], strict=True)):
                rounding = "order" if k else case.rounding
                try:
                    assert_same(*pair, rounding, self.backend, signed_zeros=case.signed_zeros)
                except AssertionError as error:
                    yield f"{case}, {f'gradient {k}' if k else 'value'}, {where}: {error}"

    def failures_at_each_size(self):
        for sizes in SIZES:
            values = [operand.value(self.dtype, sizes, seed) for operand, seed in self.inputs]
            if all(sizes["n"] >= case.least for case in self.cases):
                yield from self.failures(values, sizes)
            else:
                with pytest.raises(gorg.TypeCheckError, match="n is"):
                    self.compiled(*values)

    def failures_at_special_values(self):
        """Each pair of them, for the first two operands whose dtype is under test."""
        special = special_values(self.dtype, subnormals=self.backend != "opencl")
        grids = [grid.ravel() for grid in np.meshgrid(special, special)]
        flags = np.random.default_rng(0).random((2, len(grids[0]))) < 0.5
        values = [(grids if x.is_generic else flags)[k % 2] for x, k in self.inputs]
        for shift in range(17):  # So that each pair visits every lane of a vector.
            yield from self.failures([np.roll(value, shift) for value in values], "special")


def check(cases, dtype, backend, *, gradients=False):
    """Compare a backend with `do`, and name every case that differs."""
    cases = sorted((case for case in cases if dtype in case.dtypes), key=lambda case: case.least)
    failures = {}
    for _, group in itertools.groupby(cases, key=lambda case: case.least):
        batch = Batch(list(group), dtype, backend, gradients=gradients)
        found = batch.failures_at_each_size()
        if not gradients and set(cases) <= set(ELEMENTWISE):
            found = itertools.chain(found, batch.failures_at_special_values())
        for failure in found:
            failures.setdefault(failure.partition(",")[0], failure)
    assert not failures, "\n".join([f"these differ: {list(failures)}", *failures.values()])


STRUCTURAL = [
    pytest.param(family, dtype, id=f"{family}-{NAMES[dtype]}")
    for family, cases in FAMILIES.items()
    for dtype in (I32, U8, BOOL)
    if cases is not ELEMENTWISE and any(dtype in case.dtypes for case in cases)
]


@pytest.mark.opencl_sample(dtype=[F32])
@every_dtype
def test_compiled_elementwise_ops_match_do(dtype, compiled_backend):
    check(ELEMENTWISE, dtype, compiled_backend)


@pytest.mark.opencl_sample(family=["control"])
@every_family
def test_compiled_values_and_gradients_match_do(family, compiled_backend):
    check(FAMILIES[family], F32, compiled_backend, gradients=True)


@pytest.mark.sample(family=["elementwise", "products"])
@every_family
def test_compiled_values_and_gradients_match_do_in_f64(family):
    check(FAMILIES[family], F64, "llvm", gradients=True)


@pytest.mark.sweep
@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - {"elementwise"}))
def test_values_on_opencl_match_do_in_f64(family, opencl):
    check(FAMILIES[family], F64, opencl)


@pytest.mark.sample(dtype=[I32])
@pytest.mark.sample(family=["sorting"])
@pytest.mark.parametrize(("family", "dtype"), STRUCTURAL)
def test_compiled_values_match_do_in_other_dtypes(family, dtype, compiled_backend):
    check(FAMILIES[family], dtype, compiled_backend)


@pytest.mark.parametrize("cpu", executable_cpus())
class TestOtherCpus:
    @pytest.fixture(autouse=True)
    def _target(self, cpu, monkeypatch):
        monkeypatch.setenv("GORG_CPU", cpu)

    @pytest.mark.sample(cpu=executable_cpus()[:1], dtype=[F32, I32])
    @every_dtype
    def test_elementwise_ops_match_do(self, dtype):
        check(ELEMENTWISE, dtype, "llvm")

    @pytest.mark.sample(cpu=executable_cpus()[:1], family=["products"])
    @every_family
    def test_values_and_gradients_match_do(self, family):
        check(FAMILIES[family], F32, "llvm", gradients=True)

    @pytest.mark.sweep
    @pytest.mark.parametrize("dtype", [F64, I32], ids=NAMES.get)
    def test_values_match_do_in_other_dtypes(self, dtype):
        check([case for case in CASES if case not in ELEMENTWISE], dtype, "llvm")

"""The generic tests, which every row of the table of cases goes through."""

import inspect
import itertools
import sys
import warnings

import ml_dtypes
import numpy as np
import pytest

import gorg
from gorg.graph.node import type_of
from gorg.graph.reverse import require_type
from gorg.graph.walk import ancestors
from gorg.ops.elementwise.table import TABLE, Elementwise
from gorg.types.dtypes import (
    ANY,
    BOOL,
    C64,
    C128,
    COMPLEX,
    F16,
    F32,
    F64,
    I32,
    INEXACT,
    INFO,
    NAMES,
)
from tests.ops.case import anything, calm, normal, positive, tied
from tests.ops.cases import CASES, ELEMENTWISE, FAMILIES
from tests.ops.checks import assert_same

# Empty, alone, and around the widths of vectors and tiles.
SIZES = [
    {"n": n, "m": m} for n, m in [(0, 2), (1, 17), (2, 1), (15, 3), (16, 67), (17, 16), (67, 15)]
]
SMALL = {"n": 5, "m": 4}
DTYPES = sorted(ANY, key=NAMES.get)


def usual_dtype(case):
    """Some ops are there only for complex numbers, and some only for integers."""
    return next(dtype for dtype in (C128, F64, I32, BOOL) if dtype in case.dtypes)


def in_widest(cases):
    """Each case in f64 and in c128, as far as it takes them."""
    return [(case, dtype) for case in cases for dtype in (F64, C128) if dtype in case.dtypes]


def each_of(pairs):
    ids = [f"{case}-{NAMES[dtype]}" for case, dtype in pairs]
    return pytest.mark.parametrize(("case", "dtype"), pairs, ids=ids)


DIFFERENTIABLE = [
    (case, dtype)
    for case, dtype in in_widest(CASES)
    if case.function(*case.inputs(dtype)).dtype in INEXACT
]
every_case = pytest.mark.parametrize("case", CASES, ids=str)


def reference(case, dtype, values):
    """What rounds at all is computed in f32 for 16-bit floats, which NumPy would sum in 16 bits."""
    function = case.reference or case.function
    wide = dtype if case.rounding == "none" else INFO[dtype].arithmetic
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        result = np.asarray(function(*(x.astype(wide) if x.dtype == dtype else x for x in values)))
        return result.astype(dtype) if result.dtype == wide else result


def test_every_op_has_a_case():
    def descendants(kind):
        return [found for child in kind.__subclasses__() for found in [child, *descendants(child)]]

    outputs = [case.function(*case.inputs(usual_dtype(case))) for case in CASES]
    slopes = [with_gradients(case, case.inputs(F64))[-1] for case in FAMILIES["windows"]]
    used = {type(node.op).__name__ for node in ancestors(outputs + slopes)}
    built_in = {
        kind.__name__
        for kind in descendants(gorg.Op)
        if kind.__module__.startswith("gorg.") and kind.do is not gorg.Op.do
    }
    # Doctests define ops in the modules that they document, and the others are only bases.
    built_in -= {"Control", "Cube", "Looping", "Nested"}
    assert built_in - used <= {"OnHost"}  # A case is pure, and can be saved.
    assert {case.name for case in ELEMENTWISE} == set(TABLE)
    for case, output in zip(ELEMENTWISE, outputs, strict=False):
        assert output.op == Elementwise(case.name)
    assert len({case.name for case in CASES}) == len(CASES)


def test_every_function_of_arrays_has_a_case():
    called = set()
    for case in CASES:
        inputs = case.inputs(usual_dtype(case))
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
            expected = reference(case, dtype, values)
            assert_same(result, expected, case.rounding_in(dtype), name=f"{dtype}, {sizes}")


@every_case
def test_floats_that_a_case_leaves_out_are_refused(case):
    for dtype in INEXACT - case.dtypes if any(x.is_generic for x in case.operands) else ():
        with pytest.raises(gorg.TypeCheckError):
            case.function(*case.inputs(dtype))


def special_values(dtype, *, subnormals=True):
    if dtype is BOOL:
        return np.array([False, True])
    if dtype in COMPLEX:
        parts = np.array([np.nan, 0, 0.5, 1, 3, np.inf, -0.0, -1, -2, -np.inf], INFO[dtype].part)
        return np.stack(np.meshgrid(parts, parts), -1).view(dtype).ravel()
    if dtype not in INEXACT:
        least, greatest, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
        near = [least, least + 1, -bits, -7, -2, -1, 0, 1, 2, 7, bits - 1, bits, bits + 1]
        return np.array([x for x in [*near, greatest // 2 + 1, greatest] if x >= least], dtype)
    limits = ml_dtypes.finfo(dtype)
    sizes = [0, limits.tiny, 1e-20, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 100, 1 / limits.eps + 1, 1e20]
    sizes += [limits.max, np.inf] + [limits.smallest_subnormal] * subnormals
    held = [float(size) for size in sizes if not float(limits.max) < float(size) < np.inf]
    return np.array([np.nan, *held, *(-size for size in held)]).astype(dtype)


def special_operands(case, dtype, **options):
    """Every combination of special values, as one vector for each operand."""
    each = [special_values(dtype if x.is_generic else BOOL, **options) for x in case.operands]
    return [grid.ravel() for grid in np.meshgrid(*each)]


@pytest.mark.parametrize("case", ELEMENTWISE, ids=str)
def test_do_is_numpy_at_special_values(case):
    for dtype in case.dtypes:
        values = special_operands(case, dtype)
        result = gorg.evaluate(case.function(*map(gorg.constant, values)))
        options = {"signed_zeros": case.signed_zeros, "name": str(dtype)}
        assert_same(result, reference(case, dtype, values), case.rounding_in(dtype), **options)


def with_special_values(case, dtype, seed):
    """Its operands, with special values in some places of those that may hold anything.

    Where the order of a float sum is open, huge values would overflow or cancel in some orders.
    """
    rng, special = np.random.default_rng(seed), special_values(dtype)
    if case.rounding_in(dtype) == "order" and dtype in INEXACT:
        special = special[~np.isfinite(special) | (np.abs(special.astype(complex)) < 1e-30)]
    values = case.values(dtype, n=[5, 19][seed % 2], m=4)
    for value, operand in zip(values, case.operands, strict=True):
        if operand.is_generic and operand.draw in (anything, positive, tied, calm):
            places = rng.random(value.shape) < [0.03, 0.2, 1][seed % 3]
            value[places] = rng.choice(special, places.sum())
    return values


# One refuses such values, and the other's bounds must be in order.
NEED_ORDINARY_VALUES = ("check_numerics", "truncated_normal")
# Which parts of these an infinity turns to NaN depends on the order of their sums.
NEED_ORDINARY_VALUES += ("fft", "ifft", "rfft", "irfft", "hfft", "cholesky_gradient")


@pytest.mark.sample(family=["broadcasts", "sorting"], dtype=[F32, I32])
@pytest.mark.sample(family=["reductions", "products"], dtype=[F32])
@pytest.mark.sample(family=["sorting"], dtype=[C64])
@pytest.mark.parametrize("dtype", [F32, I32, F16, C64], ids=NAMES.get)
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
            rounding = case.rounding_in(dtype)
            assert_same(compiled, done, rounding, **options)
            if not case.is_rearranged or dtype is I32:
                assert_same(done, reference(case, dtype, own), rounding, **options)


def floats_among(case, items):
    return [item for item, x in zip(items, case.operands, strict=True) if x.is_generic]


def objective(output):
    """A scalar that is not linear in `output`, so that a linear op has a second order too."""
    return gorg.real(gorg.sum(output * (output + 1)))


def inner(gradient, direction):
    """The slope that a gradient gives in a direction."""
    return np.vdot(gradient, direction).real


@each_of([(case, dtype) for case, dtype in DIFFERENTIABLE if case.step])
def test_gradients_match_finite_differences_to_second_order(case, dtype):
    rng = np.random.default_rng(0)
    inputs, values = case.inputs(dtype), case.values(dtype, **SMALL)
    feed, wrt = dict(zip(inputs, values, strict=True)), floats_among(case, inputs)

    def random_like(node):
        """A new input, which the feed gives random values."""
        new = gorg.input("weights", node.type)
        feed[new] = normal(rng, np.shape(gorg.evaluate(node, feed)), node.dtype)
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
            direction = normal(rng, feed[x].shape, dtype)
            ahead, behind = (
                gorg.evaluate(y, {**feed, x: feed[x] + step * direction})
                for step in (case.step, -case.step)
            )
            slope = (ahead - behind) / (2 * case.step)
            for method, arrays in found.items():
                assert type_of(np.asarray(arrays[position])) == type_of(feed[x])
                derivative = inner(arrays[position], direction)
                assert derivative == pytest.approx(slope, rel=1e-6, abs=1e-6), (method, order, x)
        y = gorg.real(sum(gorg.sum(grad * random_like(grad)) for grad in grads))


@each_of(DIFFERENTIABLE)
def test_forward_mode_is_the_transpose_of_reverse_mode(case, dtype):
    rng, values = np.random.default_rng(0), case.values(dtype, **SMALL)
    primals = floats_among(case, values)

    def f(*floats):
        given = iter(floats)
        pairs = zip(case.operands, values, strict=True)
        return case.function(*(next(given) if x.is_generic else gorg.constant(v) for x, v in pairs))

    tangents = [normal(rng, x.shape, dtype) for x in primals]
    value, pushed = gorg.jvp(f, primals, tangents)
    weights = np.asarray(normal(rng, value.shape, value.dtype), value.dtype)
    pulled = gorg.vjp(f, *primals)[1](weights)
    assert type_of(np.asarray(pushed)) == type_of(np.asarray(value))
    expected = sum(map(inner, pulled, tangents))
    used = {x.dtype for x in ancestors([case.function(*case.inputs(dtype))])}
    eps = float(np.finfo(F32 if used & {F32, C64} else F64).eps)
    assert inner(weights, pushed) == pytest.approx(expected, rel=1e3 * eps)


@pytest.mark.sample(dtype=[F64, BOOL, I32])
@each_of(in_widest(CASES) + [(x, usual_dtype(x)) for x in CASES if not x.dtypes & INEXACT])
def test_vmap_is_a_loop_over_any_of_the_operands(case, dtype):
    stacks = [
        np.stack([x.value(dtype, SMALL, seed + 10 * lane) for lane in range(3)])
        for seed, x in enumerate(case.operands)
    ]

    def f(*operands):
        return with_gradients(case, [+x if x.dtype in INEXACT else x for x in operands])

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
    last = nodes if (case, F64) in DIFFERENTIABLE else []
    for _ in range(order if last else 0):
        last = gorg.gradients(sum(map(objective, last)), floats_among(case, inputs))
        nodes = nodes + last
    return nodes


@pytest.mark.sample(dtype=[F64])
@each_of(in_widest(CASES))
def test_unannotated_inputs_give_the_same_values_gradients_and_types(case, dtype):
    annotated, values = case.inputs(dtype), case.values(dtype, **SMALL)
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

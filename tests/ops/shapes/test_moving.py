"""Functions that move or combine elements: NumPy's forms and special values, and their kernels."""

import itertools
import re

import numpy as np
import pytest

import gorg
from gorg.ir import expr
from tests.ir.programs import program_of
from tests.ops.checks import assert_same, run
from tests.ops.test_cases import special_values

ARRAY = np.random.default_rng(0).standard_normal((2, 1, 3))
MODES = ["constant", "edge", "reflect", "symmetric", "wrap"]
PICKS = np.array([[3, -1, 0]])


def moves(xp, x):
    return [
        xp.roll(x, (1, -5), (0, 1)),
        xp.tile(x, (2, 2)),
        xp.repeat(x, 3, 1),
        xp.repeat(x, [2, 0, 1, 1], 0),
        xp.moveaxis(x, 0, 1),
        xp.take(x, PICKS, 1),
        xp.take_along_axis(x, PICKS, 1),
        xp.tril(x, 9),
        xp.triu(x, 2),
        x[np.array([True, False, False, True])],
        *xp.meshgrid(x[0], x[1]),
        *xp.unstack(x)[:1],
        *(xp.pad(x, (2, 3), mode) for mode in MODES),
        xp.pad(x, 1, constant_values=x[0, -1]),
        xp.count_nonzero(x, axis=0),
    ]


def combinations(xp, pairs):
    return [
        xp.cumulative_prod(pairs, axis=-1),
        xp.cumulative_sum(pairs, axis=-1),
        xp.diff(pairs),
        *(getattr(xp, name)(pairs, axis=-1) for name in ["sum", "prod", "max", "min", "argmax"]),
        xp.vecdot(pairs[:, :1], pairs[:, 1:]),
        xp.einsum("ij->i", pairs),
    ]


@pytest.mark.sample(dtype=[gorg.float32])
@pytest.mark.parametrize("dtype", [gorg.float32, gorg.float64, gorg.int64], ids=str)
def test_special_values_are_numpys(dtype, backend):
    special = special_values(dtype, subnormals=backend != "opencl")
    rows = np.stack([np.roll(special, shift) for shift in range(4)])
    pairs = np.array(list(itertools.product(special, special)))
    found = run(lambda x, y: (moves(gorg, x), combinations(gorg, y)), rows, pairs, backend=backend)
    for k, pair in enumerate(zip(found[0], moves(np, rows), strict=True)):
        assert_same(*pair, name=f"move {k}")
    with np.errstate(all="ignore"):
        for k, pair in enumerate(zip(found[1], combinations(np, pairs), strict=True)):
            assert_same(*pair, backend=backend, signed_zeros=k in (0, 2), name=f"combination {k}")


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x: xp.roll(x, 10**12 + 1),
        lambda xp, x: xp.roll(x, (1, 1), (2, -1)),
        lambda xp, x: xp.roll(x, np.array([1, 3]), 2),
        lambda xp, x: xp.roll(x, -1, (0, 1, 2)),
        lambda xp, x: xp.roll(x[0, 0, 0], 1),
        lambda xp, x: xp.tile(x, (2, 1, 0, 2)),
        lambda xp, x: xp.tile(x[0, 0, 0], np.array([3])),
        lambda xp, x: xp.repeat(x, 2),
        lambda xp, x: xp.repeat(x, [2], 1),
        lambda xp, x: xp.repeat(x, [0, 0, 0], -1),
        lambda xp, x: xp.repeat(x, xp.asarray([1, 2]), 0),
        lambda xp, x: xp.moveaxis(x, (0, 1), (-1, 0)),
        lambda xp, x: xp.pad(x, ((1, 2),)),
        lambda xp, x: xp.pad(x, ((1,), (0,), (2,)), "edge"),
        lambda xp, x: xp.pad(x, np.array([[0, 1], [1, 0], [2, 2]]), "wrap"),
        lambda xp, x: xp.pad(x, 1, constant_values=((1, 2), (3, 4), (-0.0, np.inf))),
        lambda xp, x: xp.pad(x[:0], 1),
        lambda xp, x: xp.pad(x > 0, 1, constant_values=True),
        lambda xp, x: xp.take(x, 4),
        lambda xp, x: xp.take_along_axis(x, np.array([5, 0]), None),
        lambda xp, x: xp.diff(x, 0, prepend=1),
        lambda xp, x: xp.diff(x, 5),
        lambda xp, x: xp.diff(x, axis=0, prepend=1, append=x),
        lambda xp, x: xp.diff(x > 0),
        lambda xp, x: xp.tril(x > 0),
        lambda xp, x: xp.stack(xp.meshgrid(x[0, 0], x[:, 0, 0], x)),
        lambda xp, x: xp.stack(xp.meshgrid(x[0, 0], x[:, 0, 0], indexing="ij")),
        lambda xp, x: xp.linspace(0.1, 0.7),
        lambda xp, x: xp.linspace(3, 4, 1),
        lambda xp, x: xp.linspace(3, 4, 0),
        lambda xp, x: xp.linspace(-3, 4, 5, dtype=np.int8),
        lambda xp, x: xp.linspace(x, 1, 4, endpoint=False),
        lambda xp, x: xp.cumulative_prod(x[0, 0] > 0, include_initial=True),
    ],
)
def test_forms_are_numpys(function):
    assert_same(gorg.evaluate(function(gorg, gorg.constant(ARRAY))), function(np, ARRAY))


@pytest.mark.parametrize("mode", MODES[1:])
@pytest.mark.parametrize("backend", ["numpy", "llvm"])
def test_margins_of_any_width_and_their_gradients(mode, backend):
    numbers = np.arange(5.0)
    forms = list(itertools.product([1, 2, 3, 5], [(0, 1), (2, 4), (11, 0), (3, 17)]))

    def padded(x):
        results = [gorg.pad(x[:size], widths, mode) for size, widths in forms]
        return [(y, gorg.gradients(y.sum(), x)) for y in results]

    for (size, widths), (y, grad) in zip(forms, run(padded, numbers, backend=backend), strict=True):
        assert_same(y, np.pad(numbers[:size], widths, mode), name=f"{size}, {widths}")
        assert grad.tolist() == np.bincount(y.astype(int), minlength=5).tolist()


@pytest.mark.parametrize("mode", MODES)
def test_a_symbolic_margin_may_be_wider_than_a_static_axis(mode):
    x, y = gorg.input("x", "i64[3]"), gorg.input("y", "i64[k]")
    function = gorg.compile([x, y], gorg.pad(x, (y.shape[0], 1), mode))
    for k in range(9):
        assert_same(function([4, 5, 6], np.arange(k)), np.pad([4, 5, 6], (k, 1), mode))


def test_a_symbolic_axis_must_be_as_long_as_what_is_copied():
    x = gorg.input("x", "f32[n]")
    with pytest.raises(gorg.TypeCheckError, match=r"the pad at .* needs n >= 3, but n is 2"):
        gorg.compile([x], gorg.pad(x, 2, "reflect"))([1, 2])
    padded = gorg.jit(lambda x: gorg.pad(x, 2, "reflect"))
    for array in map(np.arange, [5, 6, 7, 2]):
        assert_same(padded(array), np.pad(array, 2, "reflect"))
    assert padded.compile_count == 3


VIEWS = {
    "roll": lambda x: gorg.roll(x, (3, -1), (0, 1)),
    "roll-flat": lambda x: gorg.roll(x, 3),
    "tile": lambda x: gorg.tile(x[1:], (2, 3)),
    "repeat": lambda x: gorg.repeat(gorg.repeat(x, 2, 0), 16, 1),
    **{mode: lambda x, mode=mode: gorg.pad(x, 2, mode) for mode in MODES},
}


@pytest.mark.parametrize("type", ["f32[m, n]", "f32[50, 60]"])
@pytest.mark.parametrize("name", VIEWS)
def test_a_view_is_one_kernel_of_plain_loads_and_its_gradient_has_no_scatter(name, type):
    x = gorg.input("x", type)
    y = gorg.tanh(VIEWS[name](x))
    program = program_of([x], [y])
    assert len(program.launches) == 1
    (nest,) = program.kernels[0].nests
    assert {expr.stride(load, nest.axes[-1]) for load in nest.loads} <= {-1, 0, 1}
    kinds = {kernel.kind for kernel in program_of([x], [gorg.gradients(y.sum(), x)]).kernels}
    assert kinds <= {"map", "reduce", "row"}


def test_copies_are_right_inside_reductions(compiled_backend):
    def f(xp, x, w):
        wide = xp.tile(x, 2) * xp.tile(w, 2)
        return wide.sum(-1), wide.sum(0), wide - wide.max(-1, keepdims=True), xp.repeat(x, 9).max()

    x, w = gorg.input("x", "i64[m, n]"), gorg.input("w", "i64[n]")
    function = gorg.compile([x, w], f(gorg, x, w), backend=compiled_backend)
    for m, n in (1, 1), (3, 37), (2, 9000):
        arrays = [np.random.default_rng(n).integers(-99, 99, shape) for shape in [(m, n), n]]
        for pair in zip(function(*arrays), f(np, *arrays), strict=True):
            assert_same(*pair)


def products_of_the_rest(x):
    return np.array([np.prod(np.delete(x, k)) for k in range(len(x))])


def test_gradients_of_products_are_exact_beside_zeros(backend):
    x = gorg.input("x", "f64[n]")
    grads = [gorg.gradients(y, x) for y in (gorg.prod(x), gorg.cumulative_prod(x).sum())]
    function = gorg.compile([x], [*grads, gorg.gradients(grads[0].sum(), x)], backend=backend)
    for array in map(np.array, itertools.product([0.0, 2.0, -3.0], repeat=4)):
        whole, running, second = function(array)
        assert whole.tolist() == products_of_the_rest(array).tolist()
        parts = [np.pad(products_of_the_rest(array[:k]), (0, 4 - k)) for k in range(1, 5)]
        assert running.tolist() == sum(parts).tolist()
        assert second.tolist() == [
            products_of_the_rest(np.delete(array, k)).sum() for k in range(4)
        ]
    # What follows a zero may overflow when it is multiplied alone.
    assert function([2, 0, 0, 1e200, 1e200])[1].tolist() == [1, 2, 0, 0, 0]
    assert function([1e200, 0, 1e200, 0, 1e200, 0, 1e200, 0])[0].tolist() == [0] * 8


def test_gradients_of_products_take_linear_time():
    """A quadratic one would take 10**12 steps."""
    x, ones = gorg.input("x", "f64[n]"), np.ones(10**6)
    grads = [gorg.gradients(y, x) for y in (gorg.prod(x), gorg.cumulative_prod(x).sum())]
    whole, running = gorg.compile([x], grads)(ones)
    assert_same(whole, ones)
    assert_same(running, np.arange(10.0**6, 0, -1))


def test_one_hot_takes_its_dtype_from_use_and_checks_its_labels(backend):
    labels, x = gorg.input("labels", "i32[n]"), np.arange(3, dtype=np.float32)[:, None]
    function = gorg.compile([labels], gorg.one_hot(labels, 3, axis=0) * x, backend=backend)
    assert_same(function([2, 1]), np.array([[0, 0], [0, 1], [2, 0]], np.float32))
    for bad in -1, 3:
        with pytest.raises(gorg.BoundsError, match=re.escape(str(bad))):
            function([0, bad])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: gorg.roll(x, x[0, 0]), r"roll: a shift is an int or a size.*% n\]"),
        (lambda x: gorg.roll(x, (1, 2, 3), (0, 1)), "3 shifts for 2 axes"),
        (lambda x: gorg.tile(x, -1), "cannot be negative"),
        (lambda x: gorg.tile(x, 1.5), "an int or a size"),
        (lambda x: gorg.tile(x, gorg.input("k", "i64[]")), "tile: .* an int or a size"),
        (lambda x: gorg.repeat(x, x.max(0), 1), "one integer or a vector"),
        (lambda x: gorg.repeat(x, [1, 2], 1), "there are 2 counts"),
        (lambda x: gorg.repeat(x, [1, -2, 1], 1), "cannot be negative"),
        (lambda x: gorg.repeat(x, 1.5), "one integer or a vector of them"),
        (lambda x: gorg.pad(x, -1), "cannot be negative"),
        (lambda x: gorg.pad(x, (1, 2, 3)), "a pair for each of 2 axes"),
        (lambda x: gorg.pad(x, 1, "mean"), "the mode is one of"),
        (lambda x: gorg.pad(x, 1, "edge", constant_values=2), "no use in mode 'edge'"),
        (lambda x: gorg.pad(x, 1, constant_values=x), "each constant is a scalar"),
        (lambda x: gorg.pad(x[:, :0], 1, "wrap"), "nothing to copy"),
        (lambda x: gorg.moveaxis(x, (0, 1), 0), "differ in length"),
        (lambda x: gorg.unstack(x), "the size n is not known"),
        (lambda x: gorg.broadcast_arrays(x, x[:, :2]), "broadcast_arrays: .*do not broadcast"),
        (lambda x: gorg.take(x, [0.5]), "indices are integers"),
        (lambda x: gorg.take_along_axis(x, [0]), "as many axes"),
        (lambda x: gorg.tril(x[0]), "has no axis -2"),
        (lambda x: gorg.triu(x, 0.5), "is an int"),
        (lambda x: gorg.diff(x, -1), "cannot be negative"),
        (lambda x: gorg.cumulative_prod(x), "give the axis"),
        (lambda x: gorg.linspace(0, 1, 2.5), "an int or a size"),
        (lambda x: gorg.meshgrid(x, indexing="yx"), "'xy' or 'ij'"),
        (lambda x: gorg.one_hot(x, 3), "labels are integers"),
        (lambda x: gorg.from_dlpack([1]), "use gorg.asarray"),
        (lambda x: gorg.iinfo(x), "f32 is not an integer"),
        (lambda x: gorg.isdtype(x.dtype, "float"), "a kind is a dtype or one of"),
    ],
)
def test_an_error_names_its_cause(function, message):
    with pytest.raises(gorg.GorgError, match=message):
        function(gorg.input("x", "f32[n, 3]"))

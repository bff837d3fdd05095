"""Ops that users write."""

import attrs
import numpy as np
import pytest
import scipy.special

import gorg
from tests.ops.checks import assert_same


@attrs.frozen
class HostCube(gorg.Op):
    def type(self):
        return gorg.types.parse("forall a: Float. a[..s] -> a[..s]")

    def do(self, x):
        return x**3

    def sym_diff(self, inputs, output, grad):
        return [3 * inputs[0] ** 2 * grad]


@attrs.frozen
class Cube(HostCube):
    def expand(self, x):
        return x * x * x


@attrs.frozen
class HostSummary(gorg.Op):
    """The squares, their sum along the last axis, and where the greatest is."""

    def type(self):
        return gorg.types.parse("forall a: Float. a[..s, n] -> (a[..s, n], a[..s], i64[..s])")

    def do(self, x):
        return x * x, np.sum(x * x, -1), np.argmax(x, -1)

    def sym_diff(self, inputs, output, grad):
        return [2 * inputs[0] * (grad[0] + grad[1][..., None])]


@attrs.frozen
class Summary(HostSummary):
    def expand(self, x):
        return x * x, gorg.sum(x * x, -1), gorg.argmax(x, -1)


@attrs.frozen
class Times(gorg.Op):
    factor: float

    def type(self):
        return gorg.types.parse("f64[n] -> f64[n]")

    def do(self, x):
        return x * self.factor


X = np.array([[1.0, -2.0, 3.0], [0.5, 0.25, 0.0]])


@pytest.mark.parametrize("op", [Cube(), HostCube()], ids=str)
def test_an_op_runs_between_others_and_has_gradients_of_any_order(op, backend):
    x = gorg.input("x", "f32[n]")
    y = op(x + 1) * 2
    first = gorg.gradients(y.sum(), x)
    function = gorg.compile([x], [y, first, gorg.gradients(first.sum(), x)], backend=backend)
    for size in (0, 1, 17):
        shifted = np.arange(size, dtype=np.float32) + 1
        expected = [2 * shifted**3, 6 * shifted**2, 12 * shifted]
        assert_same(function(shifted - 1), expected, "maths")


def test_an_expansion_fuses_and_do_is_not_called(compiled_backend):
    @attrs.frozen
    class OnlyExpanded(Cube):
        def do(self, x):
            raise AssertionError("called on the host")

    x = gorg.input("x", "f32[n]")
    function = gorg.compile([x], OnlyExpanded()(x + 1) * 2, backend=compiled_backend)
    assert len(function.kernels) == 1
    assert function([1, 2]).tolist() == [16, 54]


@pytest.mark.parametrize("op", [Summary(), HostSummary()], ids=str)
def test_a_tuple_of_results(op, backend):
    x = gorg.input("x", "f64[n, 3]")
    squares, totals, best = op(x)
    assert [str(node.type) for node in (squares, totals, best)] == ["f64[n, 3]", "f64[n]", "i64[n]"]
    grads = [gorg.gradients(y, x) for y in (totals.sum(), squares.sum() + 2 * totals.sum())]
    results = gorg.compile([x], [squares, totals, best, *grads], backend=backend)(X)
    for result, expected in zip(results, [X**2, [14, 0.3125], [2, 0], 2 * X, 6 * X], strict=True):
        assert_same(result, expected)


@pytest.mark.parametrize(
    ("function", "expected"),
    [(lambda x: HostCube()(x), 3 * X**2), (lambda x: HostSummary()(x)[1], 2 * X)],
)
def test_do_diff_follows_from_sym_diff(function, expected):
    x = gorg.input("x")
    tape = gorg.Tape({x: X})
    tape.backward(function(x).sum())
    assert_same(tape.grad(x), expected)


def test_do_diff_adds_to_the_gradient_that_is_there():
    x, output = gorg.Dual(np.array([2.0]), np.array([100.0])), gorg.Dual(np.array([8.0]))
    output.grad = [0.5]
    Cube().do_diff([x], output)
    assert (x.grad.tolist(), output.grad.tolist()) == ([106], [0.5])


def test_by_indices_and_its_gradient_each_accumulate_in_do_diff():
    indices = gorg.Dual(np.array([0, -3, 2]))
    whole, part = (gorg.Dual(np.zeros(3), np.array([1.0, 2.0, 4.0])) for _ in range(2))
    gorg.by_indices(whole.value, indices.value).op.do_diff([whole, indices], part)
    assert (whole.grad.tolist(), part.grad.tolist()) == ([4, 2, 8], [1, 2, 4])
    gorg.ops.ByIndicesDiff(-1, 1).do_diff([gorg.Dual(whole.value), indices, part], whole)
    assert (whole.grad.tolist(), part.grad.tolist()) == ([4, 2, 8], [5, 6, 12])


def test_arity_and_shapes_come_from_the_type():
    assert (Cube().arity, list(Cube().diff_wrt())) == (1, [True])
    assert Cube().infer_shape((2, 3)) == (2, 3)
    assert Summary().infer_shape((2, 3)) == ((2, 3), (2,), (2,))


def test_parameters_that_differ_in_bits_make_different_ops(backend):
    x = gorg.input("x", "f64[n]")
    function = gorg.compile([x], [1 / Times(0.0)(x), 1 / Times(-0.0)(x)], backend=backend)
    assert_same(function([1.0]), [[np.inf], [-np.inf]])


def test_a_result_that_breaks_the_type_is_refused(backend):
    @attrs.frozen
    class Shorter(Times):
        def do(self, x):
            return x[1:]

    x = gorg.input("x", "f64[n]")
    with pytest.raises(gorg.TypeCheckError, match=r"Shorter.do returned f64\[1\]"):
        gorg.compile([x], Shorter(1.0)(x), backend=backend)([1.0, 2.0])


def test_an_op_without_a_derivative_says_so():
    x = gorg.input("x", "f64[n]")
    with pytest.raises(gorg.GorgError, match="Times has no derivative"):
        gorg.gradients(Times(2.0)(x).sum(), x)


@attrs.frozen
class Bessel(gorg.Op):
    order: int

    def type(self):
        return gorg.types.parse("f64[..s] -> f64[..s]")

    def do(self, x):
        return scipy.special.jv(self.order, x)

    def sym_diff(self, inputs, output, grad):
        return [grad * (Bessel(self.order - 1)(*inputs) - Bessel(self.order + 1)(*inputs)) / 2]


@attrs.frozen
class Host(gorg.Op):
    function: object

    def type(self):
        return gorg.types.parse("f64[n] -> f64[n]")

    def do(self, x):
        return self.function(x)


def test_a_scipy_function_on_the_host_under_every_transform(backend):
    def f(x):
        steps = gorg.scan(lambda _, element: (None, Bessel(0)(element)), None, x)[1]
        second = gorg.hessian(lambda x: Bessel(0)(x).sum())(x).diagonal()
        return gorg.vmap(Bessel(0))(x), steps, gorg.jvp(Bessel(0), (x,), (x,))[1], second

    x = X[0]
    value, slope, bend = (scipy.special.jvp(0, x, order) for order in range(3))
    np.testing.assert_allclose(gorg.jit(f, backend=backend)(x), [value, value, x * slope, bend])


@pytest.mark.opencl_sample
@pytest.mark.parametrize("in_a_loop", [False, True])
def test_an_exception_passes_on_and_changes_nothing(backend, in_a_loop):
    def positive(x):
        if x[0] < 0:
            raise ZeroDivisionError("negative")
        return x

    x, calls = gorg.input("x", "f64[n]"), gorg.variable(0)
    step = Host(positive)
    y = gorg.scan(lambda c, _: (step(c), None), x, length=2)[0] if in_a_loop else step(x)
    function = gorg.compile([x], y, updates={calls: calls + 1}, backend=backend)
    with pytest.raises(ZeroDivisionError, match="negative") as caught:
        function([-1.0])
    (note,) = caught.value.__notes__
    assert note.startswith("raised by Host.do, which was applied at test_custom.py:")
    assert (caught.traceback[-1].name, calls.value) == ("positive", 0)
    assert (function([2.0]).tolist(), calls.value) == ([2], 1)


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (np.float32, r"Host.do returned f32\[3\], but its type says f64\[3\]"),
        (lambda x: None, "Host.do.* not NoneType"),
        (lambda x: (x, 1.0), "Host.do.* is ragged"),
        (gorg.exp, "Host.do.* must be an array, not the node"),
        (np.ma.log, "Host.do.* has masked elements"),
    ],
)
def test_a_result_of_the_wrong_kind_is_refused(function, problem):
    with pytest.raises(gorg.TypeCheckError, match=problem):
        gorg.jit(Host(function))(X[0])


def test_do_cannot_write_to_its_operand_and_may_keep_it(backend):
    with pytest.raises(ValueError, match="read-only"):
        gorg.jit(Host(np.ndarray.sort), backend=backend)(X[0])
    kept = []
    function = gorg.jit(lambda x: Host(lambda x: kept.append(x) or x)(x + 1) * 2, backend=backend)
    function(X[0]), function(X[1])
    assert_same(kept, X + 1)


@pytest.mark.parametrize(
    ("expansion", "problem"),
    [(lambda x: x[1:], r"gave f64\[2\]"), (lambda x: None, "returned None")],
)
def test_a_wrong_expansion_is_refused(expansion, problem):
    @attrs.frozen
    class Expanded(Host):
        def expand(self, x):
            return self.function(x)

    with pytest.raises(gorg.TypeCheckError, match=f"Expanded.expand {problem}"):
        gorg.jit(Expanded(expansion))(X[0])

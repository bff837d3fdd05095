"""What `compile` accepts, and how an `Executable` is called and inspected."""

import collections

import numpy as np
import pytest

import gorg

pytestmark = pytest.mark.opencl_sample


@pytest.fixture
def x():
    return gorg.input("x", "f32[n]")


@pytest.fixture
def subtract(x, backend):
    y = gorg.input("y", "f32[n]")
    return gorg.compile([x, y], x - y, backend=backend)


def test_arguments_go_by_position_or_by_name(subtract):
    results = [subtract([3], [1]), subtract([3], y=[1]), subtract(y=[1], x=[3])]
    np.testing.assert_array_equal(results, [[2]] * 3)


@pytest.mark.parametrize(
    ("args", "keywords", "message"),
    [
        ([[1]], {}, "'y' is missing"),
        ([[1]] * 3, {}, "3 were given"),
        ([[1], [1]], {"x": [1]}, "'x' is given twice"),
        ([[1], [1]], {"z": [1]}, "'z' is not an input"),
        ([[1], [[1]]], {}, r"(?s)y must have 1 axis, not 2 .*f32\[n\] +given shape \(1, 1\)"),
        ([[1], np.ones(1)], {}, "y must be f32, and not every f64 is one"),
        ([[1], np.ones(1, np.int32)], {}, "y must be f32, and not every i32 is one"),
        ([[1], np.ones(1, np.complex64)], {}, "not every c64 is one"),
        ([[1], ["1"]], {}, "array of numbers"),
        ([[1], None], {}, "not NoneType"),
        ([[1], [[1], [1, 2]]], {}, "ragged"),
        ([[1], [1e300]], {}, "does not fit f32"),
    ],
)
def test_bad_arguments_are_refused(subtract, args, keywords, message):
    with pytest.raises(gorg.TypeCheckError, match=message):
        subtract(*args, **keywords)


def test_an_array_is_cast_if_every_value_of_its_dtype_fits(subtract):
    result = subtract(np.array([200], np.uint8), np.array([-1], np.int16))
    np.testing.assert_array_equal(result, np.float32([201]), strict=True)


def test_inputs_of_one_name_go_by_position(backend):
    a, b = gorg.input("a", "i64[]"), gorg.input("a", "i64[]")
    executable = gorg.compile([a, b], a - b, backend=backend)
    assert executable(3, 1) == 2
    with pytest.raises(gorg.TypeCheckError, match="several inputs are called 'a'"):
        executable(a=3)


def test_results_are_nested_as_the_outputs_are(x, backend):
    Pair = collections.namedtuple("Pair", "total rest")
    outputs = {"pair": Pair(x.sum(), [x, None]), "count": x.shape[0]}
    result = gorg.compile([x], outputs, backend=backend)([5])
    assert result == {"pair": Pair(5, [np.float32([5]), None]), "count": 1}
    assert (type(result["pair"]), type(result["pair"].total)) == (Pair, np.float32)


def test_there_may_be_no_inputs_and_no_outputs(backend):
    assert gorg.compile([], [], backend=backend)() == []


def test_an_unused_input_is_still_checked_and_gives_its_size(x, backend):
    executable = gorg.compile([x], gorg.arange(x.shape[0]), backend=backend)
    np.testing.assert_array_equal(executable([9, 9, 9]), [0, 1, 2])
    with pytest.raises(gorg.TypeCheckError, match="x must have 1 axis, not 0"):
        executable(9)


def test_a_size_is_solved_from_an_expression(backend):
    x = gorg.input("x", "i64[2*h + 1]")
    executable = gorg.compile([x], x[1:].reshape(2, -1), backend=backend)
    np.testing.assert_array_equal(executable([0, 1, 2, 3, 4]), [[1, 2], [3, 4]])
    with pytest.raises(gorg.TypeCheckError, match=r"must have size 2\*h \+ 1, not 4"):
        executable([0, 1, 2, 3])


def test_conditions_show_in_the_type_and_are_checked(x, backend):
    executable = gorg.compile([x], x[:3], backend=backend)
    assert str(executable.type) == "f32[n] -> f32[3] where n >= 3"
    with pytest.raises(gorg.TypeCheckError, match="needs n >= 3, but n is 2 from x"):
        executable([1, 2])


def test_more_sizes_than_are_remembered_stay_right(x, backend):
    total = gorg.compile([x], x.sum(), backend=backend)
    lengths = [*range(300), 5, 299]
    assert [total(np.ones(length, np.float32)) for length in lengths] == lengths


def test_it_tells_what_it_was_made_of(x, backend):
    w, count = gorg.variable(np.float32(2)), gorg.variable(0)
    y = x * w
    executable = gorg.compile([x], {"y": y}, updates={count: count + 1}, backend=backend)
    assert executable.inputs[0] is x
    assert executable.outputs["y"] is y
    assert set(executable.variables) == {w, count}
    assert str(executable.type) in repr(executable)
    assert executable.explain().startswith(str(executable.type))


def test_explain_names_each_kernel_and_what_it_fuses(x, compiled_backend):
    executable = gorg.compile([x], gorg.tanh(x) + 1, backend=compiled_backend)
    (kernel,) = executable.kernels
    assert kernel.name in kernel.source
    assert f"{kernel.name}: tanh, add" in executable.explain()


def test_explain_has_the_users_names_and_the_memory():
    x, odd = gorg.input("x", "f32[n, 100]"), gorg.input("a\nb", "f32[n]")
    first, second = (gorg.variable(np.ones((100, 100), "f"), "w") for _ in range(2))
    text = gorg.compile([x, odd], x @ first @ second + odd[:, None]).explain()
    assert all(name in text for name in ("(x[", " w[", " w#2[", "'a\\nb'["))
    assert text.endswith(
        "memory in all: about 800*n + 80000 bytes\n"
        "  results: 400*n\n  temporaries: 400*n\n  variables: 80000"
    )


def test_reprs_say_what_things_are(x):
    y = gorg.sqrt(2 * x)
    tape, (kernel,) = gorg.Tape({x: [1]}, watch=True), gorg.compile([x], y).kernels
    tape.backward(y.sum())
    assert repr(gorg.gradients(y.sum(), x)) == "<gradient of multiply: f32[n]>"
    assert repr(tape) == "<tape: 5 values, and gradients, watched>"
    assert repr(kernel) == f"<kernel map_0: {len(kernel.source.splitlines())} lines>"
    assert "<body: (f32[], f32[]) -> (" in repr(gorg.scan(lambda c, x: (c + x, x), 0, x)[0].op)
    jitted = gorg.jit(gorg.tanh, signature="f32[n] -> f32[n]")
    assert repr(jitted) == "<jitted tanh: f32[n] -> f32[n]>"
    optimizer = gorg.optim.SGD(0.5, 0.9, clip_norm=1)
    optimizer.learning_rate = 0.25
    assert repr(optimizer) == "SGD(learning_rate=0.25, momentum=0.9, clip_norm=1)"


def test_compiling_leaves_the_graph_as_general_as_it_was(backend):
    x = gorg.input("x", shape=["n"])
    y = x + 1.5
    gorg.compile([x], y, backend=backend)
    executable = gorg.compile([x], y * np.ones((), np.float64), backend=backend)
    assert str(executable.type) == "f64[n] -> f64[n]"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda x: (x, x), "the inputs are a list"),
        (lambda x: ([x, x], x), "listed twice"),
        (lambda x: ([x + 1], x), "nodes that gorg.input gave"),
        (lambda x: ([gorg.variable(1.0)], x), "nodes that gorg.input gave"),
        (lambda x: ([[x]], x), "nodes that gorg.input gave"),
        (lambda x: ([], x + 1), "'x'.* is needed and is not among the inputs"),
        (lambda x: ([x], gorg.zeros("k")), "do not determine the size k"),
        (lambda x: ([x], "x"), "array of numbers"),
    ],
)
def test_a_graph_that_is_not_closed_is_refused(x, backend, arguments, message):
    with pytest.raises(gorg.TypeCheckError, match=message):
        gorg.compile(*arguments(x), backend=backend)


def test_an_unknown_backend_is_refused(x):
    with pytest.raises(ValueError, match="'llvm', 'opencl' or 'numpy', not 'cuda'"):
        gorg.compile([x], x, backend="cuda")


def test_python_numbers_take_the_shortcut_if_they_fit():
    inputs = [gorg.input(f"x{k}", f"{x}[]") for k, x in enumerate(["i64", "bool", "c128", "i64"])]
    f = gorg.compile(inputs, tuple(inputs))
    f(1, True, 1j, 2), f(1, True, 1j, 2)
    for given in [(-(2**63), False, 2 - 3j, 2**63 - 1), (-1, True, 0j, 2**40)]:
        assert f._last(*given) == given
    assert f._last(True, True, 1j, 2) is NotImplemented
    with pytest.raises(OverflowError):
        f(2**63, True, 1j, 2)

"""Shapes and memory: what a call may assume of its arguments, and what it may touch."""

import attrs
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gorg


def test_sizes_0_and_1_are_ordinary(backend):
    a, b = gorg.input("a", "f32[m, k]"), gorg.input("b", "f32[k, n]")
    executable = gorg.compile([a, b], [a @ b, a.sum(1), gorg.nn.softmax(b)], backend=backend)
    for m, k, n in np.ndindex(3, 3, 3):
        product, total, weights = executable(np.ones((m, k), "f"), np.ones((k, n), "f"))
        assert_array_equal(product, np.full((m, n), k, "f"), strict=True)
        assert_array_equal(total, np.full(m, k, "f"), strict=True)
        assert_array_equal(weights * n, np.ones((k, n), "f"), strict=True)


def test_sizes_0_and_1_are_ordinary_in_types(backend):
    a, b, c = (gorg.input("x", f"f32[{shape}]") for shape in ("2, 0", "0, 1", "1, 5"))
    executable = gorg.compile([a, b, c], [a @ b, gorg.nn.softmax(c)], backend=backend)
    product, weights = executable(*(np.ones(x.shape, "f") for x in (a, b, c)))
    assert_array_equal(product, np.zeros((2, 1), "f"), strict=True)
    assert (weights.shape, weights.sum()) == ((1, 5), pytest.approx(1))


def test_an_empty_part_of_a_concatenation_is_not_read_or_divided_by(backend):
    x, y = gorg.input("x", "i64[n, m]"), gorg.input("y", "i64[k]")
    executable = gorg.compile([x, y], gorg.concat([x.T.reshape(-1), y]), backend=backend)
    for shape in [(0, 3), (3, 0), (0, 0)]:
        assert_array_equal(executable(np.ones(shape, int), [7, 8]), [7, 8])


@pytest.mark.parametrize("reduction", [gorg.max, gorg.argmin])
def test_an_empty_maximum_raises(backend, reduction):
    x = gorg.input("x", "f32[n]")
    with pytest.raises(gorg.TypeCheckError, match="n >= 1"):
        gorg.compile([x], reduction(x), backend=backend)([])


def test_one_name_is_one_size(backend):
    a, b = gorg.input("a", "f32[n]"), gorg.input("b", "f32[n]")
    with pytest.raises(gorg.TypeCheckError, match="n is 1 from a but 5 from b"):
        gorg.compile([a, b], a + b, backend=backend)(np.ones(1, "f"), np.ones(5, "f"))


def test_any_array_of_the_dtype_and_shape_gives_the_same_result(backend, tmp_path):
    x = gorg.input("x", "f64[n, m]")
    held = gorg.variable(np.zeros((5, 19)))
    executable = gorg.compile([x], [x * 2, x @ x.T, x.sum(0), held + 1], backend=backend)
    plain = np.arange(95.0).reshape(5, 19)
    unaligned = np.frombuffer(bytearray(b"\0" + plain.tobytes()), offset=1).reshape(5, 19)
    np.save(tmp_path / "plain.npy", plain)
    arrays = {
        "reversed": plain[::-1, ::-1],
        "Fortran order": np.asfortranarray(plain),
        "strided": plain[::2, 1::3],
        "stride 0": np.broadcast_to(plain[1], (4, 19)),
        "unaligned": unaligned,
        "off a vector's boundary": plain.ravel()[1:91].reshape(5, 18),
        "read-only": np.frombuffer(plain.tobytes()).reshape(5, 19),
        "memory-mapped": np.load(tmp_path / "plain.npy", mmap_mode="r"),
        "byte-swapped": plain.astype(plain.dtype.newbyteorder()),
    }
    for name, array in arrays.items():
        held.value = value = array if array.shape == plain.shape else plain
        expected = [array * 2, array @ array.T, array.sum(0), value + 1]
        for result, wanted in zip(executable(array), expected, strict=True):
            assert_array_equal(result, wanted, err_msg=name)

    # Small constants are folded and large ones are not, so there are both.
    large = np.arange(600.0).reshape(20, 30)
    arrays = [*arrays.values(), large.T, large[::-1], np.broadcast_to(large[1], (20, 30))]
    leaves = [make(array) for make in (gorg.constant, gorg.variable) for array in arrays]
    results = gorg.compile([], [leaf * 2 for leaf in leaves], backend=backend)()
    for result, array in zip(results, arrays * 2, strict=True):
        assert_array_equal(result, array * 2)


def test_a_bool_is_true_whatever_its_byte(backend):
    x = gorg.input("x", "bool[n]")
    executable = gorg.compile([x], [x.sum(), ~x], backend=backend)
    total, inverse = executable(np.uint8([0, 1, 2, 255]).view(bool))
    assert (total, inverse.tolist()) == (3, [True, False, False, False])


@pytest.mark.opencl_sample
def test_inputs_are_never_written_and_results_are_the_callers(backend):
    x, state = gorg.input("x", "f32[3]"), gorg.variable(np.zeros(3, "f"))
    outputs = [x, x + state, state, gorg.constant(np.float32([1, 2, 4]))]
    step = gorg.compile([x], outputs, updates={state: x}, backend=backend)
    given = np.float32([1, 2, 3])
    first, second = step(given), step(given)
    for result in second:
        result[...] = -1
    assert_array_equal(first, [[1, 2, 3], [1, 2, 3], [0, 0, 0], [1, 2, 4]])
    assert_array_equal(step(given), [[1, 2, 3], [2, 4, 6], [1, 2, 3], [1, 2, 4]])
    given[...] = 0
    assert_array_equal(state.value, [1, 2, 3])


def test_what_can_be_done_in_place_is_not_done_to_an_input(backend):
    x, k = gorg.input("x", "f64[n]"), gorg.input("k", "i64[]")
    carried = gorg.scan(lambda y, i: (y.at[i].add(1), None), x, gorg.arange(2))[0]
    outputs = [x.at[k].set(7), gorg.dynamic_update_slice(x, np.ones(2), [k]), carried]
    given = np.zeros(4)
    results = gorg.compile([x, k], outputs, backend=backend)(given, 2)
    assert_array_equal([*results, given], [[0, 0, 7, 0], [0, 0, 1, 1], [1, 1, 0, 0], [0] * 4])


SIMULTANEOUS = {
    "swap": lambda a, b: (b, a),
    "reverse": lambda a, b: (a[::-1], b[:, ::-1]),
    "transpose": lambda a, b: (a + a.T, b.T),
    "rotate": lambda a, b: (a - b, a + b),
    "one in place": lambda a, b: (a + b, a + b[::-1]),
    "products": lambda a, b: (a @ b, b + a @ a),
    "own row": lambda a, b: (a - a[0], b - b.max(-1, keepdims=True)),
    "own total": lambda a, b: (a - a.sum(), b - a.sum(0)),
    "gather": lambda a, b: (a[np.arange(37) * 5 % 37], b),
}


@pytest.mark.parametrize("name", SIMULTANEOUS)
def test_updates_are_simultaneous(backend, name):
    values = np.random.default_rng(0).integers(-3, 4, (2, 37, 37)).astype(np.float64)
    a, b = map(gorg.variable, values)
    updates = dict(zip((a, b), SIMULTANEOUS[name](a, b), strict=True))
    step = gorg.compile([], a - b, updates=updates, backend=backend)
    for _ in range(2):
        assert_array_equal(step(), values[0] - values[1])
        values = SIMULTANEOUS[name](*values)
        assert_array_equal([a.value, b.value], values)


def test_a_bad_label_changes_no_variable(backend):
    x, labels = gorg.input("x", "f32[n, 4]"), gorg.input("labels", "i64[n]")
    w, optimizer = gorg.variable(np.ones((4, 10), "f")), gorg.optim.Adam()
    loss = gorg.nn.cross_entropy(x @ w, labels)
    step = gorg.compile([x, labels], loss, updates=optimizer.minimize(loss), backend=backend)
    step(np.eye(4, dtype="f"), [0, 1, 2, 9])
    before = [variable.value for variable in step.variables]
    for label in (10, -1, 2**40):
        with pytest.raises(gorg.BoundsError, match=f"label {label} is out of bounds for 10"):
            step(np.eye(4, dtype="f"), [0, 1, label, 9])
    for variable, value in zip(step.variables, before, strict=True):
        assert_array_equal(variable.value, value)
    step(np.eye(4, dtype="f"), [0, 1, 2, 9])
    assert optimizer.step_count == 2


@pytest.mark.opencl_sample
def test_a_bad_index_touches_no_memory(backend):
    x, indices = gorg.input("x", "f32[n, 3]"), gorg.input("indices", "i64[k]")
    total = gorg.square(x[indices]).sum()
    executable = gorg.compile([x, indices], [total, gorg.gradients(total, x)], backend=backend)
    for rows, index in [(4, 4), (4, -5), (4, 2**32), (4, 2**63 - 1), (4, -(2**63)), (0, 0)]:
        with pytest.raises(gorg.BoundsError, match=f"out of bounds for an axis of size {rows}"):
            executable(np.ones((rows, 3), "f"), [0, index])


def test_an_unsigned_index_does_not_wrap_to_a_negative_one(backend):
    x, index = gorg.input("x", "f32[n]"), gorg.input("index", "u64[]")
    with pytest.raises(gorg.BoundsError):
        gorg.compile([x, index], x[index], backend=backend)([1, 2], 2**64 - 1)


def test_a_bad_index_that_is_a_variables_new_value_leaves_the_old(backend):
    x, position = gorg.input("x", "f32[n]"), gorg.variable(0)
    step = gorg.compile([x], x[position + 1], updates={position: position + 1}, backend=backend)
    assert step([5, 6]) == 6
    with pytest.raises(gorg.BoundsError):
        step([5, 6])
    assert position.value == 1


@attrs.frozen
class Positive(gorg.Op):
    def type(self):
        return gorg.types.parse("a[] -> a[]")

    def do(self, x):
        if x <= 0:
            raise ArithmeticError("not positive")
        return x


def test_an_op_that_raises_changes_no_variable(backend):
    x, count = gorg.input("x", "f32[]"), gorg.variable(0)
    step = gorg.compile(
        [x], [count + 1, Positive()(x)], updates={count: count + 1}, backend=backend
    )
    with pytest.raises(ArithmeticError, match="not positive"):
        step(-1)
    assert (count.value, step(2), count.value) == (0, [1, 2], 1)


def test_index_arithmetic_is_64_bit(compiled_backend):
    x = gorg.input("x", "bool[n, 0]")
    far = gorg.arange(x.shape[0] * 3).reshape(-1, 3)[-2:, 1]
    executable = gorg.compile([x], far, backend=compiled_backend)
    assert executable(np.empty((2**40, 0), bool)).tolist() == [3 * 2**40 - 5, 3 * 2**40 - 2]


def test_an_index_that_is_data_is_64_bit(backend):
    x, index = gorg.input("x", "bool[n, 0]"), gorg.input("index", "i64[]")
    rows = gorg.broadcast_to(gorg.constant([5, 6, 7]), (x.shape[0], 3))
    executable = gorg.compile([x, index], rows[index], backend=backend)
    long = np.empty((2**40, 0), bool)
    assert [executable(long, k).tolist() for k in (2**40 - 1, -(2**40))] == [[5, 6, 7]] * 2
    with pytest.raises(gorg.BoundsError, match=f"index {2**40} is out of bounds"):
        executable(long, 2**40)


# Beyond any address space; then so large that 64 bits wrap the bytes, and the elements, to 0.
@pytest.mark.parametrize("length", [2**28, 2**31, 2**32])
@pytest.mark.parametrize("is_output", [True, False])
def test_a_size_that_cannot_be_allocated_raises(backend, length, is_output):
    x, count = gorg.input("x", "f32[n, 0]"), gorg.variable(0)
    huge = x @ x.T + count.astype(gorg.float32)
    output = huge if is_output else (huge @ huge)[:1, :1]
    step = gorg.compile([x], output, updates={count: count + 1}, backend=backend)
    with pytest.raises(MemoryError, match="cannot allocate") as raised:
        step(np.empty((length, 0), "f"))
    assert isinstance(raised.value, gorg.GorgError)
    assert count.value == 0
    assert not step(np.empty((1, 0), "f")).any()


def test_windows_have_pytorchs_sizes_for_unequal_settings(backend):
    x, w = gorg.input("x", "f32[1, 1, h, w]"), np.ones((1, 1, 3, 2), "f")
    settings = {"stride": (2, 3), "padding": (0, 1)}
    outputs = [
        gorg.nn.conv2d(x, w, dilation=(1, 2), **settings),
        gorg.nn.conv_transpose2d(x, w, dilation=(1, 2), output_padding=(1, 2), **settings),
        gorg.nn.max_pool2d(x, (3, 2), dilation=(2, 1), **settings),
        # It rounds up, except that no window starts in the padding.
        gorg.nn.avg_pool2d(x, (3, 2), ceil_mode=True, **settings),
    ]
    executable = gorg.compile([x], outputs, backend=backend)
    for image, expected in [
        ((8, 5), [(3, 2), (18, 15), (2, 2), (4, 2)]),
        ((5, 9), [(2, 3), (12, 27), (1, 4), (2, 4)]),
    ]:
        assert [y.shape[2:] for y in executable(np.ones((1, 1, *image), "f"))] == expected


def test_a_large_result_keeps_its_memory_for_as_long_as_any_view_of_it_lives():
    x = gorg.input("x", "f64[]")
    fill = gorg.compile([x], gorg.full((512, 512), x))
    corner, buffer = fill(1.0)[:2, :2].T, memoryview(fill(2.0))
    address = fill(3.0).ctypes.data
    later = [fill(4.0) for _ in range(6)]
    assert (corner[0, 0], buffer[0, 0]) == (1, 2)
    assert address in [result.ctypes.data for result in later]
    assert all(result.flags.writeable for result in later)


def test_an_index_that_a_reduction_gives_differs_between_lanes(backend):
    x, table = gorg.input("x", "f32[n, 25]"), np.arange(100.0)
    best = x.argmax(0, keepdims=True)
    outputs = [gorg.take_along_axis(x, best, 0), gorg.take(table, x.argmin(0))]
    value = np.random.default_rng(0).standard_normal((30, 25), "f")
    greatest, places = gorg.compile([x], outputs, backend=backend)(value)
    assert_array_equal(greatest[0], value.max(0))
    assert_array_equal(places, value.argmin(0))

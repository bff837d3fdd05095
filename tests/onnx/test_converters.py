"""What ONNX's node tests leave out: symbolic sizes, gradients, and control flow on data."""

import numpy as np
import onnx
import pytest

import gorg
from tests.onnx.models import agrees, model, normal


def types(module):
    return [str(output.type) for output in module.outputs]


def test_chains_of_shapes_fold_into_sizes():
    text = """(float[b, t, 6] x) => (float[] heads, float[] flat, float[] wide, int64[] places) {
        shape = Shape(x)
        narrow = Cast<to = 6>(shape)
        again = Cast<to = 7>(narrow)
        lead = Slice(again, zero, two)
        width = Gather(shape, two)
        each = Div(width, two)
        target = Concat<axis = 0>(lead, two, each)
        heads = Reshape(x, target)

        rows = ReduceProd(lead)
        matrix = Concat<axis = 0>(rows, minus)
        flat = Reshape(x, matrix)

        loose = Concat<axis = 0>(lead, minus)
        is_kept = Equal(loose, minus)
        stretched = Where(is_kept, one, loose)
        wide = Expand(row, stretched)

        length = Gather(shape, one)
        places = Slice(table, zero, length)
    }"""
    numbers = {"zero": [0], "one": [1], "two": [2], "minus": [-1]}
    proto = model(text, row=normal(5), table=np.arange(9), **numbers)
    module = agrees(proto, [normal(2, 3, 6)], [normal(1, 9, 6)])
    assert types(module) == ["f32[b, t, 2, 3]", "f32[b*t, 6]", "f32[b, t, 5]", "i64[t]"]


def test_a_size_is_data_too():
    text = """(float[n] x) => (float[n] y, bool[1] is_one, int64[n] steps) {
        shape = Shape(x)
        count = Cast<to = 1>(shape)
        y = Div(x, count)
        is_one = Equal(shape, one)
        size = Size(x)
        steps = Range(zero, size, step)
    }"""
    agrees(model(text, one=[1], zero=0, step=2), [normal(1)], [normal(5)])


def test_a_convolutional_net_at_any_size():
    text = """(float[n, 2, h, w] x) => (float[] y) {
        a = Conv<pads = [0, 1, 2, 1], strides = [2, 1], group = 2>(x, kernel, bias)
        b = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(a)
        c = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(b)
        d = Resize<mode = "linear">(c, , scales)
        e = Conv<auto_pad = "SAME_UPPER">(d, last)
        y = HardSwish(e)
    }"""
    weights = {"kernel": normal(4, 1, 3, 3), "bias": normal(4), "last": normal(1, 4, 2, 2)}
    proto = model(text, 19, scales=np.float32([1, 1, 2, 1.5]), **weights)
    module = agrees(proto, [normal(2, 2, 9, 8)], [normal(1, 2, 12, 7)])
    assert module.outputs[0].ndim == 4


@pytest.mark.parametrize("opset", [11, 15, 18, onnx.defs.onnx_opset_version()])
def test_activations_of_an_opset_older_than_their_bodies(opset):
    names = ["Elu", "HardSigmoid", "LeakyRelu", "Selu", "Shrink", "Softsign", "ThresholdedRelu"]
    outputs = ", ".join(f"float[n] {name}_y" for name in ["PRelu", *names])
    nodes = " ".join(f"{name}_y = {name}(x)" for name in names)
    text = f"(float[n] x) => ({outputs}) {{ PRelu_y = PRelu(x, slope) {nodes} }}"
    agrees(model(text, opset, slope=normal(1)), [2 * normal(20)], backend="numpy")


def test_softmax_of_opset_11_takes_the_last_axes_as_one():
    proto = model("(float[n, 2, 3] x) => (float[n, 2, 3] y) { y = Softmax(x) }", 11)
    y = gorg.evaluate(gorg.onnx.load(proto)(normal(4, 2, 3)))
    np.testing.assert_allclose(y.sum((1, 2)), 1, 1e-6)


@pytest.mark.parametrize(
    "body", ["y = LogSoftmax(x)", "e = Exp(x) s = ReduceSum(e, last) y = Log(s)"]
)
def test_exact_logarithms_have_the_right_derivatives_at_ties(body):
    module = gorg.onnx.load(model(f"(double[2, 3] x) => (double[] y) {{ {body} }}", last=[-1]))
    gorg.check_gradients(module, np.array([[1.0, 1.0, 0.0], [0.5, -2.0, 3.0]]))


def test_a_models_own_function_with_attributes():
    text = """(float[n] x) => (float[n] y) { a = local.leak<slope = 0.5>(x) y = local.leak(a) }
    <domain: "local", opset_import: ["": 17]>
    leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    assert gorg.evaluate(gorg.onnx.load(model(text))([-8, 3])).tolist() == [-1, 3]


def test_if_on_data_is_a_branch():
    text = """(float[n] x) => (float[n] y) {
        total = ReduceSum(x)
        c = Greater(total, zero)
        y = If(c) <
            then_branch = yes () => (float[n] u) { u = Mul(x, x) },
            else_branch = no () => (float[n] v) { v = Neg(x) }>
    }"""
    calls = [np.float32([1, 2])], [np.float32([1, -2, 0])]
    module = agrees(model(text, zero=np.float32(0)), *calls)
    slope = gorg.grad(lambda x: module(x).sum())
    assert [slope(x).tolist() for (x,) in calls] == [[2, 4], [-1, -1, -1]]


def test_a_loop_that_data_ends():
    text = """(float x) => (float y) {
        y = Loop(most, yes, x) <body = turn (int64 k, bool c, float v) => (bool more, float w) {
            w = Add(v, v)
            more = Less(w, ten)
        }>
    }"""
    proto = model(text, most=6, yes=True, ten=np.float32(10))
    module = agrees(proto, [np.array(3, np.float32)], [np.array(0.01, np.float32)])
    assert gorg.grad(module)(np.float32(3)) == 4


def test_a_loop_over_a_symbolic_size_stacks_its_results():
    text = """(float[n, 2] x) => (float[2] last, float[n, 2] totals) {
        shape = Shape(x)
        n = Gather(shape, zero)
        last, totals = Loop(n, yes, start) <
            body = turn (int64 k, bool c, float[2] v) => (bool d, float[2] w, float[2] out) {
                d = Identity(c)
                row = Gather(x, k)
                w = Add(v, row)
                out = Identity(w)
            }>
    }"""
    proto = model(text, zero=0, yes=True, start=normal(2))
    assert types(agrees(proto, [normal(3, 2)], [normal(200, 2)])) == ["f32[2]", "f32[n, 2]"]


def test_scan_along_another_axis_and_backwards():
    text = """(float[2, n] x) => (float[2] last, float[2, n] totals) {
        last, totals = Scan(start, x) <num_scan_inputs = 1,
            scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = turn (float[2] v, float[2] row) => (float[2] w, float[2] out) {
                w = Add(v, row)
                out = Identity(w)
            }>
    }"""
    x = normal(2, 5)
    last, totals = gorg.jit(gorg.onnx.load(model(text, start=np.zeros(2, np.float32))))(x)
    np.testing.assert_allclose(totals, x[:, ::-1].cumsum(1)[:, ::-1], 1e-5)
    np.testing.assert_array_equal(last, totals[:, 0])


def test_each_sequence_of_an_lstm_stops_at_its_own_length():
    text = """(float[t, n, 3] x, int32[n] lengths) => (float[] y, float[] h) {
        y, h = LSTM<hidden_size = 2, direction = "bidirectional">(x, w, r, b, lengths)
    }"""
    module = gorg.onnx.load(model(text, w=normal(2, 8, 3), r=normal(2, 8, 2), b=normal(2, 16)))
    run, x = gorg.compile(module.inputs, module.outputs), normal(5, 2, 3)
    (y, h), (short, last) = run(x, [5, 3]), run(x[:3, 1:], [3])
    np.testing.assert_allclose(y[:3, :, 1:], short, 1e-5)
    np.testing.assert_allclose(h[:, 1:], last, 1e-5)
    assert not y[3:, :, 1].any()


def test_dropout_in_training_mode_draws_at_each_call():
    text = "(float[n] x) => (float[n] y, bool[n] mask) { y, mask = Dropout(x, ratio, yes) }"
    module = gorg.onnx.load(model(text, ratio=np.float32(0.75), yes=True))
    run = gorg.compile(module.inputs, module.outputs)
    (y, mask), (other, _) = run([1] * 1000), run([1] * 1000)
    np.testing.assert_array_equal(y, 4 * mask)
    assert 150 < mask.sum() < 350 and np.any(y != other)


@pytest.mark.parametrize(
    ("operands", "setting", "old", "new"),
    [
        ("x, , s", np.float32([0.6]), 10, 6),
        ("x, , s", np.float32([0.8]), 30, 24),
        ("x, , , s", [18], 14, 18),
    ],
)
def test_the_nearest_element_is_not_lost_to_the_rounding_of_a_scale(operands, setting, old, new):
    options = 'nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"'
    text = f"(float[{old}] x) => (float[] y) {{ y = Resize<{options}>({operands}) }}"
    resize = gorg.jit(gorg.onnx.load(model(text, s=setting)))
    found = resize(np.arange(old, dtype=np.float32))
    np.testing.assert_array_equal(found, np.arange(new) * old // new)


def test_same_padding_with_a_stride_over_a_symbolic_size():
    text = """(float[n, 1, h] x) => (float[] y) {
        y = Conv<auto_pad = "SAME_UPPER", strides = [2]>(x, w)
    }"""
    agrees(model(text, w=normal(2, 1, 1)), [normal(1, 1, 4)], [normal(2, 1, 5)])
    with pytest.raises(gorg.FormatError, match=r"auto_pad .* export explicit pads\n.*Conv 'y'"):
        gorg.onnx.load(model(text, w=normal(2, 1, 3)))(gorg.input("x", "f32[n, 1, h]"))

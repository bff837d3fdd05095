"""Converters on NaN, infinities, large means, large integers, and sizes that do not fit."""

import math

import numpy as np
import onnx
import pytest
from numpy import inf, nan

import gorg
from tests.nn.widths import doubles, frozen
from tests.onnx.models import model, normal


def run(op, *operands, backend="numpy", opset=21, outputs=1, **attributes):
    inputs = ["" if x is None else f"x{k}" for k, x in enumerate(operands)]
    node = onnx.helper.make_node(op, inputs, [f"y{k}" for k in range(outputs)], **attributes)
    given = [x for x in operands if x is not None]
    found = gorg.onnx.backend.run_node(node, given, opset_version=opset, backend=backend)
    return found if outputs > 1 else found[0]


def compiled(text, opset=17, **weights):
    module = gorg.onnx.load(model(text, opset, **weights))
    return gorg.compile(module.inputs, module.outputs)


def standardised(x, axes, epsilon=0.0):
    centred = x - x.mean(axes, np.float64, keepdims=True)
    return centred / np.sqrt(np.mean(centred**2, axes, keepdims=True) + epsilon)


@pytest.mark.parametrize("count", [2, 7])
def test_the_least_values_end_with_infinity_and_then_nan(count, backend):
    x = np.float32([[nan, 2, inf, -inf, nan, 2, inf], [nan, nan, nan, nan, nan, inf, nan]]).T
    values, indices = run("TopK", x, [count], axis=0, largest=0, outputs=2, backend=backend)
    np.testing.assert_array_equal(indices, np.argsort(x, 0, kind="stable")[:count])
    np.testing.assert_array_equal(values, np.sort(x, 0)[:count])


def test_norms_keep_their_digits_at_a_large_mean(backend):
    x, scale, bias = 1e4 + normal(2, 4, 3, 3), normal(4, seed=1), normal(4, seed=2)
    found = run("MeanVarianceNormalization", x, backend=backend)
    np.testing.assert_allclose(found, standardised(x, (0, 2, 3)), atol=1e-5)
    found = run("GroupNormalization", x, scale, bias, num_groups=2, backend=backend)
    plain = standardised(x.reshape(2, 2, -1), 2, 1e-5).reshape(x.shape)
    np.testing.assert_allclose(found, plain * scale[:, None, None] + bias[:, None, None], atol=5e-3)


def test_group_norm_of_opset_18_has_a_scale_for_each_group():
    x, scale, bias = normal(2, 4, 3), np.float32([2, 3]), np.float32([0, 1])
    found = run("GroupNormalization", x, scale, bias, num_groups=2, opset=18)
    wanted = standardised(x.reshape(2, 2, -1), 2, 1e-5) * scale[:, None] + bias[:, None]
    np.testing.assert_allclose(found, wanted.reshape(x.shape), atol=1e-5)


def test_mean_variance_norm_of_a_tiny_spread_or_none():
    x = np.float32([[0.1] * 3, [1e-10, 2e-10, 3e-10]])
    found = run("MeanVarianceNormalization", x, axes=[1])
    np.testing.assert_allclose(found, [[0, 0, 0], [-(1.5**0.5), 0, 1.5**0.5]], atol=1e-6)
    found = run("MeanVarianceNormalization", np.float32([1, 3]), axes=[0], epsilon=1.0, opset=29)
    assert found.tolist() == [-0.5, 0.5]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_zero_padding_does_not_read_the_edge(mode, backend):
    image = np.float32([[inf, nan], [-inf, inf]]).reshape(1, 1, 2, 2)
    grid = np.float32([[-9, -9], [0, 9], [9, 0], [inf, 0]]).reshape(1, 1, 4, 2)
    assert run("GridSample", image, grid, mode=mode, backend=backend).tolist() == [[[[0] * 4]]]


@pytest.mark.parametrize(("mode", "value"), [("linear", 1 + 2.0**-40), ("nearest", 2**53 + 1)])
def test_a_grid_does_not_round_the_image_to_its_own_dtype(mode, value):
    image, grid = np.full((1, 1, 2, 2), value), np.zeros((1, 1, 1, 2), np.float32)
    assert run("GridSample", image, grid, mode=mode).item() == value


def test_antialiasing_does_not_multiply_an_infinity_by_a_spare_tap():
    x = np.float32([inf, *range(1, 12)])
    found = run("Resize", x, None, None, [5], mode="linear", antialias=1)
    assert found[0] == inf and np.isfinite(found[1:]).all()


@pytest.mark.parametrize(
    ("base", "exponent", "wanted"),
    [
        (np.float32([-1, 1 + 2**-23]), np.int64(2**24 + 1), [-1, (1 + 2**-23) ** (2**24 + 1)]),
        (np.float32([-1, -2]), np.int32([2**24 + 1, -(2**24) - 1]), [-1, 0]),
        (np.float64([-1, -1, -2]), np.int64([2**53 + 1, 2**60, 2**62 + 1]), [-1, 1, -inf]),
        (np.float32([2, 0]), np.float64([100.1, 1e-50]), [2**100.1, 0]),
        (np.int32([2, 0, -1]), np.int64([2**32, 2**32, 2**32 + 1]), [0, 0, -1]),
        (np.int64([3, -1]), np.uint64([2**63 + 2, 2**64 - 1]), [9, -1]),
        (np.int64([3, 7, 2]), np.float32([39, 0.5, -1]), [3**39, 2, 0]),
    ],
)
def test_a_power_does_not_round_its_operands(base, exponent, wanted, backend):
    kind = {"float32": "float", "float64": "double"}.get(base.dtype.name, base.dtype.name)
    module = gorg.onnx.load(
        model(f"({kind}[n] x) => ({kind}[n] y) {{ y = Pow(x, e) }}", e=exponent)
    )
    wanted = np.array(wanted, base.dtype)
    for found in run("Pow", base, exponent, backend=backend), gorg.evaluate(module(base)):
        np.testing.assert_array_equal(found, wanted, strict=True)


def test_integers_do_not_pass_through_floats(backend):
    x = np.array([[2**62 + 1, 2**62 + 2, 2**62 + 4], [-1, -2, -2], [-3, 1, 2]])
    assert run("ReduceMean", x, [1], keepdims=0, backend=backend).tolist() == [2**62 + 2, -1, 0]
    big = np.array([[2**53 + 1]])
    found = run("Gemm", big, [[1]], big, alpha=2.0, beta=-1.0, backend=backend)
    assert found.item() == big.item()


def test_range_counts_in_f64():
    limit, step = np.float32(0.3), np.float32(0.1)
    assert len(run("Range", np.float32(0), limit, step)) == math.ceil(float(limit) / float(step))


def test_the_bound_that_clip_leaves_out_is_finite():
    found = run("Clip", np.float32([inf, nan, -inf]), np.float32(0))
    np.testing.assert_array_equal(found, [np.finfo(np.float32).max, nan, 0])


def test_the_lengths_of_sequences():
    def last(lengths):
        operands = normal(3, 2, 1), normal(1, 1, 1), normal(1, 1, 1), None, np.int32(lengths)
        return run("RNN", *operands, normal(1, 2, 1), outputs=2)[1].ravel()

    assert (last([3, 0]) == 0).tolist() == [False, True]
    for lengths in [3, 4], [3, -1]:
        with pytest.raises(gorg.BoundsError):
            last(lengths)
        with pytest.raises(gorg.BoundsError):
            run("ReverseSequence", normal(3, 2), lengths)


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Split", [normal(5), [1, 2]], {"outputs": 2}),
        ("Split", [normal(5), [6, -1]], {"outputs": 2}),
        ("Split", [normal(5), [1, 2, 2]], {"outputs": 2}),
        ("Split", [normal(5)], {"outputs": 2, "opset": 13}),
        ("Split", [normal(5)], {"outputs": 4, "num_outputs": 4}),
        ("Tile", [normal(2, 2), [2]], {}),
        ("Flatten", [normal(2, 2)], {"axis": 3}),
        ("Pad", [normal(3), [-2, -2]], {}),
        ("Gemm", [normal(1, 2), normal(2, 3), normal(4, 3)], {}),
        ("Conv", [normal(1, 1, 4), normal(2, 1, 2), normal(1)], {}),
        ("Conv", [normal(1, 1, 4), normal(2, 1, 2)], {"kernel_shape": [3]}),
        ("BatchNormalization", [normal(2, 3), *[normal(1)] * 4], {}),
        ("InstanceNormalization", [normal(2, 3, 2), normal(1), normal(1)], {}),
        ("LayerNormalization", [normal(2, 1), normal(3)], {}),
        ("LayerNormalization", [normal(2, 3), normal(3)], {"axis": 2}),
        ("QuantizeLinear", [normal(2, 1), normal(3)], {}),
        ("GridSample", [normal(2, 1, 3, 3), normal(1, 1, 1, 2)], {}),
        ("GatherElements", [normal(2, 2), [0, 1]], {}),
        ("GatherND", [normal(3, 2), [[0], [1]]], {"batch_dims": 1}),
        ("ScatterElements", [normal(3), [0, 1], normal(1)], {}),
        ("ScatterND", [normal(3, 2), [[0], [1]], normal(1, 2)], {}),
        ("OneHot", [[0], 2, normal(3)], {}),
        ("ReverseSequence", [normal(3, 2), [2]], {}),
    ],
)
def test_sizes_that_onnx_does_not_allow_are_refused(op, operands, attributes):
    with pytest.raises((gorg.FormatError, gorg.TypeCheckError), match=f"ONNX's {op}"):
        run(op, *operands, **attributes)


@pytest.mark.parametrize(
    ("body", "good", "wanted", "bad", "message"),
    [
        ("y, z = Split(x, parts)", 3, [0], 5, r"Split 'y' \(the parts \[1, 2\] must add up to n\)"),
        ("y, z = Split(x)", 4, [0, 1], 5, "Split 'y' .*add up"),
        ("y = Squeeze(x)", 2, [0, 1], 1, "Squeeze 'y' .*no axes.* needs n >= 2, but n is 1"),
        ("a = Squeeze(x) s = Shape(a) y = Cast<to = 1>(s)", 2, [2], 1, "Squeeze 'a'"),
        ("a = Slice(x, one, four) s = Shape(a) y = Cast<to = 1>(s)", 5, [3], 2, "Slice 'a'"),
        ("a = Reshape(x, pairs) s = Size(a) y = Cast<to = 1>(s)", 4, 4, 5, "Reshape 'a'"),
        ("s = local.rank(x) y = Cast<to = 1>(s)", 2, 1, 1, "Squeeze 'v'"),
        (
            """a = Squeeze(x) y = If(yes) <
                then_branch = t () => (float[] u) { s = Shape(a) u = Cast<to = 1>(s) },
                else_branch = e () => (float[] w) { w = Neg(x) }>""",
            2, [2], 1, "Squeeze 'a'",
        ),
    ],
)  # fmt: skip
def test_a_call_checks_what_only_it_can_tell(body, good, wanted, bad, message):
    text = f"""(float[n] x) => (float[] y) {{ {body} }}
    <domain: "local", opset_import: ["": 17]>
    rank (u) => (r) {{ v = Squeeze(u) s = Shape(v) r = Size(s) }}"""
    f = compiled(text, parts=[1, 2], one=[1], four=[4], pairs=[-1, 2], yes=True)
    assert f(np.arange(good, dtype=np.float32))[0].tolist() == wanted
    with pytest.raises(gorg.TypeCheckError, match=message):
        f(normal(bad))


def test_conditions_last_through_vmap_gradients_and_files(tmp_path):
    text = "(float[n] x) => (float[] y) { a, b = Split(x, parts) y = Sin(a) }"
    module, x = gorg.onnx.load(model(text, parts=[1, 2])), gorg.input("x", "f32[m, n]")
    y = gorg.vmap(module)(x)
    gorg.save(gorg.compile([x], y), tmp_path / "f")
    for f in gorg.load(tmp_path / "f"), gorg.compile([x], gorg.gradients((y * y).sum(), x)):
        assert len(f(normal(2, 3))) == 2
        with pytest.raises(gorg.TypeCheckError, match="needs n <= 3"):
            f(normal(2, 4))


def test_an_output_has_only_its_own_conditions():
    text = "(float[n] x) => (float[] y, float[] z) { y = Squeeze(x) z = Neg(x) }"
    module = gorg.onnx.load(model(text))
    assert gorg.compile(module.inputs, module.outputs[1])([2]).tolist() == [-2]


def test_jit_squeezes_whatever_is_1_in_each_call():
    f = gorg.jit(gorg.onnx.load(model("(float[n, 2] x) => (float[] y) { y = Squeeze(x) }")))
    assert [f(normal(n, 2)).shape for n in (3, 4, 1, 0)] == [(3, 2), (4, 2), (2,), (0, 2)]


def test_f32_models_are_not_widened_by_their_integers():
    module = gorg.onnx.load(
        model(
            """(float[n, 4] x, int64[n, 4] i, int32[n, 4] q) => (float[n, 4] y, uint8[n, 4] z)
            <float s = {0.5}, uint8 zero = {3}> {
                a = DequantizeLinear(q, s)
                b = ScatterElements<reduction = "mean">(x, i, a)
                c, m, v = BatchNormalization<training_mode = 1>(b, w, w, w, w)
                y = Pow(c, s)
                z = QuantizeLinear(y, s, zero)
            }""",
            21,
            w=normal(4),
        )
    )
    assert doubles(frozen(module.inputs, module.outputs)) == []


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        ("Add", [np.float32(1), np.float64(1)]),
        ("Max", [np.int32(1), np.int32(1), np.int64(1)]),
        ("Sqrt", [np.uint8(4)]),
    ],
)
def test_an_op_that_would_promote_is_malformed(op, operands):
    with pytest.raises(gorg.FormatError, match="its type T would be both"):
        run(op, *operands)


@pytest.mark.parametrize("dtype", [gorg.float16, gorg.bfloat16, gorg.complex64], ids=str)
def test_16_bit_and_complex_models_are_refused_by_name(dtype):
    with pytest.raises(gorg.FormatError, match=f"the dtype {dtype}"):
        run("Identity", np.ones(2, dtype))

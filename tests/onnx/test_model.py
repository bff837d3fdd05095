"""`gorg.onnx.load`: the module that it gives, and the files that it reads or refuses."""

import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest

import gorg
from tests.onnx.models import agrees, model, normal


def mlp():
    weights = {"w1": normal(8, 4), "forward": normal(8), "w2": normal(8, 3, seed=1)}
    text = """(float[batch, 4] x) => (float[batch, 3] y) {
        z = Gemm<transB = 1>(x, w1, forward)
        h = Relu(z)
        scaled = Mul(h, half)
        y = MatMul(scaled, w2)
    }"""
    return model(text, half=np.float32(0.5), **weights)


def test_weights_are_parameters_with_their_own_names_and_sizes_stay_symbolic():
    module = agrees(mlp(), [normal(1, 4)], [normal(5, 4)])
    assert [(x.name, x) for x in module.parameters()] == module.named_parameters()
    assert list(module.state_dict()) == ["w1", "forward", "w2"]
    assert [str(x.type) for x in module.inputs + module.outputs] == [
        "f32[batch, 4]",
        "f32[batch, 3]",
    ]


def test_fine_tuning_under_a_new_head(tmp_path):
    net = gorg.nn.Sequential(gorg.onnx.load(mlp()), gorg.nn.Linear(3, 2))
    before = net.state_dict()
    x, y = gorg.input("x", "f32[n, 4]"), gorg.input("y", "i64[n]")
    loss = gorg.nn.cross_entropy(net(x), y)
    step = gorg.compile([x, y], loss, updates=gorg.optim.Adam(0.05).minimize(loss))
    data = normal(64, 4)
    losses = [step(data, (data[:, 0] > data[:, 1]).astype(np.int64)) for _ in range(100)]
    assert losses[-1] < losses[0] / 10
    assert all(np.any(value != before[name]) for name, value in net.state_dict().items())

    net.save(tmp_path / "tuned.safetensors")
    again = gorg.nn.Sequential(gorg.onnx.load(mlp()), gorg.nn.Linear(3, 2))
    again.load(tmp_path / "tuned.safetensors")
    np.testing.assert_array_equal(gorg.evaluate(again(data)), gorg.evaluate(net(data)))


def test_it_is_a_module_like_any_other():
    module, x = gorg.onnx.load(mlp()), normal(2, 4)
    y = gorg.evaluate(module(x=x))
    doubled = gorg.nn.functional_call(module, {"w2": 2 * module.state_dict()["w2"]}, x)
    np.testing.assert_allclose(gorg.evaluate(doubled), 2 * y)
    np.testing.assert_allclose(gorg.jit(module)(x), y, 1e-5)
    np.testing.assert_allclose(gorg.vmap(module)(x[:, None])[:, 0], y, 1e-5)
    assert str(module.outputs[0].type) in module.summary("f32[batch, 4]")
    copy = pickle.loads(pickle.dumps(module))
    np.testing.assert_array_equal(gorg.evaluate(copy.outputs[0], {copy.inputs[0]: x}), y)


def test_statistics_and_what_decides_a_shape_are_not_trained():
    text = """(float[n, 2, h] x) => (float[n, 2, k] y) {
        z = BatchNormalization(x, scale, bias, mean, variance)
        scales = Concat<axis = 0>(same, twice)
        y = Resize(z, , scales)
    }"""
    vectors = dict.fromkeys(["scale", "bias", "mean", "variance"], np.float32([1, 2]))
    proto = model(text, same=np.float32([1, 1]), twice=np.float32([2]), **vectors)
    module = agrees(proto, [normal(2, 2, 3)], [normal(1, 2, 5)])
    assert [x.name for x in module.parameters()] == ["scale", "bias"]
    assert [x.name for x in module.buffers()] == ["mean", "variance"]
    assert str(module.outputs[0].type) == "f32[n, 2, 2*h]"


def test_they_are_found_inside_the_models_own_functions():
    text = """(float[n, 2, h] x) => (float[n, 2, k] y) {
        y = local.block(x, scale, bias, mean, variance, scales)
    }
    <domain: "local", opset_import: ["": 17]>
    same (a) => (b) { b = Identity(a) }
    <domain: "local", opset_import: ["": 17, "local": 1]>
    block (a, g, b, m, v, s) => (c) {
        z = BatchNormalization(a, g, b, m, v)
        t = local.same(s)
        c = Resize(z, , t)
    }"""
    vectors = dict.fromkeys(["scale", "bias", "mean", "variance"], np.float32([1, 2]))
    module = agrees(model(text, scales=np.float32([1, 1, 2]), **vectors), [normal(2, 2, 3)])
    assert [x.name for x in module.parameters()] == ["scale", "bias"]
    assert [x.name for x in module.buffers()] == ["mean", "variance"]


@pytest.mark.parametrize(
    "body",
    [
        '"", h = RNN<hidden_size = 2>(x, w, w)  y = Resize(h, , scales)',
        """y = If(c) <
            then_branch = yes () => (float[] u) { k = MatMul(x, w)  u = Neg(k) },
            else_branch = no () => (float[] v) { k = Shape(x)  v = Reshape(x, k) }>""",
    ],
)
def test_a_weight_is_not_frozen_for_a_name_that_a_shape_also_has(body):
    text = f"(float[t, 2, 2] x, bool c) => (float[] y) {{ {body} }}"
    scales = {"scales": np.float32([1, 1, 2])} if "scales" in body else {}
    module = gorg.onnx.load(model(text, w=normal(1, 2, 2), **scales))
    assert [x.name for x in module.parameters()] == ["w"]
    assert module.outputs


def test_any_text_names_a_size():
    proto = model("(float[a, b, c, d, e] x) => (float[] y) { y = Neg(x) }")
    labels = ["past + 1", "past_1", "max", "?", "2d"]
    for dim, label in zip(proto.graph.input[0].type.tensor_type.shape.dim, labels, strict=True):
        dim.dim_param = label
    assert str(gorg.onnx.load(proto).inputs[0].type) == "f32[past_1, past_1_, n_max, _, n_2d]"


@pytest.mark.parametrize(
    ("args", "keywords", "message"),
    [
        ([], {}, r"takes \(x\), but got 0 by position"),
        ([normal(1, 4)], {"z": 1}, "by position, z"),
        ([normal(1, 5)], {}, r"x is f32\[1, 5\], and the model takes f32\[_, 4\]"),
        ([np.ones((1, 4))], {}, r"x is f64\[1, 4\]"),
    ],
)
def test_bad_arguments(args, keywords, message):
    with pytest.raises(gorg.TypeCheckError, match=message):
        gorg.onnx.load(mlp())(*args, **keywords)


def test_external_data(tmp_path):
    path, data = tmp_path / "mlp.onnx", tmp_path / "weights"
    onnx.save(mlp(), path, save_as_external_data=True, location=data.name, size_threshold=0)
    np.testing.assert_equal(gorg.onnx.load(path).state_dict(), gorg.onnx.load(mlp()).state_dict())
    with pytest.raises(gorg.FormatError, match="load the model by its path"):
        gorg.onnx.load(onnx.load(path, load_external_data=False))
    data.write_bytes(data.read_bytes()[:100])
    with pytest.raises(gorg.FormatError, match="damaged"):
        gorg.onnx.load(path)
    data.unlink()
    with pytest.raises(gorg.FormatError, match="weights"):
        gorg.onnx.load(path)


def test_a_file_cut_short_anywhere_is_a_format_error(tmp_path):
    whole, path = mlp().SerializeToString(), tmp_path / "cut.onnx"
    unused_opset = 11
    for length in range(len(whole) - unused_opset):
        path.write_bytes(whole[:length])
        with pytest.raises(gorg.FormatError, match="cut.onnx"):
            gorg.onnx.load(path)


def test_a_changed_byte_gives_a_model_or_an_error_of_gorgs():
    whole, refused = mlp().SerializeToString(), 0
    for place in range(len(whole)):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << place % 8
        try:
            assert gorg.onnx.load(bytes(damaged)).outputs
        except gorg.GorgError:
            refused += 1
    assert refused > 100


def test_what_is_not_a_model(tmp_path):
    with pytest.raises(FileNotFoundError):
        gorg.onnx.load(tmp_path / "absent.onnx")
    with pytest.raises(gorg.TypeCheckError, match="not a int"):
        gorg.onnx.load(3)


@pytest.mark.parametrize(
    ("text", "opset", "message"),
    [
        ("{ y = Neg(z) }", 17, "uses 'z' before anything defines it"),
        ("{ y = Neg(x) }", 999, "has opset 999"),
        ("{ y = Clip(x) }", 6, "Clip of opset 6"),
        ("{ y = Neg(x, x) }", 17, "Neg 'y' is malformed"),
        ("{ y = Neg<odd = 1>(x) }", 17, "lacks the attribute odd"),
        ("{ s = Cast<to = 7>(x) y = Reshape(x, s) }", 17, "'shape' decides a shape"),
        ('{ y = local.f(x) } <domain: "local"> f (a) => (b) { b = local.f(a) }', 17, "itself"),
    ],
)
def test_refusals(text, opset, message):
    with pytest.raises(gorg.FormatError, match=message):
        gorg.onnx.load(model(f"(float[1] x) => (float[1] y) {text}", opset))(gorg.input("x"))


def test_one_error_lists_all_that_is_unsupported():
    text = """(float[n] x, bool c, float16 h) => (float[n] y) {
        a = NonZero(x)
        b = NonZero(x)
        y = If(c) <
            then_branch = yes () => (float[n] u) { u = Unique(x) },
            else_branch = no () => (float[n] v) { v = com.example.Magic(x) }>
    }"""
    with pytest.raises(gorg.FormatError) as caught:
        gorg.onnx.load(model(text))
    assert str(caught.value).split("\n  ")[1:] == [
        "NonZero, in 2 nodes",
        "Unique, in 1 node",
        "com.example.Magic, in 1 node",
        "the dtype float16",
    ]


def test_that_error_covers_casts_subgraphs_and_ops_that_expand_to_what_gorg_lacks():
    text = """(float[n] x, bool c) => (float[n] y) {
        half = Cast<to = 10>(x)
        coins = Bernoulli(x)
        y = If(c) <
            then_branch = yes () => (float[n] u) <string[1] s = {"a"}> { u = Neg(x) },
            else_branch = no () => (float[n] v) { v = Cast<to = 1>(half) }>
    }"""
    with pytest.raises(gorg.FormatError) as caught:
        gorg.onnx.load(model(text))
    lines = str(caught.value).split("\n  ")[1:]
    assert lines == ["Bernoulli, in 1 node", "the dtype float16", "the dtype string"]


def test_onnx_is_an_extra():
    code = "import sys, gorg; assert 'onnx' not in sys.modules; sys.modules['onnx'] = None"
    run = subprocess.run([sys.executable, "-c", f"{code}; gorg.onnx"], capture_output=True)
    assert b'pip install ".[onnx]" in a clone' in run.stderr.splitlines()[-1]

"""Layers keep the dtype that they are given, convert what has none, and take 16-bit floats."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gorg
from gorg import bfloat16, float16, float32, float64, nn
from gorg.types import dtypes
from tests.nn.cases import CASES, WEIGHTED, results, scrambled
from tests.nn.widths import doubles, frozen

HALVES = pytest.mark.parametrize("dtype", [float16, bfloat16], ids=str)


def ones(*shape, dtype=float32):
    return np.ones(shape, dtype)


@pytest.mark.sample(dtype=[float32])
@pytest.mark.parametrize("dtype", [float32, float16, bfloat16], ids=str)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_no_layer_widens(case, dtype):
    layer, inputs = case.make(nn, dtype=dtype), case.inputs(dtype)
    outputs = results(case, layer, inputs, True) + results(case, layer, inputs, False)
    assert all(y.dtype is dtype for y in outputs)
    assert doubles(frozen(inputs, outputs)) == []


LABELS = np.array([0, 1])
# Each is given an f32[2, n], or something that is to be converted to one.
WITH_OTHER_OPERANDS = {
    "slope": lambda x: nn.leaky_relu(x, np.float64(0.1)),
    "alpha": lambda x: nn.elu(x, np.float64(2)),
    "beta": lambda x: nn.softplus(x, np.float64(2), np.float64(9)),
    "limits": lambda x: nn.hardtanh(x, np.float64(0), np.int64(2)),
    "delta": lambda x: nn.huber_loss(x, x.astype(int), delta=np.float64(2)),
    "dropout": lambda x: nn.dropout(x, np.float64(0.25)),
    "symbolic scale": lambda x: nn.attention(x, x, x, [[0.0, -1.0]], True, dropout_p=0.1),
    "given scale": lambda x: nn.attention(x, x, x.astype(int), scale=1 / np.sqrt(2)),
    "eps": lambda x: nn.layer_norm(x, eps=np.float64(1e-3)),
    "statistics": lambda x: nn.batch_norm(
        x.T, [0, 0], np.array([1, 2]), [1.0, 2.0], training=False
    ),
    "lists of weights": lambda x: nn.linear(x.T, [[1.0, 2.0]], [1]),
    "integer weights": lambda x: nn.conv1d(x, np.ones((1, 2, 1), int), np.ones(1, int)),
    "class weights": lambda x: nn.cross_entropy(x.T[:2], LABELS, np.array([1, 2])),
    "list of labels": lambda x: nn.cross_entropy(x.T[:1], [[0.5, 0.5]], label_smoothing=0.1),
    "one_hot": lambda x: nn.cross_entropy(x.T[:2], gorg.one_hot(LABELS, 2)),
    "smoothing": lambda x: nn.cross_entropy(x, x, label_smoothing=0.1),
    "bool target": lambda x: nn.binary_cross_entropy_with_logits(x, x > 0, 2, pos_weight=0.5),
    "uneven windows": lambda x: nn.adaptive_avg_pool2d(x, (1, 3)),
    "noise": lambda x: x + 0.1 * gorg.random.default_generator.uniform(-1, 1, x.shape),
}


@pytest.mark.parametrize("name", WITH_OTHER_OPERANDS)
def test_settings_integers_and_lists_do_not_widen(name):
    x = gorg.input("x", "f32[2, n]")
    y = WITH_OTHER_OPERANDS[name](x)
    assert doubles(frozen([x], [y, gorg.gradients(y.sum(), x)])) == []


@pytest.mark.parametrize("dtype", [float32, bfloat16], ids=str)
@pytest.mark.parametrize(
    "first",
    [nn.Flatten(), nn.Dropout(), nn.GELU(), nn.Sigmoid(), nn.ReLU(), nn.AvgPool1d(1), nn.Softmax()],
    ids=repr,
)
def test_integers_and_lists_take_the_dtype_of_the_weights_that_they_reach(first, dtype):
    model = nn.Sequential(first, nn.Linear(2, 1, dtype=dtype))
    for x in np.uint8([[1, 2]]), np.int64([[1, 2]]), [[1, 2]], [[1.0, 2.0]]:
        y = model(x, train=True)
        assert y.dtype is dtype
        assert doubles(frozen([], y)) == []


def test_so_does_a_list_of_python_numbers_that_jit_was_given():
    layer = nn.Linear(2, 1)
    assert gorg.jit(lambda a, b: layer([a, b]), backend="numpy")(1.5, 2).dtype == float32


def test_a_summary_guesses_an_input_of_the_weights_dtype():
    assert "bf16[batch, 2]" in nn.BatchNorm1d(2, dtype=bfloat16).summary()


@pytest.mark.parametrize("case", [x for x in WEIGHTED if "-" not in x.name], ids=str)
def test_layers_convert_integers_and_refuse_other_floats(case):
    layer = case.make(nn, dtype=float32)
    first, *others = case.inputs(float32)
    y = gorg.tree.leaves(case.call(layer, first.astype(gorg.int32), *others))[0]
    assert y.dtype is float32
    for dtype in [float64, bfloat16] if first.dtype is float32 else []:
        with pytest.raises(gorg.TypeCheckError, match=r"astype\(gorg.float32\)"):
            case.call(layer, first.astype(dtype), *others)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: nn.linear(ones(2, dtype=a), ones(3, 2, dtype=b)),
        lambda a, b: nn.linear(ones(2, dtype=a), ones(3, 2, dtype=a), ones(3, dtype=b)),
        lambda a, b: nn.conv1d(ones(1, 2, dtype=a), ones(1, 1, 1, dtype=b)),
        lambda a, b: nn.conv1d(ones(1, 2, dtype=a), ones(1, 1, 1, dtype=a), ones(1, dtype=b)),
        lambda a, b: nn.conv_transpose2d(ones(1, 2, 2, dtype=a), ones(1, 1, 1, 1, dtype=b)),
        lambda a, b: nn.layer_norm(ones(2, dtype=a), ones(2, dtype=b)),
        lambda a, b: nn.group_norm(ones(1, 2, dtype=a), 1, None, ones(2, dtype=b)),
        lambda a, b: nn.batch_norm(ones(1, 2, dtype=a), *ones(2, 2, dtype=b)),
        lambda a, b: nn.attention(ones(2, 2, dtype=a), *ones(2, 2, 2, dtype=b)),
        lambda a, b: nn.attention(*ones(2, 2, 2, dtype=a), ones(2, 2, dtype=b)),
    ],
)
def test_functions_of_weights_refuse_two_floats_and_show_the_cast(function):
    for a, b in (float64, float32), (float32, float64), (float32, bfloat16):
        narrow = min(a, b, key=lambda dtype: dtype.itemsize)
        with pytest.raises(gorg.TypeCheckError, match=rf"astype\(gorg.{narrow}\)"):
            function(a, b)
    with pytest.raises(gorg.TypeCheckError, match="astype"):
        function(float16, bfloat16)


def test_a_mask_has_the_dtype_of_the_queries_or_of_their_scores():
    q = ones(2, 2, dtype=bfloat16)
    assert nn.attention(q, q, q, q).dtype is nn.attention(q, q, q, ones(2)).dtype is bfloat16
    with pytest.raises(gorg.TypeCheckError, match="convert the mask with astype"):
        nn.attention(*ones(3, 2, 2), np.zeros(2))


def test_integers_promote_among_themselves_and_so_do_the_floats_of_a_loss():
    assert gorg.evaluate(nn.linear(np.uint8([200, 200]), [[77, 150]])).tolist() == [45400]
    assert nn.mse_loss(ones(2), np.ones(2)).dtype is float64
    assert nn.cross_entropy(ones(2, 2, dtype=bfloat16), ones(2, 2)).dtype is float32


@HALVES
@pytest.mark.sample(dtype=[bfloat16], case=WEIGHTED[:1])
@pytest.mark.parametrize("case", [x for x in CASES if x.name != "Sequential"], ids=str)
def test_16_bit_layers_are_near_f32_on_the_same_numbers(case, dtype, backend):
    """One layer at a time, since after another a rounding can change which element a pool picks."""
    narrow, wide = (case.make(nn, dtype=each) for each in (dtype, float32))
    if isinstance(narrow, nn.Module):
        narrow.load_state_dict(scrambled(narrow.state_dict()))
        wide.load_state_dict(narrow.state_dict())
    arrays = case.values(dtype)

    def run(layer, dtype, backend):
        inputs = case.inputs(dtype)
        outputs = gorg.tree.leaves(case.call(layer, *inputs))
        grads = gorg.gradients(
            sum(y.sum() for y in outputs), [x for x in inputs if x.dtype is dtype]
        )
        return gorg.compile(inputs, outputs + grads, backend=backend)(*arrays)

    unit = 2.0**-10 if dtype is float16 else 2.0**-7
    pairs = zip(run(narrow, dtype, backend), run(wide, float32, "numpy"), strict=True)
    for found, expected in pairs:
        assert found.dtype == dtype
        assert_allclose(found.astype(float32), expected, 0, 8 * unit * max(abs(expected).max(), 1))


def test_f16_overflows_and_underflows_only_where_the_result_does(backend):
    def run(function, *args):
        return gorg.jit(function, backend=backend)(*args).tolist()

    large = np.float16([[-1000, 1000], [3, 3]])
    assert run(lambda x: nn.layer_norm(x, eps=1e-12), large) == [[-1, 1], [0, 0]]
    assert run(lambda x: nn.group_norm(x, 1, eps=1e-12), large) == [[-1, 1], [0, 0]]
    assert run(lambda x: nn.attention(x, x, x)[0], large) == [-1000, 1000]
    assert run(lambda x: nn.avg_pool1d(x, 2), np.float16([6e4, 6e4])) == [6e4]
    assert run(nn.mse_loss, np.float16([400, 0, 0, 0]), np.zeros(4, float16)) == 4e4
    many = np.zeros((70_000, 2), float16), np.zeros(70_000, int)
    assert run(nn.cross_entropy, *many) == np.float16(np.log(2))


@HALVES
def test_running_statistics_are_rounded_once(dtype, backend):
    narrow, wide = nn.BatchNorm1d(3, dtype=dtype), nn.BatchNorm1d(3)
    x = np.random.default_rng(0).normal(9, 300, (50, 3)).astype(dtype)
    gorg.jit(lambda x: narrow(x, train=True), backend=backend)(x)
    gorg.jit(lambda x: wide(x, train=True), backend=backend)(x.astype(float32))
    for name in "running_mean", "running_var":
        found, expected = (getattr(layer, name).value for layer in (narrow, wide))
        assert_array_equal(found, expected.astype(dtype), strict=True)


@HALVES
@pytest.mark.parametrize("name", ["uniform_", "normal_", "kaiming_normal_", "orthogonal_"])
def test_16_bit_weights_start_as_the_rounded_f32_ones(name, dtype):
    fill = getattr(nn.init, name)
    found = fill(gorg.variable(np.zeros((20_000, 4), dtype)), generator=0).value
    expected = fill(np.zeros((20_000, 4), float32), generator=0).astype(dtype)
    assert_array_equal(found, expected, strict=True)


@HALVES
def test_a_16_bit_model_learns(dtype, compiled_backend):
    layers = (
        nn.Linear(2, 16, dtype=dtype),
        nn.LayerNorm(16, dtype=dtype),
        nn.GELU(),
        nn.Dropout(0.1),
    )
    model, optimizer = nn.Sequential(*layers, nn.Linear(16, 2, dtype=dtype)), gorg.optim.Adam(0.02)

    @gorg.jit(backend=compiled_backend)
    def step(x, y):
        return optimizer.step(nn.cross_entropy(model(x, train=True), y))

    x, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], dtype), np.array([0, 1, 1, 0])
    assert {step(x, y).dtype for _ in range(200)} == {dtype}
    assert nn.accuracy(model, x, y, 4, backend="numpy") == 1


@HALVES
@pytest.mark.parametrize("source", ["file", "dict"])
def test_16_bit_weights_are_made_and_loaded_with_no_f32_copy(source, dtype, tmp_path):
    saved = nn.Linear(1024, 1024, dtype=dtype)
    saved.save(tmp_path / "weights")
    state, lazy = saved.state_dict(), nn.Linear(None, 1024, dtype=dtype)
    tracemalloc.start()
    lazy.load(tmp_path / "weights") if source == "file" else lazy.load_state_dict(state)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2.5 * state["weight"].nbytes  # An f32 copy beside the weight would make it 3.
    assert_array_equal(lazy.weight.value, state["weight"], strict=True)


@HALVES
def test_a_load_widens_and_never_narrows(dtype):
    narrow, wide = nn.Linear(2, 2, dtype=dtype), nn.Linear(2, 2)
    other = nn.Linear(2, 2, dtype=float16 if dtype is bfloat16 else bfloat16)
    for source in wide, other:
        with pytest.raises(gorg.TypeCheckError, match=f"model's is {dtypes.NAMES[dtype]}"):
            narrow.load_state_dict(source.state_dict())
    wide.load_state_dict(narrow.state_dict())
    assert_array_equal(wide.weight.value, narrow.weight.value.astype(float32), strict=True)
    narrow.load_state_dict({"bias": [0.1, 2]}, strict=False)
    assert_array_equal(narrow.bias.value, np.array([0.1, 2], dtype), strict=True)


def training(dtype, optimizer):
    model = nn.Module()
    start = np.array([0.1, 1 - 3j if dtype in dtypes.COMPLEX else -3])
    model.weight = nn.Parameter(start.astype(dtype))
    loss = abs(model.weight - 2).sum()
    return model, gorg.compile([], [], updates=optimizer.minimize(loss), backend="numpy")


@pytest.mark.parametrize("dtype", [float16, bfloat16, gorg.complex64, gorg.complex128], ids=str)
def test_training_resumes_bit_for_bit_in_any_dtype(dtype, tmp_path):
    optimizers = gorg.optim.Adam(3e-4), gorg.optim.Adam(3e-4)
    (first, go_on), (second, resume) = (training(dtype, each) for each in optimizers)
    for _ in range(20):
        go_on()
    nn.save_checkpoint(tmp_path / "run", first, optimizers[0], best=first.weight.value)
    extra = nn.load_checkpoint(tmp_path / "run", second, optimizers[1])
    assert_array_equal(extra["best"], first.weight.value, strict=True)
    for _ in range(40):
        go_on(), resume()
        assert_array_equal(second.weight.value, first.weight.value, strict=True)


def test_16_bit_training_can_resume_in_f32(tmp_path):
    optimizers = gorg.optim.Adam(0.25), gorg.optim.Adam(0.25)
    (narrow, go_on), (wide, resume) = map(training, (bfloat16, float32), optimizers)
    go_on()
    nn.save_checkpoint(tmp_path / "run", narrow, optimizers[0])
    nn.load_checkpoint(tmp_path / "run", wide, optimizers[1])
    resume()
    assert (wide.weight.value[1], optimizers[1].step_count) == (pytest.approx(-2.5), 2)


def test_a_list_of_complex_numbers_is_c64_in_a_module():
    assert nn.Parameter([1j]).dtype is nn.Buffer([1j]).dtype is gorg.complex64

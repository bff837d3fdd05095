"""Every layer on every backend, and what the layers compute, against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

import gorg
from gorg import nn
from tests.nn.cases import ACTIVATIONS, LOSSES, PLAIN, WEIGHTED, Calling, results, scrambled
from tests.ops.checks import run


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def made(case, dtype):
    gorg.random.seed(0)
    layer = case.make(nn, dtype=dtype)
    if isinstance(layer, nn.Module):
        layer.load_state_dict(scrambled(layer.state_dict()))
    return layer


def trained_twice(cases, backend):
    """All results of the cases from one executable, for two sizes of batch, then their state."""
    layers, inputs = [made(x, "float32") for x in cases], [x.inputs("float32") for x in cases]
    outputs = [results(*parts, True) for parts in zip(cases, layers, inputs, strict=True)]
    step = gorg.compile(gorg.tree.leaves(inputs), outputs, backend=backend)
    found = [step(*(x for case in cases for x in case.values("float32", n=n))) for n in (3, 17)]
    states = [layer.state_dict() if isinstance(layer, nn.Module) else None for layer in layers]
    return dict(zip(map(str, cases), zip(*found, states, strict=True), strict=True))


GROUPS = {"activations": ACTIVATIONS, "plain": PLAIN, "losses": LOSSES, "weighted": WEIGHTED}


def first_of_each_class(cases):
    return list({case.name.partition("-")[0]: case for case in reversed(cases)}.values())


def check_training_steps(cases, backend):
    ours, expected = trained_twice(cases, backend), trained_twice(cases, "numpy")
    for name in ours:
        leaves = map(gorg.tree.leaves, (ours[name], expected[name]))
        for actual, wanted in zip(*leaves, strict=True):
            assert_allclose(actual, wanted, 1e-4, 1e-4, err_msg=name, strict=True)


@pytest.mark.parametrize("group", GROUPS)
def test_compiled_training_steps_match_the_reference(group, compiled_backend):
    check_training_steps(first_of_each_class(GROUPS[group]), compiled_backend)


@pytest.mark.sweep
def test_so_do_those_of_the_same_classes_with_other_settings():
    others = []
    for cases in GROUPS.values():
        firsts = first_of_each_class(cases)
        others += [case for case in cases if case not in firsts]
    check_training_steps(others, "llvm")


@pytest.mark.parametrize("case", WEIGHTED, ids=str)
def test_gradients_match_finite_differences(case):
    model, nodes = Calling(case, made(case, "float64")), case.inputs("float64")
    feed = dict(zip(nodes, case.values("float64", n=3), strict=True))
    outputs = results(case, model.layer, nodes, True)
    sources = [x for x in nodes if x.dtype.kind == "f"] + model.parameters()
    total = sum(gorg.sin(y).sum() for y in outputs[: -len(sources)])
    grads = gorg.evaluate(outputs[-len(sources) :], feed)
    start = gorg.evaluate(sources, feed)
    # Along the gradient's signs, so that the padding row of an embedding stays.
    direction = [np.sign(g) * np.abs(normal(*g.shape)) for g in grads]

    def at(distance):
        for node, value, way in zip(sources, start, direction, strict=True):
            if node in feed:
                feed[node] = value + distance * way
            else:
                node.value = value + distance * way
        return gorg.evaluate(total, feed)

    slope = sum(np.sum(g * way) for g, way in zip(grads, direction, strict=True))
    assert_allclose((at(1e-7) - at(-1e-7)) / 2e-7, slope, 1e-5)


def test_recurrent_layers_follow_their_equations():
    x, h, c = normal(4, 3, 5), normal(1, 3, 2), 2 * normal(1, 3, 2)
    lstm, gru = nn.LSTM(5, 2, dtype="float64"), nn.GRU(5, 2, dtype="float64")
    (output, last), gru_output = gorg.evaluate([lstm(x, (h, c)), gru(x, h)[0]])
    (w, u, b, d), (state, cell) = lstm.state_dict().values(), (h[0], c[0])
    for time, given in enumerate(x):
        i, f, g, o = np.split(given @ w.T + b + state @ u.T + d, 4, -1)
        cell = expit(f) * cell + expit(i) * np.tanh(g)
        assert_allclose(output[time], state := expit(o) * np.tanh(cell))
    assert_allclose(last, [[state], [cell]])
    (w, u, b, d), state = gru.state_dict().values(), h[0]
    for time, given in enumerate(x):
        ours, theirs = np.split(given @ w.T + b, 3, -1), np.split(state @ u.T + d, 3, -1)
        r, z = expit(ours[0] + theirs[0]), expit(ours[1] + theirs[1])
        state = (1 - z) * np.tanh(ours[2] + r * theirs[2]) + z * state
        assert_allclose(gru_output[time], state)


def test_a_recurrent_layer_projects_its_input_before_the_loop():
    x, lstm = gorg.input("x", "f32[time, batch, 40]"), nn.LSTM(40, 32)
    before, _, loop = gorg.compile([x], lstm(x)[0]).explain().partition("\nloop")
    assert "weight_ih_l0" in before and loop and "weight_ih_l0" not in loop


def test_dropout_comes_only_between_recurrent_layers():
    x = normal(3, 2, 4).astype("f4")
    for layers in (1, 2):
        gru = nn.GRU(4, 8, layers, dropout=0.5)
        training, inference = gorg.evaluate([gru(x, train=True)[0], gru(x)[0]])
        assert np.array_equal(training, inference) == (layers == 1)


def test_causal_attention_aligns_the_last_query_with_the_last_key(backend):
    q, k, v = (gorg.input(x, f"f64[2, {n}, 3]") for x, n in zip("qkv", "mnn", strict=True))
    attend = gorg.compile([q, k, v], nn.attention(q, k, v, causal=True), backend=backend)
    q, k, v = normal(3, 2, 5, 3)
    expected = softmax(np.where(np.tri(5, dtype=bool), q @ k.mT / 3**0.5, -np.inf), -1) @ v
    assert_allclose(attend(q, k, v), expected)
    assert_allclose(attend(q[:, 3:], k, v), expected[:, 3:])
    assert_array_equal(attend(q, k[:, :3], v[:, :3])[:, :2], 0)


@pytest.mark.parametrize("kind", [bool, float])
def test_a_query_that_sees_no_key_gives_zeros_and_leaves_the_other_gradients(kind, backend):
    (q, k, v), mask = normal(3, 3, 4), np.array([[1, 0, 1], [0, 0, 0], [1, 1, 1]], bool)
    mask = mask if kind is bool else np.where(mask, 0, -np.inf)

    def attend(q, k, v, mask):
        y = nn.attention(q, k, v, mask)
        return y, *gorg.gradients(gorg.sin(y).sum(), [q, k, v])

    y, to_q, to_k, to_v = run(attend, q, k, v, mask, backend=backend)
    expected = run(attend, q[::2], k, v, mask[::2], backend="numpy")
    assert_array_equal([y[1], to_q[1]], 0)
    for actual, wanted in zip([y[::2], to_q[::2], to_k, to_v], expected, strict=True):
        assert_allclose(actual, wanted)


def test_true_hides_a_key_from_the_attention_layer():
    x, layer = normal(4, 6), nn.MultiheadAttention(6, 2, dtype="float64")
    padded, weights = layer(x, x, x, key_padding_mask=[False, False, False, True])
    causal, nothing = layer(x, x, x, is_causal=True, need_weights=False)
    assert nothing is None
    assert_allclose(gorg.evaluate(padded), gorg.evaluate(layer(x, x[:3], x[:3])[0]))
    assert_allclose(gorg.evaluate(causal[2]), gorg.evaluate(padded[2]))
    assert_array_equal(gorg.evaluate(weights[:, 3]), 0)


def test_gated_activations_and_their_slopes_stay_finite_far_out(backend):
    def values_and_slopes(x):
        ys = nn.gelu(x), nn.gelu(x, "tanh"), nn.silu(x)
        return [(y, gorg.gradients(y.sum(), x)) for y in ys]

    x = np.array([-np.inf, -3e38, -1e13, 1e13, 3e38, np.inf, np.nan], "f4")
    for y, slope in run(values_and_slopes, x, backend=backend):
        assert_array_equal(y, np.maximum(x, 0))
        assert_array_equal(slope, [0, 0, 0, 1, 1, 1, np.nan])


def test_norms_keep_their_digits_beside_a_large_mean(backend):
    x = (normal(2, 64) + 1e3).astype("f4")
    wide = x.astype("f8")
    expected = (wide - wide.mean(-1, keepdims=True)) / wide.std(-1, keepdims=True)
    rows, columns = run(
        lambda x: (nn.layer_norm(x), nn.batch_norm(x.T, None, None, training=True).T),
        x,
        backend=backend,
    )
    assert_allclose([rows, columns], [expected] * 2, atol=1e-3)


@pytest.mark.parametrize(
    ("layer", "type", "kept"),
    [
        (nn.LayerNorm(64), "f32[n, 64]", 0),
        (nn.BatchNorm1d(64), "f32[n, 64]", 0),
        (nn.Sequential(nn.Linear(8, 64), nn.gelu, nn.Linear(64, 8)), "f32[n, 8]", 3),
    ],
)
def test_gradients_keep_few_buffers_the_size_of_an_activation(layer, type, kept):
    x, seed = gorg.input("x", type), gorg.input("seed", type)
    y = layer(x, train=True)
    step = gorg.compile([x, seed], [y, gorg.gradients(y, [x, *layer.parameters()], seed=seed)])
    assert step.explain().count(": f32[n, 64]") == kept


def test_an_embedding_refuses_a_negative_index_and_does_not_train_its_padding(backend):
    indices, table = gorg.input("indices", "i32[n]"), nn.Embedding(3, 2, padding_idx=1)
    grad = gorg.gradients(table(indices).sum(), table.weight)
    look_up = gorg.compile([indices], (table(indices), grad), backend=backend)
    rows, grad = look_up([2, 1, 2])
    assert_array_equal(rows, table.weight.value[[2, 1, 2]] * [[1], [0], [1]])
    assert_array_equal(grad, [[0, 0], [0, 0], [2, 2]])
    for bad in (-1, 3):
        with pytest.raises(gorg.BoundsError, match=f"index {bad} is out of bounds for 3"):
            look_up([0, bad])


def test_class_weights_weigh_the_mean():
    logits = np.log([[0.5, 0.5], [0.75, 0.25], [0.1, 0.9]])
    loss = nn.cross_entropy(logits, [0, 1, -100], weight=[1, 3])
    assert_allclose(gorg.evaluate(loss), (np.log(2) + 3 * np.log(4)) / 4)


def test_binary_cross_entropy_keeps_its_digits_at_both_ends(backend):
    def losses(x, y):
        each = nn.binary_cross_entropy_with_logits(x, y, reduction="none")
        return each, gorg.gradients(each.sum(), x)

    x, y = np.array([-40, 40, 0, np.inf, -1e4], "f4"), np.array([0, 1, 1, 1, 1], bool)
    small = np.exp(-40)
    expected = [small, small, np.log(2), 0, 1e4], [small, -small, -0.5, 0, -1]
    assert_allclose(run(losses, x, y, backend=backend), expected, 1e-5)


@pytest.mark.parametrize(
    "loss", [nn.mse_loss, nn.l1_loss, nn.huber_loss, nn.binary_cross_entropy_with_logits]
)
def test_a_loss_refuses_a_column_against_a_vector(loss):
    column, vector = gorg.input("column", "f32[n, 1]"), gorg.input("vector", "f32[n]")
    for pair in [(column, vector), (vector, column)]:
        with pytest.raises(gorg.TypeCheckError, match="the target must be"):
            loss(*pair)


def given(type):
    return gorg.input("x", type)


ROWS = given("f32[n, 4]")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.Linear(3.0, 2), "in_features is an int from 1 up, not 3.0"),
        (lambda: nn.Linear(3, 2, dtype="int32"), "dtype must be a float"),
        (lambda: nn.Linear(4, 2)(given("f64[n, 4]")), "its weights are f32, and the input is f64"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), "in_channels is 3, which 2 groups do not divide"),
        (lambda: nn.Conv2d(4, 3, 3, groups=2), "out_channels is 3"),
        (lambda: nn.Conv1d(3, 3, 3)(given("f32[n, 9, 3]")), "needs 3 channels on axis -2"),
        (lambda: nn.MaxPool2d(), "missing a required argument: 'kernel_size'"),
        (lambda: nn.Dropout(1.5), "p is a number from 0 to 1, not 1.5"),
        (lambda: nn.BatchNorm2d(4)(ROWS), r"must be \[batch, channels, height, width\]"),
        (lambda: nn.BatchNorm1d(4)(given("f32[1, 4]"), train=True), "more than one value"),
        (lambda: nn.batch_norm(ROWS, None, None), "only in training may both be None"),
        (lambda: nn.LayerNorm((3, 4), elementwise_affine=False)(ROWS), "needs 3 features"),
        (lambda: nn.layer_norm(ROWS, np.ones(1, "f4")), r"weight must be f32\[4\]"),
        (lambda: nn.group_norm(ROWS, 3), "do not divide into 3 groups"),
        (lambda: nn.Embedding(3, 2, padding_idx=3), "there are only 3 embeddings"),
        (lambda: nn.Embedding(3, 2)(ROWS), "indices must be integers"),
        (lambda: nn.LSTM(4, 2)(ROWS, ROWS), r"is a pair, \(h, c\)"),
        (lambda: nn.GRU(4, 2)(ROWS, ROWS), r"hx must be f32\[1, 2\]"),
        (lambda: nn.MultiheadAttention(4, 3), "which 3 heads do not divide"),
        (lambda: nn.attention(ROWS, ROWS, given("f32[3, 4]")), "there are n keys"),
        (lambda: nn.gelu(ROWS, approximate=True), "approximate is 'none' or 'tanh'"),
        (lambda: nn.cross_entropy(ROWS, given("i64[n]"), [1.0]), "one for each class"),
        (lambda: nn.Flatten(1, 0)(ROWS), "start_dim comes after end_dim"),
    ],
)
def test_refusals_name_the_cause(build, message):
    with pytest.raises(gorg.GorgError, match=message):
        build()


def test_a_shape_error_names_the_users_line_and_the_layer():
    model = nn.Sequential(nn.Linear(4, 8), nn.Sequential(nn.relu, nn.Linear(6, 2)))
    with pytest.raises(gorg.TypeCheckError) as caught:
        model(ROWS)
    problem, place, layer = str(caught.value).splitlines()
    assert problem.startswith("Linear: needs 6 features on its last axis, not f32[n, 8]")
    assert place == f"  at test_layers.py:{caught.tb.tb_lineno}   model(ROWS)"
    assert layer == "  in layer '1.1', Linear(6, 2)"


def test_kernels_and_errors_name_the_layer():
    model = nn.Sequential(nn.Embedding(9, 8), nn.LayerNorm(8), nn.relu)
    x = gorg.input("x", "i64[n]")
    run = gorg.compile([x], model(x))
    ops = {op for row in run.profile(np.arange(3)) for op in row.ops}
    assert ops == {"Embedding '0'", "LayerNorm '1'", "relu"}
    with pytest.raises(gorg.BoundsError, match=r"^Embedding '0' at .* for 9 embeddings"):
        run([-1])


def test_an_embedding_checks_its_indices_once():
    layer, x = nn.Embedding(9, 8), gorg.input("x", "i64[n]")
    run = gorg.compile([x], gorg.gradients((layer(x) ** 2).sum(), layer.weight))
    assert run.explain().count("raise BoundsError") == 1
    assert np.flatnonzero(run([8, 0]).any(1)).tolist() == [0, 8]
    for bad in (-1, 9):
        with pytest.raises(gorg.BoundsError):
            run([bad])


def test_linear_takes_a_signature_with_any_leading_axes():
    layer, v = nn.Linear(8, 2), np.arange(2, dtype=np.float32)
    run = gorg.jit(lambda x: layer(x) @ v, signature="f32[..s, 8] -> f32[..s]")
    for shape in [(8,), (3, 8), (2, 1, 8)]:
        x = np.random.default_rng(0).random(shape, np.float32)
        expected = (x @ layer.weight.value.T + layer.bias.value) @ v
        np.testing.assert_allclose(run(x), expected, atol=1e-6, strict=True)


def test_a_layer_refuses_the_whole_result_of_a_recurrent_one():
    x = np.ones((1, 2, 4), np.float32)  # For one step, the output and the state could be stacked.
    with pytest.raises(gorg.TypeCheckError, match=r"layer '1', Linear.* not a tuple"):
        nn.Sequential(nn.GRU(4, 4), nn.Linear(4, 2))(x)
    model = nn.Sequential(nn.GRU(4, 4), nn.Identity(), lambda y: y[0], nn.Linear(4, 2))
    assert model(x).shape == (1, 2, 2)

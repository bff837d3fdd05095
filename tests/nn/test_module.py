"""Modules as stores of variables: names, modes, loading, freezing, lazy sizes and containers."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import gorg
from gorg import nn

X = np.arange(6, dtype="f4").reshape(2, 3)


class Net(nn.Module):
    def __init__(self):
        self.calls = nn.Buffer(0)
        self.cache = nn.Buffer([0.0], persistent=False)
        self.blocks = [nn.Linear(3, 3), {"inner": nn.Linear(3, 3, bias=False)}]
        self.gains = (nn.Parameter(2.0),)

    def forward(self, x):
        return self.blocks[1]["inner"](self.blocks[0](x)) * self.gains[0]


NAMES = ["gains.0", "blocks.0.weight", "blocks.0.bias", "blocks.1.inner.weight"]


def test_variables_have_dotted_names():
    model = Net()
    assert [name for name, _ in model.named_parameters()] == NAMES
    assert [x.name for x in model.parameters()] == NAMES
    assert [x.name for x in model.buffers()] == ["calls", "cache"]
    assert list(model.state_dict()) == ["gains.0", "calls", *NAMES[1:]]
    assert [name for name, _ in model.named_modules()] == ["", "blocks.0", "blocks.1.inner"]


def test_a_tied_weight_is_one_parameter_with_two_entries_of_which_one_is_enough():
    model = nn.Sequential(nn.Embedding(2, 3), nn.Linear(3, 2, bias=False))
    model[1].weight = model[0].weight
    assert len(model.parameters()) == 1 and list(model.state_dict()) == ["0.weight", "1.weight"]
    assert model.load_state_dict({"1.weight": X}) == ([], [])
    assert_array_equal(gorg.evaluate(model([0, 1])), X @ X.T)


def test_the_mode_is_inherited_unless_it_is_given():
    class Asking(nn.Module):
        def forward(self, x, train):
            return train

    class Outer(nn.Module):
        def forward(self, x):
            return self.training, nn.Sequential(Asking())(x), Asking()(x, False), Asking()(x, True)

    assert Outer()(X) == Outer()(X, train=None) == (False, False, False, True)
    assert Outer()(X, train=True) == Outer()(X, True) == (True, True, False, True)
    with pytest.raises(gorg.TypeCheckError):
        nn.Linear(9, 1)(X, train=True)
    assert not Outer().training


def test_jit_and_infer_see_the_parameters_of_forward():
    layer = nn.Dropout(1)
    jitted = gorg.jit(layer, static_argnames="train", backend="numpy")
    assert_array_equal([jitted(X), jitted(x=X, train=True)], [X, 0 * X])
    assert str(gorg.infer(nn.LayerNorm(3))) == "f32[..s, 3] -> f32[..s, 3]"


def test_a_compiled_function_sees_a_load_and_a_state_dict_is_a_copy():
    model, other = Net(), Net()
    predict, before = gorg.compile([], model(X)), model.state_dict()
    model.load_state_dict(other.state_dict())
    assert_allclose(predict(), gorg.evaluate(other(X)), 1e-5)
    assert not np.array_equal(before["blocks.0.bias"], model.state_dict()["blocks.0.bias"])


def test_a_strict_load_names_every_fault_and_a_partial_one_returns_them():
    model, state = Net(), Net().state_dict()
    before = model.state_dict()
    del state["calls"]
    state |= {"cache": [1.0], "blocks.0.weight": X, "blocks.0.bias": np.zeros(3)}
    state["gains.0"] = np.float16(5)
    with pytest.raises(gorg.TypeCheckError) as caught:
        model.load_state_dict(state)
    assert str(caught.value).splitlines()[-4:] == [
        "  calls is missing",
        "  blocks.0.weight is f32[2, 3], and the model's is f32[3, 3]",
        "  blocks.0.bias is f64[3], and the model's is f32[3]",
        "  cache is not in the model",
    ]
    assert_equal(model.state_dict(), before)
    missing, unexpected = model.load_state_dict(state, strict=False)
    assert (missing, unexpected) == (["calls", *NAMES[1:3]], [*NAMES[1:3], "cache"])
    assert_equal(model.state_dict(), before | {x: state[x] for x in NAMES[::3]})


def test_freezing_acts_on_later_steps_and_on_weights_that_are_made_later():
    model = nn.Sequential(nn.Linear(None, 2), nn.BatchNorm1d(2), nn.Linear(2, 1))
    model[:2].freeze()
    loss = model(X, train=True).sum()

    def trained(*wrt):
        return [x.name for x in gorg.optim.SGD(0.1).minimize(loss, *wrt) if x.trainable]

    assert trained(model.parameters()) == trained() == ["2.weight", "2.bias"]
    model.unfreeze()
    assert len(trained()) == 6 and not model[1].running_mean.trainable


LAZY = [
    (lambda size: nn.Linear(size, 2), "f32[n, 6]"),
    (lambda size: nn.Conv1d(size, 4, 3, groups=2), "f32[n, 6, t]"),
    (lambda size: nn.Conv2d(size, 2, 3), "f32[n, 6, h, w]"),
    (lambda size: nn.ConvTranspose2d(size, 3, 2, groups=3), "f32[n, 6, h, w]"),
    (lambda size: nn.BatchNorm2d(size, affine=False), "f32[n, 6, h, w]"),
    (lambda size: nn.LayerNorm(size), "f32[n, 6]"),
    (lambda size: nn.GroupNorm(2, size), "f32[n, 6, t]"),
    (lambda size: nn.LSTM(size, 2, 2), "f32[t, n, 6]"),
    (lambda size: nn.GRU(size, 2, bidirectional=True), "f32[t, n, 6]"),
]


@pytest.mark.parametrize(("make", "type"), LAZY)
def test_a_size_of_none_comes_from_the_first_input_or_from_a_load(make, type):
    gorg.random.seed(5)
    expected = make(6).state_dict()
    gorg.random.seed(5)
    called, loaded = make(None), make(None)
    called(gorg.input("x", type))
    with pytest.raises(gorg.TypeCheckError, match="extra is not in the model"):
        loaded.load_state_dict(expected | {"extra": X})
    with pytest.raises(gorg.TypeCheckError, match="has no weights yet"):
        loaded.state_dict()
    loaded.load_state_dict(expected)
    for layer in (called, loaded):
        assert_equal(layer.state_dict(), expected)
        with pytest.raises(gorg.TypeCheckError, match="needs 6"):
            layer(gorg.input("x", type.replace("6", "12")))


def test_a_lazy_layer_can_be_first_used_inside_a_loop_under_jit_and_grad():
    layer = nn.Linear(None, 3)

    def total(x):
        return gorg.scan(lambda y, _: (layer(y), None), x, length=2)[0].sum()

    grad, w = gorg.jit(gorg.grad(total))(X), layer.weight.value
    assert_allclose(grad, np.ones((2, 3)) @ w @ w, atol=1e-6)
    assert layer.in_features == 3


def test_functional_call_makes_a_model_a_function_of_its_parameters():
    model, other = Net(), Net()
    before = model.state_dict()
    stacked = {name: np.stack([before[name], other.state_dict()[name]]) for name in NAMES}
    both = gorg.vmap(lambda parameters: nn.functional_call(model, parameters, X))(stacked)
    assert_allclose(both, gorg.evaluate([model(X), other(X)]), 1e-5)

    grads = gorg.grad(lambda p: nn.functional_call(model, p, X).sum())([before[x] for x in NAMES])
    assert_equal(grads, gorg.evaluate(gorg.gradients(model(X).sum(), model.parameters())))
    assert_array_equal(gorg.evaluate(nn.functional_call(model, {"gains.0": 0}, X)), 0)
    assert_equal(model.state_dict(), before)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_variables_of_its_own(clone):
    model = nn.Sequential(Net().freeze(), nn.GELU(), nn.relu, nn.Linear(None, 1))
    twin = clone(model)
    assert_array_equal(gorg.evaluate(twin(X)), gorg.evaluate(model(X)))
    assert twin.summary() == model.summary()
    assert_equal(twin.state_dict(), model.state_dict())
    assert set(twin.parameters()).isdisjoint(model.parameters())


def test_sequential():
    model = nn.Sequential()
    assert len(model) == 0 and model(X) is X and model.forward_all(X) == []
    model.append(lambda x: x + 1).append(nn.Dropout(1)).append(gorg.square)
    assert len(model) == 3 and model[-1] is gorg.square and list(model[2:]) == [gorg.square]
    assert_array_equal(gorg.evaluate(model.forward_all(X)), [X + 1, X + 1, (X + 1) ** 2])
    assert_array_equal(gorg.evaluate(model.forward_all(X, 2, train=True)), [X + 1, 0 * X])
    model[2] = nn.Linear(3, 1, bias=False)
    assert list(model.state_dict()) == ["2.weight"]
    assert list(nn.Sequential({"body": model}).append(nn.LayerNorm(1)).state_dict()) == [
        "body.2.weight", "1.weight", "1.bias",
    ]  # fmt: skip


def test_summary_shows_types_and_counts_and_changes_nothing():
    model = nn.Sequential(nn.Linear(3, 400).freeze(), nn.BatchNorm1d(400), nn.relu)
    before = model.state_dict()
    rows = [line.split() for line in model.summary("f32[n, 3]").splitlines()]
    assert ["0.weight", "frozen", "f32[400,", "3]", "1,200"] in rows
    assert ["1.running_var", "buffer", "f32[400]", "400"] in rows
    assert ["2", "relu", "f32[n,", "400]"] in rows
    assert " ".join(rows[-1]) == "2,400 parameters, of which 800 are trainable"
    assert "f32[batch, 400]" in model.summary() and "f32[2, 400]" in model.summary(X)
    assert_equal(model.state_dict(), before)
    assert "1 of the layers will make more" in nn.Linear(None, 2).summary()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: nn.Parameter(np.arange(3)), "a Parameter holds floats"),
        (lambda: Net()(X, train="yes"), "train is True, False or None"),
        (lambda: setattr(nn.Linear(3, 2), "weight", X), r"assign to weight\.value"),
        (lambda: setattr(nn.Linear(None, 2), "weight", nn.Parameter(X)), "until it is first used"),
        (lambda: nn.Linear(None, 2)(gorg.input("x", "f32[n, k]")), "does not say how many"),
        (lambda: nn.Linear(None, 2).load_state_dict({"bias": X[0]}), "weight is missing"),
        (lambda: Net().load_state_dict([X]), "maps names to arrays"),
        (lambda: nn.Sequential(nn.ReLU), "ReLU is a class"),
        (lambda: nn.Sequential([nn.relu]), r"put a \* before it"),
        (lambda: nn.Sequential({"append": nn.relu}), "cannot be the name of a layer"),
        (lambda: nn.Sequential(nn.relu).forward_all(X, 2), "there are only 1 layers"),
        (lambda: nn.functional_call(Net(), {"gain": 1.0}, X), "the model has no gain"),
        (lambda: nn.functional_call(Net(), {"gains.0": X}, X), r"the model's is f32\[\]"),
    ],
)
def test_refusals_name_the_cause(misuse, message):
    with pytest.raises(gorg.GorgError, match=message):
        misuse()


def test_missing_attributes_say_what_to_do():
    with pytest.raises(AttributeError, match=r"model\(x, train=True\)"):
        Net().eval()
    with pytest.raises(AttributeError, match="has no weight until it is first used"):
        _ = nn.Linear(None, 2).weight


def test_one_parameter_can_be_frozen():
    layer, optimizer = nn.Linear(2, 1), gorg.optim.SGD()
    loss = layer([1.0, 2.0]).sum()
    layer.weight.freeze()
    assert set(optimizer.minimize(loss)) & set(layer.parameters()) == {layer.bias}
    layer.bias.freeze()
    with pytest.raises(gorg.TypeCheckError, match="is frozen"):
        optimizer.minimize(loss)
    layer.weight.unfreeze()
    assert set(optimizer.minimize(loss)) & set(layer.parameters()) == {layer.weight}


def test_habits_from_pytorch_are_told_what_to_write():
    layer = nn.Linear(2, 2)
    with pytest.raises(gorg.TypeCheckError, match="train=True"):
        layer.training = False
    with pytest.raises(AttributeError, match=r"in gorg\.nn itself"):
        nn.functional.relu(1.0)
    for keywords in ({}, {"lr": 0.1}):
        with pytest.raises(gorg.TypeCheckError, match="rate first"):
            gorg.optim.Adam(layer.parameters(), **keywords)
    with pytest.raises(gorg.TypeCheckError, match="only learning_rate"):
        gorg.optim.SGD().lr = 0.1
    with pytest.raises(gorg.TypeCheckError, match="the loss must be a scalar"):
        gorg.optim.SGD().minimize(layer([1.0, 2.0]))


def test_a_jitted_step_follows_freezing_and_compiles_once_for_each_way():
    model, optimizer = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1)), gorg.optim.SGD(0.1)

    @gorg.jit
    def step(x):
        return gorg.with_updates(loss := model(x).sum(), optimizer.minimize(loss))

    for is_frozen in [True, True, False, False, True, False]:
        model[0].freeze() if is_frozen else model[0].unfreeze()
        before = model[0].bias.value
        step(np.ones(2, np.float32))
        assert (model[0].bias.value == before).all() == is_frozen
    assert step.compile_count == 2


def test_jitted_steps_that_freeze_for_themselves_do_not_upset_each_other():
    model, optimizer = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1)), gorg.optim.SGD(0.1)

    def step(part, x):
        model.freeze()[part].unfreeze()
        return gorg.with_updates(loss := model(x).sum(), optimizer.minimize(loss))

    steps = [gorg.jit(lambda x, part=part: step(part, x)) for part in (0, 1)]
    for function in steps * 3:
        function(np.ones(2, np.float32))
    assert [function.compile_count for function in steps] == [1, 1]

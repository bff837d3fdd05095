"""What a model can train, it names, saves, freezes and copies, wherever it keeps it."""

import collections
import copy
import dataclasses
import functools
import itertools
import logging
import types

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import gorg
from gorg import nn

X = np.ones((2, 2), "f4")
SHARED = nn.Linear(2, 2, bias=False)


class Plain:
    def __init__(self, inner):
        self.inner = inner

    def __call__(self, x):
        return self.inner(x)

    def apply(self, x):
        return self.chosen(x)

    @property
    def chosen(self):
        return self.inner


@dataclasses.dataclass(slots=True)
class Slotted:
    inner: object


def apply(layer, x):
    return layer(x)


def decorated(layer):
    @functools.wraps(layer)
    def wrapper(x):
        return layer(x)

    return wrapper


def within(box, take):
    return lambda x: take(box)(x)


WRAPPERS = [
    (lambda layer: lambda x: x + layer(x), "0.layer"),
    (lambda layer: lambda x: x @ layer.weight, "0.layer"),
    (lambda layer: lambda x: sum(layer(x) for _ in range(2)), "0.layer"),
    (lambda layer: lambda x, f=layer: f(x), "0.f"),
    (lambda layer: lambda x, *, f=layer: f(x), "0.f"),
    (functools.partial, "0"),
    (lambda layer: functools.partial(apply, layer), "0.args.0"),
    (lambda layer: functools.partial(lambda x, f: f(x), f=layer), "0.f"),
    (lambda layer: layer.forward, "0"),
    (lambda layer: layer.__call__, "0"),
    (gorg.jit, "0"),
    (lambda layer: gorg.jit(gorg.vmap(layer)), "0"),
    (lambda layer: gorg.grad(lambda x: layer(x).sum()), "0.layer"),
    (decorated, "0"),
    (Plain, "0.inner"),
    (lambda layer: Plain(layer).apply, "0.inner"),
    (lambda layer: within(Slotted(layer), lambda x: x.inner), "0.box.inner"),
    (lambda layer: within(types.SimpleNamespace(a=layer), lambda x: x.a), "0.box.a"),
    (lambda layer: within(collections.deque([layer]), lambda x: x[0]), "0.box.0"),
    (lambda layer: within(collections.UserDict(a=layer), lambda x: x["a"]), "0.box.data.a"),
    (lambda layer: within({layer: 1}, lambda x: next(iter(x))), "0.box.keys.0"),
    (lambda layer: within({"a": [layer]}.get, lambda get: get("a")[0]), "0.box.a.0"),
]


@pytest.mark.parametrize(("wrap", "name"), WRAPPERS)
def test_a_wrapped_layer_is_saved_loaded_and_frozen(wrap, name, tmp_path):
    layers = nn.Linear(2, 2, bias=False), nn.Linear(None, 2, bias=False)
    model, other = (nn.Sequential(wrap(layer)) for layer in layers)
    assert list(model.state_dict()) == [f"{name}.weight"]
    model.save(tmp_path / "model")
    other.freeze().load(tmp_path / "model")
    assert_array_equal(layers[1].weight.value, layers[0].weight.value)
    assert (layers[0].weight.trainable, layers[1].weight.trainable) == (True, False)
    with pytest.raises(gorg.TypeCheckError, match="weight is missing"):
        model.load_state_dict({})


@pytest.mark.parametrize("wrap", [wrap for wrap, _ in WRAPPERS[:-1]])
def test_a_copy_has_wrapped_layers_of_its_own(wrap):
    model = nn.Sequential(wrap(nn.Linear(2, 2)))
    twin = copy.deepcopy(model)
    assert_equal(twin.state_dict(), model.state_dict())
    before = gorg.evaluate(model(X))
    for weight in model.parameters():
        weight.value = 0 * weight.value
    assert_array_equal(gorg.evaluate(twin(X)), before)


def test_a_class_holds_its_attributes_and_closures_but_not_the_globals_that_it_names():
    inner = nn.Linear(2, 2, bias=False)

    class Base(nn.Module):
        gain = nn.Parameter(1.0)

        def forward(self, x):
            return self.helper(x) * type(self).gain

        def helper(self, x):
            return SHARED(inner(x))

    class Derived(Base):
        def forward(self, x):
            return super().forward(x)

    assert list(nn.Sequential(lambda x: SHARED(x)).state_dict()) == ["0.SHARED.weight"]
    for model in Base(), Derived():
        assert list(model.state_dict()) == ["gain", "helper.inner.weight"]


def test_a_key_that_prints_as_its_address_gives_way_to_its_position():
    model = nn.Module()
    model.gains = {object(): nn.Parameter(1.0), (1, 2): nn.Parameter(2.0)}
    assert list(model.state_dict()) == ["gains.0", "gains.(1, 2)"]


def test_bare_weights_are_held():
    model, gain, count = nn.Module(), nn.Parameter(2.0), gorg.variable(0)
    model.scaled = nn.Parameter([1.0]) / 2
    model.parts = types.SimpleNamespace(mean=nn.Buffer(0.0))
    model.forward = lambda x: x * gain + count
    assert list(model.state_dict()) == ["scaled.0", "parts.mean", "forward.gain"]
    with pytest.raises(gorg.TypeCheckError, match=r"forward\.gain cannot be replaced"):
        nn.functional_call(model, {"forward.gain": 3.0}, X)


class Closing(nn.Module):
    def __init__(self):
        self.body = nn.Sequential(lambda x: x * self.scale, self.activate, nn.Linear(2, 2))
        self.head = head = nn.Linear(2, 2)
        self.both = nn.Sequential(lambda x: apply(self.body, x), lambda x: head(x))
        self.scale, self.known, self.log = 2, {head, nn.ReLU()}, logging.getLogger()
        self.predict, self.optimizer = gorg.jit(self.forward), gorg.optim.Adam()
        self.rng = gorg.random.Generator(0)

    def activate(self, x):
        return nn.relu(x) * self.scale

    def forward(self, x):
        self.last = self.both(x)
        return self.last


def test_references_to_what_is_held_already_add_no_entry():
    model, names = Closing(), ["body.2.weight", "body.2.bias", "head.weight", "head.bias"]
    assert list(copy.deepcopy(model).state_dict()) == names
    model.optimizer.minimize(model(nn.Linear(2, 2)(X)).sum())
    model.predict(X)
    model.trainer = types.SimpleNamespace(model=model, other=nn.Linear(1, 1))
    assert list(model.state_dict()) == names
    model.body.freeze()
    assert [x.trainable for x in model.parameters()] == [False, False, True, True]


def test_a_closure_holds_only_the_attributes_that_it_names():
    run = types.SimpleNamespace(scale=2, used=nn.Linear(2, 2, bias=False), other=nn.Linear(2, 2))
    model = nn.Sequential(lambda x: run.used(x) * run.scale)
    assert list(model.state_dict()) == ["0.run.used.weight"]
    assert "0.run.used.weight" in model.summary()


@pytest.mark.parametrize("kind", [set, frozenset, itertools.cycle])
def test_what_has_no_name_of_its_own_is_refused(kind, tmp_path):
    model = nn.Module()
    model.parts = [kind([nn.Linear(1, 1)])]
    for use in model.state_dict, model.freeze, lambda: model.save(tmp_path / "model"):
        with pytest.raises(gorg.TypeCheckError, match=r"parts\.0 is a set, .* list or a dict"):
            use()
    model.parts = {1: nn.Parameter(1.0), "1": nn.Parameter(2.0)}
    with pytest.raises(gorg.TypeCheckError, match=r"both called parts\.1"):
        model.state_dict()


def test_a_checkpoint_without_a_wrapped_layer_loads_once_that_is_frozen(tmp_path):
    teacher = nn.BatchNorm1d(2)
    nn.save_checkpoint(tmp_path / "run", old := nn.Sequential(nn.Linear(2, 2)), epoch=1)
    model = nn.Sequential(nn.Linear(2, 2), lambda x: teacher(x))
    with pytest.raises(gorg.TypeCheckError, match=r"1\.teacher\.weight is missing"):
        nn.load_checkpoint(tmp_path / "run", model)
    teacher.freeze()
    assert nn.load_checkpoint(tmp_path / "run", model) == {"epoch": 1}
    assert_equal(model[0].state_dict(), old[0].state_dict())


def test_a_layers_weight_is_held_through_an_expression():
    model = nn.Module()
    model.tied = nn.Embedding(5, 2).weight.T
    assert [x.shape for x in model.state_dict().values()] == [(5, 2)]


def test_a_layer_that_is_only_in_a_cache_is_refused():
    layer = functools.lru_cache(lambda: nn.Linear(2, 2))
    model = nn.Sequential(lambda x: layer()(x))
    model(X)
    with pytest.raises(gorg.TypeCheckError, match="cache"):
        model.state_dict()


def test_a_file_may_lack_a_wrapped_layer_only_if_that_is_frozen(tmp_path):
    head, backbone = nn.Linear(2, 2), nn.Linear(2, 2)
    nn.Sequential(nn.Identity(), head).save(path := tmp_path / "head")
    model = nn.Sequential(lambda x: backbone(x), head)
    with pytest.raises(gorg.TypeCheckError, match="backbone.weight is missing"):
        model.load(path)
    backbone.freeze()
    assert model.load(path) == ([], [])

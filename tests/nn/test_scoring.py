"""`accuracy`: what it counts, what it leaves alone, and when it compiles."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_equal

import gorg
from gorg import nn
from gorg.nn import scoring

X, Y = np.eye(5, dtype="f4"), np.array([0, 1, 0, 0, 4])


@pytest.fixture
def compiles(monkeypatch):
    found = []

    def counted(*args):
        found.append(args)
        return gorg.Executable(*args)

    monkeypatch.setattr(scoring, "Executable", counted)
    return found


class Counting(nn.Module):
    def __init__(self):
        self.calls, self.sign = nn.Buffer(0), 1.0

    def forward(self, x):
        x = gorg.scan(lambda y, _: (y * self.sign, None), x, length=1)[0]
        return gorg.with_updates(x, {self.calls: self.calls + 1})


def test_it_scores_every_sample_with_one_compile_and_changes_nothing(backend, compiles):
    model = nn.Sequential(nn.Dropout(1), nn.BatchNorm1d(5).freeze(), Counting())
    before = model.state_dict()
    assert [nn.accuracy(model, X, Y, size, backend=backend) for size in (1, 2, 3, 9)] == [0.6] * 4
    assert len(compiles) == 1 and not model[1].weight.trainable
    assert_equal(model.state_dict(), before)


def test_it_follows_every_change_to_a_model(compiles):
    def score():
        return nn.accuracy(model, X, Y, 2, backend="numpy"), len(compiles)

    def reading(columns):
        layer = nn.Linear(5, 5, bias=False)
        layer.weight.value = X[columns]
        return layer

    model = nn.Sequential(reading([0, 1, 2, 3, 4]), Counting())
    assert score() == (0.6, 1)
    model[0].weight.value = X[[1, 0, 2, 3, 4]]
    assert score() == (0.2, 1)
    model[0] = reading([2, 1, 0, 3, 4])
    assert score() == (0.6, 2)
    model[1].sign = -1.0
    assert score() == (0.4, 3)
    model.append(gorg.negative)
    assert score() == (0.6, 4)


def test_it_keeps_no_model_alive():
    model = nn.Linear(5, 5)
    nn.accuracy(model, X, Y, 2, backend="numpy")
    weight = weakref.ref(model.weight)
    del model
    gc.collect()
    assert weight() is None


def test_a_function_that_needs_real_sizes_and_labels_for_each_position():
    def model(x):
        return x.reshape(len(x), 1, 5) * np.array([[1], [-1]], "f4")

    assert nn.accuracy(model, X, np.stack([Y, Y], 1), 2, backend="numpy") == 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, Y[:, None], 2), r"predicts i64\[2\] for the labels i64\[2, 1\]"),
        ((X, Y[:4], 2), "one entry for each sample"),
        ((X, X, 2), "class indices"),
        ((X, Y + 1, 2), "label 5 is out of bounds for 5 classes"),
        ((X[:0], Y[:0], 2), "no samples"),
        ((X, Y, 0), "batch_size is an int from 1 up"),
    ],
)
def test_refusals_name_the_cause(arguments, message):
    with pytest.raises(gorg.GorgError, match=message):
        nn.accuracy(nn.Identity(), *arguments, backend="numpy")


def test_a_list_of_floats_takes_the_dtype_of_the_model():
    layer = nn.Linear(2, 2, bias=False)
    layer.weight.value = [[1, 0], [0, 1]]
    for model in (layer, nn.Identity()):
        assert nn.accuracy(model, [[0.1, 0.2], [0.4, 0.3]], [1, 1], 2) == 0.5

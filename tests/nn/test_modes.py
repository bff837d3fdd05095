"""The mode reaches all that a model calls, and training never guesses it."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gorg
from gorg import nn

X = np.arange(1, 13, dtype="f4").reshape(3, 4)


class Reading(nn.Module):
    def forward(self, x):
        return x * (not self.training)


class Asking(nn.Module):
    def forward(self, x, train=False):
        return nn.Dropout(1)(x, train=train)


DROPPING = [
    nn.Dropout(1),
    functools.partial(nn.dropout, p=1),
    lambda x: nn.dropout(x, 1),
    lambda x, training=True: nn.dropout(x, 1, training),
    lambda x, train=False: nn.Dropout(1)(x, train=train),
    gorg.jit(nn.Dropout(1)),
    gorg.vmap(nn.Dropout(1)),
    lambda x: gorg.scan(lambda c, _: (nn.dropout(c, 1), None), x, length=2)[0],
    lambda x: nn.attention(x[:, None], x[:, None], x[:, None], dropout_p=1)[:, 0],
    Reading(),
    Asking(),
]


@pytest.mark.parametrize("layer", DROPPING)
def test_the_mode_reaches_functions(layer):
    model = nn.Sequential(layer)
    found = [gorg.evaluate(model(X, train=train)) for train in (True, None, False)]
    assert_allclose(found, [0 * X, X, X])


def test_a_mode_that_a_function_is_given_holds():
    always = nn.Sequential(functools.partial(nn.dropout, p=1, training=True))
    assert_array_equal(gorg.evaluate([always(X), nn.dropout(X, 1)]), 0)


def first(layer, copies=1):
    return lambda x: layer(*[x] * copies)[0]


@pytest.mark.parametrize(
    "layer",
    [
        *DROPPING,
        nn.dropout,
        nn.BatchNorm1d(4),
        lambda x: nn.batch_norm(x, np.zeros(4, "f4"), np.ones(4, "f4")),
        first(nn.LSTM(4, 4, 2, dropout=0.5)),
        first(nn.MultiheadAttention(4, 2, dropout=0.5), 3),
    ],
)
def test_training_with_no_mode_is_refused(layer):
    optimizer = gorg.optim.SGD()
    for model in nn.Sequential(layer, nn.Linear(4, 1)), nn.Sequential(nn.Linear(4, 4), layer):
        with pytest.raises(gorg.TypeCheckError, match=r"(?s)test_modes.py:\d+.*train=True"):
            optimizer.minimize(model(gorg.constant(X)).sum())
        for train in True, False:
            assert optimizer.minimize(model(gorg.constant(X), train=train).sum())


def test_a_forward_that_is_called_directly_has_no_mode():
    linear, optimizer = nn.Linear(4, 4), gorg.optim.SGD()
    for layer in nn.Dropout(1), Reading():
        assert_array_equal(gorg.jit(layer.forward)(X), X)
        with pytest.raises(gorg.TypeCheckError, match="train=True"):
            gorg.jit(lambda x, f=layer.forward: optimizer.step(f(linear(x)).sum()))(X)


def test_gradients_of_ones_own_need_a_mode_too():
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout())
    weights = model.parameters()
    grads = gorg.gradients((model(X) ** 2).sum(), weights)
    with pytest.raises(gorg.TypeCheckError, match="train=True"):
        gorg.optim.SGD().apply_gradients(dict(zip(weights, grads, strict=True)))


def test_no_mode_is_needed_where_it_changes_nothing_or_for_a_prediction():
    same = nn.Dropout(0), nn.BatchNorm1d(4, track_running_stats=False), first(nn.GRU(4, 4, 2))
    student, teacher = nn.Sequential(*same), nn.Sequential(nn.Linear(4, 4), nn.Dropout())
    y = student(X)
    loss = nn.mse_loss(y, gorg.stop_gradient(teacher(X))) + nn.cross_entropy(
        y, teacher(X).argmax(1)
    )
    assert set(student.parameters()) < set(gorg.optim.SGD().minimize(loss))


def test_inference_with_no_mode_has_the_kernels_of_train_false():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 2))
    x = gorg.input("x", "f32[n, 4]")
    unsaid, said = (gorg.compile([x], model(x, train=train)).kernels for train in (None, False))
    assert [kernel.source for kernel in unsaid] == [kernel.source for kernel in said]


def test_statistics_move_in_a_traced_function_that_drops_the_result():
    norm = nn.BatchNorm1d(4, momentum=1)
    gorg.jit(lambda x: (norm(x, train=True), None)[1])(X)
    assert_allclose(norm.running_mean.value, X.mean(0))


def test_training_without_an_optimiser_needs_a_mode_too():
    model = nn.Sequential(nn.Dropout(), nn.Linear(4, 1))
    weights, bias = model.state_dict(), model[1].bias

    def loss(weights, x, **mode):
        return nn.functional_call(model, weights, x, **mode).sum()

    with pytest.raises(gorg.TypeCheckError, match="train=True"):
        gorg.grad(loss)(weights, X)
    with pytest.raises(gorg.TypeCheckError, match="train=True"):
        gorg.compile([], [], updates={bias: bias - gorg.gradients((model(X) ** 2).sum(), bias)})
    assert gorg.grad(loss)(weights, X, train=False)["1.bias"] == 3
    assert_allclose(gorg.grad(loss, 1)(weights, X), np.tile(weights["1.weight"], (3, 1)))

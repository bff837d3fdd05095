"""What changes by itself in a compiled step: running statistics, and dropout's draws."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gorg
from gorg import nn

X = np.array([[1, 2], [3, 8], [8, 5]], "f4")


def assert_has_seen(norm, *batches):
    mean, variance = np.zeros(2), np.ones(2)
    for x in batches:
        mean, variance = 0.9 * mean + 0.1 * x.mean(0), 0.9 * variance + 0.1 * x.var(0, ddof=1)
    assert_allclose([norm.running_mean.value, norm.running_var.value], [mean, variance], 1e-5)
    assert norm.num_batches_tracked.value == len(batches)


def test_only_the_uses_that_an_executable_reaches_are_chained_in_order(backend):
    norm, x = nn.BatchNorm1d(2), gorg.input("x", "f32[n, 2]")
    first, unused, last = (norm(y, train=True) for y in (x, x + 1, x * x))
    infer = gorg.compile([x], norm(x), backend=backend)
    both, one = (gorg.compile([x], y, backend=backend) for y in ([last, first], last))
    gorg.evaluate(unused, {x: X})
    assert_has_seen(norm)
    both(X)
    assert_has_seen(norm, X, X * X)
    one(X[:2])
    expected = (X - norm.running_mean.value) / np.sqrt(norm.running_var.value + 1e-5)
    assert_allclose(infer(X), expected, 1e-5)
    assert_has_seen(norm, X, X * X, X[:2] ** 2)


def test_tracing_again_chains_nothing():
    norm = nn.BatchNorm1d(2)
    step = gorg.jit(lambda x: norm(x, train=True) + norm(2 * x, train=True))
    step(X), step(X[:2]), step(X)
    assert step.compile_count == 2
    assert_has_seen(norm, X, 2 * X, X[:2], 2 * X[:2], X, 2 * X)


def test_a_step_that_keeps_only_gradients_still_updates():
    norm = nn.BatchNorm1d(2)
    gorg.jit(gorg.grad(lambda x: (norm(x, train=True) * X).sum()))(X)
    assert_has_seen(norm, X)


def test_a_batch_of_one_is_refused_and_changes_nothing(backend):
    norm, x = nn.BatchNorm1d(2), gorg.input("x", "f32[n, 2]")
    with pytest.raises(gorg.TypeCheckError, match="n >= 2"):
        gorg.compile([x], norm(x, train=True), backend=backend)(X[:1])
    assert_has_seen(norm)


def test_any_other_update_of_the_statistics_is_refused():
    norm = nn.BatchNorm1d(2)
    with pytest.raises(gorg.TypeCheckError, match="has two updates"):
        gorg.compile([], norm(X, train=True), updates={norm.running_mean: norm.weight})


@pytest.mark.parametrize(
    ("place", "around"),
    [
        ("a loop", lambda f, x: gorg.scan(lambda c, _: (f(c), None), x, length=2)[0]),
        ("a loop", lambda f, x: gorg.while_loop(lambda c: c.sum() > 9, f, x)),
        ("a branch", lambda f, x: gorg.cond(x.sum() > 0, f, lambda y: y, x)),
        ("a vmap", lambda f, x: gorg.vmap(f)(x[None])[0]),
    ],
)
def test_statistics_cannot_be_updated_inside_but_can_be_read(place, around):
    norm, x = nn.BatchNorm1d(2), gorg.input("x", "f32[n, 2]")
    with pytest.raises(gorg.TypeCheckError, match=f"cannot be updated inside {place}"):
        around(lambda y: norm(y, train=True), x)
    assert str(around(norm, x).type) == "f32[n, 2]"


def test_functional_call_leaves_statistics_that_it_was_given():
    norm = nn.BatchNorm1d(2)
    gorg.compile([], nn.functional_call(norm, norm.state_dict(), X, train=True))()
    assert_has_seen(norm)
    gorg.compile([], nn.functional_call(norm, norm.parameters(), X, train=True))()
    assert_has_seen(norm, X)


def test_dropout_draws_afresh_follows_the_seed_and_shares_its_mask_with_the_gradient(backend):
    x, layer, ones = gorg.input("x", "f32[n]"), nn.Dropout(0.25), np.ones(4000, "f4")
    y, other = layer(x, train=True), layer(x, train=True)
    step = gorg.compile([x], [y, gorg.gradients(y.sum(), x), other], backend=backend)
    gorg.random.seed(3)
    reference = gorg.evaluate(y, {x: ones})
    (first, grad, beside), (second, *_) = step(ones), step(ones)
    assert_array_equal([first, grad], [reference] * 2)
    assert set(first) == {0, np.float32(4 / 3)} and abs(first.mean() - 1) < 0.04
    for draw in (beside, second):
        assert abs(np.corrcoef(first, draw)[0, 1]) < 0.06
    gorg.random.seed(3)
    assert_array_equal(step(ones)[0], first)


def test_dropout_of_nothing_and_of_everything():
    assert_array_equal(gorg.evaluate([nn.dropout(X, 0), nn.dropout(X, 1)]), [X, 0 * X])


def test_a_seed_reproduces_training_whenever_lazy_layers_are_made():
    def losses(seed, size):
        gorg.random.seed(seed)
        model = nn.Sequential(nn.Linear(size, 8), nn.Dropout(0.2), nn.tanh, nn.Linear(8, 3))
        optimizer = gorg.optim.SGD(0.1)

        @gorg.jit(backend="numpy")
        def step(x, y):
            loss = nn.cross_entropy(model(x, train=True), y)
            return gorg.with_updates(loss, optimizer.minimize(loss))

        return [step(X[:n], np.arange(n)) for n in (3, 2, 3)]

    assert losses(1, 2) == losses(1, None) != losses(2, 2)

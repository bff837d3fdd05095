"""No update vanishes: `step` commits, and an update that would be lost is refused."""

import copy

import numpy as np
import pytest

import gorg
from gorg.optim import SGD, Adam

HERE = r"test_step.py:\d+"


@pytest.fixture
def w():
    return gorg.variable(1.0, "w")


@pytest.fixture
def v():
    return gorg.variable(1.0, "v")


def test_a_step_commits_though_its_result_is_unused(w, backend):
    optimizer = SGD(0.25)

    @gorg.jit(backend=backend)
    def step(x):
        optimizer.step((w * x).sum() ** 2)

    step(np.ones(1)), step(np.full(2, 0.5)), step(np.full(4, 0.25))
    assert (w.value, optimizer.step_count) == (0.125, 3)


@pytest.mark.parametrize(
    "wrap",
    [
        gorg.grad,
        lambda f: gorg.jit(gorg.grad(f)),
        lambda f: lambda x: gorg.vjp(f, x),
        lambda f: gorg.jit(f, signature="f64[] -> f64[]"),
        lambda f: gorg.jit(lambda x: gorg.jit(f, signature="f64[] -> f64[]")(x)),
        lambda f: gorg.jit(lambda x: (gorg.infer(f), f(x))[1]),
    ],
)
def test_a_step_commits_once_within_other_transforms(wrap, w):
    optimizer = SGD(0.25)
    wrap(lambda x: optimizer.step((w * x) ** 2))(1.0)
    assert (w.value, optimizer.step_count) == (0.5, 1)


def test_a_step_compiles_to_the_kernels_of_minimize():
    model, optimizer = gorg.nn.Linear(3, 2), Adam()

    def kernels(finish):
        step = gorg.jit(lambda x: finish((model(x) ** 2).mean()))
        return [kernel.source for kernel in step.executable(np.ones((4, 3), "f4")).kernels]

    by_hand = kernels(lambda loss: gorg.with_updates(loss, optimizer.minimize(loss)))
    assert kernels(optimizer.step) == by_hand


def test_steps_of_different_weights_see_the_old_values_and_count_once(w, v):
    optimizer = SGD(0.5)
    gorg.jit(lambda: (optimizer.step(w * v, w), optimizer.step(w * v, v)), backend="numpy")()
    assert (w.value, v.value, optimizer.step_count) == (0.5, 0.5, 1)


def in_loop(f):
    return lambda x: gorg.scan(lambda c, _: ((f(c), c)[1], None), x, length=2)[0]


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda f: f(1.0), "only inside a function that gorg.jit"),
        (lambda f: gorg.jit(f)(gorg.input("x", "f64[]")), "only inside a function that gorg.jit"),
        (lambda f: gorg.jit(lambda x: f(x) + f(2 * x))(1.0), "has two updates"),
        (lambda f: gorg.jit(in_loop(f))(1.0), "cannot be updated inside a loop"),
        (lambda f: gorg.vmap(f)(np.ones(2)), "cannot be updated inside a vmap"),
        (lambda f: gorg.cond(True, f, f, 1.0), "cannot be updated inside a branch"),
    ],
)
def test_a_step_that_cannot_commit_is_refused(run, message, w):
    optimizer = SGD(0.25)
    with pytest.raises(gorg.TypeCheckError, match=f"(?s){message}") as caught:
        run(lambda x: optimizer.step(w * x))
    caught.match(HERE)
    assert w.value == 1


def by_update(a, b):
    a.update(b)
    return a


def by_item(a, b):
    for variable, value in b.items():
        a[variable] = value
    return a


MERGES = [
    lambda a, b: a | b,
    lambda a, b: dict(a) | b,
    lambda a, b: copy.copy(a).__ior__(b),
    lambda a, b: {**a, **b},
    lambda a, b: dict([*a.items(), *b.items()]),
    lambda a, b: by_update(dict(a), b),
    by_update,
    by_item,
]


@pytest.mark.parametrize("merge", MERGES)
@pytest.mark.parametrize("is_shared", [False, True])
def test_merged_updates_may_not_share_a_weight(merge, is_shared, w, v):
    first = SGD(0.5)
    second = first if is_shared else SGD(0.5)

    def updates(*wrt):
        return merge(first.minimize(w * v, wrt), second.minimize(w * v, v))

    for build in (
        lambda *wrt: gorg.compile([], [], updates=updates(*wrt), backend="numpy"),
        lambda *wrt: gorg.jit(lambda: gorg.with_updates(0, updates(*wrt)), backend="numpy"),
    ):
        w.value = v.value = 1.0
        with pytest.raises(gorg.TypeCheckError, match=f"'v'.* two updates, from {HERE} and {HERE}"):
            build(w, v)()
        build(w)()
        assert (w.value, v.value) == (0.5, 0.5)


@pytest.mark.parametrize("merge", MERGES)
def test_an_update_of_ones_own_does_not_replace_an_optimisers(merge, w):
    with pytest.raises(gorg.TypeCheckError, match="has two updates"):
        gorg.compile([], [], updates=merge(SGD().minimize(w * w), {w: 0.9 * w}))


def projected(updates, w):
    for limit in (0.6, 0.75):
        updates[w] = gorg.maximum(updates[w], limit)
    return updates


def without(updates, w):
    del updates[w]
    return updates


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (projected, 0.75),
        (without, 1),
        (lambda updates, w: updates | {w: 3 * updates[w]}, 1.5),
        (lambda updates, w: {x: gorg.where(w > 0, new, x) for x, new in updates.items()}, 0.5),
        (lambda updates, w: gorg.cond(w < 0, lambda: updates, lambda: {x: x for x in updates}), 1),
    ],
)
def test_updates_can_be_edited(edit, expected, w):
    optimizer = SGD(0.25)
    step = gorg.jit(lambda: gorg.with_updates(0, edit(optimizer.minimize(w * w), w)))
    for run in (step, gorg.compile([], [], updates=edit(optimizer.minimize(w * w), w))):
        w.value = 1.0
        run()
        assert w.value == expected


def test_updates_can_be_passed_out_of_a_branch(w):
    optimizer = SGD(0.25)

    def step(x):
        arms = lambda: optimizer.minimize(w * w), lambda: optimizer.minimize(-w)
        return gorg.with_updates(x, gorg.cond(x > 0, *arms))

    gorg.jit(step, backend="numpy")(-1.0)
    assert w.value == 1.25


@pytest.mark.parametrize(
    "run",
    [
        lambda f: gorg.jit(lambda x: (f(x), x)[1])(1.0),
        lambda f: gorg.jit(lambda x: (f(x), x)[1], signature="f64[] -> f64[]")(1.0),
        lambda f: gorg.jit(gorg.grad(lambda x: (f(x), x)[1]))(1.0),
        lambda f: gorg.vjp(lambda x: (f(x), x)[1], 1.0),
        lambda f: gorg.vmap(lambda x: (f(x), x)[1])(np.ones(2)),
        lambda f: gorg.jit(in_loop(f))(1.0),
    ],
)
def test_updates_that_are_dropped_are_refused(run, w):
    for f in (lambda x: SGD().minimize(w * x), lambda x: gorg.with_updates(x, {w: w + x})):
        with pytest.raises(gorg.TypeCheckError, match=f"carries the update of .*'w'.* {HERE}"):
            run(f)


def test_updates_that_are_returned_or_differentiated_away_are_refused(w):
    def carried(x):
        return gorg.with_updates(x * x, {w: w + x})

    for f in (
        gorg.jit(lambda x: (x, SGD().minimize(w * x))),
        gorg.jit(gorg.grad(carried)),
        gorg.grad(carried),
    ):
        with pytest.raises(gorg.TypeCheckError, match="no result carries"):
            f(1.0)
    with pytest.raises(gorg.TypeCheckError, match="cannot be updated inside a loop"):
        in_loop(carried)(gorg.input("x", "f64[]"))
    assert w.value == 1


def test_a_loss_with_no_gradient_is_refused(w, v):
    for loss, wrt in [(1.0 * (w > 0), None), (gorg.stop_gradient(w), None), (w * w, v)]:
        with pytest.raises(gorg.TypeCheckError, match=f"(?s)no gradient.*{HERE}"):
            SGD().minimize(loss, wrt)
    assert {w, v} < set(SGD().minimize(gorg.log(1 + gorg.exp(w)), [w, v]))

"""The optimisers, against known numbers and against the same rules in NumPy."""

from types import SimpleNamespace

import numpy as np
import pytest

import gorg
from gorg.optim import SGD, Adadelta, Adagrad, Adam, AdamW, RMSProp
from tests.ir.programs import count, kinds, program_of, temporaries
from tests.ops.checks import assert_same


def trajectory(optimizer, start, grads, backend):
    """The weight after each step along the given gradients."""
    w = gorg.variable(start)
    g = gorg.input("g", w.type)
    step = gorg.compile([g], [], updates=optimizer.minimize((w * g).sum()), backend=backend)
    found = []
    for grad in grads:
        step(grad)
        found.append(w.value)
    return np.array(found)


def sgd(w, grads, rate, momentum=0, weight_decay=0, nesterov=False):
    velocity = 0
    for g in grads:
        g = g + weight_decay * w
        velocity = momentum * velocity + g
        w = w - rate * (g + momentum * velocity if nesterov else velocity)
        yield w


def adam(w, grads, rate, betas=(0.9, 0.999), eps=1e-8, weight_decay=0):
    m = v = 0
    for t, g in enumerate(grads, 1):
        g = g + weight_decay * w
        m, v = betas[0] * m + (1 - betas[0]) * g, betas[1] * v + (1 - betas[1]) * g**2
        w = w - rate * m / (1 - betas[0] ** t) / (np.sqrt(v / (1 - betas[1] ** t)) + eps)
        yield w


def adamw(w, grads, rate, weight_decay=0.01):
    for move in np.diff([0 * w, *adam(0, grads, rate)], axis=0):
        w = w * (1 - rate * weight_decay) + move
        yield w


def rmsprop(w, grads, rate, alpha=0.99, momentum=0, centered=False):
    v = mean = velocity = 0
    for g in grads:
        v, mean = alpha * v + (1 - alpha) * g**2, alpha * mean + (1 - alpha) * g
        velocity = momentum * velocity + g / (np.sqrt(v - centered * mean**2) + 1e-8)
        w = w - rate * velocity
        yield w


def adagrad(w, grads, rate, lr_decay=0, initial_accumulator_value=0):
    total = initial_accumulator_value
    for t, g in enumerate(grads):
        total = total + g**2
        w = w - rate / (1 + t * lr_decay) * g / (np.sqrt(total) + 1e-10)
        yield w


def adadelta(w, grads, rate):
    v = u = 0
    for g in grads:
        v = 0.9 * v + 0.1 * g**2
        delta = np.sqrt(u + 1e-6) / np.sqrt(v + 1e-6) * g
        u, w = 0.9 * u + 0.1 * delta**2, w - rate * delta
        yield w


@pytest.mark.parametrize(
    ("nesterov", "expected"), [(False, [0.9, 0.71, 0.439]), (True, [0.81, 0.539, 0.1951])]
)
def test_momentum_does_not_lag(nesterov, expected, backend):
    found = trajectory(SGD(0.1, 0.9, nesterov=nesterov), 1.0, [1.0] * 3, backend)
    assert found == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_adam_adds_eps_after_correcting_the_bias(dtype, backend):
    assert trajectory(Adam(), dtype(0), [dtype(1e-8)], backend) == pytest.approx([-5e-4], rel=1e-6)


def test_adam_can_add_eps_before_correcting_the_bias(backend):
    found = trajectory(Adam(eps_form="tensorflow"), 0.0, [1e-8], backend)
    assert found == pytest.approx([-3.0653e-5], rel=2e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("kind", "reference", "options"),
    [
        (SGD, sgd, {}),
        (SGD, sgd, {"momentum": 0.9, "weight_decay": 0.1}),
        (SGD, sgd, {"momentum": 0.5, "nesterov": True}),
        (Adam, adam, {}),
        (Adam, adam, {"betas": (0.5, 0.9), "eps": 0.01, "weight_decay": 0.1}),
        (Adam, adam, {"betas": (0, 0)}),
        (AdamW, adamw, {"weight_decay": 0.5}),
        (RMSProp, rmsprop, {"alpha": 0.9, "momentum": 0.5, "centered": True}),
        (Adagrad, adagrad, {"lr_decay": 0.1, "initial_accumulator_value": 0.5}),
        (Adadelta, adadelta, {}),
    ],
)
def test_steps_match_numpy_on_every_axis(kind, reference, options, dtype, backend):
    start, *grads = np.random.default_rng(0).standard_normal((21, 2, 3, 7)).astype(dtype)
    optimizer = kind(0.01, **options)
    found = trajectory(optimizer, start, grads, backend)
    expected = list(reference(np.float64(start), np.float64(grads), 0.01, **options))
    assert_same(found, np.array(expected, dtype), "order")
    assert optimizer.step_count == 20


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"l1": 0.5}, [3.5, -4.5, 0, 12.5]),
        ({"clip_value": 3.5}, [3, -3.5, 0, 3.5]),
        ({"clip_norm": 6.5}, [1.5, -2, 0, 6]),
        ({"clip_norm": 100}, [3, -4, 0, 12]),
        ({"clip_value": 2, "clip_norm": 3**0.5, "weight_decay": 1, "l1": 1}, [5, -6, 0, 14]),
    ],
)
def test_gradients_are_clipped_together_and_then_decayed(options, expected, backend):
    a, b = gorg.variable(np.float32([3, -4, 0])), gorg.variable(12.0)
    updates = SGD(1, **options).apply_gradients({a: a, b: b})
    gorg.compile([], [], updates=updates, backend=backend)()
    assert np.array([3, -4, 0, 12]) - [*a.value, b.value] == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize("kind", [Adam, AdamW, RMSProp, Adagrad, Adadelta])
def test_an_update_fuses_with_its_gradient_and_divides_once(kind):
    x, w = gorg.input("x", "f32[n, 30]"), gorg.variable(np.ones((30, 30), np.float32))
    optimizer = kind(weight_decay=0.1, l1=0.1, clip_value=1)
    program = program_of([x], [], optimizer.minimize(((x @ w) * x).sum()))
    assert not any(buffer.shape == (30, 30) for buffer in temporaries(program))
    (update,) = (kernel for kernel in program.kernels if kernel.writes[0].shape == (30, 30))
    only = SimpleNamespace(kernels=[update])
    assert (kinds(only), count(only, "div"), count(only, "sqrt")) == (["contraction"], 1, 1)


def test_counting_the_steps_of_each_weight_takes_few_kernels():
    weights = [gorg.variable(np.ones(100 + n, np.float32)) for n in range(40)]
    program = program_of([], [], Adam().apply_gradients({w: w for w in weights}))
    assert len(program.kernels) <= 40 + 5


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: SGD(momentum=0.9),
        lambda: Adam(betas=(0.9, 0.9)),
        lambda: RMSProp(alpha=0.9, momentum=0.9, centered=True),
        Adadelta,
    ],
)
def test_the_state_of_a_dead_unit_ends_at_zero_and_not_at_a_subnormal(optimizer):
    w, g = gorg.variable(np.ones(3, np.float32)), gorg.input("g", "f32[]")
    step = gorg.compile([g], [], updates=optimizer().minimize(w.sum() * g))
    for grad in [1] + [0] * 1200:
        step(grad)
    state = [x.value for x in step.variables if x is not w and x.shape == (3,)]
    assert state
    assert not np.any(state)


def test_subnormal_moments_are_kept_where_eps_lets_them_count():
    grads = np.float32([1e-19] * 3)
    found = trajectory(Adam(eps=0), np.float32(0), grads, "llvm")
    assert found == pytest.approx([-1e-3, -2e-3, -3e-3], rel=1e-3)


def test_a_weight_counts_only_the_steps_that_trained_it(backend):
    model, optimizer = gorg.nn.Module(), Adam(0.125)
    model.early, model.late = gorg.nn.Parameter(0.0), gorg.nn.Module()
    model.late.weight = gorg.nn.Parameter(0.0)
    for switch in (model.late.freeze, model.late.unfreeze):
        switch()
        updates = optimizer.minimize(model.early + model.late.weight, model.parameters())
        step = gorg.compile([], [], updates=updates, backend=backend)
        step(), step()
    assert (model.early.value, model.late.weight.value) == pytest.approx((-0.5, -0.25))
    assert optimizer.step_count == 4


def test_assigning_the_rate_needs_no_recompile(backend):
    single, double, optimizer = gorg.variable(np.float32(0)), gorg.variable(0.0), SGD(1)
    updates = optimizer.apply_gradients({single: 1, double: 1})
    step = gorg.compile([], [], updates=updates, backend=backend)
    step()
    optimizer.learning_rate = 0.25
    step()
    assert (single.value, double.value, optimizer.learning_rate) == (-1.25, -1.25, 0.25)


@pytest.mark.parametrize("has_step", [False, True])
def test_assigning_the_rate_in_a_trace_is_refused_by_its_name(has_step):
    w, optimizer = gorg.variable(np.float32(1)), SGD(0.5)

    def f(x):
        if has_step:
            optimizer.step(w * x)
        optimizer.learning_rate = 0.25
        return x

    with pytest.raises(gorg.TypeCheckError, match=r"'learning_rate'.* is assigned inside a trace"):
        gorg.jit(f, backend="numpy")(np.float32(1))
    gorg.compile([], [], updates=optimizer.minimize(w), backend="numpy")()
    assert (w.value, optimizer.learning_rate) == (0.5, 0.5)


def test_a_schedule_sees_the_steps_taken_so_far(backend):
    optimizer = SGD(lambda step: 0.5**step)
    found = trajectory(optimizer, np.float32(0), [np.float32(1)] * 3, backend)
    assert_same(found, np.float32([-1, -1.5, -1.75]), "maths")
    with pytest.raises(ValueError, match="follows a schedule"):
        optimizer.learning_rate = 0.1


def test_by_default_only_the_trainable_floats_of_the_loss_move():
    w, unused = gorg.variable(1.0), gorg.variable(1.0)
    frozen, count = gorg.variable(1.0, trainable=False), gorg.variable(2)
    updates = Adam().minimize(w * frozen * count)
    assert [x in updates for x in (w, unused, frozen, count)] == [True, False, False, False]


@pytest.mark.parametrize("form", [list, iter, lambda xs: {"a": xs}, lambda xs: {0: xs[0]}.values()])
def test_two_optimisers_make_parameter_groups(form, backend):
    a, b = gorg.variable(1.0), gorg.variable(2.0)
    updates = SGD(0.25).minimize(a * b, form([a])) | SGD(0.5).minimize(a * b, b)
    gorg.compile([], [], updates=updates, backend=backend)()
    assert (a.value, b.value) == (0.5, 1.5)


def test_building_a_step_again_keeps_the_state(backend):
    w, optimizer = gorg.variable(1.0), SGD(0.1, 0.9)
    for _ in range(3):
        gorg.compile([], [], updates=optimizer.minimize(w), backend=backend)()
    assert (w.value, optimizer.step_count) == (pytest.approx(0.439), 3)


@pytest.mark.opencl_sample
def test_a_step_that_raises_changes_nothing(backend):
    w, labels, optimizer = gorg.variable(np.zeros((2, 10))), gorg.input("y", "i64[2]"), Adam(0.5)
    loss = gorg.nn.cross_entropy(w, labels)
    step = gorg.compile([labels], loss, updates=optimizer.minimize(loss), backend=backend)
    with pytest.raises(gorg.BoundsError, match="label 10"):
        step([0, 10])
    assert [variable for variable in step.variables if variable.value.any()] == [
        variable for variable in step.variables if variable.name == "learning_rate"
    ]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda w: SGD(-1), "the rate is a number that is at least 0"),
        (lambda w: SGD([w], 0.1), "takes the rate first"),
        (lambda w: SGD(np.nan), "the rate is a number"),
        (lambda w: SGD(0.1, nesterov=True), "needs a momentum"),
        (lambda w: Adam(betas=(0.9, 1)), "each of betas .* below 1"),
        (lambda w: Adam(1e-3, 0.9), "betas is a pair"),
        (lambda w: Adam(eps=-1), "eps is a number"),
        (lambda w: Adam(eps_form="keras"), "eps_form is 'pytorch' or 'tensorflow', not 'keras'"),
        (lambda w: AdamW(weight_decay=-1), "weight_decay is a number"),
        (lambda w: RMSProp(alpha=1), "alpha is .* below 1"),
        (lambda w: Adagrad(clip_norm=0), "clip_norm is .* above 0"),
        (lambda w: Adadelta(l1=True), "l1 is a number"),
        (lambda w: SGD().apply_gradients({gorg.nn.Buffer(1.0): 1}), "none of these .* trainable"),
        (lambda w: SGD("1e-3"), "is a number .* not '1e-3'"),
        (lambda w: SGD().minimize(w.sum(), gorg.nn.Linear(1, 1)), r"its .parameters\(\)"),
        (lambda w: gorg.optim.schedules.StepLR(SGD(), 3), "optimiser that takes a schedule"),
        (lambda w: gorg.optim.schedules.ReduceLROnPlateau(1).step(w[0]), "under gorg.jit"),
        (lambda w: SGD().minimize(w), "must be a scalar"),
        (lambda w: SGD().minimize(gorg.constant(1.0)), "no trainable variable"),
        (lambda w: SGD().minimize(w.sum(), []), "wrt holds no variable"),
        (lambda w: SGD().minimize(w.sum(), gorg.input("x", "f64[]")), "only a variable"),
        (lambda w: SGD().apply_gradients({w: np.ones(3)}), r"f64\[3\] cannot be"),
        (lambda w: SGD().apply_gradients({gorg.variable(1): 1}), "only a float variable"),
        (lambda w: SGD(lambda step: [0.1, 0.2]).minimize(w.sum()), "a schedule gives a scalar"),
    ],
)
def test_an_error_names_its_cause(function, message):
    with pytest.raises(gorg.GorgError, match=message):
        function(gorg.variable(np.ones(2)))


@pytest.mark.parametrize(
    ("name", "advice"), [("zero_grad", "step"), ("state_dict", "save_checkpoint"), ("x", "'x'")]
)
def test_a_method_of_pytorchs_names_its_replacement(name, advice):
    with pytest.raises(AttributeError, match=advice):
        getattr(SGD(), name)

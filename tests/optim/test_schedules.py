"""Schedules in compiled steps. Their numbers are compared with PyTorch's in test_pytorch.py."""

import math

import numpy as np
import pytest

import gorg
from gorg.optim import SGD, schedules
from gorg.optim.schedules import ReduceLROnPlateau
from tests.nn.widths import doubles

SCHEDULES = [
    schedules.StepLR(0.1, 7, gamma=0.5),
    schedules.StepLR(0.1, 7, gamma=0),
    schedules.MultiStepLR(0.1, [3, 3, 20]),
    schedules.MultiStepLR(0.1, []),
    schedules.ExponentialLR(0.1, 0.9),
    schedules.LinearLR(schedules.CosineAnnealingLR(0.1, 25), 0, total_iters=5),
    schedules.CosineAnnealingWarmRestarts(0.1, 4, eta_min=0.01),
    schedules.CosineAnnealingWarmRestarts(0.1, 2, T_mult=3),
    schedules.CyclicLR(0.01, 0.1, 3, 5, mode="exp_range", gamma=0.9),
    schedules.OneCycleLR(0.1, 25),
    schedules.OneCycleLR(0.1, 1),
    schedules.SequentialLR([0.3, schedules.ExponentialLR(0.1, 1e-20)], [29]),
    ReduceLROnPlateau(0.1),
    schedules.OneCycleLR(0.1, 25, anneal_strategy="linear"),
    schedules.SequentialLR([0.3, 0.1], [4]),
    lambda step: 0.1 / gorg.sqrt(step.astype(gorg.float32) + 1),
    lambda step: 0.25,
]


def rates_of(rates, backend):
    """A step that returns the rate that each of these gives to an f32 weight."""
    weights = [gorg.variable(np.float32(0)) for _ in rates]
    updates = {}
    for weight, rate in zip(weights, rates, strict=True):
        updates |= SGD(rate).apply_gradients({weight: -1})
    found = gorg.stack([updates.pop(weight) for weight in weights])
    return gorg.compile([], found, updates=updates, backend=backend)


def test_an_f32_step_follows_each_schedule_without_f64(backend):
    step = rates_of(SCHEDULES, backend)
    expected = [np.broadcast_to(gorg.evaluate(f(np.arange(30))), 30) for f in SCHEDULES]
    np.testing.assert_allclose(np.transpose([step() for _ in range(30)]), expected, rtol=2e-6)
    assert doubles(step._frozen) == []
    if backend == "opencl":
        assert not any("double" in kernel.source for kernel in step.kernels)


def test_a_formula_of_the_users_has_numpys_dtypes_and_is_rounded_once():
    step = rates_of([lambda step: 0.999999 ** (step + 10**6)], "llvm")
    assert step() == np.float32(0.999999**10**6)


def test_a_plateau_takes_a_16_bit_loss():
    plateau = ReduceLROnPlateau(1.0, patience=0)
    assert [plateau.step(gorg.bfloat16.type(2)) for _ in range(2)] == [1.0, 0.1]


def test_late_steps_keep_their_digits_in_f32():
    start = 2**40 - 1  # The restart after periods of 1, 2, 4, ..., 2**39.
    cases = [
        (schedules.ExponentialLR(1, 0.999999), 10**6, 0.999999**10**6),
        (schedules.CosineAnnealingLR(1, 10**6), 10**6 - 1, (np.pi / 2e6) ** 2),
        (schedules.CosineAnnealingWarmRestarts(1, 1, 2), start - 1, (np.pi / 2**40) ** 2),
        (schedules.CosineAnnealingWarmRestarts(1, 1, 2), start, 1),
    ]
    step = rates_of([lambda step, f=f, n=n: f(step + n) for f, n, _ in cases], "llvm")
    np.testing.assert_allclose(step(), [expected for *_, expected in cases], rtol=1e-6)


def test_one_cycle_stays_at_its_last_rate():
    found = gorg.evaluate(schedules.OneCycleLR(1.0, 10)(np.array([9, 10, 1000])))
    assert found == pytest.approx([4e-6] * 3)


def test_a_plateau_changes_the_rate_of_a_compiled_step(backend):
    plateau = ReduceLROnPlateau(1.0, "max", factor=0.5, patience=0, cooldown=1, min_lr=0.2)
    step = rates_of([plateau], backend)
    scores = [1, 2, 2, 2, np.nan, np.float32(3), 3, 3, 3]
    for score, rate in zip(scores, [1, 1, 0.5, 0.5, 0.25, 0.25, 0.2, 0.2, 0.2], strict=True):
        assert (plateau.step(score), *step()) == pytest.approx((rate, rate))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: schedules.StepLR(SGD(), 10), "the rate must be a number"),
        (lambda: schedules.StepLR(0.1, 0), "step_size is an int from 1 up"),
        (lambda: schedules.MultiStepLR(0.1, 5), "milestones is a list"),
        (lambda: schedules.MultiStepLR(0.1, [2.5]), "each of milestones is an int"),
        (lambda: schedules.ExponentialLR(0.1, -1), "gamma is a number"),
        (lambda: schedules.LinearLR(0.1, 100), "start_factor is .* from 0 to 1"),
        (lambda: schedules.CyclicLR(0.1, 1, mode="cos"), "mode is 'triangular', .* or"),
        (lambda: schedules.OneCycleLR(0.1, 10, div_factor=0), "div_factor is .* above 0"),
        (lambda: schedules.SequentialLR([1, 2], []), "there are 0 for 2 schedules"),
        (lambda: schedules.SequentialLR([1, 2, 3], [5, 4]), "must rise"),
        (lambda: ReduceLROnPlateau(0.1, factor=1), "factor is .* below 1"),
        (lambda: ReduceLROnPlateau(0.1).step([1, 2]), "the score must be one number"),
        (lambda: ReduceLROnPlateau(0.1).step(gorg.constant(1.0)), "the score must be one number"),
    ],
)
def test_an_error_names_its_cause(function, message):
    with pytest.raises(gorg.GorgError, match=message):
        function()


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: schedules.ExponentialLR(f, 1)])
def test_a_schedule_is_ordinary_python_and_sees_what_has_changed(wrap):
    settings = {"peak": 1.0}

    def schedule(step):
        if step < 2:
            return settings["peak"] * (step + 1) / 2
        return settings["peak"] / math.sqrt(step)

    weight, optimizer = gorg.variable(0.0), SGD(wrap(schedule))
    train = gorg.jit(lambda: optimizer.step(-weight))
    expected = 0.0
    for step in range(6):
        settings["peak"] = [1.0, 0.5, 0.1][step // 2]
        train()
        expected += schedule(step)
        assert weight.value == pytest.approx(expected, rel=1e-14)

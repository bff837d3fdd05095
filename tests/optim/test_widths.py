"""A step is worked out in its weights' dtype, in f32 for 16 bits, and in parts for complex ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gorg
from gorg import bfloat16, complex64, float16, float32
from gorg.optim import SGD, Adadelta, Adagrad, Adam, AdamW, RMSProp, schedules
from tests.nn.widths import doubles, frozen
from tests.optim.test_optimizers import trajectory

OPTIONS = {
    SGD: {"momentum": np.float64(0.9), "nesterov": True},
    Adam: {"betas": (np.float64(0.9), np.float64(0.99))},
    AdamW: {"eps_form": "tensorflow"},
    RMSProp: {"momentum": 0.5, "centered": True},
    Adagrad: {"lr_decay": 0.1, "initial_accumulator_value": np.float64(0.5)},
    Adadelta: {},
}
COMMON = {"weight_decay": np.float64(0.1), "l1": 0.1, "clip_value": 2, "clip_norm": np.float64(3)}


def step_of(optimizer, dtype):
    w = gorg.variable(np.ones(3, dtype))
    return frozen([], [], optimizer.minimize(abs(w * w).sum()))


@pytest.mark.parametrize("dtype", [float32, float16, bfloat16, complex64], ids=str)
@pytest.mark.parametrize("kind", OPTIONS)
def test_no_step_has_f64(kind, dtype):
    for rate in np.float64(0.1), schedules.OneCycleLR(0.1, 10):
        assert doubles(step_of(kind(rate, **OPTIONS[kind], **COMMON), dtype)) == []


@pytest.mark.parametrize("kind", OPTIONS)
def test_an_f64_schedule_widens_no_array(kind):
    for rate in lambda step: 1 / np.sqrt(step + 1), lambda step: np.float64(0.1):
        optimizer = kind(schedules.LinearLR(rate), **OPTIONS[kind], **COMMON)
        assert doubles(step_of(optimizer, float32), scalars=False) == []


def follow(optimizer, start, grads, backend):
    w = gorg.variable(start)
    g = gorg.input("g", w.type)
    step = gorg.compile([g], [], updates=optimizer.apply_gradients({w: g}), backend=backend)
    for grad in grads:
        step(grad)
    return w.value


@pytest.mark.sample(kind=[Adam])
@pytest.mark.parametrize("dtype", [float16, bfloat16], ids=str)
@pytest.mark.parametrize("kind", OPTIONS)
def test_a_16_bit_weight_is_the_rounded_f32_one(kind, dtype, backend):
    """The squares of these gradients are beyond f16 at both ends."""
    draws = np.random.default_rng(0).standard_normal((21, 4))
    start, grads = draws[0].astype(dtype), (draws[1:] * [0, 1e-5, 1, 500]).astype(dtype)
    found = follow(kind(0.01, **OPTIONS[kind], clip_norm=400), start, grads, backend)
    wide = follow(kind(0.01, **OPTIONS[kind], clip_norm=400), np.float32(start), grads, backend)
    assert_array_equal(found, wide.astype(dtype), strict=True)


def test_small_steps_add_up_and_an_assignment_replaces_them(backend):
    w = gorg.variable(np.ones((), bfloat16))
    step = gorg.compile([], [], updates=SGD(2**-12).minimize(w), backend=backend)
    for _ in range(67):
        step()
    assert w.value == 1 - 2**-6
    w.value = 0
    step()
    assert w.value == -(2**-12)


@pytest.mark.sample(kind=[Adam])
@pytest.mark.parametrize("kind", OPTIONS)
def test_a_complex_weight_is_two_real_ones(kind, backend):
    start, *grads = np.random.default_rng(0).standard_normal((6, 3, 2))
    pairs = [np.dot(x, [1, 1j]) for x in (start, grads)]
    found = follow(kind(0.01, **OPTIONS[kind], **COMMON), *pairs, backend)
    parts = trajectory(kind(0.01, **OPTIONS[kind], **COMMON), start, grads, "numpy")[-1]
    assert_allclose(found, parts @ [1, 1j], rtol=1e-12, strict=True)


def test_a_real_loss_of_a_complex_weight_falls():
    z, optimizer = gorg.variable(np.complex64(0)), SGD(0.25)
    gorg.jit(lambda: optimizer.step(abs(z - (2 + 4j)) ** 2), backend="numpy")()
    assert z.value == pytest.approx(1 + 2j)

"""Optimisers and schedules give PyTorch's numbers, from its names and defaults."""

import numpy as np
import pytest

import gorg
from gorg.optim import schedules

pytestmark = pytest.mark.peer


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-13)])
@pytest.mark.parametrize("clipping", [{}, {"clip_value": 1.0, "clip_norm": 3.0}])
@pytest.mark.parametrize(
    ("name", "arguments", "keywords"),
    [
        *((name, (), {}) for name in ("SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta")),
        ("SGD", (0.01, 0.9), {"weight_decay": 0.1, "nesterov": True}),
        ("Adam", (0.01, (0.5, 0.9), 0.01, 0.1), {}),
        ("AdamW", (0.01, (0.5, 0.9), 0.01, 0.1), {}),
        ("RMSprop", (0.01, 0.9, 0.01, 0.1, 0.5, True), {}),
        ("Adagrad", (0.1, 0.05, 0.1, 0.5, 0.01), {}),
        ("Adadelta", (0.5, 0.8, 0.01, 0.1), {}),
    ],
)
def test_optimiser(name, arguments, keywords, clipping, dtype, tolerance, torch):
    """The second weight sits out the middle third of the steps."""
    start, *grads = np.random.default_rng(0).standard_normal((31, 2, 3, 7)).astype(dtype)
    ours, theirs = [gorg.variable(x) for x in start], [torch.tensor(x) for x in start]
    optimizer = getattr(gorg.optim, name)(*arguments, **keywords, **clipping)
    peer = getattr(torch.optim, name)(theirs, *arguments, **keywords)
    step = gorg.jit(
        lambda *grads: gorg.with_updates(
            0, optimizer.apply_gradients(dict(zip(ours, grads, strict=False)))
        )
    )
    for number, pair in enumerate(grads):
        given = pair[:1] if 10 <= number < 20 else pair
        step(*given)
        peer.zero_grad()
        for weight, grad in zip(theirs, given, strict=False):
            weight.grad = torch.tensor(grad)
        if clipping:
            torch.nn.utils.clip_grad_value_(theirs, clipping["clip_value"])
            torch.nn.utils.clip_grad_norm_(theirs, clipping["clip_norm"])
        peer.step()
    found, expected = [x.value for x in ours], [x.numpy() for x in theirs]
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("SGD", {"momentum": 0.9}),
        ("Adam", {"weight_decay": 0.1}),
        ("AdamW", {}),
        ("RMSprop", {"momentum": 0.5, "centered": True}),
        ("Adagrad", {"initial_accumulator_value": 0.5}),
        ("Adadelta", {}),
    ],
)
def test_complex_weights(name, keywords, torch):
    start, target = np.random.default_rng(0).standard_normal((2, 5, 2)) @ [1, 1j]
    ours, theirs = gorg.variable(start), torch.tensor(start, requires_grad=True)
    optimizer = getattr(gorg.optim, name)(0.05, **keywords, clip_norm=3.0)
    peer = getattr(torch.optim, name)([theirs], 0.05, **keywords)
    step = gorg.jit(lambda: optimizer.step(abs(ours * ours - target).sum()))
    for _ in range(10):
        step()
        peer.zero_grad()
        abs(theirs * theirs - torch.tensor(target)).sum().backward()
        torch.nn.utils.clip_grad_norm_([theirs], 3.0)
        peer.step()
    np.testing.assert_allclose(ours.value, theirs.detach().numpy(), rtol=1e-12)


def their_rates(torch, make, scores):
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.1, 0.9)
    scheduler, rates = make(optimizer), []
    for score in scores:
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step(*score)
    return rates


@pytest.mark.parametrize(
    ("name", "arguments", "keywords"),
    [
        ("StepLR", (7,), {}),
        ("MultiStepLR", ([0, 3, 3, 20],), {}),
        ("ExponentialLR", (0.9,), {}),
        ("LinearLR", (), {}),
        ("LinearLR", (1.0, 0.1, 30), {}),
        ("CosineAnnealingLR", (20, 0.01), {}),
        ("CosineAnnealingWarmRestarts", (7,), {}),
        ("CosineAnnealingWarmRestarts", (2, 3, 0.01), {}),
        ("CyclicLR", (0.01, 0.1), {}),
        ("CyclicLR", (0.01, 0.1, 4, 7, "triangular2"), {}),
        ("CyclicLR", (0.01, 0.1, 4, None, "exp_range", 0.95), {}),
        ("OneCycleLR", (0.1, 60), {}),
        ("OneCycleLR", (0.1, 60), {"pct_start": 0.0}),
        ("OneCycleLR", (0.1, 60), {"pct_start": 0.26, "anneal_strategy": "linear"}),
    ],
)
def test_schedule(name, arguments, keywords, torch):
    rate = () if name in ("CyclicLR", "OneCycleLR") else (0.1,)
    ours = getattr(schedules, name)(*rate, *arguments, **keywords)
    kind = getattr(torch.optim.lr_scheduler, name)
    expected = their_rates(torch, lambda x: kind(x, *arguments, **keywords), [()] * 60)
    np.testing.assert_allclose(gorg.evaluate(ours(np.arange(60))), expected, rtol=1e-10)


def test_a_warm_up_and_then_a_cosine(torch):
    def make(space, first, *optimizer):
        parts = [space.LinearLR(first, 0.1, 1, 10), space.CosineAnnealingLR(first, 50)]
        return space.SequentialLR(*optimizer, parts, [10])

    expected = their_rates(torch, lambda x: make(torch.optim.lr_scheduler, x, x), [()] * 60)
    found = gorg.evaluate(make(schedules, 0.1)(np.arange(60)))
    np.testing.assert_allclose(found, expected, rtol=1e-10)


@pytest.mark.parametrize(
    "arguments",
    [
        (),
        ("max", 0.5, 2, 0.1, "rel", 3, 1e-3),
        ("min", 0.5, 1, 0.1, "abs"),
        ("max", 0.1, 0, 1, "abs"),
    ],
)
def test_plateau(arguments, torch):
    scores = np.random.default_rng(0).standard_normal(200).cumsum().tolist()
    kind = torch.optim.lr_scheduler.ReduceLROnPlateau
    expected = their_rates(torch, lambda x: kind(x, *arguments), zip(scores))
    plateau = schedules.ReduceLROnPlateau(0.1, *arguments)
    np.testing.assert_allclose([plateau.step(x) for x in scores[:-1]], expected[1:], rtol=1e-12)

"""Rates that change with the step count, with the names and numbers of `torch.optim.lr_scheduler`.

A schedule is a function from the number of steps taken, `i64[..s]`, to the rate, `a[..s]` for any
float `a`. Where PyTorch takes the optimiser these take the rate. But for `OneCycleLR` and
`ReduceLROnPlateau`, that may be another schedule.

Counts of steps become floats through `floating`, since NumPy's f64 would need a device that has it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from gorg.diagnostics.settings import count, in_range, number, one_of, positive
from gorg.errors import BadValueError
from gorg.frontend.python import tracing as python
from gorg.graph import values
from gorg.graph.leaves import variable
from gorg.graph.node import Node, as_node
from gorg.ops.elementwise.functions import exp, sin, square
from gorg.ops.elementwise.table import clip, where
from gorg.ops.elementwise.widths import floating
from gorg.support.pickling import remakeable
from gorg.types import dtypes

__all__ = [
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

Schedule = Callable[[Node], Any]
Rate = float | Schedule


def as_rate(value: Rate) -> Rate:
    if hasattr(value, "apply_gradients"):
        raise BadValueError(
            "the rate must be a number or a schedule; it is the optimiser that takes a schedule"
        )
    return value if callable(value) else in_range("the rate", value)


def _at(rate: Rate, step: Node) -> Node:
    return floating(python.apply(rate, step) if callable(rate) else rate)


def _power(base: float, count: Node) -> Node:
    """Written as `base**count`, it would multiply the error of an f32 base by the count."""
    return exp(floating(count) * math.log(base)) if base else floating(count == 0)


def _cosine(start: Node | float, end: float, left: Node) -> Node:
    """Half a wave from `start` to `end`, of which the share `left` is still to come.

    Written as `(1 + cos) / 2`, it would lose the digits of the small rates near the end.
    """
    quarter = math.pi / 2
    return start * square(sin(left * quarter)) + end * square(sin((1 - left) * quarter))


def _line(start: float, end: float, left: Node) -> Node:
    return start * left + end * (1 - left)


def _milestones(given: Iterable[int]) -> list[int]:
    if not isinstance(given, Iterable):
        raise BadValueError(f"milestones is a list of step counts, not {given!r}")
    return [count("each of milestones", milestone, least=0) for milestone in given]


@remakeable
def StepLR(rate: Rate, step_size: int, gamma: float = 0.1) -> Schedule:
    """Multiplies the rate by `gamma` every `step_size` steps.

    >>> gorg.evaluate(StepLR(1.0, step_size=2)(np.arange(5)))
    array([1.  , 1.  , 0.1 , 0.1 , 0.01])
    """
    rate = as_rate(rate)
    step_size = count("step_size", step_size)
    gamma = in_range("gamma", gamma)
    return lambda step: _at(rate, step) * _power(gamma, as_node(step) // step_size)


@remakeable
def MultiStepLR(rate: Rate, milestones: Iterable[int], gamma: float = 0.1) -> Schedule:
    """Multiplies the rate by `gamma` at each milestone.

    >>> gorg.evaluate(MultiStepLR(1.0, [1, 4])(np.arange(5)))
    array([1.  , 0.1 , 0.1 , 0.1 , 0.01])
    """
    rate = as_rate(rate)
    gamma = in_range("gamma", gamma)
    marks = np.array(_milestones(milestones), np.int64)
    return lambda step: _at(rate, step) * _power(gamma, (as_node(step)[..., None] >= marks).sum(-1))


@remakeable
def ExponentialLR(rate: Rate, gamma: float) -> Schedule:
    """Multiplies the rate by `gamma` at every step.

    >>> gorg.evaluate(ExponentialLR(1.0, 0.5)(np.arange(3)))
    array([1.  , 0.5 , 0.25])
    """
    return StepLR(rate, 1, gamma)


@remakeable
def LinearLR(
    rate: Rate, start_factor: float = 1 / 3, end_factor: float = 1.0, total_iters: int = 5
) -> Schedule:
    """A warm-up: multiplies the rate by a factor that moves in a line, and then stays.

    >>> gorg.evaluate(LinearLR(2.0, start_factor=0, total_iters=4)(np.arange(6)))
    array([0. , 0.5, 1. , 1.5, 2. , 2. ])
    """
    rate = as_rate(rate)
    total = count("total_iters", total_iters)
    start = number("start_factor", start_factor, 0, 1)
    end = number("end_factor", end_factor, 0, 1)

    def schedule(step: Node) -> Node:
        done = clip(step, max=total)
        return _at(rate, step) * ((start * floating(total - done) + end * floating(done)) / total)

    return schedule


@remakeable
def CosineAnnealingLR(rate: Rate, T_max: int, eta_min: float = 0.0) -> Schedule:
    """Falls to `eta_min` along half a cosine in `T_max` steps. After that the wave goes on.

    >>> gorg.evaluate(CosineAnnealingLR(1.0, T_max=3)(np.arange(4)))
    array([1.  , 0.75, 0.25, 0.  ])
    """
    rate = as_rate(rate)
    half = count("T_max", T_max)
    least = in_range("eta_min", eta_min)

    def schedule(step: Node) -> Node:
        left = floating(abs(half - as_node(step) % (2 * half))) / half
        return _cosine(_at(rate, step), least, left)

    return schedule


@remakeable
def CosineAnnealingWarmRestarts(
    rate: Rate, T_0: int, T_mult: int = 1, eta_min: float = 0.0
) -> Schedule:
    """Falls along half a cosine in `T_0` steps, and starts again, each time `T_mult` as slowly.

    >>> gorg.evaluate(CosineAnnealingWarmRestarts(1.0, T_0=3)(np.arange(5)))
    array([1.  , 0.75, 0.25, 1.  , 0.75])
    """
    rate = as_rate(rate)
    least = in_range("eta_min", eta_min)
    first = count("T_0", T_0)
    growth = count("T_mult", T_mult)

    def periodic(step: Node) -> Node:
        return _cosine(_at(rate, step), least, floating(first - as_node(step) % first) / first)

    if growth == 1:
        return periodic

    # Every restart that an i64 can reach. A logarithm would round some to the wrong step.
    periods = (first * growth**count for count in itertools.count())
    restarts = itertools.takewhile(lambda n: n < 2**63, itertools.accumulate(periods, initial=0))
    marks = np.array([*restarts, 2**63 - 1], np.int64)

    def schedule(step: Node) -> Node:
        is_past = as_node(step)[..., None] >= marks
        start = where(is_past, marks, 0).max(-1)
        end = where(is_past, marks[-1], marks).min(-1)
        return _cosine(_at(rate, step), least, floating(end - step) / floating(end - start))

    return schedule


@remakeable
def CyclicLR(
    base_lr: float,
    max_lr: float,
    step_size_up: int = 2000,
    step_size_down: int | None = None,
    mode: str = "triangular",
    gamma: float = 1.0,
) -> Schedule:
    """Rises to `max_lr` and falls back, again and again. It does not cycle the momentum.

    The height halves at each cycle in mode "triangular2", and is multiplied by `gamma` at each step
    in mode "exp_range".

    >>> gorg.evaluate(CyclicLR(1.0, 3.0, step_size_up=2, mode="triangular2")(np.arange(8)))
    array([1. , 2. , 3. , 2. , 1. , 1.5, 2. , 1.5])
    """
    base = in_range("base_lr", base_lr)
    top = in_range("max_lr", max_lr)
    up = count("step_size_up", step_size_up)
    down = up if step_size_down is None else count("step_size_down", step_size_down)
    heights = {
        "triangular": StepLR(1, 1, gamma=1),
        "triangular2": StepLR(1, up + down, gamma=0.5),
        "exp_range": StepLR(1, 1, gamma),
    }
    height = heights[one_of("mode", mode, *heights)]

    def schedule(step: Node) -> Any:
        phase = as_node(step) % (up + down)
        share = where(phase <= up, floating(phase) / up, floating(up + down - phase) / down)
        return base + (top - base) * share * height(step)

    return schedule


@remakeable
def OneCycleLR(
    max_lr: float,
    total_steps: int,
    *,
    pct_start: float = 0.3,
    anneal_strategy: str = "cos",
    div_factor: float = 25.0,
    final_div_factor: float = 1e4,
) -> Schedule:
    """Rises from `max_lr / div_factor` to `max_lr`, then falls far below where it began, and stays.

    It does not cycle the momentum.

    >>> gorg.evaluate(OneCycleLR(1.0, total_steps=10)(np.arange(10))).round(2)
    array([0.04, 0.52, 1.  , 0.95, 0.81, 0.61, 0.39, 0.19, 0.05, 0.  ])
    """
    top = in_range("max_lr", max_lr)
    last = count("total_steps", total_steps) - 1
    start = top / positive("div_factor", div_factor)
    end = start / positive("final_div_factor", final_div_factor)
    peak = number("pct_start", pct_start, 0, 1) * total_steps - 1
    strategy = one_of("anneal_strategy", anneal_strategy, "cos", "linear")
    move = _cosine if strategy == "cos" else _line

    def schedule(step: Node) -> Node:
        done = clip(step, max=last)
        # A phase of no length is never chosen, except at the step where it is already over.
        rising = move(start, top, (peak - floating(done)) / (peak or 1))
        falling = move(top, end, floating(last - done) / (last - peak or 1))
        return where(done <= math.floor(peak), rising, falling)

    return schedule


@remakeable
def SequentialLR(schedulers: Iterable[Rate], milestones: Iterable[int]) -> Schedule:
    """Changes to the next schedule, or number, at each milestone. Each counts its steps from 0.

    >>> warm_up = LinearLR(1.0, start_factor=0, total_iters=2)
    >>> gorg.evaluate(SequentialLR([warm_up, ExponentialLR(1.0, 0.5)], [2])(np.arange(5)))
    array([0.  , 0.5 , 1.  , 0.5 , 0.25])
    """
    if not isinstance(schedulers, Iterable):
        raise BadValueError(f"schedulers is a list of schedules and numbers, not {schedulers!r}")
    rates = [as_rate(rate) for rate in schedulers]
    marks = _milestones(milestones)
    if len(marks) != len(rates) - 1:
        raise BadValueError(
            f"a milestone goes between each two schedules, but there are {len(marks)} for"
            f" {len(rates)} schedules"
        )
    if marks != sorted(marks):
        raise BadValueError(f"the milestones must rise, and {marks} do not")

    def schedule(step: Node) -> Node:
        step = as_node(step)
        result = _at(rates[0], step)
        for mark, rate in zip(marks, rates[1:], strict=True):
            result = where(step < mark, result, _at(rate, clip(step - mark, 0)))
        return result

    return schedule


class ReduceLROnPlateau:
    """Multiplies the rate by `factor` when over `patience` calls of `.step` bring no progress.

    >>> plateau = ReduceLROnPlateau(1.0, patience=1)
    >>> optimizer = gorg.optim.SGD(plateau)
    >>> [round(plateau.step(loss), 6) for loss in (5.0, 4.0, 4.0, 4.5)]
    [1.0, 1.0, 1.0, 0.1]
    """

    def __init__(
        self,
        rate: float,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0.0,
        eps: float = 1e-8,
    ) -> None:
        self._rate = in_range("the rate", rate)
        self._factor = in_range("factor", factor, below=1)
        self._sign = 1 if one_of("mode", mode, "min", "max") == "min" else -1
        self._patience = count("patience", patience, least=0)
        self._cooldown = count("cooldown", cooldown, least=0)
        self._threshold = in_range("threshold", threshold)
        self._eps = in_range("eps", eps)
        self._is_relative = one_of("threshold_mode", threshold_mode, "rel", "abs") == "rel"
        self._least = min(in_range("min_lr", min_lr), self._rate)
        # All of the state is in the variable that the rate is computed from, where a checkpoint
        # finds it. It holds integers, so that the device needs no f64.
        start = self._packed(cuts=0, bad=0, cooling=0, best=self._sign * math.inf)
        self._state = variable(start, "plateau", trainable=False)

    def __call__(self, step: Node) -> Node:
        return clip(self._rate * _power(self._factor, self._state[0]), self._least)

    def step(self, metrics: float) -> float:
        """Record a score, such as an epoch's validation loss. Returns the rate from now on."""
        if isinstance(metrics, Node):
            raise BadValueError(
                f"the score must be one number, not the node {metrics}; compute it under gorg.jit"
            )
        score = values.exported(metrics, "the score")
        if score.shape or score.dtype.newbyteorder("=") not in dtypes.NUM:
            raise BadValueError(f"the score must be one number, not {metrics!r}")
        state = self._state.value
        cuts, bad, cooling = state[:3].tolist()
        best = float(state.view(np.float64)[3])

        margin = self._sign * self._threshold
        target = best * (1 - margin) if self._is_relative else best - margin
        if self._sign * float(score) < self._sign * target:
            best = float(score)
            bad = 0
        else:
            bad += 1
        if cooling:
            cooling -= 1
            bad = 0
        if bad > self._patience:
            if self._rate_after(cuts) - self._rate_after(cuts + 1) > self._eps:
                cuts += 1
            cooling = self._cooldown
            bad = 0
        self._state.value = self._packed(cuts, bad, cooling, best)
        return self._rate_after(cuts)

    def _rate_after(self, cuts: int) -> float:
        return max(self._rate * self._factor**cuts, self._least)

    @staticmethod
    def _packed(cuts: int, bad: int, cooling: int, best: float) -> np.ndarray:
        return np.array([cuts, bad, cooling, np.float64(best).view(np.int64)], np.int64)

"""The update rules. Their numbers and defaults are PyTorch's."""

from __future__ import annotations

import math
from typing import Any, TypedDict, Unpack

import numpy as np

from gorg.diagnostics.settings import in_range, one_of
from gorg.errors import BadValueError
from gorg.graph.node import Node
from gorg.ops.elementwise.functions import expm1, sqrt
from gorg.ops.elementwise.table import clip, where
from gorg.optim.optimizer import Optimizer, State
from gorg.optim.schedules import Rate


class Common(TypedDict, total=False):
    """The keywords that every optimiser takes. See `Optimizer`."""

    l1: float
    clip_value: float | None
    clip_norm: float | None


def _average(old: Node, new: Node, decay: float) -> Node:
    return decay * old + (1 - decay) * new


def _flushed(state: State, eps: float = math.inf) -> State:
    """The state with 0 for its subnormal numbers, unless `eps` is so small that they count.

    Where a gradient stays 0, as a dead unit's does, an average decays until rounding holds it at a
    subnormal number for good, and many CPUs take a slow path for each operation on one.
    """

    def flush(x: Node) -> Node:
        dtype: Any = x.dtype
        smallest = float(np.finfo(dtype).tiny)
        precision = float(np.finfo(dtype).eps)
        # The margin is for the many small terms that an average would otherwise have gathered.
        is_negligible = 100 * math.sqrt(smallest) < eps * precision
        return where(abs(x) < smallest, 0, x) if is_negligible else x

    return {name: flush(x) for name, x in state.items()}


class SGD(Optimizer):
    """Gradient descent, with optional momentum.

    >>> w = gorg.variable(1.0)
    >>> step = gorg.compile([], w, updates=gorg.optim.SGD(0.25).minimize(w * w))
    >>> step(), step()
    (np.float64(1.0), np.float64(0.5))
    """

    def __init__(
        self,
        learning_rate: Rate = 1e-3,
        momentum: float = 0,
        *,
        weight_decay: float = 0,
        nesterov: bool = False,
        **common: Unpack[Common],
    ) -> None:
        super().__init__(learning_rate, weight_decay, **common)
        self._momentum = in_range("momentum", momentum)
        self._nesterov = nesterov
        if nesterov and not momentum:
            raise BadValueError("nesterov=True needs a momentum above 0")

    def _start(self, zeros: np.ndarray) -> dict[str, np.ndarray]:
        return {"momentum_buffer": zeros} if self._momentum else {}

    def _update(self, weight: Node, grad: Node, rate: Node, state: State) -> tuple[Node, State]:
        if not self._momentum:
            return weight - rate * grad, {}
        velocity = self._momentum * state["momentum_buffer"] + grad
        direction = grad + self._momentum * velocity if self._nesterov else velocity
        return weight - rate * direction, _flushed({"momentum_buffer": velocity})


class Adam(Optimizer):
    """Adam. `eps` is added after the second moment's bias is corrected.

    With `eps_form="tensorflow"` it is added before, and so weighs more in the first steps. Bias
    correction counts the steps of each weight, so a layer can be unfrozen late. As in the other
    optimisers, a moment that decays to a subnormal number is stored as 0, since many CPUs are slow
    on those, unless `eps` is small enough for that to matter (in f32, below about 1e-10).

    >>> w = gorg.variable(1.0)
    >>> step = gorg.compile([], w, updates=gorg.optim.Adam(0.25).minimize(w * w))
    >>> _ = step()
    >>> w.value.round(6)
    np.float64(0.75)
    """

    def __init__(
        self,
        learning_rate: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        eps_form: str = "pytorch",
        **common: Unpack[Common],
    ) -> None:
        super().__init__(learning_rate, weight_decay, **common)
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            raise BadValueError(f"betas is a pair of numbers, such as (0.9, 0.999), not {betas!r}")
        self._beta1, self._beta2 = (in_range("each of betas", beta, below=1) for beta in betas)
        self._eps = in_range("eps", eps)
        self._eps_form = one_of("eps_form", eps_form, "pytorch", "tensorflow")

    def _start(self, zeros: np.ndarray) -> dict[str, np.ndarray]:
        return {"exp_avg": zeros, "exp_avg_sq": zeros, "step": np.array(0, np.int64)}

    def _factors(self, rate: Node, steps: Node) -> State:
        def correction(beta: float) -> Node:
            """`1 - beta**(steps + 1)`, which written so would lose most of an f32's digits."""
            return -expm1((steps + 1) * (math.log(beta) if beta else -math.inf))

        # Both corrections go into scalars, which leaves one root and one division per element.
        root = sqrt(correction(self._beta2))
        return {"size": rate * root / correction(self._beta1), "root": root}

    def _update(self, weight: Node, grad: Node, rate: Node, state: State) -> tuple[Node, State]:
        eps = self._eps * state["root"] if self._eps_form == "pytorch" else self._eps
        mean = _average(state["exp_avg"], grad, self._beta1)
        square = _average(state["exp_avg_sq"], grad * grad, self._beta2)
        moments = _flushed({"exp_avg": mean, "exp_avg_sq": square}, self._eps)
        return weight - state["size"] * (mean / (sqrt(square) + eps)), moments


class AdamW(Adam):
    """Adam, where `weight_decay` shrinks the weight itself and does not enter the moments.

    >>> w = gorg.variable(1.0)
    >>> optimizer = gorg.optim.AdamW(0.25, weight_decay=1)
    >>> _ = gorg.compile([], [], updates=optimizer.minimize(w * w))()
    >>> w.value.round(6)
    np.float64(0.5)
    """

    def __init__(
        self,
        learning_rate: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        eps_form: str = "pytorch",
        **common: Unpack[Common],
    ) -> None:
        super().__init__(learning_rate, betas, eps, eps_form=eps_form, **common)
        self._shrink = in_range("weight_decay", weight_decay)

    def _update(self, weight: Node, grad: Node, rate: Node, state: State) -> tuple[Node, State]:
        return super()._update(weight * (1 - rate * self._shrink), grad, rate, state)


class RMSProp(Optimizer):
    """Divides by the root of a running mean of squares, or with `centered` of a running variance.

    >>> w = gorg.variable(1.0)
    >>> _ = gorg.compile([], [], updates=gorg.optim.RMSProp().minimize(w * w))()
    >>> w.value.round(6)
    np.float64(0.9)
    """

    def __init__(
        self,
        learning_rate: Rate = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        **common: Unpack[Common],
    ) -> None:
        super().__init__(learning_rate, weight_decay, **common)
        self._alpha = in_range("alpha", alpha, below=1)
        self._eps = in_range("eps", eps)
        self._momentum = in_range("momentum", momentum)
        self._centered = centered

    def _start(self, zeros: np.ndarray) -> dict[str, np.ndarray]:
        wanted = {"square_avg": True, "grad_avg": self._centered, "momentum_buffer": self._momentum}
        return {name: zeros for name, is_wanted in wanted.items() if is_wanted}

    def _update(self, weight: Node, grad: Node, rate: Node, state: State) -> tuple[Node, State]:
        spread = _average(state["square_avg"], grad * grad, self._alpha)
        new = {"square_avg": spread}
        if self._centered:
            mean = _average(state["grad_avg"], grad, self._alpha)
            new["grad_avg"] = mean
            spread = clip(spread - mean * mean, 0)  # Rounding can take a variance below 0.
        direction = grad / (sqrt(spread) + self._eps)
        if self._momentum:
            direction = self._momentum * state["momentum_buffer"] + direction
            new["momentum_buffer"] = direction
        return weight - rate * direction, _flushed(new, self._eps)


class Adagrad(Optimizer):
    """Divides by the root of the sum of all squared gradients so far.

    >>> w = gorg.variable(1.0)
    >>> _ = gorg.compile([], [], updates=gorg.optim.Adagrad().minimize(w * w))()
    >>> w.value.round(6)
    np.float64(0.99)
    """

    def __init__(
        self,
        learning_rate: Rate = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        **common: Unpack[Common],
    ) -> None:
        super().__init__(learning_rate, weight_decay, **common)
        self._lr_decay = in_range("lr_decay", lr_decay)
        self._eps = in_range("eps", eps)
        self._initial = in_range("initial_accumulator_value", initial_accumulator_value)

    def _start(self, zeros: np.ndarray) -> dict[str, np.ndarray]:
        return {"sum": np.full_like(zeros, self._initial), "step": np.array(0, np.int64)}

    def _factors(self, rate: Node, steps: Node) -> State:
        return {"size": rate / (1 + self._lr_decay * steps)}

    def _update(self, weight: Node, grad: Node, rate: Node, state: State) -> tuple[Node, State]:
        total = state["sum"] + grad * grad
        return weight - state["size"] * (grad / (sqrt(total) + self._eps)), {"sum": total}


class Adadelta(Optimizer):
    """Scales the gradient by the size of recent steps over the size of recent gradients.

    >>> w = gorg.variable(1.0)
    >>> _ = gorg.compile([], [], updates=gorg.optim.Adadelta().minimize(w * w))()
    >>> w.value.round(6)
    np.float64(0.996838)
    """

    def __init__(
        self,
        learning_rate: Rate = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        **common: Unpack[Common],
    ) -> None:
        super().__init__(learning_rate, weight_decay, **common)
        self._rho = in_range("rho", rho, below=1)
        self._eps = in_range("eps", eps)

    def _start(self, zeros: np.ndarray) -> dict[str, np.ndarray]:
        return {"square_avg": zeros, "acc_delta": zeros}

    def _update(self, weight: Node, grad: Node, rate: Node, state: State) -> tuple[Node, State]:
        square = _average(state["square_avg"], grad * grad, self._rho)
        delta = sqrt((state["acc_delta"] + self._eps) / (square + self._eps)) * grad
        moved = _average(state["acc_delta"], delta * delta, self._rho)
        new = {"square_avg": square, "acc_delta": moved}
        return weight - rate * delta, _flushed(new, self._eps)

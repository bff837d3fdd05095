"""The update rules. Their numbers and defaults are PyTorch's."""

from __future__ import annotations

import math

from gorg.errors import BadValueError
from gorg.graph.node import Node, Variable
from gorg.ops.functions import expm1, sqrt
from gorg.optim.optimizer import Optimizer, Rate, Updates, in_range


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
    ) -> None:
        super().__init__(learning_rate, weight_decay)
        self._momentum, self._nesterov = in_range("momentum", momentum), nesterov
        if nesterov and not momentum:
            raise BadValueError("nesterov=True needs a momentum above 0")

    def _update(self, weight: Variable, grad: Node, rate: Node) -> Updates:
        if not self._momentum:
            return {weight: weight - rate * grad}
        stored = self._slot(weight, "momentum_buffer")
        velocity = self._momentum * stored + grad
        direction = grad + self._momentum * velocity if self._nesterov else velocity
        return {stored: velocity, weight: weight - rate * direction}


class Adam(Optimizer):
    """Adam. `eps` is added after the second moment's bias is corrected.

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
    ) -> None:
        super().__init__(learning_rate, weight_decay)
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            raise BadValueError(f"betas is a pair of numbers, such as (0.9, 0.999), not {betas!r}")
        self._beta1, self._beta2 = (in_range("each of betas", beta, below=1) for beta in betas)
        self._eps = in_range("eps", eps)

    def _update(self, weight: Variable, grad: Node, rate: Node) -> Updates:
        steps = (self._step + 1).astype(weight.dtype)

        def correction(beta: float) -> Node:
            """`1 - beta**steps`, which written so would lose most of an f32's digits."""
            return -expm1(steps * (math.log(beta) if beta else -math.inf))

        first, second = self._slot(weight, "exp_avg"), self._slot(weight, "exp_avg_sq")
        mean = self._beta1 * first + (1 - self._beta1) * grad
        square = self._beta2 * second + (1 - self._beta2) * grad * grad
        spread = sqrt(square) * (1 / sqrt(correction(self._beta2))) + self._eps
        step = rate / correction(self._beta1) * mean / spread
        return {first: mean, second: square, weight: weight - step}

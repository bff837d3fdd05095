"""What a workload is, and how its operands are drawn."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from benchmarks.step import aligned

Array = Any
Draw = Callable[[np.random.Generator], np.ndarray]
Function = Callable[..., Any]


@attrs.frozen
class Workload:
    function: Function
    """Takes `numpy` or `jax.numpy`, and then the operands."""
    draws: tuple[Draw, ...]
    jax: Function | None = None
    """JAX's own version, where `function` mutates or loops. Takes `jax`, and then the operands."""
    torch: Function | None = None
    """Takes `torch`, and then the operands. Without it, PyTorch sits out."""
    is_numpy: bool = True
    """Whether `function` is plain NumPy, with none of gorg's own functions."""
    differentiated: tuple[int, ...] = ()
    """If any, the result is the function's gradient for the operands at these positions."""
    channels_last: bool = False
    """Whether PyTorch gets its images in that layout, which its convolutions prefer."""
    slack: int = 0
    """What a result may be off by, where floats are rounded to integers."""

    @property
    def name(self) -> str:
        return self.function.__name__

    def operands(self) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        return [aligned(draw(rng)) for draw in self.draws]


def workload(*draws: Draw, **options: Any) -> Callable[[Function], Workload]:
    return lambda function: Workload(function, draws, **options)


def normal(*shape: int, dtype: type = np.float64, scale: float = 1) -> Draw:
    def draw(rng: np.random.Generator) -> np.ndarray:
        values = rng.normal(0, scale, shape)
        if np.issubdtype(dtype, np.complexfloating):
            values = values + 1j * rng.normal(0, scale, shape)
        return values.astype(dtype)

    return draw


def uniform(*shape: int, low: float = 0, high: float = 1, dtype: type = np.float64) -> Draw:
    return lambda rng: rng.uniform(low, high, shape).astype(dtype)


def integers(*shape: int, below: int, dtype: type = np.int64) -> Draw:
    return lambda rng: rng.integers(below, size=shape).astype(dtype)

"""Steps that call a pure function, in each library. NumPy arrays go in and come out."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from benchmarks.step import Step, Target, aligned

Function = Callable[..., Any]

JAX_PLATFORM = "cpu"
"""`benchmarks.gpu` changes it."""


def import_jax() -> Any:
    """Every result is waited for, so handing a call to another thread would only cost time."""
    import jax

    jax.config.update("jax_platforms", JAX_PLATFORM)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    return jax


class Calls:
    """Takes its samples of arguments in turn."""

    def __init__(self, samples: Iterable[Sequence[np.ndarray]]) -> None:
        self.samples = [tuple(map(aligned, sample)) for sample in samples]

    def runner(self, function: Function) -> Callable[[int], Any]:
        samples, count = self.samples, len(self.samples)
        return lambda number: function(*samples[number % count])

    def gorg(self, target: Target, function: Function) -> Step:
        import gorg

        jitted, sample = gorg.jit(function, **target.gorg_options()), self.samples[0]
        return Step(self.runner(jitted), dict, lambda: jitted.executable(*sample), sample)

    def jax(self, function: Function) -> Step:
        jax = import_jax()
        jax.config.update("jax_enable_x64", self.samples[0][0].dtype == np.float64)
        call = self.runner(jax.jit(function))

        def run(number: int) -> Any:
            result = call(number)
            return [*map(np.asarray, result)] if type(result) is tuple else np.asarray(result)

        return Step(run)

    def torch(self, function: Function, compiled: bool) -> Step:
        import torch

        function = torch.compile(function, dynamic=False) if compiled else function
        call = self.runner(lambda *arrays: function(*map(torch.from_numpy, arrays)))

        def run(number: int) -> Any:
            result = call(number)
            return [x.numpy() for x in result] if type(result) is tuple else result.numpy()

        return Step(run)

    def pytensor(self, function: Function) -> Step:
        import pytensor

        inputs = [pytensor.tensor.tensor(dtype=x.dtype, shape=x.shape) for x in self.samples[0]]
        compiled = pytensor.function(inputs, function(*inputs), mode="NUMBA", trust_input=True)
        return Step(self.runner(compiled))

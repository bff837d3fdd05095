"""Training steps with Adam, in each library. A NumPy batch goes in, and the loss comes out."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from benchmarks.calls import Calls, import_jax
from benchmarks.step import Step, Target

RATE, BETA1, BETA2, EPSILON = 1e-3, 0.9, 0.999, 1e-8

Parameters = dict[str, Any]
Loss = Callable[..., Any]
"""Takes the parameters and then a batch's arrays, as the library's own values."""


def normal(rng: np.random.Generator, *shape: int, scale: float = 1) -> np.ndarray:
    return rng.standard_normal(shape, np.float32) * np.float32(scale)


def dense(rng: np.random.Generator, name: str, inputs: int, outputs: int) -> Parameters:
    """The parameters that `linear` applies."""
    weights = normal(rng, inputs, outputs, scale=inputs**-0.5)
    return {f"{name}.weight": weights, f"{name}.bias": np.zeros(outputs, np.float32)}


def layer(parameters: Parameters, name: str) -> tuple[Any, Any]:
    return parameters[f"{name}.weight"], parameters[f"{name}.bias"]


def linear(x: Any, weights: Any, bias: Any) -> Any:
    return x @ weights + bias


def torch_linear(x: Any, weights: Any, bias: Any) -> Any:
    """One call, which adds the bias as it multiplies."""
    import torch

    return torch.nn.functional.linear(x, weights.T, bias)


def jax_cross_entropy(logits: Any, labels: Any) -> Any:
    import jax

    return -jax.numpy.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], axis=1).mean()


def adam(library: Any, count: Any, value: Any, grad: Any, mean: Any, square: Any) -> tuple:
    """The next value and moments of one parameter, for the libraries that have no optimiser."""
    mean, square = BETA1 * mean + (1 - BETA1) * grad, BETA2 * square + (1 - BETA2) * grad * grad
    rate, scale = RATE / (1 - BETA1**count), 1 / (1 - BETA2**count)
    return value - rate * mean / (library.sqrt(square * scale) + EPSILON), mean, square


class Training:
    """Every library starts from these parameters, and takes these batches in turn."""

    def __init__(self, parameters: Parameters, batches: Iterable[Sequence[np.ndarray]]) -> None:
        self.start, self.batches = parameters, Calls(batches)

    def calls(self, target: Target) -> Calls:
        if target.batch_size is None:
            return self.batches
        return Calls([x[: target.batch_size] for x in batch] for batch in self.batches.samples)

    def gorg(self, target: Target, loss_of: Loss) -> Step:
        import gorg

        calls = self.calls(target)
        sample = calls.samples[0]
        size = len(sample[0]) if target.fixed_batch else "batch"
        inputs = [
            gorg.input(f"x{k}", dtype=x.dtype, shape=(size, *x.shape[1:]))
            for k, x in enumerate(sample)
        ]
        parameters = {name: gorg.variable(value, name) for name, value in self.start.items()}
        optimizer = gorg.optim.Adam(RATE)

        def values() -> Parameters:
            return {name: variable.value for name, variable in parameters.items()}

        def step(*batch: Any) -> Any:
            return optimizer.step(loss_of(parameters, *batch))

        if target.is_jitted:
            return Step(calls.runner(gorg.jit(step, **target.gorg_options())), values)
        loss = loss_of(parameters, *inputs)
        updates = optimizer.minimize(loss)
        train = gorg.compile(inputs, loss, updates=updates, **target.gorg_options())
        return Step(calls.runner(train), values, lambda: train, sample)

    def jax(self, target: Target, loss_of: Loss) -> Step:
        jax = import_jax()
        jnp = jax.numpy

        def update(count: Any, state: Any, *batch: Any) -> tuple[Any, Any, Any]:
            values = {name: value for name, (value, _, _) in state.items()}
            loss, grads = jax.value_and_grad(loss_of)(values, *batch)
            state = {k: adam(jnp, count + 1, values[k], grads[k], *state[k][1:]) for k in state}
            return count + 1, state, loss

        train = jax.jit(update, donate_argnums=(0, 1))
        state = {k: (x, np.zeros_like(x), np.zeros_like(x)) for k, x in self.start.items()}
        count, state = jax.device_put((np.float32(0), state), may_alias=False)

        def step(*batch: np.ndarray) -> float:
            nonlocal count, state
            count, state, loss = train(count, state, *batch)
            return float(loss)  # Waits for the whole computation, whose outputs are ready together.

        def values() -> Parameters:
            return {name: np.array(value) for name, (value, _, _) in state.items()}

        return Step(self.calls(target).runner(step), values)

    def torch(self, target: Target, loss_of: Loss, compiled: bool) -> Step:
        """The optimiser stays outside `torch.compile`, since it is one fused call already."""
        import torch

        def parameter(value: np.ndarray) -> Any:
            layout = torch.channels_last if value.ndim == 4 else torch.contiguous_format
            return torch.nn.Parameter(torch.tensor(value).to(memory_format=layout))

        # Adam's moments decay to subnormal numbers, which JAX too treats as zero.
        torch.set_flush_denormal(True)
        parameters = {name: parameter(value) for name, value in self.start.items()}
        optimizer = torch.optim.Adam(parameters.values(), RATE, (BETA1, BETA2), EPSILON, fused=True)
        loss_of = torch.compile(loss_of, dynamic=False) if compiled else loss_of

        def step(*batch: np.ndarray) -> float:
            optimizer.zero_grad()
            loss = loss_of(parameters, *map(torch.from_numpy, batch))
            loss.backward()
            optimizer.step()
            return loss.item()

        def values() -> Parameters:
            return {name: value.numpy(force=True) for name, value in parameters.items()}

        return Step(self.calls(target).runner(step), values)

    def pytensor(self, target: Target, loss_of: Loss) -> Step:
        import pytensor
        import pytensor.tensor as pt

        def shared(value: np.ndarray) -> Any:
            return pytensor.shared(value, shape=value.shape)

        pytensor.config.floatX = "float32"
        calls = self.calls(target)
        inputs = [pt.tensor(dtype=x.dtype, shape=x.shape) for x in calls.samples[0]]
        parameters = {name: shared(value) for name, value in self.start.items()}
        loss, count = loss_of(parameters, *inputs), shared(np.zeros((), np.float32))
        updates = {count: count + 1}
        for name, value in parameters.items():
            moments = [shared(np.zeros_like(self.start[name])) for _ in range(2)]
            news = adam(pt, count + 1, value, pytensor.grad(loss, value), *moments)
            updates.update(zip([value, *moments], news, strict=True))
        train = pytensor.function(inputs, loss, updates=updates, mode="NUMBA", trust_input=True)

        def values() -> Parameters:
            return {name: variable.get_value() for name, variable in parameters.items()}

        return Step(calls.runner(train), values)

    def tinygrad(self, target: Target, loss_of: Loss) -> Step:
        from tinygrad import Context, Tensor, TinyJit
        from tinygrad.helpers import DEV
        from tinygrad.nn.optim import Adam

        DEV.value = "CL"
        parameters = {name: Tensor(value).realize() for name, value in self.start.items()}
        optimizer = Adam([*parameters.values()], RATE, BETA1, BETA2, EPSILON)

        @TinyJit
        @Context(TRAINING=1)
        def train(*batch: Tensor) -> Tensor:
            optimizer.zero_grad()
            return loss_of(parameters, *batch).backward().realize(*optimizer.schedule_step())

        def values() -> Parameters:
            return {name: value.numpy() for name, value in parameters.items()}

        run = self.calls(target).runner(lambda *batch: train(*map(Tensor, batch)).item())
        return Step(run, values)

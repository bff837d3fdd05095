"""MLP training step: 784-256-128-10, f32, batch 128, Adam; NumPy batch in, loss out."""

from itertools import pairwise
from typing import Any

import numpy as np

from benchmarks.workloads import Step, Target

STEPS = 500

WIDTHS = [784, 256, 128, 10]
BATCH_SIZE = 128
BATCH_COUNT = 32
RATE, BETA1, BETA2, EPSILON = 1e-3, 0.9, 0.999, 1e-8

_rng = np.random.default_rng(0)
LAYERS = [
    (_rng.normal(scale=np.sqrt(2 / m), size=(m, n)).astype(np.float32), np.zeros(n, np.float32))
    for m, n in pairwise(WIDTHS)
]
BATCHES = [
    (_rng.random((BATCH_SIZE, WIDTHS[0]), np.float32), _rng.integers(WIDTHS[-1], size=BATCH_SIZE))
    for _ in range(BATCH_COUNT)
]


def batch(number: int) -> tuple[np.ndarray, np.ndarray]:
    return BATCHES[number % BATCH_COUNT]


def forward(layers: list[tuple[Any, Any]], x: Any, relu: Any) -> Any:
    *hidden, (last_weights, last_bias) = layers
    for weights, bias in hidden:
        x = relu(x @ weights + bias)
    return x @ last_weights + last_bias


def with_gorg(target: Target) -> Step:
    import gorg

    x = gorg.input("x", f"f32[batch, {WIDTHS[0]}]")
    y = gorg.input("y", "i64[batch]")
    layers = [(gorg.variable(weights), gorg.variable(bias)) for weights, bias in LAYERS]
    loss = gorg.nn.cross_entropy(forward(layers, x, gorg.nn.relu), y)
    updates = gorg.optim.Adam(RATE).minimize(loss)
    train = gorg.compile(
        [x, y], loss, updates=updates, backend=target.backend, device=target.gorg_device()
    )
    return lambda number: float(train(*batch(number)))


def with_jax(target: Target) -> Step:
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_platforms", "cpu")

    def loss_of(layers: Any, x: jax.Array, y: jax.Array) -> jax.Array:
        log_probabilities = jax.nn.log_softmax(forward(layers, x, jax.nn.relu))
        return -jnp.take_along_axis(log_probabilities, y[:, None], axis=1).mean()

    def update(state: Any, x: jax.Array, y: jax.Array) -> tuple[Any, jax.Array]:
        layers, means, squares, count = state
        loss, grads = jax.value_and_grad(loss_of)(layers, x, y)
        count += 1
        means = jax.tree.map(lambda m, g: BETA1 * m + (1 - BETA1) * g, means, grads)
        squares = jax.tree.map(lambda v, g: BETA2 * v + (1 - BETA2) * g * g, squares, grads)
        rate, scale = RATE / (1 - BETA1**count), 1 / (1 - BETA2**count)
        layers = jax.tree.map(
            lambda p, m, v: p - rate * m / (jnp.sqrt(v * scale) + EPSILON), layers, means, squares
        )
        return (layers, means, squares, count), loss

    train = jax.jit(update, donate_argnums=0)
    state = (
        jax.tree.map(jnp.array, LAYERS),
        jax.tree.map(jnp.zeros_like, LAYERS),
        jax.tree.map(jnp.zeros_like, LAYERS),
        jnp.zeros((), jnp.float32),
    )

    def step(number: int) -> float:
        nonlocal state
        state, loss = train(state, *batch(number))
        return float(loss)  # Waits for the whole computation, whose outputs are ready together.

    return step


def with_torch(target: Target) -> Step:
    import torch

    modules: list[torch.nn.Module] = []
    for weights, bias in LAYERS:
        linear = torch.nn.Linear(*weights.shape)
        linear.load_state_dict({"weight": torch.tensor(weights.T), "bias": torch.tensor(bias)})
        modules += [linear, torch.nn.ReLU(inplace=True)]
    model = torch.nn.Sequential(*modules[:-1])
    optimizer = torch.optim.Adam(model.parameters(), RATE, (BETA1, BETA2), EPSILON, fused=True)

    def step(number: int) -> float:
        x, y = map(torch.from_numpy, batch(number))
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def with_tinygrad(target: Target) -> Step:
    from tinygrad import Context, Tensor, TinyJit
    from tinygrad.helpers import DEV
    from tinygrad.nn.optim import Adam

    DEV.value = "CL"
    layers = [(Tensor(weights).realize(), Tensor(bias).realize()) for weights, bias in LAYERS]
    optimizer = Adam([tensor for layer in layers for tensor in layer], RATE, BETA1, BETA2, EPSILON)

    @TinyJit
    @Context(TRAINING=1)
    def train(x: Tensor, y: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = forward(layers, x, Tensor.relu).sparse_categorical_crossentropy(y).backward()
        return loss.realize(*optimizer.schedule_step())

    return lambda number: train(*map(Tensor, batch(number))).item()


LIBRARIES = {"gorg": with_gorg, "jax": with_jax, "torch": with_torch, "tinygrad": with_tinygrad}

"""Black-Scholes: the prices of calls and puts on 4,000,000 options, f32."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.calls import Calls
from benchmarks.step import Step, Target

TITLE = "Black-Scholes"

COUNT, RATE, VOLATILITY = 4_000_000, 0.02, 0.3

_rng = np.random.default_rng(0)
_RANGES = [(5, 30), (1, 100), (0.25, 10)]
CALLS = Calls([[low + (high - low) * _rng.random(COUNT, np.float32) for low, high in _RANGES]])


def prices(library: Any, erf: Any, spot: Any, strike: Any, years: Any) -> tuple[Any, Any]:
    def normal_cdf(x: Any) -> Any:
        return 0.5 * (1 + erf(x * 0.5**0.5))

    spread = VOLATILITY * library.sqrt(years)
    d1 = (library.log(spot / strike) + (RATE + VOLATILITY**2 / 2) * years) / spread
    discounted = strike * library.exp(-RATE * years)
    call = spot * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
    return call, call - spot + discounted


def with_gorg(target: Target) -> Step:
    import gorg

    return CALLS.gorg(target, partial(prices, gorg, gorg.erf))


def with_jax(target: Target) -> Step:
    import jax

    return CALLS.jax(partial(prices, jax.numpy, jax.lax.erf))


def with_torch(target: Target, compiled: bool = False) -> Step:
    import torch

    return CALLS.torch(partial(prices, torch, torch.erf), compiled)


LIBRARIES = {
    "gorg": with_gorg,
    "jax": with_jax,
    "torch": with_torch,
    "torch.compile": partial(with_torch, compiled=True),
}

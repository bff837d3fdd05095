"""Cases for the ops that only rewrites make."""

import numpy as np

from gorg.ops.rewrites.deferred import Deferred
from gorg.types.dtypes import INEXACT
from tests.ops.case import Case, Operand, normal


def _small(rng, shape, dtype, sizes):
    return normal(rng, shape, dtype) / 8


_FORMULAS = {
    "log1p": lambda x: np.log(1 + x),
    "log1m": lambda x: np.log(1 - x),
    "softplus": lambda x: np.log(1 + np.exp(x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}

CASES = [
    Case(f"Deferred-{name}", [Operand("a[n]", _small)], Deferred(name), formula, INEXACT, "order")
    for name, formula in _FORMULAS.items()
]

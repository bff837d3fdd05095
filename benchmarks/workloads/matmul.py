"""The product of two matrices of 1024 x 1024, f32."""

from operator import matmul

import numpy as np

from benchmarks.calls import Calls
from benchmarks.step import Step

TITLE = "Matrix product"

CALLS = Calls([np.random.default_rng(0).standard_normal((2, 1024, 1024), np.float32)])

# torch.compile would call the same routine as PyTorch does without it. NumPy calls OpenBLAS.
LIBRARIES = {
    "gorg": lambda target: CALLS.gorg(target, lambda a, b: a @ b),
    "jax": lambda _: CALLS.jax(matmul),
    "torch": lambda _: CALLS.torch(matmul, compiled=False),
    "numpy": lambda _: Step(CALLS.runner(matmul)),
}

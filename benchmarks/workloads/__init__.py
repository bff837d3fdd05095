"""What is timed. Each module here is a workload, and defines:

- a docstring, whose first line heads its results;
- `TITLE`, which names it in the table and the chart;
- `LIBRARIES`, from a library's name to a function that takes a `Target` and returns a `Step`.
  It imports the library itself, so that a process loads only the one that it times.

Every library starts from the same state and sees the same data, so their steps' results agree.
"""

import importlib
from types import ModuleType

from benchmarks.step import Step, Target

TRAINING = ["mlp", "cnn", "transformer", "lstm", "factorisation", "regression"]
NAMES = [*TRAINING, "black_scholes", "norm_softmax", "matmul", "pairwise", "logistic", "rk4"]


def load(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")


def make(name: str, library: str, target: Target) -> Step:
    return load(name).LIBRARIES[library](target)

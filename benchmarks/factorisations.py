"""The time of jitted `np.linalg` functions over that of NumPy's own, which call LAPACK.

python -m benchmarks.factorisations [--rows 1500]
"""

import argparse
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import gorg

FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "cholesky": lambda a: np.linalg.cholesky(a),
    "inv": lambda a: np.linalg.inv(a),
    "solve": lambda a: np.linalg.solve(a, a[0]),
}


def best_time(function: Callable[[Any], Any], matrix: np.ndarray) -> float:
    function(matrix)
    seconds = min(timeit.repeat(lambda: function(matrix), number=1, repeat=3))
    time.sleep(0.3)  # Until its threads stop spinning.
    return seconds


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.factorisations", description=__doc__
    )
    parser.add_argument("--rows", type=int, default=1500)
    rows = parser.parse_args(argv).rows
    root = np.random.default_rng(0).normal(size=(rows, rows))
    matrix = root @ root.T + rows * np.eye(rows)
    for name, function in FUNCTIONS.items():
        theirs = best_time(function, matrix)
        ours = best_time(gorg.jit(function), matrix)
        print(f"{name}: gorg {ours:.3g} s, NumPy {theirs:.3g} s, {ours / theirs:.0f}x")


if __name__ == "__main__":
    main()

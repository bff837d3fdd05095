"""The time of loop nests over that of the same algorithms in C, and the cost of their gradients.

python -m benchmarks.loops [--quick] [--only PART ...] [WORD ...]

With words, only the nests whose names hold one of them are run. It needs `cc`, and Linux. A turn is
one of the innermost loop. "10x" is a turn's cost with arrays ten times as large, over that before.
"""

import argparse
import ctypes
import gc
import os
import statistics
import subprocess
import tempfile
import timeit
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import gorg
from benchmarks.loop_nests import NESTS, Nest
from benchmarks.worker import resident_bytes

Call = Callable[[], Any]
Timer = Callable[[Sequence[Call]], Sequence[float]]
Figures = Iterator[tuple[str, float]]

TINY = 7
_TOLERANCE = 1e-9
"""As a share of the greatest element."""
_LEAST_BYTES = 2**16
"""Less than this is lost among the interpreter's own pages."""
_UNITS = ("ns", "bytes")
"""The figures that are not ratios start with these."""


@cache
def _library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("loop_nests.c"), f"{folder}/loop_nests.so"
        flags = ["-O2", "-ffp-contract=off", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, "-o", built, source, "-lm"], check=True)
        return ctypes.CDLL(built)


def drawn(nest: Nest, size: int) -> list[np.ndarray]:
    return [np.asarray(x) for x in nest.operands(np.random.default_rng(0), size)]


def in_c(nest: Nest, operands: Sequence[np.ndarray], like: np.ndarray) -> Call:
    """It gives a new array, as gorg does, and the number of turns."""
    function = getattr(_library(), nest.in_c)
    function.restype = ctypes.c_int64
    function.argtypes = [ctypes.c_void_p, ctypes.c_int64, *[ctypes.c_void_p] * len(operands)]
    addresses = [x.ctypes.data for x in operands]

    def call() -> tuple[np.ndarray, int]:
        result = np.empty_like(like)
        return result, function(result.ctypes.data, len(operands[0]), *addresses)

    return call


def in_gorg(nest: Nest, *, gradient: bool = False, threads: int | None = 1) -> Callable[..., Any]:
    """Compiled for every size. With `threads=None`, it takes all."""

    def loss(*operands: Any) -> Any:
        return gorg.square(nest.function(*operands)).sum()

    inputs = [gorg.input(f"x{k}", text) for k, text in enumerate(nest.signature.split(" -> "))]
    function = gorg.value_and_grad(loss, nest.differentiated) if gradient else nest.function
    with mock.patch.dict(os.environ, {"GORG_NUM_THREADS": str(threads or "")}):
        executable = gorg.compile(inputs, function(*inputs), backend="llvm")
        executable(*drawn(nest, TINY))
    return executable


def checked_turns(nest: Nest, function: Callable[..., Any], operands: Sequence[np.ndarray]) -> int:
    """How many turns it takes. It raises unless the result is that of C."""
    found = np.asarray(function(*operands))
    expected, turns = in_c(nest, operands, found)()
    limit = _TOLERANCE * np.abs(expected).max()
    np.testing.assert_allclose(found, expected, 0, limit, equal_nan=False, err_msg=nest.name)
    return int(turns)


def median_times(calls: Sequence[Call], rounds: int, seconds: float) -> list[float]:
    """The calls take turns, so that a slow spell of the machine falls on all."""
    counts = [max(int(seconds / timeit.timeit(call, number=1)), 1) for call in calls]
    times = [
        [
            np.median(timeit.repeat(call, number=1, repeat=count))
            for call, count in zip(calls, counts, strict=True)
        ]
        for _ in range(rounds)
    ]
    return list(np.median(times, axis=0))


def _rise_in_memory(nest: Nest, size: int, gradient: bool) -> int:
    function, operands = in_gorg(nest, gradient=gradient), drawn(nest, size)
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Linux forgets the peak so far.
    before = resident_bytes("VmRSS")
    function(*operands)
    return resident_bytes("VmHWM") - before


def peak_bytes(nest: Nest, size: int, gradient: bool) -> int:
    """What one call takes in a new process, where no memory is left over from another."""
    with ProcessPoolExecutor(1, get_context("spawn")) as child:
        return max(child.submit(_rise_in_memory, nest, size, gradient).result(), _LEAST_BYTES)


def speed(nest: Nest, timer: Timer) -> Figures:
    operands = drawn(nest, nest.size)
    alone, threaded = in_gorg(nest), in_gorg(nest, threads=None)
    turns, _ = (checked_turns(nest, function, operands) for function in (alone, threaded))
    peer = in_c(nest, operands, np.asarray(alone(*operands)))
    theirs, one, every = timer([peer, partial(alone, *operands), partial(threaded, *operands)])
    yield "ns a turn in C", theirs / turns * 1e9
    yield "ns a turn", one / turns * 1e9
    yield "over C", one / theirs
    yield "over C with threads", every / theirs


def gradient(nest: Nest, timer: Timer) -> Figures:
    if nest.differentiated:
        operands = drawn(nest, nest.size)
        calls = [partial(in_gorg(nest, gradient=x), *operands) for x in (False, True)]
        plain, both = timer(calls)
        yield "gradient over function", both / plain


def growth(nest: Nest, timer: Timer) -> Figures:
    sizes = [round(nest.size * scale ** (1 / nest.rank)) for scale in (1, 10)]
    cases = [drawn(nest, size) for size in sizes]
    turns = np.array([checked_turns(nest, in_gorg(nest), operands) for operands in cases])
    for what in ("function", "gradient") if nest.differentiated else ("function",):
        function = in_gorg(nest, gradient=what == "gradient")
        times = np.array(timer([partial(function, *operands) for operands in cases])) / turns
        memory = np.array([peak_bytes(nest, size, what == "gradient") for size in sizes]) / turns
        yield f"10x time of {what}", times[1] / times[0]
        yield f"bytes a turn of {what}", memory[0]
        yield f"10x memory of {what}", memory[1] / memory[0]


PARTS = {part.__name__: part for part in (speed, gradient, growth)}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loops", description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--only", action="append", choices=PARTS, help="leave out the other parts")
    parser.add_argument("--quick", action="store_true", help="take fewer and shorter rounds")
    given = parser.parse_args(argv)
    rounds, seconds = (3, 0.01) if given.quick else (9, 0.1)
    timer = partial(median_times, rounds=rounds, seconds=seconds)
    ratios: dict[str, dict[str, float]] = {}
    for nest in (x for x in NESTS if any(word in x.name for word in given.words or [""])):
        print(nest.name)
        for part in given.only or PARTS:
            figures = dict(PARTS[part](nest, timer))
            if figures:
                print("   ", "; ".join(f"{k}: {x:.3g}" for k, x in figures.items()), flush=True)
            for label in (x for x in figures if not x.startswith(_UNITS)):
                ratios.setdefault(label, {})[nest.name] = figures[label]
    for label, found in ratios.items():
        mean, worst = statistics.geometric_mean(found.values()), max(found, key=found.__getitem__)
        print(f"{label}: geometric mean {mean:.2f}x, at worst {found[worst]:.2f}x ({worst})")


if __name__ == "__main__":
    main()

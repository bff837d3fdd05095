"""Print the worst error in ulp of gorg's own maths functions, for each dtype and CPU.

    python tools/measure_ulp.py [--samples N]

The reference is NumPy in the next wider type. tests/ir/test_maths.py runs the same measurement on
fewer samples.
"""

from __future__ import annotations

import argparse
import os
import platform
from collections.abc import Callable
from typing import Any, TypeAlias

import llvmlite.binding
import numpy as np
from numpy.typing import NDArray

import gorg
from gorg.ir.maths import OWN

Array: TypeAlias = NDArray[Any]

DTYPES: dict[str, Any] = {"f32": np.float32, "f64": np.float64}


def runnable_cpus() -> list[str]:
    """Values of GORG_CPU that this machine can run. Baseline x86-64 is the one without FMA."""
    cpus = ["host"]
    if platform.machine().lower() in ("x86_64", "amd64"):
        features = llvmlite.binding.get_host_cpu_features()
        if all(features.get(name) for name in ("avx2", "fma", "bmi2")):
            cpus.append("haswell")
        cpus.append("x86-64")
    return cpus


def compile_function(name: str, dtype: str, cpu: str) -> Callable[[Array], Array]:
    previous = os.environ.pop("GORG_CPU", None)
    try:
        if cpu != "host":
            os.environ["GORG_CPU"] = cpu
        x = gorg.input("x", f"{dtype}[n]")
        return gorg.compile([x], getattr(gorg, name)(x))
    finally:
        os.environ.pop("GORG_CPU", None)
        if previous is not None:
            os.environ["GORG_CPU"] = previous


def arguments(dtype: str, samples: int) -> Array:
    """Every edge of the domains with its neighbours, and `samples` points from each region."""
    scalar = DTYPES[dtype]
    info, random = np.finfo(scalar), np.random.default_rng(0)
    overflow, underflow = np.log(float(info.max)), np.log(float(info.smallest_subnormal))
    edges = [0, np.inf, overflow, underflow, underflow - np.log(2), np.log(float(info.tiny))]
    powers = np.ldexp(1.0, np.arange(info.minexp - info.nmant, info.maxexp))
    centres = np.concatenate([edges, powers, powers * np.sqrt(2)]).astype(scalar)
    unsigned = np.dtype(f"uint{info.bits}")
    steps = np.arange(-4, 5).astype(unsigned)
    neighbours = (centres.view(unsigned)[:, None] + steps).view(scalar).ravel()
    regions = [(0, 0.6), (-1, 3), (-40, 40), (1.1 * underflow, 1.1 * overflow)]
    return np.concatenate(
        [
            neighbours,
            -neighbours,
            np.frombuffer(random.bytes(samples * unsigned.itemsize), scalar),
            *(random.uniform(low, high, samples).astype(scalar) for low, high in regions),
        ]
    )


def ulp_errors(name: str, x: Array, result: Array) -> Array:
    """Infinite where an exact zero (with its sign), an infinity or a NaN is missed or invented."""
    info = np.finfo(x.dtype)
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.float64 if info.bits == 32 else np.longdouble))
        rounded = exact.astype(x.dtype)
        exponent = np.where(rounded == 0, info.minexp, np.frexp(exact)[1] - 1)
        ulp = np.ldexp(np.ones_like(exact), np.maximum(exponent, info.minexp) - info.nmant)
        errors = np.abs(result - exact) / ulp
    same = (result == rounded) & (np.signbit(result) == np.signbit(rounded))
    same |= np.isnan(result) & np.isnan(rounded)
    special = (exact == 0) | ~np.isfinite(rounded) | ~np.isfinite(result)
    return np.where(special, np.where(same, 0, np.inf), errors)


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the error of gorg's maths functions.")
    parser.add_argument("--samples", type=int, default=1_000_000, help="points in each region")
    samples, cpus = parser.parse_args().samples, runnable_cpus()
    print("| Function | dtype |", " | ".join(cpus), "|")
    print("|---" * (2 + len(cpus)) + "|")
    for dtype in DTYPES:
        x = arguments(dtype, samples)
        for name in OWN:
            results = (compile_function(name, dtype, cpu)(x) for cpu in cpus)
            worst = [f"{ulp_errors(name, x, result).max():.2f}" for result in results]
            print(f"| {name} | {dtype} |", " | ".join(worst), "|")


if __name__ == "__main__":
    main()

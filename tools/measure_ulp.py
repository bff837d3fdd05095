"""Print the worst error in ulp of gorg's maths functions, for each dtype and CPU.

    python tools/measure_ulp.py [--samples N] [FUNCTION ...]

The reference is NumPy in the next wider type. For the functions that NumPy lacks it is mpmath in
f64, on a hundredth of the points, and gorg's own f64 `do` in f32. tests/ir/test_maths.py runs the
same measurement on fewer samples.
"""

from __future__ import annotations

import argparse
import functools
import os
import platform
from collections.abc import Callable
from typing import Any, TypeAlias

import attrs
import llvmlite.binding
import mpmath
import numpy as np
from numpy.typing import NDArray

import gorg
from gorg.ops.elementwise.table import TABLE, call

Array: TypeAlias = NDArray[Any]

DTYPES: dict[str, Any] = {"f32": np.float32, "f64": np.float64}
SLOWER = 100  # mpmath gets this many times fewer points.


def _own_size(exact: Array, *operands: Array) -> Array:
    return exact


@attrs.frozen
class Measured:
    numpy: Callable[..., Array] | None = None
    """None if NumPy has no such function in extended precision."""
    mpmath: Callable[..., Any] | None = None
    marks: tuple[float, ...] = ()
    """Zeros, poles, limits and joins, to look at closely."""
    bound: float = 4
    size: Callable[..., Array] = _own_size
    """From the exact result and the operands, the number whose ulp is the unit of error."""


def _larger_term(exact: Array, x: Array, y: Array) -> Array:
    """logaddexp is the greater operand plus a positive term. If that is negative, they cancel."""
    high = np.maximum(x, y)
    return np.where(high < 0, np.fmax(-high, exact - high), exact)


def _reflected(name: str, function: Callable[..., Any], bound: float) -> Measured:
    def size(exact: Array, x: Array) -> Array:
        mirror = np.abs(TABLE[name].numpy(1 - x.astype(np.float64)))
        return np.where(x < 0, np.fmax(np.fmax(np.abs(exact), mirror), 1), exact)

    return Measured(None, function, (0.5, 1, 1.4616321449683622, 2, 3, 8, 20), bound, size)


def _polygamma(order: int, x: mpmath.mpf) -> mpmath.mpf:
    if x > 0:  # Far out, mpmath's own is right only to so many places after the point.
        factorial = mpmath.factorial
        far = (factorial(order - 1) + factorial(order) / (2 * x)) / x**order if order else 0
        return -((-1) ** order) * far if order and x > 1e12 else _mpmath_psi(order, x)
    r = x - mpmath.nint(x)
    periodic = _mpmath_psi(order, r) - (-1) ** order * _mpmath_psi(order, 1 - r)
    return periodic + (-1) ** order * _polygamma(order, 1 - x)


def _mpmath_psi(order: int, x: mpmath.mpf) -> mpmath.mpf:
    with mpmath.extraprec(order * max(0, mpmath.mag(x))):
        return mpmath.psi(order, x)


def _lgamma(x: mpmath.mpf) -> mpmath.mpf:
    return mpmath.loggamma(x).real


def _erfc(x: mpmath.mpf) -> mpmath.mpf:
    return mpmath.erfc(max(min(x, 40), -40))


def _ndtri(p: mpmath.mpf) -> mpmath.mpf:
    if p > 0.01:
        return mpmath.sqrt(2) * mpmath.erfinv(2 * p - 1)
    start = -mpmath.sqrt(-2 * mpmath.log(p))
    return mpmath.findroot(lambda x: mpmath.log(mpmath.ncdf(x) / p), start)


FUNCTIONS = {
    "exp": Measured(np.exp),
    "expm1": Measured(np.expm1),
    "log": Measured(np.log),
    "log1p": Measured(np.log1p),
    "log2": Measured(np.log2),
    "log10": Measured(np.log10),
    "pow": Measured(np.power),
    "cbrt": Measured(np.cbrt),
    "sigmoid": Measured(lambda x: np.exp(-np.logaddexp(0, -x))),
    "softplus": Measured(lambda x: np.logaddexp(0, x)),
    "logaddexp": Measured(np.logaddexp, size=_larger_term),
    "xlogy": Measured(lambda x, y: np.where((x == 0) & ~np.isnan(y), 0, x * np.log(y))),
    "sin": Measured(np.sin, marks=(np.pi, 100 * np.pi)),
    "cos": Measured(np.cos, marks=(np.pi / 2, 99.5 * np.pi)),
    "tan": Measured(np.tan, marks=(np.pi / 2, np.pi)),
    "asin": Measured(np.arcsin, marks=(0.5,)),
    "acos": Measured(np.arccos, marks=(0.5,)),
    "atan": Measured(np.arctan),
    "atan2": Measured(np.arctan2),
    "hypot": Measured(np.hypot),
    "sinh": Measured(np.sinh, marks=(89.41598, 710.47586)),
    "cosh": Measured(np.cosh, marks=(89.41598, 710.47586)),
    "tanh": Measured(np.tanh),
    "asinh": Measured(np.arcsinh),
    "acosh": Measured(np.arccosh),
    "atanh": Measured(np.arctanh),
    "erf": Measured(None, mpmath.erf, (4, 6)),
    "erfc": Measured(None, _erfc, (10, 27)),
    "erfinv": Measured(None, mpmath.erfinv),
    "ndtri": Measured(None, _ndtri, (0.5, 2.8e-8)),
    "lgamma": _reflected("lgamma", _lgamma, 12),
    "digamma": _reflected("digamma", functools.partial(_polygamma, 0), 12),
}


def measured(name: str) -> Measured:
    """One of `FUNCTIONS`, or a derivative of digamma such as "polygamma3"."""
    if name in FUNCTIONS:
        return FUNCTIONS[name]
    order = int(name.removeprefix("polygamma"))
    return _reflected(name, functools.partial(_polygamma, order), 8 * (order + 1))


def runnable_cpus() -> list[str]:
    """Values of GORG_CPU that this machine can run. Baseline x86-64 is the one without FMA."""
    cpus = ["host"]
    if platform.machine().lower() in ("x86_64", "amd64"):
        features = llvmlite.binding.get_host_cpu_features()
        if all(features.get(name) for name in ("avx2", "fma", "bmi2")):
            cpus.append("haswell")
        cpus.append("x86-64")
    return cpus


def compile_functions(names: list[str], dtype: str, cpu: str) -> Callable[..., dict[str, Array]]:
    """A function of two vectors. Those of `names` that take one operand take the first."""
    inputs = [gorg.input(name, f"{dtype}[n]") for name in "xy"]
    outputs = {name: call(name, *inputs[: arity(name)]) for name in names}
    return compile_for(cpu, inputs, outputs)


def compile_for(cpu: str, inputs: list[gorg.Node], outputs: Any) -> Callable[..., Any]:
    previous = os.environ.pop("GORG_CPU", None)
    try:
        if cpu != "host":
            os.environ["GORG_CPU"] = cpu
        return gorg.compile(inputs, outputs, backend="llvm")
    finally:
        os.environ.pop("GORG_CPU", None)
        if previous is not None:
            os.environ["GORG_CPU"] = previous


def arity(name: str) -> int:
    return len(TABLE[name].dtypes) - 1


def arguments(name: str, dtype: str, samples: int) -> list[Array]:
    """Every edge of the domain with its neighbours, and `samples` points from each region."""
    scalar, function = DTYPES[dtype], measured(name)
    info, random = np.finfo(scalar), np.random.default_rng(0)
    thinning = SLOWER if function.numpy is None and dtype == "f64" else 1
    samples //= thinning
    overflow, underflow = np.log(float(info.max)), np.log(float(info.smallest_subnormal))
    edges = [0, 1, np.inf, overflow, underflow, underflow - np.log(2), np.log(float(info.tiny))]
    powers = np.ldexp(1.0, np.arange(info.minexp - info.nmant, info.maxexp))[:: 2 * thinning - 1]
    centres = np.concatenate([edges, function.marks, powers, powers * np.sqrt(2)]).astype(scalar)
    unsigned = np.dtype(f"uint{info.bits}")
    steps = np.arange(-4, 5).astype(unsigned)
    neighbours = (centres.view(unsigned)[:, None] + steps).view(scalar).ravel()
    regions = [(0, 0.6), (-1, 3), (-10, 10), (-40, 40), (1.1 * underflow, 1.1 * overflow)]
    signs = random.choice([-1, 1], (2, samples))
    offsets = signs[0] * 2 ** random.uniform(-info.nmant - 1, 0, samples)
    x = np.concatenate(
        [
            neighbours,
            -neighbours,
            np.frombuffer(random.bytes(samples * unsigned.itemsize), scalar),
            (signs[1] * random.choice([0, 1, *function.marks], samples) + offsets).astype(scalar),
            *(random.uniform(low, high, samples).astype(scalar) for low, high in regions),
        ]
    )
    x[np.isnan(x)] = np.nan  # The reference `pow` treats a signalling NaN apart.
    if arity(name) == 1:
        return [x]
    # Each meets an unrelated number and one of its own size. Special values meet each other.
    special = [0, info.smallest_subnormal, 0.5, 1, 2, info.max, np.inf, np.nan]
    left, right = np.meshgrid(*[np.array([*special, *np.negative(special)], scalar)] * 2)
    with np.errstate(all="ignore"):
        similar = x * random.uniform(-2, 2, len(x)).astype(scalar)
    y = np.concatenate([random.permutation(x), similar, right.ravel()])
    return [np.concatenate([x, x, left.ravel()]), y]


def reference(name: str, operands: list[Array]) -> Array:
    function, is_f32 = measured(name), operands[0].dtype == np.float32
    with np.errstate(all="ignore"):
        if function.numpy is not None:
            wide = np.float64 if is_f32 else np.longdouble
            return function.numpy(*(x.astype(wide) for x in operands))
        x = operands[0].astype(np.float64)
        exact = TABLE[name].numpy(x)
    if is_f32:
        return exact
    # mpmath has no signed zeros and raises at poles, so `do` has the say at those.
    exact = exact.astype(np.longdouble)
    with mpmath.workprec(128):
        for k in np.flatnonzero(np.isfinite(exact) & np.isfinite(x) & (x != 0)):
            fraction, exponent = mpmath.frexp(function.mpmath(mpmath.mpf(float(x[k]))))
            parts = np.longdouble(float(fraction)) + float(fraction - float(fraction))
            exact[k] = np.ldexp(parts, max(exponent, -2000))
    return exact


def ulp_errors(name: str, operands: list[Array], exact: Array, result: Array) -> Array:
    """Infinite where an exact zero (with its sign), an infinity or a NaN is missed or invented."""
    info = np.finfo(result.dtype)
    with np.errstate(all="ignore"):
        rounded, size = exact.astype(result.dtype), measured(name).size(exact, *operands)
        exponent = np.where(size == 0, info.minexp, np.frexp(size)[1] - 1)
        ulp = np.ldexp(np.ones_like(exact), np.maximum(exponent, info.minexp) - info.nmant)
        errors = np.abs(result - exact) / ulp
        # A result within a few ulp of the largest float may round either way.
        is_edge = np.abs(np.abs(exact) / info.max - 1) < 2 * info.eps
        errors = np.where(is_edge, np.abs(result.clip(-info.max, info.max) - exact) / ulp, errors)
    same = (result == rounded) & (np.signbit(result) == np.signbit(rounded))
    same |= np.isnan(result) & np.isnan(rounded)
    special = (size == 0) | ~np.isfinite(rounded) | ~np.isfinite(result)
    return np.where(special & ~is_edge, np.where(same, 0, np.inf), errors)


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the error of gorg's maths functions.")
    parser.add_argument("--samples", type=int, default=50_000, help="points in each region")
    parser.add_argument("names", nargs="*", default=[*FUNCTIONS, "polygamma1", "polygamma2"])
    options, cpus = parser.parse_args(), runnable_cpus()
    print("| Function | Bound |", " | ".join(f"{d} {cpu}" for d in DTYPES for cpu in cpus), "|")
    print("|---" * (2 + 2 * len(cpus)) + "|")
    for name in options.names:
        worst = []
        for dtype in DTYPES:
            operands = arguments(name, dtype, options.samples)
            exact = reference(name, operands)
            for cpu in cpus:
                result = compile_functions([name], dtype, cpu)(operands[0], operands[-1])[name]
                worst.append(f"{ulp_errors(name, operands, exact, result).max():.2f}")
        print(f"| `{name}` | {measured(name).bound} |", " | ".join(worst), "|", flush=True)


if __name__ == "__main__":
    main()

"""The speed of gorg over that of a peer, on complex numbers and 16-bit floats.

python -m benchmarks.dtypes [WORD ...]

With words, only the cases whose names hold one of them are run.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np

import gorg
from benchmarks.calls import import_jax
from benchmarks.step import aligned
from benchmarks.timing import median_time

Function = Callable[..., Any]
"""Takes an array namespace, and then the operands."""
Runner = Callable[[Function, Sequence[np.ndarray]], Callable[[], Any]]

_ROUNDS = 9
_IN_F32 = "gorg in f32"


def in_gorg(function: Function, operands: Sequence[np.ndarray]) -> Callable[[], Any]:
    return partial(gorg.jit(partial(function, gorg)), *operands)


def in_numpy(function: Function, operands: Sequence[np.ndarray]) -> Callable[[], Any]:
    return partial(function, np, *operands)


def in_jax(function: Function, operands: Sequence[np.ndarray]) -> Callable[[], Any]:
    """Its operands are already its own arrays, and its result is left as one."""
    jax = import_jax()
    jax.config.update("jax_enable_x64", True)
    jitted = jax.jit(partial(function, jax.numpy))
    own = jax.device_put(list(operands))
    return lambda: jax.block_until_ready(jitted(*own))


def in_f32(function: Function, operands: Sequence[np.ndarray]) -> Callable[[], Any]:
    return in_gorg(function, [aligned(x.astype(np.float32)) for x in operands])


PEERS: dict[str, Runner] = {"NumPy": in_numpy, "JAX": in_jax, _IN_F32: in_f32}


@attrs.frozen
class Case:
    name: str
    function: Function
    operands: str
    """Their types, with "; " between."""
    peer: str
    """One of `PEERS`."""


def _product_gradients(xp: Any, a: Any, b: Any, g: Any) -> Any:
    if xp is gorg:
        return gorg.vjp(gorg.matmul, a, b)[1](g)
    return g @ b.conj().T, a.conj().T @ g


def _complex_cases(c: str, f: str) -> list[Case]:
    z, x, matrix = f"{c}[1000000]", f"{f}[1000000]", f"{c}[512, 512]"
    # fmt: off
    return [
        Case(f"{c} a * b + conj(c) * 2", lambda xp, a, b, c: a * b + xp.conj(c) * 2,
             f"{z}; {z}; {z}", "JAX"),
        Case(f"{c} exp(1j * x) * z", lambda xp, x, z: xp.exp(1j * x) * z, f"{x}; {z}", "JAX"),
        Case(f"{c} abs(z) ** 2", lambda xp, z: xp.abs(z) ** 2, z, "JAX"),
        Case(f"{c} log(z) / sqrt(z)", lambda xp, z: xp.log(z) / xp.sqrt(z), z, "JAX"),
        Case(f"{c} product", lambda xp, a, b: a @ b, f"{matrix}; {matrix}", "NumPy"),
        Case(f"{c} product's gradients", _product_gradients, "; ".join([matrix] * 3), "NumPy"),
    ]
    # fmt: on


def _half_cases(h: str) -> list[Case]:
    """The weights take 256 MiB, or twice that in f32."""
    weights, square = f"{h}[8192, 16384]", f"{h}[1024, 1024]"
    case = partial(Case, function=lambda xp, a, b: a @ b, peer=_IN_F32)
    return [
        case(f"{h} w @ x", operands=f"{weights}; {h}[16384]"),
        case(f"{h} x @ w", operands=f"{h}[8192]; {weights}"),
        case(f"{h} row @ w", operands=f"{h}[1, 8192]; {weights}"),
        Case(f"{h} row @ w.T", lambda xp, x, w: x @ w.T, f"{h}[1, 16384]; {weights}", _IN_F32),
        case(f"{h} product", operands=f"{square}; {square}"),
    ]


CASES = [
    *_complex_cases("c64", "f32"),
    *_complex_cases("c128", "f64"),
    *_half_cases("bf16"),
    *_half_cases("f16"),
]


def drawn(text: str, rng: np.random.Generator) -> np.ndarray:
    wanted = gorg.types.parse(text)
    values = rng.standard_normal(wanted.shape.sizes, np.float32)
    if wanted.dtype in gorg.types.dtypes.COMPLEX:
        values = values + 1j * rng.standard_normal(wanted.shape.sizes)
    return aligned(values.astype(wanted.dtype))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dtypes", description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD")
    words = parser.parse_args(argv).words or [""]
    for case in (case for case in CASES if any(word in case.name for word in words)):
        rng = np.random.default_rng(0)
        operands = [drawn(text, rng) for text in case.operands.split("; ")]
        calls = [runner(case.function, operands) for runner in (in_gorg, PEERS[case.peer])]
        found, expected = (np.asarray(call()).astype(complex) for call in calls)
        error = np.abs(found - expected).max() / np.abs(expected).max()
        ours, theirs = np.median([list(map(median_time, calls)) for _ in range(_ROUNDS)], axis=0)
        print(
            f"{case.name}: gorg {ours * 1e3:.3g} ms, {case.peer} {theirs * 1e3:.3g} ms,"
            f" {theirs / ours:.2f}x; they differ by {error:.0e}"
        )


if __name__ == "__main__":
    main()

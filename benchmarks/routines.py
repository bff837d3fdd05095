"""Linear algebra, Fourier transforms and sorting, beside the better of NumPy with SciPy, and JAX.

python -m benchmarks.routines [WORD ...] [--peers NumPy JAX]

With words, only the cases whose names or groups hold one of them are run.
"""

import argparse
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import attrs
import numpy as np
import scipy.linalg

import gorg
from benchmarks.agreement import require_agreement
from benchmarks.calls import import_jax
from benchmarks.step import aligned
from benchmarks.timing import median_time
from gorg.types.dtypes import COMPLEX, INTEGRAL

_ROUNDS = 3


@attrs.frozen
class Case:
    name: str
    function: Callable[..., Any]
    """Takes a library's namespace, and then the operands."""
    operands: str
    """Their types, with "; " between. One that starts with "+" is positive definite."""
    has_gradient: bool = False


def _numpy_top_k(x: np.ndarray, k: int) -> tuple[np.ndarray]:
    return (np.sort(np.partition(x, -k)[..., -k:])[..., ::-1],)


def in_numpy(case: Case, operands: Sequence[np.ndarray]) -> Callable[[], Any] | None:
    m = SimpleNamespace(np=np, triangular=scipy.linalg.solve_triangular, top_k=_numpy_top_k)
    return None if case.has_gradient else partial(case.function, m, *operands)


def in_gorg(case: Case, operands: Sequence[np.ndarray]) -> Callable[[], Any]:
    shared = {"top_k": gorg.top_k, "grad": gorg.value_and_grad, "scan": gorg.scan}
    m = SimpleNamespace(np=np, triangular=gorg.linalg.solve_triangular, **shared)
    return partial(gorg.jit(lambda *given: case.function(m, *given)), *operands)


def in_jax(case: Case, operands: Sequence[np.ndarray]) -> Callable[[], Any]:
    jax = import_jax()
    jax.config.update("jax_enable_x64", True)
    shared = {"top_k": jax.lax.top_k, "grad": jax.value_and_grad, "scan": jax.lax.scan}
    m = SimpleNamespace(np=jax.numpy, triangular=jax.scipy.linalg.solve_triangular, **shared)
    jitted = jax.jit(partial(case.function, m))
    own = jax.device_put(list(operands))
    return lambda: jax.block_until_ready(jitted(*own))


PEERS = {"NumPy": in_numpy, "JAX": in_jax}


def _gaussian_process(m: Any, x: Any, y: Any) -> Any:
    def cost(logs: Any) -> Any:
        scale, length, noise = m.np.exp(logs)
        distances = ((x[:, None] - x) ** 2).sum(-1)
        kernel = scale * m.np.exp(-distances / (2 * length**2)) + noise * m.np.eye(len(x))
        factor = m.np.linalg.cholesky(kernel)
        whitened = m.triangular(factor, y, lower=True)
        return whitened @ whitened / 2 + m.np.log(m.np.diagonal(factor)).sum()

    return m.grad(cost)(y[:3] * 0.1)


def _lu_gradient(m: Any, a: Any, b: Any) -> Any:
    def loss(a: Any) -> Any:
        return (m.np.linalg.solve(a, b) ** 2).sum() + m.np.linalg.slogdet(a)[1].sum()

    return m.grad(loss)(a)


def _logarithm(m: Any, a: Any) -> Any:
    values, vectors = m.np.linalg.eigh(a)
    return vectors * m.np.log(values)[..., None, :] @ vectors.conj().mT


def _polar(m: Any, a: Any) -> Any:
    u, _, vh = m.np.linalg.svd(a, full_matrices=False)
    return u @ vh


def _stepper_gradient(m: Any, u: Any) -> Any:
    k = np.arange(len(u) // 2 + 1) / 65
    decay, push = np.exp(0.02 * (k**2 - k**4)), -0.01j * k * np.exp(-(k**2))

    def step(u: Any, _: None) -> tuple[Any, None]:
        return m.np.fft.irfft(decay * m.np.fft.rfft(u) + push * m.np.fft.rfft(u * u)), None

    return m.grad(lambda u: (m.scan(step, u, length=300)[0] ** 2).mean())(u)


def _of(path: str, *given: Any, **options: Any) -> Callable[..., Any]:
    """The function of that name in each library's NumPy."""

    def function(m: Any, *operands: Any) -> Any:
        found = m.np
        for name in path.split("."):
            found = getattr(found, name)
        return found(*operands, *given, **options)

    return function


def _factorisations(batch: str, n: int, dtype: str = "f64") -> list[Case]:
    a, b = f"+{dtype}[{batch}{n}, {n}]", f"{dtype}[{batch}{n}, 1]"
    general = a.removeprefix("+")
    return [
        Case("cholesky", _of("linalg.cholesky"), a),
        Case("solve", _of("linalg.solve"), f"{a}; {b}"),
        Case("inv", _of("linalg.inv"), a),
        Case("slogdet", lambda m, a: m.np.linalg.slogdet(a)[1], general),
    ]


def _decompositions(batch: str, n: int) -> list[Case]:
    a = f"f64[{batch}{n}, {n}]"
    return [
        Case("eigvalsh", _of("linalg.eigvalsh"), f"+{a}"),
        Case("eigh", _logarithm, f"+{a}"),
        Case("svd", _polar, a),
        Case("qr", _of("linalg.qr"), a),
    ]


# fmt: off
GROUPS = {
    "large": [
        *_factorisations("", 200), *_factorisations("", 1500), *_decompositions("", 400),
        *_factorisations("", 600, "f32")[:2], *_factorisations("", 600, "c128")[:2],
        *_factorisations("100, ", 64),
        Case("solve_triangular", lambda m, a, b: m.triangular(a, b),
             "+f64[1000, 1000]; f64[1000, 300]"),
        Case("solve's gradient", _lu_gradient, "+f64[1500, 1500]; f64[1500, 1]", True),
        Case("Gaussian process", _gaussian_process, "f64[2000, 2]; f64[2000]", True),
        Case("eigvals", lambda m, a: abs(m.np.linalg.eigvals(a)).max(), "f64[200, 200]"),
        Case("pinv", _of("linalg.pinv"), "f64[1000, 200]"),
        Case("lstsq", lambda m, a, b: m.np.linalg.lstsq(a, b)[0], "f64[5000, 60]; f64[5000]"),
    ],
    "small": [
        *_factorisations("20000, ", 3), *_factorisations("2000, ", 8),
        *_factorisations("1000, ", 16), *_factorisations("10000, ", 5, "f32")[:2],
        *_decompositions("20000, ", 3), *_decompositions("2000, ", 8),
        Case("solve's gradient", _lu_gradient, "+f64[2000, 8, 8]; f64[2000, 8, 1]", True),
    ],
    "fourier": [
        *(Case("fft", _of("fft.fft"), z) for z in [
            "c128[1024]", "c128[100003]", "c128[1048576]", "c128[10000, 16]", "c64[500, 1000]",
            "c128[200, 1009]"]),
        *(Case("rfft", _of("fft.rfft"), x) for x in [
            "f32[256, 2048]", "f64[44100]", "f64[1000, 365]"]),
        Case("fftn", _of("fft.fftn"), "c128[64, 64, 64]"),
        Case("filter", lambda m, x, gains: m.np.fft.irfft2(m.np.fft.rfft2(x) * gains),
             "f64[480, 640]; f64[480, 321]"),
        Case("time stepper's gradient", _stepper_gradient, "f64[1024]", True),
    ],
    "sorting": [
        *(Case("sort", _of("sort"), x) for x in [
            "f32[200000]", "f64[1000000]", "i32[1000000]", "f64[1000, 1000]", "f32[100000, 9]"]),
        Case("sort of columns", _of("sort", axis=0), "f64[1000, 500]"),
        *(Case("argsort", _of("argsort"), x) for x in ["f64[200000]", "f64[20000, 16]"]),
        Case("top_k", lambda m, x: m.top_k(x, 40)[0], "f32[16, 50000]"),
        Case("median", _of("median"), "f64[1000000]"),
        Case("quantiles", _of("quantile", np.array([0.05, 0.5, 0.95]), axis=1), "f64[200, 4000]"),
        Case("partition", lambda m, x: m.np.partition(x, 1000)[1000], "f64[500000]"),
        Case("argpartition", lambda m, x: m.np.argpartition(x, 10)[:, 10], "f64[500, 1000]"),
        Case("lexsort", lambda m, a, b: m.np.lexsort((a, b)), "f64[100000]; i32[100000]"),
        Case("histogram", lambda m, x: m.np.histogram(x, 100)[0], "f64[1000000]"),
        Case("digitize", _of("digitize", np.linspace(-3, 3, 50)), "f64[1000000]"),
        Case("searchsorted", lambda m, x, y: m.np.searchsorted(m.np.sort(x), y),
             "f64[100000]; f64[100000]"),
    ],
}
# fmt: on


def operands_of(case: Case) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    found = []
    for text in case.operands.split("; "):
        wanted = gorg.types.parse(text.removeprefix("+"))
        x = rng.standard_normal(wanted.shape.sizes)
        if wanted.dtype in COMPLEX:
            x = x + 1j * rng.standard_normal(x.shape)
        if text.startswith("+"):
            x = x @ x.conj().mT / x.shape[-1] + np.eye(x.shape[-1])
        found.append(aligned((x * 1e5 if wanted.dtype in INTEGRAL else x).astype(wanted.dtype)))
    return found


def ratio_of(case: Case, peers: Sequence[str]) -> float | None:
    operands = operands_of(case)
    others = {name: call for name in peers if (call := PEERS[name](case, operands))}
    if not others:
        return None
    calls = {"gorg": in_gorg(case, operands), **others}
    for call in others.values():
        require_agreement(calls["gorg"](), call())
    rounds = [[median_time(call) for call in calls.values()] for _ in range(_ROUNDS)]
    ours, *theirs = times = np.min(rounds, axis=0)
    listed = ", ".join(f"{name} {x * 1e3:.3g}" for name, x in zip(calls, times, strict=True))
    print(f"{min(theirs) / ours:6.2f}x {case.name}, {case.operands}: {listed} ms", flush=True)
    return float(min(theirs) / ours)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.routines", description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    options = parser.parse_args(argv)
    for group, cases in GROUPS.items():
        texts = {case: f"{group} {case.name}, {case.operands}" for case in cases}
        chosen = [x for x in cases if any(word in texts[x] for word in options.words or [""])]
        ratios = [x for case in chosen if (x := ratio_of(case, options.peers))]
        if ratios:
            mean = statistics.geometric_mean(ratios)
            print(f"{group}: {mean:.2f}x as a geometric mean, and {min(ratios):.2f}x at worst")


if __name__ == "__main__":
    main()

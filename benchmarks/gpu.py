"""The OpenCL backend on an NVIDIA GPU: kernels beside PyTorch's, and workloads beside JAX's.

Both peers need their CUDA builds. Neither may use TF32, so all three compute in f32.
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import gorg
from benchmarks import agreement, calls, workloads
from benchmarks.results import duration, markdown
from benchmarks.step import Target
from benchmarks.worker import Session

ROUNDS = 5
QUEUED_CALLS = 10
ROUND_SECONDS = 0.1


class Case(NamedTuple):
    types: str
    sizes: dict[str, int]
    function: Callable[..., Any]
    """Takes the library, and then the arguments."""
    flops: int = 0
    """If there are none, its rate is that of its arguments and result through memory."""

    def inputs(self) -> list[Any]:
        return [gorg.input(f"x{k}", text) for k, text in enumerate(self.types.split("; "))]


def softmax(library: Any, x: Any) -> Any:
    return gorg.nn.softmax(x) if library is gorg else x.softmax(-1)


def logistic_gradient(library: Any, x: Any, y: Any, w: Any) -> Any:
    return (1 / (1 + library.exp(-(x @ w))) - y) @ x


def filter_gradient(library: Any, x: Any, slope: Any) -> Any:
    """That of ResNet's first convolution."""
    shape = (64, 3, 7, 7)
    if library is not gorg:
        return library.nn.grad.conv2d_weight(x, shape, slope, stride=2, padding=3)
    w = gorg.variable(np.zeros(shape, np.float32))
    return gorg.gradients((gorg.nn.conv2d(x, w, stride=2, padding=3) * slope).sum(), w)


def transposed(library: Any, x: Any) -> Any:
    return x.T if library is gorg else x.T.contiguous()


LINE = {"n": 2**26}
SQUARE = {"n": 8192, "m": 8192}
CASES = {
    "x + y": Case("f32[n]; f32[n]", LINE, lambda _, x, y: x + y),
    "tanh(x)": Case("f32[n]", LINE, lambda library, x: library.tanh(x)),
    "x + row": Case("f32[n, m]; f32[m]", SQUARE, lambda _, x, row: x + row),
    "x.T": Case("f32[n, m]", SQUARE, transposed),
    "x.sum()": Case("f32[n]", LINE, lambda _, x: x.sum()),
    "x.sum(1)": Case("f32[n, m]", SQUARE, lambda _, x: x.sum(1)),
    "x.sum(0)": Case("f32[n, m]", SQUARE, lambda _, x: x.sum(0)),
    "x.sum(1), wide": Case("f32[n, m]", {"n": 16, "m": 2**22}, lambda _, x: x.sum(1)),
    "x.sum(1), tall": Case("f32[n, 64]", {"n": 2**20}, lambda _, x: x.sum(1)),
    "x.sum(0), tall": Case("f32[n, 64]", {"n": 2**20}, lambda _, x: x.sum(0)),
    "softmax": Case("f32[n, 1024]", {"n": 2**16}, softmax),
    "cumsum": Case("f32[n]", LINE, lambda _, x: x.cumsum(0)),
    "logistic gradient": Case("f32[n, 20]; f32[n]; f32[20]", {"n": 2**22}, logistic_gradient),
    "a @ b, tiny": Case("f32[n, 4, 4]; f32[n, 4, 4]", {"n": 2**20}, lambda _, a, b: a @ b),
    "a @ b": Case(
        "f32[n, k]; f32[k, m]", dict.fromkeys("nkm", 4096), lambda _, a, b: a @ b, 2 * 4096**3
    ),
    "a.T @ a": Case("f32[n, 64]", {"n": 2**20}, lambda _, a: a.T @ a, 2 * 2**20 * 64**2),
    "filter gradient": Case(
        "f32[n, 3, 224, 224]; f32[n, 64, 112, 112]",
        {"n": 64},
        filter_gradient,
        2 * 64 * 112**2 * 64 * 147,
    ),
}


def build(case: Case) -> tuple[gorg.Executable, list[tuple[int, ...]]]:
    """gorg's executable, and the shapes of its arguments."""
    inputs = case.inputs()
    shapes = [tuple(case.sizes.get(str(size), size) for size in x.shape) for x in inputs]
    return gorg.compile(inputs, case.function(gorg, *inputs), backend="opencl"), shapes


def torch_seconds(torch: Any, call: Callable[[], Any]) -> float:
    """By the device's clock. Calls are queued together, which hides the time to launch them."""
    times = []
    for _ in range(ROUNDS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        call()
        start.record()
        for _ in range(QUEUED_CALLS):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3 / QUEUED_CALLS)
    return statistics.median(times)


def kernel_row(name: str) -> list[str]:
    import torch

    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    case = CASES[name]
    executable, shapes = build(case)
    tensors = [torch.randn(shape, device="cuda") for shape in shapes]
    arrays = [x.numpy(force=True) for x in tensors]
    result = np.asarray(executable(*arrays))
    exact = case.function(torch, *(x.double() for x in tensors))
    error = float((torch.from_numpy(result).cuda() - exact).abs().max() / exact.abs().max())
    if not error <= agreement.RESULTS[result.dtype]:
        sys.exit(f"error: {name} is off by {error:.1e} of its greatest element")

    ours = executable.profile(*arrays).seconds
    theirs = torch_seconds(torch, lambda: case.function(torch, *tensors))
    moved = sum(x.nbytes for x in (*arrays, result))
    rate = (
        f"{case.flops / ours / 1e12:.1f} TFLOP/s"
        if case.flops
        else f"{moved / ours / 1e12:.2f} TB/s"
    )
    return [name, duration(ours), rate, duration(theirs), f"{theirs / ours:.2f}x"]


def workload_row(name: str) -> list[str]:
    sessions = [Session(name, library, Target("opencl")) for library in ("gorg", "jax")]
    with tempfile.TemporaryDirectory() as folder:
        records = []
        for number, session in enumerate(sessions):
            path = Path(folder) / f"{number}.npz"
            session.start()
            session.record(str(path))
            with np.load(path) as record:
                records.append(dict(record))
    if found := agreement.differences(*records):
        sys.exit("\n  ".join([f"error: JAX disagrees with gorg on {name}", *found]))
    rounds = [[session.step_time(ROUND_SECONDS) for session in sessions] for _ in range(ROUNDS)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    return [workloads.load(name).TITLE, duration(ours), duration(theirs), f"{theirs / ours:.2f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--kernel", nargs="*", choices=CASES, default=CASES, help="default: all")
    parser.add_argument("--workload", nargs="*", choices=workloads.NAMES, default=workloads.NAMES)
    args = parser.parse_args()

    heads = ["Work", "gorg", "gorg's rate", "PyTorch", "Ratio"]
    print(markdown(heads, map(kernel_row, args.kernel)), end="\n\n", flush=True)
    calls.JAX_PLATFORM = "cuda"
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    print(markdown(["Workload", "gorg", "JAX", "Ratio"], map(workload_row, args.workload)))


if __name__ == "__main__":
    main()

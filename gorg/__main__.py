"""`python -m gorg`: the versions in use, the CPU target, each device and whether it works."""

from __future__ import annotations

import importlib.metadata
import platform
import sys
import textwrap
from collections.abc import Iterator

import numpy as np

import gorg
from gorg.backends.llvm import cores, target
from gorg.backends.opencl.driver import best_driver
from gorg.backends.selection import Device, cpu_device, opencl_devices


def _version(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return f"{package} (not installed)"


def _problem(device: Device) -> str | None:
    """A product and a reduction use more of a driver than the kernel that opens a device does."""
    x = gorg.input("x", "f32[n, n]")
    value = np.arange(100, dtype=np.float32).reshape(10, 10)
    try:
        result = gorg.compile([x], (x @ x).max(axis=1), device=device)(value)
    except gorg.GorgError as error:
        return str(error)
    is_right = np.array_equal(result, (value @ value).max(axis=1))
    return None if is_right else "it gave a wrong result for a small matrix product"


def _verdict(problem: str | None) -> str:
    return textwrap.indent("works" if problem is None else f"does not work: {problem}", "    ")


def _cpu_report() -> tuple[str, bool]:
    try:
        cpu = target.current()
        threads = cores.thread_count()
        device = cpu_device()
    except gorg.GorgError as error:
        return f"CPU target: none\n{_verdict(str(error))}", False
    problem = _problem(device)
    head = f"CPU target: {cpu.cpu}, {cpu.triple}, {threads} thread{'s' * (threads > 1)}"
    return f"{head}\n\n{device}\n{_verdict(problem)}", problem is None


def _opencl_report() -> Iterator[str]:
    for device in opencl_devices():
        # Named before it is tried, in case its driver crashes or hangs.
        yield str(device)
        yield _verdict(_problem(device))
    try:
        yield f"\nbackend='opencl' uses {best_driver().name}"
    except gorg.DeviceError as error:
        yield f"\nbackend='opencl' cannot be used: {error}"


def main() -> int:
    """The exit status says whether the CPU works. OpenCL is optional."""
    print(f"{_version('gorg')} on Python {platform.python_version()}, {platform.platform()}")
    print(", ".join(map(_version, ("numpy", "llvmlite", "pyopencl", "attrs"))), flush=True)
    report, works = _cpu_report()
    print(report, flush=True)
    for line in _opencl_report():
        print(line, flush=True)
    return 0 if works else 1


if __name__ == "__main__":
    sys.exit(main())

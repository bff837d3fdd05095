"""A program as one OpenCL C source, and the launches that run it. This needs no device."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TypeAlias

import attrs

from gorg.backends.contract import KernelSource
from gorg.backends.opencl import contraction, maps, point, rows
from gorg.backends.opencl.builder import Builder, memory_type
from gorg.backends.opencl.point import Grid
from gorg.backends.opencl.target import Target
from gorg.errors import DeviceError
from gorg.ir import printing
from gorg.ir.expr import Buffer
from gorg.ir.loops import Kernel, Program
from gorg.ir.stages import Check, HostCall
from gorg.types.dtypes import I64
from gorg.types.sizes import Size

STATUS = Buffer(I64, (2,))
"""Zeros, or else the number of the first check that failed, counted from 1, and its culprit."""

_SCHEDULES: dict[str, Callable[[Builder, Kernel, Target], Grid]] = {
    "map": maps.emit_map,
    "scatter": maps.emit_scatter,
    "reduce": rows.emit_rows,
    "row": rows.emit_rows,
    "contraction": contraction.emit_contraction,
}

_CHECK = """\
kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void check(global long *status, global const long *culprit, long number) {
    if (status[0] == 0 && culprit[0] != LONG_MIN) {
        status[0] = number;
        status[1] = culprit[0];
    }
}
"""


@attrs.frozen
class Dispatch:
    """A function of the source, whose parameters are the buffers and then a long for each size."""

    function: str
    buffers: tuple[Buffer, ...]
    sizes: tuple[Size, ...]
    grid: Grid


Step: TypeAlias = Dispatch | HostCall


@attrs.frozen
class Module:
    text: str
    steps: tuple[Step, ...]
    kernels: tuple[KernelSource, ...]
    checks: tuple[Check, ...]
    slots: tuple[tuple[Buffer, ...], ...]
    """The program's, and one for each row that did not fit in local memory."""


def generate(program: Program, target: Target) -> Module:
    steps: list[Step] = []
    kernels: list[KernelSource] = []
    checks: list[Check] = []
    slots = list(program.slots)
    distinct: dict[tuple[int, str], KernelSource] = {}
    for launch in program.launches:
        if isinstance(launch, HostCall):
            steps.append(launch)
        elif isinstance(launch, Check):
            checks.append(launch)
            steps.append(Dispatch("check", (STATUS, launch.culprit), (len(checks),), Grid(1, 1)))
        else:
            assert isinstance(launch, Kernel)
            kernel, spilled = rows.spill_scratch(launch, target)
            slots += [(buffer,) for buffer in spilled]
            name, writes, b = printing.kernel_name(kernel, len(kernels)), kernel.writes, Builder()
            # Oclgrind charges a kernel for the local memory of all whose names start with its own.
            name += "_" * target.checks_memory
            if checks and not program.interface.updates.keys().isdisjoint(writes):
                b.line(f"if ({b.buffer(STATUS)[0]}) return;")
            grid = _SCHEDULES[kernel.kind](b, kernel, target)
            _check_arguments(b, name, target)
            # A compiler may move accesses through a restricted pointer across a barrier.
            text = _function(b, writes, shared=writes if kernel.kind == "row" else ())
            head = f"kernel __attribute__((reqd_work_group_size({grid.group_size}, 1, 1)))"
            kernels.append(KernelSource(name, f"{head}\nvoid {name}{text}"))
            first = distinct.setdefault((grid.group_size, text), kernels[-1])
            symbols = tuple(symbol.size for symbol in b.symbols)
            steps.append(Dispatch(first.name, tuple(b.buffers), symbols, grid))

    functions = [kernel.source for kernel in distinct.values()] + [_CHECK] * bool(checks)
    text = "\n".join([_prelude(functions, target), *functions])
    return Module(text, tuple(steps), tuple(kernels), tuple(checks), tuple(slots))


def _function(b: Builder, written: Collection[Buffer], shared: Collection[Buffer]) -> str:
    """What follows a kernel's name."""
    pointers = [
        f"global {'' if buffer in written else 'const '}{memory_type(buffer.dtype)}"
        f" *{'' if buffer in shared else 'restrict '}{name}"
        for buffer, name in b.buffers.items()
    ]
    parameters = ",\n    ".join([*pointers, *(f"long {name}" for name in b.symbols.values())])
    return "\n".join([f"(\n    {parameters}\n) {{", *b.lines, "}\n"])


def _check_arguments(b: Builder, name: str, target: Target) -> None:
    if (needed := 8 * (len(b.buffers) + len(b.symbols))) > target.argument_bytes:
        raise DeviceError(
            f"kernel {name} needs {needed} bytes of arguments, and the device allows"
            f" {target.argument_bytes}; use fewer named sizes, or backend='llvm'"
        )


def _prelude(functions: Collection[str], target: Target) -> str:
    pragmas = "#pragma OPENCL FP_CONTRACT OFF\n"
    if any("double" in function for function in functions):
        if not target.has_f64:
            raise DeviceError(
                "this graph computes in f64, which the device does not have; make its inputs and"
                " variables f32 (untyped ones default to f64), or use backend='llvm'"
            )
        pragmas += "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"
    return f"{pragmas}\n{point.HELPERS}"

"""A program as one OpenCL C source, and the launches that run it. This needs no device."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import TypeAlias

import attrs

from gorg.backends.contract import KernelSource
from gorg.backends.opencl import (
    contraction,
    cumulative,
    maps,
    narrow,
    point,
    primitives,
    rows,
    serial,
)
from gorg.backends.opencl.builder import Builder, memory_type
from gorg.backends.opencl.point import Grid
from gorg.backends.opencl.serial import STATUS, Fallible
from gorg.backends.opencl.target import Target
from gorg.errors import DeviceError
from gorg.ir import complexes, printing, regions
from gorg.ir.expr import Buffer
from gorg.ir.kernels import Kernel, Launch, Program, Sizing, Swap, kernels_in
from gorg.ir.regions import Block, Branch, Loop
from gorg.ir.sizing import Allocate, Bind, Require
from gorg.ir.stages import Check, HostCall
from gorg.types.sizes import Size

_SCHEDULES: dict[str, Callable[[Builder, Kernel, Target], Grid]] = {
    "map": maps.emit_map,
    "scatter": maps.emit_scatter,
    "reduce": rows.emit_rows,
    "row": rows.emit_rows,
    "cumulative": cumulative.emit_cumulative,
    "contraction": contraction.emit_contraction,
}

_ALONE = Grid(1, 1)
_CHECK = """\
kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void check(global long *status, global const long *culprit, long number, long size) {
    record(status, culprit[0], number, size);
}
"""


@attrs.frozen
class Dispatch:
    """A function of the source, whose parameters are the buffers and then a long for each size."""

    function: str
    buffers: tuple[Buffer, ...]
    sizes: tuple[Size, ...]
    grid: Grid
    launch: Launch
    """What it runs."""


Step: TypeAlias = Dispatch | HostCall | Swap | Sizing | Loop["Step"] | Branch["Step"]
"""The host drives these loops and branches."""


@attrs.frozen
class Module:
    text: str
    steps: tuple[Step, ...]
    group_sizes: Mapping[str, int]
    """Of each function of the source."""
    kernels: tuple[KernelSource, ...]
    checks: tuple[Fallible, ...]
    slots: tuple[tuple[Buffer, ...], ...]
    """The program's, and one for each buffer that only a schedule needs."""


def generate(program: Program, target: Target) -> Module:
    writer = _Writer(program, target)
    steps = tuple(map(writer.step, program.launches))
    functions = [kernel.source for kernel in writer.distinct.values()]
    if "check" in writer.group_sizes:
        functions.append(_CHECK)
    text = "\n".join([_prelude(functions, target), *functions])
    slots = (*program.slots, *((buffer,) for buffer in writer.spilled))
    return Module(text, steps, writer.group_sizes, tuple(writer.kernels), writer.checks, slots)


class _Writer:
    def __init__(self, program: Program, target: Target) -> None:
        self.variables = program.interface.updates.keys()
        self.target = target
        self.checks = tuple(x for x in regions.walk(program.launches) if isinstance(x, Fallible))
        self.numbers = {check: number for number, check in enumerate(self.checks, 1)}
        self.kernels: list[KernelSource] = []
        self.spilled: list[Buffer] = []
        self.distinct: dict[tuple[int, str], KernelSource] = {}
        self.group_sizes: dict[str, int] = {}

    def step(self, launch: Launch) -> Step:
        match launch:
            case Kernel():
                return self._kernel(launch)
            case Check():
                self.group_sizes["check"] = 1
                buffers = (STATUS, launch.culprit)
                numbers = (self.numbers[launch], launch.size)
                return Dispatch("check", buffers, numbers, _ALONE, launch)
            case HostCall() | Swap() | Bind() | Require() | Allocate():
                return launch
        assert isinstance(launch, Loop | Branch)  # A device has no routines.
        dispatch = self._narrow(launch) if isinstance(launch, Loop) else None
        if dispatch is not None:
            return dispatch
        dispatch = self._serial(launch)
        if dispatch is None:
            return launch.map_blocks(lambda block: block.with_steps(map(self.step, block.steps)))
        if isinstance(launch, Branch):
            return dispatch
        body: Block[Step] = Block((dispatch,))
        return Loop(launch.turn, launch.going, (), body, stride=serial.stride(launch))

    def _kernel(self, launch: Kernel) -> Dispatch:
        kernel, spilled = rows.spill_scratch(launch, self.target)
        self.spilled += spilled
        name = printing.kernel_name(kernel, len(self.kernels))
        is_update = not self.variables.isdisjoint(kernel.writes)
        kernel = complexes.split_parts(kernel)
        writes = kernel.writes
        b = Builder()
        # Launches are queued before a check's result is known, so each update looks for itself.
        if self.checks and is_update:
            b.line(f"if ({b.buffers[STATUS][0]}) return;")
        grid = _SCHEDULES[kernel.kind](b, kernel, self.target)
        if _argument_bytes(b) > self.target.argument_bytes:
            raise DeviceError(
                f"kernel {name} needs {_argument_bytes(b)} bytes of arguments, and the device"
                f" allows {self.target.argument_bytes}; use fewer named sizes, or backend='llvm'"
            )
        # A compiler may move accesses through a restricted pointer across a barrier.
        text = _function(b, writes, shared=writes if kernel.kind == "row" else ())
        dispatch, source = self._define(name, b, text, grid, launch)
        self.kernels.append(source)
        return dispatch

    def _serial(self, region: serial.Region) -> Dispatch | None:
        """A whole loop or branch as one function."""
        if not serial.is_small(region) or not self.variables.isdisjoint(region.writes):
            return None
        b = Builder()
        (real,) = complexes.split_scalars(region)
        assert isinstance(real, Loop | Branch)
        serial.emit(b, real, self.numbers)
        if _argument_bytes(b) > self.target.argument_bytes:
            return None
        text = _function(b, [STATUS, *real.writes], shared=())
        return self._define_region("serial", b, text, _ALONE, region)

    def _narrow(self, loop: Loop[Launch]) -> Dispatch | None:
        if not narrow.can_run(loop) or not self.variables.isdisjoint(loop.writes):
            return None
        b = Builder()
        stacks = narrow.stacks(loop)
        grid = narrow.emit(b, loop, stacks, self.target)
        if _argument_bytes(b) > self.target.argument_bytes:
            return None
        self.spilled += stacks.values()
        changed = {*stacks.values(), *loop.writes}
        written = [buffer for buffer in b.buffers if buffer.whole in changed]
        return self._define_region("narrow", b, _function(b, written, shared=written), grid, loop)

    def _define_region(
        self, stem: str, b: Builder, text: str, grid: Grid, region: serial.Region
    ) -> Dispatch:
        """The function is the source of each kernel in the region."""
        dispatch, whole = self._define(f"{stem}_{len(self.distinct)}", b, text, grid, region)
        for kernel in kernels_in([region]):
            name = printing.kernel_name(kernel, len(self.kernels))
            self.kernels.append(KernelSource(name, whole.source))
        return dispatch

    def _define(
        self, name: str, b: Builder, text: str, grid: Grid, launch: Launch
    ) -> tuple[Dispatch, KernelSource]:
        if self.target.checks_memory:
            # Oclgrind charges a kernel for the local memory of all whose names start with its own.
            name += "_"
        head = f"kernel __attribute__((reqd_work_group_size({grid.group_size}, 1, 1)))"
        source = KernelSource(name, f"{head}\nvoid {name}{text}")
        first = self.distinct.setdefault((grid.group_size, text), source)
        self.group_sizes[first.name] = grid.group_size
        symbols = tuple(symbol.size for symbol in b.symbols)
        buffers = tuple(buffer.whole for buffer in b.buffers)
        return Dispatch(first.name, buffers, symbols, grid, launch), source


def _function(b: Builder, written: Collection[Buffer], shared: Collection[Buffer]) -> str:
    """What follows a kernel's name."""
    pointers = [
        f"global {'' if buffer in written else 'const '}{memory_type(buffer.dtype)}"
        f" *{'' if buffer in shared else 'restrict '}{name}"
        for buffer, name in b.buffers.items()
    ]
    parameters = ",\n    ".join([*pointers, *(f"long {name}" for name in b.symbols.values())])
    return "\n".join([f"(\n    {parameters}\n) {{", *b.lines, "}\n"])


def _argument_bytes(b: Builder) -> int:
    return 8 * (len(b.buffers) + len(b.symbols))


def _prelude(functions: Collection[str], target: Target) -> str:
    pragmas = "#pragma OPENCL FP_CONTRACT OFF\n"
    if any("double" in function for function in functions):
        if not target.has_f64:
            raise DeviceError(
                "this graph computes in f64, which the device does not have; make its inputs and"
                " variables f32 (untyped ones default to f64), or use backend='llvm'"
            )
        pragmas += "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"
    conversions = primitives.CONVERSIONS if any("f16(" in x for x in functions) else ""
    return f"{pragmas}\n{point.HELPERS}{conversions}{serial.RECORD}"

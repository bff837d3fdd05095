"""Timing each kernel of a program, on copies of its variables."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator, Mapping, Sequence

import attrs
import numpy as np

from gorg.backends import claims, effort, storage
from gorg.backends.contract import Backend, Timing
from gorg.backends.storage import Storage
from gorg.ir import labels, printing, regions
from gorg.ir.expr import Axis, Turn
from gorg.ir.kernels import Kernel, Launch, Program, kernels_in
from gorg.ir.regions import Branch, Loop
from gorg.ir.stages import HostCall, Opaque, Routine
from gorg.types import dtypes, sizes
from gorg.types.local_sizes import is_local, locals_in
from gorg.types.sizes import Atom, Size

# Each phase takes about this many seconds, within the least and the most runs.
_WARM_UP = 0.02, 1, 20
_MEASURED = 0.2, 5, 101
# Setting a larger float variable back would take it out of the caches of the threads that use it.
_MAX_RESTORED_BYTES = 16384


@attrs.frozen
class KernelTime:
    """A row of a profile: a kernel, a host call, or a loop that is too quick to time in parts."""

    name: str
    seconds: float
    """Of all its launches in one call."""
    launches: int
    share: float
    ops: tuple[str, ...]
    lines: tuple[str, ...]
    extents: tuple[int, ...]
    """Of its loops, with the reduced ones last. One that varies is its bound, or -1 with none."""


@attrs.frozen(repr=False)
class Profile:
    """What `Executable.profile` gives: a `KernelTime` for each kernel, in the order of launch."""

    kernels: tuple[KernelTime, ...]
    runs: int
    """How many calls each time is the median of."""

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    def __iter__(self) -> Iterator[KernelTime]:
        return iter(self.kernels)

    def __len__(self) -> int:
        return len(self.kernels)

    def __repr__(self) -> str:
        rows = [("kernel", "time (µs)", "share", "launches", "extents", "lines", "ops")]
        for kernel in self.kernels:
            figures = f"{kernel.seconds * 1e6:,.1f}", f"{kernel.share:.1%}", f"{kernel.launches:,}"
            extents = "x".join(map(str, kernel.extents))
            ops = ", ".join(kernel.ops)
            rows.append((kernel.name, *figures, extents, labels.short(kernel.lines), ops))
        launches = sum(kernel.launches for kernel in self.kernels)
        rows.append(("total", f"{self.seconds * 1e6:,.1f}", "", f"{launches:,}", "", "", ""))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        template = "  ".join(f"{{:{x}{n}}}" for x, n in zip("<>>><<<", widths, strict=True))
        lines = [template.format(*row).rstrip() for row in rows]
        return "\n".join([*lines, f"each time is the median of {self.runs} calls"])


class Timer:
    def __init__(self, backend: Backend, program: Program, variables: Sequence[np.ndarray]) -> None:
        copies = [Storage(value) for value in variables]
        # Counters and positions decide what a call does, so every run starts from the same ones.
        self._restored = [
            (copy, copy.host.copy())
            for copy, buffer in zip(copies, program.interface.variables, strict=True)
            if buffer in program.interface.updates
            if copy.host.dtype not in dtypes.INEXACT or copy.host.nbytes <= _MAX_RESTORED_BYTES
        ]
        self._program = program
        self._runner, self._tally = backend.build_timed(program, copies)

    def profile(self, values: Mapping[Atom, int], arrays: Sequence[np.ndarray]) -> Profile:
        call = self._runner.prepare(values)
        updates = self._program.interface.updates
        pairs = list(zip(arrays, self._program.interface.inputs, strict=True))

        def runs(seconds: float, least: int, most: int) -> list[Mapping[Launch, Timing]]:
            found: list[Mapping[Launch, Timing]] = []
            deadline = time.perf_counter() + seconds
            while len(found) < (most if time.perf_counter() < deadline else least):
                call(claims.NONE, [x.copy() if y.buffer in updates else x for x, y in pairs])
                found.append(self._tally.take())
                storage.write(dict(self._restored))
            return found

        runs(*_WARM_UP)
        return _summary(self._program, values, runs(*_MEASURED))


def _summary(
    program: Program, values: Mapping[Atom, int], runs: Sequence[Mapping[Launch, Timing]]
) -> Profile:
    names = {x: printing.kernel_name(x, number) for number, x in enumerate(program.kernels)}
    timed = {launch for run in runs for launch in run}
    rows = []
    for launch in _units(program.launches, timed):
        name, words, extents = _described(launch, names)
        timings = [run.get(launch, Timing(0, 0)) for run in runs]
        seconds = statistics.median(timing.seconds for timing in timings)
        count = statistics.median_low(timing.launches for timing in timings)
        # The length of a chunk depends on its number. This is that of the first.
        chunks = (leaf for x in extents for leaf in sizes.leaves(x) if isinstance(leaf, Axis))
        known = dict(values)
        known.update(dict.fromkeys(chunks, 0))
        shape = tuple(_greatest(extent, known) for extent in extents)
        ops = labels.names(words)
        rows.append(KernelTime(name, seconds, count, 0, ops, labels.places(words), shape))
    total = sum(row.seconds for row in rows) or 1
    return Profile(tuple(attrs.evolve(row, share=row.seconds / total) for row in rows), len(runs))


def _greatest(extent: Size, values: Mapping[Atom, int]) -> int:
    is_from_data = not all(isinstance(size, Turn) for size in locals_in([extent]))
    most = effort.ceiling(extent, values)
    return -1 if is_from_data or (is_local(extent) and most >= effort.LONG) else max(most, 0)


def _described(launch: Launch, names: Mapping[Kernel, str]) -> tuple[str, list[str], list[Size]]:
    """The name of its row, its labels, and the extents of its loops."""
    kernels = kernels_in([launch])
    name = ", ".join(names[kernel] for kernel in kernels)
    words = [word for kernel in kernels for word in kernel.labels]
    match launch:
        case Kernel():
            axes = max((nest.axes + nest.reduced for nest in launch.nests), key=len)
            return name, words, [axis.extent for axis in axes]
        case HostCall():
            return "host call", launch.label.split(), []
        case Routine():
            return launch.name, launch.label.split(), [*launch.numbers]
        case Loop(turn):
            return f"loop of {name}", words, [] if turn.count is None else [turn.count]
    return f"branch of {name}", words, []


def _units(launches: Sequence[Launch], timed: set[Launch]) -> Iterator[Launch]:
    """The launches that get a row, even those that never ran."""
    for launch in launches:
        if isinstance(launch, Loop | Branch) and launch not in timed:
            yield from _units(regions.inside(launch), timed)
        elif any(isinstance(x, Kernel | Opaque) for x in regions.walk([launch])):
            yield launch

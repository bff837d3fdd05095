"""Reaching a few elements of a large array where they are, when it is not in row-major order.

Kernels are best on dense arrays, so such an argument is copied, and back again if it changes. But
a call that touches little of it is compiled once more, for addresses that follow its strides. Their
lengths are sizes of that program, so it serves every array whose strides have the same signs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from gorg.backends import effort
from gorg.backends.contract import Call, Runner
from gorg.ir import regions, stages
from gorg.ir.expr import Buffer
from gorg.ir.kernels import Kernel, Launch, Program
from gorg.ir.regions import Loop
from gorg.ir.sizing import Measured
from gorg.ir.stages import HostCall, Routine
from gorg.types import dtypes, sizes
from gorg.types.local_sizes import locals_in
from gorg.types.sizes import Atom, Size, Symbol

# To copy fewer elements takes some tens of microseconds, which would seldom repay a compile.
_LEAST_LENGTH = 2**16
# A copy is better unless it is so many times the accesses, each of which may miss the cache.
_SPARSENESS = 8
_MAX_PREPARED = 64

Strides: TypeAlias = Mapping[int, tuple[Size, ...]]
"""For some positions among the arguments, the stride of each axis in elements."""
Variant: TypeAlias = tuple[Call, frozenset[int]]
"""A call, and the positions of the arrays that it takes as they are."""
_Build: TypeAlias = Callable[[Strides], Runner]


def is_candidate(array: np.ndarray) -> bool:
    if array.size < _LEAST_LENGTH or array.flags.c_contiguous or not array.flags.aligned:
        return False
    is_whole = not any(stride % array.itemsize for stride in array.strides)
    return is_whole and array.dtype not in dtypes.COMPLEX


@attrs.define
class Variants:
    """The forms of one program that take strided arguments."""

    _program: Program
    _runners: dict[object, Runner] = attrs.Factory(dict)
    _calls: dict[object, Variant | None] = attrs.Factory(dict)

    def call(
        self, values: Mapping[Atom, int], arrays: Sequence[np.ndarray], build: _Build
    ) -> Variant | None:
        """None where copies are better."""
        key = tuple((x.shape, is_candidate(x) and x.strides) for x in arrays)
        if key not in self._calls:
            if len(self._calls) >= _MAX_PREPARED:
                self._calls.clear()
            self._calls[key] = self._prepare(values, arrays, build)
        return self._calls[key]

    def _prepare(
        self, values: Mapping[Atom, int], arrays: Sequence[np.ndarray], build: _Build
    ) -> Variant | None:
        accesses: dict[Buffer, list[Size]] = defaultdict(list)
        _count(self._program.launches, 1, accesses)
        known = dict(values)
        strides = {}
        for position, tensor in enumerate(self._program.interface.inputs):
            array = arrays[position]
            count = sum(_typical(x, values) for x in accesses[tensor.buffer])
            if is_candidate(array) and count * _SPARSENESS <= array.size:
                steps = [stride // array.itemsize for stride in array.strides]
                symbols = {Symbol(f"stride {k} of {position}"): x for k, x in enumerate(steps)}
                known.update((symbol, abs(step)) for symbol, step in symbols.items())
                strides[position] = tuple(x.size * (-1 if y < 0 else 1) for x, y in symbols.items())
        if not strides:
            return None
        key = tuple(strides.items())
        if key not in self._runners:
            self._runners[key] = build(strides)
        return self._runners[key].prepare(known), frozenset(strides)


def _count(launches: Sequence[Launch], times: Size, accesses: dict[Buffer, list[Size]]) -> None:
    for launch in launches:
        match launch:
            case Kernel():
                for nest in launch.nests:
                    points = stages.point_count(nest.axes) * nest.terms
                    for load in (*nest.loads, *nest.targets):
                        accesses[load.buffer].append(times * points)
            case HostCall() | Routine():  # It needs dense arrays.
                for buffer in launch.reads + launch.writes:
                    accesses[buffer].append(buffer.length)
            case Loop(turn) if turn.count is not None and launch.going is None:
                _count(launch.body.steps, times * turn.count, accesses)
            case _:
                _count(regions.inside(launch), times, accesses)


def _typical(count: Size, values: Mapping[Atom, int]) -> int:
    """A size from data is taken to be small, as the turns of a `while` are."""
    found = set(locals_in([count]))
    found.update(locals_in(x.count for x in list(found) if x.count is not None))
    unknown: dict[Atom, int] = {size: 1 for size in found if isinstance(size, Measured)}
    return effort.ceiling(count, {**values, **unknown})


def symbols_in(strides: Strides) -> list[Atom]:
    return [leaf for steps in strides.values() for step in steps for leaf in sizes.leaves(step)]

"""Fourier transforms whose lengths have only small factors, with vectors across lines.

A *sweep* takes the rows or the columns of a matrix, a vector of them at a time. A long line, or one
that is alone, is folded into a matrix and takes two sweeps: down its columns, whose results are
multiplied by twiddle factors, and then along its rows.
"""

from __future__ import annotations

import attrs

from gorg.backends.llvm.routines import butterflies
from gorg.backends.llvm.routines.butterflies import Line
from gorg.backends.llvm.routines.code import Code, function
from gorg.backends.llvm.routines.copying import transpose
from gorg.backends.llvm.routines.values import Array, Matrix, Number, Pair, Stack


@attrs.frozen(eq=False)
class Folding:
    """A line as a matrix."""

    down: Line
    across: Line
    twiddles: Array


def sweep(
    k: Code,
    threads: Number,
    line: Line,
    source: Stack,
    target: Stack,
    counts: tuple[Number, Number],
    is_inverse: Number,
    twiddles: Array | None = None,
) -> None:
    """Of each row of each matrix, where `counts` has how many matrices, and how many rows.

    Which stride of a matrix is 1 is known. The source may be the target.
    """
    matrices, rows = counts
    groups = rows.ceil_divide(k.lanes(source.dtype))
    given = line, source, target, rows, is_inverse, twiddles
    k.in_parallel(threads, _sweep, matrices * groups, *given)


def _are_rows_runs(x: Matrix) -> bool:
    return isinstance(x.across, int)


@function
def _sweep(
    k: Code,
    first: Number,
    last: Number,
    line: Line,
    source: Stack,
    target: Stack,
    rows: Number,
    is_inverse: Number,
    twiddles: Array | None,
) -> None:
    dtype = source.dtype
    lanes = k.lanes(dtype)
    groups = rows.ceil_divide(lanes)
    length = line.length
    ordered_length = length if _are_rows_runs(target.first) else 0
    with k.memory((dtype, length), (dtype, ordered_length), lanes=lanes) as (x, ordered):
        for task in k.stoppable(first, last):
            row = task % groups * lanes
            count = (rows - row).min(lanes)
            given, made = (stack[task // groups].at(row, 0) for stack in (source, target))
            if _are_rows_runs(given):
                flat = given.array.flat
                transpose(
                    k, flat, 2 * given.down, x.flat, lanes, count, 2 * length, fills_lanes=True
                )
            else:
                _load_columns(k, given, x, length, count)
            butterflies.transform(k, line, x, is_inverse)
            if _are_rows_runs(made):
                for frequency in k.loop(length):
                    ordered[frequency] = x[line.places[frequency]]
                transpose(k, ordered.flat, lanes, made.array.flat, 2 * made.down, 2 * length, count)
            else:
                factors = None if twiddles is None else twiddles + row * length
                _store_columns(k, line, x, made, count, factors, is_inverse)


@function
def _load_columns(k: Code, source: Matrix, x: Array, length: Number, count: Number) -> None:
    for condition, rest in ((count >= x.lanes, None), (count < x.lanes, count)):
        with k.when(condition):
            for j in k.loop(length):
                x[j] = source.at(0, j).array.load(0, x.lanes, rest)


@function
def _store_columns(
    k: Code,
    line: Line,
    x: Array,
    target: Matrix,
    count: Number,
    twiddles: Array | None,
    is_inverse: Number,
) -> None:
    for condition, rest in ((count >= x.lanes, None), (count < x.lanes, count)):
        with k.when(condition):
            for j in k.loop(line.length):
                z = x[line.places[j]]
                if twiddles is not None:
                    z = z * conjugate_if(is_inverse, twiddles.view(x.dtype, x.lanes)[j])
                target.at(0, j).array.store(0, z, rest)


def conjugate_if(flag: Number, z: Pair) -> Pair:
    return Pair(z.real, z.imag * (1 - 2 * flag).cast(z.imag.dtype))


@function
def folded(
    k: Code,
    threads: Number,
    folding: Folding,
    source: Array,
    middle: Array,
    target: Array,
    is_inverse: Number,
) -> None:
    """Of one line."""
    height, width = folding.down.length, folding.across.length
    one = k.number(1)
    columns = Stack(Matrix(source, 1, width), 0), Stack(Matrix(middle, 1, width), 0)
    sweep(k, threads, folding.down, *columns, (one, width), is_inverse, folding.twiddles)
    rows = Stack(Matrix(middle, width, 1), 0)
    frequencies = Stack(Matrix(target, 1, height), 0)
    sweep(k, threads, folding.across, rows, frequencies, (one, height), is_inverse)

"""Dividing the rows of a tile by a small triangle, with the rows across the lanes.

OpenBLAS does this at a third of the speed of its products, which was a fifth of Cholesky's time.
"""

from __future__ import annotations

from gorg.backends.llvm.routines.code import Code, function
from gorg.backends.llvm.routines.copying import transpose
from gorg.backends.llvm.routines.values import Matrix, Number

# So many real sums go on side by side, which hides the latency of each.
_SUMS = 4


@function
def divide(
    k: Code,
    x: Matrix,
    rows: Number,
    n: Number,
    weights: Matrix,
    is_forward: bool,
    is_unit: bool = False,
    conjugates: bool = False,
) -> None:
    """Replaces each row `b` of `x`, which is a run, by the `y` with `weights @ y = b`.

    Going forward it reads the lower triangle, and otherwise the upper.
    """
    dtype, lanes, parts = x.dtype, k.lanes(x.dtype), x.array.part_count
    together = _SUMS // parts

    def weight(row: Number, column: Number) -> Number:
        found: Number = weights[row, column].conj() if conjugates else weights[row, column]
        return found

    with k.memory((dtype, together * n), lanes=lanes) as (room,):
        lines = [room + j * n for j in range(together)]
        for first in k.loop(0, rows, together * lanes):
            # Past the end, a line takes the last row again, and is not stored.
            starts = [first + j * lanes for j in range(together)]
            for line, start in zip(lines, starts, strict=True):
                given = x.at(start.min(rows - 1), 0).array.flat
                count = (rows - start).min(lanes).max(1)
                step = x.down * parts
                transpose(k, given, step, line.flat, lanes, count, n * parts, fills_lanes=True)
            for turn in k.loop(n):
                own = turn if is_forward else n - 1 - turn
                totals = [k.cell(line[own], dtype, lanes) for line in lines]
                for j in k.loop(turn) if is_forward else k.loop(own + 1, n):
                    factor = weight(own, j)
                    for total, line in zip(totals, lines, strict=True):
                        total.set(total.value - line[j] * factor)
                inverse = 1 if is_unit else 1 / weight(own, own)
                for total, line in zip(totals, lines, strict=True):
                    line[own] = total.value * inverse
            for line, start in zip(lines, starts, strict=True):
                with k.when(start < rows):
                    made = x.at(start, 0).array.flat
                    count = (rows - start).min(lanes)
                    transpose(k, line.flat, lanes, made, x.down * parts, n * parts, count)

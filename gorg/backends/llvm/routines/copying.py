"""Copying matrices from one order to another, by transposing squares in registers."""

from __future__ import annotations

from gorg.backends.llvm import shuffles
from gorg.backends.llvm.routines.code import Code, function
from gorg.backends.llvm.routines.values import Array, Integer, Matrix, Number
from gorg.types.dtypes import F32, F64

# The side of a block whose rows and columns stay in the first-level cache and the TLB.
_BLOCK = 64


def transpose(
    k: Code,
    source: Array,
    source_step: Integer,
    target: Array,
    target_step: Integer,
    rows: Integer,
    columns: Integer,
    *,
    fills_lanes: bool = False,
) -> None:
    """Each row of the source becomes a column. The steps are between rows.

    With `fills_lanes`, the target's rows are whole vectors, in which the last element repeats.
    """
    unit = F32 if source.element_bytes == 4 else F64
    width = source.element_bytes // unit.itemsize
    steps = k.number(source_step * width), k.number(target_step * width)
    counts = k.number(rows), k.number(columns)
    _transpose(k, source.view(unit), target.view(unit), *steps, *counts, width, fills_lanes)


@function
def _transpose(
    k: Code,
    source: Array,
    target: Array,
    source_step: Number,
    target_step: Number,
    rows: Number,
    columns: Number,
    width: int,
    fills_lanes: bool,
) -> None:
    """An element is `width` scalars."""
    lanes = k.lanes(source.dtype)
    side = lanes // width
    for row in k.loop(0, rows, side):
        starts = [source + (row + j).min(rows - 1) * source_step for j in range(side)]
        height = None if fills_lanes else (rows - row) * width
        # The last square of a row goes back to be whole, and writes some columns again.
        is_whole = (columns >= side) if height is None else (columns >= side) & (height >= lanes)
        with k.when(is_whole):
            for start in k.loop(0, columns, side):
                column = start.min(columns - side)
                lines = _exchanged([x.load(column * width, lanes) for x in starts], width)
                corner = target + column * target_step + row * width
                for j, line in enumerate(lines):
                    corner.store(j * target_step, line)
        with k.when(~is_whole):
            square = k.stack(source.dtype, side, lanes)
            for column in k.loop(0, columns, side):
                count = (columns - column).min(side)
                lines = [x.load(column * width, lanes, count * width) for x in starts]
                for j, line in enumerate(_exchanged(lines, width)):
                    square[j] = line
                for number in k.loop(count):
                    place = (column + number) * target_step + row * width
                    target.store(place, square[number], height)


def _exchanged(lines: list[Number], width: int) -> list[Number]:
    values = [line.value for line in lines]
    turned = shuffles.transposed(values, width, lambda x: Number(x).fenced().value)
    return [Number(value) for value in turned]


def copy(k: Code, source: Matrix, target: Matrix, rows: Integer, columns: Integer) -> None:
    """The source's rows or columns are runs. Which of the target's are is known."""
    if isinstance(target.down, int) and target.down == 1:
        source, target, rows, columns = source.T, target.T, columns, rows
    numbers = map(k.number, (source.down, source.across, target.down, rows, columns))
    _copy(k, source.array, target.array, *numbers)


@function
def _copy(
    k: Code,
    source: Array,
    target: Array,
    down: Number,
    across: Number,
    target_step: Number,
    rows: Number,
    columns: Number,
) -> None:
    is_alike = across.equals(1) | columns.equals(1)
    with k.when(is_alike):
        is_one_run = down.equals(columns) & target_step.equals(columns)
        length = is_one_run.select(rows * columns, columns)
        for row in k.loop(is_one_run.select(1, rows)):
            (target + row * target_step).copy_from(source + row * down, length)
    with k.when(~is_alike):
        for row in k.loop(0, rows, _BLOCK):
            for column in k.loop(0, columns, _BLOCK):
                block = source + row + column * across
                place = target + row * target_step + column
                counts = (columns - column).min(_BLOCK), (rows - row).min(_BLOCK)
                transpose(k, block, across, place, target_step, *counts)


def fill(k: Code, array: Array, count: Integer, value: float) -> None:
    """Both parts of a complex number get the value."""
    flat = array.flat
    _fill(k, flat, k.number(count * (array.part_count * array.lanes)), k.number(value, flat.dtype))


@function
def _fill(k: Code, array: Array, count: Number, value: Number) -> None:
    lanes = k.lanes(array.dtype)
    for start, rest in k.vectors(count.max(0), lanes):
        array.store(start, value.splat(lanes), rest)

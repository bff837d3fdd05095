"""Cholesky, LU and substitution for large matrices: BLAS on tiles, with gorg's own threads.

The library has one thread meanwhile. So it has none that go on spinning beside the pool's, Ctrl-C
takes effect between tiles, and results do not depend on the number of threads. A factorisation is
made in its result, and needs no other matrix.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import attrs

from gorg.backends.llvm.routines import lapack, panels
from gorg.backends.llvm.routines.code import Code, function
from gorg.backends.llvm.routines.copying import copy, fill
from gorg.backends.llvm.routines.lapack import blas, letter
from gorg.backends.llvm.routines.values import Array, Matrix, Number, Stack
from gorg.types.dtypes import BOOL, F64, I64


def _each_matrix(k: Code, body: Callable[..., None], count: Number, n: Number, *given: Any) -> None:
    with k.when(n > 0), lapack.threads(k, k.number(1)):
        k.for_each(body, count, n, *given)


def _width(n: Number) -> Number:
    """Of a tile. Wider ones make quicker products, and narrower ones leave less to substitution."""
    return ((n.cast(F64).sqrt() * 3.5).cast(I64) & -16).max(48).min(256)


@attrs.frozen(eq=False)
class _Grid:
    """Tasks `(step, block)`, for each block from `step` on, which threads take in that order.

    A task waits only for earlier ones, which some thread must have. So any number can share them.
    """

    n: Number
    width: Number
    progress: Array
    """For each block, how many of its steps are done. After those, the number of the next task."""

    @property
    def blocks(self) -> Number:
        return self.n.ceil_divide(self.width)

    def span(self, block: Number) -> tuple[Number, Number]:
        """Its start and its length."""
        return block * self.width, (self.n - block * self.width).min(self.width)

    def wait(self, k: Code, block: Number, steps: Number) -> None:
        with k.forever() as leave_if:
            leave_if(k.watched(self.progress + block) >= steps)
            k.pause()


def _in_order(
    k: Code, threads: Number, task: Callable[..., None], n: Number, width: Number, *given: Any
) -> None:
    blocks = n.ceil_divide(width)
    with k.memory((I64, blocks + 1)) as (progress,):
        for block in k.loop(blocks + 1):
            progress[block] = 0
        workers = threads.min(blocks >> 1).max(1)
        k.in_parallel(workers, _take_tasks, workers, task, _Grid(n, width, progress), given)


@function
def _take_tasks(k: Code, _: Number, __: Number, task: Any, grid: _Grid, given: Any) -> None:
    step = k.cell(0)
    earlier = k.cell(0)
    with k.forever() as leave_if:
        leave_if(k.is_stopped())
        number = k.atomic("add", grid.progress + grid.blocks, 1)
        leave_if(number >= (grid.blocks * (grid.blocks + 1)) >> 1)
        with k.forever() as is_found:
            is_found(number - earlier.value < grid.blocks - step.value)
            earlier.add(grid.blocks - step.value)
            step.add(1)
        block = step.value + number - earlier.value
        grid.wait(k, block, step.value)
        task(k, grid, step.value, block, *given)
        k.atomic("add", grid.progress + block, 1)


def cholesky(k: Code, count: Number, n: Number, marks_pivot: Number, a: Stack, out: Array) -> None:
    _each_matrix(k, _cholesky, count, n, marks_pivot, a, Stack.dense(out, n, n))


def _cholesky(
    k: Code, number: Number, threads: Number, n: Number, marks_pivot: Number, a: Stack, out: Stack
) -> None:
    lower = out[number]
    _in_order(k, threads, _cholesky_tile, n, _width(n), a[number], lower)
    is_valid = k.cell(True, BOOL)
    for j in k.loop(n):
        is_valid.set(is_valid.value & (lower[j, j].real > 0))
    with k.when(~is_valid.value & marks_pivot.equals(0)):
        for row in k.loop(n):
            fill(k, lower.at(row, 0).array, row + 1, math.nan)


def _cholesky_tile(
    k: Code, grid: _Grid, step: Number, block: Number, a: Matrix, lower: Matrix
) -> None:
    """To the library, the rows of the lower factor are the columns of an upper one."""
    dtype, n = a.dtype, grid.n
    adjoint = lapack.adjoint(dtype)
    column, width = grid.span(step)
    row, height = grid.span(block)
    tile, corner = lower.at(row, column), lower.at(column, column).array
    left, own = lower.at(column, 0).array, lower.at(row, 0).array
    copy(k, a.at(row, column), tile, height, width)
    with k.when(block.equals(step)):
        blas(k, "syrk", dtype, "U", adjoint, width, column, -1.0, left, n, 1.0, corner, n)
        bad = lapack.call(k, "potrf", dtype, "U", width, corner, n) - 1
        with k.when(bad >= 0):  # The library has stopped at a pivot, which it has left there.
            pivot = tile[bad, bad].real
            for j in k.loop(bad, width):
                fill(k, tile.at(j, bad).array, width - bad, math.nan)
            tile[bad, bad] = pivot.max(0)
        for j in k.loop(width):
            fill(k, tile.at(j, j + 1).array, n - (column + j + 1), 0)
    with k.when(block > step):
        grid.wait(k, step, step)
        sizes = width, height, column
        blas(k, "gemm", dtype, adjoint, "N", *sizes, -1.0, left, n, own, n, 1.0, tile.array, n)
        grid.wait(k, step, step + 1)
        panels.divide(k, tile, height, width, lower.at(column, column), True, False, True)


def cholesky_gradient(
    k: Code, count: Number, n: Number, factors: Array, grads: Stack, out: Array
) -> None:
    """As `CholeskyGradient` says, a column of tiles at a time from the last."""
    dense = (Stack.dense(x, n, n) for x in (factors, out))
    _each_matrix(k, _cholesky_gradient, count, n, grads, *dense)


def _cholesky_gradient(
    k: Code, number: Number, threads: Number, n: Number, grads: Stack, factors: Stack, out: Stack
) -> None:
    s = out[number]
    grid = _Grid(n, _width(n), s.array)
    given = factors[number], grads[number], s
    for step in k.backwards(grid.blocks):
        k.in_parallel(threads, _gradient_rows, grid.blocks - step, grid, step, *given)
    for j in k.loop(n):
        s[j, j] = s[j, j].real * 0.5
        fill(k, s.at(j, j + 1).array, n - j - 1, 0)


@function
def _gradient_rows(
    k: Code, first: Number, last: Number, grid: _Grid, step: Number, *given: Matrix
) -> None:
    """The column before `step`. Its first tile alone needs the diagonal one, and does that too."""
    for block in k.stoppable(step + first, step + last):
        with k.when(block.equals(step)):
            _gradient_tile(k, grid, step, block, *given)
        with k.when(step > 0):
            _gradient_tile(k, grid, step - 1, block, *given)


@function
def _gradient_tile(
    k: Code, grid: _Grid, step: Number, block: Number, factor: Matrix, grad: Matrix, s: Matrix
) -> None:
    """Of `s`, only the tiles on and below the diagonal are stored."""
    dtype, n = s.dtype, grid.n
    adjoint = lapack.adjoint(dtype)
    column, width = grid.span(step)
    row, height = grid.span(block)
    tile, corner = s.at(row, column), factor.at(column, column)
    copy(k, grad.at(row, column), tile, height, width)
    start, middle = column + width, row + height
    for form, first, last, own in (
        ("N", start, middle, s.at(row, start)),
        (adjoint, middle, n, s.at(middle, row)),
    ):
        operands = factor.at(first, column).array, n, own.array, n
        sizes = width, height, last - first
        blas(k, "gemm", dtype, "N", form, *sizes, -1.0, *operands, 1.0, tile.array, n)
    on_the_left = "R", "U", adjoint, "N", width, width, 1.0, corner.array, n, tile.array, n
    with k.when(block.equals(step)):
        for j in k.loop(width):
            fill(k, tile.at(j, j + 1).array, width - j - 1, 0)
        blas(k, "trmm", dtype, *on_the_left)
        for j in k.loop(width):
            tile[j, j] = tile[j, j].real
            for other in k.loop(j):
                tile[other, j] = tile[j, other].conj()
        blas(k, "trsm", dtype, *on_the_left)
    panels.divide(k, tile, height, width, corner.T, False)


def lu(k: Code, count: Number, n: Number, a: Stack, out: Array, order: Array) -> None:
    """The factors are in column-major order."""
    _each_matrix(k, _lu, count, n, a, Stack(Matrix(out, 1, n), n * n), order)


def _lu(
    k: Code, number: Number, threads: Number, n: Number, a: Stack, out: Stack, orders: Array
) -> None:
    order = orders + number * n
    width = _width(n)
    with k.memory((lapack.integer_dtype(), n)) as (pivots,):
        _in_order(k, threads, _lu_columns, n, width, a[number], out[number], pivots)
        with k.when(~k.is_stopped() & ~k.has_failed()):
            k.in_parallel(threads, _swap_earlier, (n - 1) // width, n, width, out[number], pivots)
            for j in k.loop(n):
                order[j] = j
            for j in k.loop(n):
                other = pivots[j].cast(I64) - 1
                order[j], order[other] = order[other], order[j]


def _lu_columns(
    k: Code, grid: _Grid, step: Number, block: Number, a: Matrix, factors: Matrix, pivots: Array
) -> None:
    """Applies the last step's panel to a block of columns, and factorises it if it is the next."""
    dtype, n = a.dtype, grid.n
    column, width = grid.span(block)
    columns = factors.at(0, column)
    with k.when(step.equals(0)):
        copy(k, a.at(0, column), columns, n, width)
    with k.when(step > 0):
        grid.wait(k, step - 1, step)
        row, height = grid.span(step - 1)
        end = row + height
        panel = factors.at(end, row).array
        upper, rest = columns.at(row, 0).array, columns.at(end, 0).array
        blas(k, "laswp", dtype, width, columns.array, n, row + 1, end, pivots, 1)
        panels.divide(k, columns.at(row, 0).T, width, height, factors.at(row, row), True, True)
        sizes = n - end, width, height
        blas(k, "gemm", dtype, "N", "N", *sizes, -1.0, panel, n, upper, n, 1.0, rest, n)
    with k.when(block.equals(step)):
        own = pivots + column
        lapack.call(k, "getrf", dtype, n - column, width, columns.at(column, 0).array, n, own)
        for j in k.loop(width):
            own[j] = own[j] + column.cast(own.dtype)


@function
def _swap_earlier(
    k: Code,
    first: Number,
    last: Number,
    n: Number,
    width: Number,
    factors: Matrix,
    pivots: Array,
) -> None:
    """Gives each block of columns the exchanges of rows that came after it."""
    for block in k.loop(first, last):
        columns = factors.at(0, block * width).array
        blas(k, "laswp", factors.dtype, width, columns, n, (block + 1) * width + 1, n, pivots, 1)


def substitute(
    k: Code,
    count: Number,
    n: Number,
    columns: Number,
    is_lower: Number,
    is_unit: Number,
    a: Stack,
    b: Stack,
    out: Array,
) -> None:
    with lapack.counting(k, columns):
        flags = is_lower > 0, is_unit > 0
        _each_matrix(k, _substitute, count, n, columns, *flags, a, b, Stack.dense(out, n, columns))


def _substitute(
    k: Code,
    number: Number,
    threads: Number,
    n: Number,
    columns: Number,
    is_lower: Number,
    is_unit: Number,
    a: Stack,
    b: Stack,
    out: Stack,
) -> None:
    matrix = a[number]
    is_transposed = k.number(matrix.across).equals(1)
    step = is_transposed.select(matrix.down, matrix.across)
    triangle = letter(is_lower ^ is_transposed, "L", "U")
    diagonal = letter(is_unit, "U", "N")
    with k.when(columns > 1):
        # An even number of strips of up to 192 columns, each of which packs the whole matrix.
        strips = 2 * columns.ceil_divide(384)
        width = ((columns.ceil_divide(strips) + 15) & -16).max(32)
        form = triangle, letter(is_transposed, "N", "T"), diagonal
        given = n, columns, width, form, matrix.array, step, b[number], out[number]
        k.in_parallel(threads, _substitute_strips, columns.ceil_divide(width), *given)
    # Some `trsm` kernels spread an infinity to elements that were solved before it. It always
    # reaches the last, so such a column is solved again, unless it is NaN from the start.
    first, last = is_lower.select(0, n - 1), is_lower.select(n - 1, 0)
    for column in k.stoppable(k.number(0), columns):
        side, x = b[number].at(0, column), out[number].at(0, column)
        start, end = (side[first, 0] * matrix[first, first]).size(), x[last, 0].size()
        with k.when(columns.equals(1) | (start.equals(start) & ~(end - end).equals(0))):
            copy(k, side, x, n, 1)
            form = triangle, letter(is_transposed, "T", "N"), diagonal
            blas(k, "trsv", a.dtype, *form, n, matrix.array, step, x.array, columns)


@function
def _substitute_strips(
    k: Code,
    first: Number,
    last: Number,
    n: Number,
    columns: Number,
    width: Number,
    form: tuple[Number, ...],
    matrix: Array,
    step: Number,
    b: Matrix,
    out: Matrix,
) -> None:
    """To the library, the right-hand side is transposed, so the matrix divides it on the right."""
    for strip in k.stoppable(first, last):
        x = out.at(0, strip * width)
        count = (columns - strip * width).min(width)
        copy(k, b.at(0, strip * width), x, n, count)
        blas(k, "trsm", b.dtype, "R", *form, count, n, 1.0, matrix, step, x.array, columns)

"""Small matrices, with a batch across the lanes of each vector.

A group of matrices is transposed into scratch memory, where each element is a vector. The textbook
algorithm then runs once for them all, with selects in place of its branches.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs

from gorg.backends.llvm.routines.code import Cell, Code, function
from gorg.backends.llvm.routines.copying import fill, transpose
from gorg.backends.llvm.routines.values import Array, Element, Integer, Matrix, Number, Stack
from gorg.types.dtypes import F64, I64, INFO, DType


@attrs.frozen(eq=False)
class Group:
    """Some matrices of a batch. In the lanes after those, the last repeats."""

    first: Number
    count: Number

    def load(self, k: Code, stack: Stack, room: Array, rows: Number, columns: Number) -> Matrix:
        """In the order that they have in memory."""
        source = stack[self.first]
        by_rows = k.number(source.across).equals(1)
        runs, length = by_rows.select(rows, columns), by_rows.select(columns, rows)
        step = by_rows.select(source.down, source.across)
        is_dense = step.equals(length)
        parts = room.part_count
        reals = is_dense.select(runs * length, length) * parts
        for run in k.loop(is_dense.select(1, runs)):
            given, made = (source.array + run * step).flat, (room + run * length).flat
            transpose(
                k, given, stack.step * parts, made, room.lanes, self.count, reals, fills_lanes=True
            )
        return Matrix(room, by_rows.select(columns, 1), by_rows.select(1, rows))

    def store(self, k: Code, x: Array, out: Array, length: Integer) -> None:
        reals = length * x.part_count
        transpose(k, x.flat, x.lanes, (out + self.first * length).flat, reals, reals, self.count)


def by_groups(
    k: Code,
    body: Callable[..., None],
    count: Number,
    rooms: Sequence[tuple[DType, Integer]],
    *given: Any,
) -> None:
    """Calls `body(k, group, *given, *arrays)`, with scratch arrays of these dtypes and lengths."""
    lanes = k.lanes(rooms[0][0])
    k.in_parallel(k.threads, _groups, count.ceil_divide(lanes), body, count, rooms, given)


@function
def _groups(
    k: Code, first: Number, last: Number, body: Any, count: Number, rooms: Any, given: Any
) -> None:
    lanes = k.lanes(rooms[0][0])
    with k.memory(*rooms, lanes=lanes) as arrays:
        for task in k.stoppable(first, last):
            body(k, Group(task * lanes, (count - task * lanes).min(lanes)), *given, *arrays)


def cell_like(k: Code, x: Matrix, first: Any = 0, *, is_real: bool = False) -> Cell:
    return k.cell(first, INFO[x.dtype].part if is_real else x.dtype, x.array.lanes)


def every(k: Code, rows: Integer, columns: Integer) -> Iterator[tuple[Number, Number]]:
    for row in k.loop(rows):
        for column in k.loop(columns):
            yield row, column


def exchange_if(condition: Number, x: Matrix, first: Any, second: Any) -> None:
    a, b = x[first], x[second]
    x[first] = condition.select(b, a)
    x[second] = condition.select(a, b)


def spoiled_unless(k: Code, is_valid: Number, x: Array, count: Integer) -> None:
    """NaN in the lanes that are not."""
    with k.when((~is_valid).any()):
        flat = x.view(x.flat.dtype, x.lanes)
        for j in k.loop(count * x.part_count):
            flat[j] = is_valid.select(flat[j], math.nan)


def cholesky(k: Code, count: Number, n: Number, marks_pivot: Number, a: Stack, out: Array) -> None:
    by_groups(k, _cholesky, count, [(a.dtype, n * n)] * 2, n, marks_pivot, a, out)


def _cholesky(
    k: Code, group: Group, n: Number, marks_pivot: Number, stack: Stack, out: Array, *rooms: Array
) -> None:
    a = group.load(k, stack, rooms[0], n, n)
    lower = Matrix(rooms[1], n, 1)
    least = cell_like(k, a, math.inf, is_real=True)

    def remainder(row: Number, column: Number) -> Element:
        total = cell_like(k, a, a[row, column])
        for j in k.loop(column):
            total.set(total.value - lower[row, j] * lower[column, j].conj())
        return total.value

    for column in k.loop(n):
        root = remainder(column, column).real.max(0).sqrt()
        least.set(least.value.min(root))
        lower[column, column] = root
        for row in k.loop(column + 1, n):
            lower[row, column] = remainder(row, column) / root
            lower[column, row] = 0
    is_valid = (least.value > 0) | (marks_pivot > 0)
    with k.when((~is_valid).any()):
        for row in k.loop(n):
            spoiled_unless(k, is_valid, lower.at(row, 0).array, row + 1)
    group.store(k, lower.array, out, n * n)


def cholesky_gradient(
    k: Code, count: Number, n: Number, factors: Array, grads: Stack, out: Array
) -> None:
    given = n, Stack.dense(factors, n, n), grads, out
    by_groups(k, _cholesky_gradient, count, [(out.dtype, n * n)] * 3, *given)


def _cholesky_gradient(
    k: Code, group: Group, n: Number, factors: Stack, grads: Stack, out: Array, *rooms: Array
) -> None:
    factor = group.load(k, factors, rooms[0], n, n)
    grad = group.load(k, grads, rooms[1], n, n)
    s = Matrix(rooms[2], n, 1)
    for column in k.backwards(n):
        for turn in k.backwards(n - column):
            row = column + turn
            total = cell_like(k, s, grad[row, column])
            for j in k.loop(column + 1, n):
                total.set(total.value - s[row, j] * factor[j, column])
            found = total.value / factor[column, column].real
            s[row, column] = found
            s[column, row] = found.conj()
        s[column, column] = s[column, column].real
    for row in k.loop(n):
        s[row, row] = s[row, row] * 0.5
        for column in k.loop(row + 1, n):
            s[row, column] = 0
    group.store(k, s.array, out, n * n)


def lu(k: Code, count: Number, n: Number, a: Stack, out: Array, order: Array) -> None:
    """The factors are in column-major order."""
    rooms = [(a.dtype, n * n), (a.dtype, n * n), (INFO[a.dtype].part, n)]
    by_groups(k, _lu, count, rooms, n, a, out, order)


def _lu(
    k: Code, group: Group, n: Number, stack: Stack, out: Array, orders: Array, *rooms: Array
) -> None:
    """Crout's method, which rounds as `Factorise.expand` says."""
    a = group.load(k, stack, rooms[0], n, n)
    x = Matrix(rooms[1], 1, n)
    order = Matrix(rooms[2], 1, 0)
    for column, row in every(k, n, n):
        x[row, column] = a[row, column]
    for row in k.loop(n):
        order[row, 0] = row.cast(order.dtype)

    def eliminate(row: Number, column: Number, step: Number) -> Element:
        total = cell_like(k, x, 0 if x.dtype == F64 else -x[row, column])
        for j in k.loop(step):
            total.add(x[row, j] * x[j, column])
        x[row, column] = (x[row, column] if x.dtype == F64 else 0) - total.value
        return x[row, column]

    for step in k.loop(n):
        merit = cell_like(k, x, -1, is_real=True)
        best = cell_like(k, x, 0, is_real=True)
        for row in k.loop(step, n):
            first, *rest = map(abs, eliminate(row, step, step).parts)
            size = sum(rest, first)
            wins = (size > merit.value) | ~size.equals(size)
            merit.set(wins.select(size, merit.value))
            best.set(wins.select(row.cast(order.dtype), best.value))
        for row in k.loop(step + 1, n):
            is_best = best.value.equals(row.cast(order.dtype))
            with k.when(is_best.any()):
                exchange_if(is_best, order, (step, 0), (row, 0))
                for column in k.loop(n):
                    exchange_if(is_best, x, (step, column), (row, column))
        for column in k.loop(step + 1, n):
            eliminate(step, column, step)
        _divide_below(k, x.at(step, step), n - step)
    group.store(k, x.array, out, n * n)
    for lane, row in every(k, group.count, n):
        orders[(group.first + lane) * n + row] = order.at(row, 0).array.flat[lane].cast(I64)


def _divide_below(k: Code, x: Matrix, rows: Number) -> None:
    """A pivot is 0 only if all below it are, and those stay so."""
    pivot = x[0, 0].size().equals(0).select(1, x[0, 0])
    if x.dtype != F64:
        for row in k.loop(1, rows):
            x[row, 0] = x[row, 0] / pivot
        return
    # The reciprocal of a subnormal number would overflow.
    lift = (abs(pivot) < 2.0**-1000).select(pivot.like(2.0**100), 1)
    inverse = 1 / (pivot * lift)
    for row in k.loop(1, rows):
        x[row, 0] = x[row, 0] * lift * inverse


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
    rooms = [(a.dtype, n * n), (a.dtype, n * columns), (a.dtype, n * columns)]
    by_groups(k, _substitute, count, rooms, n, columns, is_lower > 0, is_unit > 0, a, b, out)


def _substitute(
    k: Code,
    group: Group,
    n: Number,
    columns: Number,
    is_lower: Number,
    is_unit: Number,
    matrices: Stack,
    sides: Stack,
    out: Array,
    *rooms: Array,
) -> None:
    a = group.load(k, matrices, rooms[0], n, n)
    b = group.load(k, sides, rooms[1], n, columns)
    x = Matrix(rooms[2], columns, 1)
    for turn in k.loop(n):
        row = is_lower.select(turn, n - 1 - turn)
        known = is_lower.select(0, row + 1)
        weights, solved = a.at(row, known), x.at(known, 0)
        for column in k.loop(columns):
            total = cell_like(k, x, b[row, column])
            for j in k.loop(turn):
                total.set(total.value - weights[0, j] * solved[j, column])
            with k.when(~is_unit):
                total.set(total.value / a[row, row])
            x[row, column] = total.value
    group.store(k, x.array, out, n * columns)


def identity(k: Code, x: Matrix, rows: Number, columns: Number) -> None:
    """Of a dense matrix."""
    fill(k, x.array, rows * columns, 0)
    for j in k.loop(rows.min(columns)):
        x[j, j] = 1

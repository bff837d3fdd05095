"""Householder's QR across the lanes, with the signs that LAPACK chooses."""

from __future__ import annotations

import numpy as np

from gorg.backends.llvm.routines import lanes
from gorg.backends.llvm.routines.code import Code, function
from gorg.backends.llvm.routines.lanes import Group, cell_like, every
from gorg.backends.llvm.routines.values import Array, Element, Matrix, Number, Stack


def power_near(x: Number) -> Number:
    """A power of two within a factor of two, whose reciprocal is a normal number too."""
    limits = np.finfo(x.dtype)
    bounded = x.max(float(limits.tiny)).min(1 / float(limits.tiny))
    integer = np.dtype(f"i{x.dtype.itemsize}")
    return (bounded.bitcast(integer) & -(1 << int(limits.nmant))).bitcast(x.dtype)


@function
def greatest(k: Code, x: Matrix, rows: Number, columns: Number) -> Number:
    """Of the parts' magnitudes. It is NaN if one is."""
    found = cell_like(k, x, is_real=True)
    for row, column in every(k, rows, columns):
        found.set(found.value.max(x[row, column].size()))
    result: Number = found.value
    return result


@function
def column_norm(k: Code, x: Matrix, rows: Number) -> Number:
    """Of the first. No square overflows or is lost."""
    unit = power_near(greatest(k, x, rows, k.number(1)))
    total = cell_like(k, x, is_real=True)
    for row in k.loop(rows):
        total.add((x[row, 0] * (1 / unit)).squared())
    norm: Number = total.value.sqrt() * unit
    return norm


def _reflect(k: Code, v: Matrix, scale: Element, x: Matrix, rows: Number, columns: Number) -> None:
    """By `1 - scale v v*`, where `v` is the first column with 1 in place of its first element."""
    for column in k.loop(columns):
        total = cell_like(k, x, x[0, column])
        for row in k.loop(1, rows):
            total.add(v[row, 0].conj() * x[row, column])
        weight = scale.size().equals(0).select(0, total.value * scale)
        x[0, column] = x[0, column] - weight
        for row in k.loop(1, rows):
            x[row, column] = x[row, column] - v[row, 0] * weight


@function
def factorise(k: Code, x: Matrix, scales: Array, m: Number, n: Number) -> None:
    """In place, as `geqrf` does."""
    for j in k.loop(m.min(n)):
        corner = x.at(j, j)
        rest = greatest(k, corner.at(1, 0), m - j - 1, k.number(1))
        for imaginary in corner[0, 0].parts[1:]:
            rest = rest.max(abs(imaginary))
        is_done = rest.equals(0)
        # In units of about its norm, a column of subnormal numbers keeps its digits.
        unit = power_near(greatest(k, corner, m - j, k.number(1)))
        for row in k.loop(m - j):
            corner[row, 0] = corner[row, 0] * (1 / unit)
        first = corner[0, 0]
        diagonal = -column_norm(k, corner, m - j).copysign(first.real)
        scales[j] = is_done.select(0, (diagonal - first) / diagonal)
        inverse = is_done.select(0, 1 / (first - diagonal))
        for row in k.loop(1, m - j):
            corner[row, 0] = corner[row, 0] * inverse
        corner[0, 0] = is_done.select(first, diagonal) * unit
        _reflect(k, corner, scales[j].conj(), corner.at(0, 1), m - j, n - j - 1)


@function
def form_q(
    k: Code, x: Matrix, scales: Array, q: Matrix, m: Number, n: Number, width: Number
) -> None:
    lanes.identity(k, q, m, width)
    for j in k.backwards(m.min(n)):
        _reflect(k, x.at(j, j), scales[j], q.at(j, j), m - j, width - j)


def qr(
    k: Code, count: Number, m: Number, n: Number, width: Number, a: Stack, r: Array, *q: Array
) -> None:
    """Q has `width` columns."""
    rooms = [(a.dtype, m * n), (a.dtype, m.min(n)), (a.dtype, width * m.max(n))]
    lanes.by_groups(k, _qr, count, rooms, m, n, width, a, r, q)


def _qr(
    k: Code,
    group: Group,
    m: Number,
    n: Number,
    width: Number,
    stack: Stack,
    r: Array,
    q: tuple[Array, ...],
    room: Array,
    scales: Array,
    result: Array,
) -> None:
    x = group.load(k, stack, room, m, n)
    factorise(k, x, scales, m, n)
    for row, column in every(k, width, n):
        result[row * n + column] = (row <= column).select(x[row, column], 0)
    group.store(k, result, r, width * n)
    for out in q:
        form_q(k, x, scales, Matrix(result, width, 1), m, n, width)
        group.store(k, result, out, m * width)

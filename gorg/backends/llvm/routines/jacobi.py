"""Eigenvalues and singular values across the lanes, by Jacobi's rotations.

Every lane takes the same pairs in the same order, which LAPACK's methods do not allow. A pair that
is negligible in a lane is left exactly as it is there, so no result depends on the other matrices.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import attrs
import numpy as np

from gorg.backends.llvm.routines import lanes, reflections
from gorg.backends.llvm.routines.code import Code
from gorg.backends.llvm.routines.lanes import Group, cell_like, every, exchange_if
from gorg.backends.llvm.routines.values import Array, Element, Matrix, Number, Stack
from gorg.types.dtypes import BOOL

# About ten are enough for 16 rows.
_MOST_SWEEPS = 60


@attrs.frozen(eq=False)
class _Rotation:
    """It makes `[[first, off], [conj(off), second]]` diagonal."""

    sine: Element
    drop: Number
    """1 less the cosine. A cosine that rounds to 1 would lengthen the vectors."""
    shift: Number
    """What the first diagonal element loses, and the second gains."""

    @staticmethod
    def of(first: Number, second: Number, off: Element, is_wanted: Number) -> _Rotation:
        half = (second - first) * 0.5
        square = off.squared()
        ratio = is_wanted.select(1 / (half + (half * half + square).sqrt().copysign(half)), 0)
        tangent_squared = square * ratio * ratio
        secant = (1 + tangent_squared).sqrt()
        drop = tangent_squared / (secant * (secant + 1))
        return _Rotation(off * (ratio / secant), drop, square * ratio)

    def apply(self, k: Code, x: Matrix, rows: Number, p: Number, q: Number) -> None:
        """To two columns."""
        for row in k.loop(rows):
            a, b = x[row, p], x[row, q]
            x[row, p] = a - (a * self.drop + b * self.sine.conj())
            x[row, q] = b + (a * self.sine - b * self.drop)


def _sweeps(k: Code, n: Number) -> Iterator[tuple[Number, Number, Callable[[Number], Number]]]:
    """Every pair, until a whole sweep rotates none. The function notes if any lane wants to."""
    has_rotated = k.cell(True, BOOL)

    def note(is_wanted: Number) -> Number:
        has_rotated.set(has_rotated.value | is_wanted.any())
        return is_wanted.any()

    sweeps = k.cell(0)
    with k.forever() as leave_if:
        leave_if(~has_rotated.value | sweeps.value.equals(_MOST_SWEEPS))
        has_rotated.set(False)
        sweeps.add(1)
        for p in k.loop(n):
            for q in k.loop(p + 1, n):
                yield p, q, note


def _scaled(k: Code, x: Matrix, rows: Number, columns: Number) -> tuple[Number, Number]:
    """Brings each matrix near 1, or to 0 if it is not finite. Gives the unit, and which are."""
    greatest = reflections.greatest(k, x, rows, columns)
    is_finite = greatest < math.inf
    unit = reflections.power_near(is_finite.select(greatest, 1))
    for row, column in every(k, rows, columns):
        x[row, column] = is_finite.select(x[row, column] * (1 / unit), 0)
    return unit, is_finite


def _sort(
    k: Code, values: Array, n: Number, vectors: Sequence[tuple[Matrix, Number]], *, descending: bool
) -> None:
    """With the columns of each matrix, which has so many rows."""
    keys = Matrix(values, 0, 1)
    for last in k.loop(1, n):
        for j in k.backwards(last):
            is_swapped = values[j] < values[j + 1] if descending else values[j] > values[j + 1]
            with k.when(is_swapped.any()):
                exchange_if(is_swapped, keys, (0, j), (0, j + 1))
                for x, rows in vectors:
                    for row in k.loop(rows):
                        exchange_if(is_swapped, x, (row, j), (row, j + 1))


def _epsilon(x: Matrix) -> float:
    return float(np.finfo(x.dtype).eps)


def eigh(k: Code, count: Number, n: Number, a: Stack, values: Array, *vectors: Array) -> None:
    rooms = [(a.dtype, n * n), (a.dtype, n * n * len(vectors)), (values.dtype, n)]
    lanes.by_groups(k, _eigh, count, rooms, n, a, values, vectors)


def _eigh(
    k: Code,
    group: Group,
    n: Number,
    stack: Stack,
    out: Array,
    vectors: tuple[Array, ...],
    room: Array,
    vector_room: Array,
    values: Array,
) -> None:
    a = group.load(k, stack, room, n, n)
    for row in k.loop(n):
        a[row, row] = a[row, row].real
        for column in k.loop(row):
            a[column, row] = a[row, column].conj()
    unit, is_finite = _scaled(k, a, n, n)
    for j in k.loop(n):
        values[j] = a[j, j].real
    bases = [Matrix(vector_room, n, 1) for _ in vectors]
    for v in bases:
        lanes.identity(k, v, n, n)
    epsilon = _epsilon(a)
    for p, q, note in _sweeps(k, n):
        first, second, off = values[p], values[q], a[p, q]
        is_wanted = off.squared() > (abs(first * second) + epsilon**2) * (epsilon**2 / 4)
        with k.when(note(is_wanted)):
            rotation = _Rotation.of(first, second, off, is_wanted)
            values[p] = first - rotation.shift
            values[q] = second + rotation.shift
            for x in (a, *bases):
                rotation.apply(k, x, n, p, q)
            for j in k.loop(n):
                a[p, j] = a[j, p].conj()
                a[q, j] = a[j, q].conj()
            a[p, q] = is_wanted.select(0, off)
            a[q, p] = is_wanted.select(0, off.conj())
            a[p, p] = a[q, q] = 0
    _sort(k, values, n, [(v, n) for v in bases], descending=False)
    for j in k.loop(n):
        values[j] = is_finite.select(values[j] * unit, math.nan)
    group.store(k, values, out, n)
    for result in vectors:
        lanes.spoiled_unless(k, is_finite, vector_room, n * n)
        group.store(k, vector_room, result, n * n)


def svd(
    k: Code,
    count: Number,
    m: Number,
    n: Number,
    is_full: Number,
    a: Stack,
    values: Array,
    *vectors: Array,
) -> None:
    least, most = m.min(n), m.max(n)
    width = (is_full > 0).select(most, least)
    lengths = [m * n, *([least * least, most * width, least] if vectors else [])]
    rooms = [(values.dtype, least), *((a.dtype, length) for length in lengths)]
    lanes.by_groups(k, _svd, count, rooms, m, n, width, a, values, vectors)


def _svd(
    k: Code,
    group: Group,
    m: Number,
    n: Number,
    width: Number,
    stack: Stack,
    out: Array,
    vectors: tuple[Array, ...],
    values: Array,
    room: Array,
    *rooms: Array,
) -> None:
    """Rotations make the columns of a tall matrix orthogonal. A wide one is transposed."""
    is_wide = m < n
    rows, columns = m.max(n), m.min(n)

    def upright(x: Matrix) -> Matrix:
        return Matrix(x.array, is_wide.select(x.across, x.down), is_wide.select(x.down, x.across))

    w = upright(group.load(k, stack, room, m, n))
    unit, is_finite = _scaled(k, w, rows, columns)
    # These are laid out so that they end up as the rows of U and of V's adjoint.
    bases = [upright(Matrix(x, 1, columns)) for x in rooms[:1]]
    for v in bases:
        lanes.identity(k, v, columns, columns)
    epsilon = _epsilon(w)
    for p, q, note in _sweeps(k, columns):
        first, second = (cell_like(k, w, is_real=True) for _ in range(2))
        off = cell_like(k, w)
        for row in k.loop(rows):
            first.add(w[row, p].squared())
            second.add(w[row, q].squared())
            off.add(w[row, p].conj() * w[row, q])
        limit = first.value * second.value * (epsilon**2) * rows.cast(values.dtype)
        is_noise = first.value.min(second.value) < epsilon**3
        is_wanted = (off.value.squared() > limit) & ~is_noise
        with k.when(note(is_wanted)):
            rotation = _Rotation.of(first.value, second.value, off.value, is_wanted)
            rotation.apply(k, w, rows, p, q)
            for v in bases:
                rotation.apply(k, v, columns, p, q)
    for j in k.loop(columns):
        values[j] = is_finite.select(reflections.column_norm(k, w.at(0, j), rows) * unit, math.nan)
    turned = [(w, rows), (bases[0], columns)] if vectors else []
    _sort(k, values, columns, turned, descending=True)
    group.store(k, values, out, columns)
    if not vectors:
        return

    # A QR factorisation makes the columns unit vectors, even those that are 0.
    (v,) = bases
    u = Matrix(rooms[1], is_wide.select(1, width), is_wide.select(rows, 1))
    reflections.factorise(k, w, rooms[2], rows, columns)
    reflections.form_q(k, w, rooms[2], u, rows, columns, width)
    for row, column in every(k, columns, columns):
        v[row, column] = (w[column, column].real < 0).select(-v[row, column], v[row, column]).conj()
    u_out, vh_out = vectors
    for x, length, result in (
        (u.array, rows * width, u_out.unless(is_wide, vh_out)),
        (v.array, columns * columns, vh_out.unless(is_wide, u_out)),
    ):
        lanes.spoiled_unless(k, is_finite, x, length)
        group.store(k, x, result, length)

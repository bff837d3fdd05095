"""Eigenvalues, singular values, QR and least squares, by the LAPACK functions that NumPy calls.

Each matrix goes in as NumPy gives it, in column-major order, so vectors have NumPy's signs. Threads
of the pool share a batch, and one large matrix has the library's own. A method that iterates
never sees a matrix that is not finite. For one of those, or if it does not converge, all is NaN.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import attrs
import numpy as np

from gorg.backends.llvm.routines import lapack
from gorg.backends.llvm.routines.code import Code, function
from gorg.backends.llvm.routines.copying import copy, fill
from gorg.backends.llvm.routines.lanes import identity
from gorg.backends.llvm.routines.lapack import Work, real_dtype
from gorg.backends.llvm.routines.reflections import greatest, power_near
from gorg.backends.llvm.routines.values import Array, Integer, Matrix, Number, Pair, Stack
from gorg.types.dtypes import BOOL, COMPLEX, DType

# For less than this many rows times columns times the lesser, the library's threads gained under a
# tenth, and they then spin for some milliseconds beside the pool's.
_THREADED = 5 * 10**7
# The columns of a block of reflectors.
_PANEL = 32


@attrs.frozen(eq=False)
class _Result:
    """A matrix for each of the batch."""

    array: Array
    rows: Integer
    columns: Integer

    def of(self, number: Number) -> _Result:
        return attrs.evolve(self, array=self.array + number * self.rows * self.columns)

    @property
    def by_columns(self) -> Matrix:
        return Matrix(self.array, 1, self.rows)

    @property
    def by_rows(self) -> Matrix:
        return Matrix(self.array, self.columns, 1)


def _each_matrix(
    k: Code,
    body: Callable[..., Number],
    sizes: tuple[Number, Number, Number],
    operands: list[Stack],
    results: list[_Result],
) -> None:
    """`body(k, m, n, *operands, *results)` takes one matrix of each, and says if it succeeded."""
    count, m, n = sizes
    is_threaded = (count < k.threads) & (m * n * m.min(n) >= _THREADED)
    with lapack.counting(k, m, n), lapack.threads(k, is_threaded.select(k.threads, 1)):
        threads = is_threaded.select(1, k.threads)
        k.in_parallel(threads, _matrices, count, body, m, n, operands, results)


@function
def _matrices(
    k: Code,
    first: Number,
    last: Number,
    body: Any,
    m: Number,
    n: Number,
    operands: list[Stack],
    results: list[_Result],
) -> None:
    for number in k.stoppable(first, last):
        own = [result.of(number) for result in results]
        with k.when(~body(k, m, n, *(x[number] for x in operands), *own)):
            for result in own:
                fill(k, result.array, result.rows * result.columns, math.nan)


@function
def _is_finite(k: Code, x: Array, count: Number) -> Number:
    lanes = k.lanes(x.dtype)
    is_bad = k.cell(0, x.flat.dtype, lanes)
    for start, rest in k.vectors(count * x.part_count, lanes):
        is_bad.set((abs(x.flat.load(start, lanes, rest)) < math.inf).select(is_bad.value, 1))
    found: Number = ~is_bad.value.cast(BOOL).any()
    return found


@contextlib.contextmanager
def _copied(k: Code, a: Matrix, m: Number, n: Number, room: Array) -> Iterator[None]:
    """Puts it there in column-major order. The block is skipped unless it is finite."""
    copy(k, a, Matrix(room, 1, m), m, n)
    with k.when(_is_finite(k, room, m * n)):
        yield


def _to_rows(k: Code, result: _Result) -> None:
    count = result.rows * result.columns
    with k.memory((result.array.dtype, count)) as (room,):
        room.copy_from(result.array, count)
        copy(k, Matrix(room, 1, result.rows), result.by_rows, result.rows, result.columns)


def _if_complex(dtype: DType, *arguments: Any) -> tuple[Any, ...]:
    return arguments if dtype in COMPLEX else ()


def eigh(k: Code, count: Number, n: Number, a: Stack, values: Array, *vectors: Array) -> None:
    results = [_Result(values, 1, n), *(_Result(x, n, n) for x in vectors)]
    with k.when(n > 0), lapack.counting(k, 2 * (n + 3) * n * len(vectors)):
        _each_matrix(k, _eigh, (count, n, n), [a], results)


def _eigh(k: Code, _: Number, n: Number, a: Matrix, values: _Result, *vectors: _Result) -> Number:
    dtype = a.dtype
    is_done = k.cell(False, BOOL)
    with k.memory((dtype, 0 if vectors else n * n)) as (room,):
        x = vectors[0].by_columns if vectors else Matrix(room, 1, n)
        copy(k, a, x, n, n)
        for j in k.loop(n):
            fill(k, x.at(0, j).array, j, 0)
            x[j, j] = x[j, j].real
        with k.when(_is_finite(k, x.array, n * n)):
            works = Work(dtype), *_if_complex(dtype, Work(real_dtype(dtype)))
            given = "V" if vectors else "N", "L", n, x.array, n, values.array, *works
            is_done.set(
                lapack.call(k, "syevd", dtype, *given, Work(lapack.integer_dtype())).equals(0)
            )
    for result in vectors:
        _to_rows(k, result)
    succeeded: Number = is_done.value
    return succeeded


def eig(k: Code, count: Number, n: Number, a: Stack, values: Array, *vectors: Array) -> None:
    results = [_Result(values, 1, n), *(_Result(x, n, n) for x in vectors)]
    with k.when(n > 0):
        _each_matrix(k, _eig, (count, n, n), [a], results)


def _eig(k: Code, _: Number, n: Number, a: Matrix, values: _Result, *vectors: _Result) -> Number:
    dtype = a.dtype
    is_done = k.cell(False, BOOL)
    wanted = (dtype, n * n), (dtype, n * n * len(vectors)), (real_dtype(dtype), 2 * n)
    with k.memory(*wanted) as (x, found, reals), _copied(k, a, n, n, x):
        unit = _bring_into_range(k, x, n)
        parts = [values.array] if dtype in COMPLEX else [reals, reals + n]
        given = "N", "V" if vectors else "N", n, x, n, *parts, found, 1, found, n, Work(dtype)
        is_done.set(lapack.call(k, "geev", dtype, *given, *_if_complex(dtype, reals)).equals(0))
        columns = Matrix(found, 1, n)
        with k.when(is_done.value):
            if dtype in COMPLEX:
                for result in vectors:
                    copy(k, columns, result.by_rows, n, n)
            else:
                _pair_up(k, n, reals, columns, values, *vectors)
            for j in k.loop(n):
                values.array[j] = values.array[j] * unit
    succeeded: Number = is_done.value
    return succeeded


def _bring_into_range(k: Code, x: Array, n: Number) -> Number:
    """Divides a matrix by a power of two, if it is so large or small that `geev` would scale it.

    The `geev` of OpenBLAS 0.3.30 does not scale the eigenvalues back.
    """
    size = greatest(k, Matrix(x, n, 1), n, n)
    limit = 2.0 ** (np.finfo(size.dtype).maxexp // 4)
    is_extreme = (size > limit) | (size < 1 / limit)
    unit: Number = is_extreme.select(power_near(size), 1)
    with k.when(is_extreme):
        for j in k.loop(n * n):
            x[j] = x[j] * (1 / unit)
    return unit


def _pair_up(
    k: Code, n: Number, reals: Array, columns: Matrix, values: _Result, *vectors: _Result
) -> None:
    """Two columns hold the real and imaginary parts of the first of a pair of conjugates."""
    for j in k.loop(n):
        imag = reals[n + j]
        values.array[j] = Pair(reals[j], imag)
        first = (imag < 0).select(j - 1, j)
        second = (imag > 0).select(j + 1, j)
        for result in vectors:
            for i in k.loop(n):
                part = columns[i, second]
                signed = imag.equals(0).select(0, (imag > 0).select(part, -part))
                result.by_rows[i, j] = Pair(columns[i, first], signed)


@attrs.frozen(eq=False)
class _Reflected:
    """A column-major matrix that has become its R and its reflectors."""

    x: Array
    m: Number
    count: Number
    panel: Number
    blocks: Array
    """A triangle for each panel of reflectors, with their scales on its diagonal."""

    def multiply(self, k: Code, form: str, target: Array, columns: Integer) -> None:
        """By Q, or by its adjoint."""
        dtype = target.dtype
        sizes = self.m, columns, self.count, self.panel
        with k.memory((dtype, self.panel * columns)) as (work,):
            given = self.x, self.m, self.blocks, self.panel, target, self.m, work
            lapack.call(k, "gemqrt", dtype, "L", form, *sizes, *given)


@contextlib.contextmanager
def _reflected(k: Code, x: Array, m: Number, n: Number) -> Iterator[_Reflected]:
    """Its panels are recursive, which on a tall matrix is twice as fast as `geqrf`."""
    least = m.min(n)
    panel = least.min(_PANEL)
    with k.memory((x.dtype, panel * least), (x.dtype, panel * n)) as (blocks, work):
        lapack.call(k, "geqrt", x.dtype, m, n, panel, x, m, blocks, panel, work)
        yield _Reflected(x, m, least, panel, blocks)


def _keep_upper(k: Code, source: Matrix, target: Matrix, rows: Number, columns: Number) -> None:
    copy(k, source, target, rows, columns)
    for row in k.loop(rows):
        for column in k.loop(row.min(columns)):
            target[row, column] = 0


def reflectors(
    k: Code, count: Number, m: Number, n: Number, a: Stack, h: Array, scales: Array
) -> None:
    results = [_Result(h, n, m), _Result(scales, 1, m.min(n))]
    with k.when(m.min(n) > 0):
        _each_matrix(k, _reflectors, (count, m, n), [a], results)


def _reflectors(k: Code, m: Number, n: Number, a: Matrix, h: _Result, scales: _Result) -> Number:
    copy(k, a, Matrix(h.array, 1, m), m, n)
    _factor_qr(k, h.array, m, n, scales.array)
    return k.number(True, BOOL)


def _factor_qr(k: Code, x: Array, m: Number, n: Number, scales: Array) -> None:
    """As `geqrf` does."""
    with _reflected(k, x, m, n) as factored:
        for j in k.loop(m.min(n)):
            scales[j] = factored.blocks[j * factored.panel + j % factored.panel]


def qr(
    k: Code, count: Number, m: Number, n: Number, width: Number, a: Stack, r: Array, *q: Array
) -> None:
    """Q has `width` columns."""
    results = [_Result(r, width, n), *(_Result(x, m, width) for x in q)]
    with k.when(m > 0):
        _each_matrix(k, _qr, (count, m, n), [a], results)


def _qr(k: Code, m: Number, n: Number, a: Matrix, r: _Result, *q: _Result) -> Number:
    dtype = a.dtype
    width = k.number(r.rows)
    with k.memory((dtype, m * n.max(width)), (dtype, m.min(n))) as (x, scales):
        columns = Matrix(x, 1, m)
        copy(k, a, columns, m, n)
        with k.when(n > 0):
            _factor_qr(k, x, m, n, scales)
        _keep_upper(k, columns, r.by_rows, width, n)
        for result in q:
            lapack.call(k, "orgqr", dtype, m, width, m.min(n), x, m, scales, Work(dtype))
            copy(k, columns, result.by_rows, m, width)
    return k.number(True, BOOL)


def _is_tall(m: Number, n: Number) -> Number:
    """Whether it pays to take the QR factorisation first. `gesdd` does so from a little less."""
    return (m >= 2 * n) & (n >= 8)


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
    least = m.min(n)
    results = [_Result(values, 1, least)]
    if vectors:
        u, vh = vectors
        width, height = ((is_full > 0).select(size, least) for size in (m, n))
        results += [_Result(u, m, width), _Result(vh, height, n)]
    with lapack.counting(k, (5 * least + 7) * least * bool(vectors)):
        _each_matrix(k, _svd, (count, m, n), [a], results)


def _svd(k: Code, m: Number, n: Number, a: Matrix, values: _Result, *vectors: _Result) -> Number:
    dtype = a.dtype
    is_empty = m.min(n).equals(0)
    is_done = k.cell(is_empty, BOOL)
    with k.when(is_empty):
        for result in vectors:
            identity(k, result.by_rows, k.number(result.rows), k.number(result.columns))
    with k.when(~is_empty), k.memory((dtype, m * n)) as (x,), _copied(k, a, m, n, x):
        with k.when(~_is_tall(m, n)):
            is_done.set(_gesdd(k, m, n, x, values.array, *vectors))
        with k.when(_is_tall(m, n)), _reflected(k, x, m, n) as factored:
            for u in vectors[:1]:
                fill(k, u.array, m * u.columns, 0)
                for j in k.loop(n, u.columns):
                    u.by_columns[j, j] = 1
            with k.memory((dtype, n * n)) as (upper,):
                _keep_upper(k, Matrix(x, 1, m), Matrix(upper, 1, n), n, n)
                is_done.set(_gesdd(k, n, n, upper, values.array, *vectors))
            for u in vectors[:1]:
                factored.multiply(k, "N", u.array, u.columns)
    with k.when(~is_empty):
        for result in vectors:
            _to_rows(k, result)
    succeeded: Number = is_done.value
    return succeeded


@function
def _gesdd(k: Code, m: Number, n: Number, x: Array, values: Array, *vectors: _Result) -> Number:
    """U goes in the top left corner of its result."""
    dtype = x.dtype
    least, most = m.min(n), m.max(n)
    job: Any = "N"
    places: list[Any] = [x, 1, x, 1]
    reals = 7 * least
    if vectors:
        u, vh = vectors
        job = lapack.letter((k.number(u.columns) >= m) & (k.number(vh.rows) >= n), "A", "S")
        places = [u.array, u.rows, vh.array, vh.rows]
        reals = least * (5 * least + 7).max(2 * most + 2 * least + 1)
    is_done = k.cell(False, BOOL)
    wanted = (real_dtype(dtype), reals * (dtype in COMPLEX)), (lapack.integer_dtype(), 8 * least)
    with k.memory(*wanted) as (real_work, integers):
        works = Work(dtype), *_if_complex(dtype, real_work), integers
        is_done.set(
            lapack.call(k, "gesdd", dtype, job, m, n, x, m, values, *places, *works).equals(0)
        )
    succeeded: Number = is_done.value
    return succeeded


def lstsq(
    k: Code,
    count: Number,
    m: Number,
    n: Number,
    columns: Number,
    a: Stack,
    b: Stack,
    cutoff: Stack,
    x: Array,
    values: Array,
) -> None:
    results = [_Result(x, n, columns), _Result(values, 1, m.min(n))]
    with lapack.counting(k, columns):
        _each_matrix(k, _lstsq, (count, m, n), [a, b, cutoff], results)


def _lstsq(
    k: Code, m: Number, n: Number, a: Matrix, b: Matrix, cutoff: Matrix, x: _Result, values: _Result
) -> Number:
    dtype = a.dtype
    is_empty = m.min(n).equals(0)
    is_done = k.cell(is_empty, BOOL)
    fill(k, x.array, n * x.columns, 0)
    height = m.max(n)
    columns = k.number(x.columns).max(1)  # The library wants at least one.
    wanted = (dtype, m * n), (dtype, height * columns)
    with k.when(~is_empty), k.memory(*wanted) as (matrix, right), _copied(k, a, m, n, matrix):
        fill(k, right, height * columns, 0)
        copy(k, b, Matrix(right, 1, height), m, x.columns)
        with k.when(_is_tall(m, n)), _reflected(k, matrix, m, n) as factored:
            factored.multiply(k, lapack.adjoint(dtype), right, columns)
            for j in k.loop(n):
                fill(k, matrix + (j * m + j + 1), n - j - 1, 0)
        works = Work(dtype), *_if_complex(dtype, Work(real_dtype(dtype), has_length=False))
        given = _is_tall(m, n).select(n, m), n, columns, matrix, m, right, height, values.array
        integers = Work(lapack.integer_dtype(), has_length=False)
        info = lapack.call(k, "gelsd", dtype, *given, cutoff[0, 0], 0, *works, integers)
        is_done.set(info.equals(0))
        copy(k, Matrix(right, 1, height), x.by_rows, n, x.columns)
    succeeded: Number = is_done.value
    return succeeded

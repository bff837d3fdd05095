"""The Fourier transform of any length, in terms of `sweeps.py`.

A length with a large prime factor is Bluestein's convolution with a chirp. Real data of an even
length are complex data of half that length, whose spectrum is untangled afterwards.
"""

from __future__ import annotations

from collections.abc import Callable

import attrs

from gorg.backends.llvm.routines import plans, sweeps
from gorg.backends.llvm.routines.cases import LONGEST_ROWS, LONGEST_WHOLE, Case
from gorg.backends.llvm.routines.code import Code, function
from gorg.backends.llvm.routines.copying import copy, fill
from gorg.backends.llvm.routines.plans import Plan
from gorg.backends.llvm.routines.sweeps import conjugate_if
from gorg.backends.llvm.routines.values import Array, Matrix, Number, Pair, Stack
from gorg.ir.routines import Transform
from gorg.types.dtypes import C64, C128, F32, I64

# Threads share one line from this length, in spans of a quarter of it.
_SHARED = 1 << 14
_SPAN = _SHARED // 4

_Run = Callable[[Array, Array], None]
"""Transforms a task's complex rows, from a source to a target."""


@attrs.frozen(eq=False)
class _Job:
    plan: Plan
    kind: Number
    n: Number
    threads: Number
    """For each line."""
    is_folded: Number

    @property
    def is_inverse(self) -> Number:
        return (self.kind.equals(Transform.INVERSE) | self.kind.equals(Transform.HERMITIAN)).cast(
            I64
        )


def transform(
    k: Code, count: Number, n: Number, inner: Number, kind: Number, given: Array, made: Array
) -> None:
    """Along the middle axis of `[count, n, inner]`. Both arrays come as reals, for any kind."""
    dtype = C64 if given.dtype == F32 else C128
    x, out = given.view(dtype), made.view(dtype)
    lanes = k.lanes(dtype)
    k.return_if((count * n * inner).equals(0))
    is_halved = (kind >= Transform.REAL) & (n & 1).equals(0)
    with plans.plan_for(k, dtype, is_halved.select(n >> 1, n), is_halved) as plan:
        has_columns = inner > 1
        matrices, lines = has_columns.select(count, 1), has_columns.select(inner, count)
        fills_lanes = (lines >= lanes // 2) | (plan.folding.down.length < lanes // 2)
        is_narrow = plan.folding.down.length < lanes
        longest = (is_narrow | has_columns).select(LONGEST_WHOLE, LONGEST_ROWS)
        is_folded = ~fills_lanes | (plan.padded > longest)
        chunk = (is_folded & ~has_columns).select(1, lines.min(lanes))
        tasks = matrices * lines.ceil_divide(chunk)
        is_shared = (tasks < k.threads) & (plan.padded >= _SHARED)
        job = _Job(plan, kind, n, is_shared.select(k.threads, 1), is_folded)

        is_direct = has_columns & ~is_folded & plan.padded.equals(n)
        if k.has_case(Case.COLUMNS) and k.has_case(Case.WHOLE):
            with k.when(is_direct):
                source, target = (Stack(Matrix(array, 1, inner), n * inner) for array in (x, out))
                counts = count, inner
                sweeps.sweep(k, k.threads, plan.whole, source, target, counts, job.is_inverse)
        with k.when(~is_direct):
            threads = is_shared.select(1, k.threads)
            k.in_parallel(threads, _chunks, tasks, job, x, out, inner, lines, chunk)


@function
def _chunks(
    k: Code,
    first: Number,
    last: Number,
    job: _Job,
    x: Array,
    out: Array,
    inner: Number,
    lines: Number,
    chunk: Number,
) -> None:
    """Each task takes a few lines through every step."""
    plan, n = job.plan, job.n
    length = plan.length
    is_complex = job.kind < Transform.REAL
    is_plain = is_complex & inner.equals(1)
    counts = (
        is_plain.select(0, chunk * length),
        (plan.padded > length).select(chunk * plan.padded, 0),
        job.is_folded.select(plan.padded, 0),
    )
    groups = lines.ceil_divide(chunk)
    with k.memory(*((x.dtype, count) for count in counts)) as (own, wide, middle):
        for task in k.stoppable(first, last):
            line = task % groups * chunk
            rows = (lines - line).min(chunk)

            def run(source: Array, target: Array, rows: Number = rows) -> None:
                _any_length(k, job, source, target, rows, wide, middle)

            bins = (n >> 1) + 1
            if k.has_case(Case.COMPLEX):
                with k.when(is_plain):
                    run(x + line * n, out + line * n)
            if k.has_case(Case.COLUMNS):
                with k.when(is_complex & ~is_plain):
                    start = task // groups * n * inner + line
                    copy(k, Matrix(x + start, 1, inner), Matrix(own, n, 1), rows, n)
                    run(own, own)
                    copy(k, Matrix(own, n, 1), Matrix(out + start, 1, inner), rows, n)
            if k.has_case(Case.REAL):
                with k.when(job.kind.equals(Transform.REAL)):
                    _from_reals(k, job, run, x.flat + line * n, own, out + line * bins, rows)
            if k.has_case(Case.HERMITIAN):
                with k.when(job.kind.equals(Transform.HERMITIAN)):
                    _to_reals(k, job, run, x + line * bins, own, out.flat + line * n, rows)


def _from_reals(
    k: Code, job: _Job, run: _Run, reals: Array, own: Array, spectra: Array, rows: Number
) -> None:
    n, length = job.n, job.plan.length
    bins = (n >> 1) + 1
    is_even = length < n
    with k.when(~is_even):
        for j in k.loop(rows * n):
            own[j] = reals[j]
    run(own.unless(is_even, reals.view(own.dtype)), own)
    with k.when(is_even):
        _tangle(k, job, Matrix(own, length, 1), Matrix(spectra, bins, 1), rows)
    with k.when(~is_even):
        for row in k.loop(rows):
            (spectra + row * bins).copy_from(own + row * n, bins)
            spectra[row * bins] = own[row * n].real


def _to_reals(
    k: Code, job: _Job, run: _Run, spectra: Array, own: Array, reals: Array, rows: Number
) -> None:
    n, length = job.n, job.plan.length
    bins = (n >> 1) + 1
    is_even = length < n
    with k.when(is_even):
        _tangle(k, job, Matrix(spectra, bins, 1), Matrix(own, length, 1), rows)
    with k.when(~is_even):
        _mirror(k, Matrix(spectra, bins, 1), Matrix(own, n, 1), rows, n)
    run(own, own.unless(is_even, reals.view(own.dtype)))
    with k.when(~is_even):
        for j in k.loop(rows * n):
            reals[j] = own[j].real


def _mirror(k: Code, half: Matrix, whole: Matrix, rows: Number, n: Number) -> None:
    for row in k.loop(rows):
        whole[row, 0] = half[row, 0].real
        for j in k.loop(1, (n >> 1) + 1):
            whole[row, j] = half[row, j]
            whole[row, n - j] = half[row, j].conj()


@function
def _any_length(
    k: Code, job: _Job, source: Array, target: Array, rows: Number, wide: Array, middle: Array
) -> None:
    """Of complex rows that follow one another."""
    plan = job.plan
    length, padded = plan.length, plan.padded
    with k.when(padded.equals(length)):
        _small_factors(k, job, source, target, rows, middle, job.is_inverse)
    if not k.has_case(Case.PADDED):
        return
    with k.when(padded > length):

        def multiply(given: Matrix, factors: Array, made: Matrix, count: Number) -> None:
            operands = given, factors, made, rows, count, job.is_inverse
            k.in_parallel(job.threads, _multiply, count.ceil_divide(_SPAN), *operands)

        padded_rows = Matrix(wide, padded, 1)
        multiply(Matrix(source, length, 1), plan.chirp, padded_rows, length)
        for row in k.loop(rows):
            fill(k, padded_rows.at(row, length).array, padded - length, 0)
        _small_factors(k, job, wide, wide, rows, middle, k.number(0))
        multiply(padded_rows, plan.spectrum, padded_rows, padded)
        _small_factors(k, job, wide, wide, rows, middle, k.number(1))
        multiply(padded_rows, plan.chirp, Matrix(target, length, 1), length)


@function
def _small_factors(
    k: Code, job: _Job, source: Array, target: Array, rows: Number, middle: Array, sign: Number
) -> None:
    n = job.plan.padded
    with k.when(job.is_folded):
        for row in k.loop(rows):
            given, made = source + row * n, target + row * n
            sweeps.folded(k, job.threads, job.plan.folding, given, middle, made, sign)
    if not k.has_case(Case.WHOLE):
        return
    with k.when(~job.is_folded):
        one = k.number(1)
        stacks = Stack(Matrix(source, n, 1), 0), Stack(Matrix(target, n, 1), 0)
        sweeps.sweep(k, one, job.plan.whole, *stacks, (one, rows), sign)


@function
def _multiply(
    k: Code,
    first: Number,
    last: Number,
    source: Matrix,
    factors: Array,
    target: Matrix,
    rows: Number,
    count: Number,
    is_inverse: Number,
) -> None:
    lanes = k.lanes(factors.dtype)
    start = first * _SPAN
    for row in k.loop(rows):
        for j, rest in k.vectors((last * _SPAN).min(count) - start, lanes):
            factor = conjugate_if(is_inverse, factors.load(start + j, lanes, rest))
            product = source.at(row, start).array.load(j, lanes, rest) * factor
            target.at(row, start).array.store(j, product, rest)


@function
def _tangle(k: Code, job: _Job, source: Matrix, target: Matrix, rows: Number) -> None:
    """From the spectrum of real data taken in pairs to their own, or for an inverse back again."""
    length = job.plan.length
    is_inverse = job.is_inverse
    for row in k.loop(rows):
        first = source[row, 0]
        with k.when(is_inverse.equals(0)):
            target[row, 0] = first.real + first.imag
            target[row, length] = first.real - first.imag
        with k.when(is_inverse > 0):
            last = source[row, length].real
            target[row, 0] = Pair(first.real + last, first.real - last)
    tasks = ((length >> 1) // _SPAN).max(1)
    given = job.plan.twists, source, target, rows, length, tasks, is_inverse
    k.in_parallel(job.threads, _tangle_spans, tasks, *given)


@function
def _tangle_spans(
    k: Code,
    first: Number,
    last: Number,
    twists: Array,
    source: Matrix,
    target: Matrix,
    rows: Number,
    length: Number,
    tasks: Number,
    is_inverse: Number,
) -> None:
    """Frequencies go with their mirror images. The last vector may pass the middle."""
    half = (1 + is_inverse).cast(twists.flat.dtype) * 0.5
    stop = 1 + last.equals(tasks).select(length >> 1, last * _SPAN)
    widest = k.lanes(twists.dtype)
    for lanes, condition in ((widest, length >= 2 * widest), (1, length < 2 * widest)):
        with k.when(condition):
            for row in k.loop(rows):
                given, made = source.at(row, 0).array, target.at(row, 0).array
                for j in k.loop(1 + first * _SPAN, stop, lanes):
                    mirrored = length - j - (lanes - 1)
                    a = given.load(j, lanes) * half
                    b = given.load(mirrored, lanes).reversed().conj() * half
                    odd = (a - b) * conjugate_if(is_inverse, twists.load(j, lanes).turned())
                    made.store(j, a + b + odd)
                    made.store(mirrored, (a + b - odd).conj().reversed())

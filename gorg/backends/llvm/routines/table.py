"""For each routine of the IR, the function that writes it, and how long it takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import attrs

from gorg.backends.llvm.routines import cases
from gorg.backends.llvm.routines.code import Cases
from gorg.types import sizes
from gorg.types.sizes import Size


@attrs.frozen
class Small:
    """Another function, for where no margin is negative. It puts a batch across the lanes."""

    path: str
    margins: Callable[..., Sequence[Size]]


@attrs.frozen
class Row:
    """Its functions take the routine's numbers, of which the first counts rows or matrices."""

    path: str
    cost: Callable[..., Size]
    """As `effort.cost` counts, at about 80 to a nanosecond of one core."""
    small: Small | None = None
    takes_parts: bool = False
    """Whether complex arrays come as reals, so that one compile serves both."""
    cases: Callable[..., Cases] = lambda *_: None


def _direct(count: Size, n: Size) -> list[Size]:
    """Lanes beat LAPACK on one matrix of up to 8 rows, and on 4 of up to 32."""
    return [32 - n, sizes.maximum(8 - n, count - 4)]


def _iterative(count: Size, m: Size, n: Size) -> list[Size]:
    """Below a batch of 8, LAPACK is as quick, and gives vectors the signs that NumPy does."""
    return [count - 8, 16 - sizes.minimum(m, n), 32 - m, 32 - n]


def _dense(factor: int, count: Size, m: Size, n: Size) -> Size:
    return count * m * n * (factor * sizes.minimum(m, n) + 100 * factor)


# fmt: off
TABLE = {
    "sort": Row("sorting.sort", lambda count, n, *_: 100 * count * n, cases=cases.of_sort),
    "argsort": Row("sorting.argsort", lambda count, n, *_: 200 * count * n, cases=cases.of_sort),
    "nonzero": Row("positions.nonzero", lambda n, count: 8 * n + 32 * count),
    "repeat": Row("runs.repeat", lambda n, total: 48 * n + 8 * total),
    "fourier": Row(
        "fourier.transform", lambda count, n, inner, _: 100 * count * n * inner, takes_parts=True,
        cases=cases.of_transform),
    "cholesky": Row(
        "tiles.cholesky", lambda count, n, _: _dense(1, count, n, n) // 2,
        Small("lanes.cholesky", lambda count, n, _: _direct(count, n))),
    "cholesky_gradient": Row(
        "tiles.cholesky_gradient", lambda count, n: _dense(1, count, n, n),
        Small("lanes.cholesky_gradient", _direct)),
    "lu": Row(
        "tiles.lu", lambda count, n: _dense(1, count, n, n),
        Small("lanes.lu", _direct)),
    "substitute": Row(
        "tiles.substitute", lambda count, n, columns, *_: count * n * (n + 100) * (columns + 8),
        Small("lanes.substitute", lambda count, n, width, *_: [*_direct(count, n), 32 - width])),
    "qr": Row(
        "decompositions.qr", lambda count, m, n, width: _dense(2, count, m, n + width),
        Small("reflections.qr", lambda count, m, n, _: [count - 4, 32 - m, 32 - n])),
    "reflectors": Row("decompositions.reflectors", lambda *numbers: _dense(2, *numbers)),
    "eigh": Row(
        "decompositions.eigh", lambda count, n: _dense(12, count, n, n),
        Small("jacobi.eigh", lambda count, n: _iterative(count, n, n))),
    "svd": Row(
        "decompositions.svd", lambda count, m, n, *_: _dense(25, count, m, n),
        Small("jacobi.svd", lambda count, m, n, *_: _iterative(count, m, n))),
    "eig": Row("decompositions.eig", lambda count, n: _dense(100, count, n, n)),
    "lstsq": Row(
        "decompositions.lstsq", lambda count, m, n, columns: _dense(8, count, m, n + columns)),
}
# fmt: on

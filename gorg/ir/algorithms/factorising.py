"""Cholesky's and LU factorisation, and substitution, a block of rows or columns at a time.

Each block takes two steps. One contraction finds what all earlier blocks take away from it, which
is nearly all the arithmetic. Then a loop goes through its own rows, inside a *narrow* loop over the
batch, which a device runs as one launch. So the only temporaries are the size of a block, and the
result is written in place. No block is inverted, since that would not be backward stable.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from gorg.ir import expr
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr, apply, as_index, at_least, const, index_value, select
from gorg.ir.maths import arithmetic
from gorg.ir.stages import Index, Tensor, unravelled
from gorg.types import sizes
from gorg.types.dtypes import F64
from gorg.types.sizes import Size

# The width of a contraction's tile on a GPU. It has not been timed on one.
BLOCK = 64

Element: TypeAlias = Callable[[Index, Size, Size], Expr]
"""Of a batch of matrices: from the position in the batch, a row and a column."""


@attrs.frozen
class _Block:
    start: Size
    width: Size


def cholesky(builder: Builder, a: Tensor, *, marks_pivot: bool) -> list[Tensor]:
    *batch, size, _ = a.shape

    def advance(block: _Block, carries: list[Tensor]) -> list[Tensor]:
        (factor,) = carries
        start = block.start
        shape = (*batch, size - start, block.width)
        remainder = _less_products(
            builder,
            shape,
            start,
            lambda s, i, j: a.at((*s, start + i, start + j)),
            lambda s, i, k: factor.at((*s, start + i, k)),
            lambda s, k, j: factor.at((*s, start + j, k)).conj(),
        )
        (panel,) = _for_each(
            builder, batch, lambda s: [_cholesky_panel(builder, s, shape, remainder)]
        )
        return [_written(builder, factor, shape, start, start, lambda s, i, j: panel((*s, j, i)))]

    zeros = builder.map(a.shape, lambda _: const(0, a.dtype))
    (factor,) = _in_blocks(builder, size, [zeros], advance)
    return [factor if marks_pivot else _nan_unless_definite(builder, factor)]


def _cholesky_panel(builder: Builder, matrix: Index, shape: Index, element: Element) -> Tensor:
    """A block's columns of the factor, as rows, so that each is contiguous."""
    height, width = shape[-2:]

    def step(j: Size, carries: list[Tensor]) -> list[Tensor]:
        (panel,) = carries
        column = _less_sums(
            builder,
            height,
            j,
            lambda i: panel.at((j, i)),
            lambda i, k: panel.at((k, i)) * panel.at((k, j)).conj(),
        )
        pivot = column.at((j,)).real
        root = apply("sqrt", select(pivot <= 0, 0, pivot))

        def scaled(i: Size) -> Expr:
            x = column.at((i,))
            below = x / root if x.dtype == root.dtype else expr.pair(x.real / root, x.imag / root)
            rest = select(at_least(i, j), root.cast(x.dtype), 0)
            return select(at_least(i, j + 1), below, rest)

        return [_with_row(builder, panel, j, scaled)]

    first = builder.map((width, height), lambda i: element(matrix, i[1], i[0]))
    return builder.loop(width, [first], step)[0]


def _nan_unless_definite(builder: Builder, factor: Tensor) -> Tensor:
    *batch, size, _ = factor.shape
    is_valid = builder.reduce("min", batch, [size], lambda s, j: factor.at(s + j + j).real > 0)

    def destination(index: Index) -> tuple[Index, Expr]:
        """A guard is dropped from an index that is sure to be in bounds, so this one is not."""
        *s, i, j = index
        is_spoilt = ~is_valid.at(s) & at_least(i, j)
        return (*s, as_index(select(is_spoilt, index_value(i), -1)), j), is_spoilt

    nans = builder.map(factor.shape, lambda _: const(np.nan, factor.dtype))
    return builder.scatter(factor, nans, destination, overwrites=True, is_unique=True)


def lu(builder: Builder, a: Tensor) -> list[Tensor]:
    """Crout's method, with partial pivoting: both factors in one matrix, and the rows' order."""
    *batch, size, _ = a.shape

    def advance(block: _Block, carries: list[Tensor]) -> list[Tensor]:
        factors, order = carries
        start = block.start
        shape = (*batch, size - start, block.width)
        remainder = _reduced_part(builder, factors, shape, start, start)
        panel, sources = _for_each(
            builder, batch, lambda s: _lu_panel(builder, s, shape, remainder)
        )
        order = _exchanged(builder, order, block, sources)
        if block.width != size:
            factors = _exchanged(builder, factors, block, sources)
        factors = _written(builder, factors, shape, start, start, lambda s, i, j: panel((*s, j, i)))

        stop = start + block.width
        beside = (*batch, block.width, size - stop)
        remainder = _reduced_part(builder, factors, beside, start, stop)
        upper = _substituted(builder, beside, lambda s, i, j: panel((*s, j, i)), remainder, True)
        return [_written(builder, factors, beside, start, stop, upper), order]

    in_order = builder.map((*batch, size, 1), lambda i: index_value(i[-2]))
    return _in_blocks(builder, size, [a, in_order], advance)


def _reduced_part(
    builder: Builder, factors: Tensor, shape: Index, top: Size, side: Size
) -> Element:
    """A rectangle of the matrix, less the product of the first `top` columns of L and rows of U."""
    return _less_products(
        builder,
        shape,
        top,
        lambda s, i, j: factors.at((*s, top + i, side + j)),
        lambda s, i, k: factors.at((*s, top + i, k)),
        lambda s, k, j: factors.at((*s, k, side + j)),
    )


def _lu_panel(builder: Builder, matrix: Index, shape: Index, element: Element) -> list[Tensor]:
    """A block's columns of the factors, as rows, and where each of its rows has come from."""
    height, width = shape[-2:]

    def step(j: Size, carries: list[Tensor]) -> list[Tensor]:
        panel, sources = carries
        column = _less_sums(
            builder,
            height,
            j,
            lambda i: panel.at((j, i)),
            lambda i, k: panel.at((k, i)) * panel.at((j, k)),
        )
        best = _pivot_position(builder, column, j)
        pivot = column.at((best,))
        row = _less_sums(
            builder,
            width,
            j,
            lambda c: panel.at((c, best)),
            lambda c, k: panel.at((k, best)) * panel.at((c, k)),
        )

        def new_column(i: Size) -> Expr:
            x = select(index_value(i).equals(index_value(best)), column.at((j,)), column.at((i,)))
            rest = select(at_least(i, j), pivot, panel.at((j, i)))
            return select(at_least(i, j + 1), _multiplier(x, pivot), rest)

        def exchanged(index: Index) -> Expr:
            which, c = index
            risen = select(at_least(c, j + 1), row.at((c,)), panel.at((c, best)))
            return select(at_least(which, 1), panel.at((c, j)), risen)

        def position(which: Size, first: Size, second: Size) -> Size:
            return as_index(select(at_least(which, 1), index_value(second), index_value(first)))

        def destination(index: Index) -> tuple[Index, Expr]:
            is_wanted = ~at_least(index[0], 1) | at_least(best, j + 1)
            return (*index[1:], position(index[0], j, best)), is_wanted

        scaled = builder.map([height], lambda i: new_column(i[0]))
        rows = builder.map((2, width), exchanged)
        numbers = builder.map([2], lambda i: sources.at((position(i[0], best, j),)))
        moved = builder.scatter(panel, rows, destination, overwrites=True, is_unique=True)
        return [
            _with_row(builder, moved, j, lambda i: scaled.at((i,))),
            builder.scatter(sources, numbers, destination, overwrites=True, is_unique=True),
        ]

    first = builder.map((width, height), lambda i: element(matrix, i[1], i[0]))
    in_order = builder.map([height], lambda i: index_value(i[0]))
    return builder.loop(width, [first, in_order], step)


def _pivot_position(builder: Builder, column: Tensor, j: Size) -> Size:
    """From `j` on, that of the first NaN, or else of the first of the greatest magnitude."""
    (height,) = column.shape

    def merit(i: Index) -> Expr:
        return select(at_least(i[0], j), arithmetic.absolute(column.at(i)), -1)

    def candidate(_: Index, i: Index) -> Expr:
        wins = merit(i).equals(peak.at(())) | merit(i).is_nan()
        return select(wins, index_value(i[0]), index_value(height - 1))

    peak = builder.reduce("max", (), [height], lambda _, i: merit(i))
    return as_index(builder.reduce("min", (), [height], candidate).at(()))


def _multiplier(x: Expr, pivot: Expr) -> Expr:
    """Rounded as `Factorise.expand` says. The reciprocal of a subnormal pivot overflows."""
    quotient = x / pivot
    if x.dtype == F64:
        inverse = 1 / pivot
        quotient = select(arithmetic.is_infinite(inverse), quotient, x * inverse)
    return select(x.equals(0), 0, quotient)


def _exchanged(
    builder: Builder, x: Tensor, block: _Block, sources: Callable[[Index], Expr]
) -> Tensor:
    """`x` with its rows moved as a panel's were.

    Only the block's own rows have changed, and those below it that one of them has come from.
    """
    *batch, _, columns = x.shape

    def changed(index: Index) -> Expr:
        *s, which, i, _ = index
        return select(at_least(which, 1), sources((*s, i)), index_value(i))

    def value(index: Index) -> Expr:
        source = as_index(sources((*index[:-3], as_index(changed(index)))))
        return x.at((*index[:-3], block.start + source, index[-1]))

    def destination(index: Index) -> tuple[Index, Expr]:
        is_wanted = ~at_least(index[-3], 1) | (changed(index) >= index_value(block.width))
        return (*index[:-3], block.start + as_index(changed(index)), index[-1]), is_wanted

    rows = builder.map((*batch, 2, block.width, columns), value)
    return builder.scatter(x, rows, destination, overwrites=True, is_unique=True)


def solve(builder: Builder, a: Tensor, b: Tensor, *, lower: bool, unit: bool) -> list[Tensor]:
    *batch, size, columns = b.shape

    def advance(block: _Block, carries: list[Tensor]) -> list[Tensor]:
        (x,) = carries
        shape = (*batch, block.width, columns)
        top = block.start if lower else size - block.start - block.width
        known = 0 if lower else size - block.start

        def turned(i: Size) -> Size:
            """An upper triangle is a lower one, from its last row to its first."""
            return i if lower else block.width - 1 - i

        remainder = _less_products(
            builder,
            shape,
            block.start,
            lambda s, i, j: x.at((*s, top + i, j)),
            lambda s, i, k: a.at((*s, top + i, known + k)),
            lambda s, k, j: x.at((*s, known + k, j)),
        )
        found = _substituted(
            builder,
            shape,
            lambda s, i, j: a.at((*s, top + turned(i), top + turned(j))),
            lambda s, i, j: remainder(s, turned(i), j),
            unit,
        )
        return [_written(builder, x, shape, top, 0, lambda s, i, j: found(s, turned(i), j))]

    return _in_blocks(builder, size, [b], advance)


def _substituted(
    builder: Builder, shape: Index, triangle: Element, right: Element, is_unit: bool
) -> Element:
    """The solution for one block's lower triangle. Each strip of columns is solved on its own."""
    *batch, height, columns = shape
    if 0 in shape:
        return right
    width = sizes.minimum(columns, BLOCK)

    def strip(index: Index) -> list[Tensor]:
        matrix = index[:-1]

        def given(i: Index) -> Expr:
            """The last strip is filled up with copies of the last column."""
            return right(matrix, i[0], sizes.minimum(index[-1] * BLOCK + i[1], columns - 1))

        def step(i: Size, carries: list[Tensor]) -> list[Tensor]:
            (x,) = carries
            row = _less_sums(
                builder,
                width,
                i,
                lambda j: x.at((i, j)),
                lambda j, k: triangle(matrix, i, k) * x.at((k, j)),
            )

            def divided(j: Size) -> Expr:
                return row.at((j,)) if is_unit else row.at((j,)) / triangle(matrix, i, i)

            return [_with_row(builder, x, i, divided)]

        return builder.loop(height, [builder.map((height, width), given)], step)

    (strips,) = _for_each(builder, (*batch, sizes.ceil_divide(columns, BLOCK)), strip)

    def element(matrix: Index, i: Size, j: Size) -> Expr:
        number = sizes.floor_divide(j, BLOCK)
        return strips((*matrix, number, i, j - number * BLOCK))

    return element


def _in_blocks(
    builder: Builder,
    size: Size,
    initial: list[Tensor],
    advance: Callable[[_Block, list[Tensor]], list[Tensor]],
) -> list[Tensor]:
    def turn(number: Size, carries: list[Tensor]) -> list[Tensor]:
        start = number * BLOCK
        return advance(_Block(start, sizes.minimum(size - start, BLOCK)), carries)

    if 0 in initial[0].shape:
        return initial
    count = sizes.ceil_divide(size, BLOCK)
    return turn(0, initial) if count == 1 else builder.loop(count, initial, turn)


def _for_each(
    builder: Builder, shape: Sequence[Size], body: Callable[[Index], list[Tensor]]
) -> list[Callable[[Index], Expr]]:
    """A narrow loop over the positions of `shape`. Its results are read at one, and their own."""

    def turn(number: Size, _: list[Tensor]) -> list[Tensor]:
        return body(unravelled(number, tuple(shape)))

    def reader(stack: Tensor) -> Callable[[Index], Expr]:
        def element(index: Index) -> Expr:
            number: Size = 0
            for position, extent in zip(index, shape, strict=False):
                number = number * extent + position
            return stack.at((number, *index[len(shape) :]))

        return element

    return [reader(x) for x in builder.loop(sizes.product(shape), [], turn, is_narrow=True)]


def _less_products(
    builder: Builder, shape: Index, terms: Size, first: Element, left: Element, right: Element
) -> Element:
    """`first - left @ right`."""
    if terms == 0:
        return first

    def product(index: Index, k: Index) -> Expr:
        return left(index[:-2], index[-2], k[0]) * right(index[:-2], k[0], index[-1])

    total = builder.reduce("dot", shape, [terms], product)
    return lambda s, i, j: first(s, i, j) - total.at((*s, i, j))


def _less_sums(
    builder: Builder,
    length: Size,
    terms: Size,
    first: Callable[[Size], Expr],
    term: Callable[[Size, Size], Expr],
) -> Tensor:
    """A vector: `first(i)`, less the sum of `term(i, k)`."""
    total = builder.reduce("sum", [length], [terms], lambda i, k: term(i[0], k[0]))
    return builder.map([length], lambda i: first(i[0]) - total.at(i))


def _with_row(builder: Builder, x: Tensor, i: Size, element: Callable[[Size], Expr]) -> Tensor:
    return _written(builder, x, (1, x.shape[-1]), i, 0, lambda s, _, j: element(j))


def _written(
    builder: Builder, x: Tensor, shape: Index, top: Size, side: Size, element: Element
) -> Tensor:
    """`x`, with new values for a rectangle of each matrix."""

    def destination(index: Index) -> tuple[Index, Expr]:
        return (*index[:-2], top + index[-2], side + index[-1]), expr.TRUE

    part = builder.map(shape, lambda index: element(index[:-2], index[-2], index[-1]))
    return builder.scatter(x, part, destination, overwrites=True, is_unique=True)

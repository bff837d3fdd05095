"""The discrete Fourier transform as ordinary stages and loops, so that no backend knows of it.

Stockham's passes need no reordering. Before a pass, each run of `done` elements is the transform
of every `n / done`th input, and a pass of radix r joins r such runs into one. Each result is
computed on its own, which fills a device however few the lines are.

A length that passes cannot reach goes by Bluestein's identity, 2jk = j² + k² - (k - j)². That makes
the transform a convolution with a *chirp*, which may be padded to a power of two.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import attrs

from gorg.ir import expr
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr, apply, as_index, const, index_value, pair, select
from gorg.ir.passes.short_axes import combined
from gorg.ir.stages import Index, Tensor
from gorg.types.dtypes import I64, INFO, DType
from gorg.types.sizes import Size

# A pass takes its radix in products for each element. Beyond these, Bluestein's way takes as few.
_RADICES = (4, 2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31)


def transform(builder: Builder, x: Tensor, axis: int, *, is_inverse: bool = False) -> Tensor:
    """Of complex numbers, along a negative axis that is not empty. It does not normalise."""
    length = x.shape[axis]
    if 0 in x.shape or length == 1:
        return x
    if is_inverse:
        return _swapped(builder, transform(builder, _swapped(builder, x), axis))
    if not isinstance(length, int):
        return _of_any_length(builder, x, axis)
    if math.prod(_radices(length)) == length:
        return _written_out(builder, x, axis)
    padded = 1 << (2 * length - 2).bit_length()
    chirp = _Chirp(builder, functools.partial(_written_out, builder), length, padded, x.dtype)
    return chirp.finished(chirp.started(x, axis, expr.TRUE), axis)


def _swapped(builder: Builder, z: Tensor) -> Tensor:
    """On both sides of a transform it inverts that, as conjugates would, but makes no -0.0."""
    return builder.map(z.shape, lambda index: pair(z.at(index).imag, z.at(index).real))


def _moved(index: Index, axis: int, position: Size) -> Index:
    moved = list(index)
    moved[axis] = position
    return tuple(moved)


def _root(step: Expr, steps: Size, dtype: DType) -> Expr:
    """exp(-2πi step / steps), for 0 <= step < steps.

    The nearest quarter turn is taken off in integers, so the angle's error is that of a small one.
    """
    part = INFO[dtype].part
    whole = index_value(steps)
    quarters = apply("quot", step * 8 + whole, whole * 2)
    angle = (quarters * whole - step * 4).cast(part) / whole.cast(part) * (math.pi / 2)
    cosine = apply("cos", angle)
    sine = apply("sin", angle)
    root = select((quarters & 1).equals(0), pair(cosine, sine), pair(sine, -cosine))
    return select((quarters & 2).equals(0), root, -root)


def _roots(builder: Builder, length: Size, dtype: DType) -> Tensor:
    return builder.map((length,), lambda index: _root(index_value(index[0]), length, dtype))


def _radices(length: int) -> list[int]:
    """Their product falls short of a length that has a large prime factor."""
    found = []
    for radix in _RADICES:
        while length % radix == 0:
            found.append(radix)
            length //= radix
    return found


def _written_out(builder: Builder, x: Tensor, axis: int) -> Tensor:
    """A stage for each pass, for a length that is a number."""
    length = x.shape[axis]
    assert isinstance(length, int)
    roots = _roots(builder, length, x.dtype)

    def joined(runs: Tensor, done: int, radix: int, index: Index) -> Expr:
        run = index[axis] // (done * radix)
        place = index[axis] % (done * radix)
        first = run * done + index[axis] % done
        terms = [runs.at(_moved(index, axis, first))]
        for k in range(1, radix):
            step = k * place % (done * radix) * (length // (done * radix))
            other = runs.at(_moved(index, axis, first + k * (length // radix)))
            terms.append(other * roots.at((step,)))
        return combined("sum", terms)

    done = 1
    for radix in _radices(length):
        x = builder.map(x.shape, functools.partial(joined, x, done, radix))
        done *= radix
    return x


def _looped(builder: Builder, bits: Expr, passes: Size, x: Tensor, axis: int) -> Tensor:
    """A loop of passes, for a length of `2**bits`. The radix is 4, or 2 for an odd bit."""
    length = x.shape[axis]
    roots = _roots(builder, length, x.dtype)
    whole = index_value(length)

    def turn(number: Size, carries: list[Tensor]) -> list[Tensor]:
        before = index_value(2 * number)
        after = apply("min", before + 2, bits)
        is_four = (after - before).equals(2)

        def joined(index: Index) -> Expr:
            place = index_value(index[axis])
            first = ((place >> after) << before) + (place & (const(1, I64) << before) - 1)

            def term(k: int, guard: Expr | None = None) -> Expr:
                source = as_index(first + (whole >> after - before) * k)
                other = carries[0].at(_moved(index, axis, source), guard)
                step = (place * k << bits - after) & whole - 1
                return other * roots.at((as_index(step),)) if k else other

            two = term(0) + term(1)
            return select(is_four, two + (term(2, is_four) + term(3, is_four)), two)

        return [builder.map(x.shape, joined)]

    return builder.loop(passes, [x], turn)[0]


def _of_any_length(builder: Builder, x: Tensor, axis: int) -> Tensor:
    """A power of two needs only the first of Bluestein's three transforms, and no chirp."""
    length = x.shape[axis]
    last = index_value(length - 1)
    is_padded = ~(last & index_value(length)).equals(0)
    bits = builder.map((), lambda _: _bit_length(select(is_padded, last * 2, last))).at(())
    padded = builder.map((), lambda _: const(1, I64) << bits)
    passes = builder.map((), lambda _: bits + 1 >> 1)
    power_of_two = functools.partial(_looped, builder, bits, builder.bind(passes))
    chirp = _Chirp(builder, power_of_two, length, builder.bind(padded), x.dtype)
    spectrum = chirp.started(x, axis, is_padded)
    label = builder.label

    def convolved() -> list[Tensor]:
        builder.label = label  # A branch gives its steps another.
        return [chirp.finished(spectrum, axis)]

    arms = [lambda: [builder.map(x.shape, spectrum.at)], convolved]
    return builder.branch(builder.map((), lambda _: is_padded), arms)[0]


def _bit_length(x: Expr) -> Expr:
    count: Expr = const(0, I64)
    for width in (32, 16, 8, 4, 2, 1):
        count = select(x >> count + (width - 1) > 0, count + width, count)
    return count


@attrs.frozen
class _Chirp:
    """Bluestein's convolution, in two halves."""

    builder: Builder
    power_of_two: Callable[[Tensor, int], Tensor]
    """The transform of the padded length, along an axis."""
    length: Size
    padded: Size
    dtype: DType

    def _at(self, position: Size, guard: Expr | None = None) -> Expr:
        """exp(-πi position² / length)"""
        return self._table().at((position,), guard)

    def _table(self) -> Tensor:
        def element(index: Index) -> Expr:
            k = index_value(index[0])
            steps = 2 * self.length
            return _root(apply("rem", k * k, index_value(steps)), steps, self.dtype)

        return self.builder.map((self.length,), element)

    def started(self, x: Tensor, axis: int, has_chirp: Expr) -> Tensor:
        """The transform of `x` times the chirp, padded with zeros."""

        def element(index: Index) -> Expr:
            exists = expr.at_least(self.length - 1, index[axis])
            value = x.at(index, exists)
            chirped = select(has_chirp, value * self._at(index[axis], exists), value)
            return select(exists, chirped, 0)

        shape = _moved(x.shape, axis, self.padded)
        return self.power_of_two(self.builder.map(shape, element), axis)

    def finished(self, spectrum: Tensor, axis: int) -> Tensor:
        builder = self.builder
        scale = 1 / index_value(self.padded).cast(INFO[self.dtype].part)

        def tap(index: Index) -> Expr:
            distance = apply("min", index_value(index[0]), index_value(self.padded - index[0]))
            exists = distance < index_value(self.length)
            chirp = self._at(as_index(distance), exists)
            return select(exists, pair(chirp.real * scale, -chirp.imag * scale), 0)

        response = self.power_of_two(builder.map((self.padded,), tap), -1)
        product = builder.map(spectrum.shape, lambda i: spectrum.at(i) * response.at((i[axis],)))
        convolved = _swapped(builder, self.power_of_two(_swapped(builder, product), axis))
        shape = _moved(spectrum.shape, axis, self.length)
        return builder.map(shape, lambda index: convolved.at(index) * self._at(index[axis]))

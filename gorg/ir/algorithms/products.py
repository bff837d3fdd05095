"""Products of floats that stay in range wherever NumPy's running product does.

Lanes and chunks multiply in another order. Of `[1e30, 1e-30, 1e30, 1e-30, ...]`, one lane would
take only the large factors and another only the small, which gives `inf * 0`.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from gorg.ir import expr
from gorg.ir.builder import Builder
from gorg.ir.expr import Expr, apply, select
from gorg.ir.maths.floats import at_most, layout, magnitude
from gorg.ir.stages import Index, Tensor, unravelled
from gorg.types import sizes

# So few factors cannot fill vectors, and written out they fuse with what is around them.
_MAX_WRITTEN_OUT = 16

Element = Callable[[Index, Index], Expr]


def product(builder: Builder, shape: Index, over: Index, element: Element) -> Tensor:
    """As `builder.reduce`. It multiplies in any order, and again in turn where that was unsafe."""
    count = sizes.product(over)
    if isinstance(count, int) and 0 < count <= _MAX_WRITTEN_OUT:

        def written_out(index: Index) -> Expr:
            factors = (element(index, unravelled(k, over)) for k in range(count))
            return functools.reduce(operator.mul, factors)

        return builder.map(shape, written_out)

    def shrinking(index: Index, inner: Index) -> Expr:
        factor = element(index, inner)
        return select(factor.equals(0), 1, at_most(magnitude(factor), 1))

    quick = builder.reduce("prod", shape, over, element)
    if count == 0 or 0 in shape:
        return quick
    least = builder.reduce("prod", shape, over, shrinking)

    def is_safe(index: Index) -> Expr:
        """An overflow shows in the result. No partial product but 0 is smaller than `least`."""
        smallest_normal = float(np.finfo(quick.dtype).smallest_normal)
        return (magnitude(quick.at(index)) < math.inf) & (least.at(index) >= smallest_normal)

    def in_turn() -> list[Tensor]:
        lines = builder.map((*shape, count), lambda i: element(i[:-1], unravelled(i[-1], over)))
        running = builder.cumulate("prod", lines, -1)

        def chosen(index: Index) -> Expr:
            last = running.at((*index, count - 1), expr.at_least(count, 1))
            return select(is_safe(index), quick.at(index), last)

        return [builder.map(shape, chosen)]

    all_safe = builder.reduce("min", (), shape, lambda _, index: is_safe(index))
    return builder.branch(all_safe, [in_turn, lambda: [quick]])[0]


def ldexp(x: Expr, exponent: Expr) -> Expr:
    """x 2^exponent, for an i64 exponent. Three normal factors span all the range of a float."""
    form = layout(x)
    for _ in range(3):
        part = apply("max", apply("min", exponent, form.bias), 1 - form.bias)
        x = x * form.power_of_two((part + form.bias).cast(form.unsigned))
        exponent = exponent - part
    return x

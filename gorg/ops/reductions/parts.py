"""What a formula of several ops needs in order to suit 16-bit floats and complex numbers."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from gorg.graph.node import Node, concrete_dtype
from gorg.ops.elementwise.casting import astype
from gorg.ops.elementwise.complexes import imag, real
from gorg.ops.elementwise.table import call, is_real
from gorg.types import dtypes


def widened(x: Node) -> Node:
    """With f32 for a 16-bit float, in which a count or a sum of squares would soon overflow."""
    dtype = concrete_dtype(x)
    return x if dtype is None else astype(x, dtypes.INFO[dtype].arithmetic)


def over_parts(x: Node, term: Callable[[Node], Node]) -> Node:
    """The sum of `term` of the real part and, unless `x` is known to be real, of the imaginary."""
    parts = [x] if is_real(x) else [real(x), imag(x)]
    return functools.reduce(operator.add, map(term, parts))


def squared_magnitude(x: Node) -> Node:
    """`abs(x) ** 2`, with no root."""
    return over_parts(x, functools.partial(call, "square"))

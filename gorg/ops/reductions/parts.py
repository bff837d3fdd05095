"""Formulas over the parts of complex numbers, which are the usual ones for real numbers."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from gorg.graph.node import Node
from gorg.ops.elementwise.complexes import imag, real
from gorg.ops.elementwise.table import call, is_real


def over_parts(x: Node, term: Callable[[Node], Node]) -> Node:
    """The sum of `term` of the real part and, unless `x` is known to be real, of the imaginary."""
    parts = [x] if is_real(x) else [real(x), imag(x)]
    return functools.reduce(operator.add, map(term, parts))


def squared_magnitude(x: Node) -> Node:
    """`abs(x) ** 2`, with no root."""
    return over_parts(x, functools.partial(call, "square"))

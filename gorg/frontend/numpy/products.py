"""NumPy's products, beyond `dot` and `@`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gorg import linalg
from gorg.errors import BadValueError
from gorg.frontend.numpy.systems import as_linalg_errors
from gorg.graph.node import (
    Node,
    as_node,
    known_sizes,
    refuse,
    splat,
)
from gorg.ops import namespace as xp
from gorg.ops.base import require_rank
from gorg.ops.products.matmul import dot

# What a symbolic size is taken for, to choose the order of a chain of products.
_LONG = 1000


def _is_scalar(x: Node) -> bool:
    return x.type.shape.row is None and not x.ndim


def inner(a: Any, b: Any) -> Node:
    x = as_node(a)
    y = as_node(b)
    return x * y if _is_scalar(x) or _is_scalar(y) else xp.tensordot(x, y, axes=([-1], [-1]))


def cross(a: Any, b: Any, axis: int | None = None) -> Node:
    return linalg.cross(a, b, axis=-1 if axis is None else axis)


def kron(a: Any, b: Any) -> Node:
    rank = max(as_node(a).ndim, as_node(b).ndim)
    x, y = (xp.expand_dims(v, range(rank - as_node(v).ndim)) for v in (a, b))
    blocks = xp.expand_dims(x, range(1, 2 * rank, 2)) * xp.expand_dims(y, range(0, 2 * rank, 2))
    pairs = zip(known_sizes(x), known_sizes(y), strict=True)
    return blocks.reshape(splat(tuple(m * n for m, n in pairs)).shape)


def multi_dot(arrays: Any) -> Node:
    factors = list(map(as_node, arrays))
    if len(factors) < 2:
        refuse(f"it takes at least two arrays, not {len(factors)}", BadValueError)
    if len(factors) == 2:
        return dot(*factors)
    ends = (0, len(factors) - 1)
    with as_linalg_errors():
        for position, x in enumerate(factors):
            if position not in ends or x.ndim != 1:
                require_rank(x, 2, "each array is a matrix, or at an end a vector, and not {}")
    return _in_cheapest_order(factors)


def _in_cheapest_order(factors: Sequence[Node]) -> Node:
    rows = [known_sizes(factors[0])[0] if factors[0].ndim == 2 else 1]
    columns = [known_sizes(x)[-1] for x in factors[:-1]]
    columns.append(known_sizes(factors[-1])[-1] if factors[-1].ndim == 2 else 1)
    sides = [size if isinstance(size, int) else _LONG for size in rows + columns]
    best = {(start, start + 1): (0, start) for start in range(len(factors))}
    for count in range(2, len(factors) + 1):
        for start in range(len(factors) - count + 1):
            stop = start + count
            area = sides[start] * sides[stop]
            best[start, stop] = min(
                (best[start, cut][0] + best[cut, stop][0] + area * sides[cut], cut)
                for cut in range(start + 1, stop)
            )

    def multiplied(start: int, stop: int) -> Node:
        if stop == start + 1:
            return factors[start]
        cut = best[start, stop][1]
        return multiplied(start, cut) @ multiplied(cut, stop)

    return multiplied(0, len(factors))

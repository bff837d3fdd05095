"""Whole matrices of derivatives: one mode or the other, for every direction at once."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gorg import tree
from gorg.errors import NoDerivativeError
from gorg.frontend import eager
from gorg.frontend.grad import Traced
from gorg.graph.bodies import parameter
from gorg.graph.forward import push_forward
from gorg.graph.node import Node, known_sizes, like, splat
from gorg.graph.reverse import backpropagate, between, require_float, require_type
from gorg.graph.walk import flatten_nodes
from gorg.ops.batching import Batch
from gorg.ops.creation.arrays import iota
from gorg.ops.elementwise.casting import astype
from gorg.ops.elementwise.complexes import from_parts, imag, real
from gorg.ops.indexing.slicing import take_range
from gorg.ops.lanes import Lanes
from gorg.ops.shapes.layout import Reshape, moveaxis
from gorg.support.pickling import remakeable
from gorg.types import dtypes, sizes
from gorg.types.sizes import Size
from gorg.types.terms import TensorType
from gorg.types.variables import DTypeVar, members

_COMPLEX_ARGUMENT = (
    "an argument that is differentiated must be real, not {}, since one complex matrix cannot hold"
    " the derivatives by both parts; take the parts as two arguments, or use grad, vjp or jvp"
)


def _count(node: Node) -> Size:
    return sizes.product(known_sizes(node))


def _reshaped(x: Node, *shape: Size) -> Node:
    result: Node = x if known_sizes(x) == shape else Reshape(x.ndim, len(shape))(x, splat(shape))
    return result


def _in_every_direction(
    linear: Callable[[list[Node]], Mapping[Node, Node]],
    starts: Sequence[Node],
    ends: Sequence[Node],
) -> list[list[Node]]:
    """For each start and each end, the end's derivatives, with a first axis for each direction.

    `linear` takes a derivative for each of `starts`, and gives the derivatives that follow.
    """
    counts = [_count(node) for node in starts]
    offsets = [0, *itertools.accumulate(counts)]
    batch = Batch(sizes.total(counts))
    seeds = [parameter(node.type) for node in starts]
    found = linear(seeds)
    results = [found[node] if node in found else like(node) for node in ends]

    def basis(node: Node, offset: Size, count: Size) -> Lanes:
        position = take_range(iota(batch.count), -1, offset, count)
        is_own = iota(batch.count)[:, None] == _reshaped(position, 1, count)
        return Lanes(_reshaped(astype(is_own, node.dtype), batch.count, *known_sizes(node)))

    given = dict(zip(seeds, map(basis, starts, offsets, counts), strict=True))
    whole = [*map(batch.whole, batch.graph(between(seeds, results), given, results))]
    return [
        [x if len(starts) == 1 else take_range(x, -x.ndim, offset, count) for x in whole]
        for offset, count in zip(offsets, counts, strict=False)
    ]


def _forward(outputs: Sequence[Node], sources: Sequence[Node]) -> list[list[Node]]:
    def linear(seeds: list[Node]) -> Mapping[Node, Node]:
        return push_forward(between(sources, outputs), dict(zip(sources, seeds, strict=True)))

    columns = zip(*_in_every_direction(linear, sources, outputs), strict=True)
    return [[moveaxis(block, 0, block.ndim - 1) for block in row] for row in columns]


def _reverse(outputs: Sequence[Node], sources: Sequence[Node]) -> list[list[Node]]:
    def linear(seeds: list[Node]) -> Mapping[Node, Node]:
        return backpropagate(between(sources, outputs), zip(outputs, seeds, strict=True), sources)

    return _in_every_direction(linear, outputs, sources)


def _blocks(outputs: Sequence[Node], sources: Sequence[Node]) -> list[list[Node]]:
    """The mode with fewer directions, if it can be used. A symbolic size is taken to be large."""
    rows, columns = (sizes.total(map(_count, nodes)) for nodes in (outputs, sources))
    has_fewer_rows = isinstance(rows, int) and (not isinstance(columns, int) or rows < columns)
    better, other = (_reverse, _forward) if has_fewer_rows else (_forward, _reverse)
    try:
        return better(outputs, sources)
    except NoDerivativeError:
        pass
    return other(outputs, sources)


def _require_real(node: Node, problem: str) -> None:
    require_type(node, TensorType(DTypeVar(dtypes.FLOAT), node.type.shape), problem)


def _by_parts(outputs: Sequence[Node], sources: Sequence[Node]) -> list[list[Node]]:
    """`_blocks`, in the precision of each source, so that the mode does not show in a dtype.

    Reverse mode sees only one real part of a result at a time, so a complex one counts as two.
    """
    parts = [[real(y), imag(y)] if members(y.dtype) <= dtypes.COMPLEX else [y] for y in outputs]
    flat = [part for own in parts for part in own]
    for part in flat:
        _require_real(part, "a result that is differentiated must be a float, not {}")
    rows = iter(_blocks(flat, sources))

    def joined(x: Node, blocks: Sequence[Node]) -> Node:
        found = [astype(block, x.dtype) for block in blocks]
        return from_parts(*found) if len(found) == 2 else found[0]

    return [
        [joined(x, blocks) for x, *blocks in zip(sources, *(next(rows) for _ in own), strict=True)]
        for own in parts
    ]


@remakeable
def jacobian(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """`(a[..s] -> a[..t]) -> a[..s] -> a[..t, ..s]`: each result's derivative by each element.

    It is nested like the result, and within that like the arguments at `argnums`. It uses forward
    or reverse mode, whichever has fewer directions. `has_aux` is as for `grad`. In choosing the
    mode a symbolic size counts as large, and if only one mode exists it takes that. All directions
    are computed together, so its memory is that of one derivative times their number.

    The arguments must be real, and each block has its argument's precision. A complex result has
    complex derivatives.

    >>> gorg.jacobian(lambda x: x[0] * x)(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """

    def jacobian(*args: Any, **keywords: Any) -> Any:
        traced = Traced.of(f, args, keywords, argnums, has_aux)
        sources = traced.sources()
        for source in sources:
            _require_real(source, _COMPLEX_ARGUMENT)
        (outputs, nesting) = flatten_nodes(traced.value)
        for output in outputs:
            require_float(output, "a result that is differentiated")
        blocks = _by_parts(outputs, sources) if outputs and sources else [[] for _ in outputs]
        inner = tree.flatten(traced.arguments)[1]
        result = nesting.fill(
            inner.fill(
                _reshaped(block, *known_sizes(y), *known_sizes(x))
                for block, x in zip(row, sources, strict=True)
            )
            for row, y in zip(blocks, outputs, strict=True)
        )
        return (result, traced.aux) if has_aux else result

    return eager.transformed(f, jacobian)


@remakeable
def hessian(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """`(a[..s] -> a[]) -> a[..s] -> a[..s, ..s]`: the Jacobian of the Jacobian.

    >>> gorg.hessian(lambda x: x[0] * x[1] ** 2)(np.array([2.0, 3.0]))
    array([[0., 6.],
           [6., 4.]])
    """
    second = jacobian(jacobian(f, argnums, has_aux=has_aux), argnums, has_aux=has_aux)

    def hessian(*args: Any, **keywords: Any) -> Any:
        return second(*args, **keywords)

    return eager.transformed(f, hessian)

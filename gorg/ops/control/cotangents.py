"""Adding up gradients inside a loop, where the gradient of `x[i]` must not cost all of `x`.

    dx + scatter(zeros, i, g)     =>     dx.at[i].add(g)

The second form is done in place. So each term is looked at before it is added: one that is zeros
but for a few elements is taken apart into those elements and their positions.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from gorg.graph.node import Constant, Node, concrete_dtype, known_sizes
from gorg.ir.halves import HALF
from gorg.ops.by_indices import ByIndicesDiff
from gorg.ops.control.ordering import is_small
from gorg.ops.elementwise.casting import Cast, astype
from gorg.ops.elementwise.table import Elementwise
from gorg.ops.indexing.gathering import Put, gather
from gorg.ops.indexing.positions import grid
from gorg.ops.indexing.slicing import Unslice
from gorg.ops.shapes.layout import Flip, Rearrange, Reshape
from gorg.types import dtypes, sizes
from gorg.types.local_sizes import is_local

# A sum may share its terms, and have exponentially many when it is written out.
_MAX_LOOKED_AT = 1024


@attrs.frozen
class _Few:
    """Zeros, but for `values` at `positions`."""

    values: Node
    positions: Sequence[Node]
    is_unique: bool


class Cotangents:
    """The gradient of each node so far. Some start from a running total, which may be wider."""

    def __init__(self, totals: Mapping[Node, Node]) -> None:
        self._totals = dict(totals)
        self._terms: dict[Node, list[Node]] = defaultdict(list)

    def add(self, node: Node, term: Node) -> None:
        self._terms[node].append(term)

    def of(self, node: Node) -> Node | None:
        """All of it, in the dtype of its running total if it has one."""
        whole = self.whole(node)
        return whole if whole is not None else _sum(self._terms[node])

    def whole(self, node: Node) -> Node | None:
        """The same, but None if it is only a few elements, which are better kept apart."""
        terms = self._terms[node]
        total = self._totals.get(node)
        dense, few = (terms, []) if is_small(node) else _Splitter().split(terms)
        if total is None and not dense:
            return None
        rest = _sum(dense if few else terms, None if total is None else total.dtype)
        if rest is not None:
            total = rest if total is None else total + rest
        assert total is not None
        for part in few:
            add = Put(total.ndim, overwrites=False, is_unique=part.is_unique)
            total = add(total, astype(part.values, total.dtype), *part.positions)
        self.replace(node, total)
        return total

    def replace(self, node: Node, total: Node) -> None:
        self._totals[node] = total
        self._terms[node] = []


def _sum(terms: Sequence[Node], dtype: object = None) -> Node | None:
    """In order. A sum of many terms would stall in 16 bits."""
    if not terms:
        return None
    wanted = terms[-1].dtype if dtype is None else dtype
    if len(terms) > 1 and concrete_dtype(terms[-1]) in HALF:
        terms = [astype(term, dtypes.F32) for term in terms]
    return astype(functools.reduce(operator.add, terms), wanted)


class _Splitter:
    def __init__(self) -> None:
        self._budget = _MAX_LOOKED_AT

    def split(self, terms: Sequence[Node]) -> tuple[list[Node], list[_Few]]:
        """The same sum, as terms that are whole arrays and terms that are not."""
        dense: list[Node] = []
        few: list[_Few] = []
        for term in terms:
            self._budget = _MAX_LOOKED_AT
            self._add(term, dense, few)
        return dense, few

    def _add(self, term: Node, dense: list[Node], few: list[_Few], is_part: bool = False) -> None:
        """`term` stays whole unless some is sparse. One that `is_part` is scattered anyway."""
        own_dense: list[Node] = []
        own_few: list[_Few] = []
        pending = [term]
        while pending:
            part = pending.pop()
            self._budget -= 1
            op = part.op if self._budget > 0 else None
            if _is_sum(part) and op:
                pending += part.inputs[::-1]
            elif isinstance(op, Cast) and _is_between_halves(part):
                pending.append(part.inputs[0])
            elif isinstance(op, Put) and not op.overwrites and _is_zeros(part.inputs[0]):
                own_few += self._placed(part.inputs[1], part.inputs[2:], op.is_unique)
            elif isinstance(op, ByIndicesDiff):
                _, *indices, values = part.inputs
                is_unique = not any(index.ndim for index in indices)
                own_few += self._placed(values, op._positions(part, indices), is_unique)
            elif isinstance(op, Unslice | Rearrange | Reshape | Flip) and (
                moved := self._moved(part, is_part)
            ):
                own_few += moved
            else:
                own_dense.append(part)
        dense += [astype(x, term.dtype) for x in own_dense] if own_few else [term]
        few += own_few

    def _moved(self, term: Node, is_part: bool) -> list[_Few]:
        """For an op that puts each element of its operand in a place of its own."""
        assert term.op is not None
        dense: list[Node] = []
        few: list[_Few] = []
        is_sparse = isinstance(term.op, Unslice) and (is_part or _is_narrow(term, term.op.axis))
        if not is_small(term.inputs[0]):
            self._add(term.inputs[0], dense, few, is_part or is_sparse)
        if (dense or not few) and not is_sparse:
            return []
        # Its transpose picks those places, from an array that holds each element's position.
        picked = (term.op.sym_diff(term.inputs, term, line)[0] for line in grid(known_sizes(term)))
        positions = [x for x in picked if x is not None]
        return _composed(dense if few else term.inputs[:1], few, positions, is_unique=True)

    def _placed(self, values: Node, positions: Sequence[Node], is_unique: bool) -> list[_Few]:
        dense: list[Node] = []
        few: list[_Few] = []
        if not is_small(values):
            self._add(values, dense, few, is_part=True)
        return _composed(dense if few else [values], few, positions, is_unique)


def _composed(
    dense: Sequence[Node], few: Sequence[_Few], positions: Sequence[Node], is_unique: bool
) -> list[_Few]:
    """The terms of a part, as terms of the whole in which that part has these positions."""
    found = [_Few(term, positions, is_unique) for term in dense]
    for inner in few:
        outer = [gather(line, *inner.positions) for line in positions]
        found.append(_Few(inner.values, outer, is_unique and inner.is_unique))
    return found


def _is_narrow(term: Node, axis: int) -> bool:
    """A slice of most of an axis is better added whole, where it fuses with the other terms."""
    size = known_sizes(term)[axis]
    count = known_sizes(term.inputs[0])[axis]
    if is_local(count):
        return True
    is_nearly_all = isinstance(size - count, int) and not isinstance(size, int)
    return not is_nearly_all and not sizes.is_nonnegative(4 * count - size - 1)


def _is_sum(node: Node) -> bool:
    is_add = node.op == Elementwise("add")
    return is_add and all(x.type.shape == node.type.shape for x in node.inputs)


def _is_between_halves(cast: Node) -> bool:
    """Whether it is to or from f32."""
    found = set(map(concrete_dtype, [cast, cast.inputs[0]]))
    return any(found == {x, dtypes.F32} for x in HALF)


def _is_zeros(node: Node) -> bool:
    return (
        type(node) is Constant and isinstance(node._literal, np.ndarray) and not node._literal.any()
    )

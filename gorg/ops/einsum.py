"""Einstein summation: reading the subscripts, and choosing which operands to multiply first."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.errors import BadValueError
from gorg.graph.node import Node, known_sizes, last_sizes, refuse
from gorg.graph.reverse import require_type
from gorg.ops import reductions
from gorg.ops.base import resized
from gorg.ops.casting import promote
from gorg.ops.contraction import contract
from gorg.ops.gathering import Gather, grid
from gorg.ops.layout import rearrange
from gorg.types import dtypes, sizes
from gorg.types.sizes import Size
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import SizeVar

# A symbolic size is most often a batch or a length, so it is taken to be large.
_GUESSED_SIZE = 1000
# Every order of this many operands is tried. More than that are first paired greedily.
_MAX_SEARCHED = 8

Subscripts = list[Any]
"""Letters or numbers, and perhaps one `...`."""


@attrs.frozen(eq=False)
class _Term:
    node: Node
    labels: tuple[Hashable, ...]
    """Of its last axes. Any others are those of a `...` of unknown length."""


def _parse(text: str) -> Subscripts:
    parts = re.findall(r"\.\.\.|.", text)
    if bad := [part for part in parts if not re.fullmatch(r"\.\.\.|[a-zA-Z]", part)]:
        refuse(f"a subscript is a letter or '...', not {bad[0]!r}", BadValueError)
    return [... if part == "..." else part for part in parts]


def _listed(given: Any) -> Subscripts:
    if not isinstance(given, list | tuple | range) or not all(
        part is ... or isinstance(part, int | np.integer) for part in given
    ):
        refuse("give the subscripts first, as in 'ij,jk', or a list of ints after each operand")
    return list(given)


def _read(arguments: Sequence[Any]) -> tuple[Sequence[Any], list[Subscripts], Subscripts]:
    """The operands, their subscripts and the result's."""
    if arguments and isinstance(arguments[0], str):
        left, arrow, right = "".join(arguments[0].split()).partition("->")
        arrays, terms = arguments[1:], [*map(_parse, left.split(","))]
        result = _parse(right) if arrow else None
    else:
        terms = [*map(_listed, arguments[1::2])]
        arrays = arguments[: 2 * len(terms) : 2]
        result = _listed(arguments[-1]) if len(arguments) % 2 else None
    if len(terms) != len(arrays) or not arrays:
        refuse(f"there are subscripts for {len(terms)} operands, and {len(arrays)} are given")
    counts = Counter(label for term in terms for label in term if label is not ...)
    if result is None:
        result = [..., *sorted(label for label, count in counts.items() if count == 1)]
    if any(term.count(...) > 1 for term in (*terms, result)):
        refuse("an operand or the result can have only one '...'", BadValueError)
    for label in (label for label in result if label is not ...):
        if label not in counts:
            refuse(f"the result's subscript {label!r} is in no operand", BadValueError)
        if result.count(label) > 1:
            refuse(f"the result's subscript {label!r} is repeated", BadValueError)
    return arrays, terms, result


def _labelled(
    nodes: Sequence[Node], given: Sequence[Subscripts], result: Subscripts
) -> tuple[list[_Term], tuple[Hashable, ...]]:
    """With a label for each axis of a `...`, unless a rank is unknown and they can all lead."""
    pairs = list(zip(nodes, given, strict=True))
    for node, written in pairs:
        count = len(written) - written.count(...)
        if ... not in written or (node.type.shape.row is None and node.ndim < count):
            wanted = TensorType(node.dtype, Shape(tuple(SizeVar().size for _ in range(count))))
            require_type(node, wanted, f"{{}} does not have an axis for each of {count} subscripts")
    is_open = any(node.type.shape.row is not None for node in nodes)
    if is_open and ... in result and not any(... in written[1:] for written in (*given, result)):
        extra = [0] * len(nodes)
    else:
        extra = [node.ndim - len(written) + written.count(...) for node, written in pairs]
    if max(extra) and ... not in result:
        refuse("an operand has axes under '...', so the result needs a '...' too", BadValueError)

    def spelled_out(written: Subscripts, count: int) -> tuple[Hashable, ...]:
        hidden = [(..., axis) for axis in range(-count, 0)]
        return tuple(label for part in written for label in (hidden if part is ... else [part]))

    terms = [_Term(x, spelled_out(own, k)) for (x, own), k in zip(pairs, extra, strict=True)]
    return terms, spelled_out(result, max(extra))


def _sizes(term: _Term) -> list[tuple[Hashable, Size]]:
    return list(zip(term.labels, last_sizes(term.node, len(term.labels)), strict=True))


def _require(term: _Term, extents: Mapping[Hashable, Size]) -> None:
    """Each label in `extents` must have that size."""
    for axis, (label, size) in enumerate(_sizes(term), -len(term.labels)):
        if extents.get(label, size) != size:
            name = "an axis under '...'" if isinstance(label, tuple) else f"subscript {label!r}"
            problem = f"{name} has size {extents[label]}, but {size} in {{}}"
            require_type(term.node, resized(term.node, axis, extents[label]).type, problem)


def _arranged(term: _Term, labels: Sequence[Hashable]) -> _Term:
    order = [term.labels.index(label) for label in labels]
    return _Term(rearrange(term.node, len(term.labels), order), tuple(labels))


def _diagonal(term: _Term) -> _Term:
    """Without repeated labels."""
    if len(extents := dict(_sizes(term))) == len(term.labels):
        return term
    _require(term, extents)
    lead = known_sizes(term.node)[: -len(term.labels)]
    lines = grid([*lead, *extents.values()])
    own = dict(zip(extents, lines[len(lead) :], strict=True))
    positions = [*lines[: len(lead)], *(own[label] for label in term.labels)]
    return _Term(Gather(len(positions))(term.node, *positions), tuple(extents))


def _unstretched(term: _Term, extents: Mapping[Hashable, Size]) -> _Term:
    """Without the axes of size 1 that broadcast."""
    kept = [label for label, size in _sizes(term) if size != 1 or label not in extents]
    _require(term := _arranged(term, kept), extents)
    return term


def _summed(term: _Term, needed: Callable[[Hashable], bool]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels, -len(term.labels)) if not needed(label)]
    node = reductions.sum(term.node, axes, dtype=term.node.dtype)
    return _Term(node, tuple(filter(needed, term.labels)))


Group = frozenset[int]


class _Planner:
    """Finds the order of products that takes the fewest multiplications."""

    def __init__(self, terms: Sequence[_Term], result: Sequence[Hashable]) -> None:
        self._terms, self._result = terms, result
        self._uses = Counter([*result, *(label for term in terms for label in term.labels)])
        self._extents = {
            label: max(sizes.evaluate(size, dict.fromkeys(sizes.leaves(size), _GUESSED_SIZE)), 1)
            for term in terms
            for label, size in _sizes(term)
        }
        self.kept = functools.cache(self._kept)

    def _kept(self, group: Group) -> frozenset[Hashable]:
        """The labels of the product of these operands: those that something else needs."""
        counts = Counter(label for k in group for label in self._terms[k].labels)
        return frozenset(label for label, count in counts.items() if count < self._uses[label])

    def _work(self, *groups: Group) -> int:
        return math.prod(self._extents[x] for x in frozenset().union(*map(self.kept, groups)))

    def _growth(self, pair: tuple[Group, Group]) -> tuple[bool, int, int]:
        a, b = pair
        growth = self._work(a | b) - self._work(a) - self._work(b)
        return self.kept(a).isdisjoint(self.kept(b)), growth, self._work(a, b)

    def pairs(self) -> list[tuple[Group, Group]]:
        groups, steps = [frozenset({k}) for k in range(len(self._terms))], []
        while len(groups) > _MAX_SEARCHED:
            steps.append(pair := min(itertools.combinations(groups, 2), key=self._growth))
            groups = [*(group for group in groups if group not in pair), pair[0] | pair[1]]

        @functools.cache
        def best(parts: tuple[Group, ...]) -> tuple[int, list[tuple[Group, Group]]]:
            options = []
            for count in range(1, len(parts)):
                for right in itertools.combinations(parts[1:], count):
                    left = tuple(part for part in parts if part not in right)
                    (cost, first), (more, second) = best(left), best(right)
                    last = frozenset().union(*left), frozenset().union(*right)
                    options.append((cost + more + self._work(*last), [*first, *second, last]))
            return min(options, key=lambda option: option[0], default=(0, []))

        return steps + best(tuple(groups))[1]


def _product(terms: Sequence[_Term], result: tuple[Hashable, ...]) -> _Term:
    planner, found = _Planner(terms, result), {frozenset({k}): x for k, x in enumerate(terms)}
    for first, second in planner.pairs():
        a, b, kept = found.pop(first), found.pop(second), planner.kept(first | second)
        # Shared axes lead, and one of the right operand's own is last, as in a matrix product.
        shared = [label for label in a.labels if label in b.labels]
        order = tuple(x for x in dict.fromkeys([*shared, *a.labels, *b.labels]) if x in kept)
        order = order if found else result
        found[first | second] = _Term(contract(a.node, a.labels, b.node, b.labels, order), order)
    (whole,) = found.values()
    return _arranged(whole, result)


def einsum(*operands: Any, optimize: Any = True) -> Node:
    """`forall a: Num. a[i, j] -> a[j, k] -> a[i, k]` for "ij,jk->ik", and so on, as in NumPy.

    Operands are multiplied two at a time, in the order that takes the least work, whatever
    `optimize` says. For choosing that order, a symbolic size counts as 1000.

    >>> q, k = gorg.input("q", "f32[batch, m, 64]"), gorg.input("k", "f32[batch, n, 64]")
    >>> gorg.einsum("...id,...jd->...ij", q, k).type
    f32[batch, m, n]
    >>> gorg.evaluate(gorg.einsum("ii", [[1, 2], [3, 4]]))
    np.int64(5)
    """
    arrays, subscripts, written = _read(operands)
    terms, result = _labelled(promote(arrays, dtypes.NUM), subscripts, written)
    terms = [_diagonal(term) for term in terms]
    extents = {label: size for x in terms[::-1] for label, size in _sizes(x) if size != 1}
    terms = [_unstretched(term, extents) for term in terms]
    uses = Counter([*result, *(label for term in terms for label in term.labels)])
    return _product([_summed(term, lambda label: uses[label] > 1) for term in terms], result).node

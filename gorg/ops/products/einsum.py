"""Einstein summation: from subscripts to diagonals, sums and pairwise contractions."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.errors import BadValueError
from gorg.graph.node import Node, known_sizes, last_sizes, refuse
from gorg.ops.base import require_rank, resized
from gorg.ops.indexing.gathering import gather
from gorg.ops.indexing.positions import grid
from gorg.ops.products.contraction import Labels, contract, of_numbers
from gorg.ops.products.planning import Planner
from gorg.ops.reductions import reduce
from gorg.ops.shapes.extents import conformed
from gorg.ops.shapes.layout import rearrange
from gorg.types.sizes import Size

Subscripts = list[Any]
"""Letters or numbers, and perhaps one `...`."""


@attrs.frozen(eq=False)
class _Term:
    node: Node
    labels: tuple[Hashable, ...]
    """Of its last axes. Any others are those of a `...` of unknown length."""

    def sizes(self) -> list[tuple[Hashable, Size]]:
        return list(zip(self.labels, last_sizes(self.node, len(self.labels)), strict=True))


def _parse(text: str) -> Subscripts:
    parts = re.findall(r"\.\.\.|.", text)
    for part in parts:
        if not re.fullmatch(r"\.\.\.|[a-zA-Z]", part):
            refuse(f"a subscript is a letter or '...', not {part!r}", BadValueError)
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
        arrays = arguments[1:]
        terms = [_parse(text) for text in left.split(",")]
        result = _parse(right) if arrow else None
    else:
        terms = [_listed(given) for given in arguments[1::2]]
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
            require_rank(node, count, f"{{}} does not have an axis for each of {count} subscripts")
    is_open = any(node.type.shape.row is not None for node in nodes)
    ellipses_lead = not any(... in written[1:] for written in (*given, result))
    if is_open and ellipses_lead and ... in result:
        hidden = [0] * len(nodes)
    else:
        hidden = [node.ndim - len(written) + written.count(...) for node, written in pairs]
    if max(hidden) and ... not in result:
        refuse("an operand has axes under '...', so the result needs a '...' too", BadValueError)
    terms = [
        _Term(node, _expand_ellipsis(written, count))
        for (node, written), count in zip(pairs, hidden, strict=True)
    ]
    return terms, _expand_ellipsis(result, max(hidden))


def _expand_ellipsis(written: Subscripts, count: int) -> tuple[Hashable, ...]:
    """Its `count` axes are numbered from the end, so that those which broadcast share a label."""
    hidden = [(..., axis) for axis in range(-count, 0)]
    return tuple(label for part in written for label in (hidden if part is ... else [part]))


def _with_extents(term: _Term, extents: Mapping[Hashable, Size]) -> _Term:
    """Each label in `extents` must have that size."""
    node = term.node
    for axis, (label, size) in enumerate(term.sizes(), -len(term.labels)):
        if extents.get(label, size) != size:
            name = "an axis under '...'" if isinstance(label, tuple) else f"subscript {label!r}"
            problem = f"{name} has size {extents[label]}, but {size} in {{}}"
            node = conformed(node, resized(node, axis, extents[label]).type, problem)
    return _Term(node, term.labels)


def _arranged(term: _Term, labels: Sequence[Hashable]) -> _Term:
    order = [term.labels.index(label) for label in labels]
    return _Term(rearrange(term.node, len(term.labels), order), tuple(labels))


def _diagonal(term: _Term) -> _Term:
    """Without repeated labels."""
    extents = dict(term.sizes())
    if len(extents) == len(term.labels):
        return term
    term = _with_extents(term, extents)
    lead = known_sizes(term.node)[: -len(term.labels)]
    lines = grid([*lead, *extents.values()])
    own = dict(zip(extents, lines[len(lead) :], strict=True))
    positions = [*lines[: len(lead)], *(own[label] for label in term.labels)]
    return _Term(gather(term.node, *positions), tuple(extents))


def _unstretched(term: _Term, extents: Mapping[Hashable, Size]) -> _Term:
    """Without the axes of size 1 that broadcast."""
    kept = [label for label, size in term.sizes() if size != 1 or label not in extents]
    return _with_extents(_arranged(term, kept), extents)


def _summed(term: _Term, uses: Counter[Hashable]) -> _Term:
    """Without the labels that nothing else has."""
    axes = [axis for axis, label in enumerate(term.labels, -len(term.labels)) if uses[label] == 1]
    node = reduce.sum(term.node, axes, dtype=term.node.dtype)
    return _Term(node, tuple(label for label in term.labels if uses[label] > 1))


def _product(terms: Sequence[_Term], result: tuple[Hashable, ...]) -> _Term:
    extents = {label: size for term in terms for label, size in term.sizes()}
    planner = Planner([term.labels for term in terms], result, extents)
    pending = {frozenset({k}): term for k, term in enumerate(terms)}
    for first, second in planner.pairs():
        a = pending.pop(first)
        b = pending.pop(second)
        if pending:
            # Shared axes lead, and one of the right operand's own is last, as in a matrix product.
            shared = [label for label in a.labels if label in b.labels]
            every = dict.fromkeys([*shared, *a.labels, *b.labels])
            labels = tuple(label for label in every if label in planner.kept(first | second))
        else:
            labels = result
        product = contract(a.node, a.labels, b.node, b.labels, labels)
        pending[first | second] = _Term(product, labels)
    (whole,) = pending.values()
    return _arranged(whole, result)


def einsum(*operands: Any, optimize: Any = True) -> Node:
    """`forall a: Number. a[i, j] -> a[j, k] -> a[i, k]` for "ij,jk->ik", and so on, as in NumPy.

    Operands are multiplied two at a time, in the order that takes the least work, whatever
    `optimize` says. For choosing that order, a symbolic size counts as 1000.

    >>> q, k = gorg.input("q", "f32[batch, m, 64]"), gorg.input("k", "f32[batch, n, 64]")
    >>> gorg.einsum("...id,...jd->...ij", q, k).type
    f32[batch, m, n]
    >>> gorg.evaluate(gorg.einsum("ii", [[1, 2], [3, 4]]))
    np.int64(5)
    """
    arrays, subscripts, written = _read(operands)
    return of_numbers(lambda *nodes: _einsum(*_labelled(nodes, subscripts, written)), *arrays)


def _einsum(terms: list[_Term], result: Labels) -> Node:
    terms = [_diagonal(term) for term in terms]
    # In reverse, so that the first operand with a label sets the size that an error expects.
    extents = {label: size for x in terms[::-1] for label, size in x.sizes() if size != 1}
    terms = [_unstretched(term, extents) for term in terms]
    uses = Counter([*result, *(label for term in terms for label in term.labels)])
    return _product([_summed(term, uses) for term in terms], tuple(result)).node

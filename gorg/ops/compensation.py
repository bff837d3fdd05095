"""Undoing a stabilising rewrite in a formula that makes up for its own rounding.

With `u = 1 + x`, the errors of `log(u)` and `u - 1` cancel in `log(u) * x / (u - 1)`, since both
see the same rounded `u`. With `log1p(x)` for the first, the error of the second would be left.

So where arithmetic joins a rewritten value with one that magnifies the rounding which the rewrite
went round, it takes the value as it was written. That depends only on the operands. It therefore
holds whichever use comes first, and every backend and derivative sees the same formula.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set

from gorg.graph import scope
from gorg.graph.node import Application, Node
from gorg.graph.reverse import may_be_float
from gorg.ops.base import BuiltIn
from gorg.ops.sameness import is_same, number_of, row_name

# How far back a formula is followed, in ops and in nodes. This keeps tracing linear.
_REACH = 16
_MAX_NODES = 128

JOINING = frozenset({"add", "subtract", "multiply", "divide", "pow"})
# These keep a relative error small, and so do the ops that are not elementwise.
_GENTLE = frozenset({
    "multiply", "divide", "reciprocal", "square", "sqrt", "rsqrt", "pow", "negative", "positive",
    "abs", "where",
})  # fmt: skip


def rounded_operand(written: Node | Application) -> Node | None:
    """The `1 + x` or `exp(x)` whose rounding the rewrite of this goes round.

    The other rewrites are there to prevent overflow, which no formula makes up for.
    """
    inner = {"log": ("add", "subtract"), "subtract": ("exp",)}.get(str(written.op), ())
    return next((x for x in written.inputs if row_name(x.op) in inner), None)


def restored(operands: Sequence[Node]) -> dict[Node, Node]:
    """For each node that must be built again before the two are joined, the new one."""
    distances = [x._application.since_rewrite for x in operands if x._application]
    if len(distances) < 2 or min(distances) > _REACH:
        return {}
    formula = _formula(operands)
    # A rewrite goes round its inner node, so that is in the formula only if it has another use.
    by_height = defaultdict[int, list[Node]](list)
    for node, made in formula.items():
        by_height[made.height].append(node)
    groups = defaultdict[frozenset[Node], set[Node]](set)
    for node, made in formula.items():
        if made.since_rewrite or made.replaces is None or not scope.is_local(node):
            continue
        inner = rounded_operand(made.replaces.written)
        assert inner is not None and inner._application is not None
        copies = (x for x in by_height[inner._application.height] if is_same(x, inner))
        groups[frozenset(copies)].add(node)
    spoilt: set[Node] = set()
    for others, rewritten in groups.items():
        if others and _is_compensated(formula, operands, rewritten, others):
            spoilt |= rewritten
    return _rebuilt(formula, spoilt) if spoilt else {}


def _formula(operands: Sequence[Node]) -> dict[Node, Application]:
    """In order, the nearest nodes that could be built again, and are no part of a derivative."""
    found: dict[Node, Application] = {}
    pending = [(x, 0) for x in operands]
    for node, distance in pending:
        if len(found) == _MAX_NODES or distance > _REACH:
            break
        made = node._application
        if made and node not in found and not node._origin.forward and _is_plain(made):
            found[node] = made
            pending += [(x, distance + 1) for x in made.inputs]
    return {x: found[x] for x in sorted(found, key=operator.attrgetter("_serial"))}


def _is_plain(made: Application) -> bool:
    if made.gives_tuple or made.updates:
        return False
    return isinstance(made.op, BuiltIn) and row_name(made.op) != "identity"


def _is_compensated(
    formula: Iterable[Node], operands: Sequence[Node], rewritten: Set[Node], copies: Set[Node]
) -> bool:
    """Whether one operand comes from `rewritten`, and the other magnifies the error of `copies`."""
    stable, rounded, magnified = set(rewritten), set(copies), set[Node]()
    for node in filter(may_be_float, formula):
        if not magnified.isdisjoint(node.inputs):
            magnified.add(node)
        if node in stable or not stable.isdisjoint(node.inputs):
            stable.add(node)
        elif not rounded.isdisjoint(node.inputs):
            (magnified if _may_cancel(node, copies) else rounded).add(node)
    x, y = operands
    return (x in stable and y in magnified) or (y in stable and x in magnified)


def _may_cancel(node: Node, positive: Set[Node]) -> bool:
    name = row_name(node.op)
    if name == "add":
        return not all(x in positive or (number_of(x) or 0) > 0 for x in node.inputs)
    return name is not None and name not in _GENTLE


def _rebuilt(formula: Mapping[Node, Application], spoilt: set[Node]) -> dict[Node, Node]:
    new: dict[Node, Node] = {}
    for node, made in formula.items():
        if node in spoilt and made.replaces:
            made = made.replaces.written
        elif new.keys().isdisjoint(made.inputs):
            continue
        new[node] = made.op(*(new.get(x, x) for x in made.inputs))
        new[node]._origin = node._origin
    return new

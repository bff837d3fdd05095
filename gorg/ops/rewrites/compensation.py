"""Leaving alone a formula that makes up for its own rounding.

With `u = 1 + x`, the errors of `log(u)` and `u - 1` cancel in `log(u) * x / (u - 1)`, since both
see the same rounded `u`. With `log1p(x)` for the first, the error of the second would be left.

So where arithmetic joins a rewritten value with one that magnifies the rounding which the rewrite
avoids, the join gets a copy of that value as it was written:

    log(u) * x / (u - 1)    becomes    log(+u) * x / (u - 1)

The plus keeps any later pass from rewriting the copy. Other users of `log(u)` still get `log1p(x)`.
A node's value thus depends only on the nodes that it needs, and not on what is computed beside it,
or before it on a tape.
"""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence, Set

from gorg.graph.node import Application, Constant, Node
from gorg.graph.op import Op
from gorg.graph.reverse import may_be_float
from gorg.graph.walk import ancestors, applications
from gorg.ops.base import BuiltIn
from gorg.ops.elementwise.casting import astype
from gorg.ops.elementwise.table import call
from gorg.ops.products.contraction import Contract
from gorg.ops.products.matmul import OpenMatMul
from gorg.ops.reductions.reduce import Reduce
from gorg.ops.rewrites import table
from gorg.ops.rewrites.patterns import Matcher, row_name, uncast
from gorg.ops.rewrites.sameness import Sameness, number_of

# How far back a formula is followed, in ops and in nodes. This keeps the pass linear.
_REACH = 16
_MAX_NODES = 128
_PATTERN_DEPTH = 4

_JOINING = frozenset({"add", "subtract", "multiply", "divide", "pow"})
_PRODUCTS = Contract, OpenMatMul
# These keep a relative error small.
_GENTLE = frozenset({
    "multiply", "divide", "reciprocal", "square", "sqrt", "rsqrt", "pow", "negative", "positive",
    "abs", "where",
})  # fmt: skip
_AS_WRITTEN = Matcher(operator.attrgetter("_application"))


class Compensation:
    def __init__(self, makers: Mapping[Node, Application], sources: Container[Node]) -> None:
        """`makers` is the graph as it has been rewritten so far. None of `sources` is copied."""
        self._makers = makers
        self._sources = sources
        self._sameness = Sameness()
        self._rounded: dict[Node, Node] = {}
        """For each rewritten node, the `1 + x` or `exp(x)` whose rounding it avoids."""
        self._distances: dict[Node, int] = {}
        """From the nearest of those rewritten nodes, for the nodes that are within reach of one."""

    def note_rewrite(self, node: Node, rounded: Node) -> None:
        self._rounded[node] = rounded
        self._distances[node] = 0

    def copies_for(self, application: Application) -> dict[Node, Node]:
        """The copies that it must use, if it is such a join. It is given each one in order."""
        distances = [self._distances[x] for x in application.inputs if x in self._distances]
        if not distances:
            return {}
        if min(distances) < _REACH:
            self._distances.update(dict.fromkeys(application.outputs, min(distances) + 1))
        if not _is_join(application):
            return {}
        operands = application.inputs
        formula = self._formula(operands)
        groups = self._by_inner_node(formula)
        if not groups:
            return {}
        rim = {x for made in (application, *formula.values()) for x in made.inputs} - formula.keys()
        formula = {x: formula[x] for x in ancestors(operands, rim, formula) if x in formula}
        restored: set[Node] = set()
        for inner, rewritten in groups.items():
            if _is_compensated(formula, operands, rewritten, inner):
                restored |= rewritten
        return self._copied(formula, restored)

    def _formula(self, operands: Sequence[Node]) -> dict[Node, Application]:
        """The nearest nodes that could be copied, and are no part of a derivative."""
        found: dict[Node, Application] = {}
        pending = [(x, 0) for x in operands]
        for node, distance in pending:
            if len(found) == _MAX_NODES or distance > _REACH:
                break
            made = None if node in found else self._plain_maker(node)
            if made is not None:
                found[node] = made
                pending += [(x, distance + 1) for x in made.inputs]
        return found

    def _plain_maker(self, node: Node) -> Application | None:
        made = self._makers.get(node, node._application)
        if made is None or made.gives_tuple or made.updates or node._origin.forward:
            return None
        # A copy would repeat an effect, and an `identity` is the edge of a transform's function.
        if not isinstance(made.op, BuiltIn) or made.op._is_effect or made.op._is_alias:
            return None
        # What a body captured has a pass of its own, after which it skips its inner node.
        return made if node in self._makers or not _avoids_rounding(made) else None

    def _by_inner_node(
        self, formula: Mapping[Node, Application]
    ) -> dict[frozenset[Node], set[Node]]:
        """From each node that equals an inner node, to the rewritten nodes that skip it."""
        # A rewrite skips its inner node, so that is in the formula only if it has another user.
        candidates = [node for node, made in formula.items() if _may_be_inner(made)]
        groups = defaultdict[frozenset[Node], set[Node]](set)
        for node in filter(self._rounded.__contains__, formula):
            inner = self._rounded[node]
            equal = frozenset(x for x in candidates if self._sameness.is_same(x, inner))
            if equal:
                groups[equal].add(node)
        return groups

    def _copied(self, formula: Mapping[Node, Application], restored: Set[Node]) -> dict[Node, Node]:
        """Of the `restored` nodes as they were written, and of all that follow from them."""
        copies: dict[Node, Node] = {}
        for node, made in formula.items():
            if node in self._sources or node not in self._makers:
                continue
            if node in restored:
                assert node.op is not None
                inner = self._rounded[node]
                guarded = call("positive", copies.get(inner, inner))
                guarded._origin = node._origin
                written = (
                    astype(guarded, x.dtype) if uncast(x) is inner else x for x in node.inputs
                )
                copies[node] = node.op(*written)
            elif not copies.keys().isdisjoint(made.inputs):
                copies[node] = made.op(*(copies.get(x, x) for x in made.inputs))
            else:
                continue
            copies[node]._origin = node._origin
        return copies


def context(part: Sequence[Application]) -> list[Application]:
    """In order, the applications before this part of a graph in which its formulas may begin."""
    edge = set(applications(x for made in part for x in made.inputs)).difference(part)
    if not edge or not any(map(_follows_rewrite, part)):
        return []
    found = {made for start in edge for made in _nearest(start)}.difference(part)
    return sorted(found, key=lambda made: made.outputs[0]._serial)


def _nearest(start: Application) -> list[Application]:
    """It and those behind it, with a margin for the nodes that rewrites skip."""
    distances = {start: 0}
    found = [start]
    for made in found:
        if distances[made] == _REACH + _PATTERN_DEPTH:
            break
        for earlier in applications(made.inputs[: 2 * _MAX_NODES - len(found)]):
            if earlier not in distances:
                distances[earlier] = distances[made] + 1
                found.append(earlier)
    return found


def _follows_rewrite(application: Application) -> bool:
    """Whether it, or any that it needs, will be rewritten to avoid a rounding."""
    pending = [application]
    while pending:
        made = pending.pop()
        if made.follows_rewrite is None:
            earlier = applications(made.inputs)
            unknown = [x for x in earlier if x.follows_rewrite is None]
            if unknown:
                pending += [made, *unknown]
            else:
                is_inherited = any(x.follows_rewrite for x in earlier)
                made.follows_rewrite = is_inherited or _avoids_rounding(made)
    return bool(application.follows_rewrite)


def _avoids_rounding(written: Application) -> bool:
    found = table.lookup(written, _AS_WRITTEN)
    return found is not None and found[0].avoids_rounding


def _may_be_inner(application: Application) -> bool:
    name = row_name(application.op)
    if name in ("add", "subtract"):
        return any(isinstance(x, Constant) or number_of(x) == 1 for x in application.inputs)
    return name == "exp"


def _is_join(application: Application) -> bool:
    # A derivative is that of the formula that is computed, and does not change it.
    if application.outputs[0]._origin.forward:
        return False
    if any(uncast(x).op is None for x in application.inputs):  # A leaf has no rounding behind it.
        return False
    return row_name(application.op) in _JOINING or isinstance(application.op, _PRODUCTS)


def _is_compensated(
    formula: Mapping[Node, Application],
    operands: Sequence[Node],
    rewritten: Set[Node],
    inner: Set[Node],
) -> bool:
    """Whether one operand comes from `rewritten`, and the other magnifies the error of `inner`."""
    stable = set(rewritten)
    rounded = set(inner)
    positive = set(inner)
    magnified: set[Node] = set()
    for node in filter(may_be_float, formula):
        made = formula[node]
        if not magnified.isdisjoint(made.inputs):
            magnified.add(node)
        if node in stable or not stable.isdisjoint(made.inputs):
            stable.add(node)
        elif not rounded.isdisjoint(made.inputs):
            is_of_positives = _is_of_positives(made, positive)
            (magnified if _may_cancel(made.op, is_of_positives) else rounded).add(node)
            if is_of_positives and node in rounded and row_name(made.op) != "negative":
                positive.add(node)
    x, y = operands
    return (x in stable and y in magnified) or (y in stable and x in magnified)


def _is_of_positives(application: Application, positive: Set[Node]) -> bool:
    """Operands that have no derivative, such as shapes and conditions, do not count."""
    operands = itertools.compress(application.inputs, application.op.diff_wrt())
    return all(x in positive or (number_of(x) or 0) > 0 for x in operands)


def _may_cancel(op: Op, is_of_positives: bool) -> bool:
    name = row_name(op)
    is_sum = isinstance(op, _PRODUCTS) or (isinstance(op, Reduce) and op.kind == "sum")
    if is_sum or name == "add":
        return not is_of_positives
    # Other ops that are not elementwise only move elements, or are as gentle as a product.
    return name is not None and name not in _GENTLE

"""Undoing a stabilising rewrite in a formula that makes up for its own rounding.

With `u = 1 + x`, the errors of `log(u)` and `u - 1` cancel in `log(u) * x / (u - 1)`, since both
see the same rounded `u`. With `log1p(x)` for the first, the error of the second would be left.

So where arithmetic joins a rewritten value with one that magnifies the rounding which the rewrite
went round, it takes the value as it was written. That depends only on the operands. It therefore
holds whichever use comes first, and every backend and derivative sees the same formula.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gorg.graph import scope
from gorg.graph.node import Application, Node
from gorg.graph.reverse import may_be_float
from gorg.ops.base import BuiltIn
from gorg.ops.sameness import is_same, number_of, row_name

# How far back a formula is followed, in ops and in nodes. This keeps tracing linear.
REACH = 16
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
    if all(not x._application or x._application.since_rewrite > REACH for x in operands):
        return {}
    formula = _formula(operands)
    rewritten = {x: inner for x in formula if (inner := _gone_round(x)) is not None}
    spoilt: set[Node] = set()
    while rewritten:
        inner = next(iter(rewritten.values()))
        alike = {x for x, other in rewritten.items() if is_same(other, inner)}
        if _is_compensated(formula, operands, alike, inner):
            spoilt |= alike
        rewritten = {x: other for x, other in rewritten.items() if x not in alike}
    return _rebuilt(formula, spoilt) if spoilt else {}


def _formula(operands: Iterable[Node]) -> list[Node]:
    """In order, the nearest nodes that could be built again, and are no part of a derivative."""
    found: dict[Node, None] = {}
    for _ in range(REACH + 1):
        level = [x for x in dict.fromkeys(operands) if x not in found and _is_plain(x)]
        if len(found) + len(level) > _MAX_NODES:
            break
        found.update(dict.fromkeys(level))
        operands = [operand for x in level for operand in x.inputs]
    return sorted(found, key=lambda x: x._serial)


def _is_plain(node: Node) -> bool:
    made = node._application
    if made is None or made.gives_tuple or made.updates or node._origin.forward:
        return False
    return isinstance(made.op, BuiltIn) and row_name(made.op) != "identity"


def _gone_round(node: Node) -> Node | None:
    assert node._application is not None
    replaces = node._application.replaces
    if replaces is None or node._application.since_rewrite or not scope.is_local(node):
        return None
    return rounded_operand(replaces.written)


def _is_compensated(
    formula: Sequence[Node], operands: Sequence[Node], rewritten: set[Node], inner: Node
) -> bool:
    """Whether one operand comes from `rewritten`, and the other magnifies the error of `inner`."""
    stable, copies, rounded, magnified = set(rewritten), set[Node](), set[Node](), set[Node]()
    for node in filter(may_be_float, formula):
        if not magnified.isdisjoint(node.inputs):
            magnified.add(node)
        if node in stable or not stable.isdisjoint(node.inputs):
            stable.add(node)
        elif node.op == inner.op and is_same(node, inner):
            copies.add(node)
            rounded.add(node)
        elif not rounded.isdisjoint(node.inputs):
            (magnified if _may_cancel(node, copies) else rounded).add(node)
    x, y = operands
    return (x in stable and y in magnified) or (y in stable and x in magnified)


def _may_cancel(node: Node, positive: set[Node]) -> bool:
    name = row_name(node.op)
    if name == "add":
        return not all(x in positive or (number_of(x) or 0) > 0 for x in node.inputs)
    return name is not None and name not in _GENTLE


def _rebuilt(formula: Sequence[Node], spoilt: set[Node]) -> dict[Node, Node]:
    new: dict[Node, Node] = {}
    for node in formula:
        made = node._application
        assert made is not None
        if node in spoilt and made.replaces:
            made = made.replaces.written
        elif new.keys().isdisjoint(made.inputs):
            continue
        new[node] = made.op(*(new.get(x, x) for x in made.inputs))
        new[node]._origin = node._origin
    return new

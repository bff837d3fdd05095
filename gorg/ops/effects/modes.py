"""Values that a layer computed as for inference, only because nobody said which mode was meant.

That is right for a prediction, and a mistake in a loss. The layer cannot know which will follow, so
it marks its result, and an optimiser looks for the mark.
"""

from __future__ import annotations

from collections.abc import Collection

from gorg.errors import TypeCheckError
from gorg.graph import scope
from gorg.graph.bodies import bodies_of
from gorg.graph.node import Application, Node
from gorg.graph.reverse import between, varying_nodes
from gorg.graph.walk import ancestors, applications
from gorg.ops.elementwise.table import Elementwise

# Known by identity, which `vmap` and the derivatives of loops keep when they apply them again.
_MARK = Elementwise("identity")
_WEIGHT = Elementwise("identity")


def as_weight(node: Node) -> Node:
    """For a value that stands in for a weight, so that a gradient by it counts as training."""
    return _WEIGHT(node)


def require_mode_for_weights(loss: Node, sources: Collection[Node]) -> None:
    path = varying_nodes(between(sources, [loss]), sources)[1]
    if any(made.op is _WEIGHT for made in path):
        require_mode([loss])


def without_mode(node: Node) -> Node:
    return _MARK(node)


def require_mode(results: Collection[Node]) -> None:
    """Refuse to train on these if they vary with a marked value.

    One that is behind `stop_gradient` or `argmax`, as a teacher's labels are, is a prediction.
    """
    record = scope.innermost().record
    origin = record.missing_mode if record else None
    if origin:
        raise TypeCheckError(
            f".training is read at {origin}, outside any call of a module, where it is never true\n"
            "  compute the loss within forward, and write model(x, train=True)"
        )
    marks: dict[Node, Node] = {}
    for made in applications(ancestors(results)):
        mark = _mark_in(made)
        if mark is not None:
            marks.update(dict.fromkeys(made.outputs, mark))
    if not marks or not _vary(results, marks):
        return
    mark = next(mark for node, mark in marks.items() if _vary(results, [node]))
    raise TypeCheckError(
        f"the loss comes through a call at {mark._origin} that was given no mode, and has a layer"
        " that depends on it, such as dropout or batch norm\n"
        "  write model(x, train=True), or train=False to train it as it runs in inference;"
        " the functions take training="
    )


def _vary(results: Collection[Node], sources: Collection[Node]) -> bool:
    return not varying_nodes(between(sources, results), sources)[0].isdisjoint(results)


def _mark_in(made: Application) -> Node | None:
    if made.op is _MARK:
        return made.outputs[0]
    inner = (_mark_in(x) for body in bodies_of(made.op) for x in body.applications)
    return next((mark for mark in inner if mark is not None), None)

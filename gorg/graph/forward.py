"""Forward-mode differentiation. An op needs no rule for it: its `sym_diff` is transposed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from gorg.graph import places
from gorg.graph.node import Application, Node, like
from gorg.graph.reverse import backpropagate, may_be_float, pull_back, rewritten_path
from gorg.graph.walk import Older, applications_of
from gorg.support.origins import differentiating


@places.on_values
def push_forward(every: Iterable[Application], seeds: Mapping[Node, Node]) -> dict[Node, Node]:
    """The tangent of each node that has one, given those of the nodes in `seeds`."""
    varying, path = rewritten_path(every, seeds)
    tangents = dict(seeds)
    for application in path:
        pairs = zip(application.op.diff_wrt(), application.inputs, strict=True)
        given = [tangents.get(node) if flag else None for flag, node in pairs]
        if any(tangent is not None for tangent in given):
            with differentiating(application.outputs[0]._origin):
                found = application.op._push_forward(application, given)
                if found is NotImplemented:
                    found = transposed(application, given)
            for node, tangent in zip(application.outputs, found, strict=True):
                if tangent is not None and node in varying:
                    tangents[node] = tangent
    return tangents


def transposed(application: Application, tangents: Sequence[Node | None]) -> list[Node | None]:
    """`sym_diff` is linear in the gradient, so its own gradient, at any point, is its transpose."""
    grads = [like(node) if may_be_float(node) else None for node in application.outputs]
    pulled = pull_back(application, grads, [tangent is not None for tangent in tangents])
    pairs = zip(pulled, tangents, strict=True)
    seeds = [(node, tangent) for node, tangent in pairs if node is not None and tangent is not None]
    sources = [grad for grad in grads if grad is not None]
    every = applications_of((node for node, _ in seeds), stop=Older.than(sources))
    found = backpropagate(every, seeds, sources)
    return [None if grad is None else found.get(grad) for grad in grads]

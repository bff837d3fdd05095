"""Copying the part of a graph that depends on some nodes, with others in their places."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping, Sequence

from gorg.graph.node import Application, Constant, Node, rebound
from gorg.types.local_sizes import Local


def substituted(
    roots: Sequence[Node],
    replacements: Mapping[Node, Node],
    binders: Mapping[Local, Node],
    stop: Container[Node],
) -> list[Node]:
    """Each replacement has the type of its node, and may itself depend on replaced ones.

    Constants take these `binders` for their sizes. Nothing behind `stop` is looked at.
    """

    def sources(node: Node) -> Collection[Node]:
        if node in replacements:
            return [replacements[node]]
        if node in stop:
            return ()
        if isinstance(node, Constant):
            return [binders.get(size, binder) for size, binder in node._binders.items()]
        return node.inputs

    new: dict[Node, Node] = {}
    outputs: dict[Node, Node] = {}
    """Of each application that is needed. One of several may also have a replacement."""
    copied: list[Application] = []
    stack = list(roots)
    while stack:
        node = stack[-1]
        waiting = [] if node in new else [x for x in sources(node) if x not in new]
        if waiting:
            stack += waiting[::-1]
            continue
        stack.pop()
        if node in new:
            continue
        operands = tuple(new[x] for x in sources(node))
        made = node._application
        if node in replacements:
            (new[node],) = operands
        elif isinstance(node, Constant) and operands:
            is_same = all(a is b for a, b in zip(operands, node._binders.values(), strict=True))
            new[node] = (
                node if is_same else rebound(node, dict(zip(node._binders, operands, strict=True)))
            )
        elif made is None or node in stop or all(new[x] is x for x in made.inputs):
            new[node] = node
        else:
            if node not in outputs:
                # The types are the same, so there is nothing to solve again.
                copy = Application(made.op, operands, made.obligations, made.gives_tuple)
                copy.outputs = tuple(Node(x._type, x._origin, copy, x.name) for x in made.outputs)
                copy.repeats = made.repeats
                copied.append(copy)
                outputs.update(zip(made.outputs, copy.outputs, strict=True))
            new[node] = outputs[node]
    for copy in copied:
        copy.repeats = tuple(None if x is None else outputs.get(x, x) for x in copy.repeats)
    return [new[root] for root in roots]

"""Traversal, without recursion: graphs may be far deeper than Python's stack."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any

from gorg import tree
from gorg.graph.node import Application, Node, as_node


def ancestors(roots: Iterable[Node], stop: Container[Node] = ()) -> list[Node]:
    """The nodes that `roots` need, each after its inputs, and not those behind `stop`.

    An application's outputs are all listed, and together.
    """
    done: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        application = node._application
        if node in done:
            continue
        if application is None or node in stop:
            done[node] = None
        elif expanded:
            done.update(dict.fromkeys(application.outputs))
        else:
            stack.append((node, True))
            stack.extend((operand, False) for operand in reversed(application.inputs))
    return list(done)


def applications(nodes: Iterable[Node]) -> list[Application]:
    return list(dict.fromkeys(node._application for node in nodes if node._application))


def flatten_nodes(nest: Any) -> tuple[list[Node], tree.Structure]:
    found, structure = tree.flatten(nest)
    return [as_node(leaf) for leaf in found], structure

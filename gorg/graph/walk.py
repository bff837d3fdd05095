"""Traversal, without recursion: graphs may be far deeper than Python's stack."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Mapping
from typing import Any

from gorg import tree
from gorg.graph.node import Application, Constant, Node, as_node
from gorg.graph.scope import serials
from gorg.support.origins import Origin


class Older:
    """The nodes that were made before some moment. None of them depends on a later one."""

    def __init__(self, serial: int) -> None:
        self._serial = serial

    @staticmethod
    def than_now() -> Older:
        return Older(next(serials))

    @staticmethod
    def than(nodes: Iterable[Node]) -> Older:
        return Older(min((node._serial for node in nodes), default=0))

    def __contains__(self, node: Any) -> bool:
        return bool(node._serial < self._serial)


class Either:
    """The nodes that are in one container or the other."""

    def __init__(self, first: Container[Node], second: Container[Node]) -> None:
        self._first = first
        self._second = second

    def __contains__(self, node: object) -> bool:
        return node in self._first or node in self._second


def ancestors(
    roots: Iterable[Node],
    stop: Container[Node] = (),
    makers: Mapping[Node, Application] | None = None,
) -> list[Node]:
    """The nodes that `roots` need, each after its inputs, and not those behind `stop`.

    An application's outputs are all listed, and together. A node in `makers` is taken to come from
    the application there.
    """
    done: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        application = makers.get(node, node._application) if makers else node._application
        if node in done:
            continue
        if application is None and not expanded and node not in stop and needs(node):
            stack.append((node, True))
            stack.extend((binder, False) for binder in needs(node))
        elif application is None or node in stop:
            done[node] = None
        elif expanded:
            done.update(dict.fromkeys(application.outputs))
        else:
            stack.append((node, True))
            stack.extend((operand, False) for operand in reversed(application.inputs))
    return list(done)


def needs(node: Node) -> Collection[Node]:
    """What must be computed before it: its inputs, or for a constant the binders of its sizes."""
    return node._binders.values() if isinstance(node, Constant) else node.inputs


def attribute_to(origin: Origin, roots: Iterable[Node], older: Older) -> None:
    """Make the new nodes that `roots` need part of that call, for errors, `watch` and pictures."""
    for node in ancestors(roots, stop=older):
        if node not in older:
            node._origin = origin


def applications(nodes: Iterable[Node]) -> list[Application]:
    return list(dict.fromkeys(node._application for node in nodes if node._application))


def applications_of(roots: Iterable[Node], stop: Container[Node] = ()) -> list[Application]:
    """In order, those that give `roots` from the leaves and the nodes in `stop`."""
    return applications(node for node in ancestors(roots, stop) if node not in stop)


def flatten_nodes(nest: Any) -> tuple[list[Node], tree.Structure]:
    found, structure = tree.flatten(nest)
    return [as_node(leaf) for leaf in found], structure

"""Traversal, without recursion: graphs may be far deeper than Python's stack."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable
from typing import Any

from gorg import tree
from gorg.graph.node import Application, Node, as_node, serials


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


def maker(node: Node, needed: Collection[Node]) -> Application | None:
    """Its application, or the one that was written if that has one of `needed` on its way."""
    made = node._application
    if needed and made and made.replaces and any(x in needed for x in made.replaces.skipped):
        return made.replaces.written
    return made


def ancestors(
    roots: Iterable[Node], stop: Container[Node] = (), through: Collection[Node] = ()
) -> list[Node]:
    """The nodes that `roots` need, each after its inputs, and not those behind `stop`.

    An application's outputs are all listed, and together. For `through`, see `maker`.
    """
    done: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        application = maker(node, through) if through else node._application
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


def with_bodies(nodes: Iterable[Node]) -> list[Node]:
    """These nodes, and those in the bodies of their ops, at any depth."""
    found = dict.fromkeys(nodes)
    pending = applications(found)
    for application in pending:
        for body in application.op._bodies:
            found.update(dict.fromkeys(body.nodes))
            pending += body.applications
    return list(found)


def flatten_nodes(nest: Any) -> tuple[list[Node], tree.Structure]:
    found, structure = tree.flatten(nest)
    return [as_node(leaf) for leaf in found], structure

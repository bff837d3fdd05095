"""Closed subgraphs: the step of a loop, and the arms of a branch.

A body is monomorphic: its nodes share their type variables with the graph around it, so a carry
that starts as `0.0` can still become f32. Any node can be a parameter. One that the body's
function captured stands for whichever operand the op is given in its place, so closing a body, or
deriving one from another, copies no node.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from gorg.graph import scope
from gorg.graph.node import Application, Constant, Node, Parameter, UniqueId, refuse, splat
from gorg.graph.op import Dual, Op
from gorg.graph.walk import Older, ancestors, applications
from gorg.ir.builder import Builder
from gorg.ir.stages import Tensor
from gorg.support.origins import Origin
from gorg.types import sizes
from gorg.types.sizes import Poly
from gorg.types.terms import NestType, Shape, TensorType


class Body:
    def __init__(
        self,
        parameters: Iterable[Node],
        results: Iterable[Node],
        effects: Iterable[Node] = (),
        *,
        is_repeat: bool = False,
    ) -> None:
        """A body that `is_repeat` computes again what another has, so it has no effects."""
        self.parameters = tuple(parameters)
        self.results = tuple(results)
        self.effects = tuple(effects)
        self.is_repeat = is_repeat

    def __repr__(self) -> str:
        parts = (NestType(tuple(x.type for x in part)) for part in (self.parameters, self.results))
        return f"<body: {' -> '.join(map(str, parts))}>"

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """Each after its inputs, and the parameters first."""
        own = dict.fromkeys(self.parameters)
        return list(own | dict.fromkeys(ancestors([*self.effects, *self.results], stop=own)))

    @functools.cached_property
    def applications(self) -> list[Application]:
        return applications(self.nodes[len(self.parameters) :])


Run: TypeAlias = Callable[[Body, Sequence[np.ndarray], int | None], list[np.ndarray]]
"""Also takes the position, if the body is that of a loop."""
Lower: TypeAlias = Callable[[Body, Sequence[Tensor]], list[Tensor]]


class Nested(Op):
    """An op that holds bodies. Its result is always a tuple, and its scheme quantifies nothing.

    It defines `_varying`, `_pull_back` and `_push_forward`, which do only what is asked.
    """

    __slots__ = ()

    @property
    def bodies(self) -> tuple[Body, ...]:
        raise NotImplementedError

    def run(self, call: Run, results: Sequence[TensorType], *inputs: np.ndarray) -> Sequence[Any]:
        """`do`, given the types of its results and a way to compute a body."""
        raise NotImplementedError

    def trimmed(self, results: list[TensorType], read: Sequence[bool]) -> list[TensorType]:
        """The types that `run` is to give, if only some of its results are read."""
        return results

    def do_diff(self, inputs: Sequence[Dual], output: Any, *, watch: bool = False) -> None:
        raise NotImplementedError

    def lower(self, builder: Builder, call: Lower, *inputs: Tensor) -> Sequence[Tensor]:
        raise NotImplementedError


def bodies_of(op: Op | None) -> tuple[Body, ...]:
    return op.bodies if isinstance(op, Nested) else ()


def with_bodies(nodes: Iterable[Node]) -> list[Node]:
    """These nodes, and those in the bodies of their ops, at any depth."""
    found = dict.fromkeys(nodes)
    pending = applications(found)
    for application in pending:
        for body in bodies_of(application.op):
            found.update(dict.fromkeys(body.nodes))
            pending += body.applications
    return list(found)


def parameter(tensor: TensorType, name: str | None = None) -> Node:
    return Parameter(tensor, Origin.here(), name=name)


def without_first_axis(node: Node) -> TensorType:
    return TensorType(node.dtype, Shape(node.type.shape.sizes[1:]))


def with_first_axis(size: sizes.Size, node: Node) -> TensorType:
    return TensorType(node.dtype, Shape((size, *node.type.shape.sizes)))


@attrs.define
class Trace:
    """Runs functions on parameters that were made after it began, and finds what they captured."""

    outside: Older = attrs.Factory(Older.than_now)

    def call(
        self, function: Callable[[], Any], position: Node | None = None
    ) -> tuple[Any, list[Node]]:
        """Its result, and its effects."""
        effects: list[Node] = []
        with scope.tracing(position, effects):
            return function(), effects

    def inner(self, roots: Iterable[Node], what: str) -> list[Node]:
        """What `roots` need, as far back as the nodes that were there before."""
        nodes = ancestors(roots, stop=self.outside)
        for application in applications(x for x in nodes if x not in self.outside):
            for variable in application.updates or ():
                refuse(
                    f"{variable} cannot be updated inside {what}, as it is at"
                    f" {application.outputs[0]._origin}; pass its value out, and update it there"
                )
        return nodes

    def captured(self, nodes: Sequence[Node], own: Sequence[Node]) -> list[Node]:
        """The further parameters that close a body, so that its operands decide all about it."""
        known = set(own)
        found = [
            node
            for node in nodes
            if node not in known
            if node in self.outside
            or isinstance(node, UniqueId)
            or not (node._application or isinstance(node, Constant))
        ]
        shown = set(NestType(tuple(x.type for x in (*own, *found))).standing_alone())
        needed = (
            leaf
            for node in nodes
            if isinstance(node, Constant)
            for size in (*node.type.shape.sizes, node._literal)
            if isinstance(size, Poly)
            for leaf in size.leaves
        )
        return found + [splat((leaf.size,)) for leaf in dict.fromkeys(needed) if leaf not in shown]

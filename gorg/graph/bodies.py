"""Closed subgraphs: the step of a loop, and the arms of a branch.

A body is monomorphic: its nodes share their type variables with the graph around it, so a carry
that starts as `0.0` can still become f32. Any node can be a parameter. One that the body's
function captured stands for whichever operand the op is given in its place, so closing a body, or
deriving one from another, copies no node.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any, Self, TypeAlias

import attrs
import numpy as np

from gorg.graph import scope
from gorg.graph.node import Application, Constant, Node, Parameter, UniqueId, refuse, splat
from gorg.graph.op import Dual, Op, showing
from gorg.graph.walk import Older, ancestors, applications
from gorg.ir.builder import Builder
from gorg.ir.stages import Tensor
from gorg.support.origins import Origin
from gorg.types import sizes
from gorg.types.local_sizes import Local, locals_in
from gorg.types.sizes import Poly
from gorg.types.solver import perhaps_unreached
from gorg.types.terms import NestType, Shape, TensorType


class Body:
    def __init__(
        self,
        parameters: Iterable[Node],
        results: Iterable[Node],
        effects: Iterable[Node] = (),
        *,
        is_repeat: bool = False,
        index: Local | None = None,
    ) -> None:
        """A body that `is_repeat` computes again what another has, so it prints nothing.

        In a loop, `index` is the size that stands for the position.
        """
        self.index = index
        self.parameters = tuple(parameters)
        self.results = tuple(results)
        self.effects = tuple(effects)
        self.is_repeat = is_repeat

    def __repr__(self) -> str:
        parts = (NestType(tuple(x.type for x in part)) for part in (self.parameters, self.results))
        return f"<body: {' -> '.join(map(str, parts))}>"

    @functools.cached_property
    def parameter_set(self) -> frozenset[Node]:
        return frozenset(self.parameters)

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """Each after its inputs, and the parameters first."""
        own = dict.fromkeys(self.parameters)
        return list(own | dict.fromkeys(ancestors([*self.effects, *self.results], stop=own)))

    @functools.cached_property
    def applications(self) -> list[Application]:
        return applications(self.nodes[len(self.parameters) :])

    def derived(self, parameters: Iterable[Node], results: Iterable[Node]) -> Body:
        """A body that does what this does, and more."""
        return Body(parameters, results, self.effects, is_repeat=True, index=self.index)

    @contextlib.contextmanager
    def reopened(self) -> Iterator[None]:
        """For building further nodes among its own."""
        binders: dict[Local, Node | None] = {}
        for application in self.applications:
            for size in application.op._binds:
                binders.setdefault(size, showing(application, size))
        with scope.binding(binders | given_sizes(self.parameters)), perhaps_unreached():
            yield


def given_sizes(nodes: Iterable[Node]) -> dict[Local, None]:
    """For `scope.binding`: the local sizes that come with these nodes."""
    return dict.fromkeys(locals_in(size for node in nodes for size in node.type.shape.sizes))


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

    def with_bodies(self, bodies: Sequence[Body]) -> Self:
        """The same op with others in place of its `bodies`."""
        raise NotImplementedError

    @property
    def always_runs(self) -> bool:
        """Whether each of its bodies is sure to, so that their conditions are its own."""
        return False

    def run(self, call: Run, results: Sequence[TensorType], *inputs: np.ndarray) -> Sequence[Any]:
        """`do`, given a way to compute a body, and its results' types but for what it binds."""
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


def with_bodies(nodes: Iterable[Node], *, only_certain: bool = False) -> list[Node]:
    """These nodes, and those in their ops' bodies at any depth, or in those that always run."""
    found = dict.fromkeys(nodes)
    pending = applications(found)
    for application in pending:
        op = application.op
        if not isinstance(op, Nested) or (only_certain and not op.always_runs):
            continue
        for body in op.bodies:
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

    outside: Container[Node] = attrs.Factory(Older.than_now)

    start: float = attrs.Factory(scope.serials.__next__)

    def call(
        self, function: Callable[[], Any], position: Node | None = None
    ) -> tuple[Any, list[Node]]:
        """Its result, and its effects. It can change nothing from before."""
        effects: list[Node] = []
        with scope.tracing(position, effects, fence=self.start):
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

    def captured(
        self, nodes: Sequence[Node], own: Sequence[Node], index: Local | None = None
    ) -> list[Node]:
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
        return found + sizes_to_pass(nodes, [*own, *found], index)


def sizes_to_pass(
    nodes: Sequence[Node], parameters: Sequence[Node], index: Local | None = None
) -> list[Node]:
    """A splat for each size from outside that a body's constants have, and no parameter shows."""
    shown: set[object] = {index, *NestType(tuple(x.type for x in parameters)).standing_alone()}
    own = set(parameters)
    shown.update(
        size for made in applications(x for x in nodes if x not in own) for size in made.op._binds
    )
    needed = (
        leaf
        for node in nodes
        if isinstance(node, Constant)
        for size in (*node.type.shape.sizes, node._literal)
        if isinstance(size, Poly)
        for leaf in size.leaves
    )
    return [splat((leaf.size,)) for leaf in dict.fromkeys(needed) if leaf not in shown]

"""Closing a graph: all that a call computes, with ground types that its inputs determine."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import attrs

from gorg.graph.node import Application, Input, Node, Parameter, Variable, refuse
from gorg.graph.op import Op
from gorg.graph.signature import Condition, Signature
from gorg.graph.specialize import Typing, specialize, symbols_of
from gorg.graph.updates import are_same, refuse_two, require_not_overwritten
from gorg.graph.walk import ancestors, applications
from gorg.tree import Structure
from gorg.types.terms import TensorType


@attrs.frozen
class Frozen:
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    updates: dict[Variable, Node]
    nodes: list[Node]
    """Each after its inputs."""
    typing: Typing
    effects: tuple[Node, ...] = ()

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(node for node in self.typing.types if isinstance(node, Variable))

    @property
    def output_types(self) -> list[TensorType]:
        return [self.typing.types[node] for node in self.outputs]

    def signature(self, more: Sequence[Condition] = ()) -> Signature:
        types = [self.typing.types[node] for node in self.inputs]
        return Signature(
            [str(x.name) for x in self.inputs], types, [*self.typing.conditions, *more]
        )


@attrs.frozen
class Closed:
    """All that an executable is compiled from, whatever its backend."""

    frozen: Frozen
    structure: Structure
    conditions: Sequence[Condition]
    watch: bool


def reachable(
    outputs: Sequence[Node], updates: Mapping[Variable, Node]
) -> tuple[list[Node], dict[Variable, Node]]:
    """The nodes that a call computes, and its updates with those that the nodes carry."""
    nodes: dict[Node, None] = {}
    merged, roots = dict(updates), [*outputs, *updates, *updates.values()]
    steps: list[Application] = []
    while roots:
        found = [node for node in ancestors(roots, stop=nodes) if node not in nodes]
        nodes.update(dict.fromkeys(found))
        roots = []
        for application in applications(found):
            carried = application.updates or {}
            roots += itertools.chain(*carried.items())
            if application.step:
                steps.append(application)
            else:
                _merge(merged, carried)
        if steps and not roots:
            _merge(merged, chained := _chained(steps))
            roots, steps = list(chained.values()), []
    return list(nodes), merged


def _merge(merged: dict[Variable, Node], more: Mapping[Variable, Node]) -> None:
    for variable, value in more.items():
        other = merged.setdefault(variable, value)
        if not are_same(variable, other, value):
            refuse_two(variable, other, value)


def _chained(steps: Sequence[Application]) -> dict[Variable, Node]:
    """The variables after all of these steps: see `with_step`."""
    state: dict[Variable, Node] = {}
    for application in sorted(steps, key=lambda step: step.outputs[0]._serial):
        assert application.updates is not None and application.step is not None
        if state.keys().isdisjoint(application.updates):
            state |= application.updates
        else:
            state |= application.step({x: state.get(x, x) for x in application.updates})
    return state


def _has_effect(op: Op) -> bool:
    return op._is_effect or any(body.effects for body in op._bodies)


def freeze(
    inputs: Sequence[Node],
    outputs: Sequence[Node],
    updates: Mapping[Variable, Node],
    effects: Sequence[Node] = (),
) -> Frozen:
    for node in inputs:
        if not isinstance(node, Input):
            refuse(f"inputs are the nodes that gorg.input gave, and {node!r} is not one")
    if len(set(inputs)) < len(inputs):
        refuse("an input is listed twice")
    nodes, merged = reachable([*inputs, *effects, *outputs], updates)
    require_not_overwritten(merged)
    for node in nodes[len(inputs) :]:
        if isinstance(node, Input):
            refuse(f"{node}, from {node._origin}, is needed and is not among the inputs")
        if isinstance(node, Parameter):
            node.escaped()
    if acting := [made.outputs[0] for made in applications(nodes) if _has_effect(made.op)]:
        # In the order that they were written, whatever the order of the outputs that need them.
        nodes = ancestors([*inputs, *sorted([*effects, *acting], key=lambda x: x._serial), *nodes])
    frozen = Frozen(tuple(inputs), tuple(outputs), merged, nodes, specialize(nodes), tuple(effects))
    signature = frozen.signature()
    for node in frozen.typing.types:
        for symbol in symbols_of(frozen.typing, node):
            if not signature.determines(symbol):
                tensor = frozen.typing.types[node]
                refuse(f"the inputs do not determine the size {symbol} in {tensor}, {node._origin}")
    return frozen

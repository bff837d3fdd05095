"""Closing a graph: all that a call computes, with ground types that its inputs determine."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType

import attrs

from gorg.compiler.simplify import simplify
from gorg.graph.bodies import bodies_of
from gorg.graph.node import Application, Input, Node, Parameter, Proposal, Variable, refuse
from gorg.graph.op import Op
from gorg.graph.signature import Condition, Signature
from gorg.graph.specialize import Typing, leaves_of, specialize, symbols_of
from gorg.graph.walk import ancestors, applications
from gorg.ops.effects.updates import (
    are_same,
    refuse_two,
    require_committed,
    require_not_overwritten,
)
from gorg.tree import Structure
from gorg.types.local_sizes import Local
from gorg.types.sizes import Atom
from gorg.types.terms import TensorType


@attrs.frozen
class Frozen:
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    updates: dict[Variable, Node]
    nodes: list[Node]
    """Each after its inputs."""
    typing: Typing
    effects: tuple[Node, ...]
    written_outputs: tuple[Node, ...]
    """The nodes that the user asked for. `outputs` has copies of those that a rewrite changed."""
    overwrites: dict[Node, Node] = attrs.Factory(dict)
    """For each input whose array a call changes, the value that it leaves there."""

    @property
    def roots(self) -> list[Node]:
        """The values that outlive a call."""
        return [*self.outputs, *self.overwrites.values(), *self.updates.values()]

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
    merged = dict(updates)
    roots = [*outputs, *updates, *updates.values()]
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
            chained = _chained(steps)
            _merge(merged, chained)
            roots = list(chained.values())
            steps = []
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
    return op._is_effect or any(body.effects for body in bodies_of(op))


def freeze(
    inputs: Sequence[Node],
    outputs: Sequence[Node],
    updates: Mapping[Variable, Node],
    effects: Sequence[Node] = (),
    *,
    proposals: Iterable[Proposal] = (),
    is_simplified: bool = False,
    overwrites: Mapping[Node, Node] = MappingProxyType({}),
) -> Frozen:
    """Each of `proposals` must be committed. A graph that `is_simplified` is not rewritten again,
    so that a saved one gives the results that it gave. `overwrites` has the final value of each
    input whose array a call is to change."""
    _require_inputs(inputs)
    roots = [*inputs, *effects, *outputs, *overwrites.values()]
    nodes, merged = reachable(roots, updates)
    require_not_overwritten(merged)
    _require_closed(nodes[len(inputs) :])

    written = applications(nodes)
    for some in (updates, *(made.updates for made in written if made.updates), merged):
        roots += [*some, *some.values()]
    copies = {} if is_simplified else simplify(roots, written)

    def simple(some: Iterable[Node]) -> tuple[Node, ...]:
        return tuple(copies.get(node, node) for node in some)

    if copies:
        nodes = ancestors(simple(roots))
    nodes = _with_effects_in_order(inputs, simple(effects), nodes)
    frozen = Frozen(
        inputs=tuple(inputs),
        outputs=simple(outputs),
        updates=dict(zip(merged, simple(merged.values()), strict=True)),
        nodes=nodes,
        typing=specialize(nodes),
        effects=simple(effects),
        written_outputs=tuple(outputs),
        overwrites={x: copies.get(new, new) for x, new in overwrites.items()},
    )
    _require_same_types(frozen)
    _require_determined(frozen)
    _require_bound(frozen.typing, nodes, set())
    require_committed(proposals, merged)
    return frozen


def _require_inputs(inputs: Sequence[Node]) -> None:
    for node in inputs:
        if not isinstance(node, Input):
            refuse(f"inputs are the nodes that gorg.input gave, and {node!r} is not one")
    if len(set(inputs)) < len(inputs):
        refuse("an input is listed twice")


def _require_same_types(frozen: Frozen) -> None:
    for node, new in frozen.overwrites.items():
        if node not in set(frozen.inputs):
            refuse(f"only an input can be overwritten, and {node!r} is not among them")
        old, final = frozen.typing.types[node], frozen.typing.types[new]
        if (old.dtype, old.shape.sizes) != (final.dtype, final.shape.sizes):
            refuse(f"{node.name} is {old}, and cannot be overwritten with {final}")


def _require_closed(others: Iterable[Node]) -> None:
    """Of the nodes that are not among the inputs."""
    for node in others:
        if isinstance(node, Input):
            refuse(f"{node}, from {node._origin}, is needed and is not among the inputs")
        if isinstance(node, Parameter):
            node.escaped()


def _with_effects_in_order(
    inputs: Sequence[Node], effects: Sequence[Node], nodes: list[Node]
) -> list[Node]:
    """The order that they were written in, whatever the order of the outputs that need them."""
    acting = [made.outputs[0] for made in applications(nodes) if _has_effect(made.op)]
    if not acting:
        return nodes
    in_order = sorted([*effects, *acting], key=lambda node: node._serial)
    return ancestors([*inputs, *in_order, *nodes])


def _require_determined(frozen: Frozen) -> None:
    signature = frozen.signature()
    for node, tensor in frozen.typing.types.items():
        for symbol in symbols_of(frozen.typing, node):
            if not signature.determines(symbol):
                refuse(f"the inputs do not determine the size {symbol} in {tensor}, {node._origin}")


def _require_bound(typing: Typing, nodes: Sequence[Node], known: set[Atom]) -> None:
    """Each local size is used only after it has been bound, and only in the body that binds it."""
    for node in nodes:
        made = node._application
        used = [x for check in typing.checks.get(node, ()) for x in check.comparison.occurrences()]
        _require_known(node, used, known)
        if made is not None and node is made.outputs[0]:
            for body in bodies_of(made.op):
                if body.index in known:
                    refuse(f"the index of the loop at {node._origin} is that of one around it")
                inner = known | {body.index} if body.index else set(known)
                for parameter in body.parameters:
                    _require_known(parameter, leaves_of(typing, parameter), known)
                _require_bound(typing, body.nodes[len(body.parameters) :], inner)
            known.update(made.op._binds)
        _require_known(node, leaves_of(typing, node), known)


def _require_known(node: Node, used: Iterable[object], known: set[Atom]) -> None:
    for size in used:
        if isinstance(size, Local) and size not in known:
            what = f"the index {size} of a loop" if size.is_index else "a size from data"
            advice = "; give the input a type" if isinstance(node, Input) else ""
            refuse(f"{node}, from {node._origin}, needs {what} where that has no value{advice}")

"""One trace of a jitted function, with all that a call of it does besides running its graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import attrs
import numpy as np

from gorg import tree
from gorg.compiler.executable import Executable
from gorg.compiler.freeze import Frozen, freeze
from gorg.errors import GorgError
from gorg.frontend.arguments import Call, sized
from gorg.frontend.python import tracing
from gorg.frontend.python.control import runs
from gorg.frontend.python.plans import Argument
from gorg.frontend.python.session import Session, StandIn, holds_symbols
from gorg.frontend.python.world import arrays, classes, overlaps
from gorg.frontend.python.world.guards import Direct, Found, Guard, Guards, is_atom
from gorg.frontend.python.world.locations import Tail
from gorg.frontend.python.world.outside import name_of
from gorg.frontend.python.world.packing import Build, Given, Packer
from gorg.frontend.python.world.replay import Replay, final_values, own_variables
from gorg.graph import scope, values
from gorg.graph.bodies import with_bodies
from gorg.graph.node import Input, Node, Variable, as_node, refuse
from gorg.graph.symbolic import SymbolicSize
from gorg.graph.walk import flatten_nodes
from gorg.ops import numbers
from gorg.support import frames
from gorg.support.origins import Origin
from gorg.tree import containers
from gorg.types.terms import TensorType

Finish = Callable[[Sequence[Any], Sequence[Any]], Any]
"""From the outputs and the guard's objects to the result. It also makes the assignments."""


@attrs.frozen
class Trace:
    frozen: Frozen
    structure: tree.Structure
    guard: Guard
    direct: Callable[[], Direct]
    """The guard and the call in one, for the arguments of a shortcut."""
    culprit: Callable[[Any, Sequence[Any]], Origin | None]
    """For a call that the guard turns away."""
    finish: Finish | None
    has_hidden: bool
    """Whether its graph has inputs beyond the arguments' leaves."""
    is_only_snapshot: bool
    """Whether it would not do for a call: its guard is slow, or its results should share memory."""
    histories: Sequence[Any]
    """The paths of the lists among the arguments that it appends to."""

    def holds(self, call: Call) -> Found | None:
        return self.guard(call.roots, call.leaves)


@attrs.frozen(eq=False)
class Variant:
    trace: Trace
    executable: Executable
    is_snapshot: bool

    @property
    def is_whole(self) -> bool:
        """Whether its executable does all that a call does, given the leaves."""
        return not self.trace.has_hidden and self.trace.finish is None

    @functools.cached_property
    def _origins(self) -> dict[str, Origin]:
        roots = (node._origin.root for node in with_bodies(self.trace.frozen.nodes))
        return {f"{origin.name} at {origin}": origin for origin in roots}

    def raise_from_its_line(self, error: GorgError) -> None:
        """For a check that has failed in a run, which knows its place only as text."""
        origin = self._origins.get(str(error).partition(": ")[0])
        if origin is not None and origin.span[0] is not None:
            code = frames.on_line("raise error", origin.code, origin.span[0])
            exec(code, {"error": error.with_traceback(None)})


def trace(
    session: Session,
    call: Call,
    types: Sequence[TensorType],
    build: Callable[..., Any],
    watch: bool,
) -> Trace:
    """`build` takes the call, and what stands for each of its leaves."""
    names = [*call.names(), *(f"size {k}" for k in call.sizes)]
    names += (name_of(path) for path, _ in call.resized)
    pairs = zip(types, names, strict=True)
    inputs = [Input(tensor, Origin.here(), name=name) for tensor, name in pairs]
    record = session.record = scope.Record(
        is_reused=True, start=inputs[0]._serial if inputs else session.start
    )
    session.roots = call.roots
    effects: list[Node] = []
    flags: dict[Variable, bool | None] = {}
    with scope.tracing(effects=effects, record=record, frozen=flags, watch=watch):
        given, hidden = _passed(session, call, inputs)
        result = tracing.to_the_end(lambda: build(call, given))
        packer = Packer(session, has_objects=True)
        is_plain = _is_plain(session, result)
        has_views = is_plain and packer.sharing.is_needed(tree.leaves(result))
        is_plain &= session.plan.is_fixed or not has_views
        built = None if is_plain else packer.pack(result, is_result=True)
        replay = Replay(session, packer)
        histories = _histories(session)
        finish = None
        if is_plain and not replay:
            outputs, structure = flatten_nodes(tree.map(_fixed, result))
        else:
            finish = functools.partial(
                _finish, built or packer.pack(result, is_result=True), replay
            )
            outputs, structure = tree.flatten(tuple(packer.nodes))
        overwrites = {
            root.node: value
            for root, value in final_values(session).items()
            if root.node is not None
        }
        if overwrites:  # So that a call notices if one of those is changed under another name.
            for root in session.arrays.compared:
                tracing.held(root.get())
    record.raise_refusals()
    session.undo(0, 0)
    session.arrays.release()
    guards = _completed_guards(session, flags)
    hidden += session.outside.hidden
    guard = guards.function(hidden, packer.slots)
    direct = guards.direct(len(call.leaves), hidden, None if finish is None else packer.slots)
    every = [*inputs, *session.outside.hidden.values()]
    frozen = freeze(every, outputs, {}, effects, proposals=record.proposals, overwrites=overwrites)
    dropped = own_variables(session)
    for variable in dropped.intersection(frozen.variables):
        if type(variable) is not Variable and len(np.unique(variable.value)) > 1:
            refuse(f"{variable} would be drawn only once; make its layer outside")
    if dropped:
        frozen = attrs.evolve(
            frozen, updates={x: y for x, y in frozen.updates.items() if x not in dropped}
        )
    has_hidden = len(every) > len(call.leaves)
    is_only_snapshot = session.plan.is_fixed and (has_views or bool(session.arrays.compared))
    return Trace(
        frozen,
        structure,
        guard,
        direct,
        guards.culprit,
        finish,
        has_hidden,
        is_only_snapshot,
        histories,
    )


def _passed(session: Session, call: Call, inputs: Sequence[Input]) -> tuple[list[Any], list[str]]:
    """What the function gets for each leaf, and the guard's expression for each further input."""
    guards = session.outside.guards
    given: list[Any] = []
    sizes = dict(zip(call.sizes, inputs[len(call.leaves) :], strict=False))
    for position, leaf in enumerate(call.leaves):
        node = inputs[position]
        slot = guards.given(f"leaves[{position}]", leaf)
        if position in call.exact:
            guards.check("same({}, {})", slot, leaf)
            given.append(leaf)
        elif position in sizes:
            given.append(sizes[position].shape[0])
        elif call.is_number(leaf):
            session.causes[node] = Argument(position, type(leaf))
            given.append(numbers.number(node))
        else:
            given.append(session.arrays.argument(node, slot))
    hidden = [f"{guards.name(sized)}(leaves[{position}])" for position in call.sizes]
    paths = [path for path, _ in call.resized]
    hidden += (f"{guards.name(session.plan.resized[path])}(roots, leaves)" for path in paths)
    if not call.declared and not session.plan.is_fixed:
        session.arrays.resized = dict(zip(paths, inputs[len(inputs) - len(paths) :], strict=True))
    return given, hidden


def _completed_guards(session: Session, flags: dict[Variable, bool | None]) -> Guards:
    guards = session.outside.guards
    classes.guard_modules(session.outside)
    classes.guard_classes(session.outside)
    for variable, flag in flags.items():
        if flag is not None:
            guards.check("{}._is_frozen is {}", variable, flag)
    for _, members in session.arrays.spans.values():
        test = f"{{}}({', '.join(['{}'] * len(members))}) == {{}}"
        guards.check(test, overlaps.layout, *members, overlaps.layout(*(x.value for x in members)))
    guards.release()
    return guards


def _histories(session: Session) -> list[Hashable]:
    tails = (x for x in session.since(0, 0).values() if type(x) is Tail)
    return [slot.path for x in tails if (slot := session.outside.real(x.owner))]


def _is_plain(session: Session, value: Any, depth: int = 0) -> bool:
    """Whether it is a nest of arrays that the function has made, which an executable can give."""
    if isinstance(value, Node | SymbolicSize | np.number | np.bool_) or numbers.is_number(value):
        return value not in session.reshaped if isinstance(value, Node) else True
    if arrays.is_plain(value):
        return session.arrays.root_of(value) is not None and value.dtype.kind in "biufcV"
    if depth > 60 or value is None:
        return True
    found = None if is_atom(value) or runs.has_runs(value) else containers.opened(value)
    if found is None:
        return values.is_array(value) and not isinstance(value, str | StandIn)
    if not isinstance(value, tuple) and session.outside.is_guarded(value):
        return False
    has_statics = any(holds_symbols(static.value) for _, static in found[2])
    return not has_statics and all(_is_plain(session, part, depth + 1) for part in found[1])


def _fixed(leaf: Any) -> Any:
    """No NumPy scalar holds an int of over 64 bits, so that stays as it is."""
    is_huge = type(leaf) is int and not -(2**63) <= leaf < 2**64
    return tree.Fixed(leaf) if is_huge else as_node(leaf, "each result")


def _finish(result: Build, replay: Replay, outputs: Sequence[Any], objects: Sequence[Any]) -> Any:
    given = Given(outputs, objects)
    found = result(given)
    replay(given)
    return found

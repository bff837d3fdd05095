"""Transformed functions outside `jit`, which are traced at every call and computed at once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import attrs

from gorg import tree
from gorg.backends import signals, storage
from gorg.compiler.executable import Executable
from gorg.compiler.freeze import freeze, reachable
from gorg.frontend import tracing
from gorg.frontend.numpy import matrix_class, views
from gorg.frontend.python import tracing as python
from gorg.frontend.python.plans import Restart
from gorg.frontend.python.session import Mode, Session
from gorg.frontend.python.world import overlaps
from gorg.frontend.python.world.packing import Given, Packer
from gorg.frontend.python.world.replay import Replay, final_values
from gorg.graph import scope
from gorg.graph.bodies import with_bodies
from gorg.graph.evaluate import Evaluator, owned
from gorg.graph.node import Node, as_node, refuse
from gorg.graph.walk import applications, flatten_nodes
from gorg.ops.control.looping import Looping
from gorg.ops.effects.updates import require_committed

_T = TypeVar("_T")


def require_function(f: Any) -> None:
    if not callable(f):
        refuse(f"the first argument is a function, not {f!r}; for a node, use gorg.gradients")


def backend_for(nodes: Sequence[Node]) -> str:
    """For one call, compiling pays only where a loop would be interpreted turn by turn."""
    every = applications(with_bodies(reachable(nodes, {})[0]))
    return "llvm" if any(isinstance(x.op, Looping) for x in every) else "numpy"


def compute(nest: Any, effects: Sequence[Node], evaluator: Evaluator, *, commit: bool) -> Any:
    nodes, structure = flatten_nodes(nest)
    updates = reachable([*effects, *nodes], {})[1] if commit else {}
    values = evaluator.compute([*effects, *nodes, *updates.values()])[len(effects) :]
    for variable in updates:
        scope.check_assignment(variable)
    storages = [variable._storage for variable in updates]
    storage.write(dict(zip(storages, values[len(nodes) :], strict=True)))
    return structure.fill(map(owned, values[: len(nodes)]))


@attrs.frozen
class Once(Generic[_T]):
    """A trace for one call."""

    built: _T
    results: Any
    """A nest of nodes."""
    effects: list[Node]
    changes: list[Node]
    """The values that the call leaves outside."""
    finish: Callable[[Sequence[Any]], None]
    """Given those."""

    def computed(self, evaluator: Evaluator | None = None) -> Any:
        nodes, structure = flatten_nodes((self.results, self.changes))
        if evaluator is None and backend_for([*self.effects, *nodes]) != "numpy":
            results, changes = Executable(
                freeze([], nodes, {}, self.effects), structure, "llvm", None
            )()
        else:
            nest = self.results, self.changes
            results, changes = compute(
                nest, self.effects, evaluator or Evaluator(None), commit=True
            )
        self.finish(changes)
        return results


def traced_once(
    build: Callable[[], _T], arguments: Any, results: Callable[[_T], Any] = lambda nest: nest
) -> Once[_T]:
    search = python.Search(Mode.ONCE)

    def attempt(session: Session) -> Once[_T]:
        effects: list[Node] = []
        record = session.record = scope.Record()
        with scope.tracing(effects=effects, record=record):
            for argument in arguments:
                session.outside.survey(
                    session.outside.admit(session.outside.guards.constant(argument))
                )
            built: Any = python.to_the_end(build)
            nest = None if built is None else tree.map(as_node, results(built))
            packer = Packer(session, has_objects=True)
            replay = Replay(session, packer)
            finals = final_values(session)
        record.raise_refusals()
        written = [root.get() for root in finals]
        spans = overlaps.spans_of([root.get() for root in session.arrays.outside], written)
        if spans and not search.spans:
            search.spans = spans
            raise Restart
        changes = [*packer.nodes, *finals.values()]
        if record.proposals:
            roots = [*effects, *tree.leaves(nest), *changes]
            require_committed(record.proposals, reachable(roots, {})[1])

        def finish(values: Sequence[Any]) -> None:
            for array, value in zip(written, values[len(packer.nodes) :], strict=True):
                array[...] = value
            replay(Given(values, [slot.value for slot in packer.slots]))

        return Once(built, nest, effects, changes, finish)

    return signals.isolated(lambda: search.run(attempt))


def built_or_computed(build: Callable[[], Any], arguments: Sequence[Any]) -> Any:
    """The nest that `build` gives, or its values if no trace is in progress and no node given."""
    if tracing.builds_nodes(tree.leaves(arguments)):
        older = next(scope.serials)
        with scope.tracing():
            return views.apart(build(), older)
    return traced_once(build, arguments).computed()


def transformed(f: Callable[..., Any], build: Callable[..., Any]) -> Callable[..., Any]:
    """What stands for `f`, given the function that builds its nodes, whose name errors use."""
    require_function(f)

    def call(*args: Any, **keywords: Any) -> Any:
        if matrix_class.holds_any(tree.leaves((args, keywords))):
            return matrix_class.call(call, args, keywords)
        return built_or_computed(lambda: build(*args, **keywords), [*args, *keywords.values()])

    call.__code__ = call.__code__.replace(co_name=build.__name__)
    return functools.wraps(f, updated=())(call)

"""Transformed functions outside `jit`, which are traced at every call and computed at once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from gorg import tree
from gorg.backends import signals, storage
from gorg.compiler.executable import Executable
from gorg.compiler.freeze import freeze, reachable
from gorg.frontend import tracing
from gorg.frontend.numpy import matrix_class
from gorg.graph import scope
from gorg.graph.bodies import with_bodies
from gorg.graph.evaluate import Evaluator, owned
from gorg.graph.node import Node, refuse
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


def traced_once(
    build: Callable[[], _T], results: Callable[[_T], Any] = lambda nest: nest
) -> tuple[_T, list[Node]]:
    """What `build` gives, and its effects, for a call that will compute its `results`."""
    effects: list[Node] = []
    record = scope.Record()

    def trace() -> _T:
        with scope.tracing(effects=effects, record=record):
            return build()

    built = signals.isolated(trace)
    record.warn_of_refusals()
    if record.proposals:
        nodes = flatten_nodes(results(built))[0]
        require_committed(record.proposals, reachable([*effects, *nodes], {})[1])
    return built, effects


def built_or_computed(build: Callable[[], Any], arguments: Any) -> Any:
    """The nest that `build` gives, or its values if no trace is in progress and no node given."""
    if tracing.builds_nodes(tree.leaves(arguments)):
        with scope.tracing():
            return build()
    nest, effects = traced_once(build)
    nodes, structure = flatten_nodes(nest)
    if backend_for([*effects, *nodes]) == "numpy":
        return compute(nest, effects, Evaluator(None), commit=True)
    return Executable(freeze([], nodes, {}, effects), structure, "llvm", None)()


def transformed(f: Callable[..., Any], build: Callable[..., Any]) -> Callable[..., Any]:
    """What stands for `f`, given the function that builds its nodes, whose name errors use."""
    require_function(f)

    def call(*args: Any, **keywords: Any) -> Any:
        if matrix_class.holds_any(tree.leaves((args, keywords))):
            return matrix_class.call(call, args, keywords)
        return built_or_computed(lambda: build(*args, **keywords), (args, keywords))

    call.__code__ = call.__code__.replace(co_name=build.__name__)
    return functools.wraps(f, updated=())(call)

"""Running a Python function on nodes, to find the graph that it builds."""

from __future__ import annotations

import contextvars
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gorg import tree
from gorg.compiler.freeze import reachable
from gorg.graph.node import Constant, Node
from gorg.graph.symbolic import SymbolicSize
from gorg.graph.walk import applications
from gorg.types import defaulting, sizes
from gorg.types.constraints import Comparison
from gorg.types.solver import Obligations, solving
from gorg.types.terms import NestType, Type

_inside = contextvars.ContextVar("inside a trace", default=False)


@contextmanager
def tracing() -> Iterator[None]:
    token = _inside.set(True)
    try:
        yield
    finally:
        _inside.reset(token)


def builds_nodes(leaves: Sequence[Any]) -> bool:
    """Whether a jitted or transformed function that gets these builds nodes, and does not run."""
    return _inside.get() or any(isinstance(leaf, Node | SymbolicSize) for leaf in leaves)


def name_of(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def positional_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-in callables do not say.
        return []
    return [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    names = [parameter.name for parameter in positional_parameters(function)]
    return [names[k] if k < len(names) else f"argument {k + 1}" for k in range(count)]


def leaf_names(name: str, structure: tree.Structure) -> list[str]:
    """How the function's own code would spell each leaf of an argument."""
    if structure.kind is None:
        return [name]
    keys = structure.keys or range(len(structure.children))
    has_fields = structure.keys and not issubclass(structure.kind, dict)
    names = (f"{name}.{key}" if has_fields else f"{name}[{key!r}]" for key in keys)
    return [x for pair in zip(names, structure.children, strict=True) for x in leaf_names(*pair)]


class Record(dict[str, Any]):
    """Stands for a dict, a named tuple or a dataclass, where a type says only what the keys are."""

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"the argument's type has {', '.join(self)}, and no {key!r}")
        return self[key]


def nest_of(declared: Type) -> Any:
    """A nest with the structure of a type, and a tensor type at each leaf."""
    if not isinstance(declared, NestType):
        return declared
    parts = [nest_of(part) for part in declared.parts]
    return tuple(parts) if declared.keys is None else Record(zip(declared.keys, parts, strict=True))


def obligations(roots: Sequence[Node]) -> tuple[list[Node], list[Obligations]]:
    """The nodes that `roots` need, and the owners of every constraint that those rest on."""
    nodes, _ = reachable(roots, {})
    owners = [application.obligations for application in applications(nodes)]
    for node in nodes:
        if isinstance(node, Constant):
            for size in node.type.shape.sizes:
                if not sizes.is_nonnegative(size):
                    owners.append(Obligations(node._origin))
                    with solving(owners[-1]) as solver:
                        solver.require(Comparison(size, ">=", 0))
    leaves = {leaf for node in nodes for leaf in node.type.occurrences()}
    pendings = defaulting.relevant(leaves, owners)
    return nodes, list(dict.fromkeys(pending.owner for pending in pendings))

"""Running a Python function on nodes, to find the graph that it builds."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gorg.compiler.freeze import reachable
from gorg.diagnostics import slips
from gorg.errors import GorgError
from gorg.graph import scope
from gorg.graph.bodies import with_bodies
from gorg.graph.node import Constant, Node
from gorg.graph.symbolic import SymbolicSize
from gorg.graph.walk import applications
from gorg.ops.base import as_int
from gorg.types import defaulting, sizes
from gorg.types.constraints import Comparison, Obligations, Pending
from gorg.types.local_sizes import is_local
from gorg.types.solver import solving
from gorg.types.terms import RESOLVE, NestType, Type
from gorg.types.variables import DTypeVar


def builds_nodes(leaves: Sequence[Any]) -> bool:
    """Whether a jitted or transformed function that gets these builds nodes, and does not run."""
    if scope.current.get() is not None:
        return True
    return any(isinstance(leaf, Node | SymbolicSize) for leaf in leaves)


def name_of(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def python_signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # Some built-in callables do not say.
        return inspect.signature(lambda *args, **keywords: None)


def positional_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    parameters = python_signature(function).parameters.values()
    return [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    names = [parameter.name for parameter in positional_parameters(function)]
    return [names[k] if k < len(names) else f"argument {k + 1}" for k in range(count)]


def argument_numbers(given: Any, option: str) -> list[int]:
    """One position or several, as a list."""
    return [as_int(x, f"each of {option}") for x in (given if np.iterable(given) else [given])]


@contextlib.contextmanager
def noting_slips(
    function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]
) -> Iterator[None]:
    """Explain Python's own error, if `function` takes a list for an array, or misuses a node."""
    try:
        yield
    except (TypeError, AttributeError, KeyError) as error:
        # One that has notes was explained by a transform further in.
        if not isinstance(error, GorgError) and not hasattr(error, "__notes__"):
            positional = zip(parameter_names(function, len(args)), args, strict=True)
            slips.annotate(error, {**dict(positional), **keywords})
        raise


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
    """The nodes that `roots` need, and the owners of every constraint that those rest on.

    A condition that is checked only where it is reached is no part of a type, and is left out.
    """
    outermost = reachable(roots, {})[0]
    nodes = with_bodies(outermost)
    certain = with_bodies(outermost, only_certain=True)
    owners = [application.obligations for application in applications(nodes)]
    uncertain = set(owners).difference(x.obligations for x in applications(certain))
    for node in certain:
        if isinstance(node, Constant):
            for size in node.type.shape.sizes:
                if not sizes.is_nonnegative(size):
                    owners.append(Obligations(node._origin))
                    with solving(owners[-1]) as solver:
                        solver.require(Comparison(size, ">=", 0))

    def is_of_the_type(pending: Pending) -> bool:
        condition = pending.constraint.apply(RESOLVE)
        if not isinstance(condition, Comparison):
            return True
        return pending.owner not in uncertain and not is_local(condition.left, condition.right)

    def trimmed(owner: Obligations) -> Obligations:
        kept = list(filter(is_of_the_type, owner.unsolved()))
        return owner if len(kept) == len(owner.unsolved()) else Obligations(owner.origin, kept)

    leaves = {leaf for node in nodes for leaf in node.type.occurrences()}
    pendings = defaulting.relevant(leaves, owners)
    return nodes, [*map(trimmed, dict.fromkeys(pending.owner for pending in pendings))]


def dtypes_in(nodes: Sequence[Node], owners: Sequence[Obligations]) -> list[DTypeVar]:
    """The dtype variables of a graph and of its constraints."""
    unsolved = (x.constraint.apply(RESOLVE) for owner in owners for x in owner.unsolved())
    every = [*(node.dtype for node in nodes), *(x for y in unsolved for x in y.occurrences())]
    return [x for x in every if isinstance(x, DTypeVar)]

"""Attaching updates of variables to a value, and holding a value constant."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gorg import tree
from gorg.graph import scope
from gorg.graph.node import Node, Proposal, Variable, as_node, refuse
from gorg.ops.effects.modes import require_mode
from gorg.ops.effects.updates import proposal_of
from gorg.ops.elementwise.casting import assigned
from gorg.ops.elementwise.table import Elementwise, call
from gorg.ops.shapes.extents import conformed
from gorg.support.origins import Origin


def checked_updates(updates: Any) -> dict[Variable, Node]:
    """A copy of `updates` in which each new value has its variable's type, cast as by `+=`."""
    if not isinstance(updates, Mapping):
        refuse(f"updates are a dict from variables to nodes, not a {type(updates).__name__}")
    checked = {}
    for variable, value in updates.items():
        if not isinstance(variable, Variable):
            refuse(f"only a variable can be updated, and {variable!r} is not one")
        problem = f"{{}} cannot be the update of {variable}"
        checked[variable] = conformed(assigned(value, variable.dtype), variable.type, problem)
    # A module's parameter that is trained by hand. A plain variable may be a total of predictions.
    weights = (x for x in checked if x._trainable and type(x) is not Variable)
    by_hand = [checked[x] for x in weights if proposal_of(checked[x]) is None]
    if by_hand:
        require_mode(by_hand)
    return checked


def with_updates(node: Any, updates: Mapping[Any, Any]) -> Node:
    """`a[..s] -> a[..s]`: the same value, with updates for any executable that computes it.

    In a traced function, it is an error if no result is computed from it.

    >>> calls = gorg.variable(0)
    >>> x = gorg.input("x", "f64[]")
    >>> double = gorg.compile([x], 2 * gorg.with_updates(x, {calls: calls + 1}))
    >>> double(4.0), calls.value
    (np.float64(8.0), array(1))
    """
    if tree.split(node) is not None:
        kind = type(node).__name__
        refuse(f"updates go on one node, not a {kind}; put them on any one of the results")
    checked = checked_updates(updates)
    scope.propose(Proposal(checked, Origin.here()))
    result = carrier(node, checked)
    record = scope.innermost().record
    # So that a loop or a branch refuses it, even if it is dropped.
    if record and not record.is_checked:
        scope.add_effect(result)
    return result


def carrier(node: Any, updates: Mapping[Variable, Node]) -> Node:
    """`with_updates`, for updates that are due only if the value is needed."""
    result = Elementwise("identity")(as_node(node))
    assert result._application is not None
    result._application.updates = updates
    return result


def with_step(
    node: Any,
    variables: Sequence[Variable],
    step: Callable[[Mapping[Variable, Node]], Mapping[Variable, Node]],
) -> Node:
    """`with_updates`, for new values that `step` makes from the present ones.

    Where an executable reaches several steps of one variable, each starts from the last one's
    result, in the order that they were made. Steps that it does not reach have no part in that,
    but the executable of a traced function reaches all that the function made.
    """
    result = carrier(node, checked_updates(step({variable: variable for variable in variables})))
    assert result._application is not None
    result._application.step = step
    scope.add_effect(result)
    return result


def stop_gradient(x: Any) -> Any:
    """`a[..s] -> a[..s]`: the same value, or nest of values, through which no gradient flows.

    >>> x = gorg.input("x", "f64[]")
    >>> gorg.evaluate(gorg.gradients(x * gorg.stop_gradient(x), x), {x: 3.0})
    np.float64(3.0)
    """
    return tree.map(lambda leaf: call("stop_gradient", leaf), x)

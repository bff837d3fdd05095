"""No update vanishes: each one that is built must be committed, or be a part of one that is.

New values are built together, as a `Proposal`: by an optimiser, or by `with_updates`. From there to
the executable they are entries of a dict, which any code can drop or overwrite. So a trace notes
its proposals, and at its end compares them with what it commits. A graph that is built by hand has
no such notes, but an optimiser's nodes lead back to their proposal.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping
from typing import NoReturn

from gorg.errors import TypeCheckError
from gorg.graph.bodies import bodies_of
from gorg.graph.node import Node, Proposal, Variable
from gorg.support.origins import Origin


def proposal_of(node: object) -> Proposal | None:
    """The step of an optimiser that gave this very node."""
    made = node._application if isinstance(node, Node) else None
    return made.proposal if made else None


def are_same(variable: Variable, first: Node, second: Node) -> bool:
    """An optimiser counts one step in a call, however many sets of weights it is asked about."""
    proposals = proposal_of(first), proposal_of(second)
    return first is second or all(x is not None and x.counter is variable for x in proposals)


def keeps(variable: Variable, new: object, old: Node) -> bool:
    """Whether `new` is the update `old`, or an edit of it, such as a projection."""
    if not isinstance(new, Node):
        return False
    if are_same(variable, new, old):
        return True
    if proposal_of(new) is not None:  # Its loss may use `old`, but it starts from the variable.
        return False
    # Breadth first, since an edit is a few ops long, and its other operands may lead anywhere.
    pending = deque([new])
    seen = {new}
    while pending and old not in seen:
        node = pending.popleft()
        if node._serial > old._serial and (made := node._application):
            results = (x for body in bodies_of(made.op) for x in body.results)
            found = [x for x in (*made.inputs, *results) if x not in seen]
            seen.update(found)
            pending += found
    return old in seen


def refuse_two(variable: Variable, first: Node, second: object) -> NoReturn:
    def place(value: object) -> str:
        proposal = proposal_of(value)
        if proposal:
            return str(proposal.origin)
        return str(value._origin if isinstance(value, Node) else Origin.here())

    raise TypeCheckError(
        f"{variable} has two updates, from {place(first)} and {place(second)}\n"
        "  a call updates a variable once: give each optimiser its own weights with wrt=, add up"
        " the losses, or make two calls\n"
        "  to clip or project a step, edit what minimize gives: updates[w] = f(updates[w])"
    )


def require_committed(proposals: Iterable[Proposal], committed: Mapping[Variable, Node]) -> None:
    for proposal in proposals:
        _require_not_overwritten(proposal, committed)
        lost = [x for x, value in proposal.values.items() if x not in committed and x is not value]
        weights = [x for x in lost if x is not proposal.counter] or lost
        if weights:
            advice = (
                "return the result of with_updates, or something that is computed from it;"
                " the result of grad is not, so use value_and_grad"
                if proposal.counter is None
                else "write optimizer.step(loss), or return gorg.with_updates(loss, updates)"
            )
            raise TypeCheckError(
                f"no result carries the update of {weights[0]} from {proposal.origin}, so it would"
                f" be lost\n  {advice}"
            )


def require_not_overwritten(committed: Mapping[Variable, Node]) -> None:
    """The check for a graph that is built by hand, where an update may be for another call."""
    for proposal in dict.fromkeys(map(proposal_of, committed.values())):
        if proposal is not None:
            _require_not_overwritten(proposal, committed)


def _require_not_overwritten(proposal: Proposal, committed: Mapping[Variable, Node]) -> None:
    for variable, value in proposal.values.items():
        if variable in committed and not keeps(variable, committed[variable], value):
            refuse_two(variable, value, committed[variable])

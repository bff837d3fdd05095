"""The dict that an optimiser gives."""

from __future__ import annotations

from typing import Any, Self

from gorg.graph.node import Node, Variable
from gorg.ops.effects.updates import keeps, proposal_of, refuse_two
from gorg.tree.containers import PlainDict


class Updates(PlainDict):
    """New values by variable. An entry can be edited or deleted, but no other overwrites it."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._built: dict[Variable, Node] = dict(self)
        """Each entry as it was before any edit."""

    def __setitem__(self, variable: Variable, value: Any) -> None:
        self.update({variable: value})

    def update(self, other: Any = (), /) -> None:  # type: ignore[override]
        more = dict(other)
        for variable, value in more.items():
            built = self._built.get(variable)
            if isinstance(built, Node) and not keeps(variable, value, built):
                refuse_two(variable, built, value)
        super().update(more)
        self._built = more | getattr(other, "_built", {}) | self._built

    def __ior__(self, other: Any) -> Self:
        self.update(other)
        return self

    def __or__(self, other: Any) -> Updates:
        return self.copy().__ior__(other) if isinstance(other, dict) else NotImplemented

    def __ror__(self, other: Any) -> Updates:
        return Updates(other) | self if isinstance(other, dict) else NotImplemented

    def copy(self) -> Updates:
        clone = Updates(self)
        clone._built = dict(self._built)
        return clone

    __copy__ = copy

    def __delitem__(self, variable: Variable) -> None:
        self.pop(variable)

    def pop(self, variable: Variable, /, *default: Any) -> Any:
        """An update that is taken out by name is not one that was forgotten."""
        built = self._built.pop(variable, None)
        proposal = proposal_of(built)
        if proposal:
            proposal.values.pop(variable, None)
        return super().pop(variable, *default)

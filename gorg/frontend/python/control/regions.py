"""Code that may or may not run, or may run many times: what it changes, and how that is undone."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from gorg.frontend.python.session import Session
from gorg.frontend.python.world.locations import UNBOUND, Cell, Part
from gorg.graph import scope
from gorg.graph.bodies import Trace
from gorg.graph.node import Node
from gorg.graph.places import Location
from gorg.types.local_sizes import Local
from gorg.types.solver import perhaps_unreached

Names = Callable[[], Any] | None
"""A function whose closure has some variables."""


def cells_of(names: Names) -> list[Cell]:
    if names is None:
        return []
    pairs = zip(names.__closure__ or (), names.__code__.co_freevars, strict=True)
    return [Cell(cell, name, 0) for cell, name in pairs if name[0] != "."]


class Region:
    def __init__(
        self, session: Session, live: Names = None, dead: Names = None, site: str | None = None
    ) -> None:
        """It assigns to the variables of `live` and `dead` with no hook. A loop has a `site`."""
        self.session = session
        self.site = site
        self.iterated: Any = None
        """The list that a loop goes over."""
        self.trace = Trace()
        self.birth = self.trace.start
        self.names: dict[Hashable, Location] = {cell.key: cell for cell in cells_of(live)}
        self._dead = cells_of(dead)
        self._first_size = Local()
        self._before = [(cell, cell.peek()) for cell in (*self.names.values(), *self._dead)]
        self.mark = len(session.entries)

    @contextlib.contextmanager
    def entered(
        self, effects: list[Node], position: Node | None = None, *, is_certain: bool = False
    ) -> Iterator[None]:
        self.session.regions.append(self)
        try:
            with perhaps_unreached(not is_certain), scope.tracing(position, effects):
                yield
        finally:
            self.session.regions.pop()

    def changed(self, mark: int | None = None) -> dict[Hashable, Location]:
        """Besides its own variables."""
        return self.session.since(self.mark if mark is None else mark, self.birth)

    def undo(self) -> None:
        self.session.undo(self.mark, self.birth)
        for cell, value in self._before:
            cell.poke(value)

    def finish(self) -> None:
        """What nothing will read is not joined, and must not pass for what it was before."""
        for cell in self._dead:
            cell.poke(UNBOUND)

    def read(self, location: Location) -> Any:
        if isinstance(location, Part) and not self._is_own(location):
            return self.session.outside.read(location)
        return location.peek()

    def write(self, location: Location, value: Any) -> None:
        if self._is_own(location):
            location.poke(value)
        else:
            self.session.write(location, value)

    def _is_own(self, location: Location) -> bool:
        return location is self.names.get(location.key)

    def binds(self, size: Local) -> bool:
        return bool(size.key > self._first_size.key)

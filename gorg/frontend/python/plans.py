"""What the next run of the user's function is to do differently.

A run starts out hopeful: loops are native, and numbers and outside arrays are nodes. Where Python
then needs a value, the run is undone, and its `Plan` learns which of those to give up.
"""

from __future__ import annotations

import copy
import enum
from collections.abc import Hashable, Sequence
from typing import Any

import attrs

from gorg.frontend.python.world.guards import Finder


class Caution(enum.Enum):
    """A slower way, which a whole run takes once the usual one has failed."""

    ARRAYS = "every array from outside is a constant"
    LAYOUTS = "the graph depends on the strides of arguments"
    NUMBERS = "each array from a join has an identity, as in `control/identities.py`"
    IDENTITIES = "that, and a change to it is copied to the array that it is"
    CONCRETE = "a function with no source keeps the arrays that NumPy makes for it"
    FRESH_DRAWS = "a generator that the function seeds draws at each call, and not while tracing"
    CONSTANT_DRAWS = "that is undone again"


@attrs.define
class Clues:
    """To a plan that might avoid an error."""

    operands: Sequence[Any] | None = None
    """Of the library's function that failed. One of them may have to be Python's."""
    sites: list[str] = attrs.Factory(list)
    """The loops that may do better written out, with the first to try first."""
    is_count: bool = False
    """Whether it comes of writing out a loop whose number of turns is not known."""


@attrs.frozen
class Argument:
    """A leaf of a jitted function's arguments that is a Python number."""

    position: int
    kind: type


@attrs.define
class Plan:
    exact: set[Hashable] = attrs.Factory(set)
    """What stays Python's: the sites of loops, `Argument`s, and the paths of outside values."""
    cautions: set[Caution] = attrs.Factory(set)
    sized: set[Argument] = attrs.Factory(set)
    """Ints that are treated as sizes are: known at first, and symbolic once they have changed."""
    peeled: set[str] = attrs.Factory(set)
    """Loops whose first turn is written out, since it changes the type of something."""
    entered: set[str] = attrs.Factory(set)
    """Those of them without which the function would have no one type, and so must have a turn."""
    counted: set[str] = attrs.Factory(set)
    """Those that ask for the length of a list that they append to."""
    recalled: dict[str, int] = attrs.Factory(dict)
    """How far each loop looks back into a list that it appends to."""
    seen: dict[Hashable, Any] = attrs.Factory(dict)
    """Each outside number as it was first found."""
    varying: set[Hashable] = attrs.Factory(set)
    resized: dict[Hashable, Finder] = attrs.Factory(dict)
    """Outside arrays whose shapes have changed. Their sizes are treated as an argument's are."""
    cause: str = ""
    """Why a value was last made Python's."""
    is_fixed: bool = False
    """Whether the graph is to have no inputs but the arguments."""

    def copy(self) -> Plan:
        return Plan(*map(copy.copy, attrs.astuple(self, recurse=False)))

    @property
    def is_numbered(self) -> bool:
        """Whether each array from a join has an identity."""
        return Caution.NUMBERS in self.cautions or Caution.IDENTITIES in self.cautions

    @property
    def size(self) -> int:
        return (
            len(self.exact)
            + len(self.cautions)
            + len(self.sized)
            + len(self.resized)
            + len(self.peeled)
            + len(self.counted)
            + sum(self.recalled.values())
        )


class Restart(BaseException):
    """The plan has changed. It is no `Exception`, which the user's code might catch."""

"""How the solver says that it has failed."""

from __future__ import annotations

from typing import Literal, TypeAlias

from gorg.support.origins import Origin
from gorg.types.sizes import Size
from gorg.types.terms import Shape, Type
from gorg.types.variables import DTypeVar, Element

MismatchKind: TypeAlias = Literal["dtype", "size", "bound", "broadcast", "rank", "occurs", "nest"]
Side: TypeAlias = Element | Size | Shape | Type


class Mismatch(Exception):
    """Two things cannot be equal. `gorg.diagnostics` words this as a `TypeCheckError`.

    kind        left and right
    dtype       dtypes or dtype variables
    size        sizes
    bound       sizes, of which the left is less than the right and must not be
    broadcast   sizes or shapes, of which neither stretches to the other
    rank        shapes
    occurs      shapes, of which one would have to contain itself
    nest        types
    """

    def __init__(
        self, kind: MismatchKind, left: Side, right: Side, blame: Origin | None = None
    ) -> None:
        self.kind = kind
        self.left = _snapshot(left)
        self.right = _snapshot(right)
        self.blame = blame
        """The earlier call whose deferred constraint failed, if any."""


def _snapshot(part: Side) -> Side:
    """A mismatch is read after its transaction is undone, which widens classes again."""
    if isinstance(part, DTypeVar) and not part.rigid:
        return DTypeVar(part.allowed, part.name)
    return part.resolved() if isinstance(part, Type) else part

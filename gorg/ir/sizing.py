"""The steps that deal with sizes while a program runs.

`Bind` and `Require` are *barriers*: a later step may read out of bounds unless they have passed, so
no pass moves one ahead of them, and no backend starts one before they have.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs

from gorg.errors import GorgError, SizeError
from gorg.ir.expr import Buffer
from gorg.types import sizes
from gorg.types.local_sizes import Local, is_local, locals_in
from gorg.types.sizes import Size

# Dozens of terms up to this can be added within 64 bits.
_LARGEST_TERM = 2**56


class Measured(Local):
    """A size that `Bind` gives a value. Those of one program are numbered, for its listing."""

    __slots__ = ()

    may_hold_graph = False
    is_index = False


class _WritesNothing:
    __slots__ = ()

    @property
    def reads(self) -> list[Buffer]:
        return []

    @property
    def writes(self) -> list[Buffer]:
        return []


@attrs.frozen(eq=False)
class Bind(_WritesNothing):
    """`size` takes the value of the i64 scalar `source`, or 0 if that is negative.

    It keeps the value until it is bound again, even after the end of the block. So a branch can
    choose the length of a result, and a loop can lengthen one at each turn.
    """

    size: Local
    source: Buffer
    is_exported: bool = False
    """Whether the size is one of the `sizes` of the loop or branch around it."""

    @property
    def reads(self) -> list[Buffer]:
        return [self.source]


@attrs.frozen(eq=False)
class Require(_WritesNothing):
    """Stops the call unless `margin >= 0`, or for an equation `margin == 0`."""

    margin: Size
    is_equation: bool
    message: str
    """With `{index}` and `{size}` to fill in, as that of a `Check` has."""
    index: Size
    size: Size
    error: type[GorgError] = SizeError


@attrs.frozen(eq=False)
class Allocate(_WritesNothing):
    """Makes room for a buffer that `is_dynamic`, at the present sizes. It can fail.

    The bytes that it held before stay at its start. A negative extent counts as 0. For one of the
    program's outputs this runs just once, and makes the array that the caller gets.
    """

    buffer: Buffer


Barrier = Bind | Require


def is_dynamic(buffer: Buffer) -> bool:
    """Whether its size is known only while a call runs. It then has a slot to itself."""
    return is_local(*buffer.shape)


def countable(extents: Sequence[Size]) -> Iterator[Require]:
    """That no sum or product of sizes from data wraps, in the extents or in their product."""
    if not any(isinstance(x, Measured) for x in locals_in(extents)):
        return
    message = "an array whose size comes from data is too large: one of its sizes is {index}"
    for size in dict.fromkeys([*extents, sizes.product(extents)]):
        for monomial, coefficient in sizes.terms(size) if sizes.as_atom(size) is None else ():
            room: Size = _LARGEST_TERM // abs(coefficient)
            for atom in monomial:
                yield Require(room - atom.size, False, message, atom.size, 0)
                room = sizes.floor_divide(room, sizes.maximum(atom.size, 1))

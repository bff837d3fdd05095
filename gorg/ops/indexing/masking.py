"""Masks among the entries of an index: as positions, or for an assignment as a choice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs

from gorg.errors import StaticBoundsError
from gorg.graph import symbolic
from gorg.graph.node import Node, as_node, known_sizes, last_sizes, like, refuse
from gorg.ops.base import literal_of
from gorg.ops.effects.printing import After
from gorg.ops.elementwise.table import where
from gorg.ops.indexing.gathering import put
from gorg.ops.indexing.masks import flattened, true_coordinates, true_count, true_positions
from gorg.ops.shapes.broadcasting import BroadcastTo
from gorg.ops.shapes.extents import conformed
from gorg.ops.shapes.layout import expand_dims, reshape, squeeze
from gorg.ops.sorting.ordering import Pick
from gorg.types import dtypes
from gorg.types.local_sizes import is_local
from gorg.types.terms import Shape, TensorType

Key = tuple[Any, ...]


def is_array(entry: object) -> bool:
    return not (
        entry is None or entry is ... or isinstance(entry, slice) or symbolic.is_size(entry)
    )


def is_mask(entry: object) -> bool:
    return is_array(entry) and as_node(entry).dtype is dtypes.BOOL


def _is_computed_mask(entry: object) -> bool:
    return is_mask(entry) and literal_of(as_node(entry)) is None


def count_axes(entries: Sequence[Any]) -> int:
    """How many axes of the array these entries stand for, apart from those of a `...`."""
    return sum(
        as_node(entry).ndim if is_mask(entry) else entry is not None and entry is not ...
        for entry in entries
    )


def _axes_from(x: Node, key: Key, place: int) -> int:
    """How many of the last axes of `x` the entries from `place` on leave or stand for."""
    if any(entry is ... for entry in key[:place]):
        count = count_axes(key[place:])
        is_short = x.type.shape.row is None and count > x.ndim
    else:
        count = x.ndim - count_axes(key[:place])
        is_short = count < count_axes(key[place:])
    if is_short:
        refuse(f"too many indices for {x.type}", StaticBoundsError)
    return count


def _fitted_mask(x: Node, key: Key, place: int) -> Node:
    """The mask at `place`, with the sizes of the axes that it stands for."""
    mask = as_node(key[place])
    shape = last_sizes(x, _axes_from(x, key, place))[: mask.ndim]
    problem = ""
    for length, size in zip(known_sizes(mask), shape, strict=True):
        if length != size:
            problem = f"the mask has size {length} where {x.type} has {size}"
            if isinstance(length, int) and isinstance(size, int):
                refuse(problem, StaticBoundsError)
    return conformed(mask, TensorType(mask.dtype, Shape(shape)), problem) if problem else mask


def without_masks(x: Node, key: Key) -> tuple[Node, Key, list[int]]:
    """With each mask as the positions at which it is true, an array for each of its axes.

    As in NumPy, a lone bool indexes a new axis of size 1. So this gives `x` with those axes, the
    key for that, and the axes themselves, counted from the end.
    """
    entries: list[Any] = []
    added: list[int] = []
    for place, entry in enumerate(key):
        if not is_mask(entry):
            entries.append(entry)
            continue
        mask = as_node(entry)
        count = true_count(mask)
        if mask.ndim:
            entries += true_coordinates(_fitted_mask(x, key, place), count)
            continue
        later = sum(is_mask(other) and not as_node(other).ndim for other in key[place + 1 :])
        added.append(-1 - _axes_from(x, key, place) - later)
        entries.append(true_positions(mask))
    return expand_dims(x, added), tuple(entries), added


def _flat_positions(x: Node, key: Key) -> Node | None:
    """Those in `flattened(x)`, if the key is one computed mask of all its axes."""
    if len(key) != 1 or not _is_computed_mask(key[0]):
        return None
    mask = as_node(key[0])
    if mask.ndim != x.ndim:
        return None
    fitted = _fitted_mask(x, key, 0)
    if not is_local(*known_sizes(x), *known_sizes(mask)):
        return true_positions(fitted, true_count(mask))
    # Arrays whose lengths only a call can compare still share the positions.
    return After()(true_positions(mask), fitted) if fitted is not mask else true_positions(mask)


def selected(x: Node, key: Key) -> Node | None:
    """`x[key]`, if that is one computed mask of all its axes. Its gradient then adds nothing up."""
    positions = _flat_positions(x, key)
    return None if positions is None else Pick()(flattened(x), positions)


class Choice:
    """An assignment through a mask, of values that are the same wherever that is true.

        x[1:, mask] = v    =>    x[1:, :] = where(mask, v, x[1:, :])

    It needs no size from data.
    """

    def __init__(self, x: Node, key: Key, place: int) -> None:
        mask = _fitted_mask(x, key, place)
        self.key = (*key[:place], *[slice(None)] * mask.ndim, *key[place + 1 :])
        """With the whole of each axis in place of the mask."""
        later = key[place + 1 :]
        dropped = sum(map(_is_position, later))
        new = sum(entry is None for entry in later)
        self._after = _axes_from(x, key, place) - mask.ndim - dropped + new
        """How many axes follow the mask's in `x[self.key]`."""
        self._rank = mask.ndim
        self._mask = expand_dims(mask, range(-self._after, 0))
        advanced = [k for k, entry in enumerate(key) if k == place or _is_position(entry)]
        rank = x.ndim - mask.ndim - len(advanced) + 2 + sum(entry is None for entry in key)
        is_apart = advanced[-1] - advanced[0] >= len(advanced)
        self._axis = -rank if is_apart else -1 - self._after
        """That of the selected elements in `x[key]`."""

    @staticmethod
    def of(x: Node, key: Key, values: Node) -> Choice | Spread | None:
        places = [k for k, entry in enumerate(key) if is_array(entry) and not _is_position(entry)]
        if len(places) != 1 or not _is_computed_mask(key[places[0]]):
            return None
        choice = Choice(x, key, places[0])
        is_uniform = values.ndim < -choice._axis or known_sizes(values)[choice._axis] == 1
        if is_uniform:
            return choice
        positions = _flat_positions(x, key)
        return None if positions is None else Spread(choice.key, positions)

    def applied(self, part: Node, values: Node, *, overwrites: bool) -> Node:
        """What becomes of `part`, which is `x[self.key]`."""
        if values.ndim >= -self._axis:
            values = squeeze(values, self._axis)
        if values.ndim > self._after:
            values = expand_dims(values, range(-self._after - self._rank, -self._after))
        values = BroadcastTo()(values, like(part))
        return where(self._mask, values if overwrites else part + values, part)


@attrs.frozen(eq=False)
class Spread:
    """As a `Choice`, for a mask of all the axes and a value for each element that it selects."""

    key: Key
    _positions: Node

    def applied(self, part: Node, values: Node, *, overwrites: bool) -> Node:
        places = [self._positions]
        flat = put(flattened(part), values, places, overwrites=overwrites, is_unique=True)
        return reshape(flat, part.shape)


def _is_position(entry: object) -> bool:
    """Whether it is one integer, known or not."""
    if symbolic.is_size(entry):
        return True
    return is_array(entry) and not is_mask(entry) and not as_node(entry).ndim

"""The items of a list or a tuple, by an index that may be symbolic."""

from __future__ import annotations

import collections
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gorg import tree
from gorg.errors import BoundsError
from gorg.frontend.numpy import views
from gorg.frontend.python.control import attempts, branches, identities, runs
from gorg.frontend.python.plans import Restart
from gorg.frontend.python.session import (
    Choice,
    current,
    is_symbolic,
    need,
)
from gorg.frontend.python.world.locations import Contents, Element
from gorg.frontend.python.world.outside import FEW
from gorg.graph.node import Node, as_node
from gorg.graph.symbolic import SymbolicSize
from gorg.ops import namespace as xp
from gorg.ops import numbers
from gorg.ops.effects.checking import require
from gorg.ops.elementwise.casting import require_class
from gorg.types import dtypes

# An index that the data picks is a choice among all the items, so there can be only so many.
_MAX_CHOICES = 128


def is_numbers(items: Sequence[Any]) -> bool:
    """Whether an array of them has the same elements."""
    kinds = {(numbers.is_number(x), _dtype_of(x)) for x in items}
    return len(kinds) == 1 and kinds.pop()[1] is not None


def is_repeated(items: Sequence[Any]) -> bool:
    return all(item is items[0] for item in items)


def _like(model: Any, element: Node) -> Node:
    """As a Python number, if the model is one."""
    return numbers.number(element) if numbers.is_number(model) else element


def _dtype_of(value: Any) -> Any:
    if isinstance(value, Node | np.number | np.bool_):
        return value.dtype if value.shape == () else None
    is_number = numbers.is_number(value) and not numbers.is_beyond_i64(value)
    return np.dtype(int if isinstance(value, SymbolicSize) else type(value)) if is_number else None


def each(items: list[Any]) -> Iterator[Any]:
    position = 0
    while position < len(items):
        yield item_of(items, position)
        position += 1


def _all(items: Any) -> list[Any]:
    if type(items) is tuple:
        return list(items)
    current().outside.outline(items)
    return list(each(items))


def length_with_runs(items: list[Any]) -> Any:
    start = max((k for k, x in enumerate(items) if isinstance(x, runs.Unfinished)), default=-1)
    count = 0 if start < 0 else items[start].length
    if count is None:
        if items[start].site in current().plan.counted:
            items[start].refuse()
        current().plan.counted.add(items[start].site)
        raise Restart
    current().outside.outline(items)
    return count + sum(x.length() if isinstance(x, runs.Run) else 1 for x in items[start + 1 :])


def _as_index(key: Any) -> Any:
    """As a list takes it, to which a bool is no mask."""
    if not isinstance(key, Node):
        return key
    if not views.is_scalar(key) and key.shape != ():
        need(None, f"the index of a list is one integer, not {key.type}", "make the list an array")
    require_class(key, dtypes.INTEGRAL | {dtypes.BOOL})
    return key if key.dtype is dtypes.I64 else as_node(key).astype(dtypes.I64)


def _position(key: Any, count: int) -> Node:
    position = as_node(key)
    require((position >= -count) & (position < count), BoundsError, "the index is out of range")
    return position % count


def item_of(items: list[Any] | tuple[Any, ...], key: Any) -> Any:
    """`items[key]`, for an int or what stands for one."""
    session = current()
    key = _as_index(key)
    if runs.has_runs(items):
        return _item_beside_runs(items, key)  # type: ignore[arg-type]
    if is_symbolic(key):
        found = _all(items)
        if len(found) > FEW and is_repeated(found):
            _position(key, len(found))
            return found[0]
        causes = session.causes_left(key) if isinstance(key, Node | SymbolicSize) else None
        if is_numbers(found) and (causes is None or all(type(x) is str for x in causes)):
            array = as_node(found)
            return _like(found[0], array[attempts.in_bounds(array, key)])
        if causes is None and found:
            return _picked(found, key)
    position = operator.index(key)
    if type(items) is tuple:
        return items[position]
    return _at(items, position)


def _at(items: Any, position: int) -> Any:
    """The guard is about the list as it was before the call, and has its length only if need be."""
    outside = current().outside
    if not -len(items) <= position < len(items):
        outside.outline(items)
        return items[position]  # It raises.
    before = outside.original(items)
    if position >= 0 or before is items:
        return outside.read(Element(items, position, 0))
    if not outside.is_open_ended(items):
        return outside.read(Element(items, position + len(items), 0))
    back = position + len(items) - len(before)
    is_appended = back >= 0
    found = items[position]
    return found if is_appended else outside.follow(items, Element.formula, back, found)


def part_of(items: Any, key: slice) -> Any:
    """`items[key]`"""
    if runs.has_runs(items):
        return runs.holding(type(items), runs.whole(items).part(key))
    positions = _at_an_end(key, min(len(items), FEW))
    found = _all(items)[key] if positions is None else [_at(items, k) for k in positions]
    return current().outside.made(found, depth=0)


def _at_an_end(key: slice, reach: int) -> range | None:
    """The positions, if they are the same in any list of at least that length."""
    start, stop = key.start, key.stop
    if key.step is not None or not {type(start), type(stop)} <= {int, type(None)}:
        return None
    if stop is not None and 0 <= (start or 0) < stop <= reach:
        return range(start or 0, stop)
    is_late = start is not None and stop != 0 and -reach <= start < (stop or 0) <= 0
    return range(start, stop or 0) if is_late else None


def adopt(items: list[Any] | collections.deque[Any]) -> None:
    """A method is about to move the items of a window from outside, and needs no number's value."""
    session = current()
    if session.outside.is_guarded(items) and len(items) <= FEW and not session.regions:
        found = session.outside.read_window(items)
        session.write(Contents(items, None, session.outside.birth_of(items)), found)


def as_array(items: list[Any] | collections.deque[Any]) -> Any:
    """A long sequence of floats from outside, which NumPy would convert at each call. Or None."""
    session = current()
    outside = session.outside
    if not session.is_reused or session.plan.is_fixed or not outside.is_open_ended(items):
        return None
    before = outside.original(items)
    if len(before) <= FEW or not all(isinstance(x, float | np.floating) for x in before):
        return None
    appended = list(items)[len(before) :]
    if not all(map(_is_scalar, appended)):
        return None
    found = outside.as_array(items)
    found = found if isinstance(found, Node) else session.arrays.resolved(found)
    if not isinstance(found, Node):
        return None
    return xp.concat([found, as_node(appended)]) if appended else views.fresh(found)


def _picked(items: list[Any], key: Any) -> Any:
    """From a table, if they differ only in their numbers. Otherwise branches choose."""
    position = _position(key, len(items))
    nests = [tree.flatten(item) for item in items]
    are_alike = all(structure == nests[0][1] for _, structure in nests)
    are_numbers = all(_is_scalar(leaf) for leaves, _ in nests for leaf in leaves)
    if (are_alike and are_numbers) or len(items) > _MAX_CHOICES:
        found = runs.joined(items).element(position)
        if id(found) in current().shared:
            choices = [*map(identities.choice_of, items)]
            identity = as_node([x.identity for x in choices])[position]
            options = {k: option for x in choices for k, option in x.options.items()}
            current().choices[id(found)] = Choice(identity, options)
        return found

    def among(start: int, stop: int) -> Any:
        middle = (start + stop) // 2
        if middle == start:
            return items[start]
        is_early = numbers.number(position < middle)
        return branches.choose(is_early, lambda: among(start, middle), lambda: among(middle, stop))

    return among(0, len(items))


def _is_scalar(leaf: Any) -> bool:
    return views.is_scalar(leaf) if isinstance(leaf, Node) else _dtype_of(leaf) is not None


def set_item_of(items: list[Any], key: Any, value: Any) -> None:
    session = current()
    key = _as_index(key)
    session.outside.outline(items)
    count = len(items)
    birth = session.outside.birth_of(items)
    places = (Element(items, k, birth) for k in range(count))
    if not is_symbolic(key) or session.causes_left(key) is not None:
        session.write(Element(items, range(count)[operator.index(key)], birth), value)
        return
    found = _all(items)
    if count > _MAX_CHOICES or any(_dtype_of(x) is None for x in (*found, value)):
        need(key, "which item of a list is assigned to depends on data", "make the list an array")
    position = _position(key, count)
    for number, (location, old) in enumerate(zip(places, found, strict=True)):
        chosen = xp.where(position == number, value, old)
        session.write(location, _like(old, chosen) if numbers.is_number(value) else chosen)


def _item_beside_runs(items: list[Any], key: Any) -> Any:
    marks = [k for k, x in enumerate(items) if hasattr(type(x), "is_run")]
    if type(key) is int and (0 <= key < marks[0] or marks[-1] - len(items) < key < 0):
        return current().outside.read(Element(items, key % len(items), 0))
    last = items[marks[-1]]
    if type(key) is int and key < 0 and isinstance(last, runs.Unfinished):
        back = marks[-1] + 1 - len(items) - key
        if back <= len(last.last):
            return last.last[back - 1]
        recalled = current().plan.recalled
        if recalled.get(last.site, 0) < back <= FEW:
            recalled[last.site] = back
            raise Restart
    run = runs.whole(items).dense()
    return run.element(attempts.in_bounds(run.columns[0], key) if run.columns else key)

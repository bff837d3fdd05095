"""Iterating. What has a length and can be indexed by a loop's index can be looped over natively."""

from __future__ import annotations

import collections
import functools
import gc
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import numpy as np

from gorg.errors import BadValueError, GorgError
from gorg.frontend.numpy import labelled
from gorg.frontend.python import access, lists
from gorg.frontend.python.control import runs
from gorg.frontend.python.control.shots import single
from gorg.frontend.python.libraries import is_users, special
from gorg.frontend.python.session import (
    StandIn,
    current,
    holds_symbols,
    is_symbolic,
    need,
    on_behalf,
)
from gorg.frontend.python.world import arrays
from gorg.frontend.python.world.outside import FEW
from gorg.graph import hooks, scope, symbolic
from gorg.graph.node import Node, as_node
from gorg.ops import namespace as xp
from gorg.ops import numbers
from gorg.ops.effects.checking import guarded, require
from gorg.ops.elementwise.casting import weak_type
from gorg.ops.shapes.measuring import as_bound, as_data, size_of
from gorg.support import frames
from gorg.types import sizes
from gorg.types.local_sizes import is_local
from gorg.types.promotion import Weak

FILTERS = (filter, itertools.dropwhile, itertools.filterfalse, itertools.takewhile)


class Indexed(StandIn):
    """A `range` of symbolic bounds, or a `zip` or the like that has not been started."""

    def __init__(self, count: Any, at: Callable[[Any], Any], *, is_range: bool = False) -> None:
        """A count of None is that of a sequence with no end."""
        self.count = count
        self.at = at
        self.is_range = is_range
        self.birth = next(scope.serials)
        self._started: Iterator[Any] | None = None

    def parts(self) -> Iterable[Any]:
        return (self.count,)

    def rest(self) -> Indexed:
        count = (
            None
            if self.count is None
            else _public(sizes.maximum(symbolic.as_size(self.count) - 1, 0))
        )
        return Indexed(count, lambda i: self.at(_shifted(i, 1, 1)), is_range=True)

    def taken(self) -> Indexed | None:
        """For a loop, which uses an iterator up. None if it has been started."""
        if self.is_range:
            return self
        if self._started is not None:
            return None
        _require_young(self.birth)
        self._started = _used_up()
        return Indexed(self.count, self.at, is_range=True)

    def __iter__(self) -> Iterator[Any]:
        return self._items() if self.is_range else self

    def _items(self) -> Iterator[Any]:
        try:
            positions = itertools.count() if self.count is None else range(known(self.count))
        except GorgError as error:
            clues = current().clues(error)
            clues.is_count = True
            clues.operands = [self.count]
            raise
        return map(self.at, positions)

    def __next__(self) -> Any:
        _require_young(self.birth)
        self._started = self._started or self._items()
        return next(self._started)

    def packed(self, *_: Any) -> Any:
        need(self.count, "a range or an iterator that depends on data cannot outlive the call")


def _used_up() -> Iterator[Any]:
    need(None, "an iterator is used again after a native loop over it", "make it a list")
    yield


def _require_young(birth: float) -> None:
    session = current()
    if birth < 0 and session.is_reused:
        advice = "pass its next item as an argument"
        need(None, "an iterator from outside the function would differ at each call", advice)
    if max(birth, 0) < session.threshold:
        need(
            None,
            "an iterator is advanced in a loop or a branch on data",
            "index a list or an array",
        )


def _sources(iterator: Any) -> Iterator[Any]:
    """Itself, and the iterators that it takes its items from."""
    if hasattr(type(iterator), "__next__"):
        yield iterator
        for part in gc.get_referents(iterator):
            for source in part if type(part) is tuple else [part]:
                yield from _sources(source)


def _runs_users_code(iterator: Any) -> bool:
    frame = getattr(iterator, "gi_frame", None)
    if is_users(special(iterator, "__next__")) or (frame and frames.is_users(frame)):
        return True
    if isinstance(iterator, FILTERS):
        return True
    callbacks = (x for x in gc.get_referents(iterator) if type(x) is functools.partial)
    return any(x.func is hooks.calls.call for x in callbacks)


def overrun(iterator: Any, test: Any) -> None:
    """A loop is to take all its items, though the test, which is on data, may end that sooner."""
    for source in _sources(iterator):
        if _runs_users_code(source):
            refuse_to_overrun(test)
        current().overrun[id(source)] = source


def refuse_to_overrun(test: Any) -> NoReturn:
    problem = "a loop over a generator would end where the data says"
    need(test, problem, "make it a list, or move its steps into a while loop")


def require_unshared(value: Any) -> None:
    """If it is an iterator, it is about to be advanced."""
    spent = current().overrun
    if spent and any(id(x) in spent for x in _sources(value)):
        need(None, "an iterator is used again after a loop that the data ends", "index a list")
    if special(value, "__next__") is not None and not is_users(special(value, "__next__")):
        _require_young(value.birth if type(value) is Indexed else current().outside.birth_of(value))


def known(count: Any) -> int:
    """It is refused if it is symbolic, in a way that the plan can learn from."""
    return operator.index(count)


def _public(size: sizes.Size) -> Any:
    return symbolic.public(size, as_node)


def _shifted(position: Any, start: Any, step: Any) -> Any:
    """`start + step * position`, which is in a range and so needs no check."""
    if type(start) is type(step) is int and (start, step) == (0, 1):
        return position
    if all(map(symbolic.is_size, (position, start, step))):
        return _public(
            symbolic.as_size(start) + symbolic.as_size(step) * symbolic.as_size(position)
        )
    return numbers.number(as_node(start) + as_node(step) * as_node(position))


def make_range(*bounds: Any) -> Any:
    if not holds_symbols(bounds) or not 1 <= len(bounds) <= 3:
        return range(*bounds)
    current().prefer(bounds, int)
    found = [as_bound(x, "each argument of range") for x in bounds]
    start, stop, step = (0, *found, 1) if len(found) == 1 else (*found, 1)[:3]
    if step == 0 and type(step) is int:
        raise ValueError("range() arg 3 must not be zero")
    if type(step) is int and not isinstance(start, Node) and not isinstance(stop, Node):
        span = stop - start if step > 0 else start - stop
        count = sizes.maximum(sizes.ceil_divide(span, abs(step)), 0)
    elif type(step) is int:
        ends = as_data(stop), as_data(start)
        high, low = ends if step > 0 else ends[::-1]
        count = size_of(high - low if abs(step) == 1 else (high - low - 1) // abs(step) + 1)
    else:
        stride = guarded(as_data(step), as_data(step) != 0, BadValueError, "the step is zero")
        count = size_of((as_data(stop) - as_data(start) - xp.sign(stride)) // stride + 1)
    first, each = (x if isinstance(x, Node) else _public(x) for x in (start, step))
    return Indexed(_public(count), lambda i: _shifted(i, first, each), is_range=True)


def _is_indexable(value: Any) -> bool:
    if type(value) is Indexed:
        return value.is_range or value._started is None
    if isinstance(value, Node) or arrays.is_plain(value):
        return isinstance(value, Node) or (value.ndim > 0 and value.dtype.kind in "biufc")
    if type(value) in (list, tuple):
        return runs.has_runs(value) or (
            len(value) > FEW and (lists.is_repeated(value) or lists.is_numbers(value))
        )
    return type(value) is range or type(value) is labelled.Labelled


def indexed(value: Any) -> Indexed | None:
    value = single(value)
    if not _is_indexable(value):
        return None
    if type(value) is Indexed:
        return value.taken()
    if type(value) is range:
        count = max(-((value.start - value.stop) // value.step), 0)
        return Indexed(count, lambda i: _shifted(i, value.start, value.step), is_range=True)
    if runs.has_runs(value):
        run = runs.whole(value).dense()
        return Indexed(run.count, functools.partial(_turn, value, run.element), is_range=True)
    at = labelled.element if type(value) is labelled.Labelled else access.item
    each = functools.partial(_turn, value, functools.partial(at, value))
    return Indexed(length(value), each, is_range=True)


def _turn(items: Any, at: Callable[[Any], Any], position: Any) -> Any:
    regions = current().regions
    if type(items) is list and regions and is_symbolic(position):
        regions[-1].iterated = items
    return at(position)


def length(value: Any) -> Any:
    value = labelled.stripped(single(value))
    method = special(value, "__len__")
    if is_users(method):
        return hooks.calls.call(method, value)
    if type(value) is Indexed and value.is_range:
        return value.count
    if isinstance(value, Node):
        if value.type.shape.row is None and not value.ndim:
            return len(value)  # It raises.
        current().is_imperative = True
        return value.shape[0]
    if runs.has_runs(value):
        return lists.length_with_runs(value)
    outside = current().outside
    if isinstance(value, list | dict | set | collections.deque):
        outside.outline(value)
    elif not isinstance(value, tuple):
        outside.survey(value)
    return len(value)


def measured(value: Any) -> Any:
    """`len`, for the user's own code."""
    is_plain = type(value) is list and not runs.has_runs(value)
    return current().outside.length(value) if is_plain else length(value)


def part_of(whole: Indexed, key: Any) -> Any:
    """`range(n)[key]`"""
    if type(key) is slice and key == slice(None, None, -1):
        return Indexed(whole.count, backwards(whole).at, is_range=True)
    positions = range(known(whole.count))[key]
    return [*map(whole.at, positions)] if type(key) is slice else whole.at(positions)


def _of_iterator(iterator: Any) -> Iterator[Any]:
    while True:
        try:
            yield hooks.calls.call(special(iterator, "__next__"), iterator)
        except StopIteration:
            return


def elements(value: Any, pattern: Any = None) -> Iterator[Any]:
    """Python's own turns. With the `pattern` of a target, each is ready to be unpacked."""
    found = _elements(single(value))
    return found if pattern is None else (unpacked(x, pattern) for x in found)


def _elements(value: Any) -> Iterator[Any]:
    session = current()
    if runs.has_runs(value):
        run = runs.whole(value).dense()
        if type(run.count) is not int:
            run.refuse()
        return map(run.element, range(run.count))
    if type(value) is tuple or type(value) is range:
        return iter(value)
    if type(value) in (list, dict, collections.deque):
        session.outside.outline(value)
        return iter(value) if type(value) is dict else lists.each(value)
    if arrays.is_plain(value) and value.ndim:
        return (access.item(value, position) for position in range(len(value)))
    if is_users(special(value, "__iter__")):
        value = hooks.calls.call(special(value, "__iter__"), value)
    elif special(value, "__iter__") is None and is_users(special(value, "__getitem__")):
        return _by_position(value)
    if is_users(special(value, "__next__")):
        return _of_iterator(value)
    require_unshared(value)
    session.require_known(value.operands if type(value) is np.nditer else ())
    session.outside.survey(value)
    return map(session.outside.made, on_behalf(iter, value))


def _by_position(value: Any) -> Iterator[Any]:
    for position in itertools.count():
        try:
            yield access.item(value, position)
        except IndexError:
            return


def unpacked(value: Any, pattern: Any) -> Any:
    """What Python can unpack into a target of this pattern, with no hook."""
    if not isinstance(pattern, tuple):
        return value
    is_open = "*" in pattern
    value = single(value)
    if isinstance(value, Node) and not is_open and value.type.shape.row is None and value.ndim:
        count = value.shape[0]
        if is_local(symbolic.as_size(count)):
            require(
                as_node(count) == len(pattern), BadValueError, f"expected {len(pattern)} values"
            )
            value = [access.item(value, position) for position in range(len(pattern))]
    items = list(itertools.islice(elements(value), None if is_open else len(pattern) + 1))
    if is_open and len(items) >= len(pattern) - 1:
        star = pattern.index("*")
        pattern = (*pattern[:star], *[None] * (len(items) + 1 - len(pattern)), *pattern[star + 1 :])
    return [*map(unpacked, items, pattern)] if len(items) == len(pattern) else items


def zipped(*iterables: Any, strict: bool = False) -> Any:
    iterables = tuple(map(single, iterables))
    iterators = [id(x) for x in iterables if type(x) is Indexed and not x.is_range]
    is_repeated = len({*iterators}) < len(iterators)
    if not iterables or is_repeated or not all(map(_is_indexable, iterables)):
        return on_behalf(zip, *map(elements, iterables), strict=strict)
    parts = [x for x in map(indexed, iterables) if x is not None]
    counts = [symbolic.as_size(x.count) for x in parts if x.count is not None]
    for other in counts[1:] if strict else ():
        if other != counts[0]:
            require(as_data(other) == as_data(counts[0]), BadValueError, "the lengths differ")
    count = _public(functools.reduce(sizes.minimum, counts)) if counts else None
    return Indexed(count, lambda i: tuple(part.at(i) for part in parts))


def unzipped(function: Any, rows: Any) -> Any:
    """`function(*rows)`, where the function is called `zip`."""
    if function is not zip or not runs.has_runs(single(rows)):
        return hooks.calls.call(function, *elements(rows))
    run = runs.whole(single(rows)).dense()
    require(as_node(run.count) > 0, BadValueError, "the list is empty, and zip would give nothing")
    return on_behalf(iter, tuple(runs.holding(tuple, x) for x in run.unzipped()))


def counted(start: Any = 0, step: Any = 1) -> Any:
    if not all(weak_type(x) is Weak.INT for x in (start, step)):
        return on_behalf(itertools.count, start, step)
    return Indexed(None, lambda i: _shifted(i, start, step))


def enumerated(iterable: Any, start: Any = 0) -> Any:
    return zipped(counted(start), iterable)


def backwards(sequence: Any) -> Any:
    sequence = single(sequence)
    method = special(sequence, "__reversed__")
    if is_users(method):
        return hooks.calls.call(method, sequence)
    is_iterator = type(sequence) is Indexed and not sequence.is_range
    whole = None if is_iterator else indexed(sequence)
    if whole is None:
        is_plain = type(sequence) in (list, tuple)
        current().outside.survey(None if is_plain else sequence)
        return on_behalf(reversed, list(elements(sequence)) if is_plain else sequence)
    return Indexed(whole.count, lambda i: whole.at(_shifted(i, whole.count - 1, -1)))


def product(*iterables: Any, repeat: int = 1) -> Any:
    iterables = tuple(map(single, iterables))
    if not iterables or not all(map(_is_indexable, iterables)):
        return on_behalf(itertools.product, *map(elements, iterables), repeat=repeat)
    parts = [x for x in map(indexed, iterables) if x is not None] * repeat

    def at(position: Any) -> tuple[Any, ...]:
        found = []
        for part in reversed(parts[1:]):
            count = _public(sizes.maximum(symbolic.as_size(part.count), 1))
            found.append(part.at(position % count))
            position = position // count
        return parts[0].at(position), *reversed(found)

    return Indexed(_public(sizes.product([symbolic.as_size(x.count) for x in parts])), at)


def coordinates(*shape: Any) -> Any:
    """`np.ndindex`"""
    counts = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return product(*map(make_range, counts))


def located(array: Any) -> Any:
    """`np.ndenumerate`"""
    places = coordinates(hooks.calls.call(np.shape, array))
    return Indexed(places.count, lambda i: (places.at(i), access.item(array, places.at(i))))


def pairwise(iterable: Any, /) -> Any:
    whole = indexed(iterable)
    if whole is None:
        return on_behalf(itertools.pairwise, elements(iterable))
    return zipped(whole, whole.rest())

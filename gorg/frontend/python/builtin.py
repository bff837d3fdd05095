"""Python's own functions and methods that need more than their operands' protocols."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
import operator
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from gorg.frontend.numpy import labelled
from gorg.frontend.python import (
    access,
    attributes,
    comprehensions,
    lists,
    operators,
    sequences,
    text,
)
from gorg.frontend.python.control import attempts, branches, runs
from gorg.frontend.python.control.shots import OneOf, single
from gorg.frontend.python.libraries import (
    is_users,
    special,
)
from gorg.frontend.python.session import (
    current,
    holds_symbols,
    is_symbolic,
    on_behalf,
)
from gorg.frontend.python.syntax.expressions import OPERATORS
from gorg.frontend.python.world import arrays, changes
from gorg.frontend.python.world.locations import UNBOUND, Attribute, Contents, Entry
from gorg.graph import hooks
from gorg.graph.node import Node, as_node
from gorg.graph.protocols import Outranking
from gorg.ops import namespace as xp
from gorg.ops import numbers
from gorg.support import behalf

Row = Callable[..., Any]


def class_of(value: Any) -> Any:
    """The one that it would have in plain Python."""
    if type(value) is OneOf:
        return branches.for_each(value, class_of)
    if type(value) is sequences.Indexed and value.is_range:
        return range
    if isinstance(value, Outranking):
        return value._kind
    return behalf.call(getattr, value, "__class__") if is_symbolic(value) else type(value)


def _isinstance(value: Any, kinds: Any, /) -> Any:
    if type(value) is OneOf:
        return branches.for_each(value, lambda option: _isinstance(option, kinds))
    return (
        behalf.call(isinstance, value, kinds) or issubclass(class_of(value), kinds)
        if is_symbolic(value) or isinstance(value, Outranking)
        else isinstance(value, kinds)
    )


def _getattr(owner: Any, name: str, default: Any = UNBOUND, /) -> Any:
    if type(owner) is OneOf and default is not UNBOUND:
        return branches.for_each(owner, lambda option: _getattr(option, name, default))
    try:
        return attributes.attribute(owner, name)
    except AttributeError:
        if default is UNBOUND:
            raise
        return default


def _hasattr(owner: Any, name: str, /) -> Any:
    if type(owner) is OneOf:
        return branches.for_each(owner, lambda option: _hasattr(option, name))
    if isinstance(owner, Node) or arrays.is_plain(owner):
        return hasattr(class_of(owner), name) or (isinstance(owner, Node) and hasattr(owner, name))
    if labelled.is_buffer(owner):
        return hasattr(class_of(owner), name)
    missing = object()
    return _getattr(owner, name, missing) is not missing


def store(owner: Any, name: str, value: Any, /) -> None:
    """`object.__setattr__`"""
    session = current()
    session.outside.slot_of(owner)
    session.write(Attribute(owner, name, session.outside.birth_of(owner)), value)


def _next(iterator: Any, *default: Any) -> Any:
    if type(iterator) is comprehensions.Generator:
        return comprehensions.first(iterator, *default)
    if is_users(special(iterator, "__next__")):
        return next(sequences.elements(iterator), *default)
    sequences.require_unshared(iterator)
    return on_behalf(next, iterator, *default)


def _sorted(iterable: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    items = list(sequences.elements(iterable))
    keys = items if key is None else [hooks.calls.call(key, item) for item in items]
    way = -1 if reverse else 1
    if holds_symbols(keys) and lists.is_numbers(keys):
        order = as_node(keys[::way]).argsort()
        whole = runs.joined(items[::way])
        return on_behalf(list, [whole.element(order[k]) for k in range(len(items))][::way])
    changes.expose_operands(keys)
    positions = on_behalf(sorted, range(len(items)), key=keys.__getitem__, reverse=reverse)
    return on_behalf(list, map(items.__getitem__, positions))


def _sort(items: list[Any], /, **options: Any) -> None:
    access.set_item(items, slice(None), _sorted(items, **options))


def _index(items: Any, value: Any, /, *bounds: Any) -> Any:
    if bounds or not holds_symbols((items, value)):
        return hooks.natives.call(items.index, (value, *bounds), {}, is_hooked=False)
    found = None
    for position, item in reversed(list(enumerate(sequences.elements(items)))):
        test = operators.is_match(item, value)
        found = branches.choose(test, lambda k=position: k, lambda last=found: last)  # type: ignore[misc]

    def missing() -> None:
        raise attempts.raised(ValueError("the value is not in the list"))

    return branches.choose(operators.compare("is", found, None), missing, lambda: single(found))


def _count(items: Any, value: Any, /) -> Any:
    if not holds_symbols((items, value)):
        return hooks.natives.call(items.count, (value,), {}, is_hooked=False)
    loops = comprehensions.loops_over(items)
    matches = comprehensions.listed(
        lambda emit: loops(lambda item: emit(lambda: operators.is_match(item(), value)))
    )
    return comprehensions.total(matches)


def _bisect(function: Any, side: str, items: Any, value: Any, *bounds: Any, **options: Any) -> Any:
    operands = access.operands((items, value))
    if bounds or options or not holds_symbols(operands):
        return hooks.natives.call(function, (items, value, *bounds), options, is_hooked=False)
    return numbers.number(xp.searchsorted(as_node(operands[0]), operands[1], side=side))


def _collection(kind: type, iterable: Any = ()) -> Any:
    items = list(sequences.elements(iterable))
    for key in items:
        access.require_key(key)
    return on_behalf(kind, items)


def _hash(value: Any, /) -> int:
    access.require_key(value)
    return hash(value)


def _id(value: Any, /) -> int:
    session = current()
    root = session.arrays.root_with(value) if isinstance(value, Node) else None
    slot = root.slot if root else session.outside.real(value)
    if slot is None:
        session.outside.pin(value)
        return id(value)
    session.outside.guards.pin(slot)
    return id(slot.value)


def _get(table: dict[Any, Any], key: Any, default: Any = None, /) -> Any:
    access.require_key(single(key))
    found = current().outside.read(Entry(table, key, 0))
    return default if found is UNBOUND else found


def _set_default(table: dict[Any, Any], key: Any, default: Any = None, /) -> Any:
    if _get(table, key, UNBOUND) is UNBOUND:
        access.set_item(table, key, default)
    return access.item(table, key)


def _reverse(items: list[Any], /) -> None:
    if not runs.has_runs(items):
        hooks.natives.call(items.reverse, (), {}, is_hooked=False)
        return
    session = current()
    location = Contents(items, None, session.outside.birth_of(items))
    session.write(location, [runs.whole(items).part(slice(None, None, -1))])


def _keys(table: dict[Any, Any]) -> Any:
    current().outside.outline(table)
    return on_behalf(table.keys)


class _Read(Mapping[Any, Any]):
    """A dict as the hooks read it, which may be with nodes for numbers."""

    def __init__(self, table: dict[Any, Any]) -> None:
        self._table = table

    def __getitem__(self, key: Any) -> Any:
        return access.item(self._table, key)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._table)

    def __len__(self) -> int:
        return len(self._table)


def _view(method: str, table: dict[Any, Any]) -> Any:
    is_same = all(map(operator.is_, access.mapping(table).values(), table.values()))
    return on_behalf(getattr(table if is_same else _Read(table), method))


def hooked(function: Any) -> Any:
    """For a library to call back."""
    is_plain = callable(function) and not isinstance(function, type) and not is_symbolic(function)
    return functools.partial(hooks.calls.call, function) if is_plain else function


def _mapped(function: Callable[..., Any], first: Any, /, *iterables: Any, **keywords: Any) -> Any:
    each = functools.partial(hooks.calls.call, first)
    if function is not map:
        each = functools.partial(_passes, bool if first is None else first)
    return on_behalf(function, each, *map(sequences.elements, iterables), **keywords)


def _passes(test: Any, item: Any) -> bool:
    return operators.decided(operators.truth(hooks.calls.call(test, item)))


def _iter(value: Any, /, *sentinel: Any) -> Any:
    found = iter(hooked(value), *sentinel) if sentinel else sequences.elements(value)
    return current().outside.made(found, depth=0)


def _reduce(function: Any, iterable: Any, /, *start: Any) -> Any:
    return functools.reduce(
        functools.partial(hooks.calls.call, function), sequences.elements(iterable), *start
    )


def _type(*args: Any) -> Any:
    return class_of(*args) if len(args) == 1 else type(*args)


_COMPARISONS = ("eq", "ge", "gt", "le", "lt", "ne")
_ARITHMETIC = [x for x in OPERATORS.values() if hasattr(operator, f"__i{x}__")]


@functools.cache
def _rows() -> dict[Any, Row]:
    """What stands for each of Python's own functions, whatever its arguments are."""
    partial = functools.partial
    return {
        **{getattr(operator, f"__{x}__"): partial(operators.binary, x) for x in _ARITHMETIC},
        **{getattr(operator, f"__i{x}__"): partial(operators.in_place, x) for x in _ARITHMETIC},
        **{getattr(operator, x): partial(operators.compare, x) for x in _COMPARISONS},
        **{kind: partial(text.shown, kind) for kind in (ascii, repr, str)},
        **{kind: partial(_collection, kind) for kind in (frozenset, set)},
        **{kind: partial(_mapped, kind) for kind in (map, *sequences.FILTERS)},
        **{kind: partial(comprehensions.extreme, kind.__name__) for kind in (max, min)},
        all: comprehensions.is_all,
        any: comprehensions.is_any,
        bisect.bisect_left: partial(_bisect, bisect.bisect_left, "left"),
        bisect.bisect_right: partial(_bisect, bisect.bisect_right, "right"),
        bool: lambda value=False: operators.truth(value),
        delattr: lambda owner, name: attributes.set_attribute(owner, name, UNBOUND),
        enumerate: sequences.enumerated,
        format: lambda value, specification="": text.formatted(value, "", specification),
        functools.reduce: _reduce,
        getattr: _getattr,
        hasattr: _hasattr,
        hash: _hash,
        id: _id,
        isinstance: _isinstance,
        iter: _iter,
        itertools.count: sequences.counted,
        itertools.pairwise: sequences.pairwise,
        itertools.product: sequences.product,
        len: sequences.measured,
        list: comprehensions.to_list,
        math.prod: comprehensions.product,
        next: _next,
        np.ndenumerate: sequences.located,
        np.ndindex: sequences.coordinates,
        object.__setattr__: store,
        operator.getitem: access.item,
        operator.setitem: access.set_item,
        range: lambda *bounds: sequences.make_range(*map(access.operand, bounds)),
        reversed: sequences.backwards,
        setattr: attributes.set_attribute,
        sorted: _sorted,
        sum: comprehensions.total,
        tuple: comprehensions.to_tuple,
        type: _type,
        vars: lambda owner: attributes.attribute(owner, "__dict__"),
        zip: sequences.zipped,
    }


@functools.cache
def _methods() -> dict[tuple[type, str], Row]:
    return {
        (dict, "get"): _get,
        (dict, "items"): functools.partial(_view, "items"),
        (dict, "keys"): _keys,
        (dict, "setdefault"): _set_default,
        (dict, "values"): functools.partial(_view, "values"),
        (list, "append"): access.append,
        (list, "copy"): comprehensions.to_list,
        (list, "count"): _count,
        (list, "index"): _index,
        (list, "reverse"): _reverse,
        (list, "sort"): _sort,
        (list, "extend"): access.extend,
        (str, "format"): functools.partial(text.made_by, str.format),
        (str, "join"): lambda glue, parts: text.made_by(
            str.join, glue, comprehensions.to_list(parts)
        ),
    }


CONSUMERS = (all, any, list, math.prod, max, min, next, sum, tuple)


def row_for(function: Any) -> Row | None:
    is_hashable = isinstance(
        function, type | types.BuiltinFunctionType | types.WrapperDescriptorType
    )
    return _rows().get(function) if is_hashable else None


def method_for(owner: Any, name: str) -> Row | None:
    return _methods().get((type(owner), name))

"""The hooks that read and assign names and items."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from gorg.frontend.numpy import labelled, views
from gorg.frontend.python import lists, sequences
from gorg.frontend.python.control import attempts, branches, runs
from gorg.frontend.python.control.shots import OneOf, single
from gorg.frontend.python.libraries import is_users, special
from gorg.frontend.python.session import current, holds_symbols, is_symbolic, need, on_behalf
from gorg.frontend.python.world import arrays, changes
from gorg.frontend.python.world.guards import is_atom
from gorg.frontend.python.world.locations import (
    UNBOUND,
    Cell,
    Entry,
    Tail,
)
from gorg.frontend.python.world.outside import FEW
from gorg.graph import hooks
from gorg.graph.node import Node, Variable
from gorg.support import behalf

_F = TypeVar("_F", bound=Callable[..., Any])


class _Key:
    def __getitem__(self, key: Any) -> Any:
        return key


KEY = _Key()


def operand(value: Any) -> Any:
    """As an operator or a library is to have it."""
    value = single(value)
    if arrays.is_plain(value):
        return current().arrays.resolved(value)
    if isinstance(value, np.ndarray):  # A matrix, say, or a masked array.
        current().arrays.require_known(value)
    reshaped = current().reshaped if isinstance(value, Node) else None
    return reshaped.get(value, value) if reshaped else value


def operands(value: Any) -> Any:
    """The same for each part of a key, or of an argument of NumPy's."""
    value = labelled.plain(single(value))
    kind = type(value)
    if kind is slice:
        return slice(*map(operand, (value.start, value.stop, value.step)))
    data = lists.as_array(value) if kind in (list, collections.deque) else None
    if data is not None:
        return data
    if kind is collections.deque and (len(value) <= FEW or holds_symbols(list(value))):
        return operands(list(sequences.elements(value)))
    if kind is not tuple and kind is not list:
        return operand(value)
    if runs.has_runs(value):
        return runs.whole(value).array()
    if all(map(is_atom, value)) and len(value) > FEW:
        current().outside.survey(value)
        return value
    parts = [*map(operands, sequences.elements(value))]
    return value if all(map(operator.is_, parts, value)) else kind(parts)


def local(value: Any, name: str) -> Any:
    if type(value) is OneOf:
        value.title = value.title if name[0] == "%" else name
        return value.without(UNBOUND, "has no value on the path that was taken")
    return value


def _named(reader: Callable[[], Any]) -> Cell | Entry:
    """The variable that a function of no more than `lambda: name` reads."""
    outside = current().outside
    code = reader.__code__
    if reader.__closure__ and not code.co_names:  # To name `super` is to get a cell too.
        (cell,) = reader.__closure__
        return Cell(cell, code.co_freevars[0], outside.birth_of(cell))
    return Entry(reader.__globals__, code.co_names[0], outside.birth_of(reader.__globals__))


def outer(reader: Callable[[], Any]) -> Any:
    """A global variable, a builtin, or one of a function that is not being traced."""
    location = _named(reader)
    if type(location) is Cell and location.peek() is UNBOUND:
        return reader()
    value = current().outside.read(location)
    return reader() if value is UNBOUND else local(value, location.name)


def enter(names: Callable[[], Any]) -> None:
    """A function begins, whose inner functions assign to these."""
    for cell in names.__closure__ or ():
        current().outside.made(cell, depth=0)


class Named:
    """The target of an assignment to a name that is global or nonlocal."""

    def __init__(self, reader: Callable[[], Any]) -> None:
        vars(self)["_location"] = _named(reader)

    def __setattr__(self, _: str, value: Any) -> None:
        current().write(vars(self)["_location"], value)

    def __delattr__(self, _: str) -> None:
        current().write(vars(self)["_location"], UNBOUND)


def display(value: Any) -> Any:
    """A list, a dict, a set or a generator that has just been made."""
    if isinstance(value, dict | set):
        for key in value:
            require_key(key)
    return current().outside.made(value, depth=0)


def require_key(key: Any) -> None:
    """It is about to be hashed. An array is its own key, but a number would equal no other."""
    for part in key if type(key) is tuple else (key,):
        is_array = isinstance(part, Node) and (
            isinstance(part, Variable) or not views.is_scalar(part)
        )
        if is_symbolic(part) and not is_array:
            need(part, "a value that depends on data cannot be a key", "index an array by it")
        if is_users(special(part, "__hash__")):
            changes.expose(part)
        elif not is_atom(part):
            current().outside.pin(part)


def mapping(value: Any) -> Any:
    """The operand of `**`."""
    value = single(value)
    if type(value) is not dict:
        current().outside.survey(value)
        return value
    return {key: item(value, key) for key in sequences.elements(value)}


def subject(value: Any) -> Any:
    """Of a `match`, whose patterns read it with no hook."""
    return changes.exposed(single(value))


def for_each_option(hook: _F) -> _F:
    """The data may have chosen among objects or keys, as its first two operands."""

    @functools.wraps(hook)
    def chosen(*operands: Any) -> Any:
        owner, key, *rest = operands
        if type(owner) is OneOf:
            owner = owner.without(None, "is None")
        if type(owner) is OneOf and not any(map(is_symbolic, owner.options.values())):
            return branches.for_each(owner, lambda x: chosen(x, key, *rest))
        if type(key) is OneOf and isinstance(owner, dict):
            return branches.for_each(key, lambda x: chosen(owner, x, *rest))
        return hook(single(owner), key, *rest)

    return cast(_F, chosen)


@for_each_option
def item(owner: Any, key: Any) -> Any:
    session = current()
    if isinstance(owner, Node) or arrays.is_plain(owner):
        key = _key(key)
        owner = operand(owner)
        if not isinstance(owner, Node) and holds_symbols(key):
            owner = session.arrays.lifted(owner)
        return on_behalf(operator.getitem, owner, attempts.in_bounds(owner, key))
    key = single(key)
    if labelled.is_involved((owner, key), operand) and labelled.is_labelled(owner):
        return labelled.item(owner, operand(key))
    method = special(owner, "__getitem__")
    if is_users(method):
        return hooks.calls.call(method, owner, key)
    if type(owner) is dict:
        require_key(key)
        value = session.outside.read(Entry(owner, key, 0))
        return owner[key] if value is UNBOUND else value
    if isinstance(owner, tuple) and method is special((), "__getitem__"):
        owner = tuple(owner)
    if type(owner) in (list, tuple) and type(key) is not slice:
        return lists.item_of(owner, operand(key))
    if type(owner) is list or runs.has_runs(owner):
        return lists.part_of(owner, operands(key))
    if type(owner) is sequences.Indexed and owner.is_range:
        return sequences.part_of(owner, key)
    if id(owner) in hooks.grids.INDEXERS:
        key = operands(key)
        session.prefer(key, int)
        if holds_symbols(operands(key)):
            return behalf.call(hooks.grids.INDEXERS[id(owner)], key)
    if isinstance(owner, dict):
        require_key(key)
    return hooks.natives.call(operator.getitem, (owner, key), {}, is_hooked=False)


def _key(key: Any) -> Any:
    """The same object if it can be, by which `x[key] += y` is recognised."""
    found = operands(key)
    if type(key) is slice and all(
        map(operator.is_, *((x.start, x.stop, x.step) for x in (key, found)))
    ):
        return key
    parts = key if type(key) is tuple else ()
    if parts and all(_key(part) is part for part in parts):
        return key
    return tuple(map(_as_positions, found)) if parts else _as_positions(found)


def _as_positions(part: Any) -> Any:
    return np.zeros(0, int) if type(part) is range and not part else part


@for_each_option
def set_item(owner: Any, key: Any, value: Any) -> None:
    """UNBOUND deletes it."""
    session = current()
    is_deleted = value is UNBOUND
    args = () if is_deleted else (value,)
    function = operator.delitem if is_deleted else operator.setitem
    if (isinstance(owner, Node) or arrays.is_plain(owner)) and not is_deleted:
        key = _key(key)
        value = operands(value)
        if not isinstance(owner, Node):
            owner = session.arrays.target(owner, holds_symbols((key, value)))
        owner = operand(owner)
        behalf.call(operator.setitem, owner, attempts.in_bounds(owner, key), value)
        return
    key = single(key)
    labelled.require_changeable(owner, operand(value))
    method = special(owner, "__delitem__" if is_deleted else "__setitem__")
    birth = session.outside.birth_of(owner)
    if is_users(method):
        hooks.calls.call(method, owner, key, *args)
    elif type(owner) is dict and not is_deleted:
        require_key(key)
        session.outside.slot_of(owner)
        session.write(Entry(owner, key, birth), value)
    elif (
        type(owner) is list
        and not is_deleted
        and type(key) is not slice
        and not runs.has_runs(owner)
    ):
        lists.set_item_of(owner, operand(key), value)
    else:
        if isinstance(owner, dict):
            require_key(key)
        changes.require_changeable(owner, key)
        hooks.natives.call(function, (owner, key, *args), {}, is_hooked=False)


class Target:
    """Of an assignment or a `del`. Its key is that of an item, or the name of an attribute."""

    def __init__(self, setter: Callable[[Any, Any, Any], None], owner: Any) -> None:
        self._setter = setter
        self._owner = owner

    def __setitem__(self, key: Any, value: Any) -> None:
        self._setter(self._owner, key, value)

    def __delitem__(self, key: Any) -> None:
        self._setter(self._owner, key, UNBOUND)


Items = functools.partial(Target, set_item)


def append(items: list[Any], value: Any) -> None:
    extend(items, (value,))


def extend(items: list[Any], more: Any) -> None:
    session = current()
    if runs.has_runs(more):
        session.outside.survey(more)
        session.with_runs[id(items)] = items
    found = list(more if runs.has_runs(more) else sequences.elements(more))
    session.outside.slot_of(items)
    session.announce(Tail(items, None, session.outside.birth_of(items)))
    items.extend(found)

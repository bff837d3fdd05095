"""The hooks that read and assign: names, attributes and items."""

from __future__ import annotations

import collections
import functools
import importlib
import operator
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from gorg.frontend.numpy import labelled, mutation, views
from gorg.frontend.python import lists, sequences
from gorg.frontend.python.control import attempts, branches, runs
from gorg.frontend.python.control.shots import OneOf, single
from gorg.frontend.python.libraries import is_users, library_of, special
from gorg.frontend.python.session import current, holds_symbols, is_symbolic, need, on_behalf
from gorg.frontend.python.world import arrays, changes
from gorg.frontend.python.world.guards import is_atom
from gorg.frontend.python.world.locations import (
    UNBOUND,
    Attribute,
    Cell,
    Entry,
    Tail,
    stored,
)
from gorg.frontend.python.world.outside import FEW, is_object
from gorg.graph import hooks
from gorg.graph.node import Node, Variable
from gorg.support import behalf

_F = TypeVar("_F", bound=Callable[..., Any])

# What is known of an array from outside, whatever its elements are.
_DESCRIPTIONS = ("dtype", "itemsize", "nbytes", "ndim", "shape", "size")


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


def _of_array(array: np.ndarray, name: str) -> Any:
    session = current()
    if name in _DESCRIPTIONS:
        session.arrays.root_of(array)
        return getattr(array, name)
    is_numpys = hasattr(np.ndarray, name)
    if is_numpys and callable(getattr(np.ndarray, name)):
        return getattr(array, name)
    if name == "flat" or (not is_numpys and hasattr(Node, name) and name[0] != "_"):
        return _of_node(session.arrays.lifted(array), name)
    found = session.arrays.resolved(array)
    return _of_node(found, name) if isinstance(found, Node) else on_behalf(getattr, array, name)


def _of_node(node: Node, name: str) -> Any:
    if name == "flat":
        return mutation.flat(node)
    if name in ("item", "tolist"):
        return lambda *args: hooks.natives.of_array(node, name, args, {})
    if name in ("itemsize", "nbytes") and isinstance(node.dtype, np.dtype):
        return node.dtype.itemsize * (node.size if name == "nbytes" else 1)
    is_missing = not hasattr(type(node), name) and not name.startswith("_")
    if is_missing and hasattr(behalf.call(getattr, node, "__class__"), name):
        need(node, f"{name} needs the value of an array or a number that depends on data")
    return behalf.call(getattr, node, name)


def _for_each_option(hook: _F) -> _F:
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


@_for_each_option
def attribute(owner: Any, name: str) -> Any:
    try:
        return _attribute(owner, name)
    except AttributeError as error:
        if error.obj is owner and not is_symbolic(owner):  # As without gorg.
            current().raised.append(error)
            if current().outside.is_known(owner) and type(owner).__dictoffset__:
                current().outside.read(Attribute(owner, name, 0))
        raise


def _attribute(owner: Any, name: str) -> Any:
    if arrays.is_plain(owner):
        return _of_array(owner, name)
    if isinstance(owner, Node):
        return _of_node(operand(owner), name)
    if isinstance(owner, types.ModuleType):
        location = Entry(vars(owner), name, 0)
        value = UNBOUND if library_of(owner) else current().outside.read(location)
        return getattr(owner, name) if value is UNBOUND else value
    if isinstance(owner, type) and library_of(owner) is None:
        return _of_class(owner, name, None)
    if is_object(owner) and not isinstance(owner, type | super):
        return _of_object(owner, name)
    if type(owner) is super:
        return _of_parent(owner, name)
    if is_users(owner) and name in vars(owner):
        return current().outside.read(Attribute(owner, name, 0))
    if is_users(owner) and name in ("__name__", "__qualname__"):
        return current().outside.follow(owner, f"{{owner}}.{name}", None, getattr(owner, name))
    found = behalf.call(getattr, owner, name)
    if isinstance(found, types.BuiltinMethodType | types.MethodType) or isinstance(owner, type):
        return found
    return changes.field(owner, name, found)


def imported(module: str, package: str | None, name: str) -> Any:
    """`from module import name`, which has just run."""
    return attribute(importlib.import_module(module, package), name)


def _of_parent(parent: Any, name: str) -> Any:
    bases = parent.__self_class__.__mro__
    for base in bases[bases.index(parent.__thisclass__) + 1 :]:
        if name in vars(base):
            own = vars(base)[name]
            if isinstance(own, property) and is_users(own.fget):
                return hooks.calls.call(own.fget, parent.__self__)
            if special(own, "__get__") is None:
                return _of_class(base, name, None)
            break
    return behalf.call(getattr, parent, name)


def _of_class(kind: type, name: str, instance: Any) -> Any:
    outside = current().outside
    for base in kind.__mro__:
        is_own = library_of(base) is None
        found = vars(base).get(name, UNBOUND)
        if is_own:
            found = outside.read(Attribute(base, name, 0))
        if found is not UNBOUND:
            if special(found, "__get__") is None:
                return found
            break
    return behalf.call(getattr, kind if instance is None else instance, name)


def _of_object(owner: Any, name: str) -> Any:
    outside = current().outside
    outside.slot_of(owner)
    getter = special(owner, "__getattribute__")
    if is_users(getter):
        return hooks.calls.call(getter, owner, name)
    own = special(owner, name)
    if isinstance(own, property):
        return (
            hooks.calls.call(own.fget, owner)
            if is_users(own.fget)
            else changes.field(owner, name, behalf.call(getattr, owner, name))
        )
    if is_users(special(own, "__get__")):
        return hooks.calls.call(special(own, "__get__"), own, owner, type(owner))
    if name == "__dict__":
        return outside.follow(owner, "{owner}.__dict__", None, vars(owner))
    location = Attribute(owner, name, 0)
    if location.peek() is not UNBOUND:
        value = outside.read(location)
        # A layer gives other nodes for its variables, under `functional_call`.
        seen = getattr(owner, name) if isinstance(getter, types.FunctionType) else location.peek()
        if type(value) is OneOf and hasattr(type(owner), name):  # The class has a default.
            return branches.for_each(
                value, lambda x: _of_class(type(owner), name, owner) if x is UNBOUND else x
            )
        return local(value, name) if seen is location.peek() else seen
    outside.read(location)  # It must stay absent.
    if isinstance(own, functools.cached_property):
        real = outside.real(owner)  # The copy of an argument lacks what that has cached.
        slot = real and outside.guards.child(real, location.formula, name, stored(real.value, name))
        if slot and current().is_reused and outside.admit(slot) is not UNBOUND:
            return outside.admit(slot)
        current().write(
            Attribute(owner, name, outside.birth_of(owner)), hooks.calls.call(own.func, owner)
        )
        return stored(owner, name)
    missing = special(owner, "__getattr__")
    if own is None and (is_users(missing) or (missing and isinstance(owner, dict))):
        return hooks.calls.call(missing, owner, name)
    return _of_class(type(owner), name, owner)


@_for_each_option
def set_attribute(owner: Any, name: str, value: Any) -> None:
    """UNBOUND deletes it."""
    session = current()
    is_deleted = value is UNBOUND
    args = () if is_deleted else (value,)
    if isinstance(owner, Node) or arrays.is_plain(owner):
        _set_of_array(owner, name, *args)
        return
    if isinstance(owner, types.ModuleType):
        session.write(Entry(vars(owner), name, session.outside.birth_of(vars(owner))), value)
        return
    labelled.require_changeable(owner, value)
    setter = special(owner, "__delattr__" if is_deleted else "__setattr__")
    own = special(owner, name)
    function = getattr(own, "fdel" if is_deleted else "fset", None)
    is_own = is_users(setter) and setter.__code__.co_filename[0] != "<"
    if is_own or setter is dict.__setitem__ or setter is dict.__delitem__:
        hooks.calls.call(setter, owner, name, *args)
    elif isinstance(own, property) and is_users(function):
        hooks.calls.call(function, owner, *args)
    elif is_users(special(own, "__set__")) and not is_deleted:
        hooks.calls.call(special(own, "__set__"), own, owner, value)
    else:
        if not isinstance(own, property):
            session.outside.slot_of(owner)
            session.announce(Attribute(owner, name, session.outside.birth_of(owner)))
        behalf.call(delattr if is_deleted else setattr, owner, name, *args)


def _set_of_array(owner: Any, name: str, value: Any) -> None:
    session = current()
    if name in ("flat", "imag", "real"):
        held = owner if isinstance(owner, Node) else session.arrays.lifted(owner)
        set_item(attribute(held, name), ..., value)
    elif name == "shape" and isinstance(owner, Node) and not session.regions:
        place = views.place_of(owner)
        if place is None or place.memory.is_outside:
            need(None, "the shape of an argument cannot be changed", "assign its reshape to a name")
        session.prefer(value, int)
        session.reshaped[owner] = behalf.call(operand(owner).reshape, operands(value))
    elif isinstance(owner, Node) or session.arrays.target(owner, holds_symbols(value)) is owner:
        behalf.call(setattr, owner, name, operands(value))
    else:
        need(value, f"the {name} of this array cannot be changed", "assign a new array to its name")


class Attributes:
    """The target of an assignment to an attribute, whose name is the key."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __setitem__(self, name: str, value: Any) -> None:
        set_attribute(self._owner, name, value)

    def __delitem__(self, name: str) -> None:
        set_attribute(self._owner, name, UNBOUND)


@_for_each_option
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


@_for_each_option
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


class Items:
    """The target of an assignment to an item."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __setitem__(self, key: Any, value: Any) -> None:
        set_item(self._owner, key, value)

    def __delitem__(self, key: Any) -> None:
        set_item(self._owner, key, UNBOUND)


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

"""The hooks that read and assign attributes, which follow Python's own order of look-up."""

from __future__ import annotations

import functools
import importlib
import types
from typing import Any

import numpy as np

from gorg.frontend.numpy import labelled, mutation, views
from gorg.frontend.python.access import Target, for_each_option, local, operand, operands, set_item
from gorg.frontend.python.control import branches
from gorg.frontend.python.control.shots import OneOf
from gorg.frontend.python.libraries import is_users, library_of, special
from gorg.frontend.python.session import current, holds_symbols, is_symbolic, need, on_behalf
from gorg.frontend.python.world import arrays, changes
from gorg.frontend.python.world.locations import (
    UNBOUND,
    Attribute,
    Entry,
    stored,
)
from gorg.frontend.python.world.outside import is_object
from gorg.graph import hooks
from gorg.graph.node import Node
from gorg.support import behalf

# What is known of an array from outside, whatever its elements are.
_DESCRIPTIONS = ("dtype", "itemsize", "nbytes", "ndim", "shape", "size")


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


@for_each_option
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
        return outside.dict_of(owner)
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


@for_each_option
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


Attributes = functools.partial(Target, set_attribute)

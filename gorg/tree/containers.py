"""Taking one container apart and making another like it, with all that its instance holds.

Besides its items or fields, an instance may have attributes: what `__post_init__` set, or the
state of a subclass of dict. One that holds arrays is a further child. Any other is *static*: it is
handed on as it is, and is part of the container's structure.

No constructor runs. It may take other arguments than the items, as `Counter` does, or validate and
convert them, and expect arrays where it would get nodes.
"""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

Keys: TypeAlias = tuple[Hashable, ...]
Statics: TypeAlias = tuple[tuple[str, "Static"], ...]

_BUILT_IN = (dict, list, tuple)
_ARRAY_PROTOCOLS = ("__array__", "__array_ufunc__", "__array_interface__", "__dlpack__")
_NOT_STATE = ("__dict__", "__weakref__", "_attrs_cached_hash")
# How far a change is looked for through objects that are not containers. Without a bound, a logger
# would lead to most of the program.
_MAX_OBJECT_DEPTH = 3


class Opaque:
    """Marks a class whose instances are leaves, although it is written with attrs."""

    __slots__ = ()


class PlainDict(dict[Any, Any]):
    """Marks a subclass of dict whose instances nest as plain dicts."""


class PlainTuple(tuple[Any, ...]):
    """A tuple with more methods, which is rebuilt as a plain one."""

    __slots__ = ()


@attrs.frozen
class Attribute:
    """The key of a child that is an attribute of a dict, a list or a tuple, and not an item."""

    name: str

    def __str__(self) -> str:
        return self.name


class _Alias(enum.Enum):
    """Stands for an attribute of a dict that is another way to its items."""

    ITEM = "the item of the same name"
    ALL = "the dict itself"


@attrs.frozen
class Static:
    """An attribute's value as it was. Two are equal if no code could tell them apart."""

    value: Any = attrs.field(eq=False)
    key: Hashable

    @staticmethod
    def of(value: Any) -> Static:
        return Static(_copied(value), _cache_key(value))

    def __reduce__(self) -> tuple[Any, ...]:
        return Static.of, (self.value,)  # The key has addresses in it.


def kind_of(nest: Any) -> type:
    if isinstance(nest, PlainTuple):
        return tuple
    return dict if isinstance(nest, PlainDict) else type(nest)


@functools.lru_cache(maxsize=1024)
def _fields(kind: type) -> tuple[str, ...] | None:
    if issubclass(kind, Opaque):
        return None
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return tuple(field.name for field in attrs.fields(kind)) if attrs.has(kind) else None


@functools.lru_cache(maxsize=1024)
def _slots(kind: type) -> dict[str, Any]:
    owners = (base for base in kind.__mro__ if "__slots__" in vars(base) or base is defaultdict)
    members = (pair for base in owners for pair in vars(base).items())
    return {name: x for name, x in members if isinstance(x, types.MemberDescriptorType)}


def has_attributes(kind: type) -> bool:
    """Whether its instances can have any. Plain containers and named tuples cannot."""
    return bool(kind.__dictoffset__ or _slots(kind))


def attributes(instance: Any) -> dict[str, Any]:
    """What is in its `__dict__` and its slots. None of its own code runs."""
    found: dict[str, Any] = {}
    kind: type = type(instance)
    if kind.__dictoffset__:
        found.update(dict.items(object.__getattribute__(instance, "__dict__")))
    for name, slot in _slots(kind).items():
        with contextlib.suppress(AttributeError):  # It has not been set.
            found[name] = slot.__get__(instance)
    return found


def items(nest: Any) -> tuple[Keys, list[Any]] | None:
    """The keys and values of a container's items or fields, or None for a leaf."""
    kind: type = type(nest)
    if kind is dict:
        return tuple(nest), list(nest.values())
    if kind is tuple or kind is list:
        return (), list(nest)
    if nest is None:
        return (), []
    # As they are stored: a subclass's own methods would be applied again in the new container.
    if isinstance(nest, dict):
        pairs = list((OrderedDict if isinstance(nest, OrderedDict) else dict).items(nest))
        return tuple([key for key, _ in pairs]), [value for _, value in pairs]
    if isinstance(nest, tuple):
        return getattr(kind, "_fields", ()), list(tuple.__iter__(nest))
    if isinstance(nest, list):
        return (), list(list.__iter__(nest))
    names = _fields(kind)
    if names is None:
        return None
    try:
        return names, [getattr(nest, name) for name in names]
    except AttributeError:  # A field with `init=False` that has not been set.
        names = tuple(name for name in names if hasattr(nest, name))
        return names, [getattr(nest, name) for name in names]


def opened(nest: Any) -> tuple[Keys, list[Any], Statics] | None:
    """The keys, children and static attributes of a container, or None for a leaf."""
    found = items(nest)
    if found is None:
        return None
    keys, children = found
    if not has_attributes(type(nest)):
        return keys, children, ()
    statics = []
    for name, value in sorted(extras(nest, keys).items()):
        if not _holds_arrays(value):
            statics.append((name, Static.of(value)))
            continue
        key = Attribute(name) if isinstance(nest, _BUILT_IN) else name
        keys = (*(keys or range(len(children))), key)
        children.append(value)
    return keys, children, tuple(statics)


def extras(nest: Any, keys: Keys) -> dict[str, Any]:
    """The attributes that are not fields."""
    kind: type = type(nest)
    if isinstance(nest, PlainDict):
        return {}
    found = attributes(nest)
    if isinstance(nest, dict):
        if kind.__dictoffset__ and vars(nest) is nest:
            return {"__dict__": _Alias.ALL}
        # As two children, an item and its alias would each get a part of one gradient.
        aliases = (x for x in found if x in keys and dict.__getitem__(nest, x) is found[x])
        found |= dict.fromkeys(aliases, _Alias.ITEM)
    elif not isinstance(nest, _BUILT_IN):
        for name in keys:
            found.pop(str(name), None)
    return {
        name: value
        for name, value in found.items()
        if name not in _NOT_STATE
        # It is computed again, from the new fields.
        and not isinstance(getattr(kind, name, None), functools.cached_property)
    }


def rebuilt(kind: type, keys: Keys, children: Sequence[Any], statics: Statics) -> Any:
    """The inverse of `opened`."""
    if kind is dict:
        return dict(zip(keys, children, strict=True))
    if kind is tuple or kind is list:
        return kind(children)
    if issubclass(kind, tuple) and not kind.__dictoffset__:
        return _tuple(kind, children)
    pairs = list(zip(keys or range(len(children)), children, strict=True))
    if issubclass(kind, _BUILT_IN):
        instance = _with_items(kind, [pair for pair in pairs if type(pair[0]) is not Attribute])
        pairs = [pair for pair in pairs if type(pair[0]) is Attribute]
    else:
        instance = object.__new__(kind)
    for key, child in pairs:
        object.__setattr__(instance, str(key), child)
    for name, static in statics:
        if static.value is _Alias.ITEM:
            value = dict.__getitem__(instance, name)
        else:
            value = instance if static.value is _Alias.ALL else _copied(static.value)
        object.__setattr__(instance, name, value)
    return instance


def _with_items(kind: Any, pairs: Iterable[tuple[Hashable, Any]]) -> Any:
    instance: Any
    if issubclass(kind, dict):
        base: Any = OrderedDict if issubclass(kind, OrderedDict) else dict
        instance = base.__new__(kind)
        for key, value in pairs:
            base.__setitem__(instance, key, value)
        return instance
    values = [value for _, value in pairs]
    if issubclass(kind, list):
        instance = list.__new__(kind)
        list.extend(instance, values)
        return instance
    return _tuple(kind, values)


def _tuple(kind: Any, values: Sequence[Any]) -> Any:
    # A named tuple that is written in C, as `os.stat_result` is, can only be made by its class.
    return kind(values) if hasattr(kind, "n_fields") else tuple.__new__(kind, values)


def _holds_arrays(value: Any) -> bool:
    """Nodes count as arrays. Numbers do not, or a derived constant would be trained."""
    pending = [value]
    seen: set[int] = set()
    while pending:
        part = pending.pop()
        found = items(part)
        if found is None:
            is_array = any(hasattr(type(part), protocol) for protocol in _ARRAY_PROTOCOLS)
            if is_array and not isinstance(part, np.generic):
                return True
        elif id(part) not in seen:
            seen.add(id(part))
            pending += [*found[1], *attributes(part).values()]
    return False


def _copied(value: Any, ancestors: tuple[int, ...] = ()) -> Any:
    """With new lists, dicts and sets, so that a change to one result does not reach the next."""
    kind = type(value)
    if id(value) in ancestors:
        return value
    ancestors = (*ancestors, id(value))
    if kind is dict:
        return {key: _copied(part, ancestors) for key, part in value.items()}
    if kind is list or kind is tuple:
        return kind(_copied(part, ancestors) for part in value)
    return value.copy() if kind in (set, deque, bytearray) else value


def _cache_key(value: Any, depth: int = 0, ancestors: tuple[int, ...] = ()) -> Hashable:
    """A snapshot that differs once the value has been changed, even in place."""
    kind: Any = type(value)
    if kind in (int, bool, str, bytes) or value is None:
        return kind, value
    if kind in (float, complex):
        return kind, repr(value)  # -0.0 is not 0.0, and a NaN is itself.
    if isinstance(value, np.ndarray | np.generic | bytearray):
        array = np.asarray(value)
        return kind, array.dtype, array.shape, array.tobytes()
    is_constant = isinstance(value, type | types.ModuleType | enum.Enum)
    is_node = hasattr(kind, "__array_ufunc__")
    if id(value) in ancestors:  # It contains itself.
        return ancestors.index(id(value))
    if is_constant or is_node or depth > _MAX_OBJECT_DEPTH:
        return _Identity(id(value), value)

    def keys_of(parts: Iterable[Any], depth: int) -> tuple[Hashable, ...]:
        return tuple(_cache_key(part, depth, (*ancestors, id(value))) for part in parts)

    if isinstance(value, types.MethodType):  # It reads its object, which may have changed.
        return value.__func__, keys_of([value.__self__], depth)
    if isinstance(value, types.FunctionType):  # Each run of a `lambda` makes another.
        cells = []
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # It is empty.
                cells.append(cell.cell_contents)
        held = [*cells, value.__defaults__, value.__kwdefaults__]
        return value.__code__, id(value.__globals__), keys_of(held, depth + 1)
    state = attributes(value)
    if isinstance(value, set | frozenset | deque):
        return kind, keys_of(value, depth)
    found = items(value)
    if found is not None:
        return kind, found[0], keys_of(found[1], depth), *state, keys_of(state.values(), depth + 1)
    itself: Hashable = _Identity(id(value), value)
    if isinstance(value, Hashable) and kind.__eq__ is not object.__eq__:
        itself = value
    elif kind is types.SimpleNamespace:  # Its attributes are all there is to it.
        itself = None
    return kind, itself, *state, keys_of(state.values(), depth + 1)


@attrs.frozen
class _Identity:
    address: int
    value: Any = attrs.field(eq=False)
    """Kept alive, so that no other object gets its address."""

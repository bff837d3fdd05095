"""Which objects are from outside the function, and a guard for each thing that is read of them.

Hooks see each object that the function makes, so all others are from outside. The user's code holds
the objects themselves. A number that has changed since an earlier trace is the exception: it is
read as a node, and is a hidden argument from then on.
"""

from __future__ import annotations

import array
import collections
import contextlib
import copy
import enum
import functools
import operator
import os
import pickle
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gorg.frontend.python.libraries import LABELLING, is_users, library_of
from gorg.frontend.python.randomness import draws
from gorg.frontend.python.world import guards
from gorg.frontend.python.world.guards import Guards, Slot, is_atom
from gorg.frontend.python.world.locations import UNBOUND, Attribute, Contents, Element, Entry, Part
from gorg.graph import scope
from gorg.graph.node import Input, Node, as_node, refuse
from gorg.graph.places import OUTSIDE
from gorg.graph.symbolic import SymbolicSize
from gorg.ops import numbers
from gorg.support.origins import Origin
from gorg.tree import containers
from gorg.types import dtypes
from gorg.types.terms import Shape, TensorType

if TYPE_CHECKING:
    from gorg.frontend.python.session import Session

CONTAINERS = (list, dict, set, collections.deque, bytearray, array.array)
# A longer sequence of numbers is data. It is compared as a whole, and a loop takes it for an array.
FEW = 32
_PLAIN_OBJECTS = (
    *(types.SimpleNamespace, functools.partial, types.CellType, type(os.environ)),
    *(collections.ChainMap, collections.UserDict, collections.UserList),
)
# Their state is not all in their attributes.
_VALUES = (type, enum.Enum, int, float, complex, str, bytes, frozenset)
_VIEWS: tuple[type[Iterable[Any]], ...] = (type({}.keys()), type({}.values()), type({}.items()))


def is_object(value: Any) -> bool:
    """Whether its state is in its attributes, and its methods are the user's."""
    kind = type(value)
    return kind in _PLAIN_OBJECTS or (library_of(kind) is None and not isinstance(value, Node))


def _is_function(value: Any) -> bool:
    return callable(value) and hasattr(value, "__name__")


def is_module(value: Any) -> bool:
    """One of `gorg.nn`."""
    return hasattr(type(value), "named_parameters") and hasattr(type(value), "_members")


def name_of(path: Hashable) -> str:
    key = path[-1] if isinstance(path, tuple) else None
    return key if isinstance(key, str) else "a value from outside"


class Outside:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.guards = Guards()
        self.hidden: dict[str, Input] = {}
        """By the expression that gives each in the guard."""
        self._births: dict[int, tuple[Any, float]] = {}
        self._slots: dict[int, Slot] = {}
        self._unguarded: set[int] = set()
        self._originals: dict[int, Any] = {}
        self.modules: dict[int, Any] = {}
        self._selves: dict[type, None] = {}
        self._lengths: dict[int, tuple[Node, Slot, int]] = {}
        """The nodes from `length`, each with its slot and how much the list had grown."""
        self._checked: set[tuple[int, str]] = set()

    def made(self, value: Any, depth: int = 8) -> Any:
        """Note that it is new, with its parts, unless it is known already."""
        kind = type(value)
        if issubclass(kind, Node | SymbolicSize) or is_atom(value):
            return value
        if issubclass(kind, np.ndarray):
            self._session.arrays.made(value)
            return value
        if not issubclass(kind, tuple) or kind.__dictoffset__:
            is_lasting = issubclass(kind, type | types.ModuleType | types.FunctionType)
            if is_lasting or id(value) in self._births or id(value) in self._slots:
                return value
            self._births[id(value)] = value, next(scope.serials)
        if depth:
            self.made_parts(value, depth - 1)
        return value

    def made_parts(self, value: Any, depth: int = 8) -> None:
        for part in parts_of(value):
            self.made(part, depth)

    def slot_of(self, value: Any) -> Slot | None:
        """None if the function made it."""
        if id(value) in self._births:
            return None
        if id(value) not in self._slots:  # Unconverted code handed it over, and is guarded itself.
            self._slots[id(value)] = self.guards.constant(value)
        return self._slots[id(value)]

    def birth_of(self, value: Any) -> float:
        return self._births[id(value)][1] if id(value) in self._births else OUTSIDE

    def is_known(self, value: Any) -> bool:
        """Whether it has been read from outside."""
        return id(value) in self._slots

    def is_guarded(self, value: Any) -> bool:
        """Whether what is read of it must be."""
        return id(value) in self._slots and id(value) not in self._unguarded

    def stand_for(self, container: Any, slot: Slot) -> None:
        """It is a copy of an argument, with nodes for its leaves. The call's key covers it."""
        self._slots[id(container)] = slot
        self._unguarded.add(id(container))
        self._originals[id(container)] = container

    def remember(self, owner: Any) -> None:
        """It is about to change, and guards are about what it held at first."""
        if id(owner) in self._slots and isinstance(owner, CONTAINERS):
            self._originals.setdefault(id(owner), copy.copy(owner))

    def original(self, container: Any) -> Any:
        return self._originals.get(id(container), container)

    def _guarded(self, owner: Any) -> Slot | None:
        is_needed = id(owner) not in self._unguarded
        return self.slot_of(owner) if is_needed else None

    def read(self, location: Part, *, is_exact: bool = False) -> Any:
        """What it holds. If that `is_exact`, it is never a node in place of the value."""
        value = location.peek()
        owner = location.owner
        slot = self._guarded(owner)
        session = self._session
        if slot is None or session.has(location.key) or session.has(Contents(owner, None, 0).key):
            return value
        formula = location.formula
        if type(location) is Element and operator.index(location.name) >= len(self.original(owner)):
            self.outline(owner)
            return value
        if type(location) is Entry and type(owner) is dict and value is not UNBOUND:
            formula = Element.formula  # It is quicker, and a KeyError fails the guard as well.
        if type(location) is Attribute and _has_plain_attribute(owner, location.name):
            formula = "{owner}.__dict__.get({key}, UNBOUND)"
        return self.admit(self.guards.child(slot, formula, location.name, value), is_exact)

    def dict_of(self, owner: Any) -> Any:
        """Its `__dict__`, which is as old as it is."""
        if id(owner) in self._births:
            self._births.setdefault(id(vars(owner)), (vars(owner), self.birth_of(owner)))
        return self.follow(owner, "{owner}.__dict__", None, vars(owner))

    def follow(self, owner: Any, formula: str, key: Any, value: Any) -> Any:
        """Read a part that the function cannot change."""
        slot = self._guarded(owner)
        return value if slot is None else self.admit(self.guards.child(slot, formula, key, value))

    def admit(self, slot: Slot, is_exact: bool = False) -> Any:
        """Guard what the value is, though not yet what it holds."""
        value = slot.value
        kind = type(value)
        check = self.guards.check
        if is_atom(value):
            node = None if is_exact else self._varying(slot)
            if node is None:
                check("{0} is {1} or same({0}, {1})", slot, value)
            return value if node is None else node
        if isinstance(value, tuple):
            return self._admit_tuple(slot, is_exact)
        if kind is types.MethodType:
            check("type({}) is {}", slot, kind)
            for name in ("__func__", "__self__"):
                self.admit(self.guards.child(slot, f"{{owner}}.{name}", None, getattr(value, name)))
            return value
        first = self._slots.get(id(value))
        self._slots.setdefault(id(value), slot)
        if first is not None:
            if first.name != slot.name:
                check("{} is {}", slot, first)
        elif issubclass(kind, np.ndarray):
            self._session.arrays.admit(slot, is_held=is_exact)
        elif is_users(value):
            check(
                "{0}.__code__ is {1} and {0}.__globals__ is {2}",
                slot,
                value.__code__,
                value.__globals__,
            )
        elif isinstance(value, _VALUES) or not (
            isinstance(value, CONTAINERS) or is_object(value) or draws.is_generator(value)
        ):
            self.guards.pin(slot)
        elif not slot.is_constant:
            check("type({}) is {}", slot, kind)
        if isinstance(value, collections.deque):
            check("{}.maxlen == {}", slot, value.maxlen)
        self._births.pop(id(value), None)
        return self._session.arrays.read(value, is_held=is_exact) if kind is np.ndarray else value

    def _admit_tuple(self, slot: Slot, is_exact: bool) -> Any:
        value = slot.value
        self.guards.check("type({0}) is {1} and len({0}) == {2}", slot, type(value), len(value))
        if len(value) > FEW and all(map(is_atom, value)):
            self.guards.check("{0} is {1} or same_items({0}, {1})", slot, value)
            return value
        slots = (self.guards.child(slot, Element.formula, *pair) for pair in enumerate(value))
        items = [self.admit(x, is_exact) for x in slots]
        return value if all(map(operator.is_, items, value)) else tuple.__new__(type(value), items)

    def _varying(self, slot: Slot) -> Node | None:
        value = slot.value
        plan = self._session.plan
        is_python = type(value) in guards.NUMBERS and not numbers.is_beyond_i64(value)
        is_numpy = isinstance(value, np.generic) and value.dtype in dtypes.INFO
        if not (is_python or is_numpy) or not self._session.is_reused or plan.is_fixed:
            return None
        if not guards.same(plan.seen.setdefault(slot.path, value), value):
            plan.varying.add(slot.path)
        if slot.path not in plan.varying or slot.path in plan.exact:
            return None
        self.guards.check("type({}) is {}", slot, type(value))
        if type(value) is int:
            self.guards.check("{} <= {} < {}", -(2**63), slot, 2**63)
        expression = (
            f"{self.guards.name(np.int64)}({slot.name})" if type(value) is int else slot.name
        )
        node = self.input(expression, TensorType(np.asarray(value).dtype, Shape()), slot)
        self._session.causes[node] = slot.path
        return numbers.number(node) if is_python else node

    def input(self, expression: str, tensor: TensorType, slot: Slot) -> Input:
        """A hidden argument."""
        if expression not in self.hidden:
            self.hidden[expression] = Input(tensor, Origin.here(), name=name_of(slot.path))
            self.hidden[expression]._serial = OUTSIDE
        return self.hidden[expression]

    def handle(self, generator: Any) -> Node:
        """For `draws.drawn`."""
        slot = self.slot_of(generator)
        if slot is None or not self._session.is_reused:
            self._originals[id(generator)] = generator  # It must outlive the call.
            return as_node(draws.handle_of(generator))
        expression = f"{self.guards.name(draws.handle_of)}({slot.name})"
        return self.input(expression, TensorType(dtypes.I64, Shape()), slot)

    def pin(self, value: Any) -> None:
        """Its identity matters."""
        if self.is_guarded(value):
            self.guards.pin(self._slots[id(value)])

    def real(self, value: Any) -> Slot | None:
        """The argument that it is a copy of."""
        return self._slots[id(value)] if id(value) in self._unguarded else None

    def are_same(self, first: Any, second: Any) -> bool:
        """`first is second`, where either may be the copy of an argument."""
        slots = [self._slots.get(id(x)) for x in (first, second)]
        if slots[0] and slots[1] and {id(first), id(second)} & self._unguarded:
            answer = slots[0].value is slots[1].value
            self.guards.check("({} is {}) == {}", *slots, answer)
            return answer
        if first is not second:
            self.pin(first)
            self.pin(second)
        return first is second

    def again(self, owner: Any, method: str, /, *args: Any, **keywords: Any) -> Any:
        """The result of a lookup, such as in a cache, which the guard makes too."""
        key = method, args, tuple(keywords.items())
        found = getattr(owner, method)(*args, **keywords)
        formula = "getattr({owner}, {key}[0])(*{key}[1], **dict({key}[2]))"
        return self.follow(owner, formula, key, found)

    def _is_first(self, value: Any, check: str) -> bool:
        is_first = (id(value), check) not in self._checked
        self._checked.add((id(value), check))
        return is_first

    def outline(self, container: Any) -> None:
        """Guard its length, or its keys."""
        slot = self._guarded(container)
        if slot is None or not self._is_first(container, "outline"):
            return
        original = self.original(container)
        if isinstance(container, dict | set):
            self.guards.check("same_items({}, {})", slot, list(original))
        else:
            self.guards.check("len({}) == {}", slot, len(original))

    def is_open_ended(self, items: Sequence[Any]) -> bool:
        """Whether the list may have another length at another call. It has then only grown."""
        return self.is_guarded(items) and (id(items), "outline") not in self._checked

    def length(self, items: list[Any]) -> Any:
        """It is a node once it has changed between calls, as that of a history does."""
        if not self.is_open_ended(items):
            self.outline(items)
            return len(items)
        before = len(self.original(items))
        slot = self.guards.child(self._slots[id(items)], "len({owner})", None, before)
        grown = len(items) - before
        found = self.admit(slot) + grown
        if isinstance(found, Node):
            self._lengths[id(found)] = found, slot, grown
        return found

    def compared_length(self, value: Any, test: Callable[[int, int], bool], other: Any) -> Any:
        """The answer, under a guard, if the value is from `length` and the other is an int."""
        if id(value) not in self._lengths or type(other) is not int:
            return None
        _, slot, grown = self._lengths[id(value)]
        answer = test(slot.value, other - grown)
        self.guards.check("{}({}, {}) is {}", test, slot, other - grown, answer)
        return answer

    def survey(self, value: Any, seen: set[int] | None = None) -> None:
        """Guard the items of containers at any depth, for native code that is given them."""
        if is_atom(value) or isinstance(value, Node):
            return
        seen = set() if seen is None else seen
        if id(value) in seen:
            return
        seen.add(id(value))
        if isinstance(value, CONTAINERS):
            if self.is_known(value):  # Or else it is gorg's own, or whoever holds it is guarded.
                self._guard_items(value)
        elif isinstance(value, slice):
            return
        elif not isinstance(value, tuple):
            self._guard_object(value)
            return
        for part in list(value.values() if isinstance(value, dict) else value):
            self.survey(part, seen)

    def read_window(self, items: Sequence[Any]) -> list[Any]:
        """All the items, with nodes for numbers. `survey` then has nothing to add for them."""
        path = self._slots[id(items)].path
        self._session.plan.varying.update((path, Element.formula, k) for k in range(len(items)))
        self.outline(items)
        self._is_first(items, "items")
        return [self.read(Element(items, k, 0)) for k in range(len(items))]

    def as_array(self, items: Sequence[Any]) -> np.ndarray:
        """The numbers that it had before the call, as an array from outside."""
        slot = self._slots[id(items)]
        array = self.guards.child(slot, "{key}({owner})", np.array, np.array(self.original(items)))
        return self.admit(array)  # type: ignore[no-any-return]

    def _guard_items(self, container: Any) -> None:
        slot = self._guarded(container)
        if slot is None or not self._is_first(container, "items"):
            return
        self.outline(container)
        original = self.original(container)
        is_dict = isinstance(container, dict)
        items = list(original.values() if is_dict else original)
        if isinstance(container, set):
            return
        if all(map(is_atom, items)):
            self.guards.check(f"same_items({{}}{'.values()' * is_dict}, {{}})", slot, items)
            return
        formula = Entry.formula if is_dict else Element.formula
        for key, item in zip(original if is_dict else range(len(items)), items, strict=True):
            self.admit(self.guards.child(slot, formula, key, item), is_exact=True)

    def _guard_object(self, value: Any) -> None:
        if is_module(value):
            self.pin(value)
            self.modules[id(value)] = value
        elif library_of(type(value)) in ("numpy", "scipy", *LABELLING) and not _is_function(value):
            self._guard_state(value)
        elif isinstance(value, _VIEWS) and self.is_known(value):
            self.survey(self.follow(value, "list({owner})", None, list(value)))
        elif type(value) is types.MappingProxyType and self.is_known(value):
            self.survey(self.follow(value, "dict({owner})", None, dict(value)))

    def _guard_state(self, value: Any) -> None:
        """Of a library's object, such as a data frame, of whose insides nothing is known."""
        is_plain = type(value) in (np.ndarray, np.memmap) or draws.is_generator(value)
        if is_plain or not self._session.is_reused or not self.is_known(value):
            return
        if library_of(type(value)) == "astropy.units":  # A unit has caches, which would be pickled.
            unit = getattr(value, "unit", None)
            self.guards.check("getattr({}, 'unit', None) is {}", self._slots[id(value)], unit)
        elif self._is_first(value, "state"):
            with contextlib.suppress(pickle.PicklingError, TypeError, AttributeError):
                slot = self._slots[id(value)]
                self.guards.check("{}({}) == {}", pickle.dumps, slot, pickle.dumps(value))

    def classes(self) -> Iterator[type]:
        """Those that the function has met, or met an instance of."""
        met = [x.value for x in self._slots.values()] + [x for x, _ in self._births.values()]
        yield from (x if isinstance(x, type) else type(x) for x in met)
        yield from self._selves

    def note_call(self, function: types.FunctionType, args: Sequence[Any]) -> None:
        """Of the user's function, which Python may have found in the class of its first operand."""
        slot = self.slot_of(function)
        self._selves.update(dict.fromkeys(map(type, args[:1])))
        if slot is not None and slot.is_constant:
            self.guards.check("{}.__code__ is {}", slot, function.__code__)
        elif slot is not None:
            for position, cell in enumerate(function.__closure__ or ()):
                self.follow(function, "{owner}.__closure__[{key}]", position, cell)

    def require_apart(self, owner: Any) -> None:
        """It is changed, and the trace took it for no other object that it read."""
        own = self._slots[id(owner)]
        for key, slot in self._slots.items():
            is_other = key != id(owner) and type(slot.value) is type(owner)
            if is_other and not (slot.is_constant and own.is_constant):
                if slot.value is own.value:
                    kind = type(owner).__name__
                    refuse(f"a {kind} is changed that the function is given twice; pass a copy")
                self.guards.check("{} is not {}", own, slot)


def _has_plain_attribute(owner: Any, name: str) -> bool:
    kind: Any = type(owner)
    if isinstance(owner, type):
        return True
    is_plain = kind.__getattribute__ is object.__getattribute__ and bool(kind.__dictoffset__)
    return is_plain and type(getattr(kind, name, None)) is not types.MemberDescriptorType


def parts_of(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return dict.values(value)
    if isinstance(value, tuple | list | collections.deque):
        return value
    return containers.attributes(value).values() if is_object(value) else ()

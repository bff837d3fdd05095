"""From a value that holds nodes to those nodes, and a function that makes it again from arrays.

It serves for results, for what is stored outside, and for the operands of `print` and `raise`.
"""

from __future__ import annotations

import collections
import copy
import functools
import gc
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from gorg import tree
from gorg.frontend.numpy import views
from gorg.frontend.python.libraries import library_of
from gorg.frontend.python.randomness import draws
from gorg.frontend.python.session import Session, StandIn, current, is_symbolic, need
from gorg.frontend.python.world import arrays
from gorg.frontend.python.world.guards import Slot, is_atom
from gorg.frontend.python.world.locations import Attribute, Element, Entry
from gorg.frontend.python.world.outside import is_object
from gorg.frontend.python.world.sharing import Sharing
from gorg.graph import values
from gorg.graph.node import Node, Variable, as_node
from gorg.graph.protocols import Marked
from gorg.graph.symbolic import SymbolicSize
from gorg.ops import numbers
from gorg.tree import containers
from gorg.types import dtypes

_MAX_DEPTH = 50
_LASTING = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType)


@attrs.frozen
class Given:
    """What one call has, to make values from."""

    values: Sequence[Any]
    objects: Sequence[Any] = ()
    made: dict[Hashable, Any] = attrs.Factory(dict)


Build: TypeAlias = Callable[[Given], Any]


def opened(value: Any) -> tuple[tree.Structure, list[Any]] | None:
    """The parts of a container or of a plain object, each read as the user's code would."""
    outside = current().outside
    if is_atom(value) or isinstance(value, Node | SymbolicSize | StandIn | type):
        return None
    if type(value) is list or type(value) is dict:
        outside.outline(value)
        kind = Element if type(value) is list else Entry
        keys = range(len(value)) if type(value) is list else list(value)
        return tree.shallow(value), [outside.read(kind(value, key, 0)) for key in keys]
    if isinstance(value, tuple | list | dict):
        outside.survey(value)
        return tree.shallow(value), list((tree.split(value) or ((), []))[1])
    own: Any = type(value)
    is_plain = own.__new__ is object.__new__ or own is types.SimpleNamespace
    is_marked = isinstance(value, Marked)
    if (
        not (is_object(value) or containers.items(value) or is_marked)
        or not is_plain
        or _is_gorgs(value)
    ):
        return None
    if outside.slot_of(value) is not None and containers.items(value) is None:
        return None
    names = tuple(containers.attributes(value))
    parts = [outside.read(Attribute(value, name, 0)) for name in names]
    return tree.Structure(type(value), names, (tree.LEAF,) * len(names)), parts


def _is_gorgs(value: Any) -> bool:
    """A layer, an op or an optimiser, which is known by its identity."""
    kinds = type(value).__mro__
    return any(library_of(x) == "gorg" for x in kinds) and not hasattr(value, "__array_ufunc__")


def filled(structure: tree.Structure, parts: Sequence[Any]) -> Any:
    if structure.kind is types.SimpleNamespace:
        return types.SimpleNamespace(**dict(zip(map(str, structure.keys), parts, strict=True)))
    return structure.fill(parts)


class Packer:
    def __init__(self, session: Session, *, has_objects: bool = False) -> None:
        """Unless it `has_objects`, an object from outside must be the same one at each call."""
        self.nodes: list[Node] = []
        self.slots: list[Slot] = []
        self._session = session
        self._has_objects = has_objects
        self._builds: dict[tuple[int, bool], tuple[Any, Build]] = {}
        self._positions: dict[int, tuple[Any, int]] = {}
        self.sharing = Sharing(session, self)
        self._depth = 0

    def node(self, value: Any) -> Build:
        """An array, or a NumPy scalar."""
        if id(value) not in self._positions:
            self._positions[id(value)] = value, len(self.nodes)
            self.nodes.append(as_node(value, "each result"))
        return functools.partial(_value, self._positions[id(value)][1])

    def object(self, slot: Slot) -> Build:
        if not self._has_objects:
            self._session.outside.guards.pin(slot)
            return functools.partial(_itself, slot.value)
        position = len(self.slots)
        self.slots.append(slot)
        return lambda given: given.objects[position]

    def pack(self, value: Any, *, is_result: bool = False) -> Build:
        """A result shares nothing with the arguments, and has NumPy's numbers for Python's."""
        if is_atom(value):
            is_number = numbers.is_number(value) and not numbers.is_beyond_i64(value)
            return functools.partial(
                _itself, np.array(value)[()] if is_number and is_result else value
            )
        key = id(value), is_result
        if key not in self._builds:
            if self._depth > _MAX_DEPTH:
                need(None, f"a {type(value).__name__} is nested too deep, or contains itself")
            self._depth += 1
            build = self._new(value, is_result)
            self._depth -= 1
            self._builds[key] = value, functools.partial(_once, build)
        return self._builds[key][1]

    def _new(self, value: Any, is_result: bool) -> Build:
        session = self._session
        is_shared = self._has_objects and not is_result
        given = value
        if arrays.is_plain(value):
            root = session.arrays.root_of(value)
            if self._has_objects and root.slot and root.get() is value:
                return self.object(root.slot)
            value = session.arrays.resolved(value)
            if isinstance(value, np.ndarray) and value.dtype not in dtypes.INFO:
                return functools.partial(_copy, value.copy())
        if isinstance(value, Variable) and is_shared:
            return functools.partial(_itself, value)
        if isinstance(value, Node | SymbolicSize) or arrays.is_plain(value):
            build = self._array(value, is_result)
            return self.sharing.build(given, build, is_result) if self._has_objects else build
        if isinstance(value, Marked):
            return self.node(value) if is_result else value._refuse_to_last()
        if isinstance(value, StandIn):
            return value.packed(self, is_result)  # type: ignore[attr-defined, no-any-return]
        choice = session.choices.get(id(value)) if self._has_objects else None
        if choice and not session.outside.is_known(value):
            options = {k: self.pack(x) for k, x in choice.options.items()} if is_shared else {}
            return self.sharing.chosen(choice.identity, options, self._container(value, is_result))
        slot = None if isinstance(value, tuple | slice) else self._slot_of(value)
        is_container = containers.items(value) is not None
        is_early = slot is not None and not (self._has_objects or is_container)
        if is_early and self._has_changed(value, depth=4):
            problem = f"a {type(value).__name__} is passed on before the changes to it are made"
            need(None, problem, "pass its attributes, or an f-string")
        if slot is not None and (is_shared or not is_container):
            return self.object(slot)
        if slot is not None and self._has_objects and self._has_changed(value):
            return self.object(slot)
        return self._container(value, is_result)

    @functools.cached_property
    def _changed(self) -> set[int]:
        changed = self._session.since(0, 0).values()
        return {id(x.owner) for x in changed if hasattr(x, "owner")}

    def _has_changed(self, value: Any, depth: int = 0) -> bool:
        """Whether the function has changed it, or an attribute up to that far below it."""
        owners = self._changed
        level = [value]
        for _ in range(depth + 1 if owners else 0):
            if owners & {*map(id, level)}:
                return True
            level = [y for x in filter(is_object, level) for y in containers.attributes(x).values()]
        return False

    def _slot_of(self, value: Any) -> Slot | None:
        outside = self._session.outside
        is_function = isinstance(value, types.FunctionType)
        has_state = isinstance(value, types.MethodType) or (is_function and value.__closure__)
        if has_state and not outside.is_known(value):
            need(None, "a function that is made in a traced one cannot outlive the call")
        is_unseen = type(value) in (list, dict) and not outside.is_known(value)
        return outside.slot_of(outside.made(value, depth=0) if is_unseen else value)

    def _array(self, value: Any, is_result: bool) -> Build:
        root = None
        if isinstance(value, Node):
            value = self._session.reshaped.get(value, value)
            root = self._session.arrays.root_with(value)
        if root and root.slot and self._has_objects and not (is_result and root.is_argument):
            return self.object(root.slot)
        build = self.node(value)
        if is_result:
            return build
        if numbers.is_number(value):
            return lambda given: build(given).item()
        is_array = not isinstance(value, Node | SymbolicSize) or (
            isinstance(value, Node) and not views.is_scalar(value)
        )
        return (lambda given: np.asarray(build(given))) if is_array else build

    def _container(self, value: Any, is_result: bool) -> Build:
        if id(value) in self._session.with_runs:
            items = self.items(value, is_result=is_result)
            return items if type(value) is list else lambda given: tuple(items(given))
        if isinstance(value, BaseException):
            state = self.pack((value.args, value.__cause__, dict(vars(value))))
            return functools.partial(_exception, type(value), state)
        if type(value) in (set, frozenset, collections.deque, slice):
            is_slice = type(value) is slice
            items = self.items([value.start, value.stop, value.step] if is_slice else list(value))
            if isinstance(value, collections.deque):
                return lambda given: collections.deque(items(given), value.maxlen)
            kind = type(value)
            return lambda given: slice(*items(given)) if is_slice else kind(items(given))
        if type(value) is draws.Made:
            need(None, "a generator that is made in a traced function cannot outlive the call")
        found = opened(value)
        if found is None:
            if _is_gorgs(value):
                self._session.stateful[:] = [x for x in self._session.stateful if x is not value]
                return functools.partial(_itself, value)
            if values.is_array(value) and is_result:
                return self.node(value)
            if hasattr(value, "__next__"):
                need(None, "an iterator that is made in a traced function cannot outlive the call")
            if not _can_copy(value):
                problem = f"a {type(value).__name__} that a traced function makes cannot outlive it"
                need(None, problem, "keep its values in a list, a dict or a plain object")
            return functools.partial(_copy, value)
        structure, parts = found
        is_nest = is_result and containers.items(value) is not None
        builds = [self.pack(part, is_result=is_nest) for part in parts]
        return functools.partial(_filled, structure, builds)

    def items(self, items: Sequence[Any], *, is_result: bool = False) -> Build:
        """A list. What stands for the items of a native loop gives all of them."""
        parts = [
            (self.pack(x, is_result=is_result), getattr(type(x), "is_run", False)) for x in items
        ]
        return lambda given: [
            x for build, is_run in parts for x in (build(given) if is_run else [build(given)])
        ]


def _value(position: int, given: Given) -> Any:
    value = given.values[position]
    return value if value.ndim else value[()]


def _itself(value: Any, given: Given) -> Any:
    return value


def _copy(value: Any, given: Given) -> Any:
    return copy.deepcopy(value) if draws.is_generator(value) else copy.copy(value)


def _can_copy(value: Any) -> bool:
    """Whether a copy can be made, and would hold nothing of the trace."""
    level = [value]
    for _ in range(3):
        level = [x for x in gc.get_referents(*level) if not isinstance(x, _LASTING)]
        if any(map(is_symbolic, level)):
            return False
    try:
        copy.copy(value)
    except TypeError:
        return False
    return True


def _once(build: Build, given: Given) -> Any:
    if id(build) not in given.made:
        given.made[id(build)] = build(given)
    return given.made[id(build)]


def _filled(structure: tree.Structure, builds: Sequence[Build], given: Given) -> Any:
    return filled(structure, [build(given) for build in builds])


def _exception(kind: type[BaseException], state: Build, given: Given) -> BaseException:
    args, cause, attributes = state(given)
    error = kind.__new__(kind, *args)
    if not isinstance(kind.__init__, types.FunctionType):
        error.__init__(*args)  # type: ignore[misc]
    error.args = args
    error.__cause__ = cause
    vars(error).update(attributes)
    return error

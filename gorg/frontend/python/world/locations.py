"""The places that Python code can assign to, each in the form that a `Journal` takes."""

from __future__ import annotations

import enum
import threading
import types
from collections.abc import Hashable
from typing import Any, ClassVar

import attrs

from gorg.graph import scope


class Absence(enum.Enum):
    UNBOUND = "what a location holds that has no value"


UNBOUND = Absence.UNBOUND


@attrs.frozen(eq=False)
class Part:
    """A part of an object. Its `formula` reads it in a guard, from `{owner}` and `{key}`."""

    owner: Any
    name: Any
    birth: float

    formula: ClassVar[str] = ""

    @property
    def key(self) -> Hashable:
        return id(self.owner), type(self).__name__, self.name

    @property
    def title(self) -> str:
        return f"a {type(self.owner).__name__}"

    def peek(self) -> Any:
        raise NotImplementedError

    def poke(self, value: Any) -> None:
        raise NotImplementedError


@attrs.frozen(eq=False)
class Cell(Part):
    """A variable of a function."""

    formula = "{owner}.cell_contents"

    @property
    def key(self) -> Hashable:
        return id(self.owner)

    @property
    def title(self) -> str:
        return "the result" if self.name == "%result" else str(self.name)

    def peek(self) -> Any:
        try:
            return self.owner.cell_contents
        except ValueError:
            return UNBOUND

    def poke(self, value: Any) -> None:
        if value is UNBOUND:
            del self.owner.cell_contents
        else:
            self.owner.cell_contents = value


@attrs.frozen(eq=False)
class Entry(Part):
    """Of a dict. A global variable is one."""

    formula = "{owner}.get({key}, UNBOUND)"

    @property
    def title(self) -> str:
        return str(self.name) if "__builtins__" in self.owner else f"the item {self.name!r}"

    def peek(self) -> Any:
        return self.owner.get(self.name, UNBOUND)

    def poke(self, value: Any) -> None:
        if value is UNBOUND:
            self.owner.pop(self.name, None)
        else:
            self.owner[self.name] = value


@attrs.frozen(eq=False)
class Element(Part):
    """Of a list."""

    formula = "{owner}[{key}]"

    def peek(self) -> Any:
        return self.owner[self.name]

    def poke(self, value: Any) -> None:
        self.owner[self.name] = value


@attrs.frozen(eq=False)
class Attribute(Part):
    """As it is stored, on the object or on its class. No code of the class runs."""

    formula = "stored({owner}, {key})"

    @property
    def title(self) -> str:
        return f"the attribute {self.name}"

    def peek(self) -> Any:
        return stored(self.owner, self.name)

    def poke(self, value: Any) -> None:
        base: Any = next(x for x in (type, threading.local, object) if isinstance(self.owner, x))
        if value is not UNBOUND:
            base.__setattr__(self.owner, self.name, value)
        elif self.peek() is not UNBOUND:
            base.__delattr__(self.owner, self.name)


def stored(owner: Any, name: str) -> Any:
    """What the object itself holds under that name."""
    kind = type(owner)
    if isinstance(owner, type | threading.local):
        return vars(owner).get(name, UNBOUND)
    slot = getattr(kind, name, None)
    try:
        if type(slot) is types.MemberDescriptorType:
            return slot.__get__(owner)
        return object.__getattribute__(owner, "__dict__").get(name, UNBOUND)
    except AttributeError:
        return UNBOUND


@attrs.frozen(eq=False)
class Tail(Part):
    """The end of a list, to which items are added. Its value is the length."""

    def peek(self) -> int:
        return len(self.owner)

    def poke(self, value: int) -> None:
        del self.owner[value:]


@attrs.frozen(eq=False)
class Contents(Part):
    """All the items of a container, in order. Those of a dict are pairs."""

    def peek(self) -> list[Any]:
        return list(self.owner.items() if isinstance(self.owner, dict) else self.owner)

    def poke(self, value: list[Any]) -> None:
        owner = self.owner
        owner.clear() if hasattr(owner, "clear") else owner.__delitem__(slice(None))
        if isinstance(owner, dict):
            for key, item in value:
                owner[key] = item
        else:
            (owner.update if isinstance(owner, set) else owner.extend)(value)


@attrs.define(eq=False)
class Box:
    """A variable of gorg's own, which loops and branches carry as they do the user's."""

    value: Any = UNBOUND
    title: str = "the result"
    outlasts_errors: bool = False
    birth: float = attrs.Factory(scope.serials.__next__)

    @property
    def key(self) -> Hashable:
        return self

    def peek(self) -> Any:
        return self.value

    def poke(self, value: Any) -> None:
        self.value = value

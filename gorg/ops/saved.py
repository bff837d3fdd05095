"""The names that saved graphs know ops by, and the values that a file may give their parameters.

    @saved.op("Slice", axis=saved.AXIS, step=saved.between(1, saved.MAX_INT))
    @attrs.frozen
    class Slice(Primitive):
        axis: int
        step: int

The string and the keywords are what a file holds, and never change. The keywords stand for the
constructor's parameters in order, so the class and its fields can be renamed. When an op is
replaced, its decorator moves to a function that takes the old parameters and builds the new op.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias, TypeVar

import attrs

from gorg.types.terms import MAX_RANK

Check: TypeAlias = Callable[[Any], bool]
"""Whether a value from a file will do for a parameter."""

_Builder = TypeVar("_Builder", bound=Callable[..., Any])


@attrs.frozen(slots=False)
class Entry:
    name: str
    checks: Mapping[str, Check]
    """By the saved name of each parameter."""
    builder: Callable[..., Any]
    """A class, or a function if the name is only read."""

    @functools.cached_property
    def _python_names(self) -> dict[str, str]:
        """By the saved name of each parameter."""
        own = list(inspect.signature(self.builder).parameters)
        if len(own) != len(self.checks):
            raise TypeError(f"{self.name} saves {list(self.checks)}, but has the parameters {own}")
        names = dict(zip(self.checks, own, strict=True))
        # Fields that had changed places would each be given the other's value.
        if any(name in own and name != field for name, field in names.items()):
            raise TypeError(f"{self.name} saves {list(self.checks)}, but in the order {own}")
        return names

    def parameters(self, value: Any) -> dict[str, Any]:
        """Those of an instance, by their saved names."""
        return {name: getattr(value, field) for name, field in self._python_names.items()}

    def build(self, parameters: Mapping[str, Any]) -> Any:
        """The inverse of `parameters`. It raises unless each one passes its check."""
        for name, value in parameters.items():
            if name not in self.checks:
                raise ValueError(f"{self.name} has no parameter {name!r}")
            if not self.checks[name](value):
                raise ValueError(f"the {name} of {self.name} cannot be {value!r}")
        return self.builder(**{self._python_names[name]: x for name, x in parameters.items()})


class Table:
    def __init__(self) -> None:
        self.by_name: dict[str, Entry] = {}
        self.by_class: dict[Any, Entry] = {}

    def add(self, name: str, /, **checks: Check) -> Callable[[_Builder], _Builder]:
        """A decorator for a class, or for a function that stands in for one."""

        def register(builder: _Builder) -> _Builder:
            if name in self.by_name:
                taken = self.by_name[name].builder
                raise TypeError(f"{taken} and {builder} are both saved as {name!r}")
            entry = Entry(name, checks, builder)
            self.by_name[name] = entry
            self.by_class[builder] = entry
            return builder

        return register


OPS = Table()
RECORDS = Table()
"""The classes that the parameters of ops are made of."""

op = OPS.add
record = RECORDS.add


@attrs.frozen
class OneOf:
    """A check for a parameter that picks what an op does. The choices are part of the format."""

    choices: Callable[[], Collection[str | int]]
    """A function, so that they can be the keys of a table that comes after the op."""

    def __call__(self, value: Any) -> bool:
        return type(value) in (str, int) and value in self.choices()


def one_of(*choices: str | int) -> Check:
    return OneOf(lambda: choices)


def between(least: int, greatest: int) -> Check:
    return lambda value: type(value) is int and least <= value <= greatest


def instance_of(kind: Any) -> Check:
    return lambda value: isinstance(value, kind)


def tuple_of(check: Check) -> Check:
    return lambda value: type(value) is tuple and all(map(check, value))


def optional(check: Check) -> Check:
    return lambda value: value is None or check(value)


MAX_INT = 2**63 - 1

FLAG = instance_of(bool)
TEXT = instance_of(str)
COUNT = between(0, MAX_INT)
RANK = between(0, MAX_RANK)
AXIS = between(-MAX_RANK, -1)
AXES = tuple_of(AXIS)

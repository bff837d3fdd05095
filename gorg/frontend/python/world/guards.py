"""What a trace found outside, as one function that looks for the same again at each call.

    def guard(roots, leaves):
        v0 = k0.get(k1, UNBOUND)                # The global `model`,
        if not (type(v0) is k2): return None
        v1 = v0.__dict__.get(k3, UNBOUND)       # and its `weights`.
        if not (type(v1) is k4 and v1.dtype is k5 and v1.shape == k6): return None
        return (v1,), (v0,)

It gives the hidden arguments, and the objects that the call changes or returns. It follows paths
and not objects, so a new dict like the last one needs no new trace. Its text has no name or key of
the user's: those are constants.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from gorg.frontend.python.world.locations import UNBOUND, stored

Found: TypeAlias = tuple[Sequence[Any], Sequence[Any]]
Guard: TypeAlias = Callable[[Any, Sequence[Any]], Found | None]

NUMBERS = frozenset([int, float, complex])
_ATOMS = NUMBERS | {bool, str, bytes, range, type(None), type(...), type(UNBOUND)}


def is_atom(value: Any) -> bool:
    kind = type(value)  # A record of NumPy's is a view.
    return kind in _ATOMS or (
        issubclass(kind, np.generic | np.dtype) and not issubclass(kind, np.void)
    )


def same(first: Any, second: Any) -> bool:
    """Whether no code could tell them apart. 1 is not 1.0, nor 0.0 -0.0, and a NaN is itself."""
    if first is second or type(first) is not type(second):
        return first is second
    if type(first) in (float, complex) or isinstance(first, np.inexact):
        return np.asarray(first).tobytes() == np.asarray(second).tobytes()
    if type(first) is tuple:
        return same_items(first, second)
    return is_atom(first) and bool(first == second)


def same_items(found: Any, wanted: Sequence[Any]) -> bool:
    if len(found) != len(wanted):
        return False
    return all(map(operator.is_, found, wanted)) or all(map(same, found, wanted))


@attrs.frozen(eq=False)
class Slot:
    """A value that the guard has come to."""

    name: str
    path: Hashable
    """The same in each trace that gets there in the same way."""
    value: Any
    is_constant: bool = False


class Guards:
    def __init__(self) -> None:
        self._lines: dict[str, None] = {}
        self._constants: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._slots: dict[Hashable, Slot] = {}

    def name(self, constant: Any) -> str:
        name = self._names.setdefault(id(constant), f"k{len(self._names)}")
        self._constants[name] = constant
        return name

    def constant(self, value: Any) -> Slot:
        return Slot(self.name(value), id(value), value, is_constant=True)

    def given(self, expression: str, value: Any, path: Hashable = None) -> Slot:
        """It is among the `roots` or the `leaves`, and is found again wherever it is used."""
        return Slot(expression, path or expression, value)

    def child(self, owner: Slot, formula: str, key: Any, value: Any) -> Slot:
        path = owner.path, formula, key
        if path not in self._slots:
            self._slots[path] = Slot(f"v{len(self._slots)}", path, value)
            text = formula.format(owner=owner.name, key=self.name(key))
            self._lines[f"{self._slots[path].name} = {text}"] = None
        return self._slots[path]

    def check(self, test: str, *operands: Any) -> None:
        """Each `{}` or `{0}` of the test is one of the operands: a slot, or else a constant."""
        names = (x.name if type(x) is Slot else self.name(x) for x in operands)
        self._lines[f"if not ({test.format(*names)}): return None"] = None

    def pin(self, slot: Slot) -> None:
        if not slot.is_constant:
            self.check("{} is {}", slot, slot.value)

    def function(self, hidden: Sequence[str], kept: Sequence[Slot]) -> Guard | None:
        """None if there is nothing to look at. `hidden` has an expression for each argument."""
        if not (self._lines or hidden or kept):
            return None
        parts = "".join(f"{x}, " for x in hidden), "".join(f"{x.name}, " for x in kept)
        body = "\n        ".join([*self._lines, f"return ({parts[0]}), ({parts[1]})"])
        text = (
            f"def guard(roots, leaves):\n    try:\n        {body}\n"
            "    except (AttributeError, LookupError, TypeError, ValueError):\n        return None"
        )
        names = {"UNBOUND": UNBOUND, "same": same, "same_items": same_items, "stored": stored}
        namespace: dict[str, Any] = {**names, **self._constants}
        exec(compile(text, "<guard>", "exec"), namespace)
        return namespace["guard"]  # type: ignore[no-any-return]

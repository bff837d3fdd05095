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

A call like the last one takes a second function, which goes on to run the native code. That checks
its own arguments, so an array that is only passed to it needs no test before.
"""

from __future__ import annotations

import bisect
import functools
import operator
import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from gorg.frontend.python.world.locations import UNBOUND, stored
from gorg.support.origins import Origin

Found: TypeAlias = tuple[Sequence[Any], Sequence[Any]]
Guard: TypeAlias = Callable[[Any, Sequence[Any]], Found | None]
Direct: TypeAlias = Callable[[Any, Sequence[Any], Callable[..., Any]], Any]
"""It takes an executable's shortcut too, and gives what that does, or NotImplemented."""
Finder: TypeAlias = Callable[[Any, Sequence[Any]], Any]

_SLOT = re.compile(r"\bv\d+\b")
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
    expression: str = attrs.field(default=attrs.Factory(lambda self: self.name, takes_self=True))
    """It needs no earlier line."""


class Guards:
    def __init__(self) -> None:
        self._lines: dict[str, Origin] = {}
        self._constants: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._slots: dict[Hashable, Slot] = {}
        self._array_tests: dict[str, str] = {}
        """The line that a shortcut would repeat, by the name of its array."""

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
            whole = formula.format(owner=owner.expression, key=self.name(key))
            self._slots[path] = Slot(f"v{len(self._slots)}", path, value, expression=whole)
            text = formula.format(owner=owner.name, key=self.name(key))
            self._add(f"{self._slots[path].name} = {text}")
        return self._slots[path]

    def check(self, test: str, *operands: Any) -> str:
        """Each `{}` or `{0}` of the test is one of the operands: a slot, or else a constant."""
        names = (x.name if type(x) is Slot else self.name(x) for x in operands)
        line = f"if not ({test.format(*names)}): return None"
        self._add(line)
        return line

    def check_array(self, slot: Slot) -> None:
        array = slot.value
        test = "type({0}) is {1} and {0}.dtype == {2} and {0}.shape == {3}"
        line = self.check(test, slot, type(array), array.dtype, array.shape)
        if type(array) is np.ndarray and array.dtype.isnative:
            self._array_tests[slot.name] = line

    def _add(self, line: str) -> None:
        if line not in self._lines:
            self._lines[line] = Origin.here()

    def pin(self, slot: Slot) -> None:
        if not slot.is_constant:
            self.check("{} is {}", slot, slot.value)

    def function(self, hidden: Sequence[str], kept: Sequence[Slot]) -> Guard:
        """`hidden` has an expression for each argument."""
        parts = "".join(f"{x}, " for x in hidden), "".join(f"{x.name}, " for x in kept)
        return _compiled([*self._lines, f"return ({parts[0]}), ({parts[1]})"], self._constants)

    def direct(
        self, leaves: int, hidden: Sequence[str], kept: Sequence[Slot] | None
    ) -> Callable[[], Direct]:
        """It is compiled when it is first wanted. With `kept`, it gives those after the outputs."""
        names = None if kept is None else [x.name for x in kept]
        return functools.cache(functools.partial(self._direct, leaves, hidden, names))

    def _direct(self, leaves: int, hidden: Sequence[str], kept: Sequence[str] | None) -> Direct:
        computed = {x: x if x.isidentifier() else f"h{k}" for k, x in enumerate(hidden)}
        lines = [*self._lines, *(f"{name} = {x}" for x, name in computed.items() if name != x)]
        mentions = Counter(name for line in lines for name in set(_SLOT.findall(line)))
        # One line finds the array, and one tests it. Any other would need that test first.
        repeated = {self._array_tests.get(x) for x in hidden if mentions[x] == 2}
        given = [f"leaf{k}" for k in range(leaves)]
        body = [f"[{', '.join(given)}] = leaves", *(x for x in lines if x not in repeated)]
        call = f"shortcut({', '.join([*given, *map(computed.__getitem__, hidden)])})"
        if kept is not None:
            call = f"x if (x := {call}) is NotImplemented else (x, [{', '.join(kept)}])"
        return _compiled(body, self._constants, call)

    def finder(self, slot: Slot) -> Finder:
        """It gives what a call has in that place, or None."""
        return _compiled([f"return {slot.expression}"], self._constants)

    def culprit(self, roots: Any, leaves: Sequence[Any]) -> Origin | None:
        """The line that read what a call does not have."""
        lines = list(self._lines)

        def fails(count: int) -> bool:
            return not _compiled([*lines[:count], "return True"], self._constants)(roots, leaves)

        first = bisect.bisect_left(range(1, len(lines) + 1), True, key=fails)
        return self._lines[lines[first]] if first < len(lines) else None

    def release(self) -> None:
        """It outlives the trace, and must not keep a call's arrays alive."""
        self._slots.clear()


def _compiled(
    lines: Sequence[str], constants: Mapping[str, Any], call: str | None = None
) -> Callable[..., Any]:
    body = "\n        ".join(lines)
    text = (
        f"def guard(roots, leaves, shortcut=None):\n    try:\n        {body}\n"
        "    except (AttributeError, LookupError, TypeError, ValueError):\n        return None"
    )
    if call is not None:
        text = f"{text.replace('return None', 'return NotImplemented')}\n    return {call}"
    names = {"UNBOUND": UNBOUND, "same": same, "same_items": same_items, "stored": stored}
    namespace: dict[str, Any] = {**names, **constants}
    exec(compile(text, "<guard>", "exec"), namespace)
    return namespace["guard"]  # type: ignore[no-any-return]

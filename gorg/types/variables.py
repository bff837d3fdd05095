"""Unification variables for dtypes, sizes and rows, and the trail that undoes their bindings."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

from gorg.errors import Origin
from gorg.types import dtypes, sizes
from gorg.types.dtypes import DType
from gorg.types.sizes import Atom, Size

if TYPE_CHECKING:
    from gorg.types.solver import Pending
    from gorg.types.terms import Shape

_serials = itertools.count()

# A linked list, so that adding a watcher is one assignment, which the trail can undo. The int is
# its length.
Watchers: TypeAlias = "tuple[Pending, Watchers, int] | None"


class Unknown:
    """What the three kinds of variable share. Younger ones are bound to older ones.

    A rigid variable stands for a name in a declared signature, and is never bound.
    """

    __hash__ = object.__hash__

    def __init__(self, name: str | None = None, *, rigid: bool = False) -> None:
        self.serial = next(_serials)
        self.name = name
        self.rigid = rigid
        self.reason: Origin | None = None
        """The call that bound it, or last narrowed it."""
        self.watchers: Watchers = None
        """The constraints to try again when it is bound."""
        self.definition: Pending | None = None
        """The unsolved broadcast whose result it is."""

    @property
    def watcher_count(self) -> int:
        return self.watchers[2] if self.watchers else 0

    def watching(self) -> list[Pending]:
        """The unsolved constraints that mention it, oldest first."""
        found, link = [], self.watchers
        while link is not None:
            pending, link, _ = link
            if pending.active:
                found.append(pending)
        return found[::-1]


class DTypeVar(Unknown):
    def __init__(
        self, allowed: frozenset[DType] = dtypes.ANY, name: str | None = None, rigid: bool = False
    ) -> None:
        super().__init__(name, rigid=rigid)
        self.allowed = allowed
        self.value: DType | DTypeVar | None = None

    def __repr__(self) -> str:
        return f"<any {dtypes.CLASS_NAMES.get(self.allowed, 'dtype')}>"


class RowVar(Unknown):
    """Any number of leading axes."""

    value: Shape | None = None
    behind = 0
    """How many axes broadcasts have split off it. Where ranks form a cycle, that never ends."""


class SizeVar(Atom, Unknown):
    def __init__(self, name: str | None = None, *, rigid: bool = False) -> None:
        Unknown.__init__(self, name, rigid=rigid)
        Atom.__init__(self, 1, self.serial)
        self.value: Size | None = None

    def __str__(self) -> str:
        return self.name or "_"


Element: TypeAlias = DType | DTypeVar


def is_older(leaves: Iterable[object], serial: int) -> bool:
    """Whether all are variables made before that one, as a traced function's surroundings are."""
    return all(isinstance(leaf, Unknown) and leaf.serial < serial for leaf in leaves)


class _Trail:
    """The assignments made since the outermost open transaction began."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()
        self.entries: list[tuple[object, str, Any]] = []
        self.depth = 0


_trail = _Trail()
os.register_at_fork(after_in_child=_trail.reset)


def assign(owner: object, field: str, value: object) -> None:
    """Set a field in a way that a failing transaction takes back."""
    with _trail.lock:
        if _trail.depth:
            _trail.entries.append((owner, field, getattr(owner, field)))
        setattr(owner, field, value)


@contextlib.contextmanager
def transaction(*, keep: bool = True) -> Iterator[None]:
    """Undo the block's assignments if it raises, or in any case if `keep` is false.

    Ctrl-C can skip the end of a `with`. A generator then still lets go of the lock, as it is freed.
    """
    with _trail.lock:
        entries = _trail.entries
        mark, is_kept = len(entries), False
        try:
            _trail.depth += 1
            yield
            is_kept = keep
        except GeneratorExit:  # The later entries may be of other work by now.
            is_kept = True
            raise
        finally:
            _trail.depth -= 1
            while not is_kept and len(entries) > mark:
                setattr(*entries.pop())
            if not _trail.depth:
                entries.clear()


def shorten(variable: Unknown, value: object, last: Unknown) -> None:
    """Skip a chain of bindings. Its `last` link is the latest, and so the one that decided."""
    assign(variable, "value", value)
    assign(variable, "reason", last.reason)


def resolve_dtype(element: Element) -> Element:
    if not isinstance(element, DTypeVar):
        return element
    chain = []
    while isinstance(element, DTypeVar) and element.value is not None:
        chain.append(element)
        element = element.value
    for variable in chain[:-1]:
        shorten(variable, element, chain[-1])
    return element


def _bound_in(size: Size | None) -> list[SizeVar]:
    found = () if size is None else sizes.leaves(size)
    return [atom for atom in found if isinstance(atom, SizeVar) and atom.value is not None]


def _value(atom: Atom) -> Size | None:
    return atom.value if isinstance(atom, SizeVar) else None


def resolve_size(size: Size) -> Size:
    """`size` with no bound variable in it. Chains are shortened on the way, without recursion."""
    if isinstance(size, int) or not (stack := _bound_in(size)):
        return size
    while stack:
        variable = stack[-1]
        inner = _bound_in(variable.value)
        if unfinished := [other for other in inner if _bound_in(other.value)]:
            stack.extend(unfinished)
            continue
        if inner and variable.value is not None:
            shorten(variable, sizes.substitute(variable.value, _value), inner[-1])
        stack.pop()
    return sizes.substitute(size, _value)

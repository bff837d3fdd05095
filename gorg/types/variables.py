"""Unification variables, the values that they take, and the trail that undoes their bindings."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn, TypeAlias

import attrs
import numpy as np

from gorg.errors import TypeCheckError
from gorg.support import frames
from gorg.support.origins import Origin
from gorg.types import dtypes, sizes
from gorg.types.dtypes import DType
from gorg.types.sizes import Atom, Size

_serials = itertools.count()


class Watcher:
    """What waits for variables to be bound: a `constraints.Pending`."""

    __slots__ = ()


# A linked list, so that adding a watcher is one assignment, which the trail can undo. The int is
# its length.
Watchers: TypeAlias = "tuple[Watcher, Watchers, int] | None"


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
        self.definition: Watcher | None = None
        """The unsolved broadcast or promotion whose result it is."""

    @property
    def watcher_count(self) -> int:
        return self.watchers[2] if self.watchers else 0


class DTypeVar(Unknown):
    def __init__(
        self, allowed: frozenset[DType] = dtypes.ANY, name: str | None = None, rigid: bool = False
    ) -> None:
        super().__init__(name, rigid=rigid)
        self.allowed = allowed
        self.value: DType | DTypeVar | None = None
        self.usual: frozenset[frozenset[DType]] = frozenset()
        """The classes that its uses suggest, which count only if inference leaves it open."""
        self.yields = False
        """Whether it is the width of a random draw or the like, which widens no other float."""

    # Users hold one as a node's `dtype`, and may branch on it. So it never guesses.

    def __hash__(self) -> int:
        if frames.is_asked_by_a_program():
            _refuse_to_guess()
        return self.serial

    def __getattr__(self, name: str) -> Any:
        """NumPy reads `dtype` of whatever it is to take for one."""
        if name != "dtype" and (name.startswith("_") or not hasattr(dtypes.BOOL, name)):
            raise AttributeError(name)
        known = resolve_dtype(self)
        if isinstance(known, DTypeVar):
            _refuse_to_guess()
        return known if name == "dtype" else getattr(known, name)

    @property
    def name(self) -> str | None:
        """To gorg, its name in a scheme. To a program, that of the dtype."""
        return self.dtype.name if frames.is_asked_by_a_program() else self._name

    @name.setter
    def name(self, name: str | None) -> None:
        self._name = name

    def __str__(self) -> str:
        known = resolve_dtype(self)
        return _Undecided(repr(known)) if isinstance(known, DTypeVar) else str(known)

    def __eq__(self, other: object) -> bool:
        mine = resolve_dtype(self)
        theirs = resolve_dtype(other) if isinstance(other, DTypeVar) else _named_by(other)
        if theirs is None or mine is theirs or members(mine).isdisjoint(members(theirs)):
            return mine is theirs
        _refuse_to_guess()

    def __repr__(self) -> str:
        return f"<any {'dtype' if self.allowed == dtypes.ANY else dtypes.class_name(self.allowed)}>"


def _refuse_to_guess(*_: object) -> NoReturn:
    raise TypeCheckError(
        f"the answer depends on a dtype that is not known yet    {Origin.here()}"
        "\n  give the type of the input, or convert it with astype"
    )


class _Undecided(str):
    """Text for an unknown dtype, which can be printed but not tested."""

    __slots__ = ()
    __eq__ = __ne__ = __hash__ = __contains__ = startswith = endswith = _refuse_to_guess


def _named_by(spec: Any) -> DType | None:
    if isinstance(spec, np.dtype | type | str):
        with contextlib.suppress(TypeError):
            return dtypes.as_dtype(np.dtype(spec))
    return None


def members(element: Element) -> frozenset[DType]:
    """The dtypes that a resolved element may be."""
    return element.allowed if isinstance(element, DTypeVar) else frozenset([element])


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
Leaf: TypeAlias = Unknown | Atom
"""A variable or a named size."""
Namer: TypeAlias = Callable[[Leaf], str]


@attrs.frozen
class Shape:
    """Sizes, after at most one row variable. That it leads keeps unification unitary."""

    sizes: tuple[Size, ...] = ()
    row: RowVar | None = None

    def occurrences(self) -> Iterator[Leaf]:
        if self.row:
            yield self.row
        for size in self.sizes:
            yield from sizes.leaves(size)

    def show(self, name: Namer) -> str:
        row = [f"..{name(self.row)}"] if self.row else []
        return f"[{', '.join(row + [sizes.show(size, name) for size in self.sizes])}]"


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
        mark = len(entries)
        is_kept = False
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


def _compress(variable: Unknown, value: object, last: Unknown) -> None:
    """Path compression. The chain's `last` link is the latest, and so the one that decided."""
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
        _compress(variable, element, chain[-1])
    return element


def resolve_row(shape: Shape) -> Shape:
    """`shape` with no bound row. Its sizes are left as they are."""
    if shape.row is None or shape.row.value is None:
        return shape
    row: RowVar | None = shape.row
    found = shape.sizes
    chain: list[tuple[RowVar, int]] = []  # Each bound row, and how many axes come after it.
    while row is not None and (value := row.value) is not None:
        chain.append((row, len(found)))
        row = value.row
        found = value.sizes + found
    for link, after in chain[:-1]:
        # A binding that brought axes of its own is still the reason for them.
        decided = link if link.value and link.value.sizes else chain[-1][0]
        _compress(link, Shape(found[: len(found) - after], row), decided)
    return Shape(found, row)


def _bound_in(size: Size | None) -> list[SizeVar]:
    found = () if size is None else sizes.leaves(size)
    return [atom for atom in found if isinstance(atom, SizeVar) and atom.value is not None]


def _value(atom: Atom) -> Size | None:
    return atom.value if isinstance(atom, SizeVar) else None


def resolve_size(size: Size) -> Size:
    """`size` with no bound variable in it. Chains are compressed on the way, without recursion."""
    if isinstance(size, int):
        return size
    stack = _bound_in(size)
    if not stack:
        return size
    while stack:
        variable = stack[-1]
        inner = _bound_in(variable.value)
        unfinished = [other for other in inner if _bound_in(other.value)]
        if unfinished:
            stack.extend(unfinished)
            continue
        if inner and variable.value is not None:
            _compress(variable, sizes.substitute(variable.value, _value), inner[-1])
        stack.pop()
    return sizes.substitute(size, _value)

"""Code with no hooks: guarding all that it could read, and then finding what it has changed."""

from __future__ import annotations

import contextlib
import functools
import operator
import pickle
import types
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gorg.frontend.python.libraries import NUMERIC, is_users, library_of
from gorg.frontend.python.randomness import draws
from gorg.frontend.python.session import current, is_symbolic, leaves_of, need
from gorg.frontend.python.syntax import conversion, finding
from gorg.frontend.python.world import arrays, classes
from gorg.frontend.python.world.guards import is_atom, same
from gorg.frontend.python.world.locations import (
    UNBOUND,
    Attribute,
    Cell,
    Contents,
    Entry,
    Part,
    Tail,
)
from gorg.frontend.python.world.outside import CONTAINERS, is_object
from gorg.support import behalf
from gorg.tree import containers


def expose(value: Any, seen: dict[int, Any] | None = None) -> list[Any]:
    """Guard all that can be reached from it, and give what of that can be changed."""
    session = current()
    outside = session.outside
    seen = {} if seen is None else seen
    pending = [value]
    while pending:
        part = pending.pop()
        if is_atom(part) or is_symbolic(part) or id(part) in seen:
            continue
        seen[id(part)] = part
        if isinstance(part, np.ndarray):
            session.arrays.require_known(part)
            outside.survey(part)  # A subclass may have a mask, or units.
        elif isinstance(part, (tuple, *CONTAINERS)):
            if session.has_runs(part):  # Its length is not that of the list that it stands for.
                run: Any = next(x for x in part if hasattr(type(x), "is_run"))
                run.refuse()
            outside.survey(part)
            pending += part.values() if isinstance(part, dict) else part
        elif isinstance(part, types.MethodType):
            pending += part.__func__, part.__self__
        elif is_users(part) and not conversion.is_rewritten(part.__code__):
            outside.pin(part)
            pending += (outside.read(x, is_exact=True) for x in variables_of(part))
            pending += part.__defaults__ or ()
        elif isinstance(part, type):
            pending += _held_by_class(part)
        elif is_object(part) and not isinstance(part, types.ModuleType):
            pending.append(type(part))
            outside.survey(part)
            outside.pin(part)
            own = (Attribute(part, name, 0) for name in containers.attributes(part))
            pending += (outside.read(x, is_exact=True) for x in own)
        else:
            outside.survey(part)
    return list(seen.values())


def _held_by_class(kind: type) -> Iterator[Any]:
    for base in classes.own_bases(kind):
        for name, entry in list(vars(base).items()):
            functions = [*filter(is_users, classes.functions_in(entry))]
            if functions or not name.startswith("__"):
                found = current().outside.read(Attribute(base, name, 0), is_exact=True)
                yield from functions or [found]


def expose_operands(value: Any) -> None:
    """A library is about to compute with its parts, and so may call or compare them."""
    for part in leaves_of(value):
        if is_users(part) or (is_object(part) and _has_operators(type(part))):
            expose(part)
        elif is_object(part) or callable(part):
            current().outside.pin(part)


def _has_operators(kind: type) -> bool:
    pairs = (pair for base in classes.own_bases(kind) for pair in vars(base).items())
    names = {name for name, entry in pairs if name.startswith("__") and is_users(entry)}
    return not names <= {"__init__", "__post_init__"}


def variables_of(function: types.FunctionType) -> list[Part]:
    """Those outside it that its code names."""
    outside = current().outside
    pairs = zip(function.__closure__ or (), function.__code__.co_freevars, strict=True)
    cells = [Cell(cell, name, outside.birth_of(cell)) for cell, name in pairs]
    names = {name for code in finding.codes_in(function.__code__) for name in code.co_names}
    scope = function.__globals__
    named = (scope[name] for name in sorted(names & scope.keys()))
    modules = (x for x in named if type(x) is types.ModuleType and not library_of(x))
    scopes = [scope, *map(vars, modules)]
    entries = [
        Entry(x, name, outside.birth_of(x)) for x in scopes for name in sorted(names & x.keys())
    ]
    return [*(cell for cell in cells if cell.peek() is not UNBOUND), *entries]


def resolved(value: Any) -> Any:
    """With the node for each array that stands for one, in copies of its containers."""
    if arrays.is_plain(value):
        return current().arrays.resolved(value)
    if type(value) not in (tuple, list, dict):
        return value
    current().outside.survey(value)
    before = list(value.values() if isinstance(value, dict) else value)
    parts = [*map(resolved, before)]
    if all(map(operator.is_, parts, before)):
        return value
    found = dict(zip(value, parts, strict=True)) if isinstance(value, dict) else type(value)(parts)
    return current().outside.made(found, depth=0)


def _state(value: Any) -> Any:
    if isinstance(value, dict):
        return dict((OrderedDict if isinstance(value, OrderedDict) else dict).items(value))
    if isinstance(value, CONTAINERS):
        return list(value)
    if arrays.is_plain(value):
        return value.copy()
    if is_users(value):
        return {location: location.peek() for location in variables_of(value)}
    return containers.attributes(value)


@contextlib.contextmanager
def watching(values: Iterable[Any], *, is_deep: bool = False) -> Iterator[None]:
    """Note the block's changes to these containers, or if it `is_deep` also to other objects."""
    session = current()
    outside = session.outside
    watched = []
    streams = []
    for value in values:
        outside.survey(value)
        is_other = (
            arrays.is_plain(value)
            or is_users(value)
            or (is_object(value) and not isinstance(value, type | types.ModuleType))
        )
        if isinstance(value, CONTAINERS) or (is_deep and is_other):
            birth = (
                session.arrays.root_of(value).birth
                if arrays.is_plain(value)
                else outside.birth_of(value)
            )
            if birth < session.threshold or id(value) in session.shared:
                watched.append((value, birth, _state(value)))
        elif is_deep and _is_stream(value) and outside.birth_of(value) < session.threshold:
            streams.append((value, _position(value)))
    try:
        yield
    finally:
        # All is put back first, since noting a change may refuse it.
        found = [change for entry in watched for change in _taken_back(*entry)]
    for stream, position in streams:
        if _position(stream) != position and (session.is_reused or session.regions):
            kind = type(stream).__name__
            need(None, f"code with no source has advanced a {kind}, as later calls would not")
    for change in found:
        change()


def _is_stream(value: Any) -> bool:
    return draws.is_generator(value) or hasattr(type(value), "__length_hint__")


def _position(stream: Any) -> Any:
    return pickle.dumps(stream) if draws.is_generator(stream) else operator.length_hint(stream)


def _taken_back(value: Any, birth: float, before: Any) -> list[Any]:
    """Undo what has changed, and give functions that do it again by way of the journal."""
    session = current()
    after = _state(value)
    if arrays.is_plain(value):
        if after.tobytes() == before.tobytes():
            return []
        value[...] = before
        return [lambda: behalf.call(operator.setitem, session.arrays.lifted(value), ..., after)]
    if isinstance(before, list):
        is_kept = len(after) >= len(before) and all(map(same, before, after))
        if is_kept and len(after) == len(before):
            return []
        Contents(value, None, birth).poke(before)
        if is_kept and isinstance(value, list):
            return [
                lambda: session.announce(Tail(value, None, birth)),
                lambda: value.extend(after[len(before) :]),
            ]
        return [lambda: session.write(Contents(value, None, birth), after)]
    if isinstance(value, dict) and not same(tuple(before), tuple(after)[: len(before)]):
        whole = Contents(value, None, birth)
        whole.poke(list(before.items()))
        return [lambda: session.write(whole, list(after.items()))]
    if is_users(value):
        changed = [(x, old, x.peek()) for x, old in before.items()]
    else:
        kind = Entry if isinstance(value, dict) else Attribute
        keys = before | after
        changed = [
            (kind(value, k, birth), before.get(k, UNBOUND), after.get(k, UNBOUND)) for k in keys
        ]
    changed = [entry for entry in changed if entry[1] is not entry[2]]
    for location, old, _ in changed:
        location.poke(old)
    return [functools.partial(session.write, location, new) for location, _, new in changed]


def require_changeable(owner: Any, key: Any = None) -> None:
    """A library is about to change its own object, which cannot be undone or done again."""
    session = current()
    if isinstance(owner, CONTAINERS) or is_object(owner) or is_atom(owner) or is_symbolic(owner):
        return
    held: Any = owner.base if isinstance(owner, np.void) else owner
    is_array = isinstance(held, np.ndarray)
    birth = session.arrays.root_of(held).birth if is_array else session.outside.birth_of(owner)
    is_undone = session.is_reused or session.regions
    if birth < session.threshold and is_undone and not isinstance(owner, tuple):
        site = next((x.site for x in reversed(session.regions) if x.site), None)
        problem = (
            f"a {type(owner).__name__} cannot be changed if it is from outside the function,"
            " a native loop or a branch on data"
        )
        need(key, problem, "use a plain array, from np.asarray", site=site if birth >= 0 else None)


def exposed(value: Any) -> Any:
    """For code that reads it with no hook."""
    if not is_atom(value) and not is_symbolic(value):
        expose(value)
    return value


def field(owner: Any, name: str, found: Any) -> Any:
    """An attribute of a library's object."""
    if isinstance(owner, tuple) or is_atom(owner) or is_symbolic(owner):
        return found
    outside = current().outside
    if draws.is_generator(owner) and outside.slot_of(owner):
        if draws.is_generator(found):
            return outside.follow(owner, "getattr({owner}, {key})", name, found)
        need(
            None,
            f"the {name} of a generator changes with each draw",
            "read it outside the function",
        )
    library = library_of(type(owner))
    if library in NUMERIC:
        exposed(owner)
        return outside.made(found)
    is_stored = Attribute(owner, name, 0).peek() is found
    if is_stored and outside.is_known(owner):
        return outside.read(Attribute(owner, name, 0))
    outside.survey(owner)
    return outside.made(found) if isinstance(found, np.ndarray) and not is_stored else found

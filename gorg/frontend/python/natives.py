"""Calls of code that is not the user's: builtins, NumPy, gorg itself and other libraries.

One that is pure runs while tracing, on guarded arguments, and builds nodes if it is given any. Any
other is made by the host at each call.
"""

from __future__ import annotations

import collections
import contextvars
import copy
import dataclasses
import functools
import operator
import types
import weakref
from collections.abc import Mapping, Sequence, Set
from typing import Any

from gorg.errors import GorgError
from gorg.frontend.numpy import labelled, views
from gorg.frontend.python import (
    access,
    builtin,
    comprehensions,
    lists,
    maths,
    numpy_calls,
    sequences,
    text,
)
from gorg.frontend.python.control import attempts, runs
from gorg.frontend.python.control.shots import single
from gorg.frontend.python.libraries import (
    LABELLING,
    NUMERIC,
    Use,
    is_pure,
    is_users,
    library_of,
    special,
    use_by,
)
from gorg.frontend.python.randomness import draws, seeded
from gorg.frontend.python.session import (
    StandIn,
    current,
    holds_symbols,
    is_symbolic,
    need,
    on_behalf,
)
from gorg.frontend.python.world import arrays, changes
from gorg.frontend.python.world.guards import is_atom
from gorg.frontend.python.world.outside import CONTAINERS, is_object
from gorg.graph import hooks, places, scope
from gorg.graph.node import Node, Variable
from gorg.support import behalf

of_array = numpy_calls.method


_KEYED = ("add", "discard", "get", "pop", "remove", "setdefault")
# These read all that an object holds.
_READERS = (copy.copy, copy.deepcopy, dataclasses.asdict, dataclasses.astuple)
# These iterate over their arguments, and change none.
_ITERATING = ("itertools", "json", "math", "statistics")
# The methods of a list or a deque that only move its items.
_MOVING = ("append", "appendleft", "insert", "pop", "popleft", "reverse", "rotate")
# What a function that takes items from an argument may call of that.
_PROTOCOLS = ("__getitem__", "__index__", "__iter__")


def call(
    function: Any, args: Sequence[Any], keywords: Mapping[str, Any], *, is_hooked: bool = True
) -> Any:
    """Unless it `is_hooked`, a hook is asking for what Python itself would do."""
    row = builtin.row_for(function) if is_hooked else None
    if row is not None:
        return row(*args, **keywords)
    is_method = isinstance(
        function, types.BuiltinMethodType | types.MethodType | types.MethodWrapperType
    )
    owner = function.__self__ if is_method else None
    name = getattr(function, "__name__", "") if is_method else ""
    row = builtin.method_for(owner, name) if is_hooked else None
    if row is not None:
        return row(owner, *args, **keywords)
    if name == "__setattr__" and isinstance(function, types.MethodWrapperType):
        return builtin.store(owner, *args)
    try:
        return _library(function, owner, args, keywords)
    except GorgError as error:
        # Whichever of its operands need not be symbolic may be what it cannot take.
        record = scope.innermost().record
        if error.given is None and (record is None or any(error is x for x in record.refusals)):
            clues = current().clues(error)
            clues.operands = clues.operands or [owner, *args, *keywords.values()]
        raise
    except ValueError as error:
        is_function = is_atom(owner) or isinstance(owner, types.ModuleType)
        if is_function and all(map(is_atom, (*args, *keywords.values()))):  # As `math.log(0)`.
            current().raised.append(error)
        raise
    except (AttributeError, TypeError) as error:
        operands = [labelled.stripped(x) for x in (*args, *keywords.values())]
        if not is_hooked and not any(map(is_symbolic, operands)):  # As `{} < {}` does in Python.
            current().raised.append(error)
        is_own = library_of(function) == "gorg" or attempts.is_meant(error) or not is_hooked
        if is_own or function is exec or function is eval or not holds_symbols(operands):
            raise
        title = getattr(function, "__name__", "this function")
        need(operands, f"{title} failed on a value that depends on data: {error}")


def _library(function: Any, owner: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    session = current()
    library = library_of(function)
    if isinstance(owner, Node) or arrays.is_plain(owner):
        name = function.__name__
        if isinstance(owner, Node) and getattr(type(owner), name, None) is not getattr(
            function, "__func__", None
        ):
            return on_behalf(function, *map(access.operands, args), **keywords)  # An operator.
        if name.startswith("__") and hasattr(operator, name):
            return call(getattr(operator, name), (owner, *args), keywords)
        return numpy_calls.method(owner, name, args, keywords)
    if labelled.is_labelled(owner) and labelled.is_involved(
        (owner, args, keywords), access.operand
    ):
        return labelled.method(owner, function.__name__, [*map(access.operand, args)], keywords)
    found = seeded.drawn(function, owner, args, keywords)
    if found is not NotImplemented:
        return found
    if isinstance(function, type) and issubclass(function, BaseException):
        return on_behalf(function, *args, **keywords)
    if (
        isinstance(args[0] if args and owner is None else owner, BaseException)
        and library == "builtins"
    ):
        return on_behalf(function, *args, **keywords)
    if library == "gorg":
        return _of_gorg(function, owner, args, keywords)
    generators = [*filter(draws.is_generator, (*args, *keywords.values()))]
    is_seeded = bool(generators) and library in NUMERIC and all(map(seeded.is_own, generators))
    if not is_seeded and (generators or not is_pure(function, library)):
        session.outside.pin(owner)
        return text.at_each_call(function, args, keywords)
    args = [*map(single, args)]
    if _is_maths(function):
        method = special(args[0], f"__{function.__name__}__") if args else None
        if is_users(method):
            return hooks.calls.call(method, *args)
        given = [*map(access.operands, args)]
        if holds_symbols((given, keywords)):
            return behalf.call(maths.FUNCTIONS[function], *given, **keywords)
    if library in LABELLING:
        if keywords.get("inplace") or getattr(function, "__name__", "") in labelled.CHANGING:
            labelled.require_changeable(owner)
        labelled.require_callable(function, library, access.operands([*args, *keywords.values()]))
    if library in NUMERIC:
        changes.exposed(function if owner is None and not isinstance(function, type) else owner)
        return numpy_calls.call(function, args, keywords)
    return _of_python(function, owner, args, keywords)


def _is_maths(function: Any) -> bool:
    return isinstance(function, type | types.BuiltinFunctionType) and function in maths.FUNCTIONS


def _of_python(function: Any, owner: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """A pure function of the standard library, which may change a container that it is given."""
    given = [owner, *args, *keywords.values()]
    for value in given:
        if (
            isinstance(value, StandIn)
            and type(value) is not sequences.Indexed
            and not isinstance(owner, list | dict | collections.deque)
        ):
            value.refuse()  # type: ignore[attr-defined]
        if runs.has_runs(value):
            runs.whole(value).refuse()
        sequences.require_unshared(value)
    if type(owner) in (list, collections.deque) and function.__name__ in _MOVING:
        lists.adopt(owner)
    if isinstance(owner, dict | set) and function.__name__ in _KEYED and args:
        access.require_key(args[0])
    if function is collections.Counter and args:
        args = [comprehensions.to_tuple(args[0]) if not isinstance(args[0], dict) else args[0]]
        access.require_key(args[0] if isinstance(args[0], tuple) else ())
    if any(function is x for x in _READERS):
        args = [changes.exposed(changes.resolved(x)) for x in args]
    library, name = library_of(function), getattr(function, "__name__", "")
    outside = current().outside
    if isinstance(owner, contextvars.ContextVar):
        if name != "get":
            need(None, "a context variable is changed", "set it outside the function")
        return outside.again(owner, name, *args, **keywords)
    if type(function) is weakref.ref:
        return outside.again(function, "__call__", *args, **keywords)
    if library in _ITERATING:
        args = [builtin.hooked(changes.resolved(x)) for x in args]
    consulted = [part for x in filter(_is_collection, given) for part in changes.expose(x)]
    use = use_by(function, is_containers=isinstance(owner, (tuple, *CONTAINERS)))
    if use is Use.COMPUTES:
        changes.expose_operands(given)
    elif use is Use.TAKES_ITEMS:
        changes.expose(tuple(x for x in args if any(is_users(special(x, k)) for k in _PROTOCOLS)))
    wrapped = getattr(function, "__wrapped__", None)
    if is_users(wrapped):
        changes.expose(wrapped)
    keywords = {
        key: builtin.hooked(x) if key in ("func", "key") else x for key, x in keywords.items()
    }
    is_stored = isinstance(owner, list | dict | collections.deque) and "extend" not in name
    is_stored |= function is functools.partial
    args = list(args) if is_stored else [*map(access.operand, args)]
    with changes.watching(given), changes.watching(consulted, is_deep=True):
        result = on_behalf(function, *args, **keywords)
    if isinstance(result, dict | set) and outside.birth_of(result) >= 0:
        access.display(result)
    return result


def _is_collection(value: Any) -> bool:
    """One that is written in Python, and so has its items among its attributes."""
    is_abstract = issubclass(type(value), Mapping | Sequence | Set)
    return is_abstract and is_object(value) and not isinstance(value, (tuple, *CONTAINERS))


def _of_gorg(function: Any, owner: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    session = current()
    args = labelled.for_gorg(function, [*map(_for_gorg, args)])
    keywords = {key: _for_gorg(value) for key, value in keywords.items()}
    # A layer or a transform hands containers on to the user's own code, whose hooks read them.
    session.outside.survey((function, owner, args, tuple(keywords.values())))
    older = next(scope.serials)
    result = behalf.call(function, *args, **keywords)
    if isinstance(function, type) or (isinstance(result, Variable) and result._serial > older):
        note_state(result)
    if views.is_old(result, older) and not isinstance(result, Variable):
        is_alias = getattr(function, "__name__", "") == "asarray" or not isinstance(
            function, types.FunctionType
        )
        return (
            result if is_alias and result._place is not places.UNHELD else views.own(result, older)
        )
    return session.outside.made(result) if isinstance(result, tuple | list | dict) else result


def _for_gorg(value: Any) -> Any:
    value = single(value)
    if type(value) is text.Text or type(value) is text.Unseen:
        value.refuse()
    return list(sequences.elements(value)) if runs.has_runs(value) else access.operand(value)


def note_state(made: Any) -> None:
    """If it is a variable, or a layer or the like that holds some, each call makes it anew."""
    session = current()
    if (
        isinstance(made, Variable)
        or hasattr(type(made), "minimize")
        or hasattr(type(made), "named_parameters")
    ):
        if session.regions and session.regions[-1].site:
            need(None, f"a {type(made).__name__} is made in a loop", "make it before the loop")
        session.outside.made(made, depth=0)
        session.stateful.append(made)

"""Calls of code that is not the user's: builtins, NumPy, gorg itself and other libraries.

One that is pure runs while tracing, on guarded arguments, and builds nodes if it is given any. Any
other is made by the host at each call.
"""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
import itertools
import math
import operator
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gorg.errors import GorgError
from gorg.frontend.numpy import labelled, views
from gorg.frontend.python import (
    access,
    calls,
    comprehensions,
    draws,
    maths,
    numpy_calls,
    operators,
    sequences,
    text,
)
from gorg.frontend.python.control import attempts, branches, runs
from gorg.frontend.python.control.shots import OneOf, single
from gorg.frontend.python.libraries import (
    LABELLING,
    NUMERIC,
    is_pure,
    is_users,
    library_of,
    special,
)
from gorg.frontend.python.session import (
    Mode,
    StandIn,
    current,
    holds_symbols,
    is_symbolic,
    need,
    on_behalf,
)
from gorg.frontend.python.syntax.expressions import OPERATORS
from gorg.frontend.python.world import arrays, changes
from gorg.frontend.python.world.guards import is_atom
from gorg.frontend.python.world.locations import UNBOUND, Attribute, Entry
from gorg.graph import scope
from gorg.graph.node import Node, Variable, as_node
from gorg.graph.protocols import Outranking
from gorg.support import behalf

Row = Callable[..., Any]


def class_of(value: Any) -> Any:
    """The one that it would have in plain Python."""
    if type(value) is OneOf:
        return branches.for_each(value, class_of)
    if type(value) is sequences.Indexed and value.is_range:
        return range
    if isinstance(value, Outranking):
        return value._kind
    return behalf.call(getattr, value, "__class__") if is_symbolic(value) else type(value)


def _isinstance(value: Any, kinds: Any, /) -> Any:
    if type(value) is OneOf:
        return branches.for_each(value, lambda option: _isinstance(option, kinds))
    return (
        behalf.call(isinstance, value, kinds) or issubclass(class_of(value), kinds)
        if is_symbolic(value) or isinstance(value, Outranking)
        else isinstance(value, kinds)
    )


def _getattr(owner: Any, name: str, default: Any = UNBOUND, /) -> Any:
    try:
        return access.attribute(owner, name)
    except AttributeError:
        if default is UNBOUND:
            raise
        return default


def _hasattr(owner: Any, name: str, /) -> bool:
    if isinstance(owner, Node) or arrays.is_plain(owner):
        return hasattr(class_of(owner), name) or (isinstance(owner, Node) and hasattr(owner, name))
    missing = object()
    return _getattr(owner, name, missing) is not missing


def _store(owner: Any, name: str, value: Any, /) -> None:
    """`object.__setattr__`"""
    session = current()
    session.outside.slot_of(owner)
    session.write(Attribute(owner, name, session.outside.birth_of(owner)), value)


def _next(iterator: Any, *default: Any) -> Any:
    if is_users(special(iterator, "__next__")):
        return next(sequences.elements(iterator), *default)
    sequences.require_unshared(iterator)
    return on_behalf(next, iterator, *default)


def _sorted(iterable: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    items = list(sequences.elements(iterable))
    keys = items if key is None else [calls.call(key, item) for item in items]
    way = -1 if reverse else 1
    if holds_symbols(keys) and sequences.is_numbers(keys):
        order = as_node(keys[::way]).argsort()
        whole = runs.joined(items[::way])
        return on_behalf(list, [whole.element(order[k]) for k in range(len(items))][::way])
    positions = on_behalf(sorted, range(len(items)), key=keys.__getitem__, reverse=reverse)
    return on_behalf(list, map(items.__getitem__, positions))


def _sort(items: list[Any], /, **options: Any) -> None:
    access.set_item(items, slice(None), _sorted(items, **options))


def _index(items: Any, value: Any, /, *bounds: Any) -> Any:
    if bounds or not holds_symbols((items, value)):
        return _of_python(items.index, items, (value, *bounds), {})
    found = None
    for position, item in reversed(list(enumerate(sequences.elements(items)))):
        test = operators.is_match(item, value)
        found = branches.choose(test, lambda k=position: k, lambda last=found: last)  # type: ignore[misc]

    def missing() -> None:
        raise attempts.raised(ValueError("the value is not in the list"))

    return branches.choose(operators.compare("is", found, None), missing, lambda: single(found))


def _collection(kind: type, iterable: Any = ()) -> Any:
    items = list(sequences.elements(iterable))
    for key in items:
        access.require_key(key)
    return on_behalf(kind, items)


def _hash(value: Any, /) -> int:
    access.require_key(value)
    return hash(value)


def _get(table: dict[Any, Any], key: Any, default: Any = None, /) -> Any:
    access.require_key(single(key))
    found = current().outside.read(Entry(table, key, 0))
    return default if found is UNBOUND else found


def _keys(table: dict[Any, Any]) -> Any:
    current().outside.outline(table)
    return on_behalf(table.keys)


def _of_copy(method: str, table: dict[Any, Any]) -> Any:
    """Of a copy that has what the hooks read, which may be nodes for numbers."""
    found = access.mapping(table)
    is_same = all(map(operator.is_, found.values(), table.values()))
    return on_behalf(getattr(table if is_same else found, method))


def _hooked(function: Any) -> Any:
    """For a library to call back."""
    is_plain = callable(function) and not isinstance(function, type)
    return functools.partial(calls.call, function) if is_plain else function


def _mapped(function: Callable[..., Any], first: Any, /, *iterables: Any, **keywords: Any) -> Any:
    hooked = None if first is None else functools.partial(calls.call, first)
    return on_behalf(function, hooked, *map(sequences.elements, iterables), **keywords)


def _reduce(function: Any, iterable: Any, /, *start: Any) -> Any:
    return functools.reduce(
        functools.partial(calls.call, function), sequences.elements(iterable), *start
    )


def _type(*args: Any) -> Any:
    return class_of(*args) if len(args) == 1 else type(*args)


_COMPARISONS = ("eq", "ge", "gt", "le", "lt", "ne")
_ARITHMETIC = [x for x in OPERATORS.values() if hasattr(operator, f"__i{x}__")]


@functools.cache
def _rows() -> dict[Any, Row]:
    """What stands for each of Python's own functions, whatever its arguments are."""
    partial = functools.partial
    return {
        **{getattr(operator, f"__{x}__"): partial(operators.binary, x) for x in _ARITHMETIC},
        **{getattr(operator, f"__i{x}__"): partial(operators.in_place, x) for x in _ARITHMETIC},
        **{getattr(operator, x): partial(operators.compare, x) for x in _COMPARISONS},
        **{kind: partial(text.shown, kind) for kind in (ascii, repr, str)},
        **{kind: partial(_collection, kind) for kind in (frozenset, set)},
        **{kind: partial(_mapped, kind) for kind in (filter, map)},
        **{kind: partial(comprehensions.extreme, kind.__name__) for kind in (max, min)},
        all: comprehensions.is_all,
        any: comprehensions.is_any,
        bool: lambda value=False: operators.truth(value),
        delattr: lambda owner, name: access.set_attribute(owner, name, UNBOUND),
        enumerate: sequences.enumerated,
        format: lambda value, specification="": text.formatted(value, "", specification),
        functools.reduce: _reduce,
        getattr: _getattr,
        hasattr: _hasattr,
        hash: _hash,
        isinstance: _isinstance,
        iter: lambda value: current().outside.made(sequences.elements(value), depth=0),
        itertools.count: sequences.counted,
        itertools.product: sequences.product,
        len: sequences.length,
        list: comprehensions.to_list,
        math.prod: comprehensions.product,
        next: _next,
        np.ndenumerate: sequences.located,
        np.ndindex: sequences.coordinates,
        object.__setattr__: _store,
        operator.getitem: access.item,
        operator.setitem: access.set_item,
        range: lambda *bounds: sequences.make_range(*map(access.operand, bounds)),
        reversed: sequences.backwards,
        setattr: access.set_attribute,
        sorted: _sorted,
        sum: comprehensions.total,
        tuple: comprehensions.to_tuple,
        type: _type,
        vars: lambda owner: access.attribute(owner, "__dict__"),
        zip: sequences.zipped,
    }


@functools.cache
def _methods() -> dict[tuple[type, str], Row]:
    return {
        (dict, "get"): _get,
        (dict, "items"): functools.partial(_of_copy, "items"),
        (dict, "keys"): _keys,
        (dict, "values"): functools.partial(_of_copy, "values"),
        (list, "append"): access.append,
        (list, "copy"): comprehensions.to_list,
        (list, "index"): _index,
        (list, "sort"): _sort,
        (list, "extend"): access.extend,
        (str, "format"): functools.partial(text.made_by, str.format),
        (str, "join"): lambda glue, parts: text.made_by(
            str.join, glue, comprehensions.to_list(parts)
        ),
    }


_CONSUMERS = (all, any, list, math.prod, max, min, sum, tuple)
_KEYED = ("add", "discard", "get", "pop", "remove", "setdefault")
# These read all that an object holds.
_READERS = (copy.copy, copy.deepcopy, dataclasses.asdict, dataclasses.astuple, dataclasses.replace)


def _row(function: Any) -> Row | None:
    is_hashable = isinstance(
        function, type | types.BuiltinFunctionType | types.WrapperDescriptorType
    )
    return _rows().get(function) if is_hashable else None


def call(
    function: Any, args: Sequence[Any], keywords: Mapping[str, Any], *, is_hooked: bool = True
) -> Any:
    """Unless it `is_hooked`, a hook is asking for what Python itself would do."""
    if (
        args
        and type(args[0]) is comprehensions.Generator
        and not any(function is x for x in _CONSUMERS)
    ):
        is_listed = function is math.fsum or function is np.fromiter
        args = (
            comprehensions.to_list(args[0]) if is_listed else access.display(args[0].native()),
            *args[1:],
        )
    row = _row(function) if is_hooked else None
    if row is not None:
        return row(*args, **keywords)
    is_method = isinstance(
        function, types.BuiltinMethodType | types.MethodType | types.MethodWrapperType
    )
    owner = function.__self__ if is_method else None
    name = getattr(function, "__name__", "") if is_method else ""
    row = _methods().get((type(owner), name))
    if row is not None:
        return row(owner, *args, **keywords)
    if name == "__setattr__" and isinstance(function, types.MethodWrapperType):
        return _store(owner, *args)
    try:
        return _library(function, owner, args, keywords)
    except GorgError as error:
        # Whichever of its operands need not be symbolic may be what it cannot take.
        record = scope.innermost().record
        if error.given is None and (record is None or any(error is x for x in record.refusals)):
            vars(error).setdefault("_operands", [owner, *args, *keywords.values()])
        raise


def _library(function: Any, owner: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    session = current()
    library = library_of(function)
    if isinstance(owner, Node) or arrays.is_plain(owner):
        return numpy_calls.method(owner, function.__name__, args, keywords)
    if labelled.is_labelled(owner) and labelled.is_involved(
        (owner, args, keywords), access.operand
    ):
        return labelled.method(owner, function.__name__, [*map(access.operand, args)], keywords)
    if _may_draw(function, owner):
        found = _drawn(function, args, keywords)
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
    if not is_pure(function, library) or any(map(draws.is_generator, (*args, *keywords.values()))):
        session.outside.pin(owner)
        return text.at_each_call(function, args, keywords)
    args = [*map(single, args)]
    if _is_maths(function):
        method = special(args[0], f"__{function.__name__}__") if args else None
        if is_users(method):
            return calls.call(method, *args)
        given = [*map(access.operands, args)]
        if holds_symbols((given, keywords)):
            return behalf.call(maths.FUNCTIONS[function], *given, **keywords)
    if library in LABELLING:
        if keywords.get("inplace") or getattr(function, "__name__", "") in labelled.CHANGING:
            labelled.require_changeable(owner)
        labelled.require_callable(function, library, access.operands([*args, *keywords.values()]))
    if library in NUMERIC:
        exposed(owner)
        return numpy_calls.call(function, args, keywords)
    return _of_python(function, owner, args, keywords)


def _is_maths(function: Any) -> bool:
    return isinstance(function, type | types.BuiltinFunctionType) and function in maths.FUNCTIONS


def _may_draw(function: Any, owner: Any) -> bool:
    module = str(getattr(function, "__module__", None) or type(function).__module__)
    return draws.is_generator(owner) or module.startswith(
        ("numpy.random", "random", draws.__name__)
    )


def _drawn(function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    session = current()
    if session.mode is Mode.BUILDING:
        owner = getattr(function, "__self__", None)
        is_older = session.outside.birth_of(owner) < scope.innermost().fence
        if draws.is_generator(owner) and is_older and scope.innermost().positions:
            need(None, "outside jit, a draw of NumPy's would serve every turn", "use gorg.random")
        return NotImplemented
    session.prefer(keywords.get("size"), int)
    named = {key: access.operands(value) for key, value in keywords.items()}
    return draws.drawn(function, [*map(access.operands, args)], named, session.outside.handle)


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
    if isinstance(owner, dict | set) and function.__name__ in _KEYED and args:
        access.require_key(args[0])
    if function is collections.Counter and args:
        args = [comprehensions.to_tuple(args[0]) if not isinstance(args[0], dict) else args[0]]
        access.require_key(args[0] if isinstance(args[0], tuple) else ())
    if any(function is x for x in _READERS):
        args = [exposed(changes.resolved(x)) for x in args]
    wrapped = getattr(function, "__wrapped__", None)
    if is_users(wrapped):
        changes.expose(wrapped)
    keywords = {key: _hooked(x) if key in ("func", "key") else x for key, x in keywords.items()}
    is_stored = isinstance(owner, list | dict | collections.deque) or function is functools.partial
    args = list(args) if is_stored else [*map(access.operand, args)]
    with changes.watching(given):
        result = on_behalf(function, *args, **keywords)
    if isinstance(result, dict | set) and current().outside.birth_of(result) >= 0:
        access.display(result)
    return result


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
    if isinstance(result, Node) and not isinstance(result, Variable) and result._serial < older:
        is_alias = getattr(function, "__name__", "") == "asarray" or not isinstance(
            function, types.FunctionType
        )
        return (
            result
            if is_alias and result._place is not views.places.UNHELD
            else views.own(result, older)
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


def exposed(value: Any) -> Any:
    """For code that reads it with no hook."""
    if not is_atom(value) and not is_symbolic(value):
        changes.expose(value)
    return value


def field(owner: Any, name: str, found: Any) -> Any:
    """An attribute of a library's object."""
    if isinstance(owner, tuple) or is_atom(owner) or is_symbolic(owner):
        return found
    outside = current().outside
    library = library_of(type(owner))
    if library in NUMERIC:
        exposed(owner)
        return outside.made(found)
    is_stored = Attribute(owner, name, 0).peek() is found
    if is_stored and outside.is_known(owner):
        return outside.read(Attribute(owner, name, 0))
    outside.survey(owner)
    return outside.made(found) if isinstance(found, np.ndarray) and not is_stored else found

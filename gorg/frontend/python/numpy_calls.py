"""NumPy's functions and methods, including those that would not notice a node by themselves."""

from __future__ import annotations

import contextlib
import functools
import inspect
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gorg.frontend.numpy import dispatch, fourier, labelled, mutation, views
from gorg.frontend.python import access, attributes, comprehensions, sequences
from gorg.frontend.python.control import runs
from gorg.frontend.python.control.shots import single
from gorg.frontend.python.libraries import is_users
from gorg.frontend.python.session import current, holds_symbols, need, on_behalf
from gorg.frontend.python.world import arrays, changes
from gorg.graph import hooks
from gorg.graph.node import Node, as_node, holds_nodes
from gorg.graph.protocols import Dispatching, Outranking
from gorg.ops import namespace as xp
from gorg.ops import numbers
from gorg.support import behalf

# The arguments of each that are sizes: by position, and then by name.
_FIRST = slice(1), "shape"
_SIZES: dict[Any, tuple[slice, str]] = {
    **dict.fromkeys([np.empty, np.full, np.indices, np.ndarray, np.ones, np.zeros], _FIRST),
    **dict.fromkeys([np.arange, np.eye, np.identity, np.tri], (slice(2), "N")),
    **dict.fromkeys([np.broadcast_to, np.reshape, np.tile], (slice(1, 2), "shape")),
    **dict.fromkeys([np.geomspace, np.linspace, np.logspace], (slice(2, 3), "num")),
    **dict.fromkeys([np.fft.fftfreq, np.fft.rfftfreq], (slice(1), "n")),
    **dict.fromkeys(fourier.ALONG_ONE, (slice(1, 2), "n")),
    **dict.fromkeys(fourier.ALONG_SEVERAL, (slice(1, 2), "s")),
}
_UNFILLED = (np.empty, np.empty_like, np.ndarray)
_CHANGING_METHODS = ("fill", "partition", "put", "resize", "sort")


def call(function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    session = current()
    if labelled.is_involved((args, keywords), access.operand):
        return labelled.call(function, [*map(access.operand, args)], keywords, call)
    if (
        args
        and isinstance(args[0], Outranking)
        and (function is np.asarray or function is np.array)
    ):
        args = [args[0]._as_array(), *args[1:]]
    if any(function is x for x in _SIZES) and "like" not in keywords:
        positions, name = _SIZES[function]
        session.prefer((args[positions], keywords.get(name)), int)
    if args and runs.has_runs(args[0]):
        found = _of_run(function, runs.whole(args[0]).array(), args[1:], keywords)
        if found is not None:
            return found
    given = [*map(_operand, args)]
    named = {key: _operand(value) for key, value in keywords.items()}
    is_symbolic = holds_symbols((given, named))
    if is_symbolic and type(function) is np.vectorize:
        return _vectorized(function, given, named)
    if is_symbolic and function is np.apply_along_axis:
        return _along_axis(*given, **named)
    operands: dict[Any, Any] = {**dict(enumerate(given)), **named}
    originals: dict[Any, Any] = {**dict(enumerate(args)), **keywords}
    written = _written(function, args, keywords)
    # If one of the arrays that it changes must be a node, all must.
    is_symbolic |= holds_symbols([_target(originals[key], is_symbolic) for key in written])
    operands.update((key, _target(originals[key], is_symbolic)) for key in written)
    given = [operands[position] for position in range(len(args))]
    named = {key: operands[key] for key in keywords}
    if not is_symbolic:
        return _computed(function, given, named)
    result = _built(function, given, named)
    # `out` is given back as the user has it.
    return next(
        (originals[x] for x in written if result is operands[x]), session.outside.made(result)
    )


def _computed(function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    changes.exposed((args, keywords, getattr(function, "pyfunc", None)))
    result = on_behalf(function, *args, **keywords)
    if (
        any(function is x for x in _UNFILLED)
        and result.dtype.kind in "biufc"
        and result.base is None
    ):
        result.fill(0)  # So that it needs no room in the compiled code.
    return result


def _operand(value: Any) -> Any:
    value = single(value)
    is_bound = type(value) in (types.MethodType, functools.partial)
    if is_users(getattr(value, "__func__", getattr(value, "func", None)) if is_bound else value):
        return functools.wraps(value)(functools.partial(hooks.calls.call, value))
    if type(value) is sequences.Indexed:
        return list(value)
    sequences.require_unshared(value)
    return access.operands(value)


def _written(function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
    """The positions and the names of the arguments that it changes."""
    found: list[Any] = ["out"] * (keywords.get("out") is not None)
    name = getattr(function, "__name__", "")
    if isinstance(function, np.ufunc):
        return [*found, *range(function.nin, len(args))]
    is_at = name == "at" and isinstance(getattr(function, "__self__", None), np.ufunc)
    if (is_at or name in mutation.FUNCTIONS) and args:
        return [0]
    arrays_given = [k for k in range(1, len(args)) if arrays.is_plain(args[k])]
    names = _parameters(function) if arrays_given else []
    found += ["output"] * arrays.is_plain(keywords.get("output"))
    return found + [k for k in arrays_given if names[k : k + 1] in (["out"], ["output"])]


def _parameters(function: Any) -> list[str]:
    """The names of those that a position stands for."""
    if function is np.dot:
        return ["a", "b", "out"]
    with contextlib.suppress(TypeError, ValueError):
        listed = inspect.signature(function).parameters.values()
        return [x.name for x in listed if x.kind <= x.POSITIONAL_OR_KEYWORD]
    return []


def _target(value: Any, is_symbolic: bool) -> Any:
    value = single(value)
    if type(value) is tuple:
        return tuple(_target(part, is_symbolic) for part in value)
    return (
        current().arrays.target(value, is_symbolic)
        if arrays.is_plain(value)
        else access.operand(value)
    )


def _built(function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
    if any(isinstance(x, Outranking) for x in args):  # NumPy's own dispatch finds a `Matrix`.
        return behalf.call(function, *args, **keywords)
    is_ufunc = isinstance(getattr(function, "__self__", function), np.ufunc)
    if is_ufunc:
        is_key = getattr(function, "__name__", "") == "at"
        args = [
            as_node(x)
            if type(x) in (list, tuple) and holds_nodes(x) and not (is_key and k == 1)
            else x
            for k, x in enumerate(args)
        ]
    elif (
        hasattr(function, "__name__")
        and hasattr(function, "__module__")
        and dispatch.row_for(function)
    ):
        keywords.pop("like", None)
        return behalf.call(Dispatching.__array_function__, None, function, (Node,), args, keywords)
    return behalf.call(function, *args, **keywords)


def _vectorized(function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """As a loop, which keeps the order of the calls. The result has the promoted dtype."""
    lines = xp.broadcast_arrays(*map(as_node, args))
    if keywords or function.signature or function.excluded:
        need(None, "np.vectorize takes only positional arrays here, with no signature")
    found = _each(function.pyfunc, [x.reshape(-1) for x in lines], are_numbers=True)
    if function.otypes:
        found = found.astype(function.otypes[0])
    return views.fresh(found.reshape(lines[0].shape))


def _along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **keywords: Any) -> Any:
    rows = xp.moveaxis(as_node(arr), axis, -1)
    function = functools.partial(hooks.calls.call, func1d)
    found = _each(lambda row: function(row, *args, **keywords), [rows.reshape(-1, rows.shape[-1])])
    found = found.reshape(*rows.shape[:-1], *found.shape[1:])
    own = range(rows.ndim - 1, found.ndim)
    first = axis % rows.ndim
    return views.fresh(xp.moveaxis(found, own, range(first, first + len(own))))


def _each(function: Any, arrays: Sequence[Node], *, are_numbers: bool = False) -> Node:
    """The stack of what the function gives for the elements of the arrays."""

    def result(parts: Sequence[Any]) -> Any:
        return hooks.calls.call(function, *(map(_item, parts) if are_numbers else parts))

    def loops(emit: comprehensions.Emit) -> Any:
        each = comprehensions.loops_over(sequences.zipped(*map(views.fresh, arrays)))
        return each(lambda parts: emit(lambda: result(parts())))

    return as_node(access.operands(comprehensions.listed(loops)))


def _of_run(function: Any, stack: Node, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """A function that takes a sequence of arrays, given their stack. None for any other."""
    axis: int = args[0] if args else keywords.get("axis", 0)
    if function is np.stack:
        return views.fresh(xp.moveaxis(stack, 0, axis))
    if function is np.column_stack and stack.ndim == 2:
        return views.fresh(stack.T)
    if function is np.vstack and stack.ndim <= 2:
        return stack if stack.ndim == 2 else views.fresh(stack[:, None])
    if function is np.hstack and stack.ndim == 1:
        return stack
    if function is np.hstack:
        axis = min(stack.ndim - 2, 1)
    elif function is not np.vstack and function is not np.concatenate:
        return None
    axis %= stack.ndim - 1
    moved = xp.moveaxis(stack, 0, axis)
    shape = moved.shape
    joined = (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])
    return views.fresh(moved.reshape(joined))


def method(owner: Any, name: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    session = current()
    if name == "reshape":
        session.prefer(args, int)
    given = [*map(access.operands, args)]
    named = {key: access.operands(value) for key, value in keywords.items()}
    is_symbolic = holds_symbols((given, named))
    if keywords.get("out") is not None:
        return call(getattr(np, name), [owner, *args], keywords)
    if not isinstance(owner, Node) and name in _CHANGING_METHODS:
        owner = session.arrays.target(owner, is_symbolic)
    owner = access.operand(owner)
    if not isinstance(owner, Node) and is_symbolic:
        owner = session.arrays.lifted(owner)
    if isinstance(owner, Node) and name in _TO_PYTHON:
        return _TO_PYTHON[name](owner, *given)
    found = attributes.attribute(owner, name) if isinstance(owner, Node) else getattr(owner, name)
    return on_behalf(found, *given, **named)


def _item(x: Node, *key: Any) -> Any:
    if len(key) == 1 and type(key[0]) is tuple:
        key = key[0]
    element = x[key] if len(key) > 1 else x.reshape(-1)[key[0]] if key else x.reshape(())
    return numbers.number(_widest(element))


def _widest(x: Node) -> Node:
    if not isinstance(x.dtype, np.dtype):
        need(x, f"the dtype of {x} is not known yet, and so nor is its class as a Python number")
    return x.astype(type(np.zeros((), x.dtype).item()))


def _tolist(x: Node) -> Any:
    if not x.ndim:
        return _item(x)
    form: runs.Form = runs.Leaf(True)
    for _ in range(x.ndim - 1):
        form = runs.Nest(None, (form,))
    count = x.shape[0]
    if type(count) is int and count <= 32:
        return current().outside.made([_tolist(row) for row in x], depth=0)
    return runs.with_run([], runs.Run(form, [_widest(as_node(x))], count))


_TO_PYTHON = {"item": _item, "tolist": _tolist}

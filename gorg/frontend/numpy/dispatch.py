"""NumPy's dispatch: from a call of one of its functions to the row of a table that builds it.

A row lists only the options that it honours, under NumPy's names for them. Any other option is
refused here, unless it has NumPy's default value. So no row can ignore one.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from gorg.diagnostics import advice
from gorg.diagnostics.calls import Dispatched
from gorg.errors import BadValueError, GorgError, StaticBoundsError, TypeCheckError
from gorg.frontend.numpy import Row, mutation, ufuncs
from gorg.frontend.numpy.functions import FUNCTIONS
from gorg.graph import guesses
from gorg.graph.node import refuse
from gorg.ops import numbers

_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")
_UFUNC_MODULES = ("numpy", "scipy.special", "scipy.special._ufuncs")
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_ERRORS = {IndexError: StaticBoundsError, TypeError: TypeCheckError, ValueError: BadValueError}

_ANY = inspect.signature(lambda *args, **keywords: None)
_UNARY = inspect.signature(lambda x, /, **options: None)
_BINARY = inspect.signature(lambda x1, x2, /, **options: None)
# What NumPy's signatures have for some defaults, and the values that those stand for.
_OMITTED = inspect.signature(np.sum).parameters["where"].default
_DEFAULTS = {"where": True, "casting": "same_kind", "order": "K", "subok": True, "device": "cpu"}


def namespace(api_version: str | None) -> ModuleType:
    if api_version is not None and api_version not in _API_VERSIONS:
        refuse(f"api_version is one of {_API_VERSIONS}, not {api_version!r}", BadValueError)
    return sys.modules["gorg"]  # It is handed to the caller, and not used from here.


@functools.lru_cache(maxsize=1024)
def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except ValueError:  # Before NumPy 2.4, those that are written in C do not say.
        return None


def _takes_out(row: Row) -> bool:
    own = _signature(row)
    return own is not None and "out" in own.parameters


def _is_default(value: Any, name: str, signature: inspect.Signature) -> bool:
    if isinstance(value, str) and (name, value) in (("order", "C"), ("device", "cpu")):
        return True
    listed = signature.parameters.get(name)
    default = listed.default if listed and listed.default is not _OMITTED else _DEFAULTS.get(name)
    return value is default or (type(value) is type(default) and value == default)


def _apply(
    row: Row | None, name: str, signature: inspect.Signature, arguments: Mapping[str, Any]
) -> Any:
    """Call the row: by position with what `signature` requires, and by name with the rest."""
    if row is None:
        raise advice.unsupported(name)
    own = _signature(row)
    positional = []
    named = {}
    assert own is not None
    for key, value in arguments.items():
        listed = signature.parameters.get(key)
        if value is _OMITTED:
            continue
        if listed and listed.kind is listed.VAR_POSITIONAL:
            positional += value
        elif listed and listed.default is listed.empty and listed.kind < listed.VAR_POSITIONAL:
            positional.append(value)
        elif key in own.parameters:
            named[key] = value
        elif not _is_default(value, key, signature):
            raise advice.not_honoured(key, value)
    try:
        return row(*positional, **named)
    except GorgError:
        raise
    except (IndexError, TypeError, ValueError) as error:  # Rows leave options to NumPy and Python.
        kind = next(ours for theirs, ours in _ERRORS.items() if isinstance(error, theirs))
        refuse(f"the arguments do not fit: {error}", kind)


def _dispatched(
    callee: Callable[..., Any],
    path: str,
    row: Row | None,
    signature: inspect.Signature,
    args: Sequence[Any],
    keywords: Mapping[str, Any],
) -> Dispatched:
    listed = [name for name, p in signature.parameters.items() if p.kind is not p.VAR_KEYWORD]
    bound = signature.bind(*args, **{key: keywords[key] for key in listed if key in keywords})
    bound.apply_defaults()
    arguments = {key: bound.arguments[key] for key in listed} | dict(keywords)
    function: Callable[..., Any] = functools.partial(_apply, row, path, signature)
    if row and mutation.is_out(arguments.get("out")) and not _takes_out(row):
        function = functools.partial(mutation.with_out, function, isinstance(callee, np.ufunc))
    return Dispatched(callee, path.rpartition("linalg.")[2], signature, arguments, function)


def _path(function: Any) -> str:
    return f"{function.__module__}.{function.__name__}".removeprefix("numpy.")


def row_for(function: Any) -> Row | None:
    path = _path(function)
    return mutation.FUNCTIONS.get(path) or FUNCTIONS.get(path)


def for_function(function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Dispatched:
    path = _path(function)
    row = row_for(function)
    published = None if path == "arange" else _signature(function)  # It takes more than that says.
    signature = (row and (published or _signature(row))) or _ANY
    return _dispatched(function, path, row, signature, args, keywords)


def _row_of(ufunc: np.ufunc) -> Row | None:
    """SciPy's are known by name, as it may not be imported. Others may have the same names."""
    name = ufunc.__name__
    modules = (sys.modules.get(module) for module in _UFUNC_MODULES)
    is_known = any(getattr(module, name, None) is ufunc for module in modules)
    row = ufuncs.UFUNCS.get(name) if is_known else None
    is_numpys = getattr(np, name, None) is ufunc
    return row if row is None or is_numpys else _of_scipy(ufunc, row)


@functools.cache
def _of_scipy(ufunc: np.ufunc, row: Row) -> Row:
    """The same object each time, for the cache of `_signature`."""
    return functools.partial(ufuncs.of_scipy, ufunc, row)


def for_ufunc(
    ufunc: np.ufunc, method: str, operands: Sequence[Any], options: Mapping[str, Any]
) -> Dispatched:
    row = _row_of(ufunc)
    name = ufunc.__name__
    signature = {1: _UNARY, 2: _BINARY}.get(len(operands), _ANY)
    if method != "__call__":
        general = mutation.at if method == "at" else ufuncs.METHODS.get(method)
        row = functools.partial(general, name, row) if general and row else None
        callee = getattr(ufunc, method)
        return _dispatched(callee, f"{name}.{method}", row, signature, operands, options)
    first = operands[0]
    if ufunc in _COMPARISONS and type(first) is np.ndarray and not first.ndim:
        operands = first[()], operands[1]  # NumPy makes an array of the scalar in `scalar < node`.
    if row and not options and guesses.is_guessing() and all(map(numbers.is_of_sizes, operands)):
        row = functools.partial(numbers.of_ufunc, row)
    return _dispatched(ufunc, name, row, signature, operands, options)

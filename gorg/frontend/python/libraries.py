"""Whose code a function or a class is. The user's is rewritten, and a library's is called."""

from __future__ import annotations

import enum
import functools
import sys
import sysconfig
import types
from typing import Any

LABELLING = frozenset(["astropy.units", "pandas", "pint", "unyt", "xarray"])
NUMERIC = LABELLING | {"ml_dtypes", "mpmath", "numpy", "scipy", "sympy"}
# What these give depends only on their arguments, but for the names below.
# fmt: off
_PURE = NUMERIC | {
    "abc", "array", "attr", "attrs", "bisect", "builtins", "cmath", "collections", "contextlib",
    "contextvars", "copy", "dataclasses", "decimal", "enum", "fractions", "functools", "gorg",
    "heapq", "importlib", "inspect", "itertools", "json", "math", "numbers", "operator",
    "posixpath", "re", "statistics", "string", "struct", "textwrap", "types", "typing", "warnings",
    "weakref",
}
_IMPURE = {
    "breakpoint", "dump", "fromfile", "genfromtxt", "input", "load", "loadmat", "loadtxt", "memmap",
    "open", "print", "read_csv", "redirect_stderr", "redirect_stdout", "rvs", "sample", "save",
    "savemat", "savetxt", "savez", "set_printoptions", "seterr", "to_csv", "tofile", "warn",
}
# fmt: on
_OTHERS = frozenset(["attr", "attrs", "gorg", "jax", "matplotlib", "mpi4py", "torch", "tqdm"])


@functools.lru_cache(maxsize=4096)
def _library(module: str) -> str | None:
    package = "astropy.units" if module.startswith("astropy.units") else module.partition(".")[0]
    if package in NUMERIC or package in _OTHERS:
        return package
    if package not in sys.stdlib_module_names or package == "__main__":
        return None
    # A user's module may have the name of one of Python's.
    file = getattr(sys.modules.get(package), "__file__", None)
    is_pythons = file is None or file.startswith((sysconfig.get_path("stdlib"), sys.base_prefix))
    return package.removeprefix("_py_").lstrip("_") if is_pythons else None


def library_of(thing: Any) -> str | None:
    """The package of a function, a class or a module. None if it is the user's."""
    if isinstance(thing, types.FunctionType):
        return _library(str(thing.__globals__.get("__name__")))
    if isinstance(thing, types.ModuleType):
        return _library(thing.__name__)
    if isinstance(thing, type):
        return _library(str(thing.__module__))
    if isinstance(thing, types.MethodType):
        return library_of(thing.__func__)
    owner = getattr(thing, "__objclass__", None)
    if isinstance(thing, types.BuiltinFunctionType) and owner is None:
        owner = thing.__self__
        if owner is None or isinstance(owner, types.ModuleType):
            return _library(str(thing.__module__ or "builtins")) or "native"
        owner = owner if isinstance(owner, type) else type(owner)
        owner = next((x for x in owner.__mro__ if thing.__name__ in vars(x)), owner)
    method = special(thing, "__call__") if owner is None else None
    is_inherited = isinstance(method, types.FunctionType) and library_of(method) == "gorg"
    return "gorg" if is_inherited else library_of(owner or type(thing))


def is_users(function: Any) -> bool:
    return type(function) is types.FunctionType and library_of(function) is None


def is_pure(function: Any, library: str | None) -> bool:
    name = getattr(function, "__name__", "")
    if library == "logging":
        return name in ("getLogger", "isEnabledFor")
    if name.startswith("assert_") and library == "numpy":
        return False
    return library in _PURE and (library == "gorg" or name not in _IMPURE)


class Use(enum.Enum):
    """The most that a pure function of the standard library does with an argument."""

    STORES = "it keeps or inspects it, and calls none of its methods"
    TAKES_ITEMS = "it may iterate over it, or take it for an index"
    COMPUTES = "it may call it, or any of its methods"


# fmt: off
_STORING = {
    "append", "appendleft", "callable", "delattr", "delitem", "getattr", "getattribute", "getitem",
    "init", "insert", "issubclass", "new", "partial", "property", "setattr", "setdefault",
    "setitem", "slice", "super",
}
# All that is in these takes items at most, but for the names below.
_OF_CONTAINERS = {
    "abc", "attr", "attrs", "collections", "contextlib", "dataclasses", "functools", "inspect",
    "itertools", "types", "typing", "weakref",
}
_COMPUTING = {"accumulate", "compress", "count", "groupby", "index", "remove"}
# fmt: on


def use_by(function: Any, *, is_containers: bool) -> Use:
    """If it `is_containers`, it is a method of a list, a dict or the like."""
    name = getattr(function, "__name__", "").strip("_")
    if name in _STORING:
        return Use.STORES
    is_known = is_containers or function is dict or library_of(function) in _OF_CONTAINERS
    return Use.TAKES_ITEMS if is_known and name not in _COMPUTING else Use.COMPUTES


def special(value: Any, name: str) -> Any:
    """What the class of `value` has under that name, as Python looks it up. Or None."""
    for kind in type(value).__mro__:
        if name in vars(kind):
            return vars(kind)[name]
    return None

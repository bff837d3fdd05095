"""Attributes, methods and NumPy's functions."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gorg import tree
from gorg.frontend.numpy import views
from gorg.frontend.numpy.labelled.arithmetic import elementwise, product, written
from gorg.frontend.numpy.labelled.forms import POSITIONS, Family, Known
from gorg.frontend.numpy.labelled.indexing import ByPosition, element, item
from gorg.frontend.numpy.labelled.marks import (
    Labelled,
    adopted,
    all_plain,
    check,
    define,
    derived,
    is_whole,
    plain,
    refuse,
    unbuffered,
    without_axis,
)
from gorg.frontend.python.session import holds_symbols, leaves_of, need
from gorg.graph.node import Node, as_node
from gorg.support import behalf

_DESCRIPTIONS = ("dtype", "ndim", "shape", "size")
_REDUCTIONS = (
    "all", "any", "argmax", "argmin", "cumprod", "cumsum", "max", "mean", "median", "min", "prod",
    "std", "sum", "var",
)  # fmt: skip
_ELEMENTWISE = {
    "abs": np.abs,
    "clip": np.clip,
    "copy": np.copy,
    "round": np.round,
    "astype": lambda x, dtype: x.astype(dtype),
}
# Before pandas 3, `np.sum` of a frame gave a sum for each column.
_ONCE_BY_COLUMN = ("prod", "std", "sum", "var")
_SYNONYMS = {"amax": "max", "amin": "min", "around": "round"}
# NumPy hands these to the value's own methods or operators. Its other functions take the elements.
_DELEGATED = frozenset([
    *_REDUCTIONS, "argsort", "array_split", "clip", "fix", "flip", "hsplit", "isneginf",
    "isposinf", "moveaxis", "put", "repeat", "round", "split", "squeeze", "swapaxes", "take",
    "transpose", "vsplit",
]) - {"median"}  # fmt: skip
_CONVERTERS = ("array", "asarray", "ascontiguousarray", "ndim", "shape", "size")
# The attributes that give the elements alone.
_ELEMENTS = {
    ".filled(value)": ("data", "filled"),
    ".m_as(unit)": ("m", "magnitude"),
    ".to_numpy()": ("to_numpy", "values"),
    ".to_value(unit)": ("value",),
}


def _directly(function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    return behalf.call(function, *args, **keywords)


def reduced(x: Labelled, name: str, axis: Any, options: dict[str, Any]) -> Any:
    form = x._form
    node = plain(x)
    if form.family is Family.MASKED:
        result = behalf.call(getattr(np, name), node, axis=axis, **options)
        if name in ("mean", "std", "var"):
            check(x, np.isfinite(result), f"masks a {name} that is not finite")
        return derived(x, result)
    is_skipping = options.pop("skipna", True)
    if "dim" in options and options["dim"] in form.names:
        axis = form.names.index(options.pop("dim"))
    axis = {"index": 0, "columns": 1}.get(axis, axis) if isinstance(axis, str) else axis
    is_running = name.startswith("cum")
    is_total = axis is None and node.ndim > 1
    if options.keys() - {"ddof"} or not isinstance(axis, int | None) or (is_total and is_running):
        refuse(x, f"{name} with these arguments")
    is_by_column = is_total and form.family is Family.PANDAS and name in _ONCE_BY_COLUMN
    if is_by_column and int(sys.modules["pandas"].__version__.partition(".")[0]) < 3:
        refuse(x, f"{name} with no axis")
    if (is_skipping is not False or name.startswith("arg")) and not is_whole([node]):
        check(x, ~np.isnan(node), f"holds NaN, which its {name} would skip")
    result = behalf.call(getattr(np, name), node, axis=axis, **options)
    if is_running:
        return derived(x, result)
    return result if axis is None else derived(x, result, **without_axis(form, axis % node.ndim))


def apply(x: Labelled, name: str, *args: Any, **options: Any) -> Any:
    family = x._form.family
    if name == "filled":
        return x._node
    if name == "to_numpy":
        is_copy = options.pop("copy", False)
        if options.keys() - {"dtype"}:
            refuse(x, "to_numpy with these arguments")
        convert = np.array if is_copy else np.asarray
        return behalf.call(convert, values_of(x), *args, **options, like=x._node)
    if name == "dot":
        return product(x, adopted(*args))
    if name in _ELEMENTWISE:
        if name == "clip":
            args = (*args, None, None)[:2]
            names = ("lower", "upper") if family is Family.PANDAS else ("min", "max")
            args = tuple(map(options.pop, names, args))
            for bound in args if family is Family.PANDAS else ():
                if bound is not None:
                    check(x, ~np.isnan(as_node(bound)), "is not clipped by a bound of NaN")
        if name == "astype" and family is Family.PANDAS and args and np.dtype(args[0]).kind in "iu":
            check(x, np.isfinite(x._node), "that holds NaN or an infinity has no ints")
        return elementwise(name, _ELEMENTWISE[name], [x, *args], **options)
    if name not in _REDUCTIONS:  # A masked array's are an ndarray's.
        return derived(x, behalf.call(getattr(x._node, name), *args, **options))
    if len(args) > 1:
        refuse(x, f"{name} with these arguments")
    if family is Family.PANDAS and name in ("std", "var") and x._form.axes != (None,):
        options.setdefault("ddof", 1)
    if args:
        options["dim" if family is Family.XARRAY else "axis"] = args[0]
    return reduced(x, name, options.pop("axis", 0 if family is Family.PANDAS else None), options)


def values_of(x: Labelled) -> Node:
    """pandas lends its elements for reading only, and a later `+=` does not change them."""
    if x._form.conversion != ".to_numpy()" or x._form.family is Family.XARRAY:
        return x._node
    copy = views.fresh(x._node)
    return views.view(copy, copy, views.Layout(as_node, True), is_writeable=False)


def _attribute(x: Labelled, name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    form = x._form
    if form.family is Family.BUFFER:
        if hasattr(form.kind, name) and name not in _DESCRIPTIONS:
            refuse(x, f".{name}")
        return getattr(x._node, name)
    is_known = form.family is not Family.OTHER
    if not hasattr(form.kind, name) or (name == "dtype" and len(form.axes) == 2 and not form.names):
        columns = form.axes[-1] if form.axes else None
        if isinstance(columns, Known) and name in columns.index:
            return item(x, name)
        if form.family is Family.MASKED or columns is POSITIONS or isinstance(columns, Known):
            raise AttributeError(f"{form.kind.__name__!r} object has no attribute {name!r}")
    if name in _DESCRIPTIONS and (is_known or name != "dtype"):
        return getattr(x._node, name)
    if name in _ELEMENTS.get(form.conversion, ()) and (is_known or name != "values"):
        is_method = name in ("filled", "to_numpy")
        return functools.partial(apply, x, name) if is_method else values_of(x)
    is_layout = name in ("flatten", "ravel", "reshape") and form.family is Family.MASKED
    if is_known and (name in _REDUCTIONS or name in _ELEMENTWISE or name == "dot" or is_layout):
        return functools.partial(apply, x, name)
    if is_known and name == "T":
        node = behalf.call(getattr, x._node, "T")
        node = views.fresh(node) if form.family is Family.PANDAS else node
        return derived(x, node, axes=form.axes[::-1], names=form.names[::-1])
    if form.family is Family.PANDAS and name == "tolist":
        return lambda: [element(x, position) for position in range(len(x))]
    if form.family is Family.PANDAS and name == "columns" and isinstance(form.axes[1], Known):
        return form.axes[1].index
    if form.family is Family.PANDAS and name == "iloc":
        return ByPosition(x)
    refuse(x, f".{name}")


def call(function: Any, args: Sequence[Any], keywords: Mapping[str, Any], run: Any) -> Any:
    """A function of NumPy's. `run` takes it, and arguments with nothing labelled in them."""
    args = unbuffered([*map(adopted, args)])
    keywords = {key: unbuffered(adopted(value)) for key, value in keywords.items()}
    every = [x for x in leaves_of((args, keywords)) if isinstance(x, Labelled)]
    if not every:
        return run(function, args, keywords)
    name = getattr(function, "__name__", "")
    name = _SYNONYMS.get(name, name)
    first = args[0] if args and isinstance(args[0], Labelled) else None
    if first is not None and name in _CONVERTERS:
        return run(function, [values_of(first), *args[1:]], keywords)
    if any(isinstance(x, Labelled) for x in leaves_of(keywords.get("out"))):
        refuse(every[0], "out=")
    is_direct = any(isinstance(x, Labelled) for x in args)
    if isinstance(function, np.ufunc) and is_direct and "out" not in keywords:
        if len(args) > function.nin or (function.signature and function is not np.matmul):
            refuse(every[0], f"this use of np.{name}")
        if function is np.matmul:
            return product(*args)
        return elementwise(name, lambda *given: run(function, given, keywords), args)
    is_masked = every[0]._form.family is Family.MASKED
    if first is not None and name in _DELEGATED:
        if name in _REDUCTIONS and len(args) <= 2:
            axis = args[1] if len(args) == 2 else keywords.pop("axis", None)
            return reduced(first, name, axis, keywords)
        if name in ("clip", "round"):
            return apply(first, name, *args[1:], **keywords)
        if name == "transpose" and len(args) + len(keywords) == 1:
            return _attribute(first, "T")
    is_method = isinstance(getattr(function, "__self__", None), np.ufunc)
    is_own = (first is not None and name in _DELEGATED) or (is_method and name != "reduce")
    is_own |= name == "clip"
    is_own |= is_method and first is not None and first._node.ndim > 1
    is_own |= isinstance(function, np.ufunc) and is_direct and (is_masked or len(every) > 1)
    is_foreign = not str(getattr(function, "__module__", "numpy")).startswith(("numpy", "scipy"))
    if is_foreign or (is_own and not (is_masked and first is not None and name in _DELEGATED)):
        refuse(every[0], name)
    result = run(function, all_plain(args), {k: all_plain(x) for k, x in keywords.items()})
    if isinstance(function, np.ufunc) and is_direct:
        return written(result, every[0])
    if is_masked and name not in (*_CONVERTERS, "where"):
        return tree.map(functools.partial(derived, every[0]), result)
    return result


def method(owner: Any, name: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Of a captured value, given a node."""
    return getattr(adopted(owner), name)(*args, **keywords)


def require_callable(function: Any, library: str, operands: Sequence[Any]) -> None:
    """The library's own code is about to run, once, while tracing."""
    if holds_symbols(operands):
        name = getattr(function, "__name__", "this")
        advice = "compute with arrays, from .to_numpy() or np.asarray, and label the result outside"
        need(operands, f"{name}, of {library}, cannot take a value that depends on data", advice)


def for_gorg(function: Any, args: Sequence[Any]) -> Sequence[Any]:
    """gorg's own functions take the elements. What calls the user's code hands the rest on."""
    is_layer = hasattr(type(function), "_has_builtin_forward")
    is_handing_on = (
        not function._has_builtin_forward()
        if is_layer
        else function is apply or hasattr(function, "__wrapped__") or any(map(callable, args))
    )
    return args if is_handing_on else [*map(plain, args)]


def of_ufunc(_: Any, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    return call(function, operands, options, _directly)


define("getattr", _attribute)
define("array_ufunc", of_ufunc)
define("array_function", lambda x, function, _, args, named: call(function, args, named, _directly))

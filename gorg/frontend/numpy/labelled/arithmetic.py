"""Operators and ufuncs. Operands must have the same labels, so that nothing would be aligned."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gorg.frontend.numpy import views
from gorg.frontend.numpy.labelled import forms
from gorg.frontend.numpy.labelled.forms import POSITIONS, Family
from gorg.frontend.numpy.labelled.marks import (
    Labelled,
    adopted,
    all_plain,
    check,
    define,
    derived,
    is_buffer,
    is_labelled,
    is_whole,
    plain,
    refuse,
    unbuffered,
)
from gorg.graph.node import Node, as_node
from gorg.graph.protocols import Outranking
from gorg.ops import numbers
from gorg.support import behalf

# Where these fail, a masked array masks the result.
_WITH_DOMAINS = (
    "arccos", "arccosh", "arcsin", "arctanh", "divide", "log", "log10", "log2", "pow", "sqrt",
    "tan", "truediv",
)  # fmt: skip
_WITH_DIVISORS = ("divmod", "floor_divide", "floordiv", "fmod", "mod", "remainder")
_OPERATORS = {
    "bitwise_and": "and", "bitwise_left_shift": "lshift", "bitwise_or": "or",
    "bitwise_right_shift": "rshift", "bitwise_xor": "xor", "divide": "truediv", "equal": "eq",
    "floor_divide": "floordiv", "greater": "gt", "greater_equal": "ge", "less": "lt",
    "less_equal": "le", "multiply": "mul", "not_equal": "ne", "remainder": "mod", "subtract": "sub",
}  # fmt: skip
_ARITHMETIC = ("add", "floordiv", "mod", "mul", "pow", "sub", "truediv")


def _aligned(operands: Sequence[Any], what: str) -> Labelled:
    """The one whose form the result has."""
    every = [x for x in operands if isinstance(x, Labelled)]
    first = max(every, key=lambda x: (x._node.ndim, any(x._form.axes)))
    form = first._form
    for other in every:
        own = other._form
        if own.family is Family.OTHER or own.family is not form.family:
            refuse(other, what)
        is_named_alike = not own.names or own.names == form.names[-len(own.names) :]
        if not is_named_alike or every[0]._form.names != form.names:
            refuse(other, f"{what}, of arrays whose dimensions have different names,")
        if not all(map(forms.agree, own.axes[::-1], form.axes[::-1])):
            refuse(other, f"{what}, of operands whose labels differ,")
    return first


def elementwise(name: str, function: Any, operands: Sequence[Any], **options: Any) -> Any:
    operands = [*map(adopted, operands)]
    first = _aligned(operands, name)
    given = [*map(plain, operands)]
    family = first._form.family
    if name in _WITH_DIVISORS and (family is Family.MASKED or is_whole(given)):
        check(first, as_node(given[1]) != 0, "has its own answer for a division by zero")
    found = behalf.call(function, *given, **options)
    results = found if isinstance(found, tuple) else (found,)
    if family is Family.MASKED and name in _WITH_DOMAINS:
        check(first, np.isfinite(found), f"masks the elements for which {name} is not finite")
    for x in operands if family is not Family.MASKED else ():
        if isinstance(x, Labelled) and _is_stretched(x._node, results[0], first._node.ndim):
            refuse(x, "broadcasting")
    made = tuple(derived(first, result) for result in results)
    return made if isinstance(found, tuple) else made[0]


def _is_stretched(x: Node, result: Node, rank: int) -> bool:
    pairs = zip(x.type.shape.sizes[::-1], result.type.shape.sizes[::-1], strict=False)
    return result.ndim != rank or any(own == 1 and other != 1 for own, other in pairs)


def _as_its_library_takes(value: Any, model: Labelled) -> Any:
    """For pandas every scalar yields to the array's dtype, and for a masked array none does."""
    if model._form.family is Family.MASKED:
        return as_node(value) if numbers.is_number(value) else value
    is_scalar = isinstance(value, np.number) or (isinstance(value, Node) and views.is_scalar(value))
    if model._form.family is not Family.PANDAS or not is_scalar or numbers.is_number(value):
        return value
    kind = {"f": float, "i": int, "u": int}.get(np.dtype(value.dtype).kind)
    is_kept = kind is None or value.dtype == model._node.dtype
    return value if is_kept else numbers.number(as_node(value).astype(kind))


def _is_of_sequences(name: str, kind: type, other: Any) -> bool:
    """Whether Python would join, repeat or compare a whole buffer, and not leave it to NumPy."""
    if not hasattr(kind, f"__{name}__"):
        return False
    is_scalar = numbers.is_number(other) or isinstance(other, np.generic)
    is_scalar |= isinstance(other, Node) and views.is_scalar(other)
    if name == "mul":
        return is_scalar and is_whole([other])
    if name in ("eq", "ne"):
        return numbers.is_number(other) or not isinstance(other, Node | np.ndarray | np.generic)
    return is_buffer(other) or isinstance(other, bytes)


def binary(name: str, left: Any, right: Any) -> Any:
    """`name` is that of a function of `operator`."""
    operands = [adopted(left), adopted(right)]
    for one, other in (operands, operands[::-1]):
        if is_buffer(one) and _is_of_sequences(name, one._kind, other):
            refuse(one, f"the operator {name}")
    function = divmod if name == "divmod" else getattr(operator, f"__{name}__")
    operands = unbuffered(operands)
    if not any(isinstance(x, Labelled) for x in operands):
        return behalf.call(function, *operands)
    if any(isinstance(x, Outranking) and not isinstance(x, Labelled) for x in operands):
        refuse(_aligned(operands, name), "an np.matrix beside it")
    if name == "matmul":
        return product(*operands)
    if name in _ARITHMETIC:
        model = _aligned(operands, name)
        operands = [_as_its_library_takes(x, model) for x in operands]
    result = elementwise(name, function, operands)
    every = [x for x in operands if isinstance(x, Labelled)]
    dtypes = every[0]._form.dtypes
    is_typed = dtypes and all(dtype is not None for dtype in dtypes)
    if is_typed and len(every) == 1 and name in ("add", "mul", "sub", "truediv"):
        columns = (
            [x._node.astype(own) if x is every[0] else x for x in operands] for own in dtypes
        )
        return derived(result, result._node, dtypes=tuple(function(*x).dtype for x in columns))
    return result


def unhooked(name: str, left: Any, right: Any) -> Any:
    """A node's own operator has met a captured value, in a function that has no source."""
    return binary(_OPERATORS.get(name, name), left, right)


def in_place(name: str, target: Any, value: Any, run: Callable[..., Any] | None = None) -> Any:
    """`run` does it for a plain target and a plain value."""
    is_scalar = isinstance(target, Node) and views.is_scalar(target)
    if is_buffer(target):
        refuse(target, "a change in place")
    if is_scalar or not hasattr(type(target), f"__i{name}__"):
        return binary(name, target, value)
    if run is not None and not is_labelled(target):
        value = unbuffered(adopted(value))
        return written(run(name, target, all_plain(value)), value)
    place = views.place_of(target._node) if isinstance(target, Labelled) else None
    if place is None or place.memory.is_outside:
        refuse(adopted(target), "a change in place")
    result = binary(name, target, value)
    if not isinstance(result, Labelled) or result._node.dtype != target._node.dtype:
        refuse(target, "a change of dtype in place")
    behalf.call(operator.setitem, target._node, ..., result._node)
    return target


def written(target: Any, operand: Any) -> Any:
    """An array has been changed in place. pandas and xarray give it back with their labels."""
    is_array = isinstance(target, Node | np.ndarray)
    if not is_array or not isinstance(operand, Labelled) or operand._form.family is Family.MASKED:
        return target
    if target.ndim != operand._node.ndim:
        refuse(operand, "broadcasting")
    return derived(operand, views.fresh(target))


def product(left: Any, right: Any) -> Any:
    every = [x for x in (left, right) if isinstance(x, Labelled)]
    for x in every:
        if x._form.family in (Family.OTHER, Family.XARRAY) or as_node(x).ndim > 2:
            refuse(x, "a matrix product")
    result = behalf.call(operator.matmul, as_node(left), as_node(right))
    if every[0]._form.family is Family.MASKED:
        return derived(every[0], result)
    rows, columns = (x._form.axes if isinstance(x, Labelled) else () for x in (left, right))
    if rows and columns and not forms.agree(rows[-1], columns[0]):
        refuse(left, "a product, of operands whose labels differ,")
    if (not rows and len(columns) == 1) or (len(rows) == 1 and not columns):
        return result  # pandas gives an array.
    outer = (rows or (POSITIONS,) * as_node(left).ndim)[:-1]
    inner = (columns or (POSITIONS,) * as_node(right).ndim)[1:]
    return derived(every[0], result, axes=outer + inner, dtypes=())


def _unary(x: Labelled, name: str) -> Any:
    function = getattr(operator, name)
    return behalf.call(function, x._node) if is_buffer(x) else elementwise(name, function, [x])


def _define_operators() -> None:
    for name in (*_ARITHMETIC, "and", "divmod", "lshift", "matmul", "or", "rshift", "xor"):
        define(name, lambda x, other, name=name: binary(name, x, other))
        define(f"r{name}", lambda x, other, name=name: binary(name, other, x))
        define(f"i{name}", lambda x, other, name=name: in_place(name, x, other))
    for name in ("eq", "ge", "gt", "le", "lt", "ne"):
        define(name, lambda x, other, name=name: binary(name, x, other))
    for name in ("abs", "invert", "neg", "pos"):
        define(name, lambda x, name=name: _unary(x, name))


_define_operators()

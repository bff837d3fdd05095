"""The functions that start a graph."""

from __future__ import annotations

from typing import Any

import numpy as np

from gorg.graph import symbolic, values
from gorg.graph.node import Input, Node, Variable, array_constant, refuse
from gorg.support import source
from gorg.support.origins import Origin
from gorg.types import dtypes, parse, sizes
from gorg.types.sizes import Size
from gorg.types.terms import MAX_RANK, Shape, TensorType
from gorg.types.variables import DTypeVar, Element, RowVar, SizeVar


def as_element(dtype: Any) -> Element:
    """A dtype argument, which may be the `.dtype` of a node whose dtype is not yet known."""
    # NumPy has meanings of its own for those three.
    if isinstance(dtype, str) and dtype in dtypes.BY_NAME and dtype not in ("bool", "i8", "u8"):
        refuse(f"{dtype!r} belongs in a type string; write gorg.{dtypes.BY_NAME[dtype].name}")
    return dtype if isinstance(dtype, DTypeVar) else values.as_dtype(dtype)


def checked_shape(found: tuple[Size, ...]) -> Shape:
    if any(sizes.is_nonnegative(-size - 1) for size in found):
        refuse(f"a size cannot be negative, as one in {list(found)} is")
    if len(found) > MAX_RANK:
        refuse(f"a shape has at most {MAX_RANK} axes, not {len(found)}")
    return Shape(found)


def input(name: str, type: Any = None, *, dtype: Any = None, shape: Any = None) -> Node:
    """A placeholder for an argument. Whatever is left out of its type is inferred from use.

    >>> x, w = gorg.input("x", "f32[n, 784]"), gorg.input("w")
    >>> gorg.compile([x, w], x @ w + np.zeros(10, np.float32)).type
    f32[n, 784] -> f32[784, 10] -> f32[n, 10]
    """
    if not isinstance(name, str):
        refuse(f"the first argument is the input's name, not {name!r}")
    if type is not None:
        if dtype is not None or shape is not None:
            refuse("give either a type, or dtype= and shape=")
        declared = type if isinstance(type, TensorType) else parse(type)
        if not isinstance(declared, TensorType):
            refuse(f"an input is one array, so its type cannot be {declared}")
        return Input(declared, Origin.here(), name=name)
    if shape is None:
        axes = Shape((), RowVar())
    else:
        given = shape if isinstance(shape, tuple | list) else [shape]
        axes = checked_shape(
            tuple(SizeVar().size if size is None else symbolic.as_size(size) for size in given)
        )
    element = DTypeVar() if dtype is None else as_element(dtype)
    return Input(TensorType(element, axes), Origin.here(), name=name)


def _copy(value: Any, dtype: Any) -> np.ndarray:
    array = values.as_array(value, "the value")
    wanted = values.as_dtype(array.dtype if dtype is None else as_element(dtype))
    if values.is_literal(value) and wanted in values.literal_class(array):
        return values.fit_literal(array, wanted)
    return np.array(values.cast(array, wanted))


def variable(value: Any, name: str | None = None, *, trainable: bool = True) -> Variable:
    """State that outlives calls. Every executable reads it afresh, and `updates` change it.

    >>> count = gorg.variable(0)
    >>> tick = gorg.compile([], count, updates={count: count + 1})
    >>> tick(), tick(), count.value
    (np.int64(0), np.int64(1), array(2))
    """
    return Variable(_copy(value, None), name, trainable)


def constant(value: Any, dtype: Any = None) -> Node:
    """A copy of `value`, with NumPy's dtype for it unless one is given.

    >>> gorg.constant([1, 2], gorg.float32).type
    f32[2]
    """
    return array_constant(_copy(value, dtype))


def name_of(node: Node) -> str | None:
    """The name that a leaf was given, or else the one that it was assigned to."""
    if node.name is None and node._origin.entry in ("variable", "constant", "asarray"):
        return source.assigned_name(node._origin)
    return node.name

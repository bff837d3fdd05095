"""What an ONNX value is while a graph is imported: a node, or something known before any call.

ONNX computes shapes with the same ops as data. To keep those out of the compiled program, and sizes
symbolic, a constant stays an array, and a tensor made from shapes stays a table of sizes.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import attrs
import numpy as np

import gorg
from gorg import Node
from gorg.graph.node import Input, Variable
from gorg.graph.walk import ancestors

# A constant result with more elements stays a node, and is computed only if a shape needs it.
_MOST_FOLDED = 4096


@attrs.frozen(eq=False)
class Sizes:
    """An integer tensor, some of whose entries are symbolic sizes."""

    entries: np.ndarray
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.entries.shape


Value: TypeAlias = Node | np.ndarray | Sizes
Known: TypeAlias = Any
"""An operand that decides a shape: a number or a size, or nested lists of them."""


def table(entries: list[Any], shape: tuple[int, ...], kind: Any) -> np.ndarray | Sizes:
    if all(type(entry) in (int, bool) for entry in entries):
        return np.array(entries, object).astype(kind).reshape(shape)
    held = np.fromiter(entries, object, len(entries))
    return Sizes(held.reshape(shape), np.dtype(kind))


def entries_of(value: np.ndarray | Sizes) -> np.ndarray:
    return value.entries if isinstance(value, Sizes) else value.astype(object)


def as_node(value: Value) -> Node:
    if isinstance(value, Sizes):
        scalars = [gorg.asarray(entry, gorg.int64) for entry in value.entries.flat]
        return gorg.stack(scalars).reshape(value.shape).astype(value.dtype)
    return value if isinstance(value, Node) else gorg.constant(value)


def dtype(value: Value) -> np.dtype[Any]:
    """A model's inputs have dtypes, so in a sound model none is left to infer."""
    if not isinstance(value.dtype, np.dtype):
        raise TypeError("an integer was given to a function of floats")
    return value.dtype


def only(known: Known) -> Any:
    """The one number or size in it."""
    return np.array(known, object).item()


def is_fixed(size: Any) -> bool:
    return type(size) is int


def is_exactly(size: Any, number: int) -> bool:
    """Unlike `==`, it is False for a symbolic size, and assumes nothing of it."""
    return is_fixed(size) and size == number


def sources(node: Node) -> set[Node]:
    """The inputs and variables that the node is computed from."""
    return {part for part in ancestors([node]) if isinstance(part, Input | Variable)}


def computed(node: Node, given: Mapping[Node, np.ndarray]) -> np.ndarray | None:
    """The node's value, if it depends on nothing but constants and what is `given`."""
    needed = sources(node)
    if not needed <= given.keys():
        return None
    try:
        return np.asarray(gorg.evaluate(node, {part: given[part] for part in needed}))
    except gorg.TypeCheckError:  # It depends on a symbolic size.
        return None


def folded(value: Value) -> Value:
    """A small node that is made of constants, as an array."""
    if not isinstance(value, Node) or not all(map(is_fixed, value.shape)):
        return value
    array = computed(value, {}) if math.prod(value.shape) <= _MOST_FOLDED else None
    return value if array is None else array

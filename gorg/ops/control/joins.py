"""One type for a value that comes by several paths: a loop's carry, or the result of a branch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from gorg import tree
from gorg.errors import TypeCheckError
from gorg.graph.bodies import parameter
from gorg.graph.node import Node, as_node, refuse, splat
from gorg.graph.reverse import require_type
from gorg.ops import numbers
from gorg.ops.elementwise.casting import converted, result_dtype, weak_type
from gorg.ops.shapes.measuring import fitted
from gorg.types.dtypes import BOOL, I64
from gorg.types.promotion import Rule, Weak
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import DTypeVar, Element, resolve_dtype


def operands(leaves: Iterable[Any]) -> list[Any]:
    """Nodes, and Python's numbers as they are."""
    return [leaf if numbers.is_number(leaf) else as_node(leaf) for leaf in leaves]


@attrs.frozen(eq=False)
class Join:
    """The promoted type of some `operands`."""

    _dtype: Element
    is_number: bool
    """Whether all are Python's numbers, so that it is one too."""

    @staticmethod
    def of(values: Sequence[Any]) -> Join:
        dtype = result_dtype(Rule.PROMOTE, map(_kind, values))
        return Join(dtype, all(map(numbers.is_number, values)))

    @property
    def dtype(self) -> Element:
        return resolve_dtype(self._dtype)

    def widened(self, value: Any) -> Join:
        own = next((x for x in Weak if self.is_number and x.dtype is self.dtype), self.dtype)
        dtype = result_dtype(Rule.PROMOTE, [own, _kind(value)])
        return Join(dtype, self.is_number and numbers.is_number(value))

    def is_same(self, other: Join) -> bool:
        return self.dtype is other.dtype and self.is_number == other.is_number

    @property
    def is_open(self) -> bool:
        return isinstance(self.dtype, DTypeVar)

    def convert(self, value: Any) -> Node:
        return converted(value, self.dtype)

    def carried(self, value: Any) -> Node:
        """As the first or the next value of a carry."""
        node = self.convert(value)
        if self.is_number and self.dtype is I64 and not numbers.is_counting(node):
            numbers.require_in_range(value)
        return node

    def present(self, node: Node) -> Node:
        """A node of this dtype, as the user's code is to have it."""
        if not self.is_number:
            return node
        return numbers.alias(node, numbers.Flag if self.dtype is BOOL else numbers.Number)


def _kind(value: Any) -> Element | Weak:
    return weak_type(value) or as_node(value).dtype


def flattened(nest: Any) -> tuple[list[Any], tree.Structure]:
    leaves, structure = tree.flatten(nest)
    return operands(leaves), structure


def nested_like(nest: Any, structure: tree.Structure, problem: str) -> list[Any]:
    try:
        leaves = structure.leaves_of(nest)
    except TypeCheckError:
        leaves = None
    # A nest in the place of a leaf would be stacked into one array.
    if leaves is None or any(tree.flatten(leaf)[1] != tree.LEAF for leaf in leaves):
        refuse(f"{problem} {structure} and {tree.flatten(nest)[1]}")
    return operands(leaves)


class Carries:
    """The nest that a loop carries. Each leaf has the promoted type of all its values."""

    def __init__(self, init: Any) -> None:
        self._given, self._structure = flattened(init)
        self._joins = [Join.of([value]) for value in self._given]

    def starts(self) -> list[Node]:
        return [join.carried(x) for join, x in zip(self._joins, self._given, strict=True)]

    def parameters(self) -> list[Node]:
        shapes = (Shape() if numbers.is_number(x) else x.type.shape for x in self._given)
        pairs = zip(self._joins, shapes, strict=True)
        return [parameter(TensorType(join.dtype, shape)) for join, shape in pairs]

    def nest(self, nodes: Sequence[Node]) -> Any:
        return self._structure.fill(map(Join.present, self._joins, nodes))

    def following(self, nest: Any, carries: Sequence[Node]) -> list[Node] | None:
        """The next values. None if one needs a wider type, with which to trace the step again."""
        problem = "the carry must keep its nesting, but goes in and out as"
        found = nested_like(nest, self._structure, problem)
        before = self._joins
        self._joins = [*map(Join.widened, before, found)]
        names = self._structure.names("the carry")
        rows = zip(names, carries, before, self._joins, found, strict=True)
        for name, carry, old, new, value in rows:
            node = splat((), new.dtype) if numbers.is_number(value) else value
            problem = (
                f"{name} must keep its type, but goes in as {carry.type} and comes out as {{}}"
            )
            require_type(node, TensorType(node.dtype, carry.type.shape), problem)
            # An unknown dtype might be widened for ever, so that of an array is required to stay.
            if new.is_open and not old.is_number:
                require_type(splat(node.type.shape, new.dtype), carry.type, problem)
        if not all(map(Join.is_same, before, self._joins)):
            return None
        return [*map(fitted, map(Join.carried, self._joins, found), carries)]

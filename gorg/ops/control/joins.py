"""One type for a value that comes by several paths: a loop's carry, or the result of a branch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from gorg.graph.node import Node, as_node
from gorg.ops import numbers
from gorg.ops.elementwise.casting import converted, result_dtype, weak_type
from gorg.types.dtypes import BOOL, I64
from gorg.types.promotion import Rule, Weak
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

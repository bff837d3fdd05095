"""One type for a value that comes by several paths: a loop's carry, or the result of a branch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from gorg.graph.node import Node, as_node
from gorg.ops import numbers
from gorg.ops.elementwise.casting import converted, result_dtype, weak_type
from gorg.types.promotion import Rule, Weak
from gorg.types.variables import DTypeVar, Element, resolve_dtype


def operands(leaves: Iterable[Any]) -> list[Any]:
    """Nodes, and Python's numbers as they are.

    A Python bool counts as NumPy's, so that `~done` means on the first turn what it does later.
    """
    return [leaf if weak_type(leaf) else as_node(leaf) for leaf in leaves]


@attrs.frozen(eq=False)
class Join:
    """The promoted type of some `operands`, which is weak if all are Python's numbers."""

    kind: Element | Weak

    @staticmethod
    def of(values: Sequence[Any]) -> Join:
        return Join._of_kinds([weak_type(value) or value.dtype for value in values])

    @staticmethod
    def _of_kinds(kinds: Sequence[Element | Weak]) -> Join:
        dtype = result_dtype(Rule.PROMOTE, kinds)
        is_weak = all(isinstance(kind, Weak) for kind in kinds)
        return Join(next(x for x in Weak if x.dtype is dtype) if is_weak else dtype)

    @property
    def dtype(self) -> Element:
        return self.kind.dtype if isinstance(self.kind, Weak) else resolve_dtype(self.kind)

    def widened(self, value: Any) -> Join:
        return Join._of_kinds([self._resolved, weak_type(value) or value.dtype])

    def is_same(self, other: Join) -> bool:
        return self._resolved is other._resolved

    @property
    def _resolved(self) -> Element | Weak:
        return self.kind if isinstance(self.kind, Weak) else self.dtype

    @property
    def is_open(self) -> bool:
        return isinstance(self.dtype, DTypeVar)

    def convert(self, value: Any) -> Node:
        return converted(value, self.dtype)

    def carried(self, value: Any) -> Node:
        """As the first or the next value of a carry."""
        node = self.convert(value)
        if self.kind is Weak.INT and not numbers.is_counting(node):
            numbers.require_in_range(value)
        return node

    def present(self, node: Node) -> Node:
        """A node of this dtype, as the user's code is to have it."""
        return numbers.number(node) if isinstance(self.kind, Weak) else node

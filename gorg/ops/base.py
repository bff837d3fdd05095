"""What the built-in ops share: lowering, axes counted from the end, and the text of schemes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from gorg.graph.node import Node, known_sizes, refuse
from gorg.graph.op import Op
from gorg.ir.builder import Builder
from gorg.ir.stages import Tensor
from gorg.types.terms import MAX_RANK, TensorType


class BuiltIn(Op):
    """If its scheme starts a result with `..s`, it treats each position of those axes alike."""

    __slots__ = ()


class Primitive(BuiltIn):
    """An op that lowers straight to stages, and so runs on every backend."""

    __slots__ = ()

    def lower(self, builder: Builder, result: TensorType, *inputs: Tensor) -> Tensor:
        raise NotImplementedError


def from_end(node: Node, axis: Any, added: int = 0) -> int:
    """An axis as a negative number, which means the same whatever axes are unknown in front.

    `added` is for an axis of a result that has that many more axes than `node`.
    """
    if not isinstance(axis, int | np.integer) or isinstance(axis, bool):
        refuse(f"an axis is an int, not {axis!r}")
    if -MAX_RANK <= axis < 0 and node.type.shape.row is not None:
        return int(axis)
    rank = len(known_sizes(node)) + added
    if not -rank <= axis < rank:
        refuse(f"there is no axis {axis} in {node.type}" + (f" and {added} more" if added else ""))
    return int(axis) % rank - rank


def all_from_end(node: Node, axes: Any, *, new: bool = False) -> tuple[int, ...]:
    """One axis or several, in the order given. With `new`, they are axes to be added."""
    given = list(axes) if isinstance(axes, tuple | list | range | np.ndarray) else [axes]
    found = tuple(from_end(node, axis, len(given) if new else 0) for axis in given)
    if len(set(found)) < len(found):
        refuse(f"an axis is repeated in {axes}")
    return found


def dims(count: int, letter: str = "d") -> list[str]:
    """Names for `count` sizes in a scheme."""
    return [f"{letter}{position}" for position in range(count)]


def shape_text(*parts: str | Iterable[str]) -> str:
    flat = (name for part in parts for name in ([part] if isinstance(part, str) else part))
    return f"[{', '.join(flat)}]"


def along(axis: int, size: str) -> str:
    """The shape, in a scheme, that has `size` at `axis` and anything around it."""
    return shape_text("..s", size, dims(-axis - 1))


def replaced(index: tuple[Any, ...], axis: int, *positions: Any) -> tuple[Any, ...]:
    """`index` with `positions` in place of the one at the negative `axis`."""
    return (*index[:axis], *positions, *index[len(index) + axis + 1 :])

"""What the built-in ops share: lowering, axes counted from the end, and the text of schemes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from gorg.errors import BadValueError
from gorg.graph import symbolic
from gorg.graph.node import Constant, Node, blank, concrete_dtype, known_sizes, last_sizes, refuse
from gorg.graph.op import Op
from gorg.ir.builder import Builder
from gorg.ir.stages import Tensor
from gorg.types import sizes
from gorg.types.sizes import Size
from gorg.types.terms import MAX_RANK, Shape, TensorType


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
    if not symbolic.is_int(axis):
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


def listed(given: Any) -> list[Any]:
    """An argument that is one value or several, as a list."""
    plain = given.tolist() if isinstance(given, np.ndarray) else given
    return list(plain) if isinstance(plain, tuple | list | range) else [plain]


def as_int(value: Any, name: str) -> int:
    if not symbolic.is_int(value):
        refuse(f"{name} is an int, not {value!r}")
    return int(value)


def as_count(value: Any, name: str) -> Size:
    """An int or a symbolic size, which is not negative."""
    if not symbolic.is_size(value):
        refuse(f"{name} fixes a shape, so it is an int or a size, not {value!r}")
    if sizes.is_nonnegative(-symbolic.as_size(value) - 1):
        refuse(f"{name} cannot be negative, as {value} is", BadValueError)
    return symbolic.as_size(value)


def check_device(device: Any) -> None:
    """The array API standard has this keyword wherever an array is made."""
    if device is not None:
        refuse(f"a node is on no device; give device={device!r} to gorg.compile or gorg.jit")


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


def resized(x: Node, axis: int, size: Size, fill: int = 0) -> Node:
    """A blank of the type of `x`, but for the size of one axis."""
    last_sizes(x, -axis)
    shape = x.type.shape
    return blank(Shape(replaced(shape.sizes, axis, size), shape.row), x.dtype, fill)


def literal_of(node: Node) -> np.ndarray | None:
    """The value of a constant whose shape is numbers, which may therefore decide another shape."""
    if not isinstance(node, Constant) or not isinstance(node._literal, np.ndarray):
        return None
    shape = node.type.shape
    known = [size for size in shape.sizes if isinstance(size, int)]
    if shape.row is not None or len(known) < len(shape.sizes):
        return None
    return np.broadcast_to(node._literal, known).astype(concrete_dtype(node) or node._literal.dtype)

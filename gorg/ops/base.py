"""What the built-in ops share: base classes, axes counted from the end, and the text of schemes."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import attrs
import numpy as np

from gorg.errors import BadValueError, BoundsError
from gorg.graph import symbolic
from gorg.graph.leaves import checked_shape
from gorg.graph.node import (
    Application,
    Constant,
    Node,
    concrete_dtype,
    known_sizes,
    last_sizes,
    refuse,
    splat,
)
from gorg.graph.op import Op
from gorg.graph.reverse import require_type
from gorg.ir.builder import Builder
from gorg.ir.stages import Index, Tensor
from gorg.ops.lanes import Batcher, Lanes
from gorg.types import dtypes, sizes
from gorg.types.schemes import Scheme
from gorg.types.sizes import Size
from gorg.types.solver import Solver
from gorg.types.syntax import parse_scheme
from gorg.types.terms import MAX_RANK, Shape, TensorType
from gorg.types.variables import DTypeVar, SizeVar


class BuiltIn(Op):
    """What gorg's own ops say beyond `Op`. Most need only `signature` and `@saved.op`.

    If its scheme starts a result with `..s`, it treats each position of those axes alike.
    """

    __slots__ = ()

    title: ClassVar[str] = ""
    """What messages call it, if not by the name of its class."""
    is_speculatable: ClassVar[bool] = False
    """Whether it cannot fail, and passes on a zero gradient as zero whatever its operands are. So
    under `vmap` a lane may compute it in an arm that the lane does not take."""
    keeps_range: ClassVar[bool] = False
    """For `upper_bound`: whether each element of the result is one of the first operand's."""
    gives_positions: ClassVar[bool] = False
    """For `upper_bound`: whether its i64 result is positions in the first operand's last axis."""
    values_position: ClassVar[int | None] = None
    """If its other results are the vectors that go with some values, which result those are."""
    prefers_host: ClassVar[bool] = False
    """Whether its `expand` is so slow that it serves only where there is no Python to call."""

    @property
    def signature(self) -> str:
        """The text of its scheme. It is a plain attribute if no field changes it."""
        raise NotImplementedError

    def type(self) -> Scheme:
        return parse_scheme(self.signature)

    def __str__(self) -> str:
        return self.title or type(self).__name__

    def tie_direction(self, outputs: Sequence[Node]) -> Node:
        """With `values_position`: a change of the values that parts those which repeat."""
        raise NotImplementedError

    @property
    def has_routine(self) -> bool:
        return type(self).routine is not BuiltIn.routine

    def routine(self, builder: Builder, results: Sequence[Tensor], *inputs: Any) -> Any:
        """On a backend that has routines: its results, from a call of one.

        That may fill the new tensors that it is given. With None, it is expanded or lowered.
        """
        return None

    def vmap(
        self, batch: Batcher, application: Application, inputs: list[Lanes]
    ) -> list[Lanes] | None:
        """The results for all lanes at once, or None for a loop over the lanes.

        It is asked only if an operand differs between lanes, and the scheme does not show that
        an axis in front of that operand passes through.
        """
        return None

    # The rest is for loading a file, which need not have been built by the op's function.

    def is_valid(self, operands: int) -> bool:
        """Whether the parameters agree with each other, and with this number of operands."""
        return True

    def check_application(self, application: Application, solver: Solver) -> None:
        """Require whatever the op relies on in its operands that its scheme cannot say."""

    def trusted_positions(self, inputs: Sequence[Node]) -> Mapping[int, Size]:
        """The operands that it indexes with unchecked, by number, and the size of each axis."""
        return {}

    def upper_bound(self, inputs: Sequence[Node], bounds: Sequence[Size | None]) -> Size | None:
        """A size that no element of an i64 result exceeds, if none is negative either.

        `bounds` has the same for each operand. It spares a trusted position its clamp.
        """
        if self.gives_positions:
            return inputs[0].type.shape.sizes[-1] - 1
        return bounds[0] if self.keeps_range else None


class Primitive(BuiltIn):
    """An op that lowers straight to stages, and so runs on every backend."""

    __slots__ = ()

    if TYPE_CHECKING:  # It has one result. A real method would add a frame to every call.

        def __call__(self, *operands: Any) -> Node: ...

    def diff_wrt(self) -> Sequence[bool]:
        """A gradient flows to each operand that has the result's dtype, if that may be float."""
        scheme = self.type()
        (result,) = scheme.result.tensors()
        flows = isinstance(result.dtype, DTypeVar) and bool(result.dtype.allowed & dtypes.INEXACT)
        operands = (x for parameter in scheme.parameters for x in parameter.tensors())
        return [flows and x.dtype is result.dtype for x in operands]

    def lower(self, builder: Builder, shape: Index, *inputs: Any) -> Tensor:
        """The stages that compute a result of this `shape`, from a `Tensor` for each operand."""
        raise NotImplementedError


@attrs.frozen
class Algorithm(Op):
    """For an `expand` to give: any number of results, from a function in `ir/algorithms/`.

    It exists only while a graph is lowered, so it has no `do`, no derivative and no saved name.
    """

    signature: str
    lower: Callable[..., list[Tensor]]
    """Takes the builder, and a `Tensor` for each operand."""

    def type(self) -> Scheme:
        return parse_scheme(self.signature)


def from_end(node: Node, axis: Any, added: int = 0) -> int:
    """An axis as a negative number, which means the same whatever axes are unknown in front.

    `added` is for an axis of a result that has that many more axes than `node`.
    """
    if not symbolic.is_int(axis):
        refuse(f"an axis is an int, not {axis!r}", given=axis)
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
    if not are_distinct(found):
        refuse(f"an axis is repeated in {axes}")
    return found


def are_distinct(items: Sequence[Any]) -> bool:
    return len(set(items)) == len(items)


def are_ascending(axes: Sequence[int]) -> bool:
    return list(axes) == sorted(set(axes))


def listed(given: Any) -> list[Any]:
    """An argument that is one value or several, as a list."""
    plain = given.tolist() if isinstance(given, np.ndarray) else given
    return list(plain) if isinstance(plain, tuple | list | range) else [plain]


def as_int(value: Any, name: str) -> int:
    if not symbolic.is_int(value):
        refuse(f"{name} is an int, not {value!r}", given=value)
    return int(value)


def as_count(value: Any, name: str) -> Size:
    """An int or a symbolic size, which is not negative."""
    if not symbolic.is_size(value):
        refuse(f"{name} fixes a shape, so it is an int or a size, not {value!r}", given=value)
    if sizes.is_nonnegative(-symbolic.as_size(value) - 1):
        refuse(f"{name} cannot be negative, as {value} is", BadValueError)
    return symbolic.as_size(value)


def as_length(value: Any, name: str) -> Size:
    """An int or a symbolic size, which is checked as a size in a shape is."""
    if not symbolic.is_size(value):
        refuse(f"{name} is an int or an entry of a node's shape, not {value!r}", given=value)
    return checked_shape((symbolic.as_size(value),)).sizes[0]


def require_rank(x: Node, rank: int, problem: str) -> None:
    """As in `require_type`, `{}` in `problem` is the type of `x`."""
    shape = Shape(tuple(SizeVar().size for _ in range(rank)))
    require_type(x, TensorType(x.dtype, shape), problem)


def require_integers(x: Node, shape: Shape, problem: str) -> None:
    require_type(x, TensorType(DTypeVar(dtypes.INTEGRAL), shape), problem)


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


@functools.lru_cache(maxsize=1024)
def along(axis: int, signature: str) -> str:
    """A signature that is written for the last axis, with others after it as `axis` needs.

    >>> along(-2, "a[..s, n] -> b[k] -> a[..s, k]")
    'a[..s, n, d0] -> b[k] -> a[..s, k, d0]'
    """
    after = "".join(f", {name}" for name in dims(-axis - 1))
    return re.sub(r"\[\.\.s[^]]*", lambda shape: shape[0] + after, signature)


def replaced(index: tuple[Any, ...], axis: int, *positions: Any) -> tuple[Any, ...]:
    """`index` with `positions` in place of the one at the negative `axis`."""
    return (*index[:axis], *positions, *index[len(index) + axis + 1 :])


def raise_if_any(bad: np.ndarray, message: str, size: int) -> None:
    """For `do`: the error that `Builder.check` gives for these indices, if there are any."""
    if bad.size:
        raise BoundsError(message.format(index=bad.max(), size=size))


def divide(position: Size, length: Size) -> tuple[Size, Size]:
    """`divmod`, for a length that may be 0."""
    quotient = sizes.floor_divide(position, length)
    return quotient, position - length * quotient


def flat_position(index: Sequence[Size], shape: Sequence[Size]) -> Size:
    """In row-major order."""
    offset: Size = 0
    for position, size in zip(index, shape, strict=True):
        offset = offset * size + position
    return offset


def resized(x: Node, axis: int, size: Size, fill: int = 0) -> Node:
    """A splat of the type of `x`, but for the size of one axis."""
    last_sizes(x, -axis)
    shape = x.type.shape
    return splat(Shape(replaced(shape.sizes, axis, size), shape.row), x.dtype, fill)


def literal_of(node: Node) -> np.ndarray | None:
    """The value of a constant whose shape is numbers, which may therefore decide another shape."""
    if not isinstance(node, Constant) or not isinstance(node._literal, np.ndarray):
        return None
    shape = node.type.shape
    known = [size for size in shape.sizes if isinstance(size, int)]
    if shape.row is not None or len(known) < len(shape.sizes):
        return None
    return np.broadcast_to(node._literal, known).astype(concrete_dtype(node) or node._literal.dtype)

"""NumPy's operators and everyday methods, for nodes."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

from gorg.errors import GorgError, TypeCheckError
from gorg.graph import source
from gorg.types.variables import transaction

if TYPE_CHECKING:
    from gorg.graph.node import Node


@functools.cache
def _ops(module: str = "gorg") -> ModuleType:
    """Ops are built on nodes, and nodes' operators on ops: this is the one late binding."""
    return importlib.import_module(module)


def _method(name: str, form: str = "method", module: str = "gorg") -> Callable[..., Node]:
    """A method that calls the function `name`, and that either succeeds or has no effect.

    An error leaves it without gorg's frames: a bare `raise` adds none to a cleared traceback.
    Messages find the user's operands by the names of these parameters.
    """

    def apply(*args: Any, **keywords: Any) -> Node:
        with transaction():
            result: Node = getattr(_ops(module), name)(*args, **keywords)
        return result

    def method(self: Any, *args: Any, **keywords: Any) -> Node:
        try:
            return apply(self, *args, **keywords)
        except GorgError as error:
            error.__traceback__ = None
            raise

    def operator(x1: Any, x2: Any) -> Node:
        try:
            return apply(x1, x2)
        except GorgError as error:
            error.__traceback__ = None
            raise

    def reflected(x2: Any, x1: Any) -> Node:
        return operator(x1, x2)

    def subscript(self: Any, key: Any) -> Node:
        return method(self, key)

    forms: list[Callable[..., Node]] = [method, operator, reflected, subscript]
    chosen = next(function for function in forms if function.__name__ == form)
    chosen.__code__ = chosen.__code__.replace(co_name=name)  # What an error calls the op.
    chosen.__name__ = name
    chosen.__doc__ = f"See `gorg.{name}`."
    return chosen


def _operator(name: str) -> Callable[..., Node]:
    return _method(name, "operator")


def _both(name: str) -> tuple[Callable[..., Node], Callable[..., Node]]:
    return _operator(name), _method(name, "reflected")


def _refusal(problem: str, advice: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise TypeCheckError(f"{source.located(problem)}\n  {advice}")

    return refuse


_NO_VALUE = "a node has no value while the graph is being built"


class Operators:
    __slots__ = ()

    # NumPy then leaves `array + node` to the node's reflected operator.
    __array_ufunc__ = None

    __add__, __radd__ = _both("add")
    __sub__, __rsub__ = _both("subtract")
    __mul__, __rmul__ = _both("multiply")
    __truediv__, __rtruediv__ = _both("divide")
    __floordiv__, __rfloordiv__ = _both("floor_divide")
    __mod__, __rmod__ = _both("remainder")
    __pow__, __rpow__ = _both("pow")
    __matmul__, __rmatmul__ = _both("matmul")
    __and__, __rand__ = _both("bitwise_and")
    __or__, __ror__ = _both("bitwise_or")
    __xor__, __rxor__ = _both("bitwise_xor")
    __lshift__, __rlshift__ = _both("bitwise_left_shift")
    __rshift__, __rrshift__ = _both("bitwise_right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__: Any = _operator("equal")
    __ne__: Any = _operator("not_equal")
    __hash__ = object.__hash__
    __neg__, __pos__ = _method("negative"), _method("positive")
    __abs__, __invert__ = _method("abs"), _method("bitwise_invert")
    __getitem__ = _method("index", "subscript", "gorg.ops.indexing")

    astype, clip, squeeze = _method("astype"), _method("clip"), _method("squeeze")
    sum, prod, mean = _method("sum"), _method("prod"), _method("mean")
    var, std = _method("var"), _method("std")
    max, min, any, all = _method("max"), _method("min"), _method("any"), _method("all")
    argmax, argmin = _method("argmax"), _method("argmin")

    __bool__ = _refusal(
        f"{_NO_VALUE}, so it cannot decide an `if`, `and` or `or`",
        "write gorg.where(condition, a, b), gorg.cond, gorg.while_loop, `&` or `|`",
    )
    __array__ = __float__ = __int__ = __index__ = _refusal(
        _NO_VALUE,
        "for its value use gorg.evaluate or gorg.compile (or a variable's .value),"
        " and to put nodes together use gorg.stack or gorg.asarray",
    )
    __setitem__ = _refusal(
        "a node cannot be changed", "build a new one: x = x.at[index].set(values)"
    )

    def reshape(self, *shape: Any) -> Node:
        """See `gorg.reshape`."""
        node: Node = _ops().reshape(self, shape[0] if len(shape) == 1 else shape)
        return node

    def ravel(self) -> Node:
        """All the elements along one axis."""
        return self.reshape(-1)

    flatten = ravel

    def transpose(self, *axes: Any) -> Node:
        """See `gorg.permute_dims`. Without axes, their order is reversed."""
        order = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes or None
        node: Node = _ops().permute_dims(self, order)
        return node

    @property
    def at(self) -> Any:
        """`x.at[index].set(values)` and `.add(values)` give a changed copy."""
        return _ops("gorg.ops.indexing").At(self)

    @property
    def T(self) -> Node:
        """The axes in reverse order."""
        return self.transpose()

    @property
    def mT(self) -> Node:
        """The last two axes swapped."""
        node: Node = _ops().matrix_transpose(self)
        return node

    @property
    def shape(self) -> Any:
        raise NotImplementedError

    def __len__(self) -> int:
        if not len(self.shape):
            raise TypeCheckError(
                source.located("a scalar has no length, and cannot be iterated over")
            )
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Node]:
        return (self[position] for position in range(len(self)))

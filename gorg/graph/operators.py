"""NumPy's operators and everyday methods, for nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np

from gorg.errors import GorgError, TypeCheckError
from gorg.graph import hooks
from gorg.graph.protocols import Dispatching, Outranking
from gorg.types.variables import transaction

if TYPE_CHECKING:
    from gorg.graph.node import Node


def _method(name: str, form: str = "method", module: object = hooks.ops) -> Callable[..., Node]:
    """A method that calls the function `name`, and that either succeeds or has no effect.

    An error leaves it without gorg's frames: a bare `raise` adds none to a cleared traceback.
    Messages find the user's operands by the names of these parameters.
    """

    def apply(*args: Any, **keywords: Any) -> Node:
        with transaction():
            result: Node = getattr(module, name)(*args, **keywords)
        return result

    def method(self: Any, *args: Any, **keywords: Any) -> Node:
        try:
            return apply(self, *args, **keywords)
        except GorgError as error:
            error.__traceback__ = None
            raise

    def operator(x1: Any, x2: Any) -> Node:
        if isinstance(x2, Outranking):
            return NotImplemented  # type: ignore[no-any-return]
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
    chosen.__doc__ = f"As NumPy's `{name}`."
    return chosen


def _operator(name: str) -> Callable[..., Node]:
    return _method(name, "operator")


def _both(name: str) -> tuple[Callable[..., Node], Callable[..., Node]]:
    return _operator(name), _method(name, "reflected")


def _numpy(name: str) -> Callable[..., Node]:
    """A method that has the options of NumPy's function."""
    return _method(name, module=np)


def _mutation(name: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise hooks.advice.no_change(name)

    return refuse


class Operators(Dispatching):
    __slots__ = ()

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        """The module `gorg`, for code that is written to the array API standard."""
        namespace: ModuleType = hooks.dispatch.namespace(api_version)
        return namespace

    __add__, __radd__ = _both("add")
    __sub__, __rsub__ = _both("subtract")
    __mul__, __rmul__ = _both("multiply")
    __truediv__, __rtruediv__ = _both("divide")
    __floordiv__, __rfloordiv__ = _both("floor_divide")
    __mod__, __rmod__ = _both("remainder")
    __pow__ = _method("pow", "operator", hooks.operators)
    __rpow__ = _method("pow", "reflected")
    __matmul__, __rmatmul__ = _both("matmul")
    __and__, __rand__ = _both("bitwise_and")
    __or__, __ror__ = _both("bitwise_or")
    __xor__, __rxor__ = _both("bitwise_xor")
    __lshift__, __rlshift__ = _both("bitwise_left_shift")
    __rshift__, __rrshift__ = _both("bitwise_right_shift")
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")
    __eq__: Any = _operator("equal")
    __ne__: Any = _operator("not_equal")
    __hash__ = object.__hash__
    __neg__ = _method("negative")
    __pos__ = _method("positive")
    __abs__ = _method("abs")
    __invert__ = _method("bitwise_invert")
    __getitem__ = _method("index", "subscript", hooks.subscripts)

    astype = _method("astype")
    clip = _method("clip")
    squeeze = _method("squeeze")
    sum = _numpy("sum")
    prod = _numpy("prod")
    mean = _numpy("mean")
    var = _numpy("var")
    std = _numpy("std")
    dot = _numpy("dot")
    trace = _numpy("trace")
    cumsum = _numpy("cumsum")
    cumprod = _numpy("cumprod")
    argsort = _numpy("argsort")
    take = _numpy("take")
    repeat = _numpy("repeat")
    searchsorted = _numpy("searchsorted")
    swapaxes = _numpy("swapaxes")
    diagonal = _numpy("diagonal")
    nonzero = _numpy("nonzero")
    round = _numpy("round")
    copy = _numpy("copy")
    conj = conjugate = _method("conj")
    real = property(_method("real"))
    imag = property(_method("imag"))
    ravel = flatten = _numpy("ravel")
    __divmod__ = _method("divmod", "operator", np)
    __rdivmod__ = _method("divmod", "reflected", np)
    max = _numpy("max")
    min = _numpy("min")
    any = _numpy("any")
    all = _numpy("all")
    argmax = _numpy("argmax")
    argmin = _numpy("argmin")

    sort = _mutation("sort")
    fill = _mutation("fill")
    __setitem__ = _mutation("__setitem__")

    def __bool__(self) -> NoReturn:
        raise hooks.advice.no_truth(self)

    def _no_value(self, *_: Any, **__: Any) -> NoReturn:
        raise hooks.advice.no_value(self)

    __array__ = __float__ = __int__ = __index__ = __round__ = __trunc__ = item = tolist = _no_value

    def __format__(self, specification: str) -> str:
        return self._no_value() if specification else repr(self)

    def reshape(self: Any, *shape: Any, **options: Any) -> Node:
        """See `gorg.reshape`."""
        node: Any = np.reshape(self, shape[0] if len(shape) == 1 else shape, **options)
        return cast("Node", node)

    def transpose(self, *axes: Any) -> Node:
        """See `gorg.permute_dims`. Without axes, their order is reversed."""
        order = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes or None
        node: Node = hooks.ops.permute_dims(self, order)
        return node

    @property
    def at(self) -> Any:
        """`x.at[index].set(values)` and `.add(values)` give a changed copy."""
        return hooks.subscripts.At(self)

    @property
    def T(self) -> Node:
        """The axes in reverse order."""
        return self.transpose()

    @property
    def mT(self) -> Node:
        """The last two axes swapped."""
        node: Node = hooks.ops.matrix_transpose(self)
        return node

    @property
    def device(self) -> None:
        """None, which `device=` arguments take: only compiling puts a graph on a device."""

    @property
    def shape(self) -> Any:
        raise NotImplementedError

    def __len__(self) -> int:
        if not len(self.shape):
            problem = "a scalar has no length, and cannot be iterated over"
            raise hooks.layout.located(TypeCheckError(problem))
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Node]:
        return (self[position] for position in range(len(self)))

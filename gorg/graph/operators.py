"""NumPy's operators, everyday methods and dispatch protocols, for nodes."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

from gorg.errors import GorgError, TypeCheckError
from gorg.graph import pitfalls, source
from gorg.types.variables import transaction

if TYPE_CHECKING:
    from gorg.graph.node import Node

_NUMPY, _ADVICE = "gorg.interop.numpy", "gorg.interop.advice"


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
    chosen.__doc__ = f"As NumPy's `{name}`."
    return chosen


def _operator(name: str) -> Callable[..., Node]:
    return _method(name, "operator")


def _both(name: str) -> tuple[Callable[..., Node], Callable[..., Node]]:
    return _operator(name), _method(name, "reflected")


def _numpy(name: str) -> Callable[..., Node]:
    """A method that has the options of NumPy's function."""
    return _method(name, module="numpy")


def _refusal(problem: str, advice: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise pitfalls.refused(TypeCheckError(f"{source.located(problem)}\n  {advice}"))

    return refuse


def _valueless(problem: str, advice: str) -> Callable[..., NoReturn]:
    """The advice is for when the user's line suggests nothing more exact."""

    def refuse(self: Any, *_: Any, **__: Any) -> NoReturn:
        error = _ops(_ADVICE).no_value(problem, advice)
        error._wanted = self  # From which `jit` tells whether a static argument would help.
        raise error

    return refuse


_NO_VALUE = "a node has no value while the graph is being built"


class Dispatching:
    """What makes NumPy's functions build nodes. Messages read `dispatched` from these frames."""

    __slots__ = ()

    # pandas then leaves `series + node` to the node.
    __pandas_priority__ = 10_000

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        dispatched = _ops(_NUMPY).for_ufunc(ufunc, method, operands, options)
        try:
            with transaction():
                return dispatched.function(dispatched.arguments)
        except GorgError as error:
            error.__traceback__ = None
            raise

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        dispatched = _ops(_NUMPY).for_function(function, args, keywords)
        try:
            with transaction():
                return dispatched.function(dispatched.arguments)
        except GorgError as error:
            error.__traceback__ = None
            raise


class Operators(Dispatching):
    __slots__ = ()

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        """The module `gorg`, for code that is written to the array API standard."""
        namespace: ModuleType = _ops(_NUMPY).namespace(api_version)
        return namespace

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
    sum, prod, mean = _numpy("sum"), _numpy("prod"), _numpy("mean")
    var, std, dot, trace = _numpy("var"), _numpy("std"), _numpy("dot"), _numpy("trace")
    cumsum, cumprod, argsort = _numpy("cumsum"), _numpy("cumprod"), _numpy("argsort")
    take, repeat, searchsorted = _numpy("take"), _numpy("repeat"), _numpy("searchsorted")
    swapaxes, diagonal, nonzero = _numpy("swapaxes"), _numpy("diagonal"), _numpy("nonzero")
    round, copy = _numpy("round"), _numpy("copy")
    conj = conjugate = _method("conj")
    real, imag = property(_method("real")), property(_method("imag"))
    ravel = flatten = _numpy("ravel")
    __divmod__ = _method("divmod", "operator", "numpy")
    __rdivmod__ = _method("divmod", "reflected", "numpy")
    max, min, any, all = _numpy("max"), _numpy("min"), _numpy("any"), _numpy("all")
    argmax, argmin = _numpy("argmax"), _numpy("argmin")

    __bool__ = _valueless(
        f"{_NO_VALUE}, so it cannot decide an `if`, `and` or `or`",
        "write gorg.where(condition, a, b), gorg.cond, gorg.while_loop, `&` or `|`",
    )
    __array__ = __float__ = __int__ = __index__ = _valueless(
        _NO_VALUE,
        "for its value use gorg.evaluate, gorg.debug_print or a variable's .value,"
        " and to put nodes together use np.stack or gorg.asarray",
    )
    __round__ = __trunc__ = item = tolist = __array__
    sort = _refusal("a node cannot be changed", "build a new one: x = np.sort(x)")
    fill = _refusal("a node cannot be changed", "build a new one: x = np.full_like(x, value)")
    __setitem__ = _refusal(
        "a node cannot be changed", "build a new one: x = x.at[index].set(values)"
    )

    def __format__(self, specification: str) -> str:
        return self.__array__() if specification else repr(self)

    def reshape(self, *shape: Any, **options: Any) -> Node:
        """See `gorg.reshape`."""
        node: Node = _ops("numpy").reshape(self, shape[0] if len(shape) == 1 else shape, **options)
        return node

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
    def device(self) -> None:
        """None, which `device=` arguments take: only compiling puts a graph on a device."""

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

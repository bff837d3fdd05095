"""NumPy's operators and everyday methods, for nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from gorg.errors import GorgError, TypeCheckError
from gorg.graph import hooks, places, scope
from gorg.graph.protocols import Dispatching, Outranking
from gorg.support import frames
from gorg.types.variables import transaction

if TYPE_CHECKING:
    from gorg.graph.node import Node


def _method(
    name: str, form: str = "method", module: object = hooks.ops, title: str = ""
) -> Callable[..., Node]:
    """A method that calls the function `name`, and that either succeeds or has no effect.

    For a user, its result is a view or a new array, as NumPy's is. For gorg it is only a value.
    An error leaves it without gorg's frames: a bare `raise` adds none to a cleared traceback.
    Messages find the user's operands by the names of these parameters.
    """
    title = title or name

    def apply(*args: Any, **keywords: Any) -> Any:
        with transaction():
            return getattr(module, name)(*args, **keywords)

    def method(self: Any, *args: Any, **keywords: Any) -> Any:
        try:
            older = next(places.serials)
            result = apply(self, *args, **keywords)
            if not frames.is_asked_from_outside() or "out" in keywords:
                return result
            function = getattr(np, name) if module is np else apply
            return hooks.views.returned(title, result, older, function, (self, *args), keywords)
        except GorgError as error:
            error.__traceback__ = None
            raise

    def operator(x1: Any, x2: Any) -> Any:
        if isinstance(x2, Outranking):
            return NotImplemented
        if hooks.labelled.is_unmarked(x2) and frames.is_asked_from_outside():
            return hooks.labelled.unhooked(name, x1, x2)
        try:
            return apply(x1, x2)
        except GorgError as error:
            error.__traceback__ = None
            raise

    def reflected(x2: Any, x1: Any) -> Any:
        if hooks.labelled.is_unmarked(x1) and frames.is_asked_from_outside():
            return hooks.labelled.unhooked(name, x1, x2)
        return operator(x1, x2)

    def in_place(x1: Any, x2: Any) -> Any:
        if scope.innermost().is_speculative:  # A hint is being tried.
            return operator(x1, x2)
        if not frames.is_asked_from_outside() or hooks.views.is_scalar(x1):
            return NotImplemented
        try:
            with transaction():
                result = operator(x1, x2._as_array() if isinstance(x2, Outranking) else x2)
                return result if result is NotImplemented else hooks.mutation.in_place(x1, result)
        except GorgError as error:
            error.__traceback__ = None
            raise

    def subscript(self: Any, key: Any) -> Any:
        try:
            if not frames.is_asked_from_outside():
                return apply(self, key)
            with transaction():
                return hooks.views.subscript(self, key)
        except GorgError as error:
            error.__traceback__ = None
            raise

    forms: list[Callable[..., Any]] = [method, operator, reflected, in_place, subscript]
    chosen = next(function for function in forms if function.__name__ == form)
    chosen.__code__ = chosen.__code__.replace(co_name=name)  # What an error calls the op.
    chosen.__name__ = title
    chosen.__doc__ = f"As NumPy's `{title}`."
    return chosen


def _operator(name: str) -> Callable[..., Node]:
    return _method(name, "operator")


def _all(name: str) -> tuple[Callable[..., Node], Callable[..., Node], Callable[..., Node]]:
    return _operator(name), _method(name, "reflected"), _method(name, "in_place")


def _numpy(name: str, title: str = "") -> Callable[..., Node]:
    """A method that has the options of NumPy's function."""
    return _method(name, module=np, title=title)


def _view(function: Callable[..., Any], *args: Any, **keywords: Any) -> Node:
    older = next(places.serials)
    result: Node = function(*args, **keywords)
    if frames.is_asked_from_outside(2):
        result = hooks.views.returned(function.__name__, result, older, function, args, keywords)
    return result


class Operators(Dispatching):
    __slots__ = ()

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        """The module `gorg`, for code that is written to the array API standard."""
        namespace: ModuleType = hooks.dispatch.namespace(api_version)
        return namespace

    __add__, __radd__, __iadd__ = _all("add")
    __sub__, __rsub__, __isub__ = _all("subtract")
    __mul__, __rmul__, __imul__ = _all("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _all("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _all("floor_divide")
    __mod__, __rmod__, __imod__ = _all("remainder")
    __pow__ = _method("pow", "operator", hooks.operators)
    __rpow__ = _method("pow", "reflected")
    __ipow__ = _method("pow", "in_place", hooks.operators)
    __matmul__, __rmatmul__, __imatmul__ = _all("matmul")
    __and__, __rand__, __iand__ = _all("bitwise_and")
    __or__, __ror__, __ior__ = _all("bitwise_or")
    __xor__, __rxor__, __ixor__ = _all("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _all("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _all("bitwise_right_shift")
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
    ravel = _numpy("ravel")
    flatten = _numpy("ravel", "flatten")
    __divmod__ = _method("divmod", "operator", np)
    __rdivmod__ = _method("divmod", "reflected", np)
    max = _numpy("max")
    min = _numpy("min")
    any = _numpy("any")
    all = _numpy("all")
    argmax = _numpy("argmax")
    argmin = _numpy("argmin")

    sort = _method("sort", module=hooks.mutation)
    partition = _method("partition", module=hooks.mutation)
    fill = _method("fill", module=hooks.mutation)
    put = _numpy("put")

    def __setitem__(self, key: Any, value: Any) -> None:
        try:
            with transaction():
                hooks.mutation.assign(self, key, value)
        except GorgError as error:
            error.__traceback__ = None
            raise

    def __bool__(self) -> NoReturn:
        raise hooks.advice.no_truth(self)

    def _no_value(self, *_: Any, **__: Any) -> NoReturn:
        raise hooks.advice.no_value(self)

    __array__ = __float__ = __int__ = __index__ = __round__ = __trunc__ = item = tolist = _no_value

    def __format__(self, specification: str) -> str:
        return self._no_value() if specification else repr(self)

    def reshape(self: Any, *shape: Any, **options: Any) -> Node:
        """See `gorg.reshape`."""
        return _view(np.reshape, self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Node:
        """See `gorg.permute_dims`. Without axes, their order is reversed."""
        order = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes or None
        return _view(np.transpose, self, order)

    @property
    def T(self) -> Node:
        """The axes in reverse order."""
        return _view(np.transpose, self)

    @property
    def mT(self) -> Node:
        """The last two axes swapped."""
        return _view(np.matrix_transpose, self)

    @property
    def at(self) -> Any:
        """`x.at[index].set(values)` and `.add(values)` give a changed copy."""
        return hooks.subscripts.At(self)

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
        if frames.is_asked_from_outside():
            return (hooks.views.subscript(self, position) for position in range(len(self)))
        return (self[position] for position in range(len(self)))

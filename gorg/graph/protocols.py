"""NumPy's dispatch protocols, by which its functions build nodes from nodes and sizes."""

from __future__ import annotations

from typing import Any

from gorg.errors import GorgError
from gorg.graph import hooks
from gorg.types.variables import transaction


class Outranking:
    """Marks a class to which a node leaves `node + instance` and the like."""

    __slots__ = ()


class Dispatching:
    """`gorg.support.frames` finds NumPy's call in these methods' local, `dispatched`."""

    __slots__ = ()

    # pandas then leaves `series + node` to the node.
    __pandas_priority__ = 10_000

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if isinstance(operands[-1], Outranking):
            return NotImplemented
        dispatched = hooks.dispatch.for_ufunc(ufunc, method, operands, options)
        try:
            with transaction():
                return dispatched.function(dispatched.arguments)
        except GorgError as error:
            error.__traceback__ = None
            raise

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if issubclass(types[-1], Outranking):
            return NotImplemented
        dispatched = hooks.dispatch.for_function(function, args, keywords)
        try:
            with transaction():
                return dispatched.function(dispatched.arguments)
        except GorgError as error:
            error.__traceback__ = None
            raise

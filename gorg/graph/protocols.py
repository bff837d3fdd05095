"""NumPy's dispatch protocols, by which its functions build nodes from nodes and sizes."""

from __future__ import annotations

from typing import Any, NoReturn

from gorg.errors import GorgError
from gorg.graph import hooks, places
from gorg.support import frames
from gorg.tree.containers import Opaque
from gorg.types.variables import transaction


class Outranking:
    """Marks a class to which a node leaves `node + instance` and the like."""

    __slots__ = ()

    @property
    def _kind(self) -> type:
        """The class of what it stands for."""
        return type(self)

    def _as_array(self) -> Any:
        """The node that has its elements."""
        raise NotImplementedError


class Marked(Outranking, Opaque):
    """A node with more to it, such as labels. As mere data, it is that node."""

    __slots__ = ()

    def _refuse_to_last(self) -> NoReturn:
        """It is stored or printed, which would take the library's own object."""
        raise NotImplementedError


class Dispatching:
    """`gorg.support.frames` finds NumPy's call in these methods' local, `dispatched`."""

    __slots__ = ()

    # pandas then leaves `series + node` to the node.
    __pandas_priority__ = 10_000

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if isinstance(operands[-1], Outranking):
            return NotImplemented
        if any(map(hooks.labelled.is_unmarked, operands)) and frames.is_asked_from_outside():
            return hooks.labelled.of_ufunc(None, ufunc, method, *operands, **options)
        dispatched = hooks.dispatch.for_ufunc(ufunc, method, operands, options)
        try:
            older = next(places.serials)
            with transaction():
                result = dispatched.function(dispatched.arguments)
            is_new = "out" not in options and frames.is_asked_from_outside()
            return hooks.views.own(result, older) if is_new else result
        except GorgError as error:
            error.__traceback__ = None
            raise

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if issubclass(types[-1], Outranking):
            return NotImplemented
        dispatched = hooks.dispatch.for_function(function, args, keywords)
        try:
            older = next(places.serials)
            with transaction():
                result = dispatched.function(dispatched.arguments)
            if not frames.is_asked_from_outside() or dispatched.arguments.get("out") is not None:
                return result
            return hooks.views.returned(function.__name__, result, older, function, args, keywords)
        except GorgError as error:
            error.__traceback__ = None
            raise

"""The graph: nodes, the applications that make them, and the kinds of leaf."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import attrs
import numpy as np

from gorg.backends import storage
from gorg.errors import GorgError, OpenRankError, TypeCheckError
from gorg.graph import guesses, hooks, places, scope, symbolic, values
from gorg.graph.operators import Operators
from gorg.graph.protocols import Marked
from gorg.support import frames
from gorg.support.origins import Origin
from gorg.types import dtypes, names, sizes
from gorg.types.constraints import Obligations
from gorg.types.dtypes import DType
from gorg.types.local_sizes import Local, locals_in
from gorg.types.mismatch import Mismatch
from gorg.types.promotion import Weak
from gorg.types.sizes import Poly, Size
from gorg.types.solver import solving
from gorg.types.terms import RESOLVE, Shape, TensorType
from gorg.types.variables import DTypeVar, Element, RowVar, SizeVar, members, resolve_dtype

if TYPE_CHECKING:
    from gorg.graph.op import Op


_NO_BINDERS: Mapping[Local, Node] = {}


@attrs.frozen(eq=False)
class Proposal:
    """New values of variables that were built together, by an optimiser or by `with_updates`."""

    values: dict[Variable, Node]
    origin: Origin
    counter: Variable | None = None
    """The step count, if they are an optimiser's."""


@attrs.define(eq=False, repr=False)
class Application:
    """An op applied to nodes. It has one output, or a tuple of them."""

    op: Op
    inputs: tuple[Node, ...]
    obligations: Obligations
    gives_tuple: bool = False
    outputs: tuple[Node, ...] = ()
    updates: Mapping[Variable, Node] | None = None
    step: Callable[[Mapping[Variable, Node]], Mapping[Variable, Node]] | None = None
    """Builds `updates` again from other present values, so that they can follow earlier ones."""
    proposal: Proposal | None = None
    """The step of an optimiser in which its result is the new value of a variable."""
    follows_rewrite: bool | None = None
    """Kept by `compensation.context`, so that no gradient walks what an earlier one has."""
    repeats: tuple[Node | None, ...] = ()
    """For each output, the earlier node that has the same value, if any: see `control/twins.py`."""

    def pack(self, parts: Any) -> Any:
        """One thing per output, in the form that the op's methods take."""
        return tuple(parts) if self.gives_tuple else parts[0]

    def unpack(self, result: Any, method: str) -> tuple[Any, ...]:
        if not self.gives_tuple:
            return (result,)
        if not isinstance(result, tuple | list) or len(result) != len(self.outputs):
            raise TypeCheckError(f"{self.op}.{method} must return a tuple of {len(self.outputs)}")
        return tuple(result)


class Node(Operators):
    """A value in a graph, which can be used and changed as an array. Use can refine its type.

    >>> x = gorg.input("x", "f32[batch, 784]")
    >>> (x.T @ x).type
    f32[784, 784]
    """

    __slots__ = (
        "__weakref__",
        "_application",
        "_as_size",
        "_is_deliberate",
        "_name",
        "_origin",
        "_place",
        "_serial",
        "_type",
    )

    def __init__(
        self,
        type: TensorType,
        origin: Origin,
        application: Application | None = None,
        name: str | None = None,
    ) -> None:
        self._type = type
        self._origin = origin
        self._application = application
        self._name = name
        self._serial = next(scope.serials)
        self._place: places.Place | places.Unheld | places.PerTrace | None = None
        self._as_size: Size | None = None  # See `measuring.size_of`.
        self._is_deliberate: bool | None = None  # See `stretching.is_deliberate`.

    @property
    def type(self) -> TensorType:
        """The type, as far as it is known."""
        return self._type.resolved()

    @property
    def dtype(self) -> Element:
        """A NumPy dtype once it is known. Until then, a stand-in that `dtype=` arguments take."""
        return resolve_dtype(self._type.dtype)

    @property
    def shape(self) -> Any:
        """A tuple of ints and symbolic sizes. While the rank is unknown, index it from the end."""
        shape = self.type.shape
        if shape.row is not None:
            return OpenShape(self)
        return symbolic.public_shape(tuple(symbolic.public(x, as_node) for x in shape.sizes))

    @property
    def ndim(self) -> int:
        return len(known_sizes(self))

    @property
    def size(self) -> Any:
        """The number of elements."""
        return symbolic.public(sizes.product(known_sizes(self)), as_node)

    @property
    def op(self) -> Op | None:
        """None for an input, a variable or a constant."""
        return self._application.op if self._application else None

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self._application.inputs if self._application else ()

    @property
    def name(self) -> str | None:
        return self._name

    # These three differ for what stands for a Python number: see `ops/numbers.py`.

    @property
    def _weak(self) -> Weak | None:
        return None

    def _as_array(self) -> Node:
        return self if self._place is None else self._place.read(self)

    def _adaptable(self) -> Node:
        return self._as_array()

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """What `isinstance` falls back on, so that a traced function takes it for NumPy's."""
        if places.current.get() is not None and frames.is_asked_by_user():
            return hooks.views.class_of(self)
        return type(self)

    def __repr__(self) -> str:
        kind = self._origin.title if self._application else type(self).__name__.lower()
        return f"<{kind}{'' if self.name is None else f' {self.name!r}'}: {self.type}>"

    def _repr_mimebundle_(self, **_: Any) -> Any:
        return hooks.drawing.mime_bundle(self)

    def __copy__(self) -> Node:
        if isinstance(self, Variable) or hooks.views.is_scalar(self):
            return self
        copy: Node = hooks.views.fresh(self)
        return copy

    def __deepcopy__(self, memo: object) -> Node:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        refuse(f"{self} is part of a graph, and cannot be pickled; pickle a compiled function")


class Input(Node):
    __slots__ = ()


class Parameter(Node):
    """What the function of a loop or a `vmap` is called with. It has no meaning outside that."""

    __slots__ = ()

    def escaped(self) -> NoReturn:
        refuse(
            f"a value from inside the {self._origin.name} at {self._origin} is used outside it;"
            " return it from the function, and use the result"
        )


class Constant(Node):
    """A literal, broadcast to the node's type, whatever dtype and shape that turns out to have.

    So this is also how ops are told sizes and dtypes: see `splat`.
    """

    __slots__ = ("_binders", "_literal")

    def __init__(self, type: TensorType, origin: Origin, literal: np.ndarray | Poly) -> None:
        super().__init__(type, origin)
        self._literal = literal
        shape = RESOLVE.shape(type.shape).sizes
        local = locals_in((*shape, literal) if isinstance(literal, Poly) else shape)
        self._binders: Mapping[Local, Node] = scope.binders_of(local) if local else _NO_BINDERS
        """The nodes that must come first, since they bind its sizes."""

    def __reduce__(self) -> tuple[Any, ...]:
        literal = None if isinstance(self, UniqueId) else self._literal
        is_array = isinstance(literal, np.ndarray) and literal.dtype in dtypes.NAMES
        if is_array and self.type == type_of(np.asarray(literal)):
            return _unpickled_constant, (literal,)
        return super().__reduce__()


class UniqueId(Constant):
    """An i64 that no other of the same `owner` has, among the nodes that are computed together.

    They are numbered in the order that they were made, but only when the graph is closed. So a
    function that is traced again gets the same numbers, and a random draw the same values.
    """

    __slots__ = ("_owner",)

    def __init__(self, owner: object) -> None:
        super().__init__(TensorType(dtypes.I64, Shape()), Origin.here(), np.array(0))
        self._owner = owner


class Variable(Node):
    __slots__ = ("_is_frozen", "_storage", "_trainable")

    def __init__(self, value: np.ndarray, name: str | None, trainable: bool) -> None:
        super().__init__(type_of(value), Origin.here(), name=name)
        self._storage = storage.Storage(value)
        self._trainable = trainable
        self._is_frozen = False

    __deepcopy__ = None  # type: ignore[assignment]  # Unlike other nodes, it is copied.

    def __reduce__(self) -> tuple[Any, ...]:
        state = None, {"_is_frozen": self._is_frozen}
        return _unpickled_variable, (self.value, self._name, self._trainable), state

    @property
    def trainable(self) -> bool:
        assumed = scope.innermost().frozen
        if self._trainable and assumed is not None:
            assumed.setdefault(self, self._is_frozen)
        return self._trainable and not self._is_frozen

    @property
    def value(self) -> np.ndarray:
        """A read-only copy of the current value. Assigning takes an array of the same type."""
        scope.check_read(self)
        (copy,) = storage.read([self._storage])
        copy.flags.writeable = False
        return copy.view(values.Snapshot)

    @value.setter
    def value(self, value: Any) -> None:
        scope.check_assignment(self)
        host = self._storage.host
        array = values.convert(value, host.dtype, f"the value of {self}")
        if array.shape != host.shape:
            refuse(f"{self} cannot take a value of type {type_of(array)}")
        storage.write({self._storage: array})


class OpenShape:
    """The shape of a node whose rank is unknown. Asking for `[-2]` says that there are two axes."""

    def __init__(self, node: Node) -> None:
        self._node = node

    def __getitem__(self, axis: Any) -> Any:
        if isinstance(axis, slice) and (axis.start or 0) < 0 and (axis.stop or -1) < 0:
            return tuple(self[position] for position in range(axis.start, 0))[axis]
        if not isinstance(axis, int | np.integer) or axis >= 0:
            return tuple(self)[axis]
        return symbolic.public(last_sizes(self._node, -int(axis))[0], as_node)

    def __iter__(self) -> Iterator[Any]:
        return (symbolic.public(size, as_node) for size in known_sizes(self._node))

    def __len__(self) -> int:
        return self._node.ndim

    def __eq__(self, other: object) -> bool:
        return tuple(self) == other

    def __repr__(self) -> str:
        shape = self._node.type.shape
        return shape.show(names.readable(shape.occurrences(), blanks=True))


def refuse(
    problem: str, error: type[GorgError] = TypeCheckError, *, given: object = None
) -> NoReturn:
    """Raise an error that names the function that the user called, its operands and the line.

    `given` is the value at fault, where a Python value was needed.
    """
    raise hooks.messages.with_operands(error(problem, given=given)) from None


def known_sizes(node: Node) -> tuple[Size, ...]:
    shape = node.type.shape
    if shape.row is not None:
        while node.op and node.op._wording.is_cast:
            node = node.inputs[0]
        refuse(
            f"the rank of {node} is not known yet; count axes from the end (-1 is the last),"
            " or annotate the input with a type such as 'f32[n, m]'",
            OpenRankError,
            given=node,
        )
    return shape.sizes


def last_sizes(node: Node, count: int) -> tuple[Size, ...]:
    """The last `count` sizes. If the rank is unknown, it becomes at least `count`."""
    if len(node.type.shape.sizes) < count:
        wanted = Shape(tuple(SizeVar().size for _ in range(count)), RowVar())
        try:
            with solving(Obligations(Origin.here())) as solver:
                solver.unify_shapes(node._type.shape, wanted)
        except Mismatch:
            refuse(f"{node} has no axis {-count}")
    found = node.type.shape.sizes
    return found[len(found) - count :]


def type_of(array: np.ndarray) -> TensorType:
    return TensorType(dtypes.as_dtype(array.dtype), Shape(array.shape))


def array_constant(array: np.ndarray) -> Constant:
    """A constant that shares the array's memory, for arrays that nothing will change."""
    return Constant(type_of(array), Origin.here(), array)


def _unpickled_constant(array: np.ndarray) -> Constant:
    """Dtypes are compared by identity, which pickling does not keep."""
    return array_constant(array.view(dtypes.as_dtype(array.dtype)))


def _unpickled_variable(array: np.ndarray, name: str | None, trainable: bool) -> Variable:
    return Variable(array.view(dtypes.as_dtype(array.dtype)), name, trainable)


def splat(shape: Shape | tuple[Size, ...], dtype: Element = dtypes.BOOL, fill: int = 0) -> Constant:
    """Zeros that take no memory, and stand for a type.

    An op that needs sizes, as `reshape` does, takes one as an operand. That keeps unification
    variables out of op parameters, the scheme the only shape rule, and `do` a function of arrays.
    """
    shape = shape if isinstance(shape, Shape) else Shape(shape)
    return Constant(TensorType(dtype, shape), Origin.here(), np.array(bool(fill)))


def rebound(node: Constant, binders: Mapping[Local, Node]) -> Constant:
    """The same constant, for a graph in which other nodes bind its sizes."""
    copy = Constant(node._type, node._origin, node._literal)
    copy._binders = binders
    return copy


def like(node: Node, fill: int = 0) -> Constant:
    return splat(node._type.shape, node._type.dtype, fill)


def holds_nodes(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(holds_nodes, value))
    return isinstance(value, Node | Marked | symbolic.SymbolicSize)


def as_node(value: Any, what: str = "an operand") -> Node:
    """As `np.asarray` would: a Python number becomes an array of 64 bits, which yields to none."""
    if isinstance(value, Node | Marked):
        return value._as_array()
    if isinstance(value, symbolic.SymbolicSize):
        return as_literal(value, dtypes.I64)
    journal = places.current.get()
    if journal and isinstance(value, np.ndarray):
        value = journal.resolved(value)
        if isinstance(value, Node):
            return value._as_array()
    if holds_nodes(value):
        stacked: Node = hooks.ops.stack(value)
        return stacked
    values.require_no_matrix(value, what)
    values.require_no_units(value, what)
    array = values.as_array(value, what)
    if array.dtype == object:  # It holds an int of over 64 bits, which is refused.
        array = values.fit_literal(array, dtypes.I64 if _is_whole(array) else dtypes.F64)
    return array_constant(array.astype(values.as_dtype(array.dtype)))


def _is_whole(literal: np.ndarray) -> bool:
    return dtypes.I64 in values.literal_class(literal)


def as_literal(value: Any, dtype: Element | None = None) -> Node:
    """A Python number, a list or a size, in `dtype`, or else in any that its use asks for."""
    literal: np.ndarray | Poly
    if isinstance(value, symbolic.SymbolicSize):
        size = symbolic.as_size(value)
        literal = np.array(size) if isinstance(size, int) else size
        allowed = dtypes.NUMBER
        if dtype is not None and members(dtype) <= dtypes.INTEGRAL - {dtypes.I64}:
            guesses.note_narrowed_size()
    else:
        literal = values.as_array(value, "an operand")
        allowed = values.literal_class(literal)
    shape = Shape(literal.shape if isinstance(literal, np.ndarray) else ())
    element = DTypeVar(allowed) if dtype is None else dtype
    return Constant(TensorType(element, shape), Origin.here(), literal)


def adaptable(value: Any) -> Node:
    """A node for a place that has a dtype of its own, to which Python's numbers and lists adapt."""
    if isinstance(value, Node):
        return value._adaptable()
    if isinstance(value, symbolic.SymbolicSize):
        return as_literal(value)
    if not values.is_literal(value) or holds_nodes(value):
        return as_node(value)
    literal = values.as_array(value, "an operand")
    return as_node(literal) if literal.dtype == bool else as_literal(value)


def concrete_dtype(node: Node) -> DType | None:
    dtype = node.dtype
    return None if isinstance(dtype, DTypeVar) else dtype

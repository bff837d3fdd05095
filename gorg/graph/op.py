"""The contract that every op keeps."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import attrs
import numpy as np

from gorg.errors import NoDerivativeError, TypeCheckError
from gorg.graph import hooks, symbolic, values
from gorg.graph.node import Application, Constant, Node, adaptable, concrete_dtype, like, refuse
from gorg.support import frames
from gorg.support.origins import Origin
from gorg.types import defaulting, sizes
from gorg.types.constraints import Comparison, Obligations
from gorg.types.local_sizes import Local
from gorg.types.mismatch import Mismatch
from gorg.types.schemes import Scheme
from gorg.types.sizes import Symbol
from gorg.types.solver import Solver, solving
from gorg.types.terms import NestType, Shape, TensorType
from gorg.types.variables import DTypeVar, SizeVar


class Dual:
    """A value, and the gradient that has reached it so far. `grad` starts as zeros of its own."""

    __slots__ = ("_grad", "value")

    def __init__(self, value: Any, grad: Any = None) -> None:
        self.value = value
        self._grad = grad

    @property
    def grad(self) -> Any:
        if self._grad is None:
            self._grad = np.zeros(np.shape(self.value), np.asarray(self.value).dtype)
        return self._grad

    @grad.setter
    def grad(self, grad: Any) -> None:
        self._grad = np.asarray(grad)


@attrs.frozen
class Wording:
    """What messages need to know of an op, beyond its scheme."""

    causes: Mapping[str, str] = attrs.Factory(dict)
    """Each kind of `Mismatch` in the op's own terms, with `{left}` and `{right}` for its sides."""
    compares_counts: bool = False
    """Whether sizes that differ are the numbers of elements in its two operands."""
    is_cast: bool = False
    """Whether functions insert it on their own, so that the user knows only its operand."""
    is_layer: bool = False
    """Whether a last axis of 1 in its result is no sign that the user wants a column."""


class Op:
    """An operation on arrays. Calling it on nodes infers the type of its result.

    >>> import attrs
    >>> @attrs.frozen
    ... class Cube(gorg.Op):
    ...     def type(self): return gorg.types.parse("forall a: Float. a[..s] -> a[..s]")
    ...     def do(self, x): return x**3
    ...     def sym_diff(self, inputs, output, grad): return [3 * inputs[0] ** 2 * grad]
    ...     def expand(self, x): return x * x * x
    >>> x = gorg.input("x", "f64[]")
    >>> gorg.compile([x], gorg.gradients(Cube()(x), x))(2.0)
    np.float64(12.0)
    """

    __slots__ = ()

    _wording: ClassVar[Wording] = Wording()

    def type(self) -> Scheme:
        """The op's scheme, which is its only shape rule."""
        raise NotImplementedError(f"{self} must define type()")

    def do(self, *inputs: Any) -> Any:
        """The result for these arrays. It must be pure, and must not write to them."""
        raise NotImplementedError(f"{self} must define do()")

    def sym_diff(self, inputs: Sequence[Node], output: Any, grad: Any) -> Sequence[Node | None]:
        """For each input, a node for `grad` pulled back to it, or None for zeros."""
        problem = (
            f"{self} has no derivative: define its sym_diff, or its diff_wrt to say it has none"
        )
        refuse(problem, NoDerivativeError)

    def do_diff(self, inputs: Sequence[Dual], output: Any) -> None:
        """Add the output's gradient, pulled back, to each input's. Derived from `sym_diff`."""
        hooks.tape.derived_do_diff(self, inputs, output)

    def expand(self, *inputs: Any) -> Any:
        """The result in terms of other ops, which lets it fuse. Without it, `do` is called."""
        return NotImplemented

    def diff_wrt(self) -> Sequence[bool]:
        """For each input, whether a gradient flows to it."""
        return [True] * self.arity

    @property
    def arity(self) -> int:
        return len(self._scheme().parameters)

    def infer_shape(self, *shapes: Any) -> Any:
        """The shape of the result, or a tuple of them, for operands of these shapes."""
        types = [TensorType(DTypeVar(), Shape(symbolic.as_sizes(shape))) for shape in shapes]
        result = self(*(Node(operand, Origin.here()) for operand in types))
        return tuple(node.shape for node in result) if isinstance(result, tuple) else result.shape

    def __call__(self, *operands: Any) -> Any:
        inputs = tuple(map(adaptable, operands))
        scheme = self._scheme()
        origin = Origin.here()
        if origin.entry == "__call__" and frames.Entry().code is Op.__call__.__code__:
            origin = attrs.evolve(origin, entry=str(self))
        elif not origin.op and not type(self).__module__.startswith("gorg."):
            origin = attrs.evolve(origin, op=str(self))  # As in `jit(Cube())`.
        if len(inputs) != len(scheme.parameters):
            refuse(f"{self} takes {len(scheme.parameters)} operands, not {len(inputs)}")
        obligations = Obligations(origin)
        try:
            with solving(obligations) as solver:
                result = solver.apply(scheme, [node._type for node in inputs])
                if any(map(operator.is_not, inputs, operands)):
                    _settle_literals(inputs, operands, solver)
                for node in inputs:
                    if isinstance(node, Constant):
                        _check_constant(node, solver)
                solver.settle()
                result = result.resolved()
                if len(inputs) > 1 and isinstance(result, TensorType):
                    hooks.stretching.check(scheme, inputs, result)
        except Mismatch as mismatch:
            raise hooks.messages.ill_typed(mismatch, self, inputs, origin, scheme) from None
        application = Application(self, inputs, obligations, isinstance(result, NestType))
        application.outputs = tuple([Node(x, origin, application) for x in result.tensors()])
        for size in self._binds:
            size.binder = size.binder if size.binder is not None else showing(application, size)
        return application.pack(application.outputs)

    @property
    def _binds(self) -> Sequence[Local]:
        """The sizes of its results that only running it tells. Each stands alone on some axis."""
        return ()

    @property
    def _overwrites(self) -> Mapping[int, int]:
        """For each result that is an operand with some elements changed, or none, that operand."""
        return {0: 0} if self._is_alias else {}

    @property
    def _is_effect(self) -> bool:
        """Whether it runs even if its result is not needed."""
        return False

    @property
    def _is_alias(self) -> bool:
        """Whether it only gives its operand a node of its own."""
        return False

    @property
    def _runs_once(self) -> bool:
        """Whether it is left out where a derivative computes a body again."""
        return False

    @property
    def _is_foreign(self) -> bool:
        """Whether it is an effect that calls the user's code, whose exceptions are left as they
        are. Its results after the first may differ at each run, so no derivative runs it again."""
        return False

    def _varying(self, inputs: Sequence[bool]) -> Iterable[bool]:
        """For each result, whether it may have a derivative by the inputs that are marked."""
        return itertools.repeat(True)

    def _pull_back(
        self, application: Application, grads: Sequence[Node | None], wanted: Sequence[bool]
    ) -> Sequence[Node | None]:
        """`sym_diff`, where None stands for zeros, and only the `wanted` results are looked at."""
        outputs = application.outputs
        given = [like(x) if grad is None else grad for x, grad in zip(outputs, grads, strict=True)]
        return self.sym_diff(application.inputs, application.pack(outputs), application.pack(given))

    def _push_forward(
        self, application: Application, tangents: Sequence[Node | None]
    ) -> Sequence[Node | None]:
        """The tangent of each result, from those of the inputs. None stands for zeros.

        Without it, forward mode transposes `sym_diff`.
        """
        return NotImplemented  # type: ignore[no-any-return]

    def _scheme(self) -> Scheme:
        scheme = self.type()
        if not isinstance(scheme, Scheme):
            raise TypeCheckError(
                f"{self}.type() must return a parsed function type, not {scheme!r}"
            )
        return scheme

    def __str__(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return f"<op {type(self).__name__}>"


class Effect(Op):
    """An op whose `do` is called for what it does. Its result is a bool that means nothing."""

    __slots__ = ()

    @property
    def _is_effect(self) -> bool:
        return True

    @property
    def _runs_once(self) -> bool:
        return True


def showing(application: Application, size: Local) -> Node:
    """An output that has a size which the op binds."""
    pairs = itertools.zip_longest(application.outputs, application.repeats)
    outputs = (own if earlier is None else earlier for own, earlier in pairs)
    return next(node for node in outputs if size.size in node.type.shape.sizes)


def _settle_literals(inputs: Sequence[Node], operands: Sequence[Any], solver: Solver) -> None:
    """A literal that the scheme ties to no other operand has NumPy's dtype for it."""
    pairs = zip(inputs, operands, strict=True)
    tied = {node.dtype for node, x in pairs if node is x or (type(x) in (list, tuple) and node.op)}
    for node in inputs:
        dtype = node.dtype
        if isinstance(dtype, DTypeVar) and dtype not in tied and not dtype.rigid:
            first = next(x for x in defaulting.FOR_LITERALS if x in dtype.allowed)
            solver.unify_dtypes(dtype, first)


def _check_constant(node: Constant, solver: Solver) -> None:
    """No application made a constant, so those that use it answer for its sizes and its value."""
    for size in node._type.shape.sizes:
        if not isinstance(size, int) and not isinstance(sizes.as_atom(size), SizeVar | Symbol):
            solver.require(Comparison(size, ">=", 0))
    literal = node._literal
    dtype = concrete_dtype(node)
    if isinstance(literal, np.ndarray) and dtype is not None:
        values.check_literal(literal, dtype)


def identity_of(value: Any) -> Hashable:
    """What makes two ops the same: parameters equal in type and in bits, so 0.0 is not -0.0."""
    kind: Any = type(value)
    if isinstance(value, str | int | bytes | np.dtype | None):
        return kind, value
    if (
        isinstance(value, float | complex | np.generic | np.ndarray)
        and np.asarray(value).dtype != object
    ):
        array = np.asarray(value)
        return kind, array.dtype.str, array.shape, array.tobytes()
    if isinstance(value, tuple | list):
        return kind, *map(identity_of, value)
    if "__attrs_attrs__" in vars(kind):
        return kind, *(identity_of(getattr(value, field.name)) for field in attrs.fields(kind))
    return kind, _Itself(value)


class _Itself:
    """Compares by identity, and keeps the object alive so that its id is not used again."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Itself) and other.value is self.value

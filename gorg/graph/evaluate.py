"""Computing values through each op's `do`, with nothing compiled."""

from __future__ import annotations

import functools
from collections import ChainMap, Counter
from collections.abc import Callable, Container, Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.backends import storage
from gorg.errors import BoundsError, GorgError, NoDerivativeError, NumericsError, TypeCheckError
from gorg.graph import hooks, scope, values
from gorg.graph.bodies import Body, Nested, bodies_of
from gorg.graph.node import (
    Application,
    Constant,
    Input,
    Node,
    Parameter,
    Variable,
    concrete_dtype,
    refuse,
    type_of,
)
from gorg.graph.op import Op
from gorg.graph.signature import Condition, Signature
from gorg.graph.specialize import Typing, ground_dtype, specialize, symbols_of
from gorg.graph.walk import ancestors, applications, applications_of, flatten_nodes
from gorg.graph.watching import Watch
from gorg.ir import checks, halves
from gorg.support.origins import Origin
from gorg.types import dtypes, sizes
from gorg.types.constraints import Comparison
from gorg.types.local_sizes import Local
from gorg.types.sizes import Atom, Poly
from gorg.types.terms import RESOLVE, Shape, TensorType, is_flexible
from gorg.types.variables import DTypeVar, members


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def concrete_shape(tensor: TensorType, known: Mapping[Atom, int]) -> tuple[int, ...]:
    return tuple(sizes.evaluate(size, known) for size in tensor.shape.sizes)


def constant_value(
    literal: np.ndarray | Poly, tensor: TensorType, known: Mapping[Atom, int]
) -> np.ndarray:
    if isinstance(literal, Poly):
        literal = np.array(sizes.evaluate(literal, known), ground_dtype(tensor))
    return np.broadcast_to(literal, concrete_shape(tensor, known))


def run(
    application: Application,
    inputs: Sequence[np.ndarray],
    expected: Sequence[TensorType],
    do: Callable[..., Any] | None = None,
) -> list[np.ndarray]:
    """Call `do`, and hold its results to the types that the scheme promised.

    A size that is not a number is one that the op binds, and may be any.
    """
    op = application.op
    origin = application.outputs[0]._origin
    is_widened = do is None and _needs_widening(op, inputs)
    operands = [_widened(x) for x in inputs] if is_widened else inputs
    try:
        with np.errstate(all="ignore"):
            result = (do or op.do)(*map(read_only, operands))
    except BoundsError as error:
        if op._is_foreign or (bodies_of(op) and error.origin is None):
            raise
        if error.origin is None:  # One from inside a body already says where it is from.
            error.args = (f"{origin.name} at {origin}: {error}",)
            error.origin = origin
        raise error.with_traceback(None) from None
    except Exception as error:
        if not isinstance(error, GorgError) and not bodies_of(op) and not op._is_foreign:
            error.add_note(f"raised by {op}.do, which was applied at {origin}")
        raise
    arrays = [_returned(part, application) for part in application.unpack(result, "do")]
    if is_widened:
        pairs = zip(arrays, expected, strict=True)
        arrays = [_rounded(array, ground_dtype(tensor), op, inputs) for array, tensor in pairs]
    for array, tensor in zip(arrays, expected, strict=True):
        shape = tensor.shape.sizes
        if op._binds:
            axes = zip(shape, array.shape, strict=True)
            shape = tuple(size if isinstance(size, int) else actual for size, actual in axes)
        if array.dtype != tensor.dtype or array.shape != shape:
            found = f"{dtypes.NAMES.get(array.dtype, array.dtype)}{list(array.shape)}"
            raise TypeCheckError(
                f"{op}.do returned {found}, but its type says {tensor}    {origin}"
            )
    return arrays


def require_repeatable(effect: Application) -> None:
    """For one that a derivative has come to again, and that it is to leave out."""
    if len(effect.outputs) > 1:
        raise NoDerivativeError(
            f"this derivative would have to repeat {effect.op}, at {effect.outputs[0]._origin},"
            " which could give another result\n"
            "  make that call before the loop or the branch, and pass its result in; or use grad,"
            " or call what vjp gives just once, inside jit"
        )


def _needs_widening(op: Op, inputs: Sequence[np.ndarray]) -> bool:
    """Whether it is a built-in op that computes with 16-bit floats: see `ir/halves.py`.

    An operand that could as well be a bool is only moved, compared, or given to one ufunc.
    """
    narrow = [k for k, array in enumerate(inputs) if array.dtype in halves.HALF]
    if not narrow or not type(op).__module__.startswith("gorg."):
        return False
    operands = [x for parameter in op.type().parameters for x in parameter.tensors()]
    return any(dtypes.BOOL not in members(operands[k].dtype) for k in narrow)


def _widened(array: np.ndarray) -> np.ndarray:
    """A splat still takes no memory."""
    if array.dtype not in halves.HALF:
        return array
    distinct = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    return np.broadcast_to(distinct.astype(dtypes.F32), array.shape)


def _rounded(
    array: np.ndarray, dtype: dtypes.DType, op: Op, inputs: Sequence[np.ndarray]
) -> np.ndarray:
    if dtype not in halves.HALF or array.dtype != dtypes.F32:
        return array
    with np.errstate(all="ignore"):
        if str(op) in halves.ADJUSTMENTS:
            array = halves.ADJUSTMENTS[str(op)].do(dtype, array, *inputs)
        return np.asarray(array).astype(dtype)


def _returned(part: Any, application: Application) -> np.ndarray:
    if type(part) is np.ndarray or isinstance(part, np.generic):
        return np.asarray(part)
    origin = application.outputs[0]._origin
    return values.as_array(part, f"the result of {application.op}.do, at {origin},")


@attrs.frozen
class Interpretation:
    """Runs graphs whose nodes have these types, and whose sizes have the `known` values."""

    typing: Typing
    known: dict[Atom, int]
    """It gains the sizes that ops bind."""
    watch: Watch | None = None
    is_repeat: bool = False
    """Whether a derivative is computing a body again, so that effects are left out."""

    def compute(
        self,
        nodes: Sequence[Node],
        computed: MutableMapping[Node, np.ndarray],
        kept: Iterable[Node] | None = None,
    ) -> None:
        """Add each of `nodes`, which are in order, to `computed`.

        If the caller will read only those that are `kept`, a loop stacks nothing that goes unread.
        """
        read = None
        for node in self.watch.nodes if self.watch else nodes:
            made = node._application
            for condition in () if node in computed else self.typing.checks.get(node, ()):
                condition.require(self.known)
            if node in computed:
                pass
            elif isinstance(node, Constant):
                literal = self.typing.constant(node)
                computed[node] = constant_value(literal, self.typing.types[node], self.known)
            elif isinstance(node, Variable):
                computed[node] = node.value
            elif made is not None:
                if read is None and kept is not None and bodies_of(made.op):
                    read = set(kept).union(*(x.inputs for x in applications(nodes)))
                results = self._apply(made, [computed[x] for x in made.inputs], read)
                computed.update(zip(made.outputs, results, strict=True))
                if made.op._binds:
                    self._bind(made.outputs, results)
            if self.watch:
                for test in self.watch.tests.get(node, ()):
                    test.apply(computed[node], computed)

    def _bind(self, outputs: Sequence[Node], arrays: Sequence[np.ndarray]) -> None:
        for node, array in zip(outputs, arrays, strict=True):
            for size, actual in zip(self.typing.types[node].shape.sizes, array.shape, strict=True):
                atom = sizes.as_atom(size)
                if isinstance(atom, Local):
                    self.known.setdefault(atom, actual)

    def _expected(self, node: Node) -> TensorType:
        tensor = self.typing.types[node]
        shape = (sizes.substitute(size, self.known.get) for size in tensor.shape.sizes)
        return TensorType(tensor.dtype, Shape(tuple(shape)))

    def _apply(
        self, application: Application, inputs: Sequence[np.ndarray], read: Container[Node] | None
    ) -> list[np.ndarray]:
        op = application.op
        expected = [*map(self._expected, application.outputs)]
        if self.is_repeat and op._runs_once:
            require_repeatable(application)
            return [np.array(False)]
        if not isinstance(op, Nested):
            return run(application, inputs, expected)
        if read is not None:
            expected = op.trimmed(expected, [x in read for x in application.outputs])
        call = functools.partial(self._body, application.outputs[0]._origin)
        return run(application, inputs, expected, functools.partial(op.run, call, expected))

    def _body(
        self, origin: Origin, body: Body, arrays: Sequence[np.ndarray], position: int | None
    ) -> list[np.ndarray]:
        watch = self.watch and self.watch.inside(body)
        inner = Interpretation(self.typing, {**self.known}, watch, self.is_repeat or body.is_repeat)
        if body.index is not None and position is not None:
            inner.known[body.index] = position
        computed = dict(zip(body.parameters, arrays, strict=True))
        try:
            inner.compute(body.nodes, computed, body.results)
        except NumericsError as error:
            if position is not None:
                checks.add_iteration(error, position, origin.root)
            raise
        return [computed[node] for node in body.results]


class Evaluator:
    """Computes nodes from a feed, each once. The graph may grow between requests."""

    def __init__(self, feed: Mapping[Node, Any] | None, *, watch: bool = False) -> None:
        self.is_watched = watch
        self.computed: dict[Node, np.ndarray] = {}
        self.simplifier = hooks.rewrites.Simplifier()
        self._issued: Counter[object] = Counter()
        self._sizes: dict[Atom, int] = {}
        """Those from data, so far."""
        self._fed: dict[Node, tuple[np.ndarray, bool]] = {}
        if not isinstance(feed, Mapping | None):
            refuse(f"a feed is a dict from inputs to arrays, not a {type(feed).__name__}")
        for node, value in (feed or {}).items():
            if not isinstance(node, Input):
                refuse(f"the keys of a feed are the nodes that gorg.input gave, not {node!r}")
            array = values.as_array(value, _name(node))
            self._fed[node] = np.array(array), values.is_literal(value)

    def compute(self, roots: Sequence[Node], *, is_last: bool = False) -> list[np.ndarray]:
        """After the request that `is_last`, no other value is read."""
        if not all(root in self.computed for root in roots):
            self.simplifier.add(applications_of(roots, stop=self.simplifier.makers))
            copies = self.simplifier.copies(roots, self.computed)
            try:
                self._compute([copies.get(x, x) for x in roots], is_last)
            finally:
                # Later requests have the written nodes, and must not repeat an effect.
                for node, copy in copies.items():
                    if copy in self.computed:
                        self.computed[node] = self.computed.pop(copy)
        return [self.computed[root] for root in roots]

    def _compute(self, roots: Sequence[Node], is_last: bool) -> None:
        nodes = list(dict.fromkeys([*self._fed, *ancestors(roots, stop=self.computed)]))
        typing = self._specialize(nodes)
        for node, (array, is_literal) in self._fed.items():
            if node not in self.computed:
                dtype = ground_dtype(typing.types[node])
                value = array.tolist() if is_literal else array
                self.computed[node] = values.convert(value, dtype, _name(node))
        self._read([x for x in nodes if isinstance(x, Variable) and x not in self.computed])
        if self.is_watched:
            self._watch(nodes, roots, typing)
        else:
            kept = roots if is_last else None
            Interpretation(typing, self._sizes).compute(nodes, self.computed, kept)

    def _read(self, variables: Sequence[Variable]) -> None:
        """At one moment, though another thread may be updating them."""
        for variable in variables:
            scope.check_read(variable)
        found = storage.read([variable._storage for variable in variables])
        self.computed.update(zip(variables, found, strict=True))

    def _watch(self, nodes: Sequence[Node], roots: Sequence[Node], typing: Typing) -> None:
        # An input with no name is not the user's: it stands for a value that has been tested.
        given = {x for x in nodes if x in self.computed and x.op is not None}
        given.update(node for node in self._fed if node.name is None)
        # Nothing of a request that fails is kept, so that it fails again.
        found = ChainMap({}, self.computed)
        watch = Watch(nodes, roots, typing, given)
        Interpretation(typing, self._sizes, watch).compute(nodes, found)
        self.computed.update(found.maps[0])

    def _specialize(self, nodes: Sequence[Node]) -> Typing:
        given = {}
        for node in nodes:
            if node in self.computed:
                given[node] = type_of(self.computed[node])
            elif node in self._fed:
                given[node] = self._type_of_fed(node)
            elif isinstance(node, Input):
                refuse(f"{node} has no value: add it to the feed")
            elif isinstance(node, Parameter):
                node.escaped()
        known = self._sizes_in_feed(nodes) | self._sizes
        typing = specialize(nodes, given, known, self._issued)
        for node in typing.types:
            for symbol in symbols_of(typing, node):
                refuse(f"the feed does not determine the size {symbol}, which {node} has")
        Signature((), (), typing.conditions).bind(())  # With no size left, each is true or false.
        return typing

    def _sizes_in_feed(self, nodes: Sequence[Node]) -> dict[Atom, int]:
        """The value of each named size. Shapes are checked as the arguments of a call are."""
        declared = [n for n in self._fed if not any(map(is_flexible, n.type.shape.occurrences()))]
        conditions = [
            Condition(pending.constraint.apply(RESOLVE), pending.owner.origin)
            for application in applications(node for node in nodes if node not in self.computed)
            for pending in application.obligations.unsolved()
            if isinstance(pending.constraint, Comparison)
        ]
        types = [n.type for n in declared]
        origins = [n._origin for n in declared]
        signature = Signature([_name(n) for n in declared], types, conditions, origins)
        known = signature.bind([self._fed[node][0].shape for node in declared])
        for node, (array, _) in self._fed.items():
            for size, actual in zip(node.type.shape.sizes[::-1], array.shape[::-1], strict=False):
                atom = sizes.as_atom(size)
                if isinstance(atom, sizes.Symbol):
                    known.setdefault(atom, actual)
        return known

    def _type_of_fed(self, node: Node) -> TensorType:
        array, is_literal = self._fed[node]
        dtype = concrete_dtype(node)
        if dtype is not None:
            return TensorType(dtype, Shape(array.shape))
        if is_literal and array.dtype != bool:
            return TensorType(DTypeVar(values.literal_class(array)), Shape(array.shape))
        return TensorType(values.as_dtype(array.dtype), Shape(array.shape))


def _name(node: Node) -> str:
    return node.name or "an input"


def owned(array: np.ndarray) -> Any:
    """A result for the caller to keep: a copy, or a NumPy scalar for rank 0."""
    return np.array(array, order="C") if array.ndim else array[()]


def evaluate(outputs: Any, feed: Mapping[Node, Any] | None = None) -> Any:
    """The values of a nest of nodes, computed by NumPy. Updates are not applied.

    >>> x = gorg.input("x", "f32[n]")
    >>> gorg.evaluate({"total": x.sum()}, {x: [1, 2, 3]})
    {'total': np.float32(6.0)}
    """
    nodes, structure = flatten_nodes(outputs)
    return structure.fill(map(owned, Evaluator(feed).compute(nodes, is_last=True)))

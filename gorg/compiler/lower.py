"""From a frozen graph to stages, sharing what is computed twice and folding constants.

    before                        after
    y = exp(x) * (2 + 1)          a[i] = exp(x[i])
    z = y + exp(x)                c[]  = 3
                                  y[i] = a[i] * c[]
                                  z[i] = y[i] + a[i]

An op becomes the first that it has of a `routine`, an `expand`, a `lower` and a call of its `do`.
A built-in op gets 16-bit floats as f32, and its result is rounded: see `ir/halves.py`.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections import ChainMap
from collections.abc import Hashable, Sequence
from types import MappingProxyType

import attrs
import numpy as np

from gorg.compiler.freeze import Frozen
from gorg.compiler.simplify import simplify
from gorg.compiler.strides import Strides, symbols_in
from gorg.errors import DATA_ERRORS, NumericsError
from gorg.graph import evaluate, places
from gorg.graph.bodies import Body, Nested
from gorg.graph.node import Application, Constant, Input, Node, Variable, as_node, refuse, type_of
from gorg.graph.op import Op, identity_of
from gorg.graph.reverse import require_type
from gorg.graph.signature import Condition
from gorg.graph.specialize import Typing, ground_dtype, specialize
from gorg.graph.walk import ancestors, applications_of
from gorg.graph.watching import Test, Watch
from gorg.ir import checks, expr, halves, labels
from gorg.ir.builder import Builder, escaped
from gorg.ir.checks import Grade
from gorg.ir.expr import Buffer, Expr, Load, Turn
from gorg.ir.kernels import Interface
from gorg.ir.sizing import Measured, Require, countable
from gorg.ir.stages import HostCall, Index, Scatter, Stage, Tensor
from gorg.ops.base import Algorithm, BuiltIn, Primitive
from gorg.ops.control.ordering import readers_first
from gorg.ops.creation.arrays import Iota
from gorg.ops.effects.hosting import OnHost
from gorg.ops.elementwise.casting import Cast
from gorg.ops.shapes.broadcasting import SumTo
from gorg.ops.shapes.measuring import AsSize
from gorg.support.origins import Origin
from gorg.types import sizes
from gorg.types.constraints import Comparison
from gorg.types.dtypes import F32, I64, INFO, DType
from gorg.types.local_sizes import is_local, locals_in
from gorg.types.sizes import Atom, Poly, Size
from gorg.types.terms import Shape, TensorType

# Folding is for the arithmetic around literals. Anything larger is left to generated code.
_MAX_FOLDED = 256
_MAX_RANGE_STEP = 2**16


class Lowering:
    def __init__(
        self,
        frozen: Frozen,
        symbols: Sequence[Atom],
        watch: Watch | None = None,
        *,
        in_place: bool = False,
        strides: Strides = MappingProxyType({}),
        has_routines: bool = False,
        has_host: bool = True,
    ) -> None:
        """Unless `in_place`, the final values of overwritten inputs are further outputs."""
        self.builder = Builder(has_routines=has_routines)
        self._has_host = has_host
        self.conditions: list[Condition] = []
        """What the expansions of ops need, beyond what their schemes say."""
        self.variables: dict[Variable, Tensor] = {}
        self._constants: dict[Buffer, np.ndarray] = {}
        self._values: dict[Tensor, np.ndarray] = {}
        """Of the tensors that are small and known, for folding."""
        self._shared: ChainMap[Hashable, list[Tensor]] = ChainMap()
        """The results of each op on each list of operands, with a scope for each body."""
        self._narrow: dict[Tensor, Tensor] = {}
        """For an f32 tensor that is a cast of 16-bit floats, those. Ops read them in its place."""
        self._sizes: ChainMap[Atom, Size] = ChainMap()
        """What each local size of the graph is in the program, with a scope for each body."""
        self._expanding: Origin | None = None
        """That of the outermost op whose expansion is being lowered."""

        tensors = {node: _new(frozen.typing.types[node]) for node in frozen.inputs}
        for position, steps in strides.items():
            tensors[frozen.inputs[position]] = tensors[frozen.inputs[position]].with_strides(steps)
        self._graph(frozen.nodes, frozen.typing, tensors, watch)
        # These are claimed first, so that it is an output which is the copy.
        updates = {
            tensors[node].buffer: self.builder.claim(tensors[value]).buffer
            for node, value in frozen.overwrites.items()
            if in_place
        }
        given = [*frozen.outputs, *(() if in_place else frozen.overwrites.values())]
        outputs = tuple(self.builder.claim(tensors[node]) for node in given)
        updates |= {
            tensors[variable].buffer: self.builder.claim(tensors[value]).buffer
            for variable, value in frozen.updates.items()
        }
        self.interface = Interface(
            (*symbols, *symbols_in(strides)),
            tuple(tensors[node] for node in frozen.inputs),
            outputs,
            tuple(tensor.buffer for tensor in self.variables.values()),
            self._constants,
            updates,
        )

    def _graph(
        self,
        nodes: Sequence[Node],
        typing: Typing,
        tensors: dict[Node, Tensor],
        watch: Watch | None = None,
    ) -> None:
        is_reached = True
        for node in watch.nodes if watch else nodes:
            if node not in tensors:
                for condition in typing.checks.get(node, ()):
                    is_reached = is_reached and self._require(condition)
            if node in tensors:
                pass
            elif isinstance(node, Variable):
                tensors[node] = self.variables.setdefault(node, _new(node.type))
            elif not is_reached:
                tensors[node] = self._unreached(typing.types[node])
            elif isinstance(node, Constant):
                literal = typing.constant(node)
                if isinstance(literal, Poly):
                    size = self._size(literal)
                    self._require_countable([size])
                    dtype = ground_dtype(typing.types[node])
                    literal = size if isinstance(size, Poly) else np.array(size).astype(dtype)
                tensor = self._ground(typing.types[node])
                self._require_countable(tensor.shape.sizes)
                tensors[node] = self._constant(literal, tensor)
            elif node._application is not None:
                application = node._application
                inputs = [tensors[operand] for operand in application.inputs]
                types = [self._ground(typing.types[output]) for output in application.outputs]
                key = (identity_of(application.op), *inputs, *map(_key, types))
                if key not in self._shared:
                    for tensor in types if not application.op._binds else ():
                        self._require_countable(tensor.shape.sizes)
                    self._shared[key] = self._apply(application, inputs, types, typing, watch)
                found = self._bound(application, self._shared[key], types)
                tensors.update(zip(application.outputs, found, strict=True))
            else:
                refuse(f"an op's expand may use only its operands, and not {node}")
            if watch and is_reached:
                for test in watch.tests.get(node, ()):
                    self._test(test, node, tensors)

    def _size(self, size: Size) -> Size:
        """With what each local size of the graph stands for here."""
        return sizes.substitute(size, self._sizes.get) if self._sizes else size

    def _ground(self, tensor: TensorType) -> TensorType:
        if not is_local(*tensor.shape.sizes):
            return tensor
        return TensorType(tensor.dtype, Shape(tuple(map(self._size, tensor.shape.sizes))))

    def _require(self, condition: Condition) -> bool:
        """Check it here. False if it is sure to fail, so that nothing after it need make sense."""
        comparison = condition.comparison
        margin = self._size(comparison.left - comparison.right)
        is_equation = comparison.operator == "="
        index, size = map(self._size, condition.sides)
        message = escaped(condition.needs) + condition.found
        self.builder.require(Require(margin, is_equation, message, index, size))
        return not (sizes.is_nonzero(margin) if is_equation else sizes.is_nonnegative(-margin - 1))

    def _require_countable(self, extents: Sequence[Size]) -> None:
        """An array that is never stored has no allocation to find that its sizes would wrap."""
        for condition in countable(extents):
            self.builder.require(condition)

    def _unreached(self, tensor: TensorType) -> Tensor:
        for size in locals_in(tensor.shape.sizes):
            if not isinstance(size, Turn | Measured):
                self._sizes.setdefault(size, 0)
        shape = [max(x, 0) if isinstance(x, int) else x for x in self._ground(tensor).shape.sizes]
        return self.builder.map(shape, lambda _: expr.const(0, ground_dtype(tensor)))

    def _bound(
        self, application: Application, results: list[Tensor], types: list[TensorType]
    ) -> list[Tensor]:
        """The results with the sizes of their types, of which the op may have bound some."""
        binds = application.op._binds
        fitted = []
        for result, tensor in zip(results, types, strict=True):
            if result.shape == tensor.shape.sizes or not (
                binds or is_local(*result.shape, *tensor.shape.sizes)
            ):
                fitted.append(result)
                continue
            for size, actual in zip(tensor.shape.sizes, result.shape, strict=True):
                atom = sizes.as_atom(size)
                if atom is not None and atom in binds:
                    self._sizes.setdefault(atom, actual)
            shape = self._ground(tensor).shape.sizes
            for size, actual in zip(shape, result.shape, strict=True):
                if size != actual and isinstance(application.op, Nested | AsSize):
                    equation = Comparison(size, "=", actual)
                    self._require(Condition(equation, application.outputs[0]._origin))
            fitted.append(result if result.shape == shape else self.builder.map(shape, result.at))
        return fitted

    def _test(self, test: Test, node: Node, tensors: dict[Node, Tensor]) -> None:
        """`Test.apply`, as steps."""
        self.builder.label = "watch"
        infinite = int(Grade.INFINITE)

        def grade(tested: Node) -> Expr:
            return checks.grade(self.builder, halves.widened(tensors[tested]))

        found = grade(node)
        fails = found > int(test.allowed)
        for excuse in test.excuses:
            fails &= (found > infinite) | grade(excuse).equals(0)
        if test.cause is not None:
            fails &= found.equals(grade(test.cause))
        checks.fail_if(self.builder, fails, found, test.message)

    def _constant(self, literal: np.ndarray | Poly, tensor: TensorType) -> Tensor:
        """Constants are the same if their dtype, shape and bytes are."""
        dtype = ground_dtype(tensor)
        if isinstance(literal, Poly):
            key: Hashable = (literal, _key(tensor))
            value = halves.cast(expr.index_value(literal), dtype)
        else:
            is_uniform = _is_uniform(literal)
            literal = np.array(literal.flat[0]) if is_uniform else np.ascontiguousarray(literal)
            key = (literal.tobytes(), _key(tensor))
            value = expr.const(literal if is_uniform else 0, dtype)
        if key not in self._shared:
            self.builder.label = "fill"
            if isinstance(literal, Poly) or literal.ndim == 0:
                result = self.builder.map(tensor.shape.sizes, lambda _: value)
            elif _is_range(literal):
                first, second = map(int, literal[:2])
                result = self.builder.map(
                    literal.shape, lambda i: expr.index_value(first + (second - first) * i[0])
                )
            else:
                result = _new(tensor)
                self._constants[result.buffer] = literal
            if isinstance(literal, np.ndarray) and _is_small(tensor):
                self._values[result] = evaluate.constant_value(literal, tensor, {})
            self._shared[key] = [result]
        return self._shared[key][0]

    def _body(
        self, typing: Typing, watch: Watch | None, body: Body, inputs: Sequence[Tensor]
    ) -> list[Tensor]:
        builder = self.builder
        was_repeat = builder.is_repeat
        builder.is_repeat = was_repeat or body.is_repeat
        self._shared = self._shared.new_child()
        self._sizes = self._sizes.new_child()
        if body.index is not None:
            self._sizes[body.index] = builder.loops[-1][1]
        tensors = dict(zip(body.parameters, inputs, strict=True))
        # The order matters where a size is bound, since no later step can go back past that.
        order = readers_first(body.applications)
        nodes = body.nodes
        if order != body.applications:
            roots = (made.outputs[0] for made in order)
            nodes = ancestors([*body.parameters, *roots, *body.results], body.parameter_set)
        self._graph(nodes, typing, tensors, watch and watch.inside(body))
        self._sizes = self._sizes.parents
        self._shared = self._shared.parents
        builder.is_repeat = was_repeat
        return [tensors[node] for node in body.results]

    def _apply(
        self,
        application: Application,
        inputs: list[Tensor],
        types: list[TensorType],
        typing: Typing,
        watch: Watch | None,
    ) -> list[Tensor]:
        op = application.op
        origin = self._expanding or application.outputs[0]._origin
        found = self._routine(op, origin, inputs, types) or self._expand(application, inputs, types)
        if found is not None:
            return found
        self.builder.label = labels.label(origin.title, str(origin.root))
        self.builder.place = origin
        if isinstance(op, Nested):
            return list(
                op.lower(self.builder, functools.partial(self._body, typing, watch), *inputs)
            )
        if isinstance(op, Algorithm):
            return op.lower(self.builder, *inputs)
        if op._runs_once and self.builder.is_repeat:
            evaluate.require_repeatable(application)
            return [self._constant(np.array(False), types[0])]
        if not isinstance(op, Primitive):
            return self._host_call(application, inputs, types)
        # A range is worth more as arithmetic on an index than as a table.
        is_known = all(tensor in self._values for tensor in inputs) and not isinstance(op, Iota)
        if is_known and _is_small(types[0]):
            # These are for a call to raise, and only if it gets here.
            with contextlib.suppress(NumericsError, *DATA_ERRORS.values()):
                (value,) = evaluate.run(application, [self._values[x] for x in inputs], types)
                return [self._constant(value, types[0])]
        # Gradients are what `SumTo` adds up, and that of a contraction is itself a contraction.
        self.builder.may_contract = isinstance(op, SumTo)
        return [self._primitive(op, types[0], inputs)]

    def _primitive(self, op: Primitive, wanted: TensorType, inputs: list[Tensor]) -> Tensor:
        builder = self.builder
        shape = wanted.shape.sizes
        dtype = ground_dtype(wanted)
        operands = [halves.widened(self._narrow.get(x, x)) for x in inputs]
        if isinstance(op, Cast) and dtype in halves.HALF:  # By way of f32, it would round twice.
            return self._cast(operands[0], dtype)
        if operands == inputs:
            return op.lower(builder, shape, *inputs)

        earlier = len(builder.steps)
        result = op.lower(builder, shape, *operands)
        last = next((x for x in builder.steps[earlier:] if result.buffer in x.writes), None)
        if dtype in halves.HALF and isinstance(last, Scatter) and not _accumulates(last):
            # Each place is rounded once as it is, and without casts it can be updated in place.
            return op.lower(builder, shape, *inputs)
        body = last.body if isinstance(last, Stage) and not last.reduction else None

        def element(index: Index) -> Expr:
            value = result.at(index) if body is None else body
            if dtype in halves.HALF and str(op) in halves.ADJUSTMENTS:
                adjust = halves.ADJUSTMENTS[str(op)].lower
                value = adjust(dtype, value, *(x.at(index) for x in operands))
            return halves.cast(value, dtype)

        if dtype in halves.HALF:
            return builder.map(shape, element)
        if isinstance(result, halves.Widened):  # The op gave its operand back.
            return inputs[operands.index(result)]
        view = None if body is None else halves.unwidened(body)
        if isinstance(view, Load) and view.dtype in halves.HALF:
            self._narrow[result] = builder.map(shape, lambda _: view)
        return result

    def _cast(self, tensor: Tensor, dtype: DType) -> Tensor:
        if tensor.dtype == dtype:
            return tensor
        result = self.builder.map(tensor.shape, lambda i: halves.cast(tensor.at(i), dtype))
        if tensor.dtype in halves.HALF and dtype == F32:
            self._narrow[result] = tensor
        return result

    def _routine(
        self, op: Op, origin: Origin, inputs: list[Tensor], types: list[TensorType]
    ) -> list[Tensor] | None:
        if not self.builder.has_routines or not isinstance(op, BuiltIn) or not op.has_routine:
            return None
        self.builder.label = labels.label(origin.title, str(origin.root))
        dtypes = [ground_dtype(tensor) for tensor in types]
        new = [Tensor.new(INFO[ground_dtype(x)].arithmetic, x.shape.sizes) for x in types]
        operands = (self._cast(x, INFO[x.dtype].arithmetic) for x in inputs)
        results = op.routine(self.builder, new, *operands)
        return results and [self._cast(*pair) for pair in zip(results, dtypes, strict=True)]

    def _expand(
        self, application: Application, inputs: list[Tensor], types: list[TensorType]
    ) -> list[Tensor] | None:
        op = application.op
        origin = application.outputs[0]._origin
        if type(op).expand is Op.expand:
            return None
        dtypes = [ground_dtype(tensor) for tensor in types]
        if isinstance(op, BuiltIn):
            if op.prefers_host and self._has_host:
                return None
            self.builder.label = labels.label(origin.title, str(origin.root))
            inputs = [self._cast(x, INFO[x.dtype].arithmetic) for x in inputs]
            types = [TensorType(INFO[ground_dtype(x)].arithmetic, x.shape) for x in types]
        operands = [Input(TensorType(x.dtype, Shape(x.shape)), origin) for x in inputs]
        with places.as_written():
            expansion = op.expand(*operands)
        if expansion is NotImplemented:
            return None
        if expansion is None:
            refuse(f"{op}.expand returned None; return a node, or NotImplemented to use its do")
        roots = [as_node(root) for root in application.unpack(expansion, "expand")]
        for root, tensor in zip(roots, types, strict=True):
            require_type(root, tensor, f"{op}.expand gave {{}}, but its type says {tensor}")
        if not isinstance(op, BuiltIn):  # Those are written in their stable forms.
            copies = simplify(roots, applications_of(roots))
            roots = [copies.get(root, root) for root in roots]
        nodes = ancestors(roots)
        typing = specialize(nodes)
        for condition in typing.conditions:
            is_in_body = len(self._sizes.maps) > 1
            (self._require if is_in_body else self.conditions.append)(
                attrs.evolve(condition, origin=origin)
            )
        tensors: dict[Node, Tensor] = dict(zip(operands, inputs, strict=True))
        outer = self._expanding
        self._expanding = outer or origin
        try:
            self._graph(nodes, typing, tensors)
        except RecursionError:
            if outer is not None:  # The stack is still too full to say so.
                raise
            refuse(
                f"{op}.expand, for the op at {origin}, never ends: it must not lead back to its"
                " own op; return NotImplemented to use its do"
            )
        self._expanding = outer
        return [self._cast(tensors[x], dtype) for x, dtype in zip(roots, dtypes, strict=True)]

    def _host_call(
        self, application: Application, inputs: list[Tensor], types: list[TensorType]
    ) -> list[Tensor]:
        def function(arguments: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> None:
            found = evaluate.run(application, arguments, [type_of(result) for result in results])
            for result, value in zip(results, found, strict=True):
                result[...] = value

        outputs = [_new(tensor) for tensor in types]
        op = application.op
        call, native = (op.fill, op.native) if isinstance(op, OnHost) else (function, None)
        label = self.builder.label
        self.builder.add_last(
            HostCall(call, tuple(inputs), tuple(outputs), op._is_effect, label, native)
        )
        return outputs


def _new(tensor: TensorType) -> Tensor:
    return Tensor.new(ground_dtype(tensor), tensor.shape.sizes)


def _accumulates(scatter: Scatter) -> bool:
    return bool(scatter.axes) and not scatter.overwrites and not scatter.is_unique


def _key(tensor: TensorType) -> Hashable:
    return tensor.dtype, tensor.shape.sizes


def _is_uniform(array: np.ndarray) -> bool:
    """Whether it is plain, without reading a large array, that all elements have the same bits."""
    if array.size == 0 or array.size > _MAX_FOLDED:
        return array.size > 0 and not any(array.strides)
    bits = array.tobytes()
    return bits == bits[: array.itemsize] * array.size


def _is_range(array: np.ndarray) -> bool:
    """Such indices are worth more as arithmetic than as a table. Small steps never wrap."""
    if array.dtype != I64 or array.ndim != 1 or len(array) < 3:
        return False
    first, second, third = map(int, array[:3])
    if third - second != second - first or max(abs(first), abs(second - first)) > _MAX_RANGE_STEP:
        return False
    return bool((np.diff(array) == second - first).all())


def _is_small(tensor: TensorType) -> bool:
    known = [size for size in tensor.shape.sizes if isinstance(size, int)]
    return len(known) == len(tensor.shape.sizes) and math.prod(known) <= _MAX_FOLDED

"""Loops and branches as users write them: functions of nests, which are traced into bodies."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from gorg import tree
from gorg.errors import BadValueError, TypeCheckError
from gorg.graph import hooks, places, scope, symbolic
from gorg.graph.bodies import Body, Trace, bodies_of, parameter, without_first_axis
from gorg.graph.node import Node, as_node, known_sizes, refuse, splat
from gorg.graph.reverse import require_type
from gorg.graph.walk import applications, flatten_nodes
from gorg.ops import numbers
from gorg.ops.base import as_length, require_integers, require_rank
from gorg.ops.control.base import Control
from gorg.ops.control.branches import Checkpoint, Switch
from gorg.ops.control.joins import Carries, Join, flattened, nested_like
from gorg.ops.control.looping import POSITION
from gorg.ops.control.loops import Scan, While
from gorg.ops.control.ordering import is_small
from gorg.ops.creation.arrays import iota
from gorg.ops.effects.printing import After
from gorg.ops.elementwise.casting import as_bool
from gorg.ops.elementwise.table import call
from gorg.ops.indexing.gathering import Put
from gorg.ops.shapes.extents import as_extent
from gorg.ops.shapes.measuring import as_bound, as_data, size_of
from gorg.types import dtypes, sizes
from gorg.types.local_sizes import Local, is_local, locals_in
from gorg.types.mismatch import Mismatch
from gorg.types.sizes import Size
from gorg.types.solver import perhaps_unreached
from gorg.types.terms import Shape, TensorType

# The mismatches that no other sizes would mend.
_Arm: TypeAlias = tuple[list[Node], list[Node]]
"""Its results and its effects."""

_OF_KINDS = ("dtype", "rank", "occurs", "nest")


def _require_callable(**functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            refuse(f"{name} must be a function, not {function!r}")


def _require_parameters(function: Callable[..., Any], name: str, *arguments: str) -> None:
    with contextlib.suppress(ValueError):  # Some built-in callables do not say.
        signature = inspect.signature(function, follow_wrapped=False)
        try:
            signature.bind(*arguments)
        except TypeError:
            refuse(
                f"{name} is called as {name}({', '.join(arguments)}), and takes"
                f" ({', '.join(signature.parameters)}); several values come as one tuple"
            )


def _condition(value: Any, what: str) -> Node:
    if value is None:
        refuse(f"{what} is None; is a return missing?")
    node = as_node(value)
    problem = f"{what} must be one value, not {{}}; use any(), all() or gorg.where"
    require_rank(node, 0, problem)
    return as_bool(node)


def _with_effects(outputs: Sequence[Node], op: Control) -> Sequence[Node]:
    """What has an effect inside it is an effect itself."""
    if any(body.effects for body in bodies_of(op)):
        scope.add_effect(outputs[0])
    return outputs


def _steps(arrays: Sequence[Node], structure: tree.Structure, length: Any) -> Size:
    """How many a scan takes, which all its arrays and `length` must agree on."""
    count = None if length is None else as_extent(length, "length")
    for name, array in zip(structure.names("xs"), arrays, strict=True):
        shape = known_sizes(array)
        if not shape:
            refuse(f"{name} is {array.type}, with no axis to scan (a list is a nest: use np.array)")
        count = shape[0] if count is None else count
        wanted = TensorType(array.dtype, Shape((count, *shape[1:])))
        require_type(array, wanted, f"{name} is {{}}, but the loop has {count} steps")
    if count is None:
        refuse("there is nothing to scan; give xs, or the number of steps as length=")
    return count


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    *,
    length: Any = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """`(c -> x -> (c, y)) -> c -> x[n] -> (c, y[n])`, where each of c, x and y is a nest.

    For each element along the first axis of `xs`, `carry, y = f(carry, x)`. It gives the last carry
    and the stacked `y`s. With `xs=None`, it takes `length` steps. `reverse` starts from the end,
    and leaves each `y` at the position of its `x`. A list is a nest, so to scan over its elements,
    make it an array.

    >>> gorg.evaluate(gorg.scan(lambda total, x: (total + x, total), 0, np.array([1, 2, 3])))
    (np.int64(6), array([0, 1, 3]))
    """
    _require_callable(f=f)
    _require_parameters(f, "f", "carry", "x")
    if symbolic.is_size(xs):
        refuse(f"xs is what is scanned; for a number of steps, write length={xs}")
    arrays, elements = flatten_nodes(xs)
    count = _steps(arrays, elements, length)

    def step(carry: Any, scanned: list[Node]) -> tuple[Any, Any]:
        pair = hooks.python.apply(f, carry, elements.fill(scanned))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            refuse(f"f must return a pair, (carry, y), where y may be None; it returned {pair!r}")
        return pair[0], pair[1]

    return _scan(step, init, arrays, count, reverse=bool(reverse))


def _scan(
    f: Callable[[Any, list[Node]], tuple[Any, Any]],
    init: Any,
    arrays: Sequence[Node],
    count: Size,
    *,
    reverse: bool = False,
    index: Local | None = None,
) -> tuple[Any, Any]:
    state = Carries(init)

    def step() -> tuple[list[Node] | None, Any]:
        carry, y = f(state.nest(carries), scanned)
        return state.following(carry, carries), y

    following = None
    while following is None:
        trace = Trace()
        position = parameter(POSITION)
        carries = state.parameters()
        scanned = [parameter(without_first_axis(node)) for node in arrays]
        # With a named count, a body that can only fail is taken for a mistake.
        with perhaps_unreached(count == 0 or is_local(count)):
            (following, row), effects = trace.call(step, position)
    ys, stacks = flatten_nodes(row)
    inner = _bound_in(trace.inner(ys, "a loop"), trace)
    for y, name in zip(ys, stacks.names("y"), strict=True):
        if not inner.isdisjoint(locals_in(known_sizes(y))):
            refuse(f"{name} is {y.type}, whose size may differ between steps, so it has no stack")
    turn = Turn(trace, position, carries, following, ys, effects)
    outputs = turn.counted(
        count, state.starts(), dict(zip(scanned, arrays, strict=True)), index, reverse
    )
    stacked = outputs[len(carries) : len(carries) + len(ys)]
    return state.nest(outputs[: len(carries)]), stacks.fill(stacked)


@attrs.frozen
class Turn:
    """A loop's body that has been traced. The loop gives the last carries, and then the stacks."""

    trace: Trace
    position: Node
    carries: Sequence[Node]
    following: Sequence[Node]
    rows: Sequence[Node]
    effects: Sequence[Node]

    @places.on_values
    def counted(
        self,
        count: Size,
        starts: Sequence[Node],
        scanned: dict[Node, Node],
        index: Local | None = None,
        reverse: bool = False,
    ) -> Sequence[Node]:
        """`scanned` has the array for each parameter that is an element of one."""
        # With no result at all, its effects would have no node to hang on.
        results = [*self.following, *self.rows] or [splat(())]
        nodes = self.trace.inner([*self.effects, *results], "a loop")
        if self.position in set(nodes):
            scanned = {**scanned, self.position: iota(count)}
        own = [*self.carries, *scanned]
        captured = self.trace.captured(nodes, own, index)
        body = Body([*own, *captured], results, self.effects, index=index)
        op = Scan(body, count, len(self.carries), len(scanned), reverse=reverse)
        return _with_effects(op.on(*starts, *scanned.values(), *captured), op)

    @places.on_values
    def conditional(
        self, first: Node, further: Node, starts: Sequence[Node], limit: Size | None = None
    ) -> Sequence[Node]:
        """Given whether there is a `first` turn, and a `further` one. Its count comes first."""
        own = [parameter(TensorType(dtypes.BOOL, Shape())), self.position, *self.carries]
        results = [further, self.position + 1, *self.following, *self.rows]
        captured = self.trace.captured(self.trace.inner([*self.effects, *results], "a loop"), own)
        body = Body([*own, *captured], results, self.effects)
        op = While(body, limit, len(own), turns=Local() if self.rows else None)
        return _with_effects(op.on(first, splat((), dtypes.I64), *starts, *captured), op)[1:]


def _bound_in(nodes: Sequence[Node], trace: Trace) -> set[Local]:
    made = applications(node for node in nodes if node not in trace.outside)
    return {size for application in made for size in application.op._binds}


def fori_loop(lower: Any, upper: Any, body: Callable[[Any, Any], Any], init: Any) -> Any:
    """`int -> int -> (int -> c -> c) -> c -> c`: `carry = body(i, carry)` over that range.

    The bounds are ints, sizes or integer scalars. `i` is an int that can also be used as a size.

    >>> def forward(lower, b):
    ...     def row(i, x):
    ...         return x.at[i].set((b[i] - lower[i, :i] @ x[:i]) / lower[i, i])
    ...     return gorg.fori_loop(0, b.shape[0], row, gorg.zeros_like(b))
    >>> gorg.jit(forward)(np.array([[2.0, 0.0], [1.0, 1.0]]), np.array([4.0, 5.0]))
    array([2., 3.])
    """
    _require_callable(body=body)
    _require_parameters(body, "body", "i", "carry")
    name = _first_parameter(body)
    body = functools.partial(hooks.python.apply, body)
    start = as_bound(lower, "lower")
    stop = as_bound(upper, "upper")
    if isinstance(start, Node) or isinstance(stop, Node):
        first = as_data(start)
        count = size_of(call("maximum", as_data(stop), first) - first)
    else:
        count = sizes.maximum(stop - start, 0)
    if isinstance(start, Node):
        steps = [iota(count) + start]
        return _scan(lambda c, i: (body(numbers.number(*i), c), None), init, steps, count)[0]
    if count in (0, 1):
        i = symbolic.public(start, as_node)
        return _scan(lambda c, _: (body(i, c) if count else c, None), init, [], count)[0]
    index = Local(count, name if start == 0 else f"turn_{name}")
    i = symbolic.public(start + index.size, as_node)
    return _scan(lambda c, _: (body(i, c), None), init, [], count, index=index)[0]


def _first_parameter(function: Callable[..., Any]) -> str:
    """What types are to call the index, which counts from 0."""
    code = getattr(function, "__code__", None)
    name: str = code.co_varnames[0] if code and code.co_argcount == 2 else "i"
    return "i" if name == "_" else name


def while_loop(
    cond: Callable[[Any], Any], body: Callable[[Any], Any], init: Any, *, max_steps: Any = None
) -> Any:
    """`(c -> bool[]) -> (c -> c) -> c -> c`: while `cond(carry)`, `carry = body(carry)`.

    Its gradient costs the steps that it takes. With `max_steps`, a call that needs more steps
    raises `BoundsError`.

    >>> gorg.evaluate(gorg.while_loop(lambda x: x < 100, lambda x: 2 * x, 3))
    np.int64(192)
    """
    _require_callable(cond=cond, body=body)
    _require_parameters(cond, "cond", "carry")
    _require_parameters(body, "body", "carry")
    count = None if max_steps is None else as_length(max_steps, "max_steps")
    state = Carries(init)

    def goes_on(carries: Sequence[Node]) -> Node:
        return _condition(hooks.python.apply(cond, state.nest(carries)), "the result of cond")

    def step() -> list[Node] | None:
        following = state.following(hooks.python.apply(body, state.nest(carries)), carries)
        return None if following is None else [goes_on(following), *following]

    results = None
    while results is None:
        trace = Trace()
        position = parameter(POSITION)
        carries = state.parameters()
        with perhaps_unreached():
            results, effects = trace.call(step, position)
    starts = state.starts()
    going, before = Trace().call(lambda: goes_on(starts))
    for effect in before:
        going = After()(going, effect)
    turn = Turn(trace, position, carries, results[1:], [], effects)
    return state.nest(turn.conditional(going, results[0], starts, count)[1:])


def _traced_arms(
    trace: Trace, arms: Sequence[Callable[[], Any]], taken: int | None
) -> list[tuple[Any, list[Node]]]:
    """If it is known which is `taken`, another need not make sense at these sizes."""
    found: dict[int, tuple[Any, list[Node]]] = {}
    for number, arm in enumerate(arms):
        try:
            with perhaps_unreached(number != taken):
                found[number] = trace.call(arm)
        except TypeCheckError as error:
            is_of_kinds = isinstance(error.mismatch, Mismatch) and error.mismatch.kind in _OF_KINDS
            if taken in (None, number) or is_of_kinds or error.given is not None:
                raise
    return [found[k] if k in found else (found[taken or 0][0], []) for k in range(len(arms))]


def _on_copies(function: Callable[..., Any], arguments: Any) -> Any:
    """Each arm has containers and arrays of its own, since it may change them."""
    return hooks.python.apply(function, *tree.map(hooks.views.copied, arguments))


def _branch(
    selector: Node,
    branches: dict[str, Callable[..., Any]],
    operands: Any,
    taken: int | None,
    kind: type[Switch] = Switch,
) -> Any:
    _require_callable(**branches)
    arguments = tree.map(numbers.as_operand, operands)
    trace = Trace()
    calls = [functools.partial(_on_copies, f, arguments) for f in branches.values()]
    traced = _traced_arms(trace, calls, taken)
    first = next(iter(branches))
    expected, structure = flattened(traced[0][0])
    rows = [expected]
    for name, (result, _) in list(zip(branches, traced, strict=True))[1:]:
        rows.append(
            nested_like(result, structure, f"{first} and {name} must give one nesting, not")
        )
    types = [Join.of(column) for column in zip(*rows, strict=True)]
    arms: list[_Arm] = []
    for name, row, (_, effects) in zip(branches, rows, traced, strict=True):
        leaves, checks = trace.call(functools.partial(list, map(Join.convert, types, row)))
        effects += checks
        model = arms[0][0] if arms else leaves
        for what, wanted, leaf in zip(structure.names("its result"), model, leaves, strict=False):
            problem = f"{first} gives {wanted.type} as {what}, but {name} gives {{}}"
            require_type(leaf, wanted.type, problem)
        arms.append((leaves, effects))
    return structure.fill(map(Join.present, types, switched(selector, arms, trace, kind)))


@places.on_values
def switched(
    selector: Node, arms: list[_Arm], trace: Trace, kind: type[Switch] = Switch
) -> Sequence[Node]:
    """The results of the arm that is selected, of arms that have been traced."""
    # With no result at all, its effects would have no node to hang on.
    arms = _with_own_updates([(leaves or [splat(())], effects) for leaves, effects in arms], trace)
    nodes = [x for leaves, effects in arms for x in trace.inner([*effects, *leaves], "a branch")]
    captured = trace.captured(list(dict.fromkeys(nodes)), [])
    chosen = _chosen_sizes([leaves for leaves, _ in arms], _bound_in(nodes, trace))
    op = kind(tuple(Body(captured, *arm) for arm in arms), selector.dtype, chosen)
    return _with_effects(op(selector, *captured), op)


def _with_own_updates(arms: list[_Arm], trace: Trace) -> list[_Arm]:
    """In `cond(accept, lambda: new, lambda: x)`, the arm makes the updates from `x` to `new`."""
    given = {node for leaves, _ in arms for node in leaves}

    def moved(node: Node) -> Node:
        puts, source = [], node
        while node in trace.outside and isinstance(source.op, Put):
            puts.append(source)
            source = source.inputs[0]
            if source in given and not is_small(source):
                for put in reversed(puts):
                    assert put.op is not None
                    source = put.op(source, *put.inputs[1:])
                return source
        return node

    return [([*map(moved, leaves)], effects) for leaves, effects in arms]


def _chosen_sizes(
    results: Sequence[Sequence[Node]], inner: set[Local]
) -> tuple[tuple[int, int, Local], ...]:
    """A new size wherever the arms' may differ, or is one that an arm has found for itself."""
    new: dict[tuple[Size, ...], Local] = {}
    chosen = []
    for number, column in enumerate(zip(*results, strict=True)):
        backward = (node.type.shape.sizes[::-1] for node in column)
        for place, found in enumerate(zip(*backward, strict=True)):
            local = locals_in(found)
            if local and (len(set(found)) > 1 or not inner.isdisjoint(local)):
                chosen.append((number, -1 - place, new.setdefault(found, Local())))
    return tuple(chosen)


def cond(
    pred: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any
) -> Any:
    """`if_true(*operands) if pred else if_false(*operands)`. Only the branch that is taken runs.

    >>> x = gorg.input("x", "f64[]")
    >>> gorg.evaluate(gorg.cond(x > 0, gorg.sqrt, lambda x: -x, x), {x: -4.0})
    np.float64(4.0)
    """
    arms = {"if_false": if_false, "if_true": if_true}
    taken = int(pred) if isinstance(pred, bool | np.bool_) else None
    return _branch(_condition(pred, "pred"), arms, operands, taken)


def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """`branches[index](*operands)`. As in JAX, an index out of range takes the nearest branch.

    >>> gorg.evaluate(gorg.switch(1, [gorg.exp, gorg.square, gorg.sqrt], 3.0))
    np.float64(9.0)
    """
    if not isinstance(branches, list | tuple) or not branches:
        refuse(f"branches is a list of at least one function, not {branches!r}", BadValueError)
    selector = as_node(index)
    require_integers(selector, Shape(), "the index must be one integer, not {}")
    arms = {f"branch {k}": f for k, f in enumerate(branches)}
    taken = min(max(int(index), 0), len(arms) - 1) if symbolic.is_int(index) else None
    return _branch(selector, arms, operands, taken)


def checkpointed(function: Callable[[], Any]) -> Any:
    """What it gives, from nodes that its gradient does not keep."""
    return _branch(splat(()), {"f": function}, (), 0, Checkpoint)

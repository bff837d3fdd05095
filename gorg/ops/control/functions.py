"""Loops and branches as users write them: functions of nests, which are traced into bodies."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from gorg import tree
from gorg.errors import BadValueError, TypeCheckError
from gorg.graph import scope, symbolic
from gorg.graph.bodies import Body, Trace, bodies_of, parameter, without_first_axis
from gorg.graph.node import Node, as_node, known_sizes, refuse, splat
from gorg.graph.reverse import require_type
from gorg.graph.walk import flatten_nodes
from gorg.ops import numbers
from gorg.ops.base import as_length, require_integers, require_rank
from gorg.ops.control import joins
from gorg.ops.control.base import Control
from gorg.ops.control.branches import Switch
from gorg.ops.control.joins import Join
from gorg.ops.control.loops import Scan, While
from gorg.ops.creation.arrays import iota
from gorg.ops.effects.printing import After
from gorg.ops.elementwise.casting import as_bool
from gorg.types import dtypes
from gorg.types.sizes import Size
from gorg.types.terms import Shape, TensorType

POSITION = TensorType(dtypes.I64, Shape())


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


def _flattened(nest: Any) -> tuple[list[Any], tree.Structure]:
    leaves, structure = tree.flatten(nest)
    return joins.operands(leaves), structure


def _nested_like(nest: Any, structure: tree.Structure, problem: str) -> list[Any]:
    try:
        leaves = structure.leaves_of(nest)
    except TypeCheckError:
        leaves = None
    # A nest in the place of a leaf would be stacked into one array.
    if leaves is None or any(tree.flatten(leaf)[1] != tree.LEAF for leaf in leaves):
        refuse(f"{problem} {structure} and {tree.flatten(nest)[1]}")
    return joins.operands(leaves)


class _Carries:
    """The nest that a loop carries. Each leaf has the promoted type of all its values."""

    def __init__(self, init: Any) -> None:
        self._given, self._structure = _flattened(init)
        self._joins = [Join.of([value]) for value in self._given]

    def starts(self) -> list[Node]:
        return [join.carried(x) for join, x in zip(self._joins, self._given, strict=True)]

    def parameters(self) -> list[Node]:
        shapes = (Shape() if numbers.is_number(x) else x.type.shape for x in self._given)
        pairs = zip(self._joins, shapes, strict=True)
        return [parameter(TensorType(join.dtype, shape)) for join, shape in pairs]

    def nest(self, nodes: Sequence[Node]) -> Any:
        return self._structure.fill(map(Join.present, self._joins, nodes))

    def following(self, nest: Any, carries: Sequence[Node]) -> list[Node] | None:
        """The next values. None if one needs a wider type, with which to trace the step again."""
        problem = "the carry must keep its nesting, but goes in and out as"
        found = _nested_like(nest, self._structure, problem)
        before = self._joins
        self._joins = [*map(Join.widened, before, found)]
        names = self._structure.names("the carry")
        rows = zip(names, carries, before, self._joins, found, strict=True)
        for name, carry, old, new, value in rows:
            node = splat((), new.dtype) if numbers.is_number(value) else value
            problem = (
                f"{name} must keep its type, but goes in as {carry.type} and comes out as {{}}"
            )
            require_type(node, TensorType(node.dtype, carry.type.shape), problem)
            # An unknown dtype might be widened for ever, so that of an array is required to stay.
            if new.is_open and not old.is_number:
                require_type(splat(node.type.shape, new.dtype), carry.type, problem)
        if not all(map(Join.is_same, before, self._joins)):
            return None
        return [*map(Join.carried, self._joins, found)]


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
    count = None if length is None else as_length(length, "length")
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
    state = _Carries(init)
    arrays, elements = flatten_nodes(xs)
    count = _steps(arrays, elements, length)

    def step() -> tuple[list[Node] | None, Any]:
        pair = f(state.nest(carries), elements.fill(scanned))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            refuse(f"f must return a pair, (carry, y), where y may be None; it returned {pair!r}")
        return state.following(pair[0], carries), pair[1]

    following = None
    while following is None:
        trace = Trace()
        position = parameter(POSITION)
        carries = state.parameters()
        scanned = [parameter(without_first_axis(node)) for node in arrays]
        (following, row), effects = trace.call(step, position)
    ys, stacks = flatten_nodes(row)
    for y in ys:  # A stack needs a rank.
        known_sizes(y)
    # One effect is a result too, so that a loop with no other still has a node to hang on.
    results = [*following, *ys, *effects[:1]]
    nodes = trace.inner([*effects, *results], "a loop")
    if position in set(nodes):
        scanned.append(position)
        arrays = [*arrays, iota(count)]
    captured = trace.captured(nodes, [*carries, *scanned])
    body = Body([*carries, *scanned, *captured], results, effects)
    op = Scan(body, count, len(carries), len(scanned), bool(reverse))
    outputs = _with_effects(op.on(*state.starts(), *arrays, *captured), op)
    stacked = outputs[len(carries) : len(carries) + len(ys)]
    return state.nest(outputs[: len(carries)]), stacks.fill(stacked)


def while_loop(
    cond: Callable[[Any], Any], body: Callable[[Any], Any], init: Any, *, max_steps: Any = None
) -> Any:
    """`(c -> bool[]) -> (c -> c) -> c -> c`: while `cond(carry)`, `carry = body(carry)`.

    With `max_steps` it has reverse mode, at a cost that grows with `max_steps`, and a call that
    needs more steps raises `BoundsError`.

    >>> gorg.evaluate(gorg.while_loop(lambda x: x < 100, lambda x: 2 * x, 3))
    np.int64(192)
    """
    _require_callable(cond=cond, body=body)
    _require_parameters(cond, "cond", "carry")
    _require_parameters(body, "body", "carry")
    count = None if max_steps is None else as_length(max_steps, "max_steps")
    state = _Carries(init)

    def goes_on(carries: Sequence[Node]) -> Node:
        return _condition(cond(state.nest(carries)), "the result of cond")

    def step() -> list[Node] | None:
        _, position, *carries = own
        following = state.following(body(state.nest(carries)), carries)
        return None if following is None else [goes_on(following), position + 1, *following]

    results = None
    while results is None:
        trace = Trace()
        # The loop carries its condition and its position before what the user gave.
        own = [parameter(TensorType(dtypes.BOOL, Shape())), parameter(POSITION)]
        own += state.parameters()
        results, effects = trace.call(step, own[1])
    starts = state.starts()
    going, before = Trace().call(lambda: goes_on(starts))
    for effect in before:
        going = After()(going, effect)
    starts = [going, splat((), dtypes.I64), *starts]
    captured = trace.captured(trace.inner([*effects, *results], "a loop"), own)
    op = While(Body([*own, *captured], results, effects), count, len(own))
    outputs = _with_effects(op.on(*starts, *captured), op)
    return state.nest(outputs[2:])


def _branch(selector: Node, branches: dict[str, Callable[..., Any]], operands: Any) -> Any:
    _require_callable(**branches)
    arguments = tree.map(numbers.as_operand, operands)
    trace = Trace()
    traced = [trace.call(functools.partial(f, *arguments)) for f in branches.values()]
    first = next(iter(branches))
    expected, structure = _flattened(traced[0][0])
    rows = [expected]
    for name, (result, _) in list(zip(branches, traced, strict=True))[1:]:
        rows.append(
            _nested_like(result, structure, f"{first} and {name} must give one nesting, not")
        )
    types = [Join.of(column) for column in zip(*rows, strict=True)]
    arms: list[tuple[list[Node], list[Node]]] = []
    nodes: list[Node] = []
    for name, row, (_, effects) in zip(branches, rows, traced, strict=True):
        leaves, checks = trace.call(functools.partial(list, map(Join.convert, types, row)))
        effects += checks
        model = arms[0][0] if arms else leaves
        for what, wanted, leaf in zip(structure.names("its result"), model, leaves, strict=False):
            problem = f"{first} gives {wanted.type} as {what}, but {name} gives {{}}"
            require_type(leaf, wanted.type, problem)
        # With no result at all, its effects would have no node to hang on.
        arms.append((leaves or [splat(())], effects))
        nodes += trace.inner([*effects, *leaves], "a branch")
    captured = trace.captured(list(dict.fromkeys(nodes)), [])
    op = Switch(tuple(Body(captured, *arm) for arm in arms), selector.dtype)
    outputs = _with_effects(op(selector, *captured), op)
    return structure.fill(map(Join.present, types, outputs))


def cond(
    pred: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any
) -> Any:
    """`if_true(*operands) if pred else if_false(*operands)`. Only the branch that is taken runs.

    >>> x = gorg.input("x", "f64[]")
    >>> gorg.evaluate(gorg.cond(x > 0, gorg.sqrt, lambda x: -x, x), {x: -4.0})
    np.float64(4.0)
    """
    return _branch(_condition(pred, "pred"), {"if_false": if_false, "if_true": if_true}, operands)


def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """`branches[index](*operands)`. As in JAX, an index out of range takes the nearest branch.

    >>> gorg.evaluate(gorg.switch(1, [gorg.exp, gorg.square, gorg.sqrt], 3.0))
    np.float64(9.0)
    """
    if not isinstance(branches, list | tuple) or not branches:
        refuse(f"branches is a list of at least one function, not {branches!r}", BadValueError)
    selector = as_node(index)
    require_integers(selector, Shape(), "the index must be one integer, not {}")
    return _branch(selector, {f"branch {k}": f for k, f in enumerate(branches)}, operands)

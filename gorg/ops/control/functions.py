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
from gorg.ops.base import as_length, require_integers, require_rank
from gorg.ops.control.base import Control
from gorg.ops.control.branches import Switch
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


def _nested_like(nest: Any, structure: tree.Structure, problem: str) -> list[Node]:
    try:
        leaves = structure.leaves_of(nest)
    except TypeCheckError:
        leaves = None
    # A nest in the place of a leaf would be stacked into one array.
    if leaves is None or any(tree.flatten(leaf)[1] != tree.LEAF for leaf in leaves):
        refuse(f"{problem} {structure} and {tree.flatten(nest)[1]}")
    return [as_node(leaf) for leaf in leaves]


def _next_carries(nest: Any, carries: Sequence[Node], structure: tree.Structure) -> list[Node]:
    found = _nested_like(nest, structure, "the carry must keep its nesting, but goes in and out as")
    for name, carry, node in zip(structure.names("the carry"), carries, found, strict=True):
        problem = f"{name} must keep its type, but goes in as {carry.type} and comes out as {{}}"
        require_type(node, carry.type, problem)
    return found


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
    starts, states = flatten_nodes(init)
    arrays, elements = flatten_nodes(xs)
    count = _steps(arrays, elements, length)

    trace = Trace()
    position = parameter(POSITION)
    carries = [parameter(node.type) for node in starts]
    scanned = [parameter(without_first_axis(node)) for node in arrays]
    pair, effects = trace.call(lambda: f(states.fill(carries), elements.fill(scanned)), position)
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        refuse(f"f must return a pair, (carry, y), where y may be None; it returned {pair!r}")
    following = _next_carries(pair[0], carries, states)
    ys, stacks = flatten_nodes(pair[1])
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
    outputs = _with_effects(op.on(*starts, *arrays, *captured), op)
    stacked = outputs[len(carries) : len(carries) + len(ys)]
    return states.fill(outputs[: len(carries)]), stacks.fill(stacked)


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
    starts, states = flatten_nodes(init)
    going, effects = Trace().call(
        lambda: _condition(cond(states.fill(starts)), "the result of cond")
    )
    for effect in effects:
        going = After()(going, effect)
    # The loop carries its condition and its position before what the user gave.
    starts = [going, splat((), dtypes.I64), *starts]

    trace = Trace()
    own = [parameter(node.type) for node in starts]
    _, position, *carries = own

    def step() -> list[Node]:
        following = _next_carries(body(states.fill(carries)), carries, states)
        more = _condition(cond(states.fill(following)), "the result of cond")
        return [more, position + 1, *following]

    results, effects = trace.call(step, position)
    captured = trace.captured(trace.inner([*effects, *results], "a loop"), own)
    op = While(Body([*own, *captured], results, effects), count, len(own))
    outputs = _with_effects(op.on(*starts, *captured), op)
    return states.fill(outputs[2:])


def _branch(selector: Node, branches: dict[str, Callable[..., Any]], operands: Any) -> Any:
    _require_callable(**branches)
    arguments = tree.map(as_node, operands)
    trace = Trace()
    traced = [trace.call(functools.partial(f, *arguments)) for f in branches.values()]
    first = next(iter(branches))
    expected, structure = flatten_nodes(traced[0][0])
    names = structure.names("its result")
    arms: list[tuple[list[Node], list[Node]]] = []
    nodes: list[Node] = []
    for name, (result, effects) in zip(branches, traced, strict=True):
        problem = f"{first} and {name} must give one nesting, not"
        leaves = _nested_like(result, structure, problem) if arms else expected
        for what, wanted, leaf in zip(names, expected, leaves, strict=True):
            problem = f"{first} gives {wanted.type} as {what}, but {name} gives {{}}"
            require_type(leaf, wanted.type, problem)
        # With no result at all, its effects would have no node to hang on.
        arms.append((leaves or [splat(())], effects))
        nodes += trace.inner([*effects, *leaves], "a branch")
    captured = trace.captured(list(dict.fromkeys(nodes)), [])
    op = Switch(tuple(Body(captured, *arm) for arm in arms), selector.dtype)
    outputs = _with_effects(op(selector, *captured), op)
    return structure.fill(outputs[: len(expected)])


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

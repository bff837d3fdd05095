"""Derivatives of functions. Each is a function again, so they compose, and `infer` types them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from gorg import tree
from gorg.compiler import tracing
from gorg.compiler.freeze import reachable
from gorg.compiler.infer import Undecided
from gorg.errors import TypeCheckError
from gorg.graph.evaluate import Evaluator, owned
from gorg.graph.node import Node, as_node, like, refuse
from gorg.graph.reverse import gradients, may_be_float
from gorg.graph.walk import flatten_nodes
from gorg.ops.elementwise import call


def _alias(leaf: Any) -> Node:
    """A node of its own, so that other uses of the same argument are not differentiated with it."""
    alias = call("identity", leaf)
    return leaf.standing_for(alias) if isinstance(leaf, Undecided) else alias


def _run(nest: Any, evaluator: Evaluator, *, commit: bool) -> Any:
    """Without `jit` a transformed function is traced at every call, and computed by NumPy."""
    nodes, structure = flatten_nodes(nest)
    updates = reachable(nodes, {})[1] if commit else {}
    values = evaluator.compute([*nodes, *updates.values()])
    for variable, value in zip(updates, values[len(nodes) :], strict=True):
        variable.value = value
    return structure.fill(map(owned, values[: len(nodes)]))


def _pair(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        refuse("with has_aux=True, the function must return a pair: (value, anything else)")
    return result[0], result[1]


def _differentiated(
    f: Callable[..., Any], argnums: int | Sequence[int], has_aux: bool, with_value: bool
) -> Callable[..., Any]:
    if not callable(f):
        refuse(f"the first argument is a function, not {f!r}; for a node, use gorg.gradients")
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)

    @functools.wraps(f, updated=())
    def grad(*args: Any, **keywords: Any) -> Any:
        is_building = tracing.builds_nodes(tree.leaves((args, keywords)))
        if not all(-len(args) <= number < len(args) for number in numbers):
            refuse(f"argnums={argnums}, but {len(args)} arguments were given by position")
        aliased = list(args)
        for position in {number % len(args) for number in numbers}:
            aliased[position] = tree.map(_alias, args[position])
        with tracing.tracing():
            result = f(*aliased, **keywords)
        value, aux = _pair(result) if has_aux else (result, None)
        if tree.flatten(value)[1] != tree.LEAF:
            refuse(f"{tracing.name_of(f)} must return one scalar; for more, pass has_aux=True")
        value = as_node(value)
        grads = gradients(value, tuple(aliased[number] for number in numbers))
        grads = grads[0] if isinstance(argnums, int) else grads
        if with_value:
            outputs = (value, aux) if has_aux else value, grads
        else:
            outputs = (grads, aux) if has_aux else grads
        return outputs if is_building else _run(outputs, Evaluator(None), commit=True)

    return grad


def grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """The gradient of the scalar `f`, nested like the argument or arguments at `argnums`.

    With `has_aux`, `f` returns `(value, aux)` and the result is `(gradient, aux)`.

    >>> gorg.grad(gorg.grad(lambda x: x**3))(2.0)
    np.float64(12.0)
    """
    return _differentiated(f, argnums, has_aux, with_value=False)


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """As `grad`, but giving `(value, gradient)`, or with `has_aux` `((value, aux), gradient)`.

    >>> gorg.jit(gorg.value_and_grad(lambda w: gorg.sum(w * w)))(np.array([1.0, 2.0]))
    (np.float64(5.0), array([2., 4.]))
    """
    return _differentiated(f, argnums, has_aux, with_value=True)


def vjp(f: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and the function that pulls a gradient of that back to each of `primals`.

    >>> value, pull_back = gorg.vjp(lambda x, y: x * y, 2.0, 3.0)
    >>> value, pull_back(10.0)
    (np.float64(6.0), (np.float64(30.0), np.float64(20.0)))
    """
    is_building, evaluator = tracing.builds_nodes(tree.leaves(primals)), Evaluator(None)
    aliases = tree.map(_alias, primals)
    with tracing.tracing():
        result = f(*aliases)
    value, aux = _pair(result) if has_aux else (result, None)
    outputs, structure = flatten_nodes(value)

    def pull_back(cotangent: Any) -> Any:
        try:
            seeds = structure.leaves_of(cotangent)
        except TypeCheckError as error:
            refuse(f"the gradient must be nested like the function's result, but {error}")
        pairs = zip(outputs, seeds, strict=True)
        parts = [gradients(y, aliases, seed=seed) for y, seed in pairs if may_be_float(y)]
        total = tree.map(
            lambda *terms: functools.reduce(operator.add, terms),
            *parts or [tree.map(like, aliases)],
        )
        if is_building or tracing.builds_nodes(seeds):
            return total
        return _run(total, evaluator, commit=False)

    found = structure.fill(outputs), aux
    value, aux = found if is_building else _run(found, evaluator, commit=True)
    return (value, pull_back, aux) if has_aux else (value, pull_back)

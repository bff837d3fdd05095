"""Derivatives of functions. Each is a function again, so they compose, and `infer` types them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from gorg import tree
from gorg.compiler.freeze import reachable
from gorg.errors import TypeCheckError
from gorg.frontend import eager, tracing
from gorg.frontend.infer import Undecided
from gorg.frontend.numpy import labelled, views
from gorg.frontend.python import tracing as python
from gorg.graph import scope
from gorg.graph.evaluate import Evaluator
from gorg.graph.forward import push_forward
from gorg.graph.node import Node, as_node, holds_nodes, like, refuse
from gorg.graph.places import Memory, Place
from gorg.graph.reverse import (
    backpropagate,
    between,
    conjugate,
    gradients,
    may_be_float,
    require_float,
    require_type,
)
from gorg.ops import numbers
from gorg.ops.effects.modes import require_mode_for_weights
from gorg.ops.elementwise.casting import assigned, astype, weak_type
from gorg.ops.elementwise.table import call
from gorg.ops.shapes.extents import conformed
from gorg.support.pickling import remakeable
from gorg.tree import derived
from gorg.types.promotion import Weak
from gorg.types.terms import Shape, TensorType


def _alias(leaf: Any) -> Node:
    """A node of its own, so that other uses of the same argument are not differentiated with it."""
    if hasattr(type(leaf), "named_parameters"):
        refuse("a module cannot be differentiated; pass its state_dict(), for nn.functional_call")
    # A derivative by a Python int is that by the same float.
    alias = call("identity", astype(leaf, float) if weak_type(leaf) is Weak.INT else as_node(leaf))
    return leaf.standing_for(alias) if isinstance(leaf, Undecided) else alias


def _like(alias: Node, leaf: Any) -> Any:
    if weak_type(leaf):
        return numbers.number(alias)
    # Whether a reshape is a view depends on the order that the argument has.
    place = leaf._place if isinstance(leaf, Node) else None
    if isinstance(leaf, np.ndarray):
        alias._place = Place(Memory(alias, alias._serial, probe=lambda question: question(leaf)))
    elif isinstance(place, Place):
        probe = None if place.steps else place.memory.probe
        alias._place = Place(Memory(alias, alias._serial, probe=probe))
    return labelled.like(alias, leaf)


def _released(result: Any, aliases: Sequence[Node]) -> Any:
    """Make the aliases the values that they were, whatever the function has written to them."""
    changed = {x for x in aliases if as_node(x) is not x}
    if changed:
        result = tree.map(
            lambda x: views.fresh(x) if isinstance(x, Node) and x in changed else x, result
        )
    for alias in aliases:
        if isinstance(alias._place, Place):
            alias._place.memory.probe = None  # It would keep the call's array alive.
        alias._place = None
    return result


@attrs.frozen
class Traced:
    """A call of a function, with nodes of their own for the arguments that are differentiated."""

    arguments: Any
    value: Any
    aux: Any

    @staticmethod
    def of(
        f: Callable[..., Any],
        args: Sequence[Any],
        keywords: Mapping[str, Any],
        argnums: int | Sequence[int],
        has_aux: bool,
    ) -> Traced:
        positions = tracing.argument_numbers(argnums, "argnums")
        if not all(-len(args) <= number < len(args) for number in positions):
            refuse(f"argnums={argnums}, but {len(args)} arguments were given by position")
        aliased = list(args)
        for position in {number % len(args) for number in positions}:
            aliased[position] = tree.map(_alias, args[position])
            is_known = not holds_nodes(tree.leaves(args[position]))
            derived.require_none(args[position] if is_known else aliased[position])
        # A Python number is one still, and yields to the arrays that it meets.
        given = [x if x is y else tree.map(_like, x, y) for x, y in zip(aliased, args, strict=True)]
        with tracing.noting_slips(f, given, keywords):
            result = python.apply(f, *given, **keywords)
        result = _released(result, tree.leaves([aliased[number] for number in positions]))
        if has_aux and (not isinstance(result, tuple | list) or len(result) != 2):
            refuse("with has_aux=True, the function must return a pair: (value, anything else)")
        chosen = tuple(aliased[number] for number in positions)
        value, aux = result if has_aux else (result, None)
        return Traced(chosen if np.iterable(argnums) else chosen[0], value, aux)

    def sources(self) -> list[Node]:
        found: list[Node] = tree.leaves(self.arguments)
        for node in found:
            require_float(node, "an argument that is differentiated")
        return found

    def gradient(self, name: str) -> tuple[Node, Any]:
        """And the value, which must be a scalar."""
        if self.value is None:
            refuse(f"{name} gave None; is a return missing?")
        if tree.flatten(self.value)[1] != tree.LEAF:
            refuse(f"{name} must return one scalar; for more, pass has_aux=True")
        value = as_node(self.value)
        problem = f"{name} must return a scalar, not {{}}; sum it, or use jacobian"
        require_type(value, TensorType(value.dtype, Shape()), problem)
        require_mode_for_weights(value, self.sources())
        # A gradient may not need the value that goes wrong. But watching must add no update.
        if scope.innermost().is_watched and not reachable([value], {})[1]:
            scope.add_effect(_alias(value))
        return value, gradients(value, self.arguments)


def _matched(nest: Any, model: Any, what: str, other: str) -> dict[Node, Node]:
    """From each float of `model`, to the node of the same type that `nest` has in its place."""
    nodes, structure = tree.flatten(model)
    try:
        leaves = structure.leaves_of(nest, statics=False)
    except TypeCheckError as error:
        refuse(f"{what} must be nested like {other}, but {error.problem}")
    found: dict[Node, Node] = {}
    for node, leaf, name in zip(nodes, leaves, structure.names(what), strict=True):
        if may_be_float(node):
            given = assigned(leaf, node.dtype)
            problem = f"{name} is {{}}, but its part of {other} is {node.type}"
            given = conformed(given, node.type, problem)
            found[node] = found[node] + given if node in found else given
    return found


def _or_zeros(found: Mapping[Node, Node], nest: Any) -> Any:
    return tree.map(lambda node: found[node] if node in found else like(node), nest)


@remakeable
def grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """The gradient of the scalar `f`, nested like the argument or arguments at `argnums`.

    With `has_aux`, `f` returns `(value, aux)` and the result is `(gradient, aux)`.

    >>> gorg.grad(gorg.grad(lambda x: x**3))(2.0)
    np.float64(12.0)
    """

    def grad(*args: Any, **keywords: Any) -> Any:
        traced = Traced.of(f, args, keywords, argnums, has_aux)
        _, gradient = traced.gradient(tracing.name_of(f))
        return (gradient, traced.aux) if has_aux else gradient

    return eager.transformed(f, grad)


@remakeable
def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """As `grad`, but giving `(value, gradient)`, or with `has_aux` `((value, aux), gradient)`.

    >>> gorg.jit(gorg.value_and_grad(lambda w: gorg.sum(w * w)))(np.array([1.0, 2.0]))
    (np.float64(5.0), array([2., 4.]))
    """

    def value_and_grad(*args: Any, **keywords: Any) -> Any:
        traced = Traced.of(f, args, keywords, argnums, has_aux)
        value, gradient = traced.gradient(tracing.name_of(f))
        return (value, traced.aux) if has_aux else value, gradient

    return eager.transformed(f, value_and_grad)


def vjp(f: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and the function that pulls a gradient of that back to each of `primals`.

    With `has_aux`, `f` returns `(value, aux)`, and `aux` comes third.

    >>> value, pull_back = gorg.vjp(lambda x, y: x * y, 2.0, 3.0)
    >>> value, pull_back(10.0)
    (np.float64(6.0), (np.float64(30.0), np.float64(20.0)))
    """
    eager.require_function(f)
    is_building = tracing.builds_nodes(tree.leaves(primals))
    evaluator = Evaluator(None)
    trace = functools.partial(Traced.of, f, primals, {}, range(len(primals)), has_aux)
    if is_building:
        with scope.tracing():
            traced = trace()
    else:
        once = eager.traced_once(trace, primals, lambda traced: (traced.value, traced.aux))
        traced = once.built or once.computed(evaluator)
    sources = traced.sources()
    outputs = tree.map(as_node, traced.value) if is_building else once.results[0]

    def pull_back(cotangent: Any) -> Any:
        seeds = _matched(cotangent, outputs, "the gradient", "the result")
        older = next(scope.serials)
        pairs = [(node, conjugate(seed)) for node, seed in seeds.items()]
        found = backpropagate(between(sources, seeds), pairs, sources)
        total = tree.map(conjugate, _or_zeros(found, traced.arguments))
        if is_building or tracing.builds_nodes(tree.leaves(cotangent)):
            return views.apart(total, older)
        return eager.compute(total, [], evaluator, commit=False)

    both = tree.map(views.copied, outputs), traced.aux
    value, aux = both if is_building else once.computed(evaluator)
    return (value, pull_back, aux) if has_aux else (value, pull_back)


def jvp(f: Callable[..., Any], primals: Any, tangents: Any, has_aux: bool = False) -> Any:
    """`f(*primals)`, and its derivative along `tangents`, which are nested like `primals`.

    The derivative of a result that is not a float is zeros. With `has_aux`, `f` returns
    `(value, aux)`, and `aux` comes third. An op needs no rule for forward mode, since its
    `sym_diff` is transposed. That fails only if `sym_diff` uses an op that has no derivative
    itself.

    >>> gorg.jvp(lambda x, y: x * y, (2.0, 3.0), (1.0, 0.0))
    (np.float64(6.0), np.float64(3.0))
    """
    eager.require_function(f)
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        refuse("primals and tangents are tuples, with an entry for each argument: (x,) and (v,)")

    def build() -> Any:
        traced = Traced.of(f, primals, {}, range(len(primals)), has_aux)
        sources = traced.sources()
        outputs = tree.map(as_node, traced.value)
        seeds = _matched(tuple(tangents), traced.arguments, "tangents", "primals")
        found = push_forward(between(sources, tree.leaves(outputs)), seeds)
        return outputs, _or_zeros(found, outputs), *[traced.aux] * has_aux

    return eager.built_or_computed(build, [*primals, *tangents])

"""Saying how a function is to be differentiated: by computing it again, or by a rule of its own."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gorg import tree
from gorg.errors import NoDerivativeError, TypeCheckError
from gorg.frontend import eager, tracing
from gorg.frontend.numpy import views
from gorg.frontend.python import tracing as python
from gorg.graph.bodies import Trace
from gorg.graph.node import Node, UniqueId, as_node, refuse
from gorg.graph.reverse import conjugate, may_be_float
from gorg.graph.walk import Older, ancestors, flatten_nodes
from gorg.ops import numbers
from gorg.ops.control.custom import CustomVjp
from gorg.ops.control.functions import checkpointed
from gorg.ops.effects.printing import After
from gorg.ops.elementwise.casting import assigned
from gorg.ops.elementwise.table import call
from gorg.ops.shapes.extents import conformed
from gorg.support.pickling import remakeable


@remakeable
def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """`(a -> b) -> a -> b`: the same function, of which reverse mode keeps only the arguments.

    The gradient computes it again, so memory is traded for time.

    >>> gorg.grad(gorg.checkpoint(lambda x: np.sin(x) ** 2))(0.0)
    np.float64(0.0)
    """
    eager.require_function(f)

    @functools.wraps(f, updated=())
    def checkpoint(*args: Any, **keywords: Any) -> Any:
        if not tracing.builds_nodes(tree.leaves((args, keywords))):
            return f(*args, **keywords)
        return checkpointed(lambda: python.apply(f, *args, **keywords))

    return checkpoint


class custom_vjp:
    """`(a -> b) -> a -> b`: the same function, whose gradient is given by `defvjp`. A decorator.

    The arguments at `nondiff_argnums` have no gradient, and come first in a call of `backward`.

    >>> @gorg.custom_vjp
    ... def clipped(x):
    ...     return x
    >>> clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))
    >>> gorg.grad(lambda x: 5 * clipped(x))(2.0)
    np.float64(1.0)
    """

    def __init__(self, f: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        eager.require_function(f)
        functools.update_wrapper(self, f, updated=())
        self._function = f
        self._fixed = sorted(tracing.argument_numbers(nondiff_argnums, "nondiff_argnums"))
        self._rules: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        """`forward(*args)` gives `(f(*args), residuals)`. Only the residuals are used.

        `backward(residuals, gradient)` gives a tuple: for each argument its gradient, or None.
        """
        eager.require_function(forward)
        eager.require_function(backward)
        self._rules = forward, backward

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if not tracing.builds_nodes(tree.leaves((args, keywords))):
            return self._function(*args, **keywords)
        bound = tracing.python_signature(self._function).bind(*args, **keywords)
        bound.apply_defaults()
        if bound.kwargs:
            refuse("a function with a rule of its own takes no keyword-only argument")
        return _Use(self._function, self._rules, self._fixed, bound.args).result()


class _Use:
    """One call, on nodes. The rule is traced only when needed, since it may call the function."""

    def __init__(
        self,
        function: Callable[..., Any],
        rules: Sequence[Callable[..., Any]] | None,
        fixed: Sequence[int],
        args: Sequence[Any],
    ) -> None:
        self._function = function
        self._name = tracing.name_of(function)
        self._rules = rules
        self._fixed = fixed
        leaves, self._structure = tree.flatten(list(args))
        # The caller may change an array before the rule is traced.
        self._leaves = [x.copy() if isinstance(x, np.ndarray) else x for x in leaves]
        self._places = [k for k, leaf in enumerate(self._leaves) if isinstance(leaf, Node)]

    def _arguments(self, nodes: Sequence[Node]) -> list[Any]:
        """The call's own, with these for its nodes."""
        leaves = list(self._leaves)
        for place, node in zip(self._places, nodes, strict=True):
            leaves[place] = (
                numbers.number(node) if numbers.is_number(leaves[place]) else views.copied(node)
            )
        return list(self._structure.fill(leaves))

    def result(self) -> Any:
        nodes = [as_node(self._leaves[place]) for place in self._places]
        stopped = [call("stop_gradient", node) for node in nodes]
        older = Older.than_now()
        returned = python.apply(self._function, *self._arguments(stopped))
        results, self._nesting = flatten_nodes(returned)
        if not results:
            return self._nesting.fill([])
        own = set(stopped)
        captured = (x for x in ancestors(results, stop=older) if x in older and x not in own)
        others = list(filter(may_be_float, captured))
        op = CustomVjp(self._name, len(results), len(nodes), len(others)).with_rule(self._rule)
        pairs = zip(op(*results, *nodes, *others), tree.leaves(returned), strict=True)
        outputs = (numbers.number(x) if numbers.is_number(y) else x for x, y in pairs)
        return self._nesting.fill(outputs)

    def _rule(
        self, nodes: Sequence[Node], results: Sequence[Node], grads: Sequence[Node]
    ) -> Sequence[Node | None]:
        if self._rules is None:
            refuse(f"{self._name} has no rule yet; call its defvjp", NoDerivativeError)
        forward, backward = self._rules
        trace = Trace()
        arguments = self._arguments(nodes)
        pair, _ = trace.call(lambda: python.apply(forward, *arguments))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            refuse(f"the forward rule of {self._name} must return a pair: (result, residuals)")
        kept = (as_node(x) for x in tree.leaves(pair[1]) if isinstance(x, Node))
        needed = ancestors(kept, trace.outside)
        if any(isinstance(x, UniqueId) and x not in trace.outside for x in needed):
            refuse(
                f"the forward rule of {self._name} draws other random numbers than {self._name}"
                " did; pass them in as an argument"
            )
        gradient = self._nesting.fill(views.copied(conjugate(grad)) for grad in grads)
        fixed = [arguments[k] for k in self._fixed]
        given, effects = trace.call(lambda: python.apply(backward, *fixed, pair[1], gradient))
        found = self._leaves_of(given)
        pulled: list[Node | None] = []
        for place, node in zip(self._places, nodes, strict=True):
            if found[place] is None or not may_be_float(node):
                pulled.append(None)
                continue
            grad = assigned(found[place], node.dtype)
            problem = f"the backward rule of {self._name} gave {{}} for an argument of {node.type}"
            grad = conformed(grad, node.type, problem)
            pulled.append(functools.reduce(After(), effects, conjugate(grad)))
        return pulled

    def _leaves_of(self, given: Any) -> list[Any]:
        """One for each leaf of the arguments. None stands for all of an argument."""
        parts = self._structure.children
        free = [k for k in range(len(parts)) if k not in self._fixed]
        if not isinstance(given, tuple | list) or len(given) != len(free):
            refuse(
                f"the backward rule of {self._name} must return a tuple of {len(free)}: a gradient"
                " or None for each argument"
            )
        grads = dict(zip(free, given, strict=True))
        found: list[Any] = []
        for number, structure in enumerate(parts):
            part = grads.get(number)
            if part is None:
                found += [None] * len(structure.names(""))
                continue
            try:
                found += structure.leaves_of(part, statics=False)
            except TypeCheckError as error:
                refuse(f"a gradient must be nested like its argument, but {error.problem}")
        return found

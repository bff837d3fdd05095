"""Define-by-run: values through `do` as they are asked for, and gradients through `do_diff`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gorg.errors import BadValueError
from gorg.graph import hooks, places
from gorg.graph.bodies import Nested
from gorg.graph.evaluate import Evaluator, evaluate, owned, read_only
from gorg.graph.node import Application, Constant, Node, array_constant, as_node, refuse, type_of
from gorg.graph.op import Dual, Op
from gorg.graph.reverse import gradients, may_be_float, pull_back, varying_nodes
from gorg.graph.walk import ancestors, flatten_nodes
from gorg.graph.watching import call_name, is_within
from gorg.ir.checks import Grade
from gorg.support.origins import differentiating
from gorg.types import dtypes
from gorg.types.constraints import Obligations


class Tape:
    """Remembers each node's value, so that Python code can look at it and decide what to build.

    With `watch`, the first NaN or infinity in a value or a gradient raises `NumericsError`.

    >>> x = gorg.input("x", "f64[]")
    >>> tape = gorg.Tape({x: 3.0})
    >>> y = x * x if tape.value(x) > 0 else -x
    >>> tape.backward(y)
    >>> tape.grad(x)
    np.float64(6.0)
    """

    def __init__(self, feed: Mapping[Node, Any] | None = None, *, watch: bool = False) -> None:
        self._evaluator = Evaluator(feed, watch=watch)
        self._duals: dict[Node, Dual] | None = None
        self._skipped: dict[Node, Node] = {}

    def value(self, node: Any) -> Any:
        """The value of a node, or of a nest of them. Each is computed once."""
        nodes, structure = flatten_nodes(node)
        return structure.fill(map(owned, self._evaluator.compute(nodes)))

    def backward(self, y: Node) -> None:
        """Find the gradient of the scalar `y` for every node, in place of any found before."""
        y = as_node(y)
        (value,) = self._evaluator.compute([y])
        if value.dtype in dtypes.COMPLEX:
            refuse(f"y must be real, not {type_of(value)}; take its abs or real")
        if value.ndim or value.dtype not in dtypes.FLOAT:
            refuse(f"y must be a float scalar, not {type_of(value)}")
        simplifier = self._evaluator.simplifier
        needed = ancestors([y], makers=simplifier.makers)
        every = dict.fromkeys(simplifier.makers[node] for node in needed if node.op is not None)
        path = hooks.rewrites.smoothed(every, ())
        nodes = list(dict.fromkeys([*needed, *(x for made in path for x in made.inputs)]))
        values = self._evaluator.compute(nodes)
        duals = {node: Dual(read_only(x)) for node, x in zip(nodes, values, strict=True)}
        duals[y].grad = np.ones((), value.dtype)
        watch = _GradientWatch(path, duals) if self._evaluator.is_watched else None
        _pull_back(path, y, duals, watch)
        self._duals = duals
        skipped = (x for node in ancestors([y]) for x in simplifier.skipped.get(node, ()))
        self._skipped = dict.fromkeys(filter(may_be_float, skipped), y)

    def grad(self, node: Any) -> Any:
        """The gradient from the last `backward`, for a node or a nest. Zeros where none reached."""
        if self._duals is None:
            refuse("there is no gradient before backward(y) has been called", BadValueError)
        duals = self._duals

        @places.on_values
        def of(leaf: Node) -> Any:
            if leaf in self._skipped:  # A rewrite skipped it, and so did `do_diff`.
                return self.value(gradients(self._skipped[leaf], leaf))
            found = duals.get(leaf, Dual(self._evaluator.compute([leaf])[0])).grad
            # As in `reverse.conjugate`: `do_diff` works with the conjugate of what users get.
            return owned(np.conj(found) if found.dtype in dtypes.COMPLEX else found)

        nodes, structure = flatten_nodes(node)
        return structure.fill(map(of, nodes))

    def __repr__(self) -> str:
        state = "no gradients yet" if self._duals is None else "and gradients"
        watched = ", watched" * self._evaluator.is_watched
        return f"<tape: {len(self._evaluator.computed)} values, {state}{watched}>"


@places.on_values
def _pull_back(
    path: Sequence[Application], y: Node, duals: Mapping[Node, Dual], watch: _GradientWatch | None
) -> None:
    reached = {y}
    for application in reversed(path):
        op = application.op
        pairs = zip(application.inputs, op.diff_wrt(), strict=True)
        flowing = [x for x, flag in pairs if flag and duals[x].value.dtype in dtypes.INEXACT]
        if not flowing or reached.isdisjoint(application.outputs):
            continue
        reached.update(flowing)
        inputs = [duals[node] for node in application.inputs]
        output = application.pack([duals[node] for node in application.outputs])
        with np.errstate(all="ignore"), differentiating(application.outputs[0]._origin):
            if watch and isinstance(op, Nested):
                op.do_diff(inputs, output, watch=True)
            else:
                op.do_diff(inputs, output)
            if watch:
                watch.test(application, flowing)


def derived_do_diff(op: Op, inputs: Sequence[Dual], output: Any) -> None:
    """`do_diff` for an op that has only `sym_diff`: that is built on constants, and evaluated."""
    gives_tuple = isinstance(output, tuple)
    outputs = output if gives_tuple else (output,)
    operands = tuple(array_constant(np.asarray(dual.value)) for dual in inputs)
    results = tuple(array_constant(np.asarray(dual.value)) for dual in outputs)
    grads = [array_constant(np.asarray(dual.grad)) for dual in outputs]
    application = Application(op, operands, Obligations(), gives_tuple, results)
    for dual, pulled in zip(inputs, evaluate(pull_back(application, grads)), strict=True):
        if pulled is not None:
            dual.grad = dual.grad + pulled


class _GradientWatch:
    """The rules of `watching.py`, for gradients that are arrays and have no nodes."""

    def __init__(self, path: Sequence[Application], duals: Mapping[Node, Dual]) -> None:
        self._duals = duals
        self._excused: set[Node] = set()
        # `do_diff` also finds the gradient of the 2 in `x**2`, which is NaN and is of no use.
        leaves = (x for x in duals if x.op is None and not isinstance(x, Constant))
        self._varying, _ = varying_nodes(path, leaves)

    def test(self, application: Application, flowing: Sequence[Node]) -> None:
        origin = application.outputs[0]._origin
        is_excused = not self._excused.isdisjoint(application.outputs) or any(
            Grade.of(self._duals[node].value) for node in application.inputs
        )
        for node in filter(self._varying.__contains__, flowing):
            found = Grade.of(self._duals[node].grad)
            if found is Grade.INFINITE and (is_excused or node in self._excused):
                self._excused.add(node)
            elif found and not is_within(node, origin):
                raise found.error(f"the gradient of {call_name(origin)} gave {{value}}")

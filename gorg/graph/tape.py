"""Define-by-run: values through `do` as they are asked for, and gradients through `do_diff`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gorg.errors import BadValueError, differentiating
from gorg.graph.evaluate import Dual, Evaluator, owned, read_only
from gorg.graph.nested import Nested
from gorg.graph.node import Application, Constant, Node, as_node, refuse, type_of
from gorg.graph.reverse import gradients, smoothed
from gorg.graph.walk import ancestors, applications, flatten_nodes
from gorg.graph.watching import call_name, is_within
from gorg.ir.checks import Grade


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
        if value.ndim or value.dtype.kind != "f":
            refuse(f"y must be a float scalar, not {type_of(value)}")
        written = ancestors([y])
        path = smoothed(applications(written), ())
        nodes = list(dict.fromkeys([*written, *(x for made in path for x in made.inputs)]))
        values = self._evaluator.compute(nodes)
        duals = {node: Dual(read_only(x)) for node, x in zip(nodes, values, strict=True)}
        duals[y].grad = np.ones((), value.dtype)
        reached, watch = {y}, _GradientWatch(nodes, duals) if self._evaluator.is_watched else None
        for application in reversed(path):
            flowing = [
                operand
                for operand, flag in zip(application.inputs, application.op.diff_wrt(), strict=True)
                if flag and duals[operand].value.dtype.kind == "f"
            ]
            if flowing and not reached.isdisjoint(application.outputs):
                reached.update(flowing)
                output = application.pack([duals[node] for node in application.outputs])
                op, inputs = application.op, [duals[node] for node in application.inputs]
                with np.errstate(all="ignore"), differentiating(application.outputs[0]._origin):
                    if watch and isinstance(op, Nested):
                        op.do_diff(inputs, output, watch=True)
                    else:
                        op.do_diff(inputs, output)
                    if watch:
                        watch.test(application, flowing)
        replaced = (x.replaces for x in applications(nodes) if x.replaces)
        self._duals, self._skipped = duals, {node: y for x in replaced for node in x.skipped}

    def grad(self, node: Any) -> Any:
        """The gradient from the last `backward`, for a node or a nest. Zeros where none reached."""
        if self._duals is None:
            refuse("there is no gradient before backward(y) has been called", BadValueError)
        duals = self._duals

        def of(leaf: Node) -> Any:
            if leaf in self._skipped:  # A stable formula went round it, and so did `do_diff`.
                return self.value(gradients(self._skipped[leaf], leaf))
            return owned(duals.get(leaf, Dual(self._evaluator.compute([leaf])[0])).grad)

        nodes, structure = flatten_nodes(node)
        return structure.fill(map(of, nodes))

    def __repr__(self) -> str:
        state = "no gradients yet" if self._duals is None else "and gradients"
        watched = ", watched" * self._evaluator.is_watched
        return f"<tape: {len(self._evaluator.computed)} values, {state}{watched}>"


class _GradientWatch:
    """The rules of `watching.py`, for gradients that are arrays and have no nodes."""

    def __init__(self, nodes: Sequence[Node], duals: Mapping[Node, Dual]) -> None:
        self._duals, self._excused = duals, set[Node]()
        # `do_diff` also finds the gradient of the 2 in `x**2`, which is NaN and is of no use.
        self._varying: set[Node] = set()
        for node in nodes:
            flags = zip(node.inputs, node.op.diff_wrt(), strict=True) if node.op else ()
            is_source = node.op is None and not isinstance(node, Constant)
            if is_source or any(flag and operand in self._varying for operand, flag in flags):
                self._varying.add(node)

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

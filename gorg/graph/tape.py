"""Define-by-run: values through `do` as they are asked for, and gradients through `do_diff`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from gorg.errors import BadValueError
from gorg.graph.evaluate import Dual, Evaluator, owned, read_only
from gorg.graph.node import Node, as_node, refuse, type_of
from gorg.graph.reverse import gradients
from gorg.graph.walk import ancestors, applications, flatten_nodes


class Tape:
    """Remembers each node's value, so that Python code can look at it and decide what to build.

    >>> x = gorg.input("x", "f64[]")
    >>> tape = gorg.Tape({x: 3.0})
    >>> y = x * x if tape.value(x) > 0 else -x
    >>> tape.backward(y)
    >>> tape.grad(x)
    np.float64(6.0)
    """

    def __init__(self, feed: Mapping[Node, Any] | None = None) -> None:
        self._evaluator = Evaluator(feed)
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
        nodes = ancestors([y])
        duals = {node: Dual(read_only(self._evaluator.computed[node])) for node in nodes}
        duals[y].grad = np.ones((), value.dtype)
        reached = {y}
        for application in reversed(applications(nodes)):
            flowing = [
                operand
                for operand, flag in zip(application.inputs, application.op.diff_wrt(), strict=True)
                if flag and duals[operand].value.dtype.kind == "f"
            ]
            if flowing and not reached.isdisjoint(application.outputs):
                reached.update(flowing)
                output = application.pack([duals[node] for node in application.outputs])
                with np.errstate(all="ignore"):
                    application.op.do_diff([duals[node] for node in application.inputs], output)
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

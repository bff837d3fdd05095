"""The contract of ops that hold bodies, which the drivers look inside."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from gorg.errors import Origin
from gorg.graph.bodies import Body
from gorg.graph.evaluate import Dual, Evaluator, evaluate
from gorg.graph.node import Application, Input, Node
from gorg.graph.op import Op
from gorg.graph.reverse import pull_back
from gorg.graph.walk import applications
from gorg.ir.builder import Builder
from gorg.ir.stages import Tensor
from gorg.types.solver import Obligations
from gorg.types.terms import TensorType, Type

Run: TypeAlias = Callable[[Body, Sequence[np.ndarray], int | None], list[np.ndarray]]
"""Also takes the position, if the body is that of a loop."""
Lower: TypeAlias = Callable[[Body, Sequence[Tensor]], list[Tensor]]


class Nested(Op):
    """Its result is always a tuple, and its scheme quantifies nothing.

    It defines `_bodies`, `_varying`, `_pull_back` and `_push_forward`, which do only what is asked.
    """

    __slots__ = ()

    def run(self, call: Run, results: Sequence[TensorType], *inputs: np.ndarray) -> Sequence[Any]:
        """`do`, given the types of its results and a way to compute a body."""
        raise NotImplementedError

    def trimmed(self, results: list[TensorType], read: Sequence[bool]) -> list[TensorType]:
        """The types that `run` is to give, if only some of its results are read."""
        return results

    def lower(self, builder: Builder, call: Lower, *inputs: Tensor) -> Sequence[Tensor]:
        raise NotImplementedError

    def sym_diff(self, inputs: Sequence[Node], output: Any, grad: Any) -> Sequence[Node | None]:
        return pull_back(Application(self, tuple(inputs), Obligations(), True, output), grad)

    def do(self, *inputs: Any) -> Any:
        feed = _feed(self.type().parameters, inputs)
        return evaluate(self(*feed), feed)

    def do_diff(self, inputs: Sequence[Dual], output: Any, *, watch: bool = False) -> None:
        feed = _feed(self.type().parameters, [dual.value for dual in inputs])
        outputs = self(*feed)
        grads = _feed([node.type for node in outputs], [dual.grad for dual in output])
        wanted = [dual.value.dtype.kind == "f" for dual in inputs]
        given = [node if array.dtype.kind == "f" else None for node, array in grads.items()]
        pulled = pull_back(applications(outputs)[0], given, wanted)
        evaluator = Evaluator(feed | grads, watch=watch)
        # Running the op again would repeat its effects.
        evaluator.computed.update(zip(outputs, (dual.value for dual in output), strict=True))
        found = [
            (dual, node) for dual, node in zip(inputs, pulled, strict=True) if node is not None
        ]
        for (dual, _), value in zip(found, evaluator.compute([x for _, x in found]), strict=True):
            dual.grad = dual.grad + value


def _feed(types: Sequence[Type], arrays: Sequence[Any]) -> dict[Node, Any]:
    tensors = (tensor for part in types for tensor in part.tensors())
    pairs = zip(tensors, arrays, strict=True)
    return {Input(tensor, Origin.here()): np.asarray(array) for tensor, array in pairs}

"""What loops and branches share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from gorg.graph.bodies import Body, Nested
from gorg.graph.evaluate import Evaluator, evaluate
from gorg.graph.node import Application, Input, Node
from gorg.graph.op import Dual
from gorg.graph.reverse import pull_back
from gorg.graph.walk import applications
from gorg.ops.base import BuiltIn
from gorg.support.origins import Origin
from gorg.types import dtypes
from gorg.types.constraints import Obligations
from gorg.types.terms import NestType, TensorType, Type


class Control(Nested, BuiltIn):
    """The first operand says how often or which body runs. The rest are the bodies' parameters."""

    __slots__ = ()

    def with_bodies(self, bodies: Sequence[Body]) -> Self:
        """The same op with others in place of its `bodies`."""
        raise NotImplementedError

    def grounded(self, first: TensorType) -> Self:
        """The same op with no type variable in its fields, from the type of its first operand."""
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
        wanted = [dual.value.dtype in dtypes.INEXACT for dual in inputs]
        given = [node if array.dtype in dtypes.INEXACT else None for node, array in grads.items()]
        pulled = pull_back(applications(outputs)[0], given, wanted)
        evaluator = Evaluator(feed | grads, watch=watch)
        # Running the op again would repeat its effects.
        evaluator.computed.update(zip(outputs, (dual.value for dual in output), strict=True))
        found = [
            (dual, node) for dual, node in zip(inputs, pulled, strict=True) if node is not None
        ]
        for (dual, _), value in zip(found, evaluator.compute([x for _, x in found]), strict=True):
            dual.grad = dual.grad + value


def types_of(nodes: Sequence[Node]) -> NestType:
    return NestType(tuple(node.type for node in nodes))


def _feed(types: Sequence[Type], arrays: Sequence[Any]) -> dict[Node, Any]:
    tensors = (tensor for part in types for tensor in part.tensors())
    pairs = zip(tensors, arrays, strict=True)
    return {Input(tensor, Origin.here()): np.asarray(array) for tensor, array in pairs}

"""What loops and branches share."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeAlias

import attrs
import numpy as np

from gorg.graph import scope
from gorg.graph.bodies import Body, Nested, given_sizes
from gorg.graph.evaluate import Evaluator, evaluate
from gorg.graph.node import Application, Input, Node
from gorg.graph.op import Dual
from gorg.graph.reverse import pull_back
from gorg.graph.walk import applications
from gorg.ops.base import BuiltIn
from gorg.ops.control import twins
from gorg.ops.control.ordering import is_small
from gorg.support.origins import Origin
from gorg.types import dtypes
from gorg.types.constraints import Obligations
from gorg.types.terms import NestType, TensorType, Type

Chain: TypeAlias = Sequence[Node]
"""The versions of an array that a body updates in place, from a parameter to a result."""


@attrs.frozen
class Reversed:
    """What going back through a loop or a branch gives, by the numbers of its operands."""

    grads: Mapping[int, Node] = attrs.Factory(dict)
    restored: Mapping[int, Node] = attrs.Factory(dict)
    """The arrays that it overwrote, as they were before, made from its results."""
    recorded: Sequence[Node] = ()
    """What it had to keep on the way forward: the further outputs of its twin."""


class Control(Nested, BuiltIn):
    """The first operand says how often or which body runs. The rest are the bodies' parameters."""

    __slots__ = ()

    is_loop: ClassVar[bool] = False

    def grounded(self, first: TensorType) -> Self:
        """The same op with no type variable in its fields, from the type of its first operand."""
        raise NotImplementedError

    def reversed(
        self,
        application: Application,
        grads: Sequence[Node | None],
        wanted: Sequence[bool],
        totals: Mapping[int, Node],
        undone: Collection[int],
    ) -> Reversed:
        """`_pull_back`, for use in a loop's gradient, where nothing may cost a whole array.

        The gradient of an operand that has one of the `totals` is added to that. What the results
        that are to be `undone` overwrote is restored, and is not itself needed.
        """
        raise NotImplementedError

    def can_accumulate(self, operand: int) -> bool:
        """Whether `reversed` takes a total for it."""
        return operand > 0

    def _pull_back(
        self, application: Application, grads: Sequence[Node | None], wanted: Sequence[bool]
    ) -> Sequence[Node | None]:
        found = self.reversed(application, grads, wanted, {}, ()).grads
        return [found.get(k) if flag else None for k, flag in enumerate(wanted)]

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
        with scope.binding(given_sizes([*feed, *grads])):
            pulled = pull_back(applications(outputs)[0], given, wanted)
        evaluator = Evaluator(feed | grads, watch=watch)
        # Running the op again would repeat its effects.
        evaluator.computed.update(zip(outputs, (dual.value for dual in output), strict=True))
        found = [
            (dual, node) for dual, node in zip(inputs, pulled, strict=True) if node is not None
        ]
        for (dual, _), value in zip(found, evaluator.compute([x for _, x in found]), strict=True):
            dual.grad = dual.grad + value


def chains_of(body: Body, results: Iterable[int]) -> dict[int, Chain]:
    """For those of its results that are a large parameter with some elements changed, or none."""
    makers = {node: made for made in twins.merged(body.applications) for node in made.outputs}
    parameters = body.parameter_set
    taken: set[Node] = set()
    found: dict[int, Chain] = {}
    for number in results:
        versions = [body.results[number]]
        while versions[-1] in makers and versions[-1] not in parameters:
            made = makers[versions[-1]]
            place = next(k for k, node in enumerate(made.outputs) if node is versions[-1])
            if place not in made.op._overwrites:
                break
            versions.append(made.inputs[made.op._overwrites[place]])
        if versions[-1] in parameters and versions[-1] not in taken and not is_small(versions[-1]):
            taken.add(versions[-1])
            found[number] = versions[::-1]
    return found


def types_of(nodes: Sequence[Node]) -> NestType:
    return NestType(tuple(node.type for node in nodes))


def _feed(types: Sequence[Type], arrays: Sequence[Any]) -> dict[Node, Any]:
    tensors = (tensor for part in types for tensor in part.tensors())
    pairs = zip(tensors, arrays, strict=True)
    return {Input(tensor, Origin.here()): np.asarray(array) for tensor, array in pairs}

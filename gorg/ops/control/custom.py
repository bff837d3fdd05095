"""The op behind `custom_vjp`: values that are computed already, and a rule for their gradient."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs

from gorg.errors import NoDerivativeError
from gorg.graph.bodies import parameter
from gorg.graph.node import Application, Node, like, refuse
from gorg.graph.reverse import backpropagate, between, may_be_float, pull_back, varying_nodes
from gorg.graph.walk import Older, ancestors, applications_of
from gorg.ops import saved
from gorg.ops.base import BuiltIn
from gorg.ops.lanes import Batcher, Lanes
from gorg.types.schemes import Scheme
from gorg.types.terms import NestType, Shape, TensorType
from gorg.types.variables import DTypeVar, RowVar

Rule: TypeAlias = Callable[[Sequence[Node], Sequence[Node], Sequence[Node]], Sequence[Node | None]]
"""From the arguments, the results and the gradients of those, to the gradients of the arguments."""


@saved.op(
    "CustomVjp", name=saved.TEXT, results=saved.COUNT, arguments=saved.COUNT, others=saved.COUNT
)
@attrs.frozen
class CustomVjp(BuiltIn):
    """The operands are a function's results, its arguments, and other floats that it captured."""

    name: str
    results: int
    arguments: int
    others: int
    rule: Rule | None = attrs.field(default=None, init=False)
    """It is Python, so a file does not have it."""

    title = "custom_vjp"

    def with_rule(self, rule: Rule | None) -> CustomVjp:
        op = CustomVjp(self.name, self.results, self.arguments, self.others)
        object.__setattr__(op, "rule", rule)
        return op

    @functools.cached_property
    def _type(self) -> Scheme:
        count = self.results + self.arguments + self.others
        operands = [TensorType(DTypeVar(), Shape((), RowVar())) for _ in range(count)]
        return Scheme.generalize(operands, NestType(tuple(operands[: self.results])))

    def type(self) -> Scheme:
        return self._type

    def is_valid(self, operands: int) -> bool:
        return self.results > 0 and self.results + self.arguments + self.others == operands

    def do(self, *inputs: Any) -> Any:
        return inputs[: self.results]

    def expand(self, *inputs: Any) -> Any:
        return inputs[: self.results]

    def diff_wrt(self) -> Sequence[bool]:
        return [False] * self.results + [True] * (self.arguments + self.others)

    def sym_diff(self, inputs: Sequence[Node], output: Any, grad: Any) -> Sequence[Node | None]:
        if self.rule is None:
            refuse(f"the rule of {self.name} was not saved with the graph", NoDerivativeError)
        given = inputs[self.results : self.results + self.arguments]
        return [*[None] * self.results, *self.rule(given, output, grad), *[None] * self.others]

    def _pull_back(
        self, application: Application, grads: Sequence[Node | None], wanted: Sequence[bool]
    ) -> Sequence[Node | None]:
        first = self.results + self.arguments
        for node, is_wanted in zip(application.inputs[first:], wanted[first:], strict=True):
            if is_wanted:
                refuse(
                    f"{self.name} has a rule only for its arguments, and closes over {node}, from"
                    f" {node._origin}; pass that as an argument",
                    NoDerivativeError,
                )
        return BuiltIn._pull_back(self, application, grads, wanted)

    def _push_forward(
        self, application: Application, tangents: Sequence[Node | None]
    ) -> Sequence[Node | None]:
        """The transpose of the rule, which has one only if it is linear. Clipping is not."""
        grads = [parameter(x.type) if may_be_float(x) else None for x in application.outputs]
        sources = [grad for grad in grads if grad is not None]
        older = Older.than(sources)
        pulled = pull_back(application, grads, [tangent is not None for tangent in tangents])
        pairs = zip(pulled, tangents, strict=True)
        seeds = [(x, tangent) for x, tangent in pairs if x is not None and tangent is not None]
        every = applications_of((node for node, _ in seeds), stop=older)
        varying, _ = varying_nodes(every, sources)
        found = backpropagate(every, seeds, sources)
        results = [None if grad is None else found.get(grad) for grad in grads]
        is_cut = any(
            not varying.isdisjoint(x.inputs) and varying.isdisjoint(x.outputs) for x in every
        )
        needed = ancestors((x for x in results if x is not None), stop=older)
        if is_cut or not set(sources).isdisjoint(needed):
            refuse(
                f"{self.name} has no forward mode, since its rule is not plainly linear in the"
                " gradient; use grad or vjp",
                NoDerivativeError,
            )
        return results

    def vmap(self, batch: Batcher, application: Application, inputs: list[Lanes]) -> list[Lanes]:
        """The same, with a rule that is mapped too."""
        rule = self.rule
        end = self.results + self.arguments
        types = [node.type for node in application.inputs]

        def mapped(*parts: Sequence[Node]) -> Sequence[Node | None]:
            assert rule is not None
            arguments = [*map(parameter, types[self.results : end])]
            results, grads = ([*map(parameter, types[: self.results])] for _ in range(2))
            own = [*arguments, *results, *grads]
            found = rule(arguments, results, grads)
            pulled = [like(x) if y is None else y for x, y in zip(arguments, found, strict=True)]
            given = dict(zip(own, (Lanes(x) for part in parts for x in part), strict=True))
            return [*map(batch.whole, batch.graph(between(own, pulled), given, pulled))]

        operands = [*map(batch.whole, inputs[:end]), *(x.node for x in inputs[end:])]
        return [*map(Lanes, self.with_rule(rule and mapped)(*operands))]

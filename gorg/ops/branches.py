"""The op behind `cond` and `switch`. A derivative is a branch that computes the arm again."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from gorg.graph.bodies import Body, parameter
from gorg.graph.forward import push_forward
from gorg.graph.nested import Lower, Nested, Run
from gorg.graph.node import Application, Node, like
from gorg.graph.reverse import backpropagate, varying_nodes
from gorg.ir.builder import Builder
from gorg.ir.stages import Tensor
from gorg.types.schemes import Scheme
from gorg.types.terms import NestType, Shape, TensorType
from gorg.types.variables import Element


@attrs.frozen
class Switch(Nested):
    """The operands are the number of an arm, and then the parameters, which all arms share."""

    arms: tuple[Body, ...]
    selector: Element

    def __str__(self) -> str:
        return "switch"

    @property
    def _bodies(self) -> tuple[Body, ...]:
        return self.arms

    @functools.cached_property
    def _type(self) -> Scheme:
        first = self.arms[0]
        parameters = TensorType(self.selector, Shape()), *(x.type for x in first.parameters)
        return Scheme(parameters, NestType(tuple(node.type for node in first.results)))

    def type(self) -> Scheme:
        return self._type

    def run(self, call: Run, results: Sequence[TensorType], *inputs: np.ndarray) -> Sequence[Any]:
        return call(self.arms[min(max(int(inputs[0]), 0), len(self.arms) - 1)], inputs[1:], None)

    def lower(self, builder: Builder, call: Lower, *inputs: Tensor) -> Sequence[Tensor]:
        return builder.branch(
            inputs[0], [functools.partial(call, x, inputs[1:]) for x in self.arms]
        )

    def _varying(self, inputs: Sequence[bool]) -> Sequence[bool]:
        found = []
        for arm in self.arms:
            nodes = varying_nodes(arm.applications, itertools.compress(arm.parameters, inputs[1:]))
            found.append([node in nodes[0] for node in arm.results])
        return [any(column) for column in zip(*found, strict=True)]

    def _pull_back(
        self, application: Application, grads: Sequence[Node | None], wanted: Sequence[bool]
    ) -> Sequence[Node | None]:
        own, inputs = self.arms[0].parameters, application.inputs
        given = {k: grad for k, grad in enumerate(grads) if grad is not None}
        seeds = {k: parameter(grad.type) for k, grad in given.items()}
        sources = list(itertools.compress(own, wanted[1:]))
        found = [
            backpropagate(
                arm.applications, [(arm.results[k], x) for k, x in seeds.items()], sources
            )
            for arm in self.arms
        ]
        reached = self._again(inputs, seeds, given, found, [sources] * len(self.arms))
        return [None, *map(dict(zip(sources, reached, strict=True)).get, own)]

    def _push_forward(
        self, application: Application, tangents: Sequence[Node | None]
    ) -> Sequence[Node | None]:
        own = self.arms[0].parameters
        given = {k: tangent for k, tangent in enumerate(tangents[1:]) if tangent is not None}
        seeds = {k: parameter(own[k].type) for k in given}
        start = {own[k]: seed for k, seed in seeds.items()}
        found = [push_forward(arm.applications, start) for arm in self.arms]
        return self._again(application.inputs, seeds, given, found, [x.results for x in self.arms])

    def _again(
        self,
        inputs: Sequence[Node],
        seeds: Mapping[int, Node],
        given: Mapping[int, Node],
        derivatives: Sequence[Mapping[Node, Node]],
        wanted: Sequence[Sequence[Node]],
    ) -> list[Node | None]:
        """The derivatives of the `wanted` nodes of the arm that is taken, if any arm has them.

        They are found from `seeds`, further parameters that stand for the nodes `given`.
        """
        pairs = list(zip(derivatives, wanted, strict=True))
        reached = [k for k in range(len(wanted[0])) if any(x[k] in found for found, x in pairs)]
        # Where each arm has a weight of its own, nearly every result is zero. So the zeros are
        # operands, made once for all arms.
        missing = [k for k in reached if not all(x[k] in found for found, x in pairs)]
        zeros = {k: like(wanted[0][k]) for k in missing}
        parameters = [*self.arms[0].parameters, *seeds.values(), *zeros.values()]
        rows = [[found[x[k]] if x[k] in found else zeros[k] for k in reached] for found, x in pairs]
        arms = tuple(Body(parameters, row, is_repeat=True) for row in rows)
        operands = [*inputs, *given.values(), *zeros.values()]
        results = Switch(arms, self.selector)(*operands) if reached else ()
        return [*map(dict(zip(reached, results, strict=True)).get, range(len(wanted[0])))]

"""The op behind `cond` and `switch`. A derivative is a branch that computes the arm again."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import attrs
import numpy as np

from gorg.graph.bodies import Body, Lower, Run, parameter
from gorg.graph.forward import push_forward
from gorg.graph.node import Application, Node, like
from gorg.graph.reverse import backpropagate, varying_nodes
from gorg.ir.builder import Builder
from gorg.ir.stages import Tensor
from gorg.ops import saved
from gorg.ops.base import BuiltIn
from gorg.ops.control.base import Control, types_of
from gorg.ops.elementwise.casting import astype
from gorg.ops.elementwise.table import where
from gorg.ops.lanes import Batcher, Lanes
from gorg.types import dtypes
from gorg.types.schemes import Scheme
from gorg.types.solver import Solver
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import Element


@saved.op(
    "Switch", arms=saved.tuple_of(saved.instance_of(Body)), selector=saved.instance_of(np.dtype)
)
@attrs.frozen
class Switch(Control):
    """The operands are the number of an arm, and then the parameters, which all arms share."""

    arms: tuple[Body, ...]
    selector: Element

    title = "switch"

    @property
    def bodies(self) -> tuple[Body, ...]:
        return self.arms

    def with_bodies(self, bodies: Sequence[Body]) -> Self:
        return attrs.evolve(self, arms=tuple(bodies))

    def grounded(self, first: TensorType) -> Self:
        return attrs.evolve(self, selector=first.dtype)

    @functools.cached_property
    def _type(self) -> Scheme:
        first = self.arms[0]
        parameters = TensorType(self.selector, Shape()), *(x.type for x in first.parameters)
        return Scheme(parameters, types_of(first.results))

    def type(self) -> Scheme:
        return self._type

    def run(self, call: Run, results: Sequence[TensorType], *inputs: np.ndarray) -> Sequence[Any]:
        nearest = min(max(int(inputs[0]), 0), len(self.arms) - 1)
        return call(self.arms[nearest], inputs[1:], None)

    def lower(self, builder: Builder, call: Lower, *inputs: Tensor) -> Sequence[Tensor]:
        arms = [functools.partial(call, arm, inputs[1:]) for arm in self.arms]
        return builder.branch(inputs[0], arms)

    def _varying(self, inputs: Sequence[bool]) -> Sequence[bool]:
        found = []
        for arm in self.arms:
            sources = itertools.compress(arm.parameters, inputs[1:])
            varying = varying_nodes(arm.applications, sources)[0]
            found.append([node in varying for node in arm.results])
        return [any(column) for column in zip(*found, strict=True)]

    def _pull_back(
        self, application: Application, grads: Sequence[Node | None], wanted: Sequence[bool]
    ) -> Sequence[Node | None]:
        own = self.arms[0].parameters
        given = {k: grad for k, grad in enumerate(grads) if grad is not None}
        seeds = {k: parameter(grad.type) for k, grad in given.items()}
        sources = list(itertools.compress(own, wanted[1:]))
        found = []
        for arm in self.arms:
            seeded = [(arm.results[k], seed) for k, seed in seeds.items()]
            by_node = backpropagate(arm.applications, seeded, sources)
            found.append([by_node.get(node) for node in sources])
        pulled = self._derivative(application, seeds, given, found, sources)
        by_source = dict(zip(sources, pulled, strict=True))
        return [None, *map(by_source.get, own)]

    def _push_forward(
        self, application: Application, tangents: Sequence[Node | None]
    ) -> Sequence[Node | None]:
        own = self.arms[0].parameters
        given = {k: tangent for k, tangent in enumerate(tangents[1:]) if tangent is not None}
        seeds = {k: parameter(own[k].type) for k in given}
        start = {own[k]: seed for k, seed in seeds.items()}
        found = []
        for arm in self.arms:
            by_node = push_forward(arm.applications, start)
            found.append([by_node.get(node) for node in arm.results])
        return self._derivative(application, seeds, given, found, self.arms[0].results)

    def _derivative(
        self,
        application: Application,
        seeds: Mapping[int, Node],
        given: Mapping[int, Node],
        found: Sequence[Sequence[Node | None]],
        wanted: Sequence[Node],
    ) -> list[Node | None]:
        """The derivative of each `wanted` node in the arm that is taken, if any arm has one.

        `found` has a row of them for each arm, with None for zeros. They are computed from
        `seeds`, further parameters that stand for the nodes `given`.
        """
        reached = [k for k in range(len(wanted)) if any(row[k] is not None for row in found)]
        # Where each arm has a weight of its own, nearly every result is zero. So the zeros are
        # operands, made once for all arms.
        zeros = {k: like(wanted[k]) for k in reached if any(row[k] is None for row in found)}
        parameters = [*self.arms[0].parameters, *seeds.values(), *zeros.values()]
        arms = []
        for row in found:
            own = {k: node for k, node in enumerate(row) if node is not None}
            results = [own[k] if k in own else zeros[k] for k in reached]
            arms.append(Body(parameters, results, is_repeat=True))
        operands = [*application.inputs, *given.values(), *zeros.values()]
        outputs = Switch(tuple(arms), self.selector)(*operands) if reached else ()
        by_number = dict(zip(reached, outputs, strict=True))
        return [by_number.get(k) for k in range(len(wanted))]

    def vmap(
        self, batch: Batcher, application: Application, inputs: list[Lanes]
    ) -> list[Lanes] | None:
        selector, *operands = inputs
        if not selector.differ:
            return self._same_arm(batch, selector.node, operands)
        ops = (made.op for arm in self.arms for made in arm.applications)
        if all(isinstance(op, BuiltIn) and op.is_speculatable for op in ops):
            return self._every_arm(batch, selector.node, operands)
        return None

    def _same_arm(self, batch: Batcher, selector: Node, operands: list[Lanes]) -> list[Lanes]:
        """All lanes take one arm, so it is still a branch."""
        first = self.arms[0]
        # What arms only hand on, as a gradient's zeros, gets its lanes once for all of them.
        read = {x for arm in self.arms for made in arm.applications for x in made.inputs}
        passed = {x for arm in self.arms for x in arm.results} - read
        pairs = zip(first.parameters, operands, strict=True)
        operands = [Lanes(batch.whole(x)) if own in passed else x for own, x in pairs]
        given = batch.parameters(first, [x.differ for x in operands])
        every = [True] * len(first.results)
        arms = tuple(batch.body(arm, given, every)[0] for arm in self.arms)
        outputs = attrs.evolve(self, arms=arms)(selector, *(x.node for x in operands))
        return [*map(Lanes, outputs)]

    def _every_arm(self, batch: Batcher, selector: Node, operands: list[Lanes]) -> list[Lanes]:
        """Each lane computes all the arms, and selects its own results."""
        given = dict(zip(self.arms[0].parameters, operands, strict=True))
        found = [batch.graph(arm.applications, given, arm.results) for arm in self.arms]
        chosen = [*map(batch.whole, found[0])]
        number = astype(selector, dtypes.U8) if selector.dtype is dtypes.BOOL else selector
        for earlier, (previous, results) in enumerate(itertools.pairwise(found)):
            for k, new in enumerate(results):
                if new.node is not previous[k].node:
                    is_later = batch.aligned(number > earlier, chosen[k].ndim - 1)
                    chosen[k] = where(is_later, batch.whole(new), chosen[k])
        return [*map(Lanes, chosen)]

    def is_valid(self, operands: int) -> bool:
        return bool(self.arms) and self.selector in dtypes.BITS

    def check_application(self, application: Application, solver: Solver) -> None:
        for arm in self.arms:
            solver.unify(types_of(arm.results), types_of(application.outputs))

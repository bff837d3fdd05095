"""The op behind `cond`, `switch` and `checkpoint`. Its gradient computes the arm again."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import attrs
import numpy as np

from gorg.graph import scope
from gorg.graph.bodies import Body, Lower, Run, given_sizes, parameter
from gorg.graph.forward import push_forward
from gorg.graph.node import Application, Node, like, splat
from gorg.graph.reverse import varying_nodes
from gorg.ir.builder import Builder
from gorg.ir.stages import Tensor
from gorg.ops import saved
from gorg.ops.base import BuiltIn, replaced
from gorg.ops.control.base import Chain, Control, Reversed, chains_of, types_of
from gorg.ops.control.reversal import Backward, Setting, reverse_body
from gorg.ops.control.twins import apply_twin
from gorg.ops.elementwise.casting import astype
from gorg.ops.elementwise.table import where
from gorg.ops.lanes import Batcher, Lanes
from gorg.ops.shapes.measuring import fitted
from gorg.types import dtypes
from gorg.types.constraints import Comparison
from gorg.types.local_sizes import Local
from gorg.types.schemes import Scheme
from gorg.types.solver import Solver
from gorg.types.terms import NestType, Shape, TensorType
from gorg.types.variables import Element


def _is_choice(value: Any) -> bool:
    match value:
        case (int(), int(axis), Local()):
            return saved.COUNT(value[0]) and saved.AXIS(axis)
    return False


_SAVED_FIELDS: dict[str, saved.Check] = {
    "arms": saved.tuple_of(saved.instance_of(Body)),
    "selector": saved.instance_of(np.dtype),
    "chosen": saved.tuple_of(_is_choice),
}


@saved.op("Switch", **_SAVED_FIELDS)
@attrs.frozen
class Switch(Control):
    """The operands are the number of an arm, and then the parameters, which all arms share."""

    arms: tuple[Body, ...]
    selector: Element
    chosen: tuple[tuple[int, int, Local], ...] = ()
    """Where the arm decides a size: the number of the result, the axis, and the size."""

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
        return Scheme(parameters, self._results(first))

    def _results(self, arm: Body) -> NestType:
        found = [node.type for node in arm.results]
        for number, axis, size in self.chosen:
            shape = found[number].shape
            axes = replaced(shape.sizes, axis, size.size)
            found[number] = TensorType(found[number].dtype, Shape(axes, shape.row))
        return NestType(tuple(found))

    @property
    def _binds(self) -> Sequence[Local]:
        return [size for _, _, size in self.chosen]

    @property
    def always_runs(self) -> bool:
        return len(self.arms) == 1

    @functools.cached_property
    def _chains(self) -> list[dict[int, Chain]]:
        sized = {number for number, _, _ in self.chosen}
        plain = [k for k in range(len(self.arms[0].results)) if k not in sized]
        return [chains_of(arm, plain) for arm in self.arms]

    @functools.cached_property
    def _overwrites(self) -> Mapping[int, int]:
        """What any arm updates in place, or hands on. Another arm may replace it whole."""
        free = {node: k for k, node in enumerate(self.arms[0].parameters, 1)}
        found: dict[int, int] = {}
        for chains in self._chains:
            for number, chain in chains.items():
                if number not in found and chain[0] in free:
                    found[number] = free.pop(chain[0])
        return found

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

    def reversed(
        self,
        application: Application,
        grads: Sequence[Node | None],
        wanted: Sequence[bool],
        totals: Mapping[int, Node],
        undone: Collection[int],
    ) -> Reversed:
        own = self.arms[0].parameters
        inputs = application.inputs
        given = {k: grad for k, grad in enumerate(grads) if grad is not None}
        seeds = {k: parameter(grad.type) for k, grad in given.items()}
        sums = {own[k - 1]: parameter(total.type) for k, total in totals.items()}
        finals = {k: parameter(application.outputs[k].type) for k in undone}
        lost = {own[self._overwrites[k] - 1]: self._overwrites[k] for k in undone}
        sources = list(itertools.compress(own, wanted[1:]))

        def reverse(arm: Body, chains: Mapping[int, Chain]) -> Backward:
            usable = {k: x for k, x in chains.items() if k in finals and x[0] in lost}
            starts = {chain[0] for chain in usable.values()}
            passing = [node for node in lost if node not in starts]
            setting = Setting([*usable.values()], [finals[k] for k in usable], passing)
            with arm.reopened(), scope.binding(given_sizes(seeds.values())):
                seeded = [(arm.results[k], fitted(x, arm.results[k])) for k, x in seeds.items()]
                return reverse_body(arm, seeded, sources, sums, setting)

        found = list(map(reverse, self.arms, self._chains if undone else [{}] * len(self.arms)))
        reached = [x for x in sources if any(y.grads.get(x) is not sums.get(x) for y in found)]
        grown = set(reached)
        if not reached and not undone:
            return Reversed()

        operands = {node: x for node, x in zip(own, inputs[1:], strict=True) if node not in lost}
        operands |= {seeds[k]: grad for k, grad in given.items()}
        operands |= {sums[own[k - 1]]: x for k, x in totals.items() if own[k - 1] in grown}
        operands |= {node: application.outputs[k] for k, node in finals.items()}
        records = [record for back in found for record in back.records]
        recorded = self._recording(application, found) if records else []
        for record, node in zip(records, recorded, strict=True):
            if record.tape is None:
                operands[record.parameter] = node
            else:
                operands |= {record.tape: node, record.parameter: splat((), dtypes.I64)}
        # Where each arm has a weight of its own, nearly every result is zero. So the zeros are
        # operands, made once for all arms.
        zeros = {x: like(x) for x in reached if any(x not in back.grads for back in found)}
        operands |= {node: node for node in zeros.values()}
        arms = tuple(
            Body(
                operands,
                [*((zeros | back.grads)[x] for x in reached), *(back.restored[x] for x in lost)],
                is_repeat=True,
            )
            for back in found
        )
        outputs = attrs.evolve(self, arms=arms, chosen=())(inputs[0], *operands.values())
        places = {node: k for k, node in enumerate(own, 1)}
        pulled = {places[node]: x for node, x in zip(reached, outputs, strict=False)}
        restored = dict(zip(lost.values(), outputs[len(reached) :], strict=True))
        return Reversed(pulled, restored, recorded)

    def _recording(self, application: Application, found: Sequence[Backward]) -> list[Node]:
        """The further outputs of a twin, in which each arm gives its own records."""
        records = [record for back in found for record in back.records]
        count = len(application.outputs)
        blanks = {
            x.parameter: like(x.value) if x.tape is None else splat((0,), x.value.dtype)
            for x in records
        }
        arms = []
        for arm, back in zip(self.arms, found, strict=True):
            more = blanks | {record.parameter: record.value for record in back.records}
            arms.append(arm.derived(arm.parameters, [*arm.results, *more.values()]))
        tapes = ((k, -1, x.length) for k, x in enumerate(records, count) if x.tape is not None)
        twin = attrs.evolve(self, arms=tuple(arms), chosen=(*self.chosen, *tapes))
        return apply_twin(twin, application.inputs, application, range(count))[count:]

    def _push_forward(
        self, application: Application, tangents: Sequence[Node | None]
    ) -> Sequence[Node | None]:
        """A twin, whose arms give the tangents too."""
        first = self.arms[0]
        count = len(first.results)
        given = {k: tangent for k, tangent in enumerate(tangents[1:]) if tangent is not None}
        seeds = {first.parameters[k]: parameter(first.parameters[k].type) for k in given}
        found = []
        for arm in self.arms:
            with arm.reopened():
                found.append(push_forward(arm.applications, seeds))
        pairs = list(zip(self.arms, found, strict=True))
        reached = [k for k in range(count) if any(arm.results[k] in row for arm, row in pairs)]
        if not reached:
            return [None] * count
        arms = []
        zeros = functools.cache(like)  # Many arms may hand on one operand.
        for arm, row in pairs:
            with arm.reopened():
                primals = (arm.results[k] for k in reached)
                pushed = [fitted(row[x], x) if x in row else zeros(x) for x in primals]
            arms.append(arm.derived([*arm.parameters, *seeds.values()], [*arm.results, *pushed]))
        places = {k: place for place, k in enumerate(reached, count)}
        more = ((places[k], axis, size) for k, axis, size in self.chosen if k in places)
        twin = attrs.evolve(self, arms=tuple(arms), chosen=(*self.chosen, *more))
        outputs = apply_twin(
            twin, [*application.inputs, *given.values()], application, range(count)
        )
        return [outputs[places[k]] if k in places else None for k in range(count)]

    def vmap(
        self, batch: Batcher, application: Application, inputs: list[Lanes]
    ) -> list[Lanes] | None:
        selector, *operands = inputs
        if not selector.differ:
            return self._same_arm(batch, selector.node, operands)
        if all(_cannot_fail(made) for arm in self.arms for made in arm.applications):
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
        if any(arm.index is not None for arm in self.arms):
            return False
        has_axes = all(
            arm.results[k].ndim >= -axis for k, axis, _ in self.chosen for arm in self.arms
        )
        return bool(self.arms) and self.selector in dtypes.BITS and has_axes

    def check_application(self, application: Application, solver: Solver) -> None:
        for arm in self.arms:
            solver.unify(self._results(arm), types_of(application.outputs))


def _cannot_fail(made: Application) -> bool:
    """Not even for a condition on sizes, which counts only in an arm that is taken."""
    conditions = (x for x in made.obligations.unsolved() if isinstance(x.constraint, Comparison))
    return isinstance(made.op, BuiltIn) and made.op.is_speculatable and not any(conditions)


@saved.op("Checkpoint", **_SAVED_FIELDS)
@attrs.frozen
class Checkpoint(Switch):
    """One arm, so that nothing in it is shared with its gradient. It undoes no update either."""

    title = "checkpoint"

    @property
    def _overwrites(self) -> Mapping[int, int]:
        return {}

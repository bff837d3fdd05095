"""The ops behind `scan` and `while_loop`.

A gradient is another loop, which goes the other way and computes each step again from the carries
that the first one stacked. So memory grows with the carry alone, whatever the body does.

    for t in range(n):              for t in reversed(range(n)):
        history[t] = c        =>        dc, dx[t], d = vjp(step, history[t], x[t], w)(dc)
        c = step(c, x[t], w)            dw += d
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, Self, TypeVar

import attrs
import numpy as np

from gorg.errors import BoundsError, NoDerivativeError
from gorg.graph.bodies import Body, Lower, Run, parameter, with_first_axis, without_first_axis
from gorg.graph.evaluate import concrete_shape
from gorg.graph.forward import push_forward
from gorg.graph.node import Application, Node, known_sizes, like, refuse, splat
from gorg.graph.reverse import backpropagate, pull_back, varying_nodes
from gorg.graph.specialize import ground_dtype
from gorg.graph.walk import applications
from gorg.ir.builder import Builder
from gorg.ir.stages import Tensor
from gorg.ops import saved
from gorg.ops.control.base import Control, types_of
from gorg.ops.control.branches import Switch
from gorg.ops.effects.printing import After
from gorg.ops.elementwise.casting import astype, widened
from gorg.ops.indexing.gathering import accumulated
from gorg.ops.lanes import Batcher, Lanes
from gorg.ops.shapes.layout import moveaxis
from gorg.types import dtypes
from gorg.types.schemes import Scheme
from gorg.types.sizes import Poly, Size
from gorg.types.solver import Solver
from gorg.types.terms import NestType, Shape, TensorType

_T = TypeVar("_T")
_TOO_LONG = "the condition still holds after max_steps={size} steps"

_SAVED_FIELDS: dict[str, saved.Check] = {
    "body": saved.instance_of(Body),
    "count": saved.optional(lambda size: isinstance(size, Poly) or saved.COUNT(size)),
    "carried": saved.COUNT,
    "scanned": saved.COUNT,
}


@attrs.frozen
class Looping(Control):
    """The operands are: a splat whose size is the count, the first carries, arrays to scan along
    their first axis, and what the body captured. The body takes the last three, with an element
    of each scanned array, and gives the next carries, then values to stack."""

    body: Body
    count: Size | None
    carried: int
    scanned: int = 0

    @property
    def bodies(self) -> tuple[Body, ...]:
        return (self.body,)

    def with_bodies(self, bodies: Sequence[Body]) -> Self:
        (body,) = bodies
        return attrs.evolve(self, body=body)

    def grounded(self, first: TensorType) -> Self:
        return self if self.count is None else attrs.evolve(self, count=first.shape.sizes[0])

    def split(self, parts: Sequence[_T]) -> tuple[list[_T], list[_T], list[_T]]:
        """One thing for each of the body's parameters: carries, scanned, captured."""
        end = self.carried + self.scanned
        return list(parts[: self.carried]), list(parts[self.carried : end]), list(parts[end:])

    @functools.cached_property
    def _type(self) -> Scheme:
        carries, scanned, captured = self.split(self.body.parameters)
        count = 0 if self.count is None else self.count
        states = [node.type for node in carries]
        parameters = [TensorType(dtypes.BOOL, Shape((count,))), *states]
        parameters += [with_first_axis(count, node) for node in scanned]
        parameters += [node.type for node in captured]
        stacks = [with_first_axis(count, node) for node in self.body.results[self.carried :]]
        return Scheme(tuple(parameters), NestType((*states, *stacks)))

    def type(self) -> Scheme:
        return self._type

    def on(self, *operands: Node) -> tuple[Node, ...]:
        outputs: tuple[Node, ...] = self(splat((self.count or 0,)), *operands)
        return outputs

    def _propagated(self, marked: Sequence[bool]) -> tuple[list[bool], list[bool]]:
        """Which of the body's parameters and results vary, on any turn, if the `marked` ones do."""
        flags = list(marked)
        while True:  # To a fixed point, since a carry that comes to vary is the next turn's input.
            sources = itertools.compress(self.body.parameters, flags)
            varying = varying_nodes(self.body.applications, sources)[0]
            results = [node in varying for node in self.body.results]
            carries = [a or b for a, b in zip(flags[: self.carried], results, strict=False)]
            if carries == flags[: self.carried]:
                return flags, carries + results[self.carried :]
            flags[: self.carried] = carries

    def _varying(self, inputs: Sequence[bool]) -> Sequence[bool]:
        return self._propagated(inputs[1:])[1]

    def _push_forward(
        self, application: Application, tangents: Sequence[Node | None]
    ) -> Sequence[Node | None]:
        """The same loop again, with a tangent beside each operand that has one."""
        body = self.body
        operands = application.inputs[1:]
        flags, varying = self._propagated([tangent is not None for tangent in tangents[1:]])
        seeds = {x: parameter(x.type) for x in itertools.compress(body.parameters, flags)}
        found = push_forward(body.applications, seeds)
        pushed = {
            k: found[node] if node in found else like(node)
            for k, node in enumerate(body.results)
            if varying[k]
        }
        given = [like(x) if t is None else t for x, t in zip(operands, tangents[1:], strict=True)]

        def beside(primals: Sequence[Node], duals: Sequence[Any]) -> list[Node]:
            """The carries and then their tangents, and likewise the scanned and the captured."""
            joined: list[Node] = []
            groups = zip(self.split(primals), self.split(duals), self.split(flags), strict=True)
            for own, more, marks in groups:
                joined += [*own, *itertools.compress(more, marks)]
            return joined

        parameters = beside(body.parameters, [*map(seeds.get, body.parameters)])
        both = Body(parameters, (*body.results[: self.carried], *pushed.values()), is_repeat=True)
        carried, scanned, _ = (len(marks) + sum(marks) for marks in self.split(flags))
        loop = attrs.evolve(self, body=both, carried=carried, scanned=scanned)
        outputs = loop.on(*beside(operands, given))
        ends = dict(zip(pushed, outputs[self.carried :], strict=True))
        return [ends.get(k) for k in range(len(body.results))]

    def vmap(
        self, batch: Batcher, application: Application, inputs: list[Lanes]
    ) -> list[Lanes] | None:
        """One loop whose step does all lanes."""
        operands = inputs[1:]
        differ = [x.differ for x in operands]
        while True:  # A carry differs between lanes from the start if it does after any turn.
            carried = differ[: self.carried]
            if not self._lanes_end_together(carried):
                return None
            body, results = batch.body(self.body, batch.parameters(self.body, differ), carried)
            if results[: self.carried] == carried:
                break
            differ[: self.carried] = results[: self.carried]
        starts, scanned, captured = self.split(operands)
        # Scanned and stacked arrays have the turns' axis first, and the lanes' axis after it.
        outputs = Looping.on(
            attrs.evolve(self, body=body),
            *(batch.whole(x) if flag else x.node for x, flag in zip(starts, carried, strict=True)),
            *(moveaxis(x.node, 0, 1) if x.differ else x.node for x in scanned),
            *(x.node for x in captured),
        )
        return [
            Lanes(moveaxis(node, 1, 0) if flag and number >= self.carried else node, flag)
            for number, (node, flag) in enumerate(zip(outputs, results, strict=True))
        ]

    def _lanes_end_together(self, carries_differ: Sequence[bool]) -> bool:
        return True

    def check_application(self, application: Application, solver: Solver) -> None:
        following = self.body.results[: self.carried]
        solver.unify(types_of(following), types_of(application.outputs[: self.carried]))


@saved.op("Scan", **_SAVED_FIELDS, reverse=saved.FLAG)
@attrs.frozen
class Scan(Looping):
    reverse: bool = False

    title = "scan"

    def on(self, *operands: Node) -> tuple[Node, ...]:
        """It also stacks each carry, which costs nothing unless a gradient comes to need that."""
        body = self.body
        stacked = set(body.results[self.carried :])
        carries = (node for node in body.parameters[: self.carried] if node not in stacked)
        more = [node for node in carries if node.type.shape.row is None]  # A stack needs a rank.
        full = Body(body.parameters, (*body.results, *more), body.effects, is_repeat=body.is_repeat)
        return Looping.on(attrs.evolve(self, body=full), *operands)[: len(body.results)]

    def trimmed(self, results: list[TensorType], read: Sequence[bool]) -> list[TensorType]:
        """A stack that is not read has no rows."""
        trimmed = list(results)
        for k, stack in enumerate(results[self.carried :], self.carried):
            if not read[k]:
                trimmed[k] = TensorType(stack.dtype, Shape((0, *stack.shape.sizes[1:])))
        return trimmed

    def run(self, call: Run, results: Sequence[TensorType], *inputs: np.ndarray) -> Sequence[Any]:
        carries, scanned, captured = self.split(inputs[1:])
        stacks = [np.empty(concrete_shape(x, {}), ground_dtype(x)) for x in results[self.carried :]]
        for turn in range(len(inputs[0]))[:: -1 if self.reverse else 1]:
            found = call(self.body, [*carries, *(x[turn, ...] for x in scanned), *captured], turn)
            carries = found[: self.carried]
            for stack, value in zip(stacks, found[self.carried :], strict=True):
                stack[turn : turn + 1] = value  # A slice, since a trimmed stack has no rows.
        return [*carries, *stacks]

    def lower(self, builder: Builder, call: Lower, *inputs: Tensor) -> Sequence[Tensor]:
        initial, scanned, captured = self.split(inputs[1:])

        def element(x: Tensor, position: Size) -> Tensor:
            return builder.map(x.shape[1:], lambda index: x.at((position, *index)))

        def step(position: Size, carries: list[Tensor]) -> list[Tensor]:
            return call(self.body, [*carries, *(element(x, position) for x in scanned), *captured])

        count = inputs[0].shape[0]
        is_derived = self.body.is_repeat  # A loop that the user wrote keeps its order.
        return builder.loop(count, initial, step, reverse=self.reverse, may_reorder=is_derived)

    def _history(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> list[Node]:
        """Each carry as it was before each turn."""
        carries = self.body.parameters[: self.carried]
        stacks = dict(zip(self.body.results[self.carried :], outputs[self.carried :], strict=True))
        if all(node in stacks for node in carries):
            return [stacks[node] for node in carries]
        for node in carries:  # A rank that was unknown when the loop was built is needed now.
            known_sizes(node)
        body = Body(
            self.body.parameters, self.body.results[: self.carried] + carries, is_repeat=True
        )
        return list(attrs.evolve(self, body=body).on(*inputs[1:])[self.carried :])

    def _pull_back(
        self, application: Application, grads: Sequence[Node | None], wanted: Sequence[bool]
    ) -> Sequence[Node | None]:
        body = self.body
        inputs = application.inputs
        outputs = application.outputs
        flags, varying = self._propagated(wanted[1:])

        # The numbers of the results that have a gradient, and a parameter that stands for each.
        states = [k for k in range(self.carried) if flags[k]]
        stacks = [k for k in range(self.carried, len(grads)) if varying[k] and grads[k] is not None]
        seeds = {k: parameter(body.parameters[k].type) for k in states}
        seeds |= {k: parameter(without_first_axis(outputs[k])) for k in stacks}

        # One turn's gradients, by the number of the body's parameter.
        seeded = [(body.results[k], seed) for k, seed in seeds.items()]
        found = backpropagate(body.applications, seeded, itertools.compress(body.parameters, flags))
        pulled = {k: found[x] for k, x in enumerate(body.parameters) if flags[k] and x in found}
        _, scanned, captured = self.split(range(len(flags)))
        scanned = [k for k in scanned if k in pulled]
        captured = [k for k in captured if k in pulled]
        totals = {k: parameter(widened(like(body.parameters[k])).type) for k in captured}

        # Its carries are the gradients of the first loop's carries, and of what that captured.
        parameters = [*(seeds[k] for k in states), *totals.values(), *(seeds[k] for k in stacks)]
        results = [pulled[k] if k in pulled else like(seeds[k]) for k in states]
        results += [accumulated(totals[k], pulled[k]) for k in captured]
        results += [pulled[k] for k in scanned]
        if not results:
            return [None] * len(inputs)
        backward = Scan(
            Body([*parameters, *body.parameters], results, is_repeat=True),
            self.count,
            carried=len(states) + len(captured),
            scanned=len(stacks) + self.carried + self.scanned,
            reverse=not self.reverse,
        )
        given = {k: like(outputs[k]) if g is None else g for k, g in enumerate(grads) if k in seeds}
        ends = backward.on(
            *(given[k] for k in states),
            *map(like, totals.values()),
            *(given[k] for k in stacks),
            *self._history(inputs, outputs),
            *inputs[1 + self.carried :],
        )
        by_parameter = dict(zip([*states, *captured, *scanned], ends, strict=True))
        by_parameter |= {k: astype(by_parameter[k], body.parameters[k].dtype) for k in captured}
        return [None, *(by_parameter.get(k) if flag else None for k, flag in enumerate(wanted[1:]))]

    def is_valid(self, operands: int) -> bool:
        return self.count is not None and self.carried + self.scanned < operands


@saved.op("While", **_SAVED_FIELDS)
@attrs.frozen
class While(Looping):
    """The first carry is the condition. It is an error for it to hold still after `count` turns."""

    title = "while_loop"

    def run(self, call: Run, results: Sequence[TensorType], *inputs: np.ndarray) -> Sequence[Any]:
        carries, _, captured = self.split(inputs[1:])
        for turn in itertools.count():
            if not carries[0]:
                break
            if self.count is not None and turn == len(inputs[0]):
                raise BoundsError(_TOO_LONG.format(size=turn))
            carries = call(self.body, [*carries, *captured], turn)
        return carries

    def lower(self, builder: Builder, call: Lower, *inputs: Tensor) -> Sequence[Tensor]:
        initial, _, captured = self.split(inputs[1:])
        count = None if self.count is None else inputs[0].shape[0]
        place = builder.place
        results = builder.loop(
            count, initial, lambda _, now: call(self.body, [*now, *captured]), while_first=True
        )
        if count is not None:
            # Lowering the body changed these, and the error is the loop's own.
            builder.label = str(self)
            builder.place = place
            builder.check(results[0], lambda going: going.equals(0), _TOO_LONG, count)
        return results

    def _pull_back(
        self, application: Application, grads: Sequence[Node | None], wanted: Sequence[bool]
    ) -> Sequence[Node | None]:
        """As a scan of `count` turns, of which those after the last do nothing."""
        if self.count is None:
            refuse(
                f"the while_loop at {application.outputs[0]._origin} has no reverse mode without"
                " max_steps; give it max_steps=, or use forward mode (jvp)",
                NoDerivativeError,
            )
        own = self.body.parameters
        ended = Body(own, own[: self.carried], is_repeat=True)
        going = Body(own, self.body.results, is_repeat=True)
        step = Switch((ended, going), own[0].dtype)
        scan = Scan(Body(own, step(own[0], *own), is_repeat=True), self.count, self.carried)
        (same,) = applications(scan.on(*application.inputs[1:]))
        # The scan would stop quietly at `count`. It is the loop itself that raises.
        grads = [None if x is None else After()(x, application.outputs[0]) for x in grads]
        return pull_back(same, [*grads, *[None] * (len(same.outputs) - len(grads))], wanted)

    def _lanes_end_together(self, carries_differ: Sequence[bool]) -> bool:
        return not carries_differ[0]

    def is_valid(self, operands: int) -> bool:
        return not self.scanned and len(self.body.results) == self.carried < operands

    def check_application(self, application: Application, solver: Solver) -> None:
        super().check_application(application, solver)
        condition = TensorType(dtypes.BOOL, Shape())
        solver.unify(types_of(application.outputs[:1]), NestType((condition,)))

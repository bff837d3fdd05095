"""What all loops share: their operands and results, their derivatives, and `vmap`.

A gradient is a scan that goes the other way, with the body that `reversal.py` makes. What that
needs from each turn is stacked by a twin of the first loop.

    for t in range(n):              for t in reversed(range(n)):
        history[t] = c        =>        dc, dx[t], dw = vjp(step, history[t], x[t], w)(dc, dw)
        c = step(c, x[t], w)
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self, TypeVar

import attrs
import numpy as np

from gorg.graph.bodies import Body, parameter, with_first_axis
from gorg.graph.forward import push_forward
from gorg.graph.node import Application, Node, like, splat
from gorg.graph.reverse import varying_nodes
from gorg.graph.specialize import ground_dtype
from gorg.ops import saved
from gorg.ops.control.base import Chain, Control, Reversed, chains_of, types_of
from gorg.ops.control.reversal import Record, Setting, piece_of, reverse_body
from gorg.ops.control.twins import apply_twin, outputs_to_use
from gorg.ops.elementwise.casting import astype, widened
from gorg.ops.lanes import Batcher, Lanes
from gorg.ops.shapes.layout import moveaxis
from gorg.ops.shapes.measuring import fitted
from gorg.types import dtypes, sizes
from gorg.types.local_sizes import Local
from gorg.types.schemes import Scheme
from gorg.types.sizes import Poly, Size
from gorg.types.solver import Solver
from gorg.types.terms import NestType, Shape, TensorType

POSITION = TensorType(dtypes.I64, Shape())

_T = TypeVar("_T")

SAVED_FIELDS: dict[str, saved.Check] = {
    "body": saved.instance_of(Body),
    "count": saved.optional(lambda size: isinstance(size, Poly) or saved.COUNT(size)),
    "carried": saved.COUNT,
    "scanned": saved.COUNT,
    "joined": saved.tuple_of(saved.instance_of(Local)),
}


@attrs.frozen
class Looping(Control):
    """The operands are: a splat whose size is the count, the first carries, arrays to scan along
    their first axis, and what the body captured. The body takes the last three, with an element
    of each scanned array, and gives the next carries, then values to stack, then pieces.

    A piece has one axis, whose length may differ from turn to turn. Its output has all the pieces
    end to end. After those outputs comes, for each, a stack of where the pieces start.
    """

    body: Body
    count: Size | None
    carried: int
    scanned: int = 0
    joined: tuple[Local, ...] = ()
    """The length of each output that is made of pieces."""

    is_loop = True

    @property
    def bodies(self) -> tuple[Body, ...]:
        return (self.body,)

    def with_bodies(self, bodies: Sequence[Body]) -> Self:
        (body,) = bodies
        return attrs.evolve(self, body=body)

    def grounded(self, first: TensorType) -> Self:
        return self if self.count is None else attrs.evolve(self, count=first.shape.sizes[0])

    @property
    def rows(self) -> Size:
        """How many each stack has."""
        return self.count or 0

    @property
    def first_piece(self) -> int:
        return len(self.body.results) - len(self.joined)

    def split(self, parts: Sequence[_T]) -> tuple[list[_T], list[_T], list[_T]]:
        """One thing for each of the body's parameters: carries, scanned, captured."""
        end = self.carried + self.scanned
        return list(parts[: self.carried]), list(parts[self.carried : end]), list(parts[end:])

    @functools.cached_property
    def _type(self) -> Scheme:
        carries, scanned, captured = self.split(self.body.parameters)
        results = self.body.results
        count = self.count or 0
        states = [node.type for node in carries]
        parameters = [TensorType(dtypes.BOOL, Shape((count,))), *states]
        parameters += [with_first_axis(count, node) for node in scanned]
        parameters += [node.type for node in captured]
        stacks = [with_first_axis(self.rows, x) for x in results[self.carried : self.first_piece]]
        pieces = zip(results[self.first_piece :], self.joined, strict=True)
        tapes = [TensorType(node.dtype, Shape((length.size,))) for node, length in pieces]
        starts = [TensorType(dtypes.I64, Shape((self.rows,)))] * len(tapes)
        return Scheme(tuple(parameters), NestType((*states, *stacks, *tapes, *starts)))

    def type(self) -> Scheme:
        return self._type

    def on(self, *operands: Node) -> tuple[Node, ...]:
        outputs: tuple[Node, ...] = self(splat((self.count or 0,)), *operands)
        return outputs

    @property
    def _binds(self) -> Sequence[Local]:
        return self.joined

    @functools.cached_property
    def _chains(self) -> dict[int, Chain]:
        """Of the carries that stay in their own memory, or that only change places."""
        chains = chains_of(self.body, range(self.carried))
        count = None
        while count != len(chains):
            count = len(chains)
            kept = {self.body.parameters[k] for k in chains}
            chains = {k: chain for k, chain in chains.items() if chain[0] in kept}
        return chains

    @property
    def _overwrites(self) -> Mapping[int, int]:
        return {k: 1 + k for k in self._chains}

    def can_accumulate(self, operand: int) -> bool:
        return operand > self.carried + self.scanned

    def _collected(
        self, results: Sequence[TensorType], turns: Sequence[Sequence[np.ndarray]], order: int = 1
    ) -> list[np.ndarray]:
        """For `run`: the outputs after the carries, from what each turn gave for them."""
        stacks = []
        for k, tensor in enumerate(results[self.carried : self.first_piece]):
            rows = [found[k] for found in turns[::order]] if tensor.shape.sizes[0] != 0 else []
            shape = [max(sizes.evaluate(size, {}), 0) for size in tensor.shape.sizes[1:]]
            stacks.append(np.array(rows, ground_dtype(tensor)).reshape(len(rows), *shape))
        starts = []
        for k in range(self.first_piece, len(self.body.results)):
            pieces = [np.empty(0, ground_dtype(results[k]))]
            pieces += [found[k - self.carried] for found in turns]
            stacks.append(np.concatenate(pieces))
            starts.append(np.cumsum([*map(len, pieces)], dtype=np.int64)[:-1][::order])
        return stacks + starts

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
        return self._propagated(inputs[1:])[1] + [False] * len(self.joined)

    def _twin(
        self, twin: Looping, operands: Sequence[Node], application: Application, places: list[int]
    ) -> list[Node]:
        """`places` says where each of this body's results is among the twin's."""
        starts = [place + len(twin.joined) for place in places[self.first_piece :]]
        return apply_twin(twin, [application.inputs[0], *operands], application, places + starts)

    def _push_forward(
        self, application: Application, tangents: Sequence[Node | None]
    ) -> Sequence[Node | None]:
        """A twin, with a tangent beside each operand and result that has one."""
        body = self.body
        operands = application.inputs[1:]
        flags, varying = self._propagated([tangent is not None for tangent in tangents[1:]])
        seeds = {x: parameter(x.type) for x in itertools.compress(body.parameters, flags)}
        with body.reopened():
            found = push_forward(body.applications, seeds)
            pushed = [fitted(found[x], x) if x in found else like(x) for x in body.results]
        given = [like(x) if t is None else t for x, t in zip(operands, tangents[1:], strict=True)]

        taken = functools.partial(_beside, flags, [self.carried, self.carried + self.scanned])
        made = functools.partial(_beside, varying, [self.carried, self.first_piece])
        numbers = range(len(body.results))
        order = made(numbers, [~k for k in numbers])  # A tangent has the complement of its number.
        parameters = taken(body.parameters, [*map(seeds.get, body.parameters)])
        both = body.derived(parameters, made(body.results, pushed))
        carried, scanned, _ = (len(marks) + sum(marks) for marks in self.split(flags))
        joined = (*self.joined, *itertools.compress(self.joined, varying[self.first_piece :]))
        loop = attrs.evolve(self, body=both, carried=carried, scanned=scanned, joined=joined)
        places = [order.index(k) for k in numbers]
        outputs = self._twin(loop, taken(operands, given), application, places)
        ends = dict(zip(order, outputs, strict=False))
        return [ends.get(~k) for k in range(len(application.outputs))]

    def _recording(
        self, application: Application, records: Sequence[Record]
    ) -> tuple[Looping, Sequence[Node]]:
        """A twin that gives the records too, if this loop does not, and its outputs."""
        results = self.body.results
        known = set(results[self.carried : self.first_piece])
        stacked = [x.value for x in records if x.tape is None and x.value not in known]
        pieces = [x for x in records if x.tape is not None]
        loop = self._with_rows()
        if loop is self and not stacked and not pieces:
            return self, outputs_to_use(application)
        if not known and not stacked:  # Only a stack shows how many turns there were.
            stacked.append(splat(()))
        end = self.first_piece
        more = [*results[:end], *stacked, *results[end:], *(x.value for x in pieces)]
        joined = (*self.joined, *(x.length for x in pieces))
        loop = attrs.evolve(loop, body=self.body.derived(self.body.parameters, more), joined=joined)
        places = [k + len(stacked) * (k >= end) for k in range(len(results))]
        return loop, self._twin(loop, application.inputs[1:], application, places)

    def _with_rows(self) -> Self:
        """One that can have stacks."""
        return self

    def reversed(
        self,
        application: Application,
        grads: Sequence[Node | None],
        wanted: Sequence[bool],
        totals: Mapping[int, Node],
        undone: Collection[int],
    ) -> Reversed:
        body = self.body
        own = body.parameters
        outputs = outputs_to_use(application)
        flags, varying = self._propagated(wanted[1:])
        carries, scanned, captured = self.split(range(len(own)))

        # The operands of the backward loop, by the parameter that each is for.
        first: dict[Node, Node] = {}
        along: dict[Node, Node] = {}
        fixed: dict[Node, Node] = {}

        def passed(into: dict[Node, Node], operand: Node, tensor: TensorType) -> Node:
            node = parameter(tensor)
            into[node] = operand
            return node

        states = [k for k in carries if flags[k]]
        seeds = {}
        for k in states:
            grad = grads[k]
            seeds[k] = passed(first, like(outputs[k]) if grad is None else grad, own[k].type)
        sums = {}
        for k in itertools.compress(captured, flags[len(own) - len(captured) :]):
            start = totals[k + 1] if k + 1 in totals else like(widened(like(own[k])))
            sums[k] = parameter(TensorType(start.dtype, own[k].type.shape)), start
        finals = {k: parameter(own[k].type) for k in self._chains}
        starts = {chain[0] for chain in self._chains.values()}
        setting = Setting(
            chains=[*self._chains.values()],
            finals=[*finals.values()],
            passing={own[k] for k in carries} - starts,
            varying=[own[k] for k in scanned],
            is_loop=True,
            optional={x[0] for k, x in self._chains.items() if x[0] is own[k] and k not in undone},
        )
        with body.reopened():
            for k, grad in enumerate(grads[: len(body.results)]):
                if k < self.carried or grad is None or not varying[k]:
                    continue
                if k < self.first_piece:
                    seeds[k] = passed(along, grad, body.results[k].type)
                else:
                    start = passed(along, outputs[k + len(self.joined)], POSITION)
                    seeds[k] = piece_of(passed(fixed, grad, grad.type), start, body.results[k])
            seeded = [(body.results[k], seed) for k, seed in seeds.items()]
            sources = list(itertools.compress(own, flags))
            running = {own[k]: total for k, (total, _) in sums.items()}
            back = reverse_body(body, seeded, sources, running, setting)
            results = [back.grads[own[k]] if own[k] in back.grads else like(own[k]) for k in states]
        returning = [k for k in self._chains if own[k] in back.restored]
        first |= {finals[k]: outputs[k] for k in returning}
        results += [back.restored[own[k]] for k in returning]
        added = [k for k, (total, _) in sums.items() if back.grads[own[k]] is not total]
        first.update(sums[k] for k in added)
        stacked = [k for k in scanned if own[k] in back.grads]
        results += [back.grads[own[k]] for k in (*added, *stacked)]
        if not states and not added and not stacked and not undone:
            return Reversed()

        forward, kept = self._recording(application, back.records)
        for record in back.records:
            place = forward._place_of(record)
            if record.tape is not None:
                fixed[record.tape] = kept[place]
                place += len(forward.joined)
            along[record.parameter] = kept[place]
        along |= {own[k]: application.inputs[1 + k] for k in scanned}
        fixed |= {own[k]: application.inputs[1 + k] for k in captured}
        steps = Body([*first, *along, *fixed], results, is_repeat=True, index=body.index)
        backward = self._backward(steps, forward.rows, len(first), len(along))
        ends = iter(backward.on(*first.values(), *along.values(), *fixed.values()))
        found = {1 + k: next(ends) for k in states}
        restored = {1 + k: next(ends) for k in returning}
        found |= {1 + k: next(ends) for k in (*added, *stacked)}
        found |= {1 + k: astype(found[1 + k], own[k].dtype) for k in added if k + 1 not in totals}
        earlier = set(outputs)
        return Reversed(found, restored, [node for node in kept if node not in earlier])

    def _backward(self, body: Body, count: Size, carried: int, scanned: int) -> Looping:
        """A scan that meets the turns in the other order."""
        raise NotImplementedError

    def _place_of(self, record: Record) -> int:
        """Among the results of a twin that gives it."""
        if record.tape is not None:
            return self.first_piece + self.joined.index(record.length)
        results = self.body.results
        return next(k for k in range(self.carried, self.first_piece) if results[k] is record.value)

    def vmap(
        self, batch: Batcher, application: Application, inputs: list[Lanes]
    ) -> list[Lanes] | None:
        """One loop whose step does all lanes."""
        operands = inputs[1:]
        differ = [x.differ for x in operands]
        batch = batch.in_loop()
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
        outputs = attrs.evolve(self, body=body).on(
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

    def is_valid(self, operands: int) -> bool:
        pieces = self.body.results[max(self.first_piece, 0) :]
        fits = self.carried <= self.first_piece and self.carried + self.scanned < operands
        return fits and all(node.ndim == 1 for node in pieces)

    def check_application(self, application: Application, solver: Solver) -> None:
        following = self.body.results[: self.carried]
        solver.unify(types_of(following), types_of(application.outputs[: self.carried]))


def _beside(
    marks: Sequence[bool], ends: Sequence[int], primals: Sequence[Any], duals: Sequence[Any]
) -> list[Any]:
    """The carries and then their tangents, if marked, and likewise for each further kind."""
    joined: list[Any] = []
    for span in itertools.starmap(slice, itertools.pairwise([0, *ends, None])):
        joined += [*primals[span], *itertools.compress(duals[span], marks[span])]
    return joined

"""What `vmap` does: turning a graph for one lane into a graph for all of them.

Most built-in ops already treat their leading axes alike, and their schemes show it. The few that
do not have a rule here. Any other op runs in a loop over the lanes.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence

import attrs

from gorg.graph.bodies import Body, parameter, with_first_axis
from gorg.graph.node import Application, Node, blank, known_sizes
from gorg.graph.op import Op
from gorg.graph.reverse import between
from gorg.graph.walk import Older, ancestors
from gorg.ops.base import BuiltIn
from gorg.ops.branches import Switch
from gorg.ops.broadcasting import BroadcastTo, SumTo
from gorg.ops.by_indices import ByIndices, ByIndicesDiff
from gorg.ops.casting import Cast, astype
from gorg.ops.creation import iota
from gorg.ops.effects import After
from gorg.ops.elementwise import Elementwise, where
from gorg.ops.gathering import Gather, Put, positions_along
from gorg.ops.layout import Rearrange, Reshape, rearrange
from gorg.ops.loops import Looping, Scan, While
from gorg.ops.matmul import MatMul
from gorg.ops.reductions import Reduce
from gorg.ops.slicing import Concat, Slice, Unslice
from gorg.types import dtypes
from gorg.types.constraints import Broadcast
from gorg.types.sizes import Size

# These cannot fail, and pass on a zero gradient as zero whatever their operands are. So a lane
# may compute an arm made of them that it does not take.
_HARMLESS = (Elementwise, Cast, BroadcastTo, SumTo, Rearrange, Reshape, Slice, Unslice, Concat)


@attrs.frozen
class Lanes:
    """What a node of one lane's graph is in all of them."""

    node: Node
    differ: bool = True
    """Whether `node` has a first axis for the lanes. If not, it is the value of each."""


def moved_axis(x: Node, source: int, target: int) -> Node:
    order: list[int | None] = [axis for axis in range(x.ndim) if axis != source]
    order.insert(target, source)
    return rearrange(x, x.ndim, order)


def _padded(x: Node, rank: int) -> Node:
    """With axes of size 1 after the first, so that the rest line up with a lane of this rank."""
    return rearrange(x, x.ndim - 1, [*[None] * (rank + 1 - x.ndim), *range(x.ndim - 1)])


def _outputs(op: Op, operands: Iterable[Node]) -> Sequence[Node]:
    result = op(*operands)
    return result if isinstance(result, tuple) else [result]


@attrs.frozen
class Batch:
    count: Size

    def graph(
        self, every: Iterable[Application], given: Mapping[Node, Lanes], wanted: Iterable[Node]
    ) -> list[Lanes]:
        """What the `wanted` nodes become, when those that are `given` are replaced."""
        known = dict(given)

        def lanes(node: Node) -> Lanes:
            return known.get(node) or Lanes(node, differ=False)

        for application in every:
            if known.keys().isdisjoint(application.inputs):
                continue
            older = Older.than_now()
            found = self._apply(application, [*map(lanes, application.inputs)])
            known.update(zip(application.outputs, found, strict=True))
            for node in ancestors((x.node for x in found), stop=older):
                if node not in older:  # An error in a call is to name the line that is at fault.
                    node._origin = application.outputs[0]._origin
        return [*map(lanes, wanted)]

    def whole(self, x: Lanes) -> Node:
        """With an axis for the lanes, even if they are all the same."""
        result: Node = x.node
        return result if x.differ else BroadcastTo()(result, self._blank(result))

    def _blank(self, lane: Node) -> Node:
        return blank((self.count, *known_sizes(lane)))

    def _apply(self, application: Application, inputs: list[Lanes]) -> Sequence[Lanes]:
        op, first = application.op, application.outputs[0]
        if not any(x.differ for x in inputs):
            return [Lanes(node, False) for node in _outputs(op, (x.node for x in inputs))]
        if (operands := self._by_scheme(application, inputs)) is not None:
            return [*map(Lanes, _outputs(op, operands))]
        if isinstance(op, Looping) and (found := self._loop(op, inputs[1:])):
            return found
        if isinstance(op, Switch) and (found := self._switch(op, inputs[0], inputs[1:])):
            return found
        if (result := self._by_rule(op, inputs, first)) is not None:
            return [Lanes(result)]
        own = [parameter(node.type) for node in application.inputs]
        if (simpler := _in_other_terms(op, own)) is not None:
            given = dict(zip(own, inputs, strict=True))
            return self.graph(between(own, [simpler]), given, [simpler])
        return self._one_by_one(op, own, inputs)

    def _by_scheme(self, application: Application, inputs: list[Lanes]) -> list[Node] | None:
        """The operands, if an axis put in front of them is one that the op passes through."""
        if not isinstance(application.op, BuiltIn):
            return None
        scheme = application.op.type()
        rows = [tensor.shape.row for part in scheme.parameters for tensor in part.tensors()]
        (shape, *others) = (tensor.shape for tensor in scheme.result.tensors())
        joins = (x for x in scheme.conditions if isinstance(x, Broadcast))
        stretched = {x.row for join in joins if join.result.row is shape.row for x in join.operands}
        needed = itertools.compress(rows, (x.differ for x in inputs))
        if shape.row is None or any(other.row is not shape.row for other in others):
            return None
        if not {shape.row, *stretched}.issuperset(needed):
            return None
        leading = application.outputs[0].ndim - len(shape.sizes)
        operands = []
        for x, row, part in zip(inputs, rows, scheme.parameters, strict=True):
            (tensor,) = part.tensors()
            if row is shape.row:
                operands.append(self.whole(x))
            else:
                rank = leading + len(tensor.shape.sizes)
                operands.append(_padded(x.node, rank) if x.differ else x.node)
        return operands

    def _by_rule(self, op: Op, inputs: list[Lanes], lane: Node) -> Node | None:
        result: Node
        x, *rest = inputs
        match op:
            case Reshape(rank, new_rank):
                result = Reshape(rank + 1, new_rank + 1)(self.whole(x), self._blank(lane))
            case SumTo():
                full = self.whole(x)
                total = op(full, _padded(self._blank(lane), full.ndim - 1))
                result = rearrange(
                    total, full.ndim - 1, range(full.ndim - 1 - lane.ndim, full.ndim - 1)
                )
            case Gather(rank):
                positions = [*map(self.whole, rest)]
                result = Gather(rank + 1)(x.node, self._numbers(positions[0]), *positions)
            case Put(rank):
                whole, values, *positions = map(self.whole, inputs)
                result = attrs.evolve(op, rank=rank + 1)(
                    whole, values, self._numbers(values), *positions
                )
            case After():
                result = op(self.whole(x), rest[0].node)
            case _:
                return None
        return result

    def _numbers(self, model: Node) -> Node:
        """The number of each element's lane."""
        result: Node = BroadcastTo()(
            _padded(iota(self.count), model.ndim - 1), blank(model.type.shape)
        )
        return result

    def _one_by_one(self, op: Op, own: list[Node], inputs: list[Lanes]) -> list[Lanes]:
        pairs = sorted(zip(own, inputs, strict=True), key=lambda pair: not pair[1].differ)
        body = Body((node for node, _ in pairs), _outputs(op, own))
        scan = Scan(body, self.count, carried=0, scanned=sum(x.differ for x in inputs))
        return [*map(Lanes, scan.on(*(x.node for _, x in pairs)))]

    def _parameters(self, body: Body, flags: Sequence[bool]) -> dict[Node, Lanes]:
        marked = itertools.compress(body.parameters, flags)
        return {node: Lanes(parameter(with_first_axis(self.count, node))) for node in marked}

    def _body(
        self, body: Body, given: Mapping[Node, Lanes], differ: Sequence[bool]
    ) -> tuple[Body, list[bool]]:
        """And which results differ between lanes: at least those that `differ` marks."""
        found = self.graph(body.applications, given, [*body.results, *body.effects])
        results, effects = found[: len(body.results)], found[len(body.results) :]
        flags = [x.differ or any(differ[k : k + 1]) for k, x in enumerate(results)]
        return Body(
            (given[node].node if node in given else node for node in body.parameters),
            (self.whole(x) if flag else x.node for x, flag in zip(results, flags, strict=True)),
            (x.node for x in effects),
            is_repeat=body.is_repeat,
        ), flags

    def _loop(self, op: Looping, inputs: list[Lanes]) -> list[Lanes] | None:
        """One loop whose step does all lanes, unless they may end at different turns."""
        flags = [x.differ for x in inputs]
        while True:
            carried = flags[: op.carried]
            if isinstance(op, While) and carried[0]:
                return None
            body, results = self._body(op.body, self._parameters(op.body, flags), carried)
            if results[: op.carried] == carried:
                break
            flags[: op.carried] = results[: op.carried]
        starts, scanned, captured = op.split(inputs)
        outputs = Looping.on(
            attrs.evolve(op, body=body),
            *(self.whole(x) if flag else x.node for x, flag in zip(starts, carried, strict=True)),
            *(moved_axis(x.node, 0, 1) if x.differ else x.node for x in scanned),
            *(x.node for x in captured),
        )
        return [
            Lanes(moved_axis(node, 1, 0) if flag and number >= op.carried else node, flag)
            for number, (node, flag) in enumerate(zip(outputs, results, strict=True))
        ]

    def _switch(self, op: Switch, selector: Lanes, inputs: list[Lanes]) -> list[Lanes] | None:
        if not selector.differ:
            # What arms only hand on, as a gradient's zeros, gets its lanes once for all of them.
            read = {x for arm in op.arms for made in arm.applications for x in made.inputs}
            passed = {x for arm in op.arms for x in arm.results} - read
            pairs = zip(op.arms[0].parameters, inputs, strict=True)
            inputs = [Lanes(self.whole(x)) if own in passed else x for own, x in pairs]
            given = self._parameters(op.arms[0], [x.differ for x in inputs])
            every = [True] * len(op.arms[0].results)
            arms = tuple(self._body(arm, given, every)[0] for arm in op.arms)
            outputs = attrs.evolve(op, arms=arms)(selector.node, *(x.node for x in inputs))
            return [*map(Lanes, outputs)]
        if not all(isinstance(x.op, _HARMLESS) for arm in op.arms for x in arm.applications):
            return None
        given = dict(zip(op.arms[0].parameters, inputs, strict=True))
        found = [self.graph(arm.applications, given, arm.results) for arm in op.arms]
        number, chosen = selector.node, [*map(self.whole, found[0])]
        number = astype(number, dtypes.U8) if number.dtype is dtypes.BOOL else number
        for earlier, (previous, results) in enumerate(itertools.pairwise(found)):
            for k, new in enumerate(results):
                if new.node is not previous[k].node:
                    is_later = _padded(number > earlier, chosen[k].ndim - 1)
                    chosen[k] = where(is_later, self.whole(new), chosen[k])
        return [*map(Lanes, chosen)]


def _in_other_terms(op: Op, operands: Sequence[Node]) -> Node | None:
    """The same for one lane, from ops that have a way to do all lanes at once."""
    x, *rest = operands
    result: Node
    match op:
        case MatMul(True, _) | MatMul(_, True):
            result = op.as_vectors(MatMul(absorbs=op.absorbs)(*op.as_matrices(x, rest[0])))
        case Reduce(axes=None):
            result = attrs.evolve(op, axes=tuple(range(-x.ndim, 0)))(x) if x.ndim else x
        case ByIndices(axis) | ByIndicesDiff(axis):
            positions = positions_along(x, rest[0], axis)
            if isinstance(op, ByIndices):
                result = Gather(x.ndim)(x, *positions)
            else:
                zeros = blank(x.type.shape, x.dtype)
                result = Put(x.ndim, False, False)(zeros, rest[1], *positions)
        case _:
            return None
    return result

"""The driver of `vmap`, which turns a graph for one lane into a graph for all of them.

    x: f32[k], w: f32[k]          xs: f32[lanes, k], w: f32[k]
    y = sum(x * w, -1)      =>    ys = sum(xs * w, -1)

Most built-in ops already treat their leading axes alike, and their schemes show it. The few that
do not have a `vmap` method. Any other op runs in a loop over the lanes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

import attrs

from gorg.graph.bodies import Body, bodies_of, parameter, with_first_axis
from gorg.graph.node import Application, Node, known_sizes, splat
from gorg.graph.op import Op
from gorg.graph.reverse import between
from gorg.graph.walk import Older, attribute_to
from gorg.ops.base import BuiltIn
from gorg.ops.control.loops import Scan
from gorg.ops.lanes import Lanes
from gorg.ops.shapes.broadcasting import BroadcastTo
from gorg.ops.shapes.layout import rearrange
from gorg.types.constraints import Broadcast
from gorg.types.schemes import Scheme
from gorg.types.sizes import Size


@attrs.frozen
class Batch:
    """A `Batcher`, which is where the public methods are described."""

    count: Size

    def graph(
        self, every: Iterable[Application], given: Mapping[Node, Lanes], wanted: Iterable[Node]
    ) -> list[Lanes]:
        known = dict(given)

        def lanes(node: Node) -> Lanes:
            return known.get(node) or Lanes(node, differ=False)

        for application in every:
            if known.keys().isdisjoint(application.inputs):
                continue
            older = Older.than_now()
            found = self._apply(application, [*map(lanes, application.inputs)])
            known.update(zip(application.outputs, found, strict=True))
            attribute_to(application.outputs[0]._origin, (x.node for x in found), older)
        return [*map(lanes, wanted)]

    def _apply(self, application: Application, inputs: list[Lanes]) -> list[Lanes]:
        op = application.op
        if not any(x.differ for x in inputs):
            return [Lanes(node, differ=False) for node in _outputs(op, (x.node for x in inputs))]
        if isinstance(op, BuiltIn):
            # The scheme of an op with bodies quantifies nothing, so no axis can pass through it.
            if not bodies_of(op) and _passes_leading_axes(op.type(), inputs):
                return self._by_scheme(application, inputs)
            found = op.vmap(self, application, inputs)
            if found is not None:
                return found
        return self._one_by_one(application, inputs)

    def _by_scheme(self, application: Application, inputs: list[Lanes]) -> list[Lanes]:
        """The same op, on operands that have the lanes' axis in front."""
        scheme = application.op.type()
        shape = next(iter(scheme.result.tensors())).shape
        leading = application.outputs[0].ndim - len(shape.sizes)
        operands = []
        for x, declared in zip(inputs, scheme.parameters, strict=True):
            (tensor,) = declared.tensors()
            if tensor.shape.row is shape.row:
                operands.append(self.whole(x))
            elif x.differ:
                operands.append(self.aligned(x.node, leading + len(tensor.shape.sizes)))
            else:
                operands.append(x.node)
        return [*map(Lanes, _outputs(application.op, operands))]

    def _one_by_one(self, application: Application, inputs: list[Lanes]) -> list[Lanes]:
        own = [parameter(node.type) for node in application.inputs]
        # A loop takes what it scans before what it captures.
        pairs = sorted(zip(own, inputs, strict=True), key=lambda pair: not pair[1].differ)
        body = Body((node for node, _ in pairs), _outputs(application.op, own))
        scan = Scan(body, self.count, carried=0, scanned=sum(x.differ for x in inputs))
        return [*map(Lanes, scan.on(*(x.node for _, x in pairs)))]

    def whole(self, x: Lanes) -> Node:
        return x.node if x.differ else BroadcastTo()(x.node, self.splat(x.node))

    def splat(self, lane: Node) -> Node:
        return splat((self.count, *known_sizes(lane)))

    def aligned(self, x: Node, rank: int) -> Node:
        own_rank = x.ndim - 1
        return rearrange(x, own_rank, [*[None] * (rank - own_rank), *range(own_rank)])

    def through(
        self, formula: Callable[..., Node], application: Application, inputs: Sequence[Lanes]
    ) -> list[Lanes]:
        own = [parameter(node.type) for node in application.inputs]
        result = formula(*own)
        return self.graph(between(own, [result]), dict(zip(own, inputs, strict=True)), [result])

    def parameters(self, body: Body, differ: Sequence[bool]) -> dict[Node, Lanes]:
        marked = itertools.compress(body.parameters, differ)
        return {node: Lanes(parameter(with_first_axis(self.count, node))) for node in marked}

    def body(
        self, body: Body, given: Mapping[Node, Lanes], differ: Sequence[bool]
    ) -> tuple[Body, list[bool]]:
        found = self.graph(body.applications, given, [*body.results, *body.effects])
        results = found[: len(body.results)]
        effects = found[len(body.results) :]
        flags = [x.differ or bool(marked) for x, marked in itertools.zip_longest(results, differ)]
        batched = Body(
            (given[node].node if node in given else node for node in body.parameters),
            (self.whole(x) if flag else x.node for x, flag in zip(results, flags, strict=True)),
            (x.node for x in effects),
            is_repeat=body.is_repeat,
        )
        return batched, flags


def _outputs(op: Op, operands: Iterable[Node]) -> Sequence[Node]:
    result = op(*operands)
    return result if isinstance(result, tuple) else [result]


def _passes_leading_axes(scheme: Scheme, inputs: Sequence[Lanes]) -> bool:
    """Whether an axis in front of each operand that differs comes out in front of every result."""
    row, *others = (tensor.shape.row for tensor in scheme.result.tensors())
    if row is None or any(other is not row for other in others):
        return False
    passed = {row}
    for condition in scheme.conditions:
        if isinstance(condition, Broadcast) and condition.result.row is row:
            passed.update(shape.row for shape in condition.operands if shape.row is not None)
    rows = [tensor.shape.row for declared in scheme.parameters for tensor in declared.tensors()]
    return passed.issuperset(itertools.compress(rows, (x.differ for x in inputs)))

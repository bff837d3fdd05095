"""The driver of `vmap`, which turns a graph for one lane into a graph for all of them.

    x: f32[k], w: f32[k]          xs: f32[lanes, k], w: f32[k]
    y = sum(x * w, -1)      =>    ys = sum(xs * w, -1)

Most built-in ops already treat their leading axes alike, and their schemes show it. The few that
do not have a `vmap` method. Any other op runs in a loop over the lanes. So does all around it,
where it binds a size, or where it would copy an array at each turn of a loop, or where it calls
the user's code, which must see one lane after another.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Container, Iterable, Mapping, Sequence

import attrs

from gorg.errors import NoDerivativeError
from gorg.graph import places, scope
from gorg.graph.bodies import Body, Trace, bodies_of, given_sizes, parameter, with_first_axis
from gorg.graph.node import Application, Constant, Node, known_sizes, refuse, splat
from gorg.graph.op import Op
from gorg.graph.reverse import between
from gorg.graph.walk import Older, ancestors, applications, attribute_to, needs
from gorg.ops.base import BuiltIn
from gorg.ops.control import twins
from gorg.ops.control.loops import Scan
from gorg.ops.control.ordering import calls_out, has_effect, is_unrepeatable
from gorg.ops.lanes import Lanes
from gorg.ops.shapes.broadcasting import BroadcastTo
from gorg.ops.shapes.layout import rearrange
from gorg.types.constraints import Broadcast
from gorg.types.local_sizes import locals_in
from gorg.types.schemes import Scheme
from gorg.types.sizes import Size


class _Apart(Exception):
    """The lanes cannot go through this body or graph together."""


@attrs.frozen
class _Outside:
    """The nodes that are not among these, and are not constants, which any body can hold."""

    inside: Container[Node]

    def __contains__(self, node: object) -> bool:
        return node not in self.inside and not isinstance(node, Constant)


@attrs.frozen
class Batch:
    """A `Batcher`, which is where the public methods are described."""

    count: Size
    is_in_loop: bool = False

    def in_loop(self) -> Batch:
        return Batch(self.count, is_in_loop=True)

    @places.on_values
    def graph(
        self, every: Iterable[Application], given: Mapping[Node, Lanes], wanted: Iterable[Node]
    ) -> list[Lanes]:
        every = list(every)
        wanted = list(wanted)
        if not any(map(calls_out, every)):
            _require_repeatable(every, given)
            with contextlib.suppress(_Apart):
                return self._together(every, given, wanted)
        return self._lane_by_lane(every, given, wanted)

    def _lane_by_lane(
        self, every: Sequence[Application], given: Mapping[Node, Lanes], wanted: Sequence[Node]
    ) -> list[Lanes]:
        inside = set(given)
        if any(map(calls_out, every)):  # Each lane has its own effects, whatever their operands.
            inside.update(node for made in filter(has_effect, every) for node in made.outputs)
        for made in every:
            constants = (x for x in made.inputs if isinstance(x, Constant))
            sources = itertools.chain(made.inputs, made.repeats, *map(needs, constants))
            if not inside.isdisjoint(sources):
                inside.update(made.outputs)
        results = [
            x for x in dict.fromkeys(wanted) if x in inside or not inside.isdisjoint(needs(x))
        ]
        shown = given_sizes(results)
        if not inside.isdisjoint(scope.binders_of(shown).values()):
            refuse(
                "a result of vmap has a size from data, which may differ between the elements"
                " that are mapped; reduce it, or keep its shape with gorg.where"
            )
        trace = Trace(_Outside(inside - set(given)))
        scanned = [node for node, lanes in given.items() if lanes.differ]
        captured = trace.captured(ancestors(results, trace.outside), scanned)
        captured += [splat((size.size,)) for size in shown]
        operands = (given[node].node if node in given else node for node in (*scanned, *captured))
        acting = (made.outputs[0] for made in applications(results) if has_effect(made))
        effects = sorted(acting, key=lambda node: node._serial)
        scan = Scan(Body([*scanned, *captured], results, effects), self.count, 0, len(scanned))
        stacks = dict(zip(results, scan.on(*operands), strict=True))
        return [Lanes(stacks[x]) if x in stacks else Lanes(x, differ=False) for x in wanted]

    def _together(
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
        if op._binds:
            raise _Apart
        if not any(x.differ for x in inputs):
            return [Lanes(node, differ=False) for node in _outputs(op, (x.node for x in inputs))]
        if isinstance(op, BuiltIn):
            # The scheme of an op with bodies quantifies nothing, so no axis can pass through it.
            if not bodies_of(op) and _passes_leading_axes(op.type(), inputs):
                return self._by_scheme(application, inputs)
            with contextlib.suppress(_Apart):
                found = op.vmap(self, application, inputs)
                if found is not None:
                    return found
        if self.is_in_loop and op._overwrites:
            raise _Apart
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
        parameters = [given[node].node if node in given else node for node in body.parameters]
        with body.reopened(), scope.binding(dict.fromkeys(locals_in([self.count]))):
            every = twins.merged(body.applications)
            found = self._together(every, given, [*body.results, *body.effects])
            pairs = itertools.zip_longest(found[: len(body.results)], differ)
            flags = [x.differ or bool(flag) for x, flag in pairs]
            marked = zip(found, flags, strict=False)
            results = [self.whole(x) if flag else x.node for x, flag in marked]
        effects = (x.node for x in found[len(body.results) :])
        return Body(parameters, results, effects, is_repeat=body.is_repeat, index=body.index), flags


def _require_repeatable(every: Iterable[Application], given: Iterable[Node]) -> None:
    """A twin for all lanes cannot take the place of the one run that it repeats.

    That is forward mode in a Jacobian, which then turns to reverse mode.
    """
    differing = set(given)
    for made in every:
        if not differing.isdisjoint(made.inputs):
            differing.update(made.outputs)
            if is_unrepeatable(made):
                problem = "each direction would call Python again in a loop or a branch; use jvp"
                raise NoDerivativeError(problem)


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

"""Going back through one run of a body, at a cost in proportion to that run.

    for i in range(1, n):                for i in reversed(range(1, n)):
        old[i] = x[i]                        x[i] = old[i]
        x[i] = sin(x[i - 1])                 dx[i - 1] += dx[i] * cos(x[i - 1]);  dx[i] = 0

The gradient computes again what it needs of the body. An array that the body updates in place is
there to compute from, since each update is undone in its turn, from the elements that it overwrote.
Those are *recorded* on the way forward, and so is whatever cannot be had in that way:

- a carry that is not updated in place;
- what a call of the user's code gave, such as a random draw, or a loop or branch that makes one;
- what an inner loop or branch that updates such an array gives, since it cannot run twice;
- what was read from such an array, if it is needed before the array is back as it was then;
- what decides where an update went, if floats went into it: those could round differently again.

Where a turn overwrites far more than the gradient reads, as an elimination does, the reads are
recorded instead, and nothing is undone.

Time here is the position in the body's order, so the way back meets the greatest first.
"""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import attrs

from gorg.graph import scope
from gorg.graph.bodies import Body, bodies_of, given_sizes, parameter
from gorg.graph.node import Application, Constant, Node, as_literal, as_node, known_sizes, splat
from gorg.graph.reverse import may_be_float, pull_back, rewritten_path
from gorg.graph.symbolic import public
from gorg.graph.walk import needs
from gorg.ops.control import twins
from gorg.ops.control.base import Chain, Control
from gorg.ops.control.cotangents import Cotangents
from gorg.ops.control.ordering import is_small, is_unrepeatable, readers_first
from gorg.ops.control.substitution import substituted
from gorg.ops.creation.arrays import iota
from gorg.ops.elementwise.casting import widened
from gorg.ops.indexing.gathering import Put, gather
from gorg.ops.products.contraction import Contract
from gorg.ops.reductions.reduce import Reduce
from gorg.ops.shapes.layout import Reshape
from gorg.ops.shapes.measuring import AsSize, fitted
from gorg.support.origins import differentiating
from gorg.types import dtypes, sizes
from gorg.types.local_sizes import Local, locals_in
from gorg.types.terms import Shape, TensorType

# The need for what must be exactly as it was, and the time from which floats can be had otherwise.
_EXACT = 2.0**60


@attrs.frozen
class Record:
    value: Node
    """A node of the forward body. If it is a piece of a `tape`, it has one axis."""
    parameter: Node
    """What the backward body takes for it: the value, or else where the piece starts."""
    tape: Node | None = None
    """A further parameter: the pieces from every run of the body, end to end."""

    @property
    def length(self) -> Local:
        """That of the tape."""
        assert self.tape is not None
        (length,) = locals_in(self.tape.type.shape.sizes)
        return length


@attrs.frozen
class Backward:
    """Nodes for the backward body, by the parameter of the forward one that they are for."""

    grads: dict[Node, Node]
    restored: dict[Node, Node]
    records: list[Record]


@attrs.frozen
class Setting:
    """What the way back through a body has to work with, besides the other parameters."""

    chains: Sequence[Chain] = ()
    finals: Sequence[Node] = ()
    """A parameter for the last version in each chain."""
    passing: Collection[Node] = ()
    """The parameters that are gone by then, unless they are recorded or start a chain."""
    varying: Collection[Node] = ()
    """Those that differ from one run to the next."""
    is_loop: bool = False
    optional: Collection[Node] = ()
    """The parameters that start a chain, and need not be restored."""


def reverse_body(
    body: Body,
    seeds: Iterable[tuple[Node, Node]],
    sources: Sequence[Node],
    totals: Mapping[Node, Node],
    setting: Setting,
) -> Backward:
    """The body must be `reopened`. The gradient of a source that has a total is added to that."""
    sweep = _Sweep(body, setting, totals)
    sweep.run(seeds, sources)
    found = {node: sweep.cotangents.of(node) for node in sources}
    grads = {node: fitted(grad, node) for node, grad in found.items() if grad is not None}
    plan = _Plan(body, setting, sweep, grads, ())
    if costly := [x for x in setting.chains if x[0] in setting.optional and _is_worth_leaving(x)]:
        plan = min(plan, _Plan(body, setting, sweep, grads, costly), key=lambda x: x.rank)
    return plan.backward()


def _is_worth_leaving(chain: Chain) -> bool:
    """An inner loop or branch would need all of the array."""
    return len(chain) > 1 and not any(bodies_of(version.op) for version in chain[1:])


def piece_of(tape: Node, start: Node, model: Node) -> Node:
    """The array of the type of `model` whose elements are on the tape from `start`."""
    shape = known_sizes(model)
    flat = gather(tape, iota(sizes.product(shape)) + start)
    return flat if len(shape) == 1 else Reshape(1, len(shape))(flat, splat(shape))


class _Sweep:
    """The nodes of the gradient, and of the undoing, in terms of any of the body's own."""

    def __init__(self, body: Body, setting: Setting, totals: Mapping[Node, Node]) -> None:
        self.order = readers_first(twins.merged(body.applications))
        self.times = {x: time for time, made in enumerate(self.order) for x in made.outputs}
        self.cotangents = Cotangents(totals)
        self.restorations = {x[-1]: y for x, y in zip(setting.chains, setting.finals, strict=True)}
        """For each version, the same value from later ones."""
        once = filter(is_unrepeatable, self.order)
        self.unrepeatable = dict.fromkeys(node for made in once for node in made.outputs)
        """What can be had only from a record."""
        self.exact: list[Node] = []
        self._undone: dict[Application, list[int]] = defaultdict(list)
        successors = {version for chain in setting.chains for version in chain[1:]}
        for made in self.order:
            for number in (k for k, x in enumerate(made.outputs) if x in successors):
                self._undone[made].append(number)
        self._marks: list[tuple[int, int]] = []
        """The first serial number of the nodes for each time, and that time."""

    def time_of(self, node: Node) -> float:
        """Of a node that is not the body's. One from before the sweep has that of its users."""
        place = bisect.bisect(self._marks, node._serial, key=lambda mark: mark[0])
        return self._marks[place - 1][1] if place else -1

    def run(self, seeds: Iterable[tuple[Node, Node]], sources: Sequence[Node]) -> None:
        self._varying, path = rewritten_path(self.order, sources)
        for node, seed in seeds:
            if node in self._varying:
                self.cotangents.add(node, seed)
        # What a rewrite has added comes just before the application that it replaced.
        rewritten: dict[int, list[Application]] = defaultdict(list)
        time = len(self.order) - 1
        for made in reversed(path):
            time = self.times.get(made.outputs[0], time)
            rewritten[time].append(made)
        for time, made in reversed(list(enumerate(self.order))):
            self._marks.append((next(scope.serials), time))
            with differentiating(made.outputs[0]._origin):
                if isinstance(made.op, Control):
                    self._control(made, made.op)
                    continue
                for part in rewritten[time]:
                    self._plain(part)
                if made in self._undone:
                    self._undo(made)
        self._marks.append((next(scope.serials), -1))

    def _plain(self, made: Application) -> None:
        given = [*map(self.cotangents.of, made.outputs)]
        if any(grad is not None for grad in given):
            wanted = [node in self._varying for node in made.inputs]
            for node, grad in zip(made.inputs, pull_back(made, given, wanted), strict=True):
                if grad is not None:
                    self.cotangents.add(node, grad)

    def _undo(self, made: Application) -> None:
        (after,) = made.outputs
        before, *others = made.inputs
        self.restorations[before] = after
        if isinstance(made.op, Put):
            positions = others[1:]
            old = gather(before, *positions)
            put = attrs.evolve(made.op, overwrites=True)
            self.restorations[before] = put(after, old, *positions)
            self.unrepeatable[old] = None
            self.exact += positions

    def _control(self, made: Application, op: Control) -> None:
        given = [*map(self.cotangents.of, made.outputs)]
        has_grads = any(grad is not None for grad in given)
        undone = self._undone.get(made, [])
        wanted = [has_grads and node in self._varying for node in made.inputs]
        if not any(wanted) and not undone:
            return
        totals = {}
        for node, number in {x: k for k, x in enumerate(made.inputs) if wanted[k]}.items():
            # A total in 16 bits would stall.
            if op.can_accumulate(number) and not is_small(node):
                total = self.cotangents.whole(node)
                if total is not None and widened(total) is total:
                    totals[number] = total
        back = op.reversed(made, given, wanted, totals, undone)
        for number in totals.keys() & back.grads.keys():
            self.cotangents.replace(made.inputs[number], back.grads[number])
        for number, grad in back.grads.items():
            if wanted[number] and number not in totals:
                self.cotangents.add(made.inputs[number], grad)
        if undone or made.outputs[0] in self.unrepeatable:
            self.unrepeatable |= dict.fromkeys(back.recorded)
        if undone:
            operands = [op._overwrites[number] for number in undone]
            self.restorations |= {made.inputs[k]: back.restored[k] for k in operands}
            self.exact.append(made.inputs[0])
            others = (x for k, x in enumerate(made.outputs) if k not in undone)
            self.unrepeatable |= dict.fromkeys(others)


class _Plan:
    """Decides which of the body's nodes to record, and which to compute again."""

    def __init__(
        self,
        body: Body,
        setting: Setting,
        sweep: _Sweep,
        grads: Mapping[Node, Node],
        left: Sequence[Chain],
    ) -> None:
        """The chains that are `left` are not undone."""
        self._body = body
        self._grads = grads
        self._left = {version for chain in left for version in chain}
        self._lost = [chain[0] for chain in setting.chains if chain[0] not in self._left]
        self._lost += () if setting.is_loop else setting.passing
        self._setting = setting
        self._sweep = sweep
        self._passing = set(setting.passing)
        self._outer = {*given_sizes(body.parameters)}
        self._ready = self._ready_times()
        """For some nodes, the time before which they must be needed, to be computed again."""
        self._needs: dict[Node, float] = {}
        """For each node that is needed, the latest time that it is."""
        self._replacements: dict[Node, Node] = {}
        self._binders: dict[Local, Node] = {}
        self._records: list[Record] = []
        self.rank = 0
        """The greatest among the records."""
        self._choose()

    def _ready_times(self) -> dict[Node, float]:
        sweep = self._sweep
        setting = self._setting
        ready = {x: _EXACT for x in (*setting.varying, *setting.passing) if may_be_float(x)}
        for chain in setting.chains:
            # An inner loop restores its operand only as its own gradient ends.
            time = ready[chain[-1]] = _EXACT
            for earlier, later in zip(chain[-2::-1], chain[::-1], strict=False):
                time = sweep.times[later] if bodies_of(later.op) else time
                ready[earlier] = time
        ready |= dict.fromkeys(self._left, -math.inf)
        for made in sweep.order:
            binders = (needs(x) for x in made.inputs if isinstance(x, Constant))
            operands = [*made.inputs, *(x for some in binders for x in some)]
            time = min((ready.get(x, math.inf) for x in operands), default=math.inf)
            for node in made.outputs if time < math.inf else ():
                if node not in sweep.restorations and node not in sweep.unrepeatable:
                    ready[node] = time
        return ready

    def backward(self) -> Backward:
        """With copies of the nodes, which need only the records and the remaining parameters."""
        roots = [*self._grads.values(), *self._lost]
        copies = substituted(roots, self._replacements, self._binders, self._body.parameter_set)
        grads = dict(zip(self._grads, copies, strict=False))
        restored = dict(zip(self._lost, copies[len(grads) :], strict=True))
        return Backward(grads, restored, self._records)

    def _choose(self) -> None:
        sweep = self._sweep
        own = self._body.nodes
        undoing = (x for version, x in sweep.restorations.items() if version not in self._left)
        starts = [*self._grads.values(), *self._lost, *undoing]
        for node in starts:
            self._need(node, -1)
        for node in sweep.exact:
            self._need(node, _EXACT)
        for node in reversed(_newer(starts, {*own, *sweep.unrepeatable})):
            if node in self._needs:
                self._follow(node, max(self._needs[node], sweep.time_of(node)))
        for node in sweep.unrepeatable:
            if node in self._needs and node not in sweep.times:
                self._record(node)
        for node in reversed(
            [*self._body.parameters, *(x for y in sweep.order for x in y.outputs)]
        ):
            if node in self._needs:
                self._decide(node, self._needs[node])

    def _need(self, node: Node, time: float) -> None:
        self._needs[node] = max(self._needs.get(node, time), time)
        if isinstance(node, Constant) and node not in self._body.parameter_set:
            for size, binder in node._binders.items():
                self._need_size(size, binder, time)

    def _follow(self, node: Node, time: float) -> None:
        for operand in node.inputs:
            self._need(operand, time)

    def _need_size(self, size: Local, binder: Node, time: float) -> None:
        """One that a loop or a branch binds is recorded, if that cannot simply run again."""
        if size in self._binders or binder in self._body.parameter_set:
            return
        if isinstance(binder.op, AsSize):
            self._need(binder, _EXACT)
        elif binder in self._sweep.unrepeatable or binder in self._ready:
            value = as_literal(public(size.size, as_node), dtypes.I64)
            self._records.append(Record(value, parameter(value.type)))
            self._binders[size] = AsSize(size)(self._records[-1].parameter)
        else:
            self._need(binder, time)

    def _decide(self, node: Node, time: float) -> None:
        sweep = self._sweep
        is_late = time >= self._ready.get(node, math.inf)
        if node in sweep.restorations and not is_late:
            self._replacements[node] = sweep.restorations[node]
        elif node in sweep.restorations or node in sweep.unrepeatable:
            self._record(node)
        elif node not in sweep.times:
            if node in self._passing:
                self._record(node)
        elif (is_late and not self._has_smaller_sources(node)) or self._is_costly(node):
            self._record(node)
        else:
            self._follow(node, time)

    def _has_smaller_sources(self, node: Node) -> bool:
        """As a row of positions has, which one number decides."""
        if isinstance(node.op, AsSize):
            return True
        sources = (x for x in node.inputs if x in self._ready)
        return not is_small(node) and all(is_small(x) or _rank(x) < _rank(node) for x in sources)

    def _is_costly(self, node: Node) -> bool:
        """Whether it is a few numbers that an inner loop found, or a sum over a large array."""
        is_loop = isinstance(node.op, Control) and node.op.is_loop
        is_sum = isinstance(node.op, Reduce | Contract) and not all(map(is_small, node.inputs))
        is_kept = self._setting.is_loop and is_small(node) and node in self._ready
        return is_kept and (is_loop or is_sum)

    def _record(self, node: Node) -> None:
        shape = known_sizes(node)
        inner = [size for size in locals_in(shape) if size not in self._outer]
        # Of an arm, only the run that takes it should pay for its arrays.
        if not inner and (self._setting.is_loop or is_small(node)):
            is_own = node in self._body.parameter_set and node not in self._sweep.restorations
            record = Record(
                node, node if is_own and self._setting.is_loop else parameter(node.type)
            )
            value = record.parameter
        else:
            count = sizes.product(shape)
            flat = node if len(shape) == 1 else Reshape(len(shape), 1)(node, splat((count,)))
            tape = parameter(TensorType(node.dtype, Shape((Local().size,))))
            record = Record(flat, parameter(TensorType(dtypes.I64, Shape())), tape)
            value = piece_of(tape, record.parameter, node)
            for size, binder in scope.binders_of(inner).items():
                self._need_size(size, binder, self._needs[node])
        self._records.append(record)
        self.rank = max(self.rank, 0 if is_small(node) else _rank(node))
        if value is not node:
            self._replacements[node] = value


def _rank(node: Node) -> int:
    return sum(size != 1 for size in known_sizes(node))


def _newer(roots: Sequence[Node], stop: Collection[Node]) -> list[Node]:
    """Those that lead from `stop` to the roots, each after what it needs."""
    found: dict[Node, None] = {}
    pending = [node for node in roots if node not in stop]
    while pending:
        node = pending.pop()
        if node not in found:
            found[node] = None
            pending += [x for x in needs(node) if x not in stop]
    return sorted(found, key=lambda node: node._serial)

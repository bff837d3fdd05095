"""The pass that applies the rewrites of `ops/rewrites/` to a graph.

    before                  after
    u = 1 + x               u = 1 + x
    y = log(u)              y = log1p(x)
    z = y * u               z = y * u

It runs before anything is computed, and before anything is differentiated. Nodes never change, so
its result comes in two forms:

- `stabilised` and `smoothed` give applications to differentiate in place of the written ones, with
  the same nodes as outputs. A derivative therefore refers to the user's own `y`, and a value that
  it shares with the function is still one node.
- `simplify` goes on to copy the nodes that changed, and all that follow from them, for a backend.

What a node becomes depends only on the nodes that it needs. So the passes of a gradient, of a tape
and of `freeze` agree, though each sees another part of the graph.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from gorg.graph import places
from gorg.graph.bodies import Body, Nested, bodies_of
from gorg.graph.node import Application, Constant, Node, rebound
from gorg.graph.op import Op
from gorg.graph.walk import Either, Older, ancestors, applications_of, attribute_to, needs
from gorg.ops.control import twins
from gorg.ops.elementwise.casting import astype, is_float
from gorg.ops.rewrites import table
from gorg.ops.rewrites.compensation import Compensation
from gorg.ops.rewrites.curvature import Curvature
from gorg.ops.rewrites.patterns import Matcher, row_name
from gorg.ops.rewrites.smoothing import Smoothing
from gorg.ops.rewrites.weights import Weights

Makers: TypeAlias = dict[Node, Application]
"""A graph, as the application that gives each node. Each comes after those of its inputs."""


def _rewrite(
    written: Iterable[Application],
    replacement: Callable[[Application], Node | None],
    into: Makers,
    leaves: Container[Node] = (),
) -> None:
    """Add each application to a graph, or if it has a replacement, the applications of that.

    Those that give its `leaves` are left out.
    """
    older = Older.than_now()
    # What a replacement is built from is examined in its turn. Its last application is final.
    pending = [(application, False) for application in reversed(list(written))]
    while pending:
        application, is_final = pending.pop()
        if application.outputs[0] in into:
            continue
        node = None if is_final else replacement(application)
        if node is None:
            for output in application.outputs:
                into[output] = application
            continue
        *earlier, last = applications_of([node], stop=Either(older, leaves))
        pending.append((attrs.evolve(last, outputs=application.outputs), True))
        pending += [(made, False) for made in reversed(earlier)]


class Simplifier:
    """A graph after the table. It can grow, as a tape's does."""

    def __init__(self, sources: Container[Node] = ()) -> None:
        """A derivative by one of `sources` has to go through it, so none of those is skipped."""
        self.makers: Makers = {}
        self.skipped: dict[Node, Sequence[Node]] = {}
        """For each replaced node, those that it does not read any more. They stay in `makers`."""
        self._matcher = Matcher(self.makers.get, sources)
        self._compensation = Compensation(self.makers, sources)

    @places.on_values
    def add(self, written: Iterable[Application]) -> None:
        """They come in order. A pattern looks only at applications that have been added."""
        every = twins.merged(written)
        self.skipped.update({x.outputs[0]: () for x in every if twins.is_merged(x)})
        _rewrite(every, self._replacement, self.makers)

    @places.on_values
    def copies(
        self,
        roots: Sequence[Node],
        known: Container[Node] = (),
        bodies: dict[Body, Body] | None = None,
    ) -> dict[Node, Node]:
        """A copy of each node that `roots` need and that a rewrite changes, here or in a body.

        The nodes that are `known` have values already. `bodies` has those that have been
        simplified, so that ops which share a body still do.
        """
        bodies = {} if bodies is None else bodies
        makers = self.makers
        needed = [x for x in ancestors(roots, known, makers) if x not in known]
        _place_new_nodes([x for x in needed if x in makers], makers)
        copies: dict[Node, Node] = {}
        for made in dict.fromkeys(makers.get(node, node) for node in needed):
            if isinstance(made, Node):
                if isinstance(made, Constant) and not copies.keys().isdisjoint(needs(made)):
                    binders = {size: copies.get(x, x) for size, x in made._binders.items()}
                    copies[made] = rebound(made, binders)
                    copies[made]._serial = made._serial
                continue
            op = _with_simple_bodies(made.op, bodies) if bodies_of(made.op) else made.op
            is_replaced = made.outputs[0] in self.skipped or op is not made.op
            if is_replaced or not copies.keys().isdisjoint(made.inputs):
                inputs = tuple(copies.get(x, x) for x in made.inputs)
                # The types are those of the written nodes, so there is nothing to solve again.
                copy = Application(op, inputs, made.obligations, made.gives_tuple)
                copy.outputs = tuple(_copied(node, copy) for node in made.outputs)
                copies.update(zip(made.outputs, copy.outputs, strict=True))
        return copies

    def _replacement(self, application: Application) -> Node | None:
        output = application.outputs[0]
        copies = self._compensation.copies_for(application)
        if not copies.keys().isdisjoint(application.inputs):
            self.skipped[output] = tuple(copies)
            joined: Node = application.op(*(copies.get(x, x) for x in application.inputs))
            return joined

        found = table.lookup(application, self._matcher)
        if found is None:
            return None
        rule, match = found
        self.skipped[output] = match.inner
        if rule.avoids_rounding:
            rounded = next(x for x in match.inner if row_name(x.op))
            self._compensation.note_rewrite(output, rounded)
        older = Older.than_now()
        result = rule.replacement(**{key: _as_operand(x, output) for key, x in match.named.items()})
        attribute_to(output._origin, [result], older)
        return result


def _as_operand(named: Any, output: Node) -> Any:
    """A pattern may have looked behind a cast that widens. What may be an integer stays one."""
    return (
        astype(named, output.dtype) if isinstance(named, Node) and is_float(named.dtype) else named
    )


def stabilised(written: Iterable[Application], sources: Container[Node]) -> list[Application]:
    """The applications to differentiate by `sources`, in place of those that were written."""
    simplifier = Simplifier(sources)
    simplifier.add(written)
    return list(dict.fromkeys(simplifier.makers.values()))


@places.on_values
def smoothed(path: Iterable[Application], sources: Container[Node]) -> list[Application]:
    """The same for the path of the derivative, after that: see `weights`, `smoothing` and
    `curvature`."""
    path = list(path)
    weighted: Makers = {}
    _rewrite(path, Weights(path).replacement, weighted)
    smoothing = Smoothing(sources)
    smooth: Makers = {}
    _rewrite(weighted.values(), smoothing.replacement, smooth)
    curvature = Curvature(sources, smoothing.twins)
    curved: Makers = {}
    _rewrite(smooth.values(), curvature.replacement, curved, curvature.constants)
    return list(dict.fromkeys(curved.values()))


def simplify(
    roots: Sequence[Node],
    written: Sequence[Application],
    parameters: Container[Node] = (),
    bodies: dict[Body, Body] | None = None,
) -> dict[Node, Node]:
    """`Simplifier.copies`, for a whole graph or body. `written` has its applications, in order."""
    simplifier = Simplifier()
    simplifier.add(written)
    if not simplifier.skipped and not any(bodies_of(made.op) for made in written):
        return {}
    return simplifier.copies(roots, parameters, bodies)


def _copied(node: Node, application: Application) -> Node:
    copy = Node(node._type, node._origin, application, node.name)
    copy._serial = node._serial
    return copy


def _place_new_nodes(nodes: Sequence[Node], makers: Mapping[Node, Application]) -> None:
    """Number each node of a replacement just before its first user.

    Effects, `watch`, files and pictures all go by serial numbers, as the order in which the program
    was written. Only a new node can be later than its user, and none but this pass holds one.
    """
    for node in reversed(nodes):
        for operand in makers[node].inputs:
            if operand._serial >= node._serial:
                operand._serial = math.nextafter(node._serial, 0)  # type: ignore[assignment]


def _with_simple_bodies(op: Op, bodies: dict[Body, Body]) -> Op:
    """The same op, if no body changes. This recurses only as deep as bodies are nested."""
    for body in bodies_of(op):
        if body not in bodies:
            bodies[body] = _simple_body(body, bodies)
    simple = tuple(bodies[body] for body in bodies_of(op))
    if simple == bodies_of(op):
        return op
    assert isinstance(op, Nested)
    return op.with_bodies(simple)


def _simple_body(body: Body, bodies: dict[Body, Body]) -> Body:
    roots = [*body.effects, *body.results]
    copies = simplify(roots, body.applications, set(body.parameters), bodies)
    if not copies:
        return body
    results = (copies.get(node, node) for node in body.results)
    effects = (copies.get(node, node) for node in body.effects)
    return Body(body.parameters, results, effects, is_repeat=body.is_repeat, index=body.index)

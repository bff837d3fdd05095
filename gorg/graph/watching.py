"""What `watch=True` looks at. Every backend follows this one plan, so all give the same error.

Only what one of the user's calls hands on to another is tested. What stays inside a call, or
inside its derivative, is the op's own business: `logsumexp` may take the log of 0 on its way.

NaN is never right. An infinity is if an operand of the call holds one, since that operand has
passed its own test, and so leads back to a constant that the user wrote. An infinite argument or
variable is harmless until a call passes it on, and is then named as the cause.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Mapping, Sequence

import attrs
import numpy as np

from gorg.graph.bodies import Body, bodies_of
from gorg.graph.leaves import name_of
from gorg.graph.node import Constant, Input, Node, Variable
from gorg.graph.specialize import Typing, ground_dtype
from gorg.graph.walk import needs
from gorg.ir.builder import escaped
from gorg.ir.checks import Grade
from gorg.support.origins import Origin
from gorg.types import dtypes

# Beyond this many, a value is tested although it is inside a call, which keeps the plan linear.
_MAX_SOURCES = 64


@attrs.frozen
class Test:
    """A value fails if its grade is above `allowed`, unless that is excused."""

    message: str
    allowed: Grade = Grade.FINITE
    excuses: tuple[Node, ...] = ()
    """An infinity in any of these allows one."""
    cause: Node | None = None
    """If there is one, the value fails only if this has the same grade."""

    def apply(self, value: np.ndarray, computed: Mapping[Node, np.ndarray]) -> None:
        found = Grade.of(value)
        if found <= self.allowed:
            return
        if found is Grade.INFINITE and any(Grade.of(computed[node]) for node in self.excuses):
            return
        if self.cause is None or Grade.of(computed[self.cause]) is found:
            raise found.error(self.message)


class Watch:
    """The plan for some nodes, of which the `given` ones are not for it to test."""

    def __init__(
        self,
        nodes: Iterable[Node],
        results: Iterable[Node],
        typing: Typing,
        given: Container[Node] = (),
    ) -> None:
        self.nodes = sorted(nodes, key=lambda node: (bool(node.op or needs(node)), node._serial))
        """The leaves, and then the rest in the order that they were written."""
        self.tests: dict[Node, list[Test]] = {}
        self._typing = typing
        self._bodies: dict[Body, Watch] = {}
        made = [node for node in self.nodes if node not in given and node.op is not None]
        handed_on = _handed_on(made, results)
        # For each node, the values that may have brought NaN or infinity into its call.
        self._sources: dict[Node, Sequence[Node]] = {}
        self._suspects: set[Node] = set()
        for node in self.nodes:
            if ground_dtype(typing.types[node]) not in dtypes.INEXACT:
                continue
            if node in given:
                self._sources[node] = [node]
            elif node.op is None:
                self._leaf(node, node in handed_on)
            else:
                self._result(node, node in handed_on)

    def inside(self, body: Body) -> Watch:
        if body not in self._bodies:
            self._bodies[body] = Watch(body.nodes, body.results, self._typing, set(body.parameters))
        return self._bodies[body]

    def _leaf(self, node: Node, is_read: bool) -> None:
        if isinstance(node, Constant):
            literal = self._typing.constant(node)
            found = Grade.of(literal) if isinstance(literal, np.ndarray) else Grade.FINITE
            if found:
                self._sources[node] = [node]
            if found is Grade.NAN:
                self._suspects.add(node)
        elif is_read:
            self._sources[node] = [node]
            self._suspects.add(node)
            self.tests[node] = [Test(f"{_leaf_name(node)} holds {{value}}", Grade.INFINITE)]

    def _result(self, node: Node, is_handed_on: bool) -> None:
        assert node.op is not None
        sources = list(dict.fromkeys(x for y in node.inputs for x in self._sources.get(y, ())))
        if not is_handed_on and len(sources) <= _MAX_SOURCES:
            self._sources[node] = sources
            return
        call = call_name(node._origin)
        self.tests[node] = [
            Test(f"{_leaf_name(x)} holds {{value}}, which {call} passes on", cause=x)
            for x in sources
            if x in self._suspects
        ]
        excuses = tuple(x for x in sources if x not in self._suspects)
        if not bodies_of(node.op):  # What comes out of a body has been tested in there.
            self.tests[node].append(Test(f"{call} gave {{value}}", excuses=excuses))
        self._sources[node] = [node] if excuses or bodies_of(node.op) else []


def _handed_on(made: Sequence[Node], results: Iterable[Node]) -> set[Node]:
    """The results, the leaves that are read, and the nodes that a call takes from another."""
    found = set(results)
    read: set[Node] = set()
    for node in reversed(made):
        assert node._application is not None
        if node not in read and len(node._application.outputs) == 1:
            found.add(node)
        # A transform gives each argument a node of its own, which is not a call of the user's.
        if node._application.op._is_alias and node in found:
            found.remove(node)
            found.update(node.inputs)
        if node is node._application.outputs[0]:
            read.update(node.inputs)
            found.update(x for x in node.inputs if not is_within(x, node._origin))
    return found


def _call(origin: Origin) -> tuple[Hashable, int]:
    """Which call it is, and the order of the derivative."""
    order = 0
    while origin.forward is not None:
        origin = origin.forward
        order += 1
    return (id(origin.code), origin.offset, origin.op), order


def is_within(operand: Node, user: Origin) -> bool:
    """Whether it was made by the call that uses it, or by one that this is a derivative of."""
    call, order = _call(operand._origin)
    other, other_order = _call(user)
    return operand.op is not None and call == other and order <= other_order


def call_name(origin: Origin) -> str:
    return escaped(f"{'the ' if origin.forward else ''}{origin.title} at {origin.root}")


def _leaf_name(node: Node) -> str:
    if isinstance(node, Input):
        return escaped(f"the argument {node.name!r}")
    kind = "variable" if isinstance(node, Variable) else "constant"
    name = name_of(node)
    return escaped(f"the {kind}{f' {name!r}' if name else ''} from {node._origin}")

"""A graph as its user thinks of it: a box for each of their calls, and a frame round each body.

Only what the outputs need is in it, so the carries that a loop stacks in case of a gradient are
not. Nor are blanks, and a scalar constant is written in the box that uses it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from gorg.graph import provenance
from gorg.graph.bodies import Body
from gorg.graph.node import Application, Constant, Node, Ticket, Variable
from gorg.graph.watching import is_within
from gorg.ops.loops import Looping, While
from gorg.types.terms import TensorType


@attrs.define(eq=False)
class Frame:
    """The whole picture, the body of a loop, or an arm of a branch."""

    title: str = ""
    place: str = ""
    boxes: list[Box] = attrs.Factory(list)
    frames: list[Frame] = attrs.Factory(list)


@attrs.frozen(eq=False)
class Box:
    kind: str
    """One of input, variable, constant, parameter, op, gradient and output."""
    title: str
    type: str
    place: str = ""


@attrs.frozen
class Arrow:
    start: Box
    end: Box
    role: str = ""
    """Is "next" or "update" for one that goes back; "while" or "which" for one that decides."""


@attrs.frozen
class Picture:
    whole: Frame
    arrows: list[Arrow]

    def frames(self) -> Iterator[tuple[Frame, bool]]:
        """Each frame with True as it opens, and with False once those inside it have closed."""
        stack = [(self.whole, True)]
        while stack:
            frame, opens = stack.pop()
            yield frame, opens
            if opens:
                stack += [(frame, False), *((inner, True) for inner in reversed(frame.frames))]


@attrs.frozen(eq=False)
class _Inside:
    """One use of a body."""

    application: Application
    body: Body
    outer: _Inside | None
    frame: Frame
    numbers: Mapping[Node, int]
    """Of its parameters."""


_Site: TypeAlias = tuple[Node, _Inside | None]


def picture(
    outputs: Mapping[str, Node],
    updates: Mapping[Variable, Node],
    types: Mapping[Node, TensorType] | None = None,
) -> Picture:
    walk = _Walk([*outputs.values(), *updates, *updates.values()])
    owners, boxes = walk.owners(), dict[_Site, Box]()

    def shown(nodes: Sequence[Node]) -> str:
        return ", ".join(str((types or {}).get(node) or node.type) for node in nodes)

    for site in sorted(set(owners.values()), key=walk.order.__getitem__):
        node, inside = site
        kind, title = _kind_and_title(site)
        is_made = kind in ("op", "gradient")
        made = node._application if is_made and node.op and not node.op._bodies else None
        place = str(node._origin.root) if is_made else ""
        boxes[site] = Box(kind, title, shown(made.outputs if made else [node]), place)
        (inside.frame if inside else walk.whole).boxes.append(boxes[site])

    def box(node: Node) -> Box:
        return boxes[_resolved((node, None))]

    arrows = [
        Arrow(boxes[owners[operand]], boxes[owners[site]], role)
        for site, operands in walk.operands.items()
        for operand, role in operands
        if owners[operand] is not owners[site]
    ]
    for name, node in outputs.items():
        walk.whole.boxes.append(end := Box("output", name, shown([node])))
        arrows.append(Arrow(box(node), end))
    arrows += [Arrow(box(value), box(variable), "update") for variable, value in updates.items()]
    return Picture(walk.whole, list(dict.fromkeys(arrows)))


class _Walk:
    def __init__(self, roots: Sequence[Node]) -> None:
        self.whole = Frame()
        self.operands: dict[_Site, list[tuple[_Site, str]]] = {}
        self._insides: dict[tuple[Application, _Inside | None], list[_Inside]] = {}
        self._roots = [_resolved((node, None)) for node in roots]
        pending = list(self._roots)
        while pending:
            if (site := pending.pop()) not in self.operands:
                self.operands[site] = [(_resolved(x), role) for x, role in self._needed(*site)]
                pending += [operand for operand, _ in self.operands[site]]
        ordered = sorted(self.operands, key=lambda site: site[0]._serial)
        self.order = {site: number for number, site in enumerate(ordered)}

    def _needed(self, node: Node, inside: _Inside | None) -> Iterator[tuple[_Site, str]]:
        if inside and (number := inside.numbers.get(node)) is not None:
            loop, start = inside.application.op, inside.application.inputs[1 + number]
            yield (start, inside.outer), ""
            if isinstance(loop, Looping) and number < loop.carried:
                yield (inside.body.results[number], inside), "next"
        elif (made := node._application) and made.op._bodies:
            number = node._serial - made.outputs[0]._serial
            for inner in self._enter(made, inside):
                yield from (
                    ((x, inner), "") for x in (inner.body.results[number], *inner.body.effects)
                )
                if isinstance(made.op, While):
                    yield (inner.body.results[0], inner), "while"
            if not isinstance(made.op, Looping):
                yield (made.inputs[0], inside), "which"
        else:
            yield from (((x, inside), "") for x in node.inputs if not _is_slight(x))

    def _enter(self, application: Application, outer: _Inside | None) -> list[_Inside]:
        if (application, outer) not in self._insides:
            op, origin = application.op, application.outputs[0]._origin
            found = self._insides[application, outer] = []
            for number, body in enumerate(op._bodies):
                arm = bool(number) if origin.root.op == "cond" else number
                title = origin.title if isinstance(op, Looping) else f"{origin.title}: {arm}"
                (outer.frame if outer else self.whole).frames.append(
                    frame := Frame(title, str(origin.root))
                )
                numbers = {node: k for k, node in enumerate(body.parameters)}
                found.append(_Inside(application, body, outer, frame, numbers))
        return self._insides[application, outer]

    def owners(self) -> dict[_Site, _Site]:
        """The site whose box each is drawn as: its own, or that of the result of its call."""
        users, found = defaultdict(list), {site: site for site in self._roots}
        for site, operands in self.operands.items():
            for operand, _ in operands:
                users[operand].append(site)
        for site in reversed(self.order):
            node, heirs = site[0], set[_Site]()
            for user in users[site]:
                if not (_is_plain(site) and _is_plain(user) and is_within(node, user[0]._origin)):
                    heirs.add(site)
                elif is_within(user[0], node._origin):  # It is not a part of the derivative.
                    heirs.add(found[user])
            heir = heirs.pop() if len(heirs) == 1 else site
            # One line of a Python loop may feed itself. Those are two calls, and end in one op.
            is_again = node._origin.forward is None and str(heir[0].op) == str(node.op)
            found.setdefault(site, site if is_again else heir)
        return found


def _resolved(site: _Site) -> _Site:
    """What it stands for, if it is captured, is another's alias, or shares another's box."""
    node, inside = site
    while True:
        made = node._application
        if inside and (number := inside.numbers.get(node)) is not None:
            op = inside.application.op
            if isinstance(op, Looping) and number < op.carried + op.scanned:
                return node, inside
            node, inside = inside.application.inputs[1 + number], inside.outer
        elif made and str(made.op) == "identity":
            node = made.inputs[0]
        else:
            return made.outputs[0] if made and not made.op._bodies else node, inside


def _is_plain(site: _Site) -> bool:
    node, inside = site
    return not (node.op is None or node.op._bodies or (inside and node in inside.numbers))


def _is_slight(node: Node) -> bool:
    """Whether it is a blank, a size or a scalar constant."""
    return isinstance(node, Constant) and not getattr(node._literal, "ndim", 0)


def _literal(node: Node) -> str:
    assert isinstance(node, Constant)
    if not isinstance(node._literal, np.ndarray):
        return str(node._literal)
    return f"{float(node._literal):g}" if node._literal.ndim == 0 else "constant"


def _kind_and_title(site: _Site) -> tuple[str, str]:
    node, inside = site
    if inside and (number := inside.numbers.get(node)) is not None:
        loop = inside.application.op
        assert isinstance(loop, Looping)
        return "parameter", "carry" if number < loop.carried else "element"
    if isinstance(node, Constant):
        return "constant", provenance.name_of(node) or _literal(node)
    if node.op is None:
        kind = "variable" if isinstance(node, Variable) else "input"
        return kind, provenance.name_of(node) or kind
    title, origin = node._origin.title, node._origin
    numbers: dict[Node, str] = {
        x: _literal(x)
        for x in node.inputs
        if isinstance(x, Constant) and not isinstance(x, Ticket) and _is_slight(x)
        if not isinstance(x._literal, np.ndarray) or x._literal.dtype != bool
    }
    if node._application and isinstance(node.op, Looping):
        is_carry = node._serial - node._application.outputs[0]._serial < node.op.carried
        title += ": last" if is_carry else ": stacked"
    elif numbers and title == str(node.op) and not node.op._bodies:
        title += f"({', '.join(numbers.get(x, '_') for x in node.inputs)})"
    return "gradient" if origin.forward else "op", title

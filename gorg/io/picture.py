"""A graph as its user thinks of it: a box for each of their calls, and a frame round each body.

Only what the outputs need is in it, so the carries that a loop stacks in case of a gradient are
not. Nor are splats, and a scalar constant is written in the box that uses it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from gorg.graph.bodies import Body, bodies_of
from gorg.graph.leaves import name_of
from gorg.graph.node import Application, Constant, Node, UniqueId, Variable
from gorg.graph.watching import is_within
from gorg.ops.control.looping import Looping
from gorg.ops.control.loops import While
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
    updates: Mapping[Any, Node],
    types: Mapping[Node, TensorType] | None = None,
) -> Picture:
    walk = _Walk([*outputs.values(), *updates, *updates.values()])
    owners = walk.owners()
    boxes: dict[_Site, Box] = {}

    def shown(nodes: Sequence[Node]) -> str:
        return ", ".join(str((types or {}).get(node) or node.type) for node in nodes)

    for site in sorted(set(owners.values()), key=walk.order.__getitem__):
        node, inside = site
        kind, title = _kind_and_title(site)
        made = node._application if _is_plain(site) else None
        place = str(node._origin.root) if kind in ("op", "gradient") else ""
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
        end = Box("output", name, shown([node]))
        walk.whole.boxes.append(end)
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
            site = pending.pop()
            if site not in self.operands:
                self.operands[site] = [(_resolved(x), role) for x, role in self._needed(*site)]
                pending += [operand for operand, _ in self.operands[site]]
        ordered = sorted(self.operands, key=lambda site: site[0]._serial)
        self.order = {site: number for number, site in enumerate(ordered)}

    def _needed(self, node: Node, inside: _Inside | None) -> Iterator[tuple[_Site, str]]:
        """The sites from which arrows come to this one, each with the arrow's role."""
        made = node._application
        if inside and node in inside.numbers:
            number = inside.numbers[node]
            loop = inside.application.op
            yield (inside.application.inputs[1 + number], inside.outer), ""
            if isinstance(loop, Looping) and number < loop.carried:
                yield (inside.body.results[number], inside), "next"
        elif made and bodies_of(made.op):
            for inner in self._enter(made, inside):
                number = _output_number(node)  # Where pieces start is no result of the body.
                for x in (*inner.body.results[number : number + 1], *inner.body.effects):
                    yield (x, inner), ""
                if isinstance(made.op, While):
                    yield (inner.body.results[0], inner), "while"
            if not isinstance(made.op, Looping):
                yield (made.inputs[0], inside), "which"
        else:
            yield from (((x, inside), "") for x in node.inputs if not _is_inlined(x))

    def _enter(self, application: Application, outer: _Inside | None) -> list[_Inside]:
        if (application, outer) not in self._insides:
            op = application.op
            origin = application.outputs[0]._origin
            found = []
            for number, body in enumerate(bodies_of(op)):
                arm = bool(number) if origin.root.op == "cond" else number
                title = origin.title if isinstance(op, Looping) else f"{origin.title}: {arm}"
                frame = Frame(title, str(origin.root))
                (outer.frame if outer else self.whole).frames.append(frame)
                numbers = {node: k for k, node in enumerate(body.parameters)}
                found.append(_Inside(application, body, outer, frame, numbers))
            self._insides[application, outer] = found
        return self._insides[application, outer]

    def owners(self) -> dict[_Site, _Site]:
        """The site whose box each is drawn as: its own, or that of the result of its call."""
        users = defaultdict(list)
        found = {site: site for site in self._roots}
        for site, operands in self.operands.items():
            for operand, _ in operands:
                users[operand].append(site)
        for site in reversed(self.order):
            node = site[0]
            candidates: set[_Site] = set()
            for user in users[site]:
                if not (_is_plain(site) and _is_plain(user) and is_within(node, user[0]._origin)):
                    candidates.add(site)
                elif is_within(user[0], node._origin):  # It is not a part of the derivative.
                    candidates.add(found[user])
            owner = candidates.pop() if len(candidates) == 1 else site
            # One line of a Python loop may feed itself. Those are two calls, and end in one op.
            is_again = node._origin.forward is None and str(owner[0].op) == str(node.op)
            found.setdefault(site, site if is_again else owner)
        return found


def _resolved(site: _Site) -> _Site:
    """What it stands for, if it is captured, is another's alias, or shares another's box."""
    node, inside = site
    while True:
        made = node._application
        if inside and node in inside.numbers:
            number = inside.numbers[node]
            op = inside.application.op
            if isinstance(op, Looping) and number < op.carried + op.scanned:
                return node, inside
            node = inside.application.inputs[1 + number]
            inside = inside.outer
        elif made and made.op._is_alias:
            node = made.inputs[0]
        else:
            return made.outputs[0] if made and not bodies_of(made.op) else node, inside


def _output_number(node: Node) -> int:
    """An application's outputs are made one after another."""
    assert node._application is not None
    return node._serial - node._application.outputs[0]._serial


def _is_plain(site: _Site) -> bool:
    node, inside = site
    return not (node.op is None or bodies_of(node.op) or (inside and node in inside.numbers))


def _is_inlined(node: Node) -> bool:
    """Whether it is a splat, a size or a scalar constant."""
    return isinstance(node, Constant) and not getattr(node._literal, "ndim", 0)


def _literal(node: Constant) -> str:
    if not isinstance(node._literal, np.ndarray):
        return str(node._literal)
    if node._literal.ndim:
        return "constant"
    number = complex(node._literal)
    return f"{number if number.imag else number.real:g}"


def _kind_and_title(site: _Site) -> tuple[str, str]:
    node, inside = site
    if inside and node in inside.numbers:
        loop = inside.application.op
        assert isinstance(loop, Looping)
        return "parameter", "carry" if inside.numbers[node] < loop.carried else "element"
    if isinstance(node, Constant):
        return "constant", name_of(node) or _literal(node)
    if node.op is None:
        kind = "variable" if isinstance(node, Variable) else "input"
        return kind, name_of(node) or kind
    origin = node._origin
    title = origin.title
    numbers: dict[Node, str] = {
        x: _literal(x)
        for x in node.inputs
        if isinstance(x, Constant) and not isinstance(x, UniqueId) and _is_inlined(x)
        if not isinstance(x._literal, np.ndarray) or x._literal.dtype != bool
    }
    if isinstance(node.op, Looping):
        title += ": last" if _output_number(node) < node.op.carried else ": stacked"
    elif numbers and title == str(node.op) and not bodies_of(node.op):
        title += f"({', '.join(numbers.get(x, '_') for x in node.inputs)})"
    return "gradient" if origin.forward else "op", title

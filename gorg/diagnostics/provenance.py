"""Tracing a size or a dtype back through the graph, to the line that it came from.

No op says how to do this. Its scheme does: an axis of the result came from the axis of an operand
that has the same variable, or the same place in a row.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from gorg.graph.leaves import name_of
from gorg.graph.node import Input, Node
from gorg.support import source
from gorg.support.origins import Origin
from gorg.types import sizes
from gorg.types.terms import RESOLVE, TensorType, Type
from gorg.types.variables import SizeVar, Unknown, resolve_dtype, resolve_size

_MAX_QUOTED = 32

Place = tuple[Node, int | None]
"""An axis of a node, counted from the end, or with None its dtype."""


def value_at(node: Node, axis: int | None) -> object:
    return node.dtype if axis is None else node.type.shape.sizes[axis]


def role(declared: Type, axis: int | None) -> Hashable:
    """What a type in a scheme says of a place. Places that must agree have equal roles."""
    if not isinstance(declared, TensorType):
        return object()
    if axis is None:
        return declared.dtype
    named = declared.shape.sizes
    return named[axis] if -axis <= len(named) else ("row", axis + len(named))


def sources(node: Node, axis: int | None) -> list[Place]:
    """The places in the node's operands from which its op copies this one."""
    application = node._application
    if application is None:
        return []
    scheme = application.op.type()
    value = value_at(node, axis)
    results = zip(application.outputs, scheme.result.tensors(), strict=True)
    wanted = next(role(tensor, axis) for output, tensor in results if output is node)
    if not isinstance(wanted, tuple | sizes.Poly | Unknown):
        return []
    return [
        (operand, place)
        for operand, parameter in zip(application.inputs, scheme.parameters, strict=True)
        for place in ([None] if axis is None else range(-len(operand.type.shape.sizes), 0))
        if is_same(role(parameter, place), wanted) and is_same(value_at(operand, place), value)
    ]


def is_same(a: object, b: object) -> bool:
    """`==` on a dtype variable would ask what it is going to be."""
    return a is b if isinstance(a, Unknown) or isinstance(b, Unknown) else a == b


def trace(node: Node, axis: int | None) -> Iterator[Place]:
    """This place and those that it was copied from, back to where it began."""
    yield node, axis
    while found := sources(node, axis):
        node, axis = min(found, key=lambda place: inferred_by(*place) is not None)
        yield node, axis


def inferred_by(node: Node, axis: int | None) -> Origin | None:
    """The call that decided this place, if it was still open when the node was made."""
    declared = node._type
    if axis is None:
        resolve_dtype(declared.dtype)
        return declared.dtype.reason if isinstance(declared.dtype, Unknown) else None
    shape = declared.shape
    reason = None
    RESOLVE.shape(shape)
    while -axis > len(shape.sizes) and shape.row and shape.row.value:
        axis += len(shape.sizes)
        reason = shape.row.reason
        shape = shape.row.value
    size = shape.sizes[axis]
    resolve_size(size)
    bound = (x for x in sizes.leaves(size) if isinstance(x, SizeVar) and x.value is not None)
    return next((variable.reason for variable in bound), reason)


def call_at(origin: Origin) -> str:
    written = source.text(source.expression(origin), _MAX_QUOTED)
    return f"{written}, {origin}" if written else f"the {origin.name} at {origin}"


def maker(node: Node) -> str:
    """A leaf by its name, and any other node by the call that made it."""
    name = name_of(node)
    return f"{name}, {node._origin}" if name else call_at(node._origin)


def introduction(leaf: Node) -> str:
    """The inputs of a jitted function were never declared: they stand for a call's arguments."""
    is_argument = isinstance(leaf, Input) and leaf._origin.entry in ("__call__", "executable")
    return f"{'given' if is_argument else 'declared'} at {leaf._origin}"


def account(node: Node, axis: int | None) -> str:
    """Where this place came from, as the rest of a sentence that begins with its value."""
    *_, (first, place) = trace(node, axis)
    reason = inferred_by(first, place)
    if reason:
        return f"was inferred from {call_at(reason)}"
    if first is node and node._application is None:
        return f"was {introduction(node)}"
    return f"comes from {maker(first)}"

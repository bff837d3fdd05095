"""The messages that list the operands of the user's call: type errors, and other refusals."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from gorg.diagnostics import hints, layout, provenance, widening
from gorg.diagnostics.calls import Call, Operand, is_literal_of
from gorg.diagnostics.layout import Error, Row
from gorg.errors import GorgError, TypeCheckError
from gorg.graph import scope
from gorg.graph.node import Constant, Node
from gorg.graph.op import Op, Wording
from gorg.support.origins import Origin
from gorg.types import dtypes, names, sizes
from gorg.types.mismatch import Mismatch
from gorg.types.schemes import Scheme
from gorg.types.sizes import Poly, Symbol
from gorg.types.solver import solving
from gorg.types.terms import Shape
from gorg.types.variables import DTypeVar

_MAX_LISTED = 4

_CLASS_WORDS = {
    dtypes.ANY: "any dtype",
    dtypes.NUMBER: "a number",
    dtypes.NUM: "a real number",
    dtypes.NUM | {dtypes.BOOL}: "a real number",
    dtypes.INEXACT: "a float",
    dtypes.FLOAT: "a real float",
    dtypes.COMPLEX: "a complex number",
    dtypes.INTEGRAL: "an integer",
    dtypes.BITS: "an integer or bool",
}

_PROBLEMS = {
    "dtype": "dtypes differ: {left} and {right}",
    "size": "sizes differ: {left} and {right}",
    "broadcast": "sizes {left} and {right} do not broadcast",
    "rank": "the numbers of axes differ: {left} and {right}",
    "occurs": "a shape would have to contain itself: {left} and {right}",
    "nest": "{left} and {right} are nested differently",
    "bound": "a size of {left} is too small: it must be at least {right}",
}

# The same in the terms of a function that has no op of its own. An op has these in its `Wording`.
_CAUSES = {
    ("stack", "size"): "shapes differ",
    ("squeeze", "size"): "only an axis of size 1 can be dropped",
}
_OF_RANKS = ("rank", "occurs")

Notes = dict[Operand, list[str]]


def class_words(allowed: frozenset[dtypes.DType]) -> str:
    return _CLASS_WORDS.get(allowed) or dtypes.class_name(allowed)


def _show(part: Any) -> str:
    match part:
        case Shape():
            return part.show(names.readable(part.occurrences(), blanks=True))
        case Poly():
            return sizes.show(part)
        case DTypeVar(rigid=False):
            return class_words(part.allowed)
        case DTypeVar():
            return f"the signature's {part.name}"
    return str(dtypes.NAMES.get(part, part))


def _filled(template: str, mismatch: Mismatch) -> str:
    return template.format(left=_show(mismatch.left), right=_show(mismatch.right))


def describe(mismatch: Mismatch) -> str:
    """What differs, in a clause that does not depend on who asked."""
    problem = _filled(_PROBLEMS[mismatch.kind], mismatch)
    blame = mismatch.blame
    if blame:
        problem += f", in the {blame.name} at {blame}"
    return problem


def ill_typed(
    mismatch: Mismatch,
    op: Op | str,
    operands: Sequence[Node],
    origin: Origin,
    scheme: Scheme | None = None,
) -> TypeCheckError:
    """The error for an op, or the name of a function, that does not accept these operands.

    Call it once the failed transaction is undone. With the `scheme` that they were refused by,
    it can tell which axes conflict, and can try changes to a named function's operands.
    """
    if scope.innermost().is_speculative:
        return TypeCheckError(mismatch.kind)
    call = Call.current()
    if call.function is None:
        call = _direct(call, operands, scheme if isinstance(op, str) else None)
    title = layout.title_of(origin) or str(op)
    wording = Wording() if isinstance(op, str) else op._wording
    culprits = _culprits(mismatch, operands, scheme)
    notes = _notes(call, mismatch, culprits)
    further_rows = []
    if wording.compares_counts and mismatch.kind == "size" and not mismatch.blame:
        count = f"{_show(mismatch.left)} elements"
        notes = {operand: [f"{count}, {_made(operand.node)}"] for operand in call.operands[:1]}
        shape = _show(operands[1].type.shape)
        further_rows.append(("shape", shape, f"{_show(mismatch.right)} elements"))

    has_peers = len(call.operands) > 1 and not isinstance(op, str) and scheme is not None
    cause = _cause(mismatch, wording, title, culprits, has_peers)
    advice = []
    if mismatch.blame:
        advice.append(f"with these types, {provenance.call_at(mismatch.blame)}, no longer fits")
    advice += widening.advice(mismatch, operands)
    broadcasts = mismatch.kind == "broadcast" and title != "matmul"
    advice += hints.suggest(call, broadcasts=broadcasts) or _rigid_names(mismatch)
    error = TypeCheckError(cause, advice=advice, origin=origin, mismatch=mismatch)
    return layout.located(error, _listing(error, call, notes) + further_rows, title)


def wrong_type(mismatch: Mismatch, problem: str, node: Node) -> TypeCheckError:
    """The error for a node that lacks the type which its use requires, as `problem` explains."""
    if scope.innermost().is_speculative:
        return TypeCheckError(problem)
    call = Call.current()
    # What picks a branch has no part in what the branches give.
    involved = tuple(
        operand
        for operand in call.operands
        if operand.node is node or (call.function and operand.path[0] not in ("pred", "index"))
    )
    call = attrs.evolve(call, operands=involved)
    notes = _notes(call, mismatch, _culprits(mismatch, [x.node for x in involved], None))
    if mismatch.blame or (mismatch.kind != "rank" and not notes):
        problem += f" ({describe(mismatch)})"
    advice = [*widening.advice(mismatch, [node]), *hints.suggest(call)]
    error = TypeCheckError(problem, advice=advice, mismatch=mismatch)
    return layout.titled(error, _listing(error, call, notes))


def arguments(mismatch: Mismatch, labels: Sequence[str], nodes: Sequence[Node]) -> list[Row]:
    """A function's arguments, and where the conflicting parts came from."""
    pairs = zip(labels, nodes, strict=True)
    operands = tuple(Operand((label,), node, node, ast.Name(label)) for label, node in pairs)
    call = Call(Origin.here(), {}, operands, None)
    notes = _notes(call, mismatch, _culprits(mismatch, nodes, None))
    return _rows(_listed(call, notes), notes)


def with_operands(error: Error) -> Error:
    """Word a refusal, with what the user's call was given and where that was made."""
    if scope.innermost().is_speculative:
        return error
    call = Call.current()
    if call.function is None:
        return layout.titled(error)
    nodes = (x for x in call.operands[:_MAX_LISTED] if isinstance(x.value, Node))
    rows = _listing(error, call, {operand: [_made(operand.node)] for operand in nodes})
    error.advice = [*error.advice, *hints.suggest_options(call)]
    return layout.titled(error, rows)


def _direct(call: Call, inputs: Sequence[Node], scheme: Scheme | None) -> Call:
    """The application itself, for when the user's call is more than the building of a node."""
    operands = []
    for position, node in enumerate(inputs):
        given = call.find(node)
        is_splat = is_literal_of(node, call.origin) and not given
        if scheme is not None or not is_splat:
            known = given or Operand((), node, node)
            operands.append(Operand(("operands", position), known.value, node, known.written))

    def apply(arguments: Mapping[str, Any]) -> None:
        assert scheme is not None
        with solving() as solver:
            solver.apply(scheme, [node._type for node in arguments["operands"]])

    return Call(call.origin, {"operands": inputs}, tuple(operands), apply if scheme else None)


def _is(found: object, side: object) -> bool:
    if isinstance(found, DTypeVar) and isinstance(side, DTypeVar):
        return found is side or (not side.rigid and found.allowed == side.allowed)
    return type(found) is type(side) and found == side


def _is_bare_number(node: Node) -> bool:
    return isinstance(node, Constant) and node.type.shape == Shape()


def _culprits(
    mismatch: Mismatch, inputs: Sequence[Node], scheme: Scheme | None
) -> list[provenance.Place]:
    """Where the two sides of the mismatch are among the operands, as far as they are there."""
    if mismatch.kind not in ("dtype", "size", "broadcast", "bound"):
        return []
    parameters = scheme.parameters if scheme and len(scheme.parameters) == len(inputs) else None

    # A Python number has only taken the dtype of another operand.
    in_order = sorted(enumerate(inputs), key=lambda pair: _is_bare_number(pair[1]))

    def places(side: object) -> list[tuple[int, int | None]]:
        return [
            (position, axis)
            for position, node in in_order
            for axis in (
                [None] if mismatch.kind == "dtype" else range(-1, ~len(node.type.shape.sizes), -1)
            )
            if _is(provenance.value_at(node, axis), side)
        ]

    def role(place: tuple[int, int | None]) -> object:
        return provenance.role(parameters[place[0]], place[1]) if parameters else place[1]

    left = places(mismatch.left)
    right = [] if mismatch.kind == "bound" else places(mismatch.right)
    pairs = (
        pair for pair in itertools.product(left, right) if provenance.is_same(*map(role, pair))
    )
    chosen = next(pairs, None)
    if chosen is None and parameters and not mismatch.blame:
        # One side may be the scheme's own demand. Then the other is where the scheme makes it.
        demanding = [place for place in right if _is(role(place), mismatch.left)]
        if demanding:
            left = []
            right = demanding
    return [(inputs[position], axis) for position, axis in chosen or (*left[:1], *right[:1])]


def _notes(call: Call, mismatch: Mismatch, culprits: Sequence[provenance.Place]) -> Notes:
    """For each culprit, where it came from, beside the user's operand that brought it."""
    if mismatch.kind in _OF_RANKS:
        return {operand: [_rank_note(operand)] for operand in call.operands[:_MAX_LISTED]}
    notes: Notes = {}
    for culprit in culprits:
        for node, axis in provenance.trace(*culprit):
            given = [operand for operand in call.operands if operand.stands_for(node)]
            if given:
                if not is_literal_of(node, call.origin):
                    account = provenance.account(node, axis)
                elif hasattr(given[0].value, "__array_interface__"):
                    account = "comes from a NumPy array"
                else:
                    account = "is written here"
                operand = next((x for x in given if x not in notes), given[0])
                value = _show(provenance.value_at(node, axis))
                notes.setdefault(operand, []).append(f"{value} {account}")
            if given or not node._origin.is_at(call.origin):
                break
    return notes


def _made(node: Node) -> str:
    node = node._as_array()
    if node._application is None:
        return provenance.introduction(node)
    return f"from the {node._origin.name} at {node._origin}"


def _axes(shape: Shape) -> str:
    count = len(shape.sizes)
    if shape.row and not count:
        return "any number of axes"
    return f"{'at least ' if shape.row else ''}{count} {'axis' if count == 1 else 'axes'}"


def _rank_note(operand: Operand) -> str:
    node = operand.node
    axes = _axes(node.type.shape)
    row = node._type.shape.row
    if node._application is None and row is not None and row.reason is not None:
        return f"{axes}, inferred from {provenance.call_at(row.reason)}"
    return f"{axes}, {_made(node)}" if isinstance(operand.value, Node) else axes


def _listed(call: Call, notes: Notes) -> list[Operand]:
    listed = [x for x in call.operands if x in notes or not isinstance(x.value, int | float)]
    if len(listed) > _MAX_LISTED:
        return [operand for operand in listed if operand in notes] or listed[:_MAX_LISTED]
    return listed


def _rows(listed: Sequence[Operand], notes: Notes) -> list[Row]:
    # Named together, so that a variable which two operands share reads the same in both.
    types = [operand.node.type for operand in listed]
    name = names.readable((leaf for type in types for leaf in type.occurrences()), blanks=True)
    return [
        (operand.label, type.show(name), "; ".join(notes.get(operand, ())))
        for operand, type in zip(listed, types, strict=True)
    ]


def _listing(error: GorgError, call: Call, notes: Notes) -> list[Row]:
    """The rows of its message, whose nodes are also kept in the error."""
    listed = _listed(call, notes)
    error.operands = {operand.label: operand.node for operand in listed}
    return _rows(listed, notes)


def _cause(
    mismatch: Mismatch,
    wording: Wording,
    title: str,
    culprits: Sequence[provenance.Place],
    has_peers: bool,
) -> str:
    """The problem. With `has_peers`, operands had to agree with each other, not with a demand."""
    kind = mismatch.kind
    if mismatch.blame:
        return _filled(_PROBLEMS[kind], mismatch)
    template = _CAUSES.get((title, kind)) or wording.causes.get(kind)
    if template:
        are_sizes_shown = len(culprits) == 2 or "{" in template or title == "squeeze"
        if kind == "size" and not are_sizes_shown:
            template += ": {left} and {right}"
        return _filled(template, mismatch)
    if kind == "dtype" and len(culprits) == 1 and _is(culprits[0][0].dtype, mismatch.right):
        return _filled("needs {left}, not {right}", mismatch)
    if kind == "rank":
        assert isinstance(mismatch.left, Shape) and isinstance(mismatch.right, Shape)
        if has_peers:
            return "the numbers of axes differ"
        return f"needs {_axes(mismatch.left)}, not {_axes(mismatch.right)}"
    return _filled(_PROBLEMS[kind], mismatch)


def _rigid_names(mismatch: Mismatch) -> list[str]:
    """Why `batch` will not do for 32, to someone who knows that it is going to be 32."""
    sides = [side for side in (mismatch.left, mismatch.right) if isinstance(side, int | Poly)]
    named = [atom for side in sides if isinstance(atom := sizes.as_atom(side), Symbol)]
    if mismatch.kind not in ("size", "broadcast") or not named:
        return []
    if all(named[0] in sizes.leaves(side) for side in sides):
        return []
    return [f"{named[0]} is a named size, which is equal only to itself"]

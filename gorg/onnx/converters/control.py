"""If, Loop and Scan, as gorg's branches and loops where their shapes allow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import GraphProto

import gorg
from gorg import Node
from gorg.onnx.protos import UnsupportedError
from gorg.onnx.scope import Converter, Scope
from gorg.onnx.values import Value, as_node, is_fixed, only

# A loop that is not one of gorg's, as where shapes change, is written out for up to so many turns.
_MOST_UNROLLED = 100


def _nodes(values: Sequence[Value]) -> list[Node]:
    return list(map(as_node, values))


def _scalar(value: Value) -> Node:
    return as_node(value).reshape(())


def branch(
    condition: Value, *, then_branch: GraphProto, else_branch: GraphProto, scope: Scope
) -> Any:
    def run(is_then: bool) -> list[Value]:
        return scope.subgraph(then_branch if is_then else else_branch, [])

    if isinstance(condition, np.ndarray):
        return run(condition.item())
    try:
        return gorg.cond(_scalar(condition), lambda: _nodes(run(True)), lambda: _nodes(run(False)))
    except gorg.TypeCheckError as error:  # The condition may decide a shape.
        try:
            is_then = only(scope.known(condition, "cond"))
        except UnsupportedError:
            raise error from None
    return run(is_then)


def loop(
    limit: Value | None = None, going: Value | None = None, *initial: Value,
    body: GraphProto, scope: Scope,
) -> Any:  # fmt: skip
    carried = len(initial)
    if len(body.output) == 1 + carried:
        try:
            return _while(limit, going, initial, body, scope)
        except gorg.GorgError:
            if limit is None:
                raise
    if limit is None:
        raise UnsupportedError("it stacks its results, and has no count of turns")
    turns = only(scope.known(limit, "M"))
    turns = max(turns, 0) if is_fixed(turns) else turns

    def step(carry: list[Node], turn: Node) -> tuple[list[Node], list[Node]]:
        still, *results = scope.subgraph(body, [turn, np.array(True), *carry])
        if going is not None and not (isinstance(still, np.ndarray) and still.item()):
            raise UnsupportedError("it stacks its results, and data decides how many")
        return _nodes(results[:carried]), _nodes(results[carried:])

    if going is not None and not np.all(scope.known(going, "cond")):
        turns = 0
    is_short = is_fixed(turns) and 0 < turns <= _MOST_UNROLLED
    try:
        last, stacked = gorg.scan(step, _nodes(initial), gorg.arange(turns))
        return [*last, *stacked]
    except gorg.GorgError:
        if not is_short:
            raise
    return _unrolled(turns, going, initial, body, scope)


def _unrolled(
    turns: int, going: Value | None, initial: Sequence[Value], body: GraphProto, scope: Scope
) -> list[Value]:
    carried = len(initial)
    carry = list(initial)
    rows = []
    for turn in range(turns):
        still, *results = scope.subgraph(body, [np.array(turn), np.array(True), *carry])
        carry = results[:carried]
        rows.append(_nodes(results[carried:]))
        if going is not None and not np.all(scope.known(still, "cond")):
            break
    return [*carry, *map(gorg.stack, zip(*rows, strict=True))]


def _while(
    limit: Value | None,
    going: Value | None,
    initial: Sequence[Value],
    body: GraphProto,
    scope: Scope,
) -> Any:
    """Without a first condition, ONNX ignores those that the body gives."""

    def test(state: list[Node]) -> Node:
        return state[1] if limit is None else state[1] & (state[0] < _scalar(limit))

    def step(state: list[Node]) -> list[Node]:
        still, *carry = scope.subgraph(body, state)
        return [state[0] + 1, state[1] if going is None else _scalar(still), *_nodes(carry)]

    start = [gorg.constant(0), _scalar(np.array(True) if going is None else going)]
    return gorg.while_loop(test, step, [*start, *_nodes(initial)])[2:]


def scan(
    *operands: Node, body: GraphProto, num_scan_inputs: int, scope: Scope,
    scan_input_axes: Sequence[int] = (), scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (), scan_output_directions: Sequence[int] = (),
) -> list[Node]:  # fmt: skip
    carried = len(operands) - num_scan_inputs

    def step(carry: list[Node], rows: list[Node]) -> tuple[list[Node], list[Node]]:
        results = _nodes(scope.subgraph(body, [*carry, *rows]))
        return results[:carried], results[carried:]

    xs = list(operands[carried:])
    for k, axis in enumerate(scan_input_axes):
        xs[k] = gorg.moveaxis(xs[k], axis, 0)
    last, ys = gorg.scan(step, list(operands[:carried]), _flipped(xs, scan_input_directions))
    ys = _flipped(ys, scan_output_directions)
    for k, axis in enumerate(scan_output_axes):
        ys[k] = gorg.moveaxis(ys[k], 0, axis)
    return [*last, *ys]


def _flipped(xs: list[Node], directions: Sequence[int]) -> list[Node]:
    return [gorg.flip(x, 0) if directions and directions[k] else x for k, x in enumerate(xs)]


CONVERTERS: dict[str, Converter] = {"If": branch, "Loop": loop, "Scan": scan}

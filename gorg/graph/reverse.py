"""Reverse-mode differentiation, through each op's `sym_diff`."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Sequence
from typing import Any

from gorg import tree
from gorg.errors import Origin, differentiating
from gorg.graph import diagnostics
from gorg.graph.node import Application, Node, as_node, like, refuse
from gorg.graph.operators import _ops
from gorg.graph.walk import Older, ancestors, maker
from gorg.types import dtypes
from gorg.types.solver import Mismatch, Obligations, solving
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import DTypeVar


def may_be_float(node: Node) -> bool:
    dtype = node.dtype
    return bool(dtype.allowed & dtypes.FLOAT) if isinstance(dtype, DTypeVar) else dtype.kind == "f"


def require_type(node: Node, wanted: TensorType, problem: str) -> None:
    """Unify a node's type with `wanted`, or raise `problem`, where `{}` is the node's type."""
    try:
        with solving(Obligations(Origin.here())) as solver:
            solver.unify(wanted, node._type)
    except Mismatch as mismatch:
        problem = problem.replace("{}", str(node.type), 1)
        raise diagnostics.wrong_type(mismatch, problem, node) from None


def pull_back(
    application: Application, grads: Sequence[Node | None], wanted: Sequence[bool] | None = None
) -> list[Node | None]:
    """The op's `sym_diff`, checked: one gradient or None for each input, of that input's type."""
    op, inputs = application.op, application.inputs
    wanted = wanted or [may_be_float(node) for node in inputs]
    flows = [flag and is_wanted for flag, is_wanted in zip(op.diff_wrt(), wanted, strict=True)]
    if not any(flows):
        return [None] * len(inputs)
    pulled = op._pull_back(application, grads, flows)
    if not isinstance(pulled, list | tuple) or len(pulled) != len(inputs):
        refuse(f"{op}.sym_diff must return a list of {len(inputs)}: a node or None for each input")
    results: list[Node | None] = []
    for operand, flag, grad in zip(inputs, flows, pulled, strict=True):
        results.append(as_node(grad) if flag and grad is not None else None)
        if (result := results[-1]) is not None and not _same_type(result, operand):
            require_type(result, operand._type, f"{op}.sym_diff gave {{}} for an input")
    return results


def _same_type(a: Node, b: Node) -> bool:
    return a.dtype is b.dtype and a.type.shape == b.type.shape


def require_float(node: Node, role: str) -> None:
    wanted = TensorType(DTypeVar(dtypes.FLOAT), node._type.shape)
    require_type(node, wanted, f"{role} must be a float, not {{}}")


def initial_gradient(y: Node, seed: Any) -> Node:
    require_float(y, "what is differentiated")
    if seed is None:
        scalar = TensorType(y.dtype, Shape())
        require_type(y, scalar, "y must be a scalar, not {}; sum it, or give a seed")
        return like(y, 1)
    node = as_node(seed)
    require_type(node, y._type, f"the seed is {{}}, and y is {y.type}")
    return node


def gradients(y: Any, wrt: Any, *, seed: Any = None) -> Any:
    """The gradient of `y` for each node of the nest `wrt`, as nodes that can be differentiated.

    `y` is a scalar, unless `seed` gives the gradient to start from.

    >>> x = gorg.input("x", "f64[n]")
    >>> first = gorg.gradients(gorg.sum(x**3), x)
    >>> second = gorg.gradients(gorg.sum(first), x)
    >>> gorg.evaluate([first, second], {x: [1.0, 2.0]})
    [array([ 3., 12.]), array([ 6., 12.])]
    """
    y, (sources, structure) = as_node(y), tree.flatten(wrt)
    for source in sources:
        if not isinstance(source, Node):
            refuse(f"wrt must hold nodes of the graph, not a {type(source).__name__}")
        require_float(source, "each of wrt")
    grads = backpropagate(between(sources, [y]), [(y, initial_gradient(y, seed))], sources)
    return structure.fill(grads[node] if node in grads else like(node) for node in sources)


def between(sources: Iterable[Node], results: Iterable[Node]) -> list[Application]:
    """In order, at least the applications on the ways from `sources` to `results`.

    A stable formula that goes round one of `sources` is taken as it was written.
    """
    older = Older.than(needed := set(sources))
    nodes = (node for node in ancestors(results, older, through=needed) if node not in older)
    return [made for made in dict.fromkeys(maker(node, needed) for node in nodes) if made]


def varying_nodes(
    every: Iterable[Application], sources: Iterable[Node]
) -> tuple[set[Node], list[Application]]:
    """The nodes that have a derivative by `sources`, and the applications that pass it on."""
    varying, path = set(sources), []
    for application in every:
        op = application.op
        if varying.isdisjoint(application.inputs):
            continue
        pairs = zip(op.diff_wrt(), application.inputs, strict=True)
        if any(flags := [flag and operand in varying for flag, operand in pairs]):
            reached = itertools.compress(application.outputs, op._varying(flags))
            varying.update(filter(may_be_float, reached))
            path.append(application)
    return varying, path


def smoothed(path: Sequence[Application], sources: Container[Node]) -> list[Application]:
    """With a smooth form for each power that undoes a root. Only the ops know which those are."""
    found: list[Application] = _ops("gorg.ops.smoothing").smoothed(path, sources)
    return found


def smooth_path(
    every: Iterable[Application], sources: Iterable[Node]
) -> tuple[set[Node], list[Application]]:
    """As `varying_nodes`, with the path `smoothed`."""
    needed = set(sources)
    varying, path = varying_nodes(every, needed)
    smooth = smoothed(path, needed)
    return (varying, path) if len(smooth) == len(path) else varying_nodes(smooth, needed)


def backpropagate(
    every: Iterable[Application], seeds: Iterable[tuple[Node, Node]], sources: Iterable[Node]
) -> dict[Node, Node]:
    """The gradients that reach `sources` and the nodes between, from each seeded node."""
    varying, path = smooth_path(every, sources)
    grads: dict[Node, Node] = {}

    def add(pairs: Iterable[tuple[Node, Node | None]]) -> None:
        for node, grad in pairs:
            if grad is not None and node in varying:
                grads[node] = grads[node] + grad if node in grads else grad

    add(seeds)
    for application in reversed(path):
        given = [grads.get(node) for node in application.outputs]
        if any(grad is not None for grad in given):
            wanted = [node in varying for node in application.inputs]
            with differentiating(application.outputs[0]._origin):
                add(zip(application.inputs, pull_back(application, given, wanted), strict=True))
    return grads

"""Reverse-mode differentiation, through each op's `sym_diff`."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from gorg import tree
from gorg.graph import hooks, places, scope
from gorg.graph.node import (
    Application,
    Input,
    Node,
    adaptable,
    as_node,
    concrete_dtype,
    like,
    refuse,
)
from gorg.graph.walk import Older, applications_of
from gorg.ir.halves import HALF
from gorg.support.origins import Origin, differentiating
from gorg.types import dtypes
from gorg.types.constraints import Obligations
from gorg.types.mismatch import Mismatch
from gorg.types.solver import solving
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import DTypeVar, members


def may_be_float(node: Node) -> bool:
    """Real or complex. Only those have derivatives."""
    return not dtypes.INEXACT.isdisjoint(members(node.dtype))


def require_type(node: Node, wanted: TensorType, problem: str) -> None:
    """Unify a node's type with `wanted`, or raise `problem`, where `{}` is the node's type."""
    try:
        with solving(Obligations(Origin.here())) as solver:
            solver.unify(wanted, node._type)
    except Mismatch as mismatch:
        problem = problem.replace("{}", str(node.type), 1)
        raise hooks.messages.wrong_type(mismatch, problem, node) from None


@places.on_values
def pull_back(
    application: Application, grads: Sequence[Node | None], wanted: Sequence[bool] | None = None
) -> list[Node | None]:
    """The op's `sym_diff`, checked: one gradient or None for each input, of that input's type."""
    op = application.op
    inputs = application.inputs
    wanted = wanted or [may_be_float(node) for node in inputs]
    flows = [flag and is_wanted for flag, is_wanted in zip(op.diff_wrt(), wanted, strict=True)]
    if not any(flows):
        return [None] * len(inputs)
    pulled = op._pull_back(application, grads, flows)
    if not isinstance(pulled, list | tuple) or len(pulled) != len(inputs):
        refuse(f"{op}.sym_diff must return a list of {len(inputs)}: a node or None for each input")
    results: list[Node | None] = []
    for operand, flag, grad in zip(inputs, flows, pulled, strict=True):
        result = adaptable(grad) if flag and grad is not None else None
        if result is not None and not _same_type(result, operand):
            require_type(result, operand._type, f"{op}.sym_diff gave {{}} for an input")
        results.append(result)
    return results


def _same_type(a: Node, b: Node) -> bool:
    return a.dtype is b.dtype and a.type.shape == b.type.shape


def require_float(node: Node, role: str) -> None:
    """Real or complex."""
    wanted = TensorType(DTypeVar(dtypes.INEXACT), node._type.shape)
    require_type(node, wanted, f"{role} must be a float, not {{}}")


def conjugate(node: Node) -> Node:
    """Between a gradient as users have it, and as `sym_diff` takes and gives it.

    Ops multiply by their derivative as it is, so the rule for a real function is also that for its
    complex form. Users get the conjugate, which is the direction of steepest ascent.
    """
    result: Node = hooks.ops.conj(node)
    return result


def _initial_gradient(y: Node, seed: Any) -> Node:
    require_float(y, "what is differentiated")
    if seed is None:
        real = TensorType(DTypeVar(dtypes.FLOAT), y._type.shape)
        require_type(y, real, "y must be real, not {}; take its abs or real, or give a seed")
        scalar = TensorType(y.dtype, Shape())
        require_type(y, scalar, "y must be a scalar, not {}; sum it, or give a seed")
        return like(y, 1)
    node = hooks.casting.assigned(seed, y.dtype)
    require_type(node, y._type, f"the seed is {{}}, and y is {y.type}")
    return conjugate(node)


def gradients(y: Any, wrt: Any, *, seed: Any = None) -> Any:
    """The gradient of `y` for each node of the nest `wrt`, as nodes that can be differentiated.

    `y` is a scalar, unless `seed` gives the gradient to start from.

    >>> x = gorg.input("x", "f64[n]")
    >>> first = gorg.gradients(gorg.sum(x**3), x)
    >>> second = gorg.gradients(gorg.sum(first), x)
    >>> gorg.evaluate([first, second], {x: [1.0, 2.0]})
    [array([ 3., 12.]), array([ 6., 12.])]
    """
    y = as_node(y)
    sources, structure = tree.flatten(wrt)
    for source in sources:
        if not isinstance(source, Node):
            refuse(f"wrt must hold nodes of the graph, not a {type(source).__name__}")
        require_float(source, "each of wrt")
    # In a graph that is built by hand, an input means what a call is given, even once changed.
    is_by_hand = scope.innermost().record is None
    sources = [x if is_by_hand and isinstance(x, Input) else as_node(x) for x in sources]
    grads = backpropagate(between(sources, [y]), [(y, _initial_gradient(y, seed))], sources)
    return structure.fill(conjugate(grads[x]) if x in grads else like(x) for x in sources)


def between(sources: Iterable[Node], results: Iterable[Node]) -> list[Application]:
    """In order, the applications on the ways from `sources` to `results`, and some before them."""
    later = applications_of(results, stop=Older.than(sources))
    return [*hooks.compensation.context(later), *later]


def varying_nodes(
    every: Iterable[Application], sources: Iterable[Node]
) -> tuple[set[Node], list[Application]]:
    """The nodes that have a derivative by `sources`, and the applications that pass it on."""
    varying = set(sources)
    path = []
    for application in every:
        op = application.op
        if varying.isdisjoint(application.inputs):
            continue
        pairs = zip(op.diff_wrt(), application.inputs, strict=True)
        flags = [flag and operand in varying for flag, operand in pairs]
        if any(flags):
            reached = itertools.compress(application.outputs, op._varying(flags))
            varying.update(filter(may_be_float, reached))
            path.append(application)
    return varying, path


def rewritten_path(
    every: Iterable[Application], sources: Iterable[Node]
) -> tuple[set[Node], list[Application]]:
    """As `varying_nodes`, for the forms that `compiler/simplify.py` gives to differentiate."""
    kept = set(sources)
    varying, path = varying_nodes(hooks.rewrites.stabilised(every, kept), kept)
    smooth = hooks.rewrites.smoothed(path, kept)
    return (varying, path) if len(smooth) == len(path) else varying_nodes(smooth, kept)


@places.on_values
def backpropagate(
    every: Iterable[Application], seeds: Iterable[tuple[Node, Node]], sources: Iterable[Node]
) -> dict[Node, Node]:
    """The gradients that reach `sources` and the nodes between, from each seeded node."""
    varying, path = rewritten_path(every, sources)
    grads: dict[Node, Node] = {}
    unrounded: dict[Node, Node] = {}

    def total(node: Node, grad: Node) -> Node:
        """A sum of many terms would stall in 16 bits."""
        if concrete_dtype(node) not in HALF:
            return grads[node] + grad
        before = unrounded[node] if node in unrounded else grads[node].astype(dtypes.F32)
        unrounded[node] = before + grad
        return unrounded[node].astype(node.dtype)

    def add(pairs: Iterable[tuple[Node, Node | None]]) -> None:
        for node, grad in pairs:
            if grad is not None and node in varying:
                grads[node] = total(node, grad) if node in grads else grad

    add(seeds)
    for application in reversed(path):
        given = [grads.get(node) for node in application.outputs]
        if any(grad is not None for grad in given):
            wanted = [node in varying for node in application.inputs]
            with differentiating(application.outputs[0]._origin):
                add(zip(application.inputs, pull_back(application, given, wanted), strict=True))
    return grads

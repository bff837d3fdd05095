"""Giving every node a ground type: a known dtype and rank, and sizes with no variable in them.

This works on a copy of the types, so the graph stays as general as it was.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import attrs
import numpy as np

from gorg.errors import BadValueError
from gorg.graph import diagnostics, values
from gorg.graph.node import Constant, Input, Node, Ticket, refuse
from gorg.graph.signature import Condition
from gorg.graph.walk import applications, with_bodies
from gorg.types import defaulting, dtypes, names, sizes
from gorg.types.constraints import Comparison
from gorg.types.dtypes import DType
from gorg.types.sizes import Atom, Poly, Size, Symbol
from gorg.types.solver import Mismatch, solving
from gorg.types.terms import Renaming, TensorType
from gorg.types.variables import DTypeVar, SizeVar

_MAX_NODES = 1_000_000  # More would take over ten minutes and ten gigabytes to compile.


@attrs.frozen
class Typing:
    types: dict[Node, TensorType]
    literals: dict[Node, Size]
    """The value of each constant that is a size."""
    conditions: list[Condition]

    def constant(self, node: Constant) -> np.ndarray | Poly:
        """A constant's literal in its final dtype, not yet broadcast."""
        literal = self.literals.get(node, node._literal)
        if isinstance(literal, Poly):
            return literal
        dtype = ground_dtype(self.types[node])
        return values.fit_literal(np.asarray(literal), dtype, origin=node._origin)


def ground_dtype(tensor: TensorType) -> DType:
    assert not isinstance(tensor.dtype, DTypeVar)
    return tensor.dtype


def specialize(
    nodes: Sequence[Node],
    given: Mapping[Node, TensorType] | None = None,
    known: Mapping[Atom, int] | None = None,
    issued: Counter[object] | None = None,
) -> Typing:
    """Ground types for `nodes`, some of which have `given` types, and some names `known` values.

    What inference left open is defaulted, and each size that is still free gets a name. The
    nodes in bodies get types too. `issued` counts the tickets that each owner already has.
    """
    nodes = with_bodies(nodes)
    if len(nodes) > _MAX_NODES:
        refuse(
            f"a graph has at most {_MAX_NODES:,} nodes, and this has {len(nodes):,}; a Python loop"
            " adds nodes at every turn, so write it with gorg.scan or on whole arrays",
            BadValueError,
        )
    renaming = Renaming()
    renaming.sizes.update(known or {})
    originals = [node.type for node in nodes]
    types = dict(zip(nodes, (tensor.apply(renaming) for tensor in originals), strict=True))
    literals: dict[Node, Size] = {
        node: renaming.size(node._literal)
        for node in nodes
        if isinstance(node, Constant) and isinstance(node._literal, Poly)
    }
    issued = Counter() if issued is None else issued
    tickets = (x for x in nodes if isinstance(x, Ticket) and x not in (given or ()))
    for ticket in sorted(tickets, key=lambda ticket: ticket._serial):
        literals[ticket] = issued[ticket._owner]
        issued[ticket._owner] += 1
    owners = [application.obligations for application in applications(nodes)]
    variables: list[names.Leaf] = [*renaming.rows, *renaming.sizes]
    try:
        copies = defaulting.copy_constraints(defaulting.relevant(variables, owners), renaming)
        for node, wanted in (given or {}).items():
            _impose(node, types[node], wanted)
        inputs = [types[node] for node in nodes if isinstance(node, Input)]
        defaulting.default_dtypes(inputs, defaulting.FOR_INPUTS)
        defaulting.default_dtypes(types.values(), defaulting.FOR_LITERALS)
        defaulting.default_shapes(types.values(), copies)
    except Mismatch as mismatch:
        refuse(diagnostics.describe(mismatch))

    types = {node: tensor.resolved() for node, tensor in types.items()}
    leaves = [leaf for tensor in types.values() for leaf in tensor.occurrences()]
    name, naming = names.readable(leaves, blanks=False), Renaming(only=frozenset())
    naming.sizes.update({v: Symbol(name(v)).size for v in leaves if isinstance(v, SizeVar)})
    if naming.sizes:
        types = {node: tensor.apply(naming) for node, tensor in types.items()}
    literals = {node: naming.size(size) for node, size in literals.items()}

    conditions = [
        Condition(pending.constraint.apply(naming), copy.origin)
        for copy in copies
        for pending in copy.unsolved()
        if isinstance(pending.constraint, Comparison)
    ]
    for node, tensor in types.items():
        if isinstance(node, Constant):
            found = _constant_bounds(tensor, literals.get(node))
            conditions += [Condition(comparison, node._origin) for comparison in found]
    return Typing(types, literals, _essential(conditions))


def _impose(node: Node, actual: TensorType, wanted: TensorType) -> None:
    try:
        with solving() as solver:
            solver.unify(actual, wanted)
    except Mismatch as mismatch:
        refuse(f"{node} cannot be {wanted}: {diagnostics.describe(mismatch)}")


def _constant_bounds(tensor: TensorType, literal: Size | None) -> list[Comparison]:
    """No size of a constant is negative, and one that is a size fits its dtype."""
    found = [Comparison(size, ">=", 0) for size in tensor.shape.sizes]
    dtype = ground_dtype(tensor)
    if literal is not None and dtype.kind in "iu" and dtype != dtypes.I64:
        least, greatest = map(int, dtypes.limits(dtype))
        found += [Comparison(literal, ">=", least), Comparison(greatest, ">=", literal)]
    return [bound for bound in found if not sizes.is_nonnegative(bound.left - bound.right)]


def _essential(conditions: Iterable[Condition]) -> list[Condition]:
    """Without repeats, and without `n >= 1` where there is `n >= 3`."""
    strongest: dict[tuple[str, Size], tuple[int, Condition]] = {}
    for condition in conditions:
        simple = condition.comparison.simplified()
        difference = simple.left - simple.right
        slack = dict(sizes.terms(difference)).get((), 0) if simple.operator == ">=" else 0
        key = (simple.operator, difference - slack)
        if key not in strongest or slack < strongest[key][0]:
            strongest[key] = (slack, condition)
    return [condition for _, condition in strongest.values()]


def symbols_of(typing: Typing, node: Node) -> Iterable[Atom]:
    every = (*typing.types[node].shape.sizes, typing.literals.get(node, 0))
    return itertools.chain.from_iterable(map(sizes.leaves, every))

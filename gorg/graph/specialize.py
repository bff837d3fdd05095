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
from gorg.graph import hooks, values
from gorg.graph.bodies import with_bodies
from gorg.graph.node import Constant, Input, Node, UniqueId, refuse
from gorg.graph.signature import Condition
from gorg.graph.walk import applications
from gorg.types import defaulting, dtypes, names, sizes
from gorg.types.constraints import Comparison, Obligations, Pending
from gorg.types.dtypes import DType
from gorg.types.local_sizes import Local, is_local
from gorg.types.mismatch import Mismatch
from gorg.types.simplify import implies
from gorg.types.sizes import Atom, Poly, Size, Symbol
from gorg.types.solver import solving
from gorg.types.terms import Renaming, TensorType, is_flexible
from gorg.types.variables import DTypeVar, Leaf, SizeVar

_MAX_NODES = 1_000_000  # More would take over ten minutes and ten gigabytes to compile.


@attrs.frozen
class Typing:
    types: dict[Node, TensorType]
    literals: dict[Node, Size]
    """The value of each constant that is a size."""
    conditions: list[Condition]
    """Those that a call checks on entry."""
    checks: dict[Node, list[Condition]]
    """The rest, by the constant or the first output that needs them: where it may not be reached,
    or where they have a local size."""

    def constant(self, node: Constant) -> np.ndarray | Poly:
        """A constant's literal in its final dtype, not yet broadcast."""
        literal = self.literals.get(node, node._literal)
        if isinstance(literal, Poly):
            return literal
        dtype = ground_dtype(self.types[node])
        return values.fit_operand(np.asarray(literal), dtype, node._origin)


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
    nodes in bodies get types too. `issued` counts the unique ids that each owner already has.
    """
    certain = set(with_bodies(nodes, only_certain=True))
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
    unnumbered = (x for x in nodes if isinstance(x, UniqueId) and x not in (given or ()))
    for unique in sorted(unnumbered, key=lambda node: node._serial):
        literals[unique] = issued[unique._owner]
        issued[unique._owner] += 1
    owners: dict[Obligations, list[Node]] = {}
    for application in applications(nodes):
        owners.setdefault(application.obligations, []).append(application.outputs[0])
    variables: list[Leaf] = [*renaming.rows, *renaming.sizes, *renaming.dtypes]
    solvable: list[Pending] = []
    needed: list[tuple[Condition, Sequence[Node]]] = []
    for pending in defaulting.relevant(variables, owners):
        users = owners.get(pending.owner, [])
        comparison = pending.constraint
        if isinstance(comparison, Comparison) and users and certain.isdisjoint(users):
            comparison = comparison.apply(renaming)
            # That it is false is no error yet. But an equation may still decide a variable.
            if comparison.operator == ">=" or not any(map(is_flexible, comparison.occurrences())):
                needed.append((Condition(comparison, pending.owner.origin), users))
                continue
        solvable.append(pending)
    try:
        copies = defaulting.copy_constraints(solvable, renaming)
        for node, wanted in (given or {}).items():
            _impose(node, types[node], wanted)
        elements = list(renaming.dtypes.values())
        inputs = [types[node].dtype for node in nodes if isinstance(node, Input)]
        defaulting.shorten_dtypes(elements)
        defaulting.follow_neighbours(elements)
        defaulting.default_dtypes(inputs, defaulting.FOR_INPUTS)
        defaulting.default_dtypes(elements, defaulting.FOR_LITERALS)
        defaulting.default_shapes(types.values(), copies)
    except Mismatch as mismatch:
        refuse(hooks.messages.describe(mismatch))
    for original, copy in zip(solvable, copies, strict=True):
        left = (x.constraint for x in copy.unsolved() if isinstance(x.constraint, Comparison))
        needed += [(Condition(x, copy.origin), owners.get(original.owner, [])) for x in left]
    return _named(types, literals, needed, certain)


def size_names(types: Iterable[TensorType]) -> Renaming:
    """Gives a name to each size that is still free in these types."""
    leaves = [leaf for tensor in types for leaf in tensor.occurrences()]
    name = names.readable(leaves, blanks=False)
    naming = Renaming(only=frozenset())
    naming.sizes.update({v: Symbol(name(v)).size for v in leaves if isinstance(v, SizeVar)})
    return naming


def _named(
    types: Mapping[Node, TensorType],
    literals: Mapping[Node, Size],
    unsolved: Sequence[tuple[Condition, Sequence[Node]]],
    certain: set[Node],
) -> Typing:
    """With names for the free sizes. Each unsolved condition comes with the nodes that need it."""
    types = {node: tensor.resolved() for node, tensor in types.items()}
    naming = size_names(types.values())
    if naming.sizes:
        types = {node: tensor.apply(naming) for node, tensor in types.items()}
    literals = {node: naming.size(size) for node, size in literals.items()}

    needed = [(Condition(x.comparison.apply(naming), x.origin), users) for x, users in unsolved]
    for node, tensor in types.items():
        if isinstance(node, Constant):
            found = _constant_bounds(tensor, literals.get(node))
            needed += [(Condition(comparison, node._origin), [node]) for comparison in found]

    on_entry = []
    later = []
    for condition, users in needed:
        comparison = condition.comparison
        if is_local(comparison.left, comparison.right) or (users and certain.isdisjoint(users)):
            later.append((condition, users))
        else:
            on_entry.append(condition)
    on_entry = _essential(on_entry)
    checks: dict[Node, list[Condition]] = {}
    for condition, users in later:
        if not any(implies(known.comparison, condition.comparison) for known in on_entry):
            for node in users:
                checks.setdefault(node, []).append(condition)
    return Typing(types, literals, on_entry, checks)


def _impose(node: Node, actual: TensorType, wanted: TensorType) -> None:
    try:
        with solving() as solver:
            solver.unify(actual, wanted)
    except Mismatch as mismatch:
        refuse(f"{node} cannot be {wanted}: {hooks.messages.describe(mismatch)}")


def _constant_bounds(tensor: TensorType, literal: Size | None) -> list[Comparison]:
    """No size of a constant is negative, and one that is a size fits its dtype."""
    found = [Comparison(size, ">=", 0) for size in tensor.shape.sizes]
    dtype = ground_dtype(tensor)
    if literal is not None and dtype in dtypes.INTEGRAL and dtype != dtypes.I64:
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


def leaves_of(typing: Typing, node: Node) -> Iterable[Atom]:
    every = (*typing.types[node].shape.sizes, typing.literals.get(node, 0))
    return itertools.chain.from_iterable(map(sizes.leaves, every))


def symbols_of(typing: Typing, node: Node) -> Iterable[Atom]:
    """Those that a call must know before it starts."""
    return (leaf for leaf in leaves_of(typing, node) if not isinstance(leaf, Local))

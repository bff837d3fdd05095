"""A declared signature: checking a function's body against it, and its calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import attrs

from gorg import tree
from gorg.compiler import tracing
from gorg.errors import Origin, TypeCheckError
from gorg.graph import diagnostics
from gorg.graph.node import Input, Node, as_node
from gorg.graph.signature import Condition
from gorg.graph.walk import flatten_nodes
from gorg.ops.casting import astype, is_exact
from gorg.types import defaulting, names, parse, sizes
from gorg.types.constraints import Broadcast, Comparison, Constraint
from gorg.types.names import Leaf
from gorg.types.schemes import Scheme
from gorg.types.simplify import implies, simplify
from gorg.types.solver import Mismatch, Obligations, solving
from gorg.types.terms import (
    RESOLVE,
    NestType,
    Renaming,
    Shape,
    TensorType,
    Type,
    is_flexible,
    nest_type,
)
from gorg.types.variables import DTypeVar, RowVar, SizeVar, Unknown


class _Instance(Renaming):
    """Copies the quantified variables under their own names, and makes all but `loose` rigid."""

    def __init__(self, scheme: Scheme, loose: frozenset[Leaf]) -> None:
        super().__init__(frozenset())
        name = names.readable(scheme.occurrences(), blanks=False)
        for leaf in dict.fromkeys(x for x in scheme.occurrences() if x in scheme.quantified):
            rigid = leaf not in loose
            if isinstance(leaf, DTypeVar):
                self.dtypes[leaf] = DTypeVar(leaf.allowed, name(leaf), rigid)
            elif isinstance(leaf, RowVar):
                self.rows[leaf] = Shape((), RowVar(name(leaf), rigid=rigid))
            elif isinstance(leaf, SizeVar):
                self.sizes[leaf] = SizeVar(name(leaf), rigid=rigid).size


@attrs.frozen
class Arguments:
    """A call's arguments, taken apart only as far as the signature's types go."""

    leaves: list[Any]
    structure: tree.Structure
    types: list[TensorType]
    """The signature's own, for each leaf."""
    names: list[str]


class Declared:
    def __init__(self, signature: Any, function_name: str, parameter_names: Sequence[str]) -> None:
        scheme = parse(signature) if isinstance(signature, str) else signature
        if not isinstance(scheme, Scheme):
            raise TypeCheckError(
                f"a signature is a function type such as 'f32[n] -> f32[]', not {signature!r}"
            )
        self.scheme, self.function_name, self.names = scheme, function_name, parameter_names
        self.origin = Origin.here()
        # Rigid sizes are never 1, and satisfy no equation, so what conditions tie together cannot be.
        self.tied = frozenset(
            leaf
            for condition in scheme.conditions
            if isinstance(condition, Broadcast) or condition.operator == "="
            for leaf in condition.occurrences()
        )

    def fail(self, problem: object) -> NoReturn:
        headline, newline, details = str(problem).partition("\n")
        raise TypeCheckError(
            f"{self.function_name}: {headline}    {Origin.here()}{newline}{details}"
            f"\n  the signature, at {self.origin}, is {self.scheme}"
        ) from None

    def check(self, function: Callable[..., Any]) -> None:
        """The body must work for every instance of the signature."""
        shown = {leaf for part in self.scheme.parameters for leaf in part.occurrences()}
        chosen = {
            x for x in self.scheme.quantified - shown if isinstance(x, SizeVar) and not x.name
        }
        instance = self.scheme.apply(_Instance(self.scheme, self.tied | chosen))
        visible = [*instance.parameters, instance.result]
        given = Obligations(self.origin)
        try:
            with solving(given) as solver:
                for condition in instance.conditions:
                    solver.require(condition)
        except Mismatch as mismatch:
            self.fail(f"the conditions cannot hold: {diagnostics.describe(mismatch)}")
        assumed = simplify([given], visible)
        found = (leaf for part in instance.parameters for leaf in part.resolved().occurrences())
        loose = [x for x in dict.fromkeys(found) if isinstance(x, Unknown) and x.serial > self._age]
        loose = [x for x in loose if not x.rigid]

        arguments = self.split([tracing.nest_of(parameter) for parameter in instance.parameters])
        pairs = zip(arguments.leaves, arguments.names, strict=True)
        inputs = [Input(tensor, self.origin, name=name) for tensor, name in pairs]
        try:
            with tracing.tracing():
                result = function(*arguments.structure.fill(inputs))
        except TypeCheckError as error:
            error.args = (f"{error}\n  in {self.function_name}, whose signature is {self.scheme}",)
            raise
        outputs = self._match_result(instance.result, result)

        _, owners = tracing.obligations([*inputs, *outputs])
        needed = simplify([given, *owners], visible)
        self._require_distinct(loose)
        for constraint in needed:
            if not _follows(constraint, [x.apply(RESOLVE) for x in assumed]):
                name = names.readable(
                    Scheme(tuple(visible), NestType(()), (constraint,))
                    .apply(RESOLVE)
                    .occurrences(),
                    blanks=False,
                )
                self.fail(f"the signature is too general: the body needs {constraint.show(name)}")

    @property
    def _age(self) -> int:
        """Variables older than this were captured by the scheme, and are free to be decided."""
        return max(
            (x.serial for x in self.scheme.occurrences() if isinstance(x, Unknown)), default=0
        )

    def _require_distinct(self, variables: Sequence[Unknown]) -> None:
        """Each must still be a variable, and no two the same, just as if they had been rigid."""
        seen: set[object] = set()
        for variable in variables:
            now: object
            if isinstance(variable, RowVar):
                shape = RESOLVE.shape(Shape((), variable))
                now = None if shape.sizes else shape.row
            else:
                assert isinstance(variable, SizeVar)
                now = sizes.as_atom(RESOLVE.size(variable.size))
            if not is_flexible(now) or now in seen:
                where = f" at {variable.reason}" if variable.reason else ""
                self.fail(f"the signature is too general: the body decides {variable.name}{where}")
            seen.add(now)

    def _match_result(self, wanted: Type, result: Any) -> list[Node]:
        outputs, structure = flatten_nodes(result)
        actual = nest_type(structure, [node.type for node in outputs])
        try:
            with solving(Obligations(self.origin)) as solver:
                solver.unify(wanted, actual)
        except Mismatch as mismatch:
            self.fail(f"the body gives {actual}, not {wanted}: {diagnostics.describe(mismatch)}")
        return outputs

    def split(self, arguments: Sequence[Any]) -> Arguments:
        """Where the signature has an array, a list is an array, and not a nest."""
        if len(arguments) != len(self.scheme.parameters):
            self.fail(f"it takes {len(self.scheme.parameters)} arguments, not {len(arguments)}")
        found = Arguments([], tree.LEAF, [], [])

        def visit(declared: Type, value: Any, name: str) -> tree.Structure:
            if isinstance(declared, TensorType):
                found.leaves.append(value)
                found.types.append(declared)
                found.names.append(name)
                return tree.LEAF
            assert isinstance(declared, NestType)
            keys, children = tree._split(value) or ((), [value] * (len(declared.parts) + 1))
            fields = dict(zip(declared.keys or (), declared.parts, strict=False))
            if len(children) != len(declared.parts) or (
                isinstance(value, dict) if declared.keys is None else {*map(str, keys)} != {*fields}
            ):
                self.fail(f"{name} must be {declared}, not {tree.flatten(value)[1]}")
            parts = [fields[str(key)] for key in keys] if fields else declared.parts
            shallow = tree.Structure(type(value), keys, (tree.LEAF,) * len(children))
            triples = zip(parts, children, tracing.leaf_names(name, shallow), strict=True)
            return attrs.evolve(shallow, children=tuple(visit(*triple) for triple in triples))

        triples = zip(self.scheme.parameters, arguments, self.names, strict=False)
        structure = tree.Structure(tuple, (), tuple(visit(*triple) for triple in triples))
        return attrs.evolve(found, structure=structure)

    def apply(
        self, function: Callable[..., Any], arguments: Arguments, nodes: Sequence[Node]
    ) -> Any:
        """Build the body's nodes on `nodes`, at a fresh instance of the signature."""
        renaming = Renaming(self.scheme.quantified)
        instance = self.scheme.apply(renaming)
        conditions, current = Obligations(Origin.here()), None
        try:
            with solving(conditions) as solver:
                for tensor, node, name in zip(arguments.types, nodes, arguments.names, strict=True):
                    current = f"{name} is {node.type}, where the signature has {tensor}"
                    solver.unify(tensor.apply(renaming), node.type)
                current = "the arguments miss a condition"
                for condition in (*instance.conditions, *implied_bounds(instance)):
                    solver.require(condition)
        except Mismatch as mismatch:
            given = (
                f"\n  {n} : {node.type}" for n, node in zip(arguments.names, nodes, strict=True)
            )
            self.fail(f"{current}: {diagnostics.describe(mismatch)}{''.join(given)}")

        # The body was checked without knowing a dtype that is a variable, and must not learn it
        # now: ops would insert casts for integers, and give another type than the signature's.
        hidden: dict[object, DTypeVar] = {}
        operands = []
        for tensor, node in zip(arguments.types, nodes, strict=True):
            if isinstance(dtype := tensor.dtype, DTypeVar) and is_exact(node):
                node = astype(node, hidden.setdefault(dtype, DTypeVar(dtype.allowed)))
            operands.append(node)
        with tracing.tracing():
            result = tree.map(as_node, function(*arguments.structure.fill(operands)))
        with solving() as solver:
            for dtype, variable in hidden.items():
                solver.unify_dtypes(variable, renaming.dtype(dtype))  # type: ignore[arg-type]
        self._match_result(instance.result, result)
        return result, conditions

    def input_types(self, arguments: Arguments, actual: Sequence[TensorType]) -> list[TensorType]:
        """Ground types, with named sizes, for all calls of these dtypes, ranks and stretched axes."""
        renaming = _Instance(self.scheme, self.scheme.quantified)
        instance, owner = self.scheme.apply(renaming), Obligations(self.origin)
        types = [tensor.apply(renaming) for tensor in arguments.types]
        current = ""
        try:
            with solving(owner) as solver:
                for tensor, found, name, own in zip(
                    types, actual, arguments.names, arguments.types, strict=True
                ):
                    current = f"{name} is {found}, where the signature has {own}"
                    stretched = self.stretched(own, found.shape.sizes)
                    axes = tuple(1 if flag else SizeVar().size for flag in stretched)
                    solver.unify(tensor, TensorType(found.dtype, Shape(axes)))
                current = "the arguments miss a condition"
                for condition in instance.conditions:
                    solver.require(condition)
            defaulting.default_dtypes(types, defaulting.FOR_LITERALS)
            defaulting.default_shapes(types, [owner])
        except Mismatch as mismatch:
            self.fail(f"{current}: {diagnostics.describe(mismatch)}")
        leaves = [leaf for tensor in types for leaf in tensor.resolved().occurrences()]
        name_of, naming = names.readable(leaves, blanks=False), Renaming(frozenset())
        naming.sizes.update(
            {x: sizes.Symbol(name_of(x)).size for x in leaves if isinstance(x, SizeVar)}
        )
        return [tensor.apply(naming) for tensor in types]

    def stretched(self, declared: TensorType, shape: Sequence[object]) -> tuple[bool, ...]:
        """For each axis of an argument, whether it is a 1 that the signature lets broadcast."""
        if not self.tied:
            return (False,) * len(shape)
        own = [not self.tied.isdisjoint(sizes.leaves(size)) for size in declared.shape.sizes]
        flags = [declared.shape.row in self.tied] * len(shape) + own
        return tuple(f and size == 1 for f, size in zip(flags[len(own) :], shape, strict=True))


def implied_bounds(scheme: Scheme) -> list[Comparison]:
    """No size is negative, so `a[n] -> a[n - 1]` says by itself that `n >= 1`."""
    tensors = NestType((*scheme.parameters, scheme.result)).tensors()
    return [Comparison(size, ">=", 0) for tensor in tensors for size in tensor.shape.sizes]


def entry_conditions(owner: Obligations) -> list[Condition]:
    found = (pending.constraint.apply(RESOLVE) for pending in owner.unsolved())
    return [Condition(x, None) for x in found if isinstance(x, Comparison)]


def _follows(needed: Constraint, assumed: Sequence[Constraint]) -> bool:
    """Bounds, and equations that are only about rounding, need no declaring: calls check them."""
    if isinstance(needed, Broadcast):
        same = (x for x in assumed if isinstance(x, Broadcast) and x.result == needed.result)
        return any(set(x.operands) == set(needed.operands) for x in same)
    if needed.operator == ">=" or not any(map(is_flexible, needed.occurrences())):
        return True
    return any(isinstance(x, Comparison) and implies(x, needed) for x in assumed)

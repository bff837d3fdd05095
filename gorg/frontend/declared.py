"""A declared signature, and the calls of a function that has one.

The check of the function's body is in `conformance.py`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, cast

import attrs

from gorg import tree
from gorg.diagnostics import arguments as misfits
from gorg.diagnostics import layout, messages, provenance, widening
from gorg.errors import TypeCheckError
from gorg.graph import scope
from gorg.graph.node import Node, adaptable, as_node, refuse
from gorg.graph.signature import Condition, Shapes, Signature
from gorg.graph.specialize import size_names
from gorg.graph.walk import flatten_nodes
from gorg.ops.elementwise.table import call
from gorg.support.origins import Origin
from gorg.types import defaulting, names, parse, sizes
from gorg.types.constraints import Broadcast, Comparison, Constraint, Obligations, Pending, Product
from gorg.types.local_sizes import Local
from gorg.types.mismatch import Mismatch
from gorg.types.schemes import Scheme
from gorg.types.solver import solving
from gorg.types.terms import RESOLVE, NestType, Renaming, Shape, TensorType, Type, nest_type
from gorg.types.variables import DTypeVar, Leaf, RowVar, SizeVar, Unknown, is_older


class Instance(Renaming):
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
    def __init__(self, signature: Any, function_name: str) -> None:
        scheme = parse(signature) if isinstance(signature, str) else signature
        if not isinstance(scheme, Scheme):
            refuse(f"a signature is a function type such as 'f32[n] -> f32[]', not {signature!r}")
        if any(isinstance(leaf, Local) for leaf in scheme.occurrences()):
            scheme = parse(str(scheme))  # Each trace has its own sizes from data.
        self.scheme: Scheme = scheme
        self.function_name = function_name
        self.origin = attrs.evolve(Origin.here(), entry=f"signature of {function_name}")
        of_shapes = (x for x in scheme.conditions if isinstance(x, Broadcast | Product))
        self.stretchable = mentioned(of_shapes)

    def fail(
        self,
        problem: str,
        rows: Sequence[layout.Row] = (),
        advice: Sequence[str] = (),
        mismatch: Mismatch | None = None,
    ) -> NoReturn:
        reminder = f"the signature ({self.origin}) is {self.scheme}"
        error = TypeCheckError(problem, advice=[*advice, reminder], mismatch=mismatch)
        raise layout.located(error, rows, self.function_name) from None

    def remind(self, error: TypeCheckError) -> None:
        """Add the signature to an error that arose because of it."""
        error.add_line(f"the signature ({self.function_name}, {self.origin}) is {self.scheme}")

    def split(self, arguments: Sequence[Any], labels: Sequence[str]) -> Arguments:
        """Where the signature has an array, a list is an array, and not a nest."""
        found = Arguments([], tree.LEAF, [], [])

        def visit(declared: Type, value: Any, name: str) -> tree.Structure:
            if isinstance(declared, TensorType):
                found.leaves.append(value)
                found.types.append(declared)
                found.names.append(name)
                return tree.LEAF
            assert isinstance(declared, NestType)
            opened = tree.split(value)
            if opened is None:
                self.fail(f"{name} must be {_text(declared)}, not one array")
            keys, children = opened
            parts = _parts(declared, value, keys)
            if parts is None or len(parts) != len(children):
                self.fail(f"{name} must be {_text(declared)}, not {tree.flatten(value)[1]}")
            shallow = tree.shallow(value)
            triples = zip(parts, children, shallow.names(name), strict=True)
            return attrs.evolve(shallow, children=tuple(visit(*triple) for triple in triples))

        triples = zip(self.scheme.parameters, arguments, labels, strict=True)
        structure = tree.Structure(tuple, (), tuple(visit(*triple) for triple in triples))
        return attrs.evolve(found, structure=structure)

    def match_result(self, wanted: Type, result: Any, owner: Obligations) -> list[Node]:
        outputs, structure = flatten_nodes(result)
        actual = nest_type(structure, [node.type for node in outputs])
        try:
            with solving(owner) as solver:
                solver.unify(wanted, actual)
        except Mismatch as mismatch:
            rows = messages.arguments(mismatch, structure.names("result"), outputs)
            advice = widening.advice(mismatch, outputs)
            made = _definitions(actual)
            if made:  # The rows would give their variables other names.
                rows = []
                advice += [
                    f"see {provenance.call_at(x.owner.origin)}" for x in made if x.owner.origin
                ]
            self.fail(_difference(actual, wanted, made), rows, advice, mismatch)
        return outputs

    def apply(
        self, function: Callable[..., Any], arguments: Arguments, given: Sequence[Any]
    ) -> Any:
        """Build the body's nodes on `given`, at a fresh instance of the signature."""
        beginning = Unknown().serial
        nodes = [*map(adaptable, given)]
        renaming = Renaming(self.scheme.quantified)
        instance = self.scheme.apply(renaming)
        owner = Obligations(self.origin)
        problem = ""
        try:
            with solving(owner) as solver:
                for tensor, node, name in zip(arguments.types, nodes, arguments.names, strict=True):
                    problem = f"{name} does not fit {_text(tensor)}"
                    solver.unify(tensor.apply(renaming), node.type)
                problem = "the arguments miss a condition"
                for condition in (*instance.conditions, *_implied_bounds(instance)):
                    solver.require(condition)
            # A number that no array gives a dtype has NumPy's.
            literals = [x.dtype for x in nodes if not is_older([x.dtype], beginning)]
            defaulting.default_dtypes(literals, defaulting.FOR_LITERALS)
        except Mismatch as mismatch:
            rows = messages.arguments(mismatch, arguments.names, nodes)
            advice = widening.advice(mismatch, nodes)
            self.fail(f"{problem}: {messages.describe(mismatch)}", rows, advice, mismatch)

        with scope.tracing():
            # An array stays the one that it is, so that a change to it reaches the caller.
            own = (
                x if isinstance(x, Node) and x._place else y
                for x, y in zip(given, nodes, strict=True)
            )
            result = tree.map(as_node, function(*arguments.structure.fill(own)))
        self.match_result(instance.result, result, owner)
        return tree.map(lambda x: _owing(x, owner), result) if owner.unsolved() else result

    def signature(self, arguments: Arguments, actual: Sequence[TensorType]) -> Signature:
        """Ground types, with named sizes, for all calls of these dtypes, ranks and stretches.

        A call may meet a condition only at its own sizes, as where an `n - 1` that is 1 stretches.
        Then the types have those sizes.
        """
        try:
            return self._signature(arguments, actual, exactly=False)
        except TypeCheckError:
            with contextlib.suppress(TypeCheckError):
                return self._signature(arguments, actual, exactly=True)
            raise

    def _signature(
        self, arguments: Arguments, actual: Sequence[TensorType], exactly: bool
    ) -> Signature:
        renaming = Instance(self.scheme, self.scheme.quantified)
        instance = self.scheme.apply(renaming)
        owner = Obligations(self.origin)
        types = [tensor.apply(renaming) for tensor in arguments.types]
        problem = ""
        try:
            with solving(owner) as solver:
                for tensor, found, name, own in zip(
                    types, actual, arguments.names, arguments.types, strict=True
                ):
                    problem = f"{name} does not fit {_text(own)}"
                    solver.unify_dtypes(tensor.dtype, found.dtype)
                    stretched = self._stretched(own, found.shape.sizes)
                    if exactly:
                        solver.unify_shapes(tensor.shape, found.shape)
                    # Another rank than a fixed one is left to `Signature`, which has hints for it.
                    elif own.shape.row or len(stretched) == len(own.shape.sizes):
                        axes = tuple(1 if flag else SizeVar().size for flag in stretched)
                        solver.unify_shapes(tensor.shape, Shape(axes))
                problem = "the arguments miss a condition"
                for condition in (*instance.conditions, *_implied_bounds(instance)):
                    solver.require(condition)
            defaulting.default_dtypes((x.dtype for x in types), defaulting.FOR_LITERALS)
            defaulting.default_shapes(types, [owner])
        except Mismatch as mismatch:
            rows = [(name, str(x), "") for name, x in zip(arguments.names, actual, strict=True)]
            cause = "" if mismatch.kind == "rank" else f": {messages.describe(mismatch)}"
            self.fail(problem + cause, rows)
        naming = size_names(tensor.resolved() for tensor in types)
        left = (pending.constraint.apply(naming) for pending in owner.unsolved())
        conditions = [Condition(x, None) for x in left if isinstance(x, Comparison)]
        ground = Signature(arguments.names, [tensor.apply(naming) for tensor in types], conditions)
        self.require(ground, [cast(tuple[int, ...], tensor.shape.sizes) for tensor in actual])
        try:
            with solving() as solver:  # Named sizes refuse an equation that holds only by chance.
                for left_over in conditions:
                    solver.require(left_over.comparison)
        except Mismatch as mismatch:
            self.fail(f"the arguments miss a condition: {messages.describe(mismatch)}")
        return ground

    def require(self, signature: Signature, shapes: Shapes) -> None:
        misfit = signature.misfit(shapes)
        if misfit:
            rows = misfits.rows(signature, shapes, misfit)
            self.fail(misfit.problem, rows, misfits.repairs(signature, shapes, misfit))

    def _stretched(self, declared: TensorType, shape: Sequence[object]) -> tuple[bool, ...]:
        """For each axis of an argument, whether it is a 1 that the signature lets broadcast."""
        if not self.stretchable:
            return (False,) * len(shape)
        own = [not self.stretchable.isdisjoint(sizes.leaves(x)) for x in declared.shape.sizes]
        flags = [declared.shape.row in self.stretchable] * len(shape) + own
        return tuple(f and size == 1 for f, size in zip(flags[len(own) :], shape, strict=True))


def _definitions(actual: Type) -> list[Pending]:
    """How each dtype that follows from others does."""
    variables = (x for x in actual.resolved().occurrences() if isinstance(x, DTypeVar))
    pendings = dict.fromkeys(x.definition for x in variables if not x.rigid)
    return [x for x in pendings if isinstance(x, Pending) and x.active]


def _difference(actual: Type, wanted: Type, definitions: Sequence[Pending]) -> str:
    """The two are named together."""
    actual, wanted = (part.resolved() for part in (actual, wanted))
    made = [pending.constraint.apply(RESOLVE) for pending in definitions]
    leaves = (leaf for part in (wanted, actual, *made) for leaf in part.occurrences())
    name = names.readable(leaves, blanks=True)
    conditions = f" where {', '.join(x.show(name) for x in made)}" if made else ""
    return f"the body gives {actual.show(name)}{conditions}, not {wanted.show(name)}"


def _implied_bounds(scheme: Scheme) -> list[Comparison]:
    """No size is negative, so `a[n] -> a[n - 1]` says by itself that `n >= 1`."""
    tensors = NestType((*scheme.parameters, scheme.result)).tensors()
    return [Comparison(size, ">=", 0) for tensor in tensors for size in tensor.shape.sizes]


def mentioned(constraints: Iterable[Constraint]) -> frozenset[Leaf]:
    return frozenset(leaf for constraint in constraints for leaf in constraint.occurrences())


def _text(part: Type) -> str:
    """A part of a scheme, under the names that were written."""
    return part.show(names.readable(part.occurrences(), blanks=False))


def _parts(declared: NestType, value: Any, keys: Sequence[object]) -> Sequence[Type] | None:
    """The types of a container's children, in its own order. None if its keys are not those."""
    if declared.keys is None:
        return None if isinstance(value, dict) else declared.parts
    fields = dict(zip(declared.keys, declared.parts, strict=True))
    return [fields[str(key)] for key in keys] if {*map(str, keys)} == {*fields} else None


def _owing(node: Node, owner: Obligations) -> Node:
    """The same value, with conditions that any executable which computes it will check."""
    alias = call("identity", node)
    assert alias._application is not None
    alias._application.obligations = owner
    return alias

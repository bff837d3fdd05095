"""Checking that a function's body is as general as its declared signature says."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs

from gorg import tree
from gorg.compiler.executable import compiling
from gorg.diagnostics import messages, provenance, slips
from gorg.errors import TypeCheckError
from gorg.frontend import tracing
from gorg.frontend.declared import Declared, Instance, mentioned
from gorg.frontend.infer import infer
from gorg.graph import scope
from gorg.graph.node import Input, Node
from gorg.types import defaulting, dtypes, names, sizes
from gorg.types.constraints import (
    Broadcast,
    Comparison,
    Constraint,
    Obligations,
    Product,
    Promotion,
)
from gorg.types.dtypes import FLOAT, INTEGRAL, NUM, DType
from gorg.types.mismatch import Mismatch
from gorg.types.rounding import is_about_rounding
from gorg.types.schemes import Scheme
from gorg.types.simplify import implies, simplify
from gorg.types.solver import solving
from gorg.types.terms import RESOLVE, NestType, Renaming, Shape, TensorType, Type, is_flexible
from gorg.types.variables import (
    DTypeVar,
    Leaf,
    RowVar,
    SizeVar,
    Unknown,
    is_older,
    resolve_dtype,
    transaction,
)


def check(declared: Declared, function: Callable[..., Any], labels: Sequence[str]) -> None:
    """The body must work for every instance of the signature.

    It may need bounds and equations about rounding, which calls check, and nothing else.
    """
    # A refusal must leave the inputs that the body captured as they were.
    with compiling:
        try:
            with transaction():
                _check(declared, function, labels)
        except TypeCheckError as error:
            if declared.stretchable and _is_inferred(declared, function):
                return
            fit = _narrower(declared, function, labels) if _is_about_a_dtype(error) else None
            if fit:
                error.add_line(f"{fit} would fit")
            raise


def _is_about_a_dtype(error: TypeCheckError) -> bool:
    """Whether the body needed more of a dtype variable than the signature says."""
    return any(variable.rigid for variable in slips.mismatched_variables(error))


def _narrower(
    declared: Declared, function: Callable[..., Any], labels: Sequence[str]
) -> Scheme | None:
    """The signature with a smaller class for one of its dtypes, if the body has that type."""
    own = (x for x in declared.scheme.occurrences() if x in declared.scheme.quantified)
    variables = dict.fromkeys(x for x in own if isinstance(x, DTypeVar))
    for allowed, variable in itertools.product((NUM, FLOAT, INTEGRAL), variables):
        if allowed < variable.allowed:
            renaming = Renaming(frozenset())
            narrow = DTypeVar(allowed, variable.name)
            renaming.dtypes[variable] = narrow
            quantified = declared.scheme.quantified - {variable} | {narrow}
            scheme = attrs.evolve(declared.scheme.apply(renaming), quantified=quantified)
            with contextlib.suppress(Exception), transaction(keep=False):
                _check(Declared(scheme, declared.function_name), function, labels)
                return scheme
    return None


def _is_inferred(declared: Declared, function: Callable[..., Any]) -> bool:
    """One set of broadcasts can imply another unnoticed, but what `infer` gives is true."""
    nests = [tracing.nest_of(parameter) for parameter in declared.scheme.parameters]
    for given in (
        tree.map(lambda _: TensorType(DTypeVar(), Shape((), RowVar())), nests),
        nests,
    ):
        with contextlib.suppress(TypeCheckError), transaction(keep=False):
            if infer(function, *given) == declared.scheme:
                return True
    return False


def _check(declared: Declared, function: Callable[..., Any], labels: Sequence[str]) -> None:
    beginning = Unknown().serial
    shown = {leaf for part in declared.scheme.parameters for leaf in part.occurrences()}
    every = (x for x in declared.scheme.quantified if isinstance(x, SizeVar))
    unnamed = (x for x in every if not x.name or x.name.startswith("?"))
    # A rigid size is never 1 and solves no equation, so what conditions tie is left flexible.
    equations = (x for x in declared.scheme.conditions if isinstance(x, Comparison))
    tied = declared.stretchable | mentioned(x for x in equations if x.operator == "=")
    wildcards = frozenset(unnamed) - shown - tied  # A `_` in the result is the body's choice.
    promoted = mentioned(x for x in declared.scheme.conditions if isinstance(x, Promotion))
    renaming = Instance(declared.scheme, tied | wildcards | promoted)
    instance = declared.scheme.apply(renaming)
    given = Obligations(declared.origin)
    visible = [*instance.parameters, instance.result]
    try:
        with solving(given) as solver:
            for condition in instance.conditions:
                solver.require(condition)
    except Mismatch as mismatch:
        declared.fail(f"the conditions cannot hold: {messages.describe(mismatch)}")
    for variable in map(resolve_dtype, renaming.dtypes.values()):  # The conditions narrowed them.
        if isinstance(variable, DTypeVar):
            variable.rigid = True
    assumed = simplify([given], visible)
    exempt = {sizes.as_atom(renaming.size(wildcard.size)) for wildcard in wildcards}
    captured = set(declared.scheme.apply(RESOLVE).occurrences())
    loose = [
        leaf
        for leaf in dict.fromkeys(NestType(tuple(visible)).resolved().occurrences())
        if isinstance(leaf, Unknown) and not leaf.rigid and leaf not in exempt | captured
    ]

    nests = [tracing.nest_of(parameter) for parameter in instance.parameters]
    arguments = declared.split(nests, labels)
    pairs = zip(arguments.leaves, arguments.names, strict=True)
    inputs = [Input(tensor, declared.origin, name=name) for tensor, name in pairs]
    try:
        with scope.inspecting():
            result = function(*arguments.structure.fill(inputs))
    except TypeCheckError as error:
        declared.remind(error)
        raise
    matched = Obligations(declared.origin)
    outputs = declared.match_result(instance.result, result, matched)

    nodes, owners = tracing.obligations([*inputs, *outputs])
    elements = tracing.dtypes_in(nodes, owners)  # That of a random draw may still be open.
    defaulting.follow_neighbours(elements, beginning)
    needed = simplify([given, matched, *owners], visible)
    _require_true_dtypes(declared, assumed, needed)
    _require_distinct(declared, loose)
    _require_no_escape(declared, nodes, set(inputs), visible, captured)
    assumed = [constraint.apply(RESOLVE) for constraint in assumed]
    for constraint in needed:
        if is_older(set(constraint.occurrences()) - captured, beginning):
            continue  # It is about the surroundings, and holds or fails whatever the call.
        if not _follows(constraint, assumed):
            whole = Scheme(tuple(visible), NestType(()), (constraint,)).apply(RESOLVE)
            text = constraint.show(names.readable(whole.occurrences(), blanks=False))
            declared.fail(f"the signature is too general: the body needs {text}")


def _require_true_dtypes(
    declared: Declared, assumed: Sequence[Constraint], needed: Sequence[Constraint]
) -> None:
    """The body's promotions must hold for each choice of dtypes that the signature admits."""
    theirs = [x.apply(RESOLVE) for x in assumed if isinstance(x, Promotion)]
    ours = [x for x in needed if isinstance(x, Promotion) and x not in theirs]
    leaves = mentioned([*theirs, *ours] if ours else [])
    rigid = (x for x in leaves if isinstance(x, DTypeVar) and x.rigid)
    variables = sorted(rigid, key=lambda variable: variable.serial)

    def failure(promotions: Sequence[Promotion], choice: Sequence[DType]) -> Mismatch | None:
        renaming = Renaming(frozenset(x for x in leaves if isinstance(x, DTypeVar)))
        renaming.dtypes.update(zip(variables, choice, strict=False))
        try:
            with solving(keep=False) as solver:
                for promotion in promotions:
                    solver.require(promotion.apply(renaming))
        except Mismatch as mismatch:
            return mismatch
        return None

    def extended(choice: tuple[DType, ...]) -> Iterator[tuple[DType, ...]]:
        if len(choice) == len(variables):
            yield choice
            return
        for dtype in dtypes.INFO:
            longer = (*choice, dtype)
            if dtype in variables[len(choice)].allowed and not failure(theirs, longer):
                yield from extended(longer)

    for choice in extended(()) if variables else ():
        mismatch = failure([*theirs, *ours], choice)
        if mismatch:
            pairs = zip(variables, choice, strict=True)
            case = " and ".join(f"{x.name} is {dtypes.NAMES[dtype]}" for x, dtype in pairs)
            problem = f"the signature is not true where {case}: {messages.describe(mismatch)}"
            declared.fail(problem, mismatch=Mismatch("dtype", variables[0], choice[0]))


def _require_distinct(declared: Declared, variables: Sequence[Unknown]) -> None:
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
            name = f"{'..' if isinstance(variable, RowVar) else ''}{variable.name or '_'}"
            problem = f"the signature is too general: the body decides what {name} is"
            if variable.reason is not None and variable.reason is not declared.origin:
                problem += f", in {provenance.call_at(variable.reason)}"
            declared.fail(problem)
        seen.add(now)


def _require_no_escape(
    declared: Declared,
    nodes: Sequence[Node],
    own: set[Node],
    visible: Sequence[Type],
    captured: set[Leaf],
) -> None:
    """An input from outside has one type, so it cannot follow a name that each call chooses."""
    chosen = {x for part in visible for x in part.occurrences()} - captured
    for node in nodes:
        if isinstance(node, Input) and node not in own:
            for leaf in chosen.intersection(node.type.occurrences()):
                if isinstance(leaf, Unknown) and leaf.rigid:
                    declared.fail(f"the signature is too general: {leaf.name} is tied to {node}")


def _follows(needed: Constraint, assumed: Sequence[Constraint]) -> bool:
    if isinstance(needed, Promotion):
        return True  # See `_require_true_dtypes`.
    if isinstance(needed, Product):
        return needed in assumed
    if isinstance(needed, Broadcast):
        same = (x for x in assumed if isinstance(x, Broadcast) and x.result == needed.result)
        return any(set(x.operands) == set(needed.operands) for x in same)
    if needed.operator == ">=" or is_about_rounding(needed):
        return True
    return any(isinstance(x, Comparison) and implies(x, needed) for x in assumed)

"""The most general type of a Python function: trace it on unknowns, then generalise."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, cast

import attrs

from gorg import tree
from gorg.diagnostics import layout, messages
from gorg.errors import OpenRankError, TypeCheckError
from gorg.frontend import tracing
from gorg.frontend.declared import Declared
from gorg.frontend.python import tracing as python
from gorg.frontend.python.session import Mode, Session
from gorg.graph import scope
from gorg.graph.node import Input, Node, as_node, refuse
from gorg.graph.reverse import require_type
from gorg.graph.walk import ancestors, flatten_nodes
from gorg.support.origins import Origin
from gorg.types import defaulting, parse, sizes
from gorg.types.constraints import Obligations
from gorg.types.mismatch import Mismatch
from gorg.types.schemes import Scheme
from gorg.types.simplify import simplify
from gorg.types.terms import Renaming, Shape, TensorType, Type, nest_type
from gorg.types.variables import DTypeVar, RowVar, SizeVar, Unknown, is_older

Path = tuple[Any, ...]

_MAX_RANK = 5
_MAX_GUESSES = 200


class _NeedsKey(BaseException):
    """The function looked up a key in an argument, which is therefore a dict. Trace it again."""

    def __init__(self, path: Path) -> None:
        self.path = path


class _NoAttribute(TypeCheckError, AttributeError):
    """Explains itself to a reader, and answers `hasattr` too."""


class Undecided(Node):
    """An argument that is taken for an array until the function looks up a key in it."""

    __slots__ = ("_path",)
    _path: Path

    def __getitem__(self, key: Any) -> Node:
        if isinstance(key, str):
            raise _NeedsKey((*self._path, key))
        if type(key) is int and self.type.shape.row is not None:
            problem = f"{self.name} is a tuple, or an array whose rank is not known yet"
            advice = "give its type, as in infer(f, '(f32[n], f32[])') or infer(f, 'f32[n, m]')"
            raise layout.located(OpenRankError(problem, advice=[advice], given=self))
        return super().__getitem__(key)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        problem = f"{self.name} is taken for an array, which has no {name!r}"
        advice = "if it is a nest, give its type, as in infer(f, '{w: f32[n], b: f32[]}')"
        raise layout.located(_NoAttribute(problem, advice=[advice]))

    def __iter__(self) -> Iterator[Node]:
        if self.type.shape.row is not None:
            problem = f"{self.name} is iterated over, and nothing says how long it is"
            advice = "give its type, as in infer(f, '(f32[n], f32[])') for a pair"
            raise layout.located(OpenRankError(problem, advice=[advice], given=self))
        return super().__iter__()

    def __repr__(self) -> str:
        return f"<input {self.name!r}: {self.type}>"

    def standing_for(self, alias: Node) -> Node:
        """A fresh alias of this argument, which can still turn out to be a dict."""
        application = alias._application
        assert application is not None
        twin = Undecided(alias._type, alias._origin, application, self.name)
        twin._path = self._path
        application.outputs = (twin,)
        return twin


def _unknown(name: str, path: Path, keys: dict[Path, None]) -> Any:
    own = [found[-1] for found in keys if found[:-1] == path]
    if not own:
        node = Undecided(TensorType(DTypeVar(), Shape((), RowVar())), Origin.here(), name=name)
        node._path = path
        return node

    class Growing(dict[str, Any]):
        def __missing__(self, key: str) -> Any:
            raise _NeedsKey((*path, key))

    return Growing({key: _unknown(f"{name}[{key!r}]", (*path, key), keys) for key in own})


def _arguments(names: list[str], given: tuple[Any, ...], keys: dict[Path, None]) -> list[Any]:
    """Nests of nodes. Types given as text are read together, so that they share their names."""
    texts = [leaf for leaf in tree.leaves(given) if isinstance(leaf, str)]
    for text in texts:
        if not isinstance(parse(text), Type):
            refuse(f"the type of an argument cannot be a function type, as {text!r} is")
    parsed = iter(parse(f"({''.join(f'{text},' for text in texts)})").parts)
    copy = Renaming()

    def as_type(leaf: Any) -> Any:
        if not isinstance(leaf, str | Type):
            refuse(f"an argument's type is text such as 'f32[n, 3]', or None, not {leaf!r}")
        return tracing.nest_of(next(parsed) if isinstance(leaf, str) else leaf.apply(copy))

    arguments = []
    for position, name in enumerate(names):
        if position >= len(given) or given[position] is None:
            arguments.append(_unknown(name, (position,), keys))
            continue
        types, structure = tree.flatten(tree.map(as_type, given[position]))
        pairs = zip(types, structure.names(name), strict=True)
        arguments.append(structure.fill(Input(t, Origin.here(), name=leaf) for t, leaf in pairs))
    return arguments


def _parameters(f: Callable[..., Any], given: int) -> tuple[list[str], int]:
    """The names of the arguments to pass, and how many of them go by position."""
    every = tracing.python_signature(f).parameters.values()
    positional = tracing.positional_parameters(f)
    keywords = [p.name for p in every if p.kind is p.KEYWORD_ONLY and p.default is p.empty]
    count = max(given, sum(p.default is p.empty for p in positional))
    if not any(p.kind is p.VAR_POSITIONAL for p in every):
        if given > len(positional) + len(keywords):
            refuse(f"{given} types were given, but {tracing.name_of(f)} takes fewer arguments")
        count = min(count, len(positional))
    elif not count:
        refuse(f"{tracing.name_of(f)} takes any number of arguments; give a type or None for each")
    return [*tracing.parameter_names(f, count), *keywords], count


def _copied(nest: Any) -> Any:
    """With containers of its own, which the function may change."""
    return tree.map(lambda leaf: leaf, nest)


def _type_of(nest: Any) -> Type:
    nodes, structure = tree.flatten(nest)
    return nest_type(structure, [node.type for node in nodes])


@attrs.frozen
class _Traced:
    arguments: list[Any]
    declared: list[Any]
    """The variables of the types that were given."""
    outputs: list[Node]
    structure: tree.Structure
    finals: list[Node]
    """What it leaves in its arguments, which has conditions too."""


class _Tracer:
    """No row variable stands for what `len(x)` or `x[i, j]` needs, so loops get the least ranks."""

    def __init__(
        self, f: Callable[..., Any], names: list[str], count: int, given: tuple[Any, ...]
    ) -> None:
        self._function = f
        self._names = names
        self._count = count
        self._given = given
        self._keys: dict[Path, None] = {}
        self._open: list[Undecided] = []
        self._is_imperative = False

    def best(self) -> _Traced:
        pending: list[dict[Path, int]] = [{}]
        failures: list[tuple[int, Exception]] = []
        for ranks in itertools.islice(pending, _MAX_GUESSES):
            start = next(scope.serials)
            try:
                traced = self._with_ranks(ranks)
            except (IndexError, TypeError, ValueError) as error:
                failures.append((next(scope.serials) - start, error))
                more = (x for x in self._guesses(ranks, error) if max(x.values()) <= _MAX_RANK)
                pending += [x for x in more if x not in pending]
                continue
            if not ranks or self._is_imperative:
                return traced
            break
        # The guess that got furthest is the likeliest to have met the real mistake.
        raise max(failures, key=lambda pair: pair[0])[1] if self._is_imperative else failures[0][1]

    def _guesses(self, ranks: dict[Path, int], error: Exception) -> list[dict[Path, int]]:
        if not isinstance(error, OpenRankError):
            return [ranks | {path: rank + 1} for path, rank in ranks.items()]
        sources = set(ancestors([cast(Node, error.given)]))
        return [ranks | {x._path: 1} for x in self._open if x in sources and x._path not in ranks]

    def _with_ranks(self, ranks: dict[Path, int]) -> _Traced:
        while True:
            try:
                with scope.inspecting():
                    return python.Search(Mode.INSPECTED).run(
                        functools.partial(self._attempt, ranks)
                    )
            except _NeedsKey as needed:
                if needed.path in self._keys:
                    refuse(
                        f"the key {needed.path[-1]!r} is looked up in something that is not a dict"
                    )
                self._keys[needed.path] = None

    def _attempt(self, ranks: dict[Path, int], session: Session) -> _Traced:
        arguments = _arguments(self._names, self._given, self._keys)
        leaves = tree.leaves(arguments)
        declared = [leaf for node in leaves for leaf in node.type.occurrences()]
        self._open = [node for node in leaves if isinstance(node, Undecided)]
        for node in self._open:
            if node._path in ranks:
                shape = Shape(tuple(SizeVar().size for _ in range(ranks[node._path])))
                require_type(node, TensorType(node.dtype, shape), "{}")
        given = [*map(_copied, arguments)]
        by_name = dict(zip(self._names[self._count :], given[self._count :], strict=True))
        try:
            result = python.to_the_end(
                lambda: python.apply(self._function, *given[: self._count], **by_name)
            )
        finally:
            self._is_imperative |= session.is_imperative or bool(session.entries)
        return _Traced(arguments, declared, *flatten_nodes(result), [*map(as_node, leaves)])


def infer(f: Callable[..., Any], *argument_types: Any) -> Scheme:
    """The most general type of `f`, found from no data.

    Each argument's type may be given, as text or a nest of texts, or left out or None. Parameters
    that have defaults keep them. An argument in which `f` looks up keys is inferred to be a dict.
    One that it loops over or assigns to has the least rank that fits.

    >>> gorg.infer(lambda x: x[..., 1:] - x[..., :-1])
    forall a: Num. a[..s, n] -> a[..s, n - 1] where n >= 1
    """
    if not callable(f):
        refuse(f"f must be a function, not {f!r}; a node's type is its .type")
    signature = getattr(f, "_declared", None)  # Of a jitted function.
    if isinstance(signature, Declared) and not argument_types:
        return signature.scheme
    names, count = _parameters(f, len(argument_types))
    beginning = Unknown().serial
    first_owner = Obligations().serial
    traced = _Tracer(f, names, count, argument_types).best()
    arguments, outputs, structure = traced.arguments, traced.outputs, traced.structure
    inputs = tree.leaves(arguments)
    nodes, owners = tracing.obligations([*inputs, *outputs, *traced.finals])
    # What belongs to the surroundings is left open: a later use may still decide it.
    elements = tracing.dtypes_in(nodes, owners)
    defaulting.shorten_dtypes(elements, beginning)
    defaulting.follow_neighbours(elements, beginning, kept=[node.dtype for node in inputs])
    try:
        defaulting.shorten_products([x for x in owners if x.serial > first_owner])
    except Mismatch as mismatch:
        refuse(messages.describe(mismatch))
    parameters = [_type_of(argument) for argument in arguments]
    result = nest_type(structure, [node.type for node in outputs])
    own = set(inputs)
    outside = [node.type for node in nodes if isinstance(node, Input) and node not in own]
    every = simplify(owners, [*parameters, result, *outside])
    conditions = [x for x in every if not is_older(x.occurrences(), beginning)]
    scheme = Scheme(tuple(parameters), result, tuple(conditions))

    # What belongs to the surroundings is not generalised: a later use may still decide it.
    captured = {leaf for tensor in outside for leaf in tensor.resolved().occurrences()}
    naming = Renaming(only=frozenset())
    for symbol in traced.declared:
        if isinstance(symbol, sizes.Symbol) and symbol not in captured:
            naming.sizes.setdefault(symbol, SizeVar(symbol.name).size)
    scheme = scheme.apply(naming)
    captured.update(x for x in scheme.occurrences() if is_older([x], beginning))
    return Scheme.generalize(scheme.parameters, scheme.result, scheme.conditions, captured)

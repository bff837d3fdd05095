"""Compiling a Python function when it is called, as few times as its calls allow."""

from __future__ import annotations

import functools
import types
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from gorg import tree
from gorg.backends.selection import select_backend
from gorg.compiler import generalizing, tracing
from gorg.compiler.declared import Arguments, Declared, entry_conditions
from gorg.compiler.executable import Executable, compiling
from gorg.compiler.freeze import freeze
from gorg.compiler.generalizing import History, Pattern, Shapes
from gorg.errors import Origin, TypeCheckError
from gorg.graph import guesses, values
from gorg.graph.node import Input, Node, as_node, refuse
from gorg.graph.op import identity_of
from gorg.graph.signature import Condition
from gorg.graph.walk import flatten_nodes
from gorg.types import defaulting, dtypes
from gorg.types.dtypes import DType
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import DTypeVar

_MAX_REMEMBERED = 4096
# After this many compiles for exact sizes, the cause is worth a warning.
_PATIENCE = 4

# A leaf's dtype, or for a literal the dtypes that it may take.
Kind = DType | frozenset[DType]


@attrs.frozen
class _Call:
    """One call's arguments, with what is static folded into `function` and `key`."""

    function: Callable[..., Any]
    """Takes the nest that `structure` makes of the leaves, unpacked."""
    key: Hashable
    leaves: list[Any]
    structure: tree.Structure
    names: Callable[[], list[str]]
    declared: Arguments | None = None


@attrs.define
class _Family:
    """What has been compiled for arguments that differ only in their sizes."""

    history: History
    general: dict[Pattern, Executable | None] = attrs.Factory(dict)
    """None where the function could not be traced with these sizes symbolic."""
    exact: dict[Shapes, Executable] = attrs.Factory(dict)
    obstacle: object = None


class Jitted:
    """What `gorg.jit` returns."""

    def __init__(
        self,
        function: Callable[..., Any],
        signature: Any,
        static_numbers: Iterable[int],
        static_names: Iterable[str],
        backend: str | None,
        device: Any,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._backend, self._device = function, backend, device
        self._name = tracing.name_of(function)
        self._parameters = names = [p.name for p in tracing.positional_parameters(function)]
        numbers = {number + len(names) if number < 0 else number for number in static_numbers}
        self._static_names = {*static_names, *(names[k] for k in numbers if k < len(names))}
        self._static_numbers = numbers | {k for k, n in enumerate(names) if n in self._static_names}
        self._compile_count, self._has_warned = 0, False
        self._remembered: dict[Hashable, Executable] = {}
        self._families: dict[Hashable, _Family] = {}
        self._instances: dict[Hashable, Executable] = {}
        self._checked: set[Hashable] = set()
        self._declared: Declared | None = None
        if signature is not None:
            dynamic = [name for name in names if name not in self._static_names]
            self._declared = Declared(signature, self._name, dynamic)
            if not self._static_names and not numbers:
                self._declared.check(function)
                self._checked.add(())

    @property
    def compile_count(self) -> int:
        """How many executables have been compiled."""
        return self._compile_count

    def executable(self, *args: Any, **keywords: Any) -> Executable:
        """The executable for these arguments. Its inputs are their leaves, less what is static."""
        return self._find(self._split(args, keywords))

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        call = self._split(args, keywords)
        inner = tree.leaves(call.leaves) if call.declared else call.leaves
        if not tracing.builds_nodes(inner):
            return self._find(call)(*call.leaves)
        return self._apply(call, [as_node(leaf) for leaf in call.leaves])[0]

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<jitted {self._name}>"

    def _split(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> _Call:
        args, named = list(args), dict(keywords)
        while named and len(args) < len(self._parameters) and self._parameters[len(args)] in named:
            args.append(named.pop(self._parameters[len(args)]))
        given = {**dict(enumerate(args)), **dict(sorted(named.items()))}
        statics = {
            place: value
            for place, value in given.items()
            if place in self._static_numbers
            or place in self._static_names
            or (self._declared and isinstance(value, str))
        }
        places = [place for place in given if place not in statics]
        key = tuple((place, self._static_key(place, value)) for place, value in statics.items())

        def function(*dynamic: Any) -> Any:
            every = {**statics, **dict(zip(places, dynamic, strict=True))}
            positional = (every[position] for position in range(len(args)))
            return self._function(*positional, **{name: every[name] for name in named})

        dynamic = tuple(given[place] for place in places)
        if self._declared:
            if key not in self._checked and len(places) == len(self._declared.scheme.parameters):
                self._declared.check(function)
                self._checked.add(key)
            found = self._declared.split(dynamic)
            whole = (key, *places, found.structure)
            return _Call(function, whole, found.leaves, found.structure, lambda: found.names, found)

        leaves, structure = tree.flatten(dynamic)
        texts = {k: leaf for k, leaf in enumerate(leaves) if isinstance(leaf, str)}

        def with_texts(*nodes: Any) -> Any:
            remaining = iter(nodes)
            return function(
                *structure.fill(
                    texts[k] if k in texts else next(remaining) for k in range(len(leaves))
                )
            )

        def names() -> list[str]:
            positional = tracing.parameter_names(self._function, len(args))
            labels = (positional[place] if isinstance(place, int) else place for place in places)
            pairs = zip(labels, structure.children, strict=True)
            every = [name for pair in pairs for name in tracing.leaf_names(*pair)]
            return [name for k, name in enumerate(every) if k not in texts]

        arrays = [leaf for k, leaf in enumerate(leaves) if k not in texts]
        flat = tree.Structure(tuple, (), (tree.LEAF,) * len(arrays))
        return _Call(with_texts, (key, *places, structure, *texts.items()), arrays, flat, names)

    def _static_key(self, place: int | str, value: Any) -> Hashable:
        """Equal values of different types, as 1 and 1.0 are, may build different graphs."""
        if isinstance(value, tuple):
            return type(value), *(self._static_key(place, part) for part in value)
        if isinstance(value, float | np.floating):
            return identity_of(value)
        try:
            hash(value)
        except TypeError:
            refuse(
                f"{self._name}'s static argument {place!r} must be hashable, unlike a {type(value).__name__}"
            )
        return type(value), value

    def _apply(self, call: _Call, nodes: Sequence[Node]) -> tuple[Any, list[Condition]]:
        """Build the function's nodes. Each use is traced afresh, and so has a type of its own."""
        if self._declared and call.declared:
            result, owner = self._declared.apply(call.function, call.declared, nodes)
            return result, entry_conditions(owner)
        with tracing.tracing():
            return tree.map(as_node, call.function(*nodes)), []

    def _find(self, call: _Call) -> Executable:
        described = [
            (leaf.dtype, leaf.shape) if type(leaf) is np.ndarray else _describe(leaf, call, k)
            for k, leaf in enumerate(call.leaves)
        ]
        key = (call.key, *described)
        if (found := self._remembered.get(key)) is None:
            kinds, shapes = tuple(x[0] for x in described), tuple(x[1] for x in described)
            with compiling:
                found = (self._by_signature if self._declared else self._by_history)(
                    call, kinds, shapes
                )
            if len(self._remembered) >= _MAX_REMEMBERED:
                self._remembered.clear()
            self._remembered[key] = found
        return found

    def _by_signature(self, call: _Call, kinds: Sequence[Kind], shapes: Shapes) -> Executable:
        declared, arguments = self._declared, call.declared
        assert declared is not None and arguments is not None
        # Where the signature fixes the dtype, the executable converts what can be converted.
        pairs = zip(arguments.types, kinds, strict=True)
        kinds = [kind if isinstance(own.dtype, DTypeVar) else own.dtype for own, kind in pairs]
        key = (call.key, *kinds, *map(declared.stretched, arguments.types, shapes))
        if (found := self._instances.get(key)) is None:
            actual = declared.input_types(arguments, _types(kinds, shapes))
            found = self._instances[key] = self._compile(call, actual)
        try:
            for leaf, tensor, name in zip(
                call.leaves, found._signature.types, arguments.names, strict=True
            ):
                values.convert(leaf, tensor.dtype, name)  # type: ignore[arg-type]
            found._signature.bind(shapes)
        except TypeCheckError as error:
            declared.fail(error)
        return found

    def _by_history(self, call: _Call, kinds: Sequence[Kind], shapes: Shapes) -> Executable:
        key = (call.key, *kinds, generalizing.special_sizes(shapes))
        family = self._families.get(key) or _Family(History(shapes))
        if shapes in family.exact:
            return family.exact[shapes]
        for executable in family.general.values():
            if executable and _accepts(executable, shapes, family):
                return executable
        pattern = family.history.widen(shapes)
        if pattern != shapes and pattern not in family.general:
            family.general[pattern] = executable = self._try_symbolic(call, kinds, pattern, family)
            if executable and _accepts(executable, shapes, family):
                return executable
        family.exact[shapes] = self._compile(call, _types(kinds, shapes))
        self._families[key] = family
        if len(family.exact) > _PATIENCE and not self._has_warned:
            self._has_warned = True
            cause = str(family.obstacle).partition("\n")[0]
            warnings.warn(
                f"{self._name} is compiled again for each size, because: {cause}", stacklevel=4
            )
        return family.exact[shapes]

    def _try_symbolic(
        self, call: _Call, kinds: Sequence[Kind], pattern: Pattern, family: _Family
    ) -> Executable | None:
        """Any failure means only that the function needs real sizes, even one that it catches."""
        try:
            with guesses.watching() as doubts:
                return self._compile(call, _types(kinds, pattern), doubts)
        except Exception as error:
            family.obstacle = error
            return None

    def _compile(
        self, call: _Call, input_types: Sequence[TensorType], doubts: Sequence[str] = ()
    ) -> Executable:
        pairs = zip(input_types, call.names(), strict=True)
        inputs = [Input(tensor, Origin.here(), name=name) for tensor, name in pairs]
        result, conditions = self._apply(call, inputs)
        if doubts:
            raise TypeCheckError(doubts[0])
        defaulting.default_dtypes(input_types, defaulting.FOR_LITERALS)
        outputs, structure = flatten_nodes(result)
        frozen = freeze(inputs, outputs, {})
        executable = Executable(frozen, structure, self._backend, self._device, conditions)
        self._compile_count += 1
        return executable


def _describe(leaf: Any, call: _Call, position: int) -> tuple[Kind, tuple[int, ...]]:
    if isinstance(leaf, np.generic) and leaf.dtype.kind in "biuf":
        return leaf.dtype, ()
    if type(leaf) in (float, int):
        return dtypes.FLOAT if type(leaf) is float else dtypes.NUM, ()
    array = values.as_array(leaf, call.names()[position])
    is_literal = values.is_literal(leaf) and array.dtype != bool
    return values.literal_class(array) if is_literal else array.dtype, array.shape


def _types(kinds: Sequence[Kind], shapes: Shapes | Pattern) -> list[TensorType]:
    return [
        TensorType(
            DTypeVar(kind) if isinstance(kind, frozenset) else dtypes.as_dtype(kind), Shape(shape)
        )
        for kind, shape in zip(kinds, shapes, strict=True)
    ]


def _accepts(executable: Executable, shapes: Shapes, family: _Family) -> bool:
    try:
        executable._signature.bind(shapes)
    except TypeCheckError as error:
        family.obstacle = error
        return False
    return True


def jit(
    f: Callable[..., Any] | None = None,
    *,
    signature: Any = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    backend: str | None = None,
    device: Any = None,
) -> Any:
    """Compile `f` when it is called on arrays. Called on nodes, it builds nodes. Also a decorator.

    With a `signature` the body is checked against it at once, and one compile serves every size.
    Without one, the sizes that change between calls are made symbolic. Strings, None and the
    static arguments are passed to `f` as they are, and each value of them has its own compile.

    >>> @gorg.jit(signature="f64[n] -> f64[n - 1]")
    ... def differences(x):
    ...     return x[1:] - x[:-1]
    >>> differences([1, 4, 9]), differences([0, 5]), differences.compile_count
    (array([3., 5.]), array([5.]), 1)
    """
    numbers = [static_argnums] if isinstance(static_argnums, int) else static_argnums
    names = [static_argnames] if isinstance(static_argnames, str) else static_argnames

    def decorate(function: Callable[..., Any]) -> Jitted:
        if not callable(function):
            refuse(
                f"the first argument is a function, not {function!r}; for a node, use gorg.compile"
            )
        return Jitted(function, signature, numbers, names, backend, device)

    select_backend(backend, device)  # A wrong name is reported here, and not at the first call.
    return decorate if f is None else decorate(f)

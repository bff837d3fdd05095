"""Compiling a Python function when it is called, as few times as its calls allow."""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import attrs
import numpy as np

from gorg import tree
from gorg.backends import signals
from gorg.backends.contract import Shortcut
from gorg.backends.selection import select_backend
from gorg.compiler.executable import Executable, compiling, no_shortcut
from gorg.compiler.freeze import Frozen, freeze
from gorg.diagnostics import layout, slips
from gorg.errors import RangeError, TypeCheckError
from gorg.frontend import call_keys, freezing, generalizing, tracing
from gorg.frontend.arguments import Call, Parameters
from gorg.frontend.declared import Declared
from gorg.frontend.generalizing import Family, History, Pattern, Shapes
from gorg.frontend.numpy import matrix_class
from gorg.graph import guesses, scope, values
from gorg.graph.node import Input, Node, as_node, refuse
from gorg.graph.signature import Condition
from gorg.graph.specialize import ground_dtype
from gorg.graph.walk import flatten_nodes
from gorg.ops.numbers import as_operand, number
from gorg.support import frames, pickling
from gorg.support.origins import Origin
from gorg.types import dtypes
from gorg.types.dtypes import DType
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import DTypeVar

_MAX_REMEMBERED = 4096
# After this many compiles for exact sizes, the cause is worth a warning.
_PATIENCE = 4

_scope = scope.current.get

# A leaf's dtype, or the class of a Python number. Under a signature, which converts a number or a
# list, it is the dtypes that it may take.
Kind = DType | type | frozenset[DType]
_NUMBERS = bool, int, float, complex


class Jitted(pickling.Remakeable):
    """What `gorg.jit` returns."""

    def __init__(
        self,
        function: Callable[..., Any],
        signature: Any,
        static_numbers: Iterable[int],
        static_names: Iterable[str],
        backend: str | None,
        device: Any,
        watch: bool,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._name = tracing.name_of(function)
        self._backend = backend
        self._device = device
        self._watch = watch
        statics = tuple(static_numbers), tuple(static_names)
        text = None if signature is None else str(signature)
        self._recipe = functools.partial(Jitted, function, text, *statics, backend, device, watch)
        self._declared = None if signature is None else Declared(signature, self._name)
        self._parameters = Parameters(function, *statics, self._declared)
        self._compile_count = 0
        self._has_warned = False
        self._remembered: dict[Hashable, Executable] = {}
        self._families: dict[Hashable, Family] = {}
        self._instances: dict[Hashable, Executable] = {}
        self._assumptions: list[freezing.Assumptions] = []
        self._last: tuple[call_keys.Guard | None, Shortcut] = None, no_shortcut

    @property
    def compile_count(self) -> int:
        """How many executables have been compiled."""
        return self._compile_count

    def executable(self, /, *args: Any, **keywords: Any) -> Executable:
        """The executable for these arguments. Its inputs are their leaves, less what is static."""
        return self._find(self._parameters.split(args, keywords))

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        guard, shortcut = self._last
        try:
            if _scope() is None:
                leaves: Sequence[Any] | None = None if keywords else args
                if guard:
                    leaves = guard(args, keywords)
                if leaves is not None and (result := shortcut(*leaves)) is not NotImplemented:
                    return result
            call = self._parameters.split(args, keywords)
            if not call.declared and matrix_class.holds_any(call.leaves):
                return matrix_class.call(self, args, keywords)
            if tracing.builds_nodes(tree.leaves(call.leaves) if call.declared else call.leaves):
                return self._apply(call, call.leaves)
            executable = self._find(call)
            result = executable(*call.leaves)
        except RangeError as error:
            failure = error
        else:
            self._remember(args, keywords, call, executable)
            return result
        return self._with_exact_numbers(args, keywords, failure)

    def _with_exact_numbers(self, args: Any, keywords: Any, failure: RangeError) -> Any:
        """Leave the arithmetic on Python's numbers to Python, with a compile for these values.

        The call that failed has changed nothing. Ints are the usual cause, and floats often differ
        at each call, so those stay arguments if they can.
        """
        count = len(self._parameters.split(args, keywords).leaves)
        for exact in ((int,), _NUMBERS):
            call = self._parameters.split(args, keywords, exact)
            if len(call.leaves) < count and not tracing.builds_nodes(call.leaves):
                count = len(call.leaves)
                try:
                    return self._find(call)(*call.leaves)
                except RangeError as error:
                    failure = error
        raise failure

    def _remember(self, args: Any, keywords: Any, call: Call, executable: Executable) -> None:
        shortcut = executable._last
        if shortcut is not no_shortcut:
            with contextlib.suppress(call_keys.Ambiguous):
                self._last = call_keys.of(args, keywords, call.leaves, call.statics), shortcut

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._portable(),)

    def __repr__(self) -> str:
        declared = f": {self._declared.scheme}" if self._declared else ""
        return f"<jitted {self._name}{', watched' * self._watch}{declared}>"

    def _apply(self, call: Call, leaves: Sequence[Any]) -> Any:
        """Build the function's nodes. Each use is traced afresh, and so has a type of its own."""
        if self._declared and call.declared:
            return self._declared.apply(call.function, call.declared, leaves)
        with scope.tracing():
            result = call.function(*map(as_operand, leaves))
            return tree.map(_result, result)

    def _forget_last_call(self) -> None:
        self._last = None, no_shortcut

    def _find(self, call: Call) -> Executable:
        assumed = next((x for x in self._assumptions if x.hold()), None)
        if assumed is None:
            assumed = freezing.Assumptions()
            self._assumptions.append(assumed)
        described = [
            (leaf.dtype, leaf.shape) if type(leaf) is np.ndarray else _describe(leaf, call, k)
            for k, leaf in enumerate(call.leaves)
        ]
        key = (call.key, assumed, *described)
        found = self._remembered.get(key)
        if found is None:
            kinds = tuple(kind for kind, _ in described)
            shapes = tuple(shape for _, shape in described)
            call = attrs.evolve(call, key=(call.key, assumed), frozen=assumed.flags)
            # Or a jitted function that a signal handler calls would take itself for part of this.
            found = signals.isolated(lambda: self._find_or_compile(call, kinds, shapes))
            if len(self._remembered) >= _MAX_REMEMBERED:
                self._remembered.clear()
            self._remembered[key] = found
        return found

    def _find_or_compile(self, call: Call, kinds: Sequence[Kind], shapes: Shapes) -> Executable:
        find = self._by_signature if self._declared else self._by_history
        try:
            with compiling:
                return find(call, kinds, shapes)
        finally:
            if call.frozen:
                freezing.readers.add(self)

    def _by_signature(self, call: Call, kinds: Sequence[Kind], shapes: Shapes) -> Executable:
        declared = self._declared
        arguments = call.declared
        assert declared is not None and arguments is not None
        # Where the signature fixes the dtype, the executable converts what can be converted.
        pairs = zip(arguments.types, kinds, strict=True)
        kinds = [kind if isinstance(own.dtype, DTypeVar) else own.dtype for own, kind in pairs]
        signature = declared.signature(arguments, _types(kinds, shapes))
        try:
            for leaf, tensor, name in zip(call.leaves, signature.types, call.names(), strict=True):
                values.convert(leaf, ground_dtype(tensor), name)
        except TypeCheckError as error:
            declared.remind(error)
            raise
        key = (call.key, *signature.types)
        if key not in self._instances:
            self._instances[key] = self._compile(*self._trace(call, signature.types))
        declared.require(self._instances[key]._signature, shapes)
        return self._instances[key]

    def _by_history(self, call: Call, kinds: Sequence[Kind], shapes: Shapes) -> Executable:
        for kind, name in zip(kinds, call.names(), strict=True):
            if isinstance(kind, np.dtype):
                values.require_supported(kind, name)
        key = (call.key, *kinds, generalizing.special_sizes(shapes))
        family = self._families.setdefault(key, Family(History.of(shapes)))
        if shapes in family.exact:
            return family.exact[shapes]
        for executable in family.general.values():
            if executable and family.accepts(executable, shapes):
                return executable
        # Only calls that succeed are remembered: a mistaken one must not part sizes that are equal.
        history = family.history.after(shapes) if family.exact else History.of(shapes)
        pattern = history.pattern(map(len, shapes))
        if pattern != shapes and pattern not in family.general:
            executable = self._try_symbolic(call, kinds, pattern, family)
            family.general[pattern] = executable
            if executable and family.accepts(executable, shapes):
                family.history = history
                return executable
        family.exact[shapes] = self._compile(*self._trace(call, _types(kinds, shapes)))
        family.history = history
        if len(family.exact) > _PATIENCE and not self._has_warned:
            self._has_warned = True
            frames.warn(f"{self._name} is compiled again for each size, because {family.obstacle}")
        return family.exact[shapes]

    def _try_symbolic(
        self, call: Call, kinds: Sequence[Kind], pattern: Pattern, family: Family
    ) -> Executable | None:
        """Any failure means only that the function needs real sizes, even one that it catches."""
        guess = guesses.Guess()
        record = scope.Record(is_reused=True)
        try:
            with guesses.watching() as guess:
                traced = self._graph(call, _types(kinds, pattern), record)
            if not guess.doubts:
                frozen, structure = _frozen(*traced, record)
                conditions = generalizing.conditions(guess, frozen)
                family.confirm(frozen, structure, conditions)
                return self._compile(frozen, structure, conditions)
        except Exception as error:
            guess.doubts.append(str(error).partition("\n")[0])
        family.obstacle = guess.doubts[0]
        return None

    def _graph(
        self, call: Call, given: Sequence[TensorType], record: scope.Record
    ) -> tuple[list[Node], Any, list[Node]]:
        """Its inputs, its result, and its effects."""
        pairs = zip(given, call.names(), strict=True)
        inputs: list[Node] = [Input(tensor, Origin.here(), name=name) for tensor, name in pairs]
        effects: list[Node] = []
        with scope.tracing(effects=effects, record=record, frozen=call.frozen, watch=self._watch):
            passed = zip(inputs, call.leaves, strict=True)
            nodes = [number(x) if _is_number(leaf, call) else x for x, leaf in passed]
            return inputs, self._apply(call, nodes), effects

    def _trace(self, call: Call, given: Sequence[TensorType]) -> tuple[Frozen, tree.Structure]:
        record = scope.Record(is_reused=True)
        try:
            frozen, structure = _frozen(*self._graph(call, given, record), record)
        except TypeCheckError as error:
            slips.advise_on_numbers(error, dict(zip(call.names(), call.leaves, strict=True)))
            raise
        record.warn_of_refusals()
        return frozen, structure

    def _compile(
        self, frozen: Frozen, structure: tree.Structure, conditions: Sequence[Condition] = ()
    ) -> Executable:
        executable = Executable(
            frozen, structure, self._backend, self._device, conditions, watch=self._watch
        )
        self._compile_count += 1
        return executable


class _Unpickled(Jitted):
    """Becomes a `Jitted` when it is first used. Its function may not be whole before that: it can
    be a method of the object that holds this one, or refer to this one by a global name."""

    def __init__(self, recipe: Callable[[], Any]) -> None:
        self._recipe = recipe

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in ("__name__", "__wrapped__"):
            raise AttributeError(name)
        with compiling:
            if type(self) is _Unpickled:
                vars(self).update(vars(self._recipe()))
                self.__class__ = Jitted  # type: ignore[assignment]
        return getattr(self, name)


def _unpickled(portable: Callable[[], Any]) -> Jitted:
    return pickling.owner_of(portable) or _Unpickled(portable)


def _frozen(
    inputs: Sequence[Node], result: Any, effects: Sequence[Node], record: scope.Record
) -> tuple[Frozen, tree.Structure]:
    fixed = tree.map(lambda leaf: tree.Fixed(leaf) if _is_huge(leaf) else leaf, result)
    outputs, structure = flatten_nodes(fixed)
    return freeze(inputs, outputs, {}, effects, proposals=record.proposals), structure


def _result(leaf: Any) -> Any:
    """No NumPy scalar holds an int of over 64 bits, so that stays as it is."""
    return leaf if _is_huge(leaf) else as_node(leaf, "each result")


def _is_huge(leaf: Any) -> bool:
    return type(leaf) is int and not -(2**63) <= leaf < 2**64


def _is_number(leaf: Any, call: Call) -> bool:
    return type(leaf) in _NUMBERS and not call.declared


def _describe(leaf: Any, call: Call, position: int) -> tuple[Kind, tuple[int, ...]]:
    if isinstance(leaf, np.generic) and leaf.dtype in dtypes.INFO:
        return leaf.dtype, ()
    if _is_number(leaf, call):
        return type(leaf), ()
    name = call.names()[position]
    if (
        not call.declared
        and not values.is_data(leaf)
        and values.exported(leaf, name).dtype == object
    ):
        problem = f"{name} must be an array or a nest of them, not a {type(leaf).__name__}"
        advice = "list it in static_argnums or static_argnames, or let the function close over it"
        raise layout.located(TypeCheckError(problem, advice=[advice]))
    values.require_no_matrix(leaf, name)
    array = values.as_array(leaf, name)
    is_literal = call.declared and values.is_literal(leaf) and array.dtype != bool
    return values.literal_class(array) if is_literal else array.dtype, array.shape


def _types(kinds: Sequence[Kind], shapes: Shapes | Pattern) -> list[TensorType]:
    elements = (DTypeVar(x) if isinstance(x, frozenset) else values.as_dtype(x) for x in kinds)
    return [TensorType(x, Shape(shape)) for x, shape in zip(elements, shapes, strict=True)]


def jit(
    f: Callable[..., Any] | None = None,
    *,
    signature: Any = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
    backend: str | None = None,
    device: Any = None,
    watch: bool = False,
) -> Any:
    """Compile `f` when it is called on arrays. Called on nodes, it builds nodes. Also a decorator.

    With a `signature` the body is checked against it at once, and one compile serves every size.
    Without one, the sizes that change between calls are made symbolic. Strings, None and the
    static arguments are passed to `f` as they are, and each value of them has its own compile.
    With `watch`, a call raises `NumericsError` at the first NaN or infinity that an op makes.

    >>> @gorg.jit(signature="f64[n] -> f64[n - 1]")
    ... def differences(x):
    ...     return x[1:] - x[:-1]
    >>> differences([1, 4, 9]), differences([0, 5]), differences.compile_count
    (array([3., 5.]), array([5.]), 1)
    """
    numbers = tracing.argument_numbers(static_argnums, "static_argnums")
    names = [static_argnames] if isinstance(static_argnames, str) else static_argnames

    def decorate(function: Callable[..., Any]) -> Jitted:
        if not callable(function):
            refuse(f"f must be a function, not {function!r}; for a node, use gorg.compile")
        return Jitted(function, signature, numbers, names, backend, device, watch)

    select_backend(backend, device)  # A wrong name is reported here, and not at the first call.
    return decorate if f is None else decorate(f)

"""Compiling a Python function when it is called, as few times as its calls allow."""

from __future__ import annotations

import contextlib
import functools
import itertools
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
from gorg.errors import GorgError, OverlapError, RangeError, TypeCheckError
from gorg.frontend import call_keys, generalizing, tracing, variants
from gorg.frontend.arguments import NUMBERS, Call, Parameters
from gorg.frontend.declared import Declared
from gorg.frontend.generalizing import Family, History, Pattern, Shapes
from gorg.frontend.numpy import matrix_class, views
from gorg.frontend.python import tracing as python
from gorg.frontend.python.plans import Caution, Plan, Restart
from gorg.frontend.python.session import Mode
from gorg.frontend.python.world import overlaps
from gorg.frontend.python.world.guards import Direct, Found
from gorg.frontend.variants import Finish, Trace, Variant
from gorg.graph import guesses, scope, values
from gorg.graph.node import Node, as_node, refuse
from gorg.graph.places import Place
from gorg.graph.signature import Condition
from gorg.graph.specialize import ground_dtype
from gorg.ops import numbers
from gorg.support import collector, frames, pickling
from gorg.types import dtypes
from gorg.types.dtypes import DType
from gorg.types.terms import Shape, TensorType
from gorg.types.variables import DTypeVar

_MAX_REMEMBERED = 4096
# After this many compiles for exact sizes, the cause is worth a warning.
_PATIENCE = 4
# For one type of arguments, so many states of the outside are kept.
# Half as many compiles for values are worth a warning.
_MAX_VARIANTS = 32

_scope = scope.current.get

# A leaf's dtype, or the class of a Python number. Under a signature, which converts a number or a
# list, it is the dtypes that it may take.
Kind = DType | type | frozenset[DType]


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
        self._function = function
        self._backend = backend
        self._device = device
        self._watch = watch
        statics = tuple(static_numbers), tuple(static_names)
        text = None if signature is None else str(signature)
        self._recipe = functools.partial(Jitted, function, text, *statics, backend, device, watch)
        self._declared = None if signature is None else Declared(signature, self._name)
        self._parameters = Parameters(function, *statics, self._declared)
        self._compile_count = 0
        self._for_values = 0
        self._has_warned = False
        self._remembered: dict[Hashable, list[Variant]] = {}
        self._families: dict[Hashable, Family] = {}
        self._instances: dict[Hashable, list[Variant]] = {}
        self._workspaces: dict[Hashable, Any] = {}
        self._plans: dict[Hashable, Plan] = {}
        self._snapshot_plans: dict[Hashable, Plan] = {}
        self._last: tuple[call_keys.Guard | None, Direct, Shortcut, Finish | None, Any]
        self._last = None, no_shortcut, no_shortcut, None, None

    @property
    def compile_count(self) -> int:
        """How many executables have been compiled."""
        return self._compile_count

    def executable(self, /, *args: Any, **keywords: Any) -> Executable:
        """The executable for these arguments. Its inputs are their leaves, less what is static.

        It has what the function reads from outside as that is now.
        """
        variant, _ = self._find(self._parameters.split(args, keywords), is_snapshot=True)
        if not variant.is_whole:
            refuse(
                f"{self._name} changes what is outside it, or returns objects, as no executable can"
            )
        return variant.executable

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        match, direct, shortcut, finish, variant = self._last
        try:
            if _scope() is None:
                if match is None:
                    result = NotImplemented if keywords else direct(args, args, shortcut)
                elif (leaves := match(args, keywords)) is None:
                    result = NotImplemented
                else:
                    roots = self._parameters.by_place(args, keywords) if keywords else args
                    result = direct(roots, leaves, shortcut)
                if result is not NotImplemented:
                    return result if finish is None else finish(*result)
            variant = None
            call = self._parameters.split(args, keywords)
            if not call.declared and matrix_class.holds_any(call.leaves):
                return matrix_class.call(self, args, keywords)
            if tracing.builds_nodes(tree.leaves(call.leaves) if call.declared else call.leaves):
                return self._nested(call, args, keywords)
            variant, found = self._find(call)
            result = self._run(call, variant, found)
        except RangeError as error:
            if error.has_written or (variant and not variant.executable._is_repeatable):
                raise
            failure = error
        except GorgError as error:
            if variant is not None:
                variant.raise_from_its_line(error)
            raise
        else:
            self._remember(args, keywords, call, variant)
            return result
        return self._with_exact_numbers(args, keywords, failure)

    def _run(self, call: Call, variant: Variant, found: Found) -> Any:
        arguments = [*call.leaves, *found[0]]
        try:
            result = variant.executable(*arguments)
        except OverlapError:
            inputs = variant.trace.frozen.inputs
            pairs = zip(inputs, arguments, strict=True)
            written = [array for node, array in pairs if node in variant.trace.frozen.overwrites]
            spans = overlaps.spans_of(arguments, written)
            variant, found = self._find(call, spans=spans)
            leaves = (overlaps.apart(leaf, spans) for leaf in call.leaves)
            result = variant.executable(*leaves, *found[0])
        finish = variant.trace.finish
        return result if finish is None else finish(result, found[1])

    def _with_exact_numbers(self, args: Any, keywords: Any, failure: RangeError) -> Any:
        """Leave the arithmetic on Python's numbers to Python, with a compile for these values.

        The call that failed has changed nothing. Ints are the usual cause, and floats often differ
        at each call, so those stay arguments if they can.
        """
        count = len(self._parameters.split(args, keywords).leaves)
        for exact in ((int,), NUMBERS):
            call = self._parameters.split(args, keywords, exact)
            if len(call.leaves) < count and not tracing.builds_nodes(call.leaves):
                count = len(call.leaves)
                try:
                    return self._run(call, *self._find(call))
                except RangeError as error:
                    failure = error
                    if error.has_written:
                        raise
        raise failure

    def _remember(self, args: Any, keywords: Any, call: Call, variant: Variant) -> None:
        shortcut = variant.executable._last
        trace = variant.trace
        if shortcut is not no_shortcut:
            with contextlib.suppress(call_keys.Ambiguous):
                match = call_keys.of(args, keywords, call.leaves, call.statics, call.histories)
                self._last = match, trace.direct(), shortcut, trace.finish, variant

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._portable(),)

    def __repr__(self) -> str:
        declared = f": {self._declared.scheme}" if self._declared else ""
        return f"<jitted {self._name}{', watched' * self._watch}{declared}>"

    def _nested(self, call: Call, args: Any, keywords: Any) -> Any:
        """Build the function's nodes. Each use is traced afresh, and so has a type of its own."""
        if call.declared:
            return self._build(call, [*map(python.held, call.leaves)])
        older = next(scope.serials)
        with scope.tracing(), tracing.noting_slips(self._function, args, keywords):
            result = python.apply(self._function, *args, **keywords)
            return tree.map(functools.partial(_result, older), result)

    def _build(self, call: Call, leaves: Sequence[Any]) -> Any:
        if self._declared and call.declared:
            return self._declared.apply(call.function, call.declared, leaves)
        return call.function(*leaves)

    def _find(
        self, call: Call, *, is_snapshot: bool = False, spans: Sequence[np.ndarray] = ()
    ) -> tuple[Variant, Found]:
        """If it `is_snapshot`, what is outside is to be part of the graph, and no input."""
        plans = self._snapshot_plans if is_snapshot else self._plans
        known = plans.get(call.key) or self._first_plan(is_snapshot)
        search = None
        while True:
            own = call.planned(search.plan if search else known)
            own = attrs.evolve(own, resized=()) if spans else own
            described = [
                (leaf.dtype, leaf.shape) if type(leaf) is np.ndarray else _describe(leaf, call, k)
                for k, leaf in enumerate(call.leaves)
            ]
            described += ((dtypes.BOOL, (call.leaves[k], 0)) for k in own.sizes)
            described += ((array.dtype, array.shape) for _, array in own.resized)
            key = (own.key, is_snapshot, bool(spans), *described)
            for variant in self._remembered.get(key, ()):
                if found := variant.trace.holds(own):
                    return variant, found
            search = search or python.Search(Mode.REUSED, known.copy())
            search.spans = spans
            kinds = tuple(kind for kind, _ in described)
            shapes = tuple(shape for _, shape in described)
            work = functools.partial(self._find_or_compile, own, kinds, shapes, search)
            with contextlib.suppress(Restart):
                # Or a jitted function that a signal handler calls would seem part of this.
                variant = signals.isolated(work)
                break
        if len(self._remembered) >= _MAX_REMEMBERED:
            self._remembered.clear()
        plans[call.key] = search.plan
        if self._remembered.get(key) or own.exact:
            self._for_values += 1
        if self._for_values > _MAX_VARIANTS // 2 and not self._has_warned:
            self._warn(f"for each value, because {self._cause(key, own, search.plan)}")
        self._parameters.note_appends(variant.trace.histories, call.roots)
        _put_first(self._remembered.setdefault(key, []), variant)
        found = variant.trace.holds(own)
        if found is None:
            refuse(f"something that {self._name} reads has changed while it was being compiled")
        return variant, found

    def _cause(self, key: Hashable, call: Call, plan: Plan) -> str:
        earlier = self._remembered.get(key)
        origin = earlier[0].trace.culprit(call.roots, call.leaves) if earlier else None
        if origin is not None:
            return f"what it reads from outside at {origin} keeps changing"
        return plan.cause or "something that it reads from outside keeps changing"

    def _first_plan(self, is_snapshot: bool) -> Plan:
        """Watching lets an infinity pass in a constant, such as a mask, and not in an input."""
        cautions = {Caution.ARRAYS} if is_snapshot or self._watch else set()
        return Plan(cautions=cautions, is_fixed=is_snapshot)

    def _find_or_compile(
        self, call: Call, kinds: Sequence[Kind], shapes: Shapes, search: python.Search
    ) -> Variant:
        find = self._by_signature if self._declared else self._by_history
        with compiling:
            return find(call, kinds, shapes, search)

    def _by_signature(
        self, call: Call, kinds: Sequence[Kind], shapes: Shapes, search: python.Search
    ) -> Variant:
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
        if search.spans:
            exact = _types([ground_dtype(x) for x in signature.types], shapes)
            return self._compile(self._trace(call, exact, search), search)
        known = self._instances.setdefault((call.key, *signature.types), [])
        variant = _serving(known, call, search)
        if variant is None:
            variant = self._compile(self._trace(call, signature.types, search), search)
            _put_first(known, variant)
        compiled = variant.executable._signature
        declared.require(compiled, generalizing.with_hidden(shapes, compiled))
        return variant

    def _by_history(
        self, call: Call, kinds: Sequence[Kind], shapes: Shapes, search: python.Search
    ) -> Variant:
        for kind, name in zip(kinds, call.names(), strict=False):
            if isinstance(kind, np.dtype):
                values.require_supported(kind, name)
        if search.spans:
            return self._compile(self._trace(call, _types(kinds, shapes), search), search)
        key = (call.key, *kinds, generalizing.special_sizes(shapes))
        family = self._families.setdefault(key, Family(History.of(shapes)))
        # Only calls that succeed are remembered: a mistaken one must not part sizes that are equal.
        history = family.history.after(shapes) if family.exact else History.of(shapes)
        pins = family.pins_for(history, shapes)
        every = family.pinned(pins)
        fitting = (x for x in every if family.accepts(x.executable, shapes))
        variant = _serving(itertools.chain(family.exact.get(shapes, ()), fitting), call, search)
        if variant is not None:
            return variant
        pattern = history.pattern(map(len, shapes), pins)
        is_tried = pattern in family.failed or _serving(
            family.general.get(pattern, ()), call, search
        )
        if pattern != shapes and not is_tried:
            variant = self._try_symbolic(call, kinds, pattern, family, search)
            if variant:
                _put_first(family.general.setdefault(pattern, []), variant)
            else:
                family.failed.add(pattern)
            if variant and family.accepts(variant.executable, shapes):
                family.note(history, pins)
                return variant
        variant = self._compile(self._trace(call, _types(kinds, shapes), search), search)
        _put_first(family.exact.setdefault(shapes, []), variant)
        family.note(history, pins)
        if pattern != shapes:
            family.obstructed.add(shapes)
        if len(family.obstructed) >= _PATIENCE:
            self._warn(f"for each size, because {family.obstacle}")
        return variant

    def _warn(self, reason: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            frames.warn(f"{self._name} is compiled again {reason}")

    def _try_symbolic(
        self,
        call: Call,
        kinds: Sequence[Kind],
        pattern: Pattern,
        family: Family,
        search: python.Search,
    ) -> Variant | None:
        """Any failure means only that the function needs real sizes, even one that it catches."""
        guess = guesses.Guess()
        try:
            with guesses.watching() as guess:
                own = python.Search(Mode.REUSED, search.plan.copy())
                trace = self._trace(call, _types(kinds, pattern), own)
            if not guess.doubts:
                conditions = generalizing.conditions(guess, trace.frozen)
                family.confirm(trace, conditions, call)
                search.plan.seen |= own.plan.seen
                search.plan.varying |= own.plan.varying
                return self._compile(trace, search, conditions)
        except Restart:
            guess.doubts.append("a number among its arguments is needed as a size")
        except Exception as error:
            guess.doubts.append(str(error).partition("\n")[0])
        family.obstacle = guess.doubts[0]
        return None

    def _trace(self, call: Call, given: Sequence[TensorType], search: python.Search) -> Trace:
        return search.run(
            lambda session: variants.trace(session, call, given, self._build, self._watch)
        )

    def _compile(
        self, trace: Trace, search: python.Search, conditions: Sequence[Condition] = ()
    ) -> Variant:
        executable = Executable(
            trace.frozen,
            trace.structure,
            self._backend,
            self._device,
            conditions,
            watch=self._watch,
            workspaces=self._workspaces,
        )
        self._compile_count += 1
        return Variant(trace, executable, search.plan.is_fixed)


def _put_first(variants: list[Variant], new: Variant) -> None:
    variants[:] = [new, *(x for x in variants if x is not new)][:_MAX_VARIANTS]


def _serving(known: Iterable[Variant], call: Call, search: python.Search) -> Variant | None:
    for variant in known:
        if search.plan.is_fixed:
            is_wanted = variant.is_snapshot or variant.is_whole
        else:
            is_wanted = not variant.trace.is_only_snapshot
        if is_wanted and variant.trace.holds(call):
            return variant
    return None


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


def _result(older: int, leaf: Any) -> Any:
    """As a call would give it: no Python number, and no array that the function was given."""
    is_huge = type(leaf) is int and not -(2**63) <= leaf < 2**64
    is_array = numbers.is_number(leaf) or isinstance(leaf, Node) or values.is_array(leaf)
    if is_huge or isinstance(leaf, str) or not is_array:
        return leaf
    node = as_node(leaf, "each result")
    place = leaf._place if isinstance(leaf, Node) else None
    if isinstance(place, Place) and place.memory.birth > older and not place.memory.twins:
        return leaf
    return views.copied(node) if node._place is not None or node._serial < older else node


def _describe(leaf: Any, call: Call, position: int) -> tuple[Kind, tuple[int, ...]]:
    if isinstance(leaf, np.generic) and leaf.dtype in dtypes.INFO:
        return leaf.dtype, ()
    if call.is_number(leaf):
        return type(leaf), ()
    name = call.names()[position]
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
    Without one, the sizes that change between calls are made symbolic, but for a few values of a
    large array's short axis. Strings, None and the static arguments are passed to `f` as they are,
    and each value of them has its own compile.
    With `watch`, a call raises `NumericsError` at the first NaN or infinity that an op makes.

    >>> @gorg.jit(signature="f64[n] -> f64[n - 1]")
    ... def differences(x):
    ...     return x[1:] - x[:-1]
    >>> differences([1, 4, 9]), differences([0, 5]), differences.compile_count
    (array([3., 5.]), array([5.]), 1)
    """
    positions = tracing.argument_numbers(static_argnums, "static_argnums")
    names = [static_argnames] if isinstance(static_argnames, str) else static_argnames

    def decorate(function: Callable[..., Any]) -> Jitted:
        if not callable(function):
            refuse(f"f must be a function, not {function!r}; for a node, use gorg.compile")
        return Jitted(function, signature, positions, names, backend, device, watch)

    with collector.paused():  # The first use of a backend imports it.
        select_backend(backend, device)  # A wrong name is reported here, and not at the first call.
    return decorate if f is None else decorate(f)

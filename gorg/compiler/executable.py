"""Compiling a graph, and calling the result."""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from gorg import tree
from gorg.backends.claims import Claim
from gorg.backends.contract import Call, Draft, HasShortcuts, KernelSource, Runner, Shortcut
from gorg.backends.selection import select_backend
from gorg.compiler import overwriting, profiling, strides
from gorg.compiler.freeze import Closed, Frozen, freeze
from gorg.compiler.lower import Lowering
from gorg.compiler.reference import Interpreter
from gorg.errors import BadValueError, TypeCheckError
from gorg.graph import hooks, values
from gorg.graph.bodies import with_bodies
from gorg.graph.leaves import name_of
from gorg.graph.node import Node, Variable, refuse
from gorg.graph.signature import Condition
from gorg.graph.specialize import ground_dtype
from gorg.graph.walk import applications, flatten_nodes
from gorg.graph.watching import Watch
from gorg.ir import printing
from gorg.ir.scope import Tuning
from gorg.ops.effects.state import checked_updates
from gorg.support import collector
from gorg.types.schemes import Scheme
from gorg.types.terms import nest_type

# How many combinations of argument shapes keep their checks and addresses worked out.
_MAX_PREPARED = 256
# The Python numbers that a shortcut reads, for inputs of these dtypes.
_NUMBERS = {(kind, np.dtype(kind)) for kind in (bool, int, float, complex)}

# Interning expressions, and LLVM itself, are for one thread at a time.
compiling = threading.RLock()
os.register_at_fork(
    before=compiling.acquire,
    after_in_parent=compiling.release,
    after_in_child=compiling._at_fork_reinit,  # type: ignore[attr-defined]
)


@runtime_checkable
class _HasWorkspace(Protocol):
    def share_workspace(self, shared: dict[Hashable, Any]) -> None:
        """Take its temporary memory from there, if it can. This comes before any call."""


def no_shortcut(*_: Any) -> Any:
    return NotImplemented


def _is_dense(array: np.ndarray) -> bool:
    flags = array.flags
    return flags.c_contiguous and flags.aligned


class Executable:
    """A compiled graph, from `gorg.compile`. Call it with NumPy arrays, by position or by name."""

    def __init__(
        self,
        frozen: Frozen,
        structure: tree.Structure,
        backend: str | None,
        device: Any,
        conditions: Sequence[Condition] = (),
        *,
        watch: bool = False,
        workspaces: dict[Hashable, Any] | None = None,
    ) -> None:
        """Those with the same `workspaces` share memory, so that none keeps a huge one unused."""
        plan = Watch(frozen.nodes, frozen.roots, frozen.typing) if watch else None
        self._frozen = frozen
        self._structure = structure
        self._watch_plan = plan
        self._target = backend, device
        self._signature = frozen.signature(conditions)
        self._variables = frozen.variables
        self._workspaces = {} if workspaces is None else workspaces
        self._draft: Draft | None = None
        self._runner: Runner
        with compiling, collector.paused():
            chosen = select_backend(backend, device)
            self._backend = chosen
            self._is_in_place = bool(
                frozen.overwrites and chosen and chosen.tuning.shares_arguments
            )
            if chosen is None:
                self._runner = Interpreter(frozen, plan)
            else:
                lowered = self._lowered(chosen.tuning)
                self._signature = frozen.signature([*conditions, *lowered.conditions])
                self._variables = tuple(lowered.variables)
                self._draft = Draft(lowered.builder.steps, lowered.interface, chosen.tuning)
                self._runner = self._build(self._draft, self._variables)
        self._dtypes = [ground_dtype(tensor) for tensor in self._signature.types]
        self._touched = frozenset(variable._storage for variable in self._variables)
        self._written = frozenset(variable._storage for variable in frozen.updates)
        every = applications(with_bodies(frozen.nodes))
        self._is_repeatable = not any(made.op._is_effect for made in every)
        positions = {node: position for position, node in enumerate(frozen.inputs)}
        self._overwritten = [positions[node] for node in frozen.overwrites]
        self._prepared: dict[tuple[tuple[int, ...], ...], Call] = {}
        self._variants: strides.Variants | None = None
        self._shortcuts: dict[Hashable, Shortcut] = {}
        self._last: Shortcut = no_shortcut

    @property
    def type(self) -> Scheme:
        """The types of the inputs and outputs, and the conditions that are checked on entry."""
        result = nest_type(self._structure, self._frozen.output_types)
        conditions = (condition.comparison for condition in self._signature.conditions)
        return Scheme.over_symbols(self._signature.types, result, conditions)

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self._frozen.inputs

    @property
    def outputs(self) -> Any:
        """The nest of nodes that was compiled."""
        return self._structure.fill(self._frozen.written_outputs)

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The variables that a call reads or updates."""
        return self._variables

    @property
    def kernels(self) -> tuple[KernelSource, ...]:
        """The generated code: each kernel has a `name` and a `source`."""
        with compiling:
            return tuple(self._runner.kernels)

    def explain(self) -> str:
        """The kernels in order, the ops and lines that each fuses, its formulas, and the memory."""
        if self._draft is None:
            return f"{self.type}\nno kernels: each op's do() runs in turn"
        with compiling:
            program = self._draft.program
        interface = program.interface
        buffers = [*(tensor.buffer for tensor in interface.inputs), *interface.variables]
        names = map(name_of, [*self.inputs, *self._variables])
        given = {buffer: name for buffer, name in zip(buffers, names, strict=True) if name}
        parts = self.type, printing.show(program, given), printing.memory(program)
        return "\n".join(str(part) for part in parts if part)

    def profile(self, /, *args: Any, **keywords: Any) -> profiling.Profile:
        """Each kernel's time in a call with these arguments, as the median of several calls.

        It compiles the program again, and runs that on copies of the variables. Ordinary calls are
        no slower and nothing changes, but a `debug_print` prints on every run. After a warm-up
        it makes 5 to 101 calls. Each starts from the same variables, except that float ones of over
        16 KiB keep their updates, and so stay in cache.

        A kernel in a loop has the sum of its launches, and a loop of scalars is one row. Times
        leave out the call's overhead, and on OpenCL the transfers and the waits between launches.
        The "numpy" backend has no kernels, and refuses.
        """
        if self._draft is None or self._backend is None:
            refuse("the 'numpy' backend has no kernels to time; use 'llvm'", BadValueError)
        given = self._converted(self._by_position(args, keywords))
        arrays = [array if _is_dense(array) else array.copy() for array in given]
        known = self._signature.bind(tuple(array.shape for array in arrays))
        state = [variable.value for variable in self._variables]
        with compiling:
            timer = profiling.Timer(self._backend, self._draft.program, state)
        return timer.profile(known, arrays)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if not keywords and (result := self._last(*args)) is not NotImplemented:
            return result
        return self._call(args, keywords)

    def _call(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Apart from `__call__`, where the cells of its comprehensions would slow a shortcut."""
        if keywords or len(args) != len(self._dtypes):
            args = self._by_position(args, keywords)
        targets = [
            overwriting.target(args[k], self._dtypes[k], self._signature.names[k])
            for k in self._overwritten
        ]
        arrays = self._converted(args)
        if targets:
            given = [
                x if isinstance(x, np.ndarray) else y for x, y in zip(args, arrays, strict=True)
            ]
            overwriting.require_apart(given, self._overwritten, self._signature.names)
        call, arrays = self._fitted(args, arrays)
        claim = Claim(self._touched, self._written)
        results = claim.run(
            call, arrays, is_repeatable=self._is_repeatable, writes_arguments=self._is_in_place
        )
        if targets:
            count = len(self._frozen.outputs)
            finals = results[count:] or [arrays[position] for position in self._overwritten]
            results = results[:count]
            for target, final in zip(targets, finals, strict=True):
                if not np.may_share_memory(target, final):
                    target[...] = final
        return self._structure.fill([result if result.ndim else result[()] for result in results])

    def _converted(self, args: Sequence[Any]) -> list[np.ndarray]:
        arrays = list(args)
        for position, dtype in enumerate(self._dtypes):
            array = arrays[position]
            if type(array) is not np.ndarray or array.dtype is not dtype:
                arrays[position] = values.convert(array, dtype, self._signature.names[position])
        return arrays

    def _fitted(
        self, args: Sequence[Any], arrays: list[np.ndarray]
    ) -> tuple[Call, list[np.ndarray]]:
        """The call for these arrays, and they or copies of them in the layouts that it takes."""
        shapes = tuple([array.shape for array in arrays])
        call = self._prepared.get(shapes)
        if call is None:
            call = self._runner.prepare(self._signature.bind(shapes))
            if len(self._prepared) >= _MAX_PREPARED:
                self._prepared.clear()
                self._shortcuts.clear()
            self._prepared[shapes] = call
        elif self._is_in_place or not self._overwritten:
            self._last = self._shortcut(tuple(map(type, args)), shapes)
        if all(map(_is_dense, arrays)):
            return call, arrays
        call, kept = self._strided(shapes, arrays) or (call, frozenset())
        return call, [x if k in kept or _is_dense(x) else x.copy() for k, x in enumerate(arrays)]

    def _strided(
        self, shapes: tuple[tuple[int, ...], ...], arrays: Sequence[np.ndarray]
    ) -> strides.Variant | None:
        if self._draft is None or not self._draft.tuning.shares_arguments:
            return None
        if not any(map(strides.is_candidate, arrays)):
            return None
        with compiling:
            if self._variants is None:
                self._variants = strides.Variants(self._draft.program)
            return self._variants.call(self._signature.bind(shapes), arrays, self._build_strided)

    def _lowered(self, tuning: Tuning, **options: Any) -> Lowering:
        given = self._frozen, self._signature.symbols, self._watch_plan
        return Lowering(
            *given, in_place=self._is_in_place, has_routines=tuning.has_routines, **options
        )

    def _build_strided(self, steps: strides.Strides) -> Runner:
        assert self._backend is not None
        lowered = self._lowered(self._backend.tuning, strides=steps)
        draft = Draft(lowered.builder.steps, lowered.interface, self._backend.tuning)
        return self._build(draft, lowered.variables)

    def _build(self, draft: Draft, variables: Iterable[Variable]) -> Runner:
        assert self._backend is not None
        runner = self._backend.build(draft, [x._storage for x in variables])
        if isinstance(runner, _HasWorkspace):
            runner.share_workspace(self._workspaces)
        return runner

    def _shortcut(self, classes: tuple[Any, ...], shapes: tuple[tuple[int, ...], ...]) -> Shortcut:
        """The way to call it on such arguments that runs no Python, if there is one."""
        found = self._shortcuts.get((classes, shapes))
        if found is not None:
            return found
        structure = self._structure
        native = None
        pairs = zip(classes, self._dtypes, strict=True)
        if isinstance(self._runner, HasShortcuts) and all(
            kind in (np.ndarray, dtype.type) or (kind, dtype) in _NUMBERS for kind, dtype in pairs
        ):
            bound = self._signature.bind(shapes)
            native = self._runner.shortcut(bound, classes, single=structure == tree.LEAF)
        is_flat = structure.kind in (None, tuple) and set(structure.children) <= {tree.LEAF}
        if native is None or is_flat:
            found = native or no_shortcut
        else:

            def found(*args: Any) -> Any:
                results = native(*args)
                return results if results is NotImplemented else structure.fill(results)

        return self._shortcuts.setdefault((classes, shapes), found)

    def _by_position(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, ...]:
        names = self._signature.names
        rest = names[len(args) :]
        problems = [f"{name!r} is missing" for name in rest if name not in keywords]
        for name in keywords:
            if name not in rest:
                problems.append(f"{name!r} is {'given twice' if name in names else 'not an input'}")
            elif Counter(names)[name] > 1:
                problems.append(f"several inputs are called {name!r}, so pass them by position")
        if len(args) > len(names):
            problems.append(f"{len(args)} were given")
        if problems:
            raise TypeCheckError(f"the arguments are ({', '.join(names)}): {'; '.join(problems)}")
        return (*args, *(keywords[name] for name in rest))

    def _closed(self) -> Closed:
        watch = self._watch_plan is not None
        return Closed(self._frozen, self._structure, self._signature.conditions, watch)

    def __reduce__(self) -> tuple[Any, ...]:
        recipe: tuple[Any, ...] = hooks.pickles.reduce(self)
        return recipe

    def __repr__(self) -> str:
        return f"<executable: {self.type}>"

    def _repr_mimebundle_(self, **_: Any) -> Any:
        return hooks.drawing.mime_bundle(self)


def from_closed(closed: Closed, backend: str | None, device: Any) -> Executable:
    return Executable(
        closed.frozen, closed.structure, backend, device, closed.conditions, watch=closed.watch
    )


def compile(
    inputs: Sequence[Node],
    outputs: Any,
    *,
    updates: Mapping[Any, Any] | None = None,
    backend: str | None = None,
    device: Any = None,
    watch: bool = False,
) -> Executable:
    """A function from `inputs` to the nest `outputs`, which also applies `updates` at each call.

    `backend` is "llvm" (the default), "opencl", or "numpy", which compiles nothing. One compile
    serves every value of the named sizes. With `watch`, a call raises `NumericsError` at the first
    NaN or infinity that an op makes.

    >>> x = gorg.input("x", "f32[n]")
    >>> differences = gorg.compile([x], x[1:] - x[:-1])
    >>> differences.type
    f32[n] -> f32[n - 1] where n >= 1
    >>> differences([1, 4, 9])
    array([3., 5.], dtype=float32)
    """
    if not isinstance(inputs, list | tuple):
        refuse(f"the inputs are a list of nodes, not {inputs!r}")
    nodes, structure = flatten_nodes(outputs)
    frozen = freeze(inputs, nodes, checked_updates({} if updates is None else updates))
    return Executable(frozen, structure, backend, device, watch=watch)

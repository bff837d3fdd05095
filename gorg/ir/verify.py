"""What the passes and the backends take for granted. The tests check it after each pass.

`_Flow` follows buffers through a program: each is written before it is read, by one stage, and
stays in its block; carries and exports match; and no launch can fail once a variable has changed.
`_Forms` looks into one step, at its dtypes, ranks and axes. Last come the slots.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from gorg.ir import expr, primitives, regions, stages
from gorg.ir.buffers.reads import conflicts
from gorg.ir.expr import Apply, Axis, Buffer, Computed, Expr, IndexValue, Load, Reduced, Turn
from gorg.ir.kernels import AnyStep, Interface, Kernel, Nest, Slots, Swap
from gorg.ir.printing import Listing
from gorg.ir.regions import Block, Branch, Loop, Window
from gorg.ir.sizing import Bind, Require
from gorg.ir.stages import Check, HostCall, Routine, Scalars, Scatter, Stage
from gorg.types import sizes
from gorg.types.dtypes import BOOL, I64, DType
from gorg.types.local_sizes import Local
from gorg.types.sizes import Atom

_REDUCTIONS = ("sum", "prod", "max", "min", "dot")


class InvalidProgramError(AssertionError):
    """A bug in gorg: `step` is wrong after the pass `after`, or the whole program if it is None.

    It is raised with a format and its parts, which `Verifier` makes into the message.
    """

    after: str
    step: AnyStep | None = None


def _require(holds: object, problem: str, *parts: object, step: AnyStep | None = None) -> None:
    if not holds:
        error = InvalidProgramError(problem, *parts)
        error.step = step
        raise error


class Verifier:
    """For the passes of one program. It looks into a step only the first time that it meets it."""

    def __init__(self, interface: Interface, listing: Listing) -> None:
        self._interface = interface
        self._listing = listing
        self._forms = _Forms(interface.symbols)
        self._last: list[AnyStep] | None = None

    def verify(self, after: str, steps: Sequence[AnyStep], slots: Slots | None = None) -> None:
        try:
            if list(steps) != self._last:
                _Flow(self._interface, self._forms).check(steps)
            if slots is not None:
                _check_slots(self._interface, steps, slots)
        except InvalidProgramError as error:
            error.after = after
            error.args = (self._message(error),)
            raise
        self._last = list(steps)

    def _message(self, error: InvalidProgramError) -> str:
        problem, *parts = error.args
        names = (self._listing.name(x) if isinstance(x, Buffer) else x for x in parts)
        message = f"after {error.after}: {problem.format(*names)}"
        if error.step is None:
            return message
        text = f"a {type(error.step).__name__}"
        with contextlib.suppress(KeyError, ValueError):  # It may be too broken to print.
            text = self._listing.text([error.step])
        return f"{message}, in\n{text}"


class _Flow:
    """Follows the buffers of one version of a program from its start to its end."""

    def __init__(self, interface: Interface, forms: _Forms) -> None:
        self._interface = interface
        self._forms = forms
        inputs = (tensor.buffer for tensor in interface.inputs)
        self._readable = {*inputs, *interface.variables, *interface.constants}
        self._defined = set(self._readable)
        """Also those whose blocks have ended."""
        self._turns: list[Turn] = []
        self._sizes: list[Local] = []
        """Those that are bound."""

    def check(self, steps: Sequence[AnyStep]) -> None:
        self._has_kernels = any(isinstance(step, Kernel) for step in regions.walk(steps))
        updates = self._interface.updates
        written = self._block(steps, updates)
        for tensor in self._interface.outputs:
            _require_written(tensor.buffer, written, "output")
        for variable, new in updates.items():
            _require_alike(variable, new)
            if variable not in written:
                _require_written(new, written, "new value")
        if self._has_kernels:
            _check_failures(self._interface.updated_variables, steps)

    def _block(self, steps: Sequence[AnyStep], shared: Collection[Buffer]) -> set[Buffer]:
        """Gives what the steps write. Kernels may write the `shared` buffers, from outside."""
        local = set(regions.writes(steps)) - self._readable
        written: set[Buffer] = set()
        bound = len(self._sizes)
        for step in steps:
            try:
                self._step(step, written, shared)
            except InvalidProgramError as error:
                error.step = error.step or step
                raise
            written.update(step.writes)
            if isinstance(step, Bind | Loop | Branch):
                self._sizes += [step.size] if isinstance(step, Bind) else step.sizes
            self._readable.update(step.writes)
        _check_initial_values(steps)
        self._readable -= local
        del self._sizes[bound:]
        return written

    def _step(self, step: AnyStep, written: set[Buffer], shared: Collection[Buffer]) -> None:
        is_stage = isinstance(step, Stage | Scatter | Scalars)
        _require(not (is_stage and self._has_kernels), "a stage is left among kernels")
        for buffer in step.writes:
            # A stage defines its buffer. A kernel may also change one of its own block's, and a
            # loop may export straight through the loop around it.
            may_change = self._has_kernels and (buffer in written or buffer in shared)
            may_change = may_change or (isinstance(step, Loop) and buffer in shared)
            _require(may_change or buffer not in self._defined, "{} is defined twice", buffer)
        if not isinstance(step, Loop | Branch):
            self._forms.check(step, (*self._turns, *self._sizes))
            self._read(_needed(step))
        self._defined.update(step.writes)
        if isinstance(step, Loop):
            self._loop(step, written)
        elif isinstance(step, Branch):
            _require_scalar(step.selector, I64, "selector")
            self._read([step.selector])
            for own, first in step.defaults.items():
                _require_alike(own, first)
                self._read([first])
            for arm in step.blocks:
                self._inner(arm, step)

    def _read(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            how = "out of scope" if buffer in self._defined else "before it is written"
            # No step is made for what has no elements.
            _require(buffer in self._readable or 0 in buffer.shape, "{} is read {}", buffer, how)

    def _loop(self, loop: Loop[Any], written: set[Buffer]) -> None:
        carried = {carry.current for carry in loop.carries}
        depth = len(self._turns)  # A backend keeps one turn for each depth.
        _require(loop.turn.depth == depth, "the loop of {} is at depth {}", loop.turn, depth)
        _require(loop.stride == 1, "a loop has a stride")
        if loop.going is None:
            _require(loop.turn.count is not None, "a loop has neither a count nor a condition")
        else:
            _require_scalar(loop.going, BOOL, "condition")
            _require(loop.going in carried, "the condition {} is not a carry", loop.going)
        following = {carry.following for carry in loop.carries}
        _require(len(following) == len(loop.carries), "two carries have one next value")
        for carry in loop.carries:
            _require_alike(carry.current, carry.initial)
            _require_alike(carry.current, carry.following)
            if carry.initial is not carry.current or carry.current not in self._readable:
                _require_written(carry.initial, written, "first value")

        carried -= self._readable
        self._readable |= carried
        self._turns.append(loop.turn)
        inside = self._inner(loop.body, loop)
        self._turns.pop()
        self._readable -= carried
        for new in loop.updates.values():
            _require_written(new, inside, "next value")

    def _inner(self, block: Block[Any], region: Loop[Any] | Branch[Any]) -> set[Buffer]:
        written = self._block(block.steps, set(region.writes))
        missing = set(Block(block.steps).reads).difference(block.reads)
        _require(not missing, "{} is read in a closed block that does not capture it", *missing)
        for own, destination in block.exports.items():
            whole = destination.buffer
            if own is not whole or own not in self._readable:
                _require_written(own, written, "export")
            is_alike = own.shape == whole.shape[len(destination.prefix) :] or destination.shift != 0
            if isinstance(destination, Window):
                ranks = len(destination.axes), len(destination.prefix)
                is_alike = ranks == (len(own.shape), len(whole.shape))
            fits = own.dtype == whole.dtype and is_alike
            _require(fits, "{} does not fit its destination in {}", own, whole)
        return written


def _needed(step: AnyStep) -> list[Buffer]:
    """What must have been written before it starts."""
    match step:
        case Kernel("scatter"):
            return step.buffers
        case Swap():
            return []
        case Kernel("row"):
            found = []
            stored: set[Buffer] = set()
            for nest in step.nests:
                found += [load.buffer for load in nest.loads if load.buffer not in stored]
                stored.update(target.buffer for target in nest.targets)
            return found
    return step.reads


def _require_written(buffer: Buffer, written: Collection[Buffer], role: str) -> None:
    is_written = buffer in written or 0 in buffer.shape
    _require(is_written, "the {} {} is not written in its block", role, buffer)


def _require_alike(a: Buffer, b: Buffer) -> None:
    _require(a.dtype == b.dtype and a.shape == b.shape, "{} and {} differ in dtype or shape", a, b)


def _require_dtype(buffer: Buffer, value: Expr) -> None:
    dtype = buffer.dtype
    _require(value.dtype == dtype, "{} holds {}, and not {}", buffer, dtype, value.dtype)


def _require_scalar(buffer: Buffer, dtype: DType, role: str) -> None:
    is_right = not buffer.shape and buffer.dtype == dtype
    _require(is_right, "the {} {} is not one {}", role, buffer, dtype)


def _check_initial_values(steps: Sequence[AnyStep]) -> None:
    """The first value of a carry will be overwritten by the loop, so nothing else may read it."""
    readers = Counter(regions.reads(steps))
    for step in steps:
        for carry in step.carries if isinstance(step, Loop) else ():
            is_private = carry.initial is carry.current or readers[carry.initial] == 1
            _require(is_private, "the first value {} has another reader", carry.initial, step=step)


def _check_failures(variables: Collection[Buffer], launches: Sequence[Any]) -> None:
    """Wherever a launch can fail, each variable is unchanged or has been rolled back."""
    changed: set[Buffer] = set()
    backups: set[tuple[Buffer, Buffer]] = set()  # A variable, and where old elements of it are.
    for launch in launches:
        if isinstance(launch, Branch) and not changed:
            for arm in launch.blocks:
                _check_failures(variables, arm.steps)
            changed.update(buffer for buffer in launch.writes if buffer in variables)
            continue
        changed.update(buffer for buffer in launch.writes if buffer in variables)
        if not isinstance(launch, Kernel):
            _require(not changed, "it can fail after {} has changed", *changed, step=launch)
            continue
        target = launch.writes[0]
        match launch.nests[0].values:
            case [Load(buffer=source)] if launch.overwrites and (target, source) in backups:
                changed.discard(target)
            case [Load(buffer=source)] if source in variables and source not in changed:
                backups.add((source, target))


class _Forms:
    """Checks steps that have no blocks, and remembers what it has checked."""

    def __init__(self, symbols: Iterable[Atom]) -> None:
        self._symbols = frozenset(symbols)
        self._atoms: dict[Expr, list[Atom]] = {}
        """Of each expression, those that it names itself."""
        self._checked: set[tuple[AnyStep, tuple[Local, ...]]] = set()

    def check(self, step: AnyStep, turns: tuple[Local, ...]) -> None:
        """`turns` are those of the loops around it, and the other sizes that are bound."""
        if (step, turns) in self._checked:
            return
        self._turns = turns
        match step:
            case Stage():
                self._stage(step)
            case Scatter(buffer):
                self._stores([stages.own_load(buffer)], [step.start], step.own_axes)
                self._stores([step.target], [step.body], step.axes)
                is_own = step.target.buffer is buffer
                _require(is_own, "the target of a scatter is not in its buffer {}", buffer)
            case Scalars():
                self._stores(step.targets, step.values, ())
            case Kernel():
                _check_kind(step)
                for nest in step.nests:
                    self._nest(nest, step)
            case Check():
                _require_scalar(step.culprit, I64, "culprit")
            case Bind():
                _require_scalar(step.source, I64, "size")
            case Require():
                self._expressions([expr.index_value(step.margin)], ())
            case Swap():
                _require_alike(step.first, step.second)
            case Routine():
                self._expressions([*map(expr.index_value, step.all_sizes)], ())
            case HostCall():
                for tensor in (*step.inputs, *step.outputs):
                    fits = tensor.buffer.shape == tuple(size for size in tensor.shape if size != 1)
                    _require(fits, "{} does not have the shape of its tensor", tensor.buffer)
        self._checked.add((step, turns))

    def _stage(self, stage: Stage) -> None:
        _require(1 not in stage.buffer.shape, "{} has an axis of size 1", stage.buffer)
        is_numbered = stage.axes == stages.axes_of(stages.extents(stage.axes))
        _require(is_numbered, "the reduced axes are not numbered on from the stage's own")
        if stage.running:
            is_own = stage.running in stage.own_axes and not stage.reduced
            _require(is_own, "a running reduction is not along just one of the stage's own axes")
        kinds = _REDUCTIONS if stage.reduced or stage.running else (None,)
        problem = "the reduction {} does not go with the reduced axes"
        _require(stage.reduction in kinds, problem, stage.reduction)
        self._expressions([stage.body], stage.axes)
        _require_dtype(stage.buffer, stage.body)

    def _nest(self, nest: Nest, kernel: Kernel) -> None:
        every = nest.axes + nest.reduced
        _require(len({axis.position for axis in every}) == len(every), "two axes have one number")
        has_both = bool(nest.reduced) == bool(nest.reductions)
        _require(has_both, "a nest has only one of reduced axes and reductions")
        for reduction in nest.reductions:
            _require(reduction.kind in _REDUCTIONS, "a reduction is of no known kind")
        self._expressions(nest.bodies, every)
        outer = every if kernel.kind == "cumulative" else nest.axes
        self._stores(nest.targets, nest.values, outer, nest.bodies)
        if kernel.kind != "scatter" and nest.axes:
            _check_independent(nest, kernel)

    def _stores(
        self,
        targets: Sequence[Load],
        values: Sequence[Expr],
        axes: Sequence[Axis],
        reductions: Sequence[Expr] = (),
    ) -> None:
        self._expressions([*values, *targets], axes, reductions)
        for target, value in zip(targets, values, strict=True):
            _require_dtype(target.buffer, value)

    def _expressions(
        self, roots: Sequence[Expr], axes: Sequence[Axis], reductions: Sequence[Expr] = ()
    ) -> None:
        """`reductions` are the bodies of those whose results they may use."""
        atoms = {leaf for axis in axes for leaf in sizes.leaves(axis.extent)}
        for part in expr.walk(roots):
            if part not in self._atoms:
                self._atoms[part] = _check_expression(part)
            atoms.update(self._atoms[part])
            if isinstance(part, Reduced):
                k = part.position
                _require(
                    0 <= k < len(reductions), "r{} is used where there is no such reduction", k
                )
                is_alike = part.dtype == reductions[k].dtype
                _require(is_alike, "r{} does not have the dtype of its reduction", k)
        for atom in atoms.difference(axes, self._turns, self._symbols):
            _require(not isinstance(atom, Turn), "the turn {} is used outside its loop", atom)
            if isinstance(atom, Axis):
                raise InvalidProgramError("the axis {} < {} is not in scope", atom, atom.extent)
            if not isinstance(atom, Computed):
                raise InvalidProgramError("the size {} is not one of the program's", atom)
            _require(atom.value.dtype == I64, "an index is not an i64")


def _check_expression(part: Expr) -> list[Atom]:
    """Checks it against its operands, and gives the atoms of its indices."""
    match part:
        case Apply():
            _check_apply(part)
        case IndexValue():
            _require(part.dtype == I64, "an index is not an i64")
            return list(sizes.leaves(part.index))
        case Load():
            _check_load(part)
            return [leaf for position in part.index for leaf in sizes.leaves(position)]
    return []


def _check_apply(part: Apply) -> None:
    name = part.primitive
    _require(name in primitives.ALL, "{} is not a primitive", name)
    primitive = primitives.ALL[name]
    operands = [argument.dtype for argument in part.arguments]
    arity = primitive.arity
    _require(len(operands) == arity, "{} has {} operands, and takes {}", name, len(operands), arity)
    shared = operands[-1]
    first = shared if primitive.chooser is None else primitive.chooser
    result = {"same": shared, "bool": BOOL, "any": part.dtype}[primitive.result]
    is_right = (
        operands == [first] + [shared] * (arity - 1)
        and shared in primitive.dtypes
        and part.dtype == result
        and (name != "bitcast" or shared.itemsize == result.itemsize)
    )
    problem = "{} cannot take " + ", ".join(["{}"] * arity) + " and give {}"
    _require(is_right, problem, name, *operands, part.dtype)


def _check_load(load: Load) -> None:
    buffer = load.buffer
    ranks = len(buffer.shape), len(load.index)
    _require(ranks[0] == ranks[1], "{} has rank {}, and an index has {}", buffer, *ranks)
    _require_dtype(buffer, load)
    if load.guard is not None:
        _require(load.guard.dtype == BOOL, "the guard on {} is not a bool", buffer)
        return
    for position, extent in zip(load.index, buffer.shape, strict=True):
        if isinstance(position, int) and isinstance(extent, int):
            problem = "position {} is outside {}, and has no guard"
            _require(0 <= position < extent, problem, position, buffer)


def _check_kind(kernel: Kernel) -> None:
    """What `Kernel` says of each kind, which the schedules rely on."""
    match kernel:
        case Kernel("row", nests, rows=rows):
            is_right = bool(rows) and all(nest.axes[: len(rows)] == rows for nest in nests)
        case Kernel(kind, [nest], rows=(), scratch=()):
            is_right = {
                "map": not nest.reduced,
                "reduce": bool(nest.reduced),
                "contraction": kind == "contraction" and nest.contraction is not None,
                "cumulative": len(nest.reduced) == 1 == len(nest.reductions),
                "scatter": not nest.reduced and len(nest.stores) == 1,
            }.get(kind, False)
        case _:
            is_right = False
    _require(is_right, "the nests are not those of a {} kernel", kernel.kind)
    _require(kernel.writes, "a kernel stores nothing")
    if kernel.kind == "scatter":
        (changed,) = kernel.writes
        _require(not conflicts(kernel, changed), "a scatter reads {}, which it changes", changed)


def _check_independent(nest: Nest, kernel: Kernel) -> None:
    """Points run in any order, so none may touch an element that another stores."""
    stored = dict.fromkeys((target.buffer, target.address) for target in nest.targets)
    written = {buffer for buffer, _ in stored}
    for buffer, address in stored:
        axes = nest.axes[len(kernel.rows) :] if buffer in kernel.scratch else nest.axes
        # An axis with one point leaves no trace in an address.
        for axis in set(axes).difference(sizes.leaves(address)):
            _require(axis.extent in (0, 1), "several points store to one element of {}", buffer)
    for load in nest.loads:
        if load.buffer in written:
            is_same = (load.buffer, load.address) in stored
            _require(is_same, "{} is read at one element and stored at another", load.buffer)


def _check_slots(interface: Interface, steps: Sequence[AnyStep], slots: Slots) -> None:
    """Each temporary has one, and those that share one are never live together."""
    order = list(regions.walk(steps))
    first, last = _lifetimes(order)
    counts = Counter(buffer for slot in slots for buffer in slot)
    for buffer, time in first.items():
        is_right = counts[buffer] == (0 if buffer in interface.buffers else 1)
        _require(is_right, "{} is in {} slots", buffer, counts[buffer], step=order[time])
    for slot in slots:
        used = sorted(first.keys() & slot, key=first.__getitem__)
        for earlier, later in itertools.pairwise(used):
            problem = "{} and {} share a slot while both live"
            _require(
                last[earlier] < first[later], problem, earlier, later, step=order[first[later]]
            )


def _lifetimes(order: Sequence[AnyStep]) -> tuple[dict[Buffer, int], dict[Buffer, int]]:
    """The first and the last position at which each buffer is live.

    They come from the innermost steps, and not from what loops say that they read, as slots do.
    """
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    loops: list[range] = []
    for time, step in enumerate(order):
        loops = [span for span in loops if time in span]
        reads = []
        if isinstance(step, Loop):
            loops.append(range(time, time + len(list(regions.walk([step])))))
        else:
            reads = [step.selector] if isinstance(step, Branch) else step.reads
        for buffer in reads + step.writes:
            first.setdefault(buffer, time)
            # What was there before a loop is needed again on its next turn.
            ends = (span[-1] for span in loops if first[buffer] <= span.start)
            last[buffer] = max(ends, default=time)
    return first, last

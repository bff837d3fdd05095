"""Unification, and the solving of constraints as soon as enough is known.

A constraint that cannot be decided yet becomes a `Pending` that watches its variables, and is
tried again when one of them is bound. One that has no variables left stays pending for good:
it is a condition on named sizes, which a compiled function checks on entry.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from operator import attrgetter
from typing import cast

from gorg.types import broadcasts, deferred, rounding, sizes
from gorg.types.constraints import (
    Broadcast,
    Comparison,
    Constraint,
    Obligations,
    Pending,
    Product,
    Promotion,
    pending_on,
)
from gorg.types.dtypes import DType
from gorg.types.local_sizes import Local, is_local
from gorg.types.mismatch import Mismatch
from gorg.types.schemes import Scheme
from gorg.types.sizes import Size
from gorg.types.terms import (
    MAX_RANK,
    RESOLVE,
    NestType,
    Renaming,
    Shape,
    TensorType,
    Type,
    is_flexible,
)
from gorg.types.variables import (
    DTypeVar,
    Element,
    RowVar,
    SizeVar,
    Unknown,
    assign,
    members,
    resolve_dtype,
    resolve_size,
    transaction,
)

# A variable with more watchers than this hands them on when it is only renamed: see `_bind`.
_MAX_WOKEN = 16
# How many solved applications a scheme keeps: see `_remember`.
_MAX_REMEMBERED = 256
_age = attrgetter("serial")


# These two reach solvers that are made deep within ops, under code that cannot pass anything on:
# a user's function that `jit` traces, and the ops that a saved graph applies again.
_recorded: ContextVar[list[Pending] | None] = ContextVar("recorded", default=None)
_assumed: ContextVar[frozenset[Size]] = ContextVar("assumed", default=frozenset())
_may_not_run: ContextVar[bool] = ContextVar("may_not_run", default=False)


@contextmanager
def recording() -> Iterator[list[Pending]]:
    """Every constraint that the block defers, whoever owns it."""
    found: list[Pending] = []
    token = _recorded.set(found)
    try:
        yield found
    finally:
        _recorded.reset(token)


@contextmanager
def assuming(conditions: Iterable[Comparison]) -> Iterator[None]:
    """In the block these equations are conditions, even if they pin a name.

    A graph may have had `_*_ = 6` as a condition, and been frozen and saved with `n*m = 6`.
    """
    equations = (x for x in conditions if x.operator == "=")
    token = _assumed.set(frozenset(side for x in equations for side in _zeros(x.left, x.right)))
    try:
        yield
    finally:
        _assumed.reset(token)


@contextmanager
def perhaps_unreached(is_so: bool = True) -> Iterator[None]:
    """For code that may not run. A bound that cannot hold is then an error only if it does."""
    token = _may_not_run.set(is_so or may_not_run())
    try:
        yield
    finally:
        _may_not_run.reset(token)


def may_not_run() -> bool:
    return _may_not_run.get()


def _is_assumed(left: Size, right: Size) -> bool:
    assumed = _assumed.get()
    return bool(assumed) and _zeros(left, right)[0] in assumed


def _zeros(left: Size, right: Size) -> tuple[Size, Size]:
    """The two sizes that are 0 if the equation holds, in lowest terms."""
    simple = Comparison(left, "=", right).simplified()
    return simple.left - simple.right, simple.right - simple.left


@contextmanager
def solving(owner: Obligations | None = None, *, keep: bool = True) -> Iterator[Solver]:
    """A solver whose work is finished when the block ends, and undone if it fails."""
    with transaction(keep=keep):
        solver = Solver(owner or Obligations())
        yield solver
        solver.settle()


class Solver:
    def __init__(self, owner: Obligations) -> None:
        self.owner = owner
        self._origin = owner.origin
        self._woken: deque[Pending] = deque()

    def apply(self, scheme: Scheme, arguments: Sequence[Type]) -> Type:
        """The type of the result of a function of this scheme."""
        renaming = Renaming(scheme.quantified)
        result = scheme.result
        key = _known_sizes(arguments)
        shape = scheme.solved.get(key)
        if shape is not None:  # Only the dtypes are left to solve.
            assert isinstance(result, TensorType)
            for parameter, argument in zip(scheme.parameters, arguments, strict=True):
                assert isinstance(parameter, TensorType) and isinstance(argument, TensorType)
                self._match_dtype(parameter.dtype, argument.dtype, renaming)
            for condition in scheme.conditions:
                if isinstance(condition, Promotion):
                    self.require(condition.apply(renaming))
            return TensorType(renaming.dtype(result.dtype), shape)
        waiting = len(self.owner.deferred)
        for parameter, argument in zip(scheme.parameters, arguments, strict=True):
            if isinstance(parameter, TensorType) and isinstance(argument, TensorType):
                self._match_dtype(parameter.dtype, argument.dtype, renaming)
                self._match_shape(parameter.shape, argument.shape, renaming)
            else:
                self.unify(parameter.apply(renaming), argument)
        for condition in scheme.conditions:
            if not (isinstance(condition, Broadcast) and broadcasts.match(condition, renaming)):
                self.require(condition.apply(renaming))
        # A size that the scheme computes, such as `n - 1`, must not be negative.
        for tensor in scheme.result.tensors():
            for size in tensor.shape.sizes:
                if not isinstance(sizes.as_atom(size), SizeVar):
                    self.require(Comparison(renaming.size(size), ">=", 0))
        result = result.apply(renaming)
        if key is not None and len(self.owner.deferred) == waiting:
            _remember(scheme, key, result)
        return result

    # Matching is instantiation and unification in one step. Where a scheme's variable is first
    # met, it is renamed straight to what the argument has there, so nothing is made or bound.

    def _match_dtype(self, parameter: Element, argument: Element, renaming: Renaming) -> None:
        argument = resolve_dtype(argument)
        is_new = isinstance(parameter, DTypeVar) and renaming.is_unmet(parameter)
        if is_new and members(argument) <= members(parameter):
            renaming.dtypes[cast(DTypeVar, parameter)] = argument
            return
        self.unify_dtypes(renaming.dtype(parameter), argument)

    def _match_shape(self, parameter: Shape, argument: Shape, renaming: Renaming) -> None:
        argument = RESOLVE.shape(argument)
        row = parameter.row
        extra = len(argument.sizes) - len(parameter.sizes)
        if row is not None and extra >= 0 and renaming.is_unmet(row):
            front = Shape(argument.sizes[:extra], argument.row) if parameter.sizes else argument
            renaming.rows[row] = front
        elif row is not None or argument.row is not None or extra:
            return self.unify_shapes(renaming.shape(parameter), argument)
        for wanted, size in zip(parameter.sizes[::-1], argument.sizes[::-1], strict=False):
            atom = sizes.as_atom(wanted)
            if isinstance(atom, SizeVar) and renaming.is_unmet(atom):
                renaming.sizes[atom] = size
            else:
                self.unify_sizes(renaming.size(wanted), size)
        return None

    def _wake(self, variable: Unknown) -> None:
        self._woken.extend(pending_on(variable))

    def settle(self) -> None:
        """Try again every constraint whose variables were bound."""
        owner = self.owner
        while self._woken:
            pending = self._woken.popleft()
            if pending.active:
                assign(pending, "active", False)
                self.owner = pending.owner
                try:
                    self.require(pending.constraint)
                except Mismatch as mismatch:
                    mismatch.blame = None if pending.owner is owner else pending.owner.origin
                    raise
        self.owner = owner

    def unify(self, left: Type, right: Type) -> None:
        match left, right:
            case TensorType(), TensorType():
                self.unify_dtypes(left.dtype, right.dtype)
                self.unify_shapes(left.shape, right.shape)
            case NestType(a, keys), NestType(b, others) if keys == others and len(a) == len(b):
                for pair in zip(a, b, strict=True):
                    self.unify(*pair)
            case _:
                raise Mismatch("nest", left, right)

    def unify_dtypes(self, left: Element, right: Element) -> None:
        left = resolve_dtype(left)
        right = resolve_dtype(right)
        if left is right:
            return
        variables = [v for v in (left, right) if isinstance(v, DTypeVar) and not v.rigid]
        if not variables:
            raise Mismatch("dtype", left, right)
        variable = max(variables, key=_age)
        value = right if variable is left else left
        common = variable.allowed & members(value)
        if not common or (common != members(value) and not is_flexible(value)):
            raise Mismatch("dtype", left, right)
        self._bind(variable, value)
        if isinstance(value, DTypeVar):
            assign(value, "usual", value.usual | variable.usual)
            assign(value, "yields", value.yields and variable.yields)
            self.narrow(value, common)

    def narrow(self, element: Element, allowed: frozenset[DType]) -> None:
        """Require it to be one of those."""
        element = resolve_dtype(element)
        common = members(element) & allowed
        if common == members(element):
            return
        if not common or not isinstance(element, DTypeVar) or element.rigid:
            raise Mismatch("dtype", DTypeVar(allowed), element)
        if len(common) == 1:
            self._bind(element, *common)
            return
        assign(element, "allowed", common)
        assign(element, "reason", self._origin)
        self._wake(element)

    @contextmanager
    def blaming(self, earlier: Pending) -> Iterator[None]:
        try:
            yield
        except Mismatch as mismatch:
            mismatch.blame = earlier.owner.origin
            raise

    @staticmethod
    def fits(change: Callable[[Solver], object]) -> bool:
        """Whether a change is possible at first sight. It is not made."""
        try:
            with transaction(keep=False):
                change(_Glance(Obligations()))
        except Mismatch:
            return False
        return True

    def unify_shapes(self, left: Shape, right: Shape) -> None:
        left = RESOLVE.shape(left)
        right = RESOLVE.shape(right)
        if left.row is right.row and left.sizes == right.sizes:
            return
        shorter, longer = (left, right) if len(left.sizes) <= len(right.sizes) else (right, left)
        extra = longer.sizes[: len(longer.sizes) - len(shorter.sizes)]
        rows = [shorter.row] if extra else [shorter.row, longer.row]
        if left.row is right.row:
            if extra:
                raise Mismatch("occurs" if left.row else "rank", left, right)
        elif flexible := [row for row in rows if row and not row.rigid]:
            row = max(flexible, key=_age)
            self._bind(row, Shape(extra, longer.row if row is shorter.row else shorter.row))
        else:
            raise Mismatch("rank", left, right)
        for pair in zip(reversed(left.sizes), reversed(right.sizes), strict=False):
            self.unify_sizes(*pair)

    def unify_sizes(self, left: Size, right: Size) -> None:
        left = resolve_size(left)
        right = resolve_size(right)
        if left == right:
            return
        # The usual case, a variable against another or a number, needs none of the algebra below.
        atoms = [sizes.as_atom(size) for size in (left, right) if not isinstance(size, int)]
        flexible = [atom for atom in atoms if isinstance(atom, SizeVar) and not atom.rigid]
        if flexible and all(isinstance(atom, SizeVar | sizes.Symbol) for atom in atoms):
            youngest = max(flexible, key=_age)
            other = right if youngest is sizes.as_atom(left) else left
            if not isinstance(other, int) or other >= 0:
                return self._bind(youngest, other)
        self._solve_equation(left, right)

    def _solve_equation(self, left: Size, right: Size) -> None:
        """Bind a variable, best one whose value cannot be negative. Failing that, defer it."""
        difference = left - right
        if sizes.is_zero(difference):
            return
        variables = [v for v in sizes.leaves(difference) if isinstance(v, SizeVar) and not v.rigid]
        if is_local(difference):  # Otherwise one from outside a loop could depend on its index.
            variables = [v for v in variables if v.size in (left, right)]
        solutions = []
        for variable in sorted(variables, key=_age, reverse=True):
            # A variable is bound only where it occurs linearly and divides out.
            slope, rest = sizes.split_linear(difference, variable) or (0, 0)
            if isinstance(slope, int) and slope:
                value, remainder = sizes.divide(-rest, slope)
                if remainder == 0 and sizes.is_nonnegative(value):
                    return self._bind(variable, value)
                if remainder == 0:
                    solutions.append((variable, value))
        if sizes.is_nonzero(difference):
            raise Mismatch("size", left, right)
        is_rigid = not any(map(is_flexible, sizes.leaves(difference)))
        if is_rigid and not _is_assumed(left, right) and rounding.pins_a_name(left, right):
            raise Mismatch("size", left, right)
        if not solutions:
            return self.defer(Comparison(left, "=", right))
        variable, value = solutions[0]
        self._bind(variable, value)
        return self.require(Comparison(value, ">=", 0))

    def require(self, constraint: Constraint) -> None:
        constraint = constraint.apply(RESOLVE)
        match constraint:
            case Broadcast(result, operands):
                self._broadcast(result, operands)
            case Promotion():
                deferred.solve_promotion(self, constraint)
            case Product():
                deferred.solve_product(self, constraint)
            case Comparison(left, "=", right):
                self.unify_sizes(left, right)
            case Comparison(left, _, right) if not sizes.is_nonnegative(left - right):
                if sizes.is_nonnegative(right - left - 1) and not may_not_run():
                    raise Mismatch("bound", left, right)
                self.defer(constraint)

    def _bind(self, variable: Unknown, value: object) -> None:
        assign(variable, "value", value)
        assign(variable, "reason", self._origin)
        if variable.watchers is None:
            return
        target = _only_variable(value)
        if target is not None and variable.watcher_count > max(target.watcher_count, _MAX_WOKEN):
            # Only a constraint that mentions both can be solved by this, and it is in both lists.
            # Waking the shorter keeps a variable that is renamed again and again from being
            # quadratic.
            self._wake(target)
            assign(target, "watchers", variable.watchers)
            if isinstance(variable.definition, Pending) and variable.definition.active:
                assign(target, "definition", variable.definition)
        else:
            self._wake(variable)

    def defer(self, constraint: Constraint) -> None:
        constraint = constraint.apply(RESOLVE)
        pending = Pending(constraint, self.owner, active=False)
        assign(pending, "active", True)  # Through the trail, so that a rollback retires it.
        self.owner.deferred.append(pending)
        recorded = _recorded.get()
        if recorded is not None:
            recorded.append(pending)
        for leaf in set(constraint.occurrences()):
            if isinstance(leaf, Unknown):
                assign(leaf, "watchers", (pending, leaf.watchers, leaf.watcher_count + 1))
        if isinstance(constraint, Promotion):
            result = constraint.result
            if isinstance(result, DTypeVar) and result not in constraint.operands:
                assign(result, "definition", pending)
        elif isinstance(constraint, Broadcast):
            head = broadcasts.head_of(constraint.result)
            if head is not None and broadcasts.definition_of(constraint.result) is None:
                assign(head, "definition", pending)

    def _broadcast(self, result: Shape, operands: Sequence[Shape]) -> None:
        """Solve from the right, for as long as every operand is known to have another axis."""
        evident = broadcasts.evident_result(operands)
        if evident is not None:
            return self.unify_shapes(result, evident)
        operands = broadcasts.essential(
            [operand for operand in operands if operand != broadcasts.SCALAR]
        )
        if len(operands) <= 1:
            return self.unify_shapes(result, operands[0] if operands else Shape())
        if result == Shape():
            for operand in operands:
                self.unify_shapes(result, operand)
            return None
        depth = max(len(operand.sizes) for operand in operands)
        if len(result.sizes) < depth:  # The result has at least as many axes as any operand.
            front = RowVar()
            front.behind = (result.row.behind if result.row else 0) + depth - len(result.sizes)
            if front.behind > MAX_RANK:
                raise Mismatch("occurs", result, max(operands, key=lambda x: len(x.sizes)))
            self.unify_shapes(result, Shape(tuple(SizeVar().size for _ in range(depth)), front))
            result = RESOLVE.shape(result)
        certain = min((len(shape.sizes) for shape in operands if shape.row), default=depth)
        for axis in range(1, depth + 1):
            column = [shape.sizes[-axis] for shape in operands if len(shape.sizes) >= axis]
            if axis <= certain:
                self._broadcast_sizes(result.sizes[-axis], column)
            else:
                self._agree(result.sizes[-axis], column)
        if certain:
            rest = [Shape(shape.sizes[:-certain], shape.row) for shape in (result, *operands)]
            return self.require(Broadcast(rest[0], tuple(rest[1:])))
        remaining = Broadcast(result, tuple(operands))
        if remaining.apply(RESOLVE) != remaining:  # `_agree` has bound something in it.
            return self.require(remaining)
        return self.defer(remaining)

    def _agree(self, result: Size, column: Sequence[Size]) -> None:
        """A size that can never become 1 does not stretch, so the result has it."""
        for size in map(resolve_size, column):
            if size != 1 and not any(map(is_flexible, sizes.leaves(size))):
                try:
                    self.unify_sizes(result, size)
                except Mismatch as mismatch:
                    mismatch.kind = "broadcast"
                    raise

    def _broadcast_sizes(self, result: Size, column: Sequence[Size]) -> None:
        self._agree(result, column)
        result = resolve_size(result)
        column = [resolve_size(size) for size in column]
        if result == 1:
            for size in column:
                self.unify_sizes(size, 1)
            return
        free = [size for size in column if any(map(is_flexible, sizes.leaves(size)))]
        fixed = any(size != 1 and size not in free for size in column)
        operands = broadcasts.essential(
            [Shape((size,)) for size in ([result] if fixed else []) + free]
        )
        if len(operands) <= 1:
            self.unify_sizes(result, operands[0].sizes[0] if operands else 1)
        else:
            self.defer(Broadcast(Shape((result,)), tuple(operands)))


class _Glance(Solver):
    """It follows nothing up, so its cost does not grow with what waits on a shared variable."""

    def _wake(self, variable: Unknown) -> None:
        pass


def _known_sizes(arguments: Sequence[Type]) -> tuple[tuple[Size, ...], ...] | None:
    """The key in `Scheme.solved`, if all are tensors of known rank."""
    found = []
    for argument in arguments:
        if not isinstance(argument, TensorType) or argument.shape.row is not None:
            return None
        found.append(argument.shape.sizes)
    return tuple(found)


def _remember(scheme: Scheme, key: tuple[tuple[Size, ...], ...], result: Type) -> None:
    """Shapes without variables always give the same result, and a model has only a few of them."""
    if not isinstance(result, TensorType) or result.shape.row or not scheme.is_closed:
        return
    every = (size for shape in (*key, result.shape.sizes) for size in shape)
    if not any(isinstance(leaf, Unknown | Local) for size in every for leaf in sizes.leaves(size)):
        if len(scheme.solved) >= _MAX_REMEMBERED:
            scheme.solved.clear()
        scheme.solved[key] = result.shape


def _only_variable(value: object) -> Unknown | None:
    """The variable that a row's or a size's value consists of, if that is all there is to it."""
    if isinstance(value, Shape):
        return None if value.sizes else value.row
    atom = sizes.as_atom(value) if isinstance(value, sizes.Poly) else None
    return atom if isinstance(atom, SizeVar) else None

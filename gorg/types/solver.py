"""Unification, and the solving of constraints as soon as enough is known.

A constraint that cannot be decided yet becomes a `Pending` that watches its variables, and is
tried again when one of them is bound. One that has no variables left stays pending for good:
it is a condition on named sizes, which a compiled function checks on entry.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import attrs

from gorg.errors import Origin
from gorg.types import sizes
from gorg.types.constraints import Broadcast, Comparison, Constraint
from gorg.types.schemes import Scheme
from gorg.types.sizes import Size
from gorg.types.terms import MAX_RANK, RESOLVE, NestType, Shape, TensorType, Type, is_flexible
from gorg.types.variables import (
    DTypeVar,
    Element,
    RowVar,
    SizeVar,
    Unknown,
    assign,
    resolve_dtype,
    resolve_size,
    transaction,
)

# Nested broadcasts are merged up to this many operands; without a cap the cost is quadratic.
_MAX_MERGED = 8


class Mismatch(Exception):
    """Two things cannot be equal. The graph turns this into a `TypeCheckError`.

    `kind` is "dtype", "size", "broadcast", "rank", "occurs", "nest" or "bound", and says what
    `left` and `right` are. `blame` is the earlier call whose deferred constraint failed, if any.
    """

    def __init__(self, kind: str, left: object, right: object) -> None:
        self.kind, self.left, self.right = kind, left, right
        self.blame: Origin | None = None


@attrs.define(eq=False)
class Obligations:
    """The constraints that one call brought in, or that came of them later."""

    origin: Origin | None = None
    deferred: tuple[Pending, ...] = ()

    def unsolved(self) -> list[Pending]:
        return [pending for pending in self.deferred if pending.active]


@attrs.define(eq=False)
class Pending:
    constraint: Constraint
    owner: Obligations
    active: bool = True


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
        instance = scheme.instantiate()
        for parameter, argument in zip(instance.parameters, arguments, strict=True):
            self.unify(parameter, argument)
        for condition in instance.conditions:
            self.require(condition)
        for tensor in instance.result.tensors():
            for size in tensor.shape.sizes:
                if sizes.as_atom(size) is None:
                    self.require(Comparison(size, ">=", 0))
        return instance.result

    def settle(self) -> None:
        """Try again every constraint whose variables were bound."""
        owner = self.owner
        while self._woken:
            if (pending := self._woken.popleft()).active:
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
        left, right = resolve_dtype(left), resolve_dtype(right)
        variables = [v for v in (left, right) if isinstance(v, DTypeVar) and not v.rigid]
        if left is right:
            return
        if not variables:
            raise Mismatch("dtype", left, right)
        variable = max(variables, key=_age)
        value = right if variable is left else left
        offered = value.allowed if isinstance(value, DTypeVar) else frozenset({value})
        common = variable.allowed & offered
        if not common or (common != offered and not is_flexible(value)):
            raise Mismatch("dtype", left, right)
        if common != offered:
            assign(value, "allowed", common)
            assign(value, "reason", self._origin)
        self._bind(variable, value)

    def unify_shapes(self, left: Shape, right: Shape) -> None:
        left, right = RESOLVE.shape(left), RESOLVE.shape(right)
        shorter, longer = sorted((left, right), key=lambda shape: len(shape.sizes))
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
        left, right = resolve_size(left), resolve_size(right)
        if left == right:
            return
        difference = left - right
        variables = [v for v in sizes.leaves(difference) if isinstance(v, SizeVar) and not v.rigid]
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
        if sizes.is_nonzero(difference) or (not variables and _pins_a_name(left, right)):
            raise Mismatch("size", left, right)
        if not solutions:
            return self._defer(Comparison(left, "=", right))
        self._bind(*solutions[0])
        return self.require(Comparison(solutions[0][1], ">=", 0))

    def require(self, constraint: Constraint) -> None:
        match constraint := constraint.apply(RESOLVE):
            case Broadcast(result, operands):
                self._broadcast(result, operands)
            case Comparison(left, "=", right):
                self.unify_sizes(left, right)
            case Comparison(left, _, right) if not sizes.is_nonnegative(left - right):
                if sizes.is_nonnegative(right - left - 1):
                    raise Mismatch("bound", left, right)
                self._defer(constraint)

    def _bind(self, variable: Unknown, value: object) -> None:
        assign(variable, "value", value)
        assign(variable, "reason", self._origin)
        watchers = variable.watchers
        while watchers is not None:
            pending, watchers = watchers
            self._woken.append(pending)

    def _defer(self, constraint: Constraint) -> None:
        constraint = constraint.apply(RESOLVE)
        pending = Pending(constraint, self.owner)
        assign(self.owner, "deferred", (*self.owner.unsolved(), pending))
        for leaf in set(constraint.occurrences()):
            if isinstance(leaf, Unknown):
                assign(leaf, "watchers", (pending, leaf.watchers))
        if isinstance(constraint, Broadcast) and (head := _head(constraint.result)):
            if _definition(constraint.result) is None:
                assign(head, "definition", pending)

    def _broadcast(self, result: Shape, operands: Sequence[Shape]) -> None:
        """Solve from the right, for as long as every operand is known to have another axis."""
        operands = _essential([operand for operand in operands if operand != Shape()])
        if len(operands) <= 1:
            return self.unify_shapes(result, operands[0] if operands else Shape())
        if result == Shape():
            for operand in operands:
                self.unify_shapes(result, operand)
            return None
        depth = max(len(operand.sizes) for operand in operands)
        if depth > MAX_RANK:
            raise Mismatch("occurs", result, max(operands, key=lambda shape: len(shape.sizes)))
        if len(result.sizes) < depth:
            known = tuple(SizeVar().size for _ in range(depth))
            self.unify_shapes(result, Shape(known, RowVar()))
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
        if (remaining := Broadcast(result, tuple(operands))).apply(RESOLVE) != remaining:
            return self.require(remaining)
        return self._defer(remaining)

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
        result, column = resolve_size(result), [resolve_size(size) for size in column]
        if result == 1:
            for size in column:
                self.unify_sizes(size, 1)
            return
        free = [size for size in column if any(map(is_flexible, sizes.leaves(size)))]
        fixed = any(size != 1 and size not in free for size in column)
        operands = _essential([Shape((size,)) for size in ([result] if fixed else []) + free])
        if len(operands) <= 1:
            self.unify_sizes(result, operands[0].sizes[0] if operands else 1)
        else:
            self._defer(Broadcast(Shape((result,)), tuple(operands)))


def _age(variable: Unknown) -> int:
    return variable.serial


def _head(shape: Shape) -> Unknown | None:
    """The variable under which the broadcast that gives this shape is filed."""
    atom = sizes.as_atom(shape.sizes[0]) if len(shape.sizes) == 1 else None
    return shape.row or (atom if isinstance(atom, SizeVar) else None)


def _definition(shape: Shape) -> Broadcast | None:
    head = _head(shape)
    if head is None or head.definition is None or not head.definition.active:
        return None
    constraint = head.definition.constraint.apply(RESOLVE)
    return constraint if isinstance(constraint, Broadcast) and constraint.result == shape else None


def _essential(operands: Sequence[Shape]) -> list[Shape]:
    """The operands as a set, in terms of what earlier broadcasts were made from.

    This is how `(a + b) * a` has the very type of `a + b`, while nothing is known of either.
    """
    parts = {}
    for operand in operands:
        definition = _definition(operand)
        parts[operand] = definition.operands if definition else (operand,)
    merged = dict.fromkeys(part for group in parts.values() for part in group)
    for operand, group in parts.items():
        if len(group) == len(merged):
            return [operand]
    return list(merged if len(merged) <= _MAX_MERGED else parts)


def _pins_a_name(left: Size, right: Size) -> bool:
    """Whether an equation between rigid sizes would fix a name, as `n = 32` or `n//2 = m` does.

    Those are errors. An equation that is only about rounding, as `2*(n//2) = n` is, or about
    which operand of a `min` is less, is a condition instead.
    """
    difference = left - right
    found = sizes.compounds(difference)
    if any(atom.operator != "//" or not isinstance(atom.right, int) for atom in found):
        return False
    # With every name huge, rounding is negligible beside a real difference in growth.
    every = sorted({*sizes.leaves(left), *sizes.leaves(right)}, key=lambda atom: atom.key)
    huge = {atom: (3 + 2 * number) ** 3 << 100 for number, atom in enumerate(every)}
    a, b = sizes.evaluate(left, huge), sizes.evaluate(right, huge)
    return not found or abs(a - b) << 50 > max(abs(a), abs(b), 1 << 100)

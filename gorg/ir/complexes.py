"""Complex numbers as pairs of reals, so that no schedule knows of them.

The passes treat a complex element as any other, so it is fused, carried and updated in place
whole. Only two things are done about it. `split_products` is a pass, since it makes new stages.
The backends apply `split_parts` to each kernel just before they schedule it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from gorg.ir import expr, kernels, regions, stages
from gorg.ir.expr import Apply, Axis, Buffer, Const, Expr, Load, Reduced, pair, part_of
from gorg.ir.kernels import Kernel, Launch, Nest, Parts, Reduction, Store
from gorg.ir.maths.complexes import EXPANSIONS
from gorg.ir.regions import Block, Branch, Carry, Destination, Loop
from gorg.ir.scope import Scope
from gorg.ir.stages import Stage, Step
from gorg.types import sizes
from gorg.types.dtypes import COMPLEX

# A product with so few terms or columns gains less by tiles than it loses by a second pass.
_THIN = 4


def split_products(steps: Sequence[Step], scope: Scope) -> Sequence[Step]:
    """Making a complex product of matrices a real one, with twice the terms and twice the results.

        for i0 < 30, i1 < 20: out0[i0, i1] = dot over i2 < k of (in0[i0, i2] * in1[i2, i1])

    becomes

        for i0 < 30, i1 < 2, i2 < 20:
          v0 = imag(in1[i4, i2])
          v1 = select(((i1) == (i3)), real(in1[i4, i2]), select(((i1) == 0), neg(v0), v0))
          tmp0[i0, i1, i2] = dot over i3 < 2, i4 < k of (part((i3), in0[i0, i4]) * v1)
        for i0 < 30, i1 < 20: out0[i0, i1] = pair(tmp0[i0, 0, i1], tmp0[i0, 1, i1])

    The left operand is read where it is, and the right is taken apart as it is packed.
    """
    return regions.map_steps(steps, lambda x: _product(x) if isinstance(x, Stage) else [x])


def _product(stage: Stage) -> list[Stage]:
    product = kernels.contraction_of(stage) if stage.buffer.dtype in COMPLEX else None
    if product is None:
        return [stage]
    sides = stages.point_count(stage.reduced), product.column.extent
    if any(sizes.is_nonnegative(_THIN - side) for side in sides):
        return [stage]
    assert isinstance(stage.body, Apply)
    # These are numbered, with the rest, by `transposed`.
    of_result, of_left = Axis(-1, 2), Axis(-2, 2)
    i, j = (expr.index_value(axis.size) for axis in (of_result, of_left))
    z = product.right
    right = expr.select(i.equals(j), z.real, expr.select(i.equals(0), -z.imag, z.imag))
    body = expr.apply(stage.body.primitive, _part_where_loaded(j, product.left), right)
    *outer, column = stage.own_axes
    *runs, inner = stage.reduced
    real = attrs.evolve(stage, body=body).transposed(
        [*outer, of_result, column], [*runs, of_left, inner]
    )
    parts = (expr.load(real.buffer, (*stages.index_of(outer), k, column.size)) for k in (0, 1))
    return [real, Stage(stage.buffer, pair(*parts), stage.label)]


def _part_where_loaded(which: Expr, z: Expr) -> Expr:
    """`part_of`, taken inside the conditions that pad an image, so that it is still one load."""
    match z:
        case Apply(_, "sparse", (condition, value)):
            return expr.sparse(condition, _part_where_loaded(which, value))
        case Apply(_, "select", (condition, value, Const() as fill)):
            return expr.select(condition, _part_where_loaded(which, value), part_of(which, fill))
    return part_of(which, z)


def split_parts(kernel: Kernel) -> Kernel:
    """The same kernel in real arithmetic, on the `Parts` of its complex buffers."""
    found = expr.walk(root for nest in kernel.nests for root in nest.expressions)
    if COMPLEX.isdisjoint({part.dtype for part in found}):
        return kernel
    split = _scatter if kernel.kind == "scatter" else _nest
    scratch = tuple(map(_as_real, kernel.scratch))
    return attrs.evolve(kernel, nests=tuple(map(split, kernel.nests)), scratch=scratch)


def split_scalars(launch: Launch) -> list[Launch]:
    """`split_parts`, throughout a loop or a branch whose kernels are to stay without axes."""
    if isinstance(launch, Kernel):
        kernel = split_parts(launch)
        (nest,) = kernel.nests
        each = [nest.rewritten(axes={axis: k}) for axis in nest.axes for k in (0, 1)]
        return [kernel.with_nests([attrs.evolve(x, axes=())]) for x in each] or [kernel]
    if isinstance(launch, Loop):
        carries = (map(_as_real, (x.initial, x.current, x.following)) for x in launch.carries)
        launch = attrs.evolve(launch, carries=tuple(Carry(*buffers) for buffers in carries))
    if isinstance(launch, Branch):
        launch = attrs.evolve(launch, defaults={x: x for x in map(_as_real, launch.defaults)})
    return [launch.map_blocks(_block) if isinstance(launch, Loop | Branch) else launch]


def _block(block: Block[Launch]) -> Block[Launch]:
    """By now, each export is written where it belongs."""
    steps = tuple(part for step in block.steps for part in split_scalars(step))
    return Block(steps, {x: Destination(x) for x in map(_as_real, block.exports)})


def _as_real(buffer: Buffer) -> Buffer:
    return Parts.of(buffer) if buffer.dtype in COMPLEX else buffer


def _nest(nest: Nest) -> Nest:
    """Each reduction keeps its number for the first of its real ones, and the others come last."""
    reductions = list(nest.reductions)
    results: dict[int, Expr] = {}
    for position, reduction in enumerate(nest.reductions):
        reductions[position], *others = _in_reals(reduction)
        numbers = [position, *range(len(reductions), len(reductions) + len(others))]
        reductions += others
        match [Reduced(reductions[k].body.dtype, k) for k in numbers]:
            case [real, imag]:
                results[position] = pair(real, imag)
            case [ac, ad, bc, bd]:
                results[position] = pair(ac - bd, ad + bc)
    roots = _expanded([*nest.targets, *nest.values], results)
    reals = [part for root in roots for part in _parts(root)]
    half = len(reals) // 2
    stores = (Store(_target(x), value) for x, value in zip(reals[:half], reals[half:], strict=True))
    return attrs.evolve(nest, stores=tuple(stores), reductions=tuple(reductions))


def _in_reals(reduction: Reduction) -> list[Reduction]:
    """A product of a + bi and c + di gives four plain ones, each a fused multiply-add."""
    match reduction:
        case Reduction("dot", Apply(dtype, "mul", factors)) if dtype in COMPLEX:
            z, w = map(_parts, _expanded(factors, {}))
            return [Reduction("dot", x * y) for x in z for y in w]
    (body,) = _expanded([reduction.body], {})
    # Of complex terms, `Builder.reduce` leaves only sums and dots.
    kind = "sum" if body.dtype in COMPLEX else reduction.kind
    return [Reduction(kind, part) for part in _parts(body)]


def _scatter(nest: Nest) -> Nest:
    """A scatter has one store, so a further axis goes through the parts."""
    (store,) = nest.stores
    if store.target.dtype not in COMPLEX:
        return _nest(nest)
    axis = Axis(1 + max((x.position for x in nest.axes), default=-1), 2)
    which = expr.index_value(axis.size)
    target, value = _expanded([part_of(which, store.target), part_of(which, store.value)], {})
    return Nest((*nest.axes, axis), (Store(_target(target), value),))


def _target(place: Expr) -> Load:
    assert isinstance(place, Load)
    return place


def _parts(x: Expr) -> list[Expr]:
    return [x.real, x.imag] if x.dtype in COMPLEX else [x]


def _expanded(roots: Sequence[Expr], reduced: Mapping[int, Expr]) -> list[Expr]:
    """Each as a real expression, or as a constant or a `pair` of those if it is complex."""

    def rule(x: Expr) -> Expr:
        match x:
            case Reduced(dtype, position) if dtype in COMPLEX:
                return reduced[position]
            case Load(dtype, buffer, index, guard) if dtype in COMPLEX:
                parts = Parts.of(buffer)
                return pair(*(Load(parts.dtype, parts, (*index, k), guard) for k in (0, 1)))
            case Apply(_, "part", (which, z)):
                return _chosen(which, z.real, z.imag)
            case Apply(_, primitive, arguments) if arguments[-1].dtype in COMPLEX:
                return EXPANSIONS[primitive](*arguments)
        return x

    return expr.rewrite(roots, rule)


def _chosen(which: Expr, real: Expr, imag: Expr) -> Expr:
    match real:
        case Load(dtype, Parts() as parts, (*index, 0), guard):
            if imag is Load(dtype, parts, (*index, 1), guard):
                return Load(dtype, parts, (*index, expr.as_index(which)), guard)
    return expr.select(which.equals(0), real, imag)

"""NumPy's ways to change an array. Each ends as a new value for its memory: see `graph/places.py`.

The new elements are computed before any is stored, which is NumPy's rule where operands overlap.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gorg.diagnostics import layout
from gorg.errors import AliasError, BadValueError, TypeCheckError
from gorg.frontend.numpy import Row, views
from gorg.frontend.numpy.views import Part, Subscript
from gorg.graph import hooks, places, scope, symbolic
from gorg.graph.evaluate import evaluate
from gorg.graph.node import Node, Variable, as_node, holds_nodes, known_sizes, like, refuse
from gorg.graph.places import Memory, Place
from gorg.graph.walk import ancestors
from gorg.ops import namespace as xp
from gorg.ops.effects.checking import guarded, require
from gorg.ops.elementwise import complexes
from gorg.ops.elementwise.casting import assigned, astype, converted, weak_type
from gorg.ops.elementwise.table import Elementwise
from gorg.ops.indexing import subscripts
from gorg.ops.indexing.gathering import put, values_for
from gorg.ops.indexing.masking import Key, is_array, is_mask
from gorg.ops.indexing.positions import grid
from gorg.ops.shapes.broadcasting import BroadcastTo
from gorg.support.origins import Origin
from gorg.types import dtypes
from gorg.types.promotion import Weak
from gorg.types.variables import members

_WHOLE: Key = (...,)
_TWINS = "two names may hold one array, depending on the data, and it is changed through one"


def _writeable(x: Node) -> Place:
    if views.is_scalar(x):
        refuse("a scalar cannot be changed; assign to its name")
    place = None if places.is_as_written() else views.place_of(x)
    if place is None:
        refuse(f"{x} cannot be changed here; build a new node, as with x.at[index].set(values)")
    if not place.is_writeable:
        refuse("the array is read-only; change a copy", BadValueError, given=place.memory)
    record = scope.innermost().record
    memory = place.memory
    if record and record.is_reused and memory.birth < record.start and not memory.is_outside:
        refuse(f"{x} is from outside the function, and only a variable or a NumPy array can be")
    return place


def unheld(value: Node) -> Node:
    """A node with this value, which no user holds."""
    with places.as_written():
        result: Node = Elementwise("identity")(value)
    result._place = places.UNHELD
    return result


def replace(memory: Memory, value: Node, older: float) -> None:
    """Give it this value, which may be someone's array if it is `older`."""
    if value._serial < older or value._place is not None:
        value = unheld(value)
    value._place = places.UNHELD
    places.write(memory, value)
    for twin, condition in memory.twins.items():
        if twin.is_outside and condition is not None:
            require(~condition, BadValueError, f"{_TWINS}; copy it first")
        elif memory not in twin.doubters:
            twin.doubters[memory] = Origin.here()
    if memory.identity is not None:
        hooks.identities.reconcile(memory)


def twins(memory: Memory, origin: Origin) -> AliasError:
    """The error for reading it, once a twin has been changed."""
    advice = "copy it, or assign its elements with x[...] = y"
    error = AliasError(_TWINS, advice=[advice], origin=origin, given=memory)
    return scope.refused(layout.located(error))


def _store(x: Node, key: Key, values: Node, *, overwrites: bool = True) -> None:
    """`x[key] = values`, or without `overwrites`, `np.add.at`. They have the dtype of `x`."""
    place = _writeable(x)
    older = next(scope.serials)
    whole = place.memory.read()
    steps: list[Any] = list(place.steps)
    if steps and any(map(is_mask, key)):
        values = subscripts.assigned(as_node(x), key, values, overwrites=overwrites)
        key = _WHOLE
        overwrites = True
    # `a[i][j]` is `a[i, j]`.
    if steps and all(map(_is_positions, steps)) and views.is_basic(key):
        key = (*(entry for step in steps for entry in step.key), *key)
        steps = []
    if steps:
        new = _through(whole, [*steps, Subscript(None, key)], values, overwrites)
    elif overwrites and all(map(subscripts.is_whole, key)):
        subscripts.index(whole, key)  # There may be too many entries.
        is_same = values.type.shape == whole.type.shape
        new = values if is_same else BroadcastTo()(values, like(whole))
    else:
        new = subscripts.assigned(whole, key, values, overwrites=overwrites)
    replace(place.memory, new, older)


def _is_positions(step: Any) -> bool:
    return isinstance(step, Subscript) and all(symbolic.is_size(x) or is_array(x) for x in step.key)


def _through(whole: Node, steps: Sequence[Any], values: Node, overwrites: bool) -> Node:
    """The steps, applied to the coordinates of the memory, say where each value goes."""

    def followed(x: Node) -> Node:
        for step in steps:
            x = x if isinstance(step, Part) else step(x, clamped=True)
        return x

    part = next((step for step in steps if isinstance(step, Part)), None)
    if part is not None:
        other = Part(not part.is_real)(followed(whole))
        values = BroadcastTo()(values, like(other))
        other = other if overwrites else like(other)
        values = complexes.from_parts(*((values, other) if part.is_real else (other, values)))
    positions = [followed(line) for line in grid(known_sizes(whole))]
    if not positions:
        values = xp.reshape(values, ())
    is_unique = views.is_basic(steps[-1].key)
    return put(whole, values, positions, overwrites=overwrites, is_unique=is_unique)


def _cast(value: Any, x: Node) -> Node:
    """As an assignment casts: to any dtype, though a Python int must fit."""
    weak = weak_type(value)
    if weak is Weak.COMPLEX and members(x.dtype).isdisjoint(dtypes.COMPLEX):
        refuse(f"a complex number cannot be stored in {x.type}")
    if weak is Weak.INT and dtypes.BOOL not in members(x.dtype):
        return converted(value, x.dtype)
    return astype(value, x.dtype)


def _finite(value: Node) -> Node:
    """NumPy stores one float among integers by way of `int`."""
    if value.dtype not in dtypes.FLOAT:
        return value
    problem = "a NaN or an infinity cannot be converted to an integer"
    return guarded(as_node(value), xp.isfinite(value), BadValueError, problem)


def _without_leading_ones(values: Node, x: Node, key: Key) -> Node:
    sizes = values.type.shape.sizes
    if not sizes or sizes[0] != 1 or values.type.shape.row is not None:
        return values
    rank = subscripts.index(as_node(x), key).ndim
    if not rank and not any(entry is ... for entry in key):
        refuse(f"an element cannot be set to {values.type}", BadValueError)
    while values.ndim > rank and known_sizes(values)[0] == 1:
        values = values[0]
    return values


def assign(self: Node, key: Any, value: Any) -> None:
    """`self[key] = value`"""
    place = value._place if isinstance(value, Node) else None
    if isinstance(place, Place) and place.steps and isinstance(place.steps[-1], Subscript):
        own = views.place_of(self)
        is_part = own and own.memory is place.memory and own.steps == place.steps[:-1]
        if is_part and place.steps[-1].written is key:
            return  # The end of `x[key] += y`, which has changed the view already.
    entries = views.key_of(key)
    is_one = isinstance(value, Node) and views.is_scalar(value) and views.is_basic(entries)
    if is_one and self.dtype in dtypes.SIGNED:
        value = _finite(value)
    _store(self, entries, _without_leading_ones(_cast(value, self), self, entries))


def overwrite(out: Node, result: Any, mask: Any = True) -> Node:
    """What a ufunc does with `out`: it casts only within a kind."""
    given = as_node(result)
    if (
        isinstance(given.dtype, np.dtype)
        and isinstance(out.dtype, np.dtype)
        and assigned(given, out.dtype).dtype is not out.dtype
    ):
        problem = f"the result is {given.type}, which cannot be stored in {out.type}"
        raise layout.titled(TypeCheckError(problem, advice=["make a new array, as in x = x / y"]))
    values = values_for(as_node(out), given)
    _store(out, _WHOLE, values if mask is True else xp.where(mask, values, out))
    return out


def in_place(x: Node, result: Any) -> Any:
    """`x += y`, given `x + y`."""
    if views.is_scalar(x) or places.is_as_written() or x._place is places.UNHELD:
        return result
    if isinstance(x, Variable) and places.current.get() is None:
        leaves = (node for node in ancestors([result]) if node.op is None)
        if any(node.name and not isinstance(node, Variable) for node in leaves):
            refuse(f"{x} is changed by a graph that no call runs yet; give compile its updates=")
        x.value = evaluate(values_for(x, result))
        return x
    return overwrite(x, result)


def with_out(build: Callable[[Mapping[str, Any]], Any], is_ufunc: bool, arguments: Any) -> Any:
    """A call that has `out=`, from what builds one that has not."""
    rest = dict(arguments)
    out = rest.pop("out")
    mask = rest.pop("where", True) if is_ufunc else True
    is_unsafe = not is_ufunc or rest.pop("casting", None) == "unsafe"
    result = build(rest)
    outs = out if isinstance(out, tuple) else (out,)
    results = result if len(outs) > 1 else (result,)
    found = [
        new if x is None else overwrite(x, astype(new, x.dtype) if is_unsafe else new, mask)
        for x, new in zip(outs, results, strict=True)
    ]
    return tuple(found) if len(outs) > 1 else found[0]


def at(name: str, row: Row, x: Any, key: Any, *operands: Any) -> None:
    """`ufunc.at`, in which an index that is repeated counts each time."""
    entries = views.key_of(key)
    _require_node(x)
    if name in ("add", "subtract") and dtypes.BOOL not in members(x.dtype):
        (operand,) = operands
        if row(x, xp.zeros((), as_node(operand).dtype)).dtype is x.dtype or weak_type(operand):
            values = values_for(as_node(x), operand)
            _store(x, entries, values if name == "add" else -values, overwrites=False)
            return
    flat = xp.reshape(x, -1)
    chosen = subscripts.index(xp.reshape(xp.arange(x.size), x.shape), entries)
    others = [xp.reshape(xp.broadcast_to(y, chosen.shape), -1) for y in operands]

    def step(total: Node, turn: Any) -> tuple[Node, None]:
        position, *given = turn
        return total.at[position].set(astype(row(total[position], *given), x.dtype)), None

    flat, _ = xp.scan(step, flat, (xp.reshape(chosen, -1), *others))
    _store(x, _WHOLE, xp.reshape(flat, x.shape))


def _require_node(x: Any) -> None:
    if not isinstance(x, Node):
        advice = "make it with like=, as in np.zeros(3, like=x), or with gorg.asarray"
        error = TypeCheckError("a node cannot be stored in a NumPy array here", advice=[advice])
        raise scope.refused(layout.titled(error))


def fill(self: Node, value: Any) -> None:
    if np.ndim(value):
        refuse("an array is filled with one value", BadValueError)
    assign(self, ..., value)


def sort(self: Node, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    assign(self, ..., xp.sort(self, axis=axis))


def partition(self: Node, kth: Any, axis: int = -1) -> None:
    assign(self, ..., np.partition(self, kth, axis))


def flat(x: Node) -> Node:
    """`x.flat`, which unlike `ravel` is never a copy."""
    return views.view(x, xp.reshape(x, -1), views.FLAT)


def _cycled(values: Any, positions: Any) -> Any:
    line = xp.reshape(values, -1)
    return line[0] if line.shape[0] == 1 else line[positions % line.shape[0]]


def _fill_diagonal(a: Node, val: Any) -> None:
    _require_node(a)
    if a.ndim < 2:
        refuse("an array with a diagonal has at least two axes", BadValueError)
    count = functools.reduce(np.minimum, a.shape)
    positions = xp.arange(count)
    assign(a, (positions,) * a.ndim, _cycled(val, positions) if np.ndim(val) else val)


def _copyto(dst: Node, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    _require_node(dst)
    values = _cast(src, dst) if casting == "unsafe" else values_for(as_node(dst), src)
    overwrite(dst, values, where)


def _put(a: Node, ind: Any, v: Any) -> None:
    _require_node(a)
    positions = xp.reshape(ind, -1)
    assign(flat(a), positions, _cycled(v, xp.arange(positions.shape[0])))


def _masked(a: Node, mask: Any, values: Any, positions: Callable[[Node], Node]) -> None:
    _require_node(a)
    chosen = astype(xp.reshape(mask, -1), dtypes.BOOL)
    new = xp.where(chosen, _cast(_cycled(values, positions(chosen)), a), xp.reshape(a, -1))
    assign(a, ..., xp.reshape(new, a.shape))


def _put_along_axis(arr: Node, indices: Any, values: Any, axis: int) -> None:
    _require_node(arr)
    lines: list[Any] = list(np.ix_(*map(xp.arange, arr.shape)))
    lines[axis] = indices
    assign(arr, tuple(lines), values)


FUNCTIONS: dict[str, Row] = {
    "copyto": _copyto,
    "fill_diagonal": _fill_diagonal,
    "place": lambda a, mask, vals: _masked(a, mask, vals, lambda m: xp.cumulative_sum(m) - 1),
    "put": _put,
    "put_along_axis": _put_along_axis,
    "putmask": lambda a, mask, values: _masked(a, mask, values, lambda m: xp.arange(m.shape[0])),
}
"""Those that change their first operand."""


def is_out(value: Any) -> bool:
    """Whether an `out=` is nodes, which is all that can be written to."""
    parts = value if isinstance(value, tuple) else (value,)
    return holds_nodes(parts) and all(x is None or isinstance(x, Node) for x in parts)

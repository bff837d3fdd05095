"""Which results share memory with an operand. NumPy decides, and all else is a new array."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import attrs
import numpy as np

from gorg import tree
from gorg.diagnostics import layout
from gorg.errors import AliasError
from gorg.graph import places, scope, symbolic
from gorg.graph.node import Constant, Node, Variable, as_node
from gorg.graph.places import Memory, Place
from gorg.ops.by_indices import ByIndices
from gorg.ops.elementwise import complexes
from gorg.ops.elementwise.table import Elementwise
from gorg.ops.indexing import subscripts
from gorg.ops.indexing.masking import Key, is_array, is_mask
from gorg.ops.indexing.ranges import Range
from gorg.ops.products.contraction import Contract
from gorg.ops.shapes.layout import Rearrange
from gorg.types import dtypes
from gorg.types.variables import members

# fmt: off
_KEEP_ORDER = {"atleast_1d", "atleast_2d", "atleast_3d", "expand_dims", "squeeze"}
_VIEWS = {
    *_KEEP_ORDER, "array_split", "dsplit", "flat", "flip", "fliplr", "flipud", "hsplit",
    "matrix_transpose", "moveaxis", "permute_dims", "rollaxis", "rot90", "split", "swapaxes",
    "transpose", "unstack", "vsplit",
}
# fmt: on
_READ_ONLY = {"broadcast_to", "diag", "diagonal", "sliding_window_view"}
_CONVERSIONS = {"array": True, "asanyarray": False, "asarray": False, "astype": True}
"""Whether each copies by default."""
_MAKE_ARRAYS = {*_CONVERSIONS, "empty", "full", "ndarray", "ones", "zeros"}


@attrs.frozen(eq=False)
class Subscript:
    written: Any
    """The key as it was given, by which `x[key] += y` is recognised."""
    key: Key
    ranges: dict[int, Range] = attrs.Factory(dict)

    def __call__(self, x: Node, clamped: bool = False) -> Node:
        return subscripts.index(x, self.key, clamped=clamped, ranges=self.ranges)

    @property
    def keeps_order(self) -> bool:
        """Whether it leaves no gaps: positions, then one range, then whole axes."""
        rest = [x for x in self.key if x is not None]
        while rest and not isinstance(rest[0], slice) and rest[0] is not ...:
            del rest[0]
        if rest and isinstance(rest[0], slice) and rest[0].step is None:
            del rest[0]
        return all(map(subscripts.is_whole, rest))


@attrs.frozen(eq=False)
class Again:
    """A call, for another array as its first argument."""

    name: str
    function: Callable[..., Any]
    args: Sequence[Any]
    keywords: Mapping[str, Any]
    position: int | None = None
    """Among its results, if it has several."""

    def __call__(self, x: Any) -> Any:
        found = self.function(x, *self.args, **self.keywords)
        return found if self.position is None else found[self.position]


@attrs.frozen(eq=False)
class Layout:
    function: Callable[[Any], Any]
    keeps_order: bool = False
    check: Callable[[], None] | None = None
    """Raises unless NumPy would have made a view. It is put off until that matters."""

    def __call__(self, x: Node, clamped: bool = False) -> Node:
        if self.check:
            self.check()
        return as_node(self.function(x))


FLAT = Layout(lambda x: x.reshape(-1))


@attrs.frozen
class Part:
    """The real or the imaginary one, of complex numbers."""

    is_real: bool
    keeps_order = False

    def __call__(self, x: Node, clamped: bool = False) -> Node:
        return complexes.real(x) if self.is_real else complexes.imag(x)


def place_of(x: Node) -> Place | None:
    """None if it cannot be changed."""
    if isinstance(x, Variable):
        journal = places.current.get()
        if journal is None:
            return None
        x._place = places.PER_TRACE
        if x not in journal.variables:
            memory = Memory(x, places.OUTSIDE, is_outside=True, is_contiguous=True)
            journal.variables[x] = Place(memory)
        return journal.variables[x]
    if x._place is None:
        x._place = Place(Memory(x, x._serial))
    return x._place if isinstance(x._place, Place) else None


def is_scalar(x: Node) -> bool:
    """One of NumPy's or Python's, which unlike an array of no axes cannot be changed."""
    shape = x.type.shape
    if shape.row is not None or shape.sizes or isinstance(x, Variable):
        return False
    if not isinstance(x._place, Place):
        return True
    probe = x._place.memory.probe
    return probe is not None and not x._place.steps and not probe(_is_ndarray)


def _is_ndarray(value: Any) -> bool:
    return isinstance(value, np.ndarray)


def _is_in_order(value: Any) -> bool:
    return not isinstance(value, np.ndarray) or value.flags.c_contiguous


def fresh(x: Any) -> Node:
    """A new array with the present value of this one."""
    value = as_node(x)
    if type(value) is Constant:
        return Constant(value._type, value._origin, value._literal)
    result: Node = Elementwise("identity")(value)
    return result


def copied(x: Any) -> Any:
    """For a user's function, which must not change a node that gorg goes on to use."""
    return fresh(x) if isinstance(x, Node) and not is_scalar(x) else x


def apart(nest: Any, older: float) -> Any:
    """The results of a transform, which share memory with nothing, as when they are computed."""
    seen: set[Node] = set()

    def separate(x: Any) -> Any:
        if not isinstance(x, Node):
            return x
        is_shared = x in seen or x._serial < older or x._place is not None
        seen.add(x)
        return copied(x) if is_shared else x

    return tree.map(separate, nest)


def new_array(x: Any) -> Node:
    """`fresh`, and no scalar even if it has no axes."""
    result = fresh(x)
    result._place = Place(Memory(result, result._serial, is_contiguous=True))
    return result


def view(x: Node, result: Node, step: places.Step, *, is_writeable: bool = True) -> Node:
    """`result`, which the step gives of `x`, as a view of that."""
    place = place_of(x)
    if result._place is not None or result._serial <= as_node(x)._serial:
        result = fresh(result)
    if place is None:
        result._place = Place(Memory(result, result._serial), is_writeable=False)
    else:
        steps = (*place.steps, step)
        result._place = Place(place.memory, steps, place.is_writeable and is_writeable)
    return result


def is_basic(key: Key) -> bool:
    return not any(is_array(x) and (is_mask(x) or _has_axes(as_node(x))) for x in key)


def _has_axes(x: Node) -> bool:
    return x.type.shape.row is not None or bool(x.type.shape.sizes)


def key_of(written: Any) -> Key:
    """With the present values of its nodes."""
    entries = written if isinstance(written, tuple) else (written,)
    return tuple(fresh(x) if isinstance(x, Node) and _is_cell(x) else x for x in entries)


def _is_cell(x: Node) -> bool:
    return isinstance(x._place, Place) and not _has_axes(x)


def subscript(x: Node, written: Any) -> Node:
    """`x[written]`"""
    step = Subscript(written, key_of(written))
    older = next(scope.serials)
    result = step(as_node(x))
    is_element = not _has_axes(result) and not any(entry is ... for entry in step.key)
    is_flat = isinstance(x._place, Place) and x._place.steps[-1:] == (FLAT,)
    if is_flat:
        return fresh(result)
    if is_element or not is_basic(step.key) or is_scalar(x):
        return fresh(result) if result._serial < older else result
    return view(x, result, step)


def returned(
    name: str,
    result: Any,
    older: float,
    function: Callable[..., Any],
    args: Sequence[Any],
    keywords: Mapping[str, Any],
) -> Any:
    """What a user gets from `function(*args, **keywords)`, which began at serial number `older`."""
    x = args[0] if args else None
    if isinstance(x, Node) and not is_scalar(x) and not places.is_as_written():
        if name.startswith("atleast") and len(args) > 1:
            return tuple(map(functools.partial(_at_least, name, function), args))
        found = _shared(name, x, result, Again(name, function, args[1:], keywords))
        if found is not None:
            return found
    if name == "einsum" and _is_rearrangement(args) and not places.is_as_written():
        return view(args[1], result, Layout(functools.partial(function, x)))
    if name.endswith("_like") and isinstance(x, Node) and len(x.type.shape.sizes) > 1:
        result = fresh(result)
        model = None if keywords.get("order") == "C" else place_of(x)
        steps = [step for step in model.steps if isinstance(step, Layout)] if model else []
        models = [Place(model.memory, tuple(steps))] if model else []  # Gaps are closed.
        result._place = Place(Memory(result, result._serial, models=models))
        return result
    if type(result) in (tuple, list):
        return type(result)(own(part, older) for part in result)
    if isinstance(result, Node) and name.removesuffix("_like") in _MAKE_ARRAYS - {"astype"}:
        return own(result, older) if _has_axes(result) else new_array(result)
    if name == "copy" and isinstance(x, Node) and function is not np.copy and not is_scalar(x):
        return new_array(result)
    return own(result, older)


def _is_rearrangement(args: Sequence[Any]) -> bool:
    """Whether an `einsum` has one operand, and sums over nothing."""
    if len(args) != 2 or not isinstance(args[0], str) or not isinstance(args[1], Node):
        return False
    given, arrow, wanted = args[0].partition("->")
    letters = [*filter(str.isalpha, given)]
    is_kept = {*letters} <= {*wanted} if arrow else len({*letters}) == len(letters)
    return is_kept and not is_scalar(args[1])


def _at_least(name: str, function: Callable[..., Any], x: Any) -> Any:
    return returned(name, function(x), next(scope.serials), function, [x], {})


def is_old(x: Any, older: float) -> bool:
    """Whether it is a node from before that serial number, or the value of some other array."""
    return isinstance(x, Node) and (x._serial < older or x._place is places.UNHELD)


def own(result: Any, older: float) -> Any:
    """A function that has nothing to do may give its operand back."""
    return fresh(result) if is_old(result, older) and not is_scalar(result) else result


def _shared(name: str, x: Node, result: Any, again: Again) -> Any:
    """The result as a view of `x`, or None if it is none."""
    if name in _CONVERSIONS:
        copies = again.keywords.get("copy", _CONVERSIONS[name])
        return x if result is as_node(x) and not copies else None
    if name in ("real", "imag"):
        if members(x.dtype) <= dtypes.COMPLEX:
            return view(x, result, Part(name == "real"))
        return x if result is as_node(x) else None
    if name in _READ_ONLY and (name != "diag" or x.ndim == 2):
        return view(x, result, Layout(again), is_writeable=False)
    if name in _VIEWS and isinstance(result, Node):
        return view(x, result, Layout(again, name in _KEEP_ORDER))
    if name in _VIEWS and not any(map(is_scalar, result)):
        parts = (Layout(attrs.evolve(again, position=k)) for k in range(len(result)))
        return type(result)(view(x, *pair) for pair in zip(result, parts, strict=True))
    if name == "ascontiguousarray":
        is_same = result.dtype == x.dtype and _has_axes(x)
        return _reshaped(name, x, result, _contiguous) if is_same else None
    if name in ("ravel", "reshape") and not again.keywords.get("copy"):
        return _reshaped(name, x, result, again)
    return None


def _contiguous(x: Any) -> Any:
    return x if isinstance(x, Node) else np.ascontiguousarray(x)


def _reshaped(name: str, x: Node, result: Node, again: Callable[[Any], Any]) -> Node | None:
    """It is a view if the elements lie so that it can be."""
    place = place_of(x)
    if place is None:
        return view(x, result, Layout(again))
    check: Callable[[], None] | None = functools.cache(
        functools.partial(_require_order, place.memory, name)
    )
    steps: Sequence[Any] = place.steps
    is_in_order = keeps_order(place)
    if name == "reshape" and x.type.shape.row is None and x.ndim <= 1:
        return view(x, result, Layout(again, is_in_order))
    probe = place.memory.probe
    journal = places.current.get()
    if probe and journal and journal.asks_layouts:
        is_view = probe(functools.partial(_shares_memory, steps, again))
        check = None
    else:
        is_view = is_in_order or _shares_memory(steps, again, _model(place.memory))
        if is_view is False and probe:  # With other strides than the model's, it is one after all.
            return view(x, result, Layout(again, check=functools.partial(_refuse_order, name)))
        if is_view is False and not _is_made_in_order(place.memory):
            is_view = None
    if is_view:
        return view(x, result, Layout(again, is_in_order and check is not None, check))
    if is_view is None:
        result = new_array(result)
        assert isinstance(result._place, Place)
        result._place.memory.link({place.memory: None})
        return result
    return None


def _model(memory: Memory, unknown: int | None = None) -> np.ndarray | None:
    """An array of its shape, with `unknown` for each symbolic size."""
    shape = memory.first.type.shape
    known: Any = [size if isinstance(size, int) else unknown for size in shape.sizes]
    return None if shape.row is not None or None in known else np.empty(known, bool)


def _shares_memory(steps: Sequence[Any], function: Callable[[Any], Any], whole: Any) -> bool | None:
    """What NumPy does with such an array. None if a size or a bound is not known."""
    if whole is None:
        return None
    part = whole
    try:
        for step in steps:
            if isinstance(step, Subscript):
                part = part[tuple(map(_any_position, step.key))]
            elif isinstance(step, Layout):
                part = step.function(part)
            else:
                return None
        found = function(part)
    except (AttributeError, IndexError, TypeError, ValueError):
        return None
    return np.may_share_memory(found, whole) if isinstance(found, np.ndarray) else None


def is_numpys(memory: Memory, steps: Sequence[Any]) -> bool:
    """Whether the steps can be taken of NumPy's own array."""
    *before, last = steps
    return _shares_memory(before, last.function, _model(memory, 2)) is not None


def _any_position(entry: Any) -> Any:
    return 0 if isinstance(entry, Node | symbolic.SymbolicSize) else entry


def keeps_order(place: Place) -> bool:
    return all(step.keeps_order for step in place.steps)  # type: ignore[attr-defined]


def is_copy(place: Place) -> bool:
    """Whether it comes of a reshape of a new array that NumPy may not have in C's order."""
    is_reshaped = any(isinstance(step, Layout) and step.check for step in place.steps)
    return is_reshaped and not place.memory.is_outside and not _is_made_in_order(place.memory)


def _require_order(memory: Memory, name: str) -> None:
    if not _is_made_in_order(memory):
        _refuse_order(name)


def _refuse_order(name: str) -> NoReturn:
    problem = f"an array is changed after a {name}, which may have copied it"
    error = AliasError(f"{problem} since it is not in C's order", advice=["copy it first"])
    raise scope.refused(layout.located(error))


def _is_made_in_order(memory: Memory) -> bool:
    """NumPy gives a result the order of its operands, so a transpose may show much later."""
    pending = [memory.first]
    seen = set(pending)
    while pending:
        node = pending.pop()
        held = node._place.memory if isinstance(node._place, Place) else None
        if held and held.first is node and (held.is_contiguous or held.probe):
            is_in_order = held.probe is None or held.probe(_is_in_order)
        elif held and held.first is node and held.models:
            is_in_order = all(map(keeps_order, held.models))
            pending += (x.memory.first for x in held.models if x.memory.first not in seen)
            seen.update(x.memory.first for x in held.models)
        elif len(node.type.shape.sizes) < 2 or isinstance(node.op, Contract):
            continue
        else:
            is_in_order = not _reorders(node)
            pending += (x for x in node.inputs if x not in seen)
            seen.update(node.inputs)
        if not is_in_order:
            return False
    return True


def _reorders(node: Node) -> bool:
    if isinstance(node.op, Rearrange):
        axes = [axis for axis in node.op.order if axis is not None]
        return axes != sorted(axes)
    return isinstance(node.op, ByIndices) and node.op.axis != -node.inputs[0].ndim


def class_of(x: Node) -> type:
    """The class that it would have in plain NumPy."""
    if not is_scalar(x):
        return np.ndarray
    return np.generic if not isinstance(x.dtype, np.dtype) else x.dtype.type

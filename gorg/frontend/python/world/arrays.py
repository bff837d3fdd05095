"""NumPy's own arrays in a trace: those that the function makes, and those from outside.

The user's code goes on holding the array, and hooks *resolve* it. One that the function made stays
NumPy's until something symbolic is written to it, and from then on stands for a node. One from
outside is a hidden argument, or if its value was needed, has its bytes compared at each call.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
from numpy.lib.array_utils import byte_bounds

from gorg.diagnostics import layout
from gorg.errors import BadValueError, TypeCheckError
from gorg.frontend.numpy import views
from gorg.frontend.python.plans import Caution, Restart
from gorg.frontend.python.world import overlaps
from gorg.frontend.python.world.guards import Slot
from gorg.graph import places, scope
from gorg.graph.node import Constant, Node, array_constant, refuse, type_of
from gorg.graph.places import OUTSIDE, Memory, Place
from gorg.ops import namespace as xp
from gorg.support.origins import Origin
from gorg.types import dtypes

if TYPE_CHECKING:
    from gorg.frontend.python.session import Session


@attrs.define(eq=False)
class Root:
    """An array whose views need no record of their own."""

    get: Callable[[], Any]
    birth: float
    slot: Slot | None = None
    node: Node | None = None
    is_exact: bool = True
    """Whether NumPy may compute with it, for as long as it has not been changed."""
    is_argument: bool = False
    is_resized: bool = False
    """Whether the user's code gets the node in its place, since its shape may be another."""

    @property
    def memory(self) -> Memory | None:
        place = None if self.node is None else self.node._place
        return place.memory if isinstance(place, Place) else None

    @property
    def is_changed(self) -> bool:
        return self.memory is not None and self.memory.is_changed


def is_plain(value: Any) -> bool:
    """An array whose operators are NumPy's usual ones."""
    return type(value) is np.ndarray or type(value) is np.memmap


def _is_supported(array: np.ndarray) -> bool:
    return array.dtype.newbyteorder("=") in dtypes.INFO


def _owner(array: np.ndarray) -> np.ndarray:
    owner = array
    base = array.base
    while base is not None:
        owner = base if isinstance(base, np.ndarray) else owner
        base = getattr(base, "base", None)
    return owner


def _bytes(array: np.ndarray) -> bytes:
    """A masked array's own method shows its mask, and a quantity's raises."""
    return array.tobytes() if hasattr(array, "mask") else np.ndarray.tobytes(array)


def _has_bytes(array: np.ndarray, wanted: bytes) -> bool:
    return _bytes(array) == wanted


def _constant(array: np.ndarray) -> Constant:
    """One of equal elements takes no memory."""
    plain = np.array(array, dtypes.as_dtype(array.dtype), order="C")
    bits = plain.reshape(-1).view(np.uint8).reshape(plain.size, plain.itemsize)
    if plain.size > 1 and not bits.any():
        return Constant(type_of(plain), Origin.here(), np.zeros((), plain.dtype))
    if plain.size > 1 and (bits == bits[0]).all():
        return Constant(type_of(plain), Origin.here(), np.array(plain.flat[0]))
    return array_constant(plain)


class Arrays:
    def __init__(self, session: Session, spans: Sequence[np.ndarray]) -> None:
        self._session = session
        self._roots: dict[int, Root] = {}
        self._by_owner: dict[int, list[Root]] = {}
        self.outside: list[Root] = []
        """With the arguments, and with the spans."""
        self.spans: dict[int, tuple[Root, list[Slot]]] = {}
        """The memory that some arrays have in common, and those arrays."""
        self._spans = spans
        self.resized: dict[Hashable, Node] | None = None
        """The input for each path of `Plan.resized`. None if the trace can have no such."""
        self._memories: list[Memory] = []
        self._compared: set[Root] = set()

    def made(self, array: np.ndarray) -> None:
        if self._find(array) is None:
            owner = _owner(array)
            key = id(owner)
            roots = self._roots
            roots[key] = Root(
                weakref.ref(owner, lambda _: roots.pop(key, None)), next(scope.serials)
            )

    def _find(self, array: np.ndarray) -> Root | None:
        """Whoever holds the array itself may read its shape, so a resized one gets a guard."""
        found = self._lookup(array)
        if found is not None and found.is_resized:
            self._session.outside.guards.check("{}.shape == {}", found.slot, found.get().shape)
        return found

    def _lookup(self, array: np.ndarray) -> Root | None:
        found = self._roots.get(id(array))
        if found is not None or array.base is None:
            return found
        owner = _owner(array)
        low, high = byte_bounds(array)
        for root in self._by_owner.get(id(owner), ()):
            first, last = byte_bounds(root.get())
            if root.is_exact and first <= low and high <= last:
                return root
        return self._roots.get(id(owner))

    def root_of(self, array: np.ndarray) -> Root:
        found = self._find(array)
        if found is None:  # Unconverted code handed it over.
            self._session.outside.admit(self._session.outside.guards.constant(array), is_exact=True)
        return found or self._roots[id(array)]

    def admit(self, slot: Slot, *, is_held: bool) -> None:
        """If it `is_held`, code that has no hooks is to get the array itself."""
        array = slot.value
        session = self._session
        is_wanted = slot.path in session.plan.exact or Caution.ARRAYS in session.plan.cautions
        is_exact = is_wanted or not session.is_reused or not _is_supported(array)
        is_exact |= not is_plain(array)
        root = Root(lambda: array, OUTSIDE, slot, is_exact=is_exact)
        self._roots[id(array)] = root
        self._by_owner.setdefault(id(_owner(array)), []).append(root)
        self.outside.append(root)
        root.node = self._in_span(slot) if is_plain(array) else None
        root.is_exact &= root.node is None
        guards = session.outside.guards
        node = None if is_exact or is_held or self._spans else self._resized(slot)
        if node is None:
            guards.check_array(slot)
            return
        guards.check("type({0}) is {1} and {0}.dtype == {2}", slot, type(array), array.dtype)
        root.node = node
        root.is_resized = True
        session.causes[node] = slot.path
        self._hold(root, node)

    def _resized(self, slot: Slot) -> Node | None:
        plan = self._session.plan
        shape = slot.value.shape
        if self.resized is None or slot.path in plan.resized:
            return (self.resized or {}).get(slot.path)
        if plan.seen.setdefault((slot.path, "shape"), shape) == shape:
            return None
        plan.resized[slot.path] = self._session.outside.guards.finder(slot)
        raise Restart

    def read(self, array: np.ndarray, *, is_held: bool) -> Any:
        """What the user's code gets for one that has been admitted."""
        root = self._find(array) if is_held else self._roots.get(id(array))
        return root.node if root and root.is_resized and not is_held else array

    def argument(self, node: Node, slot: Slot) -> Node:
        """What the function is to get for an input that a call gives an array or a scalar for."""
        root = Root(lambda: slot.value, OUTSIDE, slot, node, is_exact=False, is_argument=True)
        self._hold(root, node)
        self.outside.append(root)
        shared = self._in_span(slot) if isinstance(slot.value, np.ndarray) else None
        return node if shared is None else shared

    def _in_span(self, slot: Slot) -> Node | None:
        array = slot.value
        span = next((x for x in self._spans if np.may_share_memory(x, array)), None)
        if span is None:
            return None
        if id(span) not in self.spans:
            guards = self._session.outside.guards
            offset = overlaps.address(span) - overlaps.address(array)
            maker = functools.partial(overlaps.span_from, offset, len(span))
            whole = Slot(f"{guards.name(maker)}({slot.name})", ("span", slot.path), span)
            self.spans[id(span)] = (
                Root(lambda: span, OUTSIDE, whole, is_exact=False, is_argument=True),
                [],
            )
            self.outside.append(self.spans[id(span)][0])
        root, members = self.spans[id(span)]
        members.append(slot)
        return self._view(root, array)

    def _hold(self, root: Root, node: Node) -> None:
        slot = root.slot
        memory = Memory(node, root.birth, is_outside=slot is not None)
        if slot is None:
            memory.is_contiguous = root.get().flags.c_contiguous
        if not memory.is_contiguous:
            memory.probe = functools.partial(self._probe, root)
        self._memories.append(memory)
        node._place = Place(memory)

    def _probe(self, root: Root, question: Callable[[Any], bool]) -> bool:
        answer = question(root.get())
        if root.slot is not None:
            self._session.outside.guards.check("{}({}) == {}", question, root.slot, answer)
        return answer

    def _node(self, root: Root) -> Node:
        if root.node is None:
            array = root.get()
            root.get = lambda: array  # A view of it may outlive the user's own names.
            session = self._session
            if root.slot is not None and session.is_reused:
                root.node = session.outside.input(root.slot.name, type_of(array), root.slot)
                session.causes[root.node] = root.slot.path
            else:
                root.node = _constant(array)
            self._hold(root, root.node)
        return root.node

    def _view(self, root: Root, array: np.ndarray) -> Node:
        whole = root.get()
        node = self._node(root)
        if array is whole:
            return node
        if id(whole) not in self.spans:
            self._probe(root, functools.partial(_has_strides, whole.strides))
        function = _strided(whole, array)
        step = views.Layout(function, array.flags.c_contiguous and whole.flags.c_contiguous)
        result = function(node._as_array())
        return views.view(node, result, step, is_writeable=array.flags.writeable)

    def resolved(self, array: np.ndarray, *, is_known: bool = False) -> Any:
        """The node that it stands for by now, or else itself. If `is_known`, an array that no hook
        has seen is one of gorg's own."""
        root = self._find(array) if is_known else self.root_of(array)
        if root is None or not is_plain(array):
            return array
        if root.is_exact and not root.is_changed:
            self._compare(root)
            return array
        return self._view(root, array)

    def require_known(self, array: np.ndarray, *, is_known: bool = False) -> None:
        """NumPy is about to read it."""
        root = self._find(array) if is_known else self.root_of(array)
        if root is not None and root.is_changed:
            problem = "an array that now depends on data is given to code that needs its value"
            error = TypeCheckError(problem, given=root.node)
            raise scope.refused(layout.located(error))
        if root is not None:
            self._compare(root)

    def _compare(self, root: Root) -> None:
        if root.slot is not None and self._session.is_reused and root not in self._compared:
            self._compared.add(root)
            guards = self._session.outside.guards
            guards.check("{}({}, {})", _has_bytes, root.slot, _bytes(root.get()))
            guards.check("{}.strides == {}", root.slot, root.get().strides)

    @property
    def compared(self) -> list[Root]:
        return [root for root in self.outside if root in self._compared]

    def lifted(self, array: np.ndarray) -> Node:
        """A node that stands for it, and through which it can be changed."""
        if not _is_supported(array):
            refuse(f"an array of {array.dtype} cannot be changed or indexed by data")
        return self._view(self.root_of(array), array)

    def target(self, array: np.ndarray, is_symbolic: bool) -> Any:
        """What to write to: the array itself, if that need never be undone, or else a node."""
        root = self.root_of(array)
        if not array.flags.writeable:
            refuse("the array is read-only; change a copy", BadValueError)
        is_young = root.birth >= self._session.threshold and root.node is None
        return array if is_young and not is_symbolic else self.lifted(array)

    def root_with(self, node: Node) -> Root | None:
        """The array from outside that the node stands for, whole."""
        is_whole = isinstance(node._place, Place) and node._place.memory.is_outside
        return next((x for x in self.outside if x.node is node), None) if is_whole else None

    def release(self) -> None:
        """The graph outlives the trace, and must not keep a call's arrays alive."""
        for memory in self._memories:
            memory.probe = None

    def changed(self) -> list[Root]:
        """Of the arrays that outlive the trace."""
        whole = (x for x in self.outside if x.memory and x.memory.first is x.node)
        return [root for root in whole if root.is_changed]


def _has_strides(strides: tuple[int, ...], array: np.ndarray) -> bool:
    return array.strides == strides


def _strided(whole: np.ndarray, array: np.ndarray) -> Callable[[Node], Node]:
    """From the value of `whole` to that of its view."""
    size = whole.itemsize
    order = tuple(np.argsort(np.negative(whole.strides), kind="stable").tolist())
    offset = overlaps.address(array) - overlaps.address(whole)
    is_aligned = not any(x % size for x in (offset, *array.strides))
    if (
        array.dtype != whole.dtype
        or not is_aligned
        or not whole.transpose(order).flags.c_contiguous
    ):
        refuse("an array is changed that shares memory with another in a way that has no view")
    shape = array.shape
    steps = [stride // size for stride in array.strides]
    first = offset // size
    is_dense = array.flags.c_contiguous

    @places.on_values
    def view(x: Node) -> Node:
        line = xp.reshape(xp.permute_dims(x, order), -1)
        if is_dense:
            return xp.reshape(line[first : first + math.prod(shape)], shape)
        positions: Any = first
        for axis, (count, step) in enumerate(zip(shape, steps, strict=True), 1):
            along = xp.reshape(xp.arange(count), (count, *[1] * (len(shape) - axis)))
            positions = positions + along * step
        return line[positions]

    return view

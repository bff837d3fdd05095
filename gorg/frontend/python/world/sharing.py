"""Arrays that outlive a call and share memory, as after `self.head = self.buffer[:2]`.

The graph gives each array on its own. Where two are of one memory, or one is a view of an array
from outside, it gives the whole instead, and the host takes the views of that.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gorg.frontend.numpy import views
from gorg.frontend.python.libraries import library_of
from gorg.frontend.python.session import Session, need
from gorg.frontend.python.world import arrays, overlaps
from gorg.graph.node import Node, Variable
from gorg.graph.places import Memory, Place

if TYPE_CHECKING:
    from gorg.frontend.python.world.packing import Build, Given, Packer

_Step = Callable[[np.ndarray, "Given"], np.ndarray]


class Sharing:
    def __init__(self, session: Session, packer: Packer) -> None:
        self._session = session
        self._packer = packer
        self._seen: dict[Any, list[tuple[Any, list[Build]]]] = {}
        self._wholes: dict[Any, Build] = {}

    def build(self, value: Any, alone: Build, is_result: bool) -> Build:
        """`alone` gives an array with its elements."""
        owner = self._owner(value)
        root = self._root_of(owner)
        if owner is None or (is_result and root):
            return alone
        if isinstance(owner, Memory) and owner.is_outside and not (root and root.slot):
            return alone
        if root and root.slot:
            if not isinstance(value, Node) or not isinstance(root.get(), np.ndarray):
                return alone
            self._wholes.setdefault(owner, self._packer.object(root.slot))
        chosen = [alone]
        seen = self._seen.setdefault(owner, [])
        seen.append((value, chosen))
        if root or len({id(x) for x, _ in seen}) > 1:
            for other, cell in seen[-1:] if owner in self._wholes else seen:
                cell[0] = functools.partial(_viewed, self._whole(owner), self._steps(other))
        return lambda given: chosen[0](given)

    def is_needed(self, results: Sequence[Any]) -> bool:
        """Whether two of them are one array that the function has made, or views of one."""
        nodes = [x for x in results if isinstance(x, Node) and not views.is_scalar(x)]
        owners = [self._owner(x) or x for x in (*nodes, *filter(arrays.is_plain, results))]
        own = [id(x) for x in owners if not self._root_of(x) and not isinstance(x, Variable)]
        return len({*own}) < len(own)

    def _root_of(self, owner: Any) -> arrays.Root | None:
        """If it is from outside."""
        roots = self._session.arrays.outside
        return next((x for x in roots if x is owner or (x.memory and x.memory is owner)), None)

    def _owner(self, value: Any) -> Memory | arrays.Root | None:
        if arrays.is_plain(value):
            root = self._session.arrays.root_of(value)
            return (root.memory or root) if root.get().flags.c_contiguous else None
        place = value._place if isinstance(value, Node) else None
        return place.memory if isinstance(place, Place) and not views.is_scalar(value) else None

    def _whole(self, owner: Memory | arrays.Root) -> Build:
        if owner not in self._wholes:
            value = owner.read() if isinstance(owner, Memory) else owner.get()
            self._wholes[owner] = self._packer.node(value)
        return self._wholes[owner]

    def _steps(self, value: Any) -> list[_Step]:
        if isinstance(value, Node):
            assert isinstance(value._place, Place)
            return [self._step(value._place, k) for k in range(len(value._place.steps))]
        whole = self._session.arrays.root_of(value).get()
        offset = overlaps.address(value) - overlaps.address(whole)
        layout = value.shape, value.dtype
        strides = value.strides
        return [lambda x, _: np.ndarray(*layout, x, offset, strides)] * (value is not whole)

    def _step(self, place: Place, number: int) -> _Step:
        step = place.steps[number]
        if isinstance(step, views.Subscript):
            key = self._packer.pack(tuple(step.key))
            return lambda x, given: x[tuple(map(_as_index, key(given)))]
        if isinstance(step, views.Part):
            part = operator.attrgetter("real" if step.is_real else "imag")
            return lambda x, _: part(x)
        assert isinstance(step, views.Layout)
        function = step.function
        if isinstance(function, views.Again) and library_of(function.function) == "numpy":
            operands = self._packer.pack((tuple(function.args), dict(function.keywords)))
            return lambda x, given: views.Again(function.function, *operands(given))(x)
        if not views.is_numpys(place.memory, place.steps[: number + 1]):
            problem = "a view is kept that would no longer share memory with its array"
            need(list(place.memory.first.shape), problem, "keep a copy")
        return lambda x, _: np.asarray(function(x))


def _as_index(entry: Any) -> Any:
    return int(entry) if isinstance(entry, np.ndarray) and not entry.ndim else entry


def _viewed(whole: Build, steps: list[_Step], given: Given) -> Any:
    return functools.reduce(lambda x, step: step(x, given), steps, np.asarray(whole(given)))

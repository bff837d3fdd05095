"""Arrays that outlive a call and share memory, as after `self.head = self.buffer[:2]`.

The graph gives each array on its own. Where two are of one memory, or one is a view of an array
from outside, it gives the whole instead, and the host takes the views of that. Where the data
decides whether two are one, it gives their identities too.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from gorg.frontend.numpy import views
from gorg.frontend.python.libraries import library_of
from gorg.frontend.python.plans import Caution, Restart
from gorg.frontend.python.session import Session, need
from gorg.frontend.python.world import arrays, overlaps
from gorg.graph import hooks
from gorg.graph.node import Node, Variable
from gorg.graph.places import Memory, Place

if TYPE_CHECKING:
    from gorg.frontend.python.world.packing import Build, Given, Packer

_APART = "a view is kept that would no longer share memory with its array"

_Step = Callable[[np.ndarray, "Given"], np.ndarray]


@attrs.define
class _Kept:
    value: Any
    build: Build
    """Of the value, or if it has steps, of the array that they lead from."""
    steps: list[_Step] | None = None

    def __call__(self, given: Given) -> Any:
        if self.steps is None:
            return self.build(given)
        whole = np.asarray(self.build(given))
        return functools.reduce(lambda x, step: step(x, given), self.steps, whole)


class Sharing:
    def __init__(self, session: Session, packer: Packer) -> None:
        self._session = session
        self._packer = packer
        self._seen: dict[Any, list[_Kept]] = {}
        self._wholes: dict[Any, Build] = {}

    def build(self, value: Any, alone: Build, is_result: bool) -> Build:
        """`alone` gives an array with its elements."""
        owner = self._owner(value)
        root = self._root_of(owner)
        if owner is None or (is_result and root and root.is_argument):
            return alone
        if isinstance(owner, Memory) and owner.is_outside and not (root and root.slot):
            return alone
        if root and root.slot:
            if not isinstance(root.get(), np.ndarray):
                return alone
            self._wholes.setdefault(owner, self._packer.object(root.slot))
        seen = self._seen.setdefault(owner, [])
        seen.append(_Kept(value, alone))
        if isinstance(owner, Memory) and not root:
            self._identify(owner, is_result)
        if owner in self._wholes or len({id(x.value) for x in seen}) > 1:
            self._share(owner)
        return seen[-1]

    def _share(self, owner: Memory | arrays.Root) -> None:
        if owner not in self._wholes:
            value = owner.read() if isinstance(owner, Memory) else owner.get()
            self._wholes[owner] = self._packer.node(value)
        for kept in self._seen[owner]:
            if kept.steps is None:
                kept.steps = self._steps(kept.value)
            kept.build = self._wholes[owner]

    def _identify(self, memory: Memory, is_result: bool) -> None:
        """It may be an array from outside, or another one that outlives the call."""
        session = self._session
        outside = (x for x in session.arrays.outside if x.memory in memory.twins and x.slot)
        roots = [x for x in outside if not (is_result and x.is_argument)]
        others = [x for x in memory.twins if x in self._seen and not x.is_outside]
        if not roots and not others:
            return
        if any(root is span for root in roots for span, _ in session.arrays.spans.values()):
            problem = "an array is stored that may be one of several that overlap"
            need(None, problem, "store a copy")
        if not session.plan.is_numbered:
            session.plan.cautions.add(Caution.NUMBERS)
            raise Restart
        twins = [*others, *(x.memory for x in roots)]
        if any(hooks.identities.may_be_views(memory, x, are_results=is_result) for x in twins):
            need(None, _APART, "keep a copy", site=session.sites.get(memory))
        numbers = (hooks.identities.of_original(x.memory, x.birth) for x in roots)
        objects = {k: self._packer.object(x.slot) for k, x in zip(numbers, roots, strict=True)}  # type: ignore[arg-type]
        for each in (memory, *others):
            whole = self._wholes.get(each) or self._packer.node(each.read())
            options = objects if each is memory else {}
            self._wholes[each] = self.chosen(hooks.identities.of_memory(each), options, whole)
            self._share(each)

    def chosen(self, identity: Node | int, options: Mapping[int, Build], new: Build) -> Build:
        """The option with that identity, or else one new object for all that have it."""
        return functools.partial(_chosen, self._packer.pack(identity, is_result=True), options, new)

    def is_needed(self, results: Sequence[Any]) -> bool:
        """Whether one may share memory with another, or with what is outside and no argument."""
        nodes = [x for x in results if isinstance(x, Node) and not views.is_scalar(x)]
        owners = [self._owner(x) or x for x in (*nodes, *filter(arrays.is_plain, results))]
        own = [x for x in owners if not self._root_of(x) and not isinstance(x, Variable)]
        known = {*map(id, own)}
        twins = [twin for x in own if isinstance(x, Memory) for twin in x.twins]
        roots = map(self._root_of, (*owners, *twins))
        if any(root and not root.is_argument for root in roots):
            return True
        return len(known) < len(own) or not known.isdisjoint(map(id, twins))

    def _root_of(self, owner: Any) -> arrays.Root | None:
        """If it is from outside."""
        roots = self._session.arrays.outside
        return next((x for x in roots if x is owner or (x.memory and x.memory is owner)), None)

    def _owner(self, value: Any) -> Memory | arrays.Root | None:
        if arrays.is_plain(value):
            root = self._session.arrays.root_of(value)
            is_known = root.get().flags.c_contiguous or root.get() is value
            return (root.memory or root) if is_known else None
        place = value._place if isinstance(value, Node) else None
        if not isinstance(place, Place) or views.is_scalar(value) or views.is_copy(place):
            return None
        return place.memory

    def _steps(self, value: Any) -> list[_Step]:
        if isinstance(value, Node):
            assert isinstance(value._place, Place)
            return [self._step(value._place, k) for k in range(len(value._place.steps))]
        whole = self._session.arrays.root_of(value).get()
        offset = overlaps.address(value) - overlaps.address(whole)
        layout = value.shape, value.dtype, offset, value.strides, value.flags.writeable
        return [] if value is whole else [lambda x, _: _strided(x, *layout)]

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
        if isinstance(function, views.Again):
            own = function.function
            call = attrs.evolve(
                function, function=own if library_of(own) == "numpy" else getattr(np, function.name)
            )
            args = self._packer.pack(tuple(function.args))
            named = self._packer.pack(dict(function.keywords))
            return lambda x, given: attrs.evolve(call, args=args(given), keywords=named(given))(x)
        if not views.is_numpys(place.memory, place.steps[: number + 1]):
            need(list(place.memory.first.shape), _APART, "keep a copy")
        return lambda x, _: np.asarray(function(x))


def _strided(
    whole: np.ndarray, shape: Any, dtype: Any, offset: int, strides: Any, is_writeable: bool
) -> np.ndarray:
    part = np.ndarray(shape, dtype, whole, offset, strides)
    part.flags.writeable &= is_writeable
    return part


def _as_index(entry: Any) -> Any:
    return int(entry) if isinstance(entry, np.ndarray) and not entry.ndim else entry


def _chosen(identity: Build, options: Mapping[int, Build], new: Build, given: Given) -> Any:
    number = int(identity(given))
    if number in options:
        return options[number](given)
    made = new(given)
    return made if number % 2 else given.made.setdefault(("identity", number), made)

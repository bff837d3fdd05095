"""What a native loop, or a branch on data, appends to a list.

The list gets one item, a `Run`, which has a column of rows for each array in the items. Rows that
were not appended after all are masked, and are left out once something reads the run.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

import attrs
import numpy as np

from gorg import tree
from gorg.frontend.numpy import views
from gorg.frontend.python.control.regions import Region
from gorg.frontend.python.control.shots import single
from gorg.frontend.python.session import StandIn, current, need
from gorg.frontend.python.world import packing
from gorg.frontend.python.world.guards import is_atom, same
from gorg.frontend.python.world.locations import Tail
from gorg.graph.node import Node, as_node, splat
from gorg.graph.places import Memory, Place
from gorg.graph.symbolic import SymbolicSize
from gorg.ops import namespace as xp
from gorg.ops import numbers
from gorg.types.local_sizes import locals_in

_ADVICE = "append values of one type, or fill an array"


@attrs.frozen
class Leaf:
    """In the form of an item: it takes one column."""

    is_number: bool = attrs.field(eq=False)


@attrs.frozen
class Fixed:
    value: Any = attrs.field(eq=attrs.cmp_using(eq=same))


@attrs.frozen
class Nest:
    structure: tree.Structure | None
    """None for a list that is itself a run. Its columns then have one more axis."""
    parts: tuple[Form, ...]


Form: TypeAlias = Leaf | Fixed | Nest


class Unfinished(StandIn):
    """What earlier turns of a loop have appended, of which it carries the last few if any."""

    is_run = True

    def __init__(self, site: str) -> None:
        self.site = site
        self.last: list[Any] = []
        self.length: Any = None
        """Of the list up to here, if the loop carries that."""

    def parts(self) -> Iterable[Any]:
        return ()

    def refuse(self, *_: Any) -> NoReturn:
        problem = "a list is read in the loop that appends to it, and not just at its end"
        need(None, problem, "fill an array", site=self.site)

    packed = refuse


@attrs.frozen(eq=False)
class Run(StandIn):
    form: Form
    columns: Sequence[Node]
    count: Any
    """Of the rows."""
    mask: Node | None = None
    sources: frozenset[Memory] = frozenset()
    """The arrays that its items are, and would change with."""
    site: str | None = None
    witness: Memory | None = None
    """A twin of those."""

    is_run = True

    def parts(self) -> Iterable[Any]:
        return *self.columns, self.mask

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        problem = "a list that grows with the data is used in a way that needs its items"
        need(None, problem, "make it an array first, with np.array", site=self.site)

    __bool__ = __array__ = __deepcopy__ = __float__ = __iter__ = refuse

    def watched(self, sources: Iterable[Memory]) -> Run:
        own = frozenset(sources)
        witness = Memory(splat(()), float("inf"))
        witness.link(dict.fromkeys(own))
        if self.site:
            current().sites[witness] = self.site
        return attrs.evolve(self, sources=own, witness=witness)

    @functools.cached_property
    def _dense(self) -> Run:
        if self.mask is None:
            return self
        columns = [column[self.mask] for column in self.columns]
        count = self.mask[self.mask].shape[0]
        return attrs.evolve(self, columns=columns, count=count, mask=None)

    def dense(self) -> Run:
        if self.witness:
            self.witness.read()
        return self._dense

    def length(self) -> Any:
        return self._dense.count

    def element(self, position: Any) -> Any:
        parts = [column[position] for column in self.dense().columns]
        found = _filled(self.form, iter(parts), self.site)
        for part in parts:
            if isinstance(part._place, Place):
                part._place.memory.link(dict.fromkeys(self.sources))
        return found

    def part(self, key: slice) -> Run:
        run = self.dense()
        if not run.columns:
            self.refuse()
        columns = [views.fresh(column[key]) for column in run.columns]
        return attrs.evolve(run, columns=columns, count=columns[0].shape[0]).watched(run.sources)

    def unzipped(self) -> list[Run]:
        """For each place in its items, which are tuples or lists, the run of what is there."""
        run = self.dense().watched(self.sources)
        structure = run.form.structure if isinstance(run.form, Nest) else None
        if not isinstance(run.form, Nest) or not structure or structure.kind not in (list, tuple):
            self.refuse()
        columns = iter(run.columns)
        widths = ((form, range(_width(form))) for form in run.form.parts)
        return [attrs.evolve(run, form=x, columns=[next(columns) for _ in k]) for x, k in widths]

    def array(self) -> Node:
        """`np.array` of its items."""
        return views.fresh(self._stacked(self.form, iter(self.dense().columns), 1))

    def _stacked(self, form: Form, columns: Iterator[Node], axis: int) -> Node:
        match form:
            case Leaf():
                return next(columns)
            case Nest(None, (part,)):
                return self._stacked(part, columns, axis + 1)
            case Nest(tree.Structure(type() as kind), parts) if parts and issubclass(
                kind, list | tuple
            ):
                return xp.stack([self._stacked(x, columns, axis) for x in parts], axis=axis)
        self.refuse()

    def packed(self, packer: packing.Packer, is_result: bool) -> packing.Build:
        run = self.dense()
        if not is_result and any(x.is_outside for x in self.sources):
            problem = "a list that grows with the data would keep an array from outside"
            need(None, problem, "append a copy", site=self.site)
        count = packer.node(run.count)
        columns = [*map(packer.node, run.columns)]

        def build(given: packing.Given) -> list[Any]:
            arrays = [column(given) for column in columns]
            return _items(run.form, arrays, int(count(given)), is_result)

        return build


def _items(form: Form, columns: Sequence[Any], count: int, is_result: bool) -> list[Any]:
    def item(form: Form, parts: Iterator[Any]) -> Any:
        match form:
            case Leaf(is_number):
                part = next(parts)
                return part.item() if is_number and not is_result else part
            case Fixed(value):
                return value
            case Nest(None, (inner,)):
                rows = [next(parts) for _ in range(_width(inner))]
                return _items(inner, rows, len(rows[0]), is_result)
        assert form.structure is not None
        return packing.filled(form.structure, [item(part, parts) for part in form.parts])

    return [item(form, (column[k] for column in columns)) for k in range(count)]


def _width(form: Form) -> int:
    return sum(map(_width, form.parts)) if isinstance(form, Nest) else isinstance(form, Leaf)


def _filled(form: Form, parts: Iterator[Node], site: str | None) -> Any:
    match form:
        case Leaf(is_number):
            part = next(parts)
            if part.shape != ():
                part._place = Place(Memory(part, part._serial), is_writeable=False)
                current().sites[part._place.memory] = site
            return numbers.number(part) if is_number else part
        case Fixed(value):
            return value
        case Nest(None, (inner,)):
            columns = [next(parts) for _ in range(_width(inner))]
            return copied(with_run([], Run(inner, columns, columns[0].shape[0], site=site)), site)
    assert form.structure is not None
    found = packing.filled(form.structure, [_filled(x, parts, site) for x in form.parts])
    return copied(found, site)


def copied(container: Any, site: str | None) -> Any:
    """Note that it and a copy stand for one object, so that neither may be changed."""
    session = current()
    if not isinstance(container, tuple):
        session.shared[id(container)] = container, site
    return session.outside.made(container, depth=0)


def with_run(items: list[Any], run: Run | Unfinished) -> list[Any]:
    items.append(run)
    current().with_runs[id(items)] = items
    return current().outside.made(items, depth=0)  # type: ignore[no-any-return]


def holding(kind: type, run: Run) -> Any:
    """A list or a tuple of just its items."""
    items = current().outside.made(kind([run]), depth=0)
    current().with_runs[id(items)] = items
    return items


def has_runs(value: Any) -> bool:
    return current().has_runs(value)


def _split(value: Any, leaves: list[Node], sources: set[Memory], site: str | None) -> Form:
    value = single(value)
    if isinstance(value, np.ndarray):
        value = current().arrays.lifted(value)
    if isinstance(value, Node | SymbolicSize | np.number | np.bool_) or numbers.is_number(value):
        is_array = isinstance(value, Node) and not views.is_scalar(value)
        place = views.place_of(value) if is_array else None
        sources.update([place.memory, *place.memory.twins] if place else ())
        leaves.append(as_node(value))
        return Leaf(numbers.is_number(value))
    if is_atom(value):
        return Fixed(value)
    if has_runs(value):
        run = whole(value)
        if run.mask is not None or not run.columns:
            run.refuse()
        copied(value, site)
        leaves += run.columns
        sources |= run.sources
        return Nest(None, (run.form,))
    found = packing.opened(value)
    if found is None:
        need(
            None, f"a list of {type(value).__name__}s would grow with the data", _ADVICE, site=site
        )
    copied(value, site)
    return Nest(found[0], tuple(_split(part, leaves, sources, site) for part in found[1]))


def _merged(first: Form, other: Form) -> Form:
    if isinstance(first, Leaf) and isinstance(other, Leaf):
        return Leaf(first.is_number and other.is_number)
    if isinstance(first, Nest) and isinstance(other, Nest):
        return Nest(first.structure, tuple(map(_merged, first.parts, other.parts)))
    return first


def _run_of(item: Any, site: str | None) -> Run:
    if isinstance(item, Unfinished):
        item.refuse()
    if isinstance(item, Run):
        if item.witness:
            item.witness.read()
        return item
    leaves: list[Node] = []
    sources: set[Memory] = set()
    form = _split(item, leaves, sources, site)
    return Run(form, [leaf[None] for leaf in leaves], 1, None, frozenset(sources), site)


def joined(items: Sequence[Any], site: str | None = None) -> Run:
    """Items and runs as one run. There is at least one."""
    site = site or next((x.site for x in items if hasattr(type(x), "is_run") and x.site), None)
    parts = [_run_of(item, site) for item in items]
    if len(parts) == 1:
        return parts[0]
    shapes = [[column.type.shape.sizes[1:] for column in x.columns] for x in parts]
    if any(x.form != parts[0].form for x in parts) or any(x != shapes[0] for x in shapes):
        need(
            None, "the items of a list that grows with the data differ in type", _ADVICE, site=site
        )
    columns = [xp.concat(some) for some in zip(*(x.columns for x in parts), strict=True)]
    is_masked = any(x.mask is not None for x in parts)
    mask = xp.concat([*map(_mask_of, parts)]) if is_masked else None
    form = functools.reduce(_merged, (x.form for x in parts))
    sources = frozenset().union(*(x.sources for x in parts))
    return Run(form, columns, sum(x.count for x in parts), mask, sources, site)


def whole(items: list[Any]) -> Run:
    current().outside.survey(items)
    return items[0] if len(items) == 1 and isinstance(items[0], Run) else joined(items)


def _mask_of(run: Run) -> Node:
    return xp.ones(run.count, bool) if run.mask is None else run.mask


def appended(region: Region, tail: Tail, skipped: int = 0) -> list[Run]:
    """What has been appended in the region, as one run if anything."""
    entries = region.session.entries[region.mark :]
    start = next(before for location, before in entries if location.key == tail.key)
    items = tail.owner[start + skipped :]
    if not items:
        return []
    run = joined(items, region.site)
    if any(
        id(getattr(x, "owner", None)) in region.session.shared for x in region.changed().values()
    ):
        need(
            None,
            "a container is changed and is also appended to a list",
            "append a copy",
            site=run.site,
        )
    shapes = [x.type.shape.sizes for x in (*run.columns, _mask_of(run))]
    if any(map(region.binds, locals_in(size for shape in shapes for size in shape))):
        problem = "the size of what is appended to a list would depend on the data or the turn"
        need(None, problem, _ADVICE, site=run.site)
    return [run]


class Segments:
    """What each arm of a branch appends to one list. The other arm gives masked rows for it."""

    def __init__(self, region: Region, tail: Tail, arms: Sequence[Sequence[Run]]) -> None:
        self._region = region
        self._tail = tail
        self._runs = {path: found[0] for path, found in enumerate(arms) if found}
        first, *others = self._runs.values() or [None]
        self._is_shared = bool(others) and _outline(first) == _outline(others[0])

    def pack(self, path: int) -> list[Node]:
        if self._is_shared:
            run = self._runs[path]
            return [*run.columns, _mask_of(run)]
        nodes: list[Node] = []
        for own, run in self._runs.items():
            parts = [*run.columns, _mask_of(run)]
            nodes += parts if own == path else (splat(x.type.shape, x.dtype) for x in parts)
        return nodes

    def append(self, nodes: Iterator[Node]) -> None:
        runs = list(self._runs.values())
        sources = frozenset().union(*(run.sources for run in runs))
        sources = sources.union(*(x.twins for x in sources))  # The join may have made some.
        is_dense = self._is_shared and all(run.mask is None for run in runs)
        for run in runs[:1] if self._is_shared else runs:
            columns = [next(nodes) for _ in run.columns]
            mask = next(nodes)
            new = attrs.evolve(run, columns=columns, mask=None if is_dense else mask)
            self._region.session.announce(self._tail)
            with_run(self._tail.owner, new.watched(sources))


def _outline(run: Any) -> Any:
    return run.form, [x.type for x in (*run.columns, _mask_of(run))]


def after_loop(run: Run, stacks: Iterator[Node], turns: Any) -> Run:
    """From the run of one turn, and the stack of each of its `parts`."""

    def rows(stack: Node) -> Node:
        _, each, *rest = stack.shape
        return (
            stack[:, 0]
            if type(each) is int and each == 1
            else xp.reshape(stack, (turns * each, *rest))
        )

    columns = [rows(next(stacks)) for _ in run.columns]
    mask = None if run.mask is None else rows(next(stacks))
    return attrs.evolve(run, columns=columns, count=turns * run.count, mask=mask)

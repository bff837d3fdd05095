"""Freeing scatters from the copy that they start from, so that changing a slice costs the slice."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import attrs

from gorg.ir import expr, fuse, loops, stages
from gorg.ir.expr import Buffer, Load
from gorg.ir.loops import Kernel, Launch, Store
from gorg.ir.stages import Home, Stage


def copied(launch: Launch) -> Buffer | None:
    """What the launch makes a copy of, if that is all it does."""
    if isinstance(launch, Kernel) and launch.kind == "map":
        match launch.nests[0].values:
            case [Load(buffer=source) as load] if stages.is_pointwise(load):
                return source if source.shape == launch.writes[0].shape else None
    return None


def chain(
    launches: Sequence[Launch], kept: Collection[Buffer], variables: Collection[Buffer]
) -> list[Launch]:
    """A scatter that is the last to read another's result goes on in the same buffer.

    One that starts from one of `variables` is made ready for the memory plan to do likewise.
    """
    scatters = [x for x in launches if isinstance(x, Kernel) and x.kind == "scatter"]
    copies = {loops.buffers_of(x)[1][0]: (x, source) for x in launches if (source := copied(x))}
    starts = {x: copies[x.writes[0]] for x in scatters if x.writes[0] in copies}
    free = {scatter.writes[0] for scatter in scatters}.difference(kept)
    last_reader: dict[Buffer, Launch] = {}
    for launch in launches:
        reads = loops.buffers_of(launch)[0]
        if not isinstance(launch, Kernel):  # Only a kernel can be told that a buffer has moved.
            free.difference_update(reads)
        elif launch in starts:
            reads = [*reads, starts[launch][1]]
        last_reader.update(dict.fromkeys(reads, launch))

    replaced: dict[Launch, Sequence[Launch]] = {}
    successors: dict[Buffer, Buffer] = {}
    origins: dict[Buffer, Buffer] = {}
    for scatter, (copy, source) in starts.items():
        # A swap's second scatter reads the variable that the first one would change.
        origin = origins[scatter.writes[0]] = origins.get(source, source)
        parts = _read_first(scatter, {source, origin})
        if source in variables:
            replaced[scatter] = parts
        elif source in free and last_reader[source] is scatter and source not in parts[-1].reads:
            successors[source], replaced[copy], replaced[scatter] = scatter.writes[0], (), parts

    homes: dict[Buffer, Home] = {}
    for source, buffer in reversed(successors.items()):
        homes[source] = homes.get(buffer, Home(buffer))
    return loops.moved((part for x in launches for part in replaced.get(x, [x])), homes)


def _read_first(scatter: Kernel, sources: Collection[Buffer]) -> list[Kernel]:
    """If its updates depend on `sources`, they are all computed before the first is made."""
    (nest,) = scatter.nests
    ((target, value),) = zip(nest.targets, nest.values, strict=True)
    if all(load.buffer not in sources for load in expr.loads([value])):
        return [scatter]
    updates = Buffer(value.dtype, tuple(axis.extent for axis in nest.axes))
    store = Store(target, expr.load(updates, stages.own_index(updates)))
    return [
        fuse.kernel_of([Stage(updates, value, " ".join(scatter.labels))], [updates]),
        attrs.evolve(scatter, nests=(attrs.evolve(nest, stores=(store,)),)),
    ]

"""Freeing scatters from the copy that they start from, so that changing a slice costs the slice.

    map_0:
      for i0 < 1000
        tmp0[i0] = in0[i0]
    scatter_1:
      for i0 < 50
        tmp0[i0] = in1[i0]
    map_2:
      for i0 < 1000
        out0[i0] = tmp0[i0]
    scatter_3:
      for i0 < 50
        out0[i0 + 50] += in1[i0]

becomes

    map_0:
      for i0 < 1000
        out0[i0] = in0[i0]
    scatter_1:
      for i0 < 50
        out0[i0] = in1[i0]
    scatter_2:
      for i0 < 50
        out0[i0 + 50] += in1[i0]

A scatter that is the last to read another's result goes on in the same buffer. One that starts from
a variable or a carry is made ready for `place_updates` to do likewise.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import attrs

from gorg.ir import expr, kernels, regions, stages
from gorg.ir.expr import Buffer
from gorg.ir.kernels import Kernel, Launch, Store
from gorg.ir.passes import fuse
from gorg.ir.regions import Destination
from gorg.ir.scope import Scope, each_block
from gorg.ir.stages import Stage


@each_block
def chain_scatters(launches: Sequence[Launch], scope: Scope) -> Sequence[Launch]:
    scatters = [x for x in launches if isinstance(x, Kernel) and x.kind == "scatter"]
    if not scatters:
        return launches
    copies = {x.writes[0]: x for x in launches if kernels.copied(x)}
    sources = {x: copies[x.writes[0]].reads[0] for x in scatters if x.writes[0] in copies}
    last_reader = _last_readers(launches, sources)
    movable = set(regions.writes(scatters)) - scope.kept - kernels.pinned(launches)

    replacements: dict[Launch, Sequence[Launch]] = {}
    successors: dict[Buffer, Buffer] = {}
    roots: dict[Buffer, Buffer] = {}  # What the first scatter of each chain starts from.
    for scatter, source in sources.items():
        (result,) = scatter.writes
        roots[result] = roots.get(source, source)
        # A swap's second scatter reads the variable that the first one would change.
        parts = _read_first(scatter, {source, roots[result]})
        if source in scope.updates:
            replacements[scatter] = parts
        elif source in movable and last_reader[source] is scatter:
            if source in parts[-1].reads:  # Its indices would change under it.
                continue
            successors[source] = result
            replacements[copies[result]] = ()
            replacements[scatter] = parts

    # Every buffer of a chain becomes the last one.
    destinations: dict[Buffer, Destination] = {}
    for source, result in reversed(successors.items()):
        destinations[source] = destinations.get(result, Destination(result))
    replaced = (part for launch in launches for part in replacements.get(launch, [launch]))
    return kernels.moved(replaced, destinations)


def _last_readers(
    launches: Sequence[Launch], sources: Mapping[Kernel, Buffer]
) -> dict[Buffer, Launch]:
    """A scatter counts as reading what it starts from, as it will without the copy."""
    found: dict[Buffer, Launch] = {}
    for launch in launches:
        found.update(dict.fromkeys(launch.reads, launch))
        if isinstance(launch, Kernel) and launch in sources:
            found[sources[launch]] = launch
    return found


def _read_first(scatter: Kernel, sources: Collection[Buffer]) -> list[Kernel]:
    """If its updates depend on `sources`, they are all computed before the first is made."""
    (nest,) = scatter.nests
    (store,) = nest.stores
    if all(load.buffer not in sources for load in expr.loads([store.value])):
        return [scatter]
    update = stages.temporary(store.value.dtype, nest.axes)
    computing = Stage(update.buffer, store.value, " ".join(scatter.labels))
    storing = Store(store.target, update)
    return [
        fuse.kernel_of([computing], [update.buffer]),
        scatter.with_nests([attrs.evolve(nest, stores=(storing,))]),
    ]

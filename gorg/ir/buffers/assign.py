"""Giving values their memory, so that an update costs what it changes, at any depth.

    map_0:
      for i0 < n
        tmp0[i0] = in0[i0]
    loop t0 < n:
      carry out0 from tmp0
      map_1:
        for i0 < n
          tmp1[i0] = out0[i0]
      map_2:
        for one point
          tmp2[0] = out0[t0]
          tmp3[0] = min(max(i64((0.0 < out0[t0])), 0), 1)
      default tmp4 = tmp1
      if tmp3 == 0:
      if tmp3 == 1:
        map_3:
          for i0 < n
            tmp5[i0] = out0[i0]
        scatter_4:
          for one point
            tmp5[t0] = (2.0 * tmp2[0])
        map_5:
          for i0 < n
            tmp6[i0] = tmp5[i0]
        export tmp4 = tmp6
      next out0 = tmp4

becomes

    map_0:
      for i0 < n
        out0[i0] = in0[i0]
    loop t0 < n:
      map_1:
        for one point
          tmp2[0] = out0[t0]
          tmp3[0] = min(max(i64((0.0 < out0[t0])), 0), 1)
      if tmp3 == 0:
      if tmp3 == 1:
        scatter_2:
          for one point
            out0[t0] = (2.0 * tmp2[0])

Until here each buffer holds one value, and there is a copy wherever one may change: before a
scatter, a loop or a branch, and at the end of a body. Those three *mutate* the buffers that the
copies initialise. A copy can be left out if nothing else needs its source afterwards, and then the
two are one buffer.

Each block is done on its own, from the inside out. It owns what it makes, and its *homes*: the
variables, arguments, carries or results of a branch that it is to leave with new values.
`placement.py` orders the launches so that a value's readers come before what overwrites it. A new
value that ends up in other memory than its home changes places with that, or if it is small is
copied.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

import attrs

from gorg.ir import kernels, regions, stages
from gorg.ir.buffers import rollback
from gorg.ir.buffers.placement import Placement, Rules, is_small
from gorg.ir.buffers.renaming import copy_kernel, copy_to_window, pinned, renamed
from gorg.ir.buffers.ties import with_ties
from gorg.ir.expr import Buffer
from gorg.ir.kernels import Kernel, Launch, Nest, Store, Swap
from gorg.ir.regions import Block, Branch, Destination, Loop, Window
from gorg.ir.scope import Scope
from gorg.types.local_sizes import locals_in


def assign_buffers(launches: Sequence[Launch], scope: Scope) -> Sequence[Launch]:
    arguments = frozenset(scope.interface.overwritten)
    rules = Rules(is_outermost=True, is_in_loop=False, arguments=arguments)
    return _Assignment().block(with_ties(launches), scope.updates, scope.exports, rules)


class _Assignment:
    def __init__(self) -> None:
        self._mobile: set[Buffer] = set()
        """The buffers that are swapped or that grow. A result, a variable or an argument can do
        neither."""

    def block(
        self,
        launches: Sequence[Launch],
        updates: Mapping[Buffer, Buffer],
        exports: Mapping[Buffer, Destination],
        rules: Rules,
    ) -> list[Launch]:
        """`updates` has the new value for each home."""
        launches = [self._inside(launch, rules) for launch in launches]
        launches, sources = _without_last_copies(launches, updates, exports, rules)
        updates = {home: sources.get(new, new) for home, new in updates.items()}
        exports = {sources.get(own, own): place for own, place in exports.items()}
        placement = Placement(launches, updates, exports.keys(), rules, self._mobile)
        order = placement.ordered()
        memory = placement.memory
        self._mobile.update([memory[x] for x in memory if x in self._mobile])

        # Memory that has no other use is given up for the destination's.
        final: dict[Buffer, Destination] = {}
        fixed = {memory.get(x, x) for x in pinned(order)} if exports else set()
        # An output that grows has room for this turn only after the last barrier.
        end = max((k + 1 for k, x in enumerate(order) if kernels.is_barrier(x)), default=0)
        early = {memory.get(x, x) for x in regions.writes(order[:end])}
        for own, place in exports.items():
            if isinstance(place, Window) and any(x != 0 for x in place.skipped):
                order.append(copy_to_window(place, own))
                continue
            held = memory.get(own, own)
            is_in_time = place.buffer not in self._mobile or held not in early
            if is_in_time and self._can_move(held, place, rules, fixed) and held not in updates:
                final[held] = place
                continue
            if held is place.buffer:
                final[held] = Destination(Buffer(held.dtype, held.shape))
            stand_in = Buffer(own.dtype, own.shape)
            order.append(copy_kernel(stand_in, own))
            final[stand_in] = place
        self._mobile.update([final[x].buffer for x in final if x in self._mobile])

        moves = {home: memory.get(new, new) for home, new in updates.items()}
        moves = {home: held for home, held in moves.items() if held is not home}
        last = self._moving(moves, rules)
        places = {value: final.get(held, Destination(held)) for value, held in memory.items()}
        order = renamed(order, final | places)
        if rules.is_outermost:
            order = rollback.with_rollback(order, updates.keys() - rules.arguments)
        return order + last

    def _can_move(self, held: Buffer, place: Destination, rules: Rules, fixed: set[Buffer]) -> bool:
        if place != Destination(place.buffer):
            return held not in self._mobile and held not in fixed
        return held not in self._mobile or not rules.is_outermost

    def _inside(self, launch: Launch, outer: Rules) -> Launch:
        if not isinstance(launch, Loop | Branch):
            return launch
        rules = Rules(is_outermost=False, is_in_loop=outer.is_in_loop or isinstance(launch, Loop))
        grown = (x for x in launch.writes if not set(launch.sizes).isdisjoint(locals_in(x.shape)))
        self._mobile.update(grown)

        def placed(block: Block[Launch]) -> Block[Launch]:
            if isinstance(launch, Loop):
                updates = launch.updates
                exports = dict(block.exports)
            else:
                homes = launch.defaults
                updates = {y.buffer: x for x, y in block.exports.items() if y.buffer in homes}
                exports = {x: y for x, y in block.exports.items() if y.buffer not in homes}
            steps = self.block(block.steps, updates, exports, rules)
            written = {place.buffer: Destination(place.buffer) for place in block.exports.values()}
            return Block(tuple(steps), written)

        done = launch.map_blocks(placed)
        if isinstance(done, Branch):
            return done
        carries = tuple(attrs.evolve(carry, following=carry.current) for carry in done.carries)
        return attrs.evolve(done, carries=carries)

    def _moving(self, moves: Mapping[Buffer, Buffer], rules: Rules) -> list[Launch]:
        """Leaves each home with what the other buffer holds now, which may be another home."""
        found: list[Launch] = []
        together: dict[object, list[Store]] = defaultdict(list)
        entangled = moves.keys() & moves.values()
        now = dict(moves)
        for home, held in moves.items():
            if 0 in home.shape or now[home] is home:
                continue
            if not rules.is_outermost and not is_small(home):
                found.append(Swap(home, now[home]))
                self._mobile.update([home, now[home]])
                now = {x: now[home] if y is home else y for x, y in now.items()}
            elif home in entangled or held in entangled:
                together[home.shape].append(Store(stages.own_load(home), stages.own_load(held)))
            else:
                found.append(copy_kernel(home, held, "update"))
        for stores in together.values():  # A kernel reads a point before it stores to it.
            nest = Nest(stages.axes_of(stores[0].target.buffer.shape), tuple(stores))
            found.append(Kernel("map", (nest,), ("update",)))
        return found


def _without_last_copies(
    launches: Sequence[Launch],
    updates: Mapping[Buffer, Buffer],
    exports: Mapping[Buffer, Destination],
    rules: Rules,
) -> tuple[list[Launch], dict[Buffer, Buffer]]:
    """Where the block gives a mere copy of what it owns, it can give that. Also says which."""
    kept = {*updates.values(), *exports}
    owned = set(regions.writes(launches))
    used = {*regions.reads(launches), *(x for y in launches for x in kernels.mutated(y))}
    new_values = set() if rules.is_outermost else set(updates.values())
    sources: dict[Buffer, Buffer] = {}
    remaining = []
    for launch in launches:
        source = kernels.copied(launch)
        if source is not None and source not in kept and not is_small(source):
            (copy,) = launch.writes
            is_owned = source in owned or (source in updates and copy in new_values)
            if is_owned and copy in kept and copy not in used:
                sources[copy] = source
                kept.add(source)
                continue
        remaining.append(launch)
    return remaining, sources

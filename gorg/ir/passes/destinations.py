"""Computing what a block exports, and the first value of each carry, right where it is wanted.

    map_0:
      for one point
        tmp0[0] = 0.0
    loop t0 < n:
      carry tmp1 from tmp0
      map_1:
        for one point
          tmp2[0] = (tmp1[0] + in0[t0])
      map_2:
        for one point
          tmp3[0] = tmp1[0]
      export out0[t0] = tmp3
      next tmp1 = tmp2

becomes

    map_0:
      for one point
        tmp1[0] = 0.0
    loop t0 < n:
      map_1:
        for one point
          tmp2[0] = (tmp1[0] + in0[t0])
      map_2:
        for one point
          out0[t0] = tmp1[0]
      next tmp1 = tmp2

`Builder` gives each of those a buffer that only one stage uses, so the move is always safe.
"""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from gorg.ir import kernels
from gorg.ir.kernels import Launch
from gorg.ir.regions import Block, Branch, Destination, Loop
from gorg.ir.scope import Scope, each_block


@each_block
def write_to_destinations(launches: Sequence[Launch], scope: Scope) -> Sequence[Launch]:
    moves = {own: place for own, place in scope.exports.items() if own is not place.buffer}
    for launch in launches:
        if isinstance(launch, Loop):
            moves |= {carry.initial: Destination(carry.current) for carry in launch.carries}
    return [_after_moves(launch) for launch in kernels.moved(launches, moves)]


def _after_moves(launch: Launch) -> Launch:
    """A loop or a branch that says where its buffers have gone."""
    if isinstance(launch, Loop):
        carries = tuple(attrs.evolve(carry, initial=carry.current) for carry in launch.carries)
        launch = attrs.evolve(launch, carries=carries)
    return launch.map_blocks(_exporting_in_place) if isinstance(launch, Loop | Branch) else launch


def _exporting_in_place(block: Block[Launch]) -> Block[Launch]:
    exports = {place.buffer: Destination(place.buffer) for place in block.exports.values()}
    return attrs.evolve(block, exports=exports)

"""Taking any of the cost model's candidates, since each must give the right result."""

import contextlib
import random
from unittest import mock

from gorg.backends.llvm import backend, module
from gorg.ir.passes import batches, forms
from gorg.ir.tiling import interiors, tiles


def cut_into_batches(height):
    """Every loop that has a batch."""
    return mock.patch.multiple(
        batches, _LEAST_TURNS=0, _MOST_WASTE=float("inf"), _height=lambda *_: height
    )


@contextlib.contextmanager
def chosen_at_random(seed):
    """Small kernels get tiles, interiors and strips too. Modules are not cached."""
    draw = random.Random(seed)

    def any_tile(nest, machine):
        found = list(tiles.candidates(nest, machine))
        axis = draw.choice(list(dict.fromkeys(tile.axis for tile in found)))
        return draw.choice([tile for tile in found if tile.axis is axis])

    def compiled(draft, target):
        return module.generate(draft.program, target).compiled()

    with (
        mock.patch.object(tiles, "best", any_tile),
        mock.patch.object(tiles, "LEAST_CYCLES", 0),
        mock.patch.object(interiors, "_MOST_MARGIN", 2),
        mock.patch.object(interiors, "_LEAST_VECTORS", 0),
        mock.patch.object(forms, "_cheapest", lambda x, others, _: draw.choice([x, *others])),
        cut_into_batches(draw.choice([2, 3, 5])),
        mock.patch.object(backend, "_cached", compiled),
    ):
        yield

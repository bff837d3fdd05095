"""A whole random graph, from a seed."""

import contextlib
import warnings

import gorg
from tests.random_graphs import basic, control, networks, tabled, transforms
from tests.random_graphs.drawing import Drawing, Unsuitable, is_inexact, is_number, sizes_of

_MOVES = basic.MOVES | tabled.MOVES | networks.MOVES | control.MOVES | transforms.MOVES


class RandomGraph(Drawing):
    """Besides what a drawing has, `outputs` and `updates`. `length` cuts it short."""

    def __init__(self, seed, length=None):
        super().__init__(seed, _MOVES)
        drawn = self.random.choice([2, 3, 5, 8, 12, 20])
        self.updates = {}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", gorg.BroadcastWarning)
            self.grow(min(drawn, length or drawn))
            for variable in self.variables:
                with contextlib.suppress(Unsuitable):
                    self.updates |= {variable: self._update(variable)} if self.chance(0.6) else {}
        used = {operand for node in self.pool for operand in node.inputs}
        self.outputs = [x for x in self.pool if self.chance(0.1 if x in used else 0.8)]
        self.outputs.append(self.pool[-1])

    def _update(self, variable):
        def suits(node):
            is_safe = node in self.exact or is_inexact(variable)
            return sizes_of(node) == sizes_of(variable) and is_safe

        source = self.pick(suits)
        new = source.astype(variable.dtype)
        if variable.ndim and self.chance(0.2):
            new = gorg.flip(new)
        if is_number(variable) and self.chance(0.5):
            new = variable - new
        self.exact.update([new] if source in self.exact else [])
        return new

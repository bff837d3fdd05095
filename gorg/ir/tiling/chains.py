"""How long a turn waits for its own results, and how many vectors it takes to fill that time.

A CPU runs ahead into the next turns only as far as its schedulers hold instructions. So a long
chain, such as `log(1 + exp(tanh(x)))`, leaves its units idle unless several vectors go in step.
"""

from __future__ import annotations

import attrs

from gorg.ir import primitives
from gorg.ir.expr import Apply, Axis, Expr
from gorg.ir.primitives import FUNCTION_COST
from gorg.ir.tiling.costs import INSTRUCTION, Body, Machine

# On a Zen 5, four vectors in step gained nothing on one function, and 1.5x to 1.7x on three.
_WAITING_INSTRUCTIONS = 96
_CYCLES_PER_LINK = 2
# What each vector of a chain keeps in registers.
_REGISTERS_EACH = 8
# Twice the vectors are worth their code if a turn then takes at most this many times as long.
_MOST_GROWTH = 1.6


@attrs.frozen
class Chain:
    links: int
    """Along the longest path of a turn."""
    instructions: int
    """All those of the turn that wait in a scheduler."""

    @staticmethod
    def of(body: Body, axis: Axis) -> Chain:
        ends: dict[Expr, int] = {}
        instructions = 0
        for part, axes in body.axes.items():
            ends[part] = max((ends[x] for x in part.operands), default=0)
            if isinstance(part, Apply) and axis in axes:
                cost = primitives.cost(part.primitive, part.arguments[-1].dtype)
                ends[part] += cost
                instructions += cost if cost >= FUNCTION_COST else 1  # A division is one, if slow.
        return Chain(max(ends.values(), default=0), max(instructions, 1))

    def cycles(self, vectors: int) -> float:
        """The least that a turn of so many vectors takes."""
        turns = max(_WAITING_INSTRUCTIONS / (vectors * self.instructions), 1)
        return _CYCLES_PER_LINK * self.links / turns

    def useful_vectors(self, machine: Machine) -> list[int]:
        """One, and each greater number that would shorten the wait for a vector."""
        counts = [1]
        while 2 * counts[-1] * _REGISTERS_EACH <= machine.registers:
            present = self.cycles(counts[-1])
            is_waiting = present > INSTRUCTION * counts[-1] * self.instructions
            if not is_waiting or self.cycles(2 * counts[-1]) > _MOST_GROWTH * present:
                break
            counts.append(2 * counts[-1])
        return counts

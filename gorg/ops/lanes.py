"""What an op's `vmap` rule is given. A lane is one position of the mapped axis.

The driver, batching.py, is built from ops, so their rules know it only by this interface.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

import attrs

from gorg.graph.bodies import Body
from gorg.graph.node import Application, Node
from gorg.types.sizes import Size


@attrs.frozen
class Lanes:
    """What a node of one lane's graph is in all of them."""

    node: Node
    differ: bool = True
    """Whether `node` has a first axis for the lanes. If not, it is the value of each."""


class Batcher(Protocol):
    @property
    def count(self) -> Size:
        """The number of lanes."""

    def in_loop(self) -> Batcher:
        """For the body of a loop."""

    def whole(self, x: Lanes) -> Node:
        """`x` with an axis for the lanes, even if they are all the same."""

    def splat(self, lane: Node) -> Node:
        """A splat with the shape of one lane's node, after an axis for the lanes."""

    def aligned(self, x: Node, rank: int) -> Node:
        """`x` with axes of size 1 after the lanes', to broadcast with lanes of this rank."""

    def graph(
        self, every: Iterable[Application], given: Mapping[Node, Lanes], wanted: Iterable[Node]
    ) -> list[Lanes]:
        """What the `wanted` nodes become, when those that are `given` are replaced."""

    def through(
        self, formula: Callable[..., Node], application: Application, inputs: Sequence[Lanes]
    ) -> list[Lanes]:
        """The result of `application`, given a formula for one lane in terms of other ops."""

    def parameters(self, body: Body, differ: Sequence[bool]) -> dict[Node, Lanes]:
        """New parameters with an axis for the lanes, in place of those that `differ` marks."""

    def body(
        self, body: Body, given: Mapping[Node, Lanes], differ: Sequence[bool]
    ) -> tuple[Body, list[bool]]:
        """The body for all lanes, and which results differ: at least those that `differ` marks."""

"""The "numpy" backend: each op's `do` in turn. The compiled backends are tested against it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from gorg.backends.claims import Claim
from gorg.backends.contract import Call, KernelSource, bytes_of
from gorg.compiler.freeze import Frozen
from gorg.errors import AllocationError
from gorg.graph.evaluate import Interpretation
from gorg.graph.node import Constant, Node
from gorg.graph.specialize import ground_dtype
from gorg.graph.watching import Watch
from gorg.ir.expr import Buffer
from gorg.types.local_sizes import is_local
from gorg.types.sizes import Atom


@attrs.frozen
class Interpreter:
    frozen: Frozen
    watch: Watch | None = None
    kernels: Sequence[KernelSource] = ()

    def __attrs_post_init__(self) -> None:
        for node in self.frozen.nodes:
            if isinstance(node, Constant):
                self.frozen.typing.constant(node)  # Refuse a literal that does not fit, at once.

    def prepare(self, values: Mapping[Atom, int]) -> Call:
        frozen = self.frozen
        kept = frozen.roots
        given = [*frozen.outputs, *frozen.overwrites.values()]
        for tensor in set(frozen.typing.types.values()):
            if not is_local(*tensor.shape.sizes):
                bytes_of(Buffer(ground_dtype(tensor), tensor.shape.sizes), values)

        def call(claim: Claim, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
            computed: dict[Node, np.ndarray] = dict(zip(frozen.inputs, arrays, strict=True))
            try:
                # Copies, because an update may be a view of a variable that another overwrites.
                computed.update({x: x._storage.on_host().copy() for x in frozen.variables})
                interpretation = Interpretation(frozen.typing, dict(values), self.watch)
                interpretation.compute(frozen.nodes, computed, kept)
                outputs = [np.array(computed[node], order="C") for node in given]
            except MemoryError as error:
                raise AllocationError(f"cannot allocate enough for this call: {error}") from None
            updates = frozen.updates.items()
            steps = [step for x, new in updates for step in x._storage.assignment(computed[new])]
            return claim.finish(outputs.copy, *steps)

        return call

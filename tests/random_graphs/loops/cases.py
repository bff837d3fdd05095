"""A program with all else that a check of it needs: its transform, its types and its sizes."""

from __future__ import annotations

import itertools
import random
import re

import attrs
import numpy as np

import gorg
from tests.random_graphs.loops import statements, transforms
from tests.random_graphs.loops.drawing import FEATURES, Drawing
from tests.random_graphs.loops.statements import FLOATS, STATE

# An array of up to 64 elements is small to the compiler. A loop needs a long axis to get threads.
_SIZES = {
    "empty": [(0, 3), (3, 0), (0, 0), (1, 1), (1, 4), (2, 1)],
    "few": [(2, 2), (3, 4), (4, 3), (5, 2), (7, 5)],
    "many": [(67, 2), (65, 3), (9, 9), (13, 6), (3, 70), (17, 17), (67, 67)],
    "long": [(4099, 2), (130, 33), (2, 2051)],
}
_CUT = re.compile(r"[\[ ](1:|:-1)[\],]")
_MAX_TURNS = 25_000
"""For all the runs in Python that one result takes."""


class TooLong(Exception):
    pass


@attrs.frozen
class Case:
    seed: int
    block: statements.Block
    results: tuple[str, ...]
    transform: str
    sources: tuple[str, ...]
    """The floats that it is differentiated by, or whose values are in variables."""
    inner_lanes: tuple[str, ...]
    outer_lanes: tuple[str, ...]
    """What is batched by a `vmap` inside the transform, and by one around it."""
    extras: tuple[str, ...]
    """Of "checkpoint" and "saved"."""
    axes: tuple[str | int, str | int]
    """What the types have for `n` and `m`."""
    sizes: tuple[tuple[int, int], ...]
    features: frozenset[str]

    @staticmethod
    def drawn(seed, allowed=tuple(FEATURES)):
        generator = random.Random(seed)

        def chance(share):
            return generator.random() < share

        def some(names, share):
            return tuple(x for x in names if chance(share)) or (next(iter(names)),)

        features = frozenset(x for x, share in FEATURES.items() if chance(share) and x in allowed)
        is_square = chance(0.25)
        sizes = [generator.choice(options) for options in _SIZES.values()]
        sizes = [(min(n, 67),) * 2 for n, _ in sizes] if is_square else sizes
        axes = ("n", "n" if is_square else "m")
        transform = generator.choices(*zip(*transforms.SHARES.items(), strict=True))[0]
        if transform == "variables" or chance(0.3):
            sizes = generator.choices(sizes, [1, 3, 5, 1])
            # A loop of `n` turns is refused if its body can only fail, as it does when `m` is 0.
            is_fixed = is_square or transform == "variables" or chance(0.7) or not sizes[0][1]
            axes = sizes[0] if is_fixed else ("n", sizes[0][1])
        features |= {"named"} if "n" in axes else set()
        block = Drawing(generator, features, is_square).program()
        batched = [some(STATE, generator.choice([0.2, 0.6])) if chance(0.15) else () for _ in "io"]
        return Case(
            seed,
            block,
            (*some([*FLOATS, "k", "p"], generator.choice([0.4, 1])), "tally"),
            transform,
            some(FLOATS, generator.choice([0.3, 0.7, 1])),
            batched[0],
            batched[1] if transform != "variables" else (),
            tuple(x for x in ("checkpoint", "saved") if chance(0.1) and transform != "variables"),
            axes,
            tuple(sizes),
            features,
        )

    def source(self, for_gorg=True, measured="a"):
        return statements.source(self.block, self.results, for_gorg=for_gorg, measured=measured)

    def is_too_short(self, sizes):
        """Whether a named size may have to clamp `1:` or `:-1`, which is an error."""
        return "named" in self.features and not min(sizes) and bool(_CUT.search(self.source()))

    def __str__(self):
        hidden = ("block", "results", "features")
        shown = attrs.asdict(self, filter=lambda field, x: x and field.name not in hidden)
        return f"{shown}\n{self.source()}"

    def in_gorg(self, counts=None):
        """`n` and `m` are the sizes of `counts`, if there is one."""
        scope = {"xp": gorg, "counts": counts}
        exec(self.source(measured="a" if counts is None else "counts"), scope)
        return scope["program"]

    def in_numpy(self):
        """It leaves its arguments as they were. Its `turns` are those of the last call."""

        def turns(sequence):
            for item in sequence:
                function.turns += 1
                if next(all_turns) > _MAX_TURNS:
                    raise TooLong
                yield item

        def own(value):
            return np.array(value)[()]

        def function(**state):
            function.turns = 0
            return scope["program"](**{name: own(x) for name, x in state.items()})

        all_turns = itertools.count()
        scope = {"xp": np, "turns": turns, "own": own}
        exec(self.source(for_gorg=False), scope)
        return function

    def type_of(self, name):
        dtype = "i64" if name in ("k", "p") else "f64"
        return f"{dtype}[{', '.join(str(self.axes['nm'.index(x)]) for x in STATE[name])}]"

    def values(self, sizes, purpose=0):
        """A state."""
        rng = np.random.default_rng([self.seed, purpose, *sizes])
        shapes = {name: [sizes["nm".index(x)] for x in axes] for name, axes in STATE.items()}
        floats = {name: rng.uniform(-1, 1, shape) for name, shape in shapes.items()}
        n = max(sizes[0], 1)
        return floats | {"k": rng.integers(-n, n, sizes[0]), "p": np.asarray(rng.integers(5))}

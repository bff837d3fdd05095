"""Random expressions over a program's state, as text.

Unless a size is 0, every index is within its axis. Floats are compared only with numbers that no
sum comes to, so that rounding does not choose a branch.
"""

import contextlib
import random

from tests.random_graphs.loops.statements import FLOATS

_THRESHOLDS = "0.137", "-0.291", "0.613", "-0.874"


class Expressions:
    def __init__(self, generator: random.Random, features, is_square):
        self.random = generator
        self.features = features
        self.is_square = is_square
        self.floats = dict(FLOATS)
        """The names in scope, with their axes."""
        self.indices = {}
        """The ints in scope, with the axis that each is within, or None. The innermost is last."""
        self.names = 0

    def chance(self, share):
        return self.random.random() < share

    def one_of(self, *options):
        """Each is text, a function that makes it, or false."""
        chosen = self.random.choice([option for option in options if option])
        return chosen() if callable(chosen) else chosen

    def has(self, feature):
        return feature in self.features

    def fresh(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    @contextlib.contextmanager
    def scope(self):
        before = dict(self.floats), dict(self.indices)
        yield
        self.floats, self.indices = before

    def named(self, axes):
        """The first few are the likeliest, so that statements meet."""
        names = [name for name, own in self.floats.items() if own == axes]
        return self.random.choice([names[0], names[0], names[-1], *names])

    def integer(self):
        """Of any value."""
        known = list(self.indices)
        return self.one_of(
            *known,
            *known,
            self.has("data") and "p",
            self.has("data") and (lambda: f"k[{self.index('n')}]"),
            known and (lambda: f"({self.random.choice(known)} + {self.random.choice(known)})"),
            lambda: f"({self.random.randint(-3, 5)})",
        )

    def index(self, axis):
        within = [i for i, own in self.indices.items() if own == axis or (own and self.is_square)]
        if within and self.chance(0.85):
            i = self.random.choice([*within, within[-1]])
            if self.chance(0.8 if self.has("independent") else 0.4):
                return i
            return self.one_of(
                *[f"{i} - 1"] * 3, f"({i} + 1) % {axis}", f"{axis} - 1 - {i}", f"-1 - {i}",
                f"{i} // 2", f"(2 * {i} + 1) % {axis}", f"-{i}",
                self.has("data") and axis == "n" and f"k[{i}]",
            )  # fmt: skip
        from_floats = self.has("data") and self.chance(0.3)
        return self.one_of(
            "0",
            "-1",
            f"{axis} // 2",
            *[lambda: f"{self.integer()} % {axis}"] * 2,
            from_floats and (lambda: f"{self.rounded()} % {axis}"),
            from_floats and (lambda: f"xp.where({self.condition()}, 0, -1)"),
        )

    def rounded(self):
        return f"(3 * {self.element()} + 0.137).real.astype(xp.int64)"

    def element(self):
        return self.one_of(
            *[lambda: f"{self.named('n')}[{self.index('n')}]"] * 3,
            *[lambda: f"{self.named('nm')}[{self.index('n')}, {self.index('m')}]"] * 2,
            self.chance(0.3) and (lambda: f"{self.named('m')}[{self.index('m')}]"),
            self.chance(0.3)
            and self.has("slices")
            and (lambda: f"{self.named('nm')}[{self.index('n')}][{self.index('m')}]"),
        )

    def condition(self):
        return self.one_of(
            *[lambda: f"{self.scalar(1)}.real > {self.random.choice(_THRESHOLDS)}"] * 3,
            lambda: f"xp.asarray({self.integer()}) % {self.random.choice('23')} != 0",
            lambda: f"xp.asarray({self.integer()}) < {self.integer()}",
            lambda: (
                f"{self.integer()} {self.one_of('<', '>=', '==')} {self.one_of('1', 'm', 'n // 2')}"
            ),
        )

    def formula(self, leaf, depth):
        """It is no greater than its leaves, or than 1."""
        if not depth or self.chance(0.35):
            return leaf()

        def part():
            return self.formula(leaf, depth - 1)

        return self.one_of(
            *[lambda: f"(0.5 * {part()} + 0.4 * {self.one_of(part, self.scalar_leaf)})"] * 2,
            lambda: f"(0.6 * {part()} - 0.3)",
            lambda: f"xp.sin({part()})",
            lambda: f"(xp.tanh({self.one_of(part, self.scalar_leaf)}) * {part()})",
            lambda: f"xp.cos({part()} * {part()})",
            self.chance(0.3) and (lambda: f"xp.maximum({part()}, -0.713)"),
            self.chance(0.3) and (lambda: f"xp.where({self.condition()}, {part()}, {part()})"),
        )

    def scalar(self, depth=2):
        return self.formula(self.scalar_leaf, depth)

    def scalar_leaf(self):
        if self.has("slices") and self.chance(0.15):
            axis = self.random.choice("nnm")
            parts = self.parts(axis)
            u, v = (self.vector_leaf(axis, parts) for _ in range(2))
            return f"({self.one_of(f'{u}.sum()', f'xp.sin({u}) @ {v}')} / ({axis} + 2))"
        return self.element() if self.chance(0.75) else self.named("")

    def bound(self):
        """A named size does not clamp a number, so there it is made data."""
        i = self.integer()
        bound = self.one_of(i, i, i, f"{i} + 1", f"{i} + 1", f"-{i}", f"{i} - 2", "100", "-100")
        is_number = not any(map(str.isalpha, bound))
        return f"p + {bound}" if is_number and self.has("named") else bound

    def slices(self, axis):
        """Some that have one length."""
        within = [i for i, own in self.indices.items() if own == axis]
        i = self.random.choice(within) if within else None
        step = self.random.choice(["", "", "", "", ":2", ":-1", ":3", ":-2"])
        return self.one_of(
            [":"],
            [":", "::-1"],
            ["1:", ":-1"],
            *[lambda: [f":{self.bound()}{step}"], lambda: [f"{self.bound()}:{step}"]] * 2,
            *[lambda: [f"{self.bound()}:{self.bound()}{step}"]] * 2,
            i and [f":{i}", f"1:{i} + 1", f"{axis} - {i}:"],
            i and [f"{i} + 1:", f"{i}:-1"],
            i and [f"{i}:{i} + 2"],
        )

    def parts(self, axis):
        """Indices that each choose as many elements of the axis."""
        if self.has("fancy") and self.chance(0.4):
            return self.one_of(
                lambda: [f"xp.asarray({self.random.choices([0, -1], k=3)})" for _ in range(2)],
                lambda: [f"xp.stack([xp.asarray({self.index(axis)}), xp.asarray(0)])"],
                lambda: [f"(xp.arange(4) * {self.integer()}) % {axis}", f"xp.arange(4) % {axis}"],
                lambda: [f"xp.arange({axis}) // 2", f"xp.arange({axis}) - 1", ":"],
                axis == "n" and ["k", ":"],
                axis == "n" and (lambda: [f"k[{self.slices(axis)[0]}]"]),
            )
        if self.has("masks") and self.chance(0.4):
            mask = f"{self.named(axis)}.real > {self.random.choice(_THRESHOLDS)}"
            return [self.one_of(mask, mask, f"xp.nonzero({mask})[0]")]
        return self.slices(axis)

    def line(self, axis, part):
        """A name and an index."""
        if self.chance(0.7 if axis == "n" else 0.3):
            return self.named(axis), part
        pair = [part, self.index("m")] if axis == "n" else [self.index("n"), part]
        return self.named("nm"), ", ".join(pair)

    def vector_leaf(self, axis, parts):
        read = "{}[{}]".format(*self.line(axis, self.random.choice(parts)))
        if self.chance(0.1):
            return self.one_of(f"{read}[::-1]", f"(xp.cumulative_sum({read}) / ({axis} + 2))")
        return read

    def vector(self, axis, parts, depth=2):
        return self.formula(lambda: self.vector_leaf(axis, parts), depth)

    def matrix(self, rows, columns, depth=2):
        def leaf():
            if self.chance(0.25):
                u, v = self.vector_leaf("n", rows), self.vector_leaf("m", columns)
                return f"({u}[:, None] * xp.sin({v}))"
            name = self.named("nm") + (".T" if self.is_square and self.chance(0.3) else "")
            return f"{name}[{self.random.choice(rows)}, {self.random.choice(columns)}]"

        return self.formula(leaf, depth)

    def whole(self, axes, depth=2):
        if axes and self.chance(0.15):
            return f"xp.roll({self.named(axes)}, {self.random.choice([1, -1, 2])}, axis=0)"
        if axes == "nm":
            return self.matrix([":", ":", "::-1"], [":"], depth)
        if axes == "n" and self.chance(0.15):
            return f"({self.named('nm')} @ xp.sin({self.named('m')}) / (m + 2))"
        return self.vector(axes, [":", ":", "::-1"], depth) if axes else self.scalar(depth)

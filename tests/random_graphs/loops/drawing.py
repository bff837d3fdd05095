"""Random statements. Each program has a few of the `FEATURES`, so that those few meet often."""

from tests.random_graphs.loops.expressions import Expressions
from tests.random_graphs.loops.statements import Assign, Branch, For, Scan, Update, While

# With the share of programs that have each. All have `fori_loop`, and updates of single elements.
FEATURES = {
    "branches": 0.7,
    "while": 0.4,
    "scan": 0.3,
    "data": 0.5,  # Indices and bounds that come from arrays.
    "slices": 0.55,
    "fancy": 0.35,
    "masks": 0.2,
    "swaps": 0.4,
    "old": 0.4,  # Names for versions of arrays that go on to be updated.
    "whole": 0.35,
    "independent": 0.3,  # Most indices are a loop's own.
    "overruns": 0.15,
    "checkpoints": 0.15,
}
_MAX_DEPTH = 3
_ENOUGH = 8
"""After so many statements, each block that is open ends as soon as it can."""


class Drawing(Expressions):
    depth = 0
    count = 0
    """How many statements there are so far."""
    long_loops = 0
    """How many of the loops around may go over a whole axis."""

    def program(self):
        first = self.start() if self.chance(0.3) else []
        second = self.simple() if self.chance(0.3) else []
        return (*first, *second, *self.loop(), *self.block(self.random.choice([0, 0, 1, 2])))

    def start(self):
        name = self.one_of("x", "y", "a", "b")
        twin = {"x": "y", "y": "x", "a": "b", "b": "a"}[name]
        return [Assign((name,), (self.one_of(twin, f"xp.zeros_like({name})", f"0.9 * {name}"),))]

    def block(self, length):
        wanted = (k for k in range(length) if not k or self.count < _ENOUGH)
        return tuple(x for _ in wanted for x in self.statements())

    def inner(self, lengths):
        self.depth += 1
        block = self.block(self.random.choice(lengths))
        self.depth -= 1
        return block

    def statements(self):
        self.count += 1
        if (
            self.depth < _MAX_DEPTH
            and self.count < _ENOUGH
            and self.chance(0.45 - 0.07 * self.depth)
        ):
            branch, checkpoint = self.has("branches"), self.has("checkpoints")
            return self.one_of(self.loop, branch and self.branch, checkpoint and self.checkpoint)
        return self.simple()

    def simple(self):
        return self.one_of(
            *[self.element_update] * 4,
            self.scalar_update,
            self.local,
            self.has("data") and self.integer_update,
            *[self.has("slices") and self.line_update] * 2,
            self.has("slices") and self.block_update,
            self.has("fancy") and self.line_update,
            self.has("fancy") and self.chance(0.3) and self.pairs_update,
            self.has("masks") and self.line_update,
            *[self.has("swaps") and self.swap] * 2,
            self.has("old") and self.old_version,
            self.has("whole") and self.whole_update,
            self.has("overruns") and self.overrun,
        )

    def update(self, name, index, value):
        if name not in "xyzwab":  # An old version is only read.
            name = {"n": "x", "m": "w", "nm": "a"}[self.floats[name]]
        if self.chance(0.3):
            return [Update(name, index, "add", f"0.1 * xp.sin({value})")]
        return [Update(name, index, "set", value)]

    def element_update(self):
        axes = self.one_of("n", "n", "n", "nm", "nm", self.chance(0.3) and "m")
        value = "0.25" if self.chance(0.05) else self.scalar()
        return self.update(self.named(axes), ", ".join(map(self.index, axes)), value)

    def line_update(self):
        axis = self.random.choice("nnm")
        parts = self.parts(axis)
        value = self.scalar(1) if self.chance(0.2) else self.vector(axis, parts)
        return self.update(*self.line(axis, self.random.choice(parts)), value)

    def block_update(self):
        rows = self.slices("n")
        columns = rows if self.is_square and self.chance(0.5) else self.slices("m")
        index = f"{self.random.choice(rows)}, {self.random.choice(columns)}"
        return self.update(self.named("nm"), index, self.matrix(rows, columns))

    def pairs_update(self):
        index = f"k, (xp.arange(n) + {self.integer()}) % m"
        value = self.formula(lambda: self.one_of(f"{self.named('nm')}[{index}]", "x"), 1)
        return self.update(self.named("nm"), index, value)

    def scalar_update(self):
        name = self.one_of("s", "t")
        return [Assign((name,), (f"{self.one_of(name, 's', 't')} * 0.5 + {self.scalar(1)} / 2",))]

    def integer_update(self):
        i, j = self.index("n"), self.index("n")
        return self.one_of(
            [Assign(("p",), (f"(p + {self.integer()} + 1) % 7",))],
            [Update("k", i, "set", f"{self.one_of(self.integer, self.rounded)} % n")],
            [Update("k", i, "set", f"k[{j}]")],
        )

    def bind(self, prefix, axes, value):
        name = self.fresh(prefix)
        self.floats[name] = axes
        return [Assign((name,), (value,))]

    def local(self):
        if self.has("data") and self.chance(0.4):
            name, value = self.fresh("q"), f"({self.index('n')}) % n"
            self.indices[name] = "n"
            return [Assign((name,), (value,))]
        if self.has("slices") and self.chance(0.4):
            axis = self.random.choice("nm")
            return self.bind("v", axis, self.vector_leaf(axis, [":"]))
        return self.bind("e", "", self.element())

    def old_version(self):
        axes = self.one_of("n", "n", "nm")
        return [*self.bind("old", axes, self.named(axes)), *self.statements()]

    def swap(self):
        pairs = ["xy yx", "xy yx", "xyz yzx", "ab ba", "st ts", "xyab yxba"]
        copies = ["y x", "xy yy", "xyz yxx", "b a"] if self.has("old") else []
        return [Assign(*map(tuple, self.one_of(*pairs, *copies).split()))]

    def whole_update(self):
        name = self.one_of("x", "x", "y", "a", "w")
        value = f"xp.zeros_like({name})" if self.chance(0.1) else self.whole(self.floats[name])
        return [Assign((name,), (value,))]

    def overrun(self):
        """The result needs it, so a call that gets here with a bad index must raise."""
        i = self.integer()
        index = self.one_of(f"{i} + 1", f"{i} + p", f"2 * {i}", f"-2 - {i}", f"3 * p + {i}")
        index = index if any(map(str.isalpha, index)) else f"xp.asarray({index})"
        if self.chance(0.5):
            return [
                Assign(("tally",), (f"tally + {self.one_of('x[{}]', 'a[0, {}]')}".format(index),))
            ]
        return [*self.update("x", index, self.scalar(1)), Assign(("tally",), ("tally + x[p % n]",))]

    def branch(self):
        kind = self.one_of("cond", "cond", "switch")
        selector = self.condition()
        if kind == "switch":
            selector = f"xp.asarray({self.integer()}){self.one_of(' % 3', ' % 4 - 1', ' + 0')}"
        arms = []
        for _ in range(2 if kind == "cond" else self.random.randint(2, 3)):
            with self.scope():
                arms.append(self.inner([0, 1, 1, 2]))
        return [Branch(kind, selector, tuple(arms), self.chance(0.5))]

    def checkpoint(self):
        with self.scope():
            return [Branch("checkpoint", "0", (self.inner([1, 2, 3]),), self.chance(0.5))]

    def range(self):
        """The bounds, and the axis that the index is then within."""
        if self.chance([0.2, 0.4, 0.9, 1][self.long_loops]):
            start = self.integer()
            return self.one_of(
                ("0", self.one_of("0", "1", "2", "2", "3", "3", "4"), None),
                ("0", "3", None),
                (start, f"{start} + 2", None),
                ("0", f"{start} % 4", None),
            )
        axis = (
            self.one_of("n", "n", "m") if "n" not in self.indices.values() else self.one_of(*"nmm")
        )
        outer = [i for i, own in self.indices.items() if own == axis or (own and self.is_square)]
        i = self.random.choice(outer) if outer else None
        lower, upper = self.one_of(
            *[("0", axis)] * 3,
            ("1", axis),
            ("1", f"{axis} - 1"),
            *[i and ("0", i), i and (i, axis), i and (f"{i} + 1", axis), i and ("0", f"{i} + 1")],
            self.has("data") and (lambda: (f"({self.index(axis)}) % {axis}", axis)),
            self.has("data") and (lambda: tuple(f"{self.integer()} % {axis}" for _ in range(2))),
        )
        return lower, upper, axis

    def loop(self):
        may_scan = self.has("scan") and self.long_loops < 2
        choices = self.counted, self.counted, self.has("while") and self.conditional
        with self.scope():
            return [self.one_of(*choices, may_scan and self.scan)]

    def body(self, index, axis):
        self.indices[index] = axis
        self.long_loops += bool(axis)
        block = self.inner([1, 1, 2] if self.has("independent") else [1, 2, 2, 3, 4])
        self.long_loops -= bool(axis)
        return block

    def counted(self):
        index, (lower, upper, axis) = self.fresh("i"), self.range()
        return For(index, lower, upper, self.body(index, axis))

    def conditional(self):
        index, (lower, upper, axis) = self.fresh("j"), self.range()
        # The bound is worked out at each turn, so it must not depend on what a turn changes.
        upper = upper if axis and "%" not in upper else self.one_of("2", "3", "4")
        lower, axis = (lower, axis) if not upper.isdigit() else ("0", None)
        self.indices[index] = None
        condition = self.one_of("True", f"{self.scalar(1)}.real > -0.874", self.condition)
        max_steps = self.one_of("None", "None", "n + m + 4")
        return While(index, lower, upper, condition, self.body(index, axis), max_steps)

    def scan(self):
        index, element = self.fresh("i"), self.fresh("e")
        axes = self.one_of("n", "n", self.has("slices") and "nm")
        scanned = self.named(axes)
        self.floats[element] = axes[1:]
        body = self.body(index, "n")
        name = self.one_of("x", "y", "z", self.has("slices") and "b")
        row = self.whole("m" if name == "b" else "", 1)
        return Scan(index, element, scanned, self.chance(0.3), body, row, name)

"""Seeded nests of scalar updates, against the "numpy" backend.

The thresholds are lowered, so that short loops get lanes, threads and strips.
"""

import random

import numpy as np
import pytest

import gorg
from gorg.backends.llvm import backend, module, target
from gorg.backends.llvm.loops import functions, plans, threads, widening
from tests.tracing import unhooked


class Nest:
    """Draws a body as it is traced. Values stay small integers, so every order of sums is exact."""

    def __init__(self, seed):
        self.draw = random.Random(seed)
        self.dtype = self.draw.choice([np.float64, np.float64, np.float32, np.int64, np.int32])
        self.is_wild = self.draw.random() < 0.4
        """Whether indices may come from data, and so be negative or out of bounds."""

    def build(self, a, b, table, picks):
        self.given, self.picks, self.n = a, picks, a.shape[0]
        return self.loop([], (b, table, a[0]))

    def index(self, turns):
        turn = turns[-1] if self.draw.random() < 0.7 else self.draw.choice(turns)
        choices = [turn] * 6 + [turn - 1, turn + 1, self.n - 1 - turn, 0]
        if self.is_wild:
            choices += [self.picks[turn], turn - 3, self.picks[turn] + turn]
        return self.draw.choice(choices)

    def value(self, turns, state, depth=2):
        line, table, total = state
        kind = self.draw.choice("aaalltsr" + "+-*mw" * depth)
        if kind == "a":
            return self.given[self.index(turns)]
        if kind == "l":
            return line[self.index(turns)]
        if kind == "t":
            return table[self.index(turns), self.index(turns)]
        if kind in "sr":
            is_plain = self.draw.random() < 0.6
            return self.given[turns[-1]] if is_plain else self.rare(kind, turns, total)
        x, y = (self.value(turns, state, depth - 1) for _ in range(2))
        if kind == "w":
            return gorg.while_loop(lambda z: z < x, lambda z: z + 2, y)
        return {"+": x + y, "-": x - y, "*": x * y, "m": gorg.where(x > 0, x, y)}[kind]

    def rare(self, kind, turns, total):
        return total if kind == "s" else self.given[: turns[-1]].sum().astype(self.dtype)

    def statement(self, turns, state):
        line, table, total = state
        kind = self.draw.choice("lllttsc" + "ff" * (len(turns) < 2))
        if kind == "f":
            return self.loop(turns, state)
        value = gorg.clip(self.value(turns, state), -3, 3)
        if kind == "c":
            return gorg.cond(
                value > 0, unhooked(lambda: self.statement(turns, state)), lambda: state
            )
        if kind == "s":
            return line, table, total + value
        how = self.draw.choice(["set", "set", "add"])
        if kind == "l":
            return getattr(line.at[self.index(turns)], how)(value), table, total
        return line, getattr(table.at[self.index(turns), self.index(turns)], how)(value), total

    def loop(self, turns, state):
        is_backward = self.draw.random() < 0.25
        stop = turns[0] if turns and self.draw.random() < 0.3 else self.n - 1

        @unhooked
        def body(i, state):
            for _ in range(self.draw.choice([1, 1, 2, 3])):
                state = self.statement([*turns, stop - i if is_backward else i], state)
            return state

        return gorg.fori_loop(1, stop, body, state)


def outcome(f, arguments):
    try:
        return f(*arguments)
    except gorg.BoundsError:
        return None


def check(seed):
    nest = Nest(seed)
    name = gorg.types.dtypes.NAMES[np.dtype(nest.dtype)]
    types = [f"{name}[n]", f"{name}[n]", f"{name}[n, n]", "i64[n]"]
    inputs = [gorg.input(f"x{k}", text) for k, text in enumerate(types)]
    outputs = list(nest.build(*inputs))
    if nest.dtype is np.float64 and seed % 2:
        outputs += gorg.gradients(sum(x.sum() for x in outputs), inputs[:3])
    found, wanted = (gorg.compile(inputs, outputs, backend=x) for x in ("llvm", "numpy"))
    rng = np.random.default_rng(seed)
    for n in (2, 7, 21):
        arguments = [rng.integers(-3, 4, x).astype(nest.dtype) for x in (n, n, (n, n))]
        arguments.append(rng.integers(-n, 1 + (n == 7) * n, n))
        results, expected = outcome(found, arguments), outcome(wanted, arguments)
        assert (results is None) == (expected is None)
        for x, y in zip(results or (), expected or (), strict=True):
            np.testing.assert_allclose(x, y, rtol=1e-9)


def lower_thresholds(patch, seed):
    for owner in (backend, threads):
        patch.setattr(owner, "PARALLEL_WORK", 2000)
    patch.setattr(threads, "_SUPERVISED_WORK", 100)
    patch.setattr(functions, "STRIP_WORK", 1000)
    patch.setattr(plans, "_SHORT_WORK", 200)
    patch.setattr(widening, "_gain", lambda *_: 1)
    # The disk cache knows nothing of these.
    patch.setattr(
        backend, "_cached", lambda draft, cpu: module.generate(draft.program, cpu).compiled()
    )
    patch.setenv("GORG_NUM_THREADS", str(1 + seed % 3))
    cpu = ["", "haswell", "x86-64", ""][seed // 3 % 4]
    if (
        cpu
        and target.host().is_x86
        and target.named(cpu).vector_bytes <= target.host().vector_bytes
    ):
        patch.setenv("GORG_CPU", cpu)


@pytest.mark.sample(seed=range(24))
@pytest.mark.parametrize("seed", range(400))
def test_a_nest_of_scalar_updates_gives_what_numpy_does(seed, monkeypatch):
    lower_thresholds(monkeypatch, seed)
    check(seed)


@pytest.mark.parametrize("order", [1, -1])
def test_rows_that_are_fetched_a_turn_ahead(order):
    def substitute(matrix, x):
        for i in range(len(x)):
            x[i] -= matrix[::order][i, :i] @ x[:i] % 3

    rng = np.random.default_rng(0)
    matrix, expected = (rng.integers(0, 3, shape) * 1.0 for shape in ((500, 500), 500))
    found = expected.copy()
    compiled = gorg.jit(substitute)
    compiled(matrix, found)
    substitute(matrix, expected)
    np.testing.assert_array_equal(found, expected)
    assert any("prefetch" in x.source for x in compiled.executable(matrix, found).kernels)

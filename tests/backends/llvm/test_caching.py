"""Programs from the disk cache behave as those that were just compiled."""

import collections
import json

import attrs
import numpy as np
import pytest

import gorg
from gorg.backends import contract
from gorg.backends.llvm import bridge, codegen, target
from gorg.ir import tables
from gorg.ir.expr import Buffer, Turn
from gorg.types.sizes import Symbol
from tests.backends import training


@pytest.fixture
def work(tmp_path, monkeypatch):
    """With an empty cache, counts the runs of the passes and of LLVM."""
    bridge.services()
    monkeypatch.setenv("GORG_CACHE_DIR", str(tmp_path))
    counts = collections.Counter()

    def count(owner, name, label):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *x: counts.update([label]) or original(*x))

    count(contract, "optimize", "passes")
    count(codegen, "_generate_all", "llvm")
    return counts


def unary(function, type="f64[n]", **options):
    x = gorg.input("x", type)
    return gorg.compile([x], function(x), **options)


def test_a_hit_compiles_nothing_and_has_its_own_variables(work):
    first, second = (training.compile_step() for _ in range(2))
    losses = [[step(*training.batch(size)) for size in (7, 1, 7)] for step in (first, second)]
    assert work == {"passes": 1, "llvm": 1}
    assert losses[0] == losses[1]
    assert losses[0][2] < losses[0][0]

    assert second.explain() == first.explain()
    assert second.kernels == first.kernels
    assert first.kernels[0].name in str(second.profile(*training.batch(7)))
    assert work["passes"] == 2


def test_sizes_loops_and_branches_are_restored(work):
    def function(x):
        pairs = x[: x.shape[0] // 2 * 2 : 2]
        total, sums = gorg.scan(lambda c, v: (c + v, c), 0.0, pairs * pairs)
        return gorg.cond(total > 10, lambda: gorg.sort(-sums), lambda: sums)

    _, hit, oracle = (unary(function, backend=name) for name in ("llvm", "llvm", "numpy"))
    assert work["passes"] == 1
    for x in map(np.arange, (3.0, 40.0, 9.0)):
        np.testing.assert_array_equal(hit(x), oracle(x))


def test_programs_that_differ_slightly_do_not_share_an_entry(work):
    table = np.arange(300.0)
    functions = [
        *(lambda x, c=c: 1 / (x * c) for c in (0.0, -0.0, 1.0, 1 + 2**-52)),
        *(lambda x, c=c: x[:1] * c for c in (table, table[::-1], table + (table == 150))),
        *(lambda x, k=k: [x + 1, x * 2][k] - [x + 1, x * 2][1 - k] for k in (0, 1)),
        *(lambda x, k=k: x[k : k + 2] for k in (0, 1)),
    ]
    x = np.array([3.0, 5.0, 8.0])
    for function in functions * 2:
        with np.errstate(divide="ignore"):
            np.testing.assert_array_equal(unary(function)(x), function(x))
    assert work["passes"] == len(functions)
    assert work["llvm"] == len(functions) - 2  # The tables are data, and not code.


def test_the_target_and_the_version_of_llvmlite_are_in_both_keys(work, monkeypatch):
    monkeypatch.delenv("GORG_CPU", raising=False)
    unary(gorg.sqrt)
    monkeypatch.setattr(codegen, "VERSION", "another")
    unary(gorg.sqrt)
    monkeypatch.setenv("GORG_CPU", "x86-64" if target.host().is_x86 else "cortex-a53")
    unary(gorg.sqrt)
    assert work == {"passes": 3, "llvm": 3}


def test_a_hit_calls_its_own_host_op(work):
    @attrs.frozen
    class Shift(gorg.Op):
        amount: float

        def type(self):
            return gorg.types.parse("f64[n] -> f64[n]")

        def do(self, x):
            return x + self.amount

    found = [unary(lambda x, a=a: Shift(a)(x) * Shift(1)(x))([1])[0] for a in (2, 3)]
    assert found == [6, 8]
    assert work["passes"] == 1


def test_errors_name_the_lines_of_the_program_that_is_running(work):
    for blank_lines in (0, 0, 4):
        names = {"gorg": gorg}
        text = "\n" * blank_lines + "f = lambda i: gorg.by_indices(gorg.arange(9), i)"
        exec(compile(text, "model.py", "exec"), names)
        with pytest.raises(gorg.BoundsError, match=f"model.py:{blank_lines + 1}: .*12.*9"):
            unary(names["f"], "i64[n]")([12])
    assert work == {"passes": 2, "llvm": 1}


def test_truncated_entries_are_rebuilt(work, tmp_path):
    unary(gorg.negative)
    whole = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path, content in whole.items():
        path.write_bytes(content[:-9])
    assert [unary(gorg.negative)([2])[0] for _ in range(2)] == [-2, -2]
    assert work == {"passes": 2, "llvm": 2}
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == whole


def test_a_folder_that_cannot_be_made_only_costs_time(work, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GORG_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert [unary(gorg.negative)([2])[0] for _ in range(2)] == [-2, -2]
    assert work == {"passes": 2, "llvm": 2}


def test_rows_tell_apart_all_that_is_not_the_same():
    a, b = (Buffer(gorg.float32, (2,)) for _ in range(2))
    s, t, n = Turn(0, 5), Turn(0, 5), Symbol("n").size
    values = [(a, a), (a, b), (s, s), (s, t), 1, 1.0, True, "1", b"1", 0.0, -0.0, n, n // 2, n + 1]
    values += [np.zeros(2, "f4"), np.zeros(2, "i4"), np.zeros((1, 2), "i4"), (), [], ["row", 0]]
    assert len({json.dumps(tables.Table().describe(x)) for x in values}) == len(values)
    assert tables.Table().describe((a, b, s)) == tables.Table().describe((b, a, t))


@pytest.mark.parametrize("value", [object(), len, {1}, np.float64(1), np.empty(1, object)])
def test_what_has_no_exact_row_is_refused(value):
    with pytest.raises(tables.NoRowError):
        tables.Table().describe([value])

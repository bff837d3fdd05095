"""`GORG_PRINT_IR`."""

import numpy as np
import pytest

import gorg
from tests.ir.programs import printed_passes


def compile_loop(backend):
    xs = gorg.input("xs", "f64[n, 40]")

    def step(total, x):
        return gorg.cond(x.sum() > 0, lambda: total + x, lambda: total), total.max()

    return gorg.compile([xs], gorg.scan(step, np.ones(40), xs), backend=backend)


def test_both_levels_are_printed_after_each_pass(compiled_backend, monkeypatch, capsys):
    monkeypatch.setenv("GORG_PRINT_IR", "1")
    f = compile_loop(compiled_backend)
    printed = capsys.readouterr()
    texts = printed_passes(printed.err)
    assert printed.out == ""
    assert [*texts][:3] == ["lowering", "work_under_masks", "list_positions"]
    assert "sum over i0 < 40 of in0[t0, i0]  # f64: sum    test_printing.py:" in texts["unroll"]
    assert "  reduce_1: " in texts["fuse_stages"]
    assert all("loop t0 < n:" in text and " == 1:\n" in text for text in texts.values())
    assert "\nslot 0: " in texts["assign_slots"]
    assert "== after split_axes: no change\n" in printed.err
    assert f(np.ones((2, 40)))[1].tolist() == [1, 2]


def test_a_program_in_the_disk_cache_is_printed_too(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("GORG_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("GORG_PRINT_IR", "1")
    printed = [(compile_loop("llvm"), capsys.readouterr().err)[1] for _ in range(2)]
    assert any(tmp_path.iterdir())
    assert printed[0] == printed[1] != ""


@pytest.mark.parametrize("value", ["", "0"])
def test_nothing_is_printed_otherwise(value, monkeypatch, capsys):
    monkeypatch.setenv("GORG_PRINT_IR", value)
    assert "loop t0" in compile_loop("llvm").explain()
    assert capsys.readouterr().err == ""

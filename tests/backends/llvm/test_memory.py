"""Loads and stores follow the dtype's record."""

import ctypes

import attrs
import numpy as np
import pytest

from gorg.backends.llvm import codegen, linker, memory, primitives, target
from gorg.backends.llvm.builder import Builder
from gorg.types.dtypes import I8, I32, INFO


@pytest.mark.parametrize("lanes", [1, 4])
def test_a_value_is_widened_by_a_load_and_narrowed_by_a_store(monkeypatch, lanes):
    monkeypatch.setitem(INFO, I8, attrs.evolve(INFO[I8], arithmetic=I32))
    b = Builder({})
    address = b.named("%x")
    x = memory.load(b, address, I8, lanes, floor=None)
    square = primitives.emit(b, "mul", I32, x, x)
    memory.store(b, address, primitives.emit(b, "shr", I32, square, b.constant(8, I32)), dtype=I8)
    text = f"define void @f(ptr %x) {{\n{b.body()}\nret void\n}}"
    library = linker.load(codegen.objects(text, target.host()), ["f"])

    values = np.array([100, -128, 16, -90, 77], np.int8)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["f"])(values.ctypes.data)
    assert values.tolist() == [39, 64, 1, 31][:lanes] + [100, -128, 16, -90, 77][lanes:]

import ctypes
import gc

from gorg.backends.llvm import linker, target
from tests.backends.training import run_python

TEXT = "define i64 @seven() {\n  ret i64 7\n}"

GROWTH = f"""
from benchmarks.worker import resident_bytes
from gorg.backends.llvm import linker, target

code = linker.generate({TEXT!r}, target.host())
for count in (200, 2000):
    before = resident_bytes("VmRSS")
    for _ in range(count):
        linker.load(code, ["seven"])
print((resident_bytes("VmRSS") - before) // count)
"""


def test_code_runs_after_many_libraries_have_come_and_gone():
    code = linker.generate(TEXT, target.host())
    kept = linker.load(code, ["seven"])
    for _ in range(200):
        linker.load(code, ["seven"])
    gc.collect()
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(kept["seven"])() == 7


def test_a_library_that_is_dropped_leaves_no_memory_behind():
    done = run_python("-c", GROWTH)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < 1000

import ctypes
import gc

from gorg.backends.llvm import codegen, linker, target
from tests.backends.training import run_python

TEXT = "define i64 @seven() {\n  ret i64 7\n}"

GROWTH = f"""
from benchmarks.worker import resident_bytes
from gorg.backends.llvm import codegen, linker, target

code = codegen.objects({TEXT!r}, target.host())
for count in (200, 2000):
    before = resident_bytes("VmRSS")
    for _ in range(count):
        linker.load(code, ["seven"])
print((resident_bytes("VmRSS") - before) // count)
"""

# The only free pages near the libraries are far apart, so sections that are mapped one by one land
# over 2 GiB from each other.
SCATTERED = """
import ctypes, mmap
import gorg

def address(block):
    return ctypes.addressof(ctypes.c_char.from_buffer(block))

x = gorg.input("x", "f64[n]")
gorg.compile([x], -x)([1.0])
kept = []
for factor in 1.5, 2.5, 3.5:
    gap, wall = mmap.mmap(-1, mmap.PAGESIZE), mmap.mmap(-1, 3 << 30)
    kept += [wall, mmap.mmap(-1, mmap.PAGESIZE)]
    while address(kept[-1]) > address(wall):
        kept.append(mmap.mmap(-1, mmap.PAGESIZE))
    gap.close()
    kept.append(gorg.compile([x], x * factor))
    print(kept[-1]([2.0]))
"""


def test_code_finds_its_constants_among_large_arrays():
    done = run_python("-c", SCATTERED)
    assert done.stdout.split() == ["[3.]", "[5.]", "[7.]"], done.stderr


def test_code_runs_after_many_libraries_have_come_and_gone():
    code = codegen.objects(TEXT, target.host())
    kept = linker.load(code, ["seven"])
    for _ in range(200):
        linker.load(code, ["seven"])
    gc.collect()
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(kept["seven"])() == 7


def test_a_library_that_is_dropped_leaves_no_memory_behind():
    done = run_python("-c", GROWTH)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < 1000

import ctypes
import threading

import pytest

from gorg.backends.llvm import codegen, linker, splitting, target
from gorg.support import cache

STEPS = 150


def counting(name, callee):
    """Adds STEPS, and a table's entry, to a variable and to what the callee gives."""
    adds = "\n".join(f"  %v{k + 1} = add i64 %v{k}, 1" for k in range(STEPS))
    start = f"call i64 @{callee}(i64 %x)" if callee else "add i64 %x, 0"
    return f"""define internal i64 @{name}(
    i64 %x) nounwind {{
  %v0 = {start}
{adds}
  %step = load i64, ptr @table
  %before = atomicrmw add ptr @calls, i64 %step monotonic
  ret i64 %v{STEPS}
}}"""


TEXT = "\n\n".join(
    [
        "%Pair = type {i64, i64}",
        "@table = internal constant [1 x i64] [i64 1000]",
        "@calls = internal global [1 x i64] zeroinitializer",
        *(counting(f"f.{k}", f"f.{k - 1}" if k else None) for k in range(6)),
        """define i64 @total(i64 %x) {
  %room = alloca %Pair
  %sum = call i64 @f.5(i64 %x)
  %calls = load i64, ptr @calls
  %both = add i64 %sum, %calls
  %most = call i64 @llvm.smax.i64(i64 %both, i64 0)
  ret i64 %most
}""",
        "declare i64 @llvm.smax.i64(i64, i64)",
    ]
)


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    monkeypatch.setattr(cache, "read", lambda _: None)
    monkeypatch.setattr(cache, "write", lambda *_: None)
    monkeypatch.setenv("GORG_NUM_THREADS", "3")


def total(packed):
    library = linker.load(packed, ["total"])
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(library["total"])(7)


@pytest.mark.parametrize(("threads", "files"), [("1", 1), ("3", 7)])
def test_parts_share_their_functions_and_variables(threads, files, monkeypatch):
    monkeypatch.setenv("GORG_NUM_THREADS", threads)
    before = threading.active_count()
    packed = codegen.objects(TEXT, target.host())
    assert threading.active_count() == before
    assert len(codegen.unpack(packed)) == files
    assert total(packed) == total(packed) == 7 + 6 * (STEPS + 1000)


def test_a_short_module_stays_whole():
    text = counting("f", None)
    assert splitting.parts(text, 8) == [text]


def test_a_process_that_may_start_no_thread_still_compiles(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert total(codegen.objects(TEXT, target.host())) == 7 + 6 * (STEPS + 1000)


@pytest.mark.parametrize("broken", range(3))
def test_an_error_in_any_part_is_raised_by_the_caller(broken):
    text = TEXT.replace(f"call i64 @f.{broken}(i64 %x)", "nonsense")
    with pytest.raises(RuntimeError, match="nonsense"):
        codegen.objects(text, target.host())


def test_an_interrupt_leaves_no_thread_running(monkeypatch):
    generate = codegen.generate

    def interrupted(*given):
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        return generate(*given)

    monkeypatch.setattr(codegen, "generate", interrupted)
    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        codegen._generate_all(splitting.parts(TEXT, 8) * 20, target.host(), 2, 3)
    assert threading.active_count() == before

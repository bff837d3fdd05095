"""From the text of a module to object files.

This is most of the time of a compile, so threads share the parts of a module.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import marshal
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from llvmlite.binding import ffi

from gorg.backends.llvm import cores, splitting
from gorg.backends.llvm.target import Target
from gorg.support import cache

VERSION = llvmlite.__version__, llvm.llvm_version_info
SIMPLIFIED = "loop."
"""LLVM's passes run only on the functions that have this and a number for their name."""
ROUTINE = "routine."
"""And a few of them on those whose names start with this."""

# All the passes take 25 to 130 microseconds a line, which about doubles the time of a compile.
_MOST_LINES = 3000
# With many values in registers across more than these, code generation is far from linear.
_MOST_JUMPS = 1000

# Parts differ in how long they take, so each thread has a few.
_PARTS_PER_THREAD = 4
# Each more costs a machine and a heap of its own, and few modules have enough functions.
_MOST_THREADS = 8

_idle: dict[tuple[Target, int], list[Any]] = defaultdict(list)
"""LLVM's machines that no thread is using, for each target and level."""

# llvmlite calls this under the lock that it takes for everything. LLVM needs none for a module
# whose context and machine are the thread's own.
_emit_to_memory = ctypes.CFUNCTYPE(
    ffi.LLVMMemoryBufferRef,
    ffi.LLVMTargetMachineRef,
    ffi.LLVMModuleRef,
    ctypes.c_int,
    ctypes.POINTER(ctypes.c_char_p),
)(("LLVMPY_TargetMachineEmitToMemory", ffi.lib))


@functools.cache
def initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def objects(text: str, target: Target, *, quickly: bool = False) -> bytes:
    """The module's object files, packed for `linker.load`.

    The disk cache keeps them, so the text must hold no address.
    """
    level = 0 if quickly else 2
    key = cache.key("objects", VERSION, text, target, level)
    packed = cache.read(key)
    if packed is None:
        threads = 1 if quickly else min(cores.thread_count(), _MOST_THREADS)
        parts = splitting.parts(text, threads * _PARTS_PER_THREAD) if threads > 1 else [text]
        packed = pack(_generate_all(parts, target, level, threads))
        cache.write(key, packed)
    return packed


def pack(files: Sequence[bytes]) -> bytes:
    return marshal.dumps(tuple(files))


def unpack(packed: bytes) -> tuple[bytes, ...]:
    files: tuple[bytes, ...] = marshal.loads(packed)
    return files


def _generate_all(parts: Sequence[str], target: Target, level: int, threads: int) -> list[bytes]:
    """No thread outlives the call, so a fork after it finds none of LLVM's locks held."""
    initialize()
    waiting = list(reversed(parts))
    made: dict[str, bytes] = {}

    def work() -> None:
        with contextlib.suppress(IndexError):
            while True:
                part = waiting.pop()
                made[part] = generate(part, target, level)

    def assist() -> None:
        with contextlib.suppress(Exception):  # The caller tries that part again, and raises.
            work()

    helpers = [threading.Thread(target=assist) for _ in range(min(threads, len(parts)) - 1)]
    try:
        with contextlib.suppress(RuntimeError):  # The process may have no more threads.
            for helper in helpers:
                helper.start()
        work()
    finally:
        waiting.clear()
        for helper in helpers:
            if helper.is_alive():
                helper.join()
    return [made.get(part) or generate(part, target, level) for part in parts]


def generate(text: str, target: Target, level: int = 2) -> bytes:
    """One object file. Kernels get no passes: the builder does their work far more cheaply."""
    # A context of its own, since one that is shared keeps every type and constant for good.
    with (
        _machine(target, level) as machine,
        llvm.create_context() as context,
        llvm.parse_assembly(text, context) as module,
    ):
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        if f"@{SIMPLIFIED}" in text or f"@{ROUTINE}" in text:
            _simplify(module, machine)
        return _emit(module, machine)


@contextlib.contextmanager
def _machine(target: Target, level: int) -> Iterator[Any]:
    initialize()
    idle = _idle[target, level]
    try:
        machine = idle.pop()
    except IndexError:
        machine = llvm.Target.from_triple(target.triple).create_target_machine(
            cpu=target.cpu, features=target.features, opt=level, reloc="pic", codemodel="small"
        )
    yield machine
    idle.append(machine)


def _emit(module: Any, machine: Any) -> bytes:
    with ffi.OutputString() as error:
        buffer = _emit_to_memory(machine, module, True, error)
        if not buffer:
            raise RuntimeError(str(error))
    try:
        start = ffi.lib.LLVMPY_GetBufferStart(buffer)
        return ctypes.string_at(start, ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def _simplify(module: Any, machine: Any) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    for function in module.functions:
        is_routine = function.name.startswith(ROUTINE)
        is_loop = function.name.removeprefix(SIMPLIFIED).isdecimal()
        if (is_routine or is_loop) and not function.is_declaration:
            text = str(function)
            needs_few = is_routine or text.count("\n") > _MOST_LINES
            with llvm.create_pass_builder(machine, options) as builder:
                passes = _few_passes(text) if needs_few else builder.getFunctionPassManager()
                with passes:
                    passes.run(function, builder)


def _few_passes(text: str) -> Any:
    """Those that put the stack's buffers in registers."""
    passes = llvm.create_new_function_pass_manager()
    if text.count("\n  br ") <= _MOST_JUMPS:
        passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    return passes

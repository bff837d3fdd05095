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

from gorg.backends import signals
from gorg.backends.llvm import cores, splitting
from gorg.backends.llvm.target import Target
from gorg.support import cache, collector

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
"""LLVM's machines that no thread is using, for each target and level. `pop` is atomic."""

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


def generate(text: str, target: Target, level: int = 2) -> bytes:
    """One object file. Kernels get no passes: the builder does their work far more cheaply."""
    return _generate_all([text], target, level, threads=1)[0]


def _generate_all(parts: Sequence[str], target: Target, level: int, threads: int) -> list[bytes]:
    """Only the caller's thread goes through llvmlite, so no helper can wait for its lock.

    A collection would, to free llvmlite's objects. And a signal handler that raised could leave
    that lock held, or a module to be freed after its context.
    """
    with signals.Gate(), collector.paused(), contextlib.ExitStack() as stack:
        count = min(threads, len(parts))
        machines = [stack.enter_context(_machine(target, level)) for _ in range(count)]
        modules = [stack.enter_context(_parsed(part, target, machines[0])) for part in parts]
        errors = [stack.enter_context(ffi.OutputString()) for _ in parts]
        buffers: list[Any] = [None] * len(parts)
        waiting = iter(range(len(parts)))

        def work(machine: Any) -> None:
            for k in waiting:
                buffers[k] = _emit_to_memory(machine, modules[k], True, errors[k])

        helpers = [threading.Thread(target=work, args=(x,)) for x in machines[1:]]
        with contextlib.suppress(RuntimeError):  # The process may have no more threads.
            for helper in helpers:
                helper.start()
                stack.callback(helper.join)
        work(machines[0])
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
        return list(map(_taken, buffers, errors))


@contextlib.contextmanager
def _parsed(text: str, target: Target, machine: Any) -> Iterator[Any]:
    # A context of its own, since one that is shared keeps every type and constant for good.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        if f"@{SIMPLIFIED}" in text or f"@{ROUTINE}" in text:
            _simplify(module, machine)
        yield module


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


def _taken(buffer: Any, error: Any) -> bytes:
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

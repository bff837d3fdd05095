"""From the text of a module to an object file, and from that to code in this process."""

from __future__ import annotations

import ctypes
import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from gorg.backends.llvm.target import Target, host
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

_library_numbers = itertools.count()  # ORC never lets a library's name be used again.

# A session keeps 9 KB for each library that it has loaded, until it ends. It ends with its last
# library, once a newer session has taken over. One for each library would cost 115 KB apiece.
_LIBRARIES_PER_SESSION = 32


@functools.cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@functools.cache
def _machine(target: Target, level: int) -> Any:
    _initialize()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=level, reloc="pic", codemodel="small"
    )


@functools.lru_cache(maxsize=1)
def _session(number: int) -> Any:
    _initialize()
    # JITLink gives a library one block of memory. The older linker maps each section apart, and
    # aborts the process if code lands over 2 GiB from its constants.
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def emit_object(text: str, target: Target, *, quickly: bool = False) -> bytes:
    """The object file, which the disk cache keeps. So the text must hold no address."""
    level = 0 if quickly else 2
    key = cache.key("object", VERSION, text, target, level)
    code = cache.read(key)
    if code is None:
        code = generate(text, target, level)
        cache.write(key, code)
    return code


def generate(text: str, target: Target, level: int = 2) -> bytes:
    """For kernels, code generation alone: the builder does what passes would, far more cheaply."""
    machine = _machine(target, level)
    # A context of its own, since one that is shared keeps every type and constant for good.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        if f"@{SIMPLIFIED}" in text or f"@{ROUTINE}" in text:
            _simplify(module, machine)
        return bytes(machine.emit_object(module))


def _simplify(module: Any, machine: Any) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    for function in module.functions:
        is_routine = function.name.startswith(ROUTINE)
        if is_routine or function.name.removeprefix(SIMPLIFIED).isdecimal():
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


def load(code: bytes, exports: Sequence[str], imports: Mapping[str, int] | None = None) -> Any:
    """A mapping from `exports` to addresses. The code is unloaded when that is collected."""
    library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in exports:
        library.export_symbol(name)
    for name, address in (imports or {}).items():
        library.import_symbol(name, address)
    number = next(_library_numbers)
    return library.link(_session(number // _LIBRARIES_PER_SESSION), f"gorg{number}")


def python(name: str, result: Any, *parameters: Any) -> Any:
    """A function of CPython's stable interface."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def runtime(
    text: str, exports: Sequence[str], imports: Mapping[str, int] | None = None, *, quickly: bool
) -> Any:
    """Load code that serves every program, for good. It may call CPython's functions."""
    addresses = dict(imports or {})
    for name in set(re.findall(r"@(Py\w+)", text)) - addresses.keys():
        addresses[name] = ctypes.cast(python(name, None), ctypes.c_void_p).value or 0
    library = load(emit_object(text, host(), quickly=quickly), exports, addresses)
    keep_alive(library)
    return library


def keep_alive(value: object) -> None:
    """For code and memory that may be used even while the interpreter shuts down."""
    python("Py_IncRef", None, ctypes.py_object)(value)

"""From object files to code in this process."""

from __future__ import annotations

import ctypes
import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import llvmlite.binding as llvm

from gorg.backends.llvm import codegen
from gorg.backends.llvm.target import host

_library_numbers = itertools.count()  # ORC never lets a library's name be used again.

# A session keeps 9 KB for each library that it has loaded, until it ends. It ends with its last
# library, once a newer session has taken over. One for each library would cost 115 KB apiece.
_LIBRARIES_PER_SESSION = 32


@functools.lru_cache(maxsize=1)
def _session(number: int) -> Any:
    codegen.initialize()
    # JITLink gives an object file one block of memory. The older linker maps each section apart,
    # and aborts the process if code lands over 2 GiB from its constants.
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def load(objects: bytes, exports: Sequence[str], imports: Mapping[str, int] | None = None) -> Any:
    """A mapping from `exports` to addresses. The code is unloaded when that is collected."""
    library = llvm.JITLibraryBuilder().add_current_process()
    for file in codegen.unpack(objects):
        library.add_object_img(file)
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
    library = load(codegen.objects(text, host(), quickly=quickly), exports, addresses)
    keep_alive(library)
    return library


def keep_alive(value: object) -> None:
    """For code and memory that may be used even while the interpreter shuts down."""
    python("Py_IncRef", None, ctypes.py_object)(value)

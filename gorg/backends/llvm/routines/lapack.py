"""Calling the LAPACK and the BLAS that SciPy was built with, through its C function pointers.

Their matrices are in column-major order. Code has only their names, and gets addresses as it loads.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np
from scipy.linalg import cython_blas, cython_lapack

from gorg.backends.llvm import linker
from gorg.backends.llvm.routines.code import TOO_LARGE, Code, function
from gorg.backends.llvm.routines.values import Array, Integer, Number
from gorg.errors import DeviceError
from gorg.types import dtypes
from gorg.types.dtypes import C64, C128, COMPLEX, F32, F64, I32, I64, INFO, DType

_PREFIXES = {F32: "s", F64: "d", C64: "c", C128: "z"}
_COMPLEX_NAMES = {"syrk": "herk", "syevd": "heevd", "orgqr": "ungqr"}
# The functions that get and set the number of threads, in each library that has them.
_THREAD_COUNTS = (
    ("scipy_openblas_get_num_threads", "scipy_openblas_set_num_threads"),
    ("scipy_openblas_get_num_threads64_", "scipy_openblas_set_num_threads64_"),
    ("openblas_get_num_threads", "openblas_set_num_threads"),
    ("flexiblas_get_num_threads", "flexiblas_set_num_threads"),
    ("MKL_Get_Max_Threads", "MKL_Set_Num_Threads"),
)
_LOCK, _USERS, _ALLOWED = range(3)


@attrs.frozen
class Work:
    """Stands for an array whose length the function is first asked for."""

    dtype: DType
    has_length: bool = True
    """Whether that is the next argument."""


@functools.cache
def _found(name: str) -> tuple[int, list[str]]:
    """Its address, and the types of its parameters."""
    capsules: dict[str, Any] = {**cython_blas.__pyx_capi__, **cython_lapack.__pyx_capi__}
    text, instance = ctypes.c_char_p, ctypes.py_object
    signature = linker.python("PyCapsule_GetName", text, instance)(capsules[name])
    pointer = linker.python("PyCapsule_GetPointer", ctypes.c_void_p, instance, text)
    parameters = signature.decode().partition("(")[2].rstrip(")").split(", ")
    return pointer(capsules[name], signature), parameters


def integer_dtype() -> DType:
    """A SciPy may be built for 64-bit indices."""
    declared = _found("dgetrf")[1][0]
    if declared == "int *":
        return I32
    if "int64" in declared:
        return I64
    raise DeviceError(f"this SciPy's LAPACK takes {declared} for a size, which gorg does not know")


def blas(k: Code, name: str, dtype: DType, *arguments: Any) -> None:
    """Text is a letter, a float has the dtype, and an integer may also be a letter's code."""
    full = _PREFIXES[dtype] + (_COMPLEX_NAMES.get(name, name) if dtype in COMPLEX else name)
    address, parameters = _found(full)
    if len(parameters) != len(arguments):
        raise DeviceError(f"this SciPy's {full} does not take {len(arguments)} arguments")
    k.unit.imports[f"gorg_{full}"] = address
    k.b.call_void(f"gorg_{full}", *(_by_address(k, x, dtype).pointer for x in arguments))


def _by_address(k: Code, x: Any, dtype: DType) -> Array:
    """The first bytes of an i64 are a narrower integer too, and those of a pair its real part."""
    if isinstance(x, Array):
        return x
    if isinstance(x, float):
        return k.cell(x, dtype).array
    if isinstance(x, Number):
        return k.cell(x, x.dtype).array
    return k.cell(ord(x) if isinstance(x, str) else x).array


def letter(condition: Number, if_true: str, if_false: str) -> Number:
    code: Number = condition.select(ord(if_true), ord(if_false))
    return code


def adjoint(dtype: DType) -> str:
    return "C" if dtype in COMPLEX else "T"


def call(k: Code, name: str, dtype: DType, *arguments: Any) -> Number:
    """Gives its `info`, which is added to the arguments. If it had no room, that is not 0."""
    info = k.cell(-1, integer_dtype())
    works = [x for x in arguments if isinstance(x, Work)]

    def run(arrays: Sequence[Array], lengths: Sequence[Integer]) -> None:
        pairs = zip(arrays, lengths, strict=True)
        given: list[Any] = []
        for x in arguments:
            given += next(pairs)[: 1 + x.has_length] if isinstance(x, Work) else [x]
        blas(k, name, dtype, *given, info.array)

    answers = [k.cell(1, work.dtype) for work in works]
    run([x.array for x in answers], [-1] * len(works))
    if works:  # That only asked for their lengths, which an f32 may have rounded down.
        info.set(-1)
        lengths = [(x.value.real.cast(F64) * (1 + 2**-22)).cast(I64) for x in answers]
        wanted = [(work.dtype, length) for work, length in zip(works, lengths, strict=True)]
        with counting(k, *lengths), k.memory(*wanted) as arrays:
            run(arrays, lengths)
    found: Number = info.value.cast(I64)
    return found


@contextlib.contextmanager
def counting(k: Code, *counts: Number) -> Iterator[None]:
    """Unless its integers can hold these, the routine fails, and the block is skipped."""
    most = int(dtypes.limits(integer_dtype())[1])
    fits = functools.reduce(Number.__and__, ((x >= 0) & (x <= most) for x in counts))
    with k.when(~fits):
        k.fail(TOO_LARGE)
    with k.when(fits):
        yield


def real_dtype(dtype: DType) -> DType:
    return INFO[dtype].part


@contextlib.contextmanager
def threads(k: Code, count: Number) -> Iterator[None]:
    """The library has no more threads than these meanwhile, nor than its user has allowed it.

    That number is the whole process's, so it is put back when the last of gorg's calls is done.
    """
    names = _thread_functions()
    if names:
        k.unit.imports |= names | {"gorg_blas_users": _shared_words().ctypes.data}
        _count_user(k, k.number(1), count)
    yield
    if names:
        _count_user(k, k.number(-1), count)


@functools.cache
def _thread_functions() -> dict[str, int]:
    """A search of a library takes in those that it was linked with."""
    library = ctypes.CDLL(cython_lapack.__file__)
    for names in _THREAD_COUNTS:
        if hasattr(library, names[0]):
            getter, setter = (ctypes.cast(library[x], ctypes.c_void_p).value or 0 for x in names)
            return {"gorg_get_blas_threads": getter, "gorg_set_blas_threads": setter}
    return {}


@functools.cache
def _shared_words() -> np.ndarray:
    words = np.zeros(3, np.int64)
    linker.keep_alive(words)

    def forget_users() -> None:
        """They are threads that a child does not have."""
        if words[_USERS]:
            setter = ctypes.CFUNCTYPE(None, ctypes.c_int)(
                _thread_functions()["gorg_set_blas_threads"]
            )
            setter(int(words[_ALLOWED]))
        words[:] = 0

    os.register_at_fork(after_in_child=forget_users)
    return words


@function
def _count_user(k: Code, change: Number, count: Number) -> None:
    k.unit.declarations["@gorg_blas_users = external global [3 x i64]"] = None
    words = Array(k.b.named("@gorg_blas_users"), I64)
    with k.forever() as leave_if:
        leave_if(k.atomic("xchg", words + _LOCK, 1).equals(0))
        k.pause()
    present = Number(k.b.call("gorg_get_blas_threads", I32)).cast(I64)
    with k.when(words[_USERS].equals(0)):
        words[_ALLOWED] = present
    words[_USERS] = words[_USERS] + change
    while_used = (change > 0).select(count.min(words[_ALLOWED]), present)
    wanted = words[_USERS].equals(0).select(words[_ALLOWED], while_used)
    with k.when(~wanted.equals(present)):
        k.b.call_void("gorg_set_blas_threads", wanted.cast(I32).value)
    k.atomic("xchg", words + _LOCK, 0)

"""Native programs as Python built-in functions, which cost a tenth of a call through ctypes.

One function, generated once, serves every program. It is told what to do by a *plan*: words that
give the frame's template, and the dtype and shape of each argument and result. It checks the
arguments, allocates the results, and runs the program without returning to the interpreter.

It calls only CPython's stable interface and NumPy's C interface.
"""

from __future__ import annotations

import ctypes
import enum
import functools
import importlib
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import attrs
import numpy as np

from gorg.backends.llvm import linker, memory, recycling, target
from gorg.backends.llvm.builder import Builder, Int, Value, type_text
from gorg.backends.llvm.frame import POLL_MICROSECONDS, Field, Layout, Request
from gorg.types.dtypes import I32, I64, U8, DType

_PYTHON = (
    "PyErr_Clear PyEval_RestoreThread PyEval_SaveThread PyGILState_Ensure PyGILState_Release"
    " PyLong_FromLongLong PyObject_CallNoArgs PyObject_CallObject PyObject_SetAttr PyTuple_New"
    " PyTuple_SetItem Py_DecRef Py_IncRef"
)
# Their places in NumPy's table of functions.
_NUMPY = {"PyArray_Scalar": 60, "PyArray_NewFromDescr": 94}
_OBJECTS = {
    "gorg_ndarray": np.ndarray,
    "gorg_declined": NotImplemented,
    "gorg_false": False,
    "gorg_is_writing": "is_writing",
}
_ALIGNED_AND_CONTIGUOUS = 0x101
_METH_FASTCALL = 0x80
_NEVER = ctypes.c_ssize_t(0)


class _Array(enum.IntEnum):
    """The words that follow an array's object header. A scalar has its value at `DATA`."""

    DATA, RANK, SHAPE, DTYPE, FLAGS = 0, 1, 2, 5, 6


class _Plan(enum.IntEnum):
    MAIN, TEMPLATE, LENGTH, ARRAYS, SLOTS, FIXED, INPUTS, IS_LONG, IS_SINGLE = range(9)
    SPARE, ARENA_BYTES, ALLOCATE, FAIL, VETO, TAKES_CLAIM = range(9, 15)


class _Entry(enum.IntEnum):
    """One of these follows the plan for each argument and result.

    For a result, `CLASS` is a function that allocates it, if NumPy is not to.
    """

    CLASS, DTYPE, RANK, SHAPE = range(4)


@attrs.frozen
class Array:
    dtype: DType
    shape: tuple[int, ...]


@attrs.frozen
class Plan:
    main: int
    layout: Layout
    template: np.ndarray
    """The frame, with slots as offsets into the arena."""
    inputs: Sequence[Array]
    outputs: Sequence[Array]
    is_long: bool
    """Whether to release the GIL."""
    spare: np.ndarray
    """One object: an arena that no call is using, or else a null pointer, which NumPy allows."""
    arena_bytes: int
    allocate: Callable[[], np.ndarray]
    fail: Callable[[int, int], NoReturn]
    """Takes the status and the culprit. Status 0 says that the results could not be allocated."""
    owned: object
    """What the addresses in the template point into."""

    def function(
        self,
        classes: Sequence[type] | None = None,
        *,
        single: bool = False,
        veto: ctypes.c_ssize_t = _NEVER,
    ) -> Callable[..., Any]:
        """It gives a tuple of results, or with `single` the only one.

        With `classes`, it gives NotImplemented for arguments that are not of exactly those
        classes, or are arrays that it cannot read. Without, it trusts that they are fit arrays,
        and takes a `Claim` after them. It also declines if `veto` is set when it would start.
        """
        layout, every = self.layout, [*self.inputs, *self.outputs]
        shapes = np.array([size for array in every for size in array.shape], np.int64)
        ends = itertools.accumulate(8 * len(array.shape) for array in every)
        words = [self.main, self.template.ctypes.data, layout.length, layout.arrays, layout.slots]
        words += [layout.fixed, len(self.inputs), self.is_long, single, self.spare.ctypes.data]
        words += [self.arena_bytes, id(self.allocate), id(self.fail), ctypes.addressof(veto)]
        words.append(classes is None)
        unchecked: Sequence[object] = [None] * len(self.inputs)
        kinds = [*(classes or unchecked), *map(_allocator, self.outputs)]
        for kind, array, end in zip(kinds, every, ends, strict=True):
            start = shapes.ctypes.data + end - 8 * len(array.shape)
            words += [id(kind) if kind else 0, id(array.dtype), len(array.shape), start]
        pointer, instance = ctypes.c_void_p, ctypes.py_object
        new = linker.python("PyCFunction_NewEx", instance, pointer, instance, pointer)
        held = (np.array(words, np.uint64), shapes, self, kinds)
        made: Callable[..., Any] = new(ctypes.addressof(_library()[1]), held, None)
        return made


def _allocator(array: Array) -> Callable[[], np.ndarray] | None:
    count = math.prod(array.shape) * array.dtype.itemsize
    is_large = count in recycling.SIZES
    return functools.partial(recycling.empty, array.shape, array.dtype, count) if is_large else None


def services() -> dict[Field, int]:
    """The functions through which a program reaches Python."""
    library = _library()[0]
    return {Field.HOST: library["gorg_host"], Field.POLL: library["gorg_poll"]}


@functools.cache
def _library() -> tuple[Any, Any]:
    """The code, and CPython's description of the built-in."""
    capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    open_capsule = linker.python(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p
    )
    imports = {name: open_capsule(capsule, None)[place] for name, place in _NUMPY.items()}
    declarations: dict[str, None] = {}
    parts = [write(Builder(declarations)) for write in (_call, _host, _poll)]
    code = linker.emit_object("\n".join([*parts, *declarations]), target.host(), quickly=True)
    imports |= linker.python_addresses(_PYTHON.split())
    imports |= {name: id(value) for name, value in _OBJECTS.items()}
    library = linker.load(code, ["gorg_call", "gorg_host", "gorg_poll"], imports)
    name = ctypes.create_string_buffer(b"gorg_call")
    method = (ctypes.c_size_t * 4)(ctypes.addressof(name), library["gorg_call"], _METH_FASTCALL, 0)
    linker.keep_for_good((library, name, method, _OBJECTS))
    return library, method


def _c(b: Builder, name: str, result: DType | None, *arguments: Int) -> Value:
    return b.ordered(b.call_text(name, type_text(result), *map(b.integer, arguments)), result)


def _void(b: Builder, name: str, *arguments: Value) -> None:
    b.do(b.call_text(name, "void", *arguments))


def _get(words: Value, place: Int, dtype: DType | None = None) -> Value:
    b = words.builder
    at = b.offset(words, I64, int(place) if isinstance(place, int) else place)
    return b.ordered(f"load {type_text(dtype)}, {at}", dtype)


def _put(words: Value, place: Int, value: Value) -> None:
    words.builder.do(f"store {value}, {words.builder.offset(words, I64, place)}")


def _fields(instance: Value) -> Value:
    return instance.builder.offset(instance, U8, object.__basicsize__)


def _object(b: Builder, name: str) -> Value:
    b.declarations[f"@{name} = external global i8"] = None
    return b.named(f"@{name}")


def _apply(function: Value, *arguments: Value | int) -> Value:
    """Call a Python function on objects and integers. It gives null if that raised."""
    b = function.builder
    packed = _c(b, "PyTuple_New", None, len(arguments))
    for position, argument in enumerate(map(b.integer, arguments)):
        if argument.dtype is None:
            _void(b, "Py_IncRef", argument)
        else:
            argument = _c(b, "PyLong_FromLongLong", None, argument)
        _c(b, "PyTuple_SetItem", I32, packed, position, argument)
    result = _c(b, "PyObject_CallObject", None, function, packed)
    _void(b, "Py_DecRef", packed)
    return result


def _call(b: Builder) -> str:
    null, ndarray = b.named("null"), _object(b, "gorg_ndarray")
    declined = _object(b, "gorg_declined")
    plan = _get(_fields(_get(b.offset(b.named("%self"), U8, tuple.__basicsize__), 0)), _Array.DATA)
    length, first, slots, fixed, count = (
        _get(plan, field, I64)
        for field in (_Plan.LENGTH, _Plan.ARRAYS, _Plan.SLOTS, _Plan.FIXED, _Plan.INPUTS)
    )
    frame, template = b.ordered(f"alloca i64, {length}", None), _get(plan, _Plan.TEMPLATE)
    for place in b.loop(0, length):
        _put(frame, place, _get(template, place, I64))
    arrays = b.offset(frame, I64, first)

    def entry(number: Int) -> Value:
        return b.offset(plan, I64, len(_Plan) + number * len(_Entry))

    def decline_if_differ(found: Value, wanted: Value) -> None:
        with b.when(b.compare("ne", found, wanted), then_return=declined):
            _void(b, "Py_IncRef", declined)

    takes_claim = _get(plan, _Plan.TAKES_CLAIM, I64)
    decline_if_differ(b.named("%count", I64), b.integer(count + takes_claim))
    with b.when(b.compare("ne", takes_claim, 0)):
        _put(frame, int(Field.CLAIM), _get(b.named("%arguments"), count))
    for number in b.loop(0, count):
        argument, wanted = _get(b.named("%arguments"), number), entry(number)
        kind, fields = _get(wanted, _Entry.CLASS), _fields(argument)
        with b.when(b.compare("ne", kind, null)):
            decline_if_differ(_get(fields, -1), kind)
        with b.when(b.compare("eq", kind, ndarray)):
            rank, flags = _get(wanted, _Entry.RANK, I64), b.constant(_ALIGNED_AND_CONTIGUOUS, I32)
            decline_if_differ(_get(fields, _Array.DTYPE), _get(wanted, _Entry.DTYPE))
            decline_if_differ(b.convert("zext", _get(fields, _Array.RANK, I32), I64), rank)
            decline_if_differ(b.binary("and", _get(fields, _Array.FLAGS, I32), flags), flags)
            ours, theirs = _get(wanted, _Entry.SHAPE), _get(fields, _Array.SHAPE)
            for axis in b.loop(0, rank):
                decline_if_differ(_get(theirs, axis, I64), _get(ours, axis, I64))
        _put(arrays, number, fields)
        with b.when(b.binary("or", b.compare("eq", kind, null), b.compare("eq", kind, ndarray))):
            _put(arrays, number, _get(fields, _Array.DATA))

    output_count = b.integer(slots - first - count)
    results = _c(b, "PyTuple_New", None, output_count)
    with b.when(b.compare("eq", results, null), then_return=null):
        pass

    def fail(status: Int, culprit: Int) -> None:
        _apply(_get(plan, _Plan.FAIL), status, culprit)

    def keep(number: Int, made: Value) -> None:
        with b.when(b.compare("eq", made, null), then_return=null):
            _void(b, "Py_DecRef", results)
            _void(b, "PyErr_Clear")
            fail(0, 0)
        _c(b, "PyTuple_SetItem", I32, results, number, made)

    # A scalar is computed into a cell, and made into an object afterwards.
    cells = b.ordered(f"alloca i64, {output_count}", None)
    for number in b.loop(0, output_count):
        wanted = entry(count + number)
        dtype, rank = _get(wanted, _Entry.DTYPE), _get(wanted, _Entry.RANK, I64)
        _put(arrays, count + number, b.offset(cells, I64, number))
        allocator = _get(wanted, _Entry.CLASS)
        with b.when(b.compare("ne", allocator, null)):
            made = _c(b, "PyObject_CallNoArgs", None, allocator)
            # Its exception is the right one as it is, and may be a signal handler's.
            with b.when(b.compare("eq", made, null), then_return=null):
                _void(b, "Py_DecRef", results)
            _c(b, "PyTuple_SetItem", I32, results, number, made)
            _put(arrays, count + number, _get(_fields(made), _Array.DATA))
        with b.when(b.binary("and", b.compare("ne", rank, 0), b.compare("eq", allocator, null))):
            _void(b, "Py_IncRef", dtype)
            described = ndarray, dtype, b.convert("trunc", rank, I32), _get(wanted, _Entry.SHAPE)
            made = _c(
                b, "PyArray_NewFromDescr", None, *described, null, null, b.constant(0, I32), null
            )
            keep(number, made)
            _put(arrays, count + number, _get(_fields(made), _Array.DATA))

    arena = _take_arena(plan, results)
    with b.when(b.compare("ne", _get(_get(plan, _Plan.VETO), 0, I64), 0), then_return=declined):
        _put_back(plan, arena)
        _void(b, "Py_DecRef", results)
        _void(b, "Py_IncRef", declined)
    start = _get(_fields(arena), _Array.DATA)
    _put(frame, int(Field.SCRATCH), start)
    for place in b.loop(slots, fixed):
        _put(frame, place, b.offset(start, U8, _get(frame, place, I64)))

    is_long = b.compare("ne", _get(plan, _Plan.IS_LONG, I64), 0)
    thread = b.ordered("alloca ptr", None)
    with b.when(is_long):
        _put(thread, 0, _c(b, "PyEval_SaveThread", None))
    status = b.ordered(f"call i64 {_get(plan, _Plan.MAIN).text}({frame})", I64)
    with b.when(is_long):
        _void(b, "PyEval_RestoreThread", _get(thread, 0))
    _put_back(plan, arena)

    with b.when(b.compare("ne", status, 0), then_return=null):
        _void(b, "Py_DecRef", results)
        with b.when(b.compare("sgt", status, 0)):  # Otherwise Python has raised.
            fail(status, _get(frame, Field.CULPRIT, I64))
    for number in b.loop(0, output_count):
        wanted = entry(count + number)
        with b.when(b.compare("eq", _get(wanted, _Entry.RANK, I64), 0)):
            cell, dtype = b.offset(cells, I64, number), _get(wanted, _Entry.DTYPE)
            keep(number, _c(b, "PyArray_Scalar", None, cell, dtype, null))
    with b.when(b.compare("eq", _get(plan, _Plan.IS_SINGLE, I64), 0), then_return=results):
        pass
    only = _get(b.offset(results, U8, tuple.__basicsize__), 0)
    _void(b, "Py_IncRef", only)
    _void(b, "Py_DecRef", results)
    b.do(f"ret {only}")
    return f"define ptr @gorg_call(ptr %self, ptr %arguments, i64 %count) {{\n{b.body()}\n}}"


def _take_arena(plan: Value, results: Value) -> Value:
    """The spare one, unless it is too small or another call has it. The GIL guards it."""
    b, spare = plan.builder, _get(plan, _Plan.SPARE)
    null, held = b.named("null"), _get(spare, 0)
    with b.when(b.compare("ne", held, null)):
        size = _get(_get(_fields(held), _Array.SHAPE), 0, I64)
        with b.when(b.compare("slt", size, _get(plan, _Plan.ARENA_BYTES, I64))):
            _put(spare, 0, null)
            _void(b, "Py_DecRef", held)
    taken = b.ordered("alloca ptr", None)
    _put(taken, 0, _get(spare, 0))
    _put(spare, 0, null)
    with b.when(b.compare("eq", _get(taken, 0), null)):
        _put(taken, 0, _c(b, "PyObject_CallNoArgs", None, _get(plan, _Plan.ALLOCATE)))
    with b.when(b.compare("eq", arena := _get(taken, 0), null), then_return=null):
        _void(b, "Py_DecRef", results)
    return arena


def _put_back(plan: Value, arena: Value) -> None:
    other = _get(spare := _get(plan, _Plan.SPARE), 0)
    _put(spare, 0, arena)
    _void(plan.builder, "Py_DecRef", other)


def _host(b: Builder) -> str:
    """An exception stays set, for `gorg_call` to return with. Through ctypes, one that a signal
    handler raised as the callback began would be printed and lost."""
    frame = b.named("%frame")
    state, claim = _c(b, "PyGILState_Ensure", I32), _get(frame, Field.CLAIM)
    # Not left to the callback: a handler runs before its first line, and may wait for a reader.
    _c(b, "PyObject_SetAttr", I32, claim, _object(b, "gorg_is_writing"), _object(b, "gorg_false"))
    address = b.convert("ptrtoint", frame, I64)
    result = _apply(_get(frame, Field.CALLBACK), claim, address, b.named("%request", I64))
    _void(b, "Py_DecRef", result)
    _void(b, "PyGILState_Release", state)
    b.do(f"ret {b.select(b.compare('eq', result, b.named('null')), -1, 0)}")
    return f"define i64 @gorg_host(ptr %frame, i64 %request) {{\n{b.body()}\n}}"


def _poll(b: Builder) -> str:
    frame, time = b.named("%frame"), b.ordered("alloca i64, i64 2", None)
    _c(b, "timespec_get", I32, time, b.constant(1, I32))
    now = b.integer(_get(time, 0, I64) * 1_000_000_000 + _get(time, 1, I64))
    last = _get(frame, Field.POLLED, I64)
    # Unsigned, so that a clock that was set back counts as a long time.
    with b.when(b.compare("ult", now - last, 1000 * POLL_MICROSECONDS), then_return=0):
        pass
    memory.store(b, b.offset(frame, I64, int(Field.POLLED)), now)
    with b.when(b.compare("eq", last, 0), then_return=0):
        pass
    status = b.ordered(f"call i64 @gorg_host({frame}, i64 {Request.POLL:d})", I64)
    b.do(f"ret {status}")
    return f"define i64 @gorg_poll(ptr %frame) {{\n{b.body()}\n}}"

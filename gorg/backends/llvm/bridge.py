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
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import attrs
import numpy as np

from gorg.backends.contract import shape_of
from gorg.backends.llvm import launching, linker, memory, recycling, workspace
from gorg.backends.llvm.builder import PTR, Builder, Int, Value, type_text
from gorg.backends.llvm.frame import POLL_MICROSECONDS, Field, Request
from gorg.backends.llvm.module import Module
from gorg.backends.llvm.workspace import Workspace
from gorg.ir.sizing import is_dynamic
from gorg.ir.stages import Tensor
from gorg.types.dtypes import BOOL, I32, I64, U8, DType
from gorg.types.sizes import Atom

# Their places in NumPy's table of functions.
_NUMPY = {"PyArray_Scalar": 60, "PyArray_NewFromDescr": 94, "PyArray_EquivTypes": 182}
_OBJECTS = {
    "gorg_ndarray": np.ndarray,
    "gorg_declined": NotImplemented,
    "gorg_int": int,
    "gorg_bool": bool,
    "gorg_false": False,
    "gorg_none": None,
    "gorg_is_writing": "is_writing",
}
_ALIGNED_AND_CONTIGUOUS = 0x101
_WRITEABLE = 0x400
_METH_FASTCALL = 0x80
_CELL_WORDS = 2  # Room for a c128.
_NEVER = ctypes.c_ssize_t(0)


class _Array(enum.IntEnum):
    """The words that follow an array's object header. A scalar has its value at `DATA`."""

    TYPE = -1
    DATA = 0
    RANK = 1
    SHAPE = 2
    DTYPE = 5
    FLAGS = 6


class _Plan(enum.IntEnum):
    """The words of a plan. `Plan.function` says what each holds."""

    MAIN, TEMPLATE, LENGTH, ARRAYS, SLOTS, FIXED, INPUTS, IS_LONG, IS_SINGLE = range(9)
    SPARE, COUNTS, ARENA_BYTES, HEAP_ENTRIES, ALLOCATE, FAIL, VETO, TAKES_CLAIM = range(9, 17)


class _Entry(enum.IntEnum):
    """One of these follows the plan for each argument and result.

    For a result, `CLASS` is a function that allocates it, if NumPy is not to.
    """

    CLASS, DTYPE, RANK, SHAPE, BYTES, IS_WRITTEN = range(6)


@attrs.frozen
class Plan:
    main: int
    module: Module
    values: Mapping[Atom, int]
    template: np.ndarray
    """The frame, with slots as offsets into the arena."""
    is_long: bool
    """Whether to release the GIL."""
    workspace: Workspace
    arena_bytes: int
    allocate: Callable[[], np.ndarray]
    fail: Callable[[int, int, int], NoReturn]
    """Takes the status, the culprit and its size. Status 0 says that results found no room."""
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
        classes, or are arrays that it cannot read or cannot overwrite. Without, it trusts that they
        are fit arrays, and takes a `Claim` after them. It also declines if `veto` is set when it
        would start.
        """
        layout = self.module.layout
        interface = self.module.interface
        header = {
            _Plan.MAIN: self.main,
            _Plan.TEMPLATE: self.template.ctypes.data,
            _Plan.LENGTH: layout.length,
            _Plan.ARRAYS: layout.arrays,
            _Plan.SLOTS: layout.slots,
            _Plan.FIXED: layout.fixed,
            _Plan.INPUTS: len(interface.inputs),
            _Plan.IS_LONG: self.is_long,
            _Plan.IS_SINGLE: single,
            _Plan.SPARE: self.workspace.spare.ctypes.data,
            _Plan.COUNTS: self.workspace.counts.ctypes.data,
            _Plan.ARENA_BYTES: self.arena_bytes,
            _Plan.HEAP_ENTRIES: len(layout.entries),
            _Plan.ALLOCATE: id(self.allocate),
            _Plan.FAIL: id(self.fail),
            _Plan.VETO: ctypes.addressof(veto),
            _Plan.TAKES_CLAIM: classes is None,
        }
        words = [header[field] for field in _Plan]
        inputs = [(shape_of(x, self.values), x.dtype) for x in interface.inputs]
        outputs = [(first_shape(x, self.values), x.dtype) for x in interface.outputs]
        shapes = np.array([size for shape, _ in inputs + outputs for size in shape], np.int64)
        unchecked: Sequence[object] = [None] * len(inputs)
        kinds = [*(classes or unchecked), *(recycling.allocator(*output) for output in outputs)]
        shape_address = shapes.ctypes.data
        entries = zip(kinds, inputs + outputs, interface.arrays, strict=True)
        for kind, (shape, dtype), buffer in entries:
            words += [id(kind) if kind else 0, id(dtype), len(shape), shape_address]
            is_checked = kind is np.ndarray
            words.append(math.prod(shape) * dtype.itemsize if is_checked else 0)
            words.append(is_checked and buffer in interface.updates)
            shape_address += shapes.itemsize * len(shape)
        pointer = ctypes.c_void_p
        instance = ctypes.py_object
        new = linker.python("PyCFunction_NewEx", instance, pointer, instance, pointer)
        # This is the built-in's `self`. It keeps alive all that the words point to.
        held = (np.array(words, np.uint64), shapes, self, kinds)
        made: Callable[..., Any] = new(ctypes.addressof(_library()[1]), held, None)
        return made


def first_shape(result: Tensor, values: Mapping[Atom, int]) -> tuple[int, ...]:
    """A result whose size comes from data starts out empty, and is replaced at its `Allocate`."""
    return (0,) * len(result.shape) if is_dynamic(result.buffer) else shape_of(result, values)


def services() -> dict[Field, int]:
    """The functions through which a program reaches Python."""
    library = _library()[0]
    return {Field.HOST: library["gorg_host"], Field.POLL: library["gorg_poll"]}


def exports() -> dict[str, int]:
    """The functions that a program calls by name."""
    return {"launch": _library()[0]["launch"]}


@functools.cache
def _library() -> tuple[Any, Any]:
    """The code, and CPython's description of the built-in."""
    capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    open_capsule = linker.python(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p
    )
    imports = {name: open_capsule(capsule, None)[place] for name, place in _NUMPY.items()}
    imports |= {name: id(value) for name, value in _OBJECTS.items()}
    declarations: dict[str, None] = {}
    parts = [
        _CallWriter(declarations).text(),
        _host(Builder(declarations)),
        _poll(Builder(declarations)),
        launching.EXPORTED,
    ]
    text = "\n".join([*parts, *declarations])
    names = ["gorg_call", "gorg_host", "gorg_poll", "launch"]
    library = linker.runtime(text, names, imports, quickly=True)
    name = ctypes.create_string_buffer(b"gorg_call")
    method = (ctypes.c_size_t * 4)(ctypes.addressof(name), library["gorg_call"], _METH_FASTCALL, 0)
    linker.keep_alive((name, method, _OBJECTS))
    return library, method


def _get(words: Value, place: Int = 0, dtype: DType = PTR) -> Value:
    b = words.builder
    return b.ordered(f"load {type_text(dtype)}, {b.offset(words, I64, place)}", dtype)


def _put(words: Value, place: Int, value: Value) -> None:
    words.builder.do(f"store {value}, {words.builder.offset(words, I64, place)}")


def _fields(instance: Value) -> Value:
    return instance.builder.offset(instance, U8, object.__basicsize__)


def _data(array: Value) -> Value:
    return _get(_fields(array), _Array.DATA)


def _first_item(items: Value) -> Value:
    """Of a tuple."""
    return _get(items.builder.offset(items, U8, tuple.__basicsize__))


def _object(b: Builder, name: str) -> Value:
    b.declarations[f"@{name} = external global i8"] = None
    return b.named(f"@{name}")


def _apply(function: Value, *arguments: Int) -> Value:
    """Call a Python function on objects and integers. It gives null if that raised."""
    b = function.builder
    packed = b.call("PyTuple_New", PTR, len(arguments))
    for position, argument in enumerate(map(b.integer, arguments)):
        if argument.dtype is PTR:
            b.call_void("Py_IncRef", argument)
        else:
            argument = b.call("PyLong_FromLongLong", PTR, argument)
        b.call("PyTuple_SetItem", I32, packed, position, argument)
    result = b.call("PyObject_CallObject", PTR, function, packed)
    b.call_void("Py_DecRef", packed)
    return result


class _CallWriter(Builder):
    """Writes `gorg_call`. Each way out of it must drop the references that it holds by then."""

    def __init__(self, declarations: dict[str, None]) -> None:
        """Writes as far as the tuple of results, before which it holds no reference."""
        super().__init__(declarations)
        self.ndarray = _object(self, "gorg_ndarray")
        self.declined = _object(self, "gorg_declined")
        self.plan = _data(_first_item(self.named("%self")))
        length = self._number(_Plan.LENGTH)
        first = self._number(_Plan.ARRAYS)
        self.slots = self._number(_Plan.SLOTS)
        self.fixed = self._number(_Plan.FIXED)
        self.inputs = self._number(_Plan.INPUTS)
        self.frame = self.ordered(f"alloca i64, {length}")
        memory.copy_bytes(self.frame, _get(self.plan, _Plan.TEMPLATE), length * I64.itemsize)
        self.arrays = self.offset(self.frame, I64, first)
        self._read_arguments()
        self.outputs = self.slots - first - self.inputs
        self.results = self.call("PyTuple_New", PTR, self.outputs)

    def text(self) -> str:
        self.return_if(self.results.equals(self.null), self.null)
        # A scalar is computed into a cell, and made into an object afterwards.
        cells = self.ordered(f"alloca [{_CELL_WORDS} x i64], {self.outputs}")
        for number in self.loop(0, self.outputs):
            self._allocate_result(number, cells)
        self._run()
        for number in self.loop(0, self.outputs):
            entry = self._entry(self.inputs + number)
            with self.when(_get(entry, _Entry.RANK, I64).equals(0)):
                cell = self.offset(cells, I64, number * _CELL_WORDS)
                dtype = _get(entry, _Entry.DTYPE)
                self._keep(number, self.call("PyArray_Scalar", PTR, cell, dtype, self.null))
        self.return_if(self._number(_Plan.IS_SINGLE).equals(0), self.results)
        only = _first_item(self.results)
        self.call_void("Py_IncRef", only)
        self.call_void("Py_DecRef", self.results)
        self.do(f"ret {only}")
        return f"define ptr @gorg_call(ptr %self, ptr %arguments, i64 %count) {{\n{self.body()}\n}}"

    def _number(self, field: _Plan) -> Value:
        return _get(self.plan, field, I64)

    def _entry(self, number: Int) -> Value:
        return self.offset(self.plan, I64, len(_Plan) + number * len(_Entry))

    def _expect(self, found: Value, wanted: Value) -> None:
        with self.when(found.differs(wanted), then_return=self.declined):
            self.call_void("Py_IncRef", self.declined)

    def _read_arguments(self) -> None:
        arguments = self.named("%arguments")
        takes_claim = self._number(_Plan.TAKES_CLAIM)
        self._expect(self.named("%count", I64), self.inputs + takes_claim)
        with self.when(takes_claim.differs(0)):
            _put(self.frame, Field.CLAIM, _get(arguments, self.inputs))
        cells = self.ordered(f"alloca i64, {self.inputs}")
        overflow = self.ordered("alloca i32")
        for number in self.loop(0, self.inputs):
            argument = _get(arguments, number)
            entry = self._entry(number)
            kind = _get(entry, _Entry.CLASS)
            fields = _fields(argument)
            with self.when(kind.differs(self.null)):
                self._expect(_get(fields, _Array.TYPE), kind)
            with self.when(kind.equals(self.ndarray)):
                self._check_array(fields, entry)
            # A scalar holds its value, and an array points to its own.
            _put(self.arrays, number, fields)
            with self.when(kind.equals(self.null) | kind.equals(self.ndarray)):
                _put(self.arrays, number, _data(argument))
            cell = self.offset(cells, I64, number)
            with self.when(kind.equals(_object(self, "gorg_int"))):
                _put(cell, 0, self.call("PyLong_AsLongLongAndOverflow", I64, argument, overflow))
                self._expect(_get(overflow, 0, I32), self.constant(0, I32))
                _put(self.arrays, number, cell)
            with self.when(kind.equals(_object(self, "gorg_bool"))):
                memory.store(self, cell, argument.differs(_object(self, "gorg_false")))
                _put(self.arrays, number, cell)
        for number in self.loop(0, self.inputs):
            with self.when(_get(self._entry(number), _Entry.IS_WRITTEN, I64).differs(0)):
                self._check_written(number, _fields(_get(arguments, number)))

    def _check_written(self, number: Int, fields: Value) -> None:
        writeable = self.constant(_WRITEABLE, I32)
        self._expect(_get(fields, _Array.FLAGS, I32) & writeable, writeable)
        start, end = self._span(number)
        for other in self.loop(0, self.inputs):
            first, last = self._span(other)
            meets = self.compare("ult", first, end) & self.compare("ult", start, last)
            self._expect(meets & self.compare("ne", other, number), self.constant(False, BOOL))

    def _span(self, number: Int) -> tuple[Value, Value]:
        """The addresses at which an argument starts and ends."""
        start = _get(self.arrays, number, I64)
        return start, start + _get(self._entry(number), _Entry.BYTES, I64)

    def _check_array(self, fields: Value, entry: Value) -> None:
        rank = _get(entry, _Entry.RANK, I64)
        flags = self.constant(_ALIGNED_AND_CONTIGUOUS, I32)
        dtypes = _get(fields, _Array.DTYPE), _get(entry, _Entry.DTYPE)
        with self.when(dtypes[0].differs(dtypes[1])):  # An unpickled array has one of its own.
            self._expect(self.call("PyArray_EquivTypes", U8, *dtypes), self.constant(1, U8))
        self._expect(self.convert("zext", _get(fields, _Array.RANK, I32), I64), rank)
        self._expect(_get(fields, _Array.FLAGS, I32) & flags, flags)
        wanted = _get(entry, _Entry.SHAPE)
        found = _get(fields, _Array.SHAPE)
        for axis in self.loop(0, rank):
            self._expect(_get(found, axis, I64), _get(wanted, axis, I64))

    def _allocate_result(self, number: Int, cells: Value) -> None:
        null = self.null
        place = self.inputs + number
        entry = self._entry(place)
        dtype = _get(entry, _Entry.DTYPE)
        rank = _get(entry, _Entry.RANK, I64)
        _put(self.arrays, place, self.offset(cells, I64, number * _CELL_WORDS))
        allocator = _get(entry, _Entry.CLASS)
        with self.when(allocator.differs(null)):
            made = self.call("PyObject_CallNoArgs", PTR, allocator)
            self._require(made)
            self.call("PyTuple_SetItem", I32, self.results, number, made)
            _put(self.arrays, place, _data(made))
        with self.when(rank.differs(0) & allocator.equals(null)):
            self.call_void("Py_IncRef", dtype)  # NumPy steals this reference.
            shape = self.convert("trunc", rank, I32), _get(entry, _Entry.SHAPE)
            defaults = null, null, self.constant(0, I32), null
            made = self.call("PyArray_NewFromDescr", PTR, self.ndarray, dtype, *shape, *defaults)
            self._keep(number, made)
            _put(self.arrays, place, _data(made))

    def _require(self, made: Value) -> None:
        """If there is none, its exception is the right one as it is, and may be a handler's."""
        with self.when(made.equals(self.null), then_return=self.null):
            self.call_void("Py_DecRef", self.results)

    def _keep(self, number: Int, made: Value) -> None:
        """Put a new object among the results, or if there is none, raise gorg's own error."""
        with self.when(made.equals(self.null), then_return=self.null):
            self.call_void("Py_DecRef", self.results)
            self.call_void("PyErr_Clear")
            _apply(_get(self.plan, _Plan.FAIL), 0, 0, 0)
        self.call("PyTuple_SetItem", I32, self.results, number, made)

    def _run(self) -> None:
        frame = self.frame
        arena = self._take_arena()
        self._require(arena)
        # This is looked at last, since allocating can run Python, and so other threads.
        veto = _get(_get(self.plan, _Plan.VETO), 0, I64)
        with self.when(veto.differs(0), then_return=self.declined):
            self._put_back(arena)
            self.call_void("Py_DecRef", self.results)
            self.call_void("Py_IncRef", self.declined)
        start = _data(arena)
        _put(frame, Field.SCRATCH, start)
        _put(frame, Field.HEAP, start)
        _put(frame, Field.RESULTS, self.results)
        for place in self.loop(self.slots, self.fixed):
            _put(frame, place, self.offset(start, U8, _get(frame, place, I64)))

        is_long = self._number(_Plan.IS_LONG).differs(0)
        thread = self.ordered("alloca ptr")
        with self.when(is_long):
            _put(thread, 0, self.call("PyEval_SaveThread", PTR))
        status = self.ordered(f"call i64 {_get(self.plan, _Plan.MAIN).text}({frame})", I64)
        with self.when(is_long):
            self.call_void("PyEval_RestoreThread", _get(thread))
        entries = self._number(_Plan.HEAP_ENTRIES)
        with self.when(entries.differs(0)):
            workspace.trim_heap(_get(self.plan, _Plan.COUNTS), start, entries)
        self._put_back(arena)

        with self.when(status.differs(0), then_return=self.null):
            self.call_void("Py_DecRef", self.results)
            with self.when(self.compare("sgt", status, 0)):  # Otherwise Python has raised.
                culprit = _get(frame, Field.CULPRIT, I64)
                size = _get(frame, Field.SIZE, I64)
                _apply(_get(self.plan, _Plan.FAIL), status, culprit, size)

    def _take_arena(self) -> Value:
        """The spare one, unless it is too small, or is given back, or another call has it."""
        spare = _get(self.plan, _Plan.SPARE)
        held = _get(spare)
        _put(spare, 0, self.null)
        taken = self.ordered("alloca ptr")
        _put(taken, 0, held)
        with self.when(held.differs(self.null)):
            size = _get(_get(_fields(held), _Array.SHAPE), 0, I64)
            needed = self._number(_Plan.ARENA_BYTES)
            with workspace.when_due(_get(self.plan, _Plan.COUNTS), size, needed):
                _put(taken, 0, self.null)
            with self.when(self.compare("slt", size, needed) | _get(taken).equals(self.null)):
                _put(taken, 0, self.null)
                self.call_void("Py_DecRef", held)
        with self.when(_get(taken).equals(self.null)):
            _put(taken, 0, self.call("PyObject_CallNoArgs", PTR, _get(self.plan, _Plan.ALLOCATE)))
        return _get(taken)

    def _put_back(self, arena: Value) -> None:
        spare = _get(self.plan, _Plan.SPARE)
        other = _get(spare)
        _put(spare, 0, arena)
        self.call_void("Py_DecRef", other)


def _host(b: Builder) -> str:
    """An exception stays set, for `gorg_call` to return with. Through ctypes, one that a signal
    handler raised as the callback began would be printed and lost."""
    frame = b.named("%frame")
    state = b.call("PyGILState_Ensure", I32)
    claim = _get(frame, Field.CLAIM)
    # Not left to the callback: a handler runs before its first line, and may wait for a reader.
    b.call("PyObject_SetAttr", I32, claim, _object(b, "gorg_is_writing"), _object(b, "gorg_false"))
    address = b.convert("ptrtoint", frame, I64)
    result = _apply(_get(frame, Field.CALLBACK), claim, address, b.named("%request", I64))
    with b.when(result.differs(b.null) & result.differs(_object(b, "gorg_none"))):
        b.call_void("Py_IncRef", result)
        position = _get(frame, Field.POSITION, I64)
        b.call("PyTuple_SetItem", I32, _get(frame, Field.RESULTS), position, result)
    b.call_void("Py_DecRef", result)
    b.call_void("PyGILState_Release", state)
    b.do(f"ret {b.select(result.equals(b.null), -1, 0)}")
    return f"define i64 @gorg_host(ptr %frame, i64 %request) {{\n{b.body()}\n}}"


def _poll(b: Builder) -> str:
    frame = b.named("%frame")
    time = b.ordered("alloca i64, i64 2")
    b.call("timespec_get", I32, time, b.constant(1, I32))
    now = _get(time, 0, I64) * 1_000_000_000 + _get(time, 1, I64)
    last = _get(frame, Field.POLLED, I64)
    # Unsigned, so that a clock that was set back counts as a long time.
    b.return_if(b.compare("ult", now - last, 1000 * POLL_MICROSECONDS), 0)
    memory.write(frame, Field.POLLED, now)
    b.return_if(last.equals(0), 0)  # A call's first poll only starts the clock.
    status = b.ordered(f"call i64 @gorg_host({frame}, i64 {Request.POLL:d})", I64)
    b.do(f"ret {status}")
    return f"define i64 @gorg_poll(ptr %frame) {{\n{b.body()}\n}}"

"""Finding OpenCL devices, and all that is asked of their drivers. Nothing else imports pyopencl."""

from __future__ import annotations

import contextlib
import copy
import os
import threading
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from gorg.backends import signals
from gorg.backends.opencl.target import Target, power_of_two_below
from gorg.errors import AllocationError, DeviceError

Memory: TypeAlias = Any
Function: TypeAlias = Any
Transfer: TypeAlias = Any
"""A copy in progress. It keeps its array alive, and dropping it waits for it."""

_INSTALL = (
    "install your GPU's OpenCL driver, or PoCL to run on the CPU (on Debian and Ubuntu:"
    " apt install pocl-opencl-icd), or use backend='llvm'"
)
_SMALLER = "use smaller batches, delete executables that you no longer call, or use backend='llvm'"
_PROBE = "kernel void probe(global int *x) { x[0] += 1; }"

# Some drivers count the work-items of a launch in 32 bits.
MAX_ITEMS = 2**30

_opening = threading.Lock()
_devices: list[Driver] | None = None
_owner: int | None = None


class DeviceMemoryError(DeviceError, AllocationError):
    """A call needs more memory than the device has."""


def require_owner() -> None:
    """A forked child has none of a driver's threads, and would wait for them for ever."""
    if _owner not in (None, os.getpid()):
        raise DeviceError(
            "OpenCL cannot be used in a process that was forked after its parent had used it;"
            " start processes with multiprocessing.get_context('spawn'), or use backend='llvm'"
            " in the child, and read the .value of variables that are on a device before forking"
        )


def all_drivers() -> list[Driver]:
    """One for each device of each platform, whether it works or not."""
    global _devices, _owner
    if _devices is None:
        require_owner()
        _owner = os.getpid()
        with signals.Gate(), _opening:
            if _devices is None:
                _devices = _search()
    return _devices


def _search() -> list[Driver]:
    try:
        import pyopencl as cl
    except (ImportError, OSError) as error:
        raise DeviceError(
            f"pyopencl cannot be loaded ({error}); run pip install --force-reinstall pyopencl,"
            " or use backend='llvm'"
        ) from error
    found: list[Driver] = []
    # Both calls report an empty list as an error.
    with contextlib.suppress(cl.Error):
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                found += [Driver(cl, device) for device in platform.get_devices()]
    return found


def best_driver() -> Driver:
    """The best GPU that works, or else any device that does."""
    drivers = all_drivers()
    require_owner()
    if not drivers:
        raise DeviceError(f"there is no OpenCL device; {_INSTALL}")
    problems = []
    for driver in sorted(drivers, key=lambda driver: driver.preference, reverse=True):
        try:
            return driver.opened()
        except DeviceError as error:
            problems.append(str(error))
    raise DeviceError("\n".join(problems))


class Driver:
    """A device with its one queue, which runs commands in the order that they were given."""

    def __init__(self, cl: Any, device: Any) -> None:
        self._cl = cl
        self._device = device
        self.name: str = device.name.strip()
        self.platform: str = device.platform.name.strip()
        is_gpu = bool(device.type & cl.device_type.GPU)
        is_cpu = not is_gpu and bool(device.type & cl.device_type.CPU)
        self.kind = "GPU" if is_gpu else "CPU" if is_cpu else "accelerator"
        self.memory_bytes: int = device.global_mem_size
        self.allocation_bytes: int = device.max_mem_alloc_size
        # A GPU with memory of its own outruns an integrated one, which may count more units.
        speed = device.max_compute_units * device.max_clock_frequency
        self.preference = (is_gpu, not device.host_unified_memory, speed)
        floats = device.single_fp_config
        largest = min(device.max_work_group_size, device.max_work_item_sizes[0])
        self.target = Target(
            group_size=power_of_two_below(min(largest, 256)),
            local_bytes=device.local_mem_size,
            argument_bytes=device.max_parameter_size,
            compute_units=device.max_compute_units,
            has_f64="cl_khr_fp64" in device.extensions.split(),
            has_fma=bool(floats & cl.device_fp_config.FMA),
            is_cpu=is_cpu,
            checks_memory=self.platform == "Oclgrind",
        )
        self._options = ["-cl-std=CL1.2", "-w"]
        if floats & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        self._context: Any = None
        self._queue: Any = None
        self._events: list[Any] | None = None
        self._problem: str | None = None
        # A function holds its arguments, from when they are set until it is in the queue.
        self._launching = threading.Lock()

    def opened(self) -> Driver:
        """Itself, once it has run a kernel: a driver may list a device that it cannot build for."""
        require_owner()
        with signals.Gate(), _opening:
            if self._problem is None:
                self._problem = self._probe()
        if self._problem:
            raise DeviceError(
                f"{self.name} ({self.platform}) cannot run a trivial kernel; pick another of"
                f" gorg.devices(), or {_INSTALL}. Its driver said: {self._problem}"
            )
        return self

    def _probe(self) -> str:
        """What went wrong, or else an empty string."""
        try:
            self._context = self._cl.Context([self._device])
            self._queue = self._cl.CommandQueue(self._context)
            function = self.build(_PROBE, ["probe"])["probe"]
            value = np.array(41, np.int32)
            memory = self.upload(value)
            self.launch(function, [memory], range(1), 1)
            self.read(memory, value).wait()
        except self._cl.Error as error:
            return str(error).strip() or repr(error)
        return "" if value == 42 else f"41 + 1 is {value}"

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Surrounds uses of the methods below, and turns the driver's errors into gorg's."""
        require_owner()
        try:
            yield
        except self._cl.Error as error:
            if self._is_out_of_memory(error):
                message = f"{self.name} ran out of memory ({error}); {_SMALLER}"
                raise DeviceMemoryError(message) from error
            raise DeviceError(
                f"the driver of {self.name} failed; update it, pick another of gorg.devices(),"
                f" or use backend='llvm'. It said: {error}"
            ) from error

    def _is_out_of_memory(self, error: Any) -> bool:
        codes = self._cl.status_code
        try:
            code = error.code
        except AttributeError:  # pyopencl raises some errors with a message alone.
            return isinstance(error, self._cl.MemoryError)
        return code in (
            codes.MEM_OBJECT_ALLOCATION_FAILURE,
            codes.OUT_OF_RESOURCES,
            codes.OUT_OF_HOST_MEMORY,
        )

    def build(self, source: str, names: Collection[str]) -> dict[str, Function]:
        if not names:
            return {}
        with warnings.catch_warnings():
            # Some drivers fill the log of a build that went well.
            warnings.simplefilter("ignore", self._cl.CompilerWarning)
            # An older pyopencl makes pytools warn of two kernels that have one name.
            warnings.filterwarnings("ignore", "Overwriting existing generated code")
            program = self._cl.Program(self._context, source).build(self._options)
            return {name: self._cl.Kernel(program, name) for name in names}

    def largest_group(self, function: Function) -> int:
        """It is below the device's own limit if the function needs many registers."""
        question = self._cl.kernel_work_group_info.WORK_GROUP_SIZE
        return int(function.get_work_group_info(question, self._device))

    def require_room(self, counts: Sequence[int]) -> None:
        """Refuse buffers of these sizes in bytes, if they cannot fit even an idle device."""
        for needed, limit, what in (
            (max(counts, default=0), self.allocation_bytes, "in one buffer"),
            (sum(counts), self.memory_bytes, "in all"),
        ):
            if needed > limit:
                raise DeviceMemoryError(
                    f"cannot allocate {needed:,} bytes {what}: {self.name} allows {limit:,};"
                    f" {_SMALLER}"
                )

    def allocate(self, count: int) -> Memory:
        """OpenCL has no empty buffers."""
        cl = self._cl
        memory = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, max(count, 1))
        # A driver may put off allocating until first use, which could be after a variable changed.
        undefined = cl.mem_migration_flags.CONTENT_UNDEFINED
        cl.enqueue_migrate_mem_objects(self._queue, [memory], undefined)
        return memory

    def upload(self, array: np.ndarray) -> Memory:
        memory = self.allocate(array.nbytes)
        if array.nbytes:
            self.write(memory, array).wait()
        return memory

    def download(self, memory: Memory, array: np.ndarray) -> None:
        """Unlike the others, it may be called outside `in_use`."""
        if array.nbytes:
            with self.in_use():
                self.wait([self.read(memory, array)])

    def duplicate(self, memory: Memory, count: int | None = None) -> Memory:
        """With `count`, it has that many bytes, and starts with as many of the others as fit."""
        other = self.allocate(memory.size if count is None else count)
        self._cl.enqueue_copy(self._queue, other, memory, byte_count=min(memory.size, other.size))
        return other

    def write(self, memory: Memory, array: np.ndarray) -> Transfer:
        return self._cl.enqueue_copy(self._queue, memory, array, is_blocking=False)

    def read(self, memory: Memory, array: np.ndarray) -> Transfer:
        return self._cl.enqueue_copy(self._queue, array, memory, is_blocking=False)

    def launch(
        self, function: Function, arguments: Iterable[Any], groups: range, size: int
    ) -> None:
        enqueue = self._cl.enqueue_nd_range_kernel
        most = MAX_ITEMS // size
        # `set_arg` tries other types before bytes: 14 µs for each, against 0.2 µs for a buffer.
        set_bytes = getattr(function, "_set_arg_buf", function.set_arg)
        with self._launching:
            for position, argument in enumerate(arguments):
                if isinstance(argument, bytes):
                    set_bytes(position, argument)
                else:
                    function.set_arg(position, argument)
            for first in groups[::most]:
                items = min(groups.stop - first, most) * size
                event = enqueue(self._queue, function, (items,), (size,), (first,))
                if self._events is not None:
                    self._events.append(event)

    def timed(self) -> Driver:
        """The same device with a queue of its own, whose launches have events that tell times."""
        timing = self._cl.command_queue_properties.PROFILING_ENABLE
        other = copy.copy(self)
        other._queue = self._cl.CommandQueue(self._context, properties=timing)
        other._events = []
        return other

    def take_events(self) -> list[Any]:
        found = self._events or []
        self._events = []
        return found

    def progress(self) -> Callable[[], bool]:
        """A function that tells at once whether all that is now in the queue has ended."""
        marker = self._cl.enqueue_marker(self._queue)
        self._queue.flush()
        complete = self._cl.command_execution_status.COMPLETE  # Errors are below it.
        return lambda: bool(marker.command_execution_status <= complete)

    def wait(self, transfers: Sequence[Transfer]) -> None:
        """For all that is in the queue. The transfers then tell whether anything in it failed."""
        self._queue.finish()
        for transfer in transfers:
            transfer.wait()

"""The devices there are, and choosing a backend from the `backend` and `device` arguments.

A backend is imported when it is first used.
"""

from __future__ import annotations

import contextlib

import attrs

from gorg.backends.contract import Backend
from gorg.errors import BadValueError, DeviceError


@attrs.frozen(repr=False)
class Device:
    """Somewhere to run, from `gorg.devices`."""

    backend: str
    """Either "llvm" or "opencl"."""
    number: int
    """Its position among that backend's devices."""
    name: str
    _details: str = attrs.field(eq=False)

    def __str__(self) -> str:
        return f"{self.backend}:{self.number} {self.name} ({self._details})"

    def __repr__(self) -> str:
        return f"<device {self}>"


def devices() -> list[Device]:
    """The CPU, then each OpenCL device. Any of them can be passed to `compile` as `device`.

    A driver may list a device that does not work; `python -m gorg` tries each one.

    >>> cpu = gorg.devices()[0]
    >>> cpu
    <device llvm:0 ... (CPU, ...-bit vectors)>
    >>> x = gorg.input("x", "f32[]")
    >>> gorg.compile([x], x + 1, device=cpu)(2)
    np.float32(3.0)
    """
    return [cpu_device(), *opencl_devices()]


def cpu_device() -> Device:
    from gorg.backends.llvm import target

    cpu = target.current()
    return Device("llvm", 0, cpu.cpu, f"CPU, {8 * cpu.vector_bytes}-bit vectors")


def opencl_devices() -> list[Device]:
    from gorg.backends.opencl.driver import all_drivers

    found = []
    with contextlib.suppress(DeviceError):
        for number, driver in enumerate(all_drivers()):
            memory = f"{driver.memory_bytes / 2**30:.1f} GiB"
            precision = "f64" if driver.target.has_f64 else "no f64"
            details = f"{driver.kind}, {memory}, {precision}, {driver.platform}"
            found.append(Device("opencl", number, driver.name, details))
    return found


def select_backend(name: str | None, device: Device | None) -> Backend | None:
    """None stands for "numpy", which compiles nothing."""
    if name not in (None, "llvm", "opencl", "numpy"):
        raise BadValueError(f"the backend is 'llvm', 'opencl' or 'numpy', not {name!r}")
    if device is not None:
        if not isinstance(device, Device):
            raise BadValueError(f"the device is one of gorg.devices(), not {device!r}")
        if name not in (None, device.backend):
            raise BadValueError(f"backend {name!r} cannot run on {device}; leave `backend` out")
        name = device.backend
    if name == "numpy":
        return None
    if name == "opencl":
        return _opencl(device)
    from gorg.backends.llvm.backend import LlvmBackend

    return LlvmBackend()


def _opencl(device: Device | None) -> Backend:
    from gorg.backends.opencl.backend import OpenclBackend
    from gorg.backends.opencl.driver import all_drivers, best_driver

    if device is None:
        return OpenclBackend(best_driver())
    for number, driver in enumerate(all_drivers()):
        if (number, driver.name) == (device.number, device.name):
            return OpenclBackend(driver.opened())
    raise DeviceError(f"this machine has no {device}; pick one of gorg.devices()")

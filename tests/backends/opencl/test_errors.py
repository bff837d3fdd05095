"""Each way in which a device can fail says what to do, and leaves the CPU working."""

import multiprocessing

import attrs
import numpy as np
import pytest

import gorg
from tests.backends import training

_WITHOUT_OPENCL = """
import gorg
x = gorg.input("x", "f32[]")
try:
    gorg.compile([x], x + 1, backend="opencl")
except gorg.DeviceError as error:
    print(error)
print(len(gorg.devices()), gorg.compile([x], x + 1)(1))
"""


def increment(dtype="f32", **where):
    x = gorg.input("x", f"{dtype}[n]")
    return gorg.compile([x], x + 1, **where)


def assert_the_cpu_works():
    assert increment("f64")([1, 2]).tolist() == [2, 3]


def test_no_driver(tmp_path):
    result = training.run_python(
        "-c", _WITHOUT_OPENCL, OCL_ICD_VENDORS=str(tmp_path), OCL_ICD_FILENAMES=""
    )
    assert result.returncode == 0, result.stderr
    message, rest = result.stdout.splitlines()
    assert message.startswith("there is no OpenCL device; install your GPU's OpenCL driver")
    assert "apt install pocl-opencl-icd" in message
    assert rest == "1 2.0"


def test_no_pyopencl():
    result = training.run_python(
        "-c", f"import sys; sys.modules['pyopencl'] = None{_WITHOUT_OPENCL}"
    )
    assert result.returncode == 0, result.stderr
    message, rest = result.stdout.splitlines()
    assert "pip install --force-reinstall pyopencl" in message
    assert rest == "1 2.0"


def fail_builds(driver, monkeypatch):
    build = driver.build
    monkeypatch.setattr(driver, "build", lambda _, names: build("#error unknown CPU\n", names))


def test_a_driver_that_cannot_build(driver, monkeypatch):
    fail_builds(driver, monkeypatch)
    for where in ({"backend": "opencl"}, {"device": gorg.devices()[1]}):
        with pytest.raises(gorg.DeviceError, match="(?s)pick another of gorg.devices.*unknown CPU"):
            increment(**where)
    assert_the_cpu_works()


def test_a_driver_that_builds_only_trivial_kernels(driver, monkeypatch):
    fail_builds(driver.opened(), monkeypatch)
    with pytest.raises(gorg.DeviceError, match="(?s)failed; update it.*unknown CPU"):
        increment(backend="opencl")
    assert_the_cpu_works()


def test_a_driver_that_computes_wrongly(driver, monkeypatch):
    monkeypatch.setattr(driver, "launch", lambda *_: None)
    with pytest.raises(gorg.DeviceError, match=r"41 \+ 1 is 41"):
        increment(backend="opencl")


def test_f64_on_a_device_without_it(driver):
    driver.target = attrs.evolve(driver.target, has_f64=False)
    with pytest.raises(gorg.DeviceError, match="f64, which the device does not have; make its"):
        increment("f64", backend="opencl")
    assert_the_cpu_works()
    # Nothing that gorg adds to an f32 graph, such as Adam's corrections, may need it.
    on_device, on_cpu = (training.compile_step(backend=name) for name in ("opencl", "llvm"))
    assert on_device(*training.batch(9)) == pytest.approx(on_cpu(*training.batch(9)), rel=1e-5)


@pytest.mark.parametrize(
    ("limit", "message"), [("allocation_bytes", "in one buffer"), ("memory_bytes", "in all")]
)
def test_too_little_memory(driver, limit, message):
    setattr(driver, limit, 10_000)
    x, count = gorg.input("x", "f32[n]"), gorg.variable(0)
    step = gorg.compile([x], x + 1, updates={count: count + 1}, backend="opencl")
    with pytest.raises(gorg.DeviceError, match=f"{message}: .* allows 10,000; use smaller batches"):
        step(np.ones(3000, "f"))
    with pytest.raises(gorg.DeviceError, match=message):
        gorg.compile([], gorg.variable(np.ones(3000, "f")).sum(), backend="opencl")
    assert (step([1]), count.value) == (2, 1)
    assert increment()(np.ones(3000, "f")).sum() == 6000


@pytest.mark.parametrize(
    ("kind", "status"),
    [
        ("MemoryError", "MEM_OBJECT_ALLOCATION_FAILURE"),
        ("RuntimeError", "OUT_OF_RESOURCES"),
        ("RuntimeError", "OUT_OF_HOST_MEMORY"),
    ],
)
def test_memory_that_the_driver_refuses(driver, monkeypatch, kind, status):
    """It may have less than it said, because other executables and programs hold some."""
    x, count = gorg.input("x", "f32[n]"), gorg.variable(0)
    step = gorg.compile([x], x + 1, updates={count: count + 1}, backend="opencl")
    cl, allocate = driver._cl, driver.allocate

    def scarce(size):
        if size > 10_000:
            code = getattr(cl.status_code, status)
            record = cl._cl._ErrorRecord(msg="", code=code, routine="clCreateBuffer")
            raise getattr(cl, kind)(record)
        return allocate(size)

    monkeypatch.setattr(driver, "allocate", scarce)
    step([1])
    with pytest.raises(
        gorg.DeviceError, match="ran out of memory .* use smaller batches"
    ) as raised:
        step(np.ones(3000, "f"))
    assert isinstance(raised.value, MemoryError)
    assert (step([1]), count.value) == (2, 2)
    assert_the_cpu_works()


def test_only_the_code_of_an_error_says_that_memory_ran_out(driver):
    with pytest.raises(gorg.DeviceError, match="failed; update it"), driver.opened().in_use():
        driver.build("#error OUT_OF_RANGE\n", ["probe"])
    with pytest.raises(gorg.DeviceError, match="failed; update it"), driver.in_use():
        raise driver._cl.RuntimeError("OUT_OF_RANGE, with no code")


def test_too_many_arguments(driver):
    driver.target = attrs.evolve(driver.target, argument_bytes=16)
    with pytest.raises(gorg.DeviceError, match="24 bytes of arguments, and the device allows 16"):
        increment(backend="opencl")


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_use_after_fork(opencl):
    x, read, unread = gorg.input("x", "f32[n]"), gorg.variable(0), gorg.variable(0)
    step = gorg.compile([x], x + 1, updates={read: read + 1, unread: unread + 1}, backend=opencl)
    step([1])
    assert read.value == 1

    def child():
        for use in (lambda: step([1]), lambda: increment(backend=opencl), lambda: unread.value):
            with pytest.raises(gorg.DeviceError, match=r"forked .*get_context\('spawn'\)"):
                use()
        assert_the_cpu_works()
        assert gorg.compile([], read * 5, updates={read: read + 1})() == 5

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(120)
    process.kill()
    assert process.exitcode == 0
    assert (step([1]), unread.value) == (2, 2)

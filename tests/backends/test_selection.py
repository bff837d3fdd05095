"""Listing devices, choosing one, and the report of `python -m gorg`."""

from types import SimpleNamespace

import attrs
import numpy as np
import pytest

import gorg
from gorg.__main__ import main
from gorg.backends.opencl import driver as drivers
from gorg.backends.selection import select_backend
from tests.backends.training import run_python


@pytest.fixture
def x():
    return gorg.input("x", "f32[n]")


def language(executable):
    (kernel,) = executable.kernels
    return "opencl" if kernel.source.startswith("kernel ") else "llvm"


def test_the_cpu_comes_first_and_is_the_default(x):
    cpu, *others = gorg.devices()
    assert (cpu.backend, cpu.number) == ("llvm", 0)
    assert [(x.backend, x.number) for x in others] == [("opencl", k) for k in range(len(others))]
    assert gorg.devices() == [cpu, *others]
    assert language(gorg.compile([x], x + 1)) == "llvm"


def test_a_device_implies_its_backend(x, opencl):
    name = drivers.best_driver().name
    for device in (gorg.devices()[0], next(x for x in gorg.devices() if x.name == name)):
        jitted = gorg.jit(lambda x: x + 1, device=device)
        for executable in (
            gorg.compile([x], x + 1, device=device),
            gorg.compile([x], x + 1, device=device, backend=device.backend),
            jitted.executable(np.ones(2, "f")),
        ):
            assert language(executable) == device.backend
            assert executable([1, 2]).tolist() == [2, 3]


@pytest.mark.parametrize("device", ["gpu", 0, "opencl:0"])
def test_a_device_is_not_a_name_or_a_number(x, device):
    with pytest.raises(ValueError, match=r"one of gorg.devices\(\), not"):
        gorg.compile([x], x, device=device)


@pytest.mark.parametrize("name", ["opencl", "numpy"])
def test_a_backend_that_contradicts_the_device_is_refused(x, name):
    with pytest.raises(ValueError, match="leave `backend` out"):
        gorg.compile([x], x, backend=name, device=gorg.devices()[0])


def test_a_device_of_another_machine_is_refused(x, opencl):
    foreign = attrs.evolve(gorg.devices()[1], name="Elsewhere")
    with pytest.raises(gorg.DeviceError, match="this machine has no opencl:0 Elsewhere"):
        gorg.compile([x], x, device=foreign)


@pytest.fixture
def broken(monkeypatch):
    """Lists four made-up devices. Those whose names are put in this set fail to open."""
    import pyopencl as cl

    def made_up(name, kind, units, *, is_shared):
        device = SimpleNamespace(
            name=name,
            platform=SimpleNamespace(name="Made up"),
            type=kind,
            global_mem_size=2**32,
            max_mem_alloc_size=2**30,
            max_compute_units=units,
            max_clock_frequency=1000,
            host_unified_memory=is_shared,
            single_fp_config=0,
            max_work_item_sizes=[512],
            max_work_group_size=512,
            local_mem_size=32768,
            max_parameter_size=1024,
            extensions="",
        )
        return drivers.Driver(cl, device)

    listed = [
        made_up("processor", cl.device_type.CPU, 128, is_shared=True),
        made_up("integrated", cl.device_type.GPU, 96, is_shared=True),
        made_up("small", cl.device_type.GPU, 20, is_shared=False),
        made_up("large", cl.device_type.GPU, 80, is_shared=False),
    ]
    names = set()
    monkeypatch.setattr(drivers, "_devices", listed)
    monkeypatch.setattr(drivers.Driver, "_probe", lambda self: "no" * (self.name in names))
    return names


@pytest.mark.parametrize("count", range(4))
def test_the_default_is_the_best_gpu_that_works_or_else_any_device(broken, count):
    ranking = ["large", "small", "integrated", "processor"]
    broken.update(ranking[:count])
    assert select_backend("opencl", None).driver.name == ranking[count]


def test_a_device_that_was_asked_for_has_no_substitute(broken):
    broken.add("small")
    _, processor, _, small, _ = gorg.devices()
    assert str(small) == "opencl:2 small (GPU, 4.0 GiB, no f64, Made up)"
    assert select_backend(None, processor).driver.name == "processor"
    with pytest.raises(gorg.DeviceError, match=r"small \(Made up\) cannot run"):
        select_backend(None, small)


def test_pyopencl_is_not_imported_until_it_is_needed():
    script = """if True:
        import sys, gorg
        x = gorg.input("x", "f32[]")
        print(gorg.compile([x], x + 1)(1), "pyopencl" in sys.modules)
        gorg.devices()
        print("pyopencl" in sys.modules)
    """
    result = run_python("-c", script)
    assert result.stdout == "2.0 False\nTrue\n", result.stderr


def test_the_report_has_versions_the_target_and_each_device(opencl):
    result = run_python("-m", "gorg", GORG_NUM_THREADS="3")
    assert result.returncode == 0, result.stderr
    cpu, name = gorg.devices()[0], drivers.best_driver().name
    assert f"numpy {np.__version__}, llvmlite " in result.stdout
    assert f"CPU target: {cpu.name}, " in result.stdout
    assert f", 3 threads\n\n{cpu}\n    works\n" in result.stdout
    # Not the whole of a device's line, since PoCL's figure for memory varies.
    verdicts = [line for line in result.stdout.split("\nopencl:") if f" {name} (" in line]
    assert any(")\n    works\n" in verdict for verdict in verdicts)
    assert result.stdout.endswith(f"backend='opencl' uses {name}\n")


def test_the_report_says_why_opencl_devices_do_not_work(broken, capsys):
    broken.update(["large", "small", "integrated", "processor"])
    assert main() == 0
    report = capsys.readouterr().out
    for device in gorg.devices()[1:]:
        assert f"{device}\n    does not work: {device.name} (Made up) cannot run" in report
    assert "backend='opencl' cannot be used" in report


@pytest.mark.parametrize("setting", ["GORG_CPU", "GORG_NUM_THREADS"])
def test_the_report_fails_for_a_bad_setting_and_goes_on(setting, monkeypatch, capsys):
    monkeypatch.setattr(drivers, "_devices", [])
    monkeypatch.setenv(setting, "plenty")
    assert main() == 1
    verdict, rest = capsys.readouterr().out.partition("does not work: ")[2].split("\n", 1)
    assert "'plenty'" in verdict
    assert "there is no OpenCL device; install" in rest

"""Code for other CPUs, and the settings that choose the CPU and the number of threads."""

import struct

import pytest

import gorg
from gorg.backends.llvm import codegen, cores, module, target
from gorg.backends.llvm.backend import LlvmBackend
from tests.backends import training
from tests.ir.programs import kinds, program_of

ELF_AARCH64, ELF_X86_64 = 183, 62


def increment():
    x = gorg.input("x", "f32[n]")
    return gorg.compile([x], x + 1)


@pytest.mark.skipif("linux" not in target.host().triple, reason="other systems do not use ELF")
@pytest.mark.parametrize(("cpu", "machine"), [("neoverse-n1", ELF_AARCH64), ("x86-64", ELF_X86_64)])
def test_a_training_step_becomes_an_object_for_either_architecture(cpu, machine):
    inputs, loss, updates = training.graph()
    program = program_of(inputs, [loss], updates, few_outputs=LlvmBackend().tuning.few_outputs)
    assert {"contraction", "row", "reduce", "map"} <= set(kinds(program))
    chosen = target.named(cpu)
    code = codegen.generate(module.generate(program, chosen).text, chosen)
    assert code[:4] == b"\x7fELF"
    assert struct.unpack_from("<H", code, 18) == (machine,)
    assert b"gorg_main" in code


@pytest.mark.parametrize("name", ["pentium-9", "Haswell", "native"])
def test_an_unknown_cpu_is_refused_with_the_names_that_are_known(name, monkeypatch):
    monkeypatch.setenv("GORG_CPU", name)
    with pytest.raises(gorg.DeviceError, match=f"'{name}' is not a CPU .* haswell .* neoverse-n1"):
        increment()


def test_a_cpu_of_another_architecture_is_refused(monkeypatch):
    name = "neoverse-n1" if target.host().is_x86 else "haswell"
    monkeypatch.setenv("GORG_CPU", name)
    with pytest.raises(gorg.DeviceError, match=f"GORG_CPU={name} makes code .* cannot run; unset"):
        increment()


def test_a_cpu_with_wider_vectors_is_refused(monkeypatch):
    narrow = target.Target("x86_64-unknown-linux-gnu", "haswell", "", 32, 16)
    monkeypatch.setattr(target, "host", lambda: narrow)
    monkeypatch.setenv("GORG_CPU", "znver4")
    with pytest.raises(gorg.DeviceError, match="this haswell cannot run"):
        increment()


@pytest.mark.parametrize("setting", ["0", "-1", "1.5", "many"])
def test_a_bad_thread_count_is_refused(setting, monkeypatch):
    monkeypatch.setenv("GORG_NUM_THREADS", setting)
    with pytest.raises(ValueError, match=f"GORG_NUM_THREADS must be .* not '{setting}'") as raised:
        increment()
    assert isinstance(raised.value, gorg.GorgError)


def test_a_huge_thread_count_is_capped(monkeypatch):
    monkeypatch.setenv("GORG_NUM_THREADS", str(10**9))
    assert cores.thread_count() == cores.MAX_THREADS


def test_empty_settings_are_as_good_as_none(monkeypatch):
    monkeypatch.setenv("GORG_CPU", "")
    monkeypatch.setenv("GORG_NUM_THREADS", "")
    assert target.current() == target.host()
    assert increment()([1]) == 2

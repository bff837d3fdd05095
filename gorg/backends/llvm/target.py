"""What the schedules need to know of a CPU."""

from __future__ import annotations

import functools
import os
from typing import Literal, TypeAlias

import attrs
import llvmlite.binding as llvm

from gorg.errors import DeviceError
from gorg.ir.tiling.costs import Machine

_X86 = "x86_64"
_ARM = "aarch64"

Masking: TypeAlias = Literal["avx", "avx512"] | None
"""Which masked loads a CPU has. With none, LLVM loads one lane at a time."""

# LLVM aborts the process on some names that it does not know, so only these are passed on.
# Each group has its architecture, the bytes in a vector register, and the number of registers.
_CPUS = {
    (_X86, 16, 16): "x86-64 x86-64-v2 core2 penryn nehalem westmere silvermont goldmont tremont",
    (_X86, 32, 16): "x86-64-v3 sandybridge ivybridge haswell broadwell skylake alderlake raptorlake"
    " meteorlake arrowlake lunarlake sierraforest znver1 znver2 znver3",
    (_X86, 64, 32): "x86-64-v4 skylake-avx512 cascadelake cooperlake icelake-client icelake-server"
    " tigerlake rocketlake sapphirerapids emeraldrapids graniterapids znver4 znver5",
    (_ARM, 16, 32): "cortex-a53 cortex-a55 cortex-a57 cortex-a72 cortex-a76 cortex-a78 neoverse-n1"
    " neoverse-n2 neoverse-v1 neoverse-v2 ampere1 apple-m1 apple-m2 apple-m3 apple-m4",
}


@attrs.frozen
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int

    @property
    def machine(self) -> Machine:
        return Machine(self.vector_bytes, self.registers)

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith(_X86)

    @property
    def converts_f16(self) -> bool:
        """Whether it has instructions for that. Otherwise LLVM would call a library."""
        if self.features and self.is_x86:
            return "+f16c" in self.features
        return not self.is_x86 or (self.vector_bytes > 16 and self.cpu != "sandybridge")

    @property
    def masking(self) -> Masking:
        if not self.is_x86 or self.vector_bytes < 32:
            return None
        return "avx512" if self.vector_bytes == 64 or "+avx512f" in self.features else "avx"


@functools.cache
def host() -> Target:
    triple = llvm.get_process_triple()
    features = llvm.get_host_cpu_features()
    wide = features.get("avx512bw") and features.get("avx512vl")
    vector_bytes = 64 if wide else 32 if features.get("avx") else 16
    registers = 32 if wide or not triple.startswith(_X86) else 16
    return Target(triple, llvm.get_host_cpu_name(), features.flatten(), vector_bytes, registers)


def named(cpu: str) -> Target:
    """The target for an LLVM CPU name, which need not be of this machine's architecture."""
    for (architecture, vector_bytes, registers), names in _CPUS.items():
        if cpu in names.split():
            is_own = (architecture == _X86) == host().is_x86
            triple = host().triple if is_own else f"{architecture}-unknown-linux-gnu"
            return Target(triple, cpu, "", vector_bytes, registers)
    raise DeviceError(
        f"{cpu!r} is not a CPU that gorg knows; use one of {' '.join(_CPUS.values())}"
    )


def current() -> Target:
    """The target that `GORG_CPU` names, or else this machine."""
    cpu = os.environ.get("GORG_CPU")
    if not cpu or cpu == host().cpu:
        return host()
    target = named(cpu)
    if target.triple != host().triple or target.vector_bytes > host().vector_bytes:
        raise DeviceError(f"GORG_CPU={cpu} makes code that this {host().cpu} cannot run; unset it")
    return target

"""This module finds the vector registers and caches of the CPU that Numba compiles for."""

from __future__ import annotations

import functools
import os
import platform
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from llvmlite import binding

_SYSFS = Path("/sys/devices/system/cpu/cpu0/cache")
_DEFAULT_CACHES = {1: 32 << 10, 2: 512 << 10, 3: 8 << 20}
_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
# Numba turns AVX off on these CPUs unless `NUMBA_ENABLE_AVX` is set.
_POOR_AVX = ("corei7-avx", "core-avx-i", "sandybridge", "ivybridge", "nocona")
_PROBE = """
define void @probe(<16 x float>* %place) {
  %value = load <16 x float>, <16 x float>* %place
  %twice = fadd <16 x float> %value, %value
  store <16 x float> %twice, <16 x float>* %place
  ret void
}
define double @fused(double %x) {
  %result = call double @llvm.fmuladd.f64(double %x, double %x, double %x)
  ret double %result
}
declare double @llvm.fmuladd.f64(double, double, double)
"""


@dataclass(frozen=True)
class Host:
    """The facts about the CPU that the scheduler sizes tiles and vectors by.

    `has_masks` means that masked loads and stores cost no more than plain ones, as with AVX-512.
    """

    vector_bytes: int
    vector_registers: int
    l1_bytes: int
    l2_bytes: int
    l3_bytes: int
    has_masks: bool
    has_fma: bool = True


# A plan that regroups floats targets this imaginary host, so that results are the same everywhere.
ANY_HOST = Host(32, 16, 32 << 10, 512 << 10, 32 << 20, has_masks=False)


@functools.cache
def host() -> Host:
    """Describe this machine, narrowed by Numba's CPU settings in the environment."""
    width, has_fma = _probe_instructions()
    on_arm = platform.machine().lower() in ("arm64", "aarch64")
    found = _darwin_caches() if sys.platform == "darwin" else _linux_caches()
    l1 = found.get(1) or _DEFAULT_CACHES[1]
    l2 = found.get(2) or _DEFAULT_CACHES[2]
    # Where the system lists two levels only, the second is the last.
    l3 = max(found.get(3) or found.get(2) or _DEFAULT_CACHES[3], l2)
    registers = 32 if on_arm or width == 64 else 16
    return Host(width, registers, l1, l2, l3, has_masks=width == 64, has_fma=has_fma)


def _cpu_name_and_features() -> tuple[str, str]:
    """Return the CPU name and the features that Numba gives to LLVM."""
    name = os.environ.get("NUMBA_CPU_NAME", binding.get_host_cpu_name())
    if "NUMBA_CPU_FEATURES" in os.environ:
        return name, os.environ["NUMBA_CPU_FEATURES"]
    if os.environ.get("NUMBA_CPU_NAME", "").lower() == "generic":
        return name, ""
    try:
        features = binding.get_host_cpu_features()
    except RuntimeError:
        return name, ""
    try:
        use_avx = bool(int(os.environ["NUMBA_ENABLE_AVX"]))
    except (KeyError, ValueError):
        use_avx = name not in _POOR_AVX
    for feature in features:
        features[feature] &= use_avx or not feature.startswith("avx")
    return name, features.flatten()


def _probe_instructions() -> tuple[int, bool]:
    """Return the bytes in a vector register, and whether the CPU has fused multiply-add.

    Only LLVM knows what a CPU name implies, so this compiles `_PROBE` and reads the assembly.
    """
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return 16, True
    name, features = _cpu_name_and_features()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(cpu=name, features=features, opt=1)
    # Use a new LLVM context, since another thread may be compiling in the shared one.
    assembly = machine.emit_assembly(binding.parse_assembly(_PROBE, binding.create_context()))
    width = 64 if "zmm" in assembly else 32 if "ymm" in assembly else 16
    return width, "vfmadd" in assembly


def _linux_caches() -> dict[int, int]:
    sizes = {}
    for cache in _SYSFS.glob("index*"):
        try:
            kind, level, size = ((cache / n).read_text().strip() for n in ("type", "level", "size"))
            if kind != "Instruction":
                sizes[int(level)] = int(size.rstrip("KMG")) * _UNITS.get(size[-1], 1)
        except (OSError, ValueError):
            continue
    return sizes


def _darwin_caches() -> dict[int, int]:
    try:
        listing = subprocess.run(
            ["/usr/sbin/sysctl", "hw"], capture_output=True, text=True, timeout=5
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return {}
    entries = (line.partition(": ") for line in listing.splitlines())
    numbers = {key: int(value) for key, _, value in entries if value.isdigit()}
    # On Apple silicon, the keys without `perflevel0` describe the efficiency cores.
    return {
        level: numbers.get(f"hw.perflevel0.{key}") or numbers.get(f"hw.{key}", 0)
        for level, key in enumerate(("l1dcachesize", "l2cachesize", "l3cachesize"), 1)
    }

"""The processor that code is made for."""

from __future__ import annotations

import functools
import os
from typing import NamedTuple

import llvmlite.binding as llvm

from rxnc.runtime.abi import InputError

_AVX2 = ("avx", "avx2", "bmi", "bmi2", "fma", "lzcnt", "movbe")
# What RXNC_CPU may name, with the features that the host must then have.
LEVELS = {
    "generic": (),
    "x86-64-v3": _AVX2,
    "x86-64-v4": (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"),
}


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str

    @property
    def is_gpu(self) -> bool:
        return self.triple.startswith("nvptx")

    @property
    def vector_lanes(self) -> int:
        """Reals in one vector register."""
        return 8 if self._has("avx512f") else 4 if self._has("avx2") else 2

    @property
    def has_mask_registers(self) -> bool:
        return self._has("avx512f")

    def _has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


# The driver compiles PTX for Turing onwards to whatever card it finds.
CUDA = Target("nvptx64-nvidia-cuda", "sm_75", "+ptx70")


def host() -> Target:
    """This processor, or the lower level that RXNC_CPU names."""
    return _host(os.environ.get("RXNC_CPU", ""))


@functools.cache
def _host(level: str) -> Target:
    triple = llvm.get_process_triple()
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:
        return Target(triple, "generic", "")
    if not level:
        return Target(triple, llvm.get_host_cpu_name(), features.flatten())
    usable = [name for name, needs in LEVELS.items() if all(map(features.get, needs))]
    if level not in usable:
        raise InputError(
            f"RXNC_CPU is `{level}`, but this processor runs only: {', '.join(usable)}"
        )
    return Target(triple, level, ",".join(f"+{name}" for name in LEVELS[level]))

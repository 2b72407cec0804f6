"""The compiler as a provider of kernels: from the disk cache if possible."""

from __future__ import annotations

from typing import TYPE_CHECKING

import llvmlite

from rxnc.compiler import cache
from rxnc.compiler.codegen.target import Target, host
from rxnc.compiler.kernels.request import Request
from rxnc.runtime.abi import KernelImage, Manifest

if TYPE_CHECKING:
    from rxnc.compiler.codegen.machine import Module


def compile_module(request: Request, target: Target) -> tuple[Module, Manifest]:
    # Imported here, so that a warm start never loads the code generator.
    from rxnc.compiler.codegen.machine import Module
    from rxnc.compiler.kernels.driver import write_kernel

    code, manifest = write_kernel(request, target)
    return Module(code, target), manifest


def provide(request: Request) -> KernelImage:
    target = host()
    name = cache.key("kernel", request.fingerprint(), llvmlite.__version__, *target)
    if stored := cache.load(name):
        description, object_code = stored.split(b"\n", 1)
        return KernelImage(Manifest.from_json(description), object_code)
    module, manifest = compile_module(request, target)
    object_code = module.object_code()
    cache.store(name, manifest.to_json().encode() + b"\n" + object_code)
    return KernelImage(manifest, object_code)

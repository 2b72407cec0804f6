"""What makes a kernel of one lane launchable on an NVIDIA GPU."""

from __future__ import annotations

from llvmlite import ir

from rxnc.compiler.codegen.code import Code
from rxnc.compiler.codegen.lanes import I32
from rxnc.compiler.codegen.memory import POINTER

_I64 = ir.IntType(64)


def add_launcher(code: Code, name: str) -> None:
    """Adds `name(call, workspaces, workspace_bytes, progress)`, in which each thread advances
    its own workspace and raises the int32 `progress` to what that returned."""
    advance = code.ir.function
    advance.linkage = "internal"
    advance.attributes.add("alwaysinline")
    signature = ir.FunctionType(ir.VoidType(), [POINTER, POINTER, _I64, POINTER])
    launch = ir.Function(code.module, signature, name)
    launch.calling_convention = "ptx_kernel"
    call, workspaces, workspace_bytes, progress = launch.args
    builder = ir.IRBuilder(launch.append_basic_block())
    block, block_size, thread = (
        builder.zext(
            builder.call(code.declare(f"llvm.nvvm.read.ptx.sreg.{r}.x", I32, []), []), _I64
        )
        for r in ("ctaid", "ntid", "tid")
    )
    offset = builder.mul(builder.add(builder.mul(block, block_size), thread), workspace_bytes)
    workspace = builder.gep(workspaces, [offset], source_etype=ir.IntType(8))
    builder.atomic_rmw("max", progress, builder.call(advance, [call, workspace]), "monotonic")
    builder.ret_void()

"""What the monitors that keep rings in a run's buffers have in common."""

from __future__ import annotations

from dataclasses import replace

from rxnc.compiler.codegen.memory import Array

TOO_BUSY = (
    "the formula's conditions change too often within its windows for the monitor to hold them; "
    "narrow the inner windows"
)


def pinned(array: Array) -> Array:
    """With its address worked out here, once. LLVM cannot tell that stores leave it alone."""
    address = array.base()
    return replace(array, base=lambda: address)

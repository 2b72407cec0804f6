"""Operations on a short row of one run's reals, which use the vector registers across the row.

The rows of a kernel with several lanes are not contiguous, and there the same results come from
loops.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir

from rxnc.compiler.codegen.lanes import INT, REAL, SCALAR_TYPES, Value, count_ones, fma
from rxnc.compiler.codegen.memory import Array

MAX_WIDTH = 64


def count_at_most(row: Array, width: int, limit: Value) -> Value:
    """How many of the first `width` elements are no greater than `limit`."""
    code = row.code
    if row.stride != 1:
        count = code.variable(0, varying=False)
        with code.range(width) as i:
            count.add(1, where=row[i] <= limit)
        return count.value
    mask = code.ir.fcmp_ordered("<=", _load(row, width), _repeat(limit, width))
    bits = code.ir.zext(code.ir.bitcast(mask, ir.IntType(width)), SCALAR_TYPES[INT])
    return count_ones(Value(code, bits, INT, False))


def add_multiple(row: Array, width: int, other: Array, factor: Value) -> None:
    """Adds `factor` times each of the first `width` elements of `other`, rounding once."""
    code = row.code
    if row.stride != 1 or other.stride != 1:
        with code.range(width) as i:
            row[i] = fma(other[i], factor, row[i])
        return
    args = [_load(other, width), _repeat(factor, width), _load(row, width)]
    sums = code.ir.call(code.declare(f"llvm.fma.v{width}f64", args[0].type, args), args)
    code.ir.store(sums, row.base(), align=8)


def _load(row: Array, width: int) -> Any:
    assert row.kind is REAL
    assert not row.per_lane
    assert width <= MAX_WIDTH
    return row.code.ir.load(row.base(), typ=ir.VectorType(SCALAR_TYPES[REAL], width), align=8)


def _repeat(x: Value, width: int) -> Any:
    builder, index = x.code.ir, ir.IntType(32)
    empty = ir.Constant(ir.VectorType(SCALAR_TYPES[REAL], width), ir.Undefined)
    first = builder.insert_element(empty, x.code.uniform(REAL, x), ir.Constant(index, 0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(index, width), None))

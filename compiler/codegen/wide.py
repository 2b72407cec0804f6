"""Short rows of one run's reals, which use the vector registers across the row.

That needs them side by side in memory, as they are in a kernel with one lane. With more lanes,
loads and stores go element by element.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from llvmlite import ir

from rxnc.compiler.codegen.lanes import I32, INT, REAL, SCALAR_TYPES, Value, count_ones
from rxnc.compiler.codegen.memory import Array

if TYPE_CHECKING:
    from rxnc.compiler.codegen.code import Code

_CACHE_LINE = 8
"""In reals."""


def padded(count: int, multiple: int = _CACHE_LINE) -> int:
    return count + -count % multiple


@dataclass(frozen=True, eq=False)
class Row:
    """Arithmetic is element by element, with a row of the same length or a uniform value."""

    code: Code
    ir: Any

    def __len__(self) -> int:
        return int(self.ir.type.count)

    @staticmethod
    def of(code: Code, numbers: Sequence[float]) -> Row:
        return Row(code, ir.Constant(_type(len(numbers)), [float(x) for x in numbers]))

    @staticmethod
    def load(array: Array, length: int) -> Row:
        code = array.code
        if array.stride == 1:
            return Row(code, code.ir.load(array.base(), typ=_type(length), align=8))
        row = Row.of(code, [0.0] * length)
        for i in range(length):
            row = row.replaced(i, array[i])
        return row

    def store(self, array: Array) -> None:
        if array.stride == 1:
            self.code.ir.store(self.ir, array.base(), align=8)
            return
        for i in range(len(self)):
            array[i] = self[i]

    def __getitem__(self, index: int) -> Value:
        return Value(self.code, self.code.ir.extract_element(self.ir, I32(index)), REAL, False)

    def replaced(self, index: int, value: Value) -> Row:
        element = self.code.uniform(REAL, value)
        return Row(self.code, self.code.ir.insert_element(self.ir, element, I32(index)))

    def take(self, indices: Sequence[int], following: Row | None = None) -> Row:
        """The elements at these places. Places past the end are those of `following`."""
        places = ir.Constant(ir.VectorType(I32, len(indices)), list(indices))
        other = self if following is None else following
        return Row(self.code, self.code.ir.shuffle_vector(self.ir, other.ir, places))

    @staticmethod
    def joined(rows: Sequence[Row]) -> Row:
        result = rows[0]
        for row in rows[1:]:
            longer = row.take([i % len(row) for i in range(len(result))])
            result = result.take(range(len(result) + len(row)), longer)
        return result

    def _operand(self, x: Row | Value) -> Any:
        if isinstance(x, Row):
            return x.ir
        return Row.of(self.code, [0.0]).replaced(0, x).take([0] * len(self)).ir

    def __add__(self, other: Row | Value) -> Row:
        return Row(self.code, self.code.ir.fadd(self.ir, self._operand(other)))

    def __sub__(self, other: Row | Value) -> Row:
        return Row(self.code, self.code.ir.fsub(self.ir, self._operand(other)))

    def __mul__(self, other: Row | Value) -> Row:
        return Row(self.code, self.code.ir.fmul(self.ir, self._operand(other)))

    def plus_product(self, a: Row, b: Row | Value) -> Row:
        """self + a * b, rounded once."""
        args = [a.ir, self._operand(b), self.ir]
        function = self.code.declare(f"llvm.fma.v{len(self)}f64", self.ir.type, args)
        return Row(self.code, self.code.ir.call(function, args))

    def count_at_most(self, limit: Row | Value) -> Value:
        """For a row of up to 64 elements."""
        builder = self.code.ir
        mask = builder.fcmp_ordered("<=", self.ir, self._operand(limit))
        bits = builder.zext(builder.bitcast(mask, ir.IntType(len(self))), SCALAR_TYPES[INT])
        return count_ones(Value(self.code, bits, INT, False))


class RowVariable:
    """A mutable row of the function that made it."""

    def __init__(self, initial: Row) -> None:
        self._code, self._type = initial.code, initial.ir.type
        self._slot = initial.code.stack_slot(self._type)
        self.set(initial)

    @property
    def value(self) -> Row:
        return Row(self._code, self._code.ir.load(self._slot, typ=self._type))

    def set(self, row: Row) -> None:
        self._code.ir.store(row.ir, self._slot)


def reload(array: Array, index: int) -> Value:
    """Really reads memory, which is quicker than taking apart the row that was stored there."""
    code, address = array.code, (array + index).base()
    loaded = code.ir.load_atomic(address, "unordered", align=8, typ=SCALAR_TYPES[REAL])
    return Value(code, loaded, REAL, False)


def _type(length: int) -> Any:
    return ir.VectorType(SCALAR_TYPES[REAL], length)

"""Storage of the lane layer: variables, which become registers, and arrays."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from llvmlite import ir

from rxnc.compiler.codegen.lanes import (
    I32,
    INT,
    MASK,
    REAL,
    SCALAR_TYPES,
    Kind,
    Operand,
    Value,
    select,
)

if TYPE_CHECKING:
    from rxnc.compiler.codegen.code import Code

POINTER = ir.PointerType()
_BYTE = ir.IntType(8)


class Variable:
    """A mutable value of the function that made it. Subroutines cannot see it."""

    def __init__(self, code: Code, kind: Kind, varying: bool) -> None:
        self.code, self.kind, self.varying = code, kind, varying
        self._type = code.type(kind, varying)
        self._slot = code.stack_slot(self._type)

    def _address(self) -> Any:
        assert self._slot.parent.parent is self.code.ir.function, "a variable of another function"
        return self._slot

    @property
    def value(self) -> Value:
        loaded = self.code.ir.load(self._address(), typ=self._type)
        return Value(self.code, loaded, self.kind, self.varying)

    def set(self, value: Operand, where: Value | None = None) -> None:
        if where is not None:
            value = select(where, value, self.value)
        (stored,), varying = self.code.unify(self.kind, value, varying=self.varying)
        assert varying == self.varying, "a varying value does not fit a uniform variable"
        self.code.ir.store(stored, self._address())

    def add(self, amount: Operand, where: Value | None = None) -> None:
        self.set(self.value + amount, where)


@dataclass(slots=True)
class _Offset:
    """An address some bytes past another. Adding these up in Python halves the IR of a load."""

    code: Code
    base: Callable[[], Any]
    offset: int

    def __call__(self) -> Any:
        if not self.offset:
            return self.base()
        offset = self.code.uniform(INT, self.offset)
        return self.code.ir.gep(self.base(), [offset], inbounds=True, source_etype=_BYTE)


@dataclass(frozen=True, eq=False)
class Array:
    """Elements in memory, with no bounds checks. A varying index gathers or scatters.

    In a `per_lane` array each element holds a value for every lane, side by side.
    """

    code: Code
    kind: Kind
    base: Callable[[], Any]
    """Emits the address. It is a function so that subroutines can reach the array too."""
    per_lane: bool = False
    stride: int = 1
    """In units of one stored number."""
    bits: int = 64
    """Tables may hold narrower integers, which are signed."""

    @property
    def _element(self) -> Any:
        return SCALAR_TYPES[REAL] if self.kind is REAL else ir.IntType(self.bits)

    def _address(self, index: Operand) -> Any:
        if isinstance(index, int):
            return (self + index).base()
        offset = self.code.uniform(INT, index * self.stride if self.stride != 1 else index)
        return self.code.ir.gep(self.base(), [offset], inbounds=True, source_etype=self._element)

    def _lane_addresses(self, index: Value) -> Any:
        code = self.code
        offset = index * self.stride + code.lane_index if self.per_lane else index * self.stride
        start = Value(code, code.ir.ptrtoint(self.base(), SCALAR_TYPES[INT]), INT, False)
        addresses = start + offset * (self.bits // 8)
        return code.ir.inttoptr(addresses.ir, ir.VectorType(POINTER, code.lanes))

    def __add__(self, index: Operand) -> Array:
        """The array that starts at this uniform index."""
        if not isinstance(index, int):
            return replace(self, base=lambda: self._address(index))
        start = self.base if isinstance(self.base, _Offset) else _Offset(self.code, self.base, 0)
        base = _Offset(self.code, start.base, start.offset + index * self.stride * self.bits // 8)
        return Array(self.code, self.kind, base, self.per_lane, self.stride, self.bits)

    def pinned(self) -> Array:
        """The same array with its address worked out once, here, for use within this block.

        LLVM cannot tell that stores leave the address alone.
        """
        address = self.base()
        return replace(self, base=lambda: address)

    def view(self, kind: Kind) -> Array:
        return replace(self, kind=kind)

    def lane(self, lane: Operand) -> Array:
        """One lane's elements of a `per_lane` array, as uniforms."""
        return replace(replace(self, stride=1) + lane, per_lane=False, stride=self.stride)

    def pointed(self, index: Operand, kind: Kind) -> Array:
        """The array whose address is stored at `index`."""
        return Array(self.code, kind, lambda: self.code.ir.load(self._address(index), typ=POINTER))

    def __getitem__(self, index: Operand) -> Value:
        return self.get(index)

    def __setitem__(self, index: Operand, value: Operand) -> None:
        self.set(index, value)

    def get(self, index: Operand, where: Value | None = None) -> Value:
        """With a varying index, lanes outside `where` touch no memory and read 0."""
        code = self.code
        if self.kind is MASK:
            return self.view(INT).get(index, where) < 0
        varying = self.per_lane or (isinstance(index, Value) and index.varying)
        stored = self._element
        if varying and code.lanes > 1:
            stored = ir.VectorType(stored, code.lanes)
        if not (isinstance(index, Value) and index.varying):
            loaded = code.ir.load(self._address(index), typ=stored, align=self.bits // 8)
        elif code.lanes > 1:
            loaded = self._masked("gather", stored, index, where, ir.Constant(stored, None))
        elif where is None:
            return self[index[0]].broadcast()
        else:
            result = code.variable(code.constant(0, self.kind))
            with code.when(where):
                result.set(self[index[0]])
            return result.value
        if self.bits < 64:
            loaded = code.ir.sext(loaded, code.type(INT, varying))
        return Value(code, loaded, self.kind, varying)

    def set(self, index: Operand, value: Operand, where: Value | None = None) -> None:
        code = self.code
        if self.kind is MASK:
            mask = value if isinstance(value, Value) else code.constant(value)
            return self.view(INT).set(index, -mask.to_int(), where)
        scatters = isinstance(index, Value) and index.varying
        if where is not None and self.per_lane and not scatters:
            return self.set(index, select(where, value, self[index]))
        if where is not None and not (scatters and code.lanes > 1):
            assert code.lanes == 1 or not where.varying, "which lane's value is stored?"
            with code.when(where):
                return self.set(index, value)
        (stored,), varying = code.unify(self.kind, value, varying=self.per_lane or scatters)
        assert code.lanes == 1 or varying == (self.per_lane or scatters), "a varying value"
        if self.bits < 64:
            is_vector = isinstance(stored.type, ir.VectorType)
            narrow = ir.VectorType(self._element, code.lanes) if is_vector else self._element
            stored = code.ir.trunc(stored, narrow)
        if isinstance(index, Value) and scatters and code.lanes > 1:
            self._masked("scatter", stored.type, index, where, stored)
        else:
            code.ir.store(stored, self._address(index), align=self.bits // 8)
        return None

    def _masked(self, op: str, vector: Any, index: Value, where: Value | None, data: Any) -> Any:
        code = self.code
        mask = code.condition(True if where is None else where, varying=True)
        access = [self._lane_addresses(index), ir.Constant(I32, self.bits // 8), mask]
        args, result = ([*access, data], vector) if op == "gather" else ([data, *access], None)
        element = f"v{code.lanes}{self.kind.value[0]}{self.bits}"
        name = f"llvm.masked.{op}.{element}.v{code.lanes}p0"
        return code.ir.call(code.declare(name, result or ir.VoidType(), args), args)

    def fetch_add(self, index: Operand, amount: Operand) -> Value:
        """Adds atomically, and gives the integer that was there."""
        operand = self.code.uniform(INT, amount)
        before = self.code.ir.atomic_rmw("add", self._address(index), operand, "monotonic")
        return Value(self.code, before, INT, False)

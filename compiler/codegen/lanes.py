"""Values of the lane layer: kernels are ordinary Python arithmetic on these.

A value is *uniform* (one number) or *varying* (one for each lane). Mixing them broadcasts, so the
same line serves 1 lane or 16. Arithmetic is strict IEEE, and only `fma` fuses, which is what
makes results the same at every lane count.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from enum import Enum
from functools import reduce
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from llvmlite import ir

if TYPE_CHECKING:
    from rxnc.compiler.codegen.code import Code


class Kind(Enum):
    REAL = "f64"
    INT = "i64"
    MASK = "i1"


REAL, INT, MASK = Kind.REAL, Kind.INT, Kind.MASK
SCALAR_TYPES = {REAL: ir.DoubleType(), INT: ir.IntType(64), MASK: ir.IntType(1)}
I32 = ir.IntType(32)
Operand: TypeAlias = "Value | float | int | bool"


class Value:
    """An immutable real, 64-bit integer or mask. It lives until its `with` block ends."""

    __slots__ = ("code", "ir", "kind", "region", "varying")

    def __init__(self, code: Code, value: Any, kind: Kind, varying: bool) -> None:
        self.code, self.ir, self.kind, self.varying = code, value, kind, varying
        self.region = code.everywhere if isinstance(value, ir.Constant) else code.region

    def __bool__(self) -> NoReturn:
        raise TypeError("a kernel value has no truth in Python: use `select` or `code.when`")

    def _arithmetic(self, real: str, integer: str, *operands: Operand) -> Value:
        args, varying = self.code.unify(self.kind, *operands)
        instruction = real if self.kind is REAL else integer
        assert instruction, f"no such operation on {self.kind}"
        return Value(self.code, getattr(self.code.ir, instruction)(*args), self.kind, varying)

    def _compare(self, op: str, other: Operand) -> Value:
        args, varying = self.code.unify(self.kind, self, other)
        builder = self.code.ir
        # As in Python, every comparison with NaN is false except `!=`.
        real = builder.fcmp_unordered if op == "!=" else builder.fcmp_ordered
        compare = real if self.kind is REAL else builder.icmp_signed
        return self.code.mask(compare(op, *args), varying)

    def __add__(self, other: Operand) -> Value:
        return self._arithmetic("fadd", "add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return self._arithmetic("fsub", "sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self._arithmetic("fsub", "sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self._arithmetic("fmul", "mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return self._arithmetic("fdiv", "", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self._arithmetic("fdiv", "", other, self)

    def __floordiv__(self, other: Operand) -> Value:
        """Of integers that are not negative. A zero divisor in any lane is fatal."""
        return self._arithmetic("", "udiv", self, other)

    def __mod__(self, other: Operand) -> Value:
        return self._arithmetic("", "urem", self, other)

    def __neg__(self) -> Value:
        return self._arithmetic("fneg", "", self) if self.kind is REAL else 0 - self

    def __abs__(self) -> Value:
        return intrinsic("fabs", self) if self.kind is REAL else maximum(self, -self)

    def __and__(self, other: Operand) -> Value:
        return self._arithmetic("", "and_", self, other)

    def __or__(self, other: Operand) -> Value:
        return self._arithmetic("", "or_", self, other)

    def __xor__(self, other: Operand) -> Value:
        return self._arithmetic("", "xor", self, other)

    def __invert__(self) -> Value:
        return self ^ (True if self.kind is MASK else -1)

    def __lshift__(self, bits: Operand) -> Value:
        return self._arithmetic("", "shl", self, bits)

    def __rshift__(self, bits: Operand) -> Value:
        """Shifts in zeros."""
        return self._arithmetic("", "lshr", self, bits)

    def signed_shift(self, bits: Operand) -> Value:
        return self._arithmetic("", "ashr", self, bits)

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__

    def __lt__(self, other: Operand) -> Value:
        return self._compare("<", other)

    def __le__(self, other: Operand) -> Value:
        return self._compare("<=", other)

    def __gt__(self, other: Operand) -> Value:
        return self._compare(">", other)

    def __ge__(self, other: Operand) -> Value:
        return self._compare(">=", other)

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return self._compare("==", other)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return self._compare("!=", other)

    def is_nan(self) -> Value:
        return self != self

    def _cast(self, instruction: str, kind: Kind) -> Value:
        if kind is self.kind:
            return self
        (value,), varying = self.code.unify(self.kind, self)
        result = getattr(self.code.ir, instruction)(value, self.code.type(kind, varying))
        return Value(self.code, result, kind, varying)

    def to_real(self) -> Value:
        return select(self, 1.0, 0.0) if self.kind is MASK else self._cast("sitofp", REAL)

    def to_int(self) -> Value:
        """Rounds towards zero. A real that does not fit gives an arbitrary integer."""
        if self.code.is_wide(self.kind, self.varying):
            return Value(self.code, self.code.unify(MASK, self)[0][0], INT, True) & 1
        if self.kind is not REAL:
            return self._cast("zext", INT)
        # Unfrozen, LLVM may treat whatever depends on such a lane as unreachable.
        result = self._cast("fptosi", INT)
        frozen = ir.Instruction(self.code.ir.block, result.ir.type, "freeze", [result.ir])
        self.code.ir._insert(frozen)
        return Value(self.code, frozen, INT, self.varying)

    def bits(self) -> Value:
        """The integer with this real's bits."""
        return self._cast("bitcast", INT)

    def from_bits(self) -> Value:
        return self._cast("bitcast", REAL)

    def broadcast(self) -> Value:
        (value,), _ = self.code.unify(self.kind, self, varying=True)
        return Value(self.code, value, self.kind, True)

    def __getitem__(self, lane: Operand) -> Value:
        """One lane's value, as a uniform."""
        (value,), _ = self.code.unify(self.kind, self)
        if self.kind is MASK:
            value = self.code.condition(self)
        if isinstance(value.type, ir.VectorType):
            value = self.code.ir.extract_element(value, self.code.uniform(INT, lane))
        return Value(self.code, value, self.kind, False)

    def lane_bits(self) -> Value:
        """A mask as a uniform integer, with lane 0 in the lowest bit."""
        value = self.code.condition(self, varying=True)
        packed = self.code.ir.bitcast(value, ir.IntType(self.code.lanes))
        return Value(self.code, self.code.ir.zext(packed, SCALAR_TYPES[INT]), INT, False)

    def any(self) -> Value:
        return self.lane_bits() != 0 if self.varying else self

    def all(self) -> Value:
        return ~(~self).any()


def kind_of(*operands: Operand) -> Kind:
    for operand in operands:
        if isinstance(operand, Value):
            return operand.kind
    if all(isinstance(operand, bool) for operand in operands):
        return MASK
    return REAL if any(isinstance(operand, float) for operand in operands) else INT


def _code_of(*operands: Operand) -> Code:
    return next(operand.code for operand in operands if isinstance(operand, Value))


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    code, kind = condition.code, kind_of(if_true, if_false)
    branches, varying = code.unify(kind, if_true, if_false, varying=condition.varying)
    return Value(code, code.ir.select(code.condition(condition), *branches), kind, varying)


def intrinsic(name: str, *operands: Operand) -> Value:
    """An LLVM intrinsic on operands of one kind. It must be an instruction on every target."""
    code, kind = _code_of(*operands), kind_of(*operands)
    args, varying = code.unify(kind, *operands)
    function = code.declare(f"llvm.{name}.{code.suffix(kind, varying)}", args[0].type, args)
    return Value(code, code.ir.call(function, args), kind, varying)


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """a * b + c, rounded once."""
    return intrinsic("fma", a, b, c)


def sqrt(x: Value) -> Value:
    return intrinsic("sqrt", x)


def floor(x: Value) -> Value:
    return intrinsic("floor", x)


def ceil(x: Value) -> Value:
    return intrinsic("ceil", x)


def round_even(x: Value) -> Value:
    return intrinsic("roundeven", x)


def copysign(magnitude: Operand, sign: Operand) -> Value:
    return intrinsic("copysign", magnitude, sign)


def rotate_left(x: Value, bits: int) -> Value:
    return intrinsic("fshl", x, x, bits)


def count_ones(x: Value) -> Value:
    return intrinsic("ctpop", x)


def minimum(a: Value, b: Operand) -> Value:
    """`b` if either is NaN, which makes it one instruction."""
    return select(a < b, a, b)


def maximum(a: Value, b: Operand) -> Value:
    """`b` if either is NaN, which makes it one instruction."""
    return select(a > b, a, b)


def strict_minimum(a: Value, b: Operand) -> Value:
    """NaN if either is."""
    return select((a < b) | a.is_nan(), a, b)


def strict_maximum(a: Value, b: Operand) -> Value:
    """NaN if either is."""
    return select((a > b) | a.is_nan(), a, b)


def next_up(x: Value) -> Value:
    """The next real above a finite `x` that is not negative."""
    return (abs(x).bits() + 1).from_bits()


def next_down(x: Value) -> Value:
    """The next real below a positive `x`."""
    return (x.bits() - 1).from_bits()


def bits_of(x: float) -> int:
    return int(struct.unpack("q", struct.pack("d", x))[0])


def split_normal(x: Value) -> tuple[Value, Value]:
    """e and f, where a positive normal x is 2^e (1 + f) and 1 + f is in [sqrt(1/2), sqrt(2))."""
    root_half = bits_of(0.5**0.5)
    shifted = x.bits() + (bits_of(1.0) - root_half)
    f = ((shifted & (2**52 - 1)) + root_half).from_bits() - 1.0
    # By way of bits, since AVX2 cannot convert integers to reals.
    return ((shifted >> 52) | bits_of(2.0**52)).from_bits() - (2.0**52 + 1023), f


def lowest_bit(bits: Value) -> Value:
    """The position of the lowest bit that is set."""
    return count_ones(~bits & (bits - 1))


def polynomial(x: Value, coefficients: Sequence[Operand]) -> Value:
    """By Horner's rule. The constant term comes first."""
    *lower, top = coefficients
    first = top if isinstance(top, Value) else x.code.constant(float(top))
    return reduce(lambda total, c: fma(total, x, c), reversed(lower), first)

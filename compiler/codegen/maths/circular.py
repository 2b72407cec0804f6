"""Sine, cosine, tangent and their inverses."""

from __future__ import annotations

import math

import numpy as np

from rxnc.compiler.codegen.code import subroutine
from rxnc.compiler.codegen.lanes import INT, Value, copysign, fma, intrinsic, select, sqrt
from rxnc.compiler.codegen.maths import coefficients
from rxnc.compiler.codegen.maths.arithmetic import ROUNDER, estrin, negate_where

_HALF_PI = (math.pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33)
_HUGE = 2.0**40
"""Up to here, three parts of pi / 2 leave the remainder all its digits."""


def _high_product(a: Value, b: Value) -> Value:
    """The upper 64 bits of an unsigned product."""
    low = 2**32 - 1
    inner = (a >> 32) * (b & low) + ((a & low) * (b & low) >> 32)
    outer = (a & low) * (b >> 32) + (inner & low)
    return (a >> 32) * (b >> 32) + (inner >> 32) + (outer >> 32)


def _reduce_huge(x: Value) -> tuple[Value, Value]:
    """Payne and Hanek's method: only a window of the bits of 2 / pi matters modulo 4."""
    table = x.code.table(np.array(coefficients.TWO_OVER_PI, np.uint64).view(np.int64), INT)
    mantissa = (x.bits() & (2**52 - 1)) | 2**52
    start = (x.bits() >> 52) - (1075 - 62)
    words = [table[(start >> 6) + i] for i in range(4)]
    first, second, third = (intrinsic("fshl", words[i], words[i + 1], start) for i in range(3))
    # high.low is x 2 / pi modulo 4, in units of 2^-62, with both parts signed.
    partial, rest = mantissa * second, _high_product(mantissa, third)
    low = partial + rest
    carry = ((partial & rest) | ((partial | rest) & ~low)) >> 63
    high = mantissa * first + _high_product(mantissa, second) + carry + (low >> 63)
    fraction = (high << 2).signed_shift(2)
    head = fraction.to_real()
    tail = fma(low.to_real(), 2.0**-64, (fraction - head.to_int()).to_real())
    r = fma(head, _HALF_PI[0], fma(head, _HALF_PI[1], tail * _HALF_PI[0])) * 2.0**-62
    return (high - fraction) >> 62, select(x < math.inf, r, math.nan)


@subroutine
def _quarter_turns(x: Value) -> tuple[Value, Value, Value]:
    """|x| = k pi / 2 + r. Gives an integer that is k modulo 4, sin(r) and cos(r)."""
    code, x = x.code, abs(x)
    rounded = fma(x, 2 / math.pi, ROUNDER)
    k, r = rounded - ROUNDER, x
    for part in _HALF_PI:
        r = fma(k, -part, r)
    turns, remainder = code.variable(rounded.bits(), x.varying), code.variable(r, x.varying)
    with code.when(x > _HUGE, rare=True), code.each_lane(x > _HUGE) as lane:
        where = code.lane_index == lane if x.varying else None
        exact_turns, exact_remainder = code.call(_reduce_huge, x[lane], inline=False)
        turns.set(exact_turns, where)
        remainder.set(exact_remainder, where)
    r = remainder.value
    z = r * r
    sine = fma(r * z, estrin(z, coefficients.SIN), r)
    return turns.value, sine, fma(z, estrin(z, coefficients.COS), 1.0)


def _turned(turns: Value, sine: Value, cosine: Value) -> Value:
    return negate_where((turns & 2) != 0, select((turns & 1) != 0, cosine, sine))


def sin(x: Value) -> Value:
    """Within 1.6 ulp."""
    return negate_where(x.bits() < 0, _turned(*_quarter_turns(x)))


def cos(x: Value) -> Value:
    """Within 1.6 ulp."""
    turns, sine, cosine = _quarter_turns(x)
    return _turned(turns + 1, sine, cosine)


def tan(x: Value) -> Value:
    """Within 3.5 ulp."""
    turns, sine, cosine = _quarter_turns(x)
    odd = (turns & 1) != 0
    return negate_where(x.bits() < 0, select(odd, -cosine, sine) / select(odd, sine, cosine))


def _plus_quarter_turns(turns: Value | float, angle: Value) -> Value:
    return fma(turns, _HALF_PI[0], fma(turns, _HALF_PI[1], angle))


@subroutine
def atan(x: Value) -> Value:
    """Within 2.5 ulp."""
    a = abs(x)
    middle, steep = a > math.tan(math.pi / 8), a > math.tan(3 * math.pi / 8)
    r = select(steep, -1.0, select(middle, a - 1.0, a)) / select(
        steep, a, select(middle, a + 1.0, 1.0)
    )
    z = r * r
    angle = fma(r * z, estrin(z, coefficients.ATAN), r)
    return copysign(_plus_quarter_turns(select(steep, 1.0, select(middle, 0.5, 0.0)), angle), x)


@subroutine
def _small_arc(x: Value) -> Value:
    """asin(x) where |x| <= 1/2, and elsewhere acos(|x|)."""
    steep = abs(x) > 0.5
    z = select(steep, fma(abs(x), -0.5, 0.5), x * x)
    r = select(steep, sqrt(z) * 2.0, x)
    return fma(r * z, estrin(z, coefficients.ASIN), r)


def asin(x: Value) -> Value:
    """Within 2.5 ulp."""
    arc = _small_arc(x)
    return copysign(select(abs(x) > 0.5, _plus_quarter_turns(1.0, -arc), arc), x)


def acos(x: Value) -> Value:
    """Within 1.5 ulp."""
    arc = _small_arc(x)
    return select(x > 0.5, arc, _plus_quarter_turns(select(x < -0.5, 2.0, 1.0), -arc))

"""Hyperbolic functions and their inverses, by way of `expm1` and `log1p`."""

from __future__ import annotations

import math

from rxnc.compiler.codegen.code import subroutine
from rxnc.compiler.codegen.lanes import Value, copysign, fma, minimum, select, sqrt
from rxnc.compiler.codegen.maths.exponential import scaled_expm1
from rxnc.compiler.codegen.maths.logarithm import log1p

_LARGE = 2.0**28
"""Above this, 1 is lost beside x^2, and below its reciprocal x^2 is lost beside 1."""


def _quarter_expm1(x: Value) -> Value:
    return scaled_expm1(minimum(x.code.constant(710.6), abs(x)), 2)


@subroutine
def sinh(x: Value) -> Value:
    """Within 2.5 ulp."""
    q = _quarter_expm1(x)
    return select(abs(x) < 1 / _LARGE, x, copysign(fma(q / (q + 0.25), 0.5, q + q), x))


@subroutine
def cosh(x: Value) -> Value:
    """Within 2 ulp."""
    quarter = _quarter_expm1(x) + 0.25
    return fma(quarter, 2.0, 0.125 / quarter)


@subroutine
def tanh(x: Value) -> Value:
    """Within 3 ulp."""
    e = scaled_expm1(minimum(x.code.constant(40.0), abs(x + x)), 0)
    return copysign(e / (e + 2.0), x)


def _log1p_or_ln_twice(x: Value, excess: Value) -> Value:
    """ln(1 + excess), or ln(2 x) where x is so large that the excess may have overflowed."""
    large = x > _LARGE
    return log1p(select(large, x - 1.0, excess)) + select(large, math.log(2), 0.0)


@subroutine
def asinh(x: Value) -> Value:
    """Within 2.5 ulp."""
    a = abs(x)
    return copysign(_log1p_or_ln_twice(a, fma(a, a / (sqrt(fma(a, a, 1.0)) + 1.0), a)), x)


@subroutine
def acosh(x: Value) -> Value:
    """Within 3 ulp."""
    t = select(x < 1.0, math.nan, x - 1.0)
    return _log1p_or_ln_twice(x, t + sqrt(fma(t, t, t + t)))


@subroutine
def atanh(x: Value) -> Value:
    """Within 2.5 ulp."""
    a = abs(x)
    return copysign(log1p((a + a) / (1.0 - a)) * 0.5, x)

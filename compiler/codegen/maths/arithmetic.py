"""What the functions are built from: pairs of reals, polynomials and the parts of a real."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rxnc.compiler.codegen.lanes import Operand, Value, fma, maximum, minimum, round_even, select

Pair = tuple[Value, Value]
"""A rounded number, and a far smaller correction to add to it."""

SMALLEST_NORMAL = 2.0**-1022
ROUNDER = 1.5 * 2.0**52
"""Adding this rounds a small real to an integer, which the sum then holds in its lowest bits."""

# The high part has 42 bits, so its product with any exponent is exact.
LN2_HIGH, LN2_LOW = 0.6931471805598903, 5.497923018708371e-14


def ordered_sum(larger: Value | float, smaller: Value) -> Pair:
    """The exact sum, if `larger` is 0 or has at least the exponent of `smaller`."""
    total = smaller + larger
    return total, (larger - total) + smaller


def exact_product(a: Value, b: Operand) -> Pair:
    product = a * b
    return product, fma(a, b, -product)


def estrin(x: Value, coefficients: Sequence[float]) -> Value:
    """A polynomial as a tree, whose latency is far below that of Horner's chain."""
    terms: list[Any] = list(coefficients)
    while len(terms) > 2:
        pairs = [fma(x, terms[i + 1], terms[i]) for i in range(0, len(terms) - 1, 2)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return fma(x, terms[1], terms[0])


def clamp(x: Value, lo: float, hi: float) -> Value:
    """NaN stays NaN."""
    return minimum(x.code.constant(hi), maximum(x.code.constant(lo), x))


def is_odd(x: Value) -> Value:
    """Whether a real is an odd integer."""
    return abs(fma(round_even(x * 0.5), -2.0, x)) == 1.0


def negate_where(condition: Value, x: Value) -> Value:
    return select(condition, -x, x)

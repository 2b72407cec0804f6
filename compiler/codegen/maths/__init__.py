"""Elementary and special functions, written on the lane layer so that they run across lanes.

A lane's result depends only on its own arguments, and has the same bits at every lane count and
on every processor. Each function states a bound just above its largest measured error.
"""

from __future__ import annotations

from collections.abc import Callable

from rxnc.compiler.codegen.lanes import (
    Value,
    ceil,
    floor,
    sqrt,
    strict_maximum,
    strict_minimum,
)
from rxnc.compiler.codegen.maths.circular import acos, asin, atan, cos, sin, tan
from rxnc.compiler.codegen.maths.exponential import exp, expm1, rough_exp2
from rxnc.compiler.codegen.maths.hyperbolic import acosh, asinh, atanh, cosh, sinh, tanh
from rxnc.compiler.codegen.maths.logarithm import ln, log1p, log2, log10, rough_log2
from rxnc.compiler.codegen.maths.powers import constant_power, power, rough_pow
from rxnc.compiler.codegen.maths.special import erf, erfc, factorial, lgamma

__all__ = [
    "FUNCTIONS",
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "constant_power",
    "cos",
    "cosh",
    "erf",
    "erfc",
    "exp",
    "expm1",
    "factorial",
    "lgamma",
    "ln",
    "log1p",
    "log2",
    "log10",
    "power",
    "rough_exp2",
    "rough_log2",
    "rough_pow",
    "sin",
    "sinh",
    "tan",
    "tanh",
]

FUNCTIONS: dict[str, Callable[..., Value]] = {
    "exp": exp,
    "expm1": expm1,
    "ln": ln,
    "log1p": log1p,
    "log2": log2,
    "log10": log10,
    "sin": sin,
    "cos": cos,
    "tan": tan,
    "asin": asin,
    "acos": acos,
    "atan": atan,
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
    "asinh": asinh,
    "acosh": acosh,
    "atanh": atanh,
    "erf": erf,
    "erfc": erfc,
    "lgamma": lgamma,
    "factorial": factorial,
    "pow": power,
    "sqrt": sqrt,
    "abs": abs,
    "floor": floor,
    "ceil": ceil,
    "min": strict_minimum,
    "max": strict_maximum,
}

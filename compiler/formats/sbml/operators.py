"""What each operator of SBML's mathematics means, by its name in libsbml."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise

from rxnc.compiler.ir.expr import (
    FALSE,
    ONE,
    TIME,
    TRUE,
    ZERO,
    Expr,
    constant,
    joined,
    logarithm,
    make,
    product,
    total,
)

_AVOGADRO = 6.02214179e23  # the value that SBML Level 3 fixes
# Operators that MathML and the IR share, by their names in libsbml.
_SHARED = {
    "DIVIDE": "div",
    "POWER": "pow",
    "FUNCTION_POWER": "pow",
    "FUNCTION_CEILING": "ceil",
    "FUNCTION_RATE_OF": "derivative",
    "LOGICAL_NOT": "not",
    "RELATIONAL_NEQ": "ne",
    **{f"FUNCTION_{op.upper()}": op for op in ("abs", "delay", "exp", "factorial", "floor", "ln")},
    **{f"FUNCTION_{op.upper()}": op for op in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"FUNCTION_ARC{op.upper()}": f"a{op}" for op in ("sin", "cos", "tan")},
    **{f"FUNCTION_ARC{op.upper()}": f"a{op}" for op in ("sinh", "cosh", "tanh")},
}
_CHAINED = {
    f"RELATIONAL_{name}": op
    for name, op in {"EQ": "eq", "LT": "lt", "LEQ": "le", "GT": "gt", "GEQ": "ge"}.items()
}
_RECIPROCALS = {
    "SEC": "cos",
    "CSC": "sin",
    "COT": "tan",
    "SECH": "cosh",
    "CSCH": "sinh",
    "COTH": "tanh",
}


def _all(*conditions: Expr) -> Expr:
    return joined("and", conditions)


def _any(*conditions: Expr) -> Expr:
    return joined("or", conditions)


def _xor(a: Expr, b: Expr) -> Expr:
    return _any(_all(a, make("not", b)), _all(make("not", a), b))


def _chain(op: str, *operands: Expr) -> Expr:
    return _all(*(make(op, a, b) for a, b in pairwise(operands)))


def _minus(a: Expr, b: Expr | None = None) -> Expr:
    return -a if b is None else a - b


def _piecewise(*operands: Expr) -> Expr:
    result = operands[-1] if len(operands) % 2 else constant(math.nan)
    for value, condition in reversed(list(zip(operands[::2], operands[1::2], strict=False))):
        result = make("select", condition, value, result)
    return result


def _log(first: Expr, second: Expr | None = None) -> Expr:
    return make("log10", first) if second is None else logarithm(second, first)


def _root(first: Expr, second: Expr | None = None) -> Expr:
    degree, x = (constant(2), first) if second is None else (first, second)
    return make("sqrt", x) if degree is constant(2) else x ** (1 / degree)


def _quotient(a: Expr, b: Expr) -> Expr:
    """Rounded towards zero, so that the remainder has the sign of `a`."""
    ratio = a / b
    return make("select", make("lt", ratio, ZERO), make("ceil", ratio), make("floor", ratio))


BUILDERS: dict[str, Callable[..., Expr]] = {
    **{name: partial(make, op) for name, op in _SHARED.items()},
    **{name: partial(_chain, op) for name, op in _CHAINED.items()},
    **{f"FUNCTION_{name}": lambda x, op=op: ONE / make(op, x) for name, op in _RECIPROCALS.items()},
    **{
        f"FUNCTION_ARC{name}": lambda x, op=op: make(f"a{op}", ONE / x)
        for name, op in _RECIPROCALS.items()
    },
    "PLUS": lambda *terms: total(terms),
    "TIMES": lambda *factors: product(factors),
    "MINUS": _minus,
    "FUNCTION_PIECEWISE": _piecewise,
    "FUNCTION_LOG": _log,
    "FUNCTION_ROOT": _root,
    "FUNCTION_QUOTIENT": _quotient,
    "FUNCTION_REM": lambda a, b: a - b * _quotient(a, b),
    "FUNCTION_MIN": lambda *operands: joined("min", operands),
    "FUNCTION_MAX": lambda *operands: joined("max", operands),
    "LOGICAL_AND": _all,
    "LOGICAL_OR": _any,
    "LOGICAL_XOR": lambda *conditions: reduce(_xor, conditions) if conditions else FALSE,
    "LOGICAL_IMPLIES": lambda a, b: _any(make("not", a), b),
    "NAME_TIME": lambda: TIME,
    "NAME_AVOGADRO": lambda: constant(_AVOGADRO),
    "CONSTANT_E": lambda: constant(math.e),
    "CONSTANT_PI": lambda: constant(math.pi),
    "CONSTANT_TRUE": lambda: TRUE,
    "CONSTANT_FALSE": lambda: FALSE,
}

"""PEtab's mathematical expressions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import lark

from rxnc.compiler.diagnostics import did_you_mean
from rxnc.compiler.formats.petab.files import Row
from rxnc.compiler.formats.sbml.operators import BUILDERS
from rxnc.compiler.ir.expr import (
    FALSE,
    TIME,
    TRUE,
    Expr,
    as_number,
    constant,
    logarithm,
    make,
    substitute,
    symbol,
)
from rxnc.compiler.ir.inlining import names_in

# Version 1 leaves formulas to SymPy, so `**` is a power too.
_GRAMMAR = r"""
!?logic: comparison | logic ("&&" | "||") comparison -> binary
!?comparison: sum | comparison ("<" | "<=" | ">" | ">=" | "==" | "!=") sum -> binary
!?sum: product | sum ("+" | "-") product -> binary
!?product: signed | product ("*" | "/") signed -> binary
!?signed: power | ("+" | "-" | "!") signed -> unary
!?power: atom | atom ("^" | "**") signed -> binary
?atom: NUMBER -> number | CNAME -> name | CNAME "(" logic ("," logic)* ")" -> call | "(" logic ")"
%import common (CNAME, NUMBER)
%ignore /\s+/
"""
_BINARY = dict(
    zip(
        ["&&", "||", "<", "<=", ">", ">=", "==", "!=", "+", "-", "*", "/", "^", "**"],
        ["and", "or", "lt", "le", "gt", "ge", "eq", "ne", "add", "sub", "mul", "div", "pow", "pow"],
        strict=True,
    )
)
_WORDS = {"true": TRUE, "false": FALSE, "inf": constant(math.inf)}
_TRIGONOMETRY = [
    f"{arc}{name}{h}"
    for arc in ("", "arc")
    for name in ("sin", "cos", "tan", "cot", "sec", "csc")
    for h in ("", "h")
]
_AS_IN_SBML = ["exp", "ln", "abs", "min", "max", "piecewise", *_TRIGONOMETRY]
_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    **{name: BUILDERS[f"FUNCTION_{name.upper()}"] for name in _AS_IN_SBML},
    **{name: functools.partial(make, name) for name in ("pow", "sqrt", "log2", "log10")},
    "log": lambda x, base=None: logarithm(x, base) if base else make("ln", x),
    "sign": lambda x: make("gt", x, 0) - make("lt", x, 0),
}


@lark.v_args(inline=True)
class _Builder(lark.Transformer[lark.Token, Expr]):
    def number(self, text: str) -> Expr:
        return constant(float(text))

    def name(self, text: str) -> Expr:
        return TIME if text == "time" else _WORDS.get(text.lower()) or symbol(str(text))

    def unary(self, sign: str, x: Expr) -> Expr:
        return x if sign == "+" else make("neg" if sign == "-" else "not", x)

    def binary(self, a: Expr, sign: str, b: Expr) -> Expr:
        return make(_BINARY[str(sign)], a, b)

    def call(self, name: str, *args: Expr) -> Expr:
        try:
            return _FUNCTIONS[name.lower()](*args)
        except (KeyError, TypeError, ValueError):
            raise LookupError(f"PEtab has no function `{name}` of {len(args)} arguments") from None


@functools.cache
def _parser() -> Any:
    return lark.Lark(_GRAMMAR, start="logic", parser="lalr", transformer=_Builder())


def parse(row: Row, text: str) -> Expr:
    try:
        return as_number(_parser().parse(text))
    except lark.UnexpectedInput as fault:
        place = f" at character {fault.column}" if fault.column > 0 else ""
        raise row.fault(f"the formula `{text[:80]}` cannot be read{place}") from None
    except LookupError as fault:
        raise row.fault(str(fault)) from None


def resolve(row: Row, formula: Expr, scope: Mapping[str, Expr]) -> Expr:
    """With each name replaced by what it stands for."""
    for name in names_in(formula):
        if name not in scope:
            message = f"`{name}` is in neither the model nor the parameter table"
            raise row.fault(message, did_you_mean(name, scope))
    return substitute(formula, {symbol(name): scope[name] for name in names_in(formula)})

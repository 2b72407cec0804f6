"""libsbml's syntax trees as expressions, with function calls inlined."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial, reduce
from itertools import pairwise
from typing import Any

from rxnc.compiler.diagnostics import SourceError, did_you_mean, error
from rxnc.compiler.formats.sbml.document import Document, libsbml
from rxnc.compiler.ir.expr import (
    FALSE,
    ONE,
    TIME,
    TRUE,
    ZERO,
    Expr,
    as_condition,
    as_number,
    constant,
    make,
    postorder,
    product,
    substitute,
    total,
)

AVOGADRO = 6.02214179e23  # the value that SBML Level 3 fixes
MAX_CALL_DEPTH = 100
MAX_FUNCTION_SIZE = 50_000
_ANNOTATIONS = "http://sbml.org/annotations"

# Operators that MathML and the IR share, by their names in libsbml.
SHARED = {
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
CHAINED = {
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
    return reduce(partial(make, "and"), conditions, TRUE)


def _any(*conditions: Expr) -> Expr:
    return reduce(partial(make, "or"), conditions, FALSE)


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
    base, x = (constant(10), first) if second is None else (first, second)
    op = {constant(10): "log10", constant(2): "log2"}.get(base)
    return make(op, x) if op else make("ln", x) / make("ln", base)


def _root(first: Expr, second: Expr | None = None) -> Expr:
    degree, x = (constant(2), first) if second is None else (first, second)
    return make("sqrt", x) if degree is constant(2) else x ** (1 / degree)


def _quotient(a: Expr, b: Expr) -> Expr:
    """Rounded towards zero, so that the remainder has the sign of `a`."""
    ratio = a / b
    return make("select", make("lt", ratio, ZERO), make("ceil", ratio), make("floor", ratio))


BUILDERS: dict[str, Callable[..., Expr]] = {
    **{name: partial(make, op) for name, op in SHARED.items()},
    **{name: partial(_chain, op) for name, op in CHAINED.items()},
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
    "FUNCTION_MIN": lambda *operands: reduce(partial(make, "min"), operands),
    "FUNCTION_MAX": lambda *operands: reduce(partial(make, "max"), operands),
    "LOGICAL_AND": _all,
    "LOGICAL_OR": _any,
    "LOGICAL_XOR": lambda *conditions: reduce(_xor, conditions) if conditions else FALSE,
    "LOGICAL_IMPLIES": lambda a, b: _any(make("not", a), b),
    "NAME_TIME": lambda: TIME,
    "NAME_AVOGADRO": lambda: constant(AVOGADRO),
    "CONSTANT_E": lambda: constant(math.e),
    "CONSTANT_PI": lambda: constant(math.pi),
    "CONSTANT_TRUE": lambda: TRUE,
    "CONSTANT_FALSE": lambda: FALSE,
}
_BY_TYPE = {getattr(libsbml, f"AST_{name}"): build for name, build in BUILDERS.items()}
_NUMBERS: dict[int, Callable[[Any], float]] = {
    libsbml.AST_INTEGER: lambda node: node.getInteger(),
    libsbml.AST_REAL: lambda node: node.getReal(),
    libsbml.AST_RATIONAL: lambda node: node.getReal(),
    # libsbml multiplies by a power of ten, which rounds twice.
    libsbml.AST_REAL_E: lambda node: float(
        f"{Decimal(repr(node.getMantissa())):f}e{node.getExponent()}"
        if math.isfinite(node.getMantissa())
        else node.getMantissa()
    ),
}


class MathReader:
    """Reads the `<math>` of a model's elements, given what each name stands for."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._definitions = {
            definition.getId(): definition
            for definition in document.handle.getModel().getListOfFunctionDefinitions()
        }
        self._bodies: dict[str, Expr] = {}
        self._calling: list[str] = []

    def number(self, element: Any, scope: Mapping[str, Expr]) -> Expr | None:
        """None if the element or its `<math>` is absent, which SBML takes to say nothing."""
        if element is None or (tree := element.getMath()) is None:
            return None
        return as_number(self._read(tree, element, scope))

    def condition(self, element: Any, scope: Mapping[str, Expr]) -> Expr | None:
        value = self.number(element, scope)
        return None if value is None else as_condition(value)

    def _read(self, tree: Any, element: Any, scope: Mapping[str, Expr]) -> Expr:
        # libsbml nests a sum as deep as it has terms, so this cannot recurse.
        nodes, pending = [], [tree]
        while pending:
            node = pending.pop()
            count = node.getNumChildren()
            nodes.append((node, count))
            pending.extend(map(node.getChild, range(count)))
        values: list[Expr] = []
        for node, count in reversed(nodes):
            first = len(values) - count
            values[first:] = [self._apply(node, values[first:], element, scope)]
        return values[0]

    def _apply(self, node: Any, args: list[Expr], element: Any, scope: Mapping[str, Expr]) -> Expr:
        kind = node.getType()
        if kind == libsbml.AST_NAME:
            if (value := scope.get(name := node.getName())) is None:
                raise self._fault(f"`{name}` is not declared", element, did_you_mean(name, scope))
            return value
        if kind in _NUMBERS:
            return constant(_NUMBERS[kind](node))
        if kind == libsbml.AST_FUNCTION:
            return self._call(node.getName(), args, element)
        if kind not in _BY_TYPE or not node.hasCorrectNumberArguments():
            name = node.getName() or node.getOperatorName()
            raise self._fault(f"SBML has no `{name}` of {len(args)} arguments", element)
        return _BY_TYPE[kind](*args)

    def _call(self, name: str, args: list[Expr], element: Any) -> Expr:
        definition = self._definitions.get(name)
        if definition is None or definition.getBody() is None:
            raise self._fault(f"the function `{name}` is not defined", element)
        count = definition.getNumArguments()
        if len(args) != count:
            raise self._fault(f"`{name}` takes {count} arguments, not {len(args)}", element)
        formals = [make("argument", value=i) for i in range(count)]
        if name not in self._bodies:
            if name in self._calling:
                raise self._fault(f"the function `{name}` calls itself", definition)
            if len(self._calling) == MAX_CALL_DEPTH:
                raise self._fault(f"function calls are nested over {MAX_CALL_DEPTH} deep", element)
            self._calling.append(name)
            self._bodies[name] = self._body(definition, formals)
            self._calling.pop()
        return substitute(self._bodies[name], dict(zip(formals, args, strict=True)))

    def _body(self, definition: Any, formals: list[Expr]) -> Expr:
        # Some tools, such as COPASI, put a function's real meaning in an annotation.
        name, annotation = definition.getId(), definition.getAnnotationString()
        if f"{_ANNOTATIONS}/distribution" in annotation:
            raise self._fault(f"`{name}` draws random numbers, which is not supported", definition)
        if f"{_ANNOTATIONS}/symbols" in annotation and "/Derivative" in annotation and formals:
            return make("derivative", formals[0])
        scope = {definition.getArgument(i).getName(): x for i, x in enumerate(formals)}
        body = self._read(definition.getBody(), definition, scope)
        if sum(1 for _ in postorder([body])) > MAX_FUNCTION_SIZE:
            raise self._fault(f"`{name}` expands to over {MAX_FUNCTION_SIZE:,} terms", definition)
        return body

    def _fault(self, message: str, element: Any, hint: str | None = None) -> SourceError:
        return error(message, self._document.span(element), hint)

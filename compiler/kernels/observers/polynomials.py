"""Expressions over a segment as polynomials in (t - origin) / width, constant term first."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from rxnc.compiler.codegen.lanes import Operand, Value
from rxnc.compiler.ir.expr import TIME, Expr, postorder
from rxnc.compiler.kernels.contracts import Segment
from rxnc.compiler.kernels.crossings.ranges import restricted
from rxnc.compiler.kernels.observers.chords import degree


def rebased(segment: Segment, index: int, origin: Value) -> list[Value]:
    """A component about a new origin. Its constant term is, to the bit, its value there."""
    coefficients = list(segment.coefficients(index))
    if len(coefficients) == 1:
        return coefficients
    shift = (origin - segment.origin) / segment.width
    return restricted(coefficients, shift, origin.code.constant(1.0))


def add(a: Sequence[Value], b: Sequence[Value]) -> list[Value]:
    return [*map(Value.__add__, a, b), *a[len(b) :], *b[len(a) :]]


def _multiply(a: Sequence[Value], b: Sequence[Value]) -> list[Value]:
    terms: list[list[Value]] = [[] for _ in range(len(a) + len(b) - 1)]
    for i, x in enumerate(a):
        for j, y in enumerate(b):
            terms[i + j].append(x * y)
    return [reduce(Value.__add__, products) for products in terms]


def integral(rate: Sequence[Value], width: Operand) -> list[Value]:
    """The terms, from the linear one on, of the integral over time from the origin."""
    return [coefficient * width / float(k) for k, coefficient in enumerate(rate, start=1)]


def of(segment: Segment, root: Expr) -> list[Value]:
    """For an expression of finite `degree`, over a segment whose origin is its start."""
    point = segment.at(segment.start)
    found: dict[Expr, list[Value]] = {}
    for node in postorder([root], lambda node: degree(segment, node) > 0):
        if degree(segment, node) == 0:
            found[node] = [point(node)]
        elif node is TIME:
            found[node] = [segment.start, segment.run.code.constant(1.0) * segment.width]
        elif node.op == "state":
            found[node] = list(segment.coefficients(node.value))
        else:
            found[node] = _apply(node, *(found[arg] for arg in node.args))
    return found[root]


def _apply(node: Expr, a: list[Value], b: Sequence[Value] = ()) -> list[Value]:
    if node.op in ("add", "sub"):
        return add(a, b if node.op == "add" else [-x for x in b])
    if node.op == "mul":
        return _multiply(a, b)
    if node.op == "pow":
        return reduce(_multiply, [a] * int(node.args[1].value))
    return [-x if node.op == "neg" else x / b[0] for x in a]

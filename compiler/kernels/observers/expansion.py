"""Expressions over a segment as polynomials in (t - origin) / width, constant term first."""

from __future__ import annotations

from functools import reduce

from rxnc.compiler.codegen.lanes import Value
from rxnc.compiler.ir.expr import TIME, Expr, postorder
from rxnc.compiler.kernels.contracts import Segment
from rxnc.compiler.kernels.observers.chords import degree
from rxnc.compiler.kernels.polynomials import Polynomial, linear, multiply, restricted


def rebased(segment: Segment, index: int, origin: Value) -> Polynomial:
    """A component about a new origin. Its constant term is, to the bit, its value there."""
    coefficients = list(segment.coefficients(index))
    if len(coefficients) == 1:
        return coefficients
    shift = (origin - segment.origin) / segment.width
    return restricted(coefficients, shift, origin.code.constant(1.0))


def expanded(segment: Segment, root: Expr) -> Polynomial:
    """For an expression of finite `degree`, over a segment whose origin is its start."""
    point = segment.at(segment.start)
    found: dict[Expr, Polynomial] = {}
    for node in postorder([root], lambda node: degree(segment, node) > 0):
        if degree(segment, node) == 0:
            found[node] = [point(node)]
        elif node is TIME:
            found[node] = [segment.start, segment.run.code.constant(1.0) * segment.width]
        elif node.op == "state":
            found[node] = list(segment.coefficients(node.value))
        else:
            found[node] = _apply(node, [found[arg] for arg in node.args])
    return found[root]


def _apply(node: Expr, operands: list[Polynomial]) -> Polynomial:
    if node.op == "pow":
        return reduce(multiply, operands[:1] * int(node.args[1].value))
    return linear(node.op, *operands) or multiply(*operands)

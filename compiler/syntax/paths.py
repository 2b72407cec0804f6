"""The rules for temporal operators and path quantities, which hold after inlining too."""

from __future__ import annotations

import math

from rxnc.compiler.ir.dependence import Dependence, Uses
from rxnc.compiler.ir.expr import Expr
from rxnc.compiler.ir.operators import PATH, TEMPORAL
from rxnc.compiler.syntax.places import TIME_BOUND
from rxnc.compiler.syntax.tree import Node


def check_path_operator(expr: Expr, node: Node, dependence: Dependence) -> None:
    """`node` is the text to blame: the operator, or the call of a template that holds it."""
    bounds = () if expr.op in ("robustness", "automaton") else expr.args[:2]
    for bound in bounds:
        if uses := dependence.uses(bound):
            raise node.error(
                f"{TIME_BOUND.name} must be made of numbers and parameters"
                + (", and not random ones" if uses == Uses.RANDOM else "")
            )
        if bound.is_constant and not 0 <= bound.value < math.inf:
            raise node.error(
                f"a time bound must be finite and at least 0, not {bound.value:g}",
                "a run has to end, so every operator looks a bounded time ahead",
            )
    if bounds and all(b.is_constant for b in bounds) and bounds[0].value > bounds[1].value:
        raise node.error(
            f"the window [{bounds[0].value:g}, {bounds[1].value:g}] ends before it starts"
        )
    for operand in expr.args[len(bounds) :]:
        uses = dependence.uses(operand)
        if uses & Uses.QUANTITY and expr.op != "robustness":
            raise node.error(
                "a path quantity cannot stand inside a temporal operator or another quantity",
                "compare it at the top level of the property",
            )
        if uses & Uses.FORMULA and expr.op not in (*TEMPORAL, "robustness"):
            raise node.error(
                "a path quantity looks at one instant at a time, so it takes no temporal formula"
            )


def changes_outside_windows(expr: Expr, dependence: Dependence) -> bool:
    """Whether a number reads the state without saying at what time."""
    stack, seen = [expr], {expr}
    while stack:
        node = stack.pop()
        uses = dependence.uses(node)
        if not uses & Uses.PATH:
            if uses & Uses.CHANGE:
                return True
        elif not node.is_boolean and node.op not in PATH:
            stack += [arg for arg in node.args if arg not in seen]
            seen.update(node.args)
    return False

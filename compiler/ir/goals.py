"""What a formula asks of a path, in the terms that lead runs towards a rare event."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from rxnc.compiler.ir import paths
from rxnc.compiler.ir.expr import ZERO, Expr, find, make, postorder, state
from rxnc.compiler.ir.operators import COMPARISONS, CONNECTIVES, TEMPORAL

T = TypeVar("T")


def fold_signed(root: Expr, combine: Callable[[Expr, bool, list[T]], T]) -> T:
    """A fold over the connectives and temporal operators. `combine` is also told whether the node
    is wanted true, and gets results for the operands that are formulas."""

    def is_inner(node: Expr) -> bool:
        return node.op in CONNECTIVES or node.op in TEMPORAL

    def operands(node: Expr) -> list[Expr]:
        return [arg for arg in node.args if arg.is_boolean] if is_inner(node) else []

    nodes = [node for node in postorder([root], is_inner) if node.is_boolean]
    senses: dict[Expr, set[bool]] = {node: set() for node in nodes} | {root: {True}}
    for node in reversed(nodes):
        for arg in operands(node):
            senses[arg] |= {is_wanted != (node.op == "not") for is_wanted in senses[node]}
    results: dict[tuple[Expr, bool], T] = {}
    for node in nodes:
        for is_wanted in sorted(senses[node]):
            inner = [results[arg, is_wanted != (node.op == "not")] for arg in operands(node)]
            results[node, is_wanted] = combine(node, is_wanted, inner)
    return results[root, True]


def is_lasting(node: Expr, is_wanted: bool) -> bool:
    """Whether a temporal operator asks for something all through its window, rather than once."""
    return (node.op == "always") == is_wanted


def asks_to_last(formula: Expr) -> bool:
    def combine(node: Expr, is_wanted: bool, inner: list[bool]) -> bool:
        is_guarded = node.op == "until" and node.args[0] is not ZERO
        return any(inner) or is_guarded or (node.op in TEMPORAL and is_lasting(node, is_wanted))

    return fold_signed(formula, combine)


def relaxed(formula: Expr, slack: Expr, respite: Expr) -> Expr:
    """A formula that `formula` implies, and that is the same when both numbers are 0.

    Every comparison may miss by `slack`, and what must last may end early by the share `respite`.
    """

    def combine(node: Expr, is_wanted: bool, inner: list[Expr]) -> Expr:
        if node.op in CONNECTIVES:
            return node.with_args(inner)
        if node.op in TEMPORAL:
            lo, hi = node.args[:2]
            if is_lasting(node, is_wanted):
                hi = make("max", hi - (hi - lo) * respite, lo)
            elif node.op == "until" and lo is not ZERO:
                lo = lo - lo * respite
            return node.with_args([lo, hi, *inner])
        if node.op not in COMPARISONS or not node.varies & {"state", "delay", "path"}:
            return node
        left, right = node.args
        if node.op not in ("eq", "ne"):
            is_lowered = (node.op in ("gt", "ge")) == is_wanted
            return make(node.op, left, right - slack if is_lowered else right + slack)
        if (node.op == "eq") != is_wanted:
            return node
        return make("le" if is_wanted else "gt", make("abs", left - right), slack)

    return fold_signed(formula, combine)


def coordinate(formula: Expr) -> Expr:
    """The one number about the state that says most about how near the formula is to a verdict."""
    states = find("state", formula)
    if len(states) < 2:
        # A margin such as abs(x) - 3 would hide which side the path is on.
        return states[0] if states else ZERO
    plain = postorder([formula], lambda node: "path" in node.varies)
    goal = [x for x in plain if "path" not in x.varies and "state" in x.varies][-1]
    return paths.margin(goal) if goal.is_boolean else goal


class Target(NamedTuple):
    """A margin that must be positive once in a window, or all through it."""

    lo: Expr
    hi: Expr
    margin: Expr
    is_lasting: bool


def target(formula: Expr) -> Target | None:
    """If the formula is one temporal operator over plain conditions."""
    is_wanted = formula.op != "not"
    node = formula if is_wanted else formula.args[0]
    if node.op not in TEMPORAL or not paths.is_flat(node):
        return None
    margin = paths.margin(node.args[-1])
    lo, hi = node.args[:2]
    return Target(lo, hi, margin if is_wanted else -margin, is_lasting(node, is_wanted))


def signs(target: Target, components: int) -> list[Expr]:
    """What a forecast of the margin reads: the margin itself, and so many components."""
    return [target.margin, *map(state, range(components))]

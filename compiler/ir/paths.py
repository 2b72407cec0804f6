"""The structure of formulas and path quantities."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import reduce

from rxnc.compiler.ir.expr import ZERO, Expr, fold, make, postorder
from rxnc.compiler.ir.operators import COMPARISONS, PATH


def has_window(node: Expr) -> bool:
    """Whether the first two operands are the ends of a window of time."""
    return node.op in PATH and node.op != "robustness"


def latest(times: Iterable[Expr]) -> Expr:
    distinct = [time for time in dict.fromkeys(times) if time is not ZERO]
    return reduce(lambda a, b: make("max", a, b), distinct) if distinct else ZERO


def horizon(root: Expr) -> Expr:
    """How much of a path decides `root`."""

    def combine(node: Expr, inner: list[Expr]) -> Expr:
        return node.args[1] + latest(inner) if has_window(node) else latest(inner)

    return fold(root, combine)


def is_flat(node: Expr) -> bool:
    """Whether no path operator is nested in this one."""
    return all("path" not in arg.varies for arg in node.args)


def anchored(root: Expr) -> Expr:
    """`root`, with the state that it reads outside any path operator read at time 0."""
    at_start = {}
    for node in postorder([root], lambda node: "path" in node.varies and node.op not in PATH):
        if node.op in PATH or not node.varies:
            at_start[node] = node
        elif "path" not in node.varies:
            at_start[node] = make("eventually" if node.is_boolean else "at", 0, 0, node)
    return fold(root, Expr.with_args, at_start)


def lift_numbers(root: Expr, lift: Callable[[float], Expr]) -> Expr:
    """Replaces thresholds and time bounds, so that changing them does not change the kernel.

    A window that opens at 0 stays as it is, since it is cheaper to monitor.
    """

    def combine(node: Expr, args: list[Expr]) -> Expr:
        if node.op in COMPARISONS or has_window(node):
            for i, arg in enumerate(args[:2]):
                if arg.is_constant and not (arg is ZERO and has_window(node)):
                    args[i] = lift(arg.value)
        return node.with_args(args)

    return fold(root, combine)

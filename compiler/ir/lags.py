"""Moves `delay` inwards, so that only components of the state are ever looked up in the past."""

from __future__ import annotations

from rxnc.compiler.ir.expr import TIME, ZERO, Expr, fold, make


def past_time(lag: Expr) -> Expr:
    """The time that a lag looks up: a little late, so that 0.3 - 0.2 sees a jump at 0.1."""
    return TIME * (1 + 2.0**-50) - lag


def spread_delays(root: Expr) -> Expr:
    """`delay(f(x, time), lag)` becomes `f(delay(x, lag), max(time - lag, 0))`."""

    def combine(node: Expr, args: list[Expr]) -> Expr:
        return _earlier(*args) if node.op == "delay" else node.with_args(args)

    return fold(root, combine) if "delay" in root.varies else root


def _earlier(root: Expr, lag: Expr) -> Expr:
    def combine(node: Expr, args: list[Expr]) -> Expr:
        if node is TIME:
            return make("max", TIME - lag, ZERO)
        if node.op == "state":
            return make("delay", node, lag)
        if node.op == "delay":
            return make("delay", node.args[0], lag + args[1])
        return node.with_args(args)

    return fold(root, combine)

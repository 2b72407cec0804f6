"""An equation, taken apart into its drift and the size of each noise."""

from __future__ import annotations

from rxnc.compiler.ir.expr import ONE, ZERO, Expr, fold

Terms = dict[str | None, Expr]
"""The coefficient of each noise, and under None the rest."""

_LINEAR_IN = (("neg", 0), ("mul", 0), ("mul", 1), ("div", 0))


def noise_terms(equation: Expr) -> Terms | None:
    """None unless it is linear in its noises."""
    return fold(equation, _combine)


def _combine(node: Expr, operands: list[Terms | None]) -> Terms | None:
    if "noise" not in node.varies:
        return {} if node is ZERO else {None: node}
    if node.op == "noise":
        return {node.value: ONE}
    noisy = [k for k, arg in enumerate(node.args) if "noise" in arg.varies]
    if node.op == "select" and 0 not in noisy:
        noisy = [1, 2]
    elif node.op in ("add", "sub"):
        noisy = [0, 1]
    elif (node.op, *noisy) not in _LINEAR_IN:
        return None
    parts = {k: terms for k in noisy if (terms := operands[k]) is not None}
    if len(parts) < len(noisy):
        return None
    return {
        key: node.with_args(
            parts[k].get(key, ZERO) if k in parts else arg for k, arg in enumerate(node.args)
        )
        for key in dict.fromkeys(key for terms in parts.values() for key in terms)
    }

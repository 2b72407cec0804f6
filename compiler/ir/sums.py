"""Finds long sums of components, such as the groups of a rule-based model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rxnc.compiler.ir.expr import ONE, Expr, postorder


class Sum(NamedTuple):
    """The weighted sum of some components, divided by `unit`, plus the `others`."""

    terms: tuple[tuple[int, float], ...]
    """(component, weight), by rising component. The weights are whole and positive."""
    unit: Expr
    others: tuple[tuple[Expr, float], ...]


def long_sums(
    roots: Sequence[Expr], min_terms: int, is_wanted: Callable[[int], bool] = lambda index: True
) -> dict[Expr, Sum]:
    """The outermost additions that hold at least `min_terms` of the wanted components."""
    operands = (arg for node in postorder(roots) if node.op != "add" for arg in node.args)
    heads = (node for node in dict.fromkeys([*roots, *operands]) if node.op == "add")
    sums = {head: _split(head, is_wanted) for head in heads if "state" in head.varies}
    return {head: found for head, found in sums.items() if len(found.terms) >= min_terms}


def _split(head: Expr, is_wanted: Callable[[int], bool]) -> Sum:
    # A shared subtree is visited once, with all the times that it is added.
    weights: dict[Expr, float] = defaultdict(float, {head: 1.0})
    for node in reversed(list(postorder([head], lambda node: node.op == "add"))):
        if node.op == "add":
            weight = weights.pop(node)
            for arg in node.args:
                weights[arg] += weight

    unit: Expr | None = None
    terms: dict[int, float] = defaultdict(float)
    others = []
    for node, weight in weights.items():
        factor, core = _multiple(node)
        core, divisor = core.args if core.op == "div" and not core.args[1].varies else (core, ONE)
        if core.op == "state" and is_wanted(core.value) and unit in (None, divisor):
            unit = divisor
            terms[core.value] += weight * factor
        else:
            others.append((node, weight))
    return Sum(tuple(sorted(terms.items())), unit or ONE, tuple(others))


def _multiple(node: Expr) -> tuple[float, Expr]:
    if node.op == "mul":
        for factor, rest in (node.args, node.args[::-1]):
            if factor.is_constant and factor.value > 0 and factor.value.is_integer():
                return factor.value, rest
    return 1.0, node

"""Replacing names by what they stand for, before lowering."""

from __future__ import annotations

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from rxnc.compiler.diagnostics import Span, error
from rxnc.compiler.ir.expr import Expr, find, fold, symbol
from rxnc.compiler.ir.model import Model


def names_in(*roots: Expr) -> list[str]:
    return [node.value for node in find("symbol", *roots)]


def declared_names(model: Model) -> set[str]:
    labels = [x.label for x in model.reactions] + [x.label for x in model.events]
    return {*model.parameters, *model.states, *model.lets, *filter(None, labels)}


def formulas(model: Model) -> dict[str, Expr]:
    """What the `let`s stand for, and the labels of reactions that have laws."""
    laws = {r.label: r.rate for r in model.reactions if r.label and r.is_law}
    return laws | {name: let.value for name, let in model.lets.items()}


def fresh_name(wanted: str, taken: set[str]) -> str:
    """`wanted`, with underscores added until it is not in `taken`, which it then joins."""
    while wanted in taken:
        wanted += "_"
    taken.add(wanted)
    return wanted


def dependency_order(
    definitions: Mapping[str, Expr], spans: Mapping[str, Span] | None = None
) -> list[str]:
    """The names, each after those that its definition mentions."""
    graph = {
        name: [other for other in names_in(value) if other in definitions]
        for name, value in definitions.items()
    }
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as cycle:
        name = cycle.args[1][0]
        raise error(f"`{name}` is defined in terms of itself", (spans or {}).get(name)) from None


class Inliner:
    """Call it on an expression to have that with none of the defined names left in it."""

    def __init__(self, definitions: Mapping[str, Expr]) -> None:
        self._known: dict[Expr, Expr] = {}
        for name in dependency_order(definitions):
            self._known[symbol(name)] = self(definitions[name])

    def __call__(self, expr: Expr) -> Expr:
        return fold(expr, Expr.with_args, self._known)

"""What SBML's `delay` sees before time 0.

The language holds everything at its initial value there. In SBML, assignment rules and initial
assignments are in force at negative times too, and so `rateOf` sees no reactions or rate rules.
"""

from __future__ import annotations

from rxnc.compiler.ir.calculus import directional
from rxnc.compiler.ir.expr import ONE, TIME, Expr, find, fold, make, substitute, symbol
from rxnc.compiler.ir.inlining import dependency_order, formulas
from rxnc.compiler.ir.model import Model
from rxnc.compiler.ir.rewriting import map_expressions


def with_history(model: Model) -> Model:
    """The model with each `delay` whose past is not constant spelt out for early times."""
    initials = {name: p.value for name, p in model.parameters.items()}
    initials |= {name: s.initial for name, s in model.states.items()}
    rules = formulas(model)

    # Each expression at a negative `TIME`, where a name that is left stands for its initial value.
    early: dict[Expr, Expr] = {}

    def before_start(node: Expr, args: list[Expr]) -> Expr:
        if node.op == "derivative":
            return directional(args[0], {TIME: ONE})
        if node.op == "delay":
            return substitute(args[0], {TIME: TIME - args[1]})
        return node.with_args(args)

    definitions = initials | rules
    for name in dependency_order(definitions):
        value = fold(definitions[name], before_start, early)
        if "time" in value.varies or (name in rules and value is not rules[name]):
            early[symbol(name)] = value

    def spell_out(node: Expr, args: list[Expr]) -> Expr:
        rebuilt = node.with_args(args)
        if node.op != "delay":
            return rebuilt
        past, lag = fold(node.args[0], before_start, early), args[1]
        if past is node.args[0] and "time" not in past.varies:
            return rebuilt
        held = (name for name in find("symbol", past) if name.value not in model.parameters)
        shift = {TIME: TIME - lag} | {name: make("delay", name, lag) for name in held}
        return make("select", make("lt", TIME, lag), substitute(past, shift), rebuilt)

    rewritten: dict[Expr, Expr] = {}
    return map_expressions(model, lambda expr: fold(expr, spell_out, rewritten))

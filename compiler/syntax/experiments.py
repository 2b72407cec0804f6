"""Experiments: a verb's own part, then `from steady`, `given` and `with`.

A new verb needs a rule in the grammar and an entry in `_VERBS`.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from rxnc.compiler.ir.experiment import Bound, Experiment, Option, Recorded, Setting
from rxnc.compiler.ir.expr import Expr, as_number
from rxnc.compiler.syntax import builtins, calls, limits
from rxnc.compiler.syntax.dynamics import RATE, by_name, read_rate
from rxnc.compiler.syntax.expressions import Reader
from rxnc.compiler.syntax.paths import changes_outside_windows
from rxnc.compiler.syntax.places import FIXED, INSTANT, WHOLE_PATH, Place
from rxnc.compiler.syntax.scope import Scope
from rxnc.compiler.syntax.tree import Node
from rxnc.compiler.syntax.values import INITIAL_VALUE, LET, PARAMETER

_HINT = "use numbers and parameters"
_PROPERTY = Place("a property", WHOLE_PATH)
_END_TIME = Place("the end time", FIXED, _HINT)
_THRESHOLD = Place("the bound on a probability", FIXED, _HINT)
_OPTION = Place("an option", FIXED, _HINT)
_BATCH = Place("a value of a batch", FIXED, "use numbers")
_RECORDED = Place("a recorded expression", INSTANT)
_SETTABLE = {
    "parameter": PARAMETER,
    "species": INITIAL_VALUE,
    "var": INITIAL_VALUE,
    "`let`": LET,
    "reaction": RATE,
}
_SPACINGS: dict[str | None, Callable[..., np.typing.NDArray[np.float64]]] = {
    "linspace": np.linspace,
    "geomspace": np.geomspace,
}


def check_experiment(scope: Scope, statement: Node, label: str | None, folder: Path) -> Experiment:
    verb, *clauses = statement.children
    experiment = Experiment(verb.kind, statement.span, label)
    with scope.faults:
        experiment = _VERBS[verb.kind](scope, experiment, *verb.children)
    if experiment.trace is not None:
        experiment = dataclasses.replace(experiment, trace=folder / experiment.trace)
    seen = set()
    for clause in clauses:
        keyword, *parts = clause.children
        with scope.faults:
            if clause.kind in seen:
                raise keyword.error(
                    f"an experiment takes one `{keyword.text}`", "separate its items with commas"
                )
            seen.add(clause.kind)
            experiment = _CLAUSES[clause.kind](scope, experiment, parts)
    return experiment


def _formula(scope: Scope, node: Node | None) -> Expr | None:
    return None if node is None else Reader(scope, _PROPERTY).condition(node)


def _simulate(scope: Scope, experiment: Experiment, end: Node, where: Node | None) -> Experiment:
    until = Reader(scope, _END_TIME).number(end)
    if until.is_constant and not 0 <= until.value < math.inf:
        raise end.error(f"the end time must be finite and at least 0, not {until.value:g}")
    return dataclasses.replace(experiment, until=until, where=_formula(scope, where))


def _estimate(scope: Scope, experiment: Experiment, measure: Node) -> Experiment:
    letter, operand, where = measure.children
    if letter.text == "P":
        return _probability(scope, experiment, measure)
    if letter.text != "E":
        raise letter.error("expected `P(formula)` or `E(quantity)`")
    target = Reader(scope, _PROPERTY).value(operand)
    if not target.is_boolean and changes_outside_windows(target, scope.dependence):
        raise operand.error(
            "this changes during a run, so `E` needs to know when to read it",
            "use a path quantity, as in `at[10](A)`, `mean[0, 10](A)` or `max[0, 10](A)`",
        )
    return dataclasses.replace(experiment, target=as_number(target), where=_formula(scope, where))


def _probability(scope: Scope, experiment: Experiment, measure: Node) -> Experiment:
    letter, formula, where = measure.children
    if letter.text != "P":
        raise letter.error(f"`{experiment.verb}` takes a probability, `P(formula)`")
    if where is not None:
        raise where.error("`P(...)` takes no `where`", "write `E(formula where condition)`")
    return dataclasses.replace(experiment, target=_formula(scope, formula))


def _check(
    scope: Scope, experiment: Experiment, measure: Node, relation: Node, limit: Node
) -> Experiment:
    if relation.kind in ("==", "!="):
        raise relation.error(
            "runs cannot show that a probability equals a number", "use `>=`, `>`, `<=` or `<`"
        )
    threshold = Reader(scope, _THRESHOLD).number(limit)
    if threshold.is_constant and not 0 <= threshold.value <= 1:
        raise limit.error(f"a probability lies between 0 and 1, and {threshold.value:g} does not")
    bound = Bound(builtins.RELATIONS[relation.kind], threshold)
    return dataclasses.replace(_probability(scope, experiment, measure), bound=bound)


def _monitor(scope: Scope, experiment: Experiment, formula: Node, trace: Node) -> Experiment:
    target = Reader(scope, _PROPERTY, has_columns=True).condition(formula)
    return dataclasses.replace(experiment, target=target, trace=Path(trace.text))


_VERBS: dict[str, Callable[..., Experiment]] = {
    "simulate": _simulate,
    "estimate": _estimate,
    "check": _check,
    "monitor": _monitor,
}


def _steady(scope: Scope, experiment: Experiment, parts: list[Node]) -> Experiment:
    assignments = by_name((part for part in parts if part.kind == "assignment"), "set").values()
    settings = tuple(_setting(scope, *assignment.children) for assignment in assignments)
    for setting, assignment in zip(settings, assignments, strict=True):
        if isinstance(setting.value, tuple):
            raise assignment.error("`steady(...)` takes single values", "put a batch in `given`")
    return dataclasses.replace(experiment, steady=settings)


def _given(scope: Scope, experiment: Experiment, parts: list[Node]) -> Experiment:
    groups = [part.children[1:] if part.kind == "zip" else [part] for part in parts]
    by_name((assignment for group in groups for assignment in group), "set")
    given = []
    for part, group in zip(parts, groups, strict=True):
        if part.kind == "zip" and part.children[0].text != "zip":
            raise part.children[0].error("expected `name = value` or `zip(...)`")
        given.append(tuple(_setting(scope, *assignment.children) for assignment in group))
    return dataclasses.replace(experiment, given=tuple(given))


def _setting(scope: Scope, name: Node, value: Node) -> Setting:
    rule = "only parameters, species, vars, `let`s and reactions can be set"
    kind = scope.require(name, tuple(_SETTABLE), rule)
    if value.kind == "window":
        if not value.items:
            raise value.error("a batch needs at least one value")
        return Setting(name.text, tuple(_literal(scope, item) for item in value.items), name.span)
    if value.called() in _SPACINGS:
        return Setting(name.text, _spaced(scope, value), name.span)
    if kind == "reaction":
        return Setting(name.text, _replacement_rate(scope, name.text, value), name.span)
    reader = Reader(scope, _SETTABLE[kind])
    expr = reader.value(value) if kind == "`let`" else reader.number(value)
    return Setting(name.text, expr, name.span)


def _replacement_rate(scope: Scope, label: str, node: Node) -> Expr:
    """It takes the place of the law or of the mass-action constant, whichever was declared."""
    constants = [r for r in scope.reactions if r.label == label and not r.is_law]
    if constants and node.ungrouped().called() == "law":
        raise node.error(
            f"`{label}` has a mass-action constant, which a law cannot replace",
            "declare the reaction with `law(...)`",
        )
    return read_rate(scope, node, constants[0].reactants if constants else ())[0]


def _literal(scope: Scope, node: Node) -> float:
    value = Reader(scope, _BATCH).number(node)
    if not value.is_constant or math.isnan(value.value):
        raise node.error("the values of a batch must be plain numbers")
    return float(value.value)


def _spaced(scope: Scope, node: Node) -> tuple[float, ...]:
    name, arguments = node.called(), node.children[1].items
    if len(arguments) != 3:
        raise node.error(f"`{name}` takes 3 arguments", f"write `{name}(first, last, count)`")
    first, last, count = (_literal(scope, argument) for argument in arguments)
    if not (count.is_integer() and 1 <= count <= limits.BATCH):
        raise arguments[2].error(f"the count must be a whole number from 1 to {limits.BATCH:,}")
    if not math.isfinite(last - first):
        raise node.error(f"the ends of `{name}` must be finite")
    if name == "geomspace" and not (min(first, last) > 0 or max(first, last) < 0):
        raise node.error("the ends of `geomspace` must have the same sign, and neither can be 0")
    return tuple(_SPACINGS[name](first, last, int(count)).tolist())


def _options(scope: Scope, experiment: Experiment, parts: list[Node]) -> Experiment:
    options = {}
    for name, assignment in by_name(parts, "set").items():
        with scope.faults:
            options[name] = _option(scope, name, assignment.children[1], assignment)
    return dataclasses.replace(experiment, options=options)


def _option(scope: Scope, name: str, node: Node, assignment: Node) -> Option:
    reader, span = Reader(scope, _OPTION), assignment.span
    if name == "record":
        items = node.items if node.kind == "window" else [node]
        if not items:
            raise node.error("`record` needs at least one expression")
        return Option(tuple(_recorded(scope, item) for item in items), span)
    if node.kind == "NAME" and node.text in ("true", "false"):
        return Option(node.text == "true", span)
    if node.kind == "STRING" or (node.kind == "NAME" and node.text != "inf"):
        return Option(node.text, span)
    if node.called() in builtins.DISTRIBUTIONS:
        return Option(reader.run(calls.distribution(reader, node)), span)
    return Option(reader.number(node), span)


def _recorded(scope: Scope, node: Node) -> Recorded:
    text = node.text if node.kind == "NAME" else node.span.text
    return Recorded(text, as_number(Reader(scope, _RECORDED).value(node)))


_CLAUSES = {"steady": _steady, "given": _given, "options": _options}

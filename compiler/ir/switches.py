"""Turns the discontinuities of equations and rates into components that hold their value.

Within a step the right-hand side is then smooth, and the step is cut where a switch changes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rxnc.compiler.ir.expr import (
    INFINITY,
    ONE,
    ZERO,
    Expr,
    as_condition,
    as_number,
    fold,
    make,
    postorder,
    state,
)
from rxnc.compiler.ir.lags import spread_delays
from rxnc.compiler.ir.model import Event
from rxnc.compiler.ir.operators import COMPARISONS
from rxnc.compiler.ir.system import Action, Component, System

_MAY_BE_UNDEFINED = ("div", "pow", "sqrt", "ln", "log2", "log10", "asin", "acos", "acosh", "atanh")


@dataclass(frozen=True)
class Switch(Event):
    """Keeps its one component equal to what it assigns. That can change only at a jump, or where
    a comparison in `condition` does."""


def hold_switches(system: System) -> System:
    """The system for an engine whose segments are smooth. It is the same one if nothing switches."""
    holder = _Holder(system)
    components = [
        c._replace(
            equation=c.equation and holder.held(c.equation, f"the equation of `{c.name}`"),
            flux_scale=holder.held(c.flux_scale, f"the compartment of `{c.name}`"),
        )
        for c in system.components
    ]
    channels = [
        c._replace(
            rate=holder.held(c.rate, f"the rate of `{c.name}`"),
            changes=tuple((i, holder.held(x, f"the reaction `{c.name}`")) for i, x in c.changes),
        )
        for c in system.channels
    ]
    if not holder.actions:
        return system
    return replace(
        system,
        components=(*components, *holder.components),
        channels=tuple(channels),
        actions=(*system.actions, *holder.actions),
    )


class _Holder:
    def __init__(self, system: System) -> None:
        self.components: list[Component] = []
        self.actions: list[Action] = []
        self._first = len(system.components)
        self._moving = {i for i, c in enumerate(system.components) if c.equation is not None}
        self._moving |= {
            i for c in system.channels for i, _ in c.changes if not system.components[i].is_count
        }
        self._rewritten: dict[Expr, Expr] = {}
        self._known_to_move: dict[Expr, bool] = {}
        self._place = ""

    def held(self, expr: Expr, place: str) -> Expr:
        self._place = place
        return fold(spread_delays(expr), self._rewrite, self._rewritten) if expr.varies else expr

    def _moves(self, root: Expr) -> bool:
        """Whether it can change other than at a jump."""

        def combine(node: Expr, args: list[bool]) -> bool:
            is_moving = node.op == "state" and node.value in self._moving
            return is_moving or node.op in ("time", "delay") or any(args)

        return fold(root, combine, self._known_to_move)

    def _rewrite(self, node: Expr, args: list[Expr]) -> Expr:
        rebuilt = node.with_args(args)
        if node.op == "select" and args[0] is not node.args[0]:
            return self._guarded(node.args[0], rebuilt)
        # Moving sides are equal only for an instant, which adds nothing to an integral.
        is_switch = node.op in (*COMPARISONS, "floor", "ceil") and node.op not in ("eq", "ne")
        if not is_switch or "noise" in node.varies or not self._moves(rebuilt):
            return rebuilt
        index = self._first + len(self.components)
        held, condition = state(index), rebuilt
        if node.op == "floor":
            condition = make("or", make("lt", args[0], held), make("ge", args[0], held + 1))
        elif node.op == "ceil":
            condition = make("or", make("gt", args[0], held), make("le", args[0], held - 1))
        name = f"{'a condition' if node.is_boolean else f'a `{node.op}`'} in {self._place}"
        self.components.append(Component(name, ZERO, False, None, ONE))
        self.actions.append(Action(name, Switch((), condition), ((index, as_number(rebuilt)),)))
        return as_condition(held) if node.is_boolean else held

    def _guarded(self, live_condition: Expr, choice: Expr) -> Expr:
        """A step looks a little past the switch, where the branch that is held may be undefined,
        as in `if x > 0 then sqrt(x) else 0`. There the other one stands in."""
        if choice.op != "select" or not self._may_be_undefined(choice.args[1:]):
            return choice
        is_finite = make("lt", make("abs", choice), INFINITY)
        return make("select", is_finite, choice, make("select", live_condition, *choice.args[1:]))

    def _may_be_undefined(self, branches: Sequence[Expr]) -> bool:
        def is_at_risk(node: Expr) -> bool:
            operand = node.args[node.op == "div"]
            is_polynomial = node.op == "pow" and _is_natural(node.args[1])
            return not is_polynomial and self._moves(operand)

        return any(is_at_risk(x) for x in postorder(branches) if x.op in _MAY_BE_UNDEFINED)


def _is_natural(number: Expr) -> bool:
    return number.is_constant and number.value >= 0 and number.value.is_integer()

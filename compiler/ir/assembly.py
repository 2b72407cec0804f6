"""Assembles the `System` that an engine runs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from rxnc.compiler.diagnostics import error
from rxnc.compiler.ir.expr import ONE, ZERO, Expr, constant, fold, make, product, symbol
from rxnc.compiler.ir.lowering import Lowering
from rxnc.compiler.ir.model import Event, Model, Reaction, Side
from rxnc.compiler.ir.system import Action, Channel, Component, System

MAX_ORDER = 64
"""Mass action is multiplied out, so its order has a limit."""
_AT_FIRING = "at the firing"
"""Marks `max(unit, unit)`, which keeps a unit apart through all later rewriting."""


def default_engine(model: Model) -> str:
    if model.engine is not None:
        return model.engine
    equations = [s.equation for s in model.states.values() if s.equation is not None]
    if not equations and not model.constraints:
        return "ssa"
    if model.reactions:
        return "hybrid"
    lower = Lowering(model, "ode")
    return "sde" if any("noise" in lower(x).varies for x in equations) else "ode"


def lowering_for(model: Model, engine: str) -> Lowering:
    fast = next((reaction for reaction in model.reactions if reaction.is_fast), None)
    if not (fast or model.constraints):
        return Lowering(model, engine)
    if fast and engine != "ode":
        raise error(
            f"`{describe(fast)}` is a fast reaction, which `{engine}` cannot keep at equilibrium",
            fast.span,
            "use `engine = ode`",
        )

    from rxnc.compiler.ir.reduction import reduce

    return Lowering(reduce(model), engine)


def assemble(lower: Lowering) -> System:
    model = lower.model
    components = tuple(
        Component(
            name,
            lower(symbol(name) * lower.unit(name), at_start=True),
            declared.is_species and lower.holds_counts,
            declared.equation and lower(declared.equation),
            lower(lower.flux_scale(name)) if declared.is_species else ONE,
        )
        for name, declared in model.states.items()
        if name in lower.components
    )
    units = {name: lower.unit(name) for name in model.states}
    channels = tuple(c for reaction in model.reactions for c in _channels(lower, reaction, units))
    actions = tuple(_action(lower, event, i) for i, event in enumerate(model.events))
    is_sized = model.size is not ONE
    return System(
        lower.engine,
        components,
        channels,
        actions,
        rounds_counts=is_sized or model.rounds_counts,
        keeps_traces=not model.rounds_counts,
    )


def describe(reaction: Reaction) -> str:
    def side(terms: Side) -> str:
        return " + ".join(
            f"{n.value:g} {name}" if n.is_constant and n is not ONE else name for name, n in terms
        )

    arrow = f"{side(reaction.reactants)} -> {side(reaction.products)}".strip()
    return f"{reaction.label}: {arrow}" if reaction.label else arrow


def _channels(lower: Lowering, reaction: Reaction, units: dict[str, Expr]) -> Iterator[Channel]:
    name, size = describe(reaction), lower.model.size if lower.holds_counts else ONE
    orders: dict[str, Expr] = {}
    for species, amount in reaction.reactants:
        orders[species] = orders[species] + amount if species in orders else amount
    net = {species: -amount for species, amount in orders.items()}
    for species, amount in reaction.products:
        net[species] = net[species] + amount if species in net else amount
    changes = tuple(
        (lower.components[species], change if change.is_constant else lower(change))
        for species, change in net.items()
        if not (change.is_constant and change.value == 0)
    )
    if lower.holds_counts and not all(_is_whole(change) for _, change in changes):
        raise error(
            f"`{name}` must move a fixed, whole number of molecules under `{lower.engine}`",
            reaction.span,
            "use `engine = ode`",
        )
    delay = reaction.delay and lower(reaction.delay)

    rate, reactants = reaction.rate * size, []
    if not reaction.is_law:
        rate *= lower.mass_action_volume(reaction)
        for species, order in orders.items():
            if _is_whole(order) and 0 <= order.value <= MAX_ORDER:
                reactants.append((lower.components[species], int(order.value)))
                if units[species] is not ONE:
                    rate /= units[species] ** order
            elif lower.holds_counts:
                raise error(
                    f"mass action in `{name}` needs a whole number of `{species}`, up to "
                    f"{MAX_ORDER}, under `{lower.engine}`",
                    reaction.span,
                    "write the rate as `law(...)`",
                )
            else:
                rate *= symbol(species) ** order

    if reaction.is_net and lower.holds_counts:
        forward, backward = _signed_parts(lower(rate))
        yield Channel(name, reaction.label, forward, (), changes, delay)
        if backward is not ZERO:
            undone = tuple((index, -change) for index, change in changes)
            yield Channel(f"{name} (backward)", reaction.label, backward, (), undone, delay)
    else:
        yield Channel(name, reaction.label, lower(rate), tuple(reactants), changes, delay)


def _is_whole(number: Expr) -> bool:
    return number.is_constant and bool(number.value.is_integer())


def _signed_parts(law: Expr) -> tuple[Expr, Expr]:
    """The forward and backward terms of a net law.

    One channel at the net rate would have the right mean and far too little noise. Only a sum's
    own terms, under common factors and divisors, are told apart; if a part that is taken as
    positive is not, its negative propensity fails the run.
    """

    def times(a: Expr, b: Expr) -> Expr:
        return ZERO if ZERO in (a, b) else a * b

    def combine(node: Expr, parts: list[tuple[Expr, Expr]]) -> tuple[Expr, Expr]:
        if node.is_constant and node.value < 0:
            return ZERO, constant(-node.value)
        if node.op == "neg":
            return parts[0][::-1]
        if node.op in ("add", "sub"):
            (a, b), (c, d) = parts[0], parts[1] if node.op == "add" else parts[1][::-1]
            return a + c, b + d
        if node.op == "div" and parts[0][1] is not ZERO:
            a, b = parts[0]
            return ZERO if a is ZERO else a / node.args[1], b / node.args[1]
        if node.op == "select":
            (a, b), (c, d) = parts[1:]
            return make("select", node.args[0], a, c), make("select", node.args[0], b, d)
        if node.op == "mul":
            (a, b), (c, d) = parts
            if b is ZERO or d is ZERO:
                return times(a, c), times(a, d) + times(b, c)
        return node, ZERO

    return fold(law, combine)


def _action(lower: Lowering, event: Event, ordinal: int) -> Action:
    def assigned(name: str, value: Expr) -> Expr:
        unit = lower(lower.unit(name))
        if unit.varies and event.reads_at_trigger:
            unit = make("max", unit, unit, value=_AT_FIRING)
        return lower(value) * unit

    return Action(
        event.label or f"event {ordinal + 1}",
        replace(event, assignments=(), span=None).map(lower),
        tuple((lower.components[name], assigned(name, value)) for name, value in event.assignments),
    )


def split_unit(assigned: Expr) -> tuple[Expr, Expr]:
    """What an event assigns, as a value that may be read at the trigger and a factor that may not:
    a concentration fills its compartment as that is at the firing."""
    *value, unit = assigned.args if assigned.op == "mul" else [assigned]
    if unit.op == "max" and unit.value == _AT_FIRING:
        return product(value), unit.args[0]
    return assigned, ONE

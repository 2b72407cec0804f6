"""What `rxnc show` prints: each stage of the compiler, as text."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from rxnc.api import Model
from rxnc.compiler.codegen.target import host
from rxnc.compiler.diagnostics import error
from rxnc.compiler.ir.assembly import assemble, describe, lowering_for
from rxnc.compiler.ir.expr import ONE, ZERO, Expr, fold, make, symbol
from rxnc.compiler.ir.lowering import Lowering
from rxnc.compiler.ir.system import accumulate
from rxnc.compiler.kernels.request import Request
from rxnc.compiler.provider import compile_module, ptx
from rxnc.compiler.syntax.printer import format_expr, format_model
from rxnc.execution import Located
from rxnc.planning import Plan
from rxnc.variants import Variants


def _model(model: Model) -> str:
    program = model.program
    plans = model.plans(program.experiments)
    lines = [format_model(program.model).rstrip(), ""]
    lines += [f"# {note}" for note in program.model.notes]
    lines.append(f"# default engine: {Variants(program.model).default_engine}")
    for plan in plans:
        label = f"{plan.experiment.label}: " if plan.experiment.label else ""
        lines.append(label + plan.experiment.span.text)
    return "\n".join(lines)


def _named(lower: Lowering, expr: Expr) -> str:
    """A lowered expression, with the model's names put back."""
    inputs, states = {slot: name for name, slot in lower.slots.items()}, list(lower.components)

    def rename(node: Expr, args: list[Expr]) -> Expr:
        if node.op in ("input", "state"):
            names = inputs if node.op == "input" else states
            return symbol(names[node.value] if node.value in range(len(names)) else "threshold")
        return args[0] if node.op == "override" else node.with_args(args)

    return format_expr(fold(expr, rename))


def _equations(model: Model) -> str:
    lower = lowering_for(model.program.model, "ode")
    source, names = lower.model, list(lower.model.states)
    index = {name: i for i, name in enumerate(names)}
    sums = [ZERO] * len(names)
    for reaction in source.reactions:
        net: dict[int, Expr] = {}
        for sign, side in ((-1, reaction.reactants), (1, reaction.products)):
            for name, amount in side:
                net[index[name]] = net.get(index[name], ZERO) + sign * amount
        accumulate(sums, [(i, x) for i, x in net.items() if x is not ZERO], lower.flux(reaction))

    lines = ["# Differential equations"]
    for (name, state), flow in zip(source.states.items(), sums, strict=True):
        held = symbol(name) if lower.unit(name) is ONE else make("amount", symbol(name))
        rate = state.equation or (flow if flow is ZERO else flow * lower.flux_scale(name))
        lines.append(f"{format_expr(held)}' = {format_expr(rate)}")
    lines += [f"{format_expr(symbol(n))} = {format_expr(x.value)}" for n, x in source.lets.items()]
    lines += [f"# delayed: {describe(r)}" for r in source.reactions if r.delay is not None]

    engine = Variants(model.program.model).default_engine
    if engine != "ode" and source.reactions:
        lower = lowering_for(model.program.model, engine)
        system = assemble(lower)
        lines += ["", "# Propensities, with each species as its count"]
        lines += [f"{c.name}  @ {_named(lower, system.propensity(c))}" for c in system.channels]
    return "\n".join(lines)


def _ir(request: Request, lower: Lowering) -> str:
    system, show = request.system, partial(_named, lower)
    lines = [f"engine {system.engine}, {request.inputs} inputs"]
    for i, component in enumerate(system.components):
        lines.append(f"state {i} {component.name} = {show(component.initial)}")
        lines += [f"  rate {show(component.equation)}"] if component.equation else []
    for channel in system.channels:
        changes = ", ".join(f"state {i} by {show(change)}" for i, change in channel.changes)
        lines.append(f"channel {show(system.propensity(channel))}: {changes}")
    for name, _, assignments in system.actions:
        lines.append(
            f"action {name}: " + ", ".join(f"state {i} = {show(x)}" for i, x in assignments)
        )
    lines += [f"value {show(value)}" for value in request.values]
    return "\n".join(lines + [f"record {show(value)}" for value in request.recorded])


def _requests(model: Model) -> list[tuple[Plan[Any], Request]]:
    plans = model.plans(model.program.experiments)
    found = [(plan, plan.variant.request(query)[0]) for plan in plans for query in plan.queries]
    if not found:
        raise error("kernels are made for experiments", hint='add one: -e "simulate until 10"')
    return found


def _kernels(render: Callable[[Request, Lowering], str], comment: str, model: Model) -> str:
    sections = []
    for plan, request in _requests(model):
        with Located(plan.experiment.span):
            sections.append(f"{comment} {plan.statement}\n{render(request, plan.variant.lower)}\n")
    return "\n".join(sections)


def _ptx(model: Model) -> str:
    plans, requests = zip(*_requests(model), strict=True)
    # ptxas reads only ASCII, comments included.
    index = [f"// launch_{i}: {plan.statement!a}" for i, plan in enumerate(plans, start=1)]
    return "\n".join([*index, ptx(requests)])


VIEWS: dict[str, Callable[[Model], str]] = {
    "model": _model,
    "equations": _equations,
    "ir": partial(_kernels, _ir, "#"),
    "llvm": partial(_kernels, lambda request, _: compile_module(request, host())[0].llvm(), ";"),
    "asm": partial(_kernels, lambda request, _: compile_module(request, host())[0].assembly(), "#"),
    "ptx": _ptx,
}

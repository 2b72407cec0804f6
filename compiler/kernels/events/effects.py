"""What events compute and assign."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rxnc.compiler.codegen import random
from rxnc.compiler.codegen.lanes import INT, Operand, Value
from rxnc.compiler.ir.assembly import split_unit
from rxnc.compiler.ir.expr import Expr, find
from rxnc.compiler.ir.system import Action
from rxnc.compiler.kernels.run import Run


def saved(action: Action) -> list[Expr]:
    """The right sides that are read when the event is triggered, and kept until it fires."""
    values = (split_unit(assigned)[0] for _, assigned in action.assignments)
    return [x for x in dict.fromkeys(values) if x.varies] if action.event.reads_at_trigger else []


class Reader:
    """Reads expressions now. Each place that draws has a stream, so no draw disturbs another."""

    def __init__(self, run: Run, actions: Iterable[Action]) -> None:
        self._run = run
        drawing = [
            expr
            for _, event, assignments in actions
            for expr in (event.delay, event.priority, *(value for _, value in assignments))
            if expr is not None and "draw" in expr.varies
        ]
        self._counters = {node: run.array(1, INT) for node in find("draw", *drawing)}
        self.is_random = bool(drawing)

    def start(self, lanes: Value) -> None:
        for counter in self._counters.values():
            counter.set(0, 0, lanes)

    def __call__(self, name: str, exprs: Sequence[Expr], lanes: Value) -> list[Value]:
        run, drawn = self._run, dict[Expr, Value]()
        for node in find("draw", *exprs):
            counter = self._counters[node]
            generator = random.Generator.at(
                random.address(run.address(node.value.site), counter[0])
            )
            counter.set(0, counter[0] + 1, lanes)
            drawn[node] = run.now(dict(drawn)).sample(node, generator, lanes)
        values = list(map(run.now(drawn), exprs))
        for expr, value in zip(exprs, values, strict=True):
            if "draw" in expr.varies:
                message = "`{culprit}` cannot draw at time {time}: the arguments are not valid"
                run.fail(lanes & value.is_nan(), message, [name])
        return values


def make_counts_whole(run: Run, actions: Iterable[Action], lanes: Value) -> None:
    """One check for each count that any event assigns, rather than one for each assignment."""
    state, components = run.engine.state, run.system.components
    counts = sorted({i for x in actions for i, _ in x.assignments if components[i].is_count})

    def round_off(index: Operand) -> None:
        state.set(index, state.whole(state[index], index, lanes), lanes)

    if state.array is None:
        for index in counts:
            round_off(index)
    elif counts:
        indices = run.code.table(counts, INT)
        with run.code.range(len(counts)) as i:
            round_off(indices[i])

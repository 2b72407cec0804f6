"""The kernels of importance sampling and of splitting.

A request's values are formulas: the one that runs are led to, then any other routes to the event.
A run's first result is its share in the event: 0 unless the first formula holds, and else one over
the number that do (Karp and Luby, 1983). The rest are its method's.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from rxnc.compiler.codegen.code import Code
from rxnc.compiler.codegen.lanes import Value, select
from rxnc.compiler.codegen.target import Target
from rxnc.compiler.ir import goals
from rxnc.compiler.ir.expr import make
from rxnc.compiler.kernels import roster
from rxnc.compiler.kernels.contracts import Choice
from rxnc.compiler.kernels.driver import Driver, choose_engine, new_code
from rxnc.compiler.kernels.rare.branching import BranchedRun, Branching, Halting
from rxnc.compiler.kernels.rare.steering import SteeredRun, steered
from rxnc.compiler.kernels.request import Request
from rxnc.runtime.abi import Manifest


def write(request: Request, target: Target) -> tuple[Code, Manifest]:
    request = replace(request, is_filtered=len(request.values) > 1)
    is_split = request.choice("rare") == "splitting"
    request = request if is_split else _relaxed(request)
    choice = choose_engine(request, target)
    parts = (
        new_code(request, choice, target),
        choice.request or request,
        choice.system or request.system,
    )
    driver: Driver
    if is_split:
        driver = _Splitting(BranchedRun(*parts), choice)
    else:
        driver = _Importance(
            SteeredRun(*parts), replace(choice, engine=partial(steered, choice.engine))
        )
    driver.write()
    return driver.code, driver.manifest()


def _relaxed(request: Request) -> Request:
    """With two more inputs, which `goals.relaxed` explains."""
    formula, *others = request.values
    slack, respite = (make("input", value=request.inputs + i) for i in range(2))
    is_direct = request.system.engine == "ssa" and request.choice("steers")
    shape = (("shape", "unrolled"),) if is_direct else ()
    return replace(
        request,
        inputs=request.inputs + 2,
        values=(goals.relaxed(formula, slack, respite), *others),
        choices=request.choices + shape,
    )


class _Leading(Driver):
    def _results(self, share: Value) -> list[Value]:
        raise NotImplementedError

    def _retire(self, over_limit: Value) -> None:
        holds, *others = self.query.values()
        results = self._results(select(holds > 0.0, 1.0 / sum(others, holds), 0.0))
        self._width = len(results)
        roster.retire(self.run, over_limit, results)

    def manifest(self) -> Manifest:
        return replace(super().manifest(), values=self._width)


class _Importance(_Leading):
    run: SteeredRun

    def _results(self, share: Value) -> list[Value]:
        return [share, *self.run.steering.results()]

    def manifest(self) -> Manifest:
        return replace(super().manifest(), recorded=2 * self.run.steering.controls)


class _Splitting(_Leading):
    def __init__(self, run: BranchedRun, choice: Choice) -> None:
        super().__init__(run, choice)
        self._branching = Branching(run)
        if run.system.engine in ("ssa", "hybrid") and self._branching.counts_time:
            self.engine = Halting(self.engine)

    def _start(self, lanes: Value) -> None:
        super()._start(lanes)
        self._branching.start(lanes)

    def _step(self, lanes: Value) -> None:
        self._branching.follow(lanes)
        super()._step(lanes)

    def _results(self, share: Value) -> list[Value]:
        return [share, self._branching.highest]

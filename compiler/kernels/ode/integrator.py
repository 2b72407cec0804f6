"""Adaptive steps for each lane, by the method that suits it at the time."""

from __future__ import annotations

import math
from typing import NamedTuple

from rxnc.compiler.codegen.lanes import Value, fma, maximum, minimum, select
from rxnc.compiler.kernels.ode.control import Controller, Switch
from rxnc.compiler.kernels.ode.explicit import ExplicitStepper
from rxnc.compiler.kernels.ode.field import Field
from rxnc.compiler.kernels.ode.rosenbrock import RosenbrockStepper
from rxnc.compiler.kernels.ode.step import Step
from rxnc.compiler.kernels.ode.tableaus import RODAS5P, TSITOURAS
from rxnc.compiler.kernels.ode.vectors import each

_NOT_FINITE = (
    "the derivative of `{culprit}` is infinite or not a number at time {time}; look for a "
    "division by 0, or for a root, power or logarithm of a negative value"
)
_COLLAPSE = (
    "`{culprit}` blows up at time {time}, or changes too abruptly for any step size; check the "
    "signs and rates that drive it, or stop before that time"
)
_FIRST_CHANGE, _FIRST_SHARE = 0.01, 1e-3
_LEAST_STEPS = 64
"""What depends on time is looked at this often at least, even while nothing seems to move."""


class Attempt(NamedTuple):
    accepted: Value
    end: Value
    width: Value
    """Never 0. It exceeds the gap to `end` only if time is too coarse to show the step."""


class Integrator:
    """Fill `step.y` and call `begin`; then `attempt` and `accept` in turn."""

    def __init__(self, field: Field, most_unrolled: int) -> None:
        run = self.run = field.run
        self.code, self.field, self.step = run.code, field, Step(field)
        self._explicit = ExplicitStepper(self.step, TSITOURAS)
        self._stiff = RosenbrockStepper(self.step, RODAS5P, most_unrolled)
        plan = self._stiff.plan
        explicit_work = 6 * field.work + 60 * field.size + 50
        stiff_work = 12 * field.work + 150 * field.size + 100
        stiff_work += 2 * (plan.updates + 10 * len(plan.substitutions))
        self._switch = Switch(run, TSITOURAS.stability, stiff_work / explicit_work)
        self._control = Controller(run, TSITOURAS.order)

    def start(self, lanes: Value) -> None:
        """New runs begin, which forget all that the lanes' last ones learnt."""
        self.step.start(lanes)
        self._switch.start(lanes)

    def begin(self, lanes: Value, time: Value, limit: Value) -> None:
        """`step.y` is new in these lanes."""
        code, step = self.code, self.step
        step.rescale(lanes)
        self.field.evaluate(time, step.y, step.trial_slope)
        fastest = code.variable(0.0)
        for i in each(code, step.size):
            slope = step.trial_slope[i]
            step.slope.set(i, slope, lanes)
            size = maximum(abs(step.y[i]), step.peak[i])
            fastest.set(maximum(select(size > 0.0, abs(slope) / size, 0.0), fastest.value))
        span = select(limit < math.inf, limit, 1.0)
        h = minimum(_FIRST_CHANGE / fastest.value, span * _FIRST_SHARE)
        self._control.begin(lanes, maximum(h, 1e-100))

    def attempt(
        self, lanes: Value, time: Value, limit: Value, longest: Value | None = None
    ) -> Attempt:
        """Tries a step that ends no later than `limit`, and fails the runs that cannot go on."""
        code, control = self.code, self._control
        wish = control.h.value
        if not self.field.is_autonomous:
            wish = minimum(wish, limit * (1 / _LEAST_STEPS))
        if longest is not None:
            wish = minimum(wish, longest)
        end = minimum(time + wish, limit)
        h = select(end > time, end - time, minimum(wish, limit - time))

        error, stiffness = code.variable(0.0), code.variable(0.0)
        is_stiff = lanes & self._switch.is_stiff.value
        with code.when(lanes & ~is_stiff):
            for variable, value in zip(
                (error, stiffness), self._explicit.attempt(time, h), strict=True
            ):
                variable.set(value)
        with code.when(is_stiff):
            results = self._stiff.attempt(time, h, is_stiff)
            for variable, value in zip((error, stiffness), results, strict=True):
                variable.set(value, is_stiff)
        accepted = lanes & (error.value <= 1.0)
        self._switch.update(lanes, accepted, stiffness.value)
        control.update(lanes, accepted, minimum(h, wish), error.value)
        collapsed = lanes & control.has_collapsed(lanes, time) & (end < limit)
        with code.when(collapsed, rare=True):
            self._fail(collapsed, time)
        return Attempt(accepted & ~collapsed, end, select(h > 0.0, h, 1.0))

    def _fail(self, lanes: Value, time: Value) -> None:
        code, step = self.code, self.step
        # A hair further on, only the derivatives that are at fault themselves are not finite.
        hair = maximum(time * 1e-9, 1e-100)
        with code.range(step.size) as i:
            step.trial.set(i, step.y[i], lanes)
            step.trial.set(
                i, fma(step.slope[i], hair, step.y[i]), lanes & (abs(step.slope[i]) < math.inf)
            )
        probe = self._stiff.stages[0]
        self.field.evaluate(time + hair, step.trial, probe)
        worst, culprit = code.variable(-1.0), code.variable(0)
        with code.range(step.size) as i:
            rate = minimum(abs(step.slope[i]) * step.weight(i, step.y[i]), 1e300)
            is_finite = (abs(probe[i]) < math.inf) | (abs(step.y[i]) > 1e20)
            rate = select(is_finite, rate, math.inf)
            culprit.set(i, rate > worst.value)
            worst.set(maximum(rate, worst.value))
        names = [self.run.system.components[index].name for index in self.field.components]
        self.run.fail(lanes & (worst.value == math.inf), _NOT_FINITE, names, culprit.value)
        self.run.fail(lanes, _COLLAPSE, names, culprit.value)

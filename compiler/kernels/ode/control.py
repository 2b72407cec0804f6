"""Chooses each lane's next step size and method."""

from __future__ import annotations

from rxnc.compiler.codegen.lanes import MASK, Value, maximum, minimum, select
from rxnc.compiler.codegen.maths import rough_exp2, rough_log2
from rxnc.compiler.kernels.run import Run

_SAFETY, _MOST_SHRINKING, _MOST_GROWTH = 0.85, 0.1, 10.0
_STALLED = 1e-12
"""A step below this share of the time makes no headway."""
_MOST_STALLS = 1000
_LEAST_TREND = 0.7
_NEAR_LIMIT, _WORTHWHILE, _PATIENCE = 0.5, 0.5, 6.0


class Controller:
    """Gustafsson's predictive control: when the error is rising, the step shrinks ahead of it."""

    def __init__(self, run: Run, order: int) -> None:
        self.h = run.variable()
        self._exponent = -0.5 / order
        self._last_ideal, self._stalls = run.variable(), run.variable()
        self.was_rejected = run.variable(MASK)

    def begin(self, lanes: Value, h: Value) -> None:
        self.h.set(h, lanes)
        self._last_ideal.set(0.0, lanes)
        self._stalls.set(0.0, lanes)
        self.was_rejected.set(False, lanes)

    def update(self, lanes: Value, accepted: Value, h: Value, squared_error: Value) -> None:
        factor = _SAFETY * rough_exp2(rough_log2(squared_error) * self._exponent)
        ideal = h * minimum(maximum(factor, _MOST_SHRINKING), _MOST_GROWTH)
        trend = maximum(minimum(ideal / self._last_ideal.value, 1.0), _LEAST_TREND)
        onward = select(self.was_rejected.value, minimum(ideal, h), ideal) * trend
        # A step that a limit cut short says little about the one that was wished for.
        is_short = accepted & (h < 0.5 * self.h.value) & (factor > 1.0)
        self.h.set(select(accepted, onward, ideal), lanes & ~is_short)
        self._last_ideal.set(ideal, accepted & ~is_short)
        self.was_rejected.set(~accepted, lanes)

    @property
    def has_stalled(self) -> Value:
        return self._stalls.value > 0.0

    def has_collapsed(self, lanes: Value, time: Value) -> Value:
        """A few steps may be too short for time to show, as after a dose late in a long run."""
        h = self.h.value
        self._stalls.set(select(h > time * _STALLED, 0.0, self._stalls.value + 1.0), lanes)
        return (self._stalls.value > _MOST_STALLS) | ~(h > 1e-300)


class Switch:
    """Moves a run to the stiff method when stability, not accuracy, holds its steps back, and back
    when the stiff steps are too short to be worth their `cost`, which is in explicit steps."""

    def __init__(self, run: Run, stability: float, cost: float) -> None:
        self.is_stiff = run.variable(MASK)
        self._evidence, self._patience = run.variable(), run.variable()
        self._near_limit, self._worthwhile = (
            (_NEAR_LIMIT * stability) ** 2,
            (_WORTHWHILE * cost * stability) ** 2,
        )
        self._forced = run.request.choice("stepper")

    def start(self, lanes: Value) -> None:
        self.is_stiff.set(self._forced == "stiff", lanes)
        self._evidence.set(0.0, lanes)
        self._patience.set(_PATIENCE, lanes)

    def update(self, lanes: Value, accepted: Value, squared_stiffness: Value) -> None:
        if self._forced:
            return
        is_stiff, patience = self.is_stiff.value, self._patience.value
        misfits = select(
            is_stiff, squared_stiffness < self._worthwhile, squared_stiffness > self._near_limit
        )
        evidence = maximum(self._evidence.value + select(misfits, 1.0, -0.5), 0.0)
        switches = accepted & (evidence > patience)
        self._evidence.set(select(switches, 0.0, evidence), accepted)
        self._patience.set(minimum(patience * 2.0, 48.0), switches & is_stiff)
        self.is_stiff.set(is_stiff ^ switches)

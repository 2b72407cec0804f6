"""The deterministic engine."""

from __future__ import annotations

from rxnc.compiler.codegen.lanes import MASK, Operand, Value, maximum, select
from rxnc.compiler.diagnostics import error
from rxnc.compiler.ir.expr import ZERO
from rxnc.compiler.kernels.contracts import Choice, Engine, Segment
from rxnc.compiler.kernels.ode.field import Field
from rxnc.compiler.kernels.ode.integrator import Integrator
from rxnc.compiler.kernels.ode.step import DEGREE
from rxnc.compiler.kernels.ode.vectors import each, look_up
from rxnc.compiler.kernels.request import Request
from rxnc.compiler.kernels.run import Run
from rxnc.compiler.kernels.state import State

_MOST_UNROLLED = 200


def choose(request: Request, vector_lanes: int) -> Choice:
    system = request.system
    for component in system.components:
        if component.equation is not None and "noise" in component.equation.varies:
            raise error(
                f"`ode` cannot honour the noise in the equation of `{component.name}`",
                hint="use `engine = sde`",
            )
    for channel in system.channels:
        if channel.delay is not None:
            raise error(
                f"`ode` cannot honour the delay of `{channel.name}`", hint="use `engine = ssa`"
            )
    return Choice(OdeEngine, 1 if request.is_lone else vector_lanes, system)


class OdeEngine(Engine):
    is_random = False
    block = 8
    max_steps = 10**7

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.state = State(run, in_registers=False)
        slopes = {i: slope for i, slope in enumerate(self.system.drift()) if slope is not ZERO}
        self.field = Field(run, slopes)
        self.integrator = Integrator(self.field, _MOST_UNROLLED)
        self.step, self._stale = self.integrator.step, run.variable(MASK)

    def start(self, lanes: Value) -> None:
        self.integrator.start(lanes)
        self.restart(lanes)

    def restart(self, lanes: Value) -> None:
        self._stale.set(self._stale.value | lanes)

    def propose(self, lanes: Value, limit: Value) -> Segment:
        code, step, time = self.code, self.step, self.run.time.value
        stale = lanes & self._stale.value
        with code.when(stale):
            for i in each(code, step.size):
                step.y[i] = self.state[look_up(code, self.field.components, i)]
            self.integrator.begin(stale, time, limit)
            self._stale.set(self._stale.value & ~stale)
        live, self._end, width = self.integrator.attempt(lanes, time, limit)
        return Segment(self.run, live, time, self._end, self._dense, DEGREE, time, width)

    def _dense(self, index: Operand) -> list[Value]:
        positions = [self.field.positions.get(i, -1) for i in range(len(self.state))]
        position, zero = look_up(self.code, positions, index), self.code.constant(0.0)
        if isinstance(position, Value):
            _, *terms = self.step.dense(maximum(position, 0))
            return [self.state[index], *(select(position < 0, zero, term) for term in terms)]
        return self.step.dense(position) if position >= 0 else [self.state[index], *[zero] * DEGREE]

    def commit(self, segment: Segment) -> None:
        code, step, live = self.code, self.step, segment.live
        is_cut = live & (segment.end < self._end)
        with code.when(is_cut):
            point = segment.at(segment.end)
            for i in each(code, step.size):
                step.trial.set(i, point.component(look_up(code, self.field.components, i)), is_cut)
            self.restart(is_cut)
        for i in each(code, step.size):
            y = select(live, step.trial[i], step.y[i])
            step.y[i], step.peak[i] = y, maximum(abs(y), step.peak[i])
            step.slope.set(i, step.trial_slope[i], live)
            self.state.set(look_up(code, self.field.components, i), y, live)

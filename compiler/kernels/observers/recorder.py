"""Samples the path at the call's output times, without affecting it."""

from __future__ import annotations

import math

from rxnc.compiler.codegen.lanes import INT, Value, select
from rxnc.compiler.kernels.contracts import Observer, Segment
from rxnc.compiler.kernels.run import Run
from rxnc.compiler.kernels.sums import with_looped_sums

# Past this many plain components, a loop samples them, to keep the code small.
_MAX_UNROLLED = 24


class Recorder(Observer):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._taken, self._next_time = run.variable(INT), run.variable()
        self._staged = run.array(len(run.request.recorded))

    @property
    def last_time(self) -> Value:
        return self.run.argument_array("times")[self.run.argument("points") - 1]

    def start(self, lanes: Value) -> None:
        self._taken.set(0, lanes)
        self._next_time.set(self.run.argument_array("times")[0], lanes)

    def observe(self, segment: Segment) -> None:
        run, code, width = self.run, self.code, len(self.run.request.recorded)
        with code.while_any(lambda: segment.live & (self._next_time.value < segment.end)) as due:
            self._stage(segment)
            points, taken = run.argument("points"), self._taken.value
            offsets = (run.index[0] * points + taken) * width
            with code.each_lane(due) as lane:
                row, staged = run.argument_array("samples") + offsets[lane], self._staged.lane(lane)
                if width <= _MAX_UNROLLED // 2:
                    for column in range(width):
                        row[column] = staged[column]
                else:
                    with code.range(width) as i:
                        row[i] = staged[i]
            has_more = due & (taken + 1 < points)
            following = run.argument_array("times").get(taken + 1, where=has_more)
            self._next_time.set(select(has_more, following, math.inf), due)
            self._taken.add(1, due)

    def _stage(self, segment: Segment) -> None:
        code, recorded = self.code, self.run.request.recorded
        point = with_looped_sums(segment.at(self._next_time.value), recorded)
        looped = {column: x.value for column, x in enumerate(recorded) if x.op == "state"}
        if (
            len(looped) <= _MAX_UNROLLED // (segment.degree + 1)
            or self.run.engine.state.array is None
        ):
            looped = {}
        else:
            columns, components = code.table(list(looped), INT), code.table([*looped.values()], INT)
            with code.range(len(looped)) as i:
                self._staged[columns[i]] = point.component(components[i])
        for column, expr in enumerate(recorded):
            if column not in looped:
                self._staged[column] = point(expr).to_real()

    @property
    def settled(self) -> Value:
        return self._next_time.value == math.inf

"""Turns the segments of a path into the signals of a formula's plain conditions."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from rxnc.compiler.codegen.lanes import REAL, Value, maximum, minimum, select
from rxnc.compiler.ir import paths
from rxnc.compiler.ir.expr import Expr, postorder
from rxnc.compiler.kernels.contracts import Segment
from rxnc.compiler.kernels.crossings import pieces
from rxnc.compiler.kernels.observers.chords import chords, degree
from rxnc.compiler.kernels.observers.signals.clock import NEVER, Clock
from rxnc.compiler.kernels.observers.signals.lines import Line
from rxnc.compiler.kernels.observers.signals.queues import Signal, Store, Writer

_DEFAULT_TOLERANCE, _FINEST_TOLERANCE = 1e-6, 1e-10
_ROUNDING = 2.0**-48


class Use(NamedTuple):
    """How a formula uses a condition."""

    condition: Expr
    is_negated: bool
    earliest: Expr
    latest: Expr
    """The times between which it matters."""


class Atom(ABC):
    """Its signal is written up to its last change. Since then it has had `value`."""

    def __init__(self, store: Store, clock: Clock, use: Use) -> None:
        self.store, self.clock, self.use = store, clock, use
        self.run, self.code = store.run, store.code
        self.output = Signal(store)
        self.value = store.counter().view(REAL)

    @abstractmethod
    def observe(self, segment: Segment, relieve: Callable[[Value], None]) -> None:
        """`relieve` has the operators use up what is waiting, if that is much."""

    @contextmanager
    def writing(self, lanes: Value) -> Iterator[tuple[Value, Writer]]:
        self.store.backlog[0] = self.store.backlog[0] + lanes.to_int()
        with self.code.each_lane(lanes) as lane:
            with self.store.visit(lane) as visit:
                yield lane, Writer(visit, self.output)

    def flush(self, output: Writer, lane: Value, now: Value, has_ended: Value, rest: Value) -> None:
        """After a path's end the signal is `rest`, or stays as it is if that is 0."""
        value = self.value.lane(lane)[0]
        output.level(now + has_ended.to_int(), value)
        output.level(select(has_ended, NEVER, 0), select(rest == 0, value, rest))

    def truth(self, holds: Value) -> Value:
        return select(holds ^ self.use.is_negated, math.inf, -math.inf)

    def margin(self) -> Expr:
        margin = paths.margin(self.use.condition)
        return -margin if self.use.is_negated else margin

    def defined(self, lanes: Value, start: Value, end: Value, *values: Value) -> list[Value]:
        """The values without NaN. Where one matters, the robustness has no value."""
        is_nan = values[0].is_nan() | values[-1].is_nan()
        with self.code.when(lanes & is_nan, rare=True):
            earliest, latest = (self.run.constants[time] for time in self.use[2:])
            self.store.undefined.set(0, 1, lanes & is_nan & (end > earliest) & (start <= latest))
        return [select(is_nan, 0.0, value) for value in values]


class Steps(Atom):
    """A condition, or its robustness, that changes only when the state jumps."""

    def __init__(self, store: Store, clock: Clock, use: Use, is_robust: bool) -> None:
        super().__init__(store, clock, use)
        self._is_robust, self._free = is_robust, store.counter()

    def observe(self, segment: Segment, relieve: Callable[[Value], None]) -> None:
        point = segment.at(segment.start)
        if self._is_robust:
            (value,) = self.defined(segment.live, segment.start, segment.end, point(self.margin()))
        else:
            value = self.truth(point(self.use.condition))
        changes = segment.live & (value != self.value[0])
        with self.code.when(changes):
            with self.writing(changes) as (lane, output):
                # However briefly a state lasts, it gets a tick.
                free = self._free.lane(lane)
                cell = maximum(self.clock.cell(segment.start[lane], lane), free[0])
                free[0] = cell + 2
                output.level(cell, self.value.lane(lane)[0])
            self.value.set(0, value, changes)


class Crossings(Atom):
    """An inequality whose sides move between jumps. As they pass each other they are equal."""

    def observe(self, segment: Segment, relieve: Callable[[Value], None]) -> None:
        condition = self.use.condition
        gap = condition.args[0] - condition.args[1]
        if degree(segment, gap) <= 1:
            self._observe_line(segment, gap)
            return
        moving = postorder([gap], lambda node: not segment.is_constant(node))
        may_jump = any(node.op in ("floor", "ceil", "select") for node in moving)
        with pieces(segment, [condition]) as (piece, (holds,)):
            is_inside = piece.start > segment.start
            is_late = None if may_jump else is_inside & (holds ^ self._holds_at_tie)
            self._change(piece.live, piece.start, holds, is_late)

    @property
    def _holds_at_tie(self) -> bool:
        return self.use.condition.op in ("le", "ge")

    def _observe_line(self, segment: Segment, gap: Expr) -> None:
        condition, never = self.use.condition, self.code.constant(False)
        start, end = segment.at(segment.start), segment.at(segment.end)
        self._change(segment.live, segment.start, start(condition), never)
        if degree(segment, gap) == 0:
            return
        first, last = start(gap), end(gap)
        # A tie at the very end, to rounding, is the next segment's to decide.
        is_inside = abs(last) > abs(first) * _ROUNDING
        crosses = segment.live & (start(condition) ^ end(condition)) & is_inside
        with self.code.when(crosses):
            time = segment.start + (segment.end - segment.start) * (first / (first - last))
            holds = end(condition)
            self._change(crosses, minimum(time, segment.end), holds, holds ^ self._holds_at_tie)

    def _change(self, lanes: Value, time: Value, holds: Value, is_late: Value | None) -> None:
        """`is_late` says that the change comes just after the time. Without it, the time says."""
        value = self.truth(holds)
        changes = lanes & (value != self.value[0])
        with self.code.when(changes):
            with self.writing(changes) as (lane, output):
                late = self.clock.is_just_after(time[lane]) if is_late is None else is_late[lane]
                cell = self.clock.cell(time[lane], lane) + late.to_int()
                output.level(cell, self.value.lane(lane)[0])
            self.value.set(0, value, changes)


class Slopes(Atom):
    """The robustness of an inequality whose sides move between jumps."""

    def observe(self, segment: Segment, relieve: Callable[[Value], None]) -> None:
        asked = self.run.setting("rtol", _DEFAULT_TOLERANCE)
        tolerance = select(asked > 0, maximum(asked, _FINEST_TOLERANCE), _DEFAULT_TOLERANCE)
        latest = self.clock.latest[0]
        live, end = segment.live & (segment.start < latest), minimum(segment.end, latest)
        segment = replace(segment, live=live, end=end)
        with chords(segment, self.margin(), tolerance) as (live, start, end, *values):
            first, last = self.defined(live, start, end, *values)
            with self.writing(live) as (lane, output):
                cell = self.clock.cell(end[lane], lane)
                output.line(Line(output.known.value, cell, first[lane], last[lane], 0))
            self.value.set(0, first, live)
            if degree(segment, self.margin()) > 1:
                relieve(live)

"""Turns the segments of a path into the signals of a formula's plain conditions."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

from rxnc.compiler.codegen.lanes import REAL, Value, maximum, minimum, select
from rxnc.compiler.codegen.memory import Array
from rxnc.compiler.ir import paths
from rxnc.compiler.ir.expr import Expr, postorder
from rxnc.compiler.kernels.contracts import Segment
from rxnc.compiler.kernels.crossings import pieces
from rxnc.compiler.kernels.observers.chords import bend, chords, degree
from rxnc.compiler.kernels.observers.signals.clock import NEVER, Clock
from rxnc.compiler.kernels.observers.signals.lines import Order
from rxnc.compiler.kernels.observers.signals.queues import Signal, Store, Writer

if TYPE_CHECKING:
    from rxnc.compiler.kernels.crossings.ranges import Ranges

_DEFAULT_TOLERANCE, _FINEST_TOLERANCE = 1e-6, 1e-10
_ROUNDING = 2.0**-48


class Use(NamedTuple):
    """How a formula uses a condition."""

    condition: Expr
    is_negated: bool
    earliest: Expr
    latest: Expr
    """The times between which it matters."""


class Consumer(NamedTuple):
    """The outermost operator. A robustness that does not beat its best so far cannot change it,
    so all such values are made one, and most changes of an atom then go unnoticed."""

    order: Order
    best: Array
    relieve: Callable[[Value], None]
    """Has the operators use up what is waiting, if that is much."""

    def blunted(self, *values: Value) -> list[Value]:
        matters = self.order.beats(reduce(self.order.best, values), self.best[0])
        return [select(matters, value, -self.order.top) for value in values]

    def deviation(self, ranges: Ranges, margin: Expr) -> Value:
        least, greatest = ranges(margin)
        lead = greatest - self.best[0] if self.order.is_rising else self.best[0] - least
        return minimum(lead, bend(ranges, margin))


class Entry(NamedTuple):
    lane: Value
    is_meant: Value
    output: Writer
    values: list[Value]


class Atom(ABC):
    """Its signal is written up to its last change. Since then it has had `value`."""

    def __init__(self, store: Store, clock: Clock, use: Use) -> None:
        self.store, self.clock, self.use = store, clock, use
        self.run, self.code = store.run, store.code
        self.output = Signal(store)
        self.value = store.counter().view(REAL)

    @abstractmethod
    def observe(self, segment: Segment, consumer: Consumer) -> None: ...

    @contextmanager
    def writing(self, lanes: Value, *values: Value) -> Iterator[Entry]:
        """Runs the block for each of the lanes. A lone lane runs it regardless, to save a branch."""
        code = self.code
        with code.when(lanes) if code.lanes > 1 else nullcontext():
            self.store.backlog[0] = self.store.backlog[0] + lanes.to_int()
            staged = code.scratch(len(values))
            for i, value in enumerate(values):
                staged[i] = value
            with code.each_lane(lanes | (code.lanes == 1)) as lane, self.store.visit(lane) as visit:
                is_meant = lanes[0] if code.lanes == 1 else code.constant(True)
                own = [staged.lane(lane)[i] for i in range(len(values))]
                yield Entry(lane, is_meant, Writer(visit, self.output), own)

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

    def observe(self, segment: Segment, consumer: Consumer) -> None:
        point = segment.at(segment.start)
        if self._is_robust:
            (value,) = self.defined(segment.live, segment.start, segment.end, point(self.margin()))
            (value,) = consumer.blunted(value)
        else:
            value = self.truth(point(self.use.condition))
        changes = segment.live & (value != self.value[0])
        with self.writing(changes, segment.start, value) as (lane, is_meant, output, (time, new)):
            # However briefly a state lasts, it gets a tick.
            free, held = self._free.lane(lane), self.value.lane(lane)
            cell = maximum(self.clock.cell(time, lane), free[0])
            output.append(cell, held[0], where=is_meant)
            free[0], held[0] = select(is_meant, cell + 2, free[0]), select(is_meant, new, held[0])


class Crossings(Atom):
    """An inequality whose sides move between jumps. As they pass each other they are equal."""

    def observe(self, segment: Segment, consumer: Consumer) -> None:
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
        with self.code.when(changes), self.writing(changes) as (lane, is_meant, output, _):
            late = self.clock.is_just_after(time[lane]) if is_late is None else is_late[lane]
            cell, held = self.clock.cell(time[lane], lane), self.value.lane(lane)
            output.append(cell + late.to_int(), held[0], where=is_meant)
            held[0] = value[lane]


class Slopes(Atom):
    """The robustness of an inequality whose sides move between jumps."""

    def __init__(self, store: Store, clock: Clock, use: Use) -> None:
        super().__init__(store, clock, use)
        self._is_level = store.counter()
        """Whether the last piece is level and unread, so that it can be made longer."""

    def observe(self, segment: Segment, consumer: Consumer) -> None:
        asked = self.run.setting("rtol", _DEFAULT_TOLERANCE)
        tolerance = select(asked > 0, maximum(asked, _FINEST_TOLERANCE), _DEFAULT_TOLERANCE)
        latest = self.clock.latest[0]
        live, end = segment.live & (segment.start < latest), minimum(segment.end, latest)
        segment = replace(segment, live=live, end=end)
        with chords(segment, self.margin(), tolerance, consumer.deviation) as chord:
            live, start, end, *ends = chord
            values = [end, *consumer.blunted(*self.defined(live, start, end, *ends))]
            with self.writing(live, *values) as (lane, is_meant, output, (time, first, last)):
                held, is_level = self.value.lane(lane), self._is_level.lane(lane)
                joins = (is_level[0] != 0) & (first == last) & (first == held[0])
                cell = self.clock.cell(time, lane)
                is_new = output.append(cell, first, last, where=is_meant, joins=joins)
                is_level[0] = (is_new & (first == last)).to_int()
                held[0] = select(is_meant, first, held[0])
            if degree(segment, self.margin()) > 1:
                consumer.relieve(live)

    def flush(self, output: Writer, lane: Value, now: Value, has_ended: Value, rest: Value) -> None:
        super().flush(output, lane, now, has_ended, rest)
        self._is_level.lane(lane)[0] = 0

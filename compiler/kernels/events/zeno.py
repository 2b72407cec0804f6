"""Notices actions that follow one another ever faster, so that time would never get past them."""

from __future__ import annotations

import math

from rxnc.compiler.codegen.lanes import INT, MASK, Value, maximum, select
from rxnc.compiler.ir.switches import Switch
from rxnc.compiler.kernels.contracts import Segment
from rxnc.compiler.kernels.run import Run

# A gap is short if it is this share of the time, or of the step that the engine wanted to take.
_SHORT = 2.0**-30
# Soon after a few short gaps, rounding loses the next trigger: a bouncing ball falls through the
# floor. A switch cannot be lost, so it may flicker for a while.
_EVENT_PATIENCE, _SWITCH_PATIENCE = 3, 200
_EVENT = (
    "`{culprit}` fires ever faster at time {time}, so that time cannot go on; "
    "add a condition that ends the chain, such as a least size for the jump"
)
_SWITCH = (
    "{culprit} switches back and forth without end at time {time}, since each side drives the "
    "state to the other; use a steep but continuous function, or two `when` events with a gap"
)


class ZenoWatch:
    """Only crossings inside segments count: jumps may come as fast as they like."""

    def __init__(self, run: Run) -> None:
        self._run, self._actions = run, run.system.actions
        self._last, self._streaks = (
            run.array(len(self._actions)),
            run.array(len(self._actions), INT),
        )
        self._short, self._culprit = run.array(1), run.array(1, INT)
        self._is_switch = run.array(1, MASK)

    def start(self, lanes: Value) -> None:
        self._short.set(0, 0.0, lanes)
        self._culprit.set(0, -1, lanes)
        with self._run.code.range(len(self._actions)) as i:
            self._last.set(i, -math.inf, lanes)
            self._streaks.set(i, 0, lanes)

    def see_cut(self, proposed: Segment, time: Value) -> None:
        scale = maximum(proposed.end - proposed.start, time) if proposed.degree else time
        self._short.set(0, select(time <= proposed.end, scale * _SHORT, 0.0), proposed.live)

    def see_action(self, index: int, lanes: Value) -> None:
        code, is_switch = self._run.code, isinstance(self._actions[index].event, Switch)
        code.call(self._count, code.constant(index), is_switch, self._run.time.value, lanes)

    def _count(self, index: Value, is_switch: bool, now: Value, lanes: Value) -> None:
        gap = now - self._last[index]
        streak = select(gap < self._short[0], self._streaks[index] + 1, 0)
        self._streaks.set(index, streak, lanes & (gap > 0))
        self._last.set(index, now, lanes)
        is_endless = self._streaks[index] >= (_SWITCH_PATIENCE if is_switch else _EVENT_PATIENCE)
        self._culprit.set(0, index, is_endless)
        self._is_switch.set(0, is_switch, is_endless)

    def check(self, lanes: Value) -> None:
        names, culprit = [action.name for action in self._actions], self._culprit[0]
        self._run.fail(lanes & (culprit >= 0) & self._is_switch[0], _SWITCH, names, culprit)
        self._run.fail(lanes & (culprit >= 0), _EVENT, names, culprit)

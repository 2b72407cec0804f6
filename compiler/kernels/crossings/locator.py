"""Where conditions change inside a segment: the first such time, or all of them in turn.

Times are real numbers of the machine, and a condition's truth at each is what `Segment.at` gives.
One instant is added: where two sides pass through each other between adjacent reals, they tie.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from rxnc.compiler.codegen.lanes import Value, minimum, next_up, select
from rxnc.compiler.ir.expr import Expr, make, postorder
from rxnc.compiler.ir.operators import COMPARISONS, CONNECTIVES
from rxnc.compiler.kernels.contracts import Segment
from rxnc.compiler.kernels.point import Point

Sides = frozenset[Expr]
_HOLDS_AT_TIE = ("le", "ge", "eq")
# So many pieces of a segment, each this short a share of the time, are rounding and not a path.
_MAX_FLICKERS, _FLICKER = 10_000, 2.0**-36


class Crossing(NamedTuple):
    time: Value
    """In (segment.start, segment.end], or infinite if nothing changes."""
    ties: dict[Sides, Value]
    """Whether the two sides of a comparison have just passed through each other."""


def atoms(conditions: Sequence[Expr]) -> list[Expr]:
    """The comparisons that connectives join into the conditions."""
    outermost = postorder(conditions, lambda node: node.op in CONNECTIVES)
    return [node for node in outermost if node.op in COMPARISONS]


def with_ties(point: Point, conditions: Sequence[Expr], ties: Mapping[Sides, Value]) -> Point:
    """The point, with the sides of comparisons taken as equal where `ties` says so."""
    known = {}
    for atom in atoms(conditions):
        if (is_tied := ties.get(frozenset(atom.args))) is not None:
            holds = atom.op in _HOLDS_AT_TIE
            known[atom] = point(atom) | is_tied if holds else point(atom) & ~is_tied
    return Point(point.run, point.time, point.component, known)


def _watched(segment: Segment, conditions: Sequence[Expr]) -> dict[Expr, bool]:
    """The inequalities to follow, and for each whether a tie is unlike both its neighbours."""
    moving = [atom for atom in atoms(conditions) if not segment.is_constant(atom)]
    inequalities = [
        inequality
        for atom in moving
        for inequality in (
            [make(op, *atom.args) for op in ("lt", "gt")] if atom.op in ("eq", "ne") else [atom]
        )
    ]
    lesser_sides: dict[Sides, set[Expr]] = {}
    for atom in inequalities:
        lesser = atom.args[0 if atom.op in ("lt", "ge") else 1]
        lesser_sides.setdefault(frozenset(atom.args), set()).add(lesser)
    return {atom: len(lesser_sides[frozenset(atom.args)]) > 1 for atom in inequalities}


def _suspects(segment: Segment, watched: Sequence[Expr]) -> list[Value]:
    """For each inequality, the lanes in which rough bounds cannot rule out a change."""
    from rxnc.compiler.kernels.crossings.ranges import RoughRanges

    rough = RoughRanges(segment, segment.start, segment.end)
    return [segment.live & (always ^ ever) for always, ever in map(rough, watched)]


def first_change(segment: Segment, conditions: Sequence[Expr]) -> Crossing:
    """When a comparison in the conditions first changes, which may leave them as they were."""
    from rxnc.compiler.kernels.crossings.search import search

    code, watched = segment.run.code, _watched(segment, conditions)
    first = code.variable(math.inf)
    tie_times = {frozenset(a.args): code.variable(math.nan) for a in watched if watched[a]}
    for atom, suspect in zip(watched, _suspects(segment, list(watched)), strict=True):
        with code.when(suspect, rare=True):
            time, passes = search(segment, atom, segment.start, suspect)
            first.set(minimum(time, first.value))
            if watched[atom]:
                tie_times[frozenset(atom.args)].set(time, passes)
    return Crossing(first.value, {sides: t.value == first.value for sides, t in tie_times.items()})


@contextmanager
def pieces(segment: Segment, conditions: Sequence[Expr]) -> Iterator[tuple[Segment, list[Value]]]:
    """Runs the block on each piece of the segment on which the conditions are constant, in order,
    with their truth there. Neighbouring pieces may agree. Write it outside subroutines."""
    if segment.is_constant(*conditions):
        point = segment.at(segment.start)
        yield segment, [point(condition) for condition in conditions]
        return
    from rxnc.compiler.kernels.crossings.search import next_down, search

    run, code, watched = segment.run, segment.run.code, _watched(segment, conditions)
    suspects = _suspects(segment, list(watched))
    changes = [code.variable(select(suspect, segment.start, math.inf)) for suspect in suspects]
    passes = {atom: code.variable(False) for atom in watched if watched[atom]}
    cursor, left, flickers = map(code.variable, (segment.start, segment.live, 0))
    with code.loop() as loop:
        start, lanes = cursor.value, left.value
        ends, ties = [], dict[Sides, Value]()
        for atom, change in zip(watched, changes, strict=True):
            is_stale = lanes & (change.value <= start)
            with code.when(is_stale, rare=True):
                time, passing = search(segment, atom, start, is_stale)
                change.set(time, is_stale)
                if atom in passes:
                    passes[atom].set(passing, is_stale)
            end = change.value
            if atom in passes:
                is_tied = passes[atom].value & (end == next_up(start))
                sides = frozenset(atom.args)
                ties[sides] = ties[sides] | is_tied if sides in ties else is_tied
                end = select(passes[atom].value & ~is_tied, next_down(end), end)
            ends.append(end)
        end = reduce(minimum, ends, segment.end)
        point = with_ties(segment.at(start), conditions, ties)
        yield replace(segment, live=lanes, start=start, end=end), list(map(point, conditions))

        cursor.set(end, lanes)
        left.set(lanes & (end < segment.end))
        loop.exit_if(~left.value.any())
        flickers.add(1, left.value & (end - start < end * _FLICKER))
        is_hopeless = left.value & (flickers.value > _MAX_FLICKERS)
        run.fail(
            is_hopeless,
            "a condition turns on and off without end soon after time {time}; "
            "move its threshold away from the value that it stays at",
        )
        left.set(left.value & ~is_hopeless)

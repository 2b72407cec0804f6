"""Thresholds on probabilities, and their test on fresh runs at one point."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rxnc.runtime.abi import ExperimentError
from rxnc.runtime.kernel import Reals
from rxnc.runtime.smc.intervals import Interval, clopper_pearson
from rxnc.runtime.smc.verdicts import Tally
from rxnc.runtime.space import describe_point
from rxnc.runtime.surfaces.surface import Summary, Surface

_LOOKS = 1, 4, 16
_AIM_ERRORS = 3


class Requirement(NamedTuple):
    """That the probability of a column is above, or else below, a threshold."""

    column: int
    threshold: float
    is_above: bool
    is_strict: bool

    def aim(self, runs: int | None) -> float:
        """The share of favourable runs to look for, so that `runs` fresh ones can confirm it.
        Without them the model is deterministic, and the share is 0 or 1."""
        least = self.threshold if self.is_above else 1 - self.threshold
        if runs is None:
            return float(least > 0 or self.is_strict)
        error = math.sqrt(max(least * (1 - least), self.is_strict / runs) / runs)
        return min(least + _AIM_ERRORS * error, 1.0)

    def verdict(self, interval: Interval) -> bool | None:
        sides = {
            not self.is_strict if end == self.threshold else (end > self.threshold) == self.is_above
            for end in interval
        }
        return sides.pop() if len(sides) == 1 else None


class Checked(NamedTuple):
    estimate: float
    interval: Interval
    verdict: bool | None
    runs: int


def fresh(surface: Surface, point: Reals, runs: int, stream: int = 0) -> Summary:
    """Runs at the winner that played no part in choosing it."""
    summary, failures = surface.summarise(point[None], runs if surface.is_random else 1, stream)
    if failures:
        where = describe_point(surface.space.names, point)
        raise ExperimentError(f"the model fails at the best point found, {where}: {failures[0]}")
    return summary


def verify(
    surface: Surface, point: Reals, requirements: list[Requirement], runs: int, alpha: float
) -> list[Checked]:
    """Adds runs until each requirement is decided. All intervals hold together."""
    alpha /= len(_LOOKS) * len(requirements)
    summary, done, checked = Summary.empty(1, len(requirements)), 0, list[Checked]()
    for look, multiple in enumerate(_LOOKS):
        more = fresh(surface, point, (multiple - done) * runs, stream=2**30 + look)
        if checked and surface.control.stop_reason:
            break
        summary.absorb(np.zeros(1, np.int64), more)
        checked, done = [], multiple
        for requirement in requirements:
            true = round(summary.total[0, requirement.column])
            tally = Tally(int(summary.runs[0]), true, int(summary.unfinished[0]))
            interval = clopper_pearson(tally, alpha)
            if not surface.is_random and not tally.unfinished:
                interval = tally.share, tally.share
            checked.append(
                Checked(tally.share, interval, requirement.verdict(interval), tally.runs)
            )
        verdicts = [entry.verdict for entry in checked]
        is_over = surface.control.stop_reason or not surface.is_random
        if is_over or None not in verdicts or False in verdicts:
            break
    return checked

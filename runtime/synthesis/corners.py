"""Judges a box by its corners and its centre, for models that give no bound over a whole box."""

from __future__ import annotations

import numpy as np

from rxnc.runtime.kernel import Reals
from rxnc.runtime.synthesis.boxes import FAILED, lattice
from rxnc.runtime.synthesis.judges import MORE_RUNS, Findings, Goal, is_below, labels_of
from rxnc.runtime.synthesis.surface import Failures, Surface

MAX_DIMENSIONS = 8


class Corners:
    """What lies between the points of the first grid can be missed, so it is a fine one."""

    evidence_width, patience = 0, 0.0

    def __init__(self, surface: Surface, goal: Goal) -> None:
        self.surface, self._goal = surface, goal
        dimensions = len(surface.space.names)
        self.first_runs = 64 if surface.is_random else 1
        self.first_cells = 2 ** (min(6, 8 // dimensions) if surface.is_random else 10 // dimensions)
        self._is_upper = lattice([np.arange(2.0)] * dimensions) == 1

    def examine(
        self, boxes: Reals, runs: int, evidence: Reals, stream: int
    ) -> tuple[Findings, Failures]:
        corners = np.where(self._is_upper, boxes[:, 1:], boxes[:, :1])
        probes = np.concatenate([corners, boxes.mean(axis=1, keepdims=True)], axis=1)
        points, places = np.unique(probes.reshape(-1, boxes.shape[2]), return_inverse=True, axis=0)
        places = places.reshape(probes.shape[:2])
        summary, failed = self.surface.summarise(self.surface.space.from_unit(points), runs, stream)
        true, unfinished = summary.total, summary.unfinished[:, np.newaxis]
        bad = np.column_stack([runs - true, true + unfinished])[places]
        odds = self._goal.log_odds(boxes)
        if self.surface.is_random:
            proved = is_below(bad, runs, self._goal.ceilings, odds[:, np.newaxis, np.newaxis])
        else:
            proved = bad == 0
        labels = labels_of(np.asarray(proved.all(axis=1)))

        # On this scale a share's standard error is the same whatever the probability.
        heights = 2 * np.arcsin(np.sqrt(bad / runs)) * ~proved.all(axis=1, keepdims=True)
        rises = [heights[:, :-1][:, up] - heights[:, :-1][:, ~up] for up in self._is_upper.T]
        slopes = np.abs(rises).mean(axis=2).max(axis=2).T
        axes = (boxes[:, 1] - boxes[:, 0]) * (slopes + 0.2 * slopes.max(1, keepdims=True) + 1e-9)
        varies = np.ptp(heights, axis=1).max(axis=1) > np.sqrt(2 * odds / runs)
        moves = np.where(varies | (not self.surface.is_random), axes.argmax(axis=1), MORE_RUNS)

        has_failed = np.isin(places, list(failed))
        boxes_failed = np.flatnonzero(has_failed.any(axis=1)).tolist()
        labels[boxes_failed] = FAILED
        failures = {box: failed[places[box][has_failed[box]][0]] for box in boxes_failed}
        is_stuck = (2 * summary.unfinished > runs)[places].any(axis=1) & (labels != FAILED)
        return Findings(labels, moves, is_stuck, evidence), failures

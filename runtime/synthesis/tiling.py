"""The regions on which Gaussian processes agree, and boxes that fill them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rxnc.runtime.control import Control
from rxnc.runtime.kernel import Reals
from rxnc.runtime.synthesis import boxes as geometry
from rxnc.runtime.synthesis.boxes import FAILED, MAX_BOXES, UNDECIDED, Partition, volumes
from rxnc.runtime.synthesis.gaussian import Process
from rxnc.runtime.synthesis.judges import MAX_ROUNDS, labels_of
from rxnc.runtime.synthesis.surface import Counts

# In many dimensions a box's corners lie far out. A box is probed this many standard deviations of
# a linear function from its centre, which leaves out half a percent of it at most.
_PROBE_DEVIATIONS = 2.5
_PORTION = 2**12


class Contour(NamedTuple):
    """Where a process crosses a level."""

    process: Process
    level: float


class Map(NamedTuple):
    contours: list[Contour]
    claims: list[int]
    """The contour that each claim of `judges` is judged by."""
    failing: int | None
    """The contour above which the model fails, if it does anywhere."""
    deviations: float
    """How many standard deviations from a level count as sure."""

    def sides(self, contour: Contour, points: Reals) -> Reals:
        """1 where the process is surely above its level, -1 where surely below, and else 0."""
        mean, sd = contour.process.predict(points)
        return np.sign(mean - contour.level) * (abs(mean - contour.level) > self.deviations * sd)

    def labels_from(self, sides: Reals) -> Counts:
        wanted = np.repeat([1, -1], len(self.claims) // 2)
        labels = labels_of(sides[:, self.claims] == wanted)
        if self.failing is None:
            return labels
        return np.choose(sides[:, self.failing].astype(int) + 1, [labels, UNDECIDED, FAILED])

    def labels(self, points: Reals) -> Counts:
        return self.labels_from(np.column_stack([self.sides(c, points) for c in self.contours]))

    def judge(self, boxes: Reals) -> tuple[Counts, Counts]:
        """Each box's label, and the axis across which it is best split."""
        centres, radii = boxes.mean(axis=1), (boxes[:, 1] - boxes[:, 0]) / 2
        sides, pulls = np.zeros((len(boxes), len(self.contours))), np.zeros_like(radii)
        for column, contour in enumerate(self.contours):
            mean, gradient = contour.process.mean_and_gradient(centres)
            side, rises = np.sign(mean - contour.level), abs(gradient) * radii
            to_corner = rises.sum(axis=1) + 1e-300
            to_probe = np.minimum(_PROBE_DEVIATIONS * np.sqrt((rises**2).sum(1) / 3), to_corner)
            probes = centres - (side * to_probe / to_corner)[:, None] * np.sign(gradient) * radii
            clear = np.flatnonzero(abs(mean - contour.level) > to_probe)
            if clear.size:
                is_sure = self.sides(contour, probes[clear]) == side[clear]
                sides[clear, column] = side[clear] * is_sure
            covariance = contour.process.covariance
            rises += 0.2 * covariance.signal * (radii / covariance.lengths) ** 2
            weights = (1e-3 + (sides[:, column] == 0)) / rises.sum(axis=1)
            pulls += rises * weights[:, np.newaxis]
        return self.labels_from(sides), pulls.argmax(axis=1)


def tile(
    chart: Map, points: Reals, labels: Counts, undecided: float, control: Control | None
) -> Partition:
    """Splits boxes until this share is undecided. A box is decided only if the `points` that it
    holds have its label. Without `control`, time is up, so the boxes are few."""
    partition = Partition(points.shape[1])
    boxes, homes = geometry.uniform([1] * points.shape[1]), np.zeros(len(points), np.int64)
    most = MAX_BOXES if control else _PORTION
    for _ in range(MAX_ROUNDS):
        found, axes = np.full(len(boxes), UNDECIDED), np.zeros(len(boxes), np.int64)
        is_late = False
        for first in range(0, len(boxes), _PORTION):
            if control:
                control.attend(first, len(boxes))
            if is_late := bool(first and control and control.stop_reason):
                break
            place = slice(first, first + _PORTION)
            found[place], axes[place] = chart.judge(boxes[place])
        found[homes[labels != found[homes]]] = UNDECIDED
        is_open = found == UNDECIDED
        partition.add(boxes[~is_open], found[~is_open])
        boxes, axes, inside = boxes[is_open], axes[is_open], is_open[homes]
        if 2 * len(boxes) > most and control:
            partition.shortfall = f"it would take more than {MAX_BOXES:,} boxes"
        if volumes(boxes).sum() <= undecided or 2 * len(boxes) > most or is_late:
            break
        points, labels, homes = (
            points[inside],
            labels[inside],
            (is_open.cumsum() - 1)[homes[inside]],
        )
        boxes, axes = geometry.halves(boxes, axes), axes[homes]
        homes = 2 * homes + (points[np.arange(len(points)), axes] >= boxes[2 * homes, 1, axes])
    partition.add(boxes, UNDECIDED)
    return partition

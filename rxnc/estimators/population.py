"""The snapshots of one condition, against the master equation in a box that grows to suit them."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rxnc.compiler.diagnostics import error
from rxnc.compiler.ir.evaluate import evaluate
from rxnc.compiler.ir.expr import TIME, Expr, find, make, state, substitute, total
from rxnc.compiler.kernels.measurements.noise import MEASURED
from rxnc.data.correlations import Places
from rxnc.data.noise import density_terms
from rxnc.estimators.binding import Binding, Reading, unsupported
from rxnc.estimators.master import MAX_STATES, Chain, Lattice, Move, ProjectionError, TooLargeError
from rxnc.runtime.control import Control
from rxnc.runtime.kernel import Reals

_UNLIKELY = 1e-12
"""Below this probability of a cell, the tolerance is absolute."""
_GROWTH, _MOST_LEVELS = 1.4, 36
_REMEMBERED_STATES, _BLOCK = 10**6, 2**20

Flags = NDArray[np.bool_]


class _Part(NamedTuple):
    """One observable of a snapshot's distinct cells."""

    reading: Reading
    cost: Expr
    mean: Expr
    sd: Expr
    rows: Places
    """For each distinct cell, one of the series' measurements, or -1."""
    members: Places
    kinds: Places
    """All its measurements at this time, and which distinct cell each is of."""


class _Snapshot(NamedTuple):
    time: float
    parts: list[_Part]
    repeats: Places
    """How many cells have each distinct set of measurements."""


class _Box:
    """A lattice, with the distinct values that it gives to the observed species."""

    def __init__(self, lattice: Lattice, kept: list[int], observed: list[int]) -> None:
        self.lattice, counts = lattice, lattice.states.astype(float)
        self.leaves = {state(i): counts[:, k] for k, i in enumerate(kept)}
        seen, where = np.unique(counts[:, list(map(kept.index, observed))], False, True, axis=0)
        self.seen = {state(i): seen[:, k, None] for k, i in enumerate(observed)}
        self.margin = sparse.csr_array((np.ones(len(counts)), (where.ravel(), range(len(counts)))))
        self.densities: dict[float, tuple[Any, Reals]] = {}


class Population:
    """The cells of one condition. Species that cannot affect what is observed are left out."""

    def __init__(self, binding: Binding, condition: int, tolerance: float) -> None:
        self._binding, self._tolerance, system = binding, tolerance, binding.system
        readings = binding.under(condition)
        still = {
            state(i): binding.bound(condition, c.initial)
            for i, c in enumerate(system.components)
            if not any(i in dict(channel.changes) for channel in system.channels)
        }

        def bound(expr: Expr) -> Expr:
            return substitute(binding.bound(condition, expr), still)

        formulas = [tuple(map(bound, _formulas(reading))) for reading in readings]
        self._observed = _components(*itertools.chain(*formulas))
        rates = [(bound(system.propensity(c)), c) for c in system.channels]
        kept: list[int] = []
        wanted = self._observed
        while wanted != kept:
            kept = wanted
            active = [(a, c) for a, c in rates if any(i in kept for i, _ in c.changes)]
            wanted = _components(*map(state, kept), *(a for a, _ in active))
        if not kept:
            raise error("no observed column depends on a species that reactions change")
        self._kept, self._rates = kept, [a for a, _ in active]
        self._channels = [c.name for _, c in active]
        if any("time" in rate.varies for rate in self._rates):
            raise unsupported(f"{binding.method} cannot honour rates that depend on `time`")
        self._moves = [
            Move(
                tuple(dict(c.reactants).get(i, 0) for i in kept),
                tuple(round(evaluate(dict(c.changes).get(i, total([])))) for i in kept),
            )
            for _, c in active
        ]
        self._start = tuple(self._initial_count(condition, i) for i in kept)
        self.snapshots = _snapshots(readings, formulas)
        self._is_fixed = not find("symbol", *(cost for cost, _, _ in formulas)) and not any(
            isinstance(column, list) for x in readings for column in x.columns.values()
        )
        self._levels = np.array([self._first_level(i, readings, formulas) for i in kept])
        self._boxes: dict[tuple[int, ...], _Box | None] = {}

    def _initial_count(self, condition: int, index: int) -> int:
        system = self._binding.system
        name, initial = system.components[index][:2]
        initial = self._binding.bound(condition, initial)
        if find("symbol", initial):
            message = f"{self._binding.method} cannot vary the initial count of `{name}`"
            raise unsupported(message, hint="leave it, and what it follows, out of the statement")
        count = float(evaluate(initial))
        is_whole = math.isclose(count, np.round(count), rel_tol=1e-9)
        if not (0 <= count < 2**53 and (is_whole or system.rounds_counts)):
            raise error(f"`{name}` must start at a whole number of molecules, not {count:g}")
        return round(count)

    def _tops(self, levels: Any) -> Any:
        return np.ceil(3 * _GROWTH**levels).astype(np.int64) + self._start

    def _first_level(self, index: int, readings: list[Reading], formulas: list[Any]) -> int:
        """The least at which the box holds the largest direct measurement of this species."""
        tops = self._tops(np.arange(_MOST_LEVELS)[:, None])[:, self._kept.index(index)]
        levels = [0]
        for reading, (_, mean, _) in zip(readings, formulas, strict=True):
            if (
                _components(mean) == [index]
                and mean.varies == {"state"}
                and not find("symbol", mean)
            ):
                reach = evaluate(mean, {state(index): tops.astype(float)})
                levels.append(int(np.argmax(reach > 1.2 * reading.series.values.max())))
        return max(levels)

    def _box(self, levels: Any) -> _Box:
        key, boxes = tuple(levels.tolist()), self._boxes
        if (box := boxes.get(key)) is None and key not in boxes:
            lattice = Lattice(self._start, self._moves, self._tops(levels).tolist())
            box = None if lattice.is_too_large else _Box(lattice, self._kept, self._observed)
            if sum(len(x.lattice.states) for x in list(boxes.values()) if x) > _REMEMBERED_STATES:
                self._boxes = {levels: x for levels, x in list(boxes.items()) if x is None}
            self._boxes[key] = box
        if box is None or levels.max() > _MOST_LEVELS:
            raise TooLargeError(f"the projection needs more than {MAX_STATES:,} states")
        return box

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_boxes": {}}

    def _chain(self, box: _Box, points: Reals) -> Chain:
        leaves = self._binding.free(points) | box.leaves
        rates = np.empty((len(box.lattice.states), len(self._rates), len(points)))
        for k, rate in enumerate(self._rates):
            rates[:, k].T[...] = evaluate(rate, leaves)
        return Chain(box.lattice, rates)

    def _distributions(self, chain: Chain, control: Control) -> tuple[list[Reals], list[Reals]]:
        """At each snapshot, with what has left by each side. It ends early if too much has."""
        times = [snapshot.time for snapshot in self.snapshots]
        chain.require_affordable(max((t for t in times if t < math.inf), default=0))
        here, lost, now = chain.start(), np.zeros(len(self._kept)), 0.0
        found, losses = [], []
        for time in times:
            if time == math.inf:
                here = chain.eventually()
                lost = (chain.outflow > 0) @ here[:, 0]
                self._require_sound(chain, here[:, 0])
            for piece in chain.pieces(time - now) if time < math.inf else ():
                control.attend(0, None)
                if control.stop_reason:
                    raise ProjectionError(control.stop_reason)
                here, stays = chain.advance(here, piece)
                lost = lost + chain.outflow @ stays
                self._require_sound(chain, stays / piece)
                if lost.sum() > 2 * self._tolerance:
                    return [], [lost]
            found.append(here)
            losses.append(lost)
            now = time
        return found, losses

    def _require_sound(self, chain: Chain, shares: Reals) -> None:
        if (weights := shares @ chain.is_faulty[:, :, 0]).max() > 0:
            raise ProjectionError(
                f"`{self._channels[weights.argmax()]}` has a propensity that is negative or not a "
                "number, or would make a count negative"
            )

    def _density(self, box: _Box, snapshot: _Snapshot, point: Reals) -> tuple[Any, Reals]:
        """[distinct cell][observed state], over the row's greatest, and the costs of those."""
        if snapshot.time in box.densities:
            return box.densities[snapshot.time]
        free, count = self._free(point), len(snapshot.repeats)
        size, blocks, least = max(_BLOCK // box.margin.shape[0], 1), [], []
        for first in range(0, count, size):
            costs = np.zeros((box.margin.shape[0], min(size, count - first)))
            for part in snapshot.parts:
                if (present := (rows := part.rows[first : first + size]) >= 0).any():
                    leaves = free | box.seen | part.reading.leaves(free, rows[present])
                    costs[:, present] += evaluate(part.cost, leaves)
            costs[np.isnan(costs)] = math.inf
            least.append(costs.min(0))
            blocks.append(np.exp(np.nan_to_num(least[-1] - costs, nan=-math.inf)).T)
            if self._is_fixed:
                blocks[-1] = sparse.csr_array(blocks[-1])
        matrix = sparse.vstack(blocks, "csr") if self._is_fixed else np.vstack(blocks)
        if self._is_fixed:
            box.densities[snapshot.time] = matrix, np.concatenate(least)
        return matrix, np.concatenate(least)

    def _free(self, point: Reals) -> dict[Expr, Reals]:
        return {name: x[0] for name, x in self._binding.free(point[None]).items()}

    def settle(self, point: Reals, control: Control) -> tuple[_Box, list[Reals]]:
        """The first box that is large enough, with the distribution at each snapshot."""
        levels = self._levels
        while True:
            chain = self._chain(box := self._box(levels), point[None])
            found, losses = self._distributions(chain, control)
            if not found:
                leaks = losses[0] / losses[0].sum()
                levels = levels + (leaks > 1e-3) + (losses[0] > 0.01)
                continue
            is_short = np.zeros(len(levels), bool)
            for snapshot, here, lost in zip(self.snapshots, found, losses, strict=True):
                is_short |= self._short_sides(box, chain, snapshot, point, here[:, 0], lost)
            if not is_short.any():
                return box, found
            levels = levels + is_short

    def _short_sides(
        self, box: _Box, chain: Chain, snapshot: _Snapshot, point: Reals, here: Reals, lost: Reals
    ) -> Flags:
        density, _ = self._density(box, snapshot, point)
        edges = (chain.outflow > 0).T * here[:, None]
        chances = density @ (box.margin @ np.column_stack([here, edges]))
        allowed = self._tolerance * max(chances[:, 0].min(), _UNLIKELY) / len(lost)
        # A cell that is explained by states at the edge may be explained better beyond it.
        is_edgy = (chances[:, 1:] > self._tolerance * chances[:, :1]).any(0)
        is_short = (lost > allowed) | (is_edgy & (lost > 0) & (chances[:, 0].min() < _UNLIKELY))
        if not (is_short.any() or chances[:, 0].all()):
            is_open = edges.any(0) & np.isin(self._kept, self._observed)
            is_beyond = any(
                part.reading.series.values[part.members].max() > self._means(box, part, point).max()
                for part in snapshot.parts
            )
            if is_beyond and is_open.any():
                return np.asarray(is_open)
            part = next(x for x in snapshot.parts if x.rows[chances[:, 0].argmin()] >= 0)
            series, row = part.reading.series, part.rows[chances[:, 0].argmin()]
            raise ProjectionError(
                f"the model gives no chance to the cell of `{series.dataset}` that has "
                f"`{series.observable}` = {series.values[row]:g} at time {snapshot.time:g}"
            )
        return np.asarray(is_short)

    def _means(self, box: _Box, part: _Part, point: Reals, of: Expr | None = None) -> Reals:
        """[observed state][distinct cell, or just one]"""
        free = self._free(point)
        leaves = {**free, **box.seen, **part.reading.leaves(free, part.rows[part.rows >= 0])}
        leaves[TIME] = leaves[TIME][:1]
        return np.zeros((box.margin.shape[0], 1)) + evaluate(of or part.mean, leaves)  # type: ignore[no-any-return]

    def costs(self, box: _Box, first: list[Reals], points: Reals, control: Control) -> list[Reals]:
        """For each snapshot, [distinct cell][point]. All points use the first one's box."""
        chain = self._chain(box, points) if len(points) > 1 else None
        found = self._distributions(chain, control)[0] if chain else first
        costs = []
        for snapshot, here in zip(self.snapshots, found, strict=True):
            seen, columns = box.margin @ here, []
            for k, point in enumerate(points[:1] if self._is_fixed else points):
                density, least = self._density(box, snapshot, point)
                mine = seen if self._is_fixed else seen[:, k : k + 1]
                columns.append(least[:, None] - np.log(density @ mine))
            costs.append(np.hstack(columns))
            if chain:
                is_faulty = np.asarray(chain.is_faulty.any(1))
                costs[-1][:, (is_faulty & ~is_faulty[:, :1]).any(0)] = math.nan
        return costs

    def fill_moments(self, box: _Box, found: list[Reals], point: Reals, out: Reals) -> None:
        """The mean and the sd of each measurement."""
        for snapshot, here in zip(self.snapshots, found, strict=True):
            seen = box.margin @ here[:, 0]
            for part in snapshot.parts:
                means, sds = (self._means(box, part, point, x) for x in (part.mean, part.sd))
                mean = seen @ means
                sd = np.sqrt(seen @ np.nan_to_num((means - mean) ** 2 + sds**2))
                moments = np.zeros((2, len(part.rows)))
                moments[0, part.rows >= 0], moments[1, part.rows >= 0] = mean, sd
                out[:, part.reading.first + part.members] = moments[:, part.kinds]


def _components(*exprs: Expr) -> list[int]:
    return sorted(node.value for node in find("state", *exprs))


def _formulas(reading: Reading) -> tuple[Expr, Expr, Expr]:
    """The negative log density, the mean and the sd."""
    noise = reading.noise
    if reading.is_exact:
        gap = make("abs", MEASURED - noise.predicted)
        is_equal = make("le", gap, 1e-9 * make("abs", noise.predicted))
        return make("select", is_equal, 0, math.inf), noise.predicted, noise.sd
    cost, is_scaled = density_terms(noise), noise.predicted is not reading.model.args[0]
    if reading.model.family == "normal" and not is_scaled:
        # Noise that is proportional to the signal vanishes with it.
        at_zero = make("select", make("eq", MEASURED, noise.predicted), 0, math.inf)
        cost = make("select", make("eq", noise.sd, 0), at_zero, cost)
    is_relative = reading.model.family == "normal" and is_scaled
    return cost, noise.predicted, noise.sd * noise.predicted if is_relative else noise.sd


def _snapshots(readings: list[Reading], formulas: list[Any]) -> list[_Snapshot]:
    found = []
    for time in np.unique(np.concatenate([x.series.times for x in readings])).tolist():
        members = [np.flatnonzero(x.series.times == time) for x in readings]
        cells = np.unique(
            np.concatenate([x.cells[m] for x, m in zip(readings, members, strict=True)])
        )
        rows, keys = np.full((len(readings), len(cells)), -1), []
        for k, (reading, chosen) in enumerate(zip(readings, members, strict=True)):
            rows[k, np.searchsorted(cells, reading.cells[chosen])] = chosen
            for column in reading.columns.values():
                labels = [x.digest for x in column] if isinstance(column, list) else column
                keys.append(np.where(rows[k] < 0, -1, np.unique(labels, False, True)[1][rows[k]]))
        _, firsts, kinds, repeats = np.unique(np.array(keys).T, True, True, True, axis=0)
        parts = [
            _Part(reading, cost, mean, sd, mine[firsts], mine[mine >= 0], kinds.ravel()[mine >= 0])
            for reading, (cost, mean, sd), mine in zip(readings, formulas, rows, strict=True)
            if mine.max() >= 0
        ]
        found.append(_Snapshot(time, parts, repeats))
    return found

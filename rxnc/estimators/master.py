"""The chemical master equation on the states that can be reached within a box."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from rxnc.runtime.abi import ENTRY
from rxnc.runtime.kernel import Reals, address
from rxnc.runtime.loading import load_function

MAX_STATES = 200_000
MAX_UPDATES = 2e9
"""States times reactions times steps, for one solution."""
_LANES = 8
_MOST_JUMPS = 4096
"""Expected in one call of the kernel."""
_SHIFT, _ITERATIONS = 1e-10, 4

Counts = NDArray[np.int64]


class ProjectionError(Exception):
    """Why there is no distribution at one point."""


class TooLargeError(ProjectionError):
    pass


class Move(NamedTuple):
    needs: tuple[int, ...]
    """Of each species, for the propensity not to be 0."""
    change: tuple[int, ...]


class Lattice:
    """The states in the order of a search from `start`, which is the first."""

    def __init__(self, start: tuple[int, ...], moves: Sequence[Move], tops: Sequence[int]) -> None:
        places, found, targets = {start: 0}, [start], []
        for counts in found:
            for needs, change in moves:
                reached = tuple(map(operator.add, counts, change))
                if any(map(operator.lt, counts, needs)) or min(reached) < 0:
                    targets.append(-1)
                elif reached in places:
                    targets.append(places[reached])
                elif any(map(operator.gt, reached, tops)):
                    targets.append(-1)
                else:
                    targets.append(places.setdefault(reached, len(found)))
                    found.append(reached)
            if len(found) > MAX_STATES:
                break
        self.is_too_large = len(found) > MAX_STATES
        if self.is_too_large:
            return
        self.states: Counts = np.array(found)
        self.targets: Counts = np.array(targets, np.int64).reshape(len(found), len(moves))
        """[state][move], or -1."""
        reached_all = self.states[:, None] + np.array([move.change for move in moves])
        self.is_impossible = (reached_all < 0).any(2)
        self.leaves = (reached_all > np.array(tops)) & ~self.is_impossible[:, :, None]
        """[state][move][species]: whether it passes that side of the box."""
        self.sources = np.repeat(np.arange(len(found))[:, None], len(moves) + 1, axis=1)
        """[state][move], and last the state itself, which also stands in for none."""
        origin, move = np.nonzero(self.targets >= 0)
        self.sources[self.targets[origin, move], move] = origin
        self.depth = int(np.ptp(self.states, axis=0).sum())


@functools.cache
def _kernel(entries: int, lanes: int) -> Callable[..., int]:
    from rxnc.compiler.codegen.machine import Module
    from rxnc.compiler.codegen.target import host
    from rxnc.compiler.kernels import uniformisation

    module = Module(uniformisation.write(entries, lanes, host()), host())
    return load_function(module.object_code(), ENTRY, uniformisation.POINTERS)


class Chain:
    """The lattice's rates at several nearby points, which are along the last axis of all arrays."""

    def __init__(self, lattice: Lattice, propensities: Reals) -> None:
        """`propensities` is [state][move][point]."""
        self.lattice = lattice
        is_wrong = ~(np.isfinite(propensities) & (propensities >= 0))
        is_wrong |= lattice.is_impossible[:, :, None] & (propensities > 0)
        self.is_faulty = is_wrong
        """It matters only if such a state is reached."""
        self.rates = np.where(is_wrong, 0.0, propensities)
        self.exits = self.rates.sum(1)
        self.pace = float(self.exits.max()) or 1.0
        self.outflow = np.einsum("sm,smk->ks", self.rates[:, :, 0], lattice.leaves)
        """[species][state], at the first point."""

    def start(self) -> Reals:
        found = np.zeros(self.exits.shape)
        found[0] = 1
        return found

    def require_affordable(self, duration: float) -> None:
        if self.lattice.sources.size * self.pace * duration > MAX_UPDATES:
            raise TooLargeError(
                f"the master equation would take over {MAX_UPDATES:.0e} updates, with "
                f"{len(self.exits):,} states and up to {self.pace * duration:.3g} jumps"
            )

    @functools.cached_property
    def _matrices(self) -> list[Reals]:
        """Of one jump at the rate `pace`, for each group of lanes."""
        sources, count = self.lattice.sources[:, :-1], self.exits.shape[1]
        is_real = sources != np.arange(len(sources))[:, None]
        inflow = self.rates[sources, np.arange(sources.shape[1])] * is_real[:, :, None]
        whole = np.hstack([inflow, self.pace - self.exits[:, None]]) / self.pace
        lanes = 1 if count == 1 else _LANES
        whole = np.pad(whole, ((0, 0), (0, 0), (0, -count % lanes)))
        return [np.ascontiguousarray(whole[..., i : i + lanes]) for i in range(0, count, lanes)]

    def pieces(self, duration: float) -> list[float]:
        count = math.ceil(self.pace * duration / _MOST_JUMPS)
        return [duration / max(count, 1)] * count

    def advance(self, before: Reals, duration: float) -> tuple[Reals, Reals]:
        """The probabilities later, less all that has left the box, and the time that the first
        point is expected to spend in each state. Every term is positive, so even tiny
        probabilities keep their digits."""
        mean, lattice = self.pace * duration, self.lattice
        jumps = np.arange(int(mean + 10 * math.sqrt(mean)) + 20 + min(lattice.depth, 150))
        chances = np.exp(jumps * math.log(mean) - mean - special.gammaln(jumps + 1))
        chances /= chances.sum()
        beyond = np.append(np.cumsum(chances[:0:-1])[::-1], 0.0)
        weights, sizes = np.column_stack([chances, beyond]), np.array([len(before), len(jumps)])
        weights[weights < 1e-250] = 0.0
        sums = []
        for i, matrix in enumerate(self._matrices):
            states, entries, lanes = matrix.shape
            vectors, mine = np.zeros((4, states, lanes)), before[:, i * lanes : (i + 1) * lanes]
            vectors[0, :, : mine.shape[1]] = mine
            _kernel(entries, lanes)(
                *map(address, (sizes, lattice.sources, matrix, weights, vectors))
            )
            sums.append(vectors[2:, :, : mine.shape[1]])
        return np.hstack([x[0] for x in sums]), sums[0][1, :, 0] / self.pace

    def eventually(self) -> Reals:
        """The limit in time if nothing may leave the box, by inverse iteration from the start."""
        from scipy.sparse.linalg import splu

        origin, move = np.nonzero(self.lattice.targets >= 0)
        targets, found = self.lattice.targets[origin, move], self.start()
        size = len(found)
        for i in range(found.shape[1]):
            flow = sparse.csc_array((self.rates[origin, move, i], (targets, origin)), (size, size))
            matrix = sparse.diags_array(flow.sum(axis=0) + _SHIFT * self.pace) - flow
            factors = splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0)
            for _ in range(_ITERATIONS):
                before, solved = found[:, i].copy(), np.maximum(factors.solve(found[:, i]), 0)
                found[:, i] = solved / solved.sum()
            if np.abs(found[:, i] - before).sum() > 1e-8:
                raise ProjectionError("the distribution does not settle")
        return found

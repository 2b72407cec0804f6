"""The probability of a rare event: a sum over the routes to it, each by the method that suits."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rxnc.runtime.rare.splitting import Splitting
from rxnc.runtime.rare.strata import Strata
from rxnc.runtime.rare.trials import DeclinedError, Found, Ledger, Sampler, refine_parts
from rxnc.runtime.smc.intervals import Interval, special

_ALPHA_SPENT = 0.5
"""The rest is kept for the normal approximation, which flatters skewed samples."""
_FREEDOM, _MOST_UNSEEN = 31, 0.01


class Route(NamedTuple):
    importance: Callable[[float], Strata] | None
    """Takes the probability below which a bound will do. None if the engine has no weights."""
    splitting: Callable[[], Splitting]


class Summed(NamedTuple):
    estimate: float
    interval: Interval
    ess: float
    is_bound: bool
    """Whether all that is known is that the probability is below the interval's upper end."""


def _quantile(alpha: float, freedom: float) -> float:
    return -float(special().stdtrit(freedom, alpha * _ALPHA_SPENT / 2))


class _Way:
    """One route. Importance sampling is the quicker, but can miss a mechanism without any sign of
    it in the weights, so a little splitting must not find the event much more likely."""

    def __init__(self, route: Route, method: str | None, floor: float, ledger: Ledger) -> None:
        self._route, self._method, self._floor, self._ledger = route, method, floor, ledger
        self._splitting: Splitting | None = None
        self._importance: Strata | None = None
        self.sampler: Sampler | None = None
        self._refusals: list[str] = []

    def refine(self, spread: float) -> Found:
        if self._route.importance and self._method != "splitting" and not self._refusals:
            try:
                is_new = self.sampler is None
                self._importance = self._importance or self._route.importance(self._floor)
                self.sampler = self._importance
                found = self.sampler.refine(spread)
                if is_new:
                    self._confirm(found)
                return found
            except DeclinedError as refusal:
                self._refusals.append(f"importance sampling {refusal}")
                if self._method or self._ledger.control.stop_reason:
                    raise DeclinedError(self._refusals[0]) from None
        try:
            self.sampler = self._splitting = self._splitting or self._route.splitting()
            found = self.sampler.refine(spread)
            if self._importance and self._importance.unseen > _MOST_UNSEEN * found.estimate:
                raise DeclinedError("cannot see the paths in which a very slow reaction fires")
            return found
        except DeclinedError as refusal:
            raise DeclinedError(", and ".join([*self._refusals, f"splitting {refusal}"])) from None

    def _confirm(self, found: Found) -> None:
        if found.is_bound:
            return
        try:
            self._splitting = self._route.splitting()
        except DeclinedError:
            return
        if self._splitting.exceeds(found.estimate * (1 + 3 * found.spread)):
            raise DeclinedError("missed paths to the event that splitting found")


class Routes:
    def __init__(
        self,
        divisions: Sequence[Sequence[Route]],
        method: str | None,
        ledger: Ledger,
        floor: float,
        is_approximate: bool,
    ) -> None:
        """Each division covers the whole event. The next is tried if one has a route that leads
        nowhere, as the lower side of `abs` may."""
        self._is_approximate, self._floor = is_approximate, floor
        self._divisions, self._method, self.ledger = list(divisions), method, ledger
        self._ways: list[_Way] = []

    @property
    def method(self) -> str:
        names = {way.sampler.name for way in self._ways if way.sampler}
        return "splitting" if "splitting" in names else "importance"

    def refine(self, relative_error: float, alpha: float) -> Summed:
        """Both ends of the interval are within a factor `1 + relative_error` of the estimate."""
        spread = math.log1p(relative_error) / _quantile(alpha, _FREEDOM)
        while True:
            try:
                parts = refine_parts(
                    self._refine_route, len(self._divisions[0]), self._floor, spread
                )
                break
            except DeclinedError:
                if len(self._divisions) == 1 or self.ledger.control.stop_reason:
                    raise
                self._divisions, self._ways = self._divisions[1:], []
        if self._is_approximate:
            # Far in the tail, the engine's own error may exceed a spread that came out small.
            parts = [x._replace(spread=max(x.spread, spread)) for x in parts]
        return _summed(parts, alpha)

    def _refine_route(self, place: int, floor: float, spread: float) -> Found:
        if place == len(self._ways):
            route, method = self._divisions[0][place], self._method
            if len(self._divisions) > 1 and route.importance:
                # Splitting is slow to give up on an impossible route.
                method = method or "importance"
            self._ways.append(_Way(route, method, floor, self.ledger))
        return self._ways[place].refine(spread)


def _summed(parts: Sequence[Found], alpha: float) -> Summed:
    def ends(found: Sequence[Found]) -> tuple[float, float, float]:
        total = sum(x.estimate for x in found)
        if not total:
            return 0.0, 0.0, 0.0
        spread = math.hypot(*(x.spread * x.estimate / total for x in found))
        factor = math.exp(spread * _quantile(alpha, min(x.freedom for x in found)))
        return total / factor, total, min(total * factor, 1.0)

    lower, estimate, _ = ends([x for x in parts if not x.is_bound])
    _, total, upper = ends(parts)
    ess = 1 / sum((x.estimate / total) ** 2 / x.ess for x in parts)
    return Summed(estimate, (lower, upper), ess, not estimate)

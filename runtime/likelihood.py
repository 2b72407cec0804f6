"""What fitting and sampling need of a model with its data."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Protocol

from rxnc.runtime.control import Control
from rxnc.runtime.kernel import Reals


class Detail(IntEnum):
    """How much to work out. Each level includes those below it."""

    VALUE = 0
    GRADIENT = 1
    CURVATURE = 2


@dataclass
class Evaluation:
    """A row for each point. Derivatives are with respect to the parameters' natural values."""

    nllh: Reals
    """The negative log-likelihood with all its constants; infinite where the model failed."""
    chi2: Reals
    gradient: Reals | None = None
    curvature: Reals | None = None
    """[point][parameter][parameter]: the Fisher information, which is the Gauss-Newton matrix JᵀJ
    of the scaled residuals plus the noise parameters' share. It is positive semidefinite."""
    failures: dict[int, str] = field(default_factory=dict)
    """Why, for each point that failed."""


@dataclass
class Predictions:
    """The measurements, in the data's order, beside what the model expects of them."""

    dataset: list[str]
    condition: list[str]
    observable: list[str]
    time: Reals
    measured: Reals
    predicted: Reals
    """[point][measurement], like the two below."""
    sd: Reals
    residuals: Reals
    """Scaled, so that `chi2` is the sum of their squares."""


class Likelihood(Protocol):
    """It can be pickled, and called from several threads. A point's result does not depend on the
    other points of the call, so fill the lanes by asking for many at once."""

    @property
    def names(self) -> tuple[str, ...]:
        """The free parameters, in the order of a point's entries."""

    @property
    def measurements(self) -> int: ...

    def evaluate(self, points: Reals, detail: Detail, control: Control) -> Evaluation: ...

    def predict(self, points: Reals, control: Control) -> Predictions: ...

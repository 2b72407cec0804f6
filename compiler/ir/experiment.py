"""A question about a model, as the statement asked it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnc.compiler.diagnostics import Span
from rxnc.compiler.ir.distributions import Distribution
from rxnc.compiler.ir.expr import Expr
from rxnc.compiler.ir.model import Model


class Recorded(NamedTuple):
    text: str
    """As typed, less the backticks around a lone name."""
    value: Expr


class Option(NamedTuple):
    """The right side of `with name = ...`. Each verb's option record judges it.

    A bare name or a quoted text is a `str`, and `true` and `false` are `bool`s. Only `record` is
    a list.
    """

    value: Expr | str | bool | Distribution | tuple[Recorded, ...]
    span: Span | None = None


class Setting(NamedTuple):
    """`name = value` for a parameter, a state, a `let` or the label of a reaction.

    Anything but an `Expr` is a batch: a list, `linspace(...)` or `geomspace(...)`.
    """

    name: str
    value: Expr | tuple[float, ...] | NDArray[np.float64]
    span: Span | None = None


class Bound(NamedTuple):
    op: str
    """`lt`, `le`, `gt` or `ge`."""
    threshold: Expr


@dataclass(frozen=True, eq=False)
class Experiment:
    verb: str
    span: Span
    """The whole statement, less its label."""
    label: str | None = None
    target: Expr | None = None
    """The formula of `P(...)` and of `monitor`, or the numeric path quantity of `E(...)`."""
    where: Expr | None = None
    """The formula of `E(q where ...)` and of `simulate ... where`."""
    bound: Bound | None = None
    until: Expr | None = None
    trace: Path | None = None
    """The file of `monitor ... on`. Symbols of `target` that the model lacks are its columns."""
    steady: tuple[Setting, ...] | None = None
    given: tuple[tuple[Setting, ...], ...] = ()
    """Groups are crossed with one another. A group of several comes from `zip(...)`."""
    options: Mapping[str, Option] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Program:
    model: Model
    experiments: tuple[Experiment, ...] = ()

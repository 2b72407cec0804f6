"""Bounds on how far a change of some parameters can scale each propensity, in any state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from rxnc.compiler.ir.dependence import fold_through
from rxnc.compiler.ir.expr import ONE, Expr, state
from rxnc.compiler.ir.influence import causes
from rxnc.compiler.ir.operators import OPERATORS, apply
from rxnc.compiler.ir.system import System

Elasticities = tuple[tuple[float, float], ...]
"""For each varied input k, the least and the greatest d ln|f| / d ln k."""


class Obstacle(Exception):
    """An input acts otherwise than by scaling propensities."""

    def __init__(self, position: int, channel: str | None = None) -> None:
        self.position, self.channel = position, channel


class _Facts(NamedTuple):
    elasticities: Elasticities
    is_not_negative: bool
    value: float | None = None
    """If it is the same throughout the search."""


def _scaled(bounds: Elasticities, factor: float) -> Elasticities:
    return tuple((min(factor * a, factor * b), max(factor * a, factor * b)) for a, b in bounds)


def _sum(left: Elasticities, right: Elasticities) -> Elasticities:
    return tuple((a + c, b + d) for (a, b), (c, d) in zip(left, right, strict=True))


def _hull(left: Elasticities, right: Elasticities) -> Elasticities:
    return tuple((min(a, c), max(b, d)) for (a, b), (c, d) in zip(left, right, strict=True))


def _moved(facts: _Facts) -> list[int]:
    return [i for i, bounds in enumerate(facts.elasticities) if any(bounds)]


def _combined(op: str, parts: list[_Facts]) -> Elasticities | None:
    first, last = parts[0].elasticities, parts[-1].elasticities
    if op in ("neg", "abs"):
        return first
    if op in ("mul", "div"):
        return _sum(first, last if op == "mul" else _scaled(last, -1))
    if op in ("add", "min", "max") and all(part.is_not_negative for part in parts):
        return _hull(first, last)
    if op == "select" and not _moved(parts[0]):
        return _hull(parts[1].elasticities, last)
    exponent = {"sqrt": 0.5, "pow": parts[-1].value}.get(op)
    return None if exponent is None else _scaled(first, exponent)


def _keeps_sign(op: str, parts: list[_Facts]) -> bool:
    signs = [part.is_not_negative for part in parts]
    if op in ("add", "mul", "div", "min", "select"):
        return all(signs[-2:])
    return (
        op in ("exp", "abs", "sqrt") or (op == "max" and any(signs)) or (op == "pow" and signs[0])
    )


def channels_by_elasticity(
    system: System,
    formulas: Sequence[Expr],
    varied: Sequence[Expr],
    row: Sequence[float],
    settled: Mapping[Expr, Expr],
) -> dict[Elasticities, list[int]]:
    """The channels whose rates depend on the `varied` inputs, which are not negative, grouped by
    their bounds. `row` has the other inputs' values. See `causes` for `settled`."""
    rateless = replace(system, channels=tuple(c._replace(rate=ONE) for c in system.channels))
    states = map(state, range(len(system.components)))
    elsewhere = causes(rateless, [*formulas, *states], settled)
    for position, node in enumerate(varied):
        if node in elsewhere:
            raise Obstacle(position)
    constant = ((0.0, 0.0),) * len(varied)

    def combine(node: Expr, parts: list[_Facts]) -> _Facts:
        if node in settled:
            return parts[0]
        if node in varied:
            return _Facts(tuple((float(node is x),) * 2 for x in varied), True)
        value = None
        if node.op in ("constant", "input"):
            value = node.value if node.is_constant else row[node.value]
        elif OPERATORS[node.op].function and all(part.value is not None for part in parts):
            value = apply(node.op, *(part.value for part in parts))
        if value is not None:
            return _Facts(constant, bool(value >= 0), float(value))
        if node.op == "state":
            return _Facts(constant, system.components[node.value].is_count)
        moved = [position for part in parts for position in _moved(part)]
        bounds = _combined(node.op, parts) if moved else constant
        if bounds is None:
            raise Obstacle(moved[0], channel.name)
        return _Facts(bounds, _keeps_sign(node.op, parts))

    def below(node: Expr) -> Sequence[Expr]:
        return [settled[node]] if node in settled else node.args

    groups: dict[Elasticities, list[int]] = {}
    known: dict[Expr, _Facts] = {}
    for index, channel in enumerate(system.channels):
        facts = fold_through(channel.rate, below, combine, known)
        if _moved(facts):
            groups.setdefault(facts.elasticities, []).append(index)
    return groups

"""Finds where conditions change inside a segment."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rxnc.compiler.codegen.lanes import Value
from rxnc.compiler.diagnostics import error
from rxnc.compiler.ir.expr import Expr
from rxnc.compiler.kernels.contracts import Segment


@contextmanager
def pieces(segment: Segment, conditions: Sequence[Expr]) -> Iterator[tuple[Segment, list[Value]]]:
    """Runs the block on each piece of the segment on which the conditions are constant, in order,
    with their truth there."""
    if not segment.is_constant(*conditions):
        raise error("conditions that change between reactions are not supported")
    point = segment.at(segment.start)
    yield segment, [point(condition) for condition in conditions]

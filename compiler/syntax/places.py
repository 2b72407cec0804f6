"""The places where an expression can stand, and what each of them allows."""

from __future__ import annotations

from typing import NamedTuple

from rxnc.compiler.diagnostics import SourceError
from rxnc.compiler.ir.dependence import Uses
from rxnc.compiler.syntax.tree import Node

FIXED = Uses.NOTHING
PER_RUN = Uses.RANDOM
INSTANT = Uses.RANDOM | Uses.CHANGE
WHOLE_PATH = INSTANT | Uses.PATH

_REASONS = {
    Uses.FORMULA: ("a temporal formula", "it belongs in a `property` or an experiment"),
    Uses.QUANTITY: ("a path quantity", "it belongs in a `property` or in `estimate E(...)`"),
    Uses.NOISE: ("noise", "it belongs in an equation, as in `x' = -x + s * noise(w)`"),
    Uses.COLUMN: ("a column of data", "it belongs in `observe`, or in the `given` of `data`"),
    Uses.DRAW: (
        "a random draw",
        "draw once for each run with `random name ~ ...`, or in an event, or after `after`",
    ),
}


class Place(NamedTuple):
    name: str
    """As the subject of a sentence."""
    allows: Uses
    hint: str | None = None
    """What to do instead, when something here changes with time."""
    is_read_at_start: bool = False
    """Whether `initial(...)` may stand here."""

    def refusal(self, node: Node, uses: Uses) -> SourceError:
        """`uses` is what `node` brings that is not allowed."""
        for use, (noun, hint) in _REASONS.items():
            if use & uses:
                return node.error(f"{self.name} cannot contain {noun}", hint)
        shown = node.span.text if node.end - node.start <= 40 else f"{node.span.text[:37]}..."
        if uses & Uses.CHANGE:
            return node.error(
                f"{self.name} must be constant, but `{shown}` changes during a run", self.hint
            )
        return node.error(f"{self.name} must be the same in every run, but `{shown}` is random")


def fixed(name: str) -> Place:
    return Place(name, FIXED, "use numbers and parameters")


TIME_BOUND = fixed("a time bound")

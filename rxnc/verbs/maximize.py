"""`maximize P(formula)` and `maximize E(quantity)`."""

from rxnc.optimizing import Options, queries, run

__all__ = ["Options", "queries", "run"]

"""`minimize P(formula)` and `minimize E(quantity)`."""

from rxnc.optimizing import Options, queries, run

__all__ = ["Options", "queries", "run"]

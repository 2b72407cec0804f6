"""Finds where conditions change inside a segment. `ranges` bounds expressions over part of one."""

from rxnc.compiler.kernels.crossings.locator import first_change, pieces, with_ties

__all__ = ["first_change", "pieces", "with_ties"]

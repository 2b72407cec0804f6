"""PEtab problems, versions 1 and 2. Their tables are read only when they are not in the cache."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from rxnc.compiler.formats.stored import read_cached
from rxnc.compiler.ir.model import Model
from rxnc.compiler.ir.problem import Problem


class Petab(NamedTuple):
    model: Model
    """With the parameter table's values and priors, and one data set whose source is the file."""
    problem: Problem
    files: tuple[Path, ...]
    """All that was read."""
    objective_priors: dict[str, bool]
    """The parameters whose priors a fit counts: whether each density is that of the logarithm."""


def is_petab(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def read_petab(path: Path) -> Petab:
    def read() -> tuple[Petab, tuple[Path, ...]]:
        from rxnc.compiler.formats.petab.reader import read_problem

        found = read_problem(path)
        return found, found.files

    return read_cached("petab", path, read)

"""What a kernel is asked to do: everything that shapes its code, and nothing else."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

from rxnc.compiler.ir.expr import Expr
from rxnc.compiler.ir.system import System


@dataclass(frozen=True, eq=False)
class Request:
    system: System
    inputs: int
    values: tuple[Expr, ...] = ()
    """Formulas and path quantities. Each run gives a number for each; a formula gives 1 or 0."""
    recorded: tuple[Expr, ...] = ()
    """What is sampled at the call's output times."""
    is_filtered: bool = False
    """Whether the first value is a formula that, once it is false, makes the rest worthless."""
    is_lone: bool = False
    """Whether there is only one run to do, so that further lanes would idle."""
    choices: tuple[tuple[str, Any], ...] = ()
    """Options that shape the code, by name. Numeric ones are `Run.setting`s instead."""

    def choice(self, name: str, default: Any = None) -> Any:
        return dict(self.choices).get(name, default)

    def fingerprint(self) -> str:
        def plain(x: Any) -> Any:
            if isinstance(x, Expr):
                return x.digest
            return [getattr(x, field.name) for field in dataclasses.fields(x)]

        return json.dumps(self, default=plain, check_circular=False)

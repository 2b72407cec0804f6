"""The `%%rxn` cell of IPython and Jupyter, which `%load_ext rxnc` adds."""

from __future__ import annotations

import functools
from typing import Any

from IPython.core import magic_arguments
from IPython.core.error import UsageError
from IPython.display import display

from rxnc.api import Model
from rxnc.compiler.syntax import reader
from rxnc.runtime.abi import RxnError


def register(shell: Any) -> None:
    cell = functools.update_wrapper(functools.partial(rxn, shell.user_ns), rxn)
    shell.register_magic_function(cell, "cell", "rxn")


@magic_arguments.magic_arguments()
@magic_arguments.argument("name", nargs="?", default="model", help="The variable for the model.")
@magic_arguments.argument("--extend", action="store_true", help="Add to the variable's model.")
@magic_arguments.argument("--seed", type=int, help="By default drawn and printed.")
@magic_arguments.argument("--threads", type=int, help="By default one for each core.")
def rxn(variables: dict[str, Any], line: str, cell: str) -> None:
    """Reads the cell as .rxn text, keeps the model in a variable, and runs its experiments."""
    arguments = magic_arguments.parse_argstring(rxn, line)
    name, earlier = arguments.name, variables.get(arguments.name)
    if not name.isidentifier():
        raise UsageError(f"`{name}` cannot be the name of a Python variable")
    # The first line of the cell, with `%%rxn`, counts in the line numbers of errors.
    text = f"\n{cell}"
    try:
        if not arguments.extend:
            model = Model(reader.parse_program(text, "<cell>"))
        elif isinstance(earlier, Model):
            model = Model(reader.extend(earlier.program.model, text, "<cell>"))
            model.results |= earlier.results
        else:
            raise UsageError(f"`{name}` holds no model to extend")
        variables[name] = model
        for result in model.run_all(seed=arguments.seed, threads=arguments.threads):
            display(result)
    except RxnError as fault:
        # IPython prints this one without a traceback.
        raise UsageError(f"\n{fault}") from None

"""What an experiment takes from priors and from earlier results: `across` and `given <label>`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rxnc.compiler.diagnostics import SourceError, did_you_mean, error
from rxnc.compiler.ir.distributions import Distribution
from rxnc.compiler.ir.experiment import Experiment, Reference, Setting
from rxnc.compiler.ir.expr import Expr, constant
from rxnc.compiler.ir.model import Model
from rxnc.given import Groups
from rxnc.runtime.kernel import Reals
from rxnc.runtime.results import Result


def _all(experiment: Experiment) -> tuple[Reference, ...]:
    across = experiment.across
    return (
        (*experiment.given_results, across)
        if isinstance(across, Reference)
        else experiment.given_results
    )


def has_any(experiment: Experiment) -> bool:
    return bool(_all(experiment))


def _unknown(reference: Reference, labels: Iterable[str]) -> SourceError:
    message = f"no experiment labelled `{reference.label}` has given a result before this one"
    return error(message, reference.span, did_you_mean(reference.label, labels))


def check_order(experiments: Sequence[Experiment], done: Iterable[str]) -> None:
    labels = set(done)
    for experiment in experiments:
        for reference in _all(experiment):
            if reference.label not in labels:
                raise _unknown(reference, sorted(labels))
        labels.add(experiment.label or "")


def _field(reference: Reference, earlier: Mapping[str, Result], name: str, verbs: str) -> Any:
    if reference.label not in earlier:
        raise _unknown(reference, earlier)
    value = getattr(earlier[reference.label], name, None)
    if not value:
        raise error(
            f"`{reference.label}` has no {name}: it must be a finished {verbs}", reference.span
        )
    return value


def parameters(experiment: Experiment, earlier: Mapping[str, Result]) -> Groups:
    """A result's `parameters` map names to values. Copies made by `per` are not in the model."""
    values: dict[str, float] = {}
    for reference in experiment.given_results:
        values |= _field(reference, earlier, "parameters", "`fit`, `maximize` or `minimize`")
    return [[Setting(name, constant(x))] for name, x in values.items() if not name.endswith("]")]


def posterior(experiment: Experiment, earlier: Mapping[str, Result]) -> Mapping[str, Reals]:
    """A result's `draws` map names to equally weighted samples."""
    if not isinstance(experiment.across, Reference):
        return {}
    draws = _field(experiment.across, earlier, "draws", "`infer`")
    return {name: samples.ravel() for name, samples in draws.items()}


def drawn(model: Model, experiment: Experiment, given: Groups) -> dict[str, Expr]:
    """The formulas that draw the names of `across` afresh for each run."""
    if isinstance(experiment.across, Reference):
        return {}
    formulas = {}
    for name, interval, span in experiment.across:
        if any(setting.name == name for group in given for setting in group):
            raise error(f"`{name}` is both given and drawn by `across`", span)
        prior = model.parameters[name].prior if name in model.parameters else None
        distribution = Distribution("uniform", interval) if interval else prior
        if distribution is None:
            raise error(f"`{name}` has no prior to draw from", span, f"write `{name} in [lo, hi]`")
        formulas[name] = distribution.draw(name, "random")
    return formulas

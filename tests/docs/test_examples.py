"""Every example runs. Other tests check their answers, so here each experiment is cut short."""

from pathlib import Path

import pytest

import rxnc
from rxnc import references

EXAMPLES = Path(__file__).parents[2] / "examples"
# Cut short, these may have no answer at all. They are only checked, as is what builds on them.
SEARCHES = {"maximize", "minimize", "fit", "profile", "infer"}


@pytest.mark.parametrize("path", sorted(EXAMPLES.rglob("*.rxn")), ids=lambda path: path.stem)
def test_an_example_runs(path):
    model = rxnc.load(path)
    assert model.program.model.states
    for plan in model.plans(model.program.experiments):
        if plan.experiment.verb not in SEARCHES and not references.labels_used(plan.experiment):
            result = model.run(plan.statement, seed=1, threads=1, time_limit=0.1)
            assert result.to_dict()["kind"] == plan.experiment.verb
            assert result.describe()

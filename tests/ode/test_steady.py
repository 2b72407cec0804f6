import math

import numpy as np
import pytest

import rxnc

RELAXING = "param u = 5\nvar x = 0\nx' = u - x"


def start_of(text, clause="from steady()", **options):
    result = rxnc.compile(text).run(f"simulate until 1 {clause}", points=2, **options)
    return {name: path[..., 0] for name, path in result.mean.items()}


@pytest.mark.parametrize(
    ("given", "expected"), [("", 5 - 3 / math.e), ("given x = 0", 5 - 5 / math.e)]
)
def test_the_experiment_starts_at_rest_unless_it_resets(given, expected):
    result = rxnc.compile(RELAXING).run(f"simulate until 1 from steady(u = 2) {given}")
    assert result.mean["x"][-1] == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("seed", [0.1, 1e-30])
def test_the_state_found_is_the_one_approached(seed):
    assert start_of("var x = 0.5\nx' = x * (1 - x)", f"from steady(x = {seed})")[
        "x"
    ] == pytest.approx(1, rel=1e-9)


def test_totals_are_conserved_across_twelve_orders_of_rates():
    text = "engine ode\nspecies A = 3, B = 0, C = 0\nA <-> B @ 1e6, 2e6\nB <-> C @ 1e-6, 1e-6"
    assert list(start_of(text).values()) == pytest.approx([1.5, 0.75, 0.75], rel=1e-5)


def test_a_cycle_keeps_its_total():
    text = "engine ode\nspecies A = 1, B = 0, C = 0\nA -> B @ 1\nB -> C @ 3\nC -> A @ 7"
    assert list(start_of(text).values()) == pytest.approx(np.array([21, 7, 3]) / 31, rel=1e-8)


@pytest.mark.parametrize("slope", ["-x", "-x^2", "0 * x - sqrt(x)"])
def test_what_dies_away_rests_at_zero(slope):
    assert abs(start_of(f"var x = 1\nx' = {slope}")["x"]) < 1e-10


@pytest.mark.parametrize(
    "equations",
    [
        "x' = 1",
        "x' = exp(-x)",
        "x' = y\ny' = -x",
        "x' = 1e-9\ny' = 1e3 * (1 - y)",
        "x' = y\ny' = (1 - x^2) * y - x",
    ],
)
def test_no_steady_state_is_reported(equations):
    with pytest.raises(rxnc.RxnError, match=r"no steady state is reached: `[xy]` still changes"):
        start_of(f"var x = 1, y = 0\n{equations}")


def test_each_row_of_a_batch_has_its_own_rest_or_failure():
    model = rxnc.compile("param u = 5, k = 1\nvar x = 0\nx' = u - k * x")
    result = model.run("simulate until 1 from steady(u = 3 * k + 2) given k = [1, 0, 4]")
    np.testing.assert_allclose(result.mean["x"][:, 0], [5, np.nan, 3.5], rtol=1e-8)
    assert list(result.failures) == [1]
    assert "no steady state" in result.failures[1]


def test_the_clock_stands_at_zero():
    text = "var x = 0\nlet u = if time < 0.5 then 2 else 9\nx' = u - x\nat 0.7: x = 0"
    assert start_of(text)["x"] == pytest.approx(2)
    assert start_of(text, "from steady(u = 4)")["x"] == pytest.approx(4)


def test_a_var_that_never_changes_counts_as_a_parameter():
    model = rxnc.compile("param x0 = 8\nvar x = x0, u = 1\nx' = u - x")
    result = model.run("simulate until 1 from steady(u = 3)")
    assert result.mean["x"][-1] == pytest.approx(1 + 2 / math.e)


def test_counts_are_rounded_within_the_conservation_laws():
    text = "species A = 1, B = 0, C = 0, M = 0\nA -> B @ 1\nB -> C @ 1.1\nC -> A @ 1.2"
    text += "\n-> M @ 10.6\nM -> @ 1"
    assert start_of(text, seed=1) == {"A": 1, "B": 0, "C": 0, "M": 11}


def test_random_values_are_refused():
    text = "random u ~ normal(1, 1)\nvar x = 0\nx' = u - x"
    with pytest.raises(rxnc.RxnError, match="differ from run to run"):
        start_of(text)
    assert start_of(text, "from steady(u = 2)")["x"] == pytest.approx(2)


@pytest.mark.parametrize("slope", ["2 - delay(x, 1)", "1 + delay(x, 200) / 2 - x"])
def test_a_lag_is_waited_out(slope):
    assert start_of(f"var x = 0\nx' = {slope}")["x"] == pytest.approx(2, rel=1e-5)

from pathlib import Path

import pytest

from rxnc.compiler.ir.distributions import Distribution
from rxnc.compiler.ir.experiment import Bound, Recorded
from rxnc.compiler.ir.expr import ONE, as_number, constant, make, symbol
from rxnc.compiler.syntax.reader import extend
from support.models import model_of

A, K = symbol("A"), symbol("k")
HIGH = make("eventually", 0, 1, make("gt", A, 5))


def experiment(text, **keywords):
    model = model_of("""species A = 1, `Ca2+` = 0
        param k = 1, j = 1
        property high = F[0, 1] (A > 5)
        decay: A -> @ k""")
    (result,) = extend(model, text, **keywords).experiments
    return result


def test_a_label_is_not_part_of_the_statement():
    result = experiment("first:  simulate until 2 * k where high  # note")
    assert (result.verb, result.label) == ("simulate", "first")
    assert result.span.text == "simulate until 2 * k where high"
    assert (result.until, result.where) == (2 * K, HIGH)


def test_targets():
    assert experiment("estimate P(high)").target is HIGH
    assert experiment("estimate E(high)").target is as_number(HIGH)
    conditional = experiment("estimate E(at[2](A) / k where high)")
    assert (conditional.target, conditional.where) == (make("at", 2, 2, A) / K, HIGH)
    assert experiment("check P(high) < 1e-9").bound == Bound("lt", constant(1e-9))


def test_a_monitor_takes_unknown_names_for_columns():
    result = experiment('monitor signal > k on "trace.csv"', folder=Path("data"))
    assert result.target is make("gt", symbol("signal"), K)
    assert result.trace == Path("data/trace.csv")


def test_given_and_steady():
    result = experiment(
        "simulate until 1 from steady(k = 0) "
        "given decay = 0, A = [1, -2], zip(k = linspace(0, 1, 3), j = geomspace(1, 100, 3))"
    )
    assert [setting[:2] for setting in result.steady] == [("k", constant(0))]
    assert [[setting[:2] for setting in group] for group in result.given] == [
        [("decay", constant(0))],
        [("A", (1, -2))],
        [("k", (0, 0.5, 1)), ("j", pytest.approx((1, 10, 100)))],
    ]
    assert experiment("simulate until 1 from steady()").steady == ()
    assert experiment("simulate until 1").steady is None


def test_options():
    result = experiment(
        'simulate until 1 with engine = ode, a = "x y", b = true, runs = 1e3, '
        "prior = beta(1, 1), record = [`Ca2+`, A+k]"
    )
    assert {name: option.value for name, option in result.options.items()} == {
        "engine": "ode",
        "a": "x y",
        "b": True,
        "runs": constant(1000),
        "prior": Distribution("beta", (ONE, ONE)),
        "record": (Recorded("Ca2+", symbol("Ca2+")), Recorded("A+k", A + K)),
    }

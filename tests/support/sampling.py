"""Comparisons within four standard errors: a correct program fails one in 16,000 seeds."""

import math

import rxnc

DECAY = "species A = 1\nA -> @ 1\n"


def assert_probability(text, formula, expected, runs=40_000, **options):
    found = rxnc.compile(text).estimate(f"P({formula})", runs=runs, seed=1, **options).estimate
    assert abs(found - expected) <= 4 * math.sqrt(expected * (1 - expected) / runs), found


def assert_final_mean(text, name, until, expected, runs=40_000, **options):
    result = rxnc.compile(text).simulate(
        until, runs=runs, points=1, seed=1, record=[name], **options
    )
    mean, sd = result.mean[name][-1], result.sd[name][-1]
    assert abs(mean - expected) <= 4 * sd / math.sqrt(runs), mean
    return result


def answer(result):
    """All of a result that a seed decides."""
    return {key: value for key, value in result.to_dict().items() if key != "seconds"}

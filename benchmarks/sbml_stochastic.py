"""Runs the SBML Test Suite's stochastic cases (DSMTS, by Evans, Gillespie and Wilkinson).

    python benchmarks/sbml_stochastic.py                    # every case, 10,000 runs of the SSA
    python benchmarks/sbml_stochastic.py 00028 --engine hybrid

The suite allows each mean 3 standard errors and each variance 5, so a correct simulator misses at
a few of a case's 50 times. Those misses go together, since one set of paths makes them all. A case
with any is run on fresh seeds, and is wrong if one time is missed on the same side in every try.
"""

import argparse
import csv
import sys
from pathlib import Path

import numpy as np

import rxnc

DATA = Path(__file__).parents[2] / "shared" / "data" / "sbml-stochastic"
RUNS, TRIES = 10_000, 3


def misses(case, seed, runs=RUNS, **options):
    """For each statistic at each time: -1 or 1 where it is outside the suite's range, else 0."""
    lines = (line.partition(":") for line in (case / "settings.txt").read_text().splitlines())
    settings = {key: [x.strip(" ()") for x in text.split(",")] for key, _, text in lines}
    with (case / "results.csv").open(newline="") as file:
        header, *rows = filter(None, csv.reader(file))
    exact = dict(zip(map(str.strip, header), np.array(rows, float).T, strict=True))
    model = rxnc.load(case / "model.xml")
    is_amount = set(settings["amount"]) & model.program.model.locations.keys()
    record = {x: f"amount(`{x}`)" if x in is_amount else f"`{x}`" for x in settings["variables"]}
    result = model.simulate(
        exact["time"][-1],
        points=len(rows),
        runs=runs,
        record=[*record.values()],
        seed=seed,
        **options,
    )
    sides = []
    for name, text in record.items():
        mean, sd = exact[f"{name}-mean"], exact[f"{name}-sd"]
        # Where the exact spread is 0, anything but rounding is a miss.
        scale = np.maximum(sd, 1e-9)
        z = np.sqrt(runs) * (result.mean[text] - mean) / scale
        y = np.sqrt(runs / 2) * (result.sd[text] ** 2 - sd**2) / scale**2
        for score, key in ((z, "meanRange"), (y, "sdRange")):
            lo, hi = map(float, settings[key])
            sides.append(np.where(score < lo, -1, np.where(score <= hi, 0, 1)))
    return np.array(sides)


def judge(case, **options):
    """How many points each try missed, and whether the case is right."""
    tries = [misses(case, 1, **options)]
    while len(tries) < TRIES and (abs(sum(tries)) == len(tries)).any():
        tries.append(misses(case, len(tries) + 1, **options))
    return [int(np.count_nonzero(x)) for x in tries], not (abs(sum(tries)) == TRIES).any()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="cases, by default all")
    parser.add_argument("--engine", default="ssa")
    parser.add_argument("--runs", type=int, default=RUNS)
    parser.add_argument("--data", type=Path, default=DATA)
    arguments = parser.parse_args()
    cases = sorted(path.parent for path in arguments.data.glob("*/settings.txt"))
    cases = [case for case in cases if case.name in (arguments.names or [case.name])]
    if not cases:
        parser.error(f"no case in {arguments.data} is selected")
    right = 0
    for case in cases:
        counts, is_right = judge(case, engine=arguments.engine, runs=arguments.runs)
        right += is_right
        print(
            f"{case.name} {'right' if is_right else 'wrong'}; points missed: {counts}", flush=True
        )
    print(f"{right} of {len(cases)} right")
    return right < len(cases)


if __name__ == "__main__":
    sys.exit(main())

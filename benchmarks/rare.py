"""Time and coverage of rare-event estimates, with no method, bias or score given.

python -m benchmarks.rare                      each case once, from a cold cache
python -m benchmarks.rare --seeds 100 enzyme   how often the 95% interval covers
"""

import argparse
import os
import statistics
import tempfile
import time

import rxnc
from benchmarks.rare_cases import CASES
from benchmarks.timing import print_table


def measure(name, seeds, **options):
    case = CASES[name]
    model, truth, results, seconds = rxnc.compile(case.model), case.truth(), [], []
    for seed in range(seeds):
        began = time.process_time()
        results.append(model.estimate(f"P({case.formula})", seed=seed, threads=1, **options))
        seconds.append(time.process_time() - began)
    backed = [result for result in results if result.guarantee == "asymptotic"]
    covered = sum(result.interval[0] <= truth <= result.interval[1] for result in backed)
    return [
        name,
        f"`{case.formula}`",
        f"{truth:.2e}",
        ", ".join(sorted({result.method for result in results})),
        f"{statistics.fmean(result.estimate for result in results) / truth:.3f}",
        f"{covered} of {len(backed)}",
        seeds - len(backed),
        f"{seconds[0]:.2f}",
        f"{max(seconds):.2f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="parts of the names of cases; by default all")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--relative-error", type=float, default=0.1)
    parser.add_argument("--method", choices=["importance", "splitting"])
    options = vars(parser.parse_args())
    wanted = options.pop("cases") or [""]
    heading = ["Case", "Formula", "Truth", "Method", "Mean / truth", "Covered", "Declined"]
    with tempfile.TemporaryDirectory() as os.environ["RXNC_CACHE"]:
        rows = [measure(name, **options) for name in CASES if any(x in name for x in wanted)]
    print_table([*heading, "CPU s, first", "CPU s, longest"], rows)


if __name__ == "__main__":
    main()

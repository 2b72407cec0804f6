"""DRAM's iterations on the clock beside adaptive Metropolis around libRoadRunner, and effective
samples a second on published problems beside pyPESTO's samplers."""

import argparse
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import roadrunner

import rxnc
from benchmarks.timing import print_table
from rxnc.runtime.mcmc.diagnostics import diagnose

CLOCK = Path(__file__).parents[1] / "examples" / "clock" / "converged.rxn"
PROBLEMS = ("Boehm_JProteomeRes2014", "Elowitz_Nature2000")


def roadrunner_iterations(path, names, iterations=3000):
    """A second, on one core. Only the proposal, the solve and the sum of squares are timed."""
    runner, rng = roadrunner.RoadRunner(str(path)), np.random.default_rng(1)
    runner.integrator.relative_tolerance, runner.integrator.absolute_tolerance = 1e-4, 1e-8
    known = runner.model.getGlobalParameterIds()
    indices = np.array([known.index(name) for name in names], np.int32)
    truth, root = runner.model.getGlobalParameterValues(indices), 1e-3 * np.eye(len(names))
    data, began = np.array(runner.simulate(0, 49, 50)), time.process_time()
    for _ in range(iterations):
        runner.reset()
        runner.model.setGlobalParameterValues(
            indices, truth * (1 + root @ rng.normal(size=len(names)))
        )
        ((runner.simulate(0, 49, 50) - data) ** 2).sum()
    return iterations / (time.process_time() - began)


def dram_row(data):
    model = rxnc.load(CLOCK)
    pilot = model.infer(method="dram", start="declared", warmup=200, draws=10, seed=1)
    start = {name: draws[:, -1] for name, draws in pilot.draws.items()}
    peer = partial(roadrunner_iterations, data / "clock" / "clock28.xml", list(start))
    before = peer()
    result = model.infer(method="dram", start=start, warmup=10_000, draws=200, thin=50, seed=1)
    ours, theirs = result.iterations * result.chains / result.seconds, (before + peer()) / 2
    return [f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.0f}"]


def problem_row(data, name, arguments):
    path = data / "petab-problems" / name / f"{name}.yaml"
    model = rxnc.load(path)
    model.infer(draws=8, warmup=8, start="declared", time_limit=5, seed=1)
    began = time.process_time()
    result = model.infer(time_limit=arguments.seconds, seed=1)
    cores = (time.process_time() - began) / result.seconds
    least = min(row["ess"] for row in result.summary.values())
    rhat = max(row["rhat"] for row in result.summary.values())
    row = [name, f"{least / result.seconds:.2f}", f"{rhat:.3f}", result.converged]
    if not arguments.peer:
        return [*row, "", "", ""]
    script = Path(__file__).with_name("samplers_peer.py")
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch, "draws.npz")
        command = [
            arguments.peer,
            script,
            path,
            Path(arguments.builds, name),
            str(arguments.seconds),
            saved,
        ]
        subprocess.run(command, check=True, capture_output=True)
        found = dict(np.load(saved))
    rates = {
        sampler: diagnose(draws[np.newaxis]).ess.min() / found[f"seconds of {sampler}"]
        for sampler, draws in found.items()
        if draws.ndim
    }
    best = max(rates, key=rates.get)
    ratio = least / result.seconds / rates[best]
    return [*row, f"{rates[best]:.3f} ({best})", f"{ratio:.1f}", f"{ratio / cores:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the public test sets")
    parser.add_argument("--peer", help="a Python that has pyPESTO and AMICI")
    parser.add_argument("--builds", default="build/amici", help="where AMICI keeps its models")
    parser.add_argument("--seconds", type=float, default=60, help="for each problem and each side")
    arguments = parser.parse_args()
    print_table(
        ["DRAM, iterations a second", "Around libRoadRunner", "Ratio"], [dram_row(arguments.data)]
    )
    heading = [
        "Problem",
        "Least ESS a second",
        "Largest R-hat",
        "Converged",
        "pyPESTO's best",
        "Ratio",
        "By CPU time",
    ]
    print_table(heading, [problem_row(arguments.data, name, arguments) for name in PROBLEMS])


if __name__ == "__main__":
    main()

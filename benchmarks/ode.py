"""The `ode` engine beside libRoadRunner, on one core and at equal or smaller error.

    python -m benchmarks.ode DATA [NAME ...]

DATA holds clock/clock28.xml and biomodels/*.xml. libRoadRunner runs at its default tolerances, and
rxnc at the loosest `rtol` from which on it is no less accurate. The error is the largest, over
species and times, as a share of that species' peak, against libRoadRunner at tight tolerances.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import roadrunner

import rxnc
from benchmarks.timing import best_times, print_table

RTOLS = [1e-10, 1e-9, 1e-8, 3e-8, 1e-7, 3e-7, 1e-6, 3e-6, 1e-5, 3e-5, 1e-4]
ROWS, PEER_ROWS, SPREAD = 256, 8, 0.1
# Below this, the reference itself is in doubt.
LEAST_ERROR, LEAST_PEAK = 1e-9, 1e-15
OURS = "import rxnc; rxnc.load(sys.argv[1]).simulate(100, points=101)"
THEIRS = "import roadrunner; roadrunner.RoadRunner(sys.argv[1]).simulate(0, 100, 101)"


class Case:
    """One file, loaded by both. Making it times the cold start."""

    def __init__(self, path, until=100.0, points=101):
        self.until, self.points = until, points
        began = time.process_time()
        self.peer = roadrunner.RoadRunner(str(path))
        self.peer_load = time.process_time() - began
        began = time.process_time()
        self.model = rxnc.load(path)
        self.ours()
        self.cold = time.process_time() - began

        declared = self.model.program.model
        self.names = list(self.ours().mean)
        species = {
            *self.peer.model.getFloatingSpeciesIds(),
            *self.peer.model.getBoundarySpeciesIds(),
        }
        self.peer.selections = [
            f"[{name}]" if name in species and not declared.locations[name].is_amount else name
            for name in self.names
        ]
        self.peer.integrator.maximum_num_steps = 10**5
        # A batch varies the global constants, but not those that look like exponents or flags.
        values = {n: p.value.value for n, p in declared.parameters.items() if p.value.is_constant}
        generator = np.random.default_rng(1)
        self.rows = {
            name: values[name] * generator.lognormal(0, SPREAD, ROWS)
            for name in self.peer.model.getGlobalParameterIds()
            if values.get(name, 0) not in range(9)
        } or {name: np.full(ROWS, value) for name, value in list(values.items())[:1]}

    def ours(self, **options):
        return self.model.simulate(self.until, points=self.points, threads=1, **options)

    def theirs(self):
        self.peer.reset()
        return self.peer.simulate(0, self.until, self.points)

    def reference(self):
        integrator = self.peer.integrator
        usual = integrator.relative_tolerance, integrator.absolute_tolerance
        # It cannot always hold the tightest where a rate jumps.
        for atol in (1e-22, 1e-14):
            integrator.relative_tolerance, integrator.absolute_tolerance = 1e-12, atol
            self.peer.resetAll()
            with contextlib.suppress(RuntimeError):
                tight = np.array(self.theirs())
                break
        integrator.relative_tolerance, integrator.absolute_tolerance = usual
        self.peer.resetAll()
        return tight

    def peer_seconds(self, rows):
        """In `simulate` alone, for one of these rows on average. -1 is the file's own values."""
        seconds = 0.0
        for row in rows:
            self.peer.resetAll()
            for name, values in self.rows.items() if row >= 0 else ():
                self.peer[name] = values[row]
            began = time.process_time()
            self.peer.simulate(0, self.until, self.points)
            seconds += time.process_time() - began
        return seconds / len(rows)


def error(values, reference):
    if not isinstance(values, np.ndarray):
        values = np.column_stack(list(values.mean.values()))
    with np.errstate(all="ignore"):
        gaps = np.abs(values - reference) / np.maximum(np.abs(reference).max(axis=0), LEAST_PEAK)
    return float(gaps[:, np.isfinite(reference).all(axis=0)].max(initial=0))


class Figures(NamedTuple):
    name: str
    states: int
    peer_error: float
    default_error: float
    rtol: float
    error: float
    peer_microseconds: float
    alone: float
    batch: float
    cold_seconds: float
    cold_ratio: float


def measure(name, case):
    reference = case.reference()
    peer_error = error(np.array(case.theirs()), reference)
    errors = {rtol: error(case.ours(rtol=rtol), reference) for rtol in RTOLS}
    rtol = RTOLS[0]
    for looser in RTOLS:
        if errors[looser] > max(peer_error, LEAST_ERROR):
            break
        rtol = looser
    alone, _ = best_times({"ours": lambda: case.ours(rtol=rtol)}, rounds=20)
    batch, _ = best_times({"ours": lambda: case.ours(rtol=rtol, given=case.rows)}, rounds=4)
    peer_alone = min(case.peer_seconds([-1]) for _ in range(20))
    peer_batch = min(case.peer_seconds(range(PEER_ROWS)) for _ in range(3))
    return Figures(
        name,
        len(case.model.program.model.states),
        peer_error,
        error(case.ours(), reference),
        rtol,
        errors[rtol],
        peer_alone * 1e6,
        peer_alone / alone["ours"],
        peer_batch / (batch["ours"] / ROWS),
        case.cold,
        case.cold / case.peer_load,
    )


def process_seconds(program, path):
    """The CPU time of a new process with an empty cache, imports included."""
    with tempfile.TemporaryDirectory() as cache:
        command = [
            sys.executable,
            "-c",
            f"import sys, time; {program}; print(time.process_time())",
            path,
        ]
        return float(
            subprocess.check_output(command, env=os.environ | {"RXNC_CACHE": cache}).split()[-1]
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", help="only files whose name ends so")
    arguments = parser.parse_args()
    roadrunner.Logger.setLevel(roadrunner.Logger.LOG_FATAL)
    clock, models = arguments.data / "clock/clock28.xml", arguments.data / "biomodels"
    # Both have loaded their libraries before anything is timed.
    Case(clock.with_name("BIOMD0000000412.xml"))
    rows = []
    for path in [clock, *sorted(models.glob("*.xml"))]:
        if not arguments.names or path.stem.endswith(tuple(arguments.names)):
            try:
                rows.append(
                    measure(path.stem, Case(path, 49.0, 50) if path == clock else Case(path))
                )
            except (rxnc.RxnError, RuntimeError) as failure:
                print(f"{path.stem}: {str(failure).splitlines()[0]}")
    heading = [field.replace("_", " ") for field in Figures._fields]
    print_table(heading, [[row.name, *(f"{x:.3g}" for x in row[1:])] for row in rows])
    if sample := [row for row in rows if row.name != clock.stem]:
        for field in ("alone", "batch"):
            ratios = [getattr(row, field) for row in sample]
            mean = statistics.geometric_mean(ratios)
            print(f"BioModels, {field}: geometric mean {mean:.2f}x, least {min(ratios):.2f}x")
        cold = statistics.median(row.cold_ratio for row in sample)
        print(f"BioModels, cold: median {cold:.2f}x the time of libRoadRunner's load")
        paths = [models / f"{row.name}.xml" for row in sample[::5]]
        ours, theirs = ([process_seconds(x, path) for path in paths] for x in (OURS, THEIRS))
        cold = statistics.median(np.divide(ours, theirs))
        print(f"BioModels, cold in a new process: median {cold:.2f}x, over {len(paths)} files")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["RXNC_CACHE"]:
        main()

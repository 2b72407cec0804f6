"""Every verb on every engine, at one size and at ten times it, on one thread.

python -m benchmarks.breadth [--engine NAME]... [--scale X]

Times are CPU seconds with the kernels compiled. "Outside" is the share not spent in kernels, which
should be under a fifth of any experiment that lasts over a second. Growth should be at most 10.
"""

import argparse
import os
import tempfile
import time

import numpy as np

import rxnc
from benchmarks.timing import print_table
from rxnc.runtime import kernel

ENGINES = ("ssa", "tau", "cle", "hybrid", "ode", "sde")
RUNS, MEASUREMENTS, SAMPLES, STAGES = 2000, 20, 100_000, 3
# The option that makes each experiment cost about `n` runs.
BY_RUNS = {
    "simulate": "simulate until 5 with runs = {n}, points = 21",
    "estimate P": "estimate P(high) with runs = {n}",
    "estimate E": "estimate E(max[0, 5](X1)) with runs = {n}",
    "check": "check P(high) >= {p} with max_runs = {n}",
    "sweep": "sweep P(high) over inflow, k with grid = 5, runs = floor({n} / 25)",
    "synthesize": "synthesize inflow where P(high) >= 0.5 with max_runs = {n}, undecided = 1e-6",
    "maximize": "maximize P(high) over inflow, k with max_runs = {n}, runs = floor({n} / 10)",
    "sensitivity": "sensitivity P(high) over inflow, k with max_runs = 10 * {n}, error = 1e-4",
}
BY_DATA = {
    "evaluate": "evaluate with gradient = true",
    "fit": "fit with starts = 64",
    "profile": "profile k with starts = 8",
    "infer": "infer with chains = 8, draws = 100, warmup = 100",
}


class KernelClock:
    """Adds up the CPU time of all kernels that are loaded from now on."""

    def __init__(self):
        self.seconds, self._load = 0.0, kernel.load_function
        kernel.load_function = self._timed

    def _timed(self, *arguments, **keywords):
        function = self._load(*arguments, **keywords)

        def advance(*pointers):
            began = time.thread_time()
            outcome = function(*pointers)
            self.seconds += time.thread_time() - began
            return outcome

        return advance

    def measure(self, model, statement, **keywords):
        """The CPU seconds, and the share of them outside kernels."""
        self.seconds, began = 0.0, time.process_time()
        model.run(statement, seed=1, threads=1, **keywords)
        seconds = time.process_time() - began
        return seconds, 1 - self.seconds / seconds


def pathway(engine, stages):
    """A pipeline with feedback on its inflow, which differs from cell to cell."""
    lines = [
        f"engine {engine}",
        "param inflow = 40 ~ loguniform(20, 80), k = 1 ~ loguniform(0.5, 2)",
        "random cell ~ uniform(0.8, 1.2)" if engine == "ode" else "param cell = 1",
        f"let X0 = inflow * cell / (1 + X{stages} / 100) / k",
        "property high = F[0, 5] (X1 > 36)",
        "observe X2 ~ normal(X2, 1)",
    ]
    for i in range(1, stages + 1):
        if engine == "sde":
            lines += [f"var X{i} = 25", f"X{i}' = k * (X{i - 1} - X{i}) + 5 * noise(w{i})"]
        else:
            lines += [f"species X{i} = 25", f"X{i} -> {f'X{i + 1}' * (i < stages)} @ k"]
    lines += ["-> X1 @ k * X0"] * (engine != "sde")
    lines += ["var reporter = 0", "reporter' = X1 - reporter"] * (engine == "hybrid")
    return rxnc.compile("\n".join(lines))


def cases(engine, scale):
    """Each verb's name, and its calls at the two sizes."""
    model, rng = pathway(engine, STAGES), np.random.default_rng(1)
    sizes = scale, 10 * scale
    p = model.estimate("P(high)", runs=10 * RUNS, seed=1, threads=1).estimate
    for name, text in BY_RUNS.items():
        yield name, [(model, text.format(n=round(RUNS * x), p=p), {}) for x in sizes]
    wider = model, pathway(engine, 10 * STAGES)
    statement = BY_RUNS["estimate P"].format(n=round(RUNS * scale))
    yield "estimate P, by model size", [(each, statement, {}) for each in wider]
    if engine != "ode":
        return

    def course(count):
        path = model.simulate(5, points=round(count), given={"cell": 1}, seed=1)
        return {"time": path.time, "X2": rng.normal(path.mean["X2"], 1)}

    tables = [{"data": course(MEASUREMENTS * x), "given": {"cell": 1}} for x in sizes]
    for name, text in BY_DATA.items():
        yield name, [(model, text, table) for table in tables]
    walks = (rng.normal(size=round(SAMPLES * x)).cumsum() for x in sizes)
    traces = [{"trace": {"time": np.linspace(0, 100, len(y)), "y": y}} for y in walks]
    yield "monitor", [(model, 'monitor G[0, 90] F[0, 10] (y > 0) on "y"', x) for x in traces]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", action="append", choices=ENGINES)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies both sizes")
    arguments, clock = parser.parse_args(), KernelClock()
    heading = ["Engine", "Verb", "First call", "Small", "Outside", "Tenfold", "Outside", "Growth"]
    for engine in arguments.engine or ENGINES:
        rows = []
        for name, (small, large) in cases(engine, arguments.scale):
            first, _ = clock.measure(*small[:2], **small[2])
            if large[0] is not small[0]:
                first, _ = clock.measure(*large[:2], **large[2])
            (a, a_share), (b, b_share) = (clock.measure(*x[:2], **x[2]) for x in (small, large))
            times = f"{first:.2f}", f"{a:.3f}", f"{a_share:.0%}", f"{b:.3f}", f"{b_share:.0%}"
            rows.append([engine, name, *times, f"{b / a:.1f}"])
        print_table(heading, rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["RXNC_CACHE"]:
        main()

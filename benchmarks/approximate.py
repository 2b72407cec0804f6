"""Speed and accuracy of `sde`, `cle` and `tau`, on one core.

python -m benchmarks.approximate           the next two
python -m benchmarks.approximate sde       against a NumPy Euler-Maruyama loop at the same step
python -m benchmarks.approximate leaps     against GillesPy2's TauLeapingCSolver
python -m benchmarks.approximate suite DIR the SBML stochastic test suite under `tau`
"""

import math
import resource
import sys
import time
from pathlib import Path

import numpy as np

import rxnc
from benchmarks.small_models import MODELS, Network
from benchmarks.timing import best_times, print_table

# The text, the first value, and an Euler-Maruyama step from x, h and the Wiener increment.
EQUATIONS = {
    "Ornstein-Uhlenbeck": ("-x + 0.5 * noise(w)", lambda x, h, dw: x - h * x + 0.5 * dw),
    "geometric": ("0.1 * x + 0.3 * x * noise(w)", lambda x, h, dw: x + 0.1 * h * x + 0.3 * x * dw),
    "double well": ("x - x^3 + noise(w)", lambda x, h, dw: x + h * (x - x * x * x) + dw),
    "Gompertz": (
        "0.5 * x * ln(10 / x) + 0.2 * x * noise(w)",
        lambda x, h, dw: x + 0.5 * h * x * np.log(10 / x) + 0.2 * x * dw,
    ),
}
NETWORKS = {name: MODELS[name] for name in ("birth-death", "enzyme", "SIR")} | {
    "large birth-death": Network({"X": 10_000}, [("X", "X X", 0.1), ("X", "", 0.11)], 50, "X"),
    # Gillespie (2001), with the constant of `2 A` halved for our propensity.
    "decaying dimers": Network(
        {"A": 100_000, "B": 0, "C": 0},
        [("A", "", 1.0), ("A A", "B", 0.001), ("B", "A A", 0.5), ("B", "C", 0.04)],
        10,
        "C",
    ),
}


def equations(runs=10_000, steps=1000):
    rows = []
    for name, (text, update) in EQUATIONS.items():
        model = rxnc.compile(f"var x = 1\nx' = {text}")

        def ours(model=model):
            chosen = {"until": 1, "points": 2, "runs": runs, "step": 1 / steps}
            return model.simulate(**chosen, seed=1, threads=1).to_dict()["mean"]["x"][-1]

        def numpy_loop(update=update):
            rng, x, h = np.random.default_rng(1), np.ones(runs), 1 / steps
            for _ in range(steps):
                x = update(x, h, math.sqrt(h) * rng.standard_normal(runs))
            return x.mean()

        seconds, means = best_times({"rxnc": ours, "NumPy": numpy_loop})
        nanoseconds = [f"{x / runs / steps * 1e9:.2f}" for x in seconds.values()]
        ratio = f"{seconds['NumPy'] / seconds['rxnc']:.1f}"
        rows.append([name, *nanoseconds, ratio, *(f"{x:.3f}" for x in means.values())])
    print_table(["Equation", "rxnc, ns a step", "NumPy", "Ratio", "Our mean", "NumPy's"], rows)


def _with_children():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + used.ru_utime + used.ru_stime


def _gillespy_solver(network, points):
    import gillespy2

    model = gillespy2.Model()
    for name, count in network.initial.items():
        model.add_species(gillespy2.Species(name, count, mode="discrete"))
    for j, (left, right, k) in enumerate(network.reactions):
        sides = [{x: side.split().count(x) for x in side.split()} for side in (left, right)]
        factors = [f"({x} - {i})" for x, n in sides[0].items() for i in range(n)]
        law = " * ".join([repr(k), *factors])
        model.add_reaction(gillespy2.Reaction(f"r{j}", *sides, propensity_function=law))
    model.timespan(np.linspace(0, network.until, points))
    return gillespy2.TauLeapingCSolver(model)


def leaps(points=11):
    """Each error is the last mean's distance from the exact engine's, in standard deviations."""
    rows = []
    for name, network in NETWORKS.items():
        model, solver = rxnc.compile(network.rxn()), _gillespy_solver(network, points)
        runs = 64 if name == "decaying dimers" else 320

        def ours(engine, runs=runs, model=model, network=network):
            chosen = {"until": network.until, "points": points, "runs": runs, "engine": engine}
            result = model.simulate(**chosen, seed=1, threads=1).to_dict()
            return result["mean"][network.watched][-1], result["sd"][network.watched][-1]

        def peer(solver=solver, network=network, runs=runs):
            paths = solver.run(number_of_trajectories=runs, seed=1)
            last = [path[network.watched][-1] for path in paths]
            return np.mean(last), np.std(last, ddof=1)

        contestants = {"tau": lambda: ours("tau"), "cle": lambda: ours("cle"), "peer": peer}
        seconds, moments = best_times(contestants, rounds=2, clock=_with_children)
        mean, sd = ours("ssa", 10 * runs)
        row = [name, f"{seconds['peer'] / runs * 1e6:.1f}"]
        row += [f"{seconds['peer'] / seconds[engine]:.1f}" for engine in ("tau", "cle")]
        rows.append(row + [f"{(m - mean) / sd:+.2f}, {s / sd:.2f}" for m, s in moments.values()])
    errors = [f"{who}: error, sd ratio" for who in ("tau", "cle", "GillesPy2")]
    print_table(["Model", "GillesPy2, µs a run", "tau ratio", "cle ratio", *errors], rows)


def suite(folder, runs=10_000):
    """Counts the points outside the suite's ranges for the mean (3) and the variance (5)."""
    rows = []
    for case in sorted(path.parent for path in Path(folder).glob("*/model.xml")):
        exact = np.genfromtxt(case / "results.csv", delimiter=",", names=True, deletechars="")
        names = [column[:-5] for column in exact.dtype.names if column.endswith("-mean")]
        record = ", ".join(f"amount({name})" for name in names)
        statement = f"simulate until {exact['time'][-1]} with record = [{record}]"
        statement += f", points = {len(exact)}, runs = {runs}, engine = tau"
        result = rxnc.load(case / "model.xml").run(statement, seed=1, threads=1).to_dict()
        z, y = [], []
        for name, mean, sd in zip(
            names, result["mean"].values(), result["sd"].values(), strict=True
        ):
            varies = exact[f"{name}-sd"] > 0
            mu, sigma = exact[f"{name}-mean"][varies], exact[f"{name}-sd"][varies]
            z += list(abs(np.array(mean)[varies] - mu) / sigma * math.sqrt(runs))
            y += list(abs((np.array(sd)[varies] / sigma) ** 2 - 1) * math.sqrt(runs / 2))
        misses = [sum(x > 3 for x in z), sum(x > 5 for x in y)]
        rows.append([case.name, len(z), *misses, f"{max(z):.1f}", f"{max(y):.1f}"])
    print_table(["Case", "Points", "Means out", "Variances out", "Worst Z", "Worst Y"], rows)


if __name__ == "__main__":
    for part in sys.argv[1:2] or ["sde", "leaps"]:
        {"sde": equations, "leaps": leaps, "suite": suite}[part](*sys.argv[2:])

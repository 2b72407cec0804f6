"""The models, data and statements that `breadth` times. A case is a function of the size of its
job, which gives a model's text and a statement."""

import functools
import math
import time
from pathlib import Path

import numpy as np

import rxnc

ENGINES = ("ssa", "tau", "cle", "hybrid", "ode", "sde")
SMALL, LARGE = 3, 30
# At size 1, about so many seconds are spent in kernels.
SECONDS = 0.01
_VARYING, _ALIKE = "random cell ~ uniform(0.8, 1.2)", "param cell = 1"
BY_RUNS = {
    "simulate": "simulate until 5 with runs = {n}, points = 21",
    "estimate P": "estimate P(high) with runs = {n}",
    "estimate E": "estimate E(at[5](X2)) with runs = {n}",
    "check": "check P(high) >= {p} with max_runs = {n}, alpha = 1e-30, beta = 1e-30",
    "sweep": "sweep P(high) over inflow, k1 with grid = 5, runs = ceil({n} / 25)",
    "synthesize": "synthesize inflow where P(high) >= 0.5 with max_runs = {n}, undecided = 1e-6",
    "maximize": "maximize P(narrow) over inflow, k1 with max_runs = 100 + {n}, runs = 100",
    "sensitivity": "sensitivity P(high) over k1, k2 with max_runs = {n}, runs = 2, error = 1e-4",
}
BY_DATA = {
    "evaluate": "evaluate given k1 = linspace(0.5, 2, 500) with gradient = true",
    "fit": "fit inflow, k1, k2 with starts = 64",
    "profile": "profile k1 with starts = 8",
    "infer": "infer inflow, k1, k2 with chains = 8, draws = 30, warmup = 30",
}


def pathway(seed, engine, stages=SMALL, priors=3):
    """A pipeline of random rates, with feedback on an inflow that differs from cell to cell."""
    rates = np.random.default_rng(seed).uniform(0.8, 1.25, stages)
    lines = [
        f"engine {engine}",
        "param inflow = 40 ~ loguniform(20, 80)",
        _VARYING if engine == "ode" else _ALIKE,
        f"let supply = inflow * cell / (1 + X{stages} / 100)",
        f"param level = {(31 if engine == 'ode' else 39) / rates[0]:.3f}",
        "property high = F[0, 5] (X1 > level)",
        "property narrow = G[3, 5] (X1 > 0.7 * level and X1 < 1.1 * level)",
        "observe X1 ~ normal(X1, 1)",
        "observe X2 ~ normal(X2, 1)",
    ]
    for i, rate in enumerate(rates, 1):
        lines.append(f"param k{i} = {rate:.3f}" + " ~ loguniform(0.5, 2)" * (i < priors))
        if engine == "sde":
            source = f"k{i - 1} * X{i - 1}" if i > 1 else "supply"
            lines += [f"var X{i} = 20", f"X{i}' = {source} - k{i} * X{i} + 7 * noise(w{i})"]
        else:
            lines += [f"species X{i} = 20", f"X{i} -> {f'X{i + 1}' * (i < stages)} @ k{i}"]
    lines += ["-> X1 @ supply"] * (engine != "sde")
    lines += ["var reporter = 0", "reporter' = X1 - reporter"] * (engine == "hybrid")
    return "\n".join(lines) + "\n"


def _without_variation(text):
    return text.replace(_VARYING, _ALIKE)


def _table(**columns):
    """The name of a new CSV file in the current folder."""
    name = f"table{len(list(Path().glob('*.csv')))}.csv"
    rows = np.column_stack(list(columns.values()))
    np.savetxt(name, rows, "%.9g", ",", header=",".join(columns), comments="")
    return name


class Cases:
    """Each method yields names and cases."""

    def __init__(self, seed):
        self.seed, self.pathway = seed, functools.partial(pathway, seed)
        self._pilot = functools.cache(self._pilot)

    def _pilot(self, text):
        """The runs that take `SECONDS`, and the probability of `high`."""
        model, runs = rxnc.compile(text), 64
        estimate = functools.partial(model.estimate, "P(high)", seed=1, threads=1)
        estimate(runs=1)
        while True:
            began = time.process_time()
            p = estimate(runs=runs).estimate
            if (seconds := time.process_time() - began) > SECONDS:
                return SECONDS * runs / seconds, min(max(p, 0.01), 0.99)
            runs *= 2

    def _by_runs(self, text, statement):
        def case(size):
            runs, p = self._pilot(text)
            return text, statement.format(n=math.ceil(runs * size), p=p)

        return case

    def _with_data(self, text, count):
        path = rxnc.compile(text).simulate(5, points=math.ceil(count), given={"cell": 1}, seed=1)
        rng = np.random.default_rng(self.seed)
        noisy = {name: rng.normal(path.mean[name], 1) for name in ("X1", "X2")}
        text = _without_variation(text)
        return f'{text}data course = "{_table(time=path.time, **noisy)}"\n'

    def _by_data(self, text, statement, count):
        return lambda size: (self._with_data(text, count * size), statement)

    def engines(self):
        """Each verb on each engine and model, with ten times the runs."""
        for engine in ENGINES:
            for stages in (SMALL, LARGE):
                text = self.pathway(engine, stages)
                for verb, statement in BY_RUNS.items():
                    yield f"{verb}, {engine}, {stages} species", self._by_runs(text, statement)

    def data(self):
        """With ten times the measurements. The stochastic engines share one filter."""
        for engine, stages, count in ("ode", SMALL, 100), ("ode", LARGE, 100), ("sde", SMALL, 2):
            text = self.pathway(engine, stages)
            for verb, statement in BY_DATA.items():
                yield f"{verb}, {engine}, {stages} species", self._by_data(text, statement, count)
        for signals in SMALL, LARGE:
            yield f"monitor, {signals} signals", functools.partial(self._monitor, signals)

    def _monitor(self, signals, size):
        samples = math.ceil(30_000 * size / signals)
        walks = np.random.default_rng(self.seed).normal(size=(signals, samples)).cumsum(1)
        columns = {f"y{i}": walk for i, walk in enumerate(walks)}
        trace = _table(time=np.linspace(0, 100, samples), **columns)
        formula = " or ".join(f"F[0, 10] ({name} > 0)" for name in columns)
        return "", f'monitor G[0, 90] ({formula}) on "{trace}"'

    def shapes(self):
        """Jobs that grow in something other than runs or measurements."""
        for engine in ENGINES:
            yield f"species, {engine}", functools.partial(self._wider, engine)
        ssa, ode = self.pathway("ssa"), self.pathway("ode")
        still = _without_variation(ode)
        rows = "given inflow = linspace(20, 80, ceil({n} / 1000))"
        for name, text, statement in [
            ("times, simulate", ssa, "simulate until 5 with runs = 100, points = ceil({n} / 50)"),
            ("horizon, estimate", ssa, "estimate P(G[0, {n} / 1000] (X1 < 99)) with runs = 1000"),
            ("rows, simulate", still, "simulate until 5 given k1 = linspace(1, 2, ceil({n} / 50))"),
            ("rows, estimate", ssa, f"estimate P(high) {rows} with runs = 1000"),
            ("rows, check", ssa, f"check P(high) >= 0.5 {rows} with max_runs = 10000"),
            ("points, sweep", ssa, "sweep P(high) over k1 with grid = ceil({n} / 100), runs = 100"),
            ("points, sweep, ode", still, "sweep E(at[5](X2)) over k1 with grid = ceil({n} / 4)"),
        ]:
            yield name, functools.partial(self._in_runs_of, ssa, text, statement)
        for verb, statement in [
            ("sensitivity", "sensitivity P(high) with max_runs = 1024 * ({n} + 2), runs = 2"),
            ("maximize", "maximize P(narrow) with max_runs = 1000 * {n}, runs = 100"),
        ]:
            yield f"names, {verb}", functools.partial(self._named, verb, statement)
        yield "names, fit", functools.partial(self._named, "fit", "fit with starts = 16")

    def _wider(self, engine, size):
        runs = math.ceil(self._pilot(self.pathway(engine, LARGE))[0] / 4)
        stages = math.ceil(LARGE * size)
        return self.pathway(engine, stages), f"estimate P(high) with runs = {runs}"

    def _in_runs_of(self, pilot, text, statement, size):
        return text, self._by_runs(pilot, statement)(size)[1]

    def _named(self, verb, statement, size):
        names = min(math.ceil(SMALL * size), LARGE)
        text = self.pathway("ode" if verb == "fit" else "ssa", LARGE, priors=names)
        return self._with_data(text, 100) if verb == "fit" else text, statement.format(n=names)

    def methods(self):
        """Those that are not a verb's default, on the cheapest runs, where Python shows most."""
        ssa, ode = self.pathway("ssa"), self.pathway("ode")
        still = _without_variation(ode)
        rare = (
            "estimate P(F[0, 5] (X1 > 1.7 * level)) with relative_error = 1 / sqrt(2 + {n} / 5000)"
        )
        search = "over inflow, k1, k2 with max_runs = 100 + {n}"
        regions = "synthesize inflow, k1 where P(high) >= 0.5 with"
        cases = {
            f"estimate, {method}": f"{rare}, method = {method}"
            for method in ("importance", "splitting")
        }
        cases["estimate, nested"] = (
            "estimate P(P(high) >= 0.5) across k1 with max_runs = ceil({n} / 200)"
        )
        for method in "sprt", "younes", "bayes", "osm":
            width = {"bayes": ", bayes_factor = 1e30", "osm": ", alpha = 1e-30, beta = 1e-30"}.get(
                method, ", indifference = 1e-5"
            )
            cases[f"check, {method}"] = (
                f"check P(high) >= {{p}} with max_runs = {{n}}, method = {method}{width}"
            )
        cases["sweep, smoothed"] = (
            "sweep P(high) over inflow, k1 with method = smoothed, runs = ceil({n} / 400)"
        )
        for method in "refine", "grid", "smoothed":
            cases[f"synthesize, {method}"] = (
                f"{regions} max_runs = {{n}}, undecided = 1e-3, method = {method}"
            )
        for method in "genetic", "gradient", "gp_ucb":
            cases[f"maximize, {method}"] = f"maximize P(narrow) {search}, method = {method}"
        cases["sensitivity, local"] = "sensitivity P(high) with method = local, runs = {n}"
        cases["sensitivity, ks"] = (
            "sensitivity P(high) with method = ks, points = 10 + ceil({n} / 32)"
        )
        for name, statement in cases.items():
            yield name, self._by_runs(ssa, statement)
        for name, statement in [
            ("synthesize", f"{regions} undecided = 500 / {{n}}"),
            ("maximize", "maximize E(at[5](X2) - at[2](X1)) with max_runs = ceil({n} / 20)"),
            ("sensitivity", "sensitivity E(at[5](X2)) with max_runs = {n}, error = 1e-9"),
        ]:
            yield (
                f"{name}, deterministic",
                functools.partial(self._in_runs_of, ode, still, statement),
            )
        for method in (
            "lbfgs",
            "differential_evolution",
            "cmaes",
            "genetic",
            "annealing",
            "tabu",
            "direct",
        ):
            starts = 8 if method == "lbfgs" else 1
            statement = f"fit with method = {method}, starts = {starts}"
            yield f"fit, {method}", self._by_data(ode, statement, 100)

"""Times AMICI on a PEtab problem, and prints the result as JSON. It needs nothing of rxnc.

    python benchmarks/gradients_peer.py PROBLEM.yaml BUILD_FOLDER RTOL ATOL

The model is built in the folder once. Only AMICI's own simulation call is timed, not the mapping
of parameters around it.
"""

import json
import os
import sys
import time
from pathlib import Path

import amici.sim.sundials as sundials
import petab.v1 as petab
from amici.importers.petab.v1 import import_petab_problem
from amici.sim.sundials.petab.v1 import create_parameterized_edatas, simulate_petab


def build(problem, folder):
    """The model, and the CPU seconds that it took to build, the C++ compiler's included."""
    record, began = folder / "seconds", sum(os.times()[:4])
    model = import_petab_problem(problem, folder / "model", verbose=False)
    if not record.exists():
        record.write_text(str(sum(os.times()[:4]) - began))
    return model, float(record.read_text())


def best_seconds(model, solver, conditions, rounds=5):
    least = float("inf")
    for _ in range(rounds):
        began = time.process_time()
        results = sundials.run_simulations(model, solver, conditions)
        least = min(least, time.process_time() - began)
        if any(result.status for result in results):
            return None
    return least


def main(path, folder, rtol, atol):
    problem = petab.Problem.from_yaml(path)
    model, compile_seconds = build(problem, Path(folder))
    model.set_steady_state_sensitivity_mode(
        sundials.SteadyStateSensitivityMode.integrateIfNewtonFails
    )
    nominal = dict(zip(problem.x_ids, problem.x_nominal, strict=True))
    conditions = create_parameterized_edatas(model, problem, nominal, warn_unused=False)
    solver = model.create_solver()
    solver.set_relative_tolerance(float(rtol))
    solver.set_absolute_tolerance(float(atol))
    solver.set_max_steps(100_000)
    solver.set_return_data_reporting_mode(sundials.RDataReporting.likelihood)
    report = {"compile": compile_seconds, "value": best_seconds(model, solver, conditions)}
    solver.set_sensitivity_order(sundials.SensitivityOrder.first)
    for method in ("adjoint", "forward"):
        solver.set_sensitivity_method(getattr(sundials.SensitivityMethod, method))
        report[method] = best_seconds(model, solver, conditions, rounds=3)
    found = simulate_petab(problem, amici_model=model, solver=solver, problem_parameters=nominal)
    report["nllh"] = -found["llh"]
    report["gradient"] = {name: -slope for name, slope in (found["sllh"] or {}).items()}
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])

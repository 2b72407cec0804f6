"""Runs pyPESTO's samplers from a problem's published optimum, and saves their draws.

    python benchmarks/samplers_peer.py PROBLEM.yaml BUILD_FOLDER CPU_SECONDS DRAWS.npz

Each sampler gets the seconds, and its first fifth is warm-up. Building the model is not timed.
"""

import sys
import time

import numpy as np
from multistart_peer import import_problem
from pypesto import sample


def main(path, folder, seconds, output):
    importer, problem = import_problem(path, folder)
    start, quiet = np.array(importer.petab_problem.x_nominal_free_scaled), {"show_progress": False}
    samplers = {
        "adaptive Metropolis": sample.AdaptiveMetropolisSampler(quiet),
        "parallel tempering": sample.AdaptiveParallelTemperingSampler(
            internal_sampler=sample.AdaptiveMetropolisSampler(quiet), n_chains=4, options=quiet
        ),
    }
    draws = {}
    for name, sampler in samplers.items():
        sampler.initialize(problem, start)
        began = time.process_time()
        # Hot chains stray to where solves are slow, so no batch may be long.
        while (spent := time.process_time() - began) < float(seconds):
            sampler.sample(100)
        chain = sampler.get_samples().trace_x[0]
        draws[name], draws[f"seconds of {name}"] = chain[len(chain) // 5 :], spent
    np.savez(output, **draws)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Simulates one path with a built library, using only Python's standard library.

rxnc build examples/enzyme.rxn -o model.so
python examples/embedding/simulate.py ./model.so
"""

import ctypes
import json
import sys
from ctypes import POINTER, c_double, c_int64

OK, FINISHED = 0, 2


class Outcome(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("status", "fault", "culprit", "events")),
        ("time", c_double),
    )


class Job(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("version", "experiment", "seed", "first_run", "runs")),
        ("inputs", POINTER(c_double)),
        ("times", POINTER(c_double)),
        ("points", c_int64),
        ("outcomes", POINTER(Outcome)),
        ("values", POINTER(c_double)),
        ("samples", POINTER(c_double)),
    )


library = ctypes.CDLL(sys.argv[1])
library.rxnc_description.restype = ctypes.c_char_p
names = json.loads(library.rxnc_description())["experiments"][0]["recorded"]

times = (c_double * 3)(0, 25, 50)
samples, outcomes = (c_double * (len(times) * len(names)))(), (Outcome * 1)()
job = Job(version=1, experiment=0, seed=1, runs=1, outcomes=outcomes)
job.times, job.points, job.samples = times, len(times), samples
if library.rxnc_run(ctypes.byref(job)) != OK or outcomes[0].status != FINISHED:
    sys.exit("the run did not finish")
print(json.dumps({name: samples[column :: len(names)] for column, name in enumerate(names)}))

"""What events, switches, delays and changing rates cost, each beside the same model without them.

python -m benchmarks.events
"""

import os
import tempfile

import numpy as np

import rxnc
from benchmarks.timing import best_times, print_table

BIRTHS = "param k = 100\nspecies A = 100\n-> A @ k\nA -> @ 1\n"
CIRCLE = "param k = 1\nvar x = 1, y = 0, n = 0\nx' = -k * y\ny' = k * x\n"
RELAXATION = "param k = 1\nvar x = 0\nx' = {} - k * x\n"
MANY = "".join(f"when x > {i / 101}: n = n + {i}\n" for i in range(1, 101))
CASES = {
    "ssa": BIRTHS,
    "ssa, an idle `at`": BIRTHS + "at 1e9: A = 0",
    "ssa, an idle `when`": BIRTHS + "when A > 1e6: A = 0",
    "ssa, an idle `when` on time": BIRTHS + "when time > 1e9: A = 0",
    "ssa, 100 doses": BIRTHS + "every 1: A = A + 1",
    "ssa, a rate with sin(time)": BIRTHS.replace("@ k", "@ k * (1 + sin(time))"),
    "hybrid, a rate with a var": BIRTHS.replace("@ k", "@ k * x") + "var x = 2\nx' = 1 - x",
    "ode": CIRCLE,
    "ode, an idle `when`": CIRCLE + "when x > 5: n = n + 1",
    "ode, 16 crossings": CIRCLE + "when x > 0.5: n = n + 1",
    "ode, 100 events": CIRCLE + MANY,
    "ode, smooth input": RELAXATION.format("sin(pi * time / 12)"),
    "ode, light-dark input": RELAXATION.format("(if mod(time, 24) < 12 then 1 else 0)"),
    "ode, delayed input": RELAXATION.format("2 / (1 + delay(x, 5)^4)"),
}
RUNS = 400


def measure(text):
    """Seconds to compile, and microseconds for a run to time 100."""
    model = rxnc.compile(text)
    batch = {"runs": RUNS} if "species" in text else {"given": {"k": np.linspace(1, 1.1, RUNS)}}
    simulate = {"": lambda: model.simulate(100, points=2, seed=1, threads=1, **batch)}
    cold, warm = (best_times(simulate, rounds)[0][""] for rounds in (1, 3))
    return f"{cold - warm:.2f}", f"{warm / RUNS * 1e6:.1f}"


def main():
    with tempfile.TemporaryDirectory() as os.environ["RXNC_CACHE"]:
        measure(CIRCLE)
        rows = [(name, *measure(text)) for name, text in CASES.items()]
    print_table(["Model", "Compiling, s", "A run, µs"], rows)


if __name__ == "__main__":
    main()
